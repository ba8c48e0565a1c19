"""Automatic differentiation of the IR, in forward and reverse mode."""
