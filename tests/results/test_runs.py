"""Stored runs: they survive interruption, and other tools read them."""

import json
import pickle
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal
from posteriors import MODELS, get_classic_model

import stanlite
from stanlite import Model, RunError
from stanlite.methods import sampling

PROGRAM = """
data { int J; vector[J] y; tuple(real, complex) names; }
parameters { real mu; real<lower=0> tau; vector[J] Y; }
model { tau ~ normal(0, names.1); Y ~ normal(mu, tau); y ~ normal(Y, 1); }
generated quantities { array[2] tuple(int, vector[2]) t = {(poisson_rng(3), Y[:2]), (1, Y[2:])};
    complex_vector[3] z = Y * names.2; matrix[2, 3] m = [Y', -Y']; if (mu > 4) reject("high"); }
"""
DATA = {"y": [1.0, 3, 2], "names": (2.0, 1 + 2j)}


@pytest.fixture(scope="module")
def model():
    return Model.from_string(PROGRAM, DATA)


def assert_same(fit, expected):
    assert_equal(fit.groups, expected.groups)
    assert (fit.warnings, fit.rescaled) == (expected.warnings, expected.rescaled)


def test_load_restores_the_entire_run(model):
    options = {"seed": 1, "iter_sampling": 200, "save_warmup": True, "thin": 3}
    expected = model.sample(**options)
    assert np.isnan(expected["t.1"]).any()
    expected.save("saved")
    assert_same(model.sample(output="streamed", **options), expected)
    for fit in (stanlite.load("saved"), stanlite.load("streamed"), pickle.loads(pickle.dumps(expected))):
        assert_same(fit, expected)
        assert_equal((fit.inv_metric, fit.log_likelihood()), (expected.inv_metric, expected.log_likelihood()))
    with pytest.raises(RunError, match="never overwrites"):
        model.sample(output="saved")


@pytest.mark.parametrize("algorithm", ["nuts", "mh", "rmhmc", "fixed_param"])
def test_extended_run_equals_a_longer_one(model, algorithm):
    options = {
        "algorithm": algorithm,
        "seed": 2,
        "chains": 2,
        "iter_warmup": 100,
        "thin": 2,
        "inits": {"tau": 1},
    }
    model.sample(iter_sampling=21, **options).save("run")
    assert_same(stanlite.resume("run", iter_sampling=50), model.sample(iter_sampling=50, **options))
    assert stanlite.load("run").num_draws == 25


@pytest.mark.parametrize("writes", [0, 1, 3, 9, 30])
def test_full_disk_loses_no_draws(model, writes, monkeypatch):
    options = {"seed": 3, "iter_warmup": 100, "iter_sampling": 400, "save_warmup": True}
    expected, remaining, write = model.sample(**options), [writes], np.savez

    def write_until_full(file, *arrays, **keywords):
        remaining[0] -= Path(file.name).name.startswith("chain")
        if remaining[0] < 0:
            file.write(b"PK")
            raise OSError(28, "No space left on device")
        return write(file, *arrays, **keywords)

    with monkeypatch.context() as patch, pytest.raises(RunError, match=r"No space left.*\n.*resume"):
        patch.setattr(sampling, "_BLOCK_ELEMENTS", 1500)
        patch.setattr(np, "savez", write_until_full)
        model.sample(output="run", parallel_chains=1, **options)
    so_far = stanlite.load("run")
    assert "resume" in so_far.warnings[0]
    assert (so_far.num_draws > 0) == (writes > 4)
    if so_far.num_draws:
        assert_equal(so_far.draws("Y"), expected.draws("Y")[: so_far.chains, : so_far.num_draws])
    assert_same(stanlite.resume("run"), expected)


@pytest.mark.skipif(sys.platform == "win32", reason="sends signals")
@pytest.mark.parametrize(
    ("moment", "sent"), [("run.json", "SIGKILL"), ("chain-1.npz", "SIGKILL"), ("chain-2.npz", "SIGINT")]
)
def test_killed_run_resumes_to_the_same_draws(moment, sent):
    files = [MODELS / "schools-hierarchical" / name for name in ("model.stan", "data.json")]
    options = {"seed": 4, "chains": 2, "iter_warmup": 50_000, "iter_sampling": 600_000, "thin": 100}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    with subprocess.Popen(
        [sys.executable, "-m", "stanlite", "sample", *files, "--output=run", "--parallel-chains=1", *flags],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        while not Path("run", moment).exists() and process.poll() is None:
            time.sleep(0.002)
        process.send_signal(getattr(signal, sent))
        assert (b"stanlite resume run" in process.communicate()[1]) == (sent == "SIGINT")
    assert stanlite.load("run").num_draws < 6000
    assert_same(stanlite.resume("run"), get_classic_model("schools-hierarchical").sample(**options))


def test_variables_option_selects_stored_draws(model):
    fit = model.sample(seed=5, variables=["tau", "t"], output="run")
    assert list(fit) == list(stanlite.load("run")) == ["tau", "t.1", "t.2"]
    assert_equal(fit["tau"], model.sample(seed=5)["tau"])
    with pytest.raises(KeyError, match="no variable 'sigma'"):
        model.sample(variables="sigma")


def test_damage_is_reported_and_nothing_is_unpickled(model):
    model.sample(seed=6, iter_sampling=5, output="run")
    described = json.loads(Path("run/run.json").read_text())
    np.save("run/draws/1-mu.npy", np.array([print], object), allow_pickle=True)
    with pytest.raises(RunError, match="damaged"):
        stanlite.load("run")
    Path("run/run.json").write_text(json.dumps(described | {"format": 99}))
    with pytest.raises(RunError, match="update the stanlite checkout"):
        stanlite.load("run")


@pytest.mark.parametrize("algorithm", ["nuts", "rmhmc", "fixed_param"])
def test_executor_reproduces_the_local_draws(model, algorithm):
    options = {
        "algorithm": algorithm,
        "seed": 10,
        "chains": 2,
        "iter_warmup": 300,
        "iter_sampling": 30,
        "save_warmup": True,
    }
    with ThreadPoolExecutor(2) as executor:
        assert_same(model.sample(executor=executor, **options), model.sample(**options))


@pytest.mark.parametrize("damage", ["lost", "emptied", "shortened"])
def test_damaged_run_is_not_extended(model, damage):
    model.sample(iter_sampling=20, output="run")
    path, before = next(Path("run/draws").iterdir()), Path("run/run.json").read_text()
    {
        "lost": path.unlink,
        "emptied": lambda: path.write_bytes(b""),
        "shortened": lambda: np.save(path, np.load(path)[:, :10]),
    }[damage]()
    for attempt in (lambda: stanlite.resume("run", iter_sampling=30), lambda: stanlite.load("run")):
        with pytest.raises(RunError, match=r"damaged|cannot open"):
            attempt()
    assert Path("run/run.json").read_text() == before
