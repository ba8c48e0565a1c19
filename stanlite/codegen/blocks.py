"""Translates the blocks of a checked program to the functions of a Python module."""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager

from stanlite.analysis.group_effects import LOCATION, SCALE, GroupEffect
from stanlite.codegen.expressions import translate_expression
from stanlite.codegen.names import (
    DATA_NAMES,
    EXTERNAL_FUNCTIONS,
    HIDDEN_PARAMETERS,
    SWITCH_INDEXES,
    TRANSFORMED_DATA_NAMES,
    VARIES,
    EntryPoint,
    NameAllocator,
)
from stanlite.codegen.statements import BOUNDS, format_variable_spec, write_statements
from stanlite.codegen.switches import find_switch_indexes
from stanlite.codegen.writer import WIDTH, Writer, format_tuple, quote_string
from stanlite.frontend.queries import get_declarations
from stanlite.frontend.syntax import (
    OUTPUT_BLOCKS,
    STATEMENT_BLOCKS,
    Block,
    Call,
    Declaration,
    Function,
    FunctionName,
    If,
    Print,
    Program,
    ProgramBlock,
    Return,
    Statement,
    Variable,
    get_referenced_names,
    walk_tree,
)
from stanlite.frontend.types import VOID, Type


def write_program(program: Program, effects: Sequence[GroupEffect]) -> Writer:
    """Return a writer that holds the module for `program`, which reparameterizes `effects`."""
    nodes = list(walk_tree((program.functions, program.get_statements(*STATEMENT_BLOCKS))))
    variables = [node.name for node in nodes if isinstance(node, Variable | Declaration)]
    headers = [function.header for function in program.functions]
    variables += [parameter.name for header in headers for parameter in header.parameters]
    uses = {
        f.header: [n for n in walk_tree(f.body) if isinstance(n, Call | FunctionName)]
        for f in program.functions
    }
    propto_functions = frozenset(h for h in headers if any(use.kind.may_drop_constants for use in uses[h]))
    writer = Writer(
        NameAllocator(variables, headers),
        propto_functions,
        any(isinstance(node, FunctionName) for node in nodes),
    )

    data, transformed_data = get_declarations(program.data), get_declarations(program.transformed_data)
    _emit_tuple(f"{DATA_NAMES} = ", [quote_string(declaration.name) for declaration in data], "", writer)
    if program.transformed_data:
        _emit_tuple(
            f"{TRANSFORMED_DATA_NAMES} = ",
            [quote_string(declaration.name) for declaration in transformed_data],
            "",
            writer,
        )
    if switch_indexes := find_switch_indexes(program):
        writer.has_switches = True
        _emit_tuple(f"{SWITCH_INDEXES} = ", list(map(str, switch_indexes)), "", writer)
    for function in program.functions:
        _write_user_function(function, writer)
    for write_function in (
        _write_read_data,
        _write_transformed_data,
        _write_variable_specs,
        _write_parameters,
        _write_transformed_parameters,
        _write_log_density,
        _write_generated_quantities,
        _write_compute_outputs,
    ):
        write_function(program, writer)
    if effects:
        _write_rescaled_log_density(program, effects, writer)
    return writer


# The user's functions


def _write_user_function(function: Function, writer: Writer) -> None:
    header = function.header
    parameters = [
        *HIDDEN_PARAMETERS.get(header.kind, ()),
        *[writer.names.variables[p.name] for p in header.parameters],
    ]
    if header in writer.propto_functions:
        parameters.append(f"{VARIES}=None")
    decorator = f"@outlinable({_format_result_type(header.result)})"
    with writer.open_function(writer.names.functions[header], parameters, decorator, header):
        if function.body is None:
            arguments = ", ".join(
                [
                    f"{EXTERNAL_FUNCTIONS}[{quote_string(header.name)}]",
                    quote_string(header.name),
                    str(header.result.rank),
                    *parameters,
                ]
            )
            writer.emit_line(f"return call_external({arguments})")
            return
        write_statements(function.body.statements, writer)
        if header.result != VOID and not _is_exit_guaranteed(function.body):
            writer.span = header.span
            writer.emit_line(
                f"fatal_error({quote_string(f'{header.name!r} ended without returning a value')})"
            )


