"""Whitening must not hide a mode, fail a run, or apply stored coordinates to another posterior."""

import numpy as np
import pytest

import stanlite
from stanlite import Model
from stanlite.errors import RunError
from stanlite.evaluation.bound_model import BoundModel
from stanlite.evaluation.fields import views
from stanlite.mcmc.adaptation.options import AdaptationOptions, FieldOptions, ModeOptions
from stanlite.methods.sampling import Run

LENGTH = 60
TIMES = np.arange(1.0, LENGTH + 1)
WALK, NOISE = np.random.default_rng(0).standard_normal((2, LENGTH))
WALK = 0.1 * WALK.cumsum()
OPTIONS = {"seed": 1, "iter_sampling": 200, "transitions": 1}
FORCED = AdaptationOptions(fields=FieldOptions(fixed_cost=0, budget_fraction=100, min_early_gain=1e-3))


@pytest.fixture(autouse=True)
def force_trial(monkeypatch):
    monkeypatch.setattr(Run.__init__, "__defaults__", (FORCED,))


def create_model(parameters, statements, y, w=TIMES):
    text = f"""
        data {{ int T; vector[T] y; vector[T] w; }}
        parameters {{ {parameters} real<lower=0> s; vector[T] x; }}
        model {{ s ~ lognormal(-2, 0.3); x[1] ~ normal(0, 3); x[2:] ~ normal(x[:T - 1], s); {statements} }}"""
    return Model.from_string(text, {"y": y, "w": w})


@pytest.mark.parametrize("seed", [1, 2])
def test_squared_field_keeps_the_coordinates_in_which_chains_disagree(seed, monkeypatch):
    monkeypatch.setattr(Run.__init__, "__defaults__", (FORCED._replace(modes=ModeOptions(enabled=False)),))
    model = create_model("", "y ~ normal(square(x), 1);", (WALK + 3) ** 2 + NOISE)
    inits = [{"s": 0.1, "x": sign * (WALK + 3)} for sign in (1, -1, 1, -1)]
    fit = model.sample(**OPTIONS | {"seed": seed}, inits=inits)
    assert fit.whitening is None and (fit["x"] > 0).mean() == 0.5


@pytest.mark.parametrize("chain_count", [1, 4])
def test_both_signs_of_a_loading_are_sampled(chain_count):
    model = create_model("real a;", "a ~ normal(0, 2); y ~ normal(a * x, 0.3);", 4 * WALK + 0.3 * NOISE)
    fit = model.sample(**OPTIONS, chains=chain_count)
    assert (fit["a"] > 0).mean() == pytest.approx(0.5, abs=0.15)
    assert bool(fit.whitening) == (chain_count == 4)
    assert [mode["share"] for mode in fit.modes] == pytest.approx([0.5, 0.5], abs=0.15)


@pytest.mark.parametrize("seed", [1, 3])
def test_unknown_frequency_is_found(seed):
    model = create_model(
        "real<lower=0, upper=3> frequency; real<lower=0> sigma;",
        "sigma ~ lognormal(0, 1); y ~ normal(x + sin(frequency * w), sigma);",
        WALK + np.sin(2.2 * TIMES) + 0.3 * NOISE,
    )
    assert model.sample(**OPTIONS | {"seed": seed})["frequency"] == pytest.approx(2.2, abs=0.03)


def test_fatal_error_outside_the_posterior_ends_only_the_trial():
    statements = 'if (abs(x[1] + 9) < 1) fatal_error("mirror image"); y ~ normal(x, 0.1);'
    model = create_model("", statements, 9 + WALK + 0.1 * NOISE)
    fit = model.sample(**OPTIONS, inits={"s": 0.1, "x": 9 + WALK})
    assert fit.whitening is None and "failed_trial" in {event.reason for event in fit.warmup_events}
    assert np.corrcoef(fit["x"].mean(axis=0), WALK)[0, 1] > 0.95


def test_chains_start_where_the_program_does_not_reject():
    """The bound excludes about a third of the normal approximation."""
    model = create_model("", 'if (x[30] > w[1]) reject("high"); y ~ normal(x, 1);', 0 * NOISE, TIMES * 0.12)
    fit = model.sample(**OPTIONS, chains=6, inits=0)
    assert fit.whitening and fit["x"][:, 29].max() < 0.12


