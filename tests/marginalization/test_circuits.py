"""Long chains and many rows, whose terms span any range, agree with sums written by hand."""

import numpy as np
import pytest
from scipy import special, stats

import stanlite
from stanlite.evaluation.marginalization.layout import allocate_blocks

CHAIN = """
data { int T; vector[T] y; matrix[3, 3] A; }
parameters { vector[3] mu; real sigma; array[T] int<lower=1, upper=3> z; }
model { for (t in 2:T) z[t] ~ categorical(A[z[t - 1]]'); y ~ normal(mu[z], sigma); }
"""
TRANSITIONS = np.array([[0.9, 0.1, 0.0], [1e-200, 0.5, 0.5], [0.0, 0.0, 1.0]])
MEANS = np.array([-2.0, 0.1, 2.0])


def compute_state_probabilities(terms):
    """Return the log likelihood, and the smoothed state probabilities by the forward-backward algorithm."""
    with np.errstate(divide="ignore"):
        transitions, forward, backward = np.log(TRANSITIONS), terms.copy(), np.zeros_like(terms)
    for t in range(1, len(terms)):
        forward[t] += special.logsumexp(forward[t - 1] + transitions.T, axis=1)
        backward[-t - 1] = special.logsumexp(transitions + terms[-t] + backward[-t], axis=1)
    return special.logsumexp(forward[-1]), special.softmax(forward + backward, axis=1)


@pytest.fixture(scope="module")
def series():
    return np.random.default_rng(0).normal(np.repeat([-2, 0, -2, 0, 2, 0], 50))


@pytest.fixture(scope="module")
def chain(series):
    return stanlite.Model.from_string(CHAIN, {"T": len(series), "y": series, "A": TRANSITIONS})


@pytest.mark.parametrize("sigma", [1e-8, 0.01, 0.1, 1.0, 1e40])
def test_chain_equals_the_forward_algorithm(chain, series, sigma):
    expected, probabilities = compute_state_probabilities(stats.norm.logpdf(series[:, None], MEANS, sigma))
    value, gradient = chain.log_density_gradient([*MEANS, sigma])
    assert value == pytest.approx(expected, rel=1e-12)
    expected_gradient = (probabilities * (series[:, None] - MEANS)).sum(axis=0) / sigma**2
    np.testing.assert_allclose(gradient[:3], expected_gradient, rtol=1e-8)


def test_chain_draws_have_the_smoothed_probabilities(chain, series):
    expected = compute_state_probabilities(stats.norm.logpdf(series[:, None], MEANS, 0.3))[1]
    draws = chain._bound.compute_outputs(np.tile([*MEANS, 0.3], (4000, 1)), np.random.PCG64(1))[0]["z"]
    np.testing.assert_allclose((draws[..., None] == [1, 2, 3]).mean(axis=0), expected, atol=0.04)


def test_many_rows_have_the_mixture_density_and_draws(series):
    code = """data { int N; vector[N] y; } parameters { vector[3] mu; array[N] int<lower=1, upper=3> z; }
        model { y ~ normal(mu[z], 1); }"""
    model = stanlite.Model.from_string(code, {"N": len(series), "y": series})
    terms = stats.norm.logpdf(series[:, None], MEANS)
    assert model.log_density(MEANS) == pytest.approx(special.logsumexp(terms, axis=1).sum(), rel=1e-12)
    draws = model._bound.compute_outputs(np.tile(MEANS, (4000, 1)), np.random.PCG64(1))[0]["z"]
    np.testing.assert_allclose(
        (draws[..., None] == [1, 2, 3]).mean(axis=0), special.softmax(terms, 1), atol=0.04
    )


def test_groups_of_any_size_are_summed():
    """Elements with few factors are summed by array operations, and the others one at a time."""
    code = """data { int N; vector[N] y; array[N] int g; }
        parameters { real a; array[5] int<lower=0, upper={1, 2, 3, 0, 1}> z; }
        model { y ~ normal(a * to_vector(z[g]), 3); }"""
    groups = np.repeat([1, 2, 3, 4], [1, 100, 30, 2])
    y = np.random.default_rng(0).normal(size=len(groups)).round(1)
    model = stanlite.Model.from_string(code, {"N": len(y), "y": y, "g": groups}, engine="autograd")
    expected = sum(
        special.logsumexp(stats.norm.logpdf(y[groups == group, None], 0.2 * np.arange(size), 3).sum(axis=0))
        for group, size in enumerate([2, 3, 4, 1, 2], 1)
    )
    assert model.log_density([0.2]) == pytest.approx(expected, rel=1e-12)


def count_chain_storage(step_count):
    """Return the number of node indices after the leaves, and of batches that read their own edges."""
    data = {"T": step_count, "y": np.linspace(-1, 1, step_count), "A": TRANSITIONS}
    values = stanlite.Model.from_string(CHAIN, data, engine="autograd")._bound._data_values
    node_starts = values["node_starts_derived"]
    return node_starts[-1] - node_starts[0], len(set(values["edge_sources_derived"].tolist()))


def test_longer_chain_reuses_its_nodes_and_edges():
    assert count_chain_storage(400) == count_chain_storage(40)


@pytest.mark.parametrize("seed", range(5))
def test_live_blocks_never_overlap(seed):
    rng = np.random.default_rng(seed)
    sizes, last_uses = rng.integers(0, 4, 200), np.arange(200) + rng.geometric(0.2, 200) - 1
    offsets, total_size = allocate_blocks(sizes, last_uses)
    assert total_size < sizes.sum()
    for batch in range(200):
        live = np.flatnonzero(last_uses[: batch + 1] >= batch)
        indexes = [offsets[block] + k for block in live for k in range(sizes[block])]
        assert len(set(indexes)) == len(indexes)
        assert max(indexes, default=0) < total_size
