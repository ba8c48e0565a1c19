"""Exact moves between modes (after Tjelmeland and Hegstad 2001; Pompe, Holmes and Łatuszyński 2020).

The state is a point x and a mode k, with density π(x)·r(k | x). The responsibility r is proportional to the
weight of k times its normal fit at x, so x has the marginal π whatever the fits are. Three moves keep that
density invariant: a Gibbs draw of k; a Metropolis jump to another mode; and a reversible transition on π with
the metric of k, accepted with the ratio of r.
"""

from stanlite.dsl import INF, Array, Result, draw_uniform, exp, independent_range, log, outlined
from stanlite.mcmc.algorithm import TransitionKernel
from stanlite.mcmc.hamiltonian import (
    Hamiltonian,
    TransitionInfo,
    draw_acceptance,
    evaluate_gradient,
    find_free_point,
    update_force,
)
from stanlite.mcmc.metric import Metric, apply_metric_factor
from stanlite.mcmc.modes.table import ModeTable
from stanlite.mcmc.vectors import Rng, assign_scaled

JUMPS_PER_TRANSITION = 4
_WHITENED, _START = 0, 1  # rows of `ModeTable.vectors`


@outlined(Result(float))
def _standardize_position(table: ModeTable, metric: Metric, mode: int, position: Array) -> float:
    """Write T⁻¹(`position` - mean) of `mode` to the row `_WHITENED`, and return its squared norm."""
    mean, scale, whitened = table.means[mode], table.scales[mode], table.vectors[_WHITENED]

    def store_element(i: int, value: float) -> float:
        whitened[i] = value
        return value * value

    inverse = table.get_factor(metric, mode, 1)
    return apply_metric_factor(inverse, lambda i: (position[i] - mean[i]) / scale[i], store_element)


@outlined(Result(float))
def compute_log_responsibility(table: ModeTable, metric: Metric, mode: int, position: Array) -> float:
    """Return log r(`mode` | `position`), and write r of every mode to `table.responsibilities`."""
    values, maximum, total = table.responsibilities, -INF, 0.0
    for k in range(len(values)):
        square = _standardize_position(table, metric, k, position)
        values[k] = log(table.weights[k]) - table.log_determinants[k] - 0.5 * square
        maximum = max(maximum, values[k])
    selected = values[mode] - maximum
    for k in range(len(values)):
        values[k] = exp(values[k] - maximum)
        total += values[k]
    assign_scaled(values, 1.0 / total, values)
    return selected - log(total)


def _draw_index(probabilities: Array, rng: Rng) -> int:
    remainder, index = draw_uniform(rng) - probabilities[0], 0
    while remainder >= 0.0 and index < len(probabilities) - 1:
        index += 1
        remainder -= probabilities[index]
    return index


def _write_proposal(
    table: ModeTable, metric: Metric, mode: int, new_mode: int, position: Array, out: Array, rng: Rng
) -> None:
    """Map `position` from the fit of `mode` to that of `new_mode`, with random signs in between.

    The map keeps the Mahalanobis distance, so errors in the radial profile that both fits share cancel.
    """
    mean, scale, whitened = table.means[new_mode], table.scales[new_mode], table.vectors[_WHITENED]
    _standardize_position(table, metric, mode, position)
    for i in range(metric.dimension):
        whitened[i] *= 1.0 if draw_uniform(rng) < 0.5 else -1.0

    def store_element(i: int, value: float) -> float:
        out[i] = mean[i] + scale[i] * value
        return 0.0

    apply_metric_factor(table.get_factor(metric, new_mode, 0), lambda i: whitened[i], store_element)


def compute_log_volume(table: ModeTable, mode: int) -> float:
    """Return the term of `mode` in the log Jacobian of a jump."""
    return table.log_determinants[mode]


def compute_log_proposal(table: ModeTable, mode: int) -> float:
    return log(table.proposal_probabilities[mode])


def _compute_log_balance(table: ModeTable, hamiltonian: Hamiltonian, mode: int, point_index: int) -> float:
    """Return the term of a state in a jump's log acceptance ratio, which is a difference of two."""
    return (
        hamiltonian.log_density[point_index, 0]
        + compute_log_responsibility(table, hamiltonian.metric, mode, hamiltonian.position[point_index])
        + compute_log_volume(table, mode)
        - compute_log_proposal(table, mode)
    )


