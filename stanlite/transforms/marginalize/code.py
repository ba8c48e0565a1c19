"""Writes the statements that evaluate the terms, sum over the integer parameters, and draw them."""

from collections.abc import Sequence
from typing import NamedTuple

from stanlite.analysis.expressions import map_tree
from stanlite.errors import Span
from stanlite.frontend.syntax import (
    Assign,
    Block,
    Declaration,
    Expression,
    Increment,
    Program,
    Statement,
    Variable,
    walk_tree,
)
from stanlite.frontend.types import INT, REAL
from stanlite.library.runtime.circuits import Circuit, DrawPlan
from stanlite.transforms.marginalize.expressions import make_call, make_number, make_sized_type
from stanlite.transforms.marginalize.functions import FunctionTable
from stanlite.transforms.marginalize.terms import LoweredTerm
from stanlite.transforms.templates import TemplateCompiler, get_derived_name

# The number of values of an unbounded integer that are always summed, in a loop that can be vectorised.
HEAD_LENGTH = 32


class PlanVariables(NamedTuple):
    """The names of the transformed data that the planner computes, other than those of each term.

    `arrays` has the fields of `Circuit` and `DrawPlan`, and "minimums": the first value in each sum over an
    unbounded integer. `sizes` maps the name of every planned array to that of its size.
    """

    arrays: dict[str, str]
    sizes: dict[str, str]


class CodeWriter:
    """`declarations` are the planned transformed data that the written statements refer to."""

    def __init__(self, program: Program, functions: FunctionTable, span: Span) -> None:
        self._compiler, self._functions, self._span = TemplateCompiler(program), functions, span
        self._suffix = get_derived_name(program, "")
        self.row, self.count = (Variable(span, stem + self._suffix, INT) for stem in ("row", "count"))
        self.variables = PlanVariables({}, {})
        self.declarations: list[Declaration] = []
        self._placeholders: dict[str, Expression] = {}
        for field in (*Circuit._fields, *DrawPlan._fields, "minimums"):
            self.variables.arrays[field] = name = field + self._suffix
            self._declare_array(Variable(span, name, INT.add_dimensions()))

    def _declare_array(self, array: Variable, size: Variable | None = None) -> None:
        if array.name not in self.variables.sizes:
            size = size or Variable(self._span, f"size_of_{array.name}", INT)
            self._declare_size(size)
            self.variables.sizes[array.name], self._placeholders[array.name] = size.name, array
            self.declarations.append(
                Declaration(self._span, array.name, make_sized_type(array.type, [size], self._span))
            )

    def _declare_size(self, size: Variable) -> None:
        if size.name not in self._placeholders:
            self._placeholders[size.name] = size
            declared = make_sized_type(INT, (), self._span)
            self.declarations.append(Declaration(self._span, size.name, declared, make_number(0, self._span)))

    def write_sum(self, terms: Sequence[LoweredTerm]) -> Statement:
        """Return the statement that adds the log of the sum over all integers to the target."""
        arguments = ", ".join(f"{field}@" for field in Circuit._fields)
        *statements, total = self._compile_text(
            terms, False, f"real total@ = sum_circuit(leaves@, {arguments});"
        )
        assert isinstance(total, Declaration) and total.value
        return Block(
            self._span, (*statements, Increment(self._span, "target", total.value._replace(data=False)))
        )

    def write_log_ratios(self, terms: Sequence[LoweredTerm], total: Variable) -> Statement:
        """Return the statement that adds the log likelihood of each observation to the vector `total`."""
        arguments = ", ".join(f"{field}@" for field in Circuit._fields)
        self._placeholders["result"] = total
        return Block(
            self._span,
            self._compile_text(terms, False, f"result += compute_log_ratios(leaves@, {arguments});"),
        )

    def write_draws(self, terms: Sequence[LoweredTerm], parameters: Sequence[Declaration]) -> list[Statement]:
        """Return the declarations of `parameters` as generated quantities, and the block that draws them."""
        arguments = ", ".join(f"{field}@" for field in (*Circuit._fields, *DrawPlan._fields))
        text = f"array[size_of_draw_order@] int drawn@ = draw_integers_rng(leaves@, counts@, {arguments});"
        statements = list(self._compile_text(terms, True, text))
        drawn, offset = (
            Variable(self._span, f"drawn{self._suffix}", INT.add_dimensions()),
            make_number(0, self._span),
        )
        for node in parameters:
            dimensions, size = node.declared.dimensions, make_number(1, node.span)
            value = make_call("get_configuration", drawn, offset, *dimensions)
            statements.append(Assign(node.span, Variable(node.span, node.name, node.declared.type), value))
            for dimension in dimensions:
                size = make_call("*", size, dimension)
            offset = make_call("+", offset, size)
        return [*parameters, Block(self._span, tuple(statements))]

    def _compile_text(
        self, terms: Sequence[LoweredTerm], is_drawing: bool, last_line: str
    ) -> tuple[Statement, ...]:
        """Return the statements that fill `leaves`, and then `last_line`. `@` is the name suffix."""
        terms = [term for term in terms if term.value]
        for number, term in enumerate(terms):
            assert term.value
            self._placeholders[f"term{number}"] = term.value
            self._declare_size(term.row_count)
            for column, _ in term.columns:
                self._declare_array(column, term.row_count)
            for array in (*[read.table for read in term.reads], *(term.counted[-2:] if term.counted else ())):
                if isinstance(array, Variable):
                    self._declare_array(array)
        offset, loops = "size_of_minimums@", []
        for number, term in enumerate(terms):
            if not term.counted:
                loops.append(
                    f"for (row@ in 1:{term.row_count.name}) leaves@[{offset} + row@] = term{number};"
                )
                offset += f" + {term.row_count.name}"
        counts = "array[size_of_minimums@] int counts@;" if is_drawing else ""
        text = " ".join(
            [f"vector[{offset}] leaves@;", counts, *loops, _format_count_sums(terms, is_drawing), last_line]
        )
        statements = self._compiler.compile_statements(
            text.replace("@", self._suffix), self._span, self._placeholders
        )

        term_spans = {id(term.value): term.span for term in terms}

        def locate_term(node: object) -> object | None:
            """Give a statement that evaluates a term that term's span, for errors and profiles."""
            parts = walk_tree(node.value) if isinstance(node, Assign) else ()
            span = next((term_spans[id(part)] for part in parts if id(part) in term_spans), None)
            return node._replace(span=span) if span and isinstance(node, Assign) else None

        def mark_varying(node: object) -> object | None:
            is_local = (
                isinstance(node, Variable)
                and node.name.endswith(self._suffix)
                and node.type.scalar == REAL.kind
            )
            return node._replace(data=False) if is_local and isinstance(node, Variable) else None

        invariants = [node for term in terms for node in term.invariants]
        return (*invariants, *map_tree(map_tree(statements, locate_term), mark_varying))


