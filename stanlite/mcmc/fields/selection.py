"""Chooses which blocks of a view form the latent field."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stanlite.density.fields import FieldBlock, FieldView
from stanlite.mcmc.fields.budget import Budget, BudgetExceededError
from stanlite.mcmc.fields.laplace import MarginalFit, maximize_marginal
from stanlite.mcmc.fields.marginal import ConditionalFit, LaplaceMarginal
from stanlite.mcmc.fields.structure import FieldStructure, analyze_blocks

MAX_HYPERPARAMETER_COUNT = 200
MAX_ROUNDS = 4
MIN_FIELD_SIZE = 5  # a smaller block joins a field only if that is nearly free
# Limits on `_measure_interaction`, for a block of at least MIN_FIELD_SIZE and for a smaller one.
MAX_INTERACTION, MAX_SCALAR_INTERACTION = 0.05, 0.005
MAX_COST_RATIO = 3.0  # by which one dense block may multiply the cost of a step
MAX_SCALAR_COST_RATIO = 1.5  # the same, for all smaller blocks together


class _FieldSelection(NamedTuple):
    marginal: LaplaceMarginal
    fit: MarginalFit | None
    additions: dict[FieldBlock, LaplaceMarginal]  # for each optional block, the marginal before its addition


def find_field_structure(
    view: FieldView, point: np.ndarray, rng: np.random.Generator, budget: float
) -> FieldStructure | None:
    """Return the field of `view` near its `point`, or None if none is found within the cost `budget`."""
    try:
        with np.errstate(all="ignore"):
            return _select_field(view, point, rng, Budget(budget))
    except BudgetExceededError:
        return None


def _select_field(
    view: FieldView, point: np.ndarray, rng: np.random.Generator, budget: Budget
) -> FieldStructure | None:
    """Select the blocks at `point`, and repeat until the selection holds at the marginal's mode.

    Far from the mode, a scale may act like a location, and entries of the Hessian may underflow.
    """
    candidates = sorted((x for x in view.blocks if x.is_candidate and x.size), key=lambda block: -block.size)
    fixed_count = view.density.dimension - sum(block.size for block in candidates)
    if fixed_count > MAX_HYPERPARAMETER_COUNT or not candidates or candidates[0].size < MIN_FIELD_SIZE:
        return None
    is_constrained = np.count_nonzero(view.constraints, axis=0) > 0
    required = [
        block
        for block in candidates
        if block.size > MAX_HYPERPARAMETER_COUNT or is_constrained[block.start :][: block.size].any()
    ] or candidates[:1]
    vectors = [block for block in candidates if block.size >= MIN_FIELD_SIZE and block not in required]
    selection = None
    for _ in range(MAX_ROUNDS):
        if (latest := _fit_selection(view, required, vectors, point, rng, budget)) is None:
            break
        selection = latest
        best_point = point if latest.marginal.best_point is None else latest.marginal.best_point
        scales = [
            block
            for block, marginal in latest.additions.items()
            if not _is_location(marginal, marginal.find_initial_mode(best_point), block, rng)
        ]
        if scales:
            vectors = [block for block in vectors if block not in scales]
            continue
        point, latent = best_point, [*required, *latest.additions]
        structure = analyze_blocks(view, latent, point, rng, budget)
        if structure is None or len(structure.sources) <= len(latest.marginal.structure.sources):
            break
    if selection is None:
        return None
    marginal, fit, additions = selection
    # An intercept would make an intrinsic field's Q singular, off the constraints' subspace.
    if fit is None or is_constrained.any():
        return marginal.structure
    scalars = [x for x in candidates if x.size < MIN_FIELD_SIZE and _is_location(marginal, fit.mode, x, rng)]
    blocks = [*required, *additions, *scalars]
    extended = scalars and _extend_field(marginal, blocks, fit.mode.point, rng, MAX_SCALAR_COST_RATIO)
    return (extended[0] if extended else marginal).structure


def _fit_selection(
    view: FieldView,
    required: Sequence[FieldBlock],
    vectors: Sequence[FieldBlock],
    point: np.ndarray,
    rng: np.random.Generator,
    budget: Budget,
) -> _FieldSelection | None:
    """Extend the field `required` by each of `vectors` that neither scales it nor makes it dense."""
    if (structure := analyze_blocks(view, required, point, rng, budget)) is None:
        return None
    marginal = LaplaceMarginal(view, structure, budget)
    start, additions = marginal.find_initial_mode(point), dict[FieldBlock, LaplaceMarginal]()
    for block in vectors:
        if start and _is_location(marginal, start, block, rng):
            # Among the hyperparameters, a block would form a funnel with its own scale.
            ratio = np.inf if _has_own_scale(marginal, start, block) else MAX_COST_RATIO
            if extended := _extend_field(marginal, [*required, *additions, block], start.point, rng, ratio):
                additions[block] = marginal
                marginal, start = extended
    if len(marginal.structure.hyperparameters) > MAX_HYPERPARAMETER_COUNT:
        return None
    return _FieldSelection(marginal, maximize_marginal(marginal, start) if start else None, additions)


def _is_location(
    marginal: LaplaceMarginal, conditional: ConditionalFit | None, block: FieldBlock, rng: np.random.Generator
) -> bool:
    limit = MAX_INTERACTION if block.size >= MIN_FIELD_SIZE else MAX_SCALAR_INTERACTION
    return conditional is not None and _measure_interaction(marginal, conditional, block, rng) < limit


def _extend_field(
    marginal: LaplaceMarginal,
    blocks: Sequence[FieldBlock],
    point: np.ndarray,
    rng: np.random.Generator,
    max_cost_ratio: float,
) -> tuple[LaplaceMarginal, ConditionalFit] | None:
    """Return the marginal of the field `blocks` and its mode, unless it has none, or is dense and costly."""
    structure = analyze_blocks(marginal.view, blocks, point, rng, marginal.budget)
    max_cost = max_cost_ratio * marginal.structure.estimate_moving_cost()
    added_count = sum(block.size for block in blocks) - len(marginal.structure.latent)
    if structure is None:
        return None
    is_sparse = 2 * (structure.coloring.color_count - marginal.structure.coloring.color_count) < added_count
    if not is_sparse and structure.estimate_moving_cost() > max_cost:
        return None
    extended = LaplaceMarginal(marginal.view, structure, marginal.budget)
    conditional = extended.find_initial_mode(point)
    return None if conditional is None else (extended, conditional)


def _has_own_scale(marginal: LaplaceMarginal, conditional: ConditionalFit, block: FieldBlock) -> bool:
    """Return whether a hyperparameter changes the curvature in `block`, and acts on the field only by it."""
    structure, point = marginal.structure, conditional.point.copy()
    elements = slice(block.start, block.start + block.size)
    point[elements] = 0.0
    displaced = point.copy()
    displaced[elements] = 1.0
    displaced[elements] = marginal.estimate_deviation(
        conditional, (displaced - point)[structure.hyperparameters]
    )
    gradient = marginal.evaluate_view(point)[1]
    change = marginal.evaluate_view(displaced)[1] - gradient
    for index in structure.hyperparameters:
        shift = 1.0 * (np.arange(len(point)) == index)
        if shift[elements].any():
            continue
        value, shifted = marginal.evaluate_view(point + shift)
        if value > -np.inf and np.array_equal(shifted[structure.latent], gradient[structure.latent]):
            shifted_change = marginal.evaluate_view(displaced + shift)[1] - shifted
            if not np.allclose(shifted_change[elements], change[elements], 1e-6, 0):
                return True
    return False


def _measure_interaction(
    marginal: LaplaceMarginal, conditional: ConditionalFit, block: FieldBlock, rng: np.random.Generator
) -> float:
    """Return how much the field's covariance changes when `block` moves by one standard deviation.

    It is the squared whitened change of a draw's deviation from the conditional mode. That is 0 for a block
    that enters as a location, and of order 1 for one that scales the field.
    """
    indices = marginal.structure.hyperparameters
    is_in_block = (indices >= block.start) & (indices < block.start + block.size)
    direction = is_in_block * rng.choice([-1.0, 1.0], len(indices))
    shift = 0.5 * marginal.estimate_deviation(conditional, direction) * direction
    moved = marginal.condition_field(conditional.point[indices] + shift, conditional)
    if moved is None:
        return np.inf
    noise = rng.standard_normal(len(marginal.steps))
    before, after = (marginal.transform_noise(x, noise) - x.point for x in (conditional, moved))
    old_gradient, new_gradient = (marginal.evaluate_view(x.point)[1][indices] for x in (conditional, moved))
    squared_length = (old_gradient - new_gradient) @ shift  # of `shift`, in standard deviations
    change = marginal.measure_distance(conditional, after - before)
    return float(change / squared_length) if squared_length > 0 else np.inf
