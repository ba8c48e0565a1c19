"""A program bound to its data: the log density, the outputs, and conversions of parameter values."""
