"""The scalar primitives, each with its derivative. Both engines read the rules from here."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from stanlite.dsl.batching import (
    BatchedScalar,
    get_raw_value,
    get_untraced_value,
    is_batched,
    is_traced,
    wrap_value,
)

Rule = Callable[..., Any] | None

INF = float("inf")
NAN = float("nan")


def real(x: Any) -> Any:
    """Convert an integer or a truth value to a real."""
    if isinstance(x, BatchedScalar):
        return x if is_traced(x.raw) else BatchedScalar(x.raw.astype(float, copy=False))
    return np.float64(x)


def integer(x: Any) -> Any:
    """Convert a truth value to 0 or 1, or round a real that an integer can hold toward zero."""
    value = get_untraced_value(x)
    return BatchedScalar(value.astype(np.int64)) if np.ndim(value) else int(value)


def is_integer(x: Any) -> bool:
    """Whether a number's type is not real. It is known when compiling."""
    return np.asarray(get_untraced_value(x)).dtype.kind != "f"


def stop_gradient(x: Any) -> Any:
    """The same number, as a constant for differentiation."""
    return wrap_value(get_untraced_value(x))


def _attach_rules(value: Any, rules: tuple[Rule, ...], args: tuple[Any, ...]) -> Any:
    operands = list(map(get_raw_value, args))
    if not any(rule and is_traced(operand) for rule, operand in zip(rules, operands)):
        return value
    from stanlite.dsl.tracing import attach_rules

    out = get_raw_value(real(value))
    if not is_batched(out) and (batch := next(filter(is_batched, operands), None)) is not None:
        out = np.broadcast_to(out, len(batch))
    return BatchedScalar(attach_rules(out, rules, operands))


def with_partials(*rules: Rule) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """Give a scalar function its derivatives, so that its body is not differentiated.

    There is one rule for each argument, called as `rule(result, *args)`; `None` means zero. A rule is
    itself differentiated for higher orders, and must not call the function that it belongs to.
    """

    def decorate_function(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def call_function(*args: Any) -> Any:
            return _attach_rules(function(*map(stop_gradient, args)), rules, args)

        call_function.rules = rules  # type: ignore[attr-defined]
        return call_function

    return decorate_function


class Primitive:
    """A function of reals from the C library, under its C name."""

    def __init__(self, name: str, evaluate: Callable[..., Any], *rules: Rule) -> None:
        self.name = name
        self.evaluate = evaluate
        self.rules = rules

    def __call__(self, *args: Any) -> Any:
        value = wrap_value(self.evaluate(*[get_untraced_value(real(arg)) for arg in args]))
        return _attach_rules(value, self.rules, args)

    def __repr__(self) -> str:
        return self.name


def _load_special_function(name: str) -> Callable[..., Any]:
    def call_scipy(x: Any) -> Any:
        from scipy import special

        return getattr(special, name)(x)

    return call_scipy


_TWO_OVER_SQRT_PI = 1.1283791670955126

exp: Primitive = Primitive("exp", np.exp, lambda out, x: out)
expm1 = Primitive("expm1", np.expm1, lambda out, x: exp(x))
log = Primitive("log", np.log, lambda out, x: 1.0 / x)
log1p = Primitive("log1p", np.log1p, lambda out, x: 1.0 / (1.0 + x))
# As in Stan, a zero base adds nothing to the gradient, so that sqrt(k * dose) works at dose 0.
sqrt = Primitive("sqrt", np.sqrt, lambda out, x: 0.0 if out == 0.0 else 0.5 / out)
power: Primitive = Primitive(
    "pow",
    np.power,
    lambda out, x, y: (1.0 if y == 1.0 else 0.0) if x == 0.0 else y * out / x,
    lambda out, x, y: 0.0 if x == 0.0 else out * log(x),
)
cbrt = Primitive("cbrt", np.cbrt, lambda out, x: 1.0 / (3.0 * out * out))
sin: Primitive = Primitive("sin", np.sin, lambda out, x: cos(x))
cos: Primitive = Primitive("cos", np.cos, lambda out, x: -sin(x))
tan = Primitive("tan", np.tan, lambda out, x: 1.0 + out * out)
asin = Primitive("asin", np.arcsin, lambda out, x: 1.0 / sqrt((1.0 - x) * (1.0 + x)))
acos = Primitive("acos", np.arccos, lambda out, x: -1.0 / sqrt((1.0 - x) * (1.0 + x)))
atan = Primitive("atan", np.arctan, lambda out, x: 1.0 / (1.0 + x * x))
atan2 = Primitive(
    "atan2", np.arctan2, lambda out, y, x: x / (x * x + y * y), lambda out, y, x: -y / (x * x + y * y)
)
sinh: Primitive = Primitive("sinh", np.sinh, lambda out, x: cosh(x))
cosh: Primitive = Primitive("cosh", np.cosh, lambda out, x: sinh(x))
tanh = Primitive("tanh", np.tanh, lambda out, x: 1.0 / (cosh(x) * cosh(x)))
asinh = Primitive("asinh", np.arcsinh, lambda out, x: 1.0 / sqrt(x * x + 1.0))
acosh = Primitive("acosh", np.arccosh, lambda out, x: 1.0 / sqrt((x - 1.0) * (x + 1.0)))
atanh = Primitive("atanh", np.arctanh, lambda out, x: 1.0 / ((1.0 - x) * (1.0 + x)))
erf = Primitive("erf", _load_special_function("erf"), lambda out, x: _TWO_OVER_SQRT_PI * exp(-x * x))
erfc = Primitive("erfc", _load_special_function("erfc"), lambda out, x: -_TWO_OVER_SQRT_PI * exp(-x * x))
floor = Primitive("floor", np.floor, None)
ceil = Primitive("ceil", np.ceil, None)
trunc = Primitive("trunc", np.trunc, None)
fmod = Primitive("fmod", np.fmod, lambda out, x, y: 1.0, lambda out, x, y: -floor((x - out) / y + 0.5))
# These two need the digamma function, so the library gives them their derivatives.
c_lgamma = Primitive("lgamma", _load_special_function("gammaln"), None)
c_tgamma = Primitive("tgamma", _load_special_function("gamma"), None)
