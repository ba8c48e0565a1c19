"""Allocates a chain from its settings, and compiles its loop."""

from collections.abc import Callable

import numpy as np

from stanlite.backends import native
from stanlite.mcmc.adaptation import warmup
from stanlite.mcmc.adaptation.coordinates import CoordinateTransform, IdentityTransform
from stanlite.mcmc.adaptation.reparameterization import create_group_effect_transform
from stanlite.mcmc.algorithm import KernelContext
from stanlite.mcmc.chain import STATISTICS, Chain, ChainState, RunSchedule, advance_chain, allocate_trace
from stanlite.mcmc.given_metric import Rescaling
from stanlite.mcmc.hamiltonian import create_hamiltonian
from stanlite.mcmc.initial_points import BATCH_SIZE
from stanlite.mcmc.metric import create_unit_metric, set_inverse
from stanlite.mcmc.modes.table import allocate_mode_table
from stanlite.mcmc.settings import ChainSettings
from stanlite.mcmc.vectors import allocate_padded
from stanlite.utils import cache

MIN_REPARAMETERIZATION_WARMUP = 100  # with fewer iterations, the coordinates are not fitted
STEP_SIZE_JITTER = 0.1

ChainLoop = Callable[[Chain, ChainState, np.ndarray, int], ChainState]


def get_inherited_rescaling(settings: ChainSettings) -> Rescaling | None:
    """Return the coordinates of an earlier chain, if warm-up is too short to fit new ones."""
    return settings.rescaling if settings.adaptation_iterations < MIN_REPARAMETERIZATION_WARMUP else None


def build_chain(
    context: KernelContext,
    settings: ChainSettings,
    rng: np.random.BitGenerator,
    is_whitened: bool,
    integrator: int,
) -> tuple[Chain, ChainState]:
    """Return a chain on `context.target` that has no initial point yet, and its state."""
    density, iteration_count = context.target.density, settings.adaptation_iterations
    dimension = density.dimension
    fits_coordinates = iteration_count >= MIN_REPARAMETERIZATION_WARMUP
    inherited = get_inherited_rescaling(settings)
    inv_metric = inherited.inv_metric if inherited else settings.inv_metric
    if is_whitened and not inherited:
        inv_metric = np.ones(dimension)
    reparameterizes = (
        settings.reparameterize and settings.metric != "unit_e" and (fits_coordinates or inherited)
    )
    effects = list(context.target.effects.values()) if reparameterizes else []
    # Models without effects use it too, so that one compiled loop serves every model.
    transform: CoordinateTransform = (
        create_group_effect_transform(effects, iteration_count, settings.adaptation.reparameterization)
        if settings.reparameterize
        else IdentityTransform()
    )
    chain_warmup = warmup.create_warmup(
        density, iteration_count, settings.metric, transform, settings.adaptation
    )
    is_dense = inv_metric is not None and inv_metric.ndim == 2
    metric = create_unit_metric(dimension, dimension if is_dense else chain_warmup.max_rank)
    if inv_metric is not None:
        set_inverse(metric, inv_metric)
    hamiltonian = create_hamiltonian(context.create_evaluator(density), metric, transform.output_count)
    chain = Chain(
        settings.create_kernel(context),
        hamiltonian._replace(integrator=integrator),
        chain_warmup,
        RunSchedule(
            settings.iter_warmup,
            settings.thin,
            0,
            jitter=STEP_SIZE_JITTER if settings.adapts_step_size else 0.0,
            initializes_metric=inv_metric is None and chain_warmup.last_fit > 0,
            search_step=settings.step_size is None or (is_whitened and not inherited),
            adapt_step=settings.adapts_step_size,
            transitions=settings.transitions or 1,
            adapts_transitions=settings.transitions is None,
        ),
        allocate_padded(dimension),
        np.empty((settings.saved_warmup, dimension)),
        np.empty((len(STATISTICS), settings.saved_warmup)),
        allocate_trace(settings.iter_warmup),
        allocate_padded(1, dtype=np.int64),
        rng,
        allocate_mode_table(0, dimension, 0),
    )
    adaptation = warmup.create_adaptation_state(chain_warmup, settings.step_size or 1.0, settings.adapt_delta)
    if inherited and not is_whitened:
        chain.hamiltonian.transform_parameters[:] = inherited.transform_parameters
        adaptation = adaptation._replace(next_transform_fit=iteration_count + 1)
    return chain, ChainState(0, -1, adaptation)


def compile_chain_loop(chain: Chain, state: ChainState) -> ChainLoop:
    """Compile `advance_chain` for the record types of `chain`, or load it. It serves every density."""
    candidates = np.empty((BATCH_SIZE, chain.hamiltonian.metric.dimension))
    location = cache.get_installation_directory(), None
    return native.compile_function(
        advance_chain, chain, state, candidates, 0, any_size=True, memoize_records=True, cache=location
    )
