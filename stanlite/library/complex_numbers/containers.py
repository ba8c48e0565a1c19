"""Overloads for complex containers, derived from the overloads for real containers."""

import re
from typing import Any

from stanlite.dsl import real
from stanlite.library.complex_numbers.operators import apply_bilinear
from stanlite.library.containers import reductions  # noqa: F401 (registers the real overloads)
from stanlite.library.containers.shapes import to_vector
from stanlite.library.linalg import products  # noqa: F401 (registers the real overloads)
from stanlite.library.registry import FUNCTIONS, OVERLOADS, Kernel, register_function, register_overload
from stanlite.library.runtime.values import Complex, map_leaves


def _select_components(component: int, args: tuple[Any, ...]) -> list[Any]:
    """Replace each complex value in `args` with its real part (`component` 0) or imaginary part (1)."""
    return [arg[component] if isinstance(arg, Complex) else arg for arg in args]


def _lift_shape_query(function: Kernel) -> Kernel:
    return lambda *args: function(*_select_components(0, args))


def _lift_linear(function: Kernel) -> Kernel:
    return lambda *args: Complex(
        function(*_select_components(0, args)), function(*_select_components(1, args))
    )


def _lift_bilinear(function: Kernel) -> Kernel:
    return lambda z, w: apply_bilinear(function, z, w)


def _lift_quadratic(function: Kernel) -> Kernel:
    product = FUNCTIONS[function.__name__.replace("self", "product")]
    return lambda z: apply_bilinear(product, z, z)


def _make_complex_pattern(pattern: str) -> str:
    """Return the signatures in `pattern` that take reals, with complex types replacing the real types."""
    pattern = re.sub(r"array\[\*?,?\] int\||\|array\[\] int|\bint\|", "", pattern)
    pattern = re.sub(r"\b(row_vector|vector|matrix)\b", r"complex_\1", pattern.replace("real", "complex"))
    return ";".join(
        signature for signature in pattern.split(";") if "complex" in signature.partition("->")[0]
    ).strip()


def _register_complex_overloads(names: str, lift: Kernel) -> None:
    """Register `lift(function)` as the complex form of each real overload of the space-separated `names`."""
    for name in names.split():
        for index, (real_pattern, attribute) in enumerate(list(OVERLOADS.index[name])):
            if not attribute.startswith("complex_") and (pattern := _make_complex_pattern(real_pattern)):
                register_overload(name, pattern, lift(FUNCTIONS[attribute]), f"complex_{name}{'_' * index}")


_register_complex_overloads("size num_elements rows cols dims", _lift_shape_query)
_register_complex_overloads(
    "head tail segment row col sub_row sub_col block diagonal diag_matrix add_diag reverse trace sum "
    "cumulative_sum symmetrize_from_lower_tri rep_vector rep_row_vector rep_matrix rep_array to_vector "
    "to_row_vector to_matrix to_array_1d to_array_2d to_vector_array to_row_vector_array append_row "
    "append_col append_array",
    _lift_linear,
)
_register_complex_overloads(
    "dot_product columns_dot_product rows_dot_product diag_pre_multiply diag_post_multiply", _lift_bilinear
)
_register_complex_overloads("dot_self columns_dot_self rows_dot_self", _lift_quadratic)


@register_function("complex_vector|complex_row_vector|complex_matrix|array[] complex -> complex", "prod")
def complex_prod(z: Complex) -> Complex:
    flat, result = map_leaves(to_vector, z), Complex(real(1), real(0))
    for i in range(len(flat.re)):
        result = result * Complex(flat.re[i], flat.im[i])
    return result
