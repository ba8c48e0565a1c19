"""The public classes match the reference page, and pickles of an earlier release load."""

import inspect
import pickle
import re
import runpy
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from posteriors import assert_moments

import stanlite
from stanlite import CallableModel, Fit, Model, SamplingError, StanliteError
from stanlite.methods.options import LaplaceOptions, OptimizeOptions, PathfinderOptions, VariationalOptions
from stanlite.methods.sample_options import SampleOptions
from stanlite.utils.method_options import OptionField

DOCS = Path(__file__).parents[1] / "docs"
REFERENCE = (DOCS / "api.md").read_text(encoding="utf-8")
RECORDS = {
    "sample": SampleOptions,
    "optimize": OptimizeOptions,
    "laplace": LaplaceOptions,
    "variational": VariationalOptions,
    "pathfinder": PathfinderOptions,
}


def load_release_pickle(name):
    return pickle.loads((Path(__file__).parent / "release-0.4.0-pickles" / f"{name}.pickle").read_bytes())


def test_reference_is_current():
    page = runpy.run_path(str(DOCS / "write_api.py"))["render_page"]()
    assert page == REFERENCE, "run python docs/write_api.py"


def test_every_public_name_is_in_the_reference():
    names = [*stanlite.__all__, *(name for name in dir(Model) if not name.startswith("_"))]
    assert [name for name in names if not re.search(rf"[`.\n]{name}[`(\n]|## {name}\n", REFERENCE)] == []


@pytest.mark.parametrize("method", RECORDS)
def test_signature_and_help_list_every_field(method):
    function, record_type = getattr(Model, method), RECORDS[method]
    fields = dict(inspect.getmembers_static(record_type, lambda member: isinstance(member, OptionField)))
    assert set(inspect.signature(function).parameters) == {"self", *fields}
    for name, field in fields.items():
        assert field.option.name == name and f"\n    {name}: " in function.__doc__


def test_options_are_validated_and_read_only():
    options = OptimizeOptions(algorithm=None, iter=np.int64(5))
    assert (options.algorithm, options.iter, type(options.seed)) == ("lbfgs", 5, int)
    assert (options.replace(iter=6).iter, options.iter) == (6, 5)
    with pytest.raises(AttributeError, match="read-only"):
        options.iter = 7
    with pytest.raises(SamplingError, match="iter must be an integer from 1"):
        OptimizeOptions(iter=0)
    with pytest.raises(SamplingError, match="requires output"):
        OptimizeOptions(format="csv")


def test_predict_from_a_callable_model_raises():
    model = CallableModel(1, lambda x: -(x @ x), gradient=lambda x: -2 * x)
    fit = model.sample(seed=1, chains=1, iter_warmup=10, iter_sampling=5)
    with pytest.raises(StanliteError, match="requires a Stan program"):
        fit.predict()


def test_model_pickled_by_the_release_loads():
    model = load_release_pickle("model")
    assert type(model) is Model
    assert model.log_density([0.0]) == -10.5
    assert model.optimize(seed=1)["mu"] == pytest.approx(0.75)


def test_fit_pickled_by_the_release_predicts_and_extends():
    fit = load_release_pickle("fit")
    draws = fit.draws("mu")
    assert type(fit) is Fit and draws.shape == (2, 20)
    assert_allclose(fit.log_likelihood()["y"][..., 1], -((4 - draws) ** 2 + np.log(2 * np.pi)) / 2)
    assert type(fit.predict(seed=1)) is Fit
    fit.save("run")
    extended = stanlite.resume("run", iter_sampling=2000)
    assert_array_equal(extended.draws("mu")[:, :20], draws)
    assert_moments(extended, "mu", 0.75, 0.5)


def test_summary_pickled_by_the_release_loads():
    summary, expected = load_release_pickle("summary"), load_release_pickle("fit").summary()
    assert summary["mu"] == pytest.approx(expected["mu"])
    assert summary.to_text() == expected.to_text()