def _is_exit_guaranteed(block: Block | None) -> bool:
    match block and block.statements[-1:]:
        case (Return(),) | (Print(keyword="reject" | "fatal_error"),):
            return True
        case (Block() as last,):
            return _is_exit_guaranteed(last)
        case (If(branches=branches, otherwise=otherwise),):
            return all(map(_is_exit_guaranteed, [otherwise, *[body for _, body in branches]]))
    return False


def _format_result_type(type: Type, outer_rank: int = 0) -> str:
    if type == VOID:
        return "None"
    if type.members:
        return format_tuple([_format_result_type(member, outer_rank + type.depth) for member in type.members])
    leaf = f"Result({'int' if type.scalar == 'int' else 'float'}, {outer_rank + type.rank})"
    return f"Complex({leaf}, {leaf})" if type.scalar == "complex" else leaf


# Helpers that the blocks share


def _define_entry_point(
    entry: EntryPoint, writer: Writer, variables: Sequence[str] = ()
) -> AbstractContextManager[None]:
    """Open the function `entry`, which takes the program's `variables` after its fixed parameters."""
    return writer.open_function(entry.function_name, [*entry.parameter_names, *variables])


def _get_python_names(statements: Iterable[Statement], writer: Writer) -> list[str]:
    """Return the Python names by which other blocks refer to the variables that `statements` declare."""
    return [writer.names.variables[declaration.name] for declaration in get_declarations(statements)]


def _emit_tuple(prefix: str, items: Sequence[str], suffix: str, writer: Writer) -> None:
    writer.emit_list(prefix + "(", items, (",)" if len(items) == 1 else ")") + suffix)


def _emit_unpacking(statements: Iterable[Statement], source: str, writer: Writer) -> None:
    names = _get_python_names(statements, writer)
    if len(names) > 1 and len(line := f"{', '.join(names)} = {source}") <= WIDTH:
        writer.emit_line(line)
    elif names:
        _emit_tuple("", names, f" = {source}", writer)
    else:
        writer.emit_line(source)


def _emit_data_unpacking(program: Program, writer: Writer) -> None:
    if declarations := get_declarations((*program.data, *program.transformed_data)):
        names = f"{DATA_NAMES} + {TRANSFORMED_DATA_NAMES}" if program.transformed_data else DATA_NAMES
        _emit_unpacking(declarations, f"with_names(data, {names})", writer)
        _emit_switch_marker(writer)


def _emit_data_selection(program: Program, names: set[str], writer: Writer) -> None:
    """Unpack only the data in `names`, for functions so many that unpacking all would be quadratic."""
    declarations = get_declarations((*program.data, *program.transformed_data))
    if used := {index: node for index, node in enumerate(declarations) if node.name in names}:
        values = format_tuple([f"data[{index}]" for index in used])
        labels = format_tuple([quote_string(node.name) for node in used.values()])
        _emit_unpacking(used.values(), f"with_names({values}, {labels})", writer)


def _emit_switch_marker(writer: Writer) -> None:
    if writer.has_switches:
        writer.emit_line(f"mark_switches(data, {SWITCH_INDEXES})")


def _emit_return(statements: Iterable[Statement], writer: Writer) -> None:
    writer.span = None
    _emit_tuple(
        "return ",
        [writer.get_python_name(declaration.name) for declaration in get_declarations(statements)],
        "",
        writer,
    )


def _write_checked_block(statements: Sequence[Statement], writer: Writer) -> None:
    """Write `statements`, then check the constraints of their variables and return those variables."""
    write_statements(statements, writer)
    for declaration in get_declarations(statements):
        if declaration.declared.is_constrained:
            writer.span = declaration.span
            spec = format_variable_spec(declaration.name, declaration.declared, writer, BOUNDS, None)
            writer.emit_line(f"check_constraint({writer.get_python_name(declaration.name)}, {spec})")
    _emit_return(statements, writer)


# The blocks


