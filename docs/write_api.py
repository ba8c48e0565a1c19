"""Write api.md from the signatures, docstrings, options and commands: `python docs/write_api.py`.

Every name in `stanlite.__all__` is listed, and every public member that `INTERNAL_MEMBERS` does not name.
A docstring's `Args:` or `Attributes:` section becomes a table. Its entries are `name: text` or
`name (type): text`.
"""

import ast
import inspect
import re
import textwrap
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import click

import stanlite
from stanlite.cli.group import main
from stanlite.evaluation.stan_functions import StanFunction
from stanlite.mcmc.adaptation.events import WarmupEvent
from stanlite.mcmc.adaptation.schedules import Monitor
from stanlite.mcmc.tempering.summary import LadderSummary
from stanlite.methods.many import Calibration
from stanlite.results.cross_validation import CrossValidation
from stanlite.results.evidence.estimate import BayesFactor, Evidence
from stanlite.results.profile import BlockTime, LineTime, Profile
from stanlite.results.summary import Summary
from stanlite.utils.method_options import MethodOptions

PAGE = Path(__file__).with_name("api.md")
RESULT_TYPES = (
    Summary,
    CrossValidation,
    Evidence,
    BayesFactor,
    Calibration,
    Profile,
    LineTime,
    BlockTime,
    WarmupEvent,
    LadderSummary,
    Monitor,
    StanFunction,
)
INTERNAL_MEMBERS = {
    "Fit": "bound_model find_convergence_problems from_draws model observed require_recipe select_draws",
    "CallableModel": "append_nan_origin compute_outputs describe_support_mismatches "
    "find_nonfinite_statement unconstrain",
    "Summary": "set_display_names",
}
INTERNAL_PREFIXES = ("_", "get_")
# These options accept several types, which their validation tells apart, so their annotations are opaque.
OPTION_TYPES = {
    "inits": "float | Mapping | FilePath | Fit | list | None",
    "step_size": "float | Sequence[float] | Callable[[Monitor], float] | None",
    "inv_metric": "ArrayLike | FilePath | None",
    "executor": "Executor | None",
}
TOPIC_PAGES = {
    "compilation.md": "Model Model.with_data",
    "cross-validation.md": "Fit.cross_validate Fit.loo compare",
    "diagnostics.md": "Fit.summary Fit.diagnose Model.calibrate",
    "evidence.md": "Fit.estimate_evidence",
    "exports.md": "Fit.save_csvfiles Fit.to_arviz load",
    "language.md": "check",
    "methods.md": "Model.optimize Model.laplace Model.variational Model.pathfinder Model.functions",
    "modes.md": "Fit.modes",
    "plots.md": "Fit.plot Fit.report",
    "predictions.md": "Model.prior_predict Fit.generate_quantities Fit.predict Fit.log_prior",
    "profiling.md": "Model.profile",
    "runs.md": "Model.sample_many Fit.save resume",
    "samplers.md": "Model.sample Fit.warmup_events Fit.zero_variance CallableModel step_ladder",
    "tempering.md": "Fit.ladders",
}
INTRODUCTION = """\
# API and command reference

[Model](#model) · [Fit](#fit) · [CallableModel](#callablemodel) · [Functions](#functions) ·
[Other types](#other-types) · [Errors](#errors) · [Commands](#commands)

Import the classes, functions and errors from `stanlite`. `help()` and `--help` show the same descriptions as
this page, which `python docs/write_api.py` generates from the code.

| Notation | Meaning |
|---|---|
| `FilePath` | A `str` or `os.PathLike` |
| `DataInput` | A file's path, a dict, a data frame, a list of those, or `None`: see [Data](data.md#sources) |
| `ExternalFunctions` | A dict of Python functions, by name |
| `PointFunction` | A Python function of `x` |
| `Executor` | Any object with `submit`, as in `concurrent.futures` and Dask |
| `x` | A vector of `model.dimension` unconstrained parameter values |
| `**options` | The keywords in the method's table. One that is `None` takes its default. |
| (nuts, hmc) | The values of `algorithm` that an option applies to, if not all |"""
COMMANDS_INTRODUCTION = """\
## Commands

Run `stanlite COMMAND` or `python -m stanlite COMMAND`. Results go to standard output; progress, warnings and
errors go to standard error. The exit status is 1 for an error, 2 for an invalid flag, and 130 after Ctrl-C.

`PROGRAM` is a Stan file, `DATA` a [data file](data.md#sources), and `RUN` the directory of a
[stored run](runs.md) or CmdStan's CSV files. A Python option is a flag with hyphens: `iter_warmup` is
`--iter-warmup`, and `save_warmup` is `--save-warmup` or `--no-save-warmup`. Options that take a Python object
have no flag."""
MIN_SHARED_FLAG_USES = 3
MAX_LINE_LENGTH = 100
_SECTION = re.compile(r"^(Args|Attributes):\n((?:    .*\n?)+)", re.MULTILINE)
_ENTRY = re.compile(r"^    (\w+)(?: \((.+?)\))?: (.*(?:\n        .*)*)", re.MULTILINE)


