"""`Model.prior_predict`: samples the prior, then draws the observed variables."""

from typing import Any

import numpy as np

from stanlite.analysis.factor_graph import FactorGraph
from stanlite.analysis.observations import check_unswitched_prior
from stanlite.analysis.priors import check_acyclic_priors, is_bounded
from stanlite.errors import CompileError, SamplingError
from stanlite.evaluation.bound_model import BoundModel
from stanlite.evaluation.probe import MAX_CANDIDATES, POINT_COUNT, Arrays
from stanlite.methods.sample_options import SampleOptions
from stanlite.methods.sampling import sample
from stanlite.results import Fit
from stanlite.results.predictions.generate import build_draws, draw_replicates
from stanlite.results.predictions.latents import condition_on_integers, count_densities
from stanlite.results.predictions.validation import plans
from stanlite.transforms.pointwise import derive_predictive, derive_prior_counts
from stanlite.transforms.prior import derive_prior


def _draw_possible_values(model: BoundModel) -> Arrays | None:
    """Return a few random values of the parameters, with integers that the data allow, if there are any."""
    points = np.random.default_rng(0).uniform(-1, 1, (MAX_CANDIDATES, model.dimension))
    values = model.compute_outputs(points, np.random.SFC64(0))[0]
    is_drawn = np.all(
        [np.isfinite(values[x]).reshape(len(points), -1).all(axis=1) for x in model.info.integers], 0
    )
    return {name: rows[is_drawn][:POINT_COUNT] for name, rows in values.items()} if is_drawn.any() else None


def prior_predict(model: BoundModel, **options: Any) -> Fit:
    """Draw the parameters from their priors, by NUTS with the keywords of `sample`, and then the data."""
    written, model = model, condition_on_integers(model)
    counts = count_densities(model, derive_prior_counts)
    for declaration in model.program.parameters:
        if not (is_bounded(declaration) or (declaration.name in counts and counts[declaration.name].all())):
            hint = "give every element a distribution statement of its own, or both bounds"
            raise CompileError(
                f"'{declaration.name}' may have an improper prior, so it cannot be drawn",
                declaration.span,
                hint,
            )
    check_acyclic_priors(model.program)
    if options.get("output") is not None:
        raise SamplingError("prior_predict takes no output", hint="save its result")
    plans.check_prior(model, None if model is written else _draw_possible_values(written))
    derive_predictive(model.program)  # so that a refusal precedes sampling
    check_unswitched_prior(FactorGraph(model.program))
    options.setdefault("transitions", 4)
    sample_options = SampleOptions(**options)
    prior = sample(written.apply_transform(derive_prior), sample_options)
    arrays, failures = draw_replicates(model, prior, sample_options.seed)
    fit = build_draws(
        written,
        "prior_predict",
        prior,
        sample_options.seed,
        {name: prior.draws(name) for name in prior} | arrays,
        failures,
    )
    fit.warnings += prior.warnings
    return Fit.from_draws(fit)
