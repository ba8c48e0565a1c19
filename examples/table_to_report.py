"""From a table of simulated rents, with a column of town names, to predictions for new rows and a report."""

from pathlib import Path

import stanlite

MODEL_DIRECTORY = Path(__file__).with_name("rents")

fit = stanlite.Model(MODEL_DIRECTORY / "model.stan", MODEL_DIRECTORY / "rents.csv").sample(seed=1)
print(fit.summary())
print("\nThe rent of each row of new.csv:")
print(fit.predict(MODEL_DIRECTORY / "new.csv", seed=1).summary())
fit.report("report.html")
print("\nThe report is in report.html.")
