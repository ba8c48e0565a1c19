"""Stan CSV files in the layouts that CmdStan and RStan write."""

from pathlib import Path

import numpy as np
import pytest

from stanlite import RunError, load

NUTS_COLUMNS = "lp__,accept_stat__,stepsize__,treedepth__,n_leapfrog__,divergent__,energy__"
ADAPTATION = "# Adaptation terminated\n# Step size = 0.5\n# Diagonal elements of inverse mass matrix:\n# 1\n"
TIMING = "# \n#  Elapsed Time: 0.1 seconds (Warm-up)\n"


def format_rows(values):
    return "".join(f"-1,0.9,0.5,2,3,0,1,{value}\n" for value in values)


def write_file(path, body, data_file="data.json", **config):
    comments = "".join(f"#   {key} = {value}\n" for key, value in config.items())
    Path(path).write_text(f"# stan_version_major = 2\n{comments}# data\n#   file = {data_file}\n{body}")
    return path


def write_chain(path, values=(1, 2, 3), **config):
    config = {"method": "sample (Default)", "num_samples": 3, "id": 1, "seed": 7} | config
    return write_file(path, f"{NUTS_COLUMNS},x\n{ADAPTATION}{format_rows(values)}{TIMING}", **config)


@pytest.mark.parametrize("adaptation", [ADAPTATION, ""])
@pytest.mark.parametrize(
    ("config", "warmup_count"),
    [
        ({"num_samples": 10, "num_warmup": 7, "save_warmup": "true"}, 3),
        ({"num_samples": 10, "num_warmup": 7, "save_warmup": 1}, 3),
        ({"num_samples": 10, "num_warmup": 7, "save_warmup": "false (Default)"}, 0),
        ({"iter": 17, "warmup": 7, "save_warmup": 1}, 3),
        ({"iter": 17, "warmup": 7, "save_warmup": 1}, 0),  # RStan with save_warmup=FALSE
    ],
)
def test_thinned_warmup_is_separated_from_draws(config, warmup_count, adaptation):
    body = f"{NUTS_COLUMNS},x\n{format_rows([50] * warmup_count)}{adaptation}{format_rows(range(4))}{TIMING}"
    fit = load(write_file("a.csv", body, thin=3, **config))
    assert (fit["x"].tolist(), fit.info.saved_warmup, fit.warnings) == ([0, 1, 2, 3], warmup_count, [])


def test_old_and_rstan_spellings_reach_the_diagnostics():
    body = "lp__,treedepth__,n_divergent__,x\n-1,5,1,0\n-1,4,0,1\n"
    statistics = load(write_file("a.csv", body, max_treedepth=5)).sample_stats
    assert statistics["diverging"].tolist() == statistics["reached_max_treedepth"].tolist() == [[True, False]]


@pytest.mark.parametrize("algorithm", ["fixed_param", "hmc"])
def test_fixed_param_has_no_warmup_rows(algorithm):
    body = "lp__,accept_stat__,x\n0,0,1\n0,0,2\n"
    path = write_file("a.csv", body, algorithm=algorithm, num_warmup=1000, save_warmup=1)
    assert load(path)["x"].tolist() == [1, 2]


@pytest.mark.parametrize("config", [{"method": "optimize"}, {"save_iterations": 1}])
@pytest.mark.parametrize(("code", "expected"), [(31, True), (40, False), (0, False)])
def test_optimum_is_the_last_row(config, code, expected):
    fit = load(write_file("a.csv", f"lp__,converged__,x\n-9,0,10\n-1,{code},2\n", **config))
    assert (fit["x"], fit.converged, not fit.warnings) == (2, expected, expected)


@pytest.mark.parametrize(
    ("config", "body", "method"),
    [
        ({"method": "variational"}, "lp__,log_p__,log_g__,x\n0,0,0,9\n0,-3,-1,1\n0,-4,-1,2\n", "variational"),
        ({"grad_samples": 1}, "lp__,log_p__,log_g__,x\n0,0,0,9\n0,-3,-1,1\n0,-4,-1,2\n", "variational"),
        ({"method": "laplace"}, "log_p__,log_q__,x\n-3,-1,1\n-4,-1,2\n", "laplace"),
        ({"method": "pathfinder"}, "lp_approx__,lp__,path__,x\n-1, -3, 1, 1\n-1, -4, 2, 2\n", "pathfinder"),
    ],
)
def test_approximations_give_their_draws_and_log_density(config, body, method):
    fit = load(write_file("a.csv", body, **config))
    assert (fit.info.method, fit["x"].tolist(), fit.sample_stats["lp"].tolist()) == (
        method,
        [1, 2],
        [[-3, -4]],
    )


