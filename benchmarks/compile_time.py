"""CPU time from source to a gradient, beside stanli's: `python benchmarks/compile_time.py DIRECTORY [NAMES]`.

Imports are left out, and no model is cached. The table also has the time per gradient, and the largest
difference between the two gradients, relative to their largest element.
"""

import contextlib
import os
import sys
import tempfile
import time

import numpy as np
import stanli

import stanlite
from models import find_models


def prepare_stanlite(program, data):
    model = stanlite.Model(program, data)
    return model.dimension, model.log_density_gradient


def prepare_stanli(program, data):
    model = stanli.Model(stan_file=program, data=data)
    return model.n_unconstrained, model.log_prob_grad


def measure_contender(prepare, program, data):
    """Return the seconds to the first gradient, the microseconds of each later one, and the gradient."""
    start = time.process_time()
    with contextlib.redirect_stdout(sys.stderr):
        dimension, evaluate = prepare(program, data)
        x = np.random.default_rng(0).uniform(-0.1, 0.1, dimension)
        gradient = evaluate(x)[1]
    ready, count = time.process_time(), 0
    while (elapsed := time.process_time() - ready) < 0.05 or not count:
        evaluate(x)
        count += 1
    return ready - start, 1e6 * elapsed / count, gradient


def main(directory, only=None):
    ratios = []
    stanlite.Model.from_string("parameters { real x; }")  # imports the compiler
    print("| Program | Compile, s | stanli | Gradient, µs | stanli | Difference |\n|---|--:|--:|--:|--:|--:|")
    for name, paths in find_models(directory, only).items():
        seconds, microseconds, gradient = measure_contender(prepare_stanlite, *paths)
        try:
            peer_seconds, peer_microseconds, expected = measure_contender(prepare_stanli, *paths)
        except RuntimeError:
            print(f"| {name} | {seconds:.2f} | fails | {microseconds:.0f} | | |", flush=True)
            continue
        ratios.append(seconds / peer_seconds)
        difference = np.abs(gradient - expected).max(initial=0) / np.abs(expected).max(initial=1)
        print(
            f"| {name} | {seconds:.2f} | {peer_seconds:.2f} | {microseconds:.0f} | {peer_microseconds:.0f} |",
            f"{difference:.0e} |",
            flush=True,
        )
    print(f"\nCompiling takes {np.exp(np.log(ratios).mean()):.1f} times stanli's time, by geometric mean.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["STANLITE_MODEL_CACHE"]:
        main(*sys.argv[1:])
