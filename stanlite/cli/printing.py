"""What the commands print."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

import click

from stanlite.errors import StanliteError, ZeroVarianceError
from stanlite.results import Fit


def print_messages(kind: str, messages: Iterable[str]) -> None:
    for message in messages:
        click.echo(f"{kind}: {message}", err=True)


def print_fit(
    fit: Fit,
    as_json: bool,
    show_all: bool,
    variables: Sequence[str] = (),
    zero_variance: bool | int = False,
    **options: Any,
) -> None:
    """Print the summary of `fit` to standard output, and its problems to standard error."""
    try:
        summary = fit.summary(variables or None, zero_variance=zero_variance, **options)
    except ZeroVarianceError as error:
        summary = fit.summary(variables or None, **options)
        print_messages("No zero-variance estimates", [str(error)])
    problems = fit.find_convergence_problems(fit.summary(variables or None) if options.get("by") else summary)
    if as_json:
        k = fit.pareto_k if fit.pareto_k is None else min(fit.pareto_k, 1e300)
        metadata = {
            "method": fit.info.method,
            "seed": fit.seed,
            "chains": fit.chains,
            "draws": fit.num_draws,
            "pareto_k": k,
            "converged": fit.converged,
        }
        click.echo(
            json.dumps(
                metadata | {"problems": fit.warnings + problems, "summary": summary.to_dict()}, indent=1
            )
        )
    else:
        click.echo(summary.to_text(fold=not (show_all or variables)))
    if fit.rescaled:
        action = f"rescaled {', '.join(fit.rescaled)}"
        if fit.whitening:
            action = (
                f"whitened the latent field {', '.join(fit.rescaled)} by a sparse factor ({fit.whitening})"
            )
        print_messages("Notice", [f"{action} while sampling; --no-reparameterize turns that off"])
    if fit.pareto_k is not None:
        print_messages("Pareto k", [f"{fit.pareto_k:.2f}"])
    for problem in problems:
        click.echo(problem, err=True)


def fail_if_nothing_generated(fit: Fit) -> None:
    if fit.info.failed >= max(fit.chains * fit.num_draws, 1):
        raise StanliteError("generated quantities failed at every draw")
