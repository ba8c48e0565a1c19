"""Overload resolution for calls and operators, and the restrictions on where a function may be called."""

import re

from stanlite.errors import CompileError, Span
from stanlite.frontend.function_kinds import (
    FunctionKind,
    get_function_kind,
    get_normalized_name,
)
from stanlite.frontend.hints import describe_closest_signatures, suggest_name
from stanlite.frontend.signatures import (
    Argument,
    FunctionSignature,
    Match,
    Overload,
    find_matches,
    find_mismatched_arguments,
    parse_pattern,
)
from stanlite.frontend.syntax import Call, Collection, Expression, FunctionName, ProgramBlock, Promote
from stanlite.frontend.typecheck.recent_functions import is_new_function, is_redefinable
from stanlite.frontend.typecheck.scope import Scope
from stanlite.frontend.types import VECTOR, Type

NORMALIZED_DENSITY_KINDS = (FunctionKind.LPDF, FunctionKind.LPMF)
# The blocks that may call each kind of function with side effects.
CALLER_BLOCKS = {
    FunctionKind.RNG: (ProgramBlock.TRANSFORMED_DATA, ProgramBlock.GENERATED_QUANTITIES),
    FunctionKind.LP: (ProgramBlock.TRANSFORMED_PARAMETERS, ProgramBlock.MODEL),
    FunctionKind.JACOBIAN: (ProgramBlock.TRANSFORMED_PARAMETERS,),
}
OPERATOR_ONLY = ("int_divide",)  # in the library's table, but not a function of Stan
_LEGACY_SOLVERS = re.compile(r"integrate_ode\w*|integrate_1d|algebra_solver\w*|map_rect")


def promote_value(value: Expression, expected: Type) -> Expression:
    return value if value.type == expected else Promote(value.span, value, expected, value.data)


def resolve_call(call: Call, scope: Scope) -> Call:
    """Resolve the overload of `call`, whose arguments are already checked, and promote them."""
    arguments = tuple(_describe_argument(argument, scope) for argument in call.arguments)
    if call.operator == "/" and arguments[1].type.rank == 2 and arguments[0].type.rank > 0:
        call = call._replace(name="mdivide_right")
    best = _find_best_matches(call, arguments, scope) or _find_legacy_matches(call, scope)
    if not best:
        raise _make_mismatch_error(call, arguments, scope)
    callee, best_match = best[0]
    competing = [
        pair
        for pair in best
        if isinstance(callee, FunctionSignature) or pair[1].functions != best_match.functions
    ]
    if any(pair != best[0] for pair in competing):
        headers = [
            h
            for overload, match in best
            for h in (overload, *match.functions)
            if isinstance(h, FunctionSignature)
        ]
        listed = "".join(f"\n  {header.name}: {header.pattern}" for header in dict.fromkeys(headers))
        hint = f"convert an argument, or add an overload for these types; equally good are{listed}"
        raise CompileError(f"the call of '{call.name}' is ambiguous", call.span, hint)
    if isinstance(callee, Overload) and call.distribution == "normal_id_glm" and arguments[1].type == VECTOR:
        outcome, predictor, *rest = call.arguments
        return resolve_call(
            call._replace(arguments=(outcome, _convert_to_column(predictor, scope), *rest)), scope
        )
    functions = iter(best_match.functions)
    promoted = tuple(
        argument._replace(callee=next(functions), type=expected)
        if isinstance(argument, FunctionName)
        else promote_value(argument, expected)
        for argument, expected in zip(call.arguments, best_match.parameters)
    )
    data = (best_match.result.is_discrete and not call.operator) or all(
        argument.data for argument in arguments
    )
    return call._replace(arguments=promoted, callee=callee, type=best_match.result, data=data)


def _convert_to_column(vector: Expression, scope: Scope) -> Call:
    """Return the library's `to_matrix(vector)`, so that later passes see one row for each observation."""
    library_scope = scope._replace(program=scope.program._replace(functions={}, resolved={}))
    return resolve_call(Call(vector.span, "to_matrix", (vector,)), library_scope)


