"""Interprets the DSL on NumPy, and differentiates it with autograd."""
