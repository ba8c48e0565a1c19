"""The reference for sums over integer parameters: the program with those as data, run for each value."""

import itertools
import math
from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp, softmax

import stanlite
from stanlite.errors import DomainError

DATA_DECLARATIONS = """
  int N; int K; vector[N] x; vector[N] y; array[N] int hit; array[N] int events;
  array[N] int<lower=1, upper=N> unit;
"""
REAL_PARAMETERS = "real a; real<lower=0> s; real<lower=0, upper=1> p; vector[K] mu; array[K] simplex[K] w;"


class Integer(NamedTuple):
    name: str
    shape: tuple[int, ...]
    lower: int
    upper: int
    bounds: str = ""  # the declared bounds, if they differ from the enumerated ones

    def format_declaration(self):
        array = f"array{list(self.shape)} " if self.shape else ""
        return f"{array}int<{self.bounds or f'lower={self.lower}, upper={self.upper}'}> {self.name};"


class Case(NamedTuple):
    integers: list[Integer]
    model: str
    functions: str = ""
    transformed: str = ""

    def format_program(self, are_data=False, parameters=REAL_PARAMETERS):
        declarations = " ".join(integer.format_declaration() for integer in self.integers)
        return f"""functions {{ {self.functions} }}
            data {{ {DATA_DECLARATIONS} {declarations * are_data} }}
            parameters {{ {parameters} {declarations * (not are_data)} }}
            transformed parameters {{ {self.transformed} }}
            model {{ {self.model} }}"""


def create_data(rng, row_count=3, category_count=2):
    return {
        "N": row_count,
        "K": category_count,
        "x": rng.normal(size=row_count),
        "y": rng.normal(size=row_count),
        "hit": rng.integers(0, 2, row_count),
        "events": rng.integers(0, 3, row_count),
        "unit": rng.integers(1, row_count + 1, row_count),
    }


def list_assignments(integers):
    choices = [
        [
            np.reshape(values, shape).astype(int)
            for values in itertools.product(range(lower, upper + 1), repeat=math.prod(shape))
        ]
        for _, shape, lower, upper, _ in integers
    ]
    return [
        {integer.name: value for integer, value in zip(integers, values)}
        for values in itertools.product(*choices)
    ]


def enumerate_density(case, data, point):
    """Return the log of the sum, its gradient, and the probability of each of `list_assignments`."""
    model, values, gradients = None, [], []
    for assignment in list_assignments(case.integers):
        try:
            if model:
                model = model.with_data(data | assignment)
            else:
                model = stanlite.Model.from_string(
                    case.format_program(True), data | assignment, engine="autograd"
                )
            value, gradient = model.log_density_gradient(point, propto=False)
        except (DomainError, stanlite.DataError):
            value, gradient = -math.inf, None
        values.append(-math.inf if math.isnan(value) else value)  # samplers reject NaN
        gradients.append(gradient if value > -math.inf else np.zeros(len(point)))
    if max(values) == -math.inf:
        return -math.inf, None, None
    return logsumexp(values), softmax(values) @ np.array(gradients), softmax(values)


def compare_with_enumeration(case, data, rng, engine="autograd"):
    """Check the density and gradient of `case` at a random point. Return the model, point and weights."""
    size = data["K"]
    point = rng.uniform(-1, 1, 3 + size + size * (size - 1))
    expected_value, expected_gradient, probabilities = enumerate_density(case, data, point)
    try:
        model = stanlite.Model.from_string(case.format_program(), data, engine=engine)
    except stanlite.DataError as error:
        assert expected_value == -math.inf and "probability 0" in error.message
        return None, point, None
    value, gradient = model.log_density_gradient(point, propto=False)
    np.testing.assert_allclose(value, expected_value, rtol=1e-10, atol=1e-10)
    if expected_value > -math.inf:
        np.testing.assert_allclose(gradient, expected_gradient, rtol=1e-8, atol=1e-9, equal_nan=False)
    return model, point, probabilities
