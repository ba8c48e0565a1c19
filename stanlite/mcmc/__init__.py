"""Markov chain samplers for any `Density`. What runs in a chain is written in the DSL and compiled."""