@cache
def parse_definition(definition: Any) -> Any:
    """Return the syntax tree of a class or function. Unlike `inspect.signature`, it keeps type aliases."""
    return ast.parse(textwrap.dedent(inspect.getsource(definition))).body[0]


def format_type(annotation: ast.expr | None) -> str:
    if isinstance(annotation, ast.Constant):
        return str(annotation.value)
    if isinstance(annotation, ast.Subscript) and ast.unparse(annotation.value) == "OptionField":
        return format_type(annotation.slice.elts[0])
    return ast.unparse(annotation).replace("'", '"') if annotation else ""


def format_default(source: str) -> str:
    return source.replace("'", '"')


def format_code(text: str) -> str:
    return f"`{text}`" if text else ""


def format_table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [" | ".join(cell.replace("|", "\\|") for cell in row) for row in (header, *rows)]
    return "\n".join([f"| {lines[0]} |", "|---" * len(header) + "|", *(f"| {line} |" for line in lines[1:])])


def list_bases(owner: type) -> list[type]:
    """Return the classes of stanlite that `owner` inherits from, and then `owner`."""
    return [base for base in reversed(owner.__mro__) if base.__module__.startswith("stanlite")]


def collect_field_types(owner: type) -> dict[str, str]:
    return {
        node.target.id: format_type(node.annotation)
        for base in list_bases(owner)
        for node in parse_definition(base).body
        if isinstance(node, ast.AnnAssign)
    }


def get_options_record(function: Any) -> type[MethodOptions] | None:
    """Return the record whose fields are the keywords of `function`, if `accept_keywords` wraps it."""
    record = inspect.unwrap(function).__annotations__.get("options")
    return record if isinstance(record, type) and issubclass(record, MethodOptions) else None


def collect_parameters(function: Callable[..., Any]) -> dict[str, tuple[str, str]]:
    """Return the type and the default of each parameter of `function`, as source text."""
    if record := get_options_record(function):
        choices = {
            option.name: " | ".join(f'"{choice}"' for choice in option.kind)
            for option in record.declared
            if isinstance(option.kind, tuple)
        }
        types = collect_field_types(record) | choices | OPTION_TYPES
        return {option.name: (types[option.name], repr(option.default)) for option in record.declared}
    arguments = parse_definition(function).args
    types = {node.arg: format_type(node.annotation) for node in ast.walk(arguments) if type(node) is ast.arg}
    return {
        name: (types[name], "" if parameter.default is parameter.empty else repr(parameter.default))
        for name, parameter in inspect.signature(function).parameters.items()
    }


