"""The log density of a bound program in each of its forms. A form is compiled on first use."""

import threading
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stanlite.density.group_effects import get_context_layout
from stanlite.density.interface import (
    Curvature,
    Density,
    Evaluator,
    evaluate_density,
    evaluate_value,
    to_point,
)
from stanlite.dsl import Constant
from stanlite.evaluation.translation import BoundData, Translation
from stanlite.library.runtime.declarations import VariableSpec, get_unconstrained_size
from stanlite.library.runtime.directional import add_directional_derivative
from stanlite.library.runtime.reparameterization import compute_effect_layout

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class DensityForm(NamedTuple):
    """Which function of the unconstrained point to compile."""

    jacobian: bool = True
    propto: bool = True
    # The highest derivative. Above 1, the density is the derivative along `order - 1` directions, which
    # follow the point in its argument; `Curvature` describes its gradient.
    order: int = 1


class ModelDensities:
    """The densities of `code` with `data`. Each thread has separate evaluators."""

    def __init__(self, code: Translation, data: BoundData, parameters: Sequence[VariableSpec]) -> None:
        self._code, self._data = code, data
        self.dimension: int = sum(map(get_unconstrained_size, parameters))
        layout = self._effect_layout = compute_effect_layout(parameters, code.module.effects)
        self.effects = {
            parameters[index].name: effect for index, effect in zip(layout.parameter_indexes, layout.effects)
        }
        self._densities: dict[DensityForm, Density] = {}
        self._thread_state = threading.local()

    def get_density(self, form: DensityForm) -> Density:
        if form not in self._densities:
            self._densities[form] = self._compile_density(form)
        return self._densities[form]

    @property
    def curvature(self) -> Curvature:
        second, third = (partial(self.get_density, DensityForm(order=order)) for order in (2, 3))
        return Curvature(True, second, third)

    def compute_value(self, x: "ArrayLike", jacobian: bool, propto: bool) -> float:
        point = to_point(x, self.dimension)
        return evaluate_value(self._get_evaluator(jacobian, propto, 0), point)

    def compute_gradient(self, x: "ArrayLike", jacobian: bool, propto: bool) -> tuple[float, np.ndarray]:
        point = to_point(x, self.dimension)
        return evaluate_density(self._get_evaluator(jacobian, propto, 1), point)

    def compute_hessian_product(
        self, x: "ArrayLike", v: "ArrayLike", jacobian: bool, propto: bool
    ) -> tuple[float, np.ndarray]:
        """Return the log density at `x`, and its Hessian times `v`."""
        point, vector = to_point(x, self.dimension), to_point(v, self.dimension, "direction v")
        value = self.compute_gradient(point, jacobian, propto)[0]
        return value, self._multiply_hessian(point, vector, jacobian, propto)

    def compute_hessian(
        self, x: "ArrayLike", jacobian: bool, propto: bool
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the log density at `x`, its gradient and its Hessian."""
        point, hessian = to_point(x, self.dimension), np.empty((self.dimension, self.dimension))
        value, gradient = self.compute_gradient(point, jacobian, propto)
        for row, vector in zip(hessian, np.eye(self.dimension)):
            row[:] = self._multiply_hessian(point, vector, jacobian, propto)
        return value, gradient, (hessian + hessian.T) / 2

    def _multiply_hessian(self, x: np.ndarray, v: np.ndarray, jacobian: bool, propto: bool) -> np.ndarray:
        return evaluate_density(self._get_evaluator(jacobian, propto, 2), np.concatenate([x, v]))[1][: len(x)]

    def _get_evaluator(self, jacobian: bool, propto: bool, order: int) -> Evaluator:
        evaluators = vars(self._thread_state).setdefault("evaluators", {})
        key = bool(jacobian), bool(propto), order
        if key not in evaluators:
            evaluators[key] = self.get_density(DensityForm(*key)).create_evaluator()
        return evaluators[key]

    def _compile_density(self, form: DensityForm) -> Density:
        code, dimension = self._code, self.dimension
        if not form.propto:
            from stanlite.transforms.normalize import normalize_program

            code = code.apply_transform(normalize_program, rescales=False)
        compile_density, rescaled = code.engine.compile_density, code.module.rescaled_log_density
        # With zero transform parameters, the rescaled density also serves as the plain one.
        if rescaled and self.effects and form == DensityForm():
            layout = self._effect_layout
            return compile_density(
                rescaled, dimension, self._data, Constant(layout), layout=get_context_layout(layout.effects)
            )
        function, fixed = code.module.log_density, (self._data, Constant(form.jacobian))
        if form.order <= 1:
            return compile_density(function, dimension, *fixed, differentiate=form.order == 1)
        return compile_density(
            add_directional_derivative,
            form.order * dimension,
            Constant(function),
            Constant(form.order - 1),
            *fixed,
        )
