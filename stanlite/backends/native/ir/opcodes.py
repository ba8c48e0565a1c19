"""The operations of the IR.

| Opcode | Operands | Meaning |
|---|---|---|
| const, param, index | | a constant, a function's parameter, the counter of the enclosing `for` |
| add sub mul div neg abs | numbers | arithmetic; `div` is for reals |
| floordiv mod shl shr and or xor | integers | as in Python; the last three also on booleans |
| lt le eq ne not select | | comparison and selection |
| convert, bitcast | x | x in another type, by value or by bits |
| math | reals | the C function `primitive` |
| linear | value, x1, partial1, ... | `value`, with explicit partial derivatives |
| stop_gradient | x | x, with no derivative |
| check_bounds | i, limit, values... | i; fails with `message` unless 0 <= i < limit |
| check | condition, values... | fails with `message` unless the condition holds |
| alloc | size | a buffer of `element_type` |
| deferred_buffer | | a buffer whose size is set later |
| allocate_deferred, length | buffer, size; buffer | sets that size; reads it |
| load, store, accumulate | buffer, i[, x] | buffer[i]; buffer[i] = x; buffer[i] += x |
| if, for, while | condition; count; cell | two regions; one; one, repeated while the cell is true |
| call | arguments | calls `callee`, which writes its results to buffers among the arguments |
| compress_rows | table, rows, layout... | compresses a table of data, and returns its new row count |
| push, pop | x; | the tape of `while` loops and recursive functions |
| write, uniform, foreign | | the DSL's side effects |
"""

from enum import StrEnum, auto


class Opcode(StrEnum):
    CONST = auto()
    PARAM = auto()
    INDEX = auto()
    ADD = auto()
    SUB = auto()
    MUL = auto()
    DIV = auto()
    NEG = auto()
    ABS = auto()
    FLOORDIV = auto()
    MOD = auto()
    SHL = auto()
    SHR = auto()
    AND = auto()
    OR = auto()
    XOR = auto()
    LT = auto()
    LE = auto()
    EQ = auto()
    NE = auto()
    NOT = auto()
    SELECT = auto()
    CONVERT = auto()
    BITCAST = auto()
    MATH = auto()
    LINEAR = auto()
    STOP_GRADIENT = auto()
    CHECK_BOUNDS = auto()
    CHECK = auto()
    ALLOC = auto()
    DEFERRED_BUFFER = auto()
    ALLOCATE_DEFERRED = auto()
    LENGTH = auto()
    LOAD = auto()
    STORE = auto()
    ACCUMULATE = auto()
    IF = auto()
    FOR = auto()
    WHILE = auto()
    CALL = auto()
    COMPRESS_ROWS = auto()
    PUSH = auto()
    POP = auto()
    WRITE = auto()
    UNIFORM = auto()
    FOREIGN = auto()


# Passes write `opcodes.ADD`, which Python 3.11 evaluates five times faster than `Opcode.ADD`.
CONST = Opcode.CONST
PARAM = Opcode.PARAM
INDEX = Opcode.INDEX
ADD = Opcode.ADD
SUB = Opcode.SUB
MUL = Opcode.MUL
DIV = Opcode.DIV
NEG = Opcode.NEG
ABS = Opcode.ABS
FLOORDIV = Opcode.FLOORDIV
MOD = Opcode.MOD
SHL = Opcode.SHL
SHR = Opcode.SHR
AND = Opcode.AND
OR = Opcode.OR
XOR = Opcode.XOR
LT = Opcode.LT
LE = Opcode.LE
EQ = Opcode.EQ
NE = Opcode.NE
NOT = Opcode.NOT
SELECT = Opcode.SELECT
CONVERT = Opcode.CONVERT
BITCAST = Opcode.BITCAST
MATH = Opcode.MATH
LINEAR = Opcode.LINEAR
STOP_GRADIENT = Opcode.STOP_GRADIENT
CHECK_BOUNDS = Opcode.CHECK_BOUNDS
CHECK = Opcode.CHECK
ALLOC = Opcode.ALLOC
DEFERRED_BUFFER = Opcode.DEFERRED_BUFFER
ALLOCATE_DEFERRED = Opcode.ALLOCATE_DEFERRED
LENGTH = Opcode.LENGTH
LOAD = Opcode.LOAD
STORE = Opcode.STORE
ACCUMULATE = Opcode.ACCUMULATE
IF = Opcode.IF
FOR = Opcode.FOR
WHILE = Opcode.WHILE
CALL = Opcode.CALL
COMPRESS_ROWS = Opcode.COMPRESS_ROWS
PUSH = Opcode.PUSH
POP = Opcode.POP
WRITE = Opcode.WRITE
UNIFORM = Opcode.UNIFORM
FOREIGN = Opcode.FOREIGN

ARITHMETIC = frozenset(
    {ADD, SUB, MUL, DIV, NEG, ABS, FLOORDIV, MOD, SHL, SHR, AND, OR, XOR}
    | {LT, LE, EQ, NE, NOT, SELECT, CONVERT, BITCAST, MATH, LINEAR, STOP_GRADIENT}
)
"""Pure operations: they depend only on their operands and cannot fail."""
LOOPS = frozenset({FOR, WHILE})
CHECKS = frozenset({CHECK, CHECK_BOUNDS})
WRITES = frozenset({STORE, ACCUMULATE})
ORDERED = frozenset({WRITE, UNIFORM, FOREIGN, CALL, PUSH, POP, COMPRESS_ROWS})
"""Operations with side effects, which must execute in order and exactly once."""
