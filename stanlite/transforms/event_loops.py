"""Rewrites a vectorised term of the likelihood as a loop over its events."""

from collections.abc import Callable, Collection, Sequence

from stanlite.analysis.expressions import find_element, is_reshape, strip_promotions
from stanlite.analysis.factor_graph import Factor, FactorKind
from stanlite.analysis.observations import make_derivation_error
from stanlite.analysis.row_terms import (
    is_same_tree,
    is_sum_over_events,
    list_vectorized_arguments,
    split_multipliers,
)
from stanlite.frontend.queries import get_elementwise_operator
from stanlite.frontend.syntax import (
    Block,
    Call,
    Expression,
    Index,
    ProgramBlock,
    Slice,
    Statement,
    Variable,
    get_referenced_names,
)
from stanlite.frontend.typecheck.expressions import build_index, is_single_index
from stanlite.frontend.types import INT
from stanlite.transforms.templates import TemplateCompiler, get_local_name

WriteEvent = Callable[[Factor], Sequence[Statement]]
"""Returns the statements for a factor that has one event."""


def expand_events(
    compiler: TemplateCompiler, factor: Factor, write_event: WriteEvent, mutable: Collection[str] = ()
) -> list[Statement]:
    """Return the statements of `write_event` for each event of `factor`.

    A container is evaluated once, before the loop, unless it depends on one of the `mutable` variables.
    """
    assert factor.element is not None
    if factor.element.type.rank == len(factor.event_axes):
        return list(write_event(factor))
    is_reshaped = factor.kind is FactorKind.DENSITY and factor.outcome.type.rank != factor.element.type.rank
    if factor.element.type.rank != len(factor.event_axes) + 1 or is_reshaped:
        reason = f"this statement on '{factor.variable}' must be written as a loop over its elements"
        raise make_derivation_error(reason, factor.span)
    return [_EventLoop(compiler, factor, mutable).build_loop(write_event)]


