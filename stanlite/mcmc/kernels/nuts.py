"""The multinomial no-U-turn kernel (Hoffman and Gelman 2014; Betancourt 2017), built without recursion.

A step that changes the energy too much is taken again in halves, as in WALNUTS (Bou-Rabee, Carpenter, Kleppe
and Liu). So one step size serves a posterior whose curvature varies, at no cost where it does not.
"""

from typing import Any, NamedTuple

import numpy as np

from stanlite.dsl import INF, Array, Result, draw_uniform, exp, independent_range, integer, outlined
from stanlite.mcmc.algorithm import AdaptationDefaults, Algorithm, KernelContext, Statistics
from stanlite.mcmc.hamiltonian import (
    COMPLETE,
    DIVERGED,
    MAX_ENERGY_ERROR,
    NO_DEPTH_LIMIT,
    OUT_OF_DOMAIN,
    Hamiltonian,
    TransitionInfo,
    find_free_point,
    take_leapfrog_step,
)
from stanlite.mcmc.integrators import count_stages
from stanlite.mcmc.vectors import (
    Buffer,
    Rng,
    allocate_padded,
    allocate_padded_rows,
    assign_scaled,
    dot,
    fill_normal,
    overrelax,
)
from stanlite.utils import options

# Weights are on the linear scale. At equilibrium the energy falls this far with probability under exp(-600).
MAX_LOG_WEIGHT = 600.0
ENERGY_TOLERANCE = 4.0  # the change in energy over one step, beyond which it is halved
HALVING_CAPACITY = 3  # rows of `Nuts.halving_positions`

FULL_REFRESH_PROBABILITY = 0.125  # of drawing a momentum independent of the last

# Rows of `Nuts.momenta`. The first two belong to the two ends of the trajectory, and the next to its sum.
BACKWARD, FORWARD, TRAJECTORY_SUM, RETRACED = range(4)
SELECTED, PROPOSED = -2, -1  # from the end: the momenta of the selected point and of a subtree's proposal
# Then each level of subtree has three: for a first leaf, a last leaf and a sum.
FIRST, LAST, SUM = 4, 5, 6


class TrajectorySegment(NamedTuple):
    """The row indexes of a segment's first momentum, last momentum and momentum sum."""

    first: int
    last: int
    total: int


class Subtree(NamedTuple):
    segment: TrajectorySegment
    tip: int  # the outermost point
    tip_energy: float
    point: int  # the proposal
    energy: float
    weight: float
    is_valid: bool
    steps: int
    gradients: int
    acceptance: float  # summed over the steps
    outcome: int


