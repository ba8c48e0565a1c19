"""The method `sample`."""

from typing import Any

import numpy as np

from stanlite.cmdstan.arguments import Arguments
from stanlite.cmdstan.console import IterationPrinter, format_exception
from stanlite.cmdstan.invocation import Invocation, read_values
from stanlite.errors import StanliteError
from stanlite.mcmc.adaptation.options import DEFAULT_ADAPTATION, AdaptationOptions
from stanlite.mcmc.metric import compute_inverse, compute_inverse_diagonal
from stanlite.mcmc.registry import FIXED
from stanlite.methods.sample_options import SampleOptions
from stanlite.methods.sampling import Run
from stanlite.results import Fit
from stanlite.results.stan_csv.formatting import (
    format_adaptation,
    format_comments,
    format_metric_json,
    format_timing,
)
from stanlite.results.stan_csv.reader import SAMPLER_COLUMNS

_SHORT_WARMUP = 300
_DEFAULT_CHAIN_COUNT = 4


def resolve_warmup(arguments: Arguments) -> None:
    """Shorten a warm-up of unspecified length if it compares chains, and so repeats itself when necessary.

    A saved warm-up keeps CmdStan's length, since CmdStanPy 1 expects that many rows.
    """
    is_unspecified = arguments.get_given("sample.num_warmup") is None
    is_compared = arguments["sample.num_chains"] > 1 and arguments["sample.adapt.engaged"]
    is_nuts = arguments["sample.hmc.engine"] == "nuts"
    if is_unspecified and is_compared and is_nuts and not arguments["sample.save_warmup"]:
        arguments["sample.num_warmup"] = _SHORT_WARMUP


def _choose_adaptation(chain_count: int) -> AdaptationOptions:
    """Give the mode search the budget of a default run, since processes do not share what they find."""
    modes, factor = DEFAULT_ADAPTATION.modes, max(_DEFAULT_CHAIN_COUNT / chain_count, 1.0)
    return DEFAULT_ADAPTATION._replace(
        modes=modes._replace(
            screening_fraction=factor * modes.screening_fraction, search_factor=factor * modes.search_factor
        )
    )


def _read_sampler_keywords(invocation: Invocation) -> dict[str, Any]:
    """Return the keywords of `sample` that `fixed_param` lacks. None selects a keyword's default."""
    arguments = invocation.arguments
    keywords = {
        "iter_warmup": arguments["sample.num_warmup"],
        "save_warmup": arguments["sample.save_warmup"],
        "adapt_engaged": arguments["sample.adapt.engaged"],
        "adapt_delta": arguments.get_given("sample.adapt.delta"),
        "step_size": arguments.get_given("sample.hmc.stepsize"),
        "metric": arguments.get_given("sample.hmc.metric"),
    }
    if arguments["sample.hmc.metric_file"]:
        paths = invocation.list_paths("sample.hmc.metric_file", invocation.chain_ids, may_be_shared=True)
        keywords |= {"inv_metric": list(map(read_values, paths)), "metric": arguments["sample.hmc.metric"]}
    if arguments["sample.hmc.engine"] == "nuts":
        return keywords | {"max_treedepth": arguments["sample.hmc.nuts.max_depth"]}
    int_time = arguments["sample.hmc.static.int_time"]
    return keywords | {"algorithm": "hmc", "int_time": int_time, "jitter_steps": False}


def _build_options(invocation: Invocation) -> SampleOptions:
    arguments, model, chain_count = invocation.arguments, invocation.model, len(invocation.chain_ids)
    if is_fixed := arguments["sample.algorithm"] == FIXED or model.dimension == 0:
        arguments["sample.num_warmup"], arguments["sample.save_warmup"] = 0, False
        arguments["sample.adapt.engaged"] = False
    parallel_chains = min(chain_count, arguments["num_threads"])
    keywords: dict[str, Any] = {"algorithm": FIXED} if is_fixed else _read_sampler_keywords(invocation)
    options = SampleOptions(
        chains=chain_count,
        parallel_chains=parallel_chains,
        threads_per_chain=arguments["num_threads"] // parallel_chains,
        iter_sampling=arguments["sample.num_samples"],
        thin=arguments["sample.thin"],
        seed=invocation.seed,
        inits=invocation.read_inits(chain_count),
        show_progress=False,
        **keywords,
    )
    if options.inv_metric is None:
        return options
    from stanlite.methods.restart import resolve_metrics

    def run_pilot(changes: dict[str, Any]) -> Fit:
        return Run(model, options.replace(**changes)).finish_sampling()

    return options.replace(inv_metric=resolve_metrics(model, options.to_dict(), run_pilot))


def _get_inverse_metrics(run: Run, fit: Fit, is_dense: bool) -> list[np.ndarray | None]:
    """Return each chain's inverse metric in the model's coordinates: the matrix, or its diagonal."""
    if not fit.rescaled:
        metrics = [job.runner.inspect_chain().metric for job in run.jobs if job.runner]
        return [compute_inverse(x, True) if is_dense else compute_inverse_diagonal(x) for x in metrics]
    from stanlite.mcmc.model_metric import fit_inverse_metrics

    try:
        inverses = fit_inverse_metrics(
            run.model.density, fit.unconstrained_draws, "dense_e" if is_dense else "diag_e"
        )
    except StanliteError:  # there are too few draws to estimate it from
        return [None] * fit.chains
    return [np.diag(x) if is_dense and x.ndim == 1 else x for x in inverses]


