"""The interface between a model with latent fields and the algorithms that whiten them."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from stanlite.density.interface import Density, SamplingTarget


class FieldBlock(NamedTuple):
    """The contiguous coordinates of one variable."""

    name: str  # of the variable in the user's program
    start: int
    size: int
    # Whether it may be part of a latent field. If not, it is a hyperparameter, and is unconstrained.
    is_candidate: bool


class FieldView(Protocol):
    """A posterior in coordinates y in which its latent fields have a sparse Hessian.

    The model's unconstrained space maps one-to-one onto the part of the subspace `constraints @ y = 0`
    where `density` is defined. There, `density` is the log posterior density of y, up to a constant.
    Off the subspace it is a smooth extension.
    """

    @property
    def density(self) -> Density: ...

    @property
    def blocks(self) -> Sequence[FieldBlock]:
        """A partition of y, in order."""

    @property
    def constraints(self) -> np.ndarray:
        """A few independent rows, or none. Only the columns of candidate blocks are non-zero."""

    @property
    def log_constraint_volume(self) -> float:
        """log c, where the log Jacobian of `to_model` refers to the measure c δ(constraints @ y) dy."""

    def to_model(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the model's position for each row y, and `density` at y minus the model's log density."""

    def from_model(self, positions: np.ndarray) -> np.ndarray:
        """Return y for each row of the model's unconstrained `positions`."""

    def is_suitable(self, positions: np.ndarray) -> bool:
        """Return whether the model's `positions` are far from each bound outside which `density` rejects."""

    def get_extension(self) -> "FieldExtension | None":
        """Return this view without its bounds, or None if it has none, or has constraints too."""


class FieldExtension(NamedTuple):
    """A view in the same coordinates whose density is extended beyond the bounds of its fields."""

    view: FieldView
    bounds: np.ndarray  # the lower and the upper bound of each coordinate, in two rows


class FieldTarget(SamplingTarget, Protocol):
    """A sampling target that may have latent fields."""

    def get_field_views(self) -> Sequence[FieldView]:
        """Return the views in order of preference, or none. The last is always suitable.

        They are built on first use, and depend only on the program and its data.
        """