def test_view_that_fails_to_compile_gives_way_to_the_model(monkeypatch):
    def raise_memory_error(*arguments):
        raise MemoryError

    monkeypatch.setattr(views, "CutCoordinates", raise_memory_error)
    (view,) = create_model("", "sum(x) ~ normal(0, 1);", NOISE)._bound.get_field_views()
    assert isinstance(view, views.IdentityView)


@pytest.fixture
def weighted_model():
    statements = "target += normal_lpdf(dot_product(w, x) | 0, 3); y ~ normal(x, 0.3);"
    return create_model("", statements, WALK + 0.3 * NOISE, np.ones(LENGTH))


@pytest.mark.parametrize("weights", [np.ones(LENGTH), TIMES])
def test_restart_on_other_data_samples_their_posterior(weighted_model, weights):
    source = weighted_model.sample(**OPTIONS, chains=2)
    model = weighted_model.with_data({"y": WALK + 0.3 * NOISE + 0.02, "w": weights})
    tuning = {"step_size": source.step_size, "inv_metric": source.inv_metric, "iter_warmup": 0}
    fit = model.sample(**OPTIONS, chains=2, inits=source, **tuning)
    expected = [model.log_density(x) for x in fit.unconstrained_draws[0, :20]]
    assert source.rescaled == fit.rescaled == ["x"]
    assert fit.sample_stats["lp"][0, :20] == pytest.approx(expected, abs=1e-6)


def test_stored_run_needs_its_view_at_any_index(weighted_model, monkeypatch, tmp_path):
    assert weighted_model.sample(**OPTIONS, chains=1, output=tmp_path / "run").whitening
    expected = weighted_model.sample(**OPTIONS | {"iter_sampling": 210}, chains=1)
    (other_view,) = weighted_model.with_data({"y": NOISE, "w": TIMES})._bound.get_field_views()
    get_views = BoundModel.get_field_views
    monkeypatch.setattr(BoundModel, "get_field_views", lambda model: [other_view])
    with pytest.raises(RunError, match="lacks the coordinates"):
        stanlite.resume(tmp_path / "run", iter_sampling=210)
    monkeypatch.setattr(BoundModel, "get_field_views", lambda model: [other_view, *get_views(model)])
    extended = stanlite.resume(tmp_path / "run", iter_sampling=210)
    assert np.array_equal(extended["x"], expected["x"])


@pytest.mark.parametrize(("shape", "is_whitened"), [(1.0, True), (0.1, False)])
def test_noncentered_scale_keeps_a_tail_that_the_factor_cannot_resolve(shape, is_whitened):
    text = """
        data { int T; vector[T] y; real shape; }
        parameters { real<lower=0> s; real start; vector[T] z; }
        model { s ~ gamma(shape, 1); z ~ std_normal(); y ~ normal(start + s * cumulative_sum(z), 1); }"""
    fit = Model.from_string(text, {"y": NOISE, "shape": shape}).sample(**OPTIONS | {"iter_sampling": 1000})
    assert bool(fit.whitening) == is_whitened
    # The marginal of log(s) by quadrature, with `start` integrated out under its flat prior.
    logs = np.linspace(-200, 1, 4000)
    eigenvalues, vectors = np.linalg.eigh(np.minimum.outer(TIMES, TIMES))
    weights, y, ones = 1 / (1 + np.outer(np.exp(2 * logs), eigenvalues)), NOISE @ vectors, vectors.sum(axis=0)
    precision = weights @ ones**2
    squares = weights @ y**2 - (weights @ (ones * y)) ** 2 / precision
    log_density = (
        0.5 * (np.log(weights).sum(axis=1) - np.log(precision) - squares) + shape * logs - np.exp(logs)
    )
    cdf = np.exp(log_density - log_density.max()).cumsum()
    ranks = np.interp(np.log(fit["s"]), logs, cdf / cdf[-1])
    assert (ranks < 0.1).mean() == pytest.approx(0.1, abs=0.04)


def test_conclusive_trial_replaces_the_search_for_modes():
    fit = create_model("", "y ~ normal(x, 0.3);", WALK + 0.3 * NOISE).sample(**OPTIONS)
    assert fit.whitening in ("constant", "interpolated")
    assert "search_modes" not in {event.action for event in fit.warmup_events}
