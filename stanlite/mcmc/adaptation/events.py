"""The record of what warm-up did to each chain, and why."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

Action = Literal[
    "initialize",
    "optimize",  # L-BFGS moved the initial point
    "rescale",  # the group effect that begins at an unconstrained coordinate
    "undo_rescaling",
    "search_modes",
    "move_to_mode",  # restarted at the mode with the most mass
    "enable_jumps",  # restarted with jumps between modes
    "restart",  # from a new initial point
    "join",  # restarted at the position of the chain with the highest log density
    "whiten",  # restarted in coordinates that whiten a latent field
    "keep_coordinates",  # after a trial of whitening
    "set_step_size",
    "raise_target_acceptance",
    "try_transitions",  # the second half of warm-up ran again
    "set_transitions",
]
Reason = Literal[
    "scheduled",
    "far_start",
    "divergence",
    "no_gain",
    "several_optima",
    "incomplete_search",  # there are several optima, and new modes were still appearing at the end
    "several_modes",
    "negligible_region",
    "negligible_mode",  # a negligible region that a barrier separates from a better one
    "stuck",
    "long_trajectories",
    "autocorrelation",
    "stiffness",
    "round_trips",
    "lower_cost",
    "failed_trial",  # it raised an error, which is logged at the debug level
]


# Checkpoints store events, so the field names and the literals are a file format.
class WarmupEvent(NamedTuple):
    """One action that warm-up took on a chain.

    A stored event may have a stage, an action or a reason that only an earlier version records.

    Attributes:
        stage: The stage of warm-up that acted.
        chain: The chain's index, from 0.
        iteration: The number of iterations that the chain had completed since its last restart.
        action (str): What was done, such as "restart" or "rescale".
        reason (str): Why, such as "stuck" or "divergence".
        values: The measurements and thresholds behind the decision.
    """

    stage: str  # a field of `AdaptationOptions`
    chain: int
    iteration: int
    action: Action
    reason: Reason
    values: Mapping[str, float]
