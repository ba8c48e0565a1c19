"""Adds the interpreter's commonest operations to autograd's graph directly.

Calling an autograd primitive costs several times as much as the arithmetic of a small model. In first-order
reverse mode a node needs only its parents and its vector-Jacobian product, so this module sets those.
In forward mode and in nested traces, the primitives are called.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

# The adjoints of `x` and `y` in `out = x (operator) y`, where `g` is that of `out`.
_ADJOINT_RULES: dict[Callable[..., Any], tuple[Callable[..., Any], Callable[..., Any]]] = {
    operator.add: (lambda g, out, x, y: g, lambda g, out, x, y: g),
    operator.sub: (lambda g, out, x, y: g, lambda g, out, x, y: -g),
    operator.mul: (lambda g, out, x, y: g * y, lambda g, out, x, y: g * x),
    operator.truediv: (lambda g, out, x, y: g / y, lambda g, out, x, y: -g * out / y),
}


def is_traced(raw_value: Any) -> bool:
    """Whether `raw_value` is an autograd box."""
    return hasattr(raw_value, "_trace")


def can_record(boxes: Sequence[Any]) -> bool:
    """Whether `boxes` belong to one reverse-mode trace, and to no other."""
    for box in boxes:
        if box._trace != boxes[0]._trace or hasattr(box._value, "_trace") or not hasattr(box._node, "vjp"):
            return False
    return True


def record_operation(value: Any, boxes: Sequence[Any], vjp: Callable[[Any], Sequence[Any]]) -> Any:
    """Return a box of `value`, a function of `boxes`. `vjp` maps its adjoint to theirs."""
    first = boxes[0]
    node: Any = object.__new__(type(first._node))
    node.parents = [box._node for box in boxes]
    node.vjp = vjp
    return type(first)(value, first._trace, node)


def apply_arithmetic(apply: Callable[[Any, Any], Any], a: Any, b: Any) -> Any:
    """Return `apply(a, b)` for one of the four arithmetic operators. Each operand is a scalar or a vector."""
    is_a_traced, is_b_traced = hasattr(a, "_trace"), hasattr(b, "_trace")
    boxes = (a, b) if is_a_traced and is_b_traced else (a,) if is_a_traced else (b,) if is_b_traced else ()
    if not (boxes and can_record(boxes)):
        return apply(a, b)
    x, y = a._value if is_a_traced else a, b._value if is_b_traced else b
    out, (rule_x, rule_y) = apply(x, y), _ADJOINT_RULES[apply]
    if len(boxes) == 2:
        return record_operation(
            out,
            boxes,
            lambda g: (undo_broadcast(rule_x(g, out, x, y), x), undo_broadcast(rule_y(g, out, x, y), y)),
        )
    (box,), rule = boxes, rule_x if is_a_traced else rule_y
    is_shift = apply is operator.add or (apply is operator.sub and is_a_traced)
    if is_shift and getattr(out, "ndim", 0) == getattr(box._value, "ndim", 0):
        return type(box)(out, box._trace, box._node)  # the derivative is the identity, so it needs no node
    return record_operation(out, boxes, lambda g: (undo_broadcast(rule(g, out, x, y), box._value),))


def undo_broadcast(adjoint: Any, operand: Any) -> Any:
    """Return `adjoint`, summed over the batch if `operand` is a scalar."""
    return adjoint.sum() if getattr(adjoint, "ndim", 0) > getattr(operand, "ndim", 0) else adjoint


def apply_unary(apply: Callable[[Any], Any], a: Any, compute_adjoint: Callable[[Any, Any], Any]) -> Any:
    """Return `apply(a)`. The adjoint of `a` is `compute_adjoint(adjoint, untraced a)`."""
    if not (hasattr(a, "_trace") and can_record((a,))):
        return apply(a)
    x = a._value
    return record_operation(apply(x), (a,), lambda g: (compute_adjoint(g, x),))


def sum_elements(vector: Any) -> Any:
    return apply_unary(lambda x: x.sum(), vector, lambda g, x: g * np.ones(x.shape))


def take_elements(vector: Any, key: Any) -> Any:
    """Return `vector[key]`."""

    def scatter_adjoint(adjoint: Any, x: np.ndarray) -> Any:
        from autograd.extend import vspace
        from autograd.numpy.numpy_vjps import untake

        return untake(adjoint, key, vspace(x))

    return apply_unary(lambda x: x[key], vector, scatter_adjoint)
