"""Elementary functions of a complex number, with C's branch cuts (Kahan 1987)."""

from typing import Any

from stanlite.dsl import (
    INF,
    Array,
    asinh,
    atan2,
    cos,
    cosh,
    exp,
    log,
    log1p,
    map_elementwise,
    real,
    sin,
    sinh,
    sqrt,
    tanh,
)
from stanlite.library.complex_numbers.generic import conj, norm, scale_value
from stanlite.library.registry import Real, register_function
from stanlite.library.runtime.values import Complex
from stanlite.library.special.elementary import LOG_TEN, hypot

_UNARY_PATTERN = "complex -> complex"


def _is_negative(x: Real) -> bool:
    """Return whether `x` is negative or -0. The sign of zero selects the side of a branch cut."""
    return (x < 0.0) | (1.0 / real(x) < 0.0)


def _multiply_by_i(z: Complex) -> Complex:
    return Complex(-z.im, z.re)


def _divide_by_i(z: Complex) -> Complex:
    return Complex(z.im, -z.re)


@register_function("each complex -> each real", "abs")
def complex_abs(z: Complex) -> Any:
    return map_elementwise(hypot, z.re, z.im)


@register_function("complex -> real")
def arg(z: Complex) -> Real:
    return atan2(z.im, z.re)


@register_function("real, real -> complex")
def polar(modulus: Real, angle: Real) -> Complex:
    return Complex(modulus * cos(angle), modulus * sin(angle))


@register_function(_UNARY_PATTERN)
def proj(z: Complex) -> Complex:
    if (abs(z.re) == INF) | (abs(z.im) == INF):
        return Complex(real(INF), real(-0.0 if _is_negative(z.im) else 0.0))
    return z


@register_function(_UNARY_PATTERN, "exp")
def complex_exp(z: Complex) -> Complex:
    return polar(exp(z.re), z.im)


@register_function(_UNARY_PATTERN, "log")
def complex_log(z: Complex) -> Complex:
    return Complex(log(hypot(z.re, z.im)), arg(z))


@register_function(_UNARY_PATTERN, "log10")
def complex_log10(z: Complex) -> Complex:
    return scale_value(complex_log(z), 1.0 / LOG_TEN)


@register_function(_UNARY_PATTERN, "sqrt")
def complex_sqrt(z: Complex) -> Complex:
    large = sqrt(0.5 * (hypot(z.re, z.im) + abs(z.re)))
    small = z.im if large == 0.0 else z.im / (2.0 * large)
    if z.re >= 0.0:
        return Complex(large, small)
    return Complex(-small, -large) if _is_negative(z.im) else Complex(small, large)


def _compute_power(a: Real, b: Real, c: Real, d: Real) -> Complex:
    """Return (a + bi) ^ (c + di)."""
    if (a == 0.0) & (b == 0.0) & (c >= 0.0) & (d == 0.0):
        return Complex(real(c == 0.0), real(0))
    return complex_exp(Complex(c, d) * complex_log(Complex(a, b)))


@register_function("each complex, each complex -> each complex", "pow")
@register_function("each complex, each complex -> each complex", "elt_pow")
def complex_pow(z: Complex, w: Complex) -> Complex:
    result = map_elementwise(_compute_power, *z, *w)
    # For empty arguments, `map_elementwise` never calls the kernel and so returns a real array.
    return Complex(result, result) if isinstance(result, Array) else result


@register_function(_UNARY_PATTERN, "sinh")
def complex_sinh(z: Complex) -> Complex:
    return Complex(sinh(z.re) * cos(z.im), cosh(z.re) * sin(z.im))


@register_function(_UNARY_PATTERN, "cosh")
def complex_cosh(z: Complex) -> Complex:
    return Complex(cosh(z.re) * cos(z.im), sinh(z.re) * sin(z.im))


@register_function(_UNARY_PATTERN, "tanh")
def complex_tanh(z: Complex) -> Complex:
    t, cosine, sine = tanh(z.re), cos(z.im), sin(z.im)
    return Complex(t * cosine, sine) / Complex(cosine, t * sine)


@register_function(_UNARY_PATTERN, "sin")
def complex_sin(z: Complex) -> Complex:
    return _divide_by_i(complex_sinh(_multiply_by_i(z)))


@register_function(_UNARY_PATTERN, "cos")
def complex_cos(z: Complex) -> Complex:
    return complex_cosh(_multiply_by_i(z))


@register_function(_UNARY_PATTERN, "tan")
def complex_tan(z: Complex) -> Complex:
    return _divide_by_i(complex_tanh(_multiply_by_i(z)))


def _compute_shifted_roots(z: Complex) -> tuple[Complex, Complex]:
    """Return sqrt(1 - z) and sqrt(1 + z)."""
    return complex_sqrt(Complex(1.0 - z.re, -z.im)), complex_sqrt(Complex(1.0 + z.re, z.im))


@register_function(_UNARY_PATTERN, "asin")
def complex_asin(z: Complex) -> Complex:
    root_minus, root_plus = _compute_shifted_roots(z)
    return Complex(atan2(z.re, (root_minus * root_plus).re), asinh((conj(root_minus) * root_plus).im))


@register_function(_UNARY_PATTERN, "acos")
def complex_acos(z: Complex) -> Complex:
    root_minus, root_plus = _compute_shifted_roots(z)
    return Complex(2.0 * atan2(root_minus.re, root_plus.re), asinh((conj(root_plus) * root_minus).im))


@register_function(_UNARY_PATTERN, "asinh")
def complex_asinh(z: Complex) -> Complex:
    return _divide_by_i(complex_asin(_multiply_by_i(z)))


@register_function(_UNARY_PATTERN, "acosh")
def complex_acosh(z: Complex) -> Complex:
    return _divide_by_i(complex_acos(z)) if _is_negative(z.im) else _multiply_by_i(complex_acos(z))


@register_function(_UNARY_PATTERN, "atanh")
def complex_atanh(z: Complex) -> Complex:
    ratio = 4.0 * z.re / norm(Complex(1.0 - z.re, z.im))
    return Complex(0.25 * log1p(ratio), 0.5 * atan2(2.0 * z.im, (1.0 - z.re) * (1.0 + z.re) - z.im * z.im))


@register_function(_UNARY_PATTERN, "atan")
def complex_atan(z: Complex) -> Complex:
    return _divide_by_i(complex_atanh(_multiply_by_i(z)))
