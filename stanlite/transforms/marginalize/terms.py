"""Separates each term into what the data decide, what the integer parameters decide, and the rest."""

import math
from collections.abc import Hashable
from typing import NamedTuple

from stanlite.errors import Span
from stanlite.frontend.signatures import FunctionSignature, Overload
from stanlite.frontend.syntax import (
    Call,
    Conditional,
    Declaration,
    Expression,
    FunctionName,
    Index,
    Literal,
    Promote,
    Slice,
    Variable,
    get_indexes,
    get_referenced_names,
    walk_tree,
)
from stanlite.frontend.typecheck.calls import promote_value
from stanlite.frontend.types import INT, REAL
from stanlite.transforms.marginalize.counts import CountTerm, classify_count_term
from stanlite.transforms.marginalize.expressions import (
    Path,
    get_key,
    get_linear_form,
    is_log_zero,
    make_call,
    make_conditional,
    make_conjunction,
    make_index,
    make_number,
    make_refusal,
    make_size,
    make_sized_type,
    make_sum,
    map_children,
    map_with_path,
)
from stanlite.transforms.marginalize.functions import FunctionTable
from stanlite.transforms.marginalize.rejections import is_total_density, replace_outer_densities
from stanlite.transforms.marginalize.scope import GlobalScope, Level, Loop, Term

# The argument that makes a positive outcome impossible when it is 0.
_RATE_POSITIONS = {"bernoulli_lpmf": 1, "binomial_lpmf": 2, "poisson_lpmf": 1}
# Whether `x OPERATOR 0` can change between x < 0 and x = 0, and between x = 0 and x > 0.
_COMPARISON_CUTS = {
    "<": (True,),
    ">=": (True,),
    "<=": (False,),
    ">": (False,),
    "==": (True, False),
    "!=": (True, False),
}
_SMOOTH_FUNCTIONS = ("exp", "inv_logit", "Phi", "square", "dot_product", "sum", "to_vector")
_STEP_OPERATORS = {"step": ">=", "int_step": ">"}


class Read(NamedTuple):
    """A read of `parameter[indexes]` where `condition` holds. In queries, `value` stands for it.

    If that part is an array, `value` is its offset in the flat array `table`.
    """

    span: Span
    parameter: str
    indexes: tuple[Expression, ...]
    condition: Expression
    value: Variable
    table: Variable | None


class Cut(NamedTuple):
    """A term can change where `parameter` reaches `threshold` or, unless `is_inclusive`, exceeds it."""

    parameter: str
    threshold: Expression
    is_inclusive: bool


class LoweredTerm(NamedTuple):
    """A term as the planner and the generated program need it.

    `steps` list its instances from the data. It counts for those values of `reads` at which `guard` holds. A
    parameter with `cuts` matters only through them. Each of `columns` is an array, with the query that gives
    its entries. `value` reads them at the row counter, and the `invariants`. It is None for log(0).
    `observation` is the query for that of its `Context`.
    """

    span: Span
    steps: tuple[Loop | Expression, ...]
    reads: tuple[Read, ...]
    guard: Expression
    cuts: tuple[Cut, ...]
    columns: tuple[tuple[Variable, Expression], ...]
    invariants: tuple[Declaration, ...]
    value: Expression | None
    counted: CountTerm | None
    row_count: Variable
    observation: Expression | None


