"""Pathfinder (Zhang, Carpenter, Gelman and Vehtari 2022): the best normal along each of some L-BFGS paths."""

from typing import Any, NamedTuple

import numpy as np
from numpy.random import Generator

from stanlite.backends.batch import Batch
from stanlite.errors import SamplingError
from stanlite.evaluation.bound_model import BoundModel
from stanlite.methods import importance
from stanlite.methods.approximations import compute_standard_log_density
from stanlite.methods.common import build_fit, wrap_method
from stanlite.methods.initial_values import resolve_inits
from stanlite.methods.moment_check import CHAIN_COUNT, check_moments
from stanlite.methods.objective import limit_blas_threads, make_objective, maximize
from stanlite.methods.optimize import check_dimension, find_initial_point
from stanlite.methods.options import PathfinderOptions
from stanlite.results import Fit
from stanlite.utils import pareto
from stanlite.utils.seeds import create_sampler_rng

_CANDIDATE_COUNT = 10  # iterates whose ELBO is estimated at first, and again around the best of those


class Iterate(NamedTuple):
    x: np.ndarray
    gradient: np.ndarray
    diagonal: np.ndarray  # of the inverse Hessian, before the pairs correct it
    pairs: tuple[tuple[np.ndarray, np.ndarray], ...]  # the latest (step, decrease of the gradient)


def _update_iterate(last: Iterate, x: np.ndarray, gradient: np.ndarray, history_size: int) -> Iterate:
    """The diagonal follows Gilbert and Lemaréchal's update."""
    step, decrease, old = x - last.x, last.gradient - gradient, last.diagonal
    if not (curvature := step @ decrease) > 1e-12 * (decrease @ decrease):
        return last._replace(x=x, gradient=gradient)
    ratio, scaled = decrease @ (old * decrease) / curvature, step / old
    diagonal = 1 / (ratio / old + decrease * decrease / curvature - ratio * scaled * scaled / (step @ scaled))
    return Iterate(
        x,
        gradient,
        diagonal if (diagonal > 0).all() else old,
        (*last.pairs, (step, decrease))[-history_size:],
    )


