"""Closes an expression over its environment, one element at a time where its operations allow."""

from collections.abc import Callable, Sequence

from stanlite.errors import CompileError
from stanlite.frontend.queries import SIZE_FUNCTIONS, get_elementwise_operator
from stanlite.frontend.signatures import Overload
from stanlite.frontend.syntax import (
    Call,
    Collection,
    Conditional,
    Expression,
    Index,
    Promote,
    Slice,
    Variable,
)
from stanlite.frontend.typecheck.calls import promote_value
from stanlite.frontend.typecheck.expressions import is_single_index
from stanlite.frontend.types import MATRIX, Type
from stanlite.transforms.marginalize.expressions import (
    get_key,
    make_call,
    make_conditional,
    make_index,
    make_number,
    make_refusal,
    make_size,
    make_sum,
    map_children,
    replace_arguments,
)
from stanlite.transforms.marginalize.scope import Environment, GlobalScope, Indexes, Value

MAX_READ_COUNT = 200_000  # of expression nodes, since substituting locals can grow a term exponentially
_CONVERSIONS = ("to_vector", "to_row_vector", "to_array_1d", "transpose")
_REPETITIONS = ("rep_vector", "rep_row_vector", "rep_array", "rep_matrix")


def _is_elementwise(node: Call) -> bool:
    assert isinstance(node.callee, Overload)
    if node.name in _CONVERSIONS:
        return node.arguments[0].type.rank == 1
    return bool(get_elementwise_operator(node)) or "-> each" in node.callee.pattern


def convert_to_index(node: Expression) -> Expression:
    """Return `node` as an `Index` if it is a call of a library function that selects a part."""
    if not (isinstance(node, Call) and isinstance(node.callee, Overload)):
        return node
    match node.name, node.arguments:
        case "head", (base, count):
            return make_index(base, [Slice(None, count)])
        case "tail", (base, count):
            start = make_sum(node.span, (1, make_size(base, 0)), (-1, count), constant=1)
            return make_index(base, [Slice(start, None)])
        case "segment", (base, start, count):
            return make_index(base, [Slice(start, make_sum(node.span, (1, start), (1, count), constant=-1))])
        case "row", (base, row):
            return make_index(base, [row])
        case "col", (base, column):
            return make_index(base, [Slice(None, None), column])
    return node


def get_part_type(node: Expression, index_count: int) -> Type:
    return make_index(node, [make_number(1, node.span)] * index_count).type


