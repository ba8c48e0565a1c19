"""A derived program that generates the log prior, as a total for each variable."""

from collections.abc import Sequence

from stanlite.analysis.expressions import build_call
from stanlite.analysis.factor_graph import Factor, FactorGraph, FactorKind
from stanlite.analysis.observations import find_likelihood, make_derivation_error
from stanlite.frontend.queries import get_declarations
from stanlite.frontend.syntax import Program, ProgramBlock, Statement, Variable
from stanlite.frontend.types import REAL
from stanlite.transforms.factor_code import FactorWriter
from stanlite.transforms.templates import TemplateCompiler, get_derived_name
from stanlite.transforms.updates import slice_updates

OTHER_TERMS = "other_terms"
"""The name of the total of the terms that belong to no single variable."""

_HINT = "write each prior in the model block as 'x ~ distribution(...)', where x is a variable"


def derive_log_prior(program: Program) -> Program:
    """Return a program that sums the factors outside the likelihood, with constants and without Jacobians.

    A density belongs to its variate, and any other term to its only parameter.
    """
    graph, compiler = FactorGraph(program), TemplateCompiler(program)
    observed = {id(factor.term) for factor in find_likelihood(graph)}
    factors = [x for x in graph.factors if id(x.term) not in observed and x.kind is not FactorKind.JACOBIAN]
    declarations = get_declarations((*program.parameters, *program.transformed_parameters))
    types = {node.name: node.declared for node in declarations}
    results: dict[str, Sequence[Statement]] = {}

    def write_update(factor: Factor) -> Sequence[Statement]:
        is_declared = factor.element is not None and factor.variable in types
        if factor.kind is FactorKind.CALL or (factor.truncation and not is_declared):
            raise make_derivation_error("this term of the prior cannot be isolated", factor.span, _HINT)
        names = {factor.variable} if is_declared else graph.dataflow.find_parameters(factor.term)
        name = get_derived_name(program, min(names) if len(names) == 1 else OTHER_TERMS)
        results[name] = compiler.compile_statements(f"real {name} = 0;", factor.span, {})
        result = Variable(factor.span, name, REAL)
        if factor.truncation:
            writer = FactorWriter(compiler, factor, types[factor.variable], result)
            text = writer.write_total(lambda _: writer.write_log_density(), {})
            return compiler.compile_statements(text, factor.span, writer.placeholders)
        term = build_call("minus", factor.term) if factor.is_negated else factor.term
        text = "result += sum(term);" if term.type.rank else "result += term;"
        return compiler.compile_statements(text, factor.span, {"result": result, "term": term})

    body = slice_updates(program, factors, write_update)
    blocks = (ProgramBlock.FUNCTIONS, ProgramBlock.GENERATED_QUANTITIES)
    return program._replace(
        blocks=dict.fromkeys(blocks, program.blocks[ProgramBlock.MODEL]) | dict(program.blocks),
        functions=(*program.functions, *compiler.functions),
        generated_quantities=(*(node for nodes in results.values() for node in nodes), *body),
    )
