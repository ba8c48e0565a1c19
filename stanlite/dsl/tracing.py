"""The interpreter's autograd primitives. Imported only once a value is traced."""

from collections.abc import Callable, Sequence
from typing import Any

import autograd.numpy as anp
import numpy as np
from autograd.extend import defjvp_argnums, defvjp_argnums, primitive

from stanlite.dsl.batching import (
    BatchedRange,
    get_raw_value,
    get_untraced_value,
    is_batched,
    run_kernel,
    wrap_value,
)
from stanlite.dsl.recording import can_record, is_traced, record_operation, undo_broadcast


@primitive
def assemble_parts(count: int, indexes: Sequence[Any], *parts: Any) -> np.ndarray:
    """Return an array of `count` elements, with each of `parts` at its `indexes`."""
    result = np.zeros(count)
    for index, part in zip(indexes, parts):
        result[index] = part
    return result


defvjp_argnums(
    assemble_parts,
    lambda positions, out, args, _: (
        lambda adjoint: [undo_broadcast(adjoint[args[1][n - 2]], args[n]) for n in positions]
    ),
)
defjvp_argnums(
    assemble_parts,
    lambda positions, tangents, out, args, _: assemble_parts(
        args[0], [args[1][n - 2] for n in positions], *tangents
    ),
)


@primitive
def with_rules(value: Any, rules: Sequence[Callable[..., Any] | None], *args: Any) -> Any:
    """`value`, with derivatives that come from one rule for each argument."""
    return value


def _evaluate_rule(rule: Callable[..., Any] | None, out: Any, args: Sequence[Any]) -> Any:
    if rule is None:
        return 0.0
    operands = [wrap_value(operand) for operand in (out, *args)]
    if not is_batched(out):
        return get_raw_value(rule(*operands))
    count = len(out)

    def apply_rule(i: Any) -> Any:
        if isinstance(i, BatchedRange):
            return rule(*operands)
        return rule(
            *(wrap_value(get_raw_value(x)[get_raw_value(i)]) if is_batched(x) else x for x in operands)
        )

    indexes, parts = zip(*run_kernel(apply_rule, count))
    return (
        get_raw_value(parts[0])
        if len(parts) == 1
        else assemble_parts(count, indexes, *map(get_raw_value, parts))
    )


def _make_rule_vjp(
    indexes: Sequence[int], rules: Sequence[Any], out: Any, args: Sequence[Any]
) -> Callable[[Any], list[Any]]:
    return lambda adjoint: [
        undo_broadcast(adjoint * _evaluate_rule(rules[n], out, args), args[n]) for n in indexes
    ]


def attach_rules(value: Any, rules: Sequence[Callable[..., Any] | None], args: Sequence[Any]) -> Any:
    """Return `with_rules(value, rules, *args)`. `value` is batched if any of `args` is."""
    indexes = [n for n, arg in enumerate(args) if is_traced(arg)]
    if is_traced(value) or not can_record(boxes := [args[n] for n in indexes]):
        return with_rules(value, rules, *args)
    return record_operation(
        value, boxes, _make_rule_vjp(indexes, rules, value, list(map(get_untraced_value, args)))
    )


defvjp_argnums(
    with_rules,
    lambda positions, out, args, _: _make_rule_vjp([n - 2 for n in positions], args[1], out, args[2:]),
)
defjvp_argnums(
    with_rules,
    lambda positions, tangents, out, args, _: sum(
        (tangent * _evaluate_rule(args[1][n - 2], out, args[2:]) for n, tangent in zip(positions, tangents)),
        np.zeros_like(get_untraced_value(out)),
    ),
)


@primitive
def attach_jacobian(value: np.ndarray, jacobian: Callable[[Any], Any], theta: Any) -> np.ndarray:
    """`value`, as a function of `theta` whose Jacobian is `jacobian(theta)`."""
    return value


defvjp_argnums(attach_jacobian, lambda _, out, args, __: lambda adjoint: [anp.dot(adjoint, args[1](args[2]))])
defjvp_argnums(attach_jacobian, lambda _, tangents, out, args, __: anp.dot(args[1](args[2]), tangents[0]))