class ElementReader:
    """`inline` returns the result of a call of a user's function, or None if it is not an inlinable call."""

    def __init__(self, scope: GlobalScope, inline: Callable[[Expression, Environment], Value | None]) -> None:
        self._scope, self._inline, self._read_count = scope, inline, 0

    def read_part(self, node: Expression, environment: Environment, indexes: Indexes = ()) -> Expression:
        """Return a closed expression for `node[indexes]`. The `indexes` are closed scalars."""
        self._read_count += 1
        if self._read_count > MAX_READ_COUNT:
            reason = f"substituting the local variables gives more than {MAX_READ_COUNT} operations"
            raise make_refusal(
                reason, node.span, "compute what does not depend on them in 'transformed parameters'"
            )
        match node := convert_to_index(node):
            case Variable(name=name) if name in environment:
                return environment[name].read_part(indexes)
            case Index():
                return self._read_index(node, environment, indexes)
            case Promote(value=operand):
                return promote_value(
                    self.read_part(operand, environment, indexes), get_part_type(node, len(indexes))
                )
            case Conditional(_, condition, then, otherwise):
                sides = [self.read_part(side, environment, indexes) for side in (then, otherwise)]
                return make_conditional(self.read_part(condition, environment), *sides)
            case Call(callee=Overload()):
                if (element := self._read_library_call(node, environment, indexes)) is not None:
                    return promote_value(element, get_part_type(node, len(indexes)))
            case Call() if result := self._inline(node, environment):
                return result.read_part(indexes)
        return make_index(map_children(node, lambda child: self.read_part(child, environment)), indexes)

    def _read_index(self, node: Index, environment: Environment, indexes: Indexes) -> Expression:
        remaining, composed = list(indexes), list[Expression | Slice]()
        for entry in node.indexes:
            if isinstance(entry, Slice):
                lower, upper = (end and self.read_part(end, environment) for end in entry)
                if remaining and lower:
                    composed.append(make_sum(node.span, (1, lower), (1, remaining.pop(0)), constant=-1))
                else:
                    composed.append(remaining.pop(0) if remaining else Slice(lower, upper))
            else:
                position = (remaining.pop(0),) if entry.type.rank and remaining else ()
                composed.append(self.read_part(entry, environment, position))
        composed += remaining
        count = next((k for k, entry in enumerate(composed) if not is_single_index(entry)), len(composed))
        scalars = tuple(entry for entry in composed[:count] if not isinstance(entry, Slice))
        return make_index(self.read_part(node.base, environment, scalars), composed[count:])

    def _read_library_call(self, node: Call, environment: Environment, indexes: Indexes) -> Expression | None:
        arguments = node.arguments
        if node.name in SIZE_FUNCTIONS:
            return self._read_size_call(node, environment)
        if not indexes or node.type.is_composite:
            return None
        if node.name in _REPETITIONS and (node.name != "rep_matrix" or len(arguments) == 3):
            count = len(arguments) - 1
            return (
                self.read_part(arguments[0], environment, indexes[count:]) if len(indexes) >= count else None
            )
        if node.name == "transpose" and len(indexes) == 2:
            return self.read_part(arguments[0], environment, indexes[::-1])
        if _is_elementwise(node):
            elements = [
                self.read_part(item, environment, indexes if item.type.rank else ()) for item in arguments
            ]
            try:
                return elements[0] if node.name in _CONVERSIONS else replace_arguments(node, elements)
            except CompileError:  # no overload takes the parts
                return None
        if node.name == "rows_dot_product" and arguments[0].type == MATRIX:
            return make_call(
                "dot_product", *[self.read_part(item, environment, indexes) for item in arguments]
            )
        if node.name == "multiply" and arguments[0].type == MATRIX:
            factors = [
                self.read_part(arguments[0], environment, indexes[:1]),
                self.read_part(arguments[1], environment),
            ]
            if self._scope.reads_integers(tuple(factors)):
                return make_index(make_call("*", *factors), indexes[1:])
        return None

    def _read_size_call(self, node: Call, environment: Environment) -> Expression | None:
        (container,), span = node.arguments, node.span
        type = container.type
        if not type.rank or type.is_composite:
            return None
        if (
            node.name in ("rows", "cols")
            and type.rank == 1
            and (node.name == "rows") != (type.kind == "vector")
        ):
            return make_number(1, span)
        axes: Sequence[int] = range(type.rank)
        if node.name == "dims":
            if type.base.rank == 1:  # a vector has two entries
                return None
            return Collection(
                span, "{}", tuple(self.get_size(container, environment, k) for k in axes), node.type
            )
        if node.name in ("rows", "cols") or (node.name == "size" and type.depth):
            axes = [type.rank - 1 if node.name == "cols" else 0]
        result = self.get_size(container, environment, axes[0])
        for axis in axes[1:]:
            result = make_call("*", result, self.get_size(container, environment, axis))
        return result

    def get_size(self, node: Expression, environment: Environment, axis: int) -> Expression:
        """Return the size of `node` along `axis`, in the form that is known earliest."""
        size = min(self.get_sizes(node, environment, axis), key=self._scope.get_level)
        is_difference = isinstance(size, Call) and size.operator in ("+", "-")
        return make_call("max", make_number(0, node.span), size) if is_difference else size

    def get_sizes(self, node: Expression, environment: Environment, axis: int) -> list[Expression]:
        """Return closed expressions for the size of `node` along `axis`. A negative one means 0."""
        match node := convert_to_index(node):
            case Variable(name=name) if name in environment:
                return environment[name].get_sizes(axis)
            case Variable(name=name) if name in self._scope.declarations:
                declared = self._scope.declarations[name].declared
                return [(*declared.dimensions, *declared.sizes)[axis]]
            case Promote(value=operand):
                return self.get_sizes(operand, environment, axis)
            case Conditional(_, condition, then, otherwise):
                sides = [self.get_size(side, environment, axis) for side in (then, otherwise)]
                return [make_conditional(self.read_part(condition, environment), *sides)]
            case Collection(items=items) if axis == 0:
                return [make_number(len(items), node.span)]
            case Index():
                return self._get_index_sizes(node, environment, axis)
            case Call(name=name, arguments=arguments, callee=Overload()):
                if _is_elementwise(node) or name == "rows_dot_product":
                    containers = [item for item in arguments if item.type.rank]
                    sizes = [size for item in containers for size in self.get_sizes(item, environment, axis)]
                    return list({get_key(size): size for size in sizes}.values())
                if name == "multiply" and arguments[0].type == MATRIX and axis == 0:
                    return self.get_sizes(arguments[0], environment, 0)
                if name in _REPETITIONS and len(arguments) - 1 == node.type.rank:
                    return [self.read_part(arguments[axis + 1], environment)]
            case Call() if result := self._inline(node, environment):
                return result.get_sizes(axis)
        return [make_size(self.read_part(node, environment), axis)]

    def _get_index_sizes(self, node: Index, environment: Environment, axis: int) -> list[Expression]:
        entries = [*node.indexes, *[Slice(None, None)] * (node.base.type.rank - len(node.indexes))]
        base_axis, entry = [pair for pair in enumerate(entries) if not is_single_index(pair[1])][axis]
        if not isinstance(entry, Slice):
            return self.get_sizes(entry, environment, 0)
        lower = self.read_part(entry.lower, environment) if entry.lower else make_number(1, node.span)
        uppers = (
            [self.read_part(entry.upper, environment)]
            if entry.upper
            else self.get_sizes(node.base, environment, base_axis)
        )
        return [make_sum(node.span, (1, upper), (-1, lower), constant=1) for upper in uppers]
