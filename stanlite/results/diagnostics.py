"""Detects sampling problems, and describes each with a remedy."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from stanlite.mcmc.adaptation.events import WarmupEvent
from stanlite.results.summary import AxisLabels, Summary, get_scalar_columns

MAX_R_HAT = 1.01
MIN_ESS_PER_CHAIN = 100
MIN_BFMI = 0.3
MAX_FAILURE_RATE = 0.1  # of a Riemannian sampler's transitions, for each cause
_MAX_LISTED_MODES = 6
_BLOCK_COLUMN_COUNT = 32
_FAILURES = {
    "singular_metric": "the metric tensor was not finite and positive definite",
    "solver_failed": "an implicit step did not converge",
    "irreversible": "an implicit step could not be reversed",
}


def compute_bfmi(energy: np.ndarray) -> np.ndarray:
    """Return each chain's energy Bayesian fraction of missing information (Betancourt 2016)."""
    with np.errstate(all="ignore"):
        return np.square(np.diff(energy, axis=1)).mean(axis=1) / energy.var(axis=1, ddof=1)


def locate_divergences(
    flags: np.ndarray, parameters: Mapping[str, np.ndarray], axis_labels: AxisLabels
) -> str:
    """Describe the scalars whose ranks at the draws in `flags` are most extreme, if significantly so."""
    candidates, flags = [], flags.ravel()
    min_offset = max(0.25, 1 / flags.sum() ** 0.5)
    for labels, columns in get_scalar_columns(parameters, axis_labels):
        for start in range(0, len(labels), _BLOCK_COLUMN_COUNT):
            # A copy of adjacent columns is transposed within the CPU cache.
            block = columns[start : start + _BLOCK_COLUMN_COUNT].copy("K")
            block = np.ascontiguousarray(block).reshape(len(block), -1)
            selected = block[:, flags]
            block.sort(axis=1)
            ranks = np.array([ordered.searchsorted(values) for ordered, values in zip(block, selected)])
            offsets = ranks.mean(axis=1) / len(flags) - 0.5
            for row in np.flatnonzero((block[:, 0] < block[:, -1]) & (abs(offsets) > min_offset)):
                side, level = ("below", 0.8) if offsets[row] < 0 else ("above", 0.2)
                text = f"{labels[start + row]} is {side} {np.quantile(selected[row], level):.3g}"
                candidates.append((-abs(offsets[row]), text))
    return (
        f"They gather where {' and where '.join(text for _, text in sorted(candidates)[:2])}. "
        if candidates
        else ""
    )


def check_sampler_statistics(
    stats: Mapping[str, np.ndarray], parameters: Mapping[str, np.ndarray], axis_labels: AxisLabels
) -> list[str]:
    """Return a warning for each problem that the sampler's `stats` show."""
    problems = []

    def format_count(flags: np.ndarray) -> str:
        return f"{flags.sum()} of {flags.size} transitions ({100 * flags.mean():.2g}%)".replace(
            "1e+02", "100"
        )

    if "diverging" in stats and (diverged := stats["diverging"] & ~stats.get("rejected", np.False_)).any():
        location = locate_divergences(diverged, parameters, axis_labels)
        problems.append(
            f"{format_count(diverged)} diverged, so the draws may be biased. {location}"
            "Raise adapt_delta, or reparameterise the model."
        )
    if "rejected" in stats and stats["rejected"].any():
        problems.append(
            f"{format_count(stats['rejected'])} were cut short at a point that the model rejects. "
            "Check that each parameter's declared constraints match its support."
        )
    for name, cause in _FAILURES.items():
        if name in stats and stats[name].any() and stats[name].mean() > MAX_FAILURE_RATE:
            problems.append(
                f"{format_count(stats[name])} were rejected because {cause}. The sampler remains exact, "
                "but may miss part of the posterior. Raise adapt_delta, or lower softabs_alpha."
            )
    if "reached_max_treedepth" in stats and stats["reached_max_treedepth"].any():
        problems.append(
            f"{format_count(stats['reached_max_treedepth'])} reached the greatest tree depth, "
            "which slows mixing. Raise max_treedepth, or look for unidentified parameters."
        )
    if "energy" in stats and stats["energy"].shape[1] >= 100 and stats["energy"].any():
        bfmi = compute_bfmi(stats["energy"])
        if (is_low := bfmi < MIN_BFMI).any():
            problems.append(
                f"E-BFMI is below {MIN_BFMI} in {is_low.sum()} of {len(is_low)} chains, "
                "so the tails may be poorly explored. Reparameterise the model."
            )
    return problems


def check_convergence(summary: Summary, chains: int, parameters: Collection[str]) -> list[str]:
    """Return warnings about R-hat and ESS, which name `parameters` before derived quantities."""
    problems = []
    is_derived = [name not in parameters for name, labels in summary.variables.items() for _ in labels]

    def list_worst_rows(excess: np.ndarray, values: np.ndarray, number_format: str) -> str:
        rows = sorted(np.flatnonzero(excess > 0), key=lambda row: (is_derived[row], -excess[row]))
        listing = ", ".join(
            f"{summary.get_display_name(summary.labels[row])} ({values[row]:{number_format}})"
            for row in rows[:3]
        )
        return listing + (f" and {len(rows) - 3} more" if len(rows) > 3 else "")

    if names := list_worst_rows(summary["r_hat"] - MAX_R_HAT, summary["r_hat"], ".3f"):
        problems.append(
            f"R-hat is above {MAX_R_HAT} for {names}: the chains disagree. "
            "Run them for longer, and look for several modes."
        )
    min_ess, ess = MIN_ESS_PER_CHAIN * chains, np.minimum(summary["ess_bulk"], summary["ess_tail"])
    if names := list_worst_rows(min_ess - ess, ess, ".0f"):
        problems.append(
            f"The effective sample size is below {min_ess} for {names}, so their summaries are imprecise. "
            "Raise iter_sampling."
        )
    return problems


def describe_modes(modes: Sequence[Mapping[str, Any]]) -> list[str]:
    """Return one line with the shares and locations in `Info.modes`, or none if it is empty."""
    if not modes:
        return []
    parts = [
        f"{100 * mode['share']:.1f}% near "
        + ", ".join(f"{name} = {value:.4g}" for name, value in mode["location"].items())
        for mode in modes[:_MAX_LISTED_MODES]
    ]
    if rest := modes[_MAX_LISTED_MODES:]:
        parts.append(f"{100 * sum(mode['share'] for mode in rest):.1f}% in {len(rest)} more")
    return [f"The posterior has {len(modes)} modes, which the chains jump between: {'; '.join(parts)}."]


def describe_integration(names: Sequence[str]) -> list[str]:
    """Return the note that `laplace` integrated out the variables `names`, if there are any."""
    note = f"The latent field ({', '.join(names)}) was integrated out, and drawn given the other parameters."
    return [note] if names else []


def describe_transitions(events: Sequence[WarmupEvent], transitions: int) -> list[str]:
    """Return one line if `events` show that warm-up chose more than one transition per draw."""
    if transitions == 1 or not any(event.stage == "thinning" for event in events):
        return []
    return [
        f"The chains mix slowly, so each draw is the last of {transitions} transitions and costs that many "
        "times as much. The option transitions overrides this."
    ]
