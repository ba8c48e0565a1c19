"""A real Dask cluster, of worker processes on this machine."""

import os
import re
import signal
import threading
import time

import numpy as np
import pytest
from cli_helpers import run_command
from distributed import Client, LocalCluster
from numpy.testing import assert_equal
from posteriors import MODELS, get_classic_model, read_classic_data

from stanlite.backends import native


def count_compilations():
    import llvmlite.binding as llvm

    native.compilations, parse_assembly = [], llvm.parse_assembly

    def record_density(assembly, *args):
        if re.search("^define .*@enter_bind", assembly, re.MULTILINE):  # only a density has this entry point
            native.compilations.append(assembly)
        return parse_assembly(assembly, *args)

    llvm.parse_assembly = record_density
    os.environ["STANLITE_MODEL_CACHE"] = os.path.abspath(f"cache-{os.getpid()}")


@pytest.mark.skipif(os.name == "nt", reason="sends SIGKILL")
def test_cluster_returns_every_fit_after_losing_a_worker():
    model, data = get_classic_model("schools-hierarchical"), read_classic_data("schools-hierarchical")
    datasets = [data | {"y": y} for y in np.random.default_rng(1).normal(8, 12, (1000, 8))]
    options = {"chains": 1, "iter_warmup": 100, "iter_sampling": 20}
    settings = {"n_workers": 2, "threads_per_worker": 1, "dashboard_address": None, "host": "127.0.0.1"}
    with LocalCluster(**settings) as cluster, Client(cluster) as client:
        client.run(count_compilations)
        killed_worker, live_worker = client.run(os.getpid).items()

        def kill_worker_during_run():
            while sum(map(len, client.has_what().values())) < 100:
                time.sleep(0.05)
            os.kill(killed_worker[1], signal.SIGKILL)

        kill_thread = threading.Thread(target=kill_worker_during_run, daemon=True)
        kill_thread.start()
        fits = model.sample_many(datasets, executor=client, seed=5, **options)
        assert not kill_thread.is_alive()
        assert client.run(lambda: len(native.compilations), workers=[live_worker[0]]) == {live_worker[0]: 1}
        assert_equal(model.sample(executor=client, seed=2).groups, model.sample(seed=2).groups)
        files = [MODELS / "schools-hierarchical" / name for name in ("model.stan", "data.json")]
        remote = run_command("sample", *files, "--seed", 3, "--scheduler", cluster.scheduler_address)
    assert remote.stdout == run_command("sample", *files, "--seed", 3).stdout
    assert len(fits) == 1000
    for n in range(0, 1000, 37):
        assert_equal(fits[n].groups, model.with_data(datasets[n]).sample(seed=5 + n, **options).groups)