class Nuts(NamedTuple):
    max_depth: int
    max_halvings: int
    momenta: Buffer
    waiting: Buffer  # at each level, the first row of the finished subtree whose sibling is being built
    halving_positions: Buffer  # a ring buffer of points of high density at which a step had to be halved
    halving_count: Buffer  # one element: the rows written to it

    def take_transition(
        self, hamiltonian: Hamiltonian, start: int, step_size: float, depth_limit: int, rng: Rng
    ) -> TransitionInfo:
        momenta = self.momenta
        selected, proposed = momenta[len(momenta) + SELECTED], momenta[len(momenta) + PROPOSED]
        refresh_momentum(
            selected[: hamiltonian.metric.dimension], proposed, depth_limit == NO_DEPTH_LIMIT, rng
        )
        start_energy = 0.5 * dot(selected, selected) - hamiltonian.log_density[start, 0]
        for end in (BACKWARD, FORWARD, TRAJECTORY_SUM):
            assign_scaled(momenta[end], 1.0, selected)
        back = front = point = start
        energy, weight, acceptance = start_energy, 1.0, 0.0
        depth, steps, gradients, outcome = 0, 0, 0, COMPLETE
        back_energy = front_energy = start_energy
        halvings = self.max_halvings if depth_limit == NO_DEPTH_LIMIT else 0
        while depth < min(self.max_depth, depth_limit):
            forward = draw_bernoulli(0.5, 1.0, rng)
            end, tip, other = (FORWARD, front, back) if forward else (BACKWARD, back, front)
            signed_step_size = step_size if forward else -step_size
            energies = start_energy, front_energy if forward else back_energy
            new = build_subtree(
                self, hamiltonian, depth, signed_step_size, halvings, tip, end, (other, point), energies, rng
            )
            steps, acceptance = steps + new.steps, acceptance + new.acceptance
            outcome = new.outcome if outcome == COMPLETE else outcome
            gradients += new.gradients * count_stages(hamiltonian.integrator)
            if not new.is_valid:
                break
            depth += 1
            if should_select_subtree(new.weight, weight, rng):
                point, energy = new.point, new.energy
                assign_scaled(selected, 1.0, proposed)
            weight += new.weight
            if merge_and_check_u_turn(
                momenta,
                TrajectorySegment(BACKWARD + FORWARD - end, end, TRAJECTORY_SUM),
                new.segment,
                TRAJECTORY_SUM,
            ):
                break
            assign_scaled(momenta[end], 1.0, momenta[new.segment.last])
            back, front = (back, new.tip) if forward else (new.tip, front)
            back_energy, front_energy = (
                (back_energy, new.tip_energy) if forward else (new.tip_energy, front_energy)
            )
        return TransitionInfo(point, acceptance / steps, energy, depth, gradients, outcome)

    def get_state_views(self, dimension: int, include_warmup: bool) -> dict[str, np.ndarray]:
        views = {"previous_momentum": self.momenta[SELECTED, :dimension]}
        if include_warmup:
            views["halving_positions"] = self.halving_positions[:, :dimension]
            views["halving_count"] = self.halving_count
        return views

    def compute_statistics(self, recorded: Statistics) -> Statistics:
        depth = recorded["depth"].astype(np.int64)
        return {
            "energy": recorded["energy"],
            "tree_depth": depth,
            "reached_max_treedepth": depth == self.max_depth,
            "diverging": recorded["outcome"] != COMPLETE,
        }


def create_nuts(dimension: int, max_depth: int, max_halvings: int) -> Nuts:
    return Nuts(
        max_depth,
        max_halvings,
        allocate_padded_rows(FIRST + 3 * max_depth + 2, dimension),
        allocate_padded(max_depth, dtype=np.int64),
        allocate_padded_rows(HALVING_CAPACITY, dimension),
        allocate_padded(1, dtype=np.int64),
    )


def _create_from_options(
    context: KernelContext, max_treedepth: int, max_halvings: int, reparameterize: bool, join_modes: bool
) -> Nuts:
    return create_nuts(context.dimension, max_treedepth, max_halvings)


MAX_TREEDEPTH = options.make_integer_option(
    "max_treedepth", 10, "A trajectory doubles at most this many times.", 1, 30
)
MAX_HALVINGS = options.make_integer_option(
    "max_halvings",
    5,
    "The maximum number of halvings of a step where the curvature is high; 0 for none.",
    0,
    10,
)
NUTS = Algorithm(
    (
        MAX_TREEDEPTH,
        MAX_HALVINGS,
        options.make_boolean_option(
            "reparameterize", True, "Let warm-up rescale group effects, to remove their funnels."
        ),
        options.make_boolean_option(
            "join_modes", True, "Let warm-up search for modes, and the chains jump between them."
        ),
    ),
    _create_from_options,
    lambda values: AdaptationDefaults(
        iter_warmup=300,
        adapt_delta=0.8,
        reparameterize=values["reparameterize"],
        join_modes=values["join_modes"],
        transitions=None,
    ),
)


def draw_bernoulli(numerator: float, denominator: float, rng: Rng) -> bool:
    return draw_uniform(rng) * denominator < numerator


def refresh_momentum(momentum: Array, scratch: Array, can_overrelax: bool, rng: Rng) -> None:
    """Overrelax or redraw `momentum`: the last transition's final one, or 0 before the first."""
    if (
        can_overrelax
        and dot(momentum, momentum) > 0.0
        and not draw_bernoulli(FULL_REFRESH_PROBABILITY, 1.0, rng)
    ):
        overrelax(momentum, scratch, rng)
    else:
        fill_normal(momentum, scratch, rng)


