"""The backward slice of a program on its cuts, for the cuts whose values are analytic in the parameters.

Such a slice has no branch on a parameter, so the same numbers pass through each cut at every point, and an
identity that holds at a random point holds everywhere.
"""

from collections.abc import Collection, Sequence
from typing import NamedTuple

from stanlite.analysis.expressions import map_tree
from stanlite.analysis.slicing import get_defined_names, rewrite_statements
from stanlite.frontend import syntax
from stanlite.frontend.function_kinds import FunctionKind
from stanlite.frontend.queries import SIZE_FUNCTIONS, get_declarations
from stanlite.frontend.signatures import FunctionSignature, Parameter
from stanlite.frontend.syntax import Call, Function, Program, Statement, get_referenced_names, walk_tree
from stanlite.frontend.types import VOID
from stanlite.transforms.cuts import CUT_FUNCTIONS, CutProgram, get_cut_index

_ANALYTIC_NAMES = """
    add subtract minus plus multiply divide elt_multiply elt_divide pow elt_pow transpose fma
    exp exp2 expm1 log log2 log10 log1p log1m log1p_exp log1m_exp sqrt square inv inv_sqrt inv_square
    inv_logit logit Phi sin cos sinh cosh tanh atan
    sum mean prod cumulative_sum dot_product dot_self rows_dot_product columns_dot_product
    head tail segment block row col sub_row sub_col diagonal reverse append_row append_col append_array
    to_vector to_row_vector to_matrix to_array_1d to_array_2d rep_vector rep_row_vector rep_matrix rep_array
    diag_matrix diag_pre_multiply diag_post_multiply add_diag quad_form_diag crossprod tcrossprod
    multiply_lower_tri_self_transpose cholesky_decompose inverse matrix_exp csr_matrix_times_vector
"""
_ANALYTIC_FUNCTIONS = frozenset((*_ANALYTIC_NAMES.split(), *SIZE_FUNCTIONS, *CUT_FUNCTIONS))


class CutSlice(NamedTuple):
    """`program` defines the function `header`, which passes through the cuts `indexes` as its model does.

    The function's arguments are the data, the transformed data and the parameters.
    """

    program: Program
    header: FunctionSignature
    indexes: tuple[int, ...]


class _NonAnalyticError(Exception):
    """The slice may not be analytic in the parameters."""


def slice_cuts(cut_program: CutProgram, field_names: Collection[str]) -> CutSlice:
    """Return the slice on each analytic cut that depends on one of the parameters `field_names`."""
    program, prefix = cut_program.program, cut_program.cuts.name
    statements = (*program.parameters, *program.transformed_parameters, *program.model)

    def is_usable(index: int) -> bool:
        try:
            kept = _CutSlicer(program, [index], prefix).slice_body(statements, False)
        except _NonAnalyticError:
            return False
        return any(node.name in field_names for node in get_declarations(kept))

    indexes = tuple(filter(is_usable, range(len(cut_program.kinds))))
    slicer, span = _CutSlicer(program, indexes, prefix), cut_program.cuts.span
    arguments = get_declarations((*program.data, *program.transformed_data, *program.parameters))
    parameters = tuple(Parameter(span, node.name, node.declared.type, False) for node in arguments)
    header = FunctionSignature(span, f"{prefix}_slice", parameters, VOID)
    parameter_names = {node.name for node in program.parameters}
    body = [
        node for node in slicer.slice_body(statements, False) if not get_defined_names(node) & parameter_names
    ]
    function = Function(span, header, syntax.Block(span, tuple(body)))
    return CutSlice(
        program._replace(functions=(*program.functions, *slicer.functions, function)), header, indexes
    )


class _CutSlicer:
    """Slices on the cuts `indexes`. `functions` are the slices of the user's functions that it has made."""

    def __init__(self, program: Program, indexes: Collection[int], prefix: str) -> None:
        self.functions: list[Function] = []
        self._indexes, self._prefix = indexes, prefix
        self._bodies = {function.header: function.body for function in program.functions}
        self._call_stack: list[FunctionSignature] = []

    def slice_body(self, statements: Sequence[Statement], keeps_result: bool) -> tuple[Statement, ...]:
        needed: set[str] = set()

        def select_statements(node: Statement) -> list[Statement]:
            is_return = isinstance(node, syntax.Return)
            if get_defined_names(node) & needed or (is_return and keeps_result):
                return [node]
            calls: list[Statement] = [syntax.Evaluate(call.span, call) for call in self._find_cut_calls(node)]
            return [*calls, syntax.Return(node.span, None)] if is_return else calls

        while (
            not (names := get_referenced_names(kept := rewrite_statements(statements, select_statements)))
            <= needed
        ):
            needed |= names
        return map_tree(kept, self._slice_node)

    def _find_cut_calls(self, statement: Statement) -> list[Call]:
        """Return the outermost calls in `statement` that are, or whose callees contain, the cuts."""
        calls = []

        def record_call(node: object) -> object | None:
            if isinstance(node, Call) and self._contains_cut(node):
                calls.append(node)
                return node
            return None

        map_tree(statement, record_call)
        return calls

    def _contains_cut(self, call: Call) -> bool:
        if isinstance(call.callee, FunctionSignature) and call.name.startswith(self._prefix):
            nodes = walk_tree(self._bodies[call.callee])
            return any(isinstance(node, Call) and self._contains_cut(node) for node in nodes)
        return get_cut_index(call) in self._indexes

    def _slice_node(self, node: object) -> object | None:
        match node:
            case syntax.Evaluate(span, Call(callee=FunctionSignature() as header) as call):
                return syntax.Evaluate(span, self._slice_callee(call, header, False))
            case Call(kind=FunctionKind.PLAIN) if all(argument.data for argument in node.arguments):
                return None
            case Call(callee=FunctionSignature() as header):
                return self._slice_callee(node, header, True)
            case Call(name=name) if name not in _ANALYTIC_FUNCTIONS:
                raise _NonAnalyticError
            case syntax.Target():
                raise _NonAnalyticError
        return None

    def _slice_callee(self, call: Call, header: FunctionSignature, keeps_result: bool) -> Call:
        body = self._bodies[header]
        if body is None or header in self._call_stack:
            raise _NonAnalyticError
        self._call_stack.append(header)
        body = body._replace(statements=self.slice_body(body.statements, keeps_result))
        self._call_stack.pop()
        name = f"{self._prefix}_slice{len(self.functions)}"
        header = header._replace(name=name, result=header.result if keeps_result else VOID)
        self.functions.append(Function(header.span, header, body))
        return call._replace(name=name, callee=header, arguments=map_tree(call.arguments, self._slice_node))
