"""`Model.optimize`: the mode of the log density, and a convergence test independent of the optimizer."""

import itertools
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from numpy.random import Generator

from stanlite.errors import DomainError, SamplingError
from stanlite.evaluation.bound_model import BoundModel
from stanlite.methods import nonsmooth
from stanlite.methods.common import build_fit, wrap_method
from stanlite.methods.initial_values import create_initializer, make_initialization_error, resolve_inits
from stanlite.methods.newton import MAX_HESSIAN_DIMENSION, NewtonAnalysis, analyze_curvature
from stanlite.methods.objective import (
    LBFGS_OPTIONS,
    MAX_DENSE_DIMENSION,
    Objective,
    OptimizationResult,
    get_tolerance,
    limit_blas_threads,
    make_objective,
    maximize,
    restrict_objective,
)
from stanlite.methods.options import OptimizeOptions
from stanlite.methods.recession import has_recession_direction
from stanlite.methods.saturation import escape_saturation
from stanlite.results import Fit
from stanlite.utils.seeds import create_sampler_rng

_MAX_RESTARTS = 20
_MAX_ESCAPES = 100  # from saturated transforms
_MAX_MAGNITUDE = 1e30  # of an unconstrained coordinate; beyond it the iterates have diverged


def find_initial_point(model: BoundModel, objective: Objective, inits: Any, rng: Generator) -> np.ndarray:
    for candidates in create_initializer(model, inits).generate_candidates(model.dimension, rng):
        values = [objective(x)[0] for x in candidates]
        if max(values) > -np.inf:
            return candidates[np.argmax(values)]
    raise make_initialization_error(model, candidates[-1])


def _maximize_smooth(
    objective: Objective,
    x: np.ndarray,
    algorithm: str,
    max_iterations: int,
    hessian: Callable[[np.ndarray], np.ndarray] | None = None,
) -> tuple[OptimizationResult, NewtonAnalysis | None]:
    """Restart a SciPy optimizer, after a Newton step, until that step predicts a negligible increase.

    Also returns the last analysis, or None near a discontinuity of the gradient, where it is not valid.
    """
    name = {"lbfgs": "L-BFGS-B", "bfgs": "BFGS", "newton": "trust-exact"}[algorithm]
    options = LBFGS_OPTIONS if algorithm == "lbfgs" else {"gtol": 1e-8}
    arguments = {}
    if algorithm == "newton":
        options, arguments = options | {"max_trust_radius": 1e10}, {"hess": hessian}
    iterations, previous, counter = 0, -np.inf, itertools.count(1)

    checked_gradient = None

    def stop_if_not_quadratic(x: np.ndarray, gradient: np.ndarray) -> None:
        """At doubling iteration counts, stop if the objective is linear or nonsmooth, not quadratic."""
        nonlocal checked_gradient
        if (count := next(counter)) < 32 or count.bit_count() > 1:
            return
        if checked_gradient is not None and np.array_equal(gradient, checked_gradient):
            raise StopIteration
        checked_gradient = gradient
        if nonsmooth.is_nonsmooth(objective, x) and (
            len(x) <= MAX_DENSE_DIMENSION or nonsmooth.find_l1_coordinates(objective, len(x)).any()
        ):
            raise StopIteration

    for _ in range(_MAX_RESTARTS):
        limit = {"maxiter": max_iterations - iterations}
        result = maximize(objective, x, name, options | limit, stop_if_not_quadratic, **arguments)
        x, value, iterations = result.x, result.fun, iterations + max(result.nit, 1)
        analysis = analyze_curvature(objective, x, result.jac)
        step, saddle_steps, _ = analysis
        tolerance = get_tolerance(value)
        converged = bool(abs(step @ result.jac) < tolerance and abs(x).max() < _MAX_MAGNITUDE)
        if converged and (ascents := [s for s in saddle_steps if objective(x + s)[0] > value + tolerance]):
            step, converged = ascents[0], False
        if np.isfinite(step).all() and (new_value := objective(x + step)[0]) >= value:
            x, value = x + step, new_value
        is_nonsmooth = nonsmooth.is_nonsmooth(objective, x)
        is_stalled = value - previous < tolerance or abs(x).max() > _MAX_MAGNITUDE
        previous = value
        if converged or is_nonsmooth or is_stalled or iterations >= max_iterations:
            break
    return OptimizationResult(x, value, iterations, converged), None if is_nonsmooth else analysis


def _maximize_l1(objective: Objective, result: OptimizationResult, max_iterations: int) -> OptimizationResult:
    """Continue `result` if the discontinuities are at zeros of single coordinates, in any dimension."""
    is_l1 = nonsmooth.find_l1_coordinates(objective, len(result.x))
    result = result._replace(converged=False)
    for _ in range(_MAX_RESTARTS if is_l1.any() else 0):
        if result.iterations >= max_iterations:
            break
        inner, is_zero = nonsmooth.maximize_by_orthant(
            objective, result.x, is_l1, max_iterations - result.iterations
        )
        increase = inner.value - result.value
        result = inner._replace(iterations=result.iterations + inner.iterations)
        if is_zero.all():
            return result._replace(converged=True)
        restricted, x = restrict_objective(objective, result.x, ~is_zero), result.x.copy()
        smooth, analysis = _maximize_smooth(restricted, x[~is_zero], "lbfgs", 1)
        x[~is_zero] = smooth.x
        tolerance = get_tolerance(smooth.value)
        converged = analysis is not None and smooth.converged and smooth.value - result.value < tolerance
        result = result._replace(x=x, value=smooth.value)
        if converged or increase < tolerance:
            return result._replace(converged=converged)
    return result