def _write_read_data(program: Program, writer: Writer) -> None:
    with _define_entry_point(EntryPoint.READ_DATA, writer):
        for declaration in program.data:
            writer.span = declaration.span
            spec = format_variable_spec(declaration.name, declaration.declared, writer, BOUNDS)
            writer.emit_line(f"{writer.get_python_name(declaration.name)} = read_variable({spec})")
        _emit_return(program.data, writer)


def _write_transformed_data(program: Program, writer: Writer) -> None:
    if program.transformed_data:
        with _define_entry_point(EntryPoint.TRANSFORMED_DATA, writer):
            if program.data:
                _emit_unpacking(program.data, f"with_names(data, {DATA_NAMES})", writer)
                _emit_switch_marker(writer)
            _write_checked_block(program.transformed_data, writer)


def _write_variable_specs(program: Program, writer: Writer) -> None:
    blocks = [program.get_statements(block) for block in OUTPUT_BLOCKS]
    with _define_entry_point(EntryPoint.GET_VARIABLE_SPECS, writer):
        _emit_data_unpacking(program, writer)
        for declaration in (declaration for block in blocks for declaration in get_declarations(block)):
            writer.span = declaration.span
            spec = format_variable_spec(declaration.name, declaration.declared, writer, ())
            writer.emit_line(f"{writer.get_python_name(declaration.name)} = check_sizes({spec})")
        writer.span = None
        _emit_tuple(
            "return ", [format_tuple(_get_python_names(block, writer)) for block in blocks], "", writer
        )


def _write_parameters(program: Program, writer: Writer) -> None:
    with _define_entry_point(EntryPoint.PARAMETERS, writer):
        _emit_data_unpacking(program, writer)
        for declaration in program.parameters:
            writer.span = declaration.span
            spec = format_variable_spec(declaration.name, declaration.declared, writer)
            variable = writer.get_python_name(declaration.name)
            writer.emit_line(f"{variable}, unconstrained = read_variable({spec}, unconstrained)")
        _emit_return(program.parameters, writer)


def _write_transformed_parameters(program: Program, writer: Writer) -> None:
    if program.transformed_parameters:
        with _define_entry_point(
            EntryPoint.TRANSFORMED_PARAMETERS, writer, _get_python_names(program.parameters, writer)
        ):
            _emit_data_unpacking(program, writer)
            _write_checked_block(program.transformed_parameters, writer)


def _call_transformed_parameters(program: Program, target: str, jacobian: str, writer: Writer) -> None:
    if program.transformed_parameters:
        arguments = ", ".join([target, jacobian, "data", *_get_python_names(program.parameters, writer)])
        _emit_unpacking(program.transformed_parameters, f"transformed_parameters({arguments})", writer)


def _write_log_density(program: Program, writer: Writer) -> None:
    with _define_entry_point(EntryPoint.LOG_DENSITY, writer):
        _emit_data_unpacking(program, writer)
        _emit_unpacking(
            program.parameters,
            "parameters(unconstrained, data, create_parameter_reader(target, jacobian))",
            writer,
        )
        _call_transformed_parameters(program, "target", "jacobian", writer)
        write_statements(program.model, writer)


def _get_draw_names(program: Program, writer: Writer) -> list[str]:
    return _get_python_names((*program.parameters, *program.transformed_parameters), writer)


def _write_generated_quantities(program: Program, writer: Writer) -> None:
    if program.generated_quantities:
        with _define_entry_point(EntryPoint.GENERATED_QUANTITIES, writer, _get_draw_names(program, writer)):
            _emit_data_unpacking(program, writer)
            _write_checked_block(program.generated_quantities, writer)


