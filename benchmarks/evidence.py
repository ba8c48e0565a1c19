"""CPU time and error of the log evidence, beside dynesty's and nautilus's.

    python benchmarks/evidence.py [--cases NAMES] [--samplers NAMES] [--seeds COUNT] [--limit SECONDS]

Each run has a process of its own. "Process" is its CPU time up to the first estimate, which includes imports
and the compilation of the model. "Estimate" excludes both. stanlite's samplers are compiled once for each
installation, and that time is printed separately. Times are medians over the seeds.
"""

import argparse
import contextlib
import importlib.metadata
import json
import logging
import math
import multiprocessing
import os
import resource
import shutil
import signal
import tempfile
import time
from functools import partial
from pathlib import Path

import numpy as np

CASE_DIRECTORY = Path(__file__).parent / "evidence_cases"
LOG_SQRT_TWO_PI = 0.5 * math.log(2 * math.pi)


def read_data(case):
    return json.loads((CASE_DIRECTORY / case / "data.json").read_text())


# For the peers, a case is a dimension, a map from the unit cube to the prior, and a log likelihood.
# Both functions take one point, or an array with a row for each point.
def define_eggbox():
    def compute_log_likelihood(x):
        return (2 + np.cos(x[..., 0] / 2) * np.cos(x[..., 1] / 2)) ** 5

    return 2, lambda u: 10 * np.pi * u, compute_log_likelihood


def define_shells():
    dimension = read_data("shells")["D"]
    centers = np.outer([3.5, -3.5], np.eye(dimension)[0])

    def compute_log_likelihood(x):
        offsets = x[..., None, :] - centers
        terms = -50 * (np.sqrt(np.vecdot(offsets, offsets)) - 2) ** 2
        return np.logaddexp(terms[..., 0], terms[..., 1]) - (math.log(0.1) + LOG_SQRT_TWO_PI)

    return dimension, lambda u: 14 * u - 7, compute_log_likelihood


def define_period_search():
    from scipy.special import ndtri

    t, y = (np.array(read_data("period-search")[name]) for name in ("t", "y"))
    angles, scales = 2 * np.pi * t, np.array([0, 5, 5, 0.5])

    def transform_prior(u):  # to the frequency, a, b and log(sigma)
        x = scales * ndtri(u)
        x[..., 0] = 0.01 + 1.49 * u[..., 0]
        return x

    def compute_log_likelihood(x):
        phases, log_sigma = x[..., :1] * angles, x[..., 3]
        residuals = y - x[..., 1:2] * np.sin(phases) - x[..., 2:3] * np.cos(phases)
        squares = np.vecdot(residuals, residuals)
        return -0.5 * squares * np.exp(-2 * log_sigma) - len(y) * (log_sigma + LOG_SQRT_TWO_PI)

    return 4, transform_prior, compute_log_likelihood


# The log evidences are from quadrature: on a grid, over the radius, and over the frequency and sigma.
CASES = {
    "eggbox": (define_eggbox, 235.8559),
    "shells": (define_shells, -16.132),
    "period-search": (define_period_search, -50.3536),
}


def prepare_stanlite(case, seed, **options):
    import stanlite

    model = stanlite.Model(CASE_DIRECTORY / case / "model.stan", read_data(case))
    return lambda: model.sample(seed=seed, **options).estimate_evidence(seed=seed).log_evidence


def prepare_dynesty(case, seed, **options):
    import dynesty

    dimension, transform_prior, compute_log_likelihood = CASES[case][0]()

    def estimate_evidence():
        rng = np.random.default_rng(seed)
        sampler = dynesty.NestedSampler(
            compute_log_likelihood, transform_prior, dimension, rstate=rng, **options
        )
        sampler.run_nested(print_progress=False)
        return sampler.results.logz[-1]

    return estimate_evidence


def prepare_nautilus(case, seed, n_eff=10_000, **options):
    import nautilus

    dimension, transform_prior, compute_log_likelihood = CASES[case][0]()

    def estimate_evidence():
        sampler = nautilus.Sampler(
            transform_prior, compute_log_likelihood, dimension, vectorized=True, seed=seed, **options
        )
        sampler.run(n_eff=n_eff)
        return sampler.log_z

    return estimate_evidence