def format_signature(name: str, definition: Any) -> str:
    """Return a call of the function or class, without the types that its table of arguments gives."""
    function = definition.__init__ if inspect.isclass(definition) else definition
    parts = []
    documented = {entry[0] for entry in _ENTRY.findall(inspect.getdoc(definition) or "")}
    for key, parameter in inspect.signature(function).parameters.items():
        if key in ("self", "cls"):
            continue
        annotation, default = collect_parameters(function)[key]
        if parameter.kind is parameter.KEYWORD_ONLY and not any(part.startswith("*") for part in parts):
            parts.append("*")
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        if stars or key in documented:
            parts.append(stars + key + (default and f"={format_default(default)}"))
        else:
            parts.append(f"{key}: {annotation}" + (default and f" = {format_default(default)}"))
    parts = ["**options"] if get_options_record(function) else parts
    result = "" if function.__name__ == "__init__" else format_type(parse_definition(function).returns)
    text = f"{name}({', '.join(parts)})"
    if len(text) + len(result) > MAX_LINE_LENGTH:
        text = f"{name}(\n" + "".join(f"    {part},\n" for part in parts) + ")"
    return f"```text\n{text}{result and f' -> {result}'}\n```"


def format_docstring(definition: Any, name: str) -> str:
    """Return the docstring of `definition`, with its sections as tables and a link to its topic's page."""

    def format_section(section: re.Match[str]) -> str:
        entries = [(key, kind, " ".join(text.split())) for key, kind, text in _ENTRY.findall(section[2])]
        if section[1] == "Attributes":
            types = collect_field_types(definition)
            rows = [(f"`{key}`", f"`{kind or types[key]}`", text) for key, kind, text in entries]
            return format_table(("Attribute", "Type", "Meaning"), rows) + "\n"
        parameters = collect_parameters(definition.__init__ if inspect.isclass(definition) else definition)
        rows = [
            (f"`{key}`", f"`{parameters[key][0]}`", format_code(format_default(parameters[key][1])), text)
            for key, _, text in entries
        ]
        return format_table(("Argument", "Type", "Default", "Meaning"), rows) + "\n"

    if not definition.__doc__:
        raise ValueError(f"{name} has no docstring: write one, or add the member to INTERNAL_MEMBERS")
    summary, separator, details = inspect.cleandoc(definition.__doc__).partition("\n\n")
    for page in (page for page, names in TOPIC_PAGES.items() if name in names.split()):
        title = PAGE.with_name(page).read_text(encoding="utf-8").partition("\n")[0].removeprefix("# ")
        summary += f" See [{title}]({page})."
    return _SECTION.sub(format_section, summary + separator + details).strip()


def format_function(name: str, function: Callable[..., Any]) -> Iterator[str]:
    yield f"### {name}"
    yield format_signature(name, function)
    if name == "CallableModel.sample":
        yield "The options are those of [Model.sample](#modelsample)."
    else:
        yield format_docstring(function, name)


def format_class(owner: type, heading_level: int) -> Iterator[str]:
    """Yield the description of `owner`, a table of its properties, and a section for each method."""
    name = owner.__name__
    yield f"{'#' * heading_level} {name}"
    if owner in (stanlite.Model, stanlite.CallableModel):  # users construct no other class
        yield format_signature(name, owner)
    yield format_docstring(owner, name)
    members = {
        key: member
        for base in list_bases(owner)
        for key, member in vars(base).items()
        if not key.startswith(INTERNAL_PREFIXES) and key not in INTERNAL_MEMBERS.get(name, "").split()
    }
    rows = []
    for key, member in members.items():
        if isinstance(member, property | cached_property):
            getter = member.fget if isinstance(member, property) else member.func
            description = " ".join(format_docstring(getter, f"{name}.{key}").split())
            rows.append((f"`{key}`", f"`{format_type(parse_definition(getter).returns)}`", description))
    if rows:
        yield format_table(("Property", "Type", "Meaning"), rows)
    for key, member in members.items():
        if inspect.isfunction(function := getattr(member, "__func__", member)):
            heading, *body = format_function(f"{name}.{key}", function)
            yield from ["#" * (heading_level - 2) + heading, *body]


