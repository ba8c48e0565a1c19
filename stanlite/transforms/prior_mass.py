"""Derived programs for normalizing a prior: its density, and the mass that each factor has within bounds."""

import math
from collections.abc import Collection, Iterable, Sequence

from stanlite.analysis.expressions import build_call, map_tree
from stanlite.analysis.factor_graph import Factor, FactorGraph
from stanlite.analysis.slicing import compute_backward_slice
from stanlite.errors import EvidenceError, Span
from stanlite.frontend.queries import get_declarations
from stanlite.frontend.syntax import (
    Block,
    Call,
    Declaration,
    Expression,
    FunctionName,
    Increment,
    Literal,
    Program,
    ProgramBlock,
    SizedType,
    Statement,
    Tilde,
    Variable,
    walk_tree,
)
from stanlite.frontend.types import REAL
from stanlite.library import OVERLOADS
from stanlite.library.distributions.distribution import Distribution, SupportBound
from stanlite.transforms.factor_code import FactorWriter
from stanlite.transforms.templates import TemplateCompiler, get_derived_name

Updates = dict[int, list[Statement]]
"""The statements to insert before a statement, by its id."""

_INFINITIES = {-math.inf: "negative_infinity()", math.inf: "positive_infinity()"}


def remove_declared_constraints(declared: SizedType) -> SizedType:
    return declared._replace(keyword=declared.type.kind, lower=None, upper=None, offset=None, multiplier=None)


def derive_density(program: Program, factors: Iterable[Factor]) -> Program:
    """Return `program` with only `factors` in its target."""
    updates: Updates = {}
    for factor in factors:
        is_tilde = isinstance(factor.statement, Tilde)
        update = factor.statement if is_tilde else Increment(factor.span, "target", _get_signed_term(factor))
        updates.setdefault(id(factor.statement), []).append(update)
    return _replace_blocks(program, ProgramBlock.MODEL, _slice_updates(program, updates))


def derive_integer_prior(program: Program) -> Program:
    """Return `program` with only the distribution statements of its integer parameters in its target."""
    names = {node.name for node in program.integer_parameters}
    return derive_density(program, FactorGraph(program).find_densities(names))


def derive_constrained_integer_prior(program: Program) -> Program:
    """Return the result of `derive_integer_prior` with the bounded transformed parameters of `program`."""
    checks = derive_constraint_checks(program)
    statements = checks.transformed_parameters if checks else ()
    return derive_integer_prior(program)._replace(transformed_parameters=statements)


def derive_marginal(program: Program, factors: Iterable[Factor], names: Collection[str]) -> Program:
    """Return the result of `derive_density` with only the parameters in `names`.

    Any other parameter becomes an unset local variable, since `factors` may read its size.
    """
    derived = derive_density(program, factors)
    kept = [
        node._replace(declared=node.declared._replace(offset=None, multiplier=None))
        for node in program.parameters
        if node.name in names
    ]
    others = [_make_local(node) for node in program.parameters if node.name not in names]
    return derived._replace(parameters=tuple(kept), model=(*others, *derived.model))


def derive_constraint_checks(program: Program) -> Program | None:
    """Return `program` with only its bounded transformed parameters, or None if there is none.

    Results of solvers are omitted: they are expensive, and their bounds only guard against numerical error.
    """
    statements = program.transformed_parameters
    names = {
        node.name
        for node in get_declarations(statements)
        if (node.declared.lower or node.declared.upper or "ordered" in node.declared.keyword)
        and not any(
            isinstance(child, FunctionName)
            for child in walk_tree(compute_backward_slice(statements, {node.name})[0])
        )
    }
    if not names:
        return None
    kept = compute_backward_slice(statements, names)[0]
    return program._replace(transformed_parameters=kept, model=(), generated_quantities=())


def derive_totals(
    program: Program, densities: Sequence[Factor], terms: Sequence[Factor]
) -> tuple[Program, list[str]]:
    """Return a program that generates a total for each of `densities` and `terms`, and the totals' names.

    The total of a univariate density is the log of its mass within the declared bounds of its parameter, or
    NaN if that has no closed form. The total of a term is its contribution to the target.
    """
    compiler, updates = TemplateCompiler(program), Updates()
    declarations: list[Statement] = []
    types = {node.name: node.declared for node in program.parameters}
    names = [get_derived_name(program, f"total{index}_") for index in range(len(densities) + len(terms))]
    for index, (name, factor) in enumerate(zip(names, (*densities, *terms))):
        result = Variable(factor.span, name, REAL)
        declarations += compiler.compile_statements(f"real {name} = 0;", factor.span, {})
        if index < len(densities):
            writer = FactorWriter(compiler, factor, types[factor.variable], result)
            text, placeholders = _write_log_mass(writer), writer.placeholders
        else:
            text = "result += sum(term);" if factor.term.type.rank else "result += term;"
            placeholders = {"result": result, "term": _get_signed_term(factor)}
            if factor.term.type.depth and factor.term.type.rank > 1:
                continue  # `sum` takes no nested array, and no normalizer is one
        statements = compiler.compile_statements(text, factor.span, placeholders)
        updates.setdefault(id(factor.statement), []).extend(statements)
    body = (*declarations, Block(_get_start(program), _slice_updates(program, updates)))
    derived = _replace_blocks(program, ProgramBlock.GENERATED_QUANTITIES, body)
    return derived._replace(functions=(*program.functions, *compiler.functions)), names


