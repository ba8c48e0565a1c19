"""Reads `inv_metric`, and finds the change of coordinates for a run with little or no warm-up."""

import base64
import os
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from typing import Any

import numpy as np

from stanlite.density.group_effects import count_elements
from stanlite.errors import StanliteError
from stanlite.evaluation.posterior import Posterior
from stanlite.mcmc.chain_builder import MIN_REPARAMETERIZATION_WARMUP
from stanlite.mcmc.given_metric import read_inverse_metrics
from stanlite.mcmc.metric import compute_stored_inverses
from stanlite.methods.initial_values import resolve_inits
from stanlite.results import Fit
from stanlite.results.loading import load
from stanlite.utils.options import expand_per_chain

_MIN_TRIAL_ACCEPTANCE = 0.6
_TRIAL_OPTIONS = {"iter_warmup": 0, "iter_sampling": 10, "thin": 1, "transitions": 1, "output": None}
_PILOT_OPTIONS = {
    "iter_warmup": None,
    "iter_sampling": 1,  # only a chain with a draw has a checkpoint
    "adapt_engaged": True,
    "adapt_step_size": True,
    "step_size": None,
    "inv_metric": None,
    "save_warmup": False,
    "output": None,
}


def resolve_metrics(
    model: Posterior, options: Mapping[str, Any], run_chains: Callable[[dict[str, Any]], Fit]
) -> list[dict[str, Any]]:
    """Return each chain's `inv_metric` as a mapping that can be stored. `options["inits"]` is unresolved.

    A step size tuned in rescaled coordinates is unusable in the model's. So if warm-up is too short to fit
    a rescaling, the mapping gets one under "rescaling": from the fit in `inits` that has this metric, or else
    from a pilot warm-up, which `run_chains(options)` runs. A model with no group effects gets that warm-up
    only if it may have a latent field, and a trial shows that `step_size` is unusable.
    """
    chain_count, warmup_count = options["chains"], options["iter_warmup"]
    inverses = read_inverse_metrics(options["inv_metric"], chain_count, model.dimension, options["metric"])
    results: list[dict[str, Any]] = [{"inv_metric": inverse} for inverse in inverses]
    fits_rescaling = options["adapt_engaged"] and (
        warmup_count is None or warmup_count >= MIN_REPARAMETERIZATION_WARMUP
    )
    if fits_rescaling or not options.get("reparameterize") or options["algorithm"] != "nuts":
        return results

    def run_variant(changes: Mapping[str, Any]) -> Fit:
        inits = resolve_inits(model, options["inits"], chain_count, options["seed"])
        return run_chains({**options, **changes, "inits": inits, "target_ess": None, "timeout": None})

    @cache
    def run_pilot() -> Fit | None:
        if not model.effects:
            if options["step_size"] is None or not model.get_field_views():
                return None
            if run_variant(_TRIAL_OPTIONS).sample_stats["acceptance_rate"].mean() > _MIN_TRIAL_ACCEPTANCE:
                return None
        return run_variant(_PILOT_OPTIONS)

    sources = _list_source_chains(options["inits"], chain_count)
    for chain, result in enumerate(results):
        matches = (
            (fit, source_chain)
            for fit, source_chain, inverse in sources
            if inverse.shape == result["inv_metric"].shape
            and np.allclose(inverse, result["inv_metric"], rtol=1e-5, atol=0)
            and _accepts_whitening(model, fit.get_whitening_archive(source_chain))
        )
        fit, source_chain = next(matches, None) or (run_pilot(), chain)
        if fit is not None:
            result |= _get_rescaling(model, fit, source_chain)
    return results


def _list_source_chains(inits: object, chain_count: int) -> list[tuple[Fit, int, np.ndarray]]:
    """Return the fit, index and inverse metric of each chain of the fits and run directories in `inits`."""
    sources: list[tuple[Fit, int, np.ndarray]] = []
    for entry in {id(entry): entry for entry in expand_per_chain("inits", inits, chain_count)}.values():
        fit = load(entry) if isinstance(entry, str | os.PathLike) and os.path.isdir(entry) else entry
        if isinstance(fit, Fit):
            with suppress(StanliteError):  # the fit has no inv_metric
                sources += [(fit, chain, inverse) for chain, inverse in enumerate(fit.inv_metric)]
    return sources


def _accepts_whitening(model: Posterior, archive: bytes) -> bool:
    """Return whether `archive` is empty or suits `model`. Other data may change a field's constraints."""
    if not archive:
        return True
    from stanlite.mcmc.whitened_target import load_whitened_target

    try:
        load_whitened_target(model, archive)
    except (ValueError, LookupError):
        return False
    return True


def _get_rescaling(model: Posterior, fit: Fit, chain: int) -> dict[str, Any]:
    """Return the entry "rescaling" for a chain of `fit`, or no entry if it has none that suits `model`."""
    tuning, effects = fit.groups["sampler"], list(model.effects.values())
    parameter_count = len(effects) + 2 * count_elements(effects)
    if archive := fit.get_whitening_archive(chain):
        coordinates = {"transform_parameters": [], "whitening": base64.b64encode(archive).decode()}
    elif "transform_parameters" in tuning and tuning["transform_parameters"].shape[1] == parameter_count:
        coordinates = {"transform_parameters": tuning["transform_parameters"][chain]}
    else:
        return {}
    metric = [tuning[name][chain : chain + 1] for name in ("scale", "rank", "directions", "stretch")]
    return {"rescaling": coordinates | {"inv_metric": compute_stored_inverses(*metric)[0]}}
