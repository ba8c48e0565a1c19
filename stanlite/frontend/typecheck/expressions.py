"""Type checking of expressions."""

from stanlite.errors import CompileError, Span
from stanlite.frontend.function_kinds import FunctionKind, get_normalized_name
from stanlite.frontend.hints import suggest_name
from stanlite.frontend.syntax import (
    Call,
    Collection,
    Conditional,
    Expression,
    FunctionName,
    Index,
    Literal,
    Logical,
    Member,
    Slice,
    Target,
    Variable,
)
from stanlite.frontend.typecheck import legacy
from stanlite.frontend.typecheck.calls import (
    CALLER_BLOCKS,
    check_call_site,
    check_unnormalized_use,
    promote_value,
    require_context,
    resolve_call,
)
from stanlite.frontend.typecheck.scope import Binding, Scope
from stanlite.frontend.types import (
    COMPLEX,
    INT,
    MATRIX,
    REAL,
    ROW_VECTOR,
    VECTOR,
    VOID,
    Type,
    compute_promotion_cost,
    find_common_type,
    make_tuple_type,
)


def check_expression(node: Expression, scope: Scope) -> Expression:
    """Return the type-checked form of `node`, which must not be void."""
    match node:
        case Literal(span, value):
            return Literal(span, value, {int: INT, float: REAL, complex: COMPLEX}[type(value)])
        case Variable(span, "lp__"):
            scope.record_old_syntax("'lp__'", span)
            return check_expression(Target(span), scope)
        case Variable(span, name):
            binding = look_up_variable(node, scope)
            scope.program.used.add(name)
            return Variable(span, name, binding.type, binding.data or scope.is_data_type(binding.type))
        case Target(span):
            require_context("'target()'", span, scope, CALLER_BLOCKS[FunctionKind.LP], (FunctionKind.LP,))
            return Target(span, REAL, False)
        case Call():
            return _check_value_call(node, scope)
        case Logical(span, operator, left, right):
            left, right = check_condition(left, scope), check_condition(right, scope)
            return Logical(span, operator, left, right, INT, left.data and right.data)
        case Conditional(span, test, then, otherwise):
            test = check_condition(test, scope)
            return _build_conditional(
                span, test, check_expression(then, scope), check_expression(otherwise, scope)
            )
        case Index(span, base, indexes):
            return build_index(span, check_expression(base, scope), [check_index(i, scope) for i in indexes])
        case Member(span, base, position):
            return build_member(span, check_expression(base, scope), position)
        case Collection(span, brackets, items):
            return build_collection(span, brackets, [check_expression(item, scope) for item in items])
    raise AssertionError(f"unexpected node type {type(node).__name__} from the parser")


def convert_value(value: Expression, expected: Type, description: str) -> Expression:
    """Promote the checked `value` to `expected`. `description` names it in the error message."""
    if compute_promotion_cost(value.type, expected) is None:
        message = f"{description} must be {expected}, but this is {value.type}"
        raise CompileError(message, value.span, _get_conversion_hint(value.type, expected))
    return promote_value(value, expected)


def _get_conversion_hint(actual: Type, expected: Type) -> str | None:
    if (actual, expected) == (REAL, INT):
        return "a real never becomes an int by itself: use ints throughout, '%/%' to divide them, or to_int()"
    if {actual, expected} == {VECTOR, ROW_VECTOR}:
        return "transpose it with '"
    if actual.is_scalar and expected.rank:
        container = "array" if expected.depth else expected.kind.removeprefix("complex_")
        return f"fill a container with rep_{container}()"
    if (
        actual.rank == expected.rank
        and expected in (VECTOR, ROW_VECTOR, MATRIX)
        and actual.scalar != "complex"
    ):
        return f"convert it with to_{expected}()"
    if actual.rank == expected.rank == expected.depth > actual.depth and expected.kind == "real":
        return f"convert it with to_array_{expected.depth}d()" if expected.depth < 3 else None
    return "select an element with an index" if actual.rank > expected.rank else None


def check_integer(node: Expression, scope: Scope, description: str) -> Expression:
    return convert_value(check_expression(node, scope), INT, description)


def check_condition(node: Expression, scope: Scope) -> Expression:
    value = check_expression(node, scope)
    if value.type == REAL:
        scope.record_old_syntax("a real as a condition", value.span)
        return legacy.make_operation("!=", value, legacy.make_literal(0, value), scope)
    return convert_value(value, INT, "a condition")


def look_up_variable(variable: Variable, scope: Scope) -> Binding:
    span, name = variable.span, variable.name
    if name not in scope.variables:
        if scope.is_function(name):
            hint = (
                suggest_name(name, scope.variables) or f"declare a variable '{name}', or call '{name}(...)'"
            )
            raise CompileError(f"'{name}' is a function, not a variable", span, hint)
        hint = (
            suggest_name(name, scope.variables) or "declare it before this, in this scope or an earlier block"
        )
        raise CompileError(f"'{name}' is not declared", span, hint)
    binding = scope.variables[name]
    if scope.in_global_size and binding.origin not in ("data", "transformed data"):
        message = f"the size of a block's variable cannot depend on '{name}', from '{binding.origin}'"
        raise CompileError(message, span, "compute the size in 'transformed data'")
    return binding


