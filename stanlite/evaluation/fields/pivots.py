"""Chooses, from numerical derivatives, which states become coordinates. `kernels.py` defines the terms."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from stanlite.backends.engine import Engine
from stanlite.density.fields import FieldBlock
from stanlite.dsl import Constant
from stanlite.errors import DomainError
from stanlite.evaluation.fields.blocks import MIN_FIELD_SIZE
from stanlite.evaluation.fields.kernels import probe_cuts

MAX_STAGE_COUNT = 24  # each stage evaluates the recurrences once in every gradient
_MAX_NESTING = 4  # of recurrences whose innovations are the states of another
_BASE_SCALE = 0.5
_TEST_SCALES = (1.0, 3.0, 10.0, 30.0, 100.0, 1e4) * 2


class Stage(NamedTuple):
    """The indexes of states, and of the pivots that their residuals are solved for."""

    residuals: np.ndarray
    pivots: np.ndarray


class Elimination(NamedTuple):
    stages: list[Stage]
    free: np.ndarray  # for each unconstrained parameter, the variable that replaces it as a coordinate


def iterate_test_points(size: int, rng: np.random.Generator) -> Iterator[np.ndarray]:
    """Yield the origin, then antithetic pairs of random points that reach far into the tails."""
    yield np.zeros(size)
    for scale in _TEST_SCALES:
        point = rng.uniform(-scale, scale, size)
        yield from (point, -point)


class CutProbe:
    """Evaluates the cuts `indexes` of a program. Cut `i` has the variables `starts[i]:starts[i + 1]`."""

    def __init__(
        self, engine: Engine, program: tuple[Any, ...], dimension: int, cut_count: int, indexes: Sequence[int]
    ) -> None:
        max_count = 2 * dimension  # of a cut that can be useful
        self.dimension, self._capacity = dimension, dimension + cut_count + len(indexes) * max_count
        self.starts = dimension + np.arange(cut_count + 1)
        self._fixed = Constant(tuple(indexes)), *program
        reals, integers = np.empty(self._capacity), np.empty(self._capacity, np.int64)
        self._run = engine.compile_function(probe_cuts, reals, reals, integers, self.starts, *self._fixed)
        self.base_point = np.random.default_rng(0).uniform(-_BASE_SCALE, _BASE_SCALE, self._capacity)
        counts = self._run_cuts(self.base_point[: self.size], 0.0, False)[0][self.size :].astype(np.int64)
        self.counts = np.where(counts <= max_count, counts, 0)
        self.starts = dimension + np.cumsum([0, *np.maximum(self.counts, 1)])
        self.base_point = self.base_point[: self.size].copy()

    @property
    def size(self) -> int:
        return int(self.starts[-1])

    def get_states(self, cut: int) -> np.ndarray:
        return self.starts[cut] + np.arange(self.counts[cut])

    def find_cuts(self, variables: np.ndarray) -> np.ndarray:
        """Return the cut of each of `variables`, or -1 for a parameter."""
        return np.searchsorted(self.starts, variables, "right") - 1

    def compute_variables(self, parameters: np.ndarray) -> np.ndarray:
        """Return `parameters`, followed by the states at which all residuals are 0."""
        variables = self._run_cuts(np.pad(parameters, (0, self.size - self.dimension)), 0.0, False)[0]
        variables[: self.dimension] = parameters
        return variables[: self.size]

    def differentiate_numbers(self, point: np.ndarray, tangent: np.ndarray, mask: np.ndarray) -> np.ndarray:
        """Return the derivative along `tangent` of the number computed for each state."""
        return self._run_cuts(point, tangent, mask)[1][: self.size]

    def _run_cuts(
        self, point: np.ndarray, tangent: np.ndarray | float, mask: np.ndarray | bool
    ) -> tuple[np.ndarray, np.ndarray]:
        buffers = [np.empty(self._capacity, kind) for kind in (np.float64, np.float64, np.int64)]
        for buffer, values in zip(buffers, (point, tangent, mask)):
            buffer[: self.size] = values
        return self._run(*buffers, self.starts, *self._fixed)


def find_elimination(probe: CutProbe, cuts: Sequence[int], innovations: Sequence[FieldBlock]) -> Elimination:
    """Return stages that solve for elements of `innovations`, given states of `cuts`. There may be none."""
    rng = np.random.default_rng(1)
    sources = [
        np.arange(block.start, block.start + block.size)
        for block in sorted(innovations, key=lambda block: -block.size)
    ]
    # The cuts that each source may supply pivots for. The last source is the states.
    allowed_cuts = [set(cuts) for _ in range(len(sources) + 1)]
    while True:
        free, source_indexes = _match_states(probe, cuts, sources, allowed_cuts, rng)
        mask = source_indexes >= 0
        unknown = mask | (np.arange(probe.size) < probe.dimension)
        unknown[free] = False
        stages = _find_stages(probe, mask, unknown, mask, rng)[:MAX_STAGE_COUNT]
        invalid = mask.copy()
        for stage in stages:
            invalid[stage.residuals] = False
        if not invalid.any():
            invalid = _find_invalid_residuals(probe, mask, stages, rng)
        if not invalid.any():
            return Elimination(stages, free)
        first = np.flatnonzero(invalid)
        pairs = np.unique([source_indexes[first], probe.find_cuts(first)], axis=1)
        for source, cut in pairs.T:
            allowed_cuts[source].remove(cut)


def _match_states(
    probe: CutProbe,
    cuts: Sequence[int],
    sources: Sequence[np.ndarray],
    allowed_cuts: Sequence[set[int]],
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Replace coordinates by the states that they determine, source by source.

    Returns the variable for each coordinate, and by variable the source of the state's pivot, or -1.
    """
    variable_cuts = probe.find_cuts(np.arange(probe.size))
    mask = np.isin(variable_cuts, [cut for cut in cuts if probe.counts[cut]])
    free, source_indexes = np.arange(probe.dimension), np.full(probe.size, -1)

    def match_source(source: int, variables: np.ndarray) -> bool:
        unknown = np.zeros(probe.size, bool)
        unknown[variables] = True
        pending = mask & (source_indexes < 0) & np.isin(variable_cuts, list(allowed_cuts[source]))
        stages = _find_stages(probe, mask, unknown, pending, rng)
        if not 0 < len(stages) <= MAX_STAGE_COUNT:
            return False
        states, pivots = np.concatenate(stages, axis=1)
        states, pivots = np.array([states, pivots])[:, variable_cuts[states] != variable_cuts[pivots]]
        if len(states) < MIN_FIELD_SIZE // 2:
            return False
        replacements = np.arange(probe.size)
        replacements[pivots], source_indexes[states] = states, source
        free[:] = replacements[free]
        return True

    for source, variables in enumerate(sources):
        match_source(source, variables)
    for _ in range(_MAX_NESTING):
        if not match_source(len(sources), free[free >= probe.dimension]):
            break
    return free, source_indexes


