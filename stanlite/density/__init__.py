"""The interface between a log density and the algorithms that evaluate it."""
