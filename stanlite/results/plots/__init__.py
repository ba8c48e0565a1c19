"""Plots of a fit. A caption on the figure reports whatever a plot omits."""
