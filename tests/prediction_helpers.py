"""Fits with given draws, and a check of normal predictions."""

import numpy as np

from stanlite import Fit, Model


def create_fit(text, data, draw_count=4000, engine="native", **values):
    """Return a fit in which each parameter has one of `values` at every draw."""
    model = Model.from_string(text, data, engine=engine)._bound
    draws = {name: np.tile(x, (1, draw_count, *[1] * np.ndim(x))).astype(float) for name, x in values.items()}
    return Fit(draws, {"lp": np.zeros((1, draw_count))}, model.info, source=model)


def assert_normal_moments(draws, mean, covariance):
    """Allow 4.5 standard errors of independent draws."""
    variances = np.diag(covariance)
    assert (abs(draws.mean(axis=0) - mean) < 4.5 * np.sqrt(variances / len(draws))).all()
    errors = np.sqrt((np.outer(variances, variances) + np.square(covariance)) / len(draws))
    assert (abs(np.cov(draws.T) - covariance) < 4.5 * errors).all()
