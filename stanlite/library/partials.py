"""Attaches a partial derivative that the caller has computed to a value that is not differentiated."""

from stanlite.dsl import with_partials
from stanlite.library.registry import Real


@with_partials(lambda out, x, derivative: derivative, None)
def attach_derivative(x: Real, derivative: Real) -> Real:
    """Return 0, with `derivative` as its partial derivative in `x`.

    A loop that adds these values has no effect in the forward sweep, so only its reverse sweep is executed.
    """
    return 0.0
