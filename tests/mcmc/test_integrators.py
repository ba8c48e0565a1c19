"""The integrators of whitened chains are exact on a standard normal, and NUTS is invariant with each."""

import functools

import numpy as np
import pytest
from mcmc.invariance import SIZE, apply_transitions, compute_min_p_value, make_hamiltonian, set_position
from scipy.integrate import solve_ivp
from scipy.signal import lfilter

import stanlite
from stanlite.backends import native
from stanlite.mcmc.adaptation.options import AdaptationOptions, FieldOptions
from stanlite.mcmc.hamiltonian import create_hamiltonian, take_leapfrog_step
from stanlite.mcmc.integrators import HARMONIC, LOBATTO
from stanlite.mcmc.kernels.nuts import create_nuts
from stanlite.mcmc.metric import create_unit_metric
from stanlite.mcmc.vectors import allocate_padded_rows
from stanlite.methods.sampling import Run

POSITION, MOMENTUM = np.array([0.3, -1.2, 0.8]), np.array([1.1, 0.4, -0.7])
both_integrators = pytest.mark.parametrize("integrator", [HARMONIC, LOBATTO])


@functools.cache
def get_cubic_evaluator(weight):
    text = """data { real weight; } parameters { vector[3] x; }
        model { target += -0.5 * dot_self(x) - weight * sum(x .* x .* x); }"""
    return stanlite.Model.from_string(text, {"weight": weight})._bound.density.create_evaluator()


def make_cubic_hamiltonian(weight, integrator):
    hamiltonian = create_hamiltonian(get_cubic_evaluator(weight), create_unit_metric(SIZE, 0))
    return hamiltonian._replace(integrator=integrator)


def step_from_position(hamiltonian, step, position, momenta):
    set_position(hamiltonian, position)
    return take_leapfrog_step(hamiltonian, step, 0, momenta[0], 1, momenta[1])[0]


@functools.cache
def get_compiled_step():
    examples = make_hamiltonian("normal", "dense"), 1.0, POSITION, allocate_padded_rows(2, SIZE)
    return native.compile_function(step_from_position, *examples, any_size=True)


def take_step(hamiltonian, step, position, momentum):
    """Return the position, momentum and energy after one step."""
    momenta = allocate_padded_rows(2, SIZE)
    momenta[0, :SIZE] = momentum
    energy = get_compiled_step()(hamiltonian, step, position, momenta)
    return hamiltonian.position[1, :SIZE].copy(), momenta[1, :SIZE], energy


@both_integrators
@pytest.mark.parametrize("step", [0.01, -0.6, 1.5])
def test_step_is_a_rotation_on_a_standard_normal(integrator, step):
    position, momentum, energy = take_step(make_cubic_hamiltonian(0.0, integrator), step, POSITION, MOMENTUM)
    expected = (POSITION + 1j * MOMENTUM) * np.exp(-1j * step)
    assert position + 1j * momentum == pytest.approx(expected, abs=1e-14)
    assert energy == pytest.approx(0.5 * (POSITION @ POSITION + MOMENTUM @ MOMENTUM), abs=1e-14)


@pytest.mark.parametrize(("integrator", "order"), [(HARMONIC, 2), (LOBATTO, 6)])
def test_order_of_the_error_in_a_small_residual(integrator, order):
    weight, errors = 1e-6, []
    for step in (0.8, 0.4):
        solution = solve_ivp(
            lambda _, z: np.r_[z[SIZE:], -z[:SIZE] - 3 * weight * z[:SIZE] ** 2],
            (0, step),
            np.r_[POSITION, MOMENTUM],
            "DOP853",
            rtol=1e-13,
            atol=1e-15,
            max_step=0.05,
        )
        result = take_step(make_cubic_hamiltonian(weight, integrator), step, POSITION, MOMENTUM)
        errors.append(np.linalg.norm(np.r_[result[:2]] - solution.y[:, -1]))
    assert np.log2(errors[0] / errors[1]) == pytest.approx(order + 1, abs=0.5)


