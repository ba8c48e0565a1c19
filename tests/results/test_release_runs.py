"""Runs stored by release 0.4.0 load completely and can be extended."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal
from scipy import stats

import stanlite
from stanlite import RunError

RELEASE_DIRECTORY = Path(__file__).with_name("release-0.4.0")
EXPECTED = json.loads((RELEASE_DIRECTORY / "expected.json").read_text())
CONTINUATIONS = json.loads((RELEASE_DIRECTORY / "continuations.json").read_text())
HAMILTONIAN_RUNS = ("nuts", "saved-warmup", "interrupted", "inv-metric", "hmc", "rmhmc")


def copy_run(name):
    return Path(shutil.copytree(RELEASE_DIRECTORY / name, name))


def compute_posterior_moments():
    """The mean and standard deviation of mu and tau, by quadrature with theta integrated out."""
    mu, tau = np.meshgrid(np.linspace(-10, 10, 201), np.linspace(0.01, 12, 600))
    weights = stats.norm.pdf(mu, 0, 2) * stats.lognorm.pdf(tau, 0.5)
    weights *= np.prod([stats.norm.pdf(y, mu, np.hypot(tau, 3)) for y in (1, 4, -2)], axis=0)
    moments = {}
    for name, values in {"mu": mu, "tau": tau}.items():
        mean = np.average(values, weights=weights)
        moments[name] = mean, np.average((values - mean) ** 2, weights=weights) ** 0.5
    return moments


@pytest.mark.parametrize("name", EXPECTED)
def test_run_loads_completely(name):
    fit, expected = stanlite.load(RELEASE_DIRECTORY / name), EXPECTED[name]
    assert ([fit.chains, fit.num_draws], fit.rescaled) == (expected["shape"], expected["rescaled"])
    sums = {f"{group}/{key}": x.sum() for group, arrays in fit.groups.items() for key, x in arrays.items()}
    assert sums == pytest.approx(expected["sums"], rel=1e-12)
    assert_equal(fit.recipe.data["y"], [1, 4, -2])


@pytest.mark.parametrize("name", [name for name in CONTINUATIONS if name != "fixed-param"])
def test_extension_samples_the_posterior(name):
    old = stanlite.load(RELEASE_DIRECTORY / name)
    stanlite.resume(copy_run(name), iter_sampling=6000 if name in HAMILTONIAN_RUNS else 60_000)
    fit = stanlite.load(name)
    assert fit.chains == 2 and "checksums" in json.loads(Path(name, "run.json").read_text())
    for variable, rows in old.groups["draws"].items():
        assert_equal(fit.groups["draws"][variable][: old.chains, : rows.shape[1]], rows)
    summary = fit.summary(["mu", "tau"])
    for variable, (mean, sd) in compute_posterior_moments().items():
        assert abs(summary[variable]["mean"] - mean) < min(5 * summary[variable]["mcse"], 0.2 * sd)
        assert summary[variable]["sd"] == pytest.approx(sd, rel=0.15)


@pytest.mark.parametrize("name", CONTINUATIONS)
def test_migrated_checkpoint_continues_as_in_the_release(name):
    """The expected draws change only if a kernel does. They are few, so rounding errors do not grow."""
    expected = CONTINUATIONS[name]
    fit = stanlite.resume(copy_run(name), iter_sampling=expected["iter_sampling"])
    assert fit.draws("tau")[0, -5:] == pytest.approx(expected["tau"], rel=1e-6)


def test_fixed_param_extension_keeps_the_parameters():
    fit = stanlite.resume(copy_run("fixed-param"), iter_sampling=2000)
    assert fit["total"] == pytest.approx(np.full(4000, 6))
    assert fit["count"].mean() == pytest.approx(3, abs=0.15)


def test_saved_copy_can_be_extended():
    stanlite.load(RELEASE_DIRECTORY / "nuts").save("copy")
    expected = stanlite.resume(copy_run("nuts"), iter_sampling=30)
    assert_equal(stanlite.resume("copy", iter_sampling=30).groups, expected.groups)


@pytest.mark.parametrize("name", ["nuts", "interrupted", "mh"])
@pytest.mark.parametrize(
    "pattern",
    ["draws/*-mu", "draws/*-tau", "draws/*-theta", "stats/*-lp", "stats/*-step_size", "*/*-position"],
)
def test_zeroed_rows_are_detected_without_checksums(name, pattern):
    (path,) = copy_run(name).glob(f"{pattern}.npy")
    array = np.load(path)
    array[0, 7:] = 0
    np.save(path, array)
    for open_run in (stanlite.load, lambda directory: stanlite.resume(directory, iter_sampling=40)):
        with pytest.raises(RunError, match=r"damaged: .* has lost row 8 of chain 1"):
            open_run(name)


def test_true_zeros_are_accepted_without_checksums():
    code = """parameters { real x; sum_to_zero_vector[1] z; }
    transformed parameters { real t = fmax(x - 9, 0); }
    model { x ~ std_normal(); } generated quantities { real g = 0; }"""
    fit = stanlite.Model.from_string(code).sample(seed=1, iter_sampling=10, output="run")
    manifest = json.loads(Path("run/run.json").read_text())
    del manifest["checksums"]
    Path("run/run.json").write_text(json.dumps(manifest))
    assert_equal(stanlite.load("run").groups, fit.groups)


def test_absent_info_field_takes_its_default():
    path = copy_run("nuts") / "run.json"
    manifest = json.loads(path.read_text())
    del manifest["transitions"], manifest["pareto_k"]
    path.write_text(json.dumps(manifest))
    fit = stanlite.load("nuts")
    assert (fit.transitions, fit.pareto_k) == (1, None)


def test_resume_replaces_a_truncated_csv_export():
    path = copy_run("nuts") / "run.json"
    path.write_text(path.read_text().replace('"format": "npy"', '"format": "csv"'))
    csv_paths = stanlite.load("nuts").save_csvfiles("nuts")
    Path(csv_paths[-1]).write_text("# truncated")
    fit = stanlite.resume("nuts")
    assert_equal(stanlite.load(csv_paths)["theta"], fit["theta"])


def test_unfinished_run_is_not_cut_below_its_draws():
    with pytest.raises(stanlite.SamplingError, match="at least 10"):
        stanlite.resume(copy_run("interrupted"), iter_sampling=9)
    assert stanlite.resume("interrupted", iter_sampling=12).draws("mu").shape == (2, 12)


@pytest.mark.parametrize("name", ["new-effect", "changed-effect"])
def test_extension_is_right_when_more_priors_are_recognized(name):
    """The expected means are by quadrature over s and t, with a and b integrated out."""
    s, t = np.meshgrid(*[np.linspace(0.01, 10, 400)] * 2)
    if name == "new-effect":
        moments = [(0, s**2 + t**2 + 9)] * 4
    else:
        moments = [(0, s**2 + 10)] * 2 + [(1, t**2 + 10)] * 2
    weights = stats.lognorm.pdf(s, 0.5) * stats.lognorm.pdf(t, 0.5)
    for y, (mean, variance) in zip([1, 2, -1, 0], moments):
        weights *= stats.norm.pdf(y, mean, variance**0.5)
    summary = stanlite.resume(copy_run(name), iter_sampling=8000).summary(["s", "t"])
    for variable, values in {"s": s, "t": t}.items():
        row = summary[variable]
        assert row["ess_bulk"] > 200
        assert abs(row["mean"] - np.average(values, weights=weights)) < 4 * row["mcse"]
