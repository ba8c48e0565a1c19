"""The transforms of declarations as Stan functions: `simplex_constrain`, `_jacobian` and `_unconstrain`.

Like a user's `_jacobian` function, each of these takes `target` and `jacobian` before its Stan arguments.
"""

from collections.abc import Callable
from typing import Any

from stanlite.dsl import Array, check_or_abort, empty
from stanlite.frontend.types import Type
from stanlite.library.domains import check_sizes
from stanlite.library.registry import register_overload
from stanlite.library.runtime.constraints import TRANSFORMS
from stanlite.library.runtime.declarations import (
    VariableSpec,
    check_constraint,
    constrain_value,
    get_unconstrained_shape,
    unconstrain_value,
)

MAX_ARRAY_DIMENSIONS = 7  # of the arrays that Stan has signatures for


def _register_transform(
    stem: str,
    attribute: str,
    patterns: tuple[str, str],
    infer_spec_from_unconstrained: Callable[..., VariableSpec],
    infer_spec_from_constrained: Callable[..., VariableSpec],
) -> None:
    """Register the three functions of `stem`. `patterns` are the constraining and the inverse signature.

    The two `infer_spec` functions take the Stan function's name and its arguments.
    """

    def constrain_with_jacobian(target: Any, jacobian: bool, y: Any, *args: Any) -> Any:
        return constrain_value(
            infer_spec_from_unconstrained(f"{stem}_jacobian", y, *args), y, target if jacobian else None
        )

    def constrain_without_jacobian(y: Any, *args: Any) -> Any:
        return constrain_value(infer_spec_from_unconstrained(f"{stem}_constrain", y, *args), y, None)

    def unconstrain_argument(x: Any, *args: Any) -> Any:
        spec = infer_spec_from_constrained(f"{stem}_unconstrain", x, *args)
        check_constraint(x, spec)
        shape, order = get_unconstrained_shape(spec)
        y = empty(shape, float, order)
        unconstrain_value(spec, x, y)
        return y[...]

    register_overload(f"{stem}_jacobian", patterns[0], constrain_with_jacobian, f"{attribute}_jacobian")
    register_overload(f"{stem}_constrain", patterns[0], constrain_without_jacobian, f"{attribute}_constrain")
    register_overload(f"{stem}_unconstrain", patterns[1], unconstrain_argument, f"{attribute}_unconstrain")


def _register_elementwise_transform(stem: str, *fields: str) -> None:
    def infer_spec(name: str, value: Any, *args: Any) -> VariableSpec:
        shape = value.shape if isinstance(value, Array) else ()
        return VariableSpec("x", "real", shape, **dict(zip(fields, args)))

    pattern = f"T: each real{', T|real' * len(fields)} -> T"
    _register_transform(stem, stem, (pattern, pattern), infer_spec, infer_spec)


def _register_structured_transform(
    stem: str,
    keyword: str,
    unconstrained_kind: str,
    get_shape: Callable[..., tuple[Any, ...]],
    size_count: int = 0,
) -> None:
    """Register the functions of the type `keyword`.

    `get_shape` takes the shape of the unconstrained argument and `size_count` further integer arguments.
    """
    transform, unconstrained_rank = TRANSFORMS[keyword], 1 + (unconstrained_kind == "matrix")

    def infer_spec_from_unconstrained(name: str, y: Array, *args: Any) -> VariableSpec:
        shape = get_shape(*y.shape[-unconstrained_rank:], *args)
        check_shape(name, shape)
        check_sizes(
            name,
            "the size of y",
            y.shape[-1],
            "the number of free values",
            transform.get_unconstrained_shape(*shape)[-1],
        )
        return VariableSpec("y", keyword, y.shape[:-unconstrained_rank] + shape)

    def infer_spec_from_constrained(name: str, x: Array) -> VariableSpec:
        check_shape(name, x.shape[-transform.axes :])
        return VariableSpec("x", keyword, x.shape)

    def check_shape(name: str, shape: tuple[Any, ...]) -> None:
        is_valid = (
            shape[0] >= shape[-1] if size_count == 2 else shape[0] == shape[-1] if size_count == 1 else True
        )
        message = [part for size in shape for part in (" by ", size)][1:]
        check_or_abort(
            is_valid & (min(shape) >= transform.min_size), f"{name}: no {keyword} has size ", *message
        )

    kind = "matrix" if transform.axes == 2 else "vector"
    pairs = [
        (Type(unconstrained_kind, depth), Type(kind, depth)) for depth in range(MAX_ARRAY_DIMENSIONS + 1)
    ]
    patterns = (
        "; ".join(f"{y}{', int' * size_count} -> {x}" for y, x in pairs),
        "; ".join(f"{x} -> {y}" for y, x in pairs),
    )
    _register_transform(
        stem,
        keyword if stem == "sum_to_zero" else stem,
        patterns,
        infer_spec_from_unconstrained,
        infer_spec_from_constrained,
    )


_register_elementwise_transform("lower_bound", "lower")
_register_elementwise_transform("upper_bound", "upper")
_register_elementwise_transform("lower_upper_bound", "lower", "upper")
_register_elementwise_transform("offset_multiplier", "offset", "multiplier")
_register_structured_transform("ordered", "ordered", "vector", lambda n: (n,))
_register_structured_transform("positive_ordered", "positive_ordered", "vector", lambda n: (n,))
_register_structured_transform("unit_vector", "unit_vector", "vector", lambda n: (n,))
_register_structured_transform("simplex", "simplex", "vector", lambda n: (n + 1,))
_register_structured_transform("sum_to_zero", "sum_to_zero_vector", "vector", lambda n: (n + 1,))
_register_structured_transform("sum_to_zero", "sum_to_zero_matrix", "matrix", lambda m, n: (m + 1, n + 1))
_register_structured_transform("stochastic_row", "row_stochastic_matrix", "matrix", lambda m, n: (m, n + 1))
_register_structured_transform(
    "stochastic_column", "column_stochastic_matrix", "matrix", lambda m, n: (m + 1, n)
)
_register_structured_transform(
    "cholesky_factor_corr", "cholesky_factor_corr", "vector", lambda _, k: (k, k), size_count=1
)
_register_structured_transform("corr_matrix", "corr_matrix", "vector", lambda _, k: (k, k), size_count=1)
_register_structured_transform("cov_matrix", "cov_matrix", "vector", lambda _, k: (k, k), size_count=1)
_register_structured_transform(
    "cholesky_factor_cov", "cholesky_factor_cov", "vector", lambda _, m, n: (m, n), size_count=2
)