def _write_compute_outputs(program: Program, writer: Writer) -> None:
    """Write the loop over draws. `progress` holds the current row and the number of its blocks stored."""
    draws, results, progress, draw_count, include_generated, row = map(
        writer.names.allocate_name, ("draws", "results", "progress", "draw_count", "include_generated", "row")
    )
    entry = EntryPoint.COMPUTE_OUTPUTS

    def emit_store(block: ProgramBlock, values: str) -> None:
        index = OUTPUT_BLOCKS.index(block)
        writer.emit_line(f"store_row({results}[{index}], {row}, {values})")
        writer.emit_line(f"{progress}[1] = {index + 1}")

    with (
        writer.open_function(
            entry.function_name,
            [draws, results, progress, draw_count, include_generated, *entry.parameter_names],
        ),
        writer.open_block(f"for {row} in range({progress}[0], {draw_count})"),
    ):
        writer.emit_line(f"{progress}[0], {progress}[1] = {row}, 0")
        writer.emit_line(f"unconstrained = {draws}[{row}]")
        _emit_unpacking(program.parameters, "parameters(unconstrained, data, read_variable)", writer)
        emit_store(ProgramBlock.PARAMETERS, format_tuple(_get_python_names(program.parameters, writer)))
        _call_transformed_parameters(program, "full((), 0.0)", "False", writer)
        emit_store(
            ProgramBlock.TRANSFORMED_PARAMETERS,
            format_tuple(_get_python_names(program.transformed_parameters, writer)),
        )
        if program.generated_quantities:
            with writer.open_block(f"if {include_generated} != 0"):
                emit_store(
                    ProgramBlock.GENERATED_QUANTITIES,
                    f"generated_quantities({', '.join(['rng', 'data', *_get_draw_names(program, writer)])})",
                )


# The reparameterized log density


def _write_rescaled_log_density(program: Program, effects: Sequence[GroupEffect], writer: Writer) -> None:
    writer.names.variables |= {
        LOCATION: writer.names.allocate_name("location"),
        SCALE: writer.names.allocate_name("scale"),
    }
    functions = [_write_location_scale(program, effect, writer) for effect in effects]
    arguments = ["unconstrained", "target", "transform_parameters", "location_scale", "data", "layout"]
    with writer.open_function(EntryPoint.RESCALED_LOG_DENSITY.function_name, arguments):
        _emit_switch_marker(writer)
        writer.emit_line("unconstrained = split_by_parameter(unconstrained, layout.ends)")
        writer.emit_line("context = target, transform_parameters, location_scale, layout")
        for effect, function in zip(effects, functions):
            writer.span = effect.parameter.span
            index = program.parameters.index(effect.parameter)
            writer.emit_line(
                f"unconstrained = transform_effect(unconstrained, {index}, {function}, data, context)"
            )
        writer.span = None
        writer.emit_line("log_density(unconstrained, target, data, True)")


def _write_location_scale(program: Program, effect: GroupEffect, writer: Writer) -> str:
    """Write a function that returns the location and scale of `effect`, and return its name."""
    name, parameter = (
        writer.names.allocate_name(f"compute_location_scale_{effect.parameter.name}"),
        effect.parameter,
    )
    inputs = {index: node for index, node in enumerate(program.parameters) if node.name in effect.names}
    with writer.open_function(name, ["unconstrained", "data"]):
        used_names = get_referenced_names((parameter, *inputs.values(), *effect.statements, *effect.results))
        _emit_data_selection(program, used_names, writer)
        writer.emit_line("read_variable = create_parameter_reader(None, False)")
        for index, declaration in inputs.items():
            writer.span = declaration.span
            spec = format_variable_spec(declaration.name, declaration.declared, writer)
            variable = writer.get_python_name(declaration.name)
            writer.emit_line(f"{variable} = read_variable({spec}, unconstrained[{index}])[0]")
        writer.span = parameter.span
        for array, initial_value in ((LOCATION, 0.0), (SCALE, 1.0)):
            if array in effect.names:
                spec = format_variable_spec(parameter.name, parameter.declared, writer, ())
                initial = (
                    f"declare_variable({spec}, {initial_value})"
                    if parameter.declared.type.rank
                    else initial_value
                )
                writer.emit_line(f"{writer.get_python_name(array)} = {initial}")
        write_statements(effect.statements, writer)
        writer.span = effect.results[1].span
        writer.emit_line(
            f"return {', '.join([translate_expression(result, writer) for result in effect.results])}"
        )
    return name
