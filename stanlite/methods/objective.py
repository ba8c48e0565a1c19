"""The log density as an objective function, and the interface to SciPy's optimizers."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from functools import cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stanlite.density.interface import Density, evaluate_density
from stanlite.errors import DomainError

if TYPE_CHECKING:
    from scipy.optimize import OptimizeResult
    from threadpoolctl import ThreadpoolController

MAX_DENSE_DIMENSION = 2000  # for an algorithm that stores a dense matrix
LBFGS_OPTIONS = {"ftol": 1e-13, "gtol": 1e-8, "maxfun": 2**31 - 1}

Objective = Callable[[np.ndarray], tuple[float, np.ndarray]]


class OptimizationResult(NamedTuple):
    x: np.ndarray
    value: float
    iterations: int
    converged: bool


def get_tolerance(value: float) -> float:
    """Return the increase of the log density that counts as negligible at log density `value`."""
    return 1e-6 + 1e-11 * abs(value)


@cache
def _get_blas_controller() -> "ThreadpoolController":
    import scipy.optimize  # noqa: F401 (it loads a BLAS of its own)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Use one BLAS thread. Under CPU contention, threading makes small products 30 times slower."""
    controller = _get_blas_controller()
    is_limited = all(library["num_threads"] == 1 for library in controller.info())  # by an enclosing call
    with nullcontext() if is_limited else controller.limit(limits=1):
        yield


def make_objective(density: Density) -> Objective:
    """Return a function for the log density and its gradient. The value is -inf if either is not finite."""
    evaluator = density.create_evaluator()

    def objective(x: np.ndarray) -> tuple[float, np.ndarray]:
        try:
            value, gradient = evaluate_density(evaluator, x)
        except DomainError:
            return -np.inf, np.full(len(x), np.nan)
        return value if abs(value + gradient @ gradient) < np.inf else -np.inf, gradient

    return objective


def restrict_objective(objective: Objective, x: np.ndarray, is_free: np.ndarray) -> Objective:
    """Return `objective` as a function of the coordinates `is_free`, with the others fixed as in `x`."""
    point = x.copy()

    def restricted(free_values: np.ndarray) -> tuple[float, np.ndarray]:
        point[is_free] = free_values
        value, gradient = objective(point)
        return value, gradient[is_free]

    return restricted


def maximize(
    objective: Objective,
    x: np.ndarray,
    method: str,
    options: dict[str, Any],
    callback: Callable[[np.ndarray, np.ndarray], None] | None = None,
    **arguments: Any,
) -> "OptimizeResult":
    """Run one SciPy `method` from `x`, and return the best point evaluated.

    `callback` receives each iterate and its gradient, and may raise StopIteration. SciPy's line searches
    cannot backtrack from an infinite value, so they get a finite penalty sloping toward the best point.
    """
    from scipy.optimize import OptimizeResult, minimize

    best_value, best_x, best_gradient = -np.inf, x, x
    latest, iterations = (x, x), 0

    def compute_loss(x: np.ndarray) -> tuple[float, np.ndarray]:
        nonlocal best_value, best_x, best_gradient, latest
        value, gradient = objective(x)
        if value == -np.inf:
            offset = x - best_x
            penalty = abs(best_gradient @ offset) + 1e-8 * abs(best_value) + 1e-8
            return penalty - best_value, offset * (3 * penalty / (offset @ offset))
        latest = x.copy(), gradient
        if value > best_value:
            best_value, (best_x, best_gradient) = value, latest
        return -value, -gradient

    def record_iteration(_: np.ndarray) -> None:
        nonlocal iterations
        iterations += 1
        if callback:
            callback(*latest)

    # trust-exact raises these when the Hessian underflows; the caller tests the best point for convergence.
    failures = (ValueError, UnboundLocalError) if method == "trust-exact" else ()
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"), suppress(*failures):
        minimize(
            compute_loss, x, jac=True, method=method, options=options, callback=record_iteration, **arguments
        )
    return OptimizeResult(x=best_x, fun=best_value, jac=best_gradient, nit=iterations)