class LowRankNormal(NamedTuple):
    """A normal whose covariance factor is diag(root) (I + basis correction basisᵀ)."""

    mean: np.ndarray
    root: np.ndarray
    basis: np.ndarray
    correction: np.ndarray

    def multiply(self, rows: np.ndarray) -> np.ndarray:
        return self.root * (rows + rows @ self.basis @ self.correction.T @ self.basis.T)

    def multiply_transposed(self, rows: np.ndarray) -> np.ndarray:
        scaled = self.root * rows
        return scaled + scaled @ self.basis @ self.correction @ self.basis.T

    def transform(self, z: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Map standard normal draws to draws of this distribution, with their log densities."""
        log_determinant = np.log(self.root).sum() + np.log1p(self.correction.diagonal()).sum()
        return self.mean + self.multiply(z), compute_standard_log_density(z) - log_determinant


def _make_normal(iterate: Iterate) -> LowRankNormal:
    """Return the normal of the L-BFGS quadratic model at `iterate`.

    In units of the diagonal, its covariance differs from the identity only in the span of the pairs.
    """
    root = np.sqrt(iterate.diagonal)
    pairs = [(step / root, decrease * root) for step, decrease in iterate.pairs]
    basis = np.linalg.qr(np.column_stack([vector for pair in pairs for vector in pair]))[0]
    inner = np.eye(basis.shape[1])
    for step, decrease in pairs:
        s, y = step @ basis, decrease @ basis
        image = inner @ y / (s @ y)
        inner += np.outer(s, s * ((1 + y @ image) / (s @ y)) - image) - np.outer(image, s)
    normal = LowRankNormal(iterate.x, root, basis, np.linalg.cholesky(inner) - np.eye(len(inner)))
    return normal._replace(mean=iterate.x + normal.multiply(normal.multiply_transposed(iterate.gradient)))


def _fit_path(
    model: BoundModel, inits: Any, options: PathfinderOptions, batch: Batch, rng: Generator
) -> tuple[float, LowRankNormal] | None:
    """Return the greatest ELBO along one L-BFGS path and its normal, or None if no ELBO is finite."""
    objective = make_objective(model.density)
    start = find_initial_point(model, objective, inits, rng)
    path = [Iterate(start, objective(start)[1], np.ones(len(start)), ())]
    lbfgs_options = {
        "maxiter": options.iter,
        "maxcor": options.history_size,
        "ftol": 1e-15,
        "gtol": 1e-10,
    }
    maximize(
        objective,
        start,
        "L-BFGS-B",
        lbfgs_options,
        lambda x, gradient: path.append(_update_iterate(path[-1], x, gradient, options.history_size)),
    )
    path, z = (
        [iterate for iterate in path if iterate.pairs],
        rng.standard_normal((options.num_elbo_draws, len(start))),
    )
    elbos: dict[int, float] = {}
    low, high = 0, len(path) - 1
    for _ in range(2 if path else 0):
        for index in set(np.linspace(low, high, _CANDIDATE_COUNT).round().astype(int).tolist()) - set(elbos):
            try:
                points, lp_approx = _make_normal(path[index]).transform(z)
                elbos[index] = np.nan_to_num(
                    (batch(points)[0] - lp_approx).mean(), nan=-np.inf, neginf=-np.inf
                )
            except np.linalg.LinAlgError:
                elbos[index] = -np.inf
        best, spacing = max(elbos, key=elbos.__getitem__), (high - low) // _CANDIDATE_COUNT
        low, high = max(best - spacing, 0), min(best + spacing, len(path) - 1)
    return (elbos[best], _make_normal(path[best])) if path and elbos[best] > -np.inf else None


@wrap_method
def pathfinder(model: BoundModel, options: PathfinderOptions) -> Fit:
    """Follow several L-BFGS paths, and resample the draws of each one's best normal by their importance."""
    return fit_paths(model, options, resample=True)[0]


@limit_blas_threads()
def fit_paths(model: BoundModel, options: PathfinderOptions, resample: bool) -> tuple[Fit, np.ndarray]:
    """Return the fit, and the index of each draw's path. Without `resample`, it has every path's draws."""
    check_dimension(model, "pathfinder")
    batch, parts, normals = Batch(model.density), [], []
    for path_index, inits in enumerate(resolve_inits(model, options.inits, options.num_paths, options.seed)):
        rng = Generator(create_sampler_rng(options.seed, path_index))
        with np.errstate(all="ignore"):
            if best := _fit_path(model, inits, options, batch, rng):
                normals.append(best)
                points, lp_approx = best[1].transform(
                    rng.standard_normal((options.num_single_draws, model.dimension))
                )
                parts.append((points, lp_approx, batch(points)[0], np.full(len(points), path_index)))
    if not parts:
        raise SamplingError(
            f"pathfinder: the ELBO is not finite on any of num_paths={options.num_paths} paths",
            hint="try other inits, or sample",
        )
    x, lp_approx, lp, path_indices = map(np.concatenate, zip(*parts))
    weights, k = pareto.smooth_weights(lp - lp_approx)
    indices = rng.choice(len(x), options.draws, p=weights) if resample else np.arange(len(x))
    incidents = importance.check_importance_ratios(k, lp - lp_approx)
    if not incidents:
        mean, starts = weights @ x, x[rng.choice(len(x), CHAIN_COUNT, p=weights)]
        sd, normal = np.sqrt(weights @ np.square(x - mean)), max(normals, key=lambda pair: pair[0])[1]
        incidents = check_moments(batch, normal, starts, mean, sd, model.parameter_names, rng)
    if failed_count := options.num_paths - len(parts):
        incidents.insert(0, f"{failed_count} of {options.num_paths} paths failed.")
    info = model.info._replace(method="pathfinder", pareto_k=k, incidents=incidents)
    stats = {"lp": lp[indices], "lp_approx": lp_approx[indices]}
    return build_fit(model, options, info, x[indices], stats), path_indices[indices]