def _collect_statistics(arguments: Arguments, fit: Fit) -> dict[str, np.ndarray]:
    stats = fit.groups["stats"]
    if arguments["sample.algorithm"] == FIXED:
        return {"lp__": stats["lp"], "accept_stat__": np.zeros_like(stats["lp"])}
    if "step_size" not in stats:  # there are no parameters, but cmdstanr requires the columns
        return dict.fromkeys(SAMPLER_COLUMNS, np.zeros_like(stats["lp"]))
    if arguments["sample.hmc.engine"] == "nuts":
        return {column: stats[name] for column, name in SAMPLER_COLUMNS.items()}
    columns = {column: stats[SAMPLER_COLUMNS[column]] for column in ("lp__", "accept_stat__", "stepsize__")}
    return columns | {"int_time__": stats["step_size"] * stats["n_steps"], "energy__": stats["energy"]}


def _list_replaced_defaults(arguments: Arguments) -> str:
    """Return the arguments that the comments show at CmdStan's default, though the sampler chose them."""
    paths = ["sample.hmc.stepsize", *(["sample.adapt.delta"] if arguments["sample.adapt.engaged"] else [])]
    return " ".join(path.rpartition(".")[2] for path in paths if arguments.get_given(path) is None)


def _write_chains(invocation: Invocation, run: Run, fit: Fit, timing: list[str]) -> None:
    arguments, warmup_count = invocation.arguments, fit.info.saved_warmup
    variables = {name: fit.draws(name, inc_warmup=warmup_count > 0) for name in fit}
    rows = invocation.create_row_writer(_collect_statistics(arguments, fit), variables)
    has_sampler, metric_type = run.options.algorithm != FIXED, arguments["sample.hmc.metric"]
    # For a model without parameters, readers still require the adaptation block of the requested algorithm.
    has_adaptation = arguments["sample.algorithm"] != FIXED
    step_sizes = fit.step_size.tolist() if has_sampler else [np.nan] * fit.chains
    inv_metrics = (
        _get_inverse_metrics(run, fit, metric_type == "dense_e") if has_sampler else [None] * fit.chains
    )
    for chain in range(fit.chains):
        with invocation.open_output(
            chain,
            fit.info.incidents,
            chosen_arguments=(has_sampler and _list_replaced_defaults(arguments)) or None,
            metric=run.options.metric if has_sampler else None,
            metric_rank=int(fit.groups["sampler"]["rank"][chain]) if has_sampler else None,
            transitions=fit.transitions if fit.transitions > 1 else None,
            rescaled=" ".join(fit.rescaled) or None,
            whitening=fit.whitening,
            modes=len(fit.modes) or None,
            parameters=" ".join(fit.info.parameters) or None,
        ) as file:
            file.write(rows.header)
            rows.write_rows(file, chain, 0, warmup_count)
            if has_adaptation:
                file.write(format_adaptation(step_sizes[chain], inv_metrics[chain]))
            rows.write_rows(file, chain, warmup_count)
            file.write(format_comments(timing))
        if has_adaptation and arguments["sample.adapt.save_metric"]:
            inv_metric = np.empty(0) if (inverse := inv_metrics[chain]) is None else inverse
            content = format_metric_json(step_sizes[chain], metric_type, inv_metric)
            invocation.get_json_path(chain, "metric").write_text(content)


def _write_profiles(invocation: Invocation, fit: Fit) -> None:
    """Write the profiles of the saved iterations, which are the only ones whose gradients are counted."""
    stats, positions = fit.groups["stats"], fit.groups["sampler"].get("position")
    draws = None if positions is None or not fit.num_draws else fit.unconstrained_draws
    invocation.write_profiles(draws, int(np.sum(stats.get("n_steps", 0))), stats["lp"].size)


def run_sample(invocation: Invocation) -> int:
    arguments, model = invocation.arguments, invocation.model
    model.compile_program()
    options = _build_options(invocation)
    run = Run(model, options, _choose_adaptation(options.chains))
    counts = arguments["sample.num_warmup"], options.iter_sampling
    printer = IterationPrinter(invocation.chain_ids, *counts, arguments["output.refresh"])
    with printer.poll_counts(run.count_iterations):
        fit = run.finish_sampling()
    timing = format_timing(round(fit.info.timing["warm-up"], 3), round(fit.info.timing["sampling"], 3))
    _write_chains(invocation, run, fit, timing)
    _write_profiles(invocation, fit)
    # Clients find the other warnings, such as divergences, in the sampler's columns.
    for line in [*fit.notes, *map(format_exception, fit.info.incidents)]:
        print(line)
    printer.print_until([sum(counts)] * options.chains)
    print("\n".join(timing))
    return 0
