"""The commands that run Markov chains."""

from typing import Any

import click

from stanlite.cli import printing, shared
from stanlite.cli.output_directory import claim_run_directory
from stanlite.methods.sample_options import SampleOptions


@click.command()
@shared.model_flags
@shared.create_flags(SampleOptions)
@shared.scheduler
@shared.summary_flags
@shared.zero_variance_flags
def sample(
    as_json: bool,
    show_all: bool,
    zero_variance: bool,
    zero_variance_order: int | None,
    scheduler: str | None,
    **flags: Any,
) -> None:
    """Sample the posterior of PROGRAM, and print its summary.

    Each DATA is a JSON file, an R dump, a table (such as CSV, Excel or Parquet) or a NumPy file.
    """
    # A bad option is refused before the compiler starts.
    SampleOptions.resolve_keywords(
        {option.name: flags.get(option.name) for option in SampleOptions.declared} | {"output": ""}
    )
    program_path, model = flags["program"], shared.build_model(flags)
    with (
        shared.connect_cluster(scheduler) as executor,
        claim_run_directory(flags["output"], program_path) as flags["output"],
    ):
        fit = model.sample(executor=executor, **flags)
    printing.print_fit(fit, as_json, show_all, zero_variance=zero_variance_order or zero_variance)
    printing.fail_if_nothing_generated(fit)


@click.command()
@click.argument("directory", type=click.Path())
@click.option("--iter-sampling", type=int, help="Extend each chain to this many iterations in all.")
@click.option("--parallel-chains", type=int, help="How many chains to run at once.")
@click.option("--show-progress/--no-show-progress", default=None, help="Show a progress bar.")
@shared.scheduler
@shared.summary_flags
def resume(directory: str, as_json: bool, show_all: bool, scheduler: str | None, **flags: Any) -> None:
    """Finish or extend the run in DIRECTORY."""
    from stanlite.methods.resume import resume as resume_run

    with shared.connect_cluster(scheduler) as executor:
        printing.print_fit(resume_run(directory, executor=executor, **flags), as_json, show_all)
