"""The views of a Stan program. A derived view is used only if it reproduces the model's log density."""

from collections.abc import Callable, Sequence
from functools import cache

import numpy as np

from stanlite.density.fields import FieldBlock, FieldExtension, FieldView
from stanlite.density.interface import Density, evaluate_density
from stanlite.errors import DomainError
from stanlite.evaluation.fields.blocks import (
    Relaxation,
    create_blocks,
    find_bounded_fields,
    find_zero_sum_fields,
    select_fields,
)
from stanlite.evaluation.fields.cut_coordinates import CutCoordinates
from stanlite.evaluation.translation import BoundData, Translation
from stanlite.frontend.syntax import Target, walk_tree
from stanlite.transforms.cuts import CutKind
from stanlite.utils.optional_work import suppress_failure

# An unconstrained coordinate's standard deviation is about its value's, divided by the distance to the bound.
_MAX_BOUNDED_SD = 0.25
_VERIFIED_POINT_COUNT, _MAX_VERIFICATION_ATTEMPTS = 3, 40


class IdentityView:
    """The model's own density and coordinates."""

    log_constraint_volume = 0.0

    def __init__(self, density: Density, blocks: Sequence[FieldBlock]) -> None:
        self.density, self.blocks, self.constraints = density, blocks, np.zeros((0, density.dimension))

    def to_model(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return np.array(points, np.float64), np.zeros(len(points))

    def from_model(self, positions: np.ndarray) -> np.ndarray:
        return np.array(positions, np.float64)

    def is_suitable(self, positions: np.ndarray) -> bool:
        return True

    def get_extension(self) -> None:
        return None


class DerivedView:
    """The density of a program with cuts. `bounded` are the model's blocks whose bounds it rejects."""

    def __init__(
        self,
        model: Density,
        relaxation: Relaxation,
        coordinates: CutCoordinates,
        bounded: Sequence[FieldBlock],
        derive_unchecked: Callable[[], FieldView | None],
    ) -> None:
        self._derive_unchecked = cache(derive_unchecked)
        self._model, self._relaxation, self._coordinates, self._bounded = (
            model,
            relaxation,
            coordinates,
            bounded,
        )
        self.density, self.constraints = coordinates.compile_density(), coordinates.constraints
        # The sum-to-zero transforms are isometries. A reduction's row has a unit pivot, and so adds nothing.
        gram_matrix = relaxation.constraints @ relaxation.constraints.T
        self.log_constraint_volume = 0.5 * float(np.linalg.slogdet(gram_matrix)[1])
        self.blocks = list(relaxation.blocks)
        if reduction_count := coordinates.dimension - relaxation.dimension:
            self.blocks.append(FieldBlock("sums__", relaxation.dimension, reduction_count, True))

    def to_model(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        positions, log_jacobians = np.empty((len(points), self._model.dimension)), np.empty(len(points))
        for row, point in enumerate(points):
            parameters, log_jacobian = self._coordinates.to_parameters(np.array(point, np.float64))
            positions[row], log_jacobians[row] = self._relaxation.to_model(parameters)
            log_jacobians[row] += log_jacobian
        return positions, log_jacobians

    def from_model(self, positions: np.ndarray) -> np.ndarray:
        points = np.empty((len(positions), self.density.dimension))
        for row, position in enumerate(positions):
            parameters = self._relaxation.from_model(np.array(position, np.float64))
            points[row] = self._coordinates.from_parameters(parameters)
        return points

    def is_suitable(self, positions: np.ndarray) -> bool:
        return all(
            np.std(positions[:, block.start : block.start + block.size], axis=0).max() < _MAX_BOUNDED_SD
            for block in self._bounded
        )

    def get_extension(self) -> FieldExtension | None:
        view = self._derive_unchecked() if self._bounded and not len(self.constraints) else None
        if view is None or len(view.constraints):
            return None
        bounds = np.full((2, view.density.dimension), [[-np.inf], [np.inf]])
        for block in self._bounded:
            positions = np.zeros((2, self._model.dimension))
            positions[:, block.start : block.start + block.size] = [[-np.inf], [np.inf]]
            limits = np.sort([self._relaxation.from_model(position) for position in positions], axis=0)
            start = next(x.start for x in self.blocks if x.name == block.name)
            bounds[:, start : start + block.size] = limits[:, start : start + block.size]
        return FieldExtension(view, bounds)

    def verify_density(self) -> bool:
        """Return whether the view agrees with the model at several random points."""
        rng, verified_count = np.random.default_rng(3), 0
        evaluator, model_evaluator = self.density.create_evaluator(), self._model.create_evaluator()
        for attempt in range(_MAX_VERIFICATION_ATTEMPTS):
            scale = (0.5, 1.0, 2.0)[attempt % 3]
            try:
                # The states are drawn, not the innovations, whose sums could overflow the likelihood.
                start = self._relaxation.from_model(rng.uniform(-scale, scale, self._model.dimension))
                point = self._coordinates.append_reductions(start)
                positions, (log_jacobian,) = self.to_model(point[None])
                # An explosive recurrence amplifies rounding errors, so that no comparison is possible.
                if not np.allclose(self.from_model(positions)[0], point, rtol=1e-7, atol=1e-7):
                    continue
                expected, model_gradient = evaluate_density(model_evaluator, positions[0])
            except DomainError:
                continue
            if not np.isfinite([expected, *model_gradient[~np.isfinite(model_gradient)]]).all():
                continue
            value, gradient = evaluate_density(evaluator, point)
            if not abs(value - log_jacobian - expected) <= 1e-7 * (1 + abs(expected) + abs(log_jacobian)):
                return False
            if len(self.constraints):  # the density must also be defined off the subspace
                step = 1e-6 * self.constraints.sum(axis=0) / abs(self.constraints).max()
                gradient += evaluate_density(evaluator, point + step)[1]
            if not np.isfinite(gradient).all():
                return False
            if (verified_count := verified_count + 1) == _VERIFIED_POINT_COUNT:
                return True
        return False


def build_field_views(code: Translation, data: BoundData, density: Density) -> Sequence[FieldView]:
    """Return the views of `code` with `data`, whose own density is `density`."""
    program = code.module.program
    specs = code.interpreter.compile_function(code.module.get_variable_specs)(data)[0]
    blocks = create_blocks(program.parameters, specs)
    if not select_fields(blocks):
        return ()

    statements = program.functions, program.transformed_parameters, program.model
    if any(isinstance(node, Target) for node in walk_tree(statements)):  # it includes the log Jacobian
        return (IdentityView(density, blocks),)

    def derive_view(bounded: Sequence[FieldBlock], checks_bounds: bool = True) -> FieldView | None:
        names = find_zero_sum_fields(specs) + [block.name for block in bounded]
        relaxation = Relaxation(code, data, specs, names)
        for kinds in (set(CutKind), {CutKind.REDUCTION}, set()):
            with suppress_failure("a field view"):  # at a test point, or from a limit on a program's size
                coordinates = CutCoordinates(code, data, relaxation, kinds, checks_bounds)
                if not (coordinates.has_cuts or names):
                    return None
                view = DerivedView(
                    density, relaxation, coordinates, bounded, lambda: derive_view(bounded, False)
                )
                if view.verify_density():
                    return view
        return None

    bounded = find_bounded_fields(program, blocks)
    views = derive_view(bounded) if bounded else None, derive_view(()) or IdentityView(density, blocks)
    return tuple(view for view in views if view)
