"""Turns a statement that has no element-wise form into a call of a new function, on closed arguments."""

from collections.abc import Callable, Hashable, Sequence

from stanlite.analysis.expressions import map_tree
from stanlite.analysis.slicing import rewrite_statements
from stanlite.errors import Span
from stanlite.frontend.queries import find_assigned_names
from stanlite.frontend.syntax import (
    Assign,
    Call,
    Declaration,
    Expression,
    For,
    ForEach,
    Increment,
    Index,
    Print,
    Statement,
    Variable,
    get_referenced_names,
    walk_tree,
)
from stanlite.frontend.typecheck.expressions import is_single_index
from stanlite.frontend.types import INT, REAL
from stanlite.transforms.marginalize.expressions import (
    get_key,
    make_call,
    make_index,
    make_number,
    make_refusal,
    make_sized_type,
    make_sum,
)
from stanlite.transforms.marginalize.functions import FunctionTable, convert_rejection, make_total_increment


class Outliner:
    """Outlines `statement`. `close` and `get_size` evaluate its inputs in the environment before it."""

    def __init__(
        self,
        functions: FunctionTable,
        statement: Statement,
        close: Callable[[Expression], Expression],
        get_size: Callable[[Expression, int], Expression],
    ) -> None:
        self._functions, self._statement, self._span = functions, statement, statement.span
        self._close, self._get_size = close, get_size
        self._arguments: dict[Hashable, tuple[Variable, Expression]] = {}

    def outline_target(self) -> Expression:
        """Return what the statement adds to the target. A rejection makes that NaN."""
        total = self._functions.create_variable("total", REAL, self._span)

        def convert_statement(node: Statement) -> list[Statement]:
            if isinstance(node, Increment):
                return [make_total_increment(total, node.value)]
            return convert_rejection(node, True)

        declaration = Declaration(
            self._span, total.name, make_sized_type(REAL, (), self._span), make_number(0.0, self._span)
        )
        return self._build_call(
            [declaration, *rewrite_statements([self._statement], convert_statement)], total
        )

    def outline_value(self, part: Expression) -> Expression:
        """Return the value after the statement of `part`: a variable, or its only part in use."""
        return self._build_call(self._remove_effects(self._statement), part, part)

    def outline_history(self, variable: Variable) -> Expression:
        """Return an array of the values of `variable` before each iteration of the statement, a loop."""
        loop, span = self._statement, self._span
        assert isinstance(loop, For)
        history = self._functions.create_variable("history", variable.type.add_dimensions(), span)
        length = make_call(
            "max", make_number(0, span), make_sum(span, (1, loop.upper), (-1, loop.lower), constant=1)
        )
        sizes: list[Expression] = [length, *self._pass_sizes(variable)]
        position = make_sum(span, (1, loop.variable), (-1, loop.lower), constant=1)
        body = (Assign(span, make_index(history, [position]), variable), *loop.body.statements)
        statements = self._remove_effects(loop._replace(body=loop.body._replace(statements=body)))
        declaration = Declaration(span, history.name, make_sized_type(history.type, sizes, span))
        return self._build_call([declaration, *statements], history)

    def _remove_effects(self, statement: Statement) -> Sequence[Statement]:
        return rewrite_statements(
            [statement], lambda node: [] if isinstance(node, Increment | Print) else [node]
        )

    def _pass_argument(self, value: Expression) -> Variable:
        if (key := get_key(value)) not in self._arguments:
            self._arguments[key] = self._functions.create_variable("argument", value.type, self._span), value
        return self._arguments[key][0]

    def _pass_sizes(self, node: Expression) -> list[Variable]:
        if node.type.members:
            raise make_refusal("this modifies a tuple that they need", self._span, "use separate variables")
        return [self._pass_argument(self._get_size(node, axis)) for axis in range(node.type.rank)]

    def _build_call(
        self, statements: Sequence[Statement], result: Expression, part: Expression | None = None
    ) -> Call:
        span, tree = self._span, (tuple(statements), result)
        for node in walk_tree(tree):
            if isinstance(node, Call) and node.kind.increments_target:
                raise make_refusal(f"'{node.name}' cannot be called inside this statement", node.span)
        declarations: list[Statement] = []

        def copy_input(node: Expression, name: str) -> None:
            declared = make_sized_type(node.type, self._pass_sizes(node), span)
            declarations.append(Declaration(span, name, declared, self._pass_argument(self._close(node))))

        if isinstance(part, Index):
            element, count = self._functions.create_variable("element", part.type, span), len(part.indexes)
            copy_input(part, element.name)

            def replace_part(node: object) -> Expression | None:
                if isinstance(node, Index) and get_key(node.base) == get_key(part.base):
                    return make_index(element, map_tree(node.indexes[count:], replace_part))
                return None

            tree = map_tree(tree, replace_part)
            tree = (tuple(declarations) + tree[0], tree[1])
            declarations = []
        internal = find_declared_names(tree) | {variable.name for variable, _ in self._arguments.values()}
        assigned = find_assigned_names(tree) - internal
        variables = {node.name: node for node in walk_tree(tree) if isinstance(node, Variable)}
        for name in sorted(assigned):
            copy_input(variables[name], name)
        varying = internal | assigned

        def replace_input(node: object) -> Expression | None:
            """Pass only the row that is read, so that the call reads few integer parameters."""
            if isinstance(node, Variable) and node.name not in varying:
                return self._pass_argument(self._close(node))
            if isinstance(node, Index) and isinstance(node.base, Variable) and node.base.name not in varying:
                count = count_invariant_indexes(node, varying)
                row = self._pass_argument(self._close(make_index(node.base, node.indexes[:count])))
                return make_index(row, map_tree(node.indexes[count:], replace_input))
            return None

        body, result = map_tree(tree, replace_input)
        parameters, arguments = [[pair[k] for pair in self._arguments.values()] for k in range(2)]
        header = self._functions.define_function(
            [node for node in parameters if isinstance(node, Variable)], [*declarations, *body], result, span
        )
        return Call(span, header.name, tuple(arguments), callee=header, type=header.result, data=False)


def find_declared_names(tree: object) -> set[str]:
    """Return the variables and loop counters that `tree` declares."""
    return {
        node.name if isinstance(node, Declaration) else node.variable.name
        for node in walk_tree(tree)
        if isinstance(node, Declaration | For | ForEach)
    }


def count_invariant_indexes(node: Index, varying: set[str]) -> int:
    """Count the leading indexes of `node` that are plain integers other than the variables `varying`.

    An index with arithmetic does not count, since it may be in range only under a condition.
    """
    for position, index in enumerate(node.indexes):
        has_arithmetic = any(isinstance(part, Call) for part in walk_tree(index))
        if not is_single_index(index) or has_arithmetic or get_referenced_names(index) & varying:
            return position
    return len(node.indexes)


def make_undefined(
    functions: FunctionTable, variable: Variable, sizes: Sequence[Expression], span: Span
) -> Call:
    """Return the value of `variable` before any assignment, with one of `sizes` for each axis."""
    parameters = [functions.create_variable("size", INT, span) for _ in sizes]
    declaration = Declaration(span, variable.name, make_sized_type(variable.type, parameters, span))
    header = functions.define_function(parameters, [declaration], variable, span)
    return Call(span, header.name, tuple(sizes), callee=header, type=header.result)
