"""Transformations of the IR. Each changes a function in place; `pipeline.py` orders them."""
