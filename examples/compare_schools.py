"""No pooling, complete pooling and a hierarchy for the eight schools, compared by PSIS-LOO.

None of the programs has a log_lik: it is derived from their distribution statements.
"""

import warnings
from pathlib import Path

import stanlite

MODELS = Path(__file__).parents[1] / "models"
fits = {}
for name in ("no-pooling", "complete-pooling", "hierarchical"):
    directory = MODELS / f"schools-{name}"
    fits[name] = stanlite.Model(directory / "model.stan", directory / "data.json").sample(seed=1)

# With no pooling, leaving a school out leaves nothing known of it. The table's diagnostics flag that.
with warnings.catch_warnings(action="ignore"):
    print(stanlite.compare(fits).to_string())
