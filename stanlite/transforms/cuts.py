"""Inserts cuts: calls at which a computed value can be replaced by a free coordinate.

Cutting the states of a recurrence, or the result of a reduction, removes the dependencies that make a Hessian
dense. The cuts inserted here are candidates. Each can be disabled, and is then the identity.
"""

import math
from collections.abc import Collection, Sequence
from enum import Enum, auto
from typing import NamedTuple, TypeVar

from stanlite.analysis.expressions import map_tree
from stanlite.analysis.recurrences import find_recurrences
from stanlite.analysis.slicing import get_defined_names, iterate_simple_statements, slice_target
from stanlite.errors import Span
from stanlite.frontend import syntax
from stanlite.frontend.queries import get_elementwise_operator
from stanlite.frontend.signatures import FunctionSignature, Parameter
from stanlite.frontend.syntax import Call, Expression, Function, Program, Statement, Variable, walk_tree
from stanlite.frontend.types import REAL, ROW_VECTOR, VOID, Type
from stanlite.library.registry import INTERNAL_OVERLOADS
from stanlite.transforms.templates import get_derived_name

Tree = TypeVar("Tree")

CUT_FUNCTIONS = ("cut_value", "cut_cumulative_sum")


class CutKind(Enum):
    STATE = auto()
    REDUCTION = auto()


class CutProgram(NamedTuple):
    """A program whose last transformed data, `cuts`, has `CutBuffers` or None for each of `kinds`."""

    program: Program
    cuts: Variable
    kinds: tuple[CutKind, ...]


def get_cut_index(node: object) -> int | None:
    """Return the zero-based index of the cut that `node` is, or None if it is not a cut."""
    if (
        isinstance(node, Call)
        and node.name in CUT_FUNCTIONS
        and not isinstance(node.callee, FunctionSignature)
    ):
        assert isinstance(node.arguments[0], syntax.Member)
        return node.arguments[0].position - 1
    return None


def _build_internal_call(name: str, span: Span, type: Type, *arguments: Expression) -> Call:
    return Call(span, name, arguments, callee=INTERNAL_OVERLOADS[name][0], type=type, data=False)


def relax_parameters(program: Program, names: Collection[str], checks_bounds: bool = True) -> Program:
    """Return `program` with no constraints on the parameters `names`. It may reject values out of bounds."""
    parameters, checks = [], []
    for node in program.parameters:
        span, declared = node.span, node.declared
        if node.name in names:
            node = node._replace(
                declared=declared._replace(keyword=declared.type.kind, lower=None, upper=None)
            )
            if checks_bounds and (declared.lower or declared.upper):
                infinity = syntax.Literal(span, math.inf, REAL)
                lower = declared.lower or Call(span, "minus", (infinity,), "-", type=REAL)
                arguments = Variable(span, node.name, declared.type, False), lower, declared.upper or infinity
                call = _build_internal_call("check_field_bounds", span, VOID, *arguments)
                checks.append(syntax.Evaluate(span, call))
        parameters.append(node)
    return program._replace(
        parameters=tuple(parameters), transformed_parameters=(*checks, *program.transformed_parameters)
    )


def insert_cuts(program: Program) -> CutProgram:
    """Return `program`, which has a parameter, with cuts and without its generated quantities."""
    span = program.parameters[0].span
    inserter = _CutInserter(program, Variable(span, get_derived_name(program, "cuts"), REAL))
    sliced = slice_target(program)
    needed = iterate_simple_statements((*sliced.transformed_parameters, *sliced.model))
    transformed, model = inserter.rewrite_body(
        (syntax.Block(span, program.transformed_parameters), syntax.Block(span, program.model)),
        {id(node) for node, _ in needed},
    )
    assert isinstance(transformed, syntax.Block) and isinstance(model, syntax.Block)
    declaration = syntax.Declaration(span, inserter.cuts.name, syntax.SizedType(span, "real", REAL))
    derived = program._replace(
        functions=(*program.functions, *inserter.clones),
        transformed_data=(*program.transformed_data, declaration),
        transformed_parameters=transformed.statements,
        model=model.statements,
        generated_quantities=(),
    )
    return CutProgram(derived, inserter.cuts, tuple(inserter.kinds))


