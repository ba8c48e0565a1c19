"""Translates checked Stan statements to Python statements."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TypeAlias

from stanlite.analysis.loop_dependence import LoopIndependence, analyze_loop_dependence
from stanlite.codegen.expressions import (
    SUM,
    PythonExpression,
    needs_runtime_indexing,
    translate_call,
    translate_condition,
    translate_expression,
    translate_index,
    translate_subscript,
    translate_value,
    translate_with_offset,
)
from stanlite.codegen.names import (
    LIBRARY_MODULE,
    VARIADIC_ARGUMENTS,
)
from stanlite.codegen.writer import Writer, format_tuple, quote_string
from stanlite.frontend.queries import (
    SIZE_FUNCTIONS,
    find_assigned_names,
    get_assigned_names,
    get_elementwise_operator,
)
from stanlite.frontend.signatures import FunctionSignature, Overload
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
    Promote,
    Return,
    SizedType,
    Slice,
    Statement,
    Tilde,
    Truncation,
    Variable,
    While,
    get_referenced_names,
    walk_tree,
)
from stanlite.frontend.typecheck.statements import CONSTRAINTS
from stanlite.frontend.types import INT, REAL, Type
from stanlite.library.registry import DECOMPOSITION_PARTS

BOUNDS = ("lower", "upper")
# The temporary that holds each decomposition, by the library function and the name of its matrix.
_Decompositions: TypeAlias = dict[tuple[object, str], Variable]


def write_statements(statements: Iterable[Statement], writer: Writer) -> None:
    decompositions: _Decompositions = {}
    for statement in statements:
        writer.span = statement.span
        _write_statement(_share_decomposition(statement, decompositions, writer), writer)
        if decompositions:
            assigned = find_assigned_names(statement)
            decompositions = {key: result for key, result in decompositions.items() if key[1] not in assigned}


def _share_decomposition(node: Statement, decompositions: _Decompositions, writer: Writer) -> Statement:
    """Rewrite `node` to read its value from `decompositions`, if that is one factor of a decomposition."""
    if not isinstance(node, Declaration | Assign):
        return node
    match node.value:
        case Call(span, callee=Overload(function=function), arguments=(Variable(name=name),), type=type) if (
            function in DECOMPOSITION_PARTS
        ):
            decompose, index = DECOMPOSITION_PARTS[function]
            if (decompose, name) not in decompositions:
                code = f"{LIBRARY_MODULE}.{decompose.__name__}({writer.get_python_name(name)})"
                decompositions[decompose, name] = writer.bind_temporary(
                    "decomposition", code, span, Type("tuple")
                )
            return node._replace(value=Member(span, decompositions[decompose, name], index + 1, type))
    return node


def _write_statement(node: Statement, writer: Writer) -> None:
    match node:
        case Declaration():
            _write_declaration(node, writer)
        case Assign():
            _write_assignment(node, writer)
        case Increment(accumulator="jacobian", value=term):
            with writer.open_block("if jacobian"):
                _write_increment(term, writer)
        case Increment(value=term):
            _write_increment(term, writer)
        case Tilde(density=density, truncation=truncation):
            _write_increment(density, writer)
            if truncation:
                _write_truncation(density, truncation, writer)
        case Evaluate(call=expression):
            writer.emit_line(translate_expression(expression, writer))
        case Print(keyword=keyword, items=items):
            parts = [
                quote_string(item) if isinstance(item, str) else _translate_print_item(item, writer)
                for item in items
            ]
            writer.emit_line(f"{'print_line' if keyword == 'print' else keyword}({', '.join(parts)})")
        case Return(value=result):
            writer.emit_line(f"return {translate_expression(result, writer)}" if result else "return")
        case Jump(keyword=keyword):
            writer.emit_line(keyword)
        case Block(statements=statements):
            write_statements(statements, writer)
        case If():
            _write_if(node, writer)
        case While(condition=test, body=body):
            with writer.enter_conditional():
                opening = f"while {translate_condition(test, writer).text}"
            _write_body(opening, body, writer)
        case For():
            _write_for(node, writer)
        case ForEach():
            _write_for_each(node, writer)


def _write_body(opening: str, body: Block, writer: Writer, first_line: str = "") -> None:
    with writer.open_block(opening):
        if first_line:
            writer.emit_line(first_line)
        write_statements(body.statements, writer)


# Declarations


def format_variable_spec(
    name: str,
    declared: SizedType,
    writer: Writer,
    constraints: Sequence[str] = CONSTRAINTS,
    outer_shape: Sequence[str] | None = (),
) -> str:
    """Return Python for the `VariableSpec` of `declared`, with the listed `constraints`.

    `outer_shape` has the sizes of the enclosing arrays of tuples. If it is None, the shape is omitted.
    """
    dimensions = (*declared.dimensions, *declared.sizes)
    shape = (
        None
        if outer_shape is None
        else [*outer_shape, *[_translate_size(size, writer) for size in dimensions]]
    )
    fields = [quote_string(name), quote_string(declared.keyword), *([format_tuple(shape)] if shape else [])]
    fields += [
        f"{constraint}={translate_expression(bound, writer)}"
        for constraint in constraints
        if (bound := getattr(declared, constraint))
    ]
    if declared.members:
        members = enumerate(declared.members, 1)
        member_specs = [
            format_variable_spec(f"{name}.{position}", member, writer, constraints, shape)
            for position, member in members
        ]
        fields.append(f"members={format_tuple(member_specs)}")
    return f"VariableSpec({', '.join(fields)})"


def _translate_size(size: Expression, writer: Writer) -> str:
    """Outside functions, code is specialized on a size read from a switch array, as on any declared size."""
    code = translate_expression(size, writer)
    reads_array = any(isinstance(node, Index) and node.type == INT for node in walk_tree(size))
    return f"specialize_size({code})" if reads_array and writer.has_switches and not writer.header else code


def _write_declaration(node: Declaration, writer: Writer) -> None:
    declared, type = node.declared, node.declared.type
    is_number = type in (INT, REAL)
    spec = "" if is_number else format_variable_spec(node.name, declared, writer, ())
    name = writer.declare_local(node.name, type)
    if node.value and node.name not in get_referenced_names(node.value):
        initial = translate_expression(node.value, writer)
        writer.emit_line(
            f"{name} = {initial}" if is_number else f"{name} = declare_variable({spec}, {initial})"
        )
        return
    writer.emit_line(
        f"{name} = {('INT_MIN' if type == INT else 'NAN') if is_number else f'declare_variable({spec})'}"
    )
    if node.value:
        _write_assignment(Assign(node.span, Variable(node.span, node.name, type), node.value), writer)


# Assignments


def _write_assignment(node: Assign, writer: Writer) -> None:
    target, source = node.target, node.value
    if node.operator:
        assert isinstance(source, Call)
        operator = get_elementwise_operator(source)
        if operator and isinstance(target, Variable) and target.type in (INT, REAL):
            operand = translate_expression(source.arguments[1], writer)
            writer.emit_line(f"{writer.get_python_name(target.name)} {operator}= {operand}")
            return
        # `a[f_rng()] += 1` reads and writes one element, although the checked tree has its index twice.
        target = _hoist_impure_indexes(target, writer)
        left, right = source.arguments
        left = left._replace(value=target) if isinstance(left, Promote) else target
        source = source._replace(arguments=(left, right))
    code = translate_expression(source, writer)
    if _can_alias(target, source):
        code = f"copy_value({code})"
    _write_store(target, code, writer)


def _hoist_impure_indexes(target: Expression, writer: Writer) -> Expression:
    """Return the lvalue `target` with a temporary in place of each index that has side effects."""

    def hoist_index(index: Expression) -> Expression:
        if any(isinstance(node, Call) and node.kind.has_side_effects for node in walk_tree(index)):
            return writer.bind_temporary("index", translate_expression(index, writer), index.span, index.type)
        return index

    if isinstance(target, Index):
        indexes = [
            Slice(*[end and hoist_index(end) for end in index])
            if isinstance(index, Slice)
            else hoist_index(index)
            for index in target.indexes
        ]
        target = target._replace(indexes=tuple(indexes))
    if isinstance(target, Index | Member):
        return target._replace(base=_hoist_impure_indexes(target.base, writer))
    return target


def _can_alias(target: Expression, source: Expression) -> bool:
    if not _has_arrays(source.type) or not get_referenced_names(source) & get_assigned_names(target):
        return False
    if isinstance(source, Collection):
        return source.brackets == "()"
    return not (
        isinstance(source, Call) and get_elementwise_operator(source) and not source.type.is_composite
    )


def _has_arrays(type: Type) -> bool:
    return type.rank > 0 or any(map(_has_arrays, type.members))


def _write_store(target: Expression, code: str, writer: Writer) -> None:
    if isinstance(target, Collection):
        unpacked = writer.emit_temporary("unpacked", code)
        for position, item in enumerate(target.items):
            _write_store(item, f"{unpacked}[{position}]", writer)
        return
    # An array of tuples is a tuple of arrays, so members are taken first and indexes last.
    type, indexes, members = target.type, list[Expression | Slice](), list[Member]()
    while isinstance(target, Index | Member):
        if isinstance(target, Index):
            indexes[:0] = target.indexes
        else:
            members.insert(0, target)
        target = target.base
    assert isinstance(target, Variable)
    name = writer.get_python_name(target.name)
    lvalue = name + "".join(f"[{member.position - 1}]" for member in members)
    if indexes and needs_runtime_indexing(type, indexes):
        keys = format_tuple([translate_index(index, writer).text for index in indexes])
        writer.emit_line(f"set_indexed({lvalue}, {keys}, {code})")
    elif indexes or (type.rank and not type.is_composite):
        writer.emit_line(f"{translate_subscript(PythonExpression(lvalue), indexes, writer).text} = {code}")
    else:
        new_value = f"assign_value({lvalue}, {code})" if _has_arrays(type) else code
        writer.emit_line(f"{name} = {_format_member_update(name, members, new_value)}")


def _format_member_update(original: str, members: Sequence[Member], new_value: str) -> str:
    """Return Python for a copy of the tuple `original` with `new_value` at the path `members`."""
    if not members:
        return new_value
    items = [f"{original}[{index}]" for index in range(len(members[0].base.type.members))]
    index = members[0].position - 1
    items[index] = _format_member_update(items[index], members[1:], new_value)
    return format_tuple(items)


# The log density


def _write_increment(term: Expression, writer: Writer) -> None:
    code = translate_expression(term, writer)
    if term.type != REAL:
        code = f"real({code})" if term.type == INT else f"sum_elements({code})"
    writer.emit_line(f"target += {code}")


def _write_truncation(density: Call, node: Truncation, writer: Writer) -> None:
    cumulative = node.at_lower or node.at_upper
    assert cumulative is not None
    arguments = [translate_expression(argument, writer) for argument in cumulative.arguments[1:]]
    writer.emit_line(
        "target += "
        + _translate_truncation(node, translate_expression(density.arguments[0], writer), arguments, writer)
    )


def _translate_truncation(node: Truncation, outcome: str, arguments: Sequence[str], writer: Writer) -> str:
    """Return Python for the truncation term: per element for a library distribution, once for a user's."""
    broadcast = not any(
        call and isinstance(call.callee, FunctionSignature) for call in (node.at_lower, node.at_upper)
    )

    def translate_cdf(call: Call | None) -> str:
        if call is None:
            return "None"
        if broadcast:
            return (
                f"lambda *{VARIADIC_ARGUMENTS}: "
                + translate_call(
                    call,
                    [translate_value(call.arguments[0], writer), PythonExpression(f"*{VARIADIC_ARGUMENTS}")],
                    writer,
                ).text
            )
        return f"lambda: {translate_expression(call, writer)}"

    parts = [
        outcome,
        *[translate_expression(part, writer) if part else "None" for part in (node.lower, node.upper)],
    ]
    parts += [translate_cdf(node.at_lower), translate_cdf(node.at_upper), *(arguments if broadcast else ())]
    return f"compute_truncation_term({', '.join(parts)})"


