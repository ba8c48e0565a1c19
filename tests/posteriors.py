"""The classic models, what is known of their posteriors, and a test of draws against such knowledge."""

import functools
import json
from pathlib import Path

import numpy as np

from stanlite import Model
from stanlite.results.summary import summarize_draws

MODELS = Path(__file__).parents[1] / "models"
QUADRATURE = {  # means and standard deviations of beta, by Gauss-Hermite rules
    "banknotes-logit": ([-0.7117, 0.7968, 0.9974, 3.0062], [0.296, 0.432, 0.440, 0.496]),
    "vasoconstriction-probit": ([0.2147, 1.9047, 1.4357], [0.284, 0.575, 0.418]),
}


@functools.cache
def get_classic_model(name, engine="native"):
    return Model(MODELS / name / "model.stan", MODELS / name / "data.json", engine=engine)


def read_classic_data(name):
    data = json.loads((MODELS / name / "data.json").read_text())
    return {key: np.array(value) for key, value in data.items()}


def assert_means(draws, expected, min_ess=400):
    """The means of draws shaped (chains, draws, ...) lie within four Monte Carlo errors of the truth."""
    summary = summarize_draws({"gap": draws - np.asarray(expected, float)})
    assert abs(summary["mean"] / summary["mcse"]).max() < 4, summary
    assert summary["ess_bulk"].min() > min_ess, summary


def assert_moments(fit, name, means, sds, min_ess=400):
    z = (fit.draws(name) - means) / sds
    assert_means(np.stack([z, z**2 - 1], axis=-1), 0, min_ess)


def integrate_hierarchy(y, sigma):
    """The posterior of tau on a grid, under flat priors, with the means of mu and theta[1] given each."""
    tau = np.geomspace(1e-5, 1e4, 20_000)
    weights = 1 / (sigma**2 + tau[:, None] ** 2)
    mu = weights @ y / weights.sum(1)
    log_mass = np.log(tau) + 0.5 * (np.log(weights) - weights * (y - mu[:, None]) ** 2).sum(1)
    mass = np.exp(log_mass - log_mass.max()) / np.sqrt(weights.sum(1))
    return mass / mass.sum(), tau, mu, mu + (y[0] - mu) * tau**2 * weights[:, 0]


def assert_hierarchy(fit, y, sigma, min_ess=400):
    """The means of tau, mu and theta[1], and the chance that tau is below its lowest tenth."""
    mass, tau, mu, first = integrate_hierarchy(y, sigma)
    low, tau_draws = tau[np.searchsorted(mass.cumsum(), 0.1)], fit.draws("tau")
    draws = np.stack([tau_draws, fit.draws("mu"), fit.draws("theta")[..., 0], tau_draws <= low], axis=-1)
    assert_means(draws, [mass @ values for values in (tau, mu, first, tau <= low)], min_ess)
