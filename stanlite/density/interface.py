"""The interface between the code that computes a log density and the algorithms that evaluate it."""

import ctypes
from collections.abc import Callable, Iterable, Mapping
from functools import lru_cache
from typing import Any, NamedTuple, Protocol

import numpy as np

from stanlite.density.context import ContextHeader
from stanlite.density.group_effects import Effect
from stanlite.dsl import Array, call_foreign, check_or_reject
from stanlite.errors import DataError, EvaluationError

OK = 0
REJECTED = 1  # a domain error: the point has no density
FAILED = 2  # any other error: the run must stop

GradientFunction = ctypes.CFUNCTYPE(ctypes.c_int32, *[ctypes.c_void_p] * 4)
"""status = f(context, x, gradient, log_density). The last three point to doubles."""

_FAILURE_MESSAGE = "the log density evaluation failed"


class Evaluator(Protocol):
    """A `GradientFunction` with the working memory for one thread."""

    address: int
    context: int  # the address of a `ContextHeader`
    buffers: list[np.ndarray]  # the initial ones of the header

    def get_error(self) -> BaseException | None:
        """Return the cause of the latest status other than OK."""

    def interrupt(self) -> None:
        """From another thread, make the current or the next evaluation fail."""

    def set_work_limit(self, limit: int) -> None:
        """Reject a point once its long loops exceed `limit`, in the unit of `Density.cost`. 0 is no limit."""

    def get_work(self) -> int:
        """Return the work that the latest evaluation counted towards its limit."""


class Density(Protocol):
    """A log density on unconstrained space."""

    dimension: int
    cost: float  # an estimate for one gradient, in floating-point additions

    def create_evaluator(self, threads: int = 1) -> Evaluator:
        """Return a new evaluator that uses up to `threads` threads. Evaluators can run concurrently."""


def call_evaluator(
    address: int, context: int, x: Array, gradient: Array, log_density: Array, buffers: tuple[Array, ...] = ()
) -> bool:
    """From compiled code, run an evaluator and return whether `x` is in its domain.

    `buffers` replace those of the context. The status FAILED aborts the compiled call with a DomainError,
    after which `find_failure` returns the cause.
    """
    status = call_foreign(address, context, x, gradient, log_density, indirect=buffers)
    check_or_reject(status != FAILED, _FAILURE_MESSAGE)
    return status == OK


def find_failure(evaluators: Iterable[Evaluator]) -> BaseException:
    """Return the error of the first of `evaluators` whose latest status is FAILED."""
    for evaluator in evaluators:
        if ContextHeader.from_address(evaluator.context).status == FAILED and (
            error := evaluator.get_error()
        ):
            return error
    return EvaluationError(_FAILURE_MESSAGE)


def to_point(x: Any, dimension: int, name: str = "point") -> np.ndarray:
    """Return a copy of `x` as a vector of `dimension` floats, or raise a DataError that calls it `name`."""
    try:
        point = np.array(x, np.float64)
    except (TypeError, ValueError):
        raise DataError(f"an unconstrained {name} must be a vector of {dimension} numbers") from None
    if point.shape != (dimension,):
        raise DataError(f"the {name} has shape {point.shape}, but the model's is ({dimension},)")
    return point


_get_function = lru_cache(maxsize=64)(GradientFunction)
_get_memory: Callable[[Any], Any] = (ctypes.c_char * 0).from_buffer  # 4 times faster than `ndarray.ctypes`


def evaluate_density(evaluator: Evaluator, x: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the log density and its gradient at `x`, which must have the density's dimension."""
    point, gradient, value = np.asarray(x, np.float64).tobytes(), np.empty(len(x)), ctypes.c_double()
    function = _get_function(evaluator.address)
    if function(evaluator.context, point, _get_memory(gradient), ctypes.addressof(value)) != OK:
        raise evaluator.get_error() or EvaluationError(_FAILURE_MESSAGE)
    return value.value, gradient


def evaluate_value(evaluator: Evaluator, x: np.ndarray) -> float:
    """Return the log density at `x`, from an evaluator of a density that was compiled without a gradient."""
    point, value = np.asarray(x, np.float64).tobytes(), ctypes.c_double()
    if _get_function(evaluator.address)(evaluator.context, point, None, ctypes.addressof(value)) != OK:
        raise evaluator.get_error() or EvaluationError(_FAILURE_MESSAGE)
    return value.value


class Curvature(NamedTuple):
    """A symmetric matrix K(x) and its derivatives, each exposed as the gradient of a `Density`.

    If `directional`, K is minus the Hessian H of the log density: at the concatenation [x, u] the gradient
    of `tensor` begins with H·u, and at [x, u, v] that of `derivatives` with ∇(uᵀHv). Otherwise each reads x
    from the start of its argument, and its gradient is all of K[i, j], or of ∂K[i, j]/∂x[k] as [k, i, j].
    """

    directional: bool
    tensor: Callable[[], Density]
    derivatives: Callable[[], Density]
    is_metric: bool = False  # whether K is the user's metric, which needs no SoftAbs map


class SamplingTarget(Protocol):
    """The interface of a model that samplers use."""

    dimension: int

    @property
    def density(self) -> Density: ...

    @property
    def prior_density(self) -> Density | None:
        """The log prior on the same coordinates, up to a constant, or None if there is no proper one."""

    @property
    def effects(self) -> Mapping[str, Effect]:
        """The group effects that the density can reparameterize, by name."""

    @property
    def curvature(self) -> Curvature: ...
