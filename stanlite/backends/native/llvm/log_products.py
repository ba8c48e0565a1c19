"""Computes a vector loop's sum of logs as the log of a running product.

Each lane holds a mantissa and an exponent. Only terms of the target are rewritten: the absolute error is
about one ulp of 1 for each term, which would destroy the relative accuracy of a sum of tiny logs.
"""

import math
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.ops import Op, walk_ops
from stanlite.backends.native.llvm.assembly import LLVMValue, make_literal

_MANTISSA_BITS, _BIAS = 52, 1023
_MAX_FACTOR = 1e300  # a factor in (1e-300, 1e300) cannot overflow or underflow a mantissa
_MAX_MULTIPLE = 100.0


class LogTerm(NamedTuple):
    """`multiple * weight * log`, where the weight, if there is one, is usually 1."""

    log: Op
    multiple: float
    weight: Op | None
    steps: list[Op]  # the single-use operations that compute the term


def find_log_terms(loop: Op, target: Op | None) -> dict[Op, LogTerm]:
    """Return the accumulations to `target` in `loop` that match `LogTerm`."""
    ops = walk_ops(loop.body.ops)
    uses = Counter(arg for op in ops for arg in op.args)
    terms = {}
    for op in ops:
        if op.code is opcodes.ACCUMULATE and op.args[0] is target:
            value, multiple, weight, steps = op.args[2], 1.0, None, list[Op]()
            while uses[value] == 1 and value.parent is op.parent and abs(multiple) <= _MAX_MULTIPLE:
                steps.insert(0, value)
                if value.code is opcodes.MATH and value.primitive.name in ("log", "log1p"):
                    terms[op] = LogTerm(value, multiple, weight, steps)
                if value.code is opcodes.NEG or (value.code is opcodes.MUL and value.args[1].constant):
                    multiple *= -1.0 if value.code is opcodes.NEG else value.args[1].constant
                elif (
                    value.code is opcodes.MUL
                    and loop.loop_info.iterates_rows
                    and len(steps) == 1
                    and value.args[1].code is opcodes.LOAD
                ):
                    weight = value.args[1]
                else:
                    break
                value = value.args[0]
    return terms


class RunningProduct:
    """The running product for one term. `emitter` is a `VectorEmitter` that is about to write the loop."""

    def __init__(self, emitter: Any, term: LogTerm) -> None:
        self.emitter, self.term = emitter, term
        self.mantissa = emitter.spill_vector(make_literal(1.0, emitter.width))
        self.exponent = emitter.spill_vector(make_literal(0, emitter.width))

    def multiply_factors(self, otherwise: Callable[[], None]) -> None:
        """Multiply in this iteration's factors, or emit `otherwise` if any is out of range or weighted."""
        emitter, term = self.emitter, self.term
        factor = emitter.get_value(term.log.args[0])
        factor = emitter.emit_binary("add", factor, 1.0) if term.log.primitive.name == "log1p" else factor
        factor = emitter.fill_inactive_lanes(factor, 1.0)
        in_range = emitter.emit_binary(
            "and",
            emitter.emit_binary("lt", factor, _MAX_FACTOR),
            emitter.emit_binary("lt", make_literal(1 / _MAX_FACTOR), factor),
        )
        if term.weight:
            in_range = emitter.emit_binary(
                "and",
                in_range,
                emitter.emit_binary(
                    "eq", emitter.fill_inactive_lanes(emitter.get_value(term.weight), 1.0), 1.0
                ),
            )
        with emitter.open_if(
            emitter.emit_binary("xor", emitter.reduce_any(emitter.emit_binary("xor", in_range, True)), True),
            otherwise,
        ):
            bits = emitter.emit_cast(
                "bitcast",
                emitter.emit_binary("mul", emitter.load_value(self.mantissa, float, emitter.width), factor),
                int,
            )
            shift = emitter.emit_binary("sub", emitter.emit_binary("lshr", bits, _MANTISSA_BITS), _BIAS)
            emitter.add_to_memory(self.exponent, shift)
            bits = emitter.emit_binary("sub", bits, emitter.emit_binary("shl", shift, _MANTISSA_BITS))
            emitter.store_value(self.mantissa, emitter.emit_cast("bitcast", bits, float))

    def emit_total(self, width: int) -> LLVMValue:
        """Emit the sum of the terms that were multiplied in."""
        emitter = self.emitter
        mantissa = emitter.reduce_lanes("fmul", emitter.load_value(self.mantissa, float, width))
        exponent = emitter.emit_cast(
            "sitofp", emitter.reduce_lanes("add", emitter.load_value(self.exponent, int, width)), float
        )
        total = emitter.emit_binary(
            "add", emitter.emit_math("log", [mantissa]), emitter.emit_binary("mul", exponent, math.log(2.0))
        )
        return emitter.emit_binary("mul", total, self.term.multiple)
