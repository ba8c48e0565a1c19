"""CPU time and peak memory of each command and API call: `python benchmarks/commands.py DIRECTORY [PATTERN]`.

Each call runs in a new process, on a multilevel regression with 200 rows and on one with 20,000. DIRECTORY
keeps the data and the runs, for reuse. PATTERN is a regular expression that selects calls.
"""

import os
import re
import shlex
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

SIZES = {"small": (200, 10), "large": (20_000, 500)}  # rows and groups
CPU_TIMEOUT = 180  # seconds
PROGRAM = """
data { int N; int J; array[N] int<lower=1, upper=J> clinic; vector[N] age; vector[N] dose; vector[N] y; }
parameters { real mu; real b_age; real b_dose; real<lower=0> tau; real<lower=0> sigma; vector[J] effect; }
model {
  mu ~ normal(0, 5); b_age ~ normal(0, 2); b_dose ~ normal(0, 2);
  tau ~ lognormal(0, 1); sigma ~ lognormal(0, 1);
  effect ~ normal(mu, tau);
  y ~ normal(effect[clinic] + b_age * age + b_dose * dose, sigma);
}
generated quantities { real icc = square(tau) / (square(tau) + square(sigma)); }
"""
INPUTS = "model.stan data.csv"
METHODS = ["sample", "optimize", "laplace", "variational", "pathfinder", "prior-predict"]
PLOTS = ["trace", "rank", "density", "forest", "pairs", "corner", "predictive"]
COMMANDS = [
    *(f"{name} model.stan" for name in ("format", "compile")),
    f"check {INPUTS}",
    *(f"{method} {INPUTS} --seed 1 --output OUTPUT" for method in METHODS),
    f"calibrate {INPUTS} --seed 1 --simulations 100",
    *(f"{x} run" for x in ("summary", "diagnose", "loo", "evidence")),
    *(f"{x} run --output OUTPUT" for x in ("generate-quantities", "predict")),
    "summary run --zero-variance",
    "predict run new.csv --allow-new-levels --output OUTPUT",
    "loo run --moment-match",
    "cross-validate run --folds 2 --groups clinic",
    *(f"plot run --kind {kind} --output OUTPUT.png" for kind in PLOTS),
    "plot run --kind band --variables y --x age --output OUTPUT.png",
    "report run --output OUTPUT.html",
    "export run --output OUTPUT.nc",
    "export run --output OUTPUT",
    "install-cmdstan OUTPUT",
]
FIT_CALLS = [
    *(f"fit.{name}()" for name in ("log_likelihood", "log_prior", "to_frame", "to_arviz")),
    "fit.to_arviz(predictive=True)",
    "fit.save('OUTPUT')",
    "fit.save_csvfiles('OUTPUT'); stanlite.load('OUTPUT')",
    "fit.save('OUTPUT'); stanlite.resume('OUTPUT', iter_sampling=1100)",
    "stanlite.compare({'a': fit, 'b': fit})",
]
MODEL_CALLS = [
    *(f"model.log_density{suffix}(x)" for suffix in ("", "_gradient", "_hessian")),
    "model.log_density_hessian_vector_product(x, x)",
    "model.unconstrain(model.constrain(x))",
    "model.with_data('new.csv')",
    "model.sample_many(['data.csv'] * 2, seed=1, chains=1)",
]
LOAD_FIT = "import stanlite; fit = stanlite.load('run'); "
LOAD_MODEL = (
    "import stanlite; model = stanlite.Model('model.stan', 'data.csv'); x = [0.1] * model.dimension; "
)
CALLS = (
    {command: ["-m", "stanlite", *shlex.split(command)] for command in COMMANDS}
    | {call: ["-c", LOAD_FIT + call] for call in FIT_CALLS}
    | {call: ["-c", LOAD_MODEL + call] for call in MODEL_CALLS}
)


def create_run(directory, row_count, group_count):
    rng = np.random.default_rng(1)
    clinic, (age, dose) = np.arange(row_count) % group_count, rng.normal(size=(2, row_count))
    y = rng.normal(1, 0.7, group_count)[clinic] + 0.3 * age - dose + rng.standard_t(10, row_count)
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "model.stan").write_text(PROGRAM)
    for name, first_code in (("data.csv", 1), ("new.csv", 3)):
        table = np.column_stack([clinic + first_code, age, dose, y])
        np.savetxt(directory / name, table, "%.6g", ",", header="clinic,age,dose,y", comments="")
    measure_call(directory, f"-m stanlite sample {INPUTS} --seed 1 --output run".split())


def measure_call(directory, arguments):
    """Return the CPU seconds and peak resident megabytes of Python with `arguments`, as table cells."""
    with tempfile.TemporaryDirectory() as output_directory, open(directory / "log.txt", "a") as log:
        arguments = [x.replace("OUTPUT", f"{output_directory}/output") for x in arguments]
        command = ["prlimit", f"--cpu={CPU_TIMEOUT}", sys.executable, *arguments]
        process = subprocess.Popen(command, cwd=directory, stdout=log, stderr=log)
        _, status, usage = os.wait4(process.pid, 0)
    note = f" (exit status {os.waitstatus_to_exitcode(status)})" if status else ""
    return f"{usage.ru_utime + usage.ru_stime:.1f}{note} | {usage.ru_maxrss / 1024:.0f}"


def main(directory, pattern=""):
    directories = [Path(directory, name) for name in SIZES]
    for path, sizes in zip(directories, SIZES.values()):
        if not (path / "run").exists():
            create_run(path, *sizes)
    print("| Call | Small, CPU s | MB | Large, CPU s | MB |\n|---|--:|--:|--:|--:|")
    for name, arguments in CALLS.items():
        if re.search(pattern, name):
            cells = [measure_call(path, arguments) for path in directories]
            print(f"| `{name}` | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
