"""The arguments and flags that several commands have."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from stanlite.backends.engine import ENGINES
from stanlite.data.sources import DataOverrides
from stanlite.errors import StanliteError, require_extra
from stanlite.model import Model
from stanlite.utils.method_options import MethodOptions
from stanlite.utils.progress import override_compile_notice

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


def combine_decorators(*decorators: Decorator) -> Decorator:
    def decorate_command(command: Callable[..., Any]) -> Callable[..., Any]:
        for decorator in reversed(decorators):
            command = decorator(command)
        return command

    return decorate_command


def parse_assignments(
    context: click.Context, parameter: click.Parameter, texts: Sequence[str]
) -> dict[str, Any]:
    values = DataOverrides()
    for name, _, text in (assignment.partition("=") for assignment in texts):
        try:
            values[name.strip()] = json.loads(text)
        except (ValueError, RecursionError):
            try:
                values[name.strip()] = float(text)
            except ValueError:
                raise click.BadParameter(f"write NAME=NUMBER or NAME=[1, 2], not {name}={text}") from None
    return values


program = combine_decorators(
    click.argument("program", type=click.Path()),
    click.option(
        "--include-paths",
        multiple=True,
        metavar="DIRECTORY",
        help="A directory to search for #include. May be repeated.",
    ),
)
data = combine_decorators(
    click.argument("data", type=click.Path(), nargs=-1),
    click.option(
        "--set",
        "values",
        multiple=True,
        metavar="NAME=VALUE",
        callback=parse_assignments,
        help="Give or override one variable of the data. May be repeated.",
    ),
)
drop_rows = click.option(
    "--drop-incomplete-rows", is_flag=True, help="Drop each row of the data that has a missing value."
)
model_flags = combine_decorators(
    program,
    data,
    drop_rows,
    click.option(
        "--engine",
        type=click.Choice(ENGINES),
        default="native",
        show_default=True,
        help="The back end that evaluates the model.",
    ),
)
summary_flags = combine_decorators(
    click.option("--json", "as_json", is_flag=True, help="Print the summary and the problems as JSON."),
    click.option("--all", "show_all", is_flag=True, help="Print every element of long arrays."),
)
zero_variance_flags = combine_decorators(
    click.option(
        "--zero-variance", is_flag=True, help="Add zero-variance means, and their errors, to the summary."
    ),
    click.option(
        "--zero-variance-order",
        type=click.IntRange(1, 2),
        help="Use linear (1) or quadratic (2) controls.  [default: the highest that the draws allow]",
    ),
)
scheduler = click.option(
    "--scheduler", metavar="ADDRESS", help="Run on the Dask cluster with this scheduler."
)


def create_flags(record_type: type[MethodOptions], *excluded_names: str) -> Decorator:
    """Return a decorator that adds a flag for each option with a text form. An absent flag is None."""
    flags = []
    for option in record_type.declared:
        if not option.kind or option.name in excluded_names:
            continue
        flag, help = option.name.replace("_", "-"), record_type.describe_option(option)
        if option.default is not None:
            help += f"  [default: {option.default}]"
        details: dict[str, Any] = {"help": help, "default": None, "multiple": option.repeated}
        if option.repeated:
            details["callback"] = lambda context, parameter, values: (
                values[0] if len(values) == 1 else values or None
            )
        if option.kind is not bool:
            details["type"] = click.Choice(option.kind) if isinstance(option.kind, tuple) else option.kind
        flags.append(
            click.option(
                f"--{flag}/--no-{flag}" if option.kind is bool else f"--{flag}", option.name, **details
            )
        )
    return combine_decorators(*flags)


def build_model(flags: dict[str, Any]) -> Model:
    """Return the model that the entries of `model_flags` describe, and remove those from `flags`."""
    sources = [*flags.pop("data"), flags.pop("values")]
    with override_compile_notice(flags.get("show_progress")):
        return Model(
            flags.pop("program"),
            sources,
            engine=flags.pop("engine"),
            include_paths=flags.pop("include_paths"),
            seed=flags.get("seed"),
            drop_incomplete_rows=flags.pop("drop_incomplete_rows"),
        )


@contextmanager
def connect_cluster(address: str | None) -> Iterator[Any]:
    """Yield a Dask client for the scheduler at `address`, or None if `address` is None."""
    if address is None:
        yield None
        return
    require_extra("dask", "distributed")
    from distributed import Client

    try:
        client = Client(address)
    except (OSError, ValueError) as error:
        raise StanliteError(f"cannot reach the scheduler {address}: {error}") from None
    with client:
        yield client
