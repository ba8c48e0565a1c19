"""Writes the pickles in this directory. Run it with release 0.4.0 installed."""

import pickle
from pathlib import Path

import stanlite

assert stanlite.__version__ == "0.4.0"

PROGRAM = """
data { int N; vector[N] y; }
parameters { real mu; }
model { mu ~ normal(0, 1); y ~ normal(mu, 1); }
"""

model = stanlite.Model.from_string(PROGRAM, {"y": [1, 4, -2]}, seed=1)
fit = model.sample(seed=1, chains=2, iter_sampling=20)
objects = {"model": model, "fit": fit, "summary": fit.summary()}
for name, value in objects.items():
    Path(__file__).with_name(f"{name}.pickle").write_bytes(pickle.dumps(value))
