"""The command that cross-validates stored runs."""

import json
from collections.abc import Sequence
from typing import Any

import click

from stanlite.cli import shared
from stanlite.errors import require_extra
from stanlite.methods.folds import get_data_labels
from stanlite.methods.sample_options import SampleOptions
from stanlite.results.loading import load
from stanlite.results.loo import compare

_JSON_FIELDS = ("elpd", "se", "mcse", "p", "is_reliable", "warnings", "groups", "elpd_i", "mcse_i", "fold_i")


@click.command("cross-validate")
@click.argument("run", type=click.Path(), nargs=-1, required=True)
@click.option(
    "--folds", default="10", show_default=True, help="The number of folds, or a data variable that has them."
)
@click.option("--groups", metavar="NAME", help="Hold out whole groups of this data variable of any RUN.")
@click.option("--subset", type=int, multiple=True, help="Hold out only this index, from 0. May be repeated.")
@click.option("--variable", metavar="NAME", help="One observed variable; by default all but predictors.")
@click.option("--seed", type=int, help="The random seed; by default that of RUN.")
@click.option("--json", "as_json", is_flag=True, help="Print JSON.")
@shared.scheduler
@shared.create_flags(SampleOptions, "seed", "output", "format", "variables", "save_warmup")
def cross_validate(
    run: Sequence[str], folds: str, groups: str | None, as_json: bool, scheduler: str | None, **options: Any
) -> None:
    """Cross-validate one RUN by refits, or rank several. The sampler's flags default to those of RUN."""
    fits = {path: load(path) for path in run}
    if len(fits) > 1 and not as_json:
        require_extra("arviz", "arviz_stats")

    def get_column(name: str) -> object:
        owner = next((fit for fit in fits.values() if name in fit.require_recipe().data), fits[run[0]])
        return get_data_labels(owner.bound_model, name)

    options["folds"] = int(folds) if folds.isdecimal() else get_column(folds)
    options["subset"] = options["subset"] or None
    options["groups"] = get_column(groups) if groups else None
    with shared.connect_cluster(scheduler) as executor:
        results = {path: fit.cross_validate(executor=executor, **options) for path, fit in fits.items()}
    if as_json:
        rows = [
            {"run": path} | {x: getattr(result, x) for x in _JSON_FIELDS} for path, result in results.items()
        ]
        click.echo(json.dumps(rows, indent=2, default=lambda array: array.tolist()))
    else:
        click.echo(compare(results).to_string() if len(results) > 1 else results[run[0]])
