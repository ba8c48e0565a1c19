"""Translates a typed syntax tree to a Python module in the DSL."""