def _get_start(program: Program) -> Span:
    return Span(program.sources[0], 0, 0)


def _get_signed_term(factor: Factor) -> Expression:
    return build_call("minus", factor.term) if factor.is_negated else factor.term


def _make_local(node: Statement) -> Statement:
    is_declaration = isinstance(node, Declaration) and not node.declared.members
    return node._replace(declared=remove_declared_constraints(node.declared)) if is_declaration else node  # type: ignore


def _slice_updates(program: Program, updates: Updates) -> tuple[Statement, ...]:
    """Return `updates` with the statements that they depend on. Transformed parameters become local."""
    statements = (*program.transformed_parameters, *program.model)
    kept = compute_backward_slice(statements, set(), lambda node: updates.get(id(node), ()))[0]
    for node in walk_tree(kept):
        if isinstance(node, Call) and node.kind.increments_target:
            raise EvidenceError("the prior depends on a function that changes the target", node.span)
    return tuple(map(_make_local, kept))


def _replace_blocks(program: Program, block: ProgramBlock, body: tuple[Statement, ...]) -> Program:
    """Return `program` with `body` as `block`, and with no other statement after its parameters."""
    blocks = dict.fromkeys((ProgramBlock.FUNCTIONS, block), _get_start(program)) | dict(program.blocks)
    return program._replace(
        blocks=blocks,
        transformed_parameters=(),
        model=body if block is ProgramBlock.MODEL else (),
        generated_quantities=() if block is ProgramBlock.MODEL else body,
    )


def _write_log_mass(writer: FactorWriter) -> str:
    """Return a statement that adds the log mass of each event of the writer's factor to `result`."""
    factor, declared = writer.factor, writer.declared
    assert factor.distribution is not None
    function = _define_log_mass(writer.compiler, factor.distribution, len(factor.arguments), factor.span)
    lower = Literal(factor.span, 0.0, REAL) if declared.keyword == "positive_ordered" else declared.lower
    bounds = {"declared_lower": lower, "declared_upper": declared.upper}
    inputs = {name: _select_bound(factor, bound) for name, bound in bounds.items() if bound}

    def write_value(texts: list[str]) -> str:
        known = dict(zip(inputs, texts)) | {name: name for name in writer.inputs if name not in inputs}
        lower, upper, first, last = (
            known.get(name, default)
            for name, default in zip([*bounds, "lower_bound", "upper_bound"], [*_INFINITIES.values()] * 2)
        )
        arguments = "".join(f", {name}" for name in writer.event[1:])
        value = f"{function}(fmax({lower}, {first}), fmin({upper}, {last}){arguments})"
        return f"{value} - {function}({first}, {last}{arguments})" if factor.truncation else value

    return writer.write_total(write_value, inputs)


def _select_bound(factor: Factor, bound: Expression) -> Expression:
    """Return the elements of `bound` that apply to the outcome of `factor`."""
    if not bound.type.rank:
        return bound
    return map_tree(
        factor.outcome,
        lambda node: bound if isinstance(node, Variable) and node.name == factor.variable else None,
    )


def _define_log_mass(compiler: TemplateCompiler, distribution: Distribution, count: int, span: Span) -> str:
    """Define the log mass of `distribution`, with `count` arguments, on an interval. Return its name."""
    name = get_derived_name(compiler.program, f"{distribution.name}_mass")
    if any(function.header.name == name for function in compiler.functions):
        return name
    arguments = [f"argument{index}" for index in range(1, count + 1)]

    def write_limit(limit: SupportBound) -> str:
        if isinstance(limit, str):
            return arguments[distribution.get_argument_index(limit) - 1]
        assert isinstance(limit, float)
        return _INFINITIES.get(limit, repr(limit))

    def write_call(suffix: str, value: str) -> str:
        if f"{distribution.name}_{suffix}" not in OVERLOADS:
            return "not_a_number()"
        return f"{distribution.name}_{suffix}({value}{' | ' if arguments else ''}{', '.join(arguments)})"

    minimum, maximum = map(write_limit, distribution.support)
    # The call for `log_cdf` also rejects invalid arguments. Its value selects the tail without cancellation.
    body = f"""
        real left = fmax(first, {minimum});
        real right = fmin(last, {maximum});
        if (left >= right) return negative_infinity();
        real inner = left > {minimum} ? left : fmin(right, is_inf(left) ? 0 : left + 1);
        real log_cdf = {write_call("lcdf", "inner")};
        if (left == {minimum}) return right == {maximum} ? 0 : {write_call("lcdf", "right")};
        if (right == {maximum}) return {write_call("lccdf", "left")};
        if (log_cdf < -log(2)) return log_diff_exp({write_call("lcdf", "right")}, log_cdf);
        return log_diff_exp({write_call("lccdf", "left")}, {write_call("lccdf", "right")});"""
    if distribution.name == "von_mises":  # the density is periodic, so its mass on the real line is infinite
        body = """if (is_inf(last - first)) return positive_infinity();
            return abs(last - first - 2 * pi()) < 1e-6 ? 0 : not_a_number();"""
    parameters = ", ".join(f"real {item}" for item in ("first", "last", *arguments))
    compiler.define_function(f"real {name}({parameters}) {{ {body} }}", span)
    return name
