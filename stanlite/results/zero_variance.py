"""Zero-variance control variates (Mira, Solgi and Imparato 2013).

With z = -∇log π / 2 and a polynomial P, the control ∇P·z - ∇²P / 2 has expectation zero. Adding the
combination of controls that is fitted to a function by least squares keeps its mean and reduces its variance.
"""

import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from stanlite.errors import StanliteError, ZeroVarianceError
from stanlite.results.summary import summarize_draws

DRAWS_PER_CONTROL = 10  # with fewer draws, the regression overfits
FOLD_COUNT = 10
MAX_STANDARD_ERRORS = 6.0  # tolerance for the difference between the mean of z and zero
_LINE_COUNT = 12  # lines through extreme draws; the same number pass through random draws
_MIN_JUMP = 0.01  # in the log density
_RESOLUTION = 1e-10  # relative singular value below which a combination of controls is dropped


def check_posterior_chain(method: str, options: Mapping[str, Any], has_positions: bool) -> None:
    """Raise ZeroVarianceError unless a run is a Markov chain on the posterior with unconstrained draws.

    The controls have expectation zero only under the posterior.
    """
    is_fixed = options.get("algorithm") == "fixed_param"
    if method != "sample" or is_fixed:
        raise ZeroVarianceError(
            "zero-variance estimates require a Markov chain on the posterior, "
            f"but these draws are from {'fixed_param' if is_fixed else method}",
            hint="request them from the result of sample",
        )
    if not has_positions:
        raise ZeroVarianceError(
            "zero-variance estimates require the unconstrained draws, which this run did not store",
            hint="sample again and keep every parameter",
        )


def linear_zv(draws: Any, z: Any) -> tuple[np.ndarray, np.ndarray]:
    """Return `draws` corrected by linear control variates, and the d by d matrix of coefficients.

    `draws` is n by d and unconstrained, and `z` is minus half the gradient of the log density at each draw.
    Only the column means of the corrected draws are valid estimates.
    """
    return _correct_in_sample(draws, z, 1)


def quadratic_zv(draws: Any, z: Any) -> tuple[np.ndarray, np.ndarray]:
    """Like `linear_zv`, with d(d + 3)/2 control variates.

    For a draw x, they are `z[i]`, `2 * x[i] * z[i] - 1`, and `x[i] * z[j] + x[j] * z[i]` for i < j.
    """
    return _correct_in_sample(draws, z, 2)


def _correct_in_sample(draws: Any, z: Any, order: int) -> tuple[np.ndarray, np.ndarray]:
    try:
        x, z = np.asarray(draws, float), np.asarray(z, float)
    except (TypeError, ValueError):
        raise ZeroVarianceError("draws and z must be arrays of numbers") from None
    if x.shape != z.shape or x.ndim < 2 or not x.shape[-1]:
        raise ZeroVarianceError(f"draws and z must both be n by d, but have shapes {x.shape} and {z.shape}")
    rows = x.reshape(-1, x.shape[-1])
    controls = _build_controls(rows, z.reshape(rows.shape), order)
    whitening = _compute_whitening(controls)
    coefficients = -whitening @ ((controls @ whitening).T @ (rows - rows.mean(axis=0)))
    return (rows + controls @ coefficients).reshape(x.shape), coefficients


class Controls:
    """The controls of one run, for correcting any function of its draws.

    Each fold of draws is corrected with coefficients fitted to the others. Fitting and averaging on the
    same draws would bias the mean, and underestimate its standard error.
    """

    def __init__(self, x: np.ndarray, z: np.ndarray, order: int) -> None:
        """Both arrays are (chains, draws, dimension)."""
        if isinstance(order, bool) or order not in (1, 2):
            raise StanliteError(f"the order of zero-variance controls is 1 or 2, not {order!r}")
        rows = x.reshape(-1, x.shape[2])
        # Shifting the origin spans the same controls, and makes quadratic and linear ones less collinear.
        controls = _build_controls(rows - rows[:1], z.reshape(rows.shape), order)
        means = summarize_draws({"z": z}, ())
        if (abs(means["mean"]) > MAX_STANDARD_ERRORS * means["mcse"]).any() or not np.ptp(
            z, axis=(0, 1)
        ).all():
            raise ZeroVarianceError(
                "the gradient does not average to zero over these draws, so the controls would add bias",
                hint="the chains have not converged, or the density ends at a boundary that is not declared",
            )
        self.design = np.column_stack(
            [np.full(len(rows), len(rows) ** -0.5), controls @ _compute_whitening(controls)]
        )
        edges = np.linspace(0, len(rows), FOLD_COUNT + 1).astype(int)
        self.folds = [slice(start, stop) for start, stop in itertools.pairwise(edges)]
        gram = self.design.T @ self.design
        self.inverses = [
            np.linalg.pinv(gram - self.design[fold].T @ self.design[fold], hermitian=True)
            for fold in self.folds
        ]

    def correct_draws(self, values: np.ndarray) -> np.ndarray:
        """Correct draws shaped (chains, draws, *shape)."""
        y = values.reshape(len(self.design), -1).astype(np.result_type(values, float))
        with np.errstate(all="ignore"):
            centered = y - y[0]
            products = self.design.T @ centered
            for fold, inverse in zip(self.folds, self.inverses):
                coefficients = inverse @ (products - self.design[fold].T @ centered[fold])
                y[fold] -= self.design[fold, 1:] @ coefficients[1:]  # excludes the intercept
        return y.reshape(values.shape)


