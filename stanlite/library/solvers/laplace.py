"""The embedded Laplace approximation of latent Gaussian models (Rasmussen and Williams 2006, 3.4).

With prior covariance K, the latent vector is K a. At its mode, a is the gradient of the log likelihood, whose
negative Hessian is W. Only I + W K is factorised, so neither K nor W need be invertible.
"""

from collections.abc import Sequence
from typing import Any

from stanlite.dsl import (
    INF,
    Array,
    check_or_abort,
    check_or_reject,
    copy,
    empty,
    full,
    jvp,
    sum_over_indices,
    tabulate,
)
from stanlite.library.containers.shapes import identity
from stanlite.library.distributions.variates import draw_normal
from stanlite.library.domains import (
    FINITE,
    NONNEGATIVE,
    POSITIVE,
    check_domain,
    check_index,
    check_sizes,
    check_square,
)
from stanlite.library.linalg.decompositions import cholesky, log_determinant, solve_linear_system
from stanlite.library.linalg.products import dot, matmul
from stanlite.library.registry import FUNCTIONS, Int, Kernel, Real, Rng, register_function, register_overload
from stanlite.library.runtime.values import stop_gradients
from stanlite.library.solvers.algebraic import attach_implicit_derivatives, compute_norm
from stanlite.library.solvers.arguments import compute_jacobian, make_unit_vector

_OPTIONS = "tuple(vector, data real, data int, data int, data int, data int)"


@register_function("int|vector -> tuple(vector, real, int, int, int, int)")
def generate_laplace_options(start: Any) -> tuple[Any, ...]:
    """Return the initial guess, tolerance, max_num_steps, solver, max_steps_line_search and fallback flag."""
    return copy(start) if isinstance(start, Array) else full((start,), 0.0), 2.0**-26, 500, 1, 1000, 1


def _differentiate_likelihood(likelihood: Kernel, theta: Array, block_size: Int) -> tuple[Array, Array]:
    """Return the gradient of `likelihood` at `theta`, and the diagonal blocks of W, stacked."""
    n = len(theta)
    gradient, blocks = empty((n,)), empty((n, block_size))
    for i in range(n):
        for j in range(block_size):
            gradient[i], second_derivative = jvp(
                lambda x: jvp(likelihood, (x,), (make_unit_vector(n, i),))[1],  # noqa: B023
                (theta,),
                (make_unit_vector(n, i - i % block_size + j),),
            )
            blocks[i, j] = -second_derivative
    return gradient, blocks


def _multiply_hessian_row(blocks: Array, x: Array, i: Int) -> Real:
    """Return element `i` of W `x`, where `blocks` are the diagonal blocks of W."""
    block_size = blocks.shape[1]
    return sum_over_indices(lambda j: blocks[i, j] * x[i - i % block_size + j], (block_size,))


def _build_newton_matrix(blocks: Array, covariance: Array) -> Array:
    return identity(len(blocks)) + tabulate(
        lambda i, j: _multiply_hessian_row(blocks, covariance[:, j], i), covariance.shape
    )


def _search_line(objective: Kernel, a: Array, direction: Array, value: Real, max_halvings: Int) -> Real:
    """Update `a` by a backtracking line search along `direction`, and return the new value of `objective`."""
    fraction, trial_value = 2.0, value
    for _ in range(min(max_halvings, 60) + 1):
        fraction *= 0.5
        trial_value = objective(a + fraction * direction)
        if trial_value >= value - 1e-12 * abs(value):
            break
    a[...] = a + fraction * direction
    return trial_value


def _find_mode(
    name: str, likelihood: Kernel, covariance: Array, block_size: Int, options: Any
) -> tuple[Array, Array]:
    """Return `a` and I + W K at the mode, by Newton's method."""
    guess, tolerance, max_steps, _, max_halvings, _ = options
    n = len(covariance)

    def compute_objective(a: Array) -> Real:
        theta = matmul(covariance, a)
        return likelihood(theta) - 0.5 * dot(a, theta, n)

    a, matrix = full((n,), 0.0), empty((n, n))
    if compute_norm(guess) > 0.0:
        start = solve_linear_system(covariance, guess)
        if compute_norm(start) < INF:
            a[...] = start
    value, step_count, is_converged = compute_objective(a), 0, False
    while True:
        gradient, blocks = _differentiate_likelihood(likelihood, matmul(covariance, a), block_size)
        matrix[...] = _build_newton_matrix(blocks, covariance)
        if is_converged:
            break
        check_or_reject(step_count < max_steps, f"{name}: the mode was not found in ", max_steps, " steps")
        residual = gradient - a
        check_or_reject(
            compute_norm(residual) < INF, f"{name}: the gradient of the log likelihood is not finite"
        )
        direction = solve_linear_system(matrix, residual)
        latent_step = matmul(covariance, direction)
        is_converged = compute_norm(latent_step) <= tolerance * max(1.0, compute_norm(matmul(covariance, a)))
        if not (is_converged or dot(residual, latent_step, n) > 0.0):  # the density is not concave here
            direction[...] = residual
        value, step_count = _search_line(compute_objective, a, direction, value, max_halvings), step_count + 1
    return a, matrix


