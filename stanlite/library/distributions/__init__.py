"""Probability distributions: densities, cumulative distribution functions and generators."""
