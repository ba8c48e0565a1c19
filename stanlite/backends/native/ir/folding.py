"""Constant folding and peephole rules. Each preserves NaN and infinity; only powers change in rounding."""

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.integer_ranges import are_equal, get_affine_form, is_always_less
from stanlite.backends.native.ir.opcodes import Opcode
from stanlite.backends.native.ir.ops import Op

COMMUTATIVE = frozenset(
    {opcodes.ADD, opcodes.MUL, opcodes.AND, opcodes.OR, opcodes.XOR, opcodes.EQ, opcodes.NE}
)
_SLOW_TO_IMPORT = ("erf", "erfc", "lgamma", "tgamma")


def _divide_reals(a: float, b: float) -> float:
    return a / b if b else a * math.copysign(math.inf, b)


_EVALUATORS: dict[Opcode, Callable[..., Any]] = {
    opcodes.ADD: operator.add,
    opcodes.SUB: operator.sub,
    opcodes.MUL: operator.mul,
    opcodes.NEG: operator.neg,
    opcodes.ABS: operator.abs,
    opcodes.XOR: operator.xor,
    opcodes.LT: operator.lt,
    opcodes.LE: operator.le,
    opcodes.EQ: operator.eq,
    opcodes.NE: operator.ne,
    opcodes.AND: operator.and_,
    opcodes.OR: operator.or_,
    opcodes.NOT: operator.not_,
    opcodes.DIV: _divide_reals,
    opcodes.FLOORDIV: lambda a, b: a // (b or 1),
    opcodes.MOD: lambda a, b: a % (b or 1),
    opcodes.SHL: lambda a, b: a << (b & 63),
    opcodes.SHR: lambda a, b: a >> (b & 63),
    opcodes.STOP_GRADIENT: lambda a: a,
}


def fold_constants(code: Opcode, kind: type, values: list[Any], attr: Any) -> Any:
    """Return the result of `code` on the constants `values`, or None to defer it to run time."""
    if code is opcodes.MATH and attr.name not in _SLOW_TO_IMPORT:
        with np.errstate(all="ignore"):
            return float(attr.evaluate(*values))
    if code is opcodes.CONVERT and abs(values[0]) < 2**63:
        return kind(values[0])
    if code not in _EVALUATORS:
        return None
    return _EVALUATORS[code](*values)


def simplify_op(builder: Any, code: Opcode, kind: type, args: tuple[Op, ...], attr: Any) -> Op | None:
    """Return a simpler equivalent operation, or None.

    A commutative operation has any constant on the right.
    """
    a, b = args[0], args[-1]
    constant = b.constant
    if constant is None and a.type is float and b.code is not opcodes.NEG and code is not opcodes.LINEAR:
        return None  # the common case, which no rule matches
    match code:
        case opcodes.ADD | opcodes.SUB if constant == 0:
            return a
        case opcodes.SUB if kind is int and constant is not None:
            return builder.emit_op(opcodes.ADD, a, builder.emit_op(opcodes.NEG, b))
        case opcodes.ADD if (
            kind is int and constant is not None and a.code is opcodes.ADD and a.args[1].code is opcodes.CONST
        ):
            return builder.emit_op(opcodes.ADD, a.args[0], builder.emit_op(opcodes.ADD, a.args[1], b))
        case opcodes.SUB if (
            kind is int and not (difference := get_affine_form(a).add_scaled(get_affine_form(b), -1)).terms
        ):
            return builder.emit_op(opcodes.ADD, difference.constant, 0)
        case opcodes.ADD | opcodes.SUB if b.code is opcodes.NEG:
            return builder.emit_op(opcodes.SUB if code is opcodes.ADD else opcodes.ADD, a, b.args[0])
        case opcodes.MUL | opcodes.DIV | opcodes.FLOORDIV if constant == 1:
            return a
        case opcodes.MUL if constant == -1:
            return builder.emit_op(opcodes.NEG, a)
        case opcodes.DIV if constant and abs(math.frexp(constant)[0]) == 0.5 and math.isfinite(1 / constant):
            return builder.emit_op(opcodes.MUL, a, 1 / constant)
        case opcodes.MATH if attr.name == "pow" and constant in (1, 2, 3, 4):
            return (
                a
                if constant == 1
                else builder.emit_op(
                    opcodes.MUL, a, builder.emit_op(opcodes.MATH, a, constant - 1, attr=attr)
                )
            )
        case opcodes.MATH if attr.name == "pow" and constant in (-1, -2):
            return builder.emit_op(opcodes.MATH, builder.emit_op(opcodes.DIV, 1.0, a), -constant, attr=attr)
        case opcodes.NEG | opcodes.NOT if a.code is code:
            return a.args[0]
        case opcodes.AND | opcodes.OR if kind is bool and constant is not None:
            return a if constant == (code is opcodes.AND) else b
        case opcodes.LINEAR if all(x.code is opcodes.CONST for x in args[1::2]):
            return a
        case opcodes.SELECT:
            return _simplify_select(builder, *args)
        case opcodes.LT | opcodes.LE | opcodes.EQ | opcodes.NE if a.type is int:
            return _compare_integers(builder, code, a, b)
    return None


def _simplify_select(builder: Any, condition: Op, a: Op, b: Op) -> Op | None:
    if condition.code is opcodes.CONST or a is b:
        return a if condition.constant else b
    if condition.code is opcodes.NOT:
        return builder.emit_op(opcodes.SELECT, condition.args[0], b, a)
    if a.type is bool:
        return builder.emit_op(
            opcodes.OR,
            builder.emit_op(opcodes.AND, condition, a),
            builder.emit_op(opcodes.AND, builder.emit_op(opcodes.NOT, condition), b),
        )
    return None


def _compare_integers(builder: Any, code: Opcode, a: Op, b: Op) -> Op | None:
    if (
        code in (opcodes.EQ, opcodes.NE)
        and a.code is opcodes.CONVERT
        and a.args[0].type is bool
        and b.constant == 0
    ):
        return a.args[0] if code is opcodes.NE else builder.emit_op(opcodes.NOT, a.args[0])
    if are_equal(a, b):
        return builder.get_constant(code in (opcodes.LE, opcodes.EQ))
    if is_always_less(a, b) or (code is opcodes.LE and a.high <= b.low):
        return builder.get_constant(code is not opcodes.EQ)
    if is_always_less(b, a) or (code is opcodes.LT and b.high <= a.low):
        return builder.get_constant(code is opcodes.NE)
    return None
