"""Checks of values and derivatives, shared by the tests of every library function.

A test file lists `Case`s and passes each to `check_case`. An argument's Python type gives its Stan type: an
int or float is a scalar, a NumPy array is a vector or matrix, `Row(...)` is a row vector, and a list is an
array. Any of them may be complex.
"""

import atexit
import tempfile
import warnings
from pathlib import Path
from typing import Any, NamedTuple
from unittest import mock

import autograd
import autograd.numpy as anp
import numpy as np
import pytest

import stanlite.library as stan
from stanlite.backends import native
from stanlite.density.interface import evaluate_density
from stanlite.dsl import Array, sqrt, sum_over_indices
from stanlite.dsl.arrays import rebuild_record
from stanlite.dsl.batching import get_raw_value, wrap_value
from stanlite.frontend.signatures import Argument, match_pattern
from stanlite.frontend.types import Type
from stanlite.library.complex_numbers.generic import scale_value
from stanlite.library.runtime import Complex


class Row(np.ndarray):
    def __new__(cls, values):
        return (np.asarray(values) * 1.0).view(cls)


class Case(NamedTuple):
    """A call and its expected result.

    `fixed` has the indices of the real arguments whose derivatives are not checked, or is True to check none.
    """

    name: str
    args: tuple
    expected: Any
    fixed: Any = ()
    rtol: float = 2e-12
    atol: float = 0.0

    def __str__(self):
        return f"{self.name}({','.join(str(x) if np.isscalar(x) else str(infer_type(x)) for x in self.args)})"


def infer_type(value):
    if isinstance(value, list):
        return infer_type(value[0] if value else 0.0).add_dimensions()
    if np.iscomplexobj(value):
        return infer_type(value.real).with_scalar("complex")
    if isinstance(value, np.ndarray):
        return Type("row_vector" if isinstance(value, Row) else "vector" if value.ndim == 1 else "matrix")
    return Type("int" if isinstance(value, int) else "real")


def _convert_argument(value, stan_type):
    if stan_type.scalar == "complex":
        return Complex(
            *[_convert_argument(component(np.array(value)), Type("real")) for component in (np.real, np.imag)]
        )
    array = np.array(value, int if stan_type.is_discrete else float)
    return array if array.ndim else array.item()


def resolve_overload(name, args):
    """Return the function that generated code would call, its promoted arguments, and its result type."""
    arguments = [Argument(infer_type(x)) for x in args]
    matches = [
        (match, overload)
        for overload in stan.OVERLOADS[name]
        if (match := match_pattern(overload.pattern, arguments))
    ]
    match, overload = min(matches, key=lambda pair: pair[0].cost)
    return (
        getattr(stan, overload.function.__name__),
        list(map(_convert_argument, args, match.parameters)),
        match.result,
    )


def _unwrap_result(result):
    if isinstance(result, tuple):
        return tuple(map(_unwrap_result, result))
    return result.to_numpy() if isinstance(result, Array) else get_raw_value(result)


def _wrap_argument(x):
    if isinstance(x, tuple):
        return rebuild_record(x, map(_wrap_argument, x))
    return Array.from_numpy(x) if getattr(x, "ndim", 0) else wrap_value(x)


def run_interpreted(function, *args, **keywords):
    """Call a DSL `function` on numbers and NumPy arrays, which autograd may be tracing."""
    with np.errstate(all="ignore"):
        return _unwrap_result(function(*_wrap_argument(args), **keywords))


_CACHE_DIRECTORY = tempfile.TemporaryDirectory()
atexit.register(_CACHE_DIRECTORY.cleanup)


def _get_cache_key(function):
    """Return a cache key with which calls that differ only in values share machine code within a test run."""
    return Path(_CACHE_DIRECTORY.name), function.__name__


def compile_native(function, *examples):
    return native.compile_function(function, *examples, cache=_get_cache_key(function))


def call_function(name, *args, **keywords):
    function, values, _ = resolve_overload(name, args)
    return run_interpreted(function, *values, **keywords)


def draw_sample(name, count, *args, seed=1):
    """Return `count` native draws, and assert that the interpreter gives the same first 20 from `seed`."""
    function, values, _ = resolve_overload(name, args)
    rng = np.random.PCG64(seed)
    interpreted_draws = [run_interpreted(function, rng, *values) for _ in range(min(count, 20))]
    rng = np.random.PCG64(seed)
    native_function = compile_native(function, rng, *values)
    sample = np.array([native_function(rng, *values) for _ in range(count)])
    np.testing.assert_allclose(sample[: len(interpreted_draws)], interpreted_draws, rtol=1e-9, atol=1e-13)
    return sample


def assert_raises_on_both_engines(name, args, error, message):
    """Assert that both engines raise `error`, with text that matches the regular expression `message`."""
    function, values, _ = resolve_overload(name, args)
    values = [np.random.PCG64(1), *values] if name.endswith("_rng") else values
    with pytest.raises(error, match=message):
        run_interpreted(function, *values)
    with pytest.raises(error, match=message):
        compile_native(function, *values)(*values)


def _flatten_components(result):
    if isinstance(result, tuple):
        return tuple(part for member in result for part in _flatten_components(member))
    return (np.real(result), np.imag(result)) if np.iscomplexobj(result) else (result,)


