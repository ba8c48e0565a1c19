"""Simulation-based calibration of whitened sampling, on a Poisson state-space model and a spatial one.

    python benchmarks/field_calibration.py [--simulations COUNT]

NumPy draws each truth and its data from the prior. The models are small, so warm-up is told to try whitening
whatever it costs. Each line gives the p-value of a chi-squared test that a quantity's ranks are uniform.
"""

import argparse
import logging
from collections import Counter

import numpy as np
from scipy import stats

import stanlite
from stanlite.mcmc.adaptation.options import AdaptationOptions, FieldOptions
from stanlite.methods.sample_options import SampleOptions
from stanlite.methods.sampling import Run

LENGTH, SIDE, DRAW_COUNT, THIN, BIN_COUNT = 100, 8, 99, 3, 10
ADAPTATION = AdaptationOptions(fields=FieldOptions(fixed_cost=0, budget_fraction=100, min_early_gain=1e-3))
STATE_SPACE = """
data { int N; array[N] int y; }
parameters { real<lower=0, upper=0.98> rho; real<lower=0> sigma; vector[N] x; }
model {
  sigma ~ normal(0, 0.3);
  x[1] ~ normal(0, 1);
  x[2:] ~ normal(rho * x[:N - 1], sigma);
  y ~ poisson_log(1 + x);
}"""
SPATIAL = """
data { int N; int E; array[E] int first; array[E] int second; array[N] int y; }
parameters { real alpha; real<lower=0> sigma; sum_to_zero_vector[N] x; }
model {
  alpha ~ normal(1.5, 0.5);
  sigma ~ normal(0, 1);
  target += -0.5 * dot_self(x[first] - x[second]) / square(sigma) - (N - 1) * log(sigma);
  y ~ poisson_log(alpha + x);
}"""


def simulate_state_space(rng):
    rho, sigma, x = rng.uniform(0, 0.98), abs(rng.normal(0, 0.3)), [rng.normal()]
    for _ in range(LENGTH - 1):
        x.append(rng.normal(rho * x[-1], sigma))
    return {"rho": rho, "sigma": sigma, "x": np.array(x)}, {"y": rng.poisson(np.exp(1 + np.array(x)))}


def simulate_spatial(rng):
    areas, identity = np.arange(SIDE**2).reshape(SIDE, SIDE), np.eye(SIDE**2)
    first = np.concatenate([areas[:-1].ravel(), areas[:, :-1].ravel()])
    second = np.concatenate([areas[1:].ravel(), areas[:, 1:].ravel()])
    alpha, sigma = rng.normal(1.5, 0.5), abs(rng.normal())
    x = sigma * np.linalg.pinv(identity[first] - identity[second]) @ rng.standard_normal(len(first))
    data = {"first": first + 1, "second": second + 1, "y": rng.poisson(np.exp(alpha + x))}
    return {"alpha": alpha, "sigma": sigma, "x": x}, data


def compute_quantities(values):
    x = values["x"]
    scalars = {name: value for name, value in values.items() if name != "x"}
    return scalars | {"x[1]": x[..., 0], "x[40]": x[..., 39], "roughness": np.diff(x).std(axis=-1)}


def calibrate_program(program, simulate, simulation_count):
    rng, ranks, kinds, model = np.random.default_rng(1), {}, Counter(), None
    for seed in range(simulation_count):
        truth, data = simulate(rng)
        model = model.with_data(data) if model else stanlite.Model.from_string(program, data)
        options = SampleOptions(
            seed=seed, chains=1, iter_sampling=DRAW_COUNT * THIN, thin=THIN, transitions=1
        )
        fit = Run(model._bound, options.replace(inits=[None]), ADAPTATION).finish_sampling()
        kinds[fit.whitening] += 1
        draws = compute_quantities({name: fit[name] for name in truth})
        for name, value in compute_quantities(truth).items():
            ranks.setdefault(name, []).append((draws[name] < value).sum())
    print("whitenings:", dict(kinds))
    for name, values in ranks.items():
        counts = np.histogram(values, BIN_COUNT, (0, DRAW_COUNT + 1))[0]
        print(f"{name:10} p = {stats.chisquare(counts).pvalue:.3f} {counts}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--simulations", type=int, default=200)
    count = parser.parse_args().simulations
    logging.disable(logging.WARNING)
    calibrate_program(STATE_SPACE, simulate_state_space, count)
    calibrate_program(SPATIAL, simulate_spatial, count)
