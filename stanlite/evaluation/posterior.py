"""The interface that a Stan program and a model of Python functions both offer to the methods."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Protocol

import numpy as np
from numpy.random import BitGenerator, Generator

from stanlite.data import DataInput
from stanlite.density.fields import FieldTarget
from stanlite.errors import EvaluationError, Span
from stanlite.info import Info
from stanlite.recipe import Recipe

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class Posterior(FieldTarget, Protocol):
    """A sampling target with named parameters and outputs."""

    @property
    def prior_draw(self) -> Callable[[Generator], np.ndarray] | None: ...

    @property
    def parameter_names(self) -> list[str]: ...

    @property
    def recipe(self) -> Recipe | None: ...

    @property
    def info(self) -> Info: ...

    def unconstrain(self, values: DataInput, *, fill: "ArrayLike | None" = None) -> np.ndarray: ...

    def compute_outputs(
        self, draws: np.ndarray, rng: BitGenerator
    ) -> tuple[dict[str, np.ndarray], list[EvaluationError]]: ...

    def describe_support_mismatches(self) -> list[str]:
        """Return a warning for each parameter whose declared range exceeds the support of its prior."""

    def append_nan_origin(self, message: str, x: np.ndarray) -> str:
        """Return the `message` of a failure at `x`, with the element and line of any NaN that caused it."""

    def find_nonfinite_statement(self, x: "ArrayLike") -> Span | None: ...