@both_integrators
@pytest.mark.parametrize("form", ["diagonal", "low-rank", "dense"])
@pytest.mark.parametrize("step", [0.7, 2.0])
def test_step_is_reversible_and_preserves_volume(integrator, form, step):
    hamiltonian = make_hamiltonian("student", form)._replace(integrator=integrator)

    def apply_step(state, sign=1):
        return np.r_[take_step(hamiltonian, sign * step, state[:SIZE], state[SIZE:])[:2]]

    state = np.r_[POSITION, MOMENTUM]
    assert apply_step(apply_step(state), -1) == pytest.approx(state, abs=1e-12)
    jacobian = [(apply_step(state + x) - apply_step(state - x)) / 2e-6 for x in 1e-6 * np.eye(2 * SIZE)]
    assert np.linalg.det(jacobian) == pytest.approx(1, abs=1e-6)


@functools.cache
def get_transitions():
    examples = make_hamiltonian("normal", "dense"), np.zeros((2, SIZE)), 1.0, np.random.SFC64(0)
    return native.compile_function(apply_transitions, create_nuts(SIZE, 10, 5), *examples, any_size=True)


@both_integrators
@pytest.mark.parametrize(
    ("target", "form"), [("log-gamma", "diagonal"), ("funnel", "low-rank"), ("banana", "dense")]
)
def test_nuts_preserves_target(integrator, target, form):
    def run_transitions(kernel, hamiltonian, *arguments):
        get_transitions()(kernel, hamiltonian._replace(integrator=integrator), *arguments)

    assert compute_min_p_value(run_transitions, create_nuts(SIZE, 10, 5), target, form, 1.2) > 0.01 / 6


def test_warmup_chooses_lobatto_for_a_skewed_field_and_resume_keeps_it(monkeypatch, tmp_path):
    forced = AdaptationOptions(fields=FieldOptions(fixed_cost=0, start_count=1, min_early_gain=1e-3))
    monkeypatch.setattr(Run.__init__, "__defaults__", (forced,))
    text = """
        data { int T; vector[T] y; }
        parameters { vector[T] x; real m; }
        model {
          m ~ std_normal(); x[1] ~ std_normal(); x[2:] ~ normal(0.9 * x[:T - 1], 0.6);
          y ~ normal(0, exp((m + x) / 2));
        }"""
    rng = np.random.default_rng(0)
    series = lfilter([1], [1, -0.9], rng.normal(0, 0.6, 6000))
    model = stanlite.Model.from_string(text, {"y": rng.normal(0, np.exp(series / 2))})
    options = {"seed": 1, "chains": 1, "iter_warmup": 150}
    expected = model.sample(**options, iter_sampling=40)
    statistics = expected.sample_stats
    assert expected.whitening and expected.transitions == 1
    assert np.median(statistics["n_steps"]) == 9 and np.median(statistics["tree_depth"]) == 2
    assert statistics["acceptance_rate"].mean() > 0.7
    model.sample(**options, iter_sampling=20, output=tmp_path / "run")
    assert np.array_equal(stanlite.resume(tmp_path / "run", iter_sampling=40)["x"], expected["x"])


def test_long_steps_do_not_diverge_in_the_tails_of_a_random_walk():
    """An interpolated factor is inaccurate in these tails, where it diverges once in 15,000 transitions."""
    rng = np.random.default_rng(0)
    y = np.cumsum(rng.normal(0, 0.1, 400)) + rng.normal(size=400)
    text = """data { int T; vector[T] y; } parameters { vector[T] x; real a; real b; }
        model { a ~ normal(-2, 1); b ~ std_normal(); x[1] ~ std_normal();
                x[2:] ~ normal(x[:T - 1], exp(a)); y ~ normal(x, exp(b)); }"""
    model = stanlite.Model.from_string(text, {"y": y})
    fit = model.sample(seed=2, chains=2, iter_sampling=15_000, variables=["a"])
    assert fit.whitening == "moving"
    assert not fit.sample_stats["diverging"].any()
