"""Time to compile, and time per gradient beside stanli's: `python benchmarks/gradients.py DIRECTORY [NAMES]`.

Both are called from Python, which adds some microseconds to each.
"""

import os
import sys
import tempfile
import time
import timeit

import numpy as np
import stanli

import stanlite
from models import find_models


def measure_microseconds(function, x):
    count = max(1, int(0.01 / timeit.timeit(lambda: function(x), number=1)))
    return 1e6 * min(timeit.repeat(lambda: function(x), number=count, repeat=5)) / count


def main(directory, only=None):
    rows = []
    stanlite.Model.from_string("parameters { real x; }")  # imports the compiler
    print("| Posterior | Compile, s | stanlite, µs | stanli | fast_math |\n|---|--:|--:|--:|--:|")
    for name, (program, data) in find_models(directory, only).items():
        start = time.perf_counter()
        model = stanlite.Model(program, data)
        seconds = time.perf_counter() - start
        x = model.sample(
            chains=1, iter_warmup=20, iter_sampling=1, max_treedepth=2, seed=1
        ).unconstrained_draws[0, 0]
        peers = [
            stanli.Model(stan_file=program, data=data, fast_math=on).log_prob_grad for on in (False, True)
        ]
        rows.append(
            [
                seconds,
                *[measure_microseconds(function, x) for function in (model.log_density_gradient, *peers)],
            ]
        )
        print(
            f"| {name} | {seconds:.2f} |",
            " | ".join(f"{duration:.1f}" for duration in rows[-1][1:]),
            "|",
            flush=True,
        )
    seconds, stanlite_times, default, fast = np.transpose(rows)
    print(f"\nCompile: median {np.median(seconds):.2f} s, longest {seconds.max():.2f} s.")
    speedup = np.exp(np.log(fast / stanlite_times).mean())
    print(f"Gradients: {speedup:.1f} times as fast as fast_math by geometric mean;")
    print(f"at least {(default / stanlite_times).min():.2f} times as fast as stanli's default.")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as os.environ["STANLITE_MODEL_CACHE"]:
        main(*sys.argv[1:])