class _EventLoop:
    def __init__(self, compiler: TemplateCompiler, factor: Factor, mutable: Collection[str]) -> None:
        self.compiler, self.factor, self.mutable = compiler, factor, set(mutable)
        self.counter = Variable(factor.span, get_local_name(compiler.program, "event"), INT)
        assert factor.element is not None
        self.length = self._compile_text("size(x)", x=factor.element)
        self.declarations: list[Statement] = []
        self.lengths: list[Expression] = []  # each must equal the number of events

    def build_loop(self, write_event: WriteEvent) -> Block:
        factor, compiler, length = self.factor, self.compiler, self.length
        assert factor.element is not None
        element = find_element(self._select_element(factor.element, is_hoisted=False))
        if element is None:
            raise make_derivation_error(f"the indexes of '{factor.variable}' are too complex", factor.span)
        if is_sum_over_events(factor.term):
            term = self._select_term(factor.term)
        else:  # a multiple of one event's term
            is_negated, counts, term = split_multipliers(factor.term)
            factor = factor._replace(is_negated=factor.is_negated != is_negated)
            self.lengths += counts
        body = write_event(factor._replace(term=term, element=element))
        checks = [
            statement
            for other in self.lengths
            if not is_same_tree(other, length)
            for statement in compiler.compile_statements(
                'if (a != b) fatal_error("a term has ", a, " elements, but its outcome has ", b);',
                factor.span,
                {"a": other, "b": length},
            )
        ]
        loop = compiler.compile_statements(
            f'for ({self.counter.name} in 1:length) print("body");',
            factor.span,
            {"length": length},
            body=body,
        )
        return Block(factor.span, (*self.declarations, *checks, *loop))

    def _compile_text(self, text: str, **placeholders: Expression) -> Expression:
        return self.compiler.compile_expression(text, self.factor.span, {"i": self.counter, **placeholders})

    def _compile_call(self, call: Call, arguments: Sequence[Expression]) -> Expression:
        names = [f"x{index}" for index in range(len(arguments))]
        if operator := get_elementwise_operator(call):
            text = f" {operator} ".join(names) if names[1:] else f"{operator}x0"
        elif call.kind.is_probability:
            rest = f" | {', '.join(names[1:])}" if names[1:] else ""
            kind = call.kind if self.compiler.block is ProgramBlock.MODEL else call.kind.normalized
            text = f"{call.distribution}{kind.suffix}(x0{rest})"
        else:
            text = f"{call.name}({', '.join(names)})"
        return self._compile_text(text, **dict(zip(names, arguments)))

    def _select_term(self, term: Expression) -> Expression:
        """Return the summand of the current event in `term`."""
        term = strip_promotions(term)
        if term.type.rank:
            return self._select_element(term)
        assert isinstance(term, Call)
        if term.kind.is_probability:
            pairs = enumerate(zip(term.arguments, list_vectorized_arguments(term)))
            return self._compile_call(
                term,
                [self._select_element(x, is_hoisted=i > 0) if has_axis else x for i, (x, has_axis) in pairs],
            )
        if term.name == "sum":
            return self._select_element(term.arguments[0])
        if term.name == "dot_product" or all(operand.type.rank for operand in term.arguments):
            left, right = map(self._select_element, term.arguments)
            return self._compile_text("a * b", a=left, b=right)
        return self._compile_call(
            term, [self._select_term(x) if is_sum_over_events(x) else x for x in term.arguments]
        )

    def _select_element(self, node: Expression, is_hoisted: bool = True) -> Expression:
        """Return the entry of the container `node` for the current event."""
        node = strip_promotions(node)
        is_mutable = bool(get_referenced_names(node) & self.mutable)
        if is_mutable and isinstance(node, Call) and get_elementwise_operator(node):
            return self._compile_call(
                node, [self._select_element(x) if x.type.rank else x for x in node.arguments]
            )
        if is_mutable and isinstance(node, Call) and is_reshape(node) and node.arguments[0].type.rank == 1:
            return self._compile_text("1.0 * x", x=self._select_element(node.arguments[0]))
        self.lengths.append(
            self._compile_text("rows(x)" if node.type.kind == "matrix" else "size(x)", x=node)
        )
        if is_mutable and isinstance(node, Call) and node.name in ("head", "segment"):
            first = Slice(node.arguments[1] if node.name == "segment" else None, None)
            node = build_index(node.span, node.arguments[0], [first])
        if isinstance(node, Index) and (is_mutable or not is_hoisted):
            for axis, index in enumerate(node.indexes):
                if is_single_index(index):
                    continue
                if not isinstance(index, Slice):
                    single = self._select_element(index)
                elif index.lower:
                    single = self._compile_text("first + i - 1", first=index.lower)
                else:
                    single = self.counter
                indexes = [*node.indexes[:axis], single, *node.indexes[axis + 1 :]]
                return build_index(node.span, node.base, indexes)
        # Evaluating a container for each event takes quadratic time, which only a simulation needs.
        is_product = isinstance(node, Call) and node.operator == "*"
        is_repeated = is_mutable and not is_product and self.compiler.block is not ProgramBlock.MODEL
        if is_hoisted and not is_repeated and not isinstance(node, Variable):
            node = self._hoist_container(node)
        return build_index(node.span, node, [self.counter])

    def _hoist_container(self, node: Expression) -> Expression:
        """Return a variable that has the value of `node` from before the loop."""
        kind, depth = node.type.kind, node.type.depth
        if depth and node.type.rank > 1:
            return node
        name = get_local_name(self.compiler.program, f"values{len(self.declarations) + 1}")
        sizes = "rows(x), cols(x)" if kind == "matrix" else "size(x)"
        declared = f"array[{sizes}] {kind}" if depth else f"{kind}[{sizes}]"
        self.declarations += self.compiler.compile_statements(
            f"{declared} {name} = x;", self.factor.span, {"x": node}
        )
        return Variable(node.span, name, node.type, data=False)