def _translate_print_item(item: Expression, writer: Writer) -> str:
    code = translate_expression(item, writer)
    return f"PrintableTuples({code}, {_get_tuple_nesting(item.type)})" if item.type.members else code


def _get_tuple_nesting(type: Type) -> tuple[object, ...]:
    return (type.depth, *map(_get_tuple_nesting, type.members)) if type.members else ()


# Control flow


def _write_if(node: If, writer: Writer) -> None:
    tests = []
    for index, (test, _) in enumerate(node.branches):
        writer.span = test.span
        with writer.enter_conditional(index > 0):
            tests.append(translate_condition(test, writer).text)
    for index, (test, body) in enumerate(node.branches):
        writer.span = test.span
        _write_body(f"{'elif' if index else 'if'} {tests[index]}", body, writer)
    if node.otherwise:
        _write_body("else", node.otherwise, writer)


def _write_for(node: For, writer: Writer) -> None:
    name = writer.declare_local(node.variable.name, INT)
    dependencies = _find_value_dependencies(node.upper)
    if not dependencies or not dependencies & find_assigned_names(node.body):
        start = translate_expression(node.lower, writer)
        opening = f"for {name} in range({start}, {translate_with_offset(node.upper, 1, writer).text})"
        with writer.open_block(opening, _find_independence(node, writer)):
            write_statements(node.body.statements, writer)
        return
    # Stan evaluates the upper bound again before each iteration.
    writer.emit_line(f"{name} = {translate_with_offset(node.lower, -1, writer).text}")
    with writer.enter_conditional():
        opening = f"while {name} < {translate_value(node.upper, writer).format_operand(SUM)}"
    _write_body(opening, node.body, writer, f"{name} += 1")


