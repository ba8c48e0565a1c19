"""Directional derivatives of a log density. Their gradients are its second and third derivatives."""

from collections.abc import Callable
from typing import Any

from stanlite.dsl import Array, full, jvp, stop_gradient, tabulate


def add_directional_derivative(
    inputs: Array, target: Array, function: Callable[..., None], order: int, *fixed: Any
) -> None:
    """Add the derivative of a density along `order` directions, which follow the point in `inputs`."""
    size = len(inputs) // (1 + order)

    def compute_derivative(x: Array, count: int) -> Any:
        if count == 0:
            total = full((), 0.0)
            function(x, total, *fixed)
            return total[()]
        direction = tabulate(lambda i: stop_gradient(inputs[count * size + i]), (size,))
        return jvp(lambda point: compute_derivative(point, count - 1), (x,), (direction,))[1]

    target += compute_derivative(inputs[:size], order)
