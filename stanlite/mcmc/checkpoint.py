"""A chain's state as named arrays.

The keys are a file format: never rename one or change its meaning. They do not depend on the fields of the
records in memory or on padding. Scratch memory and caches are not stored.
"""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from stanlite.mcmc.adaptation.step_size import StepSize
from stanlite.mcmc.chain import Chain, ChainState
from stanlite.mcmc.modes.table import allocate_mode_table, get_table_views

Entries = dict[str, np.ndarray]

# An initialized chain cannot continue without these. Any other absent entry keeps a new chain's value.
_REQUIRED_KEYS = ("iteration", "step_size", "position", "gradient", "force", "log_density", "metric_scale")


def _get_views(chain: Chain, point_index: int, include_warmup: bool) -> Entries:
    """Return writable views of the arrays of `chain`, by key. A negative `point_index` omits the point."""
    hamiltonian, metric = chain.hamiltonian, chain.hamiltonian.metric
    dimension = metric.dimension
    views = {
        "metric_scale": metric.scale[:dimension],
        "metric_directions": metric.rows[: metric.rank, :dimension],
        "metric_eigenvalue_offsets": metric.stretch[: metric.rank],
    }
    if point_index >= 0:
        views["position"] = hamiltonian.position[point_index, :dimension]
        views["gradient"] = hamiltonian.gradient[point_index, :dimension]
        views["force"] = hamiltonian.force[point_index, :dimension]
        views["log_density"] = hamiltonian.log_density[point_index]
    if hamiltonian.transform_outputs.size > 0:
        views["transform_parameters"] = hamiltonian.transform_parameters
        views["transform_outputs"] = hamiltonian.transform_outputs[max(point_index, 0)]
    if include_warmup:
        views["model_position"] = chain.model_position[:dimension]
        views["window_positions"] = chain.warmup.positions[:, :dimension]
        views["window_gradients"] = chain.warmup.gradients[:, :dimension]
        views["window_transform_outputs"] = chain.warmup.transform_outputs
        views["trace_log_density"] = chain.trace.log_density
        views["trace_acceptance"] = chain.trace.acceptance
        views["trace_step_count"] = chain.trace.step_count
        views["trace_model_log_density"] = chain.trace.model_log_density
        views["warmup_draws"] = chain.draws
        views["warmup_statistics"] = chain.statistics
    views |= get_table_views(chain.modes, dimension)
    return views | chain.kernel.get_state_views(dimension, include_warmup)


def _get_scalars(chain: Chain, state: ChainState) -> dict[str, float]:
    adaptation = state.adaptation
    return {
        "iteration": state.iteration,
        "point_index": max(state.point_index, 0),  # adaptation compares it to detect a move
        "optimization_gain": state.optimization_gain,
        "transitions": chain.schedule.transitions,
        "step_size": adaptation.step.value,
        "target_acceptance": adaptation.step.target,
        "step_size_reversals": adaptation.step.reversals,
        "step_size_too_small": adaptation.step.too_small,
        "window_draw_count": adaptation.draw_count,
        "next_metric_fit": adaptation.next_metric_fit,
        "next_transform_fit": adaptation.next_transform_fit,
        "work_since_metric_fit": adaptation.work,
    }


def save_chain(chain: Chain, state: ChainState, include_warmup: bool) -> Entries:
    """Return the entries from which `chain` can continue. The arrays are views of its memory.

    With `include_warmup`, they include what only warm-up needs, and the saved warm-up draws.
    """
    scalars = {key: np.array(value) for key, value in _get_scalars(chain, state).items()}
    return scalars | _get_views(chain, state.point_index, include_warmup)


def restore_chain(
    chain: Chain, state: ChainState, entries: Mapping[str, np.ndarray], include_warmup: bool
) -> tuple[Chain, ChainState]:
    """Copy `entries` into `chain`, and return it with its new state. Unknown keys are ignored.

    Raises ValueError if a required entry is absent, or if an array has the wrong shape.
    """
    values: dict[str, Any] = {
        key: entries[key].item() if key in entries else default
        for key, default in _get_scalars(chain, state).items()
    }
    is_initialized = "position" in entries or values["iteration"] > 0 or not include_warmup
    if is_initialized and (absent := [key for key in _REQUIRED_KEYS if key not in entries]):
        raise ValueError(f"the checkpoint lacks {', '.join(absent)}")
    point_index = values["point_index"] if is_initialized else -1
    if "metric_directions" in entries:
        chain.hamiltonian.metric.ranks[0] = len(entries["metric_directions"])
    if "mode_directions" in entries:
        mode_count, _, max_rank, _ = entries["mode_directions"].shape
        chain = chain._replace(
            modes=allocate_mode_table(mode_count, chain.hamiltonian.metric.dimension, max_rank)
        )
    for key, view in _get_views(chain, point_index, include_warmup).items():
        if key in entries:
            if entries[key].shape != view.shape:
                raise ValueError(f"{key} has shape {entries[key].shape}, expected {view.shape}")
            view[...] = entries[key]
    chain.progress[0] = values["iteration"]
    adaptation = state.adaptation._replace(
        step=StepSize(
            value=values["step_size"],
            target=values["target_acceptance"],
            reversals=values["step_size_reversals"],
            too_small=values["step_size_too_small"],
        ),
        draw_count=values["window_draw_count"],
        next_metric_fit=values["next_metric_fit"],
        next_transform_fit=values["next_transform_fit"],
        work=values["work_since_metric_fit"],
    )
    schedule = chain.schedule._replace(transitions=values["transitions"])
    state = ChainState(values["iteration"], point_index, adaptation, values["optimization_gain"])
    return chain._replace(schedule=schedule), state


def migrate_positional_entries(
    scalars: Sequence[Any], arrays: Sequence[np.ndarray], algorithm: str, dimension: int
) -> Entries:
    """Convert the positional checkpoint of release 0.4.0 to named entries.

    That release stored a checkpoint only after warm-up, so the state of adaptation is dropped. The runner
    converts the `release_` entries with `mcmc.migration`.
    """
    (iteration, point_index, ((step_size, *_), *_)), transitions, rank = scalars[:3]
    _, scale, _, directions, offsets, _, position, gradient, force, log_density = arrays[:10]
    effects, transform_parameters, transform_outputs, *kernel_arrays = arrays[10:]
    entries = {
        "iteration": np.array(iteration),
        "transitions": np.array(transitions),
        "step_size": np.array(step_size),
        "metric_scale": scale[:dimension],
        "metric_directions": directions[:, :dimension],
        "metric_eigenvalue_offsets": offsets[:rank],
        "position": position[point_index, :dimension],
        "gradient": gradient[point_index, :dimension],
        "force": force[point_index, :dimension],
        "log_density": log_density[point_index],
    }
    if len(effects) > 0:  # else the default applies, which is the identity transform
        entries["release_effects"], entries["release_parameters"] = effects, transform_parameters
        entries["release_outputs"] = transform_outputs[point_index]
    if algorithm == "nuts":
        entries["previous_momentum"] = kernel_arrays[0][-2, :dimension]
    elif algorithm == "rmhmc":
        entries["softabs_alpha"], entries["integration_time"] = kernel_arrays[8], kernel_arrays[-4]
    return entries
