"""A whitened density, with its maps to and from the view, and its storage."""

from collections.abc import Iterator, Mapping
from typing import Any, get_type_hints

import numpy as np

from stanlite.density.fields import FieldView
from stanlite.density.interface import Density
from stanlite.mcmc.fields.bounds import find_interval, invert_shift
from stanlite.mcmc.fields.evaluator import FieldMap, WhitenedEvaluator
from stanlite.mcmc.fields.hyperparameters import to_scores
from stanlite.mcmc.fields.interpolated import InterpolatedMap
from stanlite.mcmc.fields.moving import MovingMap
from stanlite.mcmc.fields.workspace import TRANSFORM, Field

MOVING, INTERPOLATED, CONSTANT = "moving", "interpolated", "constant"


class WhitenedDensity:
    """A `Density` of the hyperparameters' scores, followed by the field's noise."""

    def __init__(self, view_density: Density, transform: FieldMap, cost: float) -> None:
        self.view_density, self.transform = view_density, transform
        self.dimension, self.cost = view_density.dimension, cost

    def create_evaluator(self, threads: int = 1) -> WhitenedEvaluator:
        return WhitenedEvaluator(self.view_density, self.transform, threads)


class Whitening:
    """Coordinates in which the posterior is near a standard normal. `names` are the latent blocks'."""

    def __init__(self, view: FieldView, names: tuple[str, ...], transform: FieldMap, cost: float) -> None:
        self.names, self.transform = names, transform
        self.density = WhitenedDensity(view.density, transform, cost)

    @property
    def kind(self) -> str:
        """How the factor of the field's precision depends on the hyperparameters."""
        if isinstance(self.transform, MovingMap):
            return MOVING
        return INTERPOLATED if len(self.transform.factor.terms) > 1 else CONSTANT

    def to_view(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return y for each row of `points`, and the log density there minus the view's at y."""
        evaluator = self.density.create_evaluator()
        rows, log_jacobians = np.empty(points.shape), np.empty(len(points))
        for index, point in enumerate(points):
            evaluator.evaluate_position(point, TRANSFORM)
            rows[index], log_jacobians[index] = evaluator.work.point, evaluator.work.log_jacobian[0]
        return rows, log_jacobians

    def from_view(self, rows: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a point for each row y. `rng` draws the part of the noise that the constraints remove."""
        evaluator, field = self.density.create_evaluator(), self.transform.field
        hyperparameters = self.transform.hyperparameters
        count = len(hyperparameters.indices)
        points: np.ndarray = np.zeros(rows.shape)
        if len(field.constraints):
            rng.standard_normal(out=points)
        points[:, :count] = to_scores(hyperparameters, rows[:, hyperparameters.indices])
        for point, row in zip(points, rows):
            evaluator.evaluate_position(point, TRANSFORM)
            difference = (row - evaluator.work.point)[field.indices]
            if isinstance(self.transform, MovingMap) and len(direction := evaluator.work.direction):
                interval = find_interval(self.transform.bounds, direction, latent := row[field.indices])
                difference = latent - invert_shift(interval) * direction - evaluator.work.unshifted
            point[count:] += whiten_deviation(field, evaluator.work.factor, difference)
        return points

    def to_arrays(self) -> dict[str, np.ndarray]:
        """Return the argument of `load_whitening`."""
        header = {"kind": self.kind, "names": self.names, "cost": self.density.cost}
        return {name: np.array(value) for name, value in header.items()} | dict(
            _flatten_record(self.transform)
        )


def load_whitening(view: FieldView, arrays: Mapping[str, np.ndarray]) -> Whitening:
    transform = _unflatten_record(MovingMap if str(arrays["kind"]) == MOVING else InterpolatedMap, arrays)
    if isinstance(transform, MovingMap) and len(transform.bounds.weights):
        if (extension := view.get_extension()) is None:
            raise ValueError("the whitening has bounds, but the view has no extension")
        view = extension.view
    return Whitening(view, tuple(map(str, arrays["names"])), transform, float(arrays["cost"]))


def whiten_deviation(field: Field, factor: np.ndarray, deviation: np.ndarray) -> np.ndarray:
    """Return Cᵀ·`deviation`, whose squared norm is that of `deviation` in the metric Q."""
    size, rows, columns = len(deviation), field.structure.rows, field.structure.columns
    products = factor[size : len(rows)] * deviation[rows[size:]]
    return np.asarray((deviation + np.bincount(columns[size:], products, size)) / factor[:size])


def _flatten_record(record: Any, prefix: str = "") -> Iterator[tuple[str, np.ndarray]]:
    for name, value in record._asdict().items():
        if isinstance(value, tuple):
            yield from _flatten_record(value, f"{prefix}{name}.")
        else:
            yield prefix + name, value


def _unflatten_record(record_type: Any, arrays: Mapping[str, np.ndarray], prefix: str = "") -> Any:
    return record_type._make(
        _unflatten_record(kind, arrays, f"{prefix}{name}.")
        if hasattr(kind, "_fields")
        else np.array(arrays[prefix + name], order="C")
        for name, kind in get_type_hints(record_type).items()
    )
