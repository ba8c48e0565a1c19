"""Targets with exact draws, and the test that a kernel leaves their distribution invariant."""

import functools

import numpy as np
from scipy import stats

import stanlite
from stanlite.mcmc.hamiltonian import NO_DEPTH_LIMIT, create_hamiltonian, evaluate_gradient, update_force
from stanlite.mcmc.metric import create_unit_metric, set_inverse

SIZE = 3
COVARIANCE = np.array([[1.0, 0.9, -0.5], [0.9, 2.0, 0.1], [-0.5, 0.1, 1.5]])


def to_banana(z):
    return np.column_stack([z[:, 0], z[:, 1] + 0.5 * z[:, 0] ** 2, z[:, 2]])


def from_banana(x):
    return np.column_stack([x[:, 0], x[:, 1] - 0.5 * x[:, 0] ** 2, x[:, 2]])


def to_funnel(z, sign=1):
    return np.column_stack([z[:, 0], z[:, 1:] * np.exp(sign * 0.75 * z[:, :1])])


def make_quantile_maps(distribution):
    return lambda z: distribution.ppf(stats.norm.cdf(z)), lambda x: stats.norm.ppf(distribution.cdf(x))


# For each: its density, a map from standard normals to exact draws, and the map back.
FACTOR = np.linalg.cholesky(COVARIANCE)
TARGETS = {
    "normal": (
        "target += -0.5 * dot_product(x, precision * x);",
        lambda z: z @ FACTOR.T,
        lambda x: np.linalg.solve(FACTOR, x.T).T,
    ),
    "log-gamma": ("target += sum(2 * x - exp(x));", *make_quantile_maps(stats.loggamma(2))),
    "student": ("target += -2.5 * sum(log1p(x .* x / 4));", *make_quantile_maps(stats.t(4))),
    "banana": ("target += -0.5 * (x[1]^2 + (x[2] - 0.5 * x[1]^2)^2 + x[3]^2);", to_banana, from_banana),
    "funnel": (
        "target += -0.5 * (x[1]^2 + (x[2]^2 + x[3]^2) * exp(-1.5 * x[1])) - 1.5 * x[1];",
        to_funnel,
        lambda x: to_funnel(x, -1),
    ),
}


@functools.cache
def get_model(target):
    program = (
        f"data {{ matrix[3, 3] precision; }} parameters {{ vector[3] x; }} model {{ {TARGETS[target][0]} }}"
    )
    return stanlite.Model.from_string(program, {"precision": np.linalg.inv(COVARIANCE)})


@functools.cache
def get_evaluator(target):
    return get_model(target)._bound.density.create_evaluator()


def make_hamiltonian(target, form):
    metric = create_unit_metric(SIZE, SIZE)
    if form == "dense":
        set_inverse(metric, np.array([[0.8, 0.3, 0.1], [0.3, 1.5, -0.4], [0.1, -0.4, 0.6]]))
    else:
        set_inverse(metric, np.array([0.5, 1.7, 0.9]))
    if form == "low-rank":
        metric.rows[:2, :SIZE] = [[0.6, 0.8, 0], [0, 0, 1]]
        metric.stretch[:2], metric.ranks[0] = [0.4, -0.3], 2
    return create_hamiltonian(get_evaluator(target), metric)


def set_position(hamiltonian, x):
    hamiltonian.position[0, : len(x)] = x
    evaluate_gradient(hamiltonian, 0)
    update_force(hamiltonian, 0)


def apply_transitions(kernel, hamiltonian, points, step, rng):
    for n in range(len(points)):
        set_position(hamiltonian, points[n])
        point = 0
        for _ in range(3):
            point = kernel.take_transition(hamiltonian, point, step, NO_DEPTH_LIMIT, rng).point_index
        points[n] = hamiltonian.position[point, :SIZE]


def compute_min_p_value(
    run_transitions, kernel, target, form, step=0.8, count=100_000, min_moved_fraction=0.8
):
    """Apply `kernel` to exact draws, and return the smallest Bonferroni-corrected p-value."""
    _, forward, inverse = TARGETS[target]
    before = np.ascontiguousarray(forward(np.random.default_rng(1).standard_normal((count, SIZE))))
    after = before.copy()
    run_transitions(kernel, make_hamiltonian(target, form), after, step, np.random.SFC64(2))
    assert (after != before).all(axis=1).mean() > min_moved_fraction
    z = inverse(after)
    values = [stats.kstest(column, "norm").pvalue for column in z.T]
    values.append(stats.kstest((z**2).sum(axis=1), "chi2", args=(SIZE,)).pvalue)
    moments = [*z.T, *((z**2 - 1) / 2**0.5).T, *(z * np.roll(z, 1, axis=1)).T]
    values += [2 * stats.norm.sf(abs(moment.mean()) * count**0.5) for moment in moments]
    return min(values) * len(values)
