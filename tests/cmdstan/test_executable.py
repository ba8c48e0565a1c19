"""A model's executable, called in this process."""

import json
import re
from pathlib import Path

import cmdstanpy
import numpy as np
import pytest
from cmdstan_helpers import DATA, PROGRAM, read_table, run_model

import stanlite
from stanlite.cmdstan.arguments import parse_arguments
from stanlite.cmdstan.console import IterationPrinter
from stanlite.cmdstan.entry import run_tool
from stanlite.methods.sampling import Run
from stanlite.results.stan_csv.reader import read_header


def test_word_binds_to_the_innermost_group_that_has_it():
    arguments = parse_arguments(
        ["output", "file=a", "variational", "iter=1e+05", "adapt", "iter=2", "eta=1", "data", "file=b=c"]
    )
    assert (arguments["output.file"], arguments["data.file"]) == ("a", "b=c")
    assert (arguments["variational.iter"], arguments["variational.adapt.iter"]) == (100_000, 2)


@pytest.mark.parametrize(
    ("command_line", "message"),
    [
        ("id=2", "A method must be specified"),
        ("sample delta=0.9", "delta=0.9 is either mistyped or misplaced"),
        ("sample thin", "thin is either mistyped or misplaced"),
        ("sample thin=1.5", "'1.5' is not a valid value for thin"),
        ("sample adapt delta=1", "'1' is not a valid value for delta"),
        ("sample optimize", "method is given twice"),
        ("sample opencl device=0", "opencl is either mistyped or misplaced"),
        ("sample output diagnostic_file=a.csv", "does not support diagnostic_file"),
        ("optimize save_iterations=1", "does not support save_iterations"),
        ("pathfinder save_single_paths=1", "does not support save_single_paths"),
        ("sample output file=absent/a.csv", "cannot write the output file"),
        ("sample num_chains=3 output file=a.csv,b.csv", "has 2 paths, but 1 or 3 are expected"),
        ("sample init=absent.json", "absent.json"),
        ("sample init=-1", "init must be a radius"),
        ("laplace", "requires mode"),
        ("log_prob", "exactly one of"),
        ("log_prob unconstrained_params=data.json", "must have params_r: 3 numbers"),
    ],
)
def test_invalid_arguments_are_refused(command_line, message, capsys):
    assert run_model(command_line) == 1
    assert re.search(f"^Exception: .*{message}", "".join(capsys.readouterr()), re.MULTILINE)
    assert not list(Path().glob("*.csv"))


def test_text_is_not_coded_as_integers(capsys):
    program = "data { int N; array[N] int<lower=1, upper=2> group; }"
    assert run_model("sample", program, {"N": 2, "group": ["a", "b"]}) == 1
    assert "must be numbers" in capsys.readouterr().out


def test_default_run_equals_that_of_the_api():
    assert run_model("sample num_chains=4 num_samples=50 random seed=5") == 0
    expected = stanlite.Model.from_string(PROGRAM, DATA, seed=5).sample(iter_sampling=50, seed=5)
    fit = stanlite.load(".")
    for name in expected:
        np.testing.assert_array_equal(fit.draws(name), expected.draws(name))
    config = read_header(Path("output_3.csv")).config
    assert (config["id"], config["num_warmup"], config["stanlite_metric"]) == ("3", "300", "auto")
    assert config["stanlite_metric_rank"] != "0"
    assert config["stanlite_chosen_arguments"] == "stepsize delta"
    diagonal = re.search(r"mass matrix:\n# (.*)", Path("output_3.csv").read_text())[1].split(",")
    np.testing.assert_allclose(np.array(diagonal, float), expected.inv_metric[2].diagonal())


def test_lone_chain_jumps_between_modes():
    program = """
    parameters { real x; }
    model { target += log_mix(0.25, normal_lpdf(x | -1.5, 0.05), normal_lpdf(x | 1.5, 0.05)); }
    """
    for chain_id in (1, 2, 3):
        assert run_model(f"sample id={chain_id} random seed=1", program) == 0
        assert (read_table()["x"] < 0).mean() == pytest.approx(0.25, abs=0.07)
        assert read_header(Path("output.csv")).config["stanlite_modes"] == "2"


def test_rescaled_run_reports_a_metric_in_the_coordinates_of_the_model():
    program = """
    parameters { real log_scale; vector[8] effects; }
    model { log_scale ~ normal(3, 0.7); effects ~ normal(0, exp(log_scale)); }
    """
    assert run_model("sample adapt save_metric=1 random seed=1", program) == 0
    assert read_header(Path("output.csv")).config["stanlite_rescaled"] == "effects"
    inv_metric = json.loads(Path("output_metric.json").read_text())["inv_metric"]
    # sqrt(E[effect^2] / E[gradient^2]) is exp(6), where the rescaled coordinates have about 1.
    np.testing.assert_allclose(np.log(inv_metric[1:]), 6, atol=0.7)


