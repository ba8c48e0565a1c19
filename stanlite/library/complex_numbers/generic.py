"""Operations on values that are real or complex, so that an algorithm is written once for both."""

from typing import Any

from stanlite.dsl import Array
from stanlite.library.complex_numbers.operators import apply_bilinear, complex_matmul
from stanlite.library.containers.operators import transpose
from stanlite.library.linalg.products import dot_product, matmul
from stanlite.library.registry import register_function
from stanlite.library.runtime.values import Complex, map_leaves, promote_value


@register_function("each complex -> each complex")
def conj(z: Any) -> Any:
    return Complex(z.re, -z.im) if isinstance(z, Complex) else z


@register_function("complex -> real")
def norm(z: Any) -> Any:
    """Return the squared modulus of `z`."""
    return z.re * z.re + z.im * z.im if isinstance(z, Complex) else z * z


def get_real_part(z: Any) -> Any:
    return z.re if isinstance(z, Complex) else z


def promote_like(template: Any, x: Any) -> Any:
    """Return the real value `x`, promoted to complex if `template` is complex."""
    return promote_value(x, "complex") if isinstance(template, Complex) else x


def scale_value(z: Any, factor: Any) -> Any:
    """Return `z` times the real `factor`."""
    return map_leaves(lambda x: x * factor, z)


def get_item(z: Any, key: Any) -> Any:
    return map_leaves(lambda x: x[key], z)


def set_item(z: Any, key: Any, value: Any) -> None:
    def set_component(x: Array, number: Any) -> None:
        x[key] = number

    map_leaves(set_component, z, value)


def compute_conjugate_transpose(a: Any) -> Any:
    return conj(map_leaves(transpose, a))


def multiply_matrices(a: Any, b: Any) -> Any:
    return complex_matmul(a, b) if isinstance(a, Complex) else matmul(a, b)


def compute_inner_product(x: Any, y: Any) -> Any:
    """Return xᴴ y."""
    return apply_bilinear(dot_product, conj(x), y) if isinstance(x, Complex) else dot_product(x, y)
