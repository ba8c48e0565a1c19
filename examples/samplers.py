"""All seven samplers on the banknotes logit and the vasoconstriction probit, with zero-variance estimates."""

import time
from pathlib import Path

import numpy as np

import stanlite

MODELS = Path(__file__).parents[1] / "models"

for name in ("banknotes-logit", "vasoconstriction-probit"):
    model = stanlite.Model(MODELS / name / "model.stan", MODELS / name / "data.json")
    print(f"\n{name:24} least ESS  ESS/second   variance falls by: linear  quadratic")
    for algorithm in ("nuts", "hmc", "rmhmc", "mh", "mala", "smmala", "mmala"):
        model.sample(algorithm=algorithm, iter_warmup=0, iter_sampling=0)  # compiles, so that is not timed
        start = time.perf_counter()
        fit = model.sample(algorithm=algorithm, seed=1, show_progress=False)
        seconds = time.perf_counter() - start
        ess = fit.summary("beta")["ess_bulk"].min()
        linear, quadratic = (
            np.min(fit["beta"].var(axis=0) / fit.zero_variance("beta", order).var(axis=(0, 1)))
            for order in (1, 2)
        )
        print(f"{algorithm:24} {ess:9.0f} {ess / seconds:11.0f} {linear:27.0f} {quadratic:10.0f}")