def check_continuous(batch: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]], draws: np.ndarray) -> None:
    """Raise ZeroVarianceError if the density is discontinuous among `draws`, which biases the controls.

    Along lines through draws, subdivision locates the interval where the change in the log density
    differs most from the integral of the gradient.
    """
    x = draws.reshape(-1, draws.shape[-1])
    rng = np.random.default_rng(0)
    extremes = rng.permutation(np.concatenate([x.argmin(axis=0), x.argmax(axis=0)]))[:_LINE_COUNT]
    starts, ends = (
        rng.choice(x, 2 * _LINE_COUNT),
        np.concatenate([x[extremes], rng.choice(x, 2 * _LINE_COUNT - len(extremes))]),
    )
    min_value, lines = batch(ends)[0].min(), np.arange(len(ends))
    ends = ends + 0.1 * (ends - starts)
    with np.errstate(all="ignore"):
        for interval_count in (8, 8, 4, 4, 4, 4, 4):
            points = np.linspace(starts, ends, interval_count + 1)
            values, gradients = batch(points.reshape(-1, x.shape[1]))
            values, derivatives = (
                values.reshape(interval_count + 1, -1),
                (gradients.reshape(points.shape) * (points[1] - points[0])).sum(axis=2),
            )
            residuals = abs(np.diff(values, axis=0) - np.nan_to_num(derivatives[1:] + derivatives[:-1]) / 2)
            residuals[np.maximum(values[1:], values[:-1]) < min_value - 1] = 0
            max_index = residuals.argmax(axis=0)
            starts, ends = points[max_index, lines], points[max_index + 1, lines]
    if residuals.max() > _MIN_JUMP:
        raise ZeroVarianceError(
            "the density is discontinuous in the range of these draws, so the controls would add bias",
            hint="look for a branch on a parameter, a reject, or a boundary that is not declared",
        )


def choose_control_order(x: np.ndarray) -> int:
    """Return 2 if `x` has enough distinct draws for quadratic controls, otherwise 1."""
    return (
        2
        if _count_distinct_draws(x.reshape(-1, x.shape[-1]))
        >= DRAWS_PER_CONTROL * _count_controls(x.shape[-1], 2)
        else 1
    )


def _count_controls(dimension: int, order: int) -> int:
    return dimension if order == 1 else dimension * (dimension + 3) // 2


def _count_distinct_draws(x: np.ndarray) -> int:
    """Count the rows of `x` that differ from the previous row; a rejected proposal repeats a row."""
    return min(len(x), 1) + int((x[1:] != x[:-1]).any(axis=1).sum())


def _build_controls(x: np.ndarray, z: np.ndarray, order: int) -> np.ndarray:
    if not (np.isfinite(x).all() and np.isfinite(z).all()):
        raise ZeroVarianceError("the draws and their gradients must be finite")
    count, distinct = _count_controls(x.shape[1], order), _count_distinct_draws(x)
    if distinct < DRAWS_PER_CONTROL * count:
        raise ZeroVarianceError(
            f"{count} controls need at least {DRAWS_PER_CONTROL * count} distinct draws, "
            f"but there are {distinct}",
            hint="take more draws" + (", or use order 1" if order == 2 else ""),
        )
    if order == 1:
        return z
    i, j = np.triu_indices(x.shape[1], 1)
    return np.hstack([z, 2 * x * z - 1, x[:, i] * z[:, j] + x[:, j] * z[:, i]])


def _compute_whitening(controls: np.ndarray) -> np.ndarray:
    """Return the matrix that makes the centered `controls` orthonormal, dropping dependent columns."""
    centered = controls - controls.mean(axis=0)
    norms = np.linalg.norm(centered, axis=0)
    norms[norms <= _RESOLUTION * np.linalg.norm(controls, axis=0)] = np.inf
    _, values, vectors = np.linalg.svd(np.linalg.qr(centered / norms, mode="r"))
    kept = values > _RESOLUTION * values[0]
    return vectors[kept].T / values[kept] / norms[:, None]