def _find_stages(
    probe: CutProbe, mask: np.ndarray, unknown: np.ndarray, pending: np.ndarray, rng: np.random.Generator
) -> list[Stage]:
    """Repeatedly pair each `pending` residual that depends on exactly one `unknown` variable with it.

    Stops after MAX_STAGE_COUNT + 1 stages.
    """
    unknown, pending = unknown.copy(), pending.copy()
    stages: list[Stage] = []
    while len(stages) <= MAX_STAGE_COUNT and pending.any() and unknown.any():
        # With one dependency, the ratio of two derivatives is that variable's weight: its index or checksum.
        tangent, checksums = rng.uniform(1, 2, (2, probe.size))
        states = np.flatnonzero(pending & ~unknown)
        plain, by_index, by_checksum = (
            probe.differentiate_numbers(probe.base_point, unknown * tangent * weights, mask)[states]
            for weights in (1.0, np.arange(probe.size), checksums)
        )
        with np.errstate(all="ignore"):
            pivots = np.nan_to_num(np.rint(by_index / plain)).clip(0, probe.size - 1).astype(np.int64)
            is_single = unknown[pivots] & (abs(by_checksum / plain - checksums[pivots]) < 1e-11)
        pivots, first = np.unique(pivots[is_single], return_index=True)
        if not len(pivots):
            break
        stages.append(Stage(states[is_single][first], pivots))
        pending[stages[-1].residuals] = unknown[pivots] = False
    return stages


def _find_invalid_residuals(
    probe: CutProbe, mask: np.ndarray, stages: Sequence[Stage], rng: np.random.Generator
) -> np.ndarray:
    """Return, by variable, whether its residual cannot be solved for its pivot at every point.

    It must be affine in the pivot and independent of the other unsolved variables. Its coefficient must keep
    one sign, since the coordinates are singular where that is 0.
    """
    invalid, signs = np.zeros(probe.size, bool), np.zeros(probe.size)
    for point in (probe.base_point, *iterate_test_points(probe.size, rng)):
        is_base, is_origin = point is probe.base_point, not point.any()
        unsolved, weights = np.zeros(probe.size, bool), rng.uniform(1, 2, probe.size)
        for states, pivots in reversed(stages):
            tangent = np.zeros(probe.size)
            tangent[pivots] = unsolved[pivots] = True
            try:
                coefficients = probe.differentiate_numbers(point * ~unsolved, tangent, mask)[states]
                weighted = probe.differentiate_numbers(point, unsolved * weights, mask)[states]
            except DomainError:
                invalid[states] |= is_base
                continue
            if is_base:
                signs[states] = np.sign(coefficients)
            with np.errstate(all="ignore"):
                errors = abs(weighted / weights[pivots] - coefficients)
                invalid[states] |= np.isfinite(errors) & (errors > 1e-8 * abs(coefficients) + 1e-300)
                invalid[states] |= coefficients * signs[states] < 0
            # Far from the origin, a coefficient may underflow or overflow.
            invalid[states] |= ((is_base or is_origin) & (coefficients == 0)) | (
                is_base & ~np.isfinite(errors)
            )
    return invalid
