"""Warm-up: adaptation of the step size, the metric and the coordinates."""
