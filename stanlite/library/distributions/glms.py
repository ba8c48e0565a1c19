"""Generalized linear models: a base distribution at the linear predictor. The compiler fuses their loops."""

from collections.abc import Sequence
from typing import Any

from stanlite.dsl import Array, sum_over_indices
from stanlite.library.distributions import categorical, discrete, ordinal, unbounded  # noqa: F401 (they register)
from stanlite.library.distributions.distribution import (
    DISTRIBUTIONS,
    ArgumentSize,
    Distribution,
    DistributionArgument,
)
from stanlite.library.distributions.families import Terms, Varies, register_density, register_multivariate
from stanlite.library.domains import FINITE, INTEGER, check_sizes
from stanlite.library.linalg.products import matmul
from stanlite.library.registry import FUNCTIONS, Int, Real, Rng, register_function


def _compute_linear_predictor(label: str, x: Array, beta: Array) -> Any:
    """Return x * beta. A row vector `x` is broadcast to every observation."""
    check_sizes(label, "the columns of x", x.shape[-1], "the rows of beta", len(beta))
    return matmul(x, beta)


def _register_glm(
    name: str, base_name: str, parameter_types: str, x_index: int = 1, has_intercept: bool = True
) -> None:
    """Register `<name>_glm`, which evaluates the distribution `base_name` at the linear predictor.

    From `x_index` on, its arguments are x, alpha (if `has_intercept`), beta, and the rest of the base's.
    """
    base, end_index = DISTRIBUTIONS[base_name], x_index + (3 if has_intercept else 2)
    base_density, base_generator = base.log_density, base.generator
    assert base_generator is not None

    def reduce_arguments(label: str, args: Sequence[Any]) -> tuple[Any, ...]:
        eta = _compute_linear_predictor(label, args[x_index], args[end_index - 1])
        return (*args[:x_index], args[x_index + 1] + eta if has_intercept else eta, *args[end_index:])

    def compute_log_density(label: str, varies: Varies | None, *args: Any) -> Real:
        base_varies = (
            None
            if varies is None
            else (*varies[:x_index], True in varies[x_index:end_index], *varies[end_index:])
        )
        return base_density(label, base_varies, *reduce_arguments(label, args))

    def draw_event(rng: Rng, *args: Any) -> Any:
        return base_generator(rng, *reduce_arguments(f"{name}_glm", args))

    x, alpha, beta = (DistributionArgument(x, FINITE, int(x != "alpha")) for x in ("x", "alpha", "beta"))
    predictor = (x, alpha, beta) if has_intercept else (x, beta)
    arguments = (*base.arguments[:x_index], *predictor, *base.arguments[x_index + 1 :])
    register_density(
        Distribution(
            f"{name}_glm",
            arguments,
            base.is_discrete,
            compute_log_density,
            base.support,
            {},
            draw_event,
            base=base,
        ),
        parameter_types,
    )


_PREDICTORS = "matrix|row_vector, real|vector, vector"

# The type checker converts a vector x to a matrix of one column, so a 1-D x here is always a row.
_register_glm("normal_id", "normal", f"real|vector, vector|{_PREDICTORS}, real|vector")
_register_glm("bernoulli_logit", "bernoulli_logit", f"ints, {_PREDICTORS}")
_register_glm("binomial_logit", "binomial_logit", f"ints, ints, {_PREDICTORS}", x_index=2)
_register_glm("poisson_log", "poisson_log", f"ints, {_PREDICTORS}")
_register_glm("neg_binomial_2_log", "neg_binomial_2_log", f"ints, {_PREDICTORS}, real")
_register_glm(
    "ordered_logistic", "ordered_logistic", "ints, matrix|row_vector, vector, vector", has_intercept=False
)


@register_multivariate(
    "ints, matrix|row_vector, vector, matrix",
    (INTEGER, FINITE, FINITE, FINITE),
    discrete=True,
    event=(0, 1, 1, 2),
    replicate=lambda rng, y, x, a, b: FUNCTIONS["categorical_logit_rng"](rng, a + matmul(x, b)),
    ends=(1.0, ArgumentSize("alpha")),
)
def categorical_logit_glm(label: str, y: Any, x: Array, alpha: Array, beta: Array) -> Terms:
    check_sizes(label, "the size of alpha", len(alpha), "the columns of beta", beta.shape[1])
    eta, density = _compute_linear_predictor(label, x, beta), DISTRIBUTIONS["categorical_logit"].log_density
    if x.ndim == 1:
        return [("x alpha beta", density(label, None, y, alpha + eta))]
    if isinstance(y, Array):
        check_sizes(label, "the size of y", len(y), "the rows of x", len(x))

    def evaluate_observation(n: Int) -> Real:
        return density(label, None, y[n] if isinstance(y, Array) else y, alpha + eta[n])

    return [("x alpha beta", sum_over_indices(evaluate_observation, (len(x),)))]


@register_function("matrix|row_vector, vector, vector -> array[] int")
def bernoulli_logit_glm_rng(rng: Rng, x: Array, alpha: Array, beta: Array) -> Array:
    return FUNCTIONS["bernoulli_logit_rng"](
        rng, alpha + _compute_linear_predictor("bernoulli_logit_glm_rng", x, beta)
    )
