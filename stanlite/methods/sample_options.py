"""The keywords of `sample`, as a typed record. `mcmc.registry` and the kernels declare their defaults."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, cast

from stanlite.errors import SamplingError
from stanlite.mcmc import registry
from stanlite.mcmc.adaptation.options import DEFAULT_ADAPTATION, AdaptationOptions
from stanlite.mcmc.algorithm import KernelWarmup, TransitionKernel
from stanlite.mcmc.given_metric import read_inverse_metrics, read_rescalings
from stanlite.mcmc.settings import ChainSettings
from stanlite.utils.cores import count_usable_cores
from stanlite.utils.method_options import MethodOptions, declare_field
from stanlite.utils.options import check_interval, expand_per_chain

_OPTIONS = {option.name: option for option in registry.OPTIONS}


class SampleOptions(MethodOptions):
    algorithm: str = declare_field(_OPTIONS["algorithm"])
    chains: int = declare_field(_OPTIONS["chains"])
    parallel_chains: int | None = declare_field(_OPTIONS["parallel_chains"])
    threads_per_chain: int | None = declare_field(_OPTIONS["threads_per_chain"])
    iter_warmup: int | None = declare_field(_OPTIONS["iter_warmup"])
    iter_sampling: int = declare_field(_OPTIONS["iter_sampling"])
    target_ess: int | None = declare_field(_OPTIONS["target_ess"])
    timeout: float | None = declare_field(_OPTIONS["timeout"])
    thin: int = declare_field(_OPTIONS["thin"])
    save_warmup: bool = declare_field(_OPTIONS["save_warmup"])
    variables: Sequence[str] | None = declare_field(_OPTIONS["variables"])
    executor: Any = declare_field(_OPTIONS["executor"])
    show_progress: bool | None = declare_field(_OPTIONS["show_progress"])
    adapt_engaged: bool = declare_field(_OPTIONS["adapt_engaged"])
    adapt_step_size: bool = declare_field(_OPTIONS["adapt_step_size"])
    adapt_delta: float | None = declare_field(_OPTIONS["adapt_delta"])
    step_size: object = declare_field(_OPTIONS["step_size"])
    transitions: int | None = declare_field(_OPTIONS["transitions"])
    monitor_window: int = declare_field(_OPTIONS["monitor_window"])
    metric: str = declare_field(_OPTIONS["metric"])
    inv_metric: object = declare_field(_OPTIONS["inv_metric"])
    max_treedepth: int = declare_field(_OPTIONS["max_treedepth"])
    max_halvings: int = declare_field(_OPTIONS["max_halvings"])
    reparameterize: bool = declare_field(_OPTIONS["reparameterize"])
    max_temperatures: int = declare_field(_OPTIONS["max_temperatures"])
    join_modes: bool = declare_field(_OPTIONS["join_modes"])
    num_steps: int | None = declare_field(_OPTIONS["num_steps"])
    int_time: float | None = declare_field(_OPTIONS["int_time"])
    jitter_steps: bool = declare_field(_OPTIONS["jitter_steps"])
    softabs_alpha: float | None = declare_field(_OPTIONS["softabs_alpha"])
    metric_tensor: Callable[..., object] | None = declare_field(_OPTIONS["metric_tensor"])
    metric_tensor_derivatives: Callable[..., object] | None = declare_field(
        _OPTIONS["metric_tensor_derivatives"]
    )
    tolerance: float = declare_field(_OPTIONS["tolerance"])
    min_passes: int = declare_field(_OPTIONS["min_passes"])
    max_passes: int = declare_field(_OPTIONS["max_passes"])
    coordinatewise: bool = declare_field(_OPTIONS["coordinatewise"])
    width_correction: float = declare_field(_OPTIONS["width_correction"])

    describe_option = staticmethod(registry.describe_option)

    @classmethod
    def apply_defaults(cls, keywords: Mapping[str, Any]) -> dict[str, Any]:
        return registry.resolve_sampler_options(keywords)


def build_chain_settings(
    options: SampleOptions, dimension: int, adaptation: AdaptationOptions = DEFAULT_ADAPTATION
) -> list[ChainSettings]:
    """Return each chain's settings, with the algorithm's defaults for the options that are None."""
    algorithm, chains = registry.ALGORITHMS[options.algorithm], options.chains
    kernel_options = {option.name: getattr(options, option.name) for option in algorithm.options}
    defaults = algorithm.get_defaults(kernel_options)
    if defaults.diagonal and options.metric == "dense_e":
        raise SamplingError(f"metric cannot be dense_e here: {options.algorithm} uses only its scales")
    metric = "diag_e" if defaults.diagonal and options.metric == "auto" else options.metric
    if not defaults.join_modes:
        adaptation = adaptation._replace(modes=adaptation.modes._replace(enabled=False))
    if options.adapt_delta is not None:  # no stage may then choose a step size for another acceptance rate
        adaptation = adaptation._replace(
            step_size=adaptation.step_size._replace(max_target_acceptance=options.adapt_delta),
            trajectory_length=adaptation.trajectory_length._replace(enabled=False),
        )
    parallel_chains = min(chains, options.parallel_chains or chains)
    thread_count = options.threads_per_chain or max(count_usable_cores() // parallel_chains, 1)
    settings = [
        ChainSettings(
            algorithm=options.algorithm,
            create_kernel=partial(algorithm.create_kernel, **kernel_options),
            window_callback=defaults.window_callback,
            iter_warmup=defaults.iter_warmup if options.iter_warmup is None else options.iter_warmup,
            thin=options.thin,
            save_warmup=options.save_warmup,
            adapt_engaged=options.adapt_engaged,
            adapt_step_size=options.adapt_step_size,
            adapt_delta=options.adapt_delta or defaults.adapt_delta,
            monitor_window=options.monitor_window,
            metric=metric,
            reparameterize=defaults.reparameterize,
            transitions=options.transitions or defaults.transitions,
            thread_count=thread_count,
            step_size=_check_step_size(step_size),
            schedule=step_size if callable(step_size) else None,
            inv_metric=inv_metric,
            rescaling=rescaling,
            adaptation=adaptation,
        )
        for step_size, inv_metric, rescaling in zip(
            expand_per_chain("step_size", options.step_size, chains),
            read_inverse_metrics(options.inv_metric, chains, dimension, metric),
            read_rescalings(options.inv_metric, chains),
        )
    ]
    return [_delegate_adaptation(chain) for chain in settings] if defaults.is_self_adapting else settings


def _delegate_adaptation(settings: ChainSettings) -> ChainSettings:
    """Return `settings` with the fits of the metric left to the kernel."""
    if settings.inv_metric is not None:
        raise SamplingError(f"{settings.algorithm} takes no inv_metric, since it fits several metrics")
    warmup = KernelWarmup(
        settings.iter_warmup, settings.adaptation_iterations, settings.adapt_delta, settings.metric
    )
    windows = settings.adaptation.windows._replace(min_warmup=settings.iter_warmup + 1)
    return settings._replace(
        create_kernel=partial(cast(Callable[..., TransitionKernel], settings.create_kernel), warmup=warmup),
        adaptation=settings.adaptation._replace(windows=windows),
    )


def _check_step_size(value: object) -> float | None:
    """Return the initial step size in `value`, or None if it is absent or a schedule."""
    return None if value is None or callable(value) else check_interval("step_size", value, 0, math.inf)
