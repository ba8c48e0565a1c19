"""Turns off each heuristic of warm-up in turn, and measures the cost and the failures with paired seeds.

    python benchmarks/ablation.py DIRECTORY... --log FILE [--count N] [--variants NAMES] > table.md

Programs are taken from the directories in turn, each in a seeded random order. One is skipped if it does not
compile, or if its first default run exceeds the timeout. benchmarks/warmup has simulated programs that need
the rare heuristics. Runs are appended to the log, and the table covers all of it.

The cost is the gradients of all transitions and of the mode search, warm-up included, divided by the minimum
bulk or tail ESS. A run is flagged if R-hat or ESS fails. It is wrong if a mean is off by 0.3 standard
deviations: from the value in a comment `Exact mean: NAME = VALUE`, or else from the median of all runs.
"""

import argparse
import json
import logging
import math
import multiprocessing
import random
import re
import signal
import time
from collections import defaultdict
from itertools import zip_longest
from pathlib import Path
from typing import NamedTuple

import numpy as np

import stanlite
from stanlite.mcmc.adaptation.options import DEFAULT_ADAPTATION
from stanlite.mcmc.runner import Runner
from stanlite.methods.initial_values import resolve_inits
from stanlite.methods.sample_options import SampleOptions
from stanlite.methods.sampling import Run
from stanlite.results.diagnostics import check_convergence
from stanlite.results.summary import summarize_draws

MAX_SCALARS = 300  # of each variable, evenly spaced
MAX_ERROR = 0.3  # of a mean, in standard deviations
COMPILE_TIMEOUT, VARIANT_TIMEOUT = 4.0, 20.0  # in CPU seconds


class Variant(NamedTuple):
    """Replaced `fields` of one stage's options. It runs only if the default run's tags include `tag`."""

    stage: str
    fields: dict[str, float]
    tag: str = "any"  # a stage, an action or a reason of an event


VARIANTS = {
    "lbfgs": Variant("initialization", {"enabled": False}, "optimize"),
    "depth_limit": Variant("depth_limit", {"max_iterations": 0}),
    "gain_reset": Variant("step_size", {"iterations_per_reversal": 1e-9}),
    "raised_target": Variant("step_size", {"rejection_factor": 1.0}, "divergence"),
    "rescaling": Variant("reparameterization", {"first_fit_divisor": 1}, "rescale"),
    "undo_rescaling": Variant("reparameterization", {"max_log_scale_variance": -1.0}, "undo_rescaling"),
    "uncertain_scale": Variant("reparameterization", {"max_log_scale_variance": math.inf}, "rescale"),
    "restarts": Variant("restart", {"enabled": False}, "restart"),
    "early_restarts": Variant("restart", {"first_divisor": 100}, "restart"),
    "modes": Variant("modes", {"enabled": False}, "several_optima"),
    "screening_starts": Variant("modes", {"max_screening_starts": 0}, "several_optima"),
    "mirror_start": Variant("modes", {"has_mirror_start": False}, "several_optima"),
    "halving_starts": Variant("modes", {"has_halving_starts": False}, "several_optima"),
    "wide_starts": Variant("modes", {"wide_start_period": 10**9}, "several_optima"),
    "laplace_fits": Variant("modes", {"min_accurate_fraction": 2.0}, "several_optima"),
    "pilot_chains": Variant("modes", {"min_accurate_fraction": 0.0}, "several_optima"),
    "transitions": Variant("thinning", {"enabled": False}, "thinning"),
    "stiffness": Variant("thinning", {"max_incomplete_fraction": 1.0}, "stiffness"),
    "trajectory_length": Variant("trajectory_length", {"enabled": False}, "trajectory_length"),
}


class GradientCounter:
    """Counts the gradients of all chains' warm-up, including pilot chains and iterations before a restart."""

    def __init__(self) -> None:
        self.count, run_until = 0, Runner.run_until

        def run_and_count(runner: Runner, stop: int) -> None:
            start = runner.completed_iterations
            run_until(runner, stop)
            if runner.settings.transitions is None:  # the search's event counts its pilot chains
                view = runner.inspect_chain()
                self.count += view.step_counts[start:stop].sum() * view.transitions

        Runner.run_until = run_and_count