class TermLowerer:
    """Lowers terms. Their values refer to the counter `row`, and to `count` for an unbounded parameter."""

    def __init__(self, scope: GlobalScope, functions: FunctionTable, row: Variable, count: Variable) -> None:
        self._scope, self._functions, self._row, self._count = scope, functions, row, count
        scope.levels[count.name] = Level.CONTINUOUS  # the planner does not enumerate its values

    def lower_term(self, term: Term) -> list[LoweredTerm]:
        """Return `term`, and a term of log(0) where the data and integers alone make it impossible."""
        context, span = term.context, term.context.span
        impossible = [
            Term(context.enter_steps(*conditions), make_number(-math.inf, span))
            for conditions in self._find_impossibilities(term.value)
        ]
        return [self._lower_term(item) for item in (term, *impossible)]

    def _find_impossibilities(self, node: Expression) -> list[list[Expression]]:
        if not (
            isinstance(node, Call) and isinstance(node.callee, Overload) and node.name in _RATE_POSITIONS
        ):
            return []
        outcome, zero = node.arguments[0], make_number(0, node.span)
        if outcome.type != INT:
            return []
        zeros = _find_zero_conditions(node.arguments[_RATE_POSITIONS[node.name]])
        cases = [[make_call("<", zero, outcome), condition] for condition in zeros]
        cases += [[make_call("<", node.arguments[1], outcome)]] if node.name == "binomial_lpmf" else []
        unbounded = {name for name, item in self._scope.integers.items() if item.declared.upper is None}
        return [
            case
            for case in cases
            if self._scope.get_level(tuple(case)) is Level.DISCRETE
            and not get_referenced_names(tuple(case)) & unbounded
        ]

    def _lower_term(self, term: Term) -> LoweredTerm:
        scope, span, reads = self._scope, term.context.span, dict[Hashable, Read]()
        steps, conditions = [], []
        for step in term.context.steps:
            if isinstance(step, Loop) or scope.get_level(step) is Level.DATA:
                steps.append(step)
            else:
                conditions.append(self._replace_reads(step, reads))
        guard, remainder = (
            make_conjunction([item for item in conditions if scope.get_level(item) is level], span)
            for level in (Level.DISCRETE, Level.CONTINUOUS)
        )
        value = promote_value(self._replace_reads(term.value, reads), REAL)
        value = make_conditional(remainder, value, make_number(0.0, span))
        observation = term.context.observation and self._replace_reads(term.context.observation, reads)
        unbounded = [read for read in reads.values() if read.value == self._count]
        if len(unbounded) > 1:
            reason = (
                f"this reads several integers without an upper bound, such as '{unbounded[-1].parameter}'"
            )
            raise make_refusal(reason, span, "declare an upper bound")
        counted = classify_count_term(value, self._count, scope, self._functions, span) if unbounded else None
        cuts = self._find_cuts((guard, value), list(reads.values()))
        columns: dict[Hashable, tuple[Variable, Expression]] = {}
        invariants: dict[Hashable, Declaration] = {}
        residual = None
        if counted or not is_log_zero(value):
            value = replace_outer_densities(value)
            residual = self._extract_invariants(self._extract_columns(value, columns), invariants)
            # A density checks its own arguments, so only another term needs a guard against NaN in a column.
            if not all(
                map(_has_finite_derivatives, walk_tree(residual if is_total_density(value) else value))
            ):
                residual = self._guard_gradient(residual)
            residual = self._functions.make_total(residual)
        return LoweredTerm(
            span,
            tuple(steps),
            tuple(reads.values()),
            self._functions.make_total(guard),
            cuts,
            self._functions.make_total(tuple(columns.values())),
            self._functions.make_total(tuple(invariants.values())),
            residual,
            counted,
            self._functions.create_variable("row_count", INT, span),
            observation,
        )

    def _join_path(self, path: Path, level: Level, span: Span) -> Expression:
        return make_conjunction([item for item in path if self._scope.get_level(item) <= level], span)

    def _replace_reads(self, root: Expression, reads: dict[Hashable, Read]) -> Expression:
        """Return `root` with a variable for each part of an integer parameter, and add those to `reads`."""
        scope = self._scope

        def replace_read(node: Expression, path: Path) -> Expression | None:
            base = node.base if isinstance(node, Index) else node
            if not (isinstance(base, Variable) and base.name in scope.integers):
                return None
            known: list[Expression] = []
            for index in get_indexes(node):
                if isinstance(index, Slice) or index.type != INT or scope.get_level(index) is not Level.DATA:
                    break
                known.append(index)
            declared, rank = scope.integers[base.name].declared, base.type.rank - len(known)
            if rank and declared.upper is None:
                reason = f"this reads a whole array of '{base.name}', which has no upper bound"
                raise make_refusal(reason, node.span, "declare an upper bound")
            condition = self._join_path(path, Level.DATA, node.span)
            key = get_key((base, *known))
            if key not in reads or not isinstance(reads[key].condition, Literal):
                key = key if isinstance(condition, Literal) else (key, get_key(condition))
            if key not in reads:
                value = self._count
                if declared.upper:
                    value = self._functions.create_variable(base.name, INT, node.span)
                    scope.levels[value.name] = Level.DISCRETE
                table = (
                    self._functions.create_variable("values", INT.add_dimensions(), node.span)
                    if rank
                    else None
                )
                reads[key] = Read(node.span, base.name, tuple(known), condition, value, table)
            *_, value, table = reads[key]
            part = (
                make_call("get_configuration", table, value, *declared.dimensions[len(known) :])
                if table
                else value
            )
            if not (rest := get_indexes(node)[len(known) :]):
                return part
            assert isinstance(node, Index)
            indexed = node._replace(base=part, indexes=rest)
            return map_with_path(indexed, replace_read, path)

        return map_with_path(root, replace_read)

    def _find_cuts(self, roots: tuple[Expression, ...], reads: list[Read]) -> tuple[Cut, ...]:
        """Return the cuts of the parameters that `roots` only compare with data."""
        parameters = {read.value.name: read.parameter for read in reads}
        cuts: dict[Hashable, Cut] = {}
        excluded = {read.parameter for read in reads if read.table or read.value == self._count}

        def visit_node(node: Expression, path: Path) -> Expression | None:
            if isinstance(node, Variable) and node.name in parameters:
                excluded.add(parameters[node.name])
            if not (isinstance(node, Call) and isinstance(node.callee, Overload)):
                return None
            operator = _STEP_OPERATORS.get(node.name, node.operator)
            if operator not in _COMPARISON_CUTS or any(
                item.type not in (INT, REAL) for item in node.arguments
            ):
                return None
            form = get_linear_form(*zip((1, -1), node.arguments))
            match [part for part in form.parts if self._scope.get_level(part[1]) is not Level.DATA]:
                case [(1 | -1 as sign, Variable(name=name) as value)] if name in parameters:
                    summands = [(-sign * coefficient, part) for coefficient, part in form.parts]
                    threshold = make_sum(node.span, (1, value), *summands, constant=-sign * form.constant)
                    condition = self._join_path(path, Level.DATA, node.span)
                    threshold = make_conditional(
                        condition, promote_value(threshold, REAL), make_number(0.0, node.span)
                    )
                    for is_inclusive in _COMPARISON_CUTS[operator]:
                        cut = Cut(parameters[name], threshold, is_inclusive == (sign > 0))
                        cuts[get_key(cut), cut.is_inclusive] = cut
                    return node
            return None

        for root in roots:
            map_with_path(root, visit_node)
        return tuple(cut for cut in cuts.values() if cut.parameter not in excluded)

    def _is_varying(self, node: Expression) -> bool:
        """Return whether `node` refers to anything but global variables."""
        return not get_referenced_names(node) <= self._scope.declarations.keys()

    def _extract_columns(
        self, root: Expression, columns: dict[Hashable, tuple[Variable, Expression]]
    ) -> Expression:
        def replace_scalar(node: Expression, path: Path) -> Expression | None:
            if (
                node.type not in (INT, REAL)
                or self._scope.get_level(node) is Level.CONTINUOUS
                or not self._is_varying(node)
            ):
                return None
            if node.type == REAL and any(map(_is_costly_call, walk_tree(node))):
                return None
            zero = make_number(0 if node.type == INT else 0.0, node.span)
            query = make_conditional(self._join_path(path, Level.DISCRETE, node.span), node, zero)
            if (key := get_key(query)) not in columns:
                columns[key] = (
                    self._functions.create_variable("column", node.type.add_dimensions(), node.span)._replace(
                        data=True
                    ),
                    query,
                )
            return make_index(columns[key][0], [self._row])

        return map_with_path(root, replace_scalar)

    def _extract_invariants(self, root: Expression, invariants: dict[Hashable, Declaration]) -> Expression:
        """Return `root` with a variable for each container that is the same in all rows."""

        def replace_container(node: Expression, path: Path) -> Expression | None:
            if not (isinstance(node, Call) and node.type.rank) or node.type.members or self._is_varying(node):
                return None
            if self._scope.get_level(path) is Level.CONTINUOUS:
                return None
            if (key := get_key(node)) not in invariants:
                sizes = [make_size(node, axis) for axis in range(node.type.rank)]
                name = self._functions.create_name("invariant")
                self._scope.levels[name] = self._scope.get_level(node)
                invariants[key] = Declaration(
                    node.span, name, make_sized_type(node.type, sizes, node.span), node
                )
            return Variable(node.span, invariants[key].name, node.type, node.data)

        return map_with_path(root, replace_container)

    def _guard_gradient(self, root: Expression) -> Expression:
        """Return `root` where it is finite, and elsewhere log(0) with no derivative, which could be NaN."""

        def freeze_input(node: Expression, path: Path) -> Expression | None:
            base = node.base if isinstance(node, Index) else node
            if (
                isinstance(base, Variable)
                and node.type.scalar == "real"
                and self._scope.get_level(base) is Level.CONTINUOUS
            ):
                return make_call("hold_constant", node)
            return None

        frozen = map_with_path(root, freeze_input)
        return make_conditional(
            make_call("<", make_call("abs", frozen), make_number(math.inf, root.span)),
            self._freeze_zero_products(root),
            make_number(-math.inf, root.span),
        )

    def _freeze_zero_products(self, node: Expression) -> Expression:
        """Return `node` with no derivative through a product with a factor of 0, as in `log(z * rate)`."""
        result = map_children(node, self._freeze_zero_products)
        if isinstance(node, Call) and node.operator == "*" and node.type == REAL:
            for factor in node.arguments:
                is_constant = isinstance(factor, Promote) or self._scope.get_level(factor) is Level.DATA
                if factor.type == REAL and is_constant and self._is_varying(factor):
                    is_zero = make_call("==", factor, make_number(0.0, node.span))
                    return make_conditional(is_zero, make_call("hold_constant", node), result)
        return result


