"""Candidates for a chain's initial point."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

BATCH_SIZE = 4  # candidates that are drawn at once
MAX_BATCHES = 25
RADIUS_DECAY = 0.8  # per batch, in the second half of the batches


class Initializer(NamedTuple):
    """Draws points uniformly within `radius` of the origin. `complete` may then overwrite coordinates."""

    radius: float
    complete: Callable[[np.ndarray, np.random.Generator], np.ndarray] | None = None
    is_from_warmup: bool = False  # if not, a chain that whitens fields must convert the points

    @property
    def is_uniform(self) -> bool:
        return self.radius > 0 and self.complete is None

    def generate_candidates(self, dimension: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
        """Yield batches of points, in rows. Later ones are nearer the origin, where overflow is rarer."""
        for batch in range(MAX_BATCHES):
            radius = self.radius * RADIUS_DECAY ** max(batch - MAX_BATCHES // 2, 0)
            points = rng.uniform(-radius, radius, (BATCH_SIZE, dimension))
            yield points if self.complete is None else np.array([self.complete(x, rng) for x in points])


class InitializationFailure(Exception):
    """No candidate had a finite log density and gradient. The argument is the last candidate."""


def create_fixed_initializer(position: np.ndarray) -> Initializer:
    """Return a picklable initializer whose only candidate is `position`."""
    return Initializer(0.0, partial(_replace_point, position), is_from_warmup=True)


def _replace_point(position: np.ndarray, x: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return position
