"""The table of samplers, the options that they share, and the validation of a user's keywords."""

from collections.abc import Mapping
from typing import Any

from stanlite.errors import SamplingError
from stanlite.mcmc.kernels.algorithms import HMC, MALA, MH, MMALA, RMHMC, SMMALA
from stanlite.mcmc.kernels.nuts import NUTS
from stanlite.mcmc.tempering.algorithm import TEMPERING
from stanlite.utils import options
from stanlite.utils.options import (
    Option,
    make_boolean_option,
    make_choice_option,
    make_integer_option,
    make_positive_option,
)

ALGORITHMS = {
    "nuts": NUTS,
    "hmc": HMC,
    "rmhmc": RMHMC,
    "mh": MH,
    "mala": MALA,
    "smmala": SMMALA,
    "mmala": MMALA,
    "tempering": TEMPERING,
}
FIXED = "fixed_param"
_MAX_ITERATIONS = 2**31 - 1


def _check_names(name: str, value: Any) -> list[str]:
    names = [value] if isinstance(value, str) else value
    if not (isinstance(names, list | tuple) and all(isinstance(item, str) for item in names)):
        raise SamplingError(f"{name} must be a list of names, not {value!r}")
    return list(names)


_RUN_OPTIONS: tuple[Option, ...] = (
    make_choice_option(
        "algorithm", "nuts", f"The sampler. {FIXED} keeps the initial values.", [*ALGORITHMS, FIXED]
    ),
    make_integer_option("chains", 4, "The number of chains.", 1, 10_000),
    make_integer_option(
        "parallel_chains", None, "The number of chains that run at once; by default one per core.", 1
    ),
    make_integer_option(
        "threads_per_chain",
        None,
        "Threads that parallelize a chain's long loops; by default, the spare cores.",
        1,
        1024,
    ),
    make_integer_option(
        "iter_warmup",
        None,
        "Warm-up iterations per chain. The default depends on the algorithm: 300 for nuts.",
        0,
        _MAX_ITERATIONS,
    ),
    make_integer_option("iter_sampling", 1000, "Iterations of each chain after warm-up.", 0, _MAX_ITERATIONS),
    make_integer_option(
        "target_ess",
        None,
        "Continue past iter_sampling until every parameter has this bulk and tail effective sample size.",
        1,
        10**9,
    ),
    make_positive_option("timeout", None, "Stop after this many seconds, and keep the draws so far."),
    make_integer_option("thin", 1, "The interval between stored iterations.", 1, _MAX_ITERATIONS),
    make_boolean_option("save_warmup", False, "Whether to store the warm-up draws."),
    options.SEED,
    options.INITS,
    options.OUTPUT,
    options.FORMAT,
    Option("variables", None, "The variables to keep; by default all.", str, _check_names, repeated=True),
    Option("executor", None, "Runs the chains: anything with `submit`, such as a Dask client.", None),
    make_boolean_option(
        "show_progress", None, "Show a progress bar; by default, on a terminal or in a notebook."
    ),
)
_ADAPTATION_OPTIONS = (
    make_boolean_option("adapt_engaged", True, "Whether warm-up adapts the sampler."),
    make_boolean_option(
        "adapt_step_size", True, "Whether warm-up adapts the step size, which is otherwise constant."
    ),
    make_positive_option(
        "adapt_delta",
        None,
        "The target acceptance rate. The default depends on the algorithm: 0.8 for nuts.",
        below=1,
    ),
    Option(
        "step_size",
        None,
        "The initial step size, by default found by a search; or, in Python, a schedule.",
        float,
        repeated=True,
    ),
    make_integer_option(
        "transitions",
        None,
        "Transitions per draw. By default 1, or for nuts and tempering more if they mix slowly.",
        1,
        10**6,
    ),
    make_integer_option(
        "monitor_window",
        100,
        "Warm-up iterations between updates by a step size schedule or by width_correction.",
        1,
    ),
    make_choice_option(
        "metric",
        "auto",
        "The form of the metric (mass matrix). auto chooses among diagonal, low-rank and dense.",
        ("auto", "diag_e", "dense_e", "unit_e"),
    ),
    Option(
        "inv_metric",
        None,
        "The initial inverse mass matrix, or proposal covariance: a vector, a matrix or a JSON file.",
        options.check_path,
        repeated=True,
    ),
)
OPTIONS = tuple(
    dict.fromkeys(
        _RUN_OPTIONS + _ADAPTATION_OPTIONS + sum((algorithm.options for algorithm in ALGORITHMS.values()), ())
    )
)


def describe_option(option: Option) -> str:
    """Return the help text of `option`, prefixed with the algorithms that it is specific to."""
    owners = ", ".join(name for name, algorithm in ALGORITHMS.items() if option in algorithm.options)
    is_per_chain = option.repeated and option.kind is not str
    suffix = " One for all chains, or one for each." if is_per_chain else ""
    return (f"({owners}) " if owners else "") + option.help + suffix


def resolve_sampler_options(keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Validate `keywords`, and add the defaults of the other options that their algorithm has."""
    name = options.resolve_options(_RUN_OPTIONS[:1], keywords)["algorithm"]
    declared = _RUN_OPTIONS
    if name != FIXED:
        declared += _ADAPTATION_OPTIONS + ALGORITHMS[name].options
    options.reject_unknown(OPTIONS, keywords)
    for option in OPTIONS:
        if keywords.get(option.name) is not None and option not in declared:
            owners = [
                owner
                for owner, algorithm in ALGORITHMS.items()
                if option in algorithm.options + _ADAPTATION_OPTIONS
            ]
            raise SamplingError(
                f"{name} has no option {option.name}", hint=f"it belongs to {', '.join(owners)}"
            )
    return options.resolve_options(declared, keywords)
