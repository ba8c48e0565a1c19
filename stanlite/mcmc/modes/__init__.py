"""Finds the modes of a posterior, and moves chains between them."""
