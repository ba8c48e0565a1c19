"""The options of tempering. The rest of the package is imported on use, to keep start-up fast."""

from stanlite.mcmc.algorithm import (
    AdaptationDefaults,
    Algorithm,
    KernelContext,
    KernelWarmup,
    TransitionKernel,
)
from stanlite.mcmc.kernels.nuts import MAX_HALVINGS, MAX_TREEDEPTH
from stanlite.utils import options


def _create_kernel(context: KernelContext, warmup: KernelWarmup, **values: int) -> TransitionKernel:
    from stanlite.mcmc.tempering.kernel import create_tempering

    return create_tempering(context, warmup, **values)


TEMPERING = Algorithm(
    (
        MAX_TREEDEPTH,
        MAX_HALVINGS,
        options.make_integer_option(
            "max_temperatures", 100, "The maximum number of temperatures that warm-up may choose.", 2, 10_000
        ),
    ),
    _create_kernel,
    lambda values: AdaptationDefaults(
        iter_warmup=2000, adapt_delta=0.8, transitions=None, is_self_adapting=True
    ),
)
