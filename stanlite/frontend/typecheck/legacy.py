"""Rewrites the functions and statements that Stan has removed into current syntax."""

from stanlite.errors import CompileError
from stanlite.frontend.ast_builders import BINARY
from stanlite.frontend.function_kinds import FunctionKind, get_function_kind
from stanlite.frontend.signatures import OverloadTable
from stanlite.frontend.syntax import (
    Assign,
    Call,
    Conditional,
    Evaluate,
    Expression,
    Function,
    Increment,
    Literal,
    Program,
    Statement,
    Target,
    Tilde,
    Variable,
    walk_tree,
)
from stanlite.frontend.typecheck.calls import resolve_call
from stanlite.frontend.typecheck.recent_functions import is_new_function
from stanlite.frontend.typecheck.scope import Scope
from stanlite.frontend.types import INT, REAL

_RENAMED = {
    "cov_exp_quad": "gp_exp_quad_cov",
    "multiply_log": "lmultiply",
    "binomial_coefficient_log": "lchoose",
    "fabs": "abs",
}
_SUFFIXES = (("_cdf_log", "_lcdf"), ("_ccdf_log", "_lccdf"), ("_log", "_lpdf"), ("_log", "_lpmf"))


def make_literal(value: float, neighbor: Expression) -> Literal:
    """Return a checked literal that is not in the source, with an empty span at the start of `neighbor`."""
    return Literal(
        neighbor.span._replace(end=neighbor.span.start), value, INT if isinstance(value, int) else REAL
    )


def make_operation(operator: str, left: Expression, right: Expression, scope: Scope) -> Call:
    """Return a checked binary operation that is not in the source."""
    span = left.span if left.span.end > left.span.start else right.span
    return resolve_call(Call(span, BINARY[operator], (left, right), operator), scope)


def modernize_expression(call: Call, scope: Scope) -> Expression:
    """Rewrite an unchecked call of `get_lp` or `if_else`, which are no longer calls."""
    if scope.is_function(call.name) or call.bar:
        return call
    match call.name, call.arguments:
        case "get_lp", ():
            scope.record_old_syntax("'get_lp'", call.span)
            return Target(call.span)
        case "if_else", (condition, then, otherwise):
            scope.record_old_syntax("'if_else'", call.span)
            return Conditional(call.span, condition, then, otherwise)
    return call


def modernize_call(call: Call, scope: Scope) -> Call:
    """Rename a call whose arguments are checked."""
    if call.kind is FunctionKind.CDF and not call.bar and len(call.arguments) > 1:
        scope.record_old_syntax("'_cdf' functions without '|'", call.span)
        return call._replace(bar=True)
    if scope.is_function(call.name):
        return call
    if call.name in _RENAMED:
        scope.record_old_syntax(f"'{call.name}'", call.span)
        if call.name == "fabs" and len(call.arguments) == 1 and call.arguments[0].type.kind == "int":
            (value,) = call.arguments  # the result must be real, and arrays cannot be multiplied by 1.0
            if value.type.depth:
                return call._replace(name="hypot", arguments=(value, make_literal(0, call)))
            call = call._replace(arguments=(convert_to_real(value, scope),))
        return call._replace(name=_RENAMED[call.name])
    if call.kind is FunctionKind.JACOBIAN and scope.is_function(call.name + "_"):
        scope.record_old_syntax("the suffix '_jacobian'", call.span)
        return call._replace(name=call.name + "_")
    for old_suffix, new_suffix in _SUFFIXES:
        if call.name.endswith(old_suffix) and scope.is_function(
            name := call.name.removesuffix(old_suffix) + new_suffix
        ):
            scope.record_old_syntax(f"the suffix '{old_suffix}'", call.span)
            return call._replace(name=name, bar=True)
    return call


def convert_to_real(value: Expression, scope: Scope) -> Expression:
    """Convert an int `value` to real by multiplication, which unlike `Promote` survives formatting."""
    return make_operation("*", make_literal(1.0, value), value, scope) if value.type == INT else value