def should_select_leaf(new: float, old: float, rng: Rng) -> bool:
    """Inside a subtree, each leaf is proposed in proportion to its weight."""
    return draw_bernoulli(new, old + new, rng)


def should_select_subtree(new: float, old: float, rng: Rng) -> bool:
    """Only at the top level may the choice favour the new half."""
    return draw_bernoulli(new, old, rng)


def build_subtree(
    nuts: Nuts,
    hamiltonian: Hamiltonian,
    depth: int,
    step_size: float,
    halvings: int,
    tip: int,
    row: int,
    reserved: tuple[int, int],
    energies: tuple[float, float],
    rng: Rng,
) -> Subtree:
    """Take 2 ** `depth` steps from the point `tip`, whose momentum is in `row`. `reserved` points are kept.

    `energies` are those at the trajectory's start and at the tip.

    A leaf opens or closes subtrees up to some level. Its momentum goes in that level's row, which the next
    such leaf takes only after those subtrees have been joined to their siblings.
    """
    segment, (start_energy, energy), extra_gradients = TrajectorySegment(row, row, row), energies, 0
    point, point_energy, weight, acceptance = tip, start_energy, 0.0, 0.0
    steps, outcome, is_valid = 0, COMPLETE, True
    while is_valid and steps < 1 << depth:
        closes = steps & 1
        level = 0
        while level < depth and (steps >> level) & 1 == closes:
            level += 1
        leaf, leaf_row = find_free_point(tip, point, *reserved), 3 * level + (LAST if closes == 1 else FIRST)
        start_momentum, end_momentum, previous_energy = nuts.momenta[row], nuts.momenta[leaf_row], energy
        energy, is_in_domain = take_leapfrog_step(
            hamiltonian, step_size, tip, start_momentum, leaf, end_momentum
        )
        leaf_weight = exp(min(start_energy - energy, MAX_LOG_WEIGHT))
        acceptance += min(leaf_weight, 1.0)
        if halvings > 0 and is_too_coarse(energy, previous_energy):
            back = find_free_point(tip, point, leaf, *reserved)
            is_reachable = (
                is_in_domain and -hamiltonian.log_density[leaf, 0] < start_energy + ENERGY_TOLERANCE
            )
            if is_reachable:
                saved = nuts.halving_positions[nuts.halving_count[0] % HALVING_CAPACITY]
                assign_scaled(saved, 1.0, hamiltonian.position[leaf])
                nuts.halving_count[0] += 1
            has_diverged = is_reachable and energy - start_energy > MAX_ENERGY_ERROR
            energy, is_in_domain, is_valid, refinement_gradients = refine_step(
                nuts, hamiltonian, step_size, previous_energy, (tip, leaf, back), (row, leaf_row)
            )
            leaf_weight, extra_gradients = (
                exp(min(start_energy - energy, MAX_LOG_WEIGHT)),
                extra_gradients + refinement_gradients,
            )
            # The full step diverged at a point of high density. Unless the halved step is valid, the
            # trajectory has only avoided that region, and the divergence is the only evidence of it.
            if has_diverged and (not is_valid or is_too_coarse(energy, previous_energy)):
                outcome = DIVERGED
        tip, row, steps = leaf, leaf_row, steps + 1
        if energy - start_energy > MAX_ENERGY_ERROR:
            outcome, is_valid = (DIVERGED if is_in_domain else OUT_OF_DOMAIN), False
            break
        if should_select_leaf(leaf_weight, weight, rng):
            point, point_energy = leaf, energy
            assign_scaled(nuts.momenta[len(nuts.momenta) + PROPOSED], 1.0, end_momentum)
        weight += leaf_weight

        segment, merged_level = TrajectorySegment(row, row, row), 0
        while is_valid and merged_level < level * closes:
            first = nuts.waiting[merged_level]
            sibling = (
                TrajectorySegment(first, first, first)
                if merged_level == 0
                else TrajectorySegment(first, 3 * merged_level + LAST, 3 * merged_level + SUM)
            )
            is_valid = not merge_and_check_u_turn(nuts.momenta, sibling, segment, 3 * level + SUM)
            segment, merged_level = TrajectorySegment(first, row, 3 * level + SUM), merged_level + 1
        nuts.waiting[merged_level] = segment.first
    return Subtree(
        segment,
        tip,
        energy,
        point,
        point_energy,
        weight,
        is_valid,
        steps,
        steps + extra_gradients,
        acceptance,
        outcome,
    )


