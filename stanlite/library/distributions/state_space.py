"""Hidden Markov models and the Kalman filter."""

from stanlite.dsl import Array, copy, empty, exp, full, log, real, sum_over_indices, tabulate
from stanlite.library.containers.reductions import compute_exponent_shift, dot_self, sum_
from stanlite.library.containers.shapes import add_diag
from stanlite.library.distributions.categorical import draw_category
from stanlite.library.distributions.families import Terms, register_multivariate
from stanlite.library.domains import (
    FINITE,
    NONNEGATIVE_FINITE,
    check_domain,
    check_simplex,
    check_sizes,
    check_square,
    check_symmetric,
)
from stanlite.library.linalg.decompositions import cholesky, solve_lower, sum_log_diagonal
from stanlite.library.linalg.products import compute_symmetric_quad_form, crossprod, matmul
from stanlite.library.registry import Real, Rng, register_function
from stanlite.library.special.elementary import LOG_SQRT_TWO_PI

_HMM_PARAMETER_TYPES = "matrix, matrix, vector"


def _run_forward_algorithm(
    name: str, log_omega: Array, Gamma: Array, rho: Array
) -> tuple[Array, Array, Real]:
    """Return the rescaled observation densities, the filtered state probabilities, and the log marginal."""
    state_count, step_count = log_omega.shape
    check_sizes(name, "the size of rho", len(rho), "the number of states", state_count)
    check_simplex(f"{name}: rho", rho)
    if step_count > 1:
        check_square(f"{name}: Gamma", Gamma)
        check_sizes(name, "the rows of Gamma", len(Gamma), "the number of states", state_count)
        for k in range(state_count):
            check_simplex(f"{name}: a row of Gamma", Gamma[k])
    shifts = tabulate(lambda t: compute_exponent_shift(log_omega[:, t]), (step_count,))
    omega = tabulate(lambda k, t: exp(log_omega[k, t] - shifts[t]), log_omega.shape)
    alpha, normalizers = empty(omega.shape), empty((step_count,))
    for t in range(step_count):
        joint = omega[:, t] * (rho if t == 0 else matmul(alpha[:, t - 1], Gamma))
        normalizers[t] = normalizer = sum_(joint)
        alpha[:, t] = joint * (1.0 / normalizer if normalizer > 0.0 else 0.0)
    return omega, alpha, sum_over_indices(lambda t: log(normalizers[t]) + shifts[t], (step_count,))


@register_function(f"{_HMM_PARAMETER_TYPES} -> real")
def hmm_marginal(log_omega: Array, Gamma: Array, rho: Array) -> Real:
    return _run_forward_algorithm("hmm_marginal", log_omega, Gamma, rho)[2]


@register_function("data matrix, data matrix, data vector -> matrix")
def hmm_hidden_state_prob(log_omega: Array, Gamma: Array, rho: Array) -> Array:
    omega, alpha, _ = _run_forward_algorithm("hmm_hidden_state_prob", log_omega, Gamma, rho)
    probabilities, beta = copy(alpha), full(rho.shape, 1.0)
    for t in range(omega.shape[1] - 2, -1, -1):
        unnormalized_beta = matmul(Gamma, omega[:, t + 1] * beta)
        beta[...] = unnormalized_beta / sum_(unnormalized_beta * alpha[:, t])
        probabilities[:, t] = alpha[:, t] * beta
    return probabilities


@register_function(f"{_HMM_PARAMETER_TYPES} -> array[] int")
def hmm_latent_rng(rng: Rng, log_omega: Array, Gamma: Array, rho: Array) -> Array:
    alpha, count = _run_forward_algorithm("hmm_latent_rng", log_omega, Gamma, rho)[1], log_omega.shape[1]
    path = empty((count,), int)
    for t in range(count - 1, -1, -1):
        weights = alpha[:, t] * (full(rho.shape, 1.0) if t == count - 1 else Gamma[:, path[t + 1] - 1])
        path[t] = draw_category(rng, weights / sum_(weights))
    return path


@register_multivariate(
    "matrix, matrix, matrix, vector|matrix, matrix, vector, matrix",
    (FINITE, FINITE, FINITE, FINITE, FINITE, FINITE, FINITE),
    has_rng=False,
)
def gaussian_dlm_obs(
    label: str, y: Array, F: Array, G: Array, V: Array, W: Array, m0: Array, C0: Array
) -> Terms:
    """Run the Kalman filter for y[:, t] ~ N(Fᵀ θ_t, V), θ_t ~ N(G θ_(t-1), W) and θ_0 ~ N(m0, C0)."""
    for name, values in (("y", y), ("F", F), ("G", G), ("V", V), ("W", W), ("m0", m0), ("C0", C0)):
        check_domain(f"{label}: {name}", FINITE, values)
    for name, values in (("G", G), ("W", W), ("m0", m0), ("C0", C0)):
        check_sizes(label, f"the rows of {name}", len(values), "those of F", len(F))
    for name, values in (("y", y), ("V", V)):
        check_sizes(label, f"the rows of {name}", len(values), "the columns of F", F.shape[1])
    check_square(f"{label}: G", G)
    check_symmetric(f"{label}: W", W)
    check_symmetric(f"{label}: C0", C0)
    if V.ndim == 1:
        check_domain(f"{label}: V", NONNEGATIVE_FINITE, V)
    mean, covariance, kernel = copy(m0), copy(C0), real(0)
    for t in range(y.shape[1]):
        predicted_mean, predicted_covariance = (
            matmul(G, mean),
            compute_symmetric_quad_form(covariance, G.T) + W,
        )
        signal_covariance = compute_symmetric_quad_form(predicted_covariance, F)
        forecast_covariance = add_diag(signal_covariance, V) if V.ndim == 1 else signal_covariance + V
        factor = cholesky(f"{label}: the covariance of a forecast", forecast_covariance)
        innovation, gain = (
            solve_lower(factor, y[:, t] - matmul(predicted_mean, F)),
            solve_lower(factor, matmul(F.T, predicted_covariance)),
        )
        mean[...], covariance[...] = (
            predicted_mean + matmul(innovation, gain),
            predicted_covariance - crossprod(gain),
        )
        kernel = kernel - 0.5 * dot_self(innovation) - sum_log_diagonal(factor)
    return [("y F G V W m0 C0", kernel), ("", -LOG_SQRT_TWO_PI * y.size)]