def _format_count_sums(terms: Sequence[LoweredTerm], is_drawing: bool) -> str:
    """Return the text that sets the first leaves to the sums over the unbounded integers."""
    head_loops, tail_loops = [], []
    for number, term in enumerate(terms):
        if counted := term.counted:
            groups, starts = counted.groups.name, counted.starts.name
            kind = "bound" if counted.is_concave else "rest"
            head_loops.append(f"""
                for (row@ in 1:{term.row_count.name}) for (step@ in 1:{HEAD_LENGTH}) {{
                  int count@ = minimums@[{groups}[row@]] + step@ - 1;
                  {kind}s@[step@, {groups}[row@]] += term{number};
                }}""")
            tail_loops.append(
                f"for (row@ in {starts}[group@] + 1:{starts}[group@ + 1]) {kind}@ += term{number};"
            )
    if not head_loops:
        return ""
    draw_head = "counts@[group@] = minimums@[group@] + draw_index_rng(head@);"
    draw_tail = "if (log(uniform_rng(0, 1)) < bound@ + rest@ - sum@) counts@[group@] = count@;"
    length = "count@ - minimums@[group@]"
    length = f"check_drawn_range({length})" if is_drawing else length
    return f"""
        matrix[{HEAD_LENGTH}, size_of_minimums@] bounds@ = rep_matrix(0, {HEAD_LENGTH}, size_of_minimums@);
        matrix[{HEAD_LENGTH}, size_of_minimums@] rests@ = rep_matrix(0, {HEAD_LENGTH}, size_of_minimums@);
        {" ".join(head_loops)}
        for (group@ in 1:size_of_minimums@) {{
          vector[{HEAD_LENGTH}] head@ = bounds@[:, group@] + rests@[:, group@];
          real sum@ = sum_log_masses(head@);
          real previous@ = bounds@[{HEAD_LENGTH - 1}, group@];
          real bound@ = bounds@[{HEAD_LENGTH}, group@];
          real peak@ = bound@;
          int count@ = minimums@[group@] + {HEAD_LENGTH - 1};
          {draw_head if is_drawing else ""}
          while (has_tail_mass(previous@, bound@, sum@, peak@, {length})) {{
            real rest@ = 0;
            count@ += 1;
            previous@ = bound@;
            bound@ = 0;
            {" ".join(tail_loops)}
            if (bound@ > peak@) peak@ = bound@;
            sum@ = add_log_masses(sum@, bound@ + rest@);
            {draw_tail if is_drawing else ""}
          }}
          leaves@[group@] = sum@;
        }}"""
