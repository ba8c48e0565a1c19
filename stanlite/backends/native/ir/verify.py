"""Checks the invariants of the IR: nesting, dominance, and the operand counts and types of each opcode."""

from types import NoneType
from typing import NamedTuple

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.opcodes import Opcode
from stanlite.backends.native.ir.ops import IRFunction, IRRegion, LoopInfo, Op, Pointer
from stanlite.backends.native.runtime.abi import MessageTemplate
from stanlite.dsl.scalars import Primitive


class VerificationError(Exception):
    """The IR breaks an invariant, which is a bug in the compiler."""


class _TypeVariable(frozenset[type | None]):
    """A set of types, of which an operation must use the same one wherever its signature has the variable."""


_Types = frozenset[type | None]
_VOID, _BOOL, _INT, _REAL, _POINTER = (frozenset({kind}) for kind in (None, bool, int, float, Pointer))
_SCALAR = frozenset({bool, int, float})
_ANY = _SCALAR | _POINTER
_SAME_NUMBER, _SAME_BITS, _SAME_SCALAR = map(_TypeVariable, ({int, float}, {bool, int}, _SCALAR))


class _OpSignature(NamedTuple):
    result: _Types
    operands: tuple[_Types, ...]
    variadic: _Types | None = None  # the types of any further operands
    attribute: type = NoneType
    region_count: int = 0


_SIGNATURES: dict[Opcode, _OpSignature] = {
    **dict.fromkeys(
        (opcodes.ADD, opcodes.SUB, opcodes.MUL), _OpSignature(_SAME_NUMBER, (_SAME_NUMBER, _SAME_NUMBER))
    ),
    **dict.fromkeys((opcodes.NEG, opcodes.ABS), _OpSignature(_SAME_NUMBER, (_SAME_NUMBER,))),
    **dict.fromkeys(
        (opcodes.FLOORDIV, opcodes.MOD, opcodes.SHL, opcodes.SHR), _OpSignature(_INT, (_INT, _INT))
    ),
    **dict.fromkeys(
        (opcodes.AND, opcodes.OR, opcodes.XOR), _OpSignature(_SAME_BITS, (_SAME_BITS, _SAME_BITS))
    ),
    **dict.fromkeys(
        (opcodes.LT, opcodes.LE, opcodes.EQ, opcodes.NE), _OpSignature(_BOOL, (_SAME_NUMBER, _SAME_NUMBER))
    ),
    **dict.fromkeys((opcodes.CONVERT, opcodes.BITCAST), _OpSignature(_SCALAR, (_SCALAR,), attribute=type)),
    opcodes.DIV: _OpSignature(_REAL, (_REAL, _REAL)),
    opcodes.NOT: _OpSignature(_BOOL, (_BOOL,)),
    opcodes.SELECT: _OpSignature(_SAME_SCALAR, (_BOOL, _SAME_SCALAR, _SAME_SCALAR)),
    opcodes.MATH: _OpSignature(_REAL, (_REAL,), _REAL, Primitive),
    opcodes.LINEAR: _OpSignature(_REAL, (_REAL,), _REAL),
    opcodes.STOP_GRADIENT: _OpSignature(_REAL, (_REAL,)),
    opcodes.CHECK_BOUNDS: _OpSignature(_INT, (_INT, _INT), _SCALAR, MessageTemplate),
    opcodes.CHECK: _OpSignature(_VOID, (_BOOL,), _SCALAR, MessageTemplate),
    opcodes.ALLOC: _OpSignature(_POINTER, (_INT,), attribute=type),
    opcodes.DEFERRED_BUFFER: _OpSignature(_POINTER, (), attribute=type),
    opcodes.ALLOCATE_DEFERRED: _OpSignature(_VOID, (_POINTER, _INT)),
    opcodes.LENGTH: _OpSignature(_INT, (_POINTER,)),
    opcodes.LOAD: _OpSignature(_ANY, (_POINTER, _INT)),
    opcodes.STORE: _OpSignature(_VOID, (_POINTER, _INT, _ANY)),
    opcodes.ACCUMULATE: _OpSignature(_VOID, (_POINTER, _INT, _SAME_NUMBER)),
    opcodes.IF: _OpSignature(_VOID, (_BOOL,), region_count=2),
    opcodes.FOR: _OpSignature(_VOID, (_INT,), attribute=LoopInfo, region_count=1),
    opcodes.WHILE: _OpSignature(_VOID, (_POINTER,), region_count=1),
    opcodes.CALL: _OpSignature(_VOID, (), _ANY, IRFunction),
    opcodes.COMPRESS_ROWS: _OpSignature(_INT, (_POINTER, _INT, _INT, _INT, _INT, _INT)),
    opcodes.PUSH: _OpSignature(_VOID, (_ANY,)),
    opcodes.POP: _OpSignature(_ANY, ()),
    opcodes.WRITE: _OpSignature(_VOID, (), _SCALAR, MessageTemplate),
    opcodes.UNIFORM: _OpSignature(_REAL, (_POINTER,)),
    opcodes.FOREIGN: _OpSignature(_INT, (_INT,), _ANY, attribute=int),
}


def verify_function(function: IRFunction) -> None:
    """Raise VerificationError, naming the operation, if `function` breaks an invariant."""
    defined = set(function.params)

    def verify_region(region: IRRegion) -> None:
        defined.add(region.index)
        for op in region.ops:
            if error := _find_structure_error(op, region, defined) or _find_signature_error(op):
                raise VerificationError(f"{op} in {function.name} {error}")
            for inner in op.regions:
                verify_region(inner)
            defined.add(op)
        defined.difference_update(region.ops, [region.index])

    verify_region(function.body)


def _find_structure_error(op: Op, region: IRRegion, defined: set[Op]) -> str | None:
    if op.parent is not region:
        return "has the wrong parent"
    if any(inner.owner is not op or inner.depth != region.depth + 1 for inner in op.regions):
        return "has a region with the wrong owner or depth"
    for arg in op.args:
        if arg.code is not opcodes.CONST and arg not in defined:
            return f"uses {arg}, whose definition does not dominate it"
    return None


def _find_signature_error(op: Op) -> str | None:
    signature = _SIGNATURES.get(op.code)
    if signature is None:
        return "cannot be an operation of a region"
    if not isinstance(op.attr, signature.attribute):
        return f"has attribute {op.attr!r}, expected a {signature.attribute.__name__}"
    if len(op.regions) != signature.region_count:
        return f"has {len(op.regions)} regions, expected {signature.region_count}"
    operands = list(signature.operands)
    if op.code is opcodes.CALL:
        operands = [frozenset({param.type}) for param in op.callee.params]
    elif signature.variadic:
        operands += [signature.variadic] * (len(op.args) - len(operands))
    if len(op.args) != len(operands):
        return f"has {len(op.args)} operands, expected {len(operands)}"
    bindings: dict[_Types, type] = {}
    for value, allowed in zip((*op.args, op), (*operands, signature.result)):
        is_consistent = not isinstance(allowed, _TypeVariable) or (
            bindings.setdefault(allowed, value.type) is value.type
        )
        if value.type not in allowed or not is_consistent:
            *operand_types, result_type = (getattr(item.type, "__name__", "void") for item in (*op.args, op))
            return f"has invalid types ({', '.join(operand_types)}) -> {result_type}"
    return None
