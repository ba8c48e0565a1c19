"""Seconds for the methods other than MCMC, beside CmdStan's: `python benchmarks/methods.py POSTERIORDB`.

The environment variable CMDSTAN names CmdStan's directory. Neither side's compilation is timed. CmdStan's
time is that of its executable, and stanlite's that of a call from Python unless the task says "by command".
"""

import json
import logging
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

import stanlite
from models import find_models

POSTERIORS = {
    "Eight schools": "eight_schools-eight_schools_noncentered",
    "Radon, 391 parameters": "radon_all-radon_hierarchical_intercept_noncentered",
}
# Each task's method and keywords, and the arguments of each call of CmdStan's executable.
TASKS: dict[str, tuple[str, dict[str, str], list[str]]] = {
    "`optimize`": ("optimize", {}, ["optimize"]),
    "`laplace`, with its mode": (
        "laplace",
        {},
        ["optimize jacobian=1 output file=mode.csv", "laplace mode=mode.csv"],
    ),
    "Mean-field ADVI": ("variational", {}, ["variational"]),
    "Full-rank ADVI": ("variational", {"algorithm": "fullrank"}, ["variational algorithm=fullrank"]),
    "`pathfinder`": ("pathfinder", {}, ["pathfinder"]),
}
SIMULATION = """
data { int N; vector[N] a; vector[N] b; vector[N] c; int K; }
generated quantities { array[K] real x = normal_rng(rep_vector(0, K), 1); }
"""
MIN_TOTAL_SECONDS = 1.0  # a shorter task is repeated, and its median time is taken


def measure_seconds(task: Callable[[], object]) -> str:
    durations: list[float] = []
    while sum(durations) < MIN_TOTAL_SECONDS:
        start = time.perf_counter()
        try:
            task()
        except (subprocess.CalledProcessError, stanlite.StanliteError):
            return "fails"
        durations.append(time.perf_counter() - start)
    return f"{np.median(durations):.2g}" if durations[0] < 10 else f"{durations[0]:.0f}"


def print_row(task: str, size: str, *contenders: Callable[[], object]) -> None:
    print(f"| {task} | {size} |", " | ".join(map(measure_seconds, contenders)), "|", flush=True)


def run_command(*arguments: object) -> None:
    subprocess.run(list(map(str, arguments)), check=True, capture_output=True)


def build_executable(program: Path) -> Path:
    executable = program.absolute().with_suffix("")
    run_command("make", "-C", os.environ["CMDSTAN"], executable)
    return executable


def run_cmdstan(executable: Path, data: str, *calls: str) -> None:
    for call in calls:
        run_command(executable, *call.split(), "data", f"file={data}", "random", "seed=1")


def write_data(row_count: int, variate_count: int) -> str:
    columns = dict(zip("abc", np.random.default_rng(1).normal(size=(3, row_count)).round(6).tolist()))
    Path("data.json").write_text(json.dumps({"N": row_count, "K": variate_count, **columns}))
    return "data.json"


def compare_approximations(models: dict[str, tuple[str, str]]) -> None:
    for label, name in POSTERIORS.items():
        program, data = models[name]
        model = stanlite.Model(program, data)
        executable = build_executable(Path(shutil.copy(program, ".")))
        for task, (method, options, calls) in TASKS.items():
            run_method = partial(getattr(model, method), seed=1, **options)
            measure_seconds(run_method)  # compiles the method
            print_row(task, label, run_method, partial(run_cmdstan, executable, data, *calls))


def compare_input_and_output() -> None:
    program = Path("simulation.stan")
    program.write_text(SIMULATION)
    executable, fixed = build_executable(program), "sample algorithm=fixed_param num_warmup=0 num_samples="
    for draw_count, variate_count in ((1_000_000, 11), (100_000, 400)):
        data = write_data(0, variate_count)
        print_row(
            f"{draw_count:,} forward draws",
            f"{variate_count} variates each",
            partial(
                stanlite.Model(program, data).sample, chains=1, iter_sampling=draw_count, show_progress=False
            ),
            partial(run_cmdstan, executable, data, f"{fixed}{draw_count}"),
        )
    data = write_data(1_000_000, 1)
    read_data = partial(stanlite.Model(program, data).with_data, data)
    print_row(
        "Reading JSON",
        "A million rows of three columns",
        read_data,
        partial(run_cmdstan, executable, data, f"{fixed}1"),
    )

    def save_run(*flags: str) -> None:
        shutil.rmtree("run", ignore_errors=True)
        run_command(
            *command, "sample", program, data, "--output=run", "--chains=1", "--iter-sampling=4000", *flags
        )

    data, command, size = (
        write_data(0, 10_000),
        (sys.executable, "-m", "stanlite"),
        "4,000 draws of 10,000 variables",
    )
    stanlite.Model(program, data)
    save_csv = partial(run_cmdstan, executable, data, f"{fixed}4000")
    print_row("Drawing, saving and summarizing, by command", size, save_run, save_csv)
    summarize_csv = partial(run_command, Path(os.environ["CMDSTAN"], "bin", "stansummary"), "output.csv")
    print_row(
        "Summarizing, by command", size, partial(run_command, *command, "summary", "run"), summarize_csv
    )
    print_row("Drawing and saving as CSV too, by command", size, partial(save_run, "--format=csv"), save_csv)


def main(database: str) -> None:
    logging.disable(logging.WARNING)
    models = find_models(Path(database).absolute(), ",".join(POSTERIORS.values()))
    print("| Task | Size | stanlite | CmdStan |\n|---|---|--:|--:|")
    with tempfile.TemporaryDirectory() as directory:
        os.chdir(directory)
        compare_approximations(models)
        compare_input_and_output()


if __name__ == "__main__":
    main(*sys.argv[1:])
