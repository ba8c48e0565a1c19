"""Normal approximations on the unconstrained scale: at the mode, and by variational inference."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from stanlite.backends.batch import Batch
from stanlite.errors import SamplingError
from stanlite.evaluation.bound_model import BoundModel
from stanlite.info import Info
from stanlite.methods import importance
from stanlite.methods.common import build_fit, wrap_method
from stanlite.methods.initial_values import resolve_inits
from stanlite.methods.moment_check import CHAIN_COUNT, check_moments
from stanlite.methods.objective import MAX_DENSE_DIMENSION, limit_blas_threads, make_objective, maximize
from stanlite.methods.optimize import (
    check_dimension,
    find_initial_point,
    find_mode,
)
from stanlite.methods.options import LaplaceOptions, VariationalOptions
from stanlite.results import Fit
from stanlite.utils import pareto
from stanlite.utils.optional_work import suppress_failure
from stanlite.utils.options import check_integer
from stanlite.utils.seeds import create_sampler_rng

MAX_LAPLACE_DIMENSION = 5 * MAX_DENSE_DIMENSION
_DEFAULT_GRAD_SAMPLES = 32  # for the mean-field ELBO
_ROUND_ITERATIONS = 40  # iterations, after which the coordinates are standardized again
_ELBO_TOLERANCE = 1e-3  # the increase of the ELBO over a round, below which it has converged


def compute_standard_log_density(z: np.ndarray) -> np.ndarray:
    return -0.5 * (np.einsum("nd,nd->n", z, z) + z.shape[1] * math.log(2 * math.pi))


class Normal(NamedTuple):
    """`scale` is a vector of standard deviations, or a triangular factor of the covariance."""

    mean: np.ndarray
    scale: np.ndarray

    def multiply(self, rows: np.ndarray) -> np.ndarray:
        return rows * self.scale if self.scale.ndim == 1 else rows @ self.scale.T

    def multiply_transposed(self, rows: np.ndarray) -> np.ndarray:
        return rows * self.scale if self.scale.ndim == 1 else rows @ self.scale

    def transform(self, z: np.ndarray) -> np.ndarray:
        """Map standard normal draws to draws of this distribution."""
        return self.mean + self.multiply(z)

    @property
    def sd(self) -> np.ndarray:
        return self.scale if self.scale.ndim == 1 else np.linalg.norm(self.scale, axis=1)

    @property
    def log_determinant(self) -> float:
        return np.log(abs(self.scale if self.scale.ndim == 1 else self.scale.diagonal())).sum()


def _resample_starts(batch: Batch, normal: Normal, rng: Generator) -> np.ndarray:
    """Return initial points for the moment check. Resampling drops draws at which a chain would be stuck."""
    z = rng.standard_normal((4 * CHAIN_COUNT, len(normal.mean)))
    x = normal.transform(z)
    return rng.choice(
        x, CHAIN_COUNT, p=pareto.smooth_weights(batch(x)[0] - compute_standard_log_density(z))[0]
    )


def _make_fit(
    model: BoundModel,
    name: str,
    options: LaplaceOptions | VariationalOptions,
    normal: Normal,
    rng: Generator,
    warnings: list[str],
    jacobian: bool = True,
) -> Fit:
    z = rng.standard_normal((options.draws, model.dimension))
    x, lp_approx = normal.transform(z), compute_standard_log_density(z) - normal.log_determinant
    batch = Batch(model.get_density(jacobian))

    def run_moment_check() -> list[str]:
        starts = _resample_starts(batch, normal, rng)
        return check_moments(batch, normal, starts, normal.mean, normal.sd, model.parameter_names, rng)

    info = model.info._replace(method=name, converged=not warnings, incidents=warnings)
    return _build_checked_fit(model, options, info, x, batch(x)[0], lp_approx, run_moment_check)


def _build_checked_fit(
    model: BoundModel,
    options: LaplaceOptions | VariationalOptions,
    info: Info,
    x: np.ndarray,
    lp: np.ndarray,
    lp_approx: np.ndarray,
    run_moment_check: Callable[[], list[str]],
) -> Fit:
    """Return the fit of the draws `x`. Their moments are checked only if their importance ratios pass."""
    k = pareto.smooth_weights(lp - lp_approx)[1]
    warnings = importance.check_importance_ratios(k, lp - lp_approx) or run_moment_check()
    info = info._replace(pareto_k=k, incidents=[*info.incidents, *warnings])
    return build_fit(model, options, info, x, {"lp": lp, "lp_approx": lp_approx})


def _find_start(
    model: BoundModel, options: LaplaceOptions | VariationalOptions, rng: Generator
) -> np.ndarray:
    return find_initial_point(
        model,
        make_objective(model.density),
        resolve_inits(model, options.inits, 1, options.seed)[0],
        rng,
    )


def _integrate_field(model: BoundModel, options: LaplaceOptions, start: np.ndarray) -> Fit | None:
    """Return the fit that integrates a latent field out, or None if there is no field or no mode."""
    if not model.get_field_views():
        return None
    from stanlite.methods.field_laplace import approximate_field

    rng = Generator(create_sampler_rng(options.seed, 1))  # a failed attempt leaves the main stream unused
    approximation = draws = None
    with suppress_failure("the integration of a latent field"):
        approximation = approximate_field(model, start, options.iter, rng)
        draws = approximation.generate_draws(options.draws, rng) if approximation else None
    if approximation is None or draws is None:
        return None
    info = model.info._replace(
        method="laplace", converged=True, incidents=draws.warnings, integrated=approximation.names
    )
    run_moment_check = partial(approximation.check_moments, draws, rng)
    return _build_checked_fit(
        model, options, info, draws.positions, draws.lp, draws.lp_approx, run_moment_check
    )


@wrap_method
@limit_blas_threads()
def laplace(model: BoundModel, options: LaplaceOptions) -> Fit:
    """Integrate a latent field out if there is one. Otherwise, fit a normal at the unconstrained mode."""
    check_dimension(model, "laplace")
    rng = Generator(create_sampler_rng(options.seed))
    start = _find_start(model, options, rng)
    if (fit := _integrate_field(model, options, start)) is not None:
        return fit
    check_dimension(model, "laplace with no latent field to integrate out", MAX_LAPLACE_DIMENSION)
    mode, warnings = find_mode(model, start, "lbfgs", True, options.iter)
    return approximate_at_mode(model, options, mode.x, rng, warnings)


def approximate_at_mode(
    model: BoundModel,
    options: LaplaceOptions,
    mode: np.ndarray,
    rng: Generator,
    warnings: list[str],
    jacobian: bool = True,
) -> Fit:
    """Draw from the normal that has the mean `mode` and the curvature of the log density there."""
    try:
        hessian = model.log_density_hessian(mode, jacobian=jacobian)[2]
        factor = np.linalg.inv(np.linalg.cholesky(-hessian)).T
    except np.linalg.LinAlgError:
        factor = np.array(np.nan)
    if not np.isfinite(factor).all():
        hint = " ".join(warnings) or "some parameter is not identified; give it a proper prior"
        raise SamplingError(
            "laplace: the Hessian of the log density is not negative definite at the optimum", hint=hint
        )
    return _make_fit(model, "laplace", options, Normal(mode, factor), rng, warnings, jacobian)


def _draw_antithetic(count: int, dimension: int, rng: Generator) -> np.ndarray:
    """Return antithetic draws with identity covariance, or only unit variances if `count` is too small."""
    z = rng.standard_normal((-(-count // 2), dimension))
    z = np.linalg.qr(z)[0] * len(z) ** 0.5 if len(z) >= dimension else z / np.sqrt((z * z).mean(axis=0))
    return np.concatenate([z, -z])


def _run_lbfgs_round(
    batch: Batch, normal: Normal, z: np.ndarray, max_iterations: int
) -> tuple[Normal, float, int]:
    """Run L-BFGS on the ELBO over the draws `z`, in coordinates standardized by `normal`."""
    dimension, is_full = len(normal.mean), normal.scale.ndim == 2
    lower_indices = np.tril_indices(dimension, -1) if is_full else (np.empty(0, int),) * 2

    def make_normal(parameters: np.ndarray) -> Normal:
        shift, scales = parameters[:dimension], np.exp(parameters[dimension : 2 * dimension])
        if not is_full:
            return Normal(normal.transform(shift), normal.scale * scales)
        factor = np.diag(scales)
        factor[lower_indices] = parameters[2 * dimension :]
        return Normal(normal.transform(shift), normal.scale @ factor)

    def compute_elbo(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        candidate = make_normal(parameters)
        values, gradients = batch(candidate.transform(z))
        whitened = normal.multiply_transposed(gradients) / len(z)
        scale_gradient = (
            np.einsum("nd,nd->d", whitened, z) * np.exp(parameters[dimension : 2 * dimension]) + 1
        )
        gradient = np.concatenate(
            [whitened.sum(axis=0), scale_gradient, (whitened.T @ z)[lower_indices] if is_full else []]
        )
        value = values.mean() + candidate.log_determinant
        return value if abs(value + gradient @ gradient) < np.inf else -np.inf, gradient

    result = maximize(
        compute_elbo,
        np.zeros(2 * dimension + len(lower_indices[0])),
        "L-BFGS-B",
        {"maxiter": max_iterations, "ftol": 1e-12, "gtol": 1e-4},
    )
    return make_normal(result.x), result.fun, max(result.nit, 1)


def _fit_covariance(batch: Batch, normal: Normal, z: np.ndarray) -> Normal:
    """Take Newton steps toward the full-rank optimum while the ELBO increases.

    By Stein's lemma, the products of the gradients with the draws give the mean Hessian.
    """
    best, value = normal, -np.inf
    for _ in range(_ROUND_ITERATIONS):
        values, gradients = batch(normal.transform(z))
        if not (increase := values.mean() + normal.log_determinant - value) > 0:
            break
        best, value, whitened = (
            normal,
            values.mean() + normal.log_determinant,
            gradients @ normal.scale / len(z),
        )
        lower = np.tril(-whitened.T @ z)
        if increase < _ELBO_TOLERANCE or not np.isfinite(lower).all():
            break
        eigenvalues, eigenvectors = np.linalg.eigh(lower)
        covariance = eigenvectors / np.clip(eigenvalues, 0.1, None) @ eigenvectors.T
        normal = Normal(
            normal.transform(covariance @ whitened.sum(axis=0)), normal.scale @ np.linalg.cholesky(covariance)
        )
    return best


def _maximize_elbo(batch: Batch, normal: Normal, z: np.ndarray, max_iterations: int) -> tuple[Normal, bool]:
    """Return the normal that maximizes the ELBO, and whether it converged within `max_iterations`."""
    while not np.isfinite(batch(normal.transform(z))[0].sum()) and normal.scale.max() > 1e-12:
        normal = normal._replace(scale=normal.scale / 4)
    if normal.scale.ndim == 2:
        normal = _fit_covariance(batch, normal, z)
    iterations, best, increase, tolerance = 0, -np.inf, np.inf, _ELBO_TOLERANCE * len(normal.mean) ** 0.5
    while iterations < max_iterations and increase > tolerance:
        normal, value, round_iterations = _run_lbfgs_round(
            batch, normal, z, min(_ROUND_ITERATIONS, max_iterations - iterations)
        )
        iterations, best, increase = iterations + round_iterations, value, value - best
    return normal, increase <= tolerance


@wrap_method
def variational(model: BoundModel, options: VariationalOptions) -> Fit:
    return fit_variational(model, options)[0]


@limit_blas_threads()
def fit_variational(model: BoundModel, options: VariationalOptions) -> tuple[Fit, Normal]:
    """Run ADVI, and return its draws and its approximation.

    The ELBO's draws are fixed (Giordano, Ingram and Broderick 2024), so L-BFGS can maximize it.
    """
    dimension, is_full = model.dimension, options.algorithm == "fullrank"
    check_dimension(model, options.algorithm, MAX_DENSE_DIMENSION if is_full else np.inf)
    min_count = 2 * dimension if is_full else 2
    count = check_integer(
        "grad_samples", options.grad_samples or max(_DEFAULT_GRAD_SAMPLES, 2 * min_count), min_count
    )
    rng, batch = Generator(create_sampler_rng(options.seed)), Batch(model.density)
    z, normal = (
        _draw_antithetic(count, dimension, rng),
        Normal(_find_start(model, options, rng), np.full(dimension, 0.1)),
    )
    if is_full:  # it starts from the mean-field optimum, whose iterations need far fewer draws
        normal = _maximize_elbo(
            batch, normal, _draw_antithetic(_DEFAULT_GRAD_SAMPLES, dimension, rng), options.iter
        )[0]
        normal = normal._replace(scale=np.diag(normal.scale))
    normal, converged = _maximize_elbo(batch, normal, z, options.iter)
    message = f"The ELBO did not converge in {options.iter} iterations. Raise iter or change inits."
    return _make_fit(model, "variational", options, normal, rng, [] if converged else [message]), normal