def _find_legacy_matches(call: Call, scope: Scope) -> list[tuple[Overload | FunctionSignature, Match]]:
    """Match as stanc2 did, for which all variables in a function body were data.

    These library functions differentiate with respect to `x_r` too. A callback that declares a real
    parameter `data` may not, so it is excluded.
    """
    if scope.function is None or not _LEGACY_SOLVERS.fullmatch(call.name):
        return []
    arguments = tuple(_describe_argument(_mark_as_data(argument), scope) for argument in call.arguments)
    return [
        (callee, match)
        for callee, match in _find_best_matches(call, arguments, scope)
        if not isinstance(callee, FunctionSignature)
        and not any(p.data and not p.type.is_discrete for f in match.functions for p in f.parameters)
    ]


def can_resolve_call(call: Call, scope: Scope) -> bool:
    return bool(
        _find_best_matches(
            call, tuple(_describe_argument(argument, scope) for argument in call.arguments), scope
        )
    )


def _describe_argument(value: Expression, scope: Scope) -> Argument:
    if isinstance(value, FunctionName):
        return Argument(value.type, functions=tuple(scope.program.functions[get_normalized_name(value.name)]))
    if isinstance(value, Collection) and value.brackets == "()":
        return Argument(
            value.type, value.data, members=tuple([_describe_argument(i, scope) for i in value.items])
        )
    return Argument(value.type, value.data)


def _get_overloads(call: Call, scope: Scope) -> list[Overload | FunctionSignature]:
    """Return the overloads of `call.name`, user-defined ones first. Operators have only the library's."""
    library = scope.program.library.get(call.name, ())
    if call.operator:
        return list(library)
    user_overloads = scope.program.functions.get(get_normalized_name(call.name), [])
    return [*user_overloads, *(() if call.name in OPERATOR_ONLY else library)]


def _find_best_matches(
    call: Call, arguments: tuple[Argument, ...], scope: Scope
) -> list[tuple[Overload | FunctionSignature, Match]]:
    key = (call.name, bool(call.operator), arguments)
    if key not in scope.program.resolved:
        candidates = [
            (overload, match)
            for overload in _get_overloads(call, scope)
            for match in find_matches(overload.pattern, arguments)
        ]
        if is_new_function(call.name):
            candidates = _prefer_user_overloads(candidates)
        min_cost = min((match.cost for _, match in candidates), default=0)
        best = [pair for pair in candidates if pair[1].cost == min_cost]
        scope.program.resolved[key] = _prefer_user_overloads(best) if is_redefinable(call.name) else best
    return scope.program.resolved[key]


def _prefer_user_overloads(
    candidates: list[tuple[Overload | FunctionSignature, Match]],
) -> list[tuple[Overload | FunctionSignature, Match]]:
    return [pair for pair in candidates if isinstance(pair[0], FunctionSignature)] or candidates


def _make_mismatch_error(call: Call, arguments: tuple[Argument, ...], scope: Scope) -> CompileError:
    patterns = [overload.pattern for overload in _get_overloads(call, scope)]
    if not patterns:
        return _make_unknown_function_error(call, scope)
    if can_resolve_call(call._replace(arguments=tuple(map(_mark_as_data, call.arguments))), scope):
        invalid_argument = next(
            argument
            for index, argument in enumerate(call.arguments)
            if can_resolve_call(_mark_prefix_as_data(call, index), scope)
        )
        hint = "local variables count as parameters, as do a function's arguments unless declared 'data'"
        return CompileError(f"this argument of '{call.name}' must be data", invalid_argument.span, hint)
    types = [str(argument.type) for argument in arguments]
    hint = describe_closest_signatures(call.name, patterns, arguments)
    if call.operator:
        message = f"cannot apply {call.operator!r} to {' and '.join(types)}".replace("\\\\", "\\")
        return CompileError(message, call.span, _get_operator_hint(call, scope) or hint)
    span = _locate_mismatch(call, patterns, arguments)
    return CompileError(f"cannot call '{call.name}' with ({', '.join(types)})", span, hint)


def _mark_as_data(value: Expression) -> Expression:
    if isinstance(value, Collection):
        value = value._replace(items=tuple([_mark_as_data(item) for item in value.items]))
    return value._replace(data=True)


