"""The command that estimates evidences and Bayes factors."""

import json
from collections.abc import Sequence
from typing import Any

import click

from stanlite.errors import StanliteError
from stanlite.results.evidence.estimate import Evidence
from stanlite.results.loading import load


def _estimate_run(path: str, seed: int | None) -> Evidence:
    fit = load(path)
    try:
        return fit.estimate_evidence(seed=seed)
    except StanliteError as error:
        raise click.ClickException(f"{path}: {error}") from None


def _format_row(row: dict[str, Any], width: int) -> str:
    text = f"{row['run']:{width}}  {row['log_evidence']:12.3f}  {row['standard_error']:6.3f}"
    if "log_bayes_factor" in row:
        text += f"  {row['log_bayes_factor']:16.3f}  {row['bayes_factor_standard_error']:6.3f}"
    return f"{text}  {row['method']}{'' if row['is_reliable'] else ', UNRELIABLE'}"


@click.command()
@click.argument("run", type=click.Path(), nargs=-1, required=True)
@click.option("--seed", type=int, help="The random seed; by default a new one.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
def evidence(run: Sequence[str], seed: int | None, as_json: bool) -> None:
    """The log evidence of each RUN, and its log Bayes factor against the run with the highest."""
    estimates = [(path, _estimate_run(path, seed)) for path in run]
    estimates.sort(key=lambda pair: -pair[1].log_evidence)
    best, rows = estimates[0][1], []
    for path, estimate in estimates:
        fields = ("log_evidence", "standard_error", "is_reliable", "method", "warnings", "uniform_parameters")
        rows.append(row := {"run": path} | {name: getattr(estimate, name) for name in fields})
        if len(estimates) > 1:
            factor = estimate.compute_bayes_factor(best)
            row["log_bayes_factor"] = factor.log_bayes_factor
            row["bayes_factor_standard_error"] = 0.0 if estimate is best else factor.standard_error
        if estimate.uniform_parameters:
            click.echo(f"{path}: uniform prior on {', '.join(estimate.uniform_parameters)}", err=True)
    if as_json:
        click.echo(json.dumps(rows, indent=2))
        return
    width = max(map(len, ("run", *run)))
    factor_header = f"  {'log Bayes factor':>16}  {'error':>6}" if len(rows) > 1 else ""
    click.echo(f"{'run':{width}}  {'log evidence':>12}  {'error':>6}{factor_header}  method")
    click.echo("\n".join(_format_row(row, width) for row in rows))
