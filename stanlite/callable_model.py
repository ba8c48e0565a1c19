"""A model written as Python functions."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from stanlite import data
from stanlite.density.callback import autograd_lock
from stanlite.density.interface import to_point
from stanlite.density.python_functions import (
    PointFunction,
    PythonTensor,
    apply_derivative,
    create_python_density,
    validate_result,
)
from stanlite.errors import DataError, EvaluationError, SamplingError, StanliteError
from stanlite.evaluation.parameter_values import assign_elements, select_elements
from stanlite.info import Info
from stanlite.methods.sample_options import SampleOptions
from stanlite.methods.sampling import sample
from stanlite.results import Fit
from stanlite.utils.method_options import accept_keywords
from stanlite.utils.options import check_callable, check_integer


class CallableModel:
    """A posterior that is defined by Python functions of an unconstrained vector.

    Give `log_density`, or both `log_prior` and `log_likelihood`. Outside the support, they must return
    -inf or raise DomainError.

    Args:
        dimension: The length of the vector.
        log_density: Returns the log posterior density, up to a constant.
        log_prior: Returns the log prior density.
        log_likelihood: Returns the log likelihood.
        gradient: Returns the gradient of the log density. By default autograd derives it.
        metric_tensor: Returns a positive definite matrix G, for the Riemannian samplers.
        metric_tensor_derivatives: Returns dG[i, j]/dx[k] at [k, i, j]. By default autograd derives it.
        sample_prior: Takes a NumPy Generator, and returns an initial point.
        name: The name of the vector in a fit.
    """

    def __init__(
        self,
        dimension: int,
        log_density: PointFunction | None = None,
        *,
        log_prior: PointFunction | None = None,
        log_likelihood: PointFunction | None = None,
        gradient: PointFunction | None = None,
        metric_tensor: PointFunction | None = None,
        metric_tensor_derivatives: PointFunction | None = None,
        sample_prior: Callable[[np.random.Generator], Any] | None = None,
        name: str = "x",
    ) -> None:
        functions = {
            "log_density": log_density,
            "log_prior": log_prior,
            "log_likelihood": log_likelihood,
            "gradient": gradient,
            "metric_tensor": metric_tensor,
            "metric_tensor_derivatives": metric_tensor_derivatives,
            "sample_prior": sample_prior,
        }
        self._functions = {
            key: check_callable(key, value) for key, value in functions.items() if value is not None
        }
        self._terms = [key for key in list(functions)[:3] if key in self._functions]
        if self._terms not in (["log_density"], ["log_prior", "log_likelihood"]):
            raise SamplingError("give either log_density, or both log_prior and log_likelihood")
        if metric_tensor_derivatives and not metric_tensor:
            raise SamplingError("metric_tensor_derivatives requires metric_tensor")
        self.has_log_prior = "log_prior" in self._terms
        self.effects: dict[str, Any] = {}
        self.prior_density = None  # `log_prior` may be improper, and has no gradient of its own
        self.dimension, self.name = check_integer("dimension", dimension, 1), name
        self.info = Info(parameters=[name])
        self.parameter_names = [f"{name}[{i + 1}]" for i in range(dimension)]
        self.density = create_python_density(dimension, self.log_density_gradient)
        self.prior_draw = self.sample_prior if sample_prior else None
        self._tensor = (
            PythonTensor(dimension, metric_tensor, metric_tensor_derivatives)
            if metric_tensor
            else PythonTensor(
                dimension, lambda x: -self._differentiate_twice("hessian", x), None, "the Hessian"
            )
        )
        self.curvature = self._tensor.to_curvature(is_metric=metric_tensor is not None)

    recipe = None  # Python functions cannot be stored

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(type(self), name=self.name, **self._functions), (self.dimension,)

    @accept_keywords(SampleOptions)
    def sample(self, options: SampleOptions) -> Fit:
        """Draw from the posterior. Problems with the run are logged as warnings, to the logger "stanlite"."""
        return sample(self, options)

    def _sum_terms(self, x: Any) -> Any:
        return sum(self._functions[term](x) for term in self._terms) + x[:0].sum()

    def _differentiate_twice(self, operator: str, *arguments: np.ndarray) -> Any:
        """Apply autograd's `operator`. The empty sum prevents its warning about a constant gradient."""
        return apply_derivative(
            "the log density", operator, lambda x: self._sum_terms(x) + (x[:0] ** 3).sum(), *arguments
        )

    def _call_function(self, function_name: str, argument: Any, shape: tuple[int, ...]) -> np.ndarray:
        if function_name not in self._functions:
            raise StanliteError(f"this model was created without {function_name}")
        with autograd_lock:  # the function may use autograd too
            return validate_result(function_name, self._functions[function_name](argument), shape)

    def log_density(self, x: Any) -> float:
        """Return the log density at `x`."""
        return sum(float(self._call_function(term, to_point(x, self.dimension), ())) for term in self._terms)

    def log_prior(self, x: Any) -> float:
        """Return the log prior density at `x`, if the model has that function."""
        return float(self._call_function("log_prior", to_point(x, self.dimension), ()))

    def log_likelihood(self, x: Any) -> float:
        """Return the log likelihood at `x`, if the model has that function."""
        return float(self._call_function("log_likelihood", to_point(x, self.dimension), ()))

    def gradient(self, x: Any) -> np.ndarray:
        """Return the gradient of the log density at `x`."""
        point = to_point(x, self.dimension)
        if "gradient" in self._functions:
            return self._call_function("gradient", point, (self.dimension,))
        return apply_derivative("the log density", "grad", self._sum_terms, point)

    def log_density_gradient(self, x: Any) -> tuple[float, np.ndarray]:
        """Return the log density at `x` and its gradient, which is NaN if the former is not finite."""
        value = self.log_density(x)
        return value, self.gradient(x) if np.isfinite(value) else np.full(self.dimension, np.nan)

    def log_density_hessian(self, x: Any) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the log density at `x`, its gradient and its Hessian."""
        return *self.log_density_gradient(x), self._differentiate_twice(
            "hessian", to_point(x, self.dimension)
        )

    def log_density_hessian_vector_product(self, x: Any, v: Any) -> tuple[float, np.ndarray]:
        """Return the log density at `x`, and the product of its Hessian with the vector `v`."""
        point, vector = to_point(x, self.dimension), to_point(v, self.dimension, "direction v")
        return self.log_density(point), self._differentiate_twice("hessian_vector_product", point, vector)

    def metric_tensor(self, x: Any) -> np.ndarray:
        """Return the user's tensor at `x`, or else the negative Hessian, to which samplers apply SoftAbs."""
        return self._tensor.compute_value(to_point(x, self.dimension))

    def metric_tensor_derivatives(self, x: Any) -> np.ndarray:
        """Return the derivative of `metric_tensor(x)[i, j]` with respect to x[k], at [k, i, j]."""
        return self._tensor.compute_derivatives(to_point(x, self.dimension))

    def sample_prior(self, seed: Any = None) -> np.ndarray:
        """Return one draw from the prior. `seed` may be a Generator."""
        return self._call_function("sample_prior", np.random.default_rng(seed), (self.dimension,))

    def unconstrain(self, values: data.DataInput, *, fill: Any = None) -> np.ndarray:
        functions = data.load_data(values)
        if elements := select_elements(functions, self.name):
            default = np.zeros(self.dimension) if fill is None else to_point(fill, self.dimension)
            return assign_elements(self.name, elements, default, fill is not None)
        if self.name not in functions:
            raise DataError(f"there is no value for '{self.name}'")
        return to_point(functions[self.name], self.dimension)

    def compute_outputs(
        self, draws: np.ndarray, rng: Any
    ) -> tuple[dict[str, np.ndarray], list[EvaluationError]]:
        return {self.name: draws}, []

    def get_field_views(self) -> tuple[()]:
        """Return no views, since Python functions declare no variables."""
        return ()

    def describe_support_mismatches(self) -> list[str]:
        """Return no warning, since there are no declarations to compare."""
        return []

    def append_nan_origin(self, message: str, x: np.ndarray) -> str:
        """Return `message`, since there are no assignments to trace."""
        return message

    def find_nonfinite_statement(self, x: Any) -> None:
        """Return None, since there is no Stan program to locate a statement in."""
