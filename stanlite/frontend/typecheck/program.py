"""Type checking of whole programs and of the functions that they define."""

from collections.abc import Collection
from typing import Any

from stanlite.errors import CompileError, Span
from stanlite.frontend.function_kinds import (
    FunctionKind,
)
from stanlite.frontend.signatures import Argument, FunctionSignature, OverloadTable, match_pattern
from stanlite.frontend.syntax import (
    STATEMENT_BLOCKS,
    Block,
    Call,
    CompileWarning,
    For,
    ForEach,
    Function,
    FunctionName,
    If,
    Jump,
    Literal,
    Print,
    Program,
    ProgramBlock,
    Return,
    Statement,
    While,
    walk_tree,
)
from stanlite.frontend.typecheck import legacy
from stanlite.frontend.typecheck.calls import OPERATOR_ONLY
from stanlite.frontend.typecheck.recent_functions import is_redefinable
from stanlite.frontend.typecheck.scope import Binding, ProgramContext, Scope
from stanlite.frontend.typecheck.statements import check_block, check_statements
from stanlite.frontend.types import REAL, VOID
from stanlite.utils.recursion import raise_recursion_limit

_MAX_LISTED_FORMS = 3


def check_program(program: Program, library: OverloadTable, external: Collection[str] = ()) -> Program:
    """Return the type-checked form of `program`. The `external` functions are declared with no body."""
    context = ProgramContext(library, {}, {}, set(), list(program.old_syntax))
    variables: dict[str, Binding] = {}
    blocks: dict[str, Any] = {}
    with raise_recursion_limit():
        blocks["functions"] = _check_functions(program, Scope(context, ProgramBlock.FUNCTIONS, {}), external)
        for block in STATEMENT_BLOCKS:
            scope = Scope(context, block, variables.copy() if block is ProgramBlock.MODEL else variables)
            blocks[block.field] = check_statements(program.get_statements(block), scope)
    _check_laplace_likelihoods(blocks["functions"], tuple(blocks.values()))
    old_syntax = sorted(
        context.old_syntax,
        key=lambda warning: (program.sources.index(warning.span.source), warning.span.start),
    )
    notices = _summarize_old_syntax(old_syntax) + [
        CompileWarning(f"the parameter '{parameter.name}' is never used", parameter.span)
        for parameter in program.parameters
        if parameter.name not in context.used
    ]
    if not program.blocks:
        notices.append(CompileWarning("the program is empty", Span(program.sources[0], 0, 0)))
    return program._replace(old_syntax=tuple(old_syntax), notices=tuple(notices), **blocks)


def _check_laplace_likelihoods(functions: tuple[Function, ...], blocks: object) -> None:
    """As in Stan, the likelihood of an embedded Laplace approximation may not reach a solver."""
    bodies = {function.header: function.body for function in functions}
    for call in walk_tree(blocks) if functions else ():
        if not (isinstance(call, Call) and call.name.startswith("laplace_") and call.arguments):
            continue
        likelihood = call.arguments[0]
        reachable = [likelihood.callee] if isinstance(likelihood, FunctionName) else []
        for header in reachable:
            for node in walk_tree(bodies.get(header)):
                if isinstance(node, Call) and isinstance(node.callee, FunctionSignature):
                    if node.callee not in reachable:
                        reachable.append(node.callee)
                elif isinstance(node, Call) and any(isinstance(a, FunctionName) for a in node.arguments):
                    message = f"the likelihood of an embedded Laplace approximation cannot call '{node.name}'"
                    raise CompileError(message, likelihood.span)


def _summarize_old_syntax(uses: list[CompileWarning]) -> list[CompileWarning]:
    forms = list(dict.fromkeys(use.message for use in uses))
    listed = ", ".join([*forms[:_MAX_LISTED_FORMS], "..."] if len(forms) > _MAX_LISTED_FORMS else forms)
    message = f"old Stan syntax ({listed}) runs as it is; 'stanlite format' brings it up to date"
    return [CompileWarning(message, uses[0].span)] if uses else []


