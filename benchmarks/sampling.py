"""Effective draws per second, beside whichever peers are installed.

    python benchmarks/sampling.py DIRECTORY [--only NAMES] [--peers NAMES] [--csv FILE] [--plot FILE]

The figure is the minimum bulk ESS over the parameters, divided by the time of the call that samples, warm-up
included. Each run has a process of its own, and imports and compilation are not timed.
"""

import argparse
import csv
import importlib
import multiprocessing
import os
import sys
import time

import numpy as np
from contenders import CONTENDERS, get_versioned_name, list_installed_peers

from models import find_models
from stanlite.frontend import check_source
from stanlite.frontend.lexer import read_source
from stanlite.library import OVERLOADS
from stanlite.results.summary import summarize_draws

MAX_SCALARS = 500  # of each variable, evenly spaced, whose ESS is found


def measure_sampler(name, program, data, seed, clock, pipe):
    null_descriptor = os.open(os.devnull, os.O_WRONLY)
    for stream in (sys.stdout, sys.stderr):
        os.dup2(null_descriptor, stream.fileno())
    sample, read_draws = CONTENDERS[name][0](program, data, seed)
    pipe.send("compiled")
    start = clock()
    fit = sample()
    seconds = clock() - start
    pipe.send("sampled")
    parameters = check_source(read_source(program), OVERLOADS).parameters
    draws = {node.name: read_draws(fit, node.name).reshape(4, 1000, -1) for node in parameters}
    summary = summarize_draws({key: x[..., :: x.shape[2] // MAX_SCALARS + 1] for key, x in draws.items()}, ())
    varies = summary["sd"] > 1e-12 * abs(summary["mean"])
    pipe.send((summary["ess_bulk"][varies].min() / seconds, summary["r_hat"][varies].max()))


def run_contender(name, program, data, seed, clock, limit):
    """ESS per second and the greatest R-hat; or "timeout" after `limit` seconds of sampling, or "failed"."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.Process(target=measure_sampler, args=(name, program, data, seed, clock, sender))
    process.start()
    sender.close()
    try:
        receiver.recv()
        return (receiver.recv() and receiver.recv()) if receiver.poll(limit) else "timeout"
    except (EOFError, ValueError):
        return "failed"
    finally:
        process.kill()
        process.join()


def format_rate(rate, r_hat):
    return f"{rate:,.{0 if rate >= 10 else 2}f}{'' if r_hat <= 1.01 else '†'}"


def write_csv(results, ratios, names, path):
    def format_cells(result):
        if isinstance(result, str):
            return "", result
        return f"{result[0]:.{0 if result[0] >= 10 else 2}f}", "ok" if result[1] <= 1.01 else "high_r_hat"

    with open(path, "w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        columns = [get_versioned_name(name) + suffix for name in names for suffix in ("", " status")]
        writer.writerow(["posterior", *columns, "ratio"])
        for model, row in results.items():
            cells = [cell for result in row for cell in format_cells(result)]
            writer.writerow([model, *cells, f"{ratios[model]:.2f}" if model in ratios else ""])


def plot_ratios(ratios, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(8, 3.2), layout="constrained")
    values = np.sort(list(ratios.values()))
    axes.bar(range(len(values)), values - 1, bottom=1, width=0.85, color=np.where(values < 1, "C3", "C0"))
    axes.set(yscale="log", xticks=[], xlabel=f"{len(values)} posteriors", ylabel="stanlite ÷ the best peer")
    axes.set_title("Effective draws per second")
    axes.yaxis.set_major_formatter("{x:g}")
    axes.grid(axis="y", alpha=0.3)
    figure.savefig(path, dpi=100)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("directory")
    parser.add_argument("--only", help="parts of names, joined by commas")
    parser.add_argument("--peers", default=",".join(list_installed_peers()))
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--limit", type=float, default=60, help="seconds that each run may sample for")
    parser.add_argument(
        "--cpu-time",
        dest="clock",
        action="store_const",
        const=time.process_time,
        default=time.perf_counter,
        help="divide by CPU time, which other load changes less; not for cmdstan",
    )
    parser.add_argument("--csv", help="a file for every rate and status")
    parser.add_argument("--plot", help="a file for the plot of ratios")
    options = parser.parse_args()
    names, ratios, all_results = ["stanlite", *filter(None, options.peers.split(","))], {}, {}
    for module in (module for name in names for module in CONTENDERS[name][1]):
        importlib.import_module(module)
    print("| Posterior |", " | ".join(names), "| Ratio |\n|---|" + "--:|" * (len(names) + 1))
    for model, (program, data) in find_models(options.directory, options.only).items():
        results = all_results[model] = [
            run_contender(name, program, data, options.seed, options.clock, options.limit) for name in names
        ]
        stanlite_rate, *peers = [np.nan if isinstance(result, str) else result[0] for result in results]
        if stanlite_rate > 0 and any(rate > 0 for rate in peers):
            ratios[model] = stanlite_rate / np.nanmax(peers)
        cells = [result if isinstance(result, str) else format_rate(*result) for result in results]
        print(
            f"| {model} |",
            " | ".join(cells),
            f"| {ratios[model]:.1f} |" if model in ratios else "| |",
            flush=True,
        )
    if ratios:
        mean, worst = np.exp(np.log(list(ratios.values())).mean()), min(ratios, key=ratios.get)
        print(
            f"\nOver the best peer on {len(ratios)} posteriors: geometric mean "
            f"{mean:.1f}, least {ratios[worst]:.2f} ({worst})."
        )
    print("† R-hat is above 1.01.")
    if options.csv:
        write_csv(all_results, ratios, names, options.csv)
    if options.plot and ratios:
        plot_ratios(ratios, options.plot)


if __name__ == "__main__":
    main()
