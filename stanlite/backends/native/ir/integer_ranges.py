"""Range analysis and affine forms of integer values."""

from typing import NamedTuple

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.ops import INT_MAX, INT_MIN, Op


class Affine(NamedTuple):
    """`constant + sum(factor * value for value, factor in terms)`."""

    constant: int
    terms: frozenset[tuple[Op, int]]

    def add_scaled(self, other: "Affine", factor: int = 1) -> "Affine":
        if not other.terms:
            return Affine(self.constant + factor * other.constant, self.terms)
        terms = dict(self.terms)
        for value, coefficient in other.terms:
            terms[value] = terms.get(value, 0) + factor * coefficient
        return Affine(self.constant + factor * other.constant, frozenset(t for t in terms.items() if t[1]))

    def get_bounds(self) -> tuple[int, int]:
        ends = [sorted((factor * value.low, factor * value.high)) for value, factor in self.terms]
        return self.constant + sum(low for low, _ in ends), self.constant + sum(high for _, high in ends)


_ZERO = Affine(0, frozenset())


def get_affine_form(op: Op) -> Affine:
    if op.affine is None:
        op.affine = _compute_affine_form(op)
    return op.affine


def _compute_affine_form(op: Op) -> Affine:
    if op.code is opcodes.CONST:
        return Affine(op.constant, _ZERO.terms)
    match op.code, op.args:
        case opcodes.ADD | opcodes.SUB, (a, b):
            return get_affine_form(a).add_scaled(get_affine_form(b), 1 if op.code is opcodes.ADD else -1)
        case opcodes.NEG, (a,):
            return _ZERO.add_scaled(get_affine_form(a), -1)
        case opcodes.MUL, (a, b) if b.code is opcodes.CONST:
            return _ZERO.add_scaled(get_affine_form(a), b.constant)
        case opcodes.CHECK_BOUNDS, (a, *_):
            return get_affine_form(a)
    return Affine(0, frozenset({(op, 1)}))


def are_equal(a: Op, b: Op) -> bool:
    return a is b or get_affine_form(a) == get_affine_form(b)


def infer_range(op: Op) -> None:
    """Record the affine form and range of the new integer `op`. A range that could overflow stays unknown."""
    get_affine_form(op)  # computed eagerly, to avoid deep recursion on long chains
    low, high = _compute_range(op)
    if low >= INT_MIN and high <= INT_MAX:
        op.low, op.high = low, high


def _compute_range(op: Op) -> tuple[int, int]:
    match op.code, op.args:
        case opcodes.ADD, (a, b):
            return a.low + b.low, a.high + b.high
        case opcodes.SUB, (a, b):
            return a.low - b.high, a.high - b.low
        case opcodes.NEG, (a,):
            return -a.high, -a.low
        case opcodes.MUL, (a, b):
            products = [x * y for x in (a.low, a.high) for y in (b.low, b.high)]
            return min(products), max(products)
        case opcodes.FLOORDIV, (a, b) if b.low == b.high > 0:
            return a.low // b.low, a.high // b.low
        case opcodes.MOD, (_, b) if b.low > 0:
            return 0, b.high - 1
        case opcodes.SELECT, (condition, a, b):
            if condition.code is opcodes.LT:
                for extremum, operands in ((max, (b, a)), (min, (a, b))):
                    if all(map(are_equal, condition.args, operands)):
                        return extremum(a.low, b.low), extremum(a.high, b.high)
            return min(a.low, b.low), max(a.high, b.high)
        case opcodes.CONVERT, (a,) if a.type is bool:
            return 0, 1
        case opcodes.CHECK_BOUNDS, (a, limit, *_):
            return max(a.low, 0), max(0, a.low, min(a.high, limit.high - 1))
    return INT_MIN, INT_MAX


def is_always_less(a: Op, b: Op) -> bool:
    """Return whether `a < b` is provable from their ranges and the trip counts of enclosing loops."""
    if a.high < b.low:
        return True
    if INT_MIN in (a.low, b.low) or INT_MAX in (a.high, b.high):  # affine forms hold only modulo 2^64
        return False
    difference = get_affine_form(a).add_scaled(get_affine_form(b), -1)
    for _ in range(4):
        low, high = difference.get_bounds()
        if low > INT_MIN and high < 0:
            return True
        counters = [
            (value, factor)
            for value, factor in difference.terms
            if value.code is opcodes.INDEX and factor > 0
        ]
        if not counters:
            break
        counter, factor = max(counters, key=lambda term: term[0].parent.depth)
        last = get_affine_form(counter.parent.owner.args[0]).add_scaled(Affine(1, frozenset()), -1)
        difference = difference.add_scaled(get_affine_form(counter), -factor).add_scaled(last, factor)
    return False
