"""Densities and metric tensors from Python functions. autograd supplies missing derivatives."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stanlite.density.callback import CallbackDensity, autograd_lock
from stanlite.density.interface import Curvature, Density
from stanlite.errors import SamplingError, StanliteError

PointFunction = Callable[[np.ndarray], Any]


def validate_result(name: str, result: Any, shape: tuple[int, ...]) -> np.ndarray:
    array = np.asarray(result)
    if array.dtype.kind not in "fiu" or array.shape != shape:
        expected = f"an array of shape {shape}" if shape else "a number"
        actual = f"one of shape {array.shape}" if array.ndim else repr(result)
        raise SamplingError(f"{name} must return {expected}, but returned {actual}")
    return array.astype(float)


def apply_derivative(
    name: str, operator: str, function: PointFunction, x: np.ndarray, *vectors: np.ndarray
) -> Any:
    """Apply autograd's `operator` to `function`, and evaluate it at `x`. Errors call the function `name`."""
    import autograd

    try:
        with autograd_lock:
            return getattr(autograd, operator)(function)(x, *vectors)
    except StanliteError:
        raise
    except Exception as error:
        function(x)  # an error of the function itself propagates unchanged
        hint = "write it with autograd.numpy and autograd.scipy, or give its derivatives"
        raise SamplingError(f"autograd cannot differentiate {name}: {error}", hint=hint) from error


def _add_input_dependence(function: PointFunction) -> PointFunction:
    """Return `function` plus a zero that depends on `x`, because autograd warns about constant outputs."""
    return lambda x: function(x) + x[:0].sum()


def create_python_density(size: int, function: Callable[[np.ndarray], tuple[float, np.ndarray]]) -> Density:
    return CallbackDensity(size, np.errstate(all="ignore")(function))


class PythonTensor:
    """A symmetric matrix as a function of a point."""

    def __init__(
        self,
        dimension: int,
        function: PointFunction,
        derivatives: PointFunction | None,
        name: str = "metric_tensor",
    ) -> None:
        self.dimension, self.name = dimension, name
        self._function, self._derivatives = function, derivatives

    def compute_value(self, x: np.ndarray) -> np.ndarray:
        with autograd_lock:  # the function may use autograd too
            matrix = validate_result(self.name, self._function(x), (self.dimension,) * 2)
        return self._check_symmetric(matrix, f"{self.name} must return a symmetric matrix")

    def compute_derivatives(self, x: np.ndarray) -> np.ndarray:
        if self._derivatives is None:
            return np.moveaxis(
                apply_derivative(self.name, "jacobian", _add_input_dependence(self._function), x), 2, 0
            )
        name = f"{self.name}_derivatives"
        derivatives = validate_result(name, self._derivatives(x), (self.dimension,) * 3)
        return self._check_symmetric(
            derivatives, f"{name} must return dG[i, j]/dx[k] at [k, i, j], symmetric in i and j"
        )

    @staticmethod
    def _check_symmetric(array: np.ndarray, message: str) -> np.ndarray:
        if abs(array - array.mT).max() > 1e-6 * abs(array).max():
            raise SamplingError(message)
        return array

    def to_curvature(self, is_metric: bool) -> Curvature:
        size = self.dimension

        def create_density(method: PointFunction, ndim: int) -> Density:
            return create_python_density(size**ndim, lambda x: (0.0, method(x[:size]).ravel()))

        return Curvature(
            False,
            partial(create_density, self.compute_value, 2),
            partial(create_density, self.compute_derivatives, 3),
            is_metric,
        )
