"""The planets example, against a quadrature over the periods with the other parameters in closed form."""

import runpy

import numpy as np
from cli_helpers import ROOT
from scipy.special import logsumexp


def integrate_planet(data, covariance, sines, cosines):
    """Return the log marginal likelihood at each frequency, of one more planet than `covariance` has."""
    y, precision = data["velocity"], np.linalg.inv(covariance)
    left, right = sines @ precision, cosines @ precision
    # Woodbury's identity leaves the 2 x 2 matrix [[a, b], [b, c]].
    a, b, c = 1 + np.vecdot(left, sines), np.vecdot(left, cosines), 1 + np.vecdot(right, cosines)
    u, v, determinants = left @ y, right @ y, a * c - b**2
    squares = y @ precision @ y - (c * u**2 - 2 * b * u * v + a * v**2) / determinants
    return -0.5 * (squares + np.linalg.slogdet(2 * np.pi * covariance)[1] + np.log(determinants))


def integrate_evidences(data):
    """Return the log evidences of one planet and of two."""
    edges = np.linspace(1 / 500, 1 / 2, 1501)
    log_weights = np.log(np.diff(np.log(edges)) / np.log(500 / 2))
    phases = np.pi * np.outer(edges[1:] + edges[:-1], data["time"])
    sines, cosines = 10 * np.sin(phases), 10 * np.cos(phases)
    covariance = data["sigma"] ** 2 * np.eye(data["N"]) + 10**2
    one = integrate_planet(data, covariance, sines, cosines)
    two = [
        integrate_planet(data, covariance + np.outer(s, s) + np.outer(c, c), sines, cosines)
        for s, c in zip(sines, cosines)
    ]
    return logsumexp(one + log_weights), logsumexp(two + log_weights[:, None] + log_weights)


def test_planets_example_matches_quadrature():
    names = runpy.run_path(str(ROOT / "examples" / "planets.py"))
    for estimate, expected in zip(names["estimates"].values(), integrate_evidences(names["data"])):
        assert abs(estimate.log_evidence - expected) < 0.02
    assert names["factor"].is_reliable
    assert np.allclose(np.median(names["periods"], axis=0), [7.3, 41], rtol=0.05)
