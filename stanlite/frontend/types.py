"""Stan's unsized types, and the promotions between them."""

from typing import NamedTuple

# For each kind of number or container: its number of axes, and the kind of its scalars.
KINDS = {
    "int": (0, "int"),
    "real": (0, "real"),
    "complex": (0, "complex"),
    "vector": (1, "real"),
    "row_vector": (1, "real"),
    "matrix": (2, "real"),
    "complex_vector": (1, "complex"),
    "complex_row_vector": (1, "complex"),
    "complex_matrix": (2, "complex"),
}
_SCALARS = ("int", "real", "complex")  # each promotes to the later ones


class Type(NamedTuple):
    """`depth` array dimensions around a `kind`: a key of KINDS, "tuple", "function" or "void".

    `members` are a tuple's members, or a function's parameters followed by its result.
    """

    kind: str
    depth: int = 0
    members: "tuple[Type, ...]" = ()

    def __str__(self) -> str:
        names = [str(member) for member in self.members]
        if self.kind == "function":
            return f"function({', '.join(names[:-1])} -> {names[-1]})" if names else "function"
        members = f"{names[0]}," if len(names) == 1 else ", ".join(names)
        base = f"tuple({members})" if self.kind == "tuple" else self.kind
        return f"array[{',' * (self.depth - 1)}] {base}" if self.depth else base

    def add_dimensions(self, depth: int = 1) -> "Type":
        """Return this type with `depth` more array dimensions (fewer, if negative)."""
        return Type(self.kind, self.depth + depth, self.members)

    @property
    def base(self) -> "Type":
        """This type without its array dimensions."""
        return Type(self.kind, 0, self.members)

    @property
    def rank(self) -> int:
        """The maximum number of indexes: array dimensions plus the axes of a vector or matrix."""
        return self.depth + (KINDS[self.kind][0] if self.kind in KINDS else 0)

    @property
    def scalar(self) -> str:
        """The kind of the innermost elements: "int", "real", "complex", or "tuple"."""
        return KINDS[self.kind][1] if self.kind in KINDS else self.kind

    @property
    def is_scalar(self) -> bool:
        return self.depth == 0 and self.kind in _SCALARS

    @property
    def is_discrete(self) -> bool:
        """Whether all scalars are integers."""
        return all(m.is_discrete for m in self.members) if self.kind == "tuple" else self.kind == "int"

    @property
    def is_composite(self) -> bool:
        """Whether the innermost elements have parts: they are complex numbers or tuples."""
        return self.scalar in ("complex", "tuple")

    def contains_scalar(self, scalar: str) -> bool:
        """Return whether any scalar in this type has the kind `scalar`."""
        return self.scalar == scalar or any(member.contains_scalar(scalar) for member in self.members)

    def with_scalar(self, scalar: str) -> "Type":
        """Return the same shape with the scalar kind `scalar`. A vector of ints becomes an array."""
        if self.kind in _SCALARS or scalar == "int":
            return Type(scalar, self.rank)
        prefix = "complex_" if scalar == "complex" else ""
        return Type(prefix + self.kind.removeprefix("complex_"), self.depth)


INT, REAL, COMPLEX = Type("int"), Type("real"), Type("complex")
VECTOR, ROW_VECTOR, MATRIX = Type("vector"), Type("row_vector"), Type("matrix")
VOID = Type("void")


def make_tuple_type(*members: Type) -> Type:
    return Type("tuple", 0, members)


def compute_promotion_cost(source: Type, target: Type) -> int | None:
    """Count the promotions (int to real to complex) from `source` to `target`; None if impossible."""
    if source == target:
        return 0
    if find_common_type(source, target) != target:
        return None
    if source.kind == "tuple":
        return sum(compute_promotion_cost(s, t) or 0 for s, t in zip(source.members, target.members))
    return _SCALARS.index(target.scalar) - _SCALARS.index(source.scalar)


def find_common_type(a: Type, b: Type) -> Type | None:
    """Return the least type that both `a` and `b` promote to, or None."""
    if a == b:
        return a
    if a.depth != b.depth or len(a.members) != len(b.members):
        return None
    if a.kind == b.kind == "tuple":
        members = tuple(m for pair in zip(a.members, b.members) if (m := find_common_type(*pair)))
        return Type("tuple", a.depth, members) if len(members) == len(a.members) else None
    if a.kind in KINDS and b.kind in KINDS and a.with_scalar("real") == b.with_scalar("real"):
        return max(a, b, key=lambda t: _SCALARS.index(t.scalar))
    return None
