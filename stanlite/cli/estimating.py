"""The commands that optimize, approximate and simulate."""

from collections.abc import Callable
from typing import Any

import click

from stanlite.cli import printing, shared
from stanlite.cli.output_directory import claim_run_directory
from stanlite.cli.replicates import print_replicates
from stanlite.methods.options import LaplaceOptions, OptimizeOptions, PathfinderOptions, VariationalOptions
from stanlite.methods.sample_options import SampleOptions
from stanlite.model import Model
from stanlite.results import Fit
from stanlite.utils.method_options import MethodOptions


def _create_command(method: Callable[..., Fit], record_type: type[MethodOptions], help: str) -> click.Command:
    @click.command(method.__name__, help=help)
    @shared.model_flags
    @shared.create_flags(record_type)
    @shared.summary_flags
    def command(as_json: bool, show_all: bool, **flags: Any) -> None:
        program_path, model = flags["program"], shared.build_model(flags)
        with claim_run_directory(flags["output"], program_path) as flags["output"]:
            fit = method(model, **flags)
        printing.print_fit(fit, as_json, show_all)

    return command


optimize = _create_command(Model.optimize, OptimizeOptions, "Find the mode of PROGRAM given DATA.")
laplace = _create_command(Model.laplace, LaplaceOptions, "Draw from the normal approximation at the mode.")
variational = _create_command(
    Model.variational, VariationalOptions, "Draw from the normal approximation that ADVI finds."
)
pathfinder = _create_command(Model.pathfinder, PathfinderOptions, "Draw from Pathfinder's approximation.")


@click.command("prior-predict")
@shared.model_flags
@shared.create_flags(SampleOptions, "variables")
@shared.summary_flags
def prior_predict(
    as_json: bool, show_all: bool, output: str | None, format: str | None, **flags: Any
) -> None:
    """Draw the parameters from their priors, and then the observed data."""
    program_path, model = flags["program"], shared.build_model(flags)
    with claim_run_directory(output, program_path) as directory:
        fit = model.prior_predict(**{name: value for name, value in flags.items() if value is not None})
        fit.save(directory, format or "npy")
    print_replicates(fit, as_json, show_all)


@click.command()
@shared.model_flags
@click.option("--simulations", type=int, default=400, show_default=True, help="Data sets to draw and fit.")
@shared.create_flags(SampleOptions, "variables", "output", "format")
@shared.scheduler
def calibrate(simulations: int, scheduler: str | None, **flags: Any) -> None:
    """Test by simulation that the sampler recovers parameters drawn from the prior."""
    model = shared.build_model(flags)
    with shared.connect_cluster(scheduler) as executor:
        result = model.calibrate(
            simulations, executor=executor, **{k: v for k, v in flags.items() if v is not None}
        )
    click.echo(repr(result))
    click.get_current_context().exit(0 if result.passed else 1)
