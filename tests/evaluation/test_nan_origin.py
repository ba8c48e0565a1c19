"""A failed initialization names the element that first became NaN, and the line that assigned it."""

import pytest

from stanlite import DomainError, Model, SamplingError

PROGRAM = """functions {{ real take_root(real x) {{ return sqrt(x); }} }}
data {{ vector[12] x; }}
transformed data {{ {data} }}
parameters {{ real a; }}
transformed parameters {{ {parameters} }}
model {{
  vector[12] mu; real unused = log(-1.0);
  {model}
  x ~ normal(mu, 1);
}}"""
DATA = {"x": [1, 2, -3, *range(4, 13)]}


@pytest.mark.parametrize(
    ("blocks", "expected"),
    [
        ({"model": "mu = a + log(x);"}, r"mu\[3\] became NaN at <string>:8:"),
        ({"model": "for (n in 1:12) mu[n] = a + take_root(x[n]);"}, r"mu\[3\] became NaN at <string>:8:"),
        ({"data": "vector[12] z = log(x);", "model": "mu = a * z;"}, r"z\[3\] became NaN at <string>:3:"),
        (
            {"parameters": "real b = log(-exp(a));", "model": "real c = b; mu = x; mu[5] += c;"},
            "b became NaN at <string>:5:",
        ),
        (
            {"model": "matrix[2, 12] m; m[1] = x'; m[2] = log(x)'; mu = a * m[2]';"},
            r"m\[2,3\] became NaN at <string>:8:",
        ),
        ({"model": "mu = x; mu[{1, 2}] = a * log(x[2:3]);"}, "an element of mu became NaN at <string>:8:"),
        ({"model": "for (n in 1:11) mu[n] = a;"}, r"mu\[12\] is NaN, and no statement has assigned it"),
        ({"model": "real b = log(x[3]); mu = x; target += a * b;"}, "b became NaN at <string>:8:"),
    ],
)
def test_origin_is_named(blocks, expected):
    model = Model.from_string(PROGRAM.format(**{"data": "", "parameters": ""} | blocks), DATA)
    with pytest.raises(SamplingError, match=expected):
        model.sample(seed=1)


def test_nan_in_transformed_data_is_traced_when_compiling():
    program = PROGRAM.format(data="vector[12] z = log(x);", parameters="", model="mu = x; z ~ normal(a, 1);")
    with pytest.raises(DomainError, match=r"z\[3\] became NaN at <string>:3:"):
        Model.from_string(program, DATA)


def test_overwritten_or_unrelated_nan_is_not_blamed():
    statements = "mu = log(x); mu = x; a ~ normal(mu[1], -exp(a));"
    model = Model.from_string(PROGRAM.format(data="", parameters="", model=statements), DATA)
    with pytest.raises(SamplingError) as caught:
        model.sample(seed=1)
    assert "NaN" not in caught.value.message
