"""Exposes a Python function as a `Density`, so that compiled code can call it."""

import ctypes
import threading
from collections.abc import Callable

import numpy as np

from stanlite.density.context import ContextHeader, ContextLayout, allocate_context_buffers
from stanlite.density.interface import FAILED, OK, REJECTED, GradientFunction
from stanlite.errors import DomainError, EvaluationInterrupted

autograd_lock = threading.RLock()  # autograd numbers its traces with one global counter
_thread_state = threading.local()


class CallbackDensity:
    """`function(x, *buffers)` returns the log density and its gradient, or None for no gradient."""

    cost = 1e7  # in floating-point operations: even a small model takes a millisecond

    def __init__(
        self,
        dimension: int,
        function: Callable[..., tuple[float, np.ndarray | None]],
        layout: ContextLayout | None = None,
    ) -> None:
        self.dimension, self.function, self.layout = dimension, function, layout

    def create_evaluator(self, threads: int = 1) -> "CallbackEvaluator":
        return CallbackEvaluator(self)


class CallbackEvaluator:
    """A `GradientFunction` that calls the function of `density`."""

    def __init__(self, density: CallbackDensity) -> None:
        self.density, self.header = density, ContextHeader()
        self.context = ctypes.addressof(self.header)
        self.buffers = allocate_context_buffers(self.context, density.layout)
        self.is_interrupted = False
        self.latest_error: BaseException | None = None
        self.callback = GradientFunction(self._evaluate_density)
        self.address = ctypes.cast(self.callback, ctypes.c_void_p).value or 0

    def get_error(self) -> BaseException | None:
        return self.latest_error

    def interrupt(self) -> None:
        self.is_interrupted = True

    def set_work_limit(self, limit: int) -> None:
        """Python code has no count of its work, and so no limit."""

    def get_work(self) -> int:
        return 0

    def _evaluate_density(self, context: int, x: int, gradient_address: int, value_address: int) -> int:
        size, header = self.density.dimension, self.header
        try:
            _thread_state.evaluator = self
            check_interrupt()
            buffers = map(_view_doubles, (header.parameters, header.outputs), self.density.layout or ())
            value, gradient = self.density.function(_view_doubles(x, size).copy(), *buffers)
            _view_doubles(value_address, 1)[0] = value
            if gradient is not None:
                _view_doubles(gradient_address, size)[:] = gradient
            header.status = OK
        except BaseException as error:  # an exception must not propagate through the calling C frames
            self.latest_error = error
            header.status = REJECTED if isinstance(error, DomainError) else FAILED
        finally:
            _thread_state.evaluator = None
        return header.status


def _view_doubles(address: int, count: int) -> np.ndarray:
    return (
        np.frombuffer(memoryview((ctypes.c_double * count).from_address(address))) if count else np.empty(0)
    )


def check_interrupt() -> None:
    """Raise an error if the evaluator that this thread is running has been interrupted."""
    evaluator = getattr(_thread_state, "evaluator", None)
    if evaluator and evaluator.is_interrupted:
        raise EvaluationInterrupted()
