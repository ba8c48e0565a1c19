"""Stan's operators, under their function names, and `square`. Matrix products and solves are in `linalg`."""

from typing import Any

from stanlite.dsl import Array, check_or_reject, compile_time, integer, map_elementwise, power, real
from stanlite.library.registry import (
    BINARY,
    LINEAR,
    UNARY,
    Int,
    Real,
    register_elementwise,
    register_function,
)

_SCALAR_CONTAINER_PATTERN = f"T: {LINEAR}, real -> T; real, T: {LINEAR} -> T"
_ELEMENTWISE_PATTERN = f"real, real -> real; T: {LINEAR}, T -> T; {_SCALAR_CONTAINER_PATTERN}"


@register_function(f"int, int -> int; {_ELEMENTWISE_PATTERN}")
def add(x: Any, y: Any) -> Any:
    return x + y


@register_function(f"int, int -> int; {_ELEMENTWISE_PATTERN}")
def subtract(x: Any, y: Any) -> Any:
    return x - y


@register_function(f"int, int -> int; real, real -> real; {_SCALAR_CONTAINER_PATTERN}")
def multiply(x: Any, y: Any) -> Any:
    return x * y


@register_function(f"int, int -> int; {_ELEMENTWISE_PATTERN}")
def elt_multiply(x: Any, y: Any) -> Any:
    return x * y


@register_function("int, int -> int", "divide")
@register_function("int, int -> int", "elt_divide")
@register_function("int, int -> int")
def int_divide(m: Int, n: Int) -> Int:
    """Return `m` / `n`, rounded toward zero."""
    check_or_reject(n != 0, "integer division of ", m, " by zero")
    quotient = abs(m) // abs(n)
    return quotient if (m < 0) == (n < 0) else -quotient


@register_function("int, int -> int")
def modulus(m: Int, n: Int) -> Int:
    """Return the remainder of `m` / `n`, which has the sign of `m`."""
    return m - n * int_divide(m, n)


@register_function(_ELEMENTWISE_PATTERN)
def elt_divide(x: Any, y: Any) -> Any:
    return map_elementwise(lambda numerator, denominator: real(numerator) / denominator, x, y)


@register_function(f"real, real -> real; {_SCALAR_CONTAINER_PATTERN}")
def divide(x: Any, y: Any) -> Any:
    return elt_divide(x, y)


@register_function("array[*] int -> array[*] int; each real -> each real")
def minus(x: Any) -> Any:
    return -x


@register_function(f"T: int|real|{LINEAR} -> T")
def plus(x: Any) -> Any:
    return x


@register_function("vector -> row_vector; row_vector -> vector; matrix -> matrix")
def transpose(x: Array) -> Array:
    return x.T if x.ndim == 2 else x


@register_elementwise(UNARY)
def square(x: Real) -> Real:
    return x * x


@compile_time
def _is_constant_two(x: Real) -> bool:
    return isinstance(x, float) and bool(x == 2.0)


@register_elementwise(BINARY)
def pow_(x: Real, y: Real) -> Real:
    return x * x if _is_constant_two(y) else power(x, y)


@register_elementwise(BINARY)
def elt_pow(x: Real, y: Real) -> Real:
    return pow_(x, y)


_COMPARISON_PATTERN = "int, int -> int; int, real -> int; real, int -> int; real, real -> int"


@register_function(_COMPARISON_PATTERN)
def logical_eq(x: Real, y: Real) -> Int:
    return integer(x == y)


@register_function(_COMPARISON_PATTERN)
def logical_neq(x: Real, y: Real) -> Int:
    return integer(x != y)


@register_function(_COMPARISON_PATTERN)
def logical_lt(x: Real, y: Real) -> Int:
    return integer(x < y)


@register_function(_COMPARISON_PATTERN)
def logical_lte(x: Real, y: Real) -> Int:
    return integer(x <= y)


@register_function(_COMPARISON_PATTERN)
def logical_gt(x: Real, y: Real) -> Int:
    return integer(x > y)


@register_function(_COMPARISON_PATTERN)
def logical_gte(x: Real, y: Real) -> Int:
    return integer(x >= y)


@register_function("int, int -> int")
def logical_and(m: Int, n: Int) -> Int:
    return integer((m != 0) & (n != 0))


@register_function("int, int -> int")
def logical_or(m: Int, n: Int) -> Int:
    return integer((m != 0) | (n != 0))


@register_function("int -> int")
def logical_negation(n: Int) -> Int:
    return integer(n == 0)