def assert_matches(result, case):
    for actual, expected in zip(_flatten_components(result), _flatten_components(case.expected), strict=True):
        assert np.shape(actual) == np.shape(expected)
        np.testing.assert_allclose(actual, np.asarray(expected, float), rtol=case.rtol, atol=case.atol)


def _draw_direction(x, rng):
    """Return a direction proportional to `x` that preserves its structure.

    A symmetric, triangular or correlation matrix stays one, and so does a simplex.
    """
    if isinstance(x, Complex):
        return Complex(_draw_direction(x.re, rng), _draw_direction(x.im, rng))
    if np.ndim(x) == 0:
        return min(abs(x), abs(1 - x) if 0 < x < 1 else np.inf) or 1.0
    direction = x * rng.uniform(-1, 1, x.shape)
    if x.ndim == 2 and np.array_equal(x, x.T):
        direction = (direction + direction.T) * (1 - np.eye(len(x)) * (np.diag(x) == 1))
    elif x.size and np.allclose(x.sum(-1), 1):
        direction -= x * direction.sum(-1, keepdims=True)
    return direction


def _estimate_derivative(function, direction):
    """Return a sixth-order central difference of `function` along `direction`, and its rounding tolerance."""
    step = 2e-4
    values = [np.asarray(function(k * step * direction)) for k in (-3, -2, -1, 1, 2, 3)]
    derivative = np.tensordot([-1, 9, -45, 45, -9, 1], values, 1) / (60 * step)
    return derivative, 3e-10 * np.max(np.abs(values))


def _compute_weighted_sum(result):
    """Reduce a `result` of any shape to a scalar, in the DSL."""
    if isinstance(result, tuple):
        return sum([_compute_weighted_sum(part) for part in result])
    if not isinstance(result, Array):
        return result
    return sum_over_indices(
        lambda *index: result[index] * sqrt(1.0 + index[0] + 0.37 * index[-1]), result.shape
    )


def _evaluate_perturbed(t, function, values, perturbations):
    """Return the weighted sum of `function` at perturbed `values`.

    Each of `perturbations` is None, or (index, direction) to add t[index] * direction to that value.
    """
    perturbed = [x if d is None else x + scale_value(d[1], t[d[0]]) for x, d in zip(values, perturbations)]
    return _compute_weighted_sum(function(*perturbed))


def _add_perturbed_to_target(t, target, *fixed):
    target += _evaluate_perturbed(t, *fixed)


def check_derivatives(function, values, case):
    """Check autograd's gradient and Hessian against finite differences, then the native gradient."""
    rng = np.random.default_rng(0)
    varying = [n for n, x in enumerate(case.args) if not infer_type(x).is_discrete and n not in case.fixed]
    if not varying:
        return
    perturbations = tuple(
        (varying.index(n), _draw_direction(x, rng)) if n in varying else None for n, x in enumerate(values)
    )
    fixed = function, tuple(values), perturbations

    def evaluate_scalar(t):
        return run_interpreted(_evaluate_perturbed, t, *fixed)

    origin, mixed, gradient = (
        np.zeros(len(varying)),
        rng.uniform(0.5, 1, len(varying)),
        autograd.grad(evaluate_scalar),
    )
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Output seems independent")  # as a linear function's gradient is
        value, derivatives = evaluate_scalar(origin), gradient(origin)
        for actual, axis in zip(derivatives, np.eye(len(varying))):
            expected, tolerance = _estimate_derivative(evaluate_scalar, axis)
            np.testing.assert_allclose(actual, expected, rtol=1e-7, atol=tolerance, err_msg=f"along {axis}")
        expected, tolerance = _estimate_derivative(gradient, mixed)
        forward = autograd.make_jvp(gradient)(origin)(mixed)[1]
        reverse = autograd.grad(lambda t: anp.dot(gradient(t), mixed))(origin)
    tolerance += 1e-12 * abs(value)
    np.testing.assert_allclose(
        [forward, reverse], [expected] * 2, rtol=1e-6, atol=tolerance, err_msg="Hessian"
    )

    density = native.NativeDensity(
        _add_perturbed_to_target, len(varying), *fixed, cache=_get_cache_key(function)
    )
    native_result = np.hstack(evaluate_density(density.create_evaluator(), origin))
    autograd_result = np.r_[value, derivatives]
    np.testing.assert_allclose(
        native_result, autograd_result, rtol=1e-10, atol=1e-12 * abs(autograd_result).max(), err_msg="native"
    )


def check_case(case):
    """Check the value of `case` on both engines, and its derivatives if arguments and result are finite."""
    function, values, result_type = resolve_overload(case.name, case.args)
    result = run_interpreted(function, *values)
    assert_matches(result, case)
    with mock.patch("stanlite.dsl.arrays.is_in_kernel", return_value=True):  # disables the fast paths
        assert_matches(run_interpreted(function, *values), case)
    for part in _flatten_components(result) if result_type.kind != "tuple" else ():
        assert np.ndim(part) == result_type.rank
        assert np.size(part) == 0 or np.asarray(part).dtype.kind == "fi"[result_type.is_discrete]
    is_finite = all(np.isfinite(x).all() for x in _flatten_components((result, *values)))
    if is_finite and case.fixed is not True and not result_type.is_discrete:
        check_derivatives(function, values, case)
    assert_matches(compile_native(function, *values)(*values), case)