def _mark_prefix_as_data(call: Call, last_index: int) -> Call:
    return call._replace(
        arguments=(*map(_mark_as_data, call.arguments[: last_index + 1]), *call.arguments[last_index + 1 :])
    )


def _locate_mismatch(call: Call, patterns: list[str], arguments: tuple[Argument, ...]) -> Span:
    """Return the span of the first argument that every signature of this arity rejects, else of `call`."""
    signatures = [
        s for pattern in patterns for s in parse_pattern(pattern) if len(s.parameters) == len(arguments)
    ]
    mismatched = [set(find_mismatched_arguments(signature, arguments)) for signature in signatures]
    always_mismatched = set.intersection(*mismatched) if mismatched else set()
    return call.arguments[min(always_mismatched)].span if always_mismatched else call.span


def _get_operator_hint(call: Call, scope: Scope) -> str | None:
    if any(argument.type.depth for argument in call.arguments):
        return "arrays have no arithmetic: declare a vector, or convert with to_vector() or to_matrix()"
    if call.operator in ("*", "/") and can_resolve_call(call._replace(name="elt_multiply"), scope):
        return f"write '.{call.operator}' to work element by element, or transpose one side with '"
    return None


def _make_unknown_function_error(call: Call, scope: Scope) -> CompileError:
    if distribution := call.distribution:
        kinds = [kind for kind in FunctionKind if kind.is_probability or kind is FunctionKind.RNG]
        related_names = [name for kind in kinds if scope.is_function(name := distribution + kind.suffix)]
        if related_names:
            message = f"the distribution '{distribution}' has no '{call.kind.suffix}' function"
            return CompileError(message, call.span, f"it has {', '.join(related_names)}")
    hint = suggest_name(call.name, [*scope.program.functions, *scope.program.library])
    if any(scope.is_function(call.name + kind.suffix) for kind in NORMALIZED_DENSITY_KINDS):
        hint = (
            f"it is a distribution: write 'y ~ {call.name}(...);', or add a suffix such as '_lpdf' or '_rng'"
        )
    return CompileError(f"unknown function '{call.name}'", call.span, hint or "define it in 'functions'")


def check_call_site(call: Call, scope: Scope) -> None:
    """Enforce the restrictions that `call.kind` implies."""
    name, span, kind = call.name, call.span, call.kind
    if call.bar and not kind.is_probability:
        raise CompileError(f"'{name}' is not a probability function, so it takes no '|'", span, "write ','")
    if not call.bar and kind.is_probability:
        raise CompileError(f"'{name}' needs '|' after its first argument", span, f"write '{name}(y | ...)'")
    if scope.in_global_size and kind is FunctionKind.RNG:
        hint = "draw the size into a variable in 'transformed data'"
        raise CompileError("the size of a block's variable cannot be random", span, hint)
    if kind.has_side_effects:
        require_context(f"'{name}'", span, scope, CALLER_BLOCKS[kind], (kind,))
    else:
        check_unnormalized_use(name, span, scope)


def check_unnormalized_use(name: str, span: Span, scope: Scope) -> None:
    if get_function_kind(name).is_unnormalized:
        require_context(f"'{name}'", span, scope, (ProgramBlock.MODEL,), NORMALIZED_DENSITY_KINDS)


def require_context(
    description: str,
    span: Span,
    scope: Scope,
    blocks: tuple[ProgramBlock, ...],
    kinds: tuple[FunctionKind, ...],
) -> None:
    """Raise CompileError unless `scope` is in one of `blocks`, or in a function of one of `kinds`."""
    if scope.block not in blocks and not (scope.function and scope.function.kind in kinds):
        context = f"the function '{scope.function.name}'" if scope.function else f"the '{scope.block}' block"
        block_names = " or ".join(f"'{block}'" for block in blocks)
        suffixes = " or ".join(f"'{kind.suffix}'" for kind in kinds)
        hint = f"it belongs in {block_names}, or in a function whose name ends in {suffixes}"
        raise CompileError(f"{description} is not allowed in {context}", span, hint)
