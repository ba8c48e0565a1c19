"""Initial values by element, with other variables' names, and rounded."""

import numpy as np
import pandas
import pytest

import stanlite
from stanlite import CallableModel, DataError, Model


@pytest.fixture(scope="module")
def model():
    return Model.from_string("""
        parameters { real level; vector<lower=level>[2] slope; matrix[2, 2] w; tuple(real, vector[2]) pair; }
        transformed parameters { vector[2] twice = 2 * slope; }
        generated quantities { real noise = normal_rng(0, 1); }
    """)


def get_initial_values(model, inits):
    fit = model.sample(algorithm="fixed_param", inits=inits, chains=1, iter_sampling=1, seed=1)
    return {name: fit[name][0].tolist() for name in fit}


@pytest.mark.parametrize(
    "inits",
    [
        {"slope[1]": 7, "slope[2]": 8, "w[1,2]": 3, "w[2, 1]": 4, "pair.1": 5, "pair.2[2]": 6},
        {"slope.1": 7, "slope.2": 8, "w.1.2": 3, "w.2.1": 4, "pair.1": 5, "pair.2.2": 6},
        {"slope": [7, 8], "w[1][2]": 3, "w[2]": [4, 0], "pair": (5, [0, 6])},
    ],
)
def test_elements_are_set_by_name(model, inits):
    initial_values = get_initial_values(model, inits | {"level": 1, "lp__": -3, "twice.1": 0, "noise": 2})
    assert initial_values["slope"] == pytest.approx([7, 8])
    assert (
        initial_values["w"][0][1],
        initial_values["w"][1][0],
        initial_values["pair.1"],
        initial_values["pair.2"][1],
    ) == (3, 4, 5, 6)


def test_omitted_element_is_random_within_its_bounds(model):
    first, second = get_initial_values(model, {"level": 50, "slope[2]": 80})["slope"]
    assert 50 < first < 50 + np.exp(2) and second == pytest.approx(80)


@pytest.mark.parametrize(
    ("inits", "message"),
    [
        ({"level": 1, "slpoe": [7, 8]}, "'slpoe', which is not a parameter"),
        ({"level": 1, "slpoe[1]": 7}, "slpoe"),
        ({"level": 1, "slope[a]": 7}, r"slope\[a\]"),
        ({"noise": 1}, "'noise', which is not a parameter"),
        ({"slope[3]": 7}, "out of range"),
        ({"slope[0]": 7}, "out of range"),
        ({"level[1]": 7}, "out of range"),
        ({"slope[1]": 7, "slope.1": 8}, "twice"),
        ({"slope[1]": 7, "slope": [7, 8]}, "both"),
        ({"slope[1]": [7, 8]}, "single number"),
    ],
    ids=str,
)
def test_unusable_names_are_rejected(model, inits, message):
    with pytest.raises(DataError, match=message):
        get_initial_values(model, inits)


def test_unknown_name_is_accepted_if_no_parameter_is_missing(model):
    inits = {"level": 1, "slope": [7, 8], "w": np.eye(2), "pair": (5, [0, 6]), "from_larger_model": 3}
    assert get_initial_values(model, inits)["slope"] == pytest.approx([7, 8])


def test_callable_model_takes_elements():
    assert get_initial_values(CallableModel(2, lambda x: -x @ x), {"x[1]": 7, "x.2": 8})["x"] == [7, 8]


def test_resumed_run_reads_its_stored_elements(model, tmp_path):
    model.sample(algorithm="fixed_param", inits={"w[1,2]": 3}, iter_sampling=1, output=tmp_path / "run")
    assert (stanlite.resume(tmp_path / "run", iter_sampling=2)["w"][:, 0, 1] == 3).all()


@pytest.mark.parametrize(
    "declaration",
    [
        "simplex[40]",
        "array[3] simplex[4]",
        "unit_vector[5]",
        "sum_to_zero_vector[6]",
        "sum_to_zero_matrix[3, 4]",
        "row_stochastic_matrix[3, 4]",
        "column_stochastic_matrix[3, 4]",
        "corr_matrix[3]",
        "array[2] cholesky_factor_corr[4]",
        "tuple(real, simplex[3])",
    ],
)
@pytest.mark.parametrize("number_format", [".6g", ".6f"])
def test_rounded_values_are_accepted_and_others_rejected(declaration, number_format):
    model = Model.from_string(f"parameters {{ {declaration} x; }}", engine="autograd")
    round_values = np.vectorize(lambda value: float(format(value, number_format)))
    points = np.random.default_rng(1).uniform(-1, 1, (5, model.dimension))
    draws = model._bound.compute_outputs(points, np.random.SFC64(0))[0]
    for row in range(len(points)):
        exact = {name: values[row] for name, values in draws.items()}
        point = model.unconstrain({name: round_values(values) for name, values in exact.items()})
        for name, values in model._bound.compute_outputs(point[None], np.random.SFC64(0))[0].items():
            assert values[0] == pytest.approx(exact[name], abs=1e-5)
        with pytest.raises(DataError):
            model.unconstrain({name: values + 0.001 * (values != 0) for name, values in exact.items()})


def test_file_with_one_object_per_chain_sets_each_chain(model, tmp_path):
    path = tmp_path / "inits.json"
    path.write_text('[{"level": 50}, {"level": -50}]')
    fit = model.sample(algorithm="fixed_param", inits=path, chains=2, iter_sampling=1)
    assert fit["level"].tolist() == [50, -50]
    with pytest.raises(DataError, match="has 2 sets of initial values, but 1 are expected"):
        get_initial_values(model, path)


def test_table_is_rejected(model, tmp_path):
    pandas.DataFrame({"level": [1.0, 2.0]}).to_parquet(path := tmp_path / "inits.parquet")
    with pytest.raises(DataError, match="is a table"):
        get_initial_values(model, path)


def test_elements_are_set_by_label():
    program = "data { int J; array[2] int<upper=J> g; } parameters { matrix[J, 2] theta; }"
    model = Model.from_string(program, {"g": ["Ohio", "Iowa"]})
    theta = get_initial_values(model, {"theta[Ohio,1]": 7, "theta[Iowa, 2]": 8})["theta"]
    assert (theta[1][0], theta[0][1]) == (7, 8)
    with pytest.raises(DataError, match="Utah"):
        get_initial_values(model, {"theta[Utah,1]": 7})