def measure_run(model, adaptation, seed, exact_means, counter):
    options = SampleOptions(seed=seed, parallel_chains=1, threads_per_chain=1, show_progress=False)
    options = options.replace(inits=resolve_inits(model._bound, options.inits, options.chains, seed))
    counter.count, start = 0, time.process_time()
    fit = Run(model._bound, options, adaptation).finish_sampling()
    seconds, events = time.process_time() - start, fit.warmup_events
    draws = {
        name: fit[name].reshape(options.chains, options.iter_sampling, -1) for name in fit.info.parameters
    }
    summary = summarize_draws({key: x[..., :: x.shape[2] // MAX_SCALARS + 1] for key, x in draws.items()}, ())
    varies = summary["sd"] > 1e-12 * abs(summary["mean"])
    search_gradients = sum(event.values.get("gradients", 0) for event in events)
    errors = [
        abs(fit[name].mean(axis=0) - mean) > MAX_ERROR * fit[name].std(axis=0) for name, mean in exact_means
    ]
    tags = {tag for event in events for tag in (event.stage, event.action, event.reason)}
    return {
        "gradients": float(counter.count + search_gradients + fit.sample_stats["n_steps"].sum()),
        "ess": float(np.nan_to_num(np.fmin(summary["ess_bulk"], summary["ess_tail"])[varies].min(), nan=1)),
        "is_flagged": bool(check_convergence(summary, options.chains, ())),
        "has_diverged": bool(fit.sample_stats["diverging"].any()),
        "is_wrong": any(map(np.any, errors)) if errors else None,
        "means": summary["mean"][varies][:20].tolist(),
        "sds": summary["sd"][varies][:20].tolist(),
        "seconds": seconds,
        "transitions": fit.transitions,
        "tags": ["any", *tags],
    }


def measure_program(program, arguments):
    """Append the runs of `program` to the log. A timeout terminates the process."""
    signal.setitimer(signal.ITIMER_PROF, COMPILE_TIMEOUT)
    candidates = program.with_suffix(".json"), program.with_name("data.json")
    model = stanlite.Model(program, next((path for path in candidates if path.exists()), None), seed=1)
    exact_means = [(x, float(y)) for x, y in re.findall(r"Exact mean: (\w+) = (\S+)", program.read_text())]
    counter = GradientCounter()
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        signal.setitimer(
            signal.ITIMER_PROF, arguments.timeout if seed == arguments.first_seed else VARIANT_TIMEOUT
        )
        runs = {"default": measure_run(model, DEFAULT_ADAPTATION, seed, exact_means, counter)}
        for name in arguments.variants:
            stage, fields, tag = VARIANTS[name]
            if tag in runs["default"]["tags"]:
                signal.setitimer(signal.ITIMER_PROF, VARIANT_TIMEOUT)
                options = getattr(DEFAULT_ADAPTATION, stage)._replace(**fields)
                adaptation = DEFAULT_ADAPTATION._replace(**{stage: options})
                runs[name] = measure_run(model, adaptation, seed, exact_means, counter)
        with arguments.log.open("a") as log:
            print(json.dumps({"program": str(program), "seed": seed, "runs": runs}), file=log)


def list_programs(directories, only):
    orders = [sorted(directory.rglob("*.stan")) for directory in directories]
    for order in orders:
        random.Random(1).shuffle(order)
    programs = [program for row in zip_longest(*orders) for program in row if program]
    return [program for program in programs if re.search(only, str(program))]


def read_log(path):
    """Return the log's records, with `is_wrong` set for every run."""
    records, runs_by_program = [json.loads(line) for line in path.read_text().splitlines()], defaultdict(list)
    for record in records:
        runs_by_program[record["program"]] += record["runs"].values()
    for runs in runs_by_program.values():
        means, sds = (np.median([run[key] for run in runs], axis=0) for key in ("means", "sds"))
        for run in runs:
            if run["is_wrong"] is None:
                run["is_wrong"] = bool((abs(run["means"] - means) > MAX_ERROR * sds).any())
    return records


def print_table(records):
    """A row covers the pairs of runs that differ. Its counts are with the heuristic, then without it."""
    print("| Turned off | Programs | Runs | Cost ratio | Flagged | Diverged | Wrong |\n|---|" + "--:|" * 6)
    for name in dict.fromkeys(name for record in records for name in record["runs"]):
        pairs = [
            (record["program"], runs["default"], runs[name])
            for record in records
            if name in (runs := record["runs"])
            and any(runs[name][key] != runs["default"][key] for key in ("gradients", "ess"))
        ]
        if len(pairs) > 1:
            ratios = np.log([y["gradients"] / y["ess"] / (x["gradients"] / x["ess"]) for _, x, y in pairs])
            ratio, error = np.exp(ratios.mean()), ratios.std(ddof=1) / len(pairs) ** 0.5
            counts = [
                " → ".join(str(sum(pair[side][key] for pair in pairs)) for side in (1, 2))
                for key in ("is_flagged", "has_diverged", "is_wrong")
            ]
            cells = name, len({pair[0] for pair in pairs}), len(pairs), f"{ratio:.2f} ± {ratio * error:.2f}"
            print("|", " | ".join(map(str, (*cells, *counts))), "|")
    print(f"\n{len({record['program'] for record in records})} programs, {len(records)} default runs.")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directories", nargs="*", type=Path)
    parser.add_argument("--log", type=Path, required=True)
    parser.add_argument("--only", default="", help="a regular expression for the programs' paths")
    parser.add_argument("--count", type=int, default=40, help="the number of programs")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--timeout", type=float, default=0.7, help="CPU seconds for the first default run")
    parser.add_argument("--variants", nargs="*", default=list(VARIANTS), choices=VARIANTS, metavar="NAME")
    arguments = parser.parse_args()
    logging.disable(logging.WARNING)
    # Each program's process inherits the compiled chain loop.
    stanlite.Model.from_string("parameters { real x; } model { x ~ normal(0, 1); }").sample(parallel_chains=1)
    count = 0
    for program in list_programs(arguments.directories, arguments.only):
        if count < arguments.count:
            process = multiprocessing.get_context("fork").Process(
                target=measure_program, args=(program, arguments)
            )
            process.start()
            process.join()
            count += process.exitcode == 0
    print_table(read_log(arguments.log))


if __name__ == "__main__":
    main()
