"""Coordinates that hold the states of a program's recurrences, and the values of its dense reductions."""

from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np

from stanlite.density.fields import FieldBlock
from stanlite.density.interface import Density, Evaluator, evaluate_density
from stanlite.dsl import Constant
from stanlite.errors import DomainError
from stanlite.evaluation.fields import kernels
from stanlite.evaluation.fields.blocks import MAX_CONSTRAINT_COUNT, MIN_FIELD_SIZE, Relaxation, select_fields
from stanlite.evaluation.fields.pivots import (
    CutProbe,
    Elimination,
    Stage,
    find_elimination,
    iterate_test_points,
)
from stanlite.evaluation.translation import BoundData, Translation, translate_program
from stanlite.frontend.syntax import Program, get_referenced_names
from stanlite.transforms.cut_slices import slice_cuts
from stanlite.transforms.cuts import CutKind, insert_cuts, relax_parameters
from stanlite.utils.recursion import raise_recursion_limit

_MAX_UNROLLED_STAGES = 3
_MAX_UNROLLED_RANGES = 8


class CutCoordinates:
    """The coordinates of `relaxation` with states in place of innovations, then one for each reduction."""

    def __init__(
        self,
        code: Translation,
        data: BoundData,
        relaxation: Relaxation,
        kinds: set[CutKind],
        checks_bounds: bool,
    ) -> None:
        """Use the cuts of `kinds` that are valid for `code` with `data`."""
        program, self._parameter_count = code.module.program, relaxation.dimension
        fields = select_fields(relaxation.blocks)
        with raise_recursion_limit():
            cut_program = insert_cuts(relax_parameters(program, relaxation.names, checks_bounds))
            cut_slice = slice_cuts(cut_program, [block.name for block in fields])
        self._cut_count = len(cut_program.kinds)
        indexes = [index for index in cut_slice.indexes if cut_program.kinds[index] in kinds]
        self._elimination = Elimination([], np.arange(self._parameter_count))
        self._probe: CutProbe | None = None
        self._reductions: list[int] = []
        self.constraints = relaxation.constraints
        if not indexes and not relaxation.names:
            return
        derived = Translation(
            translate_program(cut_slice.program, rescales=False), code.engine_name, code.external
        )
        self._engine, self._log_density = derived.engine, Constant(derived.module.log_density)
        run_slice = derived.module.user_functions[cut_slice.header]
        self._program = Constant(run_slice), Constant(derived.module.parameters), data
        if indexes:
            self._probe = CutProbe(
                self._engine, self._program, relaxation.dimension, self._cut_count, indexes
            )
            states = [index for index in indexes if cut_program.kinds[index] is CutKind.STATE]
            self._elimination = find_elimination(self._probe, states, _select_innovations(program, fields))
            self._add_reductions(self._probe, [index for index in indexes if index not in states], relaxation)
        self._fixed = self._create_arguments(self._reductions, True)
        if self._elimination.stages:
            example = np.empty(self.dimension)
            self._solve = self._engine.compile_function(kernels.compute_parameters, example, *self._fixed)

    @property
    def dimension(self) -> int:
        return self.constraints.shape[1]

    @property
    def has_cuts(self) -> bool:
        return bool(self._elimination.stages or self._reductions)

    def compile_density(self) -> Density:
        return self._engine.compile_density(
            kernels.add_log_density, self.dimension, self._log_density, *self._fixed
        )

    def to_parameters(self, point: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the coordinates of the relaxation at `point`, and their log Jacobian."""
        if not self._elimination.stages:
            return point[: self._parameter_count], 0.0
        return self._solve(point, *self._fixed)

    def from_parameters(self, parameters: np.ndarray) -> np.ndarray:
        if self._probe and self._elimination.stages:
            parameters = self._probe.compute_variables(parameters)[self._elimination.free]
        return self.append_reductions(parameters)

    def append_reductions(self, point: np.ndarray) -> np.ndarray:
        """Return `point`, which lacks the reductions, with the values that the constraints give them."""
        rows = self.constraints[len(self.constraints) - (self.dimension - len(point)) :, : len(point)]
        return np.concatenate([point, -(rows @ point)])

    def _create_arguments(self, reductions: Sequence[int], cuts_reductions: bool) -> tuple[Any, ...]:
        """Return the arguments of a kernel. Its variables are those of the probe, without unused cuts."""
        (stages, free), probe = self._elimination, self._probe
        ranges: list[tuple[int, int, bool] | None] = [None] * self._cut_count
        variables, mask = np.arange(self._parameter_count), np.zeros(self._parameter_count, np.int64)
        residuals = np.concatenate([np.zeros(0, np.int64), *(stage.residuals for stage in stages)])
        if probe:
            # Each unused cut is removed, and the order is kept, so that `variables` is sorted.
            for cut in sorted({*probe.find_cuts(residuals).tolist(), *reductions}):
                states = probe.get_states(cut)
                is_cut = np.isin(states, residuals) | (cuts_reductions and cut in reductions)
                ranges[cut] = len(variables), len(variables) + len(states), not is_cut.all()
                variables, mask = np.append(variables, states), np.append(mask, is_cut)
            free = np.concatenate([free, *map(probe.get_states, reductions)])
        state_ranges = tuple(None if cut in reductions else entry for cut, entry in enumerate(ranges))
        layout = kernels.CutLayout(self._parameter_count, len(variables), state_ranges, tuple(ranges))
        if not (probe and stages):
            return Constant(layout), kernels.CutArrays(mask, (), ()), *self._program

        def create_stage(group: Sequence[Stage]) -> tuple[Any, ...]:
            indexes = np.concatenate(group, axis=1)
            recorded = Constant(tuple(np.unique(probe.find_cuts(indexes[0])).tolist()))
            indexes = np.searchsorted(variables, indexes)
            if len(group) == 1:
                return *map(_compress_indexes, indexes), recorded, None
            return *indexes, recorded, np.cumsum([0, *(len(stage.pivots) for stage in group)])

        groups = [[stage] for stage in stages] if len(stages) <= _MAX_UNROLLED_STAGES else [stages]
        arrays = kernels.CutArrays(
            mask, _split_ranges(np.searchsorted(variables, free)), tuple(map(create_stage, groups))
        )
        return Constant(layout), arrays, *self._program

    def _add_reductions(self, probe: CutProbe, cuts: Sequence[int], relaxation: Relaxation) -> None:
        """Use those of `cuts` whose values are a few constant, dense, linear forms in the candidates."""
        cuts = [cut for cut in cuts if 0 < probe.counts[cut] <= MAX_CONSTRAINT_COUNT]
        if not cuts:
            return
        size, ends = self._parameter_count, self._parameter_count + np.cumsum(probe.counts[cuts])
        evaluator = self._engine.compile_density(
            kernels.add_weighted_reductions,
            int(ends[-1]),
            Constant(tuple(cuts)),
            *self._create_arguments(cuts, False),
        ).create_evaluator()
        blocks = relaxation.blocks
        is_candidate = np.repeat([block.is_candidate for block in blocks], [block.size for block in blocks])
        for cut, end in zip(cuts, ends):
            rows = _find_linear_forms(evaluator, size, int(ends[-1]), range(end - probe.counts[cut], end))
            if (
                rows is not None
                and len(self.constraints) + len(rows) <= MAX_CONSTRAINT_COUNT
                and np.count_nonzero(rows, axis=1).max() >= MIN_FIELD_SIZE
                and not rows[:, ~is_candidate].any()
            ):
                added = np.hstack([-rows, np.zeros((len(rows), self.dimension - size)), np.eye(len(rows))])
                self.constraints = np.vstack([np.pad(self.constraints, [(0, 0), (0, len(rows))]), added])
                self._reductions.append(cut)


def _compress_indexes(indexes: np.ndarray) -> np.ndarray | Constant:
    """Return consecutive `indexes` as their start and stop, so that loops over them are vectorised."""
    return Constant((int(indexes[0]), int(indexes[-1]) + 1)) if (np.diff(indexes) == 1).all() else indexes


def _split_ranges(indexes: np.ndarray) -> tuple[tuple[Any, Any, Any], ...]:
    """Divide `indexes` into its runs of consecutive numbers, if they are few. Each has its start and stop."""
    breaks = (np.flatnonzero(np.diff(indexes) != 1) + 1).tolist()
    ends = [0, *(breaks if len(breaks) < _MAX_UNROLLED_RANGES else ()), len(indexes)]
    return tuple(
        (Constant(start), Constant(stop), _compress_indexes(indexes[start:stop]))
        for start, stop in pairwise(ends)
    )


def _select_innovations(program: Program, fields: Sequence[FieldBlock]) -> list[FieldBlock]:
    """Return the `fields` that take any real values, and that no declaration of a parameter depends on."""
    names = {
        name
        for _, name, declared, _ in program.parameters
        if declared.keyword == declared.type.kind and declared.lower is None and declared.upper is None
    }
    return [block for block in fields if block.name in names - get_referenced_names(program.parameters)]


def _find_linear_forms(evaluator: Evaluator, size: int, dimension: int, columns: range) -> np.ndarray | None:
    """Return the coefficients of the reductions at `columns`, or None if they are not constant.

    `evaluator` is that of `add_weighted_reductions`, and `size` is the number of coordinates before them.
    """
    rng = np.random.default_rng(2)

    def compute_gradient(point: np.ndarray, weights: np.ndarray) -> np.ndarray:
        inputs = np.zeros(dimension)
        inputs[:size], inputs[columns] = point, weights
        try:
            return evaluate_density(evaluator, inputs)[1]
        except DomainError:
            return np.full(dimension, np.nan)

    point = rng.uniform(-0.5, 0.5, size)
    gradients = np.array([compute_gradient(point, weights) for weights in np.eye(len(columns))])
    rows, values = gradients[:, :size], gradients[0, columns]
    if (
        not np.isfinite(rows).all()
        or not (abs(rows @ point - values) <= 1e-11 * abs(rows) @ abs(point)).all()
    ):
        return None
    weights, tested_count = rng.uniform(1, 2, len(columns)), 0
    expected, tolerance = weights @ rows, 1e-12 * weights @ abs(rows)
    for point in iterate_test_points(size, rng):
        if np.isfinite(gradient := compute_gradient(point, weights)[:size]).all():
            if (abs(gradient - expected) > tolerance).any():
                return None
            tested_count += 1
    return rows if tested_count > 1 else None
