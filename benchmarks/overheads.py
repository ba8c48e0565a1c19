"""Fixed costs: a whole command, a leapfrog step, and binding many rows. `python benchmarks/overheads.py`."""

import os
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

import stanlite

SCHOOLS = Path(__file__).parents[1] / "models" / "schools-hierarchical"
POISSON = """
data { int N; int J; array[N] int group; vector[N] x; array[N] int y; }
parameters { real b; real<lower=0> tau; vector[J] a; }
model {
  tau ~ normal(0, 1);
  a ~ normal(0, tau);
  for (n in 1:N) y[n] ~ poisson_log(a[group[n]] + b * x[n]);
}
"""
RUN_COUNT = 11


def measure_command(is_cached: bool) -> float:
    with tempfile.TemporaryDirectory() as directory:
        environment = os.environ | ({} if is_cached else {"STANLITE_MODEL_CACHE": f"{directory}/cache"})
        command = [sys.executable, "-m", "stanlite", "sample", SCHOOLS / "model.stan", SCHOOLS / "data.json"]
        start = time.perf_counter()
        subprocess.run(
            [*command, f"--output={directory}/run"], env=environment, check=True, capture_output=True
        )
        return time.perf_counter() - start


def measure_leapfrog_step() -> float:
    """Return the seconds per step after warm-up, with gradients and stored draws, on a standard normal."""
    model = stanlite.Model.from_string("parameters { vector[10] x; } model { x ~ std_normal(); }")
    fit = model.sample(chains=1, iter_sampling=200_000, seed=1, show_progress=False)
    return fit.info.timing["sampling"] / fit.sample_stats["n_steps"].sum()


def measure_binding(row_count: int) -> float:
    rng = np.random.default_rng(1)
    data = {"J": 100, "group": rng.integers(1, 101, row_count), "x": rng.normal(size=row_count)}
    data["y"] = rng.poisson(2, row_count)
    with tempfile.TemporaryDirectory() as os.environ["STANLITE_MODEL_CACHE"]:
        start = time.perf_counter()
        stanlite.Model.from_string(POISSON, data)
        return time.perf_counter() - start


def main() -> None:
    for is_cached in (False, True):
        seconds = statistics.median(measure_command(is_cached) for _ in range(RUN_COUNT))
        print(f"The eight-schools command, {'cached' if is_cached else 'compiled'}: {seconds:.2f} s")
    print(f"A leapfrog step: {1e6 * measure_leapfrog_step():.2f} µs")
    for row_count in (1_000_000, 10_000_000):
        seconds, kilobytes = measure_binding(row_count), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(f"{row_count:,} rows, ready to sample: {seconds:.2f} s, peak {kilobytes / 1024:.0f} MB")


if __name__ == "__main__":
    main()
