"""Describes the modes that a run's chains jumped between, in terms of the model's parameters."""

from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from stanlite.evaluation.posterior import Posterior
from stanlite.mcmc.modes.report import compute_shares, rank_coordinates
from stanlite.mcmc.modes.table import ModeTable

if TYPE_CHECKING:
    from stanlite.mcmc.whitened_target import WhitenedTarget

_MAX_COORDINATES = 3  # in a location
_SCALE_DRAW_COUNT = 32  # from each mode's fit, to measure its scales in the model's coordinates


def _convert_table(table: ModeTable, target: "WhitenedTarget") -> ModeTable:
    """Return `table` with its locations, means and scales in the model's coordinates."""
    locations, means, scales = (
        x[:, : target.dimension] for x in (table.locations, table.means, table.scales)
    )
    noise = np.random.default_rng(0).standard_normal((_SCALE_DRAW_COUNT, target.dimension))
    draws = np.array([target.to_model(mean + scale * noise)[0] for mean, scale in zip(means, scales)])
    locations = target.to_model(np.ascontiguousarray(locations))[0]
    return table._replace(locations=locations, means=draws.mean(axis=1), scales=draws.std(axis=1))


def summarize_modes(
    model: Posterior, tables: Sequence[ModeTable], target: "WhitenedTarget | None"
) -> list[dict[str, Any]]:
    """Return `Info.modes` for the chains' `tables`, by decreasing share."""
    table, shares = _convert_table(tables[0], target) if target else tables[0], compute_shares(tables)
    locations = np.ascontiguousarray(table.locations[:, : model.dimension])
    outputs = model.compute_outputs(locations, np.random.SFC64(0))[0]
    columns, names = {}, model.parameter_names
    for coordinate in rank_coordinates(table, model.dimension)[:_MAX_COORDINATES]:
        name, _, suffix = names[coordinate].partition("[")
        index = [int(part) - 1 for part in suffix.partition("]")[0].split(",") if part]
        if name in outputs and outputs[name].dtype == float and outputs[name].ndim == len(index) + 1:
            columns[names[coordinate]] = np.array([value[tuple(index)] for value in outputs[name]])
        else:
            columns[f"unconstrained {names[coordinate]}"] = locations[:, coordinate]
    return [
        {"share": float(shares[mode]), "location": {name: float(x[mode]) for name, x in columns.items()}}
        for mode in np.argsort(-shares, kind="stable")
    ]


def classify_draws(
    model: Posterior,
    tables: Sequence[ModeTable],
    positions: np.ndarray,
    rescaled: Collection[str],
    target: "WhitenedTarget | None",
) -> np.ndarray:
    """Return for each of `positions` the index in `Info.modes` of the mode whose fit is most probable there.

    The fits' correlations are ignored, and so are the `rescaled` effects, which have other coordinates.
    """
    if target:
        rng = np.random.default_rng(0)
        positions, rescaled = np.array([target.from_model(rows, rng) for rows in positions]), ()
    table, is_used = tables[0], np.ones(positions.shape[-1], bool)
    for name in rescaled:
        effect = model.effects[name]
        is_used[effect.start : effect.start + effect.size] = False
    columns = np.flatnonzero(is_used)
    points, scores = positions[..., columns], []
    for mode in np.argsort(-compute_shares(tables), kind="stable"):
        mean, scale = table.means[mode, columns], table.scales[mode, columns]
        squares = np.square((points - mean) / scale).sum(axis=-1)
        scores.append(np.log(table.weights[mode]) - np.log(scale).sum() - 0.5 * squares)
    return np.argmax(scores, axis=0)