def check_arguments(call: Call, scope: Scope) -> Call:
    """Check the arguments of `call`, the only context in which a function name is an expression."""
    arguments: list[Expression] = []
    for node in call.arguments:
        if isinstance(node, Variable) and node.name not in scope.variables and not call.operator:
            headers = scope.program.functions.get(get_normalized_name(node.name))
            if headers:
                check_unnormalized_use(node.name, node.span, scope)
                arguments.append(FunctionName(node.span, node.name, headers[0], headers[0].type))
                continue
        arguments.append(
            check_condition(node, scope) if call.operator == "!" else check_expression(node, scope)
        )
    return call._replace(arguments=tuple(arguments))


def check_call(call: Call, scope: Scope) -> Call:
    """Return the type-checked form of `call`, which may be void."""
    call = check_arguments(call, scope)
    if call.operator:
        return resolve_call(call, scope)
    call = legacy.modernize_call(call, scope)
    if call.name in scope.variables and call.name not in scope.program.library:
        hint = "index with '[...]', multiply with '*', or rename the variable"
        raise CompileError(f"'{call.name}' is a variable, not a function", call.span, hint)
    if len(call.arguments) == 1 and call.kind.is_probability:
        call = call._replace(bar=True)
    call = resolve_call(call, scope)
    check_call_site(call, scope)
    return call


def _check_value_call(call: Call, scope: Scope) -> Expression:
    modernized = call if call.operator else legacy.modernize_expression(call, scope)
    if modernized is not call:
        return legacy.convert_to_real(check_expression(modernized, scope), scope)
    call = check_call(call, scope)
    if call.type == VOID:
        raise CompileError(f"'{call.name}' returns no value", call.span, "call it as a statement of its own")
    return call


def _build_conditional(span: Span, test: Expression, then: Expression, otherwise: Expression) -> Expression:
    result = find_common_type(then.type, otherwise.type)
    if result is None:
        message = f"the two sides of '?:' are {then.type} and {otherwise.type}"
        raise CompileError(message, span, "give them the same type")
    data = test.data and then.data and otherwise.data
    return Conditional(
        span, test, promote_value(then, result), promote_value(otherwise, result), result, data
    )


def check_index(node: Expression | Slice, scope: Scope) -> Expression | Slice:
    if isinstance(node, Slice):
        return Slice(*[end and check_integer(end, scope, "the end of a slice") for end in node])
    value = check_expression(node, scope)
    if value.type not in (INT, INT.add_dimensions()):
        message = f"an index must be int, array[] int or a slice, but this is {value.type}"
        raise CompileError(message, value.span, _get_conversion_hint(value.type, INT))
    return value


def is_single_index(checked_index: Expression | Slice) -> bool:
    return not isinstance(checked_index, Slice) and checked_index.type == INT


def build_index(span: Span, base: Expression, indexes: list[Expression | Slice]) -> Expression:
    base_type = base.type
    if len(indexes) > base_type.rank:
        limit = ["no index", "only one index", f"at most {base_type.rank} indexes"][min(base_type.rank, 2)]
        hint = (
            "a tuple's members are '.1', '.2', ..." if base_type.kind == "tuple" else "check its declaration"
        )
        raise CompileError(f"a value of type {base_type} takes {limit}", span, hint)
    is_kept = [not is_single_index(entry) for entry in indexes] + [True] * (base_type.rank - len(indexes))
    element, axes = base_type.base, is_kept[base_type.depth :]
    if not all(axes):
        shape = REAL if not any(axes) else VECTOR if axes[0] else ROW_VECTOR
        element = shape.with_scalar(base_type.scalar)
    parts = [part for entry in indexes for part in (entry if isinstance(entry, Slice) else [entry]) if part]
    data = base.data and all(part.data for part in parts)
    return Index(span, base, tuple(indexes), element.add_dimensions(sum(is_kept[: base_type.depth])), data)


def build_member(span: Span, base: Expression, position: int) -> Expression:
    members = base.type.members
    if base.type.kind != "tuple" or base.type.depth:
        raise CompileError(f"only a tuple has members, but this is {base.type}", span, "index with '[...]'")
    if not 1 <= position <= len(members):
        hint = f"its members are numbered from 1 to {len(members)}"
        raise CompileError(f"{base.type} has no member {position}", span, hint)
    data = base.items[position - 1].data if isinstance(base, Collection) else base.data
    return Member(span, base, position, members[position - 1], data or members[position - 1].is_discrete)


def build_collection(span: Span, brackets: str, items: list[Expression]) -> Expression:
    data = all(item.data for item in items)
    if brackets == "()":
        return Collection(span, brackets, tuple(items), make_tuple_type(*(item.type for item in items)), data)
    has_rows = bool(items) and items[0].type.kind.endswith("row_vector")
    element = items[0].type if brackets == "{}" else ROW_VECTOR if has_rows else REAL
    for item in items:
        common = find_common_type(element, item.type)
        if common is None and brackets == "{}":
            message = f"an array cannot hold both {element} and {item.type}"
            raise CompileError(message, item.span, "a tuple '(a, b)' can hold different types")
        if common is None:
            message = f"'[...]' holds either numbers or row vectors, but this is {item.type}"
            raise CompileError(message, item.span, "'{...}' makes an array, and append_row() joins vectors")
        element = common
    result = (
        element.add_dimensions()
        if brackets == "{}"
        else (MATRIX if has_rows else ROW_VECTOR).with_scalar(element.scalar)
    )
    return Collection(span, brackets, tuple(promote_value(item, element) for item in items), result, data)
