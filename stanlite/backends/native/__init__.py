"""Compiles functions of the DSL, and their gradients, to machine code. See `pipeline.py`."""

from stanlite.backends.native.compiled import NativeDensity, compile_function
from stanlite.backends.native.runtime.workspace import interrupt_calls

__all__ = ["NativeDensity", "compile_function", "interrupt_calls"]