def test_given_tuning_is_kept_without_adaptation():
    for chain_id in (4, 5):
        Path(f"metric_{chain_id}.json").write_text(json.dumps({"inv_metric": [chain_id / 8, 1, 1]}))
    sampler = "algorithm=hmc stepsize=0.125 metric_file=metric.json engine=nuts max_depth=2"
    assert run_model(f"id=4 sample num_chains=2 num_samples=10 thin=3 {sampler} adapt engaged=0") == 0
    table = read_table("output_5.csv")
    assert table["stepsize__"].tolist() == [0.125] * 4
    assert "stanlite_chosen_arguments" not in read_header(Path("output_5.csv")).config
    assert table["treedepth__"].max() == 2
    diagonal = re.search(r"mass matrix:\n# (.*)", Path("output_5.csv").read_text())[1].split(",")
    np.testing.assert_allclose(np.array(diagonal, float), [5 / 8, 1, 1])


@pytest.mark.parametrize(
    ("words", "variable", "expected"), [("", "", (1, 1)), ("num_threads=5", "9", (2, 2))]
)
def test_run_takes_the_given_threads(words, variable, expected, monkeypatch):
    monkeypatch.setenv("STAN_NUM_THREADS", variable)
    options, finish_sampling = [], Run.finish_sampling
    monkeypatch.setattr(
        Run, "finish_sampling", lambda run: options.append(run.options) or finish_sampling(run)
    )
    assert run_model(f"sample num_chains=2 num_samples=1 {words}") == 0
    assert (options[0].parallel_chains, options[0].threads_per_chain) == expected


def test_unused_arguments_are_reported(capsys):
    assert run_model("sample num_samples=5 adapt gamma=0.1 output sig_figs=3") == 0
    assert "have no effect: gamma" in capsys.readouterr().out
    config = read_header(Path("output.csv")).config
    assert config["stanlite_unused_arguments"] == "gamma"
    assert "gamma" not in config
    assert all(float(f"{x:.3g}") == x for x in read_table()["theta"])


def test_warnings_are_printed_and_stored(capsys):
    assert run_model("sample num_samples=3", 'generated quantities { real x; reject("no value"); }') == 0
    output = capsys.readouterr().out
    assert output.index("Exception: Generated quantities failed") < output.index("[100%]")
    assert run_tool("diagnose", ["output.csv"]) == 0
    assert "no value" in capsys.readouterr().out


def test_model_without_parameters_has_the_columns_of_nuts():
    words = "sample num_samples=3 save_warmup=1 adapt save_metric=1 output save_cmdstan_config=1"
    assert run_model(words, "generated quantities { int answer = 42; }") == 0
    fit = cmdstanpy.CmdStanMCMC.from_files(["output.csv"], "output_config.json", ["output_metric.json"])
    assert np.isnan(fit.step_size).all()
    assert fit.draws(inc_warmup=True).tolist() == [[[0] * 7 + [42]]] * 3


def test_static_engine_has_a_fixed_integration_time():
    sampler = "algorithm=hmc stepsize=0.125 engine=static int_time=1"
    assert run_model(f"sample num_warmup=0 num_samples=5 {sampler} adapt engaged=0") == 0
    assert read_table()["int_time__"].tolist() == [1] * 5


def test_progress_lines_never_repeat(capsys):
    printer = IterationPrinter([3], 25, 30, 20)
    for count in (22, 3, 55, 55):  # warm-up may restart
        printer.print_until([count])
    assert capsys.readouterr().out.splitlines() == [
        "Iteration:  1 / 55 [  1%]  (Warmup)",
        "Iteration: 20 / 55 [ 36%]  (Warmup)",
        "Iteration: 26 / 55 [ 47%]  (Sampling)",
        "Iteration: 45 / 55 [ 81%]  (Sampling)",
        "Iteration: 55 / 55 [100%]  (Sampling)",
    ]


def test_generate_quantities_reads_warmup_rows():
    assert run_model("sample num_warmup=7 num_samples=3 save_warmup=1 output file=fit.csv") == 0
    assert run_model("generate_quantities fitted_params=fit.csv") == 0
    np.testing.assert_allclose(read_table()["odds"], read_table("fit.csv")["odds"])
    assert len(read_table()["odds"]) == 10


def test_pathfinder_without_resampling_keeps_every_draw():
    assert run_model("pathfinder num_paths=2 num_draws=30 psis_resample=0 random seed=1") == 0
    table = read_table()
    assert table["path__"].tolist() == [1] * 30 + [2] * 30
    assert len(set(table["theta"])) == 60


def test_optimize_reports_that_it_did_not_converge(capsys):
    assert run_model("optimize random seed=1", "parameters { real x; } model { target += -exp(x); }") == 1
    assert "Optimization terminated with error" in capsys.readouterr().out
    assert read_table()["converged__"] == -1


def test_log_prob_at_unconstrained_points():
    Path("points.json").write_text('{"params_r": [[0, 0, 0], [0, 1, 0.9]]}')
    assert run_model("log_prob unconstrained_params=points.json") == 0
    np.testing.assert_allclose(read_table()["lp__"], 12 * np.log(0.5) - np.array([0, 0.5]))


def test_diagnose_fails_beyond_the_error_threshold():
    assert run_model("diagnose test=gradient epsilon=1 random seed=1") == 1
