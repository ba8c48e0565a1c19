"""The sparsity of the Hessian in a set of latent blocks: its coloring and its symbolic factorization."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from stanlite.density.fields import FieldBlock, FieldView
from stanlite.mcmc.fields.budget import CALL_COST, Budget
from stanlite.mcmc.fields.moving import Probes
from stanlite.mcmc.fields.workspace import GATHER_COST, PASS_COST, Field
from stanlite.sparse.coloring import Coloring, color_pattern
from stanlite.sparse.pattern import detect_pattern
from stanlite.sparse.symbolic import Analysis, analyze_pattern

MIN_FACTORIZATION_COUNT = 100  # a fit needs at least this many, so the budget must cover them


class FieldStructure(NamedTuple):
    names: tuple[str, ...]  # of the latent blocks
    latent: np.ndarray  # the indices in the view, in increasing order
    hyperparameters: np.ndarray  # the other indices
    coloring: Coloring  # like `analysis`, it indexes `latent`
    analysis: Analysis
    field: Field
    sources: np.ndarray  # see `Probes`
    gradient_cost: float  # of the view

    @property
    def dimension(self) -> int:
        return len(self.latent) + len(self.hyperparameters)

    def create_probes(self, steps: np.ndarray) -> Probes:
        """Return the probes that move each latent coordinate by its step. `steps` has the field's order."""
        coloring, latent = self.coloring, self.latent
        shifts, inverse_steps = np.zeros((coloring.color_count + 1, self.dimension)), np.zeros(self.dimension)
        steps = steps[self.analysis.positions]
        shifts[coloring.colors + 1, latent], inverse_steps[latent] = steps, 1.0 / steps
        weights = 1.0 / steps[coloring.rows + coloring.columns - coloring.source_rows]
        return Probes(shifts, inverse_steps, self.sources, weights)

    def estimate_moving_cost(self, with_gradient: bool = True) -> float:
        """Return the cost of `evaluate_moving`, apart from its polynomial."""
        analysis, constraint_count = self.analysis, len(self.field.constraints)
        probe_cost = (self.coloring.color_count + 1) * (self.gradient_cost + 3 * PASS_COST * self.dimension)
        entry_cost = GATHER_COST * len(self.sources) + 2 * PASS_COST * analysis.entry_count
        vector_cost = (10 * PASS_COST + 2 * GATHER_COST) * self.dimension
        cost = probe_cost + entry_cost + vector_cost + self.gradient_cost
        cost += analysis.factorization_cost + (3 + 2 * constraint_count) * analysis.solve_cost
        if with_gradient:
            product_count = 1 + constraint_count + (constraint_count > 0)
            cost += 2 * probe_cost + entry_cost + vector_cost + analysis.adjoint_cost
            cost += 2 * analysis.solve_cost + product_count * GATHER_COST * analysis.entry_count
        return cost


def analyze_blocks(
    view: FieldView, blocks: Sequence[FieldBlock], point: np.ndarray, rng: np.random.Generator, budget: Budget
) -> FieldStructure | None:
    """Return the structure of the Hessian in `blocks`, or None if it is too dense for `budget`."""
    density, blocks = view.density, sorted(blocks, key=lambda block: block.start)
    latent = np.concatenate([np.arange(block.start, block.start + block.size) for block in blocks])
    gradient_cost = density.cost + CALL_COST
    max_gradients = int(min(0.5 * budget.remaining / gradient_cost, np.iinfo(np.int32).max))
    pattern, gradient_count = detect_pattern(density, point, latent, rng, max_gradients)
    budget.spend_cost(gradient_count * gradient_cost)
    if pattern is None:
        return None
    analysis = analyze_pattern(pattern, budget.remaining / MIN_FACTORIZATION_COUNT)
    if analysis is None:
        return None
    coloring, indices = color_pattern(pattern), latent[analysis.order]
    locations = analysis.locate_entries(coloring.rows, coloring.columns)
    sources = np.column_stack([coloring.source_colors + 1, latent[coloring.source_rows], locations])
    constraints = np.ascontiguousarray(view.constraints[:, indices], np.float64)
    return FieldStructure(
        tuple(block.name for block in blocks),
        latent,
        np.setdiff1d(np.arange(density.dimension), latent),
        coloring,
        analysis,
        Field(indices, analysis.structure, constraints),
        sources.astype(np.int64),
        density.cost,
    )