def _load_metric(table: ModeTable, metric: Metric, mode: int) -> None:
    source = table.get_factor(metric, mode, 0)
    metric.ranks[0] = source.rank
    assign_scaled(metric.scale, 1.0, source.scale)
    for k in range(source.rank):
        assign_scaled(metric.rows[k], 1.0, source.rows[k])
        metric.stretch[k] = source.stretch[k]


@outlined((Result(int), Result(int)))
def attempt_jumps(
    table: ModeTable, hamiltonian: Hamiltonian, start: int, is_counted: int, rng: Rng
) -> tuple[int, int]:
    """Draw the mode of the point `start`, attempt jumps, and load the final mode's metric.

    Returns the final point and the gradient count. If `is_counted` is 1, the table's counts are updated.
    """
    metric, point_index, gradient_count = hamiltonian.metric, start, 0
    compute_log_responsibility(table, metric, 0, hamiltonian.position[start])
    mode = _draw_index(table.responsibilities, rng)
    log_balance = _compute_log_balance(table, hamiltonian, mode, start)
    for _ in range(JUMPS_PER_TRANSITION):
        new_mode, trial = _draw_index(table.proposal_probabilities, rng), find_free_point(start, point_index)
        if new_mode != mode:
            position = hamiltonian.position[point_index]
            _write_proposal(table, metric, mode, new_mode, position, hamiltonian.position[trial], rng)
            gradient_count += 1
            if evaluate_gradient(hamiltonian, trial):
                new_log_balance = _compute_log_balance(table, hamiltonian, new_mode, trial)
                if draw_acceptance(new_log_balance - log_balance, rng)[0]:
                    point_index, mode, log_balance = trial, new_mode, new_log_balance
    table.visit_counts[mode] += is_counted
    table.entry_counts[mode] += is_counted if mode != table.current[0] else 0
    table.current[0] = mode
    _load_metric(table, metric, mode)
    update_force(hamiltonian, point_index)
    assign_scaled(table.vectors[_START], 1.0, hamiltonian.position[point_index])
    return point_index, gradient_count


@outlined(Result(int))
def accept_within_mode(table: ModeTable, hamiltonian: Hamiltonian, end: int, rng: Rng) -> int:
    """Accept the transition from the result of `attempt_jumps` to the point `end`, or undo it.

    Returns the number of gradients evaluated. Between well separated modes, r is 1 and nothing is undone.
    """
    metric, mode, start_position = hamiltonian.metric, table.current[0], table.vectors[_START]
    log_ratio = compute_log_responsibility(table, metric, mode, hamiltonian.position[end])
    log_ratio -= compute_log_responsibility(table, metric, mode, start_position)
    if draw_acceptance(log_ratio, rng)[0]:
        return 0
    assign_scaled(hamiltonian.position[end], 1.0, start_position)
    evaluate_gradient(hamiltonian, end)
    update_force(hamiltonian, end)
    return 1


def take_mode_transition(
    table: ModeTable,
    kernel: TransitionKernel,
    hamiltonian: Hamiltonian,
    start: int,
    step_size: float,
    depth_limit: int,
    is_sampling: bool,
    rng: Rng,
) -> TransitionInfo:
    """Take a transition of `kernel`, after jumps if `table` has modes.

    The gradients of jumps are counted only if `is_sampling`, since warm-up reads tree sizes from the count.
    """
    has_modes, is_counted, gradient_count = len(table.means) > 0, 1 if is_sampling else 0, 0
    if has_modes:
        start, gradient_count = attempt_jumps(table, hamiltonian, start, is_counted, rng)
        step_size *= table.step_factors[table.current[0]]
        # Undoing a transition would not restore the momentum that NUTS keeps. Zero makes it draw a new one.
        for row in range(len(kernel.momenta)):
            for i in independent_range(kernel.momenta.shape[1]):
                kernel.momenta[row, i] = 0.0
    end, acceptance, energy, depth, step_count, outcome = kernel.take_transition(
        hamiltonian, start, step_size, depth_limit, rng
    )
    if has_modes:
        gradient_count += accept_within_mode(table, hamiltonian, end, rng)
    return TransitionInfo(end, acceptance, energy, depth, step_count + is_counted * gradient_count, outcome)
