"""Which terms that are not densities belong to the prior."""

import pytest
from frontend.trees import check_code

from stanlite import CompileError, Model
from stanlite.analysis.observations import find_observations

PROGRAM = """functions {{ void truncate_lp(vector r) {{ target += -log1m_exp(-r); }}
    void prior_lp(vector r) {{ target += gamma_lpdf(r | 2, 1); }} }}
data {{ int N, J, M, w; array[N] int y; array[J] int flag; array[J, J] int wins;
    array[M] int from; array[M] int to; }}
transformed data {{ int last = J - 1; int winner = w + 1; array[J] int copy = flag; }}
parameters {{ vector<lower=0>[N] rate; vector[J] a; real<lower=0> s; }}
model {{ a ~ normal(0, 1); s ~ exponential(1); rate ~ exponential(s); y ~ poisson(s * rate);
{} }}"""


@pytest.mark.parametrize(
    "term",
    [
        "target += -log1m_exp(-rate);",
        "for (n in 1:N) target += -log(1 - exp(-rate[n]));",
        "real total = 0; for (value in rate) total -= log1m_exp(-value); target += total;",
        "truncate_lp(rate);",
        "target += log_softmax(a)[w];",
        "target += a[winner] - log_sum_exp(a);",
        "real chosen = a[w]; target += chosen - log_sum_exp(a);",
        "for (j in w:w) target += log_softmax(a)[j];",
        "for (j in 1:J) if (flag[j]) target += log_inv_logit(a[j]);",
        "for (j in 1:J) { if (!copy[j]) continue; target += log_inv_logit(a[j]); }",
        "for (j in 1:J) for (k in 1:flag[j]) target += log_inv_logit(a[j]);",
        "for (j in 1:J) for (k in 1:J) if (wins[j, k]) target += log_inv_logit(a[j] - a[k]);",
        "vector[J] b = -a; for (j in 1:J) if (flag[j]) b[j] = a[j]; target += log_inv_logit(b);",
        "target += log_softmax(a)[flag];",
    ],
)
def test_term_that_may_be_likelihood_is_refused(term):
    with pytest.raises(CompileError, match="may be part of the likelihood") as caught:
        find_observations(check_code(PROGRAM.format(term)))
    assert caught.value.span.line == 8


@pytest.mark.parametrize(
    "term",
    [
        "target += -log(s);",
        "prior_lp(rate);",
        "for (j in 1:last) target += -abs(a[j + 1] - a[j]);",
        "target += -0.5 * dot_self(rate[from] - rate[to]);",
        "for (n in 1:N) target += log_mix(0.5, gamma_lpdf(rate[n] | 1, s), gamma_lpdf(rate[n] | 2, s));",
        "if (w == 1) target += -abs(s);",
        "for (j in 1:J) if (flag[j]) a[j] ~ normal(0, s);",
    ],
)
def test_prior_term_is_accepted(term):
    assert [factor.variable for factor in find_observations(check_code(PROGRAM.format(term)))] == ["y"]


def test_normalizer_of_single_observation_is_refused():
    code = "data { int y; } parameters { real r; } model { y ~ poisson(r); target += -log1m_exp(-r); }"
    with pytest.raises(CompileError, match="may be part of the likelihood"):
        find_observations(check_code(code))


def test_prior_predict_refuses_term_switched_by_scalar_data():
    code = """data { int won; vector[2] y; } parameters { real a; }
    model { a ~ normal(0, 1); y ~ normal(a, 1); if (won) target += log_inv_logit(a); }"""
    with pytest.raises(CompileError, match="the data 'won' select this term"):
        Model.from_string(code, {"won": 1, "y": [0, 1]}, engine="autograd").prior_predict()
