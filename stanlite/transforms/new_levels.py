"""A derived program that draws the elements of parameters that are NaN, each from its own distribution.

It makes one pass over the model's statements. An element whose distribution reads a NaN stays NaN, and is
drawn by a later pass.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import partial

from stanlite.analysis.expressions import map_tree
from stanlite.analysis.factor_graph import Factor, FactorGraph
from stanlite.analysis.observations import make_derivation_error
from stanlite.analysis.slicing import rewrite_statements
from stanlite.frontend.syntax import Declaration, Program, ProgramBlock, SizedType, Statement, Variable
from stanlite.frontend.types import REAL
from stanlite.transforms.event_loops import expand_events
from stanlite.transforms.factor_code import MAX_REJECTIONS, FactorWriter, get_axis_sizes
from stanlite.transforms.prior import remove_factors
from stanlite.transforms.prior_mass import remove_declared_constraints
from stanlite.transforms.templates import TemplateCompiler, get_derived_name, get_local_name
from stanlite.transforms.updates import slice_updates

HINT = "draw the new values in generated quantities; or fit again with the new rows' outcomes missing"
LOG_DENSITY = "log_density_"
"""The result that sums the log densities of the elements that a pass has drawn."""
GIVEN_LOG_DENSITY = "given_log_density_"
"""The result that sums the log densities of the elements that a pass was given."""


def _check_constraints(node: Declaration, factors: Sequence[Factor]) -> None:
    """Refuse the parameter `node` unless draws from its densities `factors` can satisfy its constraints."""
    declared, reason = node.declared, None
    domains = {x.distribution and x.distribution.arguments[0].domain for x in factors}
    if not factors:
        reason = "it has no distribution statement"
    elif declared.type.is_discrete or declared.members:
        reason = "it is not real-valued"
    elif declared.keyword != declared.type.kind and domains != {declared.keyword}:
        reason = f"the elements of a {declared.keyword} constrain each other"
    elif any(bound and bound.type.rank for bound in (declared.lower, declared.upper)):
        reason = "its bounds vary by element"
    if reason:
        raise make_derivation_error(
            f"new elements of '{node.name}' cannot be drawn: {reason}", node.span, HINT
        )


def _split_matrix(compiler: TemplateCompiler, factor: Factor, declared: SizedType) -> Iterator[Statement]:
    """Yield a loop over the rows for `factor`, which gives all the elements of a matrix one distribution."""
    row = get_local_name(compiler.program, "row")
    arguments = {f"argument{index}": node for index, node in enumerate(factor.arguments)}
    yield from compiler.compile_statements(
        f"for ({row} in 1:count) variate[{row}] ~ {factor.density.distribution}({', '.join(arguments)});",
        factor.span,
        {
            "count": get_axis_sizes(declared)[0],
            "variate": Variable(factor.span, factor.variable, declared.type, data=False),
            **arguments,
        },
    )


def _split_matrices(program: Program, types: dict[str, SizedType]) -> Program:
    """Return a model block in which no `to_vector(z) ~ ...` spans both axes of one of `types`."""
    compiler, loops = TemplateCompiler(program, ProgramBlock.MODEL), dict[int, list[Statement]]()
    factors = [
        factor
        for factor in FactorGraph(program).find_densities(types)
        if isinstance(factor.element, Variable)
        and (factor.element.type.rank, factor.outcome.type.rank) == (2, 1)
        if not (factor.truncation or any(factor.event_ranks) or any(factor.is_vectorized[1:]))
    ]
    for factor in factors:
        loops.setdefault(id(factor.statement), []).extend(
            _split_matrix(compiler, factor, types[factor.variable])
        )
    return remove_factors(program, factors, loops)


def _write_draw(compiler: TemplateCompiler, declared: SizedType, factor: Factor) -> Sequence[Statement]:
    """Return the statements that draw the one event of `factor`, within the `declared` bounds."""
    program, span = compiler.program, factor.span
    result = Variable(span, get_derived_name(program, factor.variable), declared.type)
    writer = FactorWriter(compiler, factor, declared, result)
    draw, log_density = writer.write_replicates(), writer.write_log_density()
    count, total = get_local_name(program, "attempts"), get_local_name(program, "total")
    given_total = get_local_name(program, "given_total")
    placeholders = writer.placeholders | {
        local: Variable(span, get_derived_name(program, name), REAL)
        for local, name in ((total, LOG_DENSITY), (given_total, GIVEN_LOG_DENSITY))
    }
    nan_tests = {
        name: f"is_nan({f'sum({name})' if node.type.rank else name})"
        for name, node in writer.inputs.items()
        if not node.type.is_discrete
    }
    is_undrawn = nan_tests.pop("outcome")
    violations = ["0"]
    minimum, maximum = (f"{x}(outcome)" if factor.outcome.type.rank else "outcome" for x in ("min", "max"))
    for name, bound, test in (
        ("least", declared.lower, f"{minimum} <"),
        ("most", declared.upper, f"{maximum} >"),
    ):
        if bound:
            placeholders[name] = bound
            violations.append(f"{test} {name}")
    text = f"""if (!({" || ".join(["0", *nan_tests.values()])})) {{ if ({is_undrawn}) {{
        int {count} = 1; {draw}
        while ({" || ".join(violations)}) {{
            if ({count} == {MAX_REJECTIONS}) reject("none of ", {count}, " draws fell inside the bounds");
            {draw} {count} += 1; }}
        {total} += {log_density}; }} else {given_total} += {log_density}; }}"""
    return compiler.compile_statements(text, span, placeholders)


def _remove_constraints(node: Statement) -> list[Statement]:
    if isinstance(node, Declaration):
        return [node._replace(declared=remove_declared_constraints(node.declared))]
    return [node]


def derive_new_elements(program: Program, names: Collection[str]) -> Program:
    """Return a program that generates a copy of each of the parameters `names`, with NaN elements drawn."""
    nodes = {node.name: node for node in program.parameters if node.name in names}
    types = {name: node.declared for name, node in nodes.items()}
    program = _split_matrices(program, types)
    # Transformed parameters become local, so that they are computed from the copies.
    program = program._replace(
        transformed_parameters=(),
        model=(*rewrite_statements(program.transformed_parameters, _remove_constraints), *program.model),
    )
    graph, compiler = FactorGraph(program), TemplateCompiler(program)
    for name, node in nodes.items():
        _check_constraints(node, graph.find_densities([name]))

    def write_draws(factor: Factor) -> list[Statement]:
        return expand_events(compiler, factor, partial(_write_draw, compiler, types[factor.variable]), names)

    def use_copy(node: object) -> Variable | None:
        if isinstance(node, Variable) and node.name in names:
            return node._replace(name=get_derived_name(program, node.name))
        return None

    body = map_tree(tuple(slice_updates(program, graph.find_densities(names), write_draws)), use_copy)
    copies = [
        Declaration(
            node.span,
            get_derived_name(program, name),
            remove_declared_constraints(node.declared),
            Variable(node.span, name, node.declared.type),
        )
        for name, node in nodes.items()
    ]
    span = program.blocks[ProgramBlock.MODEL]
    text = "".join(f"real {get_derived_name(program, x)} = 0;" for x in (LOG_DENSITY, GIVEN_LOG_DENSITY))
    totals = compiler.compile_statements(text, span, {})
    blocks = (ProgramBlock.FUNCTIONS, ProgramBlock.GENERATED_QUANTITIES)
    return program._replace(
        blocks=dict.fromkeys(blocks, span) | dict(program.blocks),
        functions=(*program.functions, *compiler.functions),
        parameters=tuple(
            node._replace(declared=remove_declared_constraints(node.declared)) if node.name in names else node
            for node in program.parameters
        ),
        model=(),
        generated_quantities=(*copies, *totals, *body),
    )
