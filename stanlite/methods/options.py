"""The options of the optimizer and the approximations. Importing them loads none of those methods."""

from typing import Literal

from stanlite.utils.method_options import MethodOptions, declare_field
from stanlite.utils.options import make_boolean_option, make_choice_option, make_integer_option

_MAX_COUNT = 2**31 - 1
_ITERATIONS = make_integer_option(
    "iter", 10_000, "The maximum number of optimizer iterations.", 1, _MAX_COUNT
)
_DRAWS = make_integer_option("draws", 1000, "Draws from the approximation.", 1, _MAX_COUNT)


class OptimizeOptions(MethodOptions):
    algorithm: Literal["lbfgs", "bfgs", "newton"] = declare_field(
        make_choice_option("algorithm", "lbfgs", "The optimizer.", ("lbfgs", "bfgs", "newton"))
    )
    jacobian: bool = declare_field(
        make_boolean_option(
            "jacobian", False, "Find the mode on the unconstrained scale, not the declared one."
        )
    )
    iter: int = declare_field(_ITERATIONS)


class LaplaceOptions(MethodOptions):
    draws: int = declare_field(_DRAWS)
    iter: int = declare_field(_ITERATIONS)


class VariationalOptions(MethodOptions):
    algorithm: Literal["meanfield", "fullrank"] = declare_field(
        make_choice_option(
            "algorithm",
            "meanfield",
            "Independent coordinates, or a full covariance.",
            ("meanfield", "fullrank"),
        )
    )
    grad_samples: int | None = declare_field(
        make_integer_option(
            "grad_samples",
            None,
            "Draws that estimate the ELBO; by default 32, and for fullrank at least 4 per dimension.",
            2,
            10**6,
        )
    )
    draws: int = declare_field(_DRAWS)
    iter: int = declare_field(_ITERATIONS)


class PathfinderOptions(MethodOptions):
    num_paths: int = declare_field(
        make_integer_option("num_paths", 4, "The number of paths, each from its own initial point.", 1, 10**6)
    )
    num_single_draws: int = declare_field(
        make_integer_option(
            "num_single_draws", 1000, "Draws from each path, among which to resample.", 25, _MAX_COUNT
        )
    )
    num_elbo_draws: int = declare_field(
        make_integer_option("num_elbo_draws", 25, "Draws that estimate each iterate's ELBO.", 1, 10**6)
    )
    history_size: int = declare_field(
        make_integer_option("history_size", 5, "Update pairs that L-BFGS stores.", 1, 1000)
    )
    draws: int = declare_field(_DRAWS)
    iter: int = declare_field(_ITERATIONS._replace(default=1000))
