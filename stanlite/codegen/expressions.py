"""Translates checked Stan expressions to Python expressions."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from stanlite.codegen.names import (
    HIDDEN_PARAMETERS,
    LIBRARY_MODULE,
    VARIADIC_ARGUMENTS,
    VARIES,
)
from stanlite.codegen.writer import Writer, format_tuple, quote_string
from stanlite.frontend.function_kinds import (
    FunctionKind,
    get_function_kind,
)
from stanlite.frontend.queries import (
    get_elementwise_operator,
)
from stanlite.frontend.signatures import FunctionSignature, Overload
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
    Promote,
    Slice,
    Target,
    Variable,
    walk_tree,
)
from stanlite.frontend.types import INT, REAL, Type
from stanlite.transforms.normalize import get_normalized_overload

# Python's precedences, from the lowest.
CONDITIONAL, OR, AND, NOT, COMPARISON, SUM, PRODUCT, SIGN, ATOM = range(9)
MAX_EXPRESSION_DEPTH = 24  # a deeper expression is split, since Python's compiler limits nesting

_INTEGRATORS = ("ode_", "integrate_ode", "dae")  # they compute sensitivities only for non-data arguments
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")


class PythonExpression(NamedTuple):
    """Python source `text`, with the `precedence` of its outermost operator and its nesting `depth`."""

    text: str
    precedence: int = ATOM
    depth: int = 0

    def format_operand(self, precedence: int) -> str:
        """Return `text`, in parentheses if it binds less tightly than `precedence`."""
        return self.text if self.precedence >= precedence else f"({self.text})"


def translate_expression(node: Expression, writer: Writer) -> str:
    return translate_value(node, writer).text


def translate_value(node: Expression, writer: Writer) -> PythonExpression:
    return _limit_depth(_translate_node(node, writer), writer)


def _translate_node(node: Expression, writer: Writer) -> PythonExpression:
    match node:
        case Literal(value=complex() as number):
            return PythonExpression(f"Complex(0.0, {_format_number(number.imag)})")
        case Literal(value=int() | float() as number):
            return PythonExpression(_format_number(number))
        case Variable(name=name):
            return PythonExpression(writer.get_python_name(name))
        case Target():
            return PythonExpression("target[()]")
        case Logical():
            return _build_call("integer", [translate_condition(node, writer)])
        case Call() if _is_boolean_operation(node):
            return _build_call("integer", [translate_condition(node, writer)])
        case Call():
            return _translate_operator(node, writer) or translate_call(
                node, [_translate_argument(a, node, writer) for a in node.arguments], writer
            )
        case Conditional(condition=test, then=then, otherwise=otherwise):
            predicate = translate_condition(test, writer)
            with writer.enter_conditional():
                then_code, else_code = translate_value(then, writer), translate_value(otherwise, writer)
            return _combine_expressions(
                f"{then_code.format_operand(OR)} if {predicate.format_operand(OR)} else {else_code.text}",
                CONDITIONAL,
                [predicate, then_code, else_code],
            )
        case Index(base=base, indexes=indexes):
            container = translate_value(base, writer)
            if needs_runtime_indexing(base.type, indexes):
                return _build_call(
                    "get_indexed", [container, *[translate_index(index, writer) for index in indexes]]
                )
            return translate_subscript(container, indexes, writer)
        case Member(base=base, position=position):
            container = translate_value(base, writer)
            return _combine_expressions(
                f"{container.format_operand(ATOM)}[{position - 1}]", ATOM, [container]
            )
        case Collection():
            return _translate_collection(node, writer)
        case Promote(value=operand, type=type):
            return _translate_promotion(operand, type, writer)
    raise TypeError(f"cannot translate {node!r}")


def translate_condition(node: Expression, writer: Writer) -> PythonExpression:
    """Translate the integer expression `node` to a Python Boolean."""
    match node:
        case Logical(operator=operator, left=left, right=right):
            keyword, precedence = ("and", AND) if operator == "&&" else ("or", OR)
            first = translate_condition(left, writer)
            with writer.enter_conditional():
                second = translate_condition(right, writer)
            code = _build_binary(first, keyword, second, precedence)
        case Call(operator="!", arguments=(operand,)) if _is_boolean_operation(node):
            inner = translate_condition(operand, writer)
            code = _combine_expressions(f"not {inner.format_operand(NOT)}", NOT, [inner])
        case Call(operator=operator, arguments=(left, right)) if _is_boolean_operation(node):
            first, second = translate_value(left, writer), translate_value(right, writer)
            code = _combine_expressions(
                f"{first.format_operand(SUM)} {operator} {second.format_operand(SUM)}",
                COMPARISON,
                [first, second],
            )
        case _:
            number = translate_value(node, writer)
            code = _combine_expressions(f"{number.format_operand(SUM)} != 0", COMPARISON, [number])
    return _limit_depth(code, writer)


def _is_boolean_operation(node: Expression) -> bool:
    if not isinstance(node, Call) or node.operator not in (*_COMPARISONS, "!"):
        return False
    return all(argument.type in (INT, REAL) for argument in node.arguments)


def _limit_depth(code: PythonExpression, writer: Writer) -> PythonExpression:
    """Hoist `code` into a temporary if it is too deep, or into a local function if it is conditional."""
    if code.depth < MAX_EXPRESSION_DEPTH:
        return code
    if not writer.is_conditional:
        return PythonExpression(writer.emit_temporary("subexpression", code.text))
    name = writer.names.allocate_name("subexpression")
    with writer.open_block(f"def {name}()"):
        writer.emit_line(f"return {code.text}")
    return PythonExpression(f"{name}()")


def _format_number(number: float) -> str:
    return "INF" if math.isinf(number) else "NAN" if math.isnan(number) else repr(number)


def _combine_expressions(text: str, precedence: int, parts: Iterable[PythonExpression]) -> PythonExpression:
    return PythonExpression(text, precedence, 1 + max((part.depth for part in parts), default=0))


def _build_call(function: str, arguments: Sequence[PythonExpression]) -> PythonExpression:
    return _combine_expressions(
        f"{function}({', '.join(argument.text for argument in arguments)})", ATOM, arguments
    )


def _build_binary(
    left: PythonExpression, operator: str, right: PythonExpression, precedence: int
) -> PythonExpression:
    return _combine_expressions(
        f"{left.format_operand(precedence)} {operator} {right.format_operand(precedence + 1)}",
        precedence,
        [left, right],
    )


def _translate_collection(node: Collection, writer: Writer) -> PythonExpression:
    items = [translate_value(item, writer) for item in node.items]
    if node.brackets == "()":
        return _combine_expressions(format_tuple([item.text for item in items]), ATOM, items)
    if not items:
        return PythonExpression("full((0,), 0.0)")
    return _build_call(
        "stack_rows" if node.brackets == "[]" and node.type.rank == 2 else "stack_values", items
    )


def _translate_promotion(node: Expression, type: Type, writer: Writer) -> PythonExpression:
    match node:
        case Literal(value=int() as number) if type == REAL:
            return PythonExpression(repr(float(number)))
        case Call(operator="-", arguments=(Literal(value=int() as number),)) if type == REAL:
            return PythonExpression(repr(float(-number)), SIGN)
    if type == REAL:
        return _build_call("real", [translate_value(node, writer)])
    return _build_call(
        "promote_value", [translate_value(node, writer), PythonExpression(_format_scalar_kinds(type))]
    )


def _format_scalar_kinds(type: Type) -> str:
    return (
        format_tuple([_format_scalar_kinds(member) for member in type.members])
        if type.members
        else quote_string(type.scalar)
    )


# Operators


def _translate_operator(node: Call, writer: Writer) -> PythonExpression | None:
    if node.operator == "'" and not node.type.is_composite:
        operand = translate_value(node.arguments[0], writer)
        return (
            _combine_expressions(f"{operand.format_operand(ATOM)}.T", ATOM, [operand])
            if node.type.rank == 2
            else operand
        )
    operator = get_elementwise_operator(node)
    if operator is None or len({argument.type.is_composite for argument in node.arguments}) > 1:
        return None
    first, *rest = [
        translate_value(argument, writer) for argument in node.arguments
    ]  # a generator uses the C stack
    if not rest:
        return _combine_expressions(f"-{first.format_operand(ATOM)}", SIGN, [first])
    return _build_binary(first, operator, rest[0], SUM if operator in "+-" else PRODUCT)


# Indexing


def needs_runtime_indexing(container: Type, indexes: Iterable[Expression | Slice]) -> bool:
    return container.is_composite or any(
        not isinstance(index, Slice) and index.type.depth for index in indexes
    )


def translate_subscript(
    container: PythonExpression, indexes: Sequence[Expression | Slice], writer: Writer
) -> PythonExpression:
    keys = []
    for index in indexes:
        if isinstance(index, Slice):
            start = translate_with_offset(index.lower, -1, writer) if index.lower else PythonExpression("")
            stop = translate_value(index.upper, writer) if index.upper else PythonExpression("")
            keys.append(
                _combine_expressions(
                    f"{start.format_operand(SUM)}:{stop.format_operand(SUM)}", ATOM, [start, stop]
                )
            )
        else:
            keys.append(translate_with_offset(index, -1, writer))
    key_text = ", ".join(key.text for key in keys) or "..."
    return _combine_expressions(f"{container.format_operand(ATOM)}[{key_text}]", ATOM, [container, *keys])


def translate_index(index: Expression | Slice, writer: Writer) -> PythonExpression:
    """Translate `index` to the form that `get_indexed` and `set_indexed` take."""
    if not isinstance(index, Slice):
        return translate_value(index, writer)
    ends = [translate_value(end, writer) if end else PythonExpression("None") for end in index]
    return _combine_expressions(format_tuple([end.text for end in ends]), ATOM, ends)


def translate_with_offset(node: Expression, offset: int, writer: Writer) -> PythonExpression:
    """Translate `node + offset`, folding `offset` into a trailing integer constant of `node`."""
    match node:
        case Literal(value=int() as number):
            return PythonExpression(str(number + offset), SIGN)
        case Call(operator="+" | "-" as sign, arguments=(rest, Literal(value=int() as number))):
            node, offset = rest, offset + (number if sign == "+" else -number)
    code = translate_value(node, writer)
    return (
        _build_binary(code, "+" if offset > 0 else "-", PythonExpression(str(abs(offset))), SUM)
        if offset
        else code
    )


# Calls


def translate_call(node: Call, arguments: Sequence[PythonExpression], writer: Writer) -> PythonExpression:
    """Build the call of `node.callee` on the translated `arguments`."""
    assert node.callee is not None
    hidden = [PythonExpression(name) for name in HIDDEN_PARAMETERS.get(node.kind, ())]
    varies_flags = (
        [_format_varies_flag(argument, writer) for argument in node.arguments]
        if node.kind.may_drop_constants
        else []
    )
    if isinstance(node.callee, FunctionSignature):
        return _build_user_call(node.callee, node.name, [*hidden, *arguments], varies_flags, writer)
    function = _get_library_name(node.callee)
    if node.name.startswith(_INTEGRATORS):
        varies = format_tuple([str(not argument.data) for argument in node.arguments])
        callback = node.arguments[0]
        autonomous = isinstance(callback, FunctionName) and not callback.callee.parameters[0].is_used
        return _build_call(
            function,
            [*arguments, PythonExpression(f"varies={varies}"), PythonExpression(f"autonomous={autonomous}")],
        )
    if not node.kind.is_unnormalized:
        return _build_call(function, [*hidden, *arguments])
    if not _is_in_density(writer):
        return _build_call(function, [*arguments, _build_varies_argument(varies_flags, writer)])
    normalized = get_normalized_overload(node.callee)
    return _build_call(
        "dispatch_density",
        [
            PythonExpression(_get_library_name(normalized)),
            PythonExpression(function),
            *arguments,
            _build_varies_argument(varies_flags, writer),
        ],
    )


def _get_library_name(overload: Overload) -> str:
    return f"{LIBRARY_MODULE}.{overload.function.__name__}"


def _build_user_call(
    callee: FunctionSignature,
    name: str,
    arguments: list[PythonExpression],
    varies_flags: Sequence[str],
    writer: Writer,
) -> PythonExpression:
    if callee in writer.propto_functions and get_function_kind(name).may_drop_constants:
        arguments = [*arguments, _build_varies_argument(varies_flags, writer)]
    return _build_call(writer.names.functions[callee], arguments)


def _translate_argument(node: Expression, parent: Call, writer: Writer) -> PythonExpression:
    if not isinstance(node, FunctionName):
        return translate_value(node, writer)
    if parent.name.startswith("reduce_sum"):  # f(slice, start, end, extra...)
        slice_flag, _, *extra_flags = (
            _format_varies_flag(argument, writer) for argument in parent.arguments[1:]
        )
        return _translate_callback(node, [slice_flag, "False", "False", *extra_flags], writer)
    return _translate_callback(node, ["True"] * len(node.callee.parameters), writer)


def _translate_callback(node: FunctionName, varies_flags: Sequence[str], writer: Writer) -> PythonExpression:
    if node.callee not in writer.propto_functions or not node.kind.is_unnormalized:
        return PythonExpression(writer.names.functions[node.callee])
    call = _build_user_call(
        node.callee, node.name, [PythonExpression(f"*{VARIADIC_ARGUMENTS}")], varies_flags, writer
    )
    return PythonExpression(
        f"lambda *{VARIADIC_ARGUMENTS}: {call.text}",
        CONDITIONAL,
    )


def _is_in_density(writer: Writer) -> bool:
    return writer.header is not None and writer.header.kind is not FunctionKind.LP


def _build_varies_argument(varies_flags: Sequence[str], writer: Writer) -> PythonExpression:
    """Build the `varies` argument. Inside a user's density, `varies=None` (keep all constants) propagates."""
    flags_text = format_tuple(varies_flags)
    return PythonExpression(
        f"varies=None if {VARIES} is None else {flags_text}"
        if _is_in_density(writer)
        else f"varies={flags_text}"
    )


def _format_varies_flag(node: Expression, writer: Writer) -> str:
    """Return Python for whether `node` can depend on parameters. In a function, that reads its `varies`."""
    if node.data or writer.header is None:
        return str(not node.data)
    parameter_indexes = {parameter.name: index for index, parameter in enumerate(writer.header.parameters)}
    referenced_indexes: set[int] = set()
    for part in walk_tree(node):
        if isinstance(part, Variable) and not part.data and part.name in parameter_indexes:
            referenced_indexes.add(parameter_indexes[part.name])
        elif isinstance(part, Target) or (isinstance(part, Call) and part.kind is FunctionKind.LP):
            return "True"
        elif isinstance(part, Variable) and not part.data:  # a local, which any argument may have reached
            return f"True in {VARIES}" if _is_in_density(writer) else "True"
    return " or ".join(f"{VARIES}[{index}]" for index in sorted(referenced_indexes)) or "False"
