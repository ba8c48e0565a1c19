"""The commands that start from a stored run."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import click

from stanlite.cli import printing, shared
from stanlite.cli.output_directory import claim_run_directory
from stanlite.cli.replicates import print_replicates
from stanlite.errors import RunError, require_extra
from stanlite.model import Model
from stanlite.results import Fit
from stanlite.results.comparison import check_same_observations
from stanlite.results.grouping import GROUPINGS
from stanlite.results.io.atomic import write_atomically
from stanlite.results.loading import load
from stanlite.results.loo import compare
from stanlite.results.plots.options import KINDS

_run_argument = click.argument("run", type=click.Path(), nargs=-1, required=True)
_variables_flag = click.option(
    "--variables", multiple=True, metavar="NAME", help="Only this variable. May be repeated."
)
_by_flag = click.option("--by", type=click.Choice(GROUPINGS), help="Show each chain or mode separately.")
_derivation_flags = shared.combine_decorators(
    click.argument("run", type=click.Path()),
    shared.data,
    click.option("--seed", type=int, help="The random seed; by default a new one."),
    click.option("--output", metavar="DIRECTORY", help="A new or empty directory to store the draws in."),
    click.option(
        "--format", type=click.Choice(("npy", "csv")), default="npy", help="With csv, CmdStan's files too."
    ),
    shared.summary_flags,
)


@click.command()
@_run_argument
@_variables_flag
@_by_flag
@click.option(
    "--percentiles",
    type=float,
    multiple=True,
    default=(5, 50, 95),
    help="A percentile to show, from 0 to 100. May be repeated.",
)
@shared.summary_flags
@shared.zero_variance_flags
def summary(run: Sequence[str], zero_variance: bool, zero_variance_order: int | None, **flags: Any) -> None:
    """Summarize RUN, which is a run's directory or CmdStan's CSV files."""
    fit = load(run)
    for warning in fit.notes + fit.warnings:
        click.echo(warning, err=True)
    printing.print_fit(fit, zero_variance=zero_variance_order or zero_variance, **flags)


@click.command()
@_run_argument
def diagnose(run: Sequence[str]) -> None:
    """Print the problems of RUN and their remedies."""
    click.echo(load(run).diagnose())


def _get_default_path(run: Sequence[str], name: str) -> str:
    return str(Path(run[0]) / name if Path(run[0]).is_dir() else name)


def _use_headless_backend() -> None:
    require_extra("plots", "matplotlib")
    import matplotlib

    matplotlib.use("agg")


def _parse_labels(context: click.Context, parameter: click.Parameter, texts: Sequence[str]) -> dict[str, str]:
    if invalid := [text for text in texts if "=" not in text]:
        raise click.BadParameter(f"write NAME=TEXT, not {invalid[0]}")
    return {name.strip(): label for name, _, label in (text.partition("=") for text in texts)}


@click.command()
@_run_argument
@click.option(
    "--kind", type=click.Choice(list(KINDS)), default="trace", show_default=True, help="The kind of plot."
)
@_variables_flag
@click.option(
    "--by", metavar="NAME", help="chain or mode (density, forest), or a data variable (band, predictive)."
)
@click.option("--x", metavar="NAME", help="The data variable on a band's horizontal axis.")
@click.option("--y-obs", metavar="NAME", help="The data variable to draw as points on a band.")
@click.option(
    "--ci-probs",
    type=float,
    multiple=True,
    help="The probability of an interval or contour. May be repeated.",
)
@click.option(
    "--references",
    multiple=True,
    metavar="NAME=VALUE",
    callback=lambda *arguments: shared.parse_assignments(*arguments) or None,
    help="Mark this value of a variable or element. May be repeated.",
)
@click.option("--log-scale", multiple=True, metavar="NAME", help="Show its logarithm. May be repeated.")
@click.option("--sharex", is_flag=True, help="Put all variables of a forest plot on one axis.")
@click.option(
    "--labels",
    multiple=True,
    metavar="NAME=TEXT",
    callback=_parse_labels,
    help="The text for a variable or element. May be repeated.",
)
@click.option("--title", help="The figure's title.")
@click.option(
    "--figsize", type=float, nargs=2, metavar="WIDTH HEIGHT", help="The figure's width and height in inches."
)
@click.option(
    "--output", metavar="FILE", help="A PNG, PDF or SVG file; by default KIND.png in the run's directory."
)
def plot(run: Sequence[str], kind: str, variables: Sequence[str], output: str | None, **options: Any) -> None:
    """Draw a plot of RUN."""
    _use_headless_backend()
    figure = load(run).plot(kind, variables or None, **options)
    output = output or _get_default_path(run, f"{kind}.png")
    if not Path(output).suffix:
        output += ".png"
    try:
        with write_atomically([output], replace=True) as (temporary_path,):
            figure.savefig(temporary_path, dpi=120)
    except ValueError as error:
        raise RunError(f"cannot write {output}: {error}") from None
    click.echo(output)


@click.command()
@_run_argument
@click.option(
    "--output", metavar="FILE", help="The HTML file; by default report.html in the run's directory."
)
def report(run: Sequence[str], output: str | None) -> None:
    """Write one HTML page about RUN."""
    _use_headless_backend()
    load(run).report(output := output or _get_default_path(run, "report.html"))
    click.echo(output)


@click.command()
@_run_argument
@click.option(
    "--output", required=True, metavar="PATH", help="A NetCDF file (.nc), or a directory for CmdStan's CSV."
)
def export(run: Sequence[str], output: str) -> None:
    """Write RUN for other tools."""
    if output.endswith(".nc"):
        load(run).to_netcdf(output)
        click.echo(output)
    else:
        click.echo("\n".join(load(run).save_csvfiles(output)))


def _run_derivation(
    method: Callable[..., Fit],
    run: str,
    data: Sequence[str],
    values: dict[str, Any],
    program: str | None = None,
    **flags: Any,
) -> None:
    """Call `method` of `Model` on the stored `run`, with its own program or else `program`."""
    fit, new_data = load(run), [*data, values] if data or values else None
    if program:
        model = Model(
            program,
            [fit.recipe.data if fit.recipe and not data else {}, *data, values],
            engine=fit.recipe.engine if fit.recipe else "native",
            labels=fit.labels,
        )
        new_data = None
    else:
        model = Model.from_recipe(fit.require_recipe())
    with claim_run_directory(flags["output"], method.__name__) as directory:
        result = method(model, fit, new_data, seed=flags["seed"])
        result.save(directory, flags["format"])
    if result.info.is_prediction:
        print_replicates(result, flags["as_json"], flags["show_all"], fit)
    else:
        printing.print_fit(result, flags["as_json"], flags["show_all"])
    printing.fail_if_nothing_generated(result)


@click.command("generate-quantities")
@_derivation_flags
@click.option(
    "--program",
    metavar="FILE",
    help="Another program with the same parameters. Any DATA must then be complete.",
)
def generate_quantities(**flags: Any) -> None:
    """Run generated quantities at the draws of RUN, with its own data or new DATA."""
    _run_derivation(Model.generate_quantities, **flags)


@click.command()
@_derivation_flags
@click.option(
    "--allow-new-levels", is_flag=True, help="Draw the effects of unseen groups, and later latent states."
)
def predict(allow_new_levels: bool, **flags: Any) -> None:
    """Draw the observed variables from the posterior of RUN, for its own rows or those of new DATA."""

    def predict(model: Model, fit: Fit, data: Any, seed: int | None) -> Fit:
        return model.predict(fit, data, seed=seed, allow_new_levels=allow_new_levels)

    _run_derivation(predict, **flags)


@click.command()
@_run_argument
@click.option("--variable", metavar="NAME", help="One observed variable; by default all.")
@click.option("--moment-match", is_flag=True, help="Use moment matching where Pareto k is high.")
@click.option("--refit", is_flag=True, help="Refit without each observation whose Pareto k remains high.")
def loo(run: Sequence[str], variable: str | None, **corrections: bool) -> None:
    """PSIS-LOO of one RUN, or a ranking of several."""
    is_single_run = all(Path(path).is_file() for path in run)  # the chains of a run, as CSV
    fits = {run[0]: load(run)} if is_single_run else {path: load(path) for path in run}
    if len(fits) == 1:
        click.echo(fits[run[0]].loo(variable, **corrections))
        return
    check_same_observations(fits.values())
    scores = {x: fit.loo(variable, **corrections) for x, fit in fits.items() if any(corrections.values())}
    click.echo(compare(scores or fits, variable).to_string())
