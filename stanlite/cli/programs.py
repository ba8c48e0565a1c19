"""The commands that examine a program without fitting it."""

import json
from collections.abc import Sequence
from typing import Any

import click

from stanlite import model
from stanlite.cli import printing, shared


@click.command()
@shared.program
@shared.data
@shared.drop_rows
def check(program: str, data: Sequence[str], values: dict[str, Any], **options: Any) -> None:
    """Check the syntax and types of PROGRAM, and DATA against its declarations."""
    sources = [*data, values] if data or values else None
    printing.print_messages("Notice", model.check(program, sources, **options))
    click.echo(f"{program} is valid" + (", and the data fit it." if sources else "."))


@click.command("format")
@shared.program
def format_(program: str, include_paths: Sequence[str]) -> None:
    """Print PROGRAM in current syntax, with its comments."""
    click.echo(model.format_file(program, include_paths=include_paths).encode(), nl=False)


@click.command("compile")
@shared.program
def compile_(program: str, include_paths: Sequence[str]) -> None:
    """Print the Python that PROGRAM translates to."""
    click.echo(model.translate_file(program, include_paths=include_paths).encode(), nl=False)


@click.command()
@shared.model_flags
@click.option(
    "--fit", "run", type=click.Path(), help="A run at whose draws to measure; by default at random points."
)
@click.option("--duration", default=1.0, show_default=True, help="About how many seconds to measure for.")
@click.option("--seed", type=int, help="The random seed; by default a new one.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def profile(run: str | None, duration: float, as_json: bool, **flags: Any) -> None:
    """Print the time per gradient of each line of PROGRAM, and the time in each profile block."""
    from stanlite.results.loading import load

    fit = None if run is None else load(run)
    result = shared.build_model(flags).profile(fit=fit, duration=duration, seed=flags["seed"])
    click.echo(json.dumps(result.to_dict(), indent=1) if as_json else str(result))
