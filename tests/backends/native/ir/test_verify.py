"""The verifier rejects each kind of invalid IR."""

import pytest

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.builder import Builder
from stanlite.backends.native.ir.ops import IRFunction, Op, Pointer, make_constant
from stanlite.backends.native.ir.verify import VerificationError, verify_function

ONE, HALF, TRUE = map(make_constant, (1, 0.5, True))


@pytest.mark.parametrize(
    ("op", "message"),
    [
        (Op(opcodes.ADD, int, [ONE]), "1 operands, expected 2"),
        (Op(opcodes.NEG, int, [ONE, ONE]), "2 operands, expected 1"),
        (Op(opcodes.ADD, float, [HALF, ONE]), r"types \(float, int\) -> float"),
        (Op(opcodes.ADD, int, [HALF, HALF]), r"types \(float, float\) -> int"),
        (Op(opcodes.SELECT, float, [ONE, HALF, HALF]), "invalid types"),
        (Op(opcodes.LOAD, float, [HALF, ONE]), "invalid types"),
        (Op(opcodes.MATH, float, [HALF], float), "expected a Primitive"),
        (Op(opcodes.IF, None, [TRUE]), "0 regions, expected 2"),
        (Op(opcodes.CALL, None, [ONE], IRFunction("callee")), "1 operands, expected 0"),
        (Op(opcodes.CALL, None, [ONE], IRFunction("callee", [Op(opcodes.PARAM, Pointer)])), "invalid types"),
        (Op(opcodes.NEG, float, [Op(opcodes.PARAM, float)]), "does not dominate"),
    ],
)
def test_invalid_operation_is_rejected(op, message):
    function = IRFunction("main")
    function.body.append(op)
    with pytest.raises(VerificationError, match=message):
        verify_function(function)


def test_value_cannot_be_used_outside_its_region():
    function = IRFunction("main")
    builder = Builder(function.body)
    with builder.open_for(5) as index:
        value = builder.emit_op(opcodes.NEG, index)
    verify_function(function)
    builder.append_op(opcodes.NEG, int, [value])
    with pytest.raises(VerificationError, match="does not dominate"):
        verify_function(function)
