"""Elementary and special functions."""