class _CutInserter:
    """Numbers the cuts. A user's function is cloned for each call, so that a cut has one call path."""

    def __init__(self, program: Program, cuts: Variable) -> None:
        self.cuts = cuts
        self.kinds: list[CutKind] = []
        self.clones: list[Function] = []
        self._bodies = {function.header: function.body for function in program.functions}
        self._call_stack: list[FunctionSignature] = []
        self._state_functions: set[str] = set()  # the clones with a cut of states

    def rewrite_body(self, statements: Sequence[Statement], needed: set[int] | None) -> tuple[Statement, ...]:
        """Insert cuts in the simple statements whose `id` is in `needed`, or in all if that is None."""
        recurrences, state_names = find_recurrences(statements), set[str]()

        def rewrite_statement(node: Statement, in_loop: bool) -> Statement:
            match node:
                case syntax.Block():
                    return rewrite_block(node, in_loop)
                case syntax.If(span, branches, otherwise):
                    branches = tuple((test, rewrite_block(body, in_loop)) for test, body in branches)
                    return syntax.If(span, branches, otherwise and rewrite_block(otherwise, in_loop))
                case syntax.For() | syntax.ForEach() | syntax.While():
                    loop = node._replace(body=rewrite_block(node.body, True))
                    sums = [
                        syntax.Assign(node.span, total, self._cut_value(CutKind.REDUCTION, total))
                        for total in recurrences.accumulators.get(id(node), ())
                    ]
                    return syntax.Block(node.span, (loop, *sums)) if sums else loop
            if needed is not None and id(node) not in needed:
                return node
            first_cut = len(self.kinds)
            is_step = id(node) in recurrences.assignments
            result = self._rewrite_simple_statement(node, is_step, in_loop, () if in_loop else state_names)
            if CutKind.STATE in self.kinds[first_cut:]:
                state_names.update(get_defined_names(node))
            return result

        def rewrite_block(block: syntax.Block, in_loop: bool) -> syntax.Block:
            return block._replace(statements=tuple(rewrite_statement(s, in_loop) for s in block.statements))

        return tuple(rewrite_statement(node, False) for node in statements)

    def _rewrite_simple_statement(
        self, node: Statement, is_step: bool, in_loop: bool, state_names: Collection[str]
    ) -> Statement:
        def rewrite_tree(tree: Tree) -> Tree:
            return map_tree(tree, rewrite_expression)

        def rewrite_expression(part: object, is_scaled: bool = False) -> object | None:
            if isinstance(part, syntax.Conditional | syntax.Logical):
                return part  # an operand may not be evaluated
            if not isinstance(part, Call) or all(argument.data for argument in part.arguments):
                return None
            if (index := _find_affine_operand(part)) is not None:
                operand = part.arguments[index]
                arguments = tuple(
                    rewrite_expression(argument, True) or rewrite_tree(argument)
                    if argument is operand
                    else rewrite_tree(argument)
                    for argument in part.arguments
                )
                call = part._replace(arguments=arguments)  # type: ignore[arg-type]
                if not is_scaled and self._is_scaled_state(call, state_names):
                    return self._cut_value(CutKind.STATE, call)
                return call
            return self._rewrite_call(part._replace(arguments=rewrite_tree(part.arguments)), in_loop)

        match node:
            case syntax.Assign(span, target, value) if not _has_side_effects(target):
                value = rewrite_tree(value)
                value = self._cut_value(CutKind.STATE, value) if is_step else value
                return node if value == node.value else syntax.Assign(span, target, value)
            case syntax.Declaration() | syntax.Increment() | syntax.Return():
                return node._replace(value=rewrite_tree(node.value))  # type: ignore[arg-type]
            case syntax.Evaluate() | syntax.Tilde(truncation=None):  # a truncation evaluates arguments twice
                return rewrite_tree(node)
        return node

    def _is_scaled_state(self, node: Expression, state_names: Collection[str]) -> bool:
        """Return whether `node` is `location + scale * states`, with a scalar scale that is not data."""
        has_scale = False
        while isinstance(node, Call) and (index := _find_affine_operand(node)) is not None:
            has_scale |= get_elementwise_operator(node) in ("*", "/") and not node.arguments[1 - index].data
            node = node.arguments[index]
        if isinstance(node, Call):
            return has_scale and (node.name == "cut_cumulative_sum" or node.name in self._state_functions)
        return has_scale and isinstance(node, Variable) and node.name in state_names

    def _rewrite_call(self, call: Call, in_loop: bool) -> Call:
        if isinstance(call.callee, FunctionSignature):
            return self._clone_callee(call, call.callee)
        if call.name == "cumulative_sum" and call.type.scalar == "real":
            cut = self._add_cut(CutKind.STATE, call.span)
            return _build_internal_call("cut_cumulative_sum", call.span, call.type, cut, *call.arguments)
        is_dot_product = call.name == "dot_product" or (
            call.name == "multiply" and call.arguments[0].type == ROW_VECTOR
        )
        if call.type == REAL and (call.name in ("sum", "mean") or (is_dot_product and not in_loop)):
            return self._cut_value(CutKind.REDUCTION, call)
        return call

    def _clone_callee(self, call: Call, header: FunctionSignature) -> Call:
        body, first_cut = self._bodies[header], len(self.kinds)
        if body is None or header in self._call_stack:
            return call
        self._call_stack.append(header)
        body = body._replace(statements=self.rewrite_body(body.statements, None))
        self._call_stack.pop()
        if len(self.kinds) == first_cut:
            return call
        prefix = f"{self.cuts.name}{len(self.clones)}_"  # the suffix determines a function's kind
        parameters = (*header.parameters, Parameter(header.span, self.cuts.name, REAL, True))
        header = header._replace(name=prefix + header.name, parameters=parameters)
        self.clones.append(Function(header.span, header, body))
        if CutKind.STATE in self.kinds[first_cut:]:
            self._state_functions.add(header.name)
        return call._replace(name=prefix + call.name, callee=header, arguments=(*call.arguments, self.cuts))

    def _add_cut(self, kind: CutKind, span: Span) -> Expression:
        self.kinds.append(kind)
        return syntax.Member(span, self.cuts, len(self.kinds), REAL)

    def _cut_value(self, kind: CutKind, value: Expression) -> Call:
        return _build_internal_call(
            "cut_value", value.span, value.type, self._add_cut(kind, value.span), value
        )


def _find_affine_operand(call: Call) -> int | None:
    """Return the index of the container that `call` shifts or scales by a scalar, or None."""
    operator, is_scalar = get_elementwise_operator(call), [part.type.is_scalar for part in call.arguments]
    if operator is None or call.type.scalar != "real" or sorted(is_scalar) != [False, True]:
        return None
    return None if operator == "/" and is_scalar[0] else is_scalar.index(False)


def _has_side_effects(tree: object) -> bool:
    return any(isinstance(node, Call) and node.kind.has_side_effects for node in walk_tree(tree))