def _maximize_nonsmooth(
    objective: Objective, start: OptimizationResult, max_iterations: int
) -> OptimizationResult:
    """Continue from `start`, where a smooth optimizer stalled or met a discontinuity of the gradient."""
    result = _maximize_l1(objective, start, (start.iterations + max_iterations) // 2)
    if result.converged or result.iterations >= max_iterations or len(result.x) > MAX_DENSE_DIMENSION:
        return result
    final = nonsmooth.maximize_nonsmooth(objective, result.x, max_iterations - result.iterations)
    return final._replace(iterations=result.iterations + final.iterations)


def _maximize_locally(
    model: BoundModel,
    objective: Objective,
    x: np.ndarray,
    algorithm: str,
    jacobian: bool,
    max_iterations: int,
) -> tuple[OptimizationResult, NewtonAnalysis | None]:
    """Run the smooth optimizer from `x`, and then the nonsmooth one if the first does not converge."""
    hessian = partial(_compute_negative_hessian, model, jacobian)
    result, analysis = _maximize_smooth(objective, x, algorithm, max_iterations, hessian)
    is_stalled = not result.converged and len(x) <= MAX_HESSIAN_DIMENSION
    if (analysis is None or is_stalled) and abs(result.x).max() < _MAX_MAGNITUDE:
        result = _maximize_nonsmooth(objective, result, max_iterations)
        analysis = analyze_curvature(objective, result.x, objective(result.x)[1])
    return result, analysis


def find_mode(
    model: BoundModel, x: np.ndarray, algorithm: str, jacobian: bool, max_iterations: int
) -> tuple[OptimizationResult, list[str]]:
    """Maximize the log density from `x`. Also returns a warning if the result is not a mode."""
    objective = make_objective(model.get_density(jacobian))
    parameters, start, iterations = model.create_probe().dataset.parameters, x, 0
    with np.errstate(all="ignore"):
        for _ in range(_MAX_ESCAPES):
            budget = max_iterations - iterations
            result, analysis = _maximize_locally(model, objective, start, algorithm, jacobian, budget)
            iterations += result.iterations
            result = result._replace(iterations=iterations)
            if (escaped := escape_saturation(objective, parameters, result.x, result.value)) is None:
                break
            start, result = escaped, result._replace(converged=False)
            if iterations >= max_iterations:
                break
        directions = [result.x, result.x - x]
        if analysis is not None:
            directions += [analysis.step, *analysis.flat_directions]
        is_unbounded = result.converged and has_recession_direction(
            model, objective, result.x, result.value, directions
        )
    if is_unbounded:
        return result._replace(converged=False), [
            "The optimizer did not converge, because there is no finite mode: the log density does not "
            "decrease as some parameters go to infinity, as in a logistic regression with separated "
            "outcomes. Give those parameters a proper prior."
        ]
    message = (
        f"The optimizer did not converge in {result.iterations} iterations (iter={max_iterations}), so the "
        "result is not a mode. Raise iter, or try other inits, and declare any bounds of the support. There "
        "may be no mode: the log density of a hierarchical model can be unbounded as a scale goes to 0."
    )
    return result, [] if result.converged else [message]


def _compute_negative_hessian(model: BoundModel, jacobian: bool, x: np.ndarray) -> np.ndarray:
    try:
        return -np.nan_to_num(model.log_density_hessian(x, jacobian=jacobian)[2], posinf=0, neginf=0)
    except DomainError:
        return np.eye(len(x))


def check_dimension(model: BoundModel, algorithm: str, max_dimension: float = np.inf) -> None:
    if model.dimension == 0:
        raise SamplingError(f"{algorithm} needs parameters, and this program has none", hint="use sample")
    if model.dimension > max_dimension:
        raise SamplingError(
            f"{algorithm} stores a dense matrix and requires dimension <= {max_dimension}, "
            f"got {model.dimension}",
            hint="optimize with algorithm='lbfgs', meanfield ADVI and pathfinder have no limit",
        )


@wrap_method
@limit_blas_threads()
def optimize(model: BoundModel, options: OptimizeOptions) -> Fit:
    """Find the mode. The result is indexed like a fit, and gives each variable's value."""
    algorithm, jacobian, seed = options.algorithm, options.jacobian, options.seed
    check_dimension(model, algorithm, np.inf if algorithm == "lbfgs" else MAX_DENSE_DIMENSION)
    (inits,) = resolve_inits(model, options.inits, 1, seed)
    objective = make_objective(model.get_density(jacobian))
    start = find_initial_point(model, objective, inits, Generator(create_sampler_rng(seed)))
    result, warnings = find_mode(model, start, algorithm, jacobian, options.iter)
    stats = {"lp": np.array([result.value]), "iterations": np.array([result.iterations])}
    info = model.info._replace(method="optimize", converged=result.converged, incidents=warnings)
    return build_fit(model, options, info, result.x[None], stats)
