"""Executors give the draws of a local run, and each worker receives and builds the model once."""

import multiprocessing
import pickle
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_equal

import stanlite
from stanlite import Model
from stanlite.evaluation.bound_model import BoundModel
from stanlite.methods import many, remote, sampling

PROGRAM = """data { int N; vector[N] y; } parameters { real mu; real<lower=0> sigma; }
model { y ~ normal(mu, sigma); }"""
DATA = {"y": np.random.default_rng(1).normal(size=50_000)}
RANDOM_PROGRAM = """data { real y; } transformed data { real center = normal_rng(0, 10); }
parameters { real m; } model { m ~ normal(center, 1); y ~ normal(m - center, 1); }
generated quantities { real copy = center; }"""


class PicklingExecutor(ThreadPoolExecutor):
    """One worker, which gets a pickled copy of each task."""

    def __init__(self, on_submit=lambda: None):
        super().__init__(1)
        self.task_sizes, self.on_submit = [], on_submit

    def submit(self, task):
        self.on_submit()
        content = pickle.dumps(task)
        self.task_sizes.append(len(content))
        return super().submit(lambda: pickle.loads(content)())


@pytest.fixture(scope="module")
def model():
    return Model.from_string(PROGRAM, DATA)


def test_worker_receives_and_builds_the_model_once(model, monkeypatch):
    options, initialize, builds = {"seed": 1, "inits": {"mu": 0.1}}, BoundModel.__init__, []
    monkeypatch.setattr(
        BoundModel, "__init__", lambda *args, **kwargs: builds.append(1) or initialize(*args, **kwargs)
    )
    with PicklingExecutor() as executor:
        assert_equal(model.sample(executor=executor, **options).groups, model.sample(**options).groups)
    assert len(executor.task_sizes) > 4
    assert (sum(size > DATA["y"].nbytes for size in executor.task_sizes), len(builds)) == (1, 1)


def test_worker_that_lost_the_model_gets_it_again(model):
    options = {"seed": 2, "chains": 1, "iter_warmup": 100, "iter_sampling": 10}
    with PicklingExecutor(remote._cached_runs.clear) as executor:
        assert_equal(model.sample(executor=executor, **options).groups, model.sample(**options).groups)


def test_latency_does_not_shrink_tasks(model, monkeypatch):
    monkeypatch.setattr(sampling, "_BLOCK_SECONDS", 1e-9)
    task_counts = []
    for length in (0, 200):
        with PicklingExecutor(lambda: time.sleep(0.1)) as executor:
            model.sample(seed=3, chains=1, iter_warmup=100, iter_sampling=length, executor=executor)
        task_counts.append(len(executor.task_sizes))
    assert task_counts[1] - task_counts[0] < 10


def test_process_pool_runs_a_step_ladder(model):
    ladder = stanlite.step_ladder(np.geomspace(1, 0.01, 10))
    options = {"seed": 4, "chains": 3, "algorithm": "mala", "step_size": ladder, "iter_warmup": 400}
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        assert_equal(model.sample(executor=executor, **options).groups, model.sample(**options).groups)


def test_each_dataset_has_its_own_transformed_data():
    options = {"chains": 1, "iter_sampling": 5}
    fits = Model.from_string(RANDOM_PROGRAM, {"y": 0}).sample_many([{"y": 0}] * 3, seed=7, **options)
    assert len({fit["copy"][0] for fit in fits}) == 3
    for seed, fit in enumerate(fits, 7):
        expected = Model.from_string(RANDOM_PROGRAM, {"y": 0}, seed=seed).sample(seed=seed, **options)
        assert_equal(fit.groups, expected.groups)


def test_calibration_simulates_and_fits_with_the_same_transformed_data(monkeypatch):
    model, sample, seeds = Model.from_string(RANDOM_PROGRAM, {"y": 0}), many.sample, set()

    def record_seed(bound_model, options):
        seeds.add(bound_model.recipe.seed)
        return sample(bound_model, options)

    monkeypatch.setattr(many, "sample", record_seed)
    assert model.calibrate(100, seed=1).passed
    assert len(seeds) == 100


@pytest.mark.parametrize("has_executor", [False, True])
def test_generator_may_update_one_dataset(model, has_executor):
    def generate_datasets():
        data = {"y": np.array([-1.0, 0, 1] * 5)}
        for _ in range(3):
            yield data
            data["y"] += 50

    with ThreadPoolExecutor(1) if has_executor else nullcontext() as executor:
        fits = model.sample_many(generate_datasets(), executor=executor, seed=1, chains=1)
    assert [fit["mu"].mean() for fit in fits] == pytest.approx([0, 50, 100], abs=0.2)


def test_unusable_executor_is_rejected(model):
    stopped = ThreadPoolExecutor(1)
    stopped.shutdown()
    for executor, message in (
        (4, "submit method"),
        (ThreadPoolExecutor, "submit method"),
        (stopped, "shutdown"),
    ):
        with pytest.raises(stanlite.SamplingError, match=message):
            model.sample(executor=executor)
        with pytest.raises(stanlite.SamplingError, match=message):
            model.sample_many([DATA], executor=executor)


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_executor_draws_equal_local_draws_after_checkpoints_in_warmup(seed):
    directory = Path(__file__).parents[2] / "examples" / "rents"
    model = Model(directory / "model.stan", directory / "rents.csv")
    options = {"seed": seed, "chains": 3, "iter_sampling": 20}
    with ThreadPoolExecutor(1) as executor:
        remote_fit = model.sample(executor=executor, **options)
    assert np.array_equal(remote_fit.unconstrained_draws, model.sample(**options).unconstrained_draws)
