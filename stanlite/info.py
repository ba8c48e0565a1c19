"""The metadata of a run."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple


class Info(NamedTuple):
    """The metadata of a run. Field names are keys of `run.json`; append a new field, with a default."""

    method: str = "sample"
    options: Mapping[str, Any] = {}
    seed: int | None = None
    saved_warmup: int = 0  # the number of leading warm-up rows in each array
    parameters: Sequence[str] = ()
    dims: Mapping[str, Sequence[str | None]] = {}  # for each axis of each variable, the name of its size
    labels: Mapping[str, list[str]] = {}  # by size name; the headers of a matrix X are under "X.columns"
    incidents: Sequence[str] = ()  # the warnings that arose during the run
    failed: int = 0  # draws whose generated quantities failed
    rescaled: Sequence[str] = ()
    transitions: int = 1
    pareto_k: float | None = None
    converged: bool | None = None
    uses_prior_draws: bool = False  # whether the draws are derived from those of `prior_predict`
    uses_new_data: bool = False  # whether they are derived with other data than the fitted data
    modes: Sequence[Mapping[str, Any]] = ()  # the share and location of each, if the chains jumped
    warmup_events: Sequence[Mapping[str, Any]] = ()  # the fields of each `WarmupEvent`
    whitening: str = ""  # the kind of factor, if the variables in `rescaled` were whitened as a field
    integrated: Sequence[str] = ()  # the latent variables that `laplace` integrated out
    integers: Sequence[str] = ()  # the integer parameters, which are summed out and then drawn
    timing: Mapping[str, float] = {}  # wall-clock seconds, by phase of the run
    headers: Mapping[str, Sequence[list[str] | None]] = {}  # of a data frame, by axis of its coefficients

    @property
    def is_optimum(self) -> bool:
        return self.method == "optimize"

    @property
    def is_prior(self) -> bool:
        """Whether the draws are from the prior, or derived from such draws."""
        return self.method == "prior_predict" or self.uses_prior_draws

    @property
    def is_prediction(self) -> bool:
        """Whether the draws are a result of `predict`, which holds only replicates."""
        return self.method.partition(" ")[0] == "predict"

    @property
    def unobserved(self) -> Sequence[str]:
        """The observed variables that the new data of a prediction omit. Runs store them in `options`."""
        return self.options.get("unobserved", ())

    @property
    def size_labels(self) -> dict[str, list[str]]:
        """`labels` without the column headers of matrices."""
        return {name: labels for name, labels in self.labels.items() if not name.endswith(".columns")}

    @property
    def is_chain(self) -> bool:
        """Whether the draws come from Markov chains."""
        return self.method in ("sample", "generate_quantities", "predict", "prior_predict")

    def to_description(self, arrays: Mapping[str, Iterable[str]], finished: bool) -> dict[str, Any]:
        """Return the run's entries in its manifest. `arrays` has the array names in each group."""
        names = {group: list(group_names) for group, group_names in arrays.items()}
        return self._asdict() | {"arrays": names, "finished": finished}
