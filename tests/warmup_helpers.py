"""Runs the sampler with chosen warm-up options, and reads its events."""

from stanlite.mcmc.adaptation.options import DEFAULT_ADAPTATION
from stanlite.methods.initial_values import resolve_inits
from stanlite.methods.sample_options import SampleOptions
from stanlite.methods.sampling import Run


def override_options(**stages):
    """Return the default AdaptationOptions with, for each stage, a dict of replaced fields."""
    return DEFAULT_ADAPTATION._replace(
        **{stage: getattr(DEFAULT_ADAPTATION, stage)._replace(**fields) for stage, fields in stages.items()}
    )


def create_run(model, adaptation=DEFAULT_ADAPTATION, **keywords):
    options = SampleOptions(**keywords)
    inits = resolve_inits(model._bound, options.inits, options.chains, options.seed)
    return Run(model._bound, options.replace(inits=inits), adaptation)


def sample_with_events(model, adaptation=DEFAULT_ADAPTATION, **keywords):
    run = create_run(model, adaptation, **keywords)
    return run.finish_sampling(), run.warmup_events


def list_actions(events, stage, chain=0):
    return [event.action for event in events if (event.stage, event.chain) == (stage, chain)]
