"""Partitions the draws of a run by chain or by mode, for summaries and plots."""

from collections.abc import Callable, Mapping

import numpy as np

from stanlite.errors import StanliteError
from stanlite.results.summary import Summary

GROUPINGS = ("chain", "mode")


def create_group_masks(statistics: Mapping[str, np.ndarray], by: str) -> dict[str, np.ndarray]:
    """Return a mask of shape (chains, draws) for each non-empty group, by its label, such as "chain 1"."""
    if by not in GROUPINGS:
        raise StanliteError(f"by must be one of {', '.join(GROUPINGS)}, not {by!r}")
    if by == "mode" and "mode" not in statistics:
        raise StanliteError(
            "this run did not jump between modes, or did not keep every parameter",
            hint="group its draws by chain",
        )
    indexes = statistics["mode"] if by == "mode" else np.indices(statistics["lp"].shape)[0]
    return {f"{by} {int(index) + 1}": indexes == index for index in np.unique(indexes)}


def summarize_groups(
    variables: Mapping[str, np.ndarray],
    masks: Mapping[str, np.ndarray],
    summarize: Callable[[Mapping[str, np.ndarray]], Summary],
    display_names: Mapping[str, str],
) -> Summary:
    """Return a summary with a row for each scalar and group, labeled as in "mu (chain 1)"."""
    parts = [summarize({name: x[mask][None] for name, x in variables.items()}) for mask in masks.values()]
    if not parts:
        return summarize(variables)
    labels = {
        name: [f"{label} ({group})" for label in row_labels for group in masks]
        for name, row_labels in parts[0].variables.items()
    }
    columns = {name: np.stack([part.columns[name] for part in parts], 1).ravel() for name in parts[0].columns}
    summary = Summary(labels, columns)
    summary.set_display_names(
        {f"{x} ({group})": f"{y} ({group})" for x, y in display_names.items() for group in masks}
    )
    return summary