def _check_functions(program: Program, scope: Scope, external: Collection[str]) -> tuple[Function, ...]:
    """Register all headers before checking any body, since a function may call a later one."""
    functions = legacy.modernize_functions(program, scope)
    definitions = [function for function in functions if function.body or function.header.name in external]
    for function in definitions:
        _check_header(function.header, scope)
        scope.program.functions.setdefault(function.header.name, []).append(function.header)
    declared = set()
    for _, header, body in functions:
        if body is None:
            _make_function_scope(header, scope)
            if not any(
                overload.pattern == header.pattern
                for overload in scope.program.functions.get(header.name, ())
            ):
                hint = "define it with the same result, argument types and 'data' qualifiers"
                hint += "; or give it in Python, as Model(..., functions={name: function})"
                raise CompileError(f"'{header.name}' is declared but never defined", header.span, hint)
            if (header.name, header.pattern) in declared:
                raise CompileError(
                    f"'{header.name}' is declared twice", header.span, "remove this declaration"
                )
        declared.add((header.name, header.pattern))
    return tuple(
        [
            check_function_definition(function, scope) if function.body else function
            for function in definitions
        ]
    )


def _check_header(header: FunctionSignature, scope: Scope) -> None:
    name, span = header.name, header.span
    scope.check_name(name, span)
    types = [parameter.type for parameter in header.parameters]
    for other in scope.program.functions.get(name, ()):
        if [parameter.type for parameter in other.parameters] == types:
            hint = f"the other is at {other.span!r}; overloads must differ in the types of their arguments"
            raise CompileError(f"'{name}' is already defined for these arguments", span, hint)
    for overload in (
        () if name in OPERATOR_ONLY or is_redefinable(name) else scope.program.library.get(name, ())
    ):
        # Stan's elementwise functions have separate int signatures, whereas the library promotes ints.
        as_real = "each real" in overload.pattern
        arguments = [Argument(t.with_scalar("real") if as_real and t.kind == "int" else t) for t in types]
        library_match = match_pattern(overload.pattern, arguments)
        if "..." in overload.pattern or (library_match and library_match.cost == 0):
            hint = "rename this function, or remove it and use Stan's"
            raise CompileError(f"Stan already has the function '{name}'", span, hint)
    if header.kind.is_probability and header.result != REAL:
        raise CompileError(f"the probability function '{name}' must return real", span, "change the result")
    if header.kind is FunctionKind.LPDF and (not types or types[0].is_discrete):
        hint = "the name of a density over integers ends in '_lpmf'"
        raise CompileError(f"the first argument of '{name}' must hold reals", span, hint)
    if header.kind is FunctionKind.LPMF and not (types and types[0].is_discrete):
        hint = "the name of a density over reals ends in '_lpdf'"
        raise CompileError(f"the first argument of '{name}' must hold integers", span, hint)


def _make_function_scope(header: FunctionSignature, outer: Scope) -> Scope:
    scope = outer._replace(variables={}, function=header)
    for span, name, declared, data, _ in header.parameters:
        scope.declare_variable(name, Binding(span, declared, data or declared.is_discrete, "argument"))
    return scope


def check_function_definition(function: Function, scope: Scope) -> Function:
    header = function.header
    assert function.body is not None
    body = check_block(function.body, _make_function_scope(header, scope))
    if header.result != VOID and _classify_exit(body) != "returns":
        hint = "end every path through it with 'return', 'reject' or 'fatal_error'"
        raise CompileError(f"'{header.name}' may end without returning a value", header.span, hint)
    return function._replace(body=body)


def _classify_exit(statement: Statement | None) -> str:
    """Return whether `statement` always "returns", possibly "breaks" from its loop, or "falls through".

    As in Stan, a loop whose body always returns is assumed to run at least once.
    """
    match statement:
        case Return() | Print(keyword="reject" | "fatal_error"):
            return "returns"
        case Jump(keyword="break"):
            return "breaks"
        case Block(statements=statements):
            exit_kind = "falls through"
            for child in statements:
                exit_kind = _classify_exit(child)
                if (
                    exit_kind == "breaks"
                    or isinstance(child, Return | Jump)
                    or (exit_kind, type(child)) == ("returns", Print)
                ):
                    break
            return exit_kind
        case If(branches=branches, otherwise=otherwise):
            exit_kinds = {_classify_exit(otherwise), *[_classify_exit(body) for _, body in branches]}
            return (
                "breaks"
                if "breaks" in exit_kinds
                else "returns"
                if exit_kinds == {"returns"}
                else "falls through"
            )
        case While(condition=Literal(value=value), body=body) if value:
            return "falls through" if _classify_exit(body) == "breaks" else "returns"
        case While(body=body) | For(body=body) | ForEach(body=body):
            return "returns" if _classify_exit(body) == "returns" else "falls through"
    return "falls through"
