"""Stan's operators on complex values, and conversions between a complex value and its parts."""

from collections.abc import Callable
from typing import Any

from stanlite.dsl import Array, integer, map_elementwise
from stanlite.library.containers.operators import transpose
from stanlite.library.linalg.products import matmul, outer_product
from stanlite.library.registry import register_function
from stanlite.library.runtime.values import Complex

_COMPLEX_LINEAR = "complex_vector|complex_row_vector|complex_matrix"
_SCALAR_CONTAINER_PATTERN = (
    f"complex, complex -> complex; T: {_COMPLEX_LINEAR}, complex -> T; complex, T: {_COMPLEX_LINEAR} -> T"
)
_ELEMENTWISE_PATTERN = f"{_SCALAR_CONTAINER_PATTERN}; T: {_COMPLEX_LINEAR}, T -> T"


@register_function("-> complex; real -> complex; each real, each real -> each complex")
def to_complex(re: Any = 0.0, im: Any = 0.0) -> Complex:
    return Complex(map_elementwise(lambda x, _: x, re, im), map_elementwise(lambda _, y: y, re, im))


@register_function("each complex -> each real")
def get_real(z: Complex) -> Any:
    return z.re


@register_function("each complex -> each real")
def get_imag(z: Complex) -> Any:
    return z.im


@register_function(_ELEMENTWISE_PATTERN, "add")
def complex_add(z: Complex, w: Complex) -> Complex:
    return z + w


@register_function(_ELEMENTWISE_PATTERN, "subtract")
def complex_subtract(z: Complex, w: Complex) -> Complex:
    return z - w


@register_function(_SCALAR_CONTAINER_PATTERN, "multiply")
@register_function(_ELEMENTWISE_PATTERN, "elt_multiply")
def complex_multiply(z: Complex, w: Complex) -> Complex:
    return z * w


@register_function(_SCALAR_CONTAINER_PATTERN, "divide")
@register_function(_ELEMENTWISE_PATTERN, "elt_divide")
def complex_divide(z: Complex, w: Complex) -> Complex:
    return z / w


@register_function("each complex -> each complex", "minus")
def complex_minus(z: Complex) -> Complex:
    return -z


@register_function(f"T: complex|{_COMPLEX_LINEAR} -> T", "plus")
def complex_plus(z: Complex) -> Complex:
    return z


@register_function(
    "complex_row_vector, complex_vector -> complex; complex_row_vector, complex_matrix -> complex_row_vector;"
    "complex_matrix, complex_vector -> complex_vector; complex_matrix, complex_matrix -> complex_matrix",
    "multiply",
)
def complex_matmul(z: Complex, w: Complex) -> Complex:
    return apply_bilinear(matmul, z, w)


@register_function("complex_vector, complex_row_vector -> complex_matrix", "multiply")
def complex_outer_product(z: Complex, w: Complex) -> Complex:
    return apply_bilinear(outer_product, z, w)


def apply_bilinear(product: Callable[[Array, Array], Any], z: Complex, w: Complex) -> Complex:
    """Extend `product`, a bilinear function of two real arrays, to the complex values `z` and `w`."""
    return Complex(product(z.re, w.re) - product(z.im, w.im), product(z.re, w.im) + product(z.im, w.re))


@register_function(
    "complex_vector -> complex_row_vector; complex_row_vector -> complex_vector;"
    "complex_matrix -> complex_matrix",
    "transpose",
)
def complex_transpose(z: Complex) -> Complex:
    return Complex(transpose(z.re), transpose(z.im))


@register_function("complex, complex -> int", "logical_eq")
def complex_equal(z: Complex, w: Complex) -> Any:
    return integer((z.re == w.re) & (z.im == w.im))


@register_function("complex, complex -> int", "logical_neq")
def complex_unequal(z: Complex, w: Complex) -> Any:
    return 1 - complex_equal(z, w)
