"""Starts that are derived from known optima. They reach modes whose basins random starts rarely hit."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

import numpy as np

_MAX_LABEL_COUNT = 6  # a longer exchangeable axis gives far more modes than a chain jumps between


def list_label_exchanges(parameter_names: Sequence[str]) -> np.ndarray:
    """Return permutations of the coordinates, in rows, given their names such as "mu[2,1]".

    Each exchanges two indexes in all variables that have an axis of one size. Where a variable has several
    such axes, one permutation uses the first and another the last.
    """
    indexes: dict[str, dict[tuple[int, ...], int]] = defaultdict(dict)
    for coordinate, name in enumerate(parameter_names):
        variable, _, suffix = name.partition("[")
        subscripts, _, member = suffix.partition("]")
        if subscripts:
            indexes[variable + member][tuple(int(x) - 1 for x in subscripts.split(","))] = coordinate
    arrays = []
    for coordinates in indexes.values():
        array = np.full(np.max(list(coordinates), axis=0) + 1, -1)
        array[tuple(zip(*coordinates))] = list(coordinates.values())
        if array.min() >= 0:
            arrays.append(array)
    permutations = []
    for size in range(2, _MAX_LABEL_COUNT + 1):
        matching = [array for array in arrays if size in array.shape]
        for pair in combinations(range(size) if matching else (), 2):
            for select_axis in (min, max):
                permutation = np.arange(len(parameter_names))
                for array in matching:
                    axis = select_axis(k for k, length in enumerate(array.shape) if length == size)
                    permutation[array.take(pair, axis)] = array.take(pair[::-1], axis)
                permutations.append(tuple(permutation))
    return np.array(list(dict.fromkeys(permutations)), int).reshape(-1, len(parameter_names))


def mutate_optima(
    optima: np.ndarray, scales: np.ndarray, random_points: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return for each row of `random_points` a row of `optima`, with one coordinate from the random point.

    `optima` are in decreasing order of height, and the first are chosen most often. So are the coordinates
    whose spread among `optima` is far above `scales`, their standard deviations within a mode.
    """
    count, rank_weights = len(random_points), np.arange(1.0, len(optima) + 1) ** -2
    spreads = np.log1p(abs(optima - optima[0]).mean(axis=0) / scales) ** 2
    starts = optima[rng.choice(len(optima), count, p=rank_weights / rank_weights.sum())]
    cells = np.arange(count), rng.choice(len(scales), count, p=spreads / spreads.sum())
    starts[cells] = random_points[cells]
    return starts
