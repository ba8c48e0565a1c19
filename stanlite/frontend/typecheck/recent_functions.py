"""Library functions added since Stan 2.39, which a program for an earlier version may define itself."""

from stanlite.frontend.function_kinds import get_distribution_name

_NEW_NAMES = frozenset(
    (
        "laplace_latent_solve",
        "laplace_latent_solve_tol",
        "poisson_binomial",
        "solve_lyapunov",
        "solve_sylvester",
        "student_t_qf",
        "to_row_vector_array",
        "to_vector_array",
        "zip_index",
    )
)
_EXTENDED_NAMES = frozenset(("diag_matrix", "log_softmax", "normal_id_glm", "softmax", "to_matrix"))


def is_new_function(name: str) -> bool:
    """Return whether Stan 2.39 lacks `name`. A user's overload that matches a call takes precedence."""
    return (get_distribution_name(name) or name) in _NEW_NAMES


def is_redefinable(name: str) -> bool:
    """Return whether Stan 2.39 lacks an overload of `name`. A user's overload wins a tie."""
    return (get_distribution_name(name) or name) in _NEW_NAMES | _EXTENDED_NAMES
