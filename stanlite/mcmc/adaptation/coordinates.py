"""The protocol of an adaptive change of coordinates, and the identity."""

from typing import NamedTuple, Protocol

from stanlite.dsl import Array
from stanlite.mcmc.adaptation.fisher import Window
from stanlite.mcmc.hamiltonian import Hamiltonian
from stanlite.mcmc.vectors import Buffer, Rng


class CoordinateTransform(Protocol):
    """A bijection from the sampler's coordinates to the model's. It is a record with methods in the DSL.

    The density applies it, with the parameters in `hamiltonian.transform_parameters`. Each evaluation may
    write `output_count` auxiliary values, which the Hamiltonian keeps for each point.
    """

    @property
    def output_count(self) -> int: ...

    @property
    def first_fit(self) -> int:
        """The iteration from which `fit_parameters` is first due."""

    def to_model_coordinates(self, hamiltonian: Hamiltonian, outputs: Array, position: Array) -> float:
        """Transform `position`, whose evaluation wrote `outputs`, in place. Return the log Jacobian."""

    def from_model_coordinates(self, hamiltonian: Hamiltonian, point_index: int) -> None:
        """Apply the inverse, in place, to the position of a point that has not been evaluated."""

    def fit_parameters(
        self,
        hamiltonian: Hamiltonian,
        window: Window,
        outputs: Buffer,
        point_index: int,
        iteration: int,
        due_iteration: int,
        rng: Rng,
    ) -> int:
        """Fit the parameters to `window`, and return the iteration from which the next fit is due.

        Warm-up calls it before a fit of the metric, if `iteration >= due_iteration`. `outputs` has a row
        for each row of `window`, whose newest draw is the point `point_index`. The method must move the
        window's positions and gradients to the new coordinates, and leave that point evaluated in them.
        """

    def get_previous_fit(self, due_iteration: int) -> int:
        """Return the iteration of the fit that returned `due_iteration`, or 0. This is ordinary Python."""


class IdentityTransform(NamedTuple):
    """The sampler moves in the model's coordinates."""

    output_count: int = 0
    first_fit: int = 0

    def to_model_coordinates(self, hamiltonian: Hamiltonian, outputs: Array, position: Array) -> float:
        return 0.0

    def from_model_coordinates(self, hamiltonian: Hamiltonian, point_index: int) -> None:
        pass

    def fit_parameters(self, *arguments: object) -> int:
        return 0

    def get_previous_fit(self, due_iteration: int) -> int:
        return 0
