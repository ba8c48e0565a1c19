"""RMHMC on the banknotes, beside Mici's with the Fisher metric written by hand: `python
benchmarks/rmhmc.py`.
"""

import json
import time
from pathlib import Path

import mici
import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from threadpoolctl import threadpool_limits

import stanlite
from stanlite.results.summary import summarize_draws

MODEL_DIRECTORY = Path(__file__).parents[1] / "models" / "banknotes-logit"
X, Y = (np.array(json.loads((MODEL_DIRECTORY / "data.json").read_text())[name], float) for name in ("X", "y"))


def compute_potential(beta):
    eta = X @ beta
    return np.logaddexp(0, eta).sum() - Y @ eta + beta @ beta / 200


def compute_gradient(beta):
    return X.T @ (expit(X @ beta) - Y) + beta / 100


def compute_metric(beta):
    p = expit(X @ beta)
    return (X.T * (p * (1 - p))) @ X + np.eye(len(beta)) / 100


def make_metric_vjp(beta):
    p = expit(X @ beta)
    return lambda weights: X.T @ (((X @ weights) * X).sum(axis=1) * p * (1 - p) * (1 - 2 * p))


def sample_mici():
    system = mici.systems.DenseRiemannianMetricSystem(
        compute_potential, compute_metric, vjp_metric_func=make_metric_vjp, grad_neg_log_dens=compute_gradient
    )
    integrator, rng = mici.integrators.ImplicitLeapfrogIntegrator(system), np.random.default_rng(1)
    sampler = mici.samplers.RandomMetropolisHMC(system, integrator, rng, n_step_range=(1, 7))
    mode = minimize(
        compute_potential, np.zeros(X.shape[1]), jac=compute_gradient
    ).x  # from far away, its chains stick
    starts = [mode.copy() for _ in range(4)]
    with threadpool_limits(1):  # or BLAS's threads fight the workers
        chains = sampler.sample_chains(100, 500, starts, n_worker=2, display_progress=False)
    return np.array(chains.traces["pos"])


def sample_stanlite():
    return (
        stanlite.Model(MODEL_DIRECTORY / "model.stan", MODEL_DIRECTORY / "data.json")
        .sample(algorithm="rmhmc", seed=1)
        .draws("beta")
    )


if __name__ == "__main__":
    sample_stanlite()  # compiles
    for function in (sample_mici, sample_stanlite):
        start = time.perf_counter()
        draws = function()
        seconds = time.perf_counter() - start
        print(
            f"{function.__name__}: "
            f"{summarize_draws({'beta': draws})['ess_bulk'].min() / seconds:.0f} effective draws a second"
        )
