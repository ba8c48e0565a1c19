"""The relations between the sizes of a program's variables, from their declarations and uses."""

from collections.abc import Iterator
from functools import cached_property

from stanlite.frontend.syntax import (
    Call,
    Declaration,
    Expression,
    Index,
    Literal,
    Program,
    SizedType,
    Variable,
    get_referenced_names,
    walk_tree,
)
from stanlite.frontend.types import INT


def _get_variable_name(node: object) -> str | None:
    return node.name if isinstance(node, Variable) else None


def _iterate_dims(
    name: str, declared: SizedType, outer_dims: list[str | None]
) -> Iterator[tuple[str, list[str | None]]]:
    dims = outer_dims + [_get_variable_name(size) for size in (*declared.dimensions, *declared.sizes)]
    yield name, dims
    for number, member in enumerate(declared.members, 1):
        yield from _iterate_dims(f"{name}.{number}", member, dims)


class Schema:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.declarations = {declaration.name: declaration for declaration in program.data}
        self.mentions = {
            declaration.name: get_referenced_names(declaration.declared) for declaration in program.data
        }
        blocks = (
            program.data,
            program.transformed_data,
            program.parameters,
            program.transformed_parameters,
            program.generated_quantities,
        )
        declared = [
            declaration for block in blocks for declaration in block if isinstance(declaration, Declaration)
        ]
        self.dims = dict(
            pair
            for declaration in declared
            for pair in _iterate_dims(declaration.name, declaration.declared, [])
        )
        """For each axis of each variable and tuple member, its size variable, or None for an expression."""

    def is_integer_scalar(self, name: str) -> bool:
        return name in self.declarations and self.declarations[name].declared.type == INT

    def get_variables_of_size(self, size: str) -> list[str]:
        """Return the data variables that have `size` along some axis."""
        return [name for name in self.declarations if size in self.dims[name]]

    def has_bound(self, name: str, side: str, value: int) -> bool:
        bound = getattr(self.declarations[name].declared, side)
        return isinstance(bound, Literal) and bound.value == value

    def is_output_size(self, size: str) -> bool:
        """Whether a variable outside the data block has `size`, so that a summary shows its labels."""
        return any(size in dims for name, dims in self.dims.items() if name not in self.declarations)

    def is_ordinal(self, name: str) -> bool:
        """Whether `name` is the outcome of a distribution that has cut points."""
        cut_points = {
            declaration.name
            for declaration in self.program.parameters
            if declaration.declared.keyword.endswith("ordered")
        }
        return any(
            isinstance(node, Call)
            and node.name.endswith(("_lpmf", "_lupmf"))
            and _get_variable_name(getattr(node.arguments[0], "base", node.arguments[0])) == name
            and (
                node.name.startswith("ordered_")
                or cut_points.intersection(map(_get_variable_name, node.arguments[1:]))
            )
            for node in walk_tree(self.program.up_to_model)
        )

    def has_no_lower_bound(self, name: str) -> bool:
        return self.declarations[name].declared.lower is None

    @cached_property
    def counted_by(self) -> dict[str, str]:
        """Maps integer codes to the size that counts them: their upper bound, or the size they index."""
        sizes: dict[str, str] = {}
        program = self.program
        for node in walk_tree((*program.up_to_model, *program.generated_quantities)):
            if isinstance(node, Index):
                for size, index in zip(self.dims.get(_get_variable_name(node.base) or "", ()), node.indexes):
                    code: Expression = index.base if isinstance(index, Index) else index  # type: ignore[assignment]
                    if size and (name := _get_variable_name(code)) in self.declarations:
                        sizes.setdefault(name or "", size)
        return sizes | {
            name: size
            for name, declaration in self.declarations.items()
            if (size := _get_variable_name(declaration.declared.upper))
        }
