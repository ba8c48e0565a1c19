"""Small densities of 12 reals and some data, each aimed at one part of the compiler."""

from typing import NamedTuple

import numpy as np

from stanlite.dsl import (
    NAN,
    Array,
    Result,
    check_or_reject,
    copy,
    empty,
    erf,
    exp,
    full,
    integer,
    jvp,
    log,
    log1p,
    map_elementwise,
    outlined,
    power,
    real,
    sin,
    sqrt,
    stop_gradient,
    sum_elementwise,
    sum_over_indices,
    tabulate,
    with_jacobian,
    with_partials,
)

DIMENSION = 12
PROGRAMS = []


class Data(NamedTuple):
    n: int
    y: np.ndarray
    group: np.ndarray
    design: np.ndarray
    sizes: np.ndarray


def make_data(n):
    rng = np.random.default_rng(n)
    design = np.asfortranarray(rng.normal(size=(n, 12)))
    return Data(n, rng.normal(size=n), rng.integers(0, 5, n), design, np.array([2, 0, 5, 1, 3]))


def register_program(function):
    PROGRAMS.append(function)
    return function


def normal_lpdf(y, mu, sigma):
    check_or_reject(sigma > 0.0, "sigma is ", sigma)
    z = (y - mu) * (1.0 / sigma)
    return -0.5 * z * z - log(sigma)


@register_program
def add_vectorised_regression(x, target, d):
    target += sum_elementwise(
        normal_lpdf, d.y, x[0] + x[1] * d.design[:, 0] + x[2] * d.design[:, 1], exp(x[3])
    )


@register_program
def fill_then_use(x, target, d):
    mu = full(d.y.shape, NAN)
    for i in range(len(d.y)):
        mu[i] = x[d.group[i]] + x[5] * d.design[i, 0]
    for i in range(len(d.y)):
        target += normal_lpdf(d.y[i], mu[i], exp(x[6]))


@register_program
def add_logistic_product(x, target, d):
    eta = tabulate(lambda i: sum_over_indices(lambda k: d.design[i, k] * x[k], (12,)), d.y.shape)
    target += sum_elementwise(lambda y, e: -softplus(e if y > 0.0 else -e), d.y, eta)


@with_partials(lambda out, x: 1.0 / (1.0 + exp(-x)))
def softplus(x):
    return max(x, 0.0) + log1p(exp(-abs(x)))


@register_program
def reuse_intermediate(x, target, d):
    theta = x[0:5] * exp(x[5]) + x[6]
    target += sum_elementwise(normal_lpdf, theta, 0.0, 2.0)
    target += sum_over_indices(lambda i: normal_lpdf(d.y[i], theta[d.group[i]], 1.0), (d.n,))


@register_program
def run_recurrence(x, target, d):
    s = empty(d.y.shape)
    s[0] = 1.0
    for t in range(1, len(d.y)):
        s[t] = sqrt(0.1 + exp(x[0] * d.y[t - 1]) + 0.5 * sin(x[1]) * sin(x[1]) * s[t - 1] * s[t - 1])
    target += sum_elementwise(normal_lpdf, d.y, x[2], s)


@register_program
def overwrite_elements(x, target, d):
    v = copy(x)
    for t in range(7):
        for k in range(1, 12):
            v[k] = sin(v[k] * v[k - 1]) + v[0]
        target += v[t] * v[11]
        v[0] = v[3] * 0.5
    target += sum_elementwise(sin, v)


@register_program
def run_convolution(x, target, d):
    v = full((40,), 0.0)
    v[0] = x[0]
    for t in range(1, 40):
        s = 0.0
        for k in range(t):
            s += v[k] * x[(t - k) % 12]
        v[t] = sin(s)
    target += sum_elementwise(exp, v)


@register_program
def skip_untaken_branches(x, target, d):
    for i in range(d.n):
        z = x[d.group[i]] * d.y[i]
        if z > 0.0:
            target += sqrt(z) * log(z)
        elif x[7] > 100.0:
            target += log(x[7] - 100.0) * z
        else:
            target += z * z if z < -0.5 else z / (1.0 - z)


@register_program
def add_mixture_with_outer_scratch(x, target, d):
    scratch = empty((6,))
    for i in range(len(d.y)):
        for k in range(6):
            scratch[k] = normal_lpdf(d.y[i], x[k], exp(x[6 + k]))
        top = scratch[0]
        for k in range(1, 6):
            top = max(top, stop_gradient(scratch[k]))
        target += top + log(sum_elementwise(exp, scratch - top))


@register_program
def add_hidden_markov(x, target, d):
    alpha = full((len(d.y), 2), 0.0)
    for t in range(1, len(d.y)):
        for k in range(2):
            terms = tabulate(lambda j: alpha[t - 1, j] + log(1.5 + sin(x[2 * j + k])), (2,))  # noqa: B023
            alpha[t, k] = log(sum_elementwise(exp, terms)) - softplus(d.y[t] * x[4 + k])
    target += alpha[len(d.y) - 1, 0]