def _fit_approximation(name: str, args: Sequence[Any]) -> tuple[Array, Array, Array]:
    """Return K, and the untraced `a` and I + W K at the mode."""
    likelihood, likelihood_args, block_size, kernel, kernel_args = args[:5]
    covariance = kernel(*kernel_args)
    n, constant_args = len(covariance), stop_gradients(likelihood_args)
    options = stop_gradients(args[5]) if len(args) > 5 else generate_laplace_options(n)
    check_square(f"{name}: the covariance matrix", covariance)
    check_domain(f"{name}: the covariance matrix", FINITE, covariance)
    message_parts = (block_size, ", but must be positive and divide the number of latent variables, ", n)
    check_or_abort(
        (block_size > 0) & (n % max(block_size, 1) == 0), f"{name}: hessian_block_size is ", *message_parts
    )
    check_sizes(name, "the size of the initial guess", len(options[0]), "the number of latent variables", n)
    check_domain(f"{name}: the initial guess", FINITE, options[0])
    check_domain(f"{name}: the tolerance", NONNEGATIVE, options[1])
    check_domain(f"{name}: max_num_steps", POSITIVE, options[2])
    check_index(f"{name}: the solver", options[3], 3)
    check_domain(f"{name}: max_steps_line_search", NONNEGATIVE, options[4])
    return covariance, *_find_mode(
        name, lambda theta: likelihood(theta, *constant_args), stop_gradients(covariance), block_size, options
    )


def _compute_log_marginal(name: str, args: Sequence[Any]) -> Real:
    covariance, root, matrix = _fit_approximation(name, args)

    def compute_likelihood(theta: Array) -> Real:
        return args[0](theta, *args[1])

    def compute_residual(a: Array) -> Array:
        return (
            a
            - compute_jacobian(lambda theta: full((1,), compute_likelihood(theta)), matmul(covariance, a), 1)[
                0
            ]
        )

    a = attach_implicit_derivatives(compute_residual, root, matrix)
    theta = matmul(covariance, a)
    log_det = log_determinant(
        _build_newton_matrix(_differentiate_likelihood(compute_likelihood, theta, args[2])[1], covariance)
    )
    return compute_likelihood(theta) - 0.5 * (dot(a, theta, len(a)) + log_det)


def _solve_latent(name: str, args: Sequence[Any]) -> tuple[Array, Array]:
    """Return the mean of the approximate posterior, and the Cholesky factor of its covariance."""
    covariance, a, matrix = _fit_approximation(name, args)
    posterior = solve_linear_system(matrix.T, covariance)
    return matmul(covariance, a), cholesky(f"{name}: the latent covariance", 0.5 * (posterior + posterior.T))


_SOLVE_PATTERN = (
    "function(vector, ... -> real), data tuple(...), data int, function(... -> matrix), data tuple(...)"
)


@register_function(f"{_SOLVE_PATTERN} -> tuple(vector, matrix)")
def laplace_latent_solve(*args: Any) -> tuple[Array, Array]:
    return _solve_latent("laplace_latent_solve", args)


@register_function(f"{_SOLVE_PATTERN}, {_OPTIONS} -> tuple(vector, matrix)")
def laplace_latent_solve_tol(*args: Any) -> tuple[Array, Array]:
    return _solve_latent("laplace_latent_solve_tol", args)


def _draw_latent(name: str, rng: Rng, args: Sequence[Any]) -> Array:
    mean, factor = _solve_latent(name, args)
    noise = empty(mean.shape)
    for i in range(len(mean)):
        noise[i] = draw_normal(rng)
    return mean + matmul(factor, noise)


def _make_grouped_likelihood(family: str) -> Kernel:
    """Return a `family` log likelihood whose linear predictor is each group's latent variable plus mean."""

    def compute_likelihood(theta: Array, y: Array, groups: Array, *rest: Any) -> Real:
        def gather_by_group(x: Any) -> Any:
            return tabulate(lambda k: x[groups[k] - 1], groups.shape) if isinstance(x, Array) else x

        density = FUNCTIONS[f"{family}_lpmf"]
        return density(y, gather_by_group(theta + rest[-1]), *[gather_by_group(x) for x in rest[:-1]])

    return compute_likelihood


def _register_family(family: str, likelihood_pattern: str, has_tolerances: bool) -> None:
    """Register the functions of `family`. If it is empty, the likelihood is a user's function."""
    name_suffix = "_tol" * has_tolerances + f"_{family}" * bool(family)
    marginal, latent = f"laplace_marginal{name_suffix}", f"laplace_latent{name_suffix}_rng"
    argument_count, likelihood = likelihood_pattern.count(",") + 1, _make_grouped_likelihood(family)

    def normalize_arguments(args: Sequence[Any]) -> Sequence[Any]:
        return (likelihood, args[:argument_count], *args[argument_count:]) if family else args

    def make_density() -> Kernel:
        return lambda *args, varies=None: _compute_log_marginal(marginal, normalize_arguments(args))

    pattern = (
        f"{likelihood_pattern}, data int, function(... -> matrix), tuple(...)"
        + f", {_OPTIONS}" * has_tolerances
    )
    for suffix in ("_lpmf", "_lupmf") if family else ("",):
        register_overload(marginal + suffix, f"{pattern} -> real", make_density())
    register_overload(
        latent,
        f"{pattern} -> vector",
        lambda rng, *args: _draw_latent(latent, rng, normalize_arguments(args)),
    )


for _has_tolerances in (False, True):
    _register_family("", "function(vector, ... -> real), tuple(...)", _has_tolerances)
    _register_family("poisson_log", "array[] int, array[] int, vector", _has_tolerances)
    _register_family("bernoulli_logit", "array[] int, array[] int, vector", _has_tolerances)
    _register_family("neg_binomial_2_log", "array[] int, array[] int, real|vector, vector", _has_tolerances)