def modernize_statement(statement: Statement, scope: Scope) -> Statement:
    """Rewrite `increment_log_prob` and assignments to `lp__` as `target +=`."""
    match statement:
        case Evaluate(span, Call(name="increment_log_prob" as name, arguments=(value,))):
            if not scope.is_function(name):
                scope.record_old_syntax("'increment_log_prob'", span)
                return Increment(span, "target", value)
        case Assign(span, Variable(name="lp__") as total, value, operator):
            scope.record_old_syntax("'lp__'", span)
            value = Call(span, BINARY[operator], (total, value), operator) if operator else value
            return Increment(span, "target", _extract_lp_increment(value))
    return statement


def _extract_lp_increment(value: Expression) -> Expression:
    """Return `value`, of the form `lp__ + a - b`, without its first term."""
    terms = []
    while isinstance(value, Call) and value.operator in ("+", "-") and len(value.arguments) == 2:
        terms.append(value)
        value = value.arguments[0]
    if not (terms and isinstance(value, Variable) and value.name == "lp__"):
        raise CompileError("'lp__' can only be added to", value.span, "write 'target += ...;'")
    first = terms.pop()
    value = first.arguments[1]
    value = Call(value.span, "minus", (value,), "-") if first.operator == "-" else value
    for term in reversed(terms):
        value = term._replace(arguments=(value, term.arguments[1]))
    return value


def modernize_functions(program: Program, scope: Scope) -> tuple[Function, ...]:
    """Return the user's functions, renamed where the meaning of a suffix has changed."""
    functions = _modernize_densities(program, scope.program.library)
    for original, function in zip(program.functions, functions):
        if original.header.name != function.header.name:
            scope.record_old_syntax("the suffix '_log'", original.header.span)
    ordinary = _find_ordinary_jacobians(program) - scope.program.library.keys()
    return tuple(
        definition._replace(header=definition.header._replace(name=definition.header.name + "_"))
        if definition.header.name in ordinary
        else definition
        for definition in functions
    )


def _find_ordinary_jacobians(program: Program) -> set[str]:
    """Return each `foo_jacobian` called as an ordinary function, if `program` has no `jacobian +=`."""
    names = {function.header.name for function in program.functions}
    suffixed = {
        name for name in names if get_function_kind(name) is FunctionKind.JACOBIAN and name + "_" not in names
    }
    if not suffixed or any(
        isinstance(node, Assign) and node.operator == "+" and getattr(node.target, "name", "") == "jacobian"
        for node in walk_tree(program)
    ):
        return set()
    others = tuple(function for function in program.functions if function.header.name not in suffixed)
    other_nodes = (others, program.transformed_data, program.model, program.generated_quantities)
    return (
        suffixed if any(isinstance(n, Call) and n.name in suffixed for n in walk_tree(other_nodes)) else set()
    )


def _modernize_densities(program: Program, library: OverloadTable) -> tuple[Function, ...]:
    """Rename each user's `foo_log`, `foo_cdf_log` and `foo_ccdf_log` that a `~ foo(...)` relies on."""
    names = {function.header.name for function in program.functions}
    if not any(name.endswith("_log") for name in names):
        return program.functions
    tildes = [node for node in walk_tree((program.functions, program.model)) if isinstance(node, Tilde)]

    def rename_density(function: Function) -> Function:
        header = function.header
        is_discrete = any(parameter.type.is_discrete for parameter in header.parameters[:1])
        for old_suffix, new_suffix in (*_SUFFIXES[:2], _SUFFIXES[2 + is_discrete]):
            stem = header.name.removesuffix(old_suffix)
            conflicts = [
                stem + suffix for suffix in (("_lpdf", "_lpmf") if old_suffix == "_log" else (new_suffix,))
            ]
            is_needed = any(t.density.name == stem and (old_suffix == "_log" or t.truncation) for t in tildes)
            has_conflict = any(r in names or (r in library and not is_new_function(r)) for r in conflicts)
            if stem != header.name and is_needed and not has_conflict:
                return function._replace(header=header._replace(name=stem + new_suffix))
        return function

    return tuple(map(rename_density, program.functions))