@outlined((Result(float), Result(int), Result(int)))
def take_substeps(
    hamiltonian: Hamiltonian,
    step_size: float,
    level: int,
    start: int,
    start_momentum: Array,
    end: int,
    end_momentum: Array,
) -> Any:
    """Take 2 ** `level` substeps. Return the energy, 1 if in the domain, and the gradient count."""
    energy, is_in_domain, substep_count = 0.0, True, 0
    assign_scaled(end_momentum, 1.0, start_momentum)
    while substep_count < 1 << level and energy < INF:
        energy, is_in_domain = take_leapfrog_step(
            hamiltonian,
            step_size / (1 << level),
            end if substep_count > 0 else start,
            end_momentum,
            end,
            end_momentum,
        )
        substep_count += 1
    return energy, integer(is_in_domain), substep_count


def refine_step(
    nuts: Nuts,
    hamiltonian: Hamiltonian,
    step_size: float,
    previous_energy: float,
    points: tuple[int, ...],
    rows: tuple[int, int],
) -> tuple[float, bool, bool, int]:
    """Repeat a step from `points[0]` to `points[1]`, in the fewest substeps that conserve the energy.

    Return the energy, whether the step stayed in the domain, whether the reverse step would be halved
    equally often, and the gradient count.
    """
    (start, end, back), start_momentum, end_momentum = points, nuts.momenta[rows[0]], nuts.momenta[rows[1]]
    level, energy, is_in_domain, gradients = 0, INF, 1, 0
    while level < nuts.max_halvings and is_too_coarse(energy, previous_energy):
        level += 1
        energy, is_in_domain, gradient_count = take_substeps(
            hamiltonian, step_size, level, start, start_momentum, end, end_momentum
        )
        gradients += gradient_count
    reversible = energy < INF
    while reversible and level > 0:
        level -= 1
        reverse_energy, _, gradient_count = take_substeps(
            hamiltonian, -step_size, level, end, end_momentum, back, nuts.momenta[RETRACED]
        )
        reversible, gradients = is_too_coarse(reverse_energy, energy), gradients + gradient_count
    return energy, is_in_domain == 1, reversible, gradients


def is_too_coarse(energy: float, previous_energy: float) -> bool:
    return not abs(energy - previous_energy) < ENERGY_TOLERANCE


def merge_and_check_u_turn(
    momenta: Buffer, old: TrajectorySegment, new: TrajectorySegment, total: int
) -> bool:
    """Put the sum over two adjacent segments in the row `total`, and return whether they make a U-turn.

    Besides their union, each is checked with the nearest point of the other, as in Stan. Without that,
    U-turns go unseen at step sizes that resonate with the trajectory's period.
    """
    merged_first = merged_last = old_first = old_next = new_previous = new_last = 0.0
    for i in independent_range(momenta.shape[1]):
        a, b, old_sum = momenta[old.first, i], momenta[old.last, i], momenta[old.total, i]
        c, d, new_sum = momenta[new.first, i], momenta[new.last, i], momenta[new.total, i]
        momenta[total, i] = merged_sum = old_sum + new_sum
        merged_first += merged_sum * a
        merged_last += merged_sum * d
        old_first += (old_sum + c) * a
        old_next += (old_sum + c) * c
        new_previous += (new_sum + b) * b
        new_last += (new_sum + b) * d
    return (
        min(min(min(merged_first, merged_last), min(old_first, old_next)), min(new_previous, new_last)) <= 0.0
    )
