"""Named checkpoints: their keys, defaults, errors, and exact continuation under every algorithm."""

import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_equal
from posteriors import get_classic_model
from warmup_helpers import create_run

from stanlite import RunError

KEYWORDS = {"seed": 1, "chains": 1, "iter_warmup": 200, "iter_sampling": 10}
STORED_KEYS = """rows state iteration transitions step_size target_acceptance step_size_reversals
    step_size_too_small window_draw_count next_metric_fit next_transform_fit work_since_metric_fit
    metric_scale metric_directions metric_eigenvalue_offsets position gradient force log_density
    transform_parameters transform_outputs previous_momentum"""


def take_snapshot(**keywords):
    """Return a chain's snapshot after 10 draws, and its next 20 rows."""
    run = create_run(get_classic_model("schools-hierarchical"), **KEYWORDS | keywords)
    run.finish_sampling()
    snapshot = {key: array.copy() for key, array in run.jobs[0].take_snapshot().items()}
    return snapshot, run.jobs[0].produce_rows(20)


def continue_from(snapshot, **keywords):
    job = create_run(get_classic_model("schools-hierarchical"), **KEYWORDS | keywords).jobs[0]
    job.restore_snapshot(snapshot)
    return job.produce_rows(20)


def test_stored_keys_are_kept():
    assert set(STORED_KEYS.split()) <= set(take_snapshot()[0])


@pytest.mark.parametrize("algorithm", ["nuts", "hmc", "rmhmc", "mh", "mala", "smmala", "mmala"])
def test_continuation_is_exact_in_any_key_order(algorithm):
    snapshot, expected = take_snapshot(algorithm=algorithm)
    reordered = dict(reversed(snapshot.items())) | {"entry_of_a_later_release": np.ones(3)}
    assert_equal(continue_from(reordered, algorithm=algorithm), expected)


@pytest.mark.parametrize(
    "keywords",
    [{}, {"algorithm": "rmhmc"}, {"algorithm": "mh", "coordinatewise": True, "width_correction": 0.5}],
    ids=str,
)
def test_continuation_is_exact_during_warmup(keywords):
    """An executor restores a checkpoint at each stage, here partway through monitoring windows."""
    model = get_classic_model("schools-hierarchical")
    keywords = KEYWORDS | {"iter_warmup": 300, "save_warmup": True} | keywords
    with ThreadPoolExecutor(1) as executor:
        assert_equal(model.sample(executor=executor, **keywords).groups, model.sample(**keywords).groups)


def test_absent_optional_entries_take_defaults():
    snapshot, expected = take_snapshot()
    state = json.loads(snapshot["state"].item())
    del (
        state["warmup_events"],
        state["failure_count"],
        snapshot["next_metric_fit"],
        snapshot["target_acceptance"],
    )
    assert_equal(continue_from(snapshot | {"state": np.array(json.dumps(state))}), expected)


@pytest.mark.parametrize("key", ["position", "step_size", "iteration", "metric_scale"])
def test_absent_required_entry_is_refused(key):
    snapshot, _ = take_snapshot()
    del snapshot[key]
    with pytest.raises(RunError, match=f"chain 1 .* lacks {key}"):
        continue_from(snapshot)


def test_wrong_shape_is_refused():
    with pytest.raises(RunError, match=r"position has shape \(1,\)"):
        continue_from(take_snapshot()[0] | {"position": np.zeros(1)})


def test_later_format_is_refused():
    with pytest.raises(RunError, match="format is 3"):
        continue_from(take_snapshot()[0] | {"state": np.array('{"format": 3}')})
