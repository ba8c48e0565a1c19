"""Time per gradient of the autograd engine, beside densities written by hand for autograd.

`python benchmarks/autograd_engine.py`

Each density has Stan's unconstrained coordinates and Jacobian, drops the same constants, and checks nothing.
"""

import json
import time
import timeit
from functools import partial
from pathlib import Path

import autograd.numpy as anp
import numpy as np
from autograd import value_and_grad

import stanlite

MODELS = Path(__file__).parents[1] / "models"
NON_CENTRED_SCHOOLS = """
data { int<lower=0> J; array[J] real y; array[J] real<lower=0> sigma; }
parameters { vector[J] z; real mu; real<lower=0> tau; }
transformed parameters { vector[J] theta = z * tau + mu; }
model { z ~ normal(0, 1); y ~ normal(theta, sigma); mu ~ normal(0, 5); tau ~ cauchy(0, 5); }
"""


def sum_normal_kernel(y, mu, sigma):
    return -0.5 * anp.sum(((y - mu) / sigma) ** 2)


def compute_centred_schools(x, J, y, sigma):
    theta, mu, log_tau = x[:J], x[J], x[J + 1]
    prior = sum_normal_kernel(theta, mu, anp.exp(log_tau)) - J * log_tau
    return prior + sum_normal_kernel(y, theta, sigma) + log_tau


def compute_non_centred_schools(x, J, y, sigma):
    z, mu, log_tau = x[:J], x[J], x[J + 1]
    tau = anp.exp(log_tau)
    prior = -0.5 * anp.sum(z**2) - 0.5 * (mu / 5) ** 2 - anp.log1p((tau / 5) ** 2)
    return prior + sum_normal_kernel(y, z * tau + mu, sigma) + log_tau


def compute_regression(point, N, x, y):
    alpha, beta, log_sigma = point[0], point[1], point[2]
    sigma = anp.exp(log_sigma)
    prior = -0.5 * (alpha / 10) ** 2 - 0.5 * (beta / 10) ** 2 - anp.log1p((sigma / 5) ** 2)
    return prior + sum_normal_kernel(y, alpha + beta * x, sigma) - N * log_sigma + log_sigma


def compute_logistic_regression(beta, N, K, X, y):
    eta = anp.dot(X, beta)
    return -0.5 * anp.sum((beta / 10) ** 2) + anp.sum(y * eta - anp.logaddexp(0, eta))


CASES = [
    ("Eight schools, centred", "schools-hierarchical", None, compute_centred_schools),
    ("Eight schools, non-centred", "schools-hierarchical", NON_CENTRED_SCHOOLS, compute_non_centred_schools),
    ("Linear regression", "regression-vectorised", None, compute_regression),
    ("Logistic regression", "banknotes-logit", None, compute_logistic_regression),
]


def prepare_gradients(directory, code, density):
    """Return the engine's and the hand-written function of no arguments, which compute equal results."""
    data = json.loads((MODELS / directory / "data.json").read_text())
    code = code or (MODELS / directory / "model.stan").read_text()
    model = stanlite.Model.from_string(code, data, engine="autograd")
    x = np.random.default_rng(1).uniform(-0.1, 0.1, model.dimension)
    arrays = {name: np.array(value, float) if np.ndim(value) else value for name, value in data.items()}
    functions = partial(model.log_density_gradient, x), partial(value_and_grad(density), x, **arrays)
    np.testing.assert_allclose(np.append(*functions[0]()), np.append(*functions[1]()), rtol=1e-9)
    return functions


def main():
    print("| Model | Engine, us | By hand, us | Ratio |\n|---|--:|--:|--:|")
    for label, *case in CASES:
        timers = [timeit.Timer(function, timer=time.process_time) for function in prepare_gradients(*case)]
        engine, by_hand = np.min([[timer.timeit(10) / 10 for timer in timers] for _ in range(40)], axis=0)
        print(f"| {label} | {1e6 * engine:.0f} | {1e6 * by_hand:.0f} | {engine / by_hand:.2f} |")


if __name__ == "__main__":
    main()
