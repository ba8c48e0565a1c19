"""`bin/stansummary` and `bin/diagnose`."""

import argparse
import csv
import re
from collections.abc import Sequence

import numpy as np

from stanlite.errors import StanliteError
from stanlite.results.stan_csv.reader import SAMPLER_COLUMNS, read_csv
from stanlite.results.summary import Summary, get_no_labels, get_scalar_columns, summarize_draws

_MAD_SCALE = 1.4826  # makes the median absolute deviation of a normal its standard deviation


def _parse_percentiles(text: str) -> list[float]:
    percentiles = [float(part) for part in text.split(",")]
    if percentiles != sorted(set(percentiles)) or not all(0 <= x <= 100 for x in percentiles):
        raise argparse.ArgumentTypeError(f"must increase from 0 to 100, not {text}")
    return percentiles


def _read_sampling_seconds(paths: Sequence[str]) -> float:
    """Return the total of the files' sampling times, or NaN if they record none."""
    total = 0.0
    for path in paths:
        with open(path, "rb") as file:
            matches = (re.match(rb"# +([\d.e+-]+) seconds \(Sampling\)", line) for line in file)
            total += sum(float(match[1]) for match in matches if match)
    return total or np.nan


def _summarize_files(paths: Sequence[str], percentiles: Sequence[float], names: Sequence[str]) -> Summary:
    """Return stansummary's table, for the variables in `names` or else for all."""
    fit = read_csv(paths)
    variables = {
        column: fit.sample_stats[name] for column, name in SAMPLER_COLUMNS.items() if name in fit.sample_stats
    }
    variables |= {name: fit.draws(name) for name in fit}
    if unknown := [name for name in names if name not in variables]:
        raise StanliteError(f"--include_param names '{unknown[0]}', but the files have no such variable")
    variables = {name: variables[name] for name in names or variables}
    summary = summarize_draws(variables, percentiles)
    deviations = []
    for _, columns in get_scalar_columns(variables, get_no_labels):
        with np.errstate(invalid="ignore"):
            centered = columns.astype(float) - np.median(columns.astype(float), axis=(1, 2), keepdims=True)
        deviations.append(_MAD_SCALE * np.median(abs(centered), axis=(1, 2)))
    return Summary(
        summary.variables,
        {
            "Mean": summary["mean"],
            "MCSE": summary["mcse"],
            "StdDev": summary["sd"],
            "MAD": np.concatenate(deviations),
            **{name: values for name, values in summary.columns.items() if name.endswith("%")},
            "ESS_bulk": summary["ess_bulk"],
            "ESS_tail": summary["ess_tail"],
            "ESS_bulk/s": summary["ess_bulk"] / _read_sampling_seconds(paths),
            "R_hat": summary["r_hat"],
        },
    )


def run_stansummary(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("stansummary", description="Summarize the Stan CSV files of one run.")
    parser.add_argument("paths", nargs="+")
    parser.add_argument("-p", "--percentiles", type=_parse_percentiles, default=[5, 50, 95])
    parser.add_argument("-s", "--sig_figs", type=int, choices=range(1, 19), metavar="1..18")
    parser.add_argument("-c", "--csv_filename")
    parser.add_argument("-i", "--include_param", action="append", default=[])
    flags = parser.parse_intermixed_args(words)
    summary = _summarize_files(flags.paths, flags.percentiles, flags.include_param)
    rows = [["name", *summary.columns]] + [
        [label, *(f"{number:.{flags.sig_figs or 6}g}" for number in numbers)]
        for label, *numbers in zip(summary.labels, *summary.columns.values())
    ]
    print(summary.to_text(fold=False))
    if flags.csv_filename:
        with open(flags.csv_filename, "w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows(rows)
    return 0


def run_diagnose(words: Sequence[str]) -> int:
    parser = argparse.ArgumentParser("diagnose", description="Diagnose the Stan CSV files of one run.")
    parser.add_argument("paths", nargs="+")
    report = read_csv(parser.parse_args(words).paths).diagnose()
    # Users' scripts test for CmdStan's last line.
    print(
        f"{report}\n\nProcessing complete{', no problems detected' * report.endswith('No problems found.')}."
    )
    return 0
