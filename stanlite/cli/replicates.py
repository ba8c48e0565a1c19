"""Prints the results of `predict` and `prior-predict`, which have a column for each observation."""

import click

from stanlite.cli import printing
from stanlite.results import Fit
from stanlite.results.summary import summarize_draws


def print_replicates(result: Fit, as_json: bool, show_all: bool, source: Fit | None = None) -> None:
    """Print `result` as `print_fit` does, without summarizing the replicates that the table omits.

    Convergence is then checked on the printed rows, and on the parameters of the `source` of the replicates.
    """
    from stanlite.results.pointwise import get_replicates

    if as_json or show_all or any(name in result for name in result.info.integers):
        printing.print_fit(result, as_json, show_all)
        return
    draws, replicates = {name: result.draws(name) for name in result}, get_replicates(result)
    summary = summarize_draws(draws, (5, 50, 95), result.get_axis_labels, result.info.is_chain, replicates)
    summary.set_display_names(result.get_display_names(draws))
    click.echo(summary.to_text())
    problems = result.find_convergence_problems(summary)
    if source is not None and not problems:
        problems = source.find_convergence_problems(
            source.summary([x for x in source.info.parameters if x in source])
        )
    for problem in problems:
        click.echo(problem, err=True)
