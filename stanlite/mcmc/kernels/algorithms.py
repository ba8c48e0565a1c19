"""The options and defaults of the samplers other than NUTS. Each kernel's module is imported on use."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from stanlite.mcmc.algorithm import AdaptationDefaults, Algorithm, KernelContext, TransitionKernel
from stanlite.utils import options

_LENGTH_OPTIONS = (
    options.make_integer_option(
        "num_steps",
        None,
        "Leapfrog steps per trajectory. Give this or int_time.",
        1,
        2**30,
        excludes="int_time",
    ),
    options.make_positive_option(
        "int_time", None, "Integration time: steps times step size. By default pi; rmhmc adapts it."
    ),
    options.make_boolean_option(
        "jitter_steps", True, "Draw each trajectory's step count uniformly from 1 to the maximum."
    ),
)

_TENSOR_OPTIONS = (
    options.make_positive_option(
        "softabs_alpha",
        None,
        "SoftAbs keeps the metric's eigenvalues above 1/alpha. By default 1; rmhmc adapts it.",
    ),
    options.Option(
        "metric_tensor",
        None,
        "A function from an unconstrained point to a positive definite matrix, to use in place of SoftAbs.",
        None,
        options.check_callable,
    ),
    options.Option(
        "metric_tensor_derivatives",
        None,
        "A function that gives dG[i, j]/dx[k] at [k, i, j]; by default autograd derives it.",
        None,
        options.check_callable,
        requires="metric_tensor",
    ),
)


def _create_hmc(context: KernelContext, **values: Any) -> TransitionKernel:
    from stanlite.mcmc.kernels.hmc import create_hmc

    return create_hmc(context, **values)


HMC = Algorithm(_LENGTH_OPTIONS, _create_hmc, lambda _: AdaptationDefaults(iter_warmup=500, adapt_delta=0.8))

# One leapfrog step proposes N(x + ε²M⁻¹g/2, ε²M⁻¹), and its change of energy is the Hastings ratio.
MALA = Algorithm(
    (),
    partial(_create_hmc, num_steps=1, int_time=None, jitter_steps=False),
    lambda _: AdaptationDefaults(iter_warmup=1000, adapt_delta=0.574),
)


def _create_metropolis(context: KernelContext, **values: Any) -> TransitionKernel:
    from stanlite.mcmc.kernels.metropolis import create_metropolis

    return create_metropolis(context, **values)


def _get_metropolis_defaults(values: Mapping[str, Any]) -> AdaptationDefaults:
    if values["coordinatewise"]:
        from stanlite.mcmc.kernels.metropolis import correct_widths

        return AdaptationDefaults(
            iter_warmup=1000, adapt_delta=0.44, diagonal=True, window_callback=correct_widths
        )
    return AdaptationDefaults(iter_warmup=2000, adapt_delta=0.234)


MH = Algorithm(
    (
        options.make_boolean_option(
            "coordinatewise", False, "Move one coordinate at a time; a sweep is one iteration."
        ),
        options.make_positive_option(
            "width_correction",
            0.1,
            "With coordinatewise, the relative change of a proposal width whose acceptance rate "
            "in warm-up is outside 0.2 to 0.6.",
            below=1,
            requires="coordinatewise",
        ),
    ),
    _create_metropolis,
    _get_metropolis_defaults,
)


def _create_langevin(use_derivatives: bool, context: KernelContext, **values: Any) -> TransitionKernel:
    from stanlite.mcmc.kernels.langevin import create_langevin

    return create_langevin(use_derivatives, context, **values)


_LANGEVIN_DEFAULTS = AdaptationDefaults(iter_warmup=1000, adapt_delta=0.6, diagonal=True)
SMMALA = Algorithm(
    _TENSOR_OPTIONS[:2],
    partial(_create_langevin, False, metric_tensor_derivatives=None),
    lambda _: _LANGEVIN_DEFAULTS,
)
MMALA = Algorithm(_TENSOR_OPTIONS, partial(_create_langevin, True), lambda _: _LANGEVIN_DEFAULTS)


def _create_rmhmc(context: KernelContext, **values: Any) -> TransitionKernel:
    from stanlite.mcmc.kernels.rmhmc import create_rmhmc

    return create_rmhmc(context, **values)


def _get_rmhmc_defaults(values: Mapping[str, Any]) -> AdaptationDefaults:
    from stanlite.mcmc.adaptation.rmhmc import adapt_rmhmc

    adapt_alpha, adapt_time = values["softabs_alpha"] is None, values["int_time"] is None
    return AdaptationDefaults(
        500, 0.85, diagonal=True, window_callback=partial(adapt_rmhmc, adapt_alpha, adapt_time)
    )


_SOLVER_OPTIONS = (
    options.make_positive_option("tolerance", 1e-9, "Convergence tolerance of each implicit step.", below=1),
    options.make_integer_option("min_passes", 1, "Minimum fixed-point iterations in a solve.", 1, 10**6),
    options.make_integer_option(
        "max_passes", 50, "Maximum fixed-point iterations, then the move is rejected.", 1, 10**6
    ),
)
RMHMC = Algorithm(_LENGTH_OPTIONS + _TENSOR_OPTIONS + _SOLVER_OPTIONS, _create_rmhmc, _get_rmhmc_defaults)
