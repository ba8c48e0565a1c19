"""Models made of Python functions."""

import pickle

import autograd.numpy as anp
import numpy as np
import pytest
from posteriors import assert_moments
from scipy import stats

from stanlite import CallableModel, SamplingError

DISTRIBUTION = stats.loggamma(3)
DERIVATIVES = {
    "gradient": lambda x: 3 - np.exp(x),
    "metric_tensor": lambda x: np.diag(1 + np.exp(x)),
    "metric_tensor_derivatives": lambda x: np.exp(x)[:, None, None],
}


@pytest.mark.parametrize("algorithm", ["nuts", "mh", "hmc", "mala", "smmala", "mmala", "rmhmc"])
def test_every_sampler_accepts_a_callable_model(algorithm):
    model = CallableModel(1, lambda x: (3 * x - np.exp(x)).sum(), **DERIVATIVES)
    fit = model.sample(
        algorithm=algorithm,
        seed=2,
        chains=2,
        iter_warmup=150,
        iter_sampling=150 if algorithm == "rmhmc" else 800,
    )
    assert_moments(fit, "x", DISTRIBUTION.mean(), DISTRIBUTION.std(), min_ess=60)


def test_missing_derivatives_are_computed_by_autograd():
    model = CallableModel(
        2,
        log_prior=lambda x: -anp.sum(x**2),
        log_likelihood=lambda x: x[0] ** 2 * x[1],
        sample_prior=lambda rng: rng.uniform(5, 6, 2),
    )
    x = [2.0, 3.0]
    assert (model.log_prior(x), model.log_likelihood(x), model.log_density(x)) == (-13, 12, -1)
    assert model.gradient(x).tolist() == [8, -2]
    assert model.metric_tensor(x).tolist() == [[-4, -4], [-4, 2]]
    assert model.metric_tensor_derivatives(x).tolist() == [[[0, -2], [-2, 0]], [[-2, 0], [0, 0]]]
    first = model.sample(algorithm="mh", iter_warmup=0, iter_sampling=1, step_size=1e-9)["x"]
    assert ((first > 5) & (first < 6)).all()


def test_error_in_user_function_propagates():
    def raise_error(x):
        raise ZeroDivisionError("mine")

    with pytest.raises(ZeroDivisionError, match="mine"):
        CallableModel(1, raise_error).sample()
    with pytest.raises(SamplingError, match="autograd cannot differentiate"):
        CallableModel(1, lambda x: stats.norm.logpdf(x).sum()).sample()
    with pytest.raises(SamplingError, match="either log_density, or both"):
        CallableModel(1, log_prior=sum)


def compute_normal_log_density(x):
    return -0.5 * (x**2).sum()


def test_callable_model_pickles():
    model = pickle.loads(pickle.dumps(CallableModel(2, compute_normal_log_density, name="z")))
    assert (model.name, model.log_density([1.0, 2.0])) == ("z", -2.5)
