"""The registry of distributions agrees with the library's functions, and with SciPy's supports."""

import pytest
from scipy import stats

from stanlite.library import OVERLOADS
from stanlite.library.distributions.distribution import DISTRIBUTIONS, ArgumentSize
from stanlite.library.domains import POSITIVE


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_distribution_matches_registered_functions(name):
    distribution = DISTRIBUTIONS[name]
    assert name + ("_lpmf" if distribution.is_discrete else "_lpdf") in OVERLOADS
    assert {
        name + suffix for suffix in ("_cdf", "_lcdf", "_lccdf")
    } & OVERLOADS.keys() <= distribution.cdfs.keys()
    assert distribution.generator or f"{name}_rng" not in OVERLOADS
    names = [bound.name if isinstance(bound, ArgumentSize) else bound for bound in distribution.support]
    if distribution.gaussian:
        names += distribution.gaussian[:2]
    assert {x for x in names if isinstance(x, str)} <= {argument.name for argument in distribution.arguments}


@pytest.mark.parametrize(
    ("name", "arguments", "reference"),
    [
        ("normal", {}, stats.norm()),
        ("beta", {}, stats.beta(2, 3)),
        ("pareto", {"y_min": 2}, stats.pareto(3, scale=2)),
        ("uniform", {"alpha": 1, "beta": 4}, stats.uniform(1, 3)),
        ("binomial_logit_glm", {"N": 7}, stats.binom(7, 0.5)),
        ("bernoulli_logit", {}, stats.bernoulli(0.5)),
        ("poisson_log", {}, stats.poisson(1)),
        ("yule_simon", {}, stats.yulesimon(2)),
    ],
)
def test_support_matches_scipy(name, arguments, reference):
    assert tuple(arguments.get(bound, bound) for bound in DISTRIBUTIONS[name].support) == reference.support()


def test_arguments_have_names_domains_and_event_ranks():
    glm = DISTRIBUTIONS["normal_id_glm"]
    assert [argument.name for argument in glm.arguments] == ["y", "x", "alpha", "beta", "sigma"]
    assert (glm.base.name, glm.event_ranks, glm.arguments[-1].domain) == ("normal", (0, 1, 0, 1, 0), POSITIVE)
    assert DISTRIBUTIONS["wishart"].event_ranks == (2, 0, 2)
    assert DISTRIBUTIONS["dirichlet"].arguments[0].domain == "simplex"
    assert DISTRIBUTIONS["ordered_logistic"].support == (1, ArgumentSize("c", 1))
