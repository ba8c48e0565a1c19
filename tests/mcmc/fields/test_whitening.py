"""The whitened densities: their Jacobians, forces, exactness, failures and storage."""

import numpy as np
import pytest
from scipy import signal

from stanlite import Model
from stanlite.density.interface import evaluate_density, find_failure
from stanlite.errors import DomainError, EvaluationInterrupted
from stanlite.mcmc import fields
from stanlite.mcmc.fields import candidates
from stanlite.mcmc.fields.whitening import CONSTANT, INTERPOLATED, MOVING
from tests.mcmc.fields import field_views as views

VIEWS = {
    "level": views.create_local_level,
    "counts": views.create_constrained_counts,
    "bounded": views.create_bounded_level,
}
CASES = [(name, kind) for name in ("level", "counts") for kind in (CONSTANT, INTERPOLATED, MOVING)]


@pytest.fixture(scope="module")
def whitenings():
    """Every kind of whitening of each view, however poor."""
    result = {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(candidates, "measure_tail_error", lambda *_: candidates.NEGLIGIBLE_TAIL_ERROR)
        for name, create_view in VIEWS.items():
            view = create_view()
            for whitening in fields.create_whitenings(view, *views.fit_view(view), bounds=view.bounds):
                result[name, whitening.kind] = view, whitening
    return result


@pytest.fixture(params=[*CASES, ("bounded", MOVING)], ids=str)
def case(request, whitenings):
    return whitenings[request.param]


def draw_points(whitening, count):
    return np.random.default_rng(2).normal(size=(count, whitening.density.dimension))


def test_density_is_view_plus_log_jacobian(case):
    view, whitening = case
    points, evaluator = draw_points(whitening, 3), whitening.density.create_evaluator()
    for point, row, log_jacobian in zip(points, *whitening.to_view(points)):
        expected = view.density.function(row)[0] + log_jacobian
        assert evaluate_density(evaluator, point)[0] == pytest.approx(expected, abs=1e-10)
        assert view.constraints @ row == pytest.approx(0, abs=1e-10)


def test_log_jacobian_matches_dense_determinant(case):
    """With constraints, its integral over each point's null space is the volume of the other directions."""
    view, whitening = case
    rank, differences = view.density.dimension - len(view.constraints), []
    for point in draw_points(whitening, 3):
        jacobian = views.compute_jacobian(lambda x: whitening.to_view(x[None])[0][0], point)
        _, singular_values, vectors = np.linalg.svd(jacobian)

        def compute_log_jacobian(offset, point=point, null_space=vectors[rank:]):
            return whitening.to_view((point + offset @ null_space)[None])[1][0]

        def compute_slope(offset):
            return views.compute_jacobian(compute_log_jacobian, offset, 0.1)

        origin = np.zeros(len(view.constraints))
        log_integral = compute_log_jacobian(origin)
        if len(origin):
            slope, precision = compute_slope(origin), -views.compute_jacobian(compute_slope, origin, 0.1)
            log_integral += 0.5 * (
                slope @ np.linalg.solve(precision, slope) - np.linalg.slogdet(precision)[1]
            )
        differences.append(log_integral - np.log(singular_values[:rank]).sum())
    assert np.ptp(differences) < 1e-5


def test_force_matches_finite_differences(case):
    view, whitening = case
    arrays = whitening.to_arrays()
    if whitening.kind == MOVING:  # shorten the force's differences, to remove their truncation error
        arrays["probes.inverse_steps"] = 500 * arrays["probes.inverse_steps"]
    evaluator = fields.load_whitening(view, arrays).density.create_evaluator()
    for point in draw_points(whitening, 2):
        expected = views.compute_jacobian(lambda x: evaluate_density(evaluator, x)[0], point)
        assert evaluate_density(evaluator, point)[1] == pytest.approx(expected, rel=1e-8, abs=1e-5)


def test_from_view_inverts_to_view(case):
    whitening = case[1]
    rows = whitening.to_view(draw_points(whitening, 4))[0]
    assert whitening.to_view(whitening.from_view(rows, np.random.default_rng(3)))[0] == pytest.approx(rows)


def test_stored_whitening_is_bit_identical(case):
    view, whitening = case
    np.savez("whitening.npz", allow_pickle=False, **whitening.to_arrays())
    with np.load("whitening.npz") as arrays:
        loaded = fields.load_whitening(view, arrays)
    point = draw_points(whitening, 1)[0]
    expected, actual = (evaluate_density(x.density.create_evaluator(), point) for x in (whitening, loaded))
    assert actual[0] == expected[0] and np.array_equal(actual[1], expected[1])
    assert (loaded.kind, loaded.names, loaded.density.cost) == (
        whitening.kind,
        ("x",),
        whitening.density.cost,
    )


def test_gaussian_field_is_integrated_like_kalman_filter(whitenings):
    """The noise is standard normal, and the force accurate, far into the left tail of the walk's scale."""
    whitening = whitenings["level", MOVING][1]
    evaluator, rng, differences = whitening.density.create_evaluator(), np.random.default_rng(4), []
    for log_scales in [(-1, -1), (0.5, -3), (-4, 0), (-9, -0.5)]:
        point = whitening.from_view(np.concatenate([log_scales, views.SERIES])[None], rng)[0]
        point[2:] = noise = rng.normal(size=views.SIZE)

        def transform_scores(scores, noise=noise):
            return whitening.to_view(np.concatenate([scores, noise])[None])[0][0, :2]

        def compute_marginal(scores):
            log_jacobian = np.linalg.slogdet(views.compute_jacobian(transform_scores, scores, 1e-3))[1]
            return views.compute_kalman_marginal(transform_scores(scores)) + log_jacobian

        value, gradient = evaluate_density(evaluator, point)
        assert gradient[2:] == pytest.approx(-noise, abs=1e-5)
        assert gradient[:2] == pytest.approx(
            views.compute_jacobian(compute_marginal, point[:2], 1e-3), abs=1e-2
        )
        differences.append(value + 0.5 * noise @ noise - compute_marginal(point[:2]))
    assert np.ptp(differences) < 1e-4


def test_bounded_field_stays_in_bounds_or_is_rejected(whitenings):
    view, whitening = whitenings["bounded", MOVING]
    points, evaluator = 3 * draw_points(whitening, 60), whitening.density.create_evaluator()
    points[:, :2] = 0.0
    rows, log_jacobians = whitening.to_view(points)
    is_inside = ((rows >= view.bounds[0]) & (rows <= view.bounds[1])).all(axis=1)
    assert np.array_equal(is_inside, log_jacobians > -np.inf) and 5 < is_inside.sum() < 55
    with pytest.raises(DomainError, match="bounds"):
        evaluate_density(evaluator, points[~is_inside][0])


def reload_whitening(whitening, function):
    return fields.load_whitening(views.create_view(function, scales_=2, x=views.SIZE), whitening.to_arrays())


@pytest.mark.parametrize("failure", ["rejected", "indefinite"])
def test_failed_probe_keeps_finite_density(whitenings, failure):
    whitening = whitenings["level", MOVING][1]
    center = whitening.transform.expansion_point.coefficients[0]

    def compute_density(y):
        value, gradient = views.compute_local_level(y)
        is_probe = (y[2:] == center[2:]).any()
        if is_probe and failure == "rejected":
            raise DomainError("outside the domain")
        return value, -gradient if is_probe else gradient

    broken, point = reload_whitening(whitening, compute_density), draw_points(whitening, 1)[0]
    evaluator = broken.density.create_evaluator()
    jacobian = views.compute_jacobian(lambda x: broken.to_view(x[None])[0][0], point)
    expected = (
        views.compute_local_level(broken.to_view(point[None])[0][0])[0] + np.linalg.slogdet(jacobian)[1]
    )
    value, gradient = evaluate_density(evaluator, point)
    assert value == pytest.approx(expected - np.linalg.slogdet(whitening.transform.hyperparameters.root)[1])
    assert gradient == pytest.approx(
        views.compute_jacobian(lambda x: evaluate_density(evaluator, x)[0], point), abs=1e-6
    )


@pytest.mark.parametrize("kind", [INTERPOLATED, MOVING])
@pytest.mark.parametrize("error", [DomainError("rejected by the view"), KeyError("fatal in the view")])
def test_error_of_view_is_reported(whitenings, kind, error):
    def raise_error(y):
        raise error

    whitening = reload_whitening(whitenings["level", kind][1], raise_error)
    evaluator = whitening.density.create_evaluator()
    with pytest.raises(type(error), match="the view"):
        evaluate_density(evaluator, draw_points(whitening, 1)[0])
    assert (find_failure([evaluator]) is error) == isinstance(error, KeyError)


def test_interrupt_fails_next_evaluation(case):
    evaluator = case[1].density.create_evaluator()
    evaluator.interrupt()
    with pytest.raises(EvaluationInterrupted):
        evaluate_density(evaluator, draw_points(case[1], 1)[0])


def test_poorly_determined_scale_gets_only_moving_whitening():
    view = views.create_local_level()
    assert [x.kind for x in fields.create_whitenings(view, *views.fit_view(view))] == [MOVING]


def test_probes_are_accurate_where_precision_is_ill_conditioned(tmp_path):
    """With a long range and a large scale, the intercept is nearly confounded with the process."""
    rng = np.random.default_rng(5)
    process = signal.lfilter([0.45], [1, -0.95], rng.normal(size=800))
    path = tmp_path / "binary.stan"
    path.write_text("""
        data { array[800] int y; }
        parameters { real mu; real<lower=0> range; real<lower=0> scale; vector[800] x; }
        model {
          mu ~ normal(0, 2); range ~ lognormal(3, 1); scale ~ normal(0, 2);
          x[1] ~ normal(0, scale);
          x[2:] ~ normal(exp(-1 / range) * x[:799], scale * sqrt(-expm1(-2 / range)));
          y ~ bernoulli_logit(mu + x);
        }""")
    view = Model(path, {"y": (process > rng.logistic(size=800)).astype(int)})._bound.get_field_views()[0]
    whitening = fields.create_whitenings(view, *views.fit_view(view), is_local=False)[0]
    point, evaluator = draw_points(whitening, 1)[0], whitening.density.create_evaluator()
    assert whitening.names == ("mu", "x")
    for point[:2] in 4 * whitening.transform.hyperparameters.root:
        residuals = (evaluate_density(evaluator, point)[1] + point)[2:]
        assert np.mean(np.square(residuals)) < 0.1


def test_field_without_hyperparameters_gets_constant_whitening():
    def compute_density(x):
        value, gradient = views.compute_local_level(np.concatenate([[-1.0, -0.5], x]))
        return value, gradient[2:]

    view = views.create_view(compute_density, x=views.SIZE)
    (whitening,) = fields.create_whitenings(view, *views.fit_view(view))
    point = draw_points(whitening, 1)[0]
    assert whitening.kind == CONSTANT
    assert evaluate_density(whitening.density.create_evaluator(), point)[1] == pytest.approx(-point, abs=1e-6)