def _find_value_dependencies(bound: Expression) -> set[str]:
    """Return the variables in `bound`, except those of which only the shape is read, as in `size(x[1])`."""
    use_counts = Counter[str]()
    for node in walk_tree(bound):
        match node:
            case Variable(name=name):
                use_counts[name] += 1
            case Call(name=name, arguments=(container,), callee=Overload()) if name in SIZE_FUNCTIONS:
                while isinstance(container, Index | Member | Promote):
                    container = container.value if isinstance(container, Promote) else container.base
                if isinstance(container, Variable):
                    use_counts[container.name] -= 1
    return {name for name, count in use_counts.items() if count}


def _find_independence(loop: For, writer: Writer) -> LoopIndependence | None:
    """Return the interpreter's annotation for `loop`, with Python names. Native code ignores it."""
    independence = None if writer.has_function_arguments else analyze_loop_dependence(loop)
    if independence is None:
        return None
    return LoopIndependence(
        [name if name == "target" else writer.get_python_name(name) for name in independence.sums],
        {writer.get_python_name(name): axis for name, axis in independence.axes.items()},
    )


def _write_for_each(node: ForEach, writer: Writer) -> None:
    type, container = node.container.type, translate_expression(node.container, writer)
    if not isinstance(node.container, Variable):
        container = writer.emit_temporary("container", container)
    name, index = (
        writer.declare_local(node.variable.name, node.variable.type),
        writer.names.allocate_name("index"),
    )
    opening = f"for {index} in range(1, get_extent({container}) + 1)"
    element = f"get_indexed({container}, {index})" if type.is_composite else f"{container}[{index} - 1]"
    if type.depth == 0 and type.rank == 2:  # Stan goes row by row, whatever its manual says
        column_count = writer.emit_temporary("column_count", f"get_extent({container}, 1)")
        opening = f"for {index} in range(get_extent({container}) * {column_count})"
        element = f"get_indexed({container}, {index} // {column_count} + 1, {index} % {column_count} + 1)"
    if _has_arrays(node.variable.type) and get_referenced_names(node.container) & find_assigned_names(
        node.body
    ):
        element = f"copy_value({element})"
    _write_body(opening, node.body, writer, f"{name} = {element}")
