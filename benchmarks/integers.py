"""Effective draws per CPU second on models with integer parameters, beside JAGS's.

    python benchmarks/integers.py [--jags PATH] [--iterations COUNT] [--cases NAMES]

Each system runs one chain, with COUNT iterations of warm-up and COUNT draws. The figure is the lowest bulk
ESS of the real parameters, over the CPU time of both phases. JAGS's time includes building its graph, and
stanlite's includes drawing the integers. stanlite's compilation is printed separately.
"""

import argparse
import json
import resource
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np

import stanlite
from stanlite.results.summary import Summary, summarize_draws

CASE_DIRECTORY = Path(__file__).parent / "integer_cases"


def format_r_dump(values: dict[str, object]) -> str:
    lines = []
    for name, value in values.items():
        array = np.asarray(value)
        text = f"c({', '.join(map(str, array.ravel(order='F')))})"
        lines.append(
            f'"{name}" <- ' + (f"structure({text}, .Dim=c{array.shape})" if array.ndim > 1 else text)
        )
    return "\n".join(lines) + "\n"


def create_initial_values(data: dict[str, object]) -> dict[str, object]:
    """Return values at which JAGS can start: integers that the data allow, or separated means."""
    y = np.asarray(data["y"])
    if y.ndim == 2:
        return {"z": y.max(axis=1)}
    return {"unsorted": np.quantile(y, np.linspace(0.1, 0.9, np.asarray(data["K"]).item()))}


def run_jags(executable: str, case: Path, names: list[str], iteration_count: int) -> tuple[Summary, float]:
    data = json.loads((case / "data.json").read_text())
    commands = [
        f'model in "{case.resolve() / "model.jags"}"',
        'data in "data.R"',
        "compile, nchains(1)",
        'parameters in "inits.R"',
        "initialize",
        f"update {iteration_count}",
        *[f"monitor {name}" for name in names],
        f"update {iteration_count}",
        "coda *",
    ]
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        seed = '".RNG.name" <- "base::Mersenne-Twister"\n".RNG.seed" <- 1\n'
        (directory / "data.R").write_text(format_r_dump(data))
        (directory / "inits.R").write_text(format_r_dump(create_initial_values(data)) + seed)
        (directory / "script").write_text("\n".join(commands) + "\n")
        start = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        subprocess.run([executable, "script"], cwd=directory, check=True, stdout=subprocess.DEVNULL)
        seconds = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - start
        labels = [line.split()[0] for line in (directory / "CODAindex.txt").read_text().splitlines()]
        draws = np.loadtxt(directory / "CODAchain1.txt")[:, 1].reshape(len(labels), 1, -1)
    return summarize_draws(dict(zip(labels, draws))), seconds


def compare_case(executable: str, case: Path, iteration_count: int) -> float:
    """Print the figures of `case`, and return stanlite's ESS per second over JAGS's."""
    options = {"chains": 1, "seed": 1, "show_progress": False}
    start = time.process_time()
    model = stanlite.Model(case / "model.stan", case / "data.json")
    model.sample(iter_warmup=100, iter_sampling=10, **options)  # compiles the chain and the outputs
    compiled = time.process_time()
    fit = model.sample(iter_warmup=iteration_count, iter_sampling=iteration_count, **options)
    seconds, names = time.process_time() - compiled, list(fit.info.parameters)
    ours, (theirs, jags_seconds) = fit.summary(names), run_jags(executable, case, names, iteration_count)
    distance = max(
        abs(ours[label, "mean"] - theirs[label, "mean"])
        / np.hypot(ours[label, "mcse"], theirs[label, "mcse"])
        for label in ours
    )
    rate, jags_rate = ours["ess_bulk"].min() / seconds, theirs["ess_bulk"].min() / jags_seconds
    print(
        f"{case.name:14} stanlite {rate:6.0f}/s  JAGS {jags_rate:6.1f}/s  ratio {rate / jags_rate:6.1f}"
        f"  compilation {compiled - start:4.1f} s  means within {distance:.1f} MCSE",
        flush=True,
    )
    return rate / jags_rate


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--jags", default="jags")
    parser.add_argument("--iterations", type=int, default=1000)
    parser.add_argument("--cases", nargs="+", default=sorted(path.name for path in CASE_DIRECTORY.iterdir()))
    args = parser.parse_args()
    ratios = [compare_case(args.jags, CASE_DIRECTORY / name, args.iterations) for name in args.cases]
    print(f"geometric mean of the ratios: {np.exp(np.mean(np.log(ratios))):.1f}")


if __name__ == "__main__":
    main()
