"""A simulated trial at 12 clinics: prior check, fit, grouped cross-validation and a report.

trial.csv is as a spreadsheet saves it, with semicolons, decimal commas, unused columns and missing values.
"""

from pathlib import Path

import stanlite

TRIAL_DIRECTORY = Path(__file__).with_name("trial")

model = stanlite.Model(TRIAL_DIRECTORY / "model.stan", TRIAL_DIRECTORY / "trial.csv")
model.prior_predict(seed=1).plot("predictive").savefig("prior_check.png")

fit = model.sample(seed=1)
print(fit.summary(["effect", "slope", "tau", "sigma"]))
print(fit.cross_validate(folds=12, groups="clinic"))

fit.report("report.html")
print("\nThe prior check is in prior_check.png, and the report in report.html.")
