"""Lowers the DSL to the IR, by symbolic execution with inlining."""