def _is_costly_call(node: object) -> bool:
    """Return whether `node` is better evaluated by compiled code than by the planner."""
    return isinstance(node, FunctionName) or (
        isinstance(node, Call) and (node.kind.is_probability or isinstance(node.callee, FunctionSignature))
    )


def _has_finite_derivatives(node: object) -> bool:
    """Return whether `node` is not a call, or one whose derivatives are finite where it is log(0)."""
    if not isinstance(node, Call):
        return True
    if node.operator in ("*", ".*") and any(map(_is_costly_call, walk_tree(node.arguments))):
        return False  # a factor may be log(0)
    is_smooth = (
        is_total_density(node) or node.operator in ("+", "-", "*", ".*") or node.name in _SMOOTH_FUNCTIONS
    )
    return isinstance(node.callee, Overload) and (is_smooth or node.type.is_discrete)


def _find_zero_conditions(node: Expression) -> list[Expression]:
    """Return conditions on integers, each of which makes `node` zero."""
    match node:
        case _ if node.type == INT:
            return [make_call("==", node, make_number(0, node.span))]
        case Promote(value=operand) if node.type == REAL:
            return _find_zero_conditions(operand)
        case Call(operator="*" | ".*", arguments=factors) if all(item.type == REAL for item in factors):
            return [condition for factor in factors for condition in _find_zero_conditions(factor)]
        case Conditional(_, test, then, otherwise):
            sides = ((then, test), (otherwise, make_call("!", test)))
            return [condition for side, condition in sides if get_linear_form((1, side)) == ([], 0)]
    return []