def describe_flag(flag: click.Option) -> tuple[str, str, str]:
    """Return the usage, the default and the help of `flag`."""
    value = "|".join(flag.type.choices) if isinstance(flag.type, click.Choice) else flag.type.name
    usage = "/".join(flag.opts + flag.secondary_opts)
    if not flag.is_flag:
        usage += f" {flag.metavar or (value if '|' in value else value.split()[0].upper())}"
    default = flag.default if type(flag.default) in (str, int, float, tuple) else ""
    default_text = ", ".join(map(str, default)) if isinstance(default, tuple) else str(default)
    return f"`{usage}`", "required" if flag.required else format_code(default_text), flag.help or ""


def format_argument(argument: click.Argument) -> str:
    text = argument.name.upper() + ("..." if argument.nargs == -1 else "")
    return text if argument.required else f"[{text}]"


def format_commands() -> Iterator[str]:
    """Yield a section for each command. Flags that another table describes are only named."""
    context = click.Context(main)
    commands = {name: main.get_command(context, name) for name in main.list_commands(context)}
    options = {
        (option.name, record.describe_option(option))
        for record in MethodOptions.__subclasses__()
        for option in record.declared
    }
    option_flags: dict[str, list[str]] = {name: [] for name in commands}
    other_flags: dict[str, dict[str, tuple[str, str, str]]] = {name: {} for name in commands}
    for name, command in commands.items():
        for flag in (parameter for parameter in command.params if isinstance(parameter, click.Option)):
            description = (flag.help or "").partition("  [default")[0]
            if hasattr(stanlite.Model, name.replace("-", "_")) and (flag.name, description) in options:
                option_flags[name].append(flag.opts[0])
            else:
                other_flags[name][flag.opts[0]] = describe_flag(flag)
    uses = Counter(row for flags in other_flags.values() for row in flags.values())
    shared_rows = [row for row, count in uses.items() if count >= MIN_SHARED_FLAG_USES]
    header = ("Flag", "Default", "Meaning")
    yield from (COMMANDS_INTRODUCTION, "### Shared flags", format_table(header, shared_rows))
    for name, command in commands.items():
        arguments = [format_argument(item) for item in command.params if isinstance(item, click.Argument)]
        yield f"### stanlite {name}"
        yield f"```text\nstanlite {name} {' '.join(arguments)}\n```"
        yield inspect.cleandoc(command.help)
        if rows := [row for row in other_flags[name].values() if row not in shared_rows]:
            yield format_table(header, rows)
        if shared := [flag for flag, row in other_flags[name].items() if row in shared_rows]:
            yield f"[Shared flags](#shared-flags): {', '.join(map(format_code, shared))}."
        if option_flags[name]:
            method = name.replace("-", "_")
            flags = ", ".join(map(format_code, option_flags[name]))
            yield f"Options of [Model.{method}](#model{method}): {flags}."


def render_page() -> str:
    exports = {name: getattr(stanlite, name) for name in stanlite.__all__}
    errors = {name: value for name, value in exports.items() if name.endswith("Error")}
    classes = [stanlite.Model, stanlite.Fit, stanlite.CallableModel]
    other_classes = [
        value
        for name, value in exports.items()
        if inspect.isclass(value) and value not in classes and name not in errors
    ]
    blocks = [INTRODUCTION]
    for owner in classes:
        blocks += format_class(owner, 2)
    blocks.append("## Functions")
    for name, value in exports.items():
        blocks += format_function(name, value) if inspect.isfunction(value) else ()
    blocks += ["## Other types", "Methods return these, or pass them to your functions."]
    for owner in (*other_classes, *RESULT_TYPES):
        blocks += format_class(owner, 3)
    error_rows = [
        (f"`{name}`", f"`{error.__base__.__name__}`", " ".join(format_docstring(error, name).split()))
        for name, error in sorted(errors.items(), key=lambda item: len(item[1].__mro__))
    ]
    blocks += ["## Errors", format_table(("Class", "Base class", "Meaning"), error_rows), *format_commands()]
    return "\n\n".join(blocks) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render_page(), encoding="utf-8")
