"""Inputs and output columns mean what they do in CmdStan."""

import json
import math
from pathlib import Path

import numpy as np
import pytest
from cmdstan_helpers import read_table, run_model
from scipy import stats

from stanlite.cmdstan.entry import run_tool

NORMAL = "parameters { real x; } model { x ~ normal(1, 3); }"
MIXTURE = """
parameters { array[2] int<lower=0, upper=1> z; real mu; }
model { z ~ bernoulli(0.25); mu ~ normal(z[1], 1); }
generated quantities { int total = sum(z); }
"""


@pytest.mark.parametrize(
    ("declaration", "statement", "value"),
    [
        ("vector[2] y", "y ~ normal(mu, 1)", math.nan),
        ("vector[2] y", "y ~ normal(mu, 1)", None),
        ("vector[2] y", "y[2] ~ normal(mu, 1); mu ~ normal(y[2], 1)", math.nan),
        ("array[2] int y", "y ~ poisson_log(mu)", None),
        ("array[2] int y", "y ~ poisson_log(mu)", "many"),
    ],
)
def test_missing_outcome_is_an_error(declaration, statement, value, capsys):
    program = f"data {{ {declaration}; }} parameters {{ real mu; }} model {{ {statement}; }}"
    assert run_model("sample", program, {"y": [1, value]}) == 1
    assert "Exception: " in capsys.readouterr().out
    assert not Path("output.csv").exists()


def test_nan_that_no_density_reads_is_ordinary_data():
    program = """
    data { vector[2] y; int count; }
    parameters { real mu; }
    model { for (n in 1:count) y[n] ~ normal(mu, 1); }
    generated quantities { real last = y[2]; }
    """
    assert run_model("optimize", program, {"y": [3, math.nan], "count": 1}) == 0
    assert list(read_table()) == ["lp__", "converged__", "mu", "last"]
    assert read_table()["mu"] == pytest.approx(3)
    assert np.isnan(read_table()["last"])


def test_integer_parameters_are_sampled():
    assert run_model("sample num_warmup=200 num_samples=4000 random seed=1", MIXTURE) == 0
    table = read_table()
    assert table["z.1"].mean() == pytest.approx(0.25, abs=0.03)
    assert table["mu"][table["z.1"] == 1].mean() == pytest.approx(1, abs=0.15)
    np.testing.assert_array_equal(table["total"], table["z.1"] + table["z.2"])


@pytest.mark.parametrize(
    "command_line",
    [
        "sample algorithm=fixed_param init=values.json",
        "log_prob constrained_params=values.json",
        "log_prob constrained_params=values.csv",
        "generate_quantities fitted_params=values.csv",
    ],
)
def test_given_integer_parameter_is_refused(command_line, capsys):
    Path("values.json").write_text('{"z": [1, 1], "mu": 0}')
    Path("values.csv").write_text("lp__,mu,z.1,z.2\n0,0,1,1\n")
    assert run_model(command_line, MIXTURE) == 1
    assert "value of the integer parameter 'z'" in capsys.readouterr().out


def test_variational_has_the_constants_of_the_model_only():
    assert run_model("variational output_samples=20 random seed=1", NORMAL) == 0
    table = {name: column[1:] for name, column in read_table().items()}
    np.testing.assert_allclose(table["log_p__"], stats.norm.logpdf(table["x"], 1, 3))
    np.testing.assert_allclose(table["log_g__"], -0.5 * ((table["x"] - 1) / 3) ** 2, atol=1e-2)


def test_pathfinder_has_all_constants():
    assert run_model("pathfinder num_paths=1 num_draws=30 random seed=1", NORMAL) == 0
    table = read_table()
    for name in ("lp__", "lp_approx__"):
        np.testing.assert_allclose(table[name], stats.norm.logpdf(table["x"], 1, 3))


def test_laplace_refuses_draws_as_the_mode(capsys):
    assert run_model("sample num_samples=2 output file=draws.csv", NORMAL) == 0
    assert run_model("laplace mode=draws.csv", NORMAL) == 1
    assert "the result of optimize" in capsys.readouterr().out


def test_gradient_columns_name_their_coordinates():
    program = """
    parameters { matrix[2, 2] m; array[2] tuple(real, array[1] complex) t; }
    model { target += 3 * m[2, 1] + 5 * t[2].1 + 7 * get_imag(t[1].2[1]); }
    """
    Path("point.json").write_text(json.dumps({"params_r": [0] * 10}))
    assert run_model("log_prob unconstrained_params=point.json", program) == 0
    gradient = {name: column[0] for name, column in read_table().items() if column[0]}
    assert gradient == {"g_m.2.1": 3, "g_t.2:1": 5, "g_t.1:2.1.imag": 7}


def test_comma_in_a_directory_name_separates_no_chains():
    Path("a,b").mkdir()
    assert run_model("sample algorithm=fixed_param num_samples=2 output file=a,b/output.csv", NORMAL) == 0
    assert len(read_table("a,b/output.csv")["x"]) == 2


def test_diagnose_reports_no_success_after_a_problem(capsys):
    Path("output.csv").write_text("lp__,x\n" + "".join(f"0,{x}\n" for x in range(100)))
    assert run_tool("diagnose", ["output.csv"]) == 0
    assert capsys.readouterr().out.endswith("\nProcessing complete.\n")