@pytest.mark.parametrize("rows", ["50\n1\n2\n", "1\n2\n"])
def test_generated_quantities_exclude_the_warmup_of_their_input(rows):
    write_file("fit.csv", f"{NUTS_COLUMNS},x\n{format_rows([9])}{ADAPTATION}{format_rows([1, 2])}")
    path = write_file("gq.csv", f"y\n{rows}", method="generate_quantities", fitted_params="/moved/fit.csv")
    assert load(path)["y"].tolist() == [1, 2]


def test_intermediate_and_auxiliary_files_are_skipped():
    for chain_id in range(1, 12):
        write_chain(f"out_{chain_id}.csv", [chain_id] * 3, id=chain_id)
    write_file(
        "diagnostic.csv", f"{NUTS_COLUMNS},x,p_x,g_x\n{format_rows(['0,0,0'])}", diagnostic_file="d.csv"
    )
    Path("profile.csv").write_text("name,thread_id,total_time\nmodel,1,0.5\n")
    assert load(sorted(Path().glob("*.csv"))).chains == 11
    Path("data.csv").write_bytes("town,y\nMünster,1\n".encode("cp1252"))
    fit = load(".")
    assert (fit.draws("x")[:, 0].tolist(), fit.warnings) == (list(range(1, 12)), [])
    for path, message in [("diagnostic.csv", "diagnostic"), ("profile.csv", "profile"), ("data.csv", "lp__")]:
        with pytest.raises(RunError, match=message):
            load(path)


@pytest.mark.parametrize(
    ("method", "columns", "other_path", "other_method"),
    [("laplace", "log_p__", "mode.csv", "optimize"), ("pathfinder", "lp__", "out_path_1.csv", "pathfinder")],
)
def test_inputs_of_an_approximation_are_not_chains(method, columns, other_path, other_method):
    write_file("out.csv", f"{columns},x\n-1,1\n", method=method, mode="/moved/mode.csv")
    write_file(other_path, "lp__,x\n-1,9\n", method=other_method)
    assert load(".")["x"].tolist() == [1]


@pytest.mark.parametrize(
    ("path", "config"),
    [
        ("b_1.csv", {"seed": 8}),
        ("b_2.csv", {"seed": 8, "id": 2}),
        ("a_2.csv", {}),
        ("a_2.csv", {"id": 2, "data_file": "other.json"}),
        ("a_2.csv", {"id": 2, "model": "other"}),
    ],
)
def test_two_runs_are_not_merged_silently(path, config):
    paths = [write_chain("a_1.csv"), write_chain(path, **config)]
    with pytest.raises(RunError, match="more than one run"):
        load(".")
    assert "different runs" in load(paths).warnings[0]


@pytest.mark.parametrize("config", [{"seed": 8}, {"seed": 8, "id": 2}, {"id": 2}, {}])
def test_chains_of_one_run_are_merged(config):
    shared = {} if config else {"num_chains": 2}
    write_chain("a_1.csv", **shared)
    write_chain("a_2.csv", **shared, **config)
    assert (load(".").chains, load(".").warnings) == (2, [])


def test_truncation_at_any_byte_gives_a_prefix_and_a_warning():
    values = [1.25, 2.25e-11, 3.125]
    write_chain("a_1.csv", values)
    content = Path(write_chain("a_2.csv", values, id=2)).read_bytes()
    for size in range(content.index(b"3.125") + 6):
        Path("a_2.csv").write_bytes(content[:size])
        fit = load(".")
        assert fit.num_draws and (fit.draws("x") == values[: fit.num_draws]).all()
        assert "a_2.csv" in fit.warnings[0]


def test_bracketed_indices_and_windows_line_endings_are_read():
    Path("a.csv").write_bytes(b'\xef\xbb\xbf"lp__","m[1,1]","m[2,1]",z.real,z.imag\r\n0,1,2,3,inf\r\n')
    fit = load("a.csv")
    assert (fit["m"].tolist(), fit["z"].tolist()) == ([[[1], [2]]], [complex(3, np.inf)])


@pytest.mark.parametrize(
    ("body", "config", "message"),
    [
        ("lp__,x.2\n0,1\n", {}, "lacks some columns"),
        ("lp__,x,x\n0,1,2\n", {}, "duplicate"),
        ("lp__,x,.chain\n0,1,2\n", {}, "'.chain'"),
        ("lp__,x\n0,1,2\n", {}, "2 columns"),
        ("lp__,x\n0,1\n0,2", {"method": "optimize"}, "truncated"),
        ("lp__,g_x\n0,1\n", {"method": "log_prob"}, "no draws"),
        (f"{NUTS_COLUMNS},x\n{format_rows([1])}", {"num_warmup": 5, "save_warmup": 1}, "no draws"),
    ],
)
def test_invalid_files_are_refused(body, config, message):
    with pytest.raises(RunError, match=message):
        load(write_file("a.csv", body, **config))