SAMPLERS = {
    "stanlite": prepare_stanlite,
    "stanlite-tempering": partial(prepare_stanlite, algorithm="tempering"),
    "dynesty": prepare_dynesty,
    # Without bootstrapped bounds dynesty is several times as fast on these cases.
    "dynesty-tuned": partial(prepare_dynesty, sample="unif", bootstrap=0),
    "nautilus": prepare_nautilus,
    # nautilus's defaults aim at an error of 0.01. These settings trade precision for time.
    "nautilus-reduced": partial(prepare_nautilus, n_live=500, n_networks=1, n_eff=400),
}


def measure_run(sampler, case, seed, limit, pipe):
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    resource.setrlimit(resource.RLIMIT_CPU, (limit, limit + 1))
    logging.disable()
    estimate_evidence = SAMPLERS[sampler](case, seed)
    start = time.process_time()
    log_evidence = estimate_evidence()
    end = process_seconds = time.process_time()
    if sampler.startswith("stanlite"):  # its first call also imports and compiles
        start = end
        estimate_evidence()
        end = time.process_time()
    pipe.send((end - start, process_seconds, log_evidence - CASES[case][1]))


def run_process(sampler, case, seed, limit, cache_directory):
    """Return the two CPU times and the error, or None if the process exceeds `limit` CPU seconds."""
    os.environ["STANLITE_MODEL_CACHE"] = str(cache_directory)
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("spawn").Process(
        target=measure_run, args=(sampler, case, seed, limit, sender)
    )
    process.start()
    process.join()
    if process.exitcode not in (0, -signal.SIGXCPU):
        raise SystemExit(f"{sampler} failed on {case} with seed {seed}")
    return receiver.recv() if process.exitcode == 0 else None


def compile_samplers(cache_directory):
    """Fill the cache with stanlite's samplers, by runs of a model that is not a case."""
    os.environ["STANLITE_MODEL_CACHE"] = cache_directory
    import stanlite

    logging.disable()
    program = "parameters { real x; } model { x ~ normal(0, 2); 4 ~ normal(square(x), 0.1); }"
    for algorithm in ("nuts", "tempering"):
        start = time.process_time()
        stanlite.Model.from_string(program).sample(algorithm=algorithm, seed=1).estimate_evidence(seed=1)
        print(f"The first run of {algorithm} after installation took {time.process_time() - start:.1f} s.")


def measure_seeds(sampler, case, seed_count, limit, cache_directory):
    """Return the result of each seed, or None as soon as one exceeds `limit`."""
    results = []
    for seed in range(1, seed_count + 1):
        with tempfile.TemporaryDirectory() as copy:  # so that no run finds its model compiled
            shutil.copytree(cache_directory, copy, dirs_exist_ok=True)
            results.append(run_process(sampler, case, seed, limit, copy))
        if results[-1] is None:
            return None
    return np.array(results)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--cases", default=",".join(CASES))
    parser.add_argument("--samplers", default=",".join(SAMPLERS))
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--limit", type=int, default=600, help="CPU seconds for each process")
    options = parser.parse_args()
    os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")  # idle threads would add CPU time
    for package in ("dynesty", "nautilus-sampler"):
        with contextlib.suppress(importlib.metadata.PackageNotFoundError):
            print(package, importlib.metadata.version(package))
    with tempfile.TemporaryDirectory() as cache_directory:
        if "stanlite" in options.samplers:
            compile_samplers(cache_directory)
        print("\n| Case | Sampler | Estimate, s | Process, s | Errors |\n|---|---|--:|--:|---|")
        for case in options.cases.split(","):
            for sampler in options.samplers.split(","):
                results = measure_seeds(sampler, case, options.seeds, options.limit, cache_directory)
                cells = ["", f"over {options.limit}", ""]
                if results is not None:
                    cells = [f"{seconds:.2f}" for seconds in np.median(results[:, :2], axis=0)]
                    cells.append(", ".join(f"{error:+.3f}" for error in results[:, 2]))
                print(f"| {case} | {sampler} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
