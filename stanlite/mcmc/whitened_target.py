"""A posterior in the coordinates that whiten its latent fields, as a target for chains."""

import io
from collections.abc import Mapping, Sequence
from functools import cached_property

import numpy as np

from stanlite.density.fields import FieldTarget, FieldView
from stanlite.density.group_effects import Effect
from stanlite.density.interface import Curvature
from stanlite.errors import DomainError
from stanlite.mcmc.fields.whitening import MOVING, Whitening, load_whitening
from stanlite.mcmc.integrators import HARMONIC


class WhitenedTarget:
    """`whitening` applied to the field view of `model` at `view_index`. Several chains may share it."""

    effects: Mapping[str, Effect] = {}
    prior_density = None

    def __init__(
        self, model: FieldTarget, view_index: int, whitening: Whitening, integrator: int = HARMONIC
    ) -> None:
        self._model, self._view_index, self.integrator = model, view_index, integrator
        self._view, self._model_dimension = model.get_field_views()[view_index], model.dimension
        self.whitening, self.density = whitening, whitening.density
        self.dimension = self.density.dimension

    def with_integrator(self, integrator: int) -> "WhitenedTarget":
        return WhitenedTarget(self._model, self._view_index, self.whitening, integrator)

    @property
    def is_local(self) -> bool:
        """Whether the factor is expanded about one mode of the hyperparameters, and so suits no other."""
        return self.whitening.kind != MOVING

    @property
    def curvature(self) -> Curvature:
        raise NotImplementedError("only NUTS whitens fields, and it needs no curvature")

    def get_field_views(self) -> Sequence[FieldView]:
        return ()

    def to_model(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the model's position for each row of `points`, and this log density minus the model's."""
        view_points, whitening_jacobians = self.whitening.to_view(points)
        positions, view_jacobians = self._view.to_model(view_points)
        return positions, whitening_jacobians + view_jacobians

    def from_model(self, positions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Return a point for each row of the model's `positions`. `rng` draws auxiliary coordinates."""
        return self.whitening.from_view(self._view.from_model(positions), rng)

    @cached_property
    def archive(self) -> bytes:
        """The NPZ file from which `load_whitened_target` rebuilds this target."""
        buffer, signature = io.BytesIO(), _compute_signature(self._view, self._model_dimension)
        arrays = self.whitening.to_arrays()
        np.savez(buffer, view_signature=signature, integrator=self.integrator, allow_pickle=False, **arrays)
        return buffer.getvalue()


def _compute_signature(view: FieldView, model_dimension: int) -> np.ndarray:
    """Return the view's coordinates at one generic position. They identify its map, bounds and constraints.

    A whitening is exact for every view with its signature, whatever the density.
    """
    try:
        with np.errstate(all="ignore"):
            return np.asarray(view.from_model(0.5 * np.cos(np.arange(model_dimension))[None])[0])
    except DomainError:
        return np.full(view.density.dimension, np.nan)


def load_whitened_target(model: FieldTarget, archive: bytes) -> WhitenedTarget:
    """Raises ValueError or LookupError if `archive` does not suit `model`."""
    with np.load(io.BytesIO(archive)) as stored:
        arrays = dict(stored)
    expected, integrator = arrays.pop("view_signature"), int(arrays.pop("integrator", HARMONIC))
    for view_index, view in enumerate(model.get_field_views()):
        signature = _compute_signature(view, model.dimension)
        if signature.shape == expected.shape and np.allclose(signature, expected, 1e-7, 1e-9, equal_nan=True):
            target = WhitenedTarget(model, view_index, load_whitening(view, arrays), integrator)
            target.archive = archive
            return target
    raise ValueError("the model lacks the coordinates in which its latent field was whitened")
