"""The work of compiling grows no faster than the program. Work is counted in calls of Python functions."""

import cProfile

import numpy as np
import pytest

from stanlite import Model
from stanlite.analysis.group_effects import find_effects
from stanlite.errors import Source
from stanlite.frontend import check_source
from stanlite.library import OVERLOADS


def write_variables(count):
    declarations = "".join(f"real<lower=0> p{k};\n" for k in range(count + 1))
    terms = "".join(f"p{k + 1} ~ gamma({2 + k % 5}, p{k});\n" for k in range(count))
    return f"parameters {{ {declarations} }} model {{ {terms} }}"


def write_statements(count):
    statements = "".join(
        f"s = 0.5 * s + sin({k + 1} * x[{1 + k % 5}]); if (s > 1) target += -s; else s ~ normal(x[1], 2);\n"
        for k in range(count)
    )
    return f"parameters {{ vector[5] x; }} model {{ real s = 0; {statements} }}"


def write_group_terms(count, term="a{k} ~ normal(0, s{k}); mu += a{k}[g];"):
    declarations = "".join(f"real<lower=0> s{k}; vector[7] a{k};\n" for k in range(count))
    terms = "".join(term.format(k=k) + "\n" for k in range(count))
    return f"""
        transformed data {{ array[50] int g; for (n in 1:50) g[n] = 1 + n % 7; }}
        parameters {{ {declarations} }}
        model {{ vector[50] mu = rep_vector(0, 50); {terms} 1 ~ normal(mu, 1); }}
    """


def write_standardized_terms(count):
    return write_group_terms(count, "a{k} ~ std_normal(); mu += s{k} * a{k}[g];")


def count_calls(function, *args):
    with cProfile.Profile() as profile:
        function(*args)
    return sum(entry.callcount for entry in profile.getstats())


@pytest.mark.parametrize(
    ("write_source", "count"), [(write_variables, 8), (write_statements, 5), (write_group_terms, 3)]
)
def test_compilation_is_linear(write_source, count, monkeypatch, tmp_path):
    def compile_model(count):
        model = Model.from_string(write_source(count))
        assert np.isfinite(model.log_density_gradient(np.zeros(model.dimension))[1]).all()

    monkeypatch.setenv("STANLITE_MODEL_CACHE", str(tmp_path))
    compile_model(1)  # imports the library
    assert count_calls(compile_model, 10 * count) <= 11 * count_calls(compile_model, count)


@pytest.mark.parametrize("write_source", [write_group_terms, write_standardized_terms])
def test_finding_group_effects_is_linear(write_source):
    programs = [check_source(Source("model", write_source(count)), OVERLOADS) for count in (20, 200)]
    assert len(find_effects(programs[0])) == 20
    small, large = (count_calls(find_effects, program) for program in programs)
    assert large <= 10.5 * small
