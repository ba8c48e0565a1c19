"""Type checking of statements and declarations."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any

from stanlite.errors import CompileError
from stanlite.frontend.function_kinds import (
    FunctionKind,
    split_function_name,
)
from stanlite.frontend.hints import suggest_name
from stanlite.frontend.syntax import (
    Assign,
    Block,
    Call,
    Collection,
    Declaration,
    Evaluate,
    Expression,
    For,
    ForEach,
    If,
    Increment,
    Index,
    Jump,
    Member,
    Print,
    ProgramBlock,
    Return,
    SizedType,
    Statement,
    Tilde,
    Truncation,
    Variable,
    While,
    walk_tree,
)
from stanlite.frontend.typecheck import expressions, legacy
from stanlite.frontend.typecheck.calls import (
    CALLER_BLOCKS,
    NORMALIZED_DENSITY_KINDS,
    can_resolve_call,
    promote_value,
    require_context,
    resolve_call,
)
from stanlite.frontend.typecheck.expressions import (
    check_condition,
    check_expression,
    check_integer,
    convert_value,
)
from stanlite.frontend.typecheck.scope import Binding, Scope
from stanlite.frontend.types import INT, REAL, VOID, Type

MAX_NESTING = 64
CONSTRAINTS = ("lower", "upper", "offset", "multiplier")


def check_statements(statements: Sequence[Statement], scope: Scope) -> tuple[Statement, ...]:
    """Check `statements` in order, adding their declarations to `scope`."""
    return tuple(
        [_check_statement(legacy.modernize_statement(statement, scope), scope) for statement in statements]
    )


def check_block(block: Block, scope: Scope) -> Block:
    if scope.nesting >= MAX_NESTING:
        message = f"statements are nested more than {MAX_NESTING} deep"
        raise CompileError(message, block.span, "move the inner ones into a function")
    return block._replace(statements=check_statements(block.statements, scope.enter_block()))


def _check_statement(node: Statement, scope: Scope) -> Statement:
    match node:
        case Declaration():
            return _check_declaration(node, scope)
        case Assign(span, Variable(name="jacobian"), value, "+") if "jacobian" not in scope.variables:
            kind = FunctionKind.JACOBIAN
            require_context("'jacobian +='", span, scope, CALLER_BLOCKS[kind], (kind,))
            return Increment(span, "jacobian", _check_increment(value, scope))
        case Assign():
            return _check_assignment(node, scope)
        case Increment(span, accumulator, value):
            require_context("'target +='", span, scope, (ProgramBlock.MODEL,), (FunctionKind.LP,))
            return Increment(span, accumulator, _check_increment(value, scope))
        case Tilde():
            return _check_tilde(node, scope)
        case Evaluate(span, call):
            call = expressions.check_call(call, scope)
            if call.type != VOID:
                hint = "add it with 'target += ...;'" if call.kind.is_density else "assign it to a variable"
                raise CompileError(f"the value of '{call.name}' is not used", call.span, hint)
            return Evaluate(span, call)
        case Print(span, keyword, items):
            return Print(
                span, keyword, tuple([i if isinstance(i, str) else check_expression(i, scope) for i in items])
            )
        case Return():
            return _check_return(node, scope)
        case Jump(span, keyword):
            if not scope.in_loop:
                raise CompileError(f"'{keyword}' is not inside a loop", span, "remove it")
            return node
        case Block():
            return check_block(node, scope)
        case If(span, branches, otherwise):
            checked = [(check_condition(test, scope), check_block(body, scope)) for test, body in branches]
            return If(span, tuple(checked), otherwise and check_block(otherwise, scope))
        case While(span, test, body):
            return While(span, check_condition(test, scope), check_block(body, scope._replace(in_loop=True)))
        case For(span, variable, lower, upper, body):
            lower, upper = (check_integer(end, scope, "the bound of a loop") for end in (lower, upper))
            variable = variable._replace(type=INT)
            return For(span, variable, lower, upper, _check_loop_body(variable, body, scope))
        case ForEach(span, variable, container, body):
            container = check_expression(container, scope)
            if not container.type.rank:
                message = f"cannot loop over a value of type {container.type}"
                raise CompileError(message, container.span, "give a container, or a range such as '1:N'")
            element = (
                container.type.add_dimensions(-1) if container.type.depth else Type(container.type.scalar)
            )
            variable = variable._replace(type=element, data=container.data)
            return ForEach(span, variable, container, _check_loop_body(variable, body, scope))


def _check_loop_body(variable: Variable, body: Block, scope: Scope) -> Block:
    scope = scope._replace(variables=scope.variables.copy(), in_loop=True)
    scope.declare_variable(variable.name, Binding(variable.span, variable.type, variable.data, "loop"))
    return check_block(body, scope)


def _check_increment(node: Expression, scope: Scope) -> Expression:
    value = check_expression(node, scope)
    if value.type.scalar not in ("int", "real"):
        message = f"cannot add {value.type} to the log density"
        raise CompileError(message, value.span, "give a real, or a container of reals")
    return value


def _check_return(node: Return, scope: Scope) -> Statement:
    if scope.function is None:
        raise CompileError("'return' is not inside a function", node.span, "use 'if' to skip statements")
    name, result = scope.function.name, scope.function.result
    if node.value is None and result != VOID:
        raise CompileError(f"'{name}' must return a value of type {result}", node.span, "add the value")
    if node.value is not None and result == VOID:
        raise CompileError(f"'{name}' is void, so it cannot return a value", node.span, "write 'return;'")
    return Return(
        node.span,
        node.value and convert_value(check_expression(node.value, scope), result, f"the result of '{name}'"),
    )


# Declarations


def _check_declaration(node: Declaration, scope: Scope) -> Statement:
    is_global = scope.nesting == 0 and scope.block is not ProgramBlock.MODEL
    declared = _check_sized_type(node.declared, scope, is_global)
    is_transformed = is_global and scope.block is ProgramBlock.TRANSFORMED_PARAMETERS
    if is_transformed and declared.type.contains_scalar("int") and not _has_integer_parameter(scope):
        hint = "compute the integer in a local variable, or in 'generated quantities'"
        raise CompileError(f"{scope.block} cannot be integers", declared.span, hint)
    is_data = scope.is_data_type(declared.type)
    scope.declare_variable(
        node.name, Binding(node.span, declared.type, is_data, scope.block if is_global else "local")
    )
    value = node.value and convert_value(
        check_expression(node.value, scope), declared.type, f"the value of '{node.name}'"
    )
    return Declaration(node.span, node.name, declared, value)


def _has_integer_parameter(scope: Scope) -> bool:
    return any(
        binding.origin is ProgramBlock.PARAMETERS and binding.type.contains_scalar("int")
        for binding in scope.variables.values()
    )


def _check_sized_type(node: SizedType, scope: Scope, is_global: bool) -> SizedType:
    bounds = {keyword: getattr(node, keyword) for keyword in CONSTRAINTS if getattr(node, keyword)}
    if not is_global and (bounds or node.keyword != node.type.kind):
        hint = f"declare a plain '{node.type.kind}', or move it to the top of a block other than 'model'"
        raise CompileError("a local variable cannot have constraints", node.span, hint)
    size_scope = scope._replace(in_global_size=is_global)
    dimensions = tuple([check_integer(size, size_scope, "a size") for size in node.dimensions])
    sizes = tuple([check_integer(size, size_scope, "a size") for size in node.sizes])
    sizes = sizes * 2 if len(sizes) < node.type.base.rank else sizes
    members = tuple([_check_sized_type(member, scope, is_global) for member in node.members])
    checked: dict[str, Any] = {
        keyword: _check_bound(keyword, check_expression(value, scope), node.type)
        for keyword, value in bounds.items()
    }
    return node._replace(dimensions=dimensions, sizes=sizes, members=members, **checked)


def _check_bound(keyword: str, value: Expression, declared: Type) -> Expression:
    if value.type == declared or (value.type == REAL and declared != INT):
        return value
    if value.type == INT:
        return promote_value(value, Type(declared.scalar))
    allowed = declared.scalar if declared.is_scalar else f"{declared.scalar} or {declared}"
    message = f"'{keyword}' must be {allowed}, but this is {value.type}"
    raise CompileError(message, value.span, "give one number, or a value of the variable's own type")


# Assignments


def _check_assignment(node: Assign, scope: Scope) -> Statement:
    target = _check_lvalue(node.target, scope)
    _check_disjoint_lvalues(target)
    value = check_expression(node.value, scope)
    if not node.operator:
        return Assign(node.span, target, convert_value(value, target.type, "the assigned value"))
    result = legacy.make_operation(node.operator, target, value, scope)._replace(span=node.span)
    scalar_elementwise = node.operator[0] == "." and target.type.is_scalar
    if result.type != target.type or scalar_elementwise or result.name == "mdivide_right":
        message = f"cannot apply '{node.operator}=' to {target.type} and {value.type}"
        raise CompileError(
            message, node.span, f"'{node.operator}' gives {result.type}; write the assignment out"
        )
    return Assign(node.span, target, result, node.operator)


def _check_lvalue(node: Expression, scope: Scope, allow_tuple: bool = True) -> Expression:
    match node:
        case Variable(span, name):
            binding = expressions.look_up_variable(node, scope)
            _check_assignable(node, binding, scope)
            return Variable(span, name, binding.type, binding.data)
        case Member(span, base, position):
            return expressions.build_member(span, _check_lvalue(base, scope, False), position)
        case Index(span, base, indexes):
            base = _check_lvalue(base, scope, False)
            checked = [expressions.check_index(index, scope) for index in indexes]
            if isinstance(base, Index) and not all(map(expressions.is_single_index, base.indexes)):
                scope.record_old_syntax("indexing a slice in an assignment", span)
                return expressions.build_index(span, base.base, [*base.indexes, *checked])
            return expressions.build_index(span, base, checked)
        case Collection(span, "()", items) if allow_tuple:
            return expressions.build_collection(span, "()", [_check_lvalue(item, scope) for item in items])
    hint = "assign to a variable, to a part of one, or to a tuple of those"
    raise CompileError("cannot assign to this expression", node.span, hint)


def _check_assignable(variable: Variable, binding: Binding, scope: Scope) -> None:
    name, origin = variable.name, binding.origin
    if origin in ("argument", "loop"):
        description = "the function's argument" if origin == "argument" else "the loop variable"
        raise CompileError(
            f"cannot assign to {description} '{name}'", variable.span, "copy it into a local variable"
        )
    if origin not in ("local", scope.block):
        is_input = origin in (ProgramBlock.DATA, ProgramBlock.PARAMETERS)
        suggested_block = f"'transformed {origin}'" if is_input else "this block"
        message = f"cannot assign to '{name}', which belongs to the '{origin}' block"
        raise CompileError(message, variable.span, f"copy it into a new variable in {suggested_block}")


def _find_lvalue_paths(target: Expression) -> Iterator[tuple[tuple[str | int, ...], list[Variable]]]:
    """Yield each lvalue in `target`: its name and tuple positions, and the variables in its indexes."""
    match target:
        case Collection(items=items):
            for item in items:
                yield from _find_lvalue_paths(item)
        case Member(_, base, position):
            for path, index_variables in _find_lvalue_paths(base):
                yield (*path, position), index_variables
        case Index(_, base, indexes):
            for path, index_variables in _find_lvalue_paths(base):
                yield (
                    path,
                    index_variables + [node for node in walk_tree(indexes) if isinstance(node, Variable)],
                )
        case Variable(_, name):
            yield (name,), []


def _check_disjoint_lvalues(target: Expression) -> None:
    """Raise CompileError if the result depends on the order in which the lvalues in `target` are written."""
    paths = list(_find_lvalue_paths(target))
    for first, second in pairwise(sorted(path for path, _ in paths)):
        if all(a == b for a, b in zip(first, second)):
            hint = "unpack into separate variables"
            raise CompileError(f"'{first[0]}' is assigned to twice in one statement", target.span, hint)
    assigned = {path[0] for path, _ in paths}
    for variable in (
        variable for _, index_variables in paths for variable in index_variables if variable.name in assigned
    ):
        message = f"'{variable.name}' is both assigned to and used in an index on the left"
        raise CompileError(message, variable.span, "compute the index in a statement of its own")


# Distribution statements


def _check_tilde(node: Tilde, scope: Scope) -> Statement:
    require_context("'~'", node.span, scope, (ProgramBlock.MODEL,), (FunctionKind.LP,))
    call = expressions.check_arguments(node.density, scope)
    densities = [
        call._replace(name=call.name + kind.suffix) for kind in (FunctionKind.LUPMF, FunctionKind.LUPDF)
    ]
    densities = [density for density in densities if scope.is_function(density.name)]
    if not densities:
        raise _make_unknown_distribution_error(call, scope)
    density = resolve_call(
        next((candidate for candidate in densities if can_resolve_call(candidate, scope)), densities[-1]),
        scope,
    )
    return Tilde(
        node.span, density, node.truncation and _check_truncation(node.truncation, call.name, density, scope)
    )


def _make_unknown_distribution_error(call: Call, scope: Scope) -> CompileError:
    names = [*scope.program.functions, *scope.program.library]
    known_names = [stem for stem, kind in map(split_function_name, names) if kind in NORMALIZED_DENSITY_KINDS]
    hint = (
        suggest_name(call.name, known_names)
        or f"define '{call.name}_lpdf' or '{call.name}_lpmf' in 'functions'"
    )
    if call.kind.is_probability:
        hint = f"after '~', leave out the suffix '{call.kind.suffix}'"
    return CompileError(f"unknown distribution '{call.name}'", call.span, hint)


def _check_truncation(node: Truncation, name: str, density: Call, scope: Scope) -> Truncation:
    outcome, *parameters = density.arguments
    scalar = INT if outcome.type.is_discrete else REAL
    lower, upper = (
        end and convert_value(check_expression(end, scope), scalar, "a truncation bound") for end in node[:2]
    )

    def resolve_cdf(kind: FunctionKind, bound: Expression) -> Call:
        call = Call(density.span, name + kind.suffix, (bound, *parameters), bar=True)
        if not can_resolve_call(call, scope):
            types = ", ".join(str(argument.type) for argument in call.arguments)
            hint = f"truncation needs '{name}_lcdf' and '{name}_lccdf' for ({types})"
            raise CompileError(f"'{name}' cannot be truncated", bound.span, hint)
        return resolve_call(call, scope)

    at_lower = None
    if lower:
        below = (
            legacy.make_operation("-", lower, legacy.make_literal(1, lower), scope)
            if scalar == INT
            else lower
        )
        at_lower = resolve_cdf(FunctionKind.LCDF if upper else FunctionKind.LCCDF, below)
    return Truncation(lower, upper, at_lower, upper and resolve_cdf(FunctionKind.LCDF, upper))