@register_program
def iterate_ragged(x, target, d):
    start = 0
    for g in range(5):
        part = x[start : start + d.sizes[g]] * 2.0
        product = 1.0
        for k in range(len(part)):
            product *= part[k] + log(2.0 + real(k))
        target += sin(product)
        start += d.sizes[g]


@register_program
def iterate_ragged_with_tape(x, target, d):
    state = x[11]
    for g in range(5):
        part = map_elementwise(sin, x[g : g + d.sizes[g]] * state)
        for k in range(len(part)):
            state = sin(state + part[k] * part[0])
    target += state


def find_newton_root(a):
    root = 1.0
    while abs(root * root - a) > 1e-13:
        root = 0.5 * (root + a / root)
    return root


@register_program
def iterate_to_convergence(x, target, d):
    target += find_newton_root(2.0 + sin(x[0])) * sum_over_indices(
        lambda i: find_newton_root(exp(x[1] * d.y[i])), d.y.shape
    )
    target += sum_over_indices(lambda i: x[2] * stop_gradient(find_newton_root(exp(d.y[i]))), d.y.shape)


def find_first_above(v, threshold):
    for i in range(len(v)):
        for j in range(2):
            if v[i] * real(j + 1) > threshold:
                return v[i] * v[i], i
    return v[0], -1


@register_program
def exit_loops_early(x, target, d):
    for i in range(12):
        if x[i] < -0.5:
            continue
        value, position = find_first_above(x[i:], 0.9)
        if position < 0 and i > 8:
            break
        target += value * x[i]
    while True:
        last = x[3] * x[4]
        if last < 5.0:
            break
    target += last


@register_program
def select_arrays_in_branches(x, target, d):
    for g in range(5):
        part = x[0 : d.sizes[g]] * x[7] if x[g] > 0.0 else x[2:6] + x[8]
        view = x[1:3] if x[g] > 0.3 else x[5:9]
        target += sin(sum_elementwise(sin, part) * view[1])


@outlined(Result(float))
def evaluate_horner(v, z, k):
    return 0.0 if k == len(v) else v[k] + z * evaluate_horner(v, z, k + 1)


@outlined(Result(float, 1))
def smooth_vector(v, times):
    if times == 0:
        return v
    return smooth_vector(map_elementwise(sin, v[1:] * v[0 : len(v) - 1]), times - 1)


@register_program
def call_recursively(x, target, d):
    for g in range(5):
        target += sin(evaluate_horner(x[0:6], x[6 + g], 0)) * sum_elementwise(
            exp, smooth_vector(x, d.sizes[g])
        )


@register_program
def read_target(x, target, d):
    target += sum_elementwise(sin, x)
    target += target[()] * x[0]


class Pair(NamedTuple):
    re: float
    im: float

    def __mul__(self, other):
        return Pair(self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)


@register_program
def promote_record_fields(x, target, d):
    z, s = Pair(1, 0), 0
    for i in range(6):
        z = z * Pair(x[i], x[6 + i])
        s = s + z.im
    both = tabulate(lambda i: Pair(x[i], erf(x[i])) * z, (12,))
    assert isinstance(both.re, Array)
    target += (
        s
        + sum_elementwise(power, map_elementwise(exp, both.re), both.im)
        + real(integer(x[0] > 0.0) + -7 // 2 + d.n % 3)
    )


def compute_spiral(v):
    return tabulate(lambda i: sin(v[i] * v[0]), (3,))


def compute_spiral_with_jacobian(v):
    jacobian = empty((3, len(v)))
    for k in range(len(v)):
        _, jacobian[:, k] = jvp(compute_spiral, (v,), (tabulate(lambda i: real(i == k), v.shape),))  # noqa: B023
    return compute_spiral(v), jacobian


@register_program
def use_explicit_jacobian(x, target, d):
    target += sum_elementwise(exp, with_jacobian(compute_spiral, compute_spiral_with_jacobian, x[2:7] * x[0]))


@register_program
def multiply_matrices(x, target, d):
    a = x.reshape((3, 4))
    square = tabulate(lambda i, j: sum_over_indices(lambda k: a[i, k] * a[j, k], (4,)), (3, 3))
    wide = tabulate(lambda i, j: sum_over_indices(lambda k: d.design[i, k] * square[k, j], (3,)), (d.n, 3))
    target += sum_elementwise(sin, wide.T) + sum_elementwise(exp, square[1] - square[:, 2])
    for i in range(len(d.y) - 1, -1, -1):
        target += d.y[i] * x[0] + sin(x[1] * d.y[len(d.y) - 1 - i])
