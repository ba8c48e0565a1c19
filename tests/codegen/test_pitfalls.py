"""Regression programs for errors that users of Stan and its peers have reported, with expected results."""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose

from stanlite import Model, StanliteError
from stanlite.backends.engine import ENGINES

CASES = sorted((Path(__file__).parent / "pitfalls").iterdir())


@pytest.mark.parametrize("engine", ENGINES)
@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
def test_pitfall_case_matches_expected_result(case, engine):
    expected = json.loads((case / "expect.json").read_text())

    def build_model():
        return Model(case / "model.stan", case / "data.json", engine=engine)

    if expected["kind"] == "error":
        with pytest.raises(StanliteError) as caught:
            model = build_model()
            model.log_density(np.zeros(model.dimension))
        message = str(caught.value).replace(str(case), "")
        assert [word for word in expected["mentions"] if word not in message] == []
    elif expected["kind"] == "values":
        values = build_model().constrain([], generated=True, seed=1)
        for name, value in expected["values"].items():
            assert np.shape(values[name]) == np.shape(value), name
            assert_allclose(values[name], value, rtol=1e-12, err_msg=name)
    else:
        model = build_model()
        for point in expected["points"]:
            log_density, gradient = model.log_density_gradient(point["x"])
            assert log_density == pytest.approx(point["log_density"], rel=1e-10)
            assert_allclose(gradient, point["gradient"], rtol=1e-9, atol=1e-10)
