"""The draws of one run, with their summary and diagnostics."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import zip_longest
from typing import TYPE_CHECKING, Any

import numpy as np

from stanlite.backends.batch import Batch
from stanlite.errors import StanliteError
from stanlite.info import Info
from stanlite.mcmc.adaptation.events import WarmupEvent
from stanlite.mcmc.metric import compute_stored_inverses
from stanlite.recipe import Recipe
from stanlite.results.diagnostics import (
    check_convergence,
    check_sampler_statistics,
    describe_integration,
    describe_modes,
    describe_transitions,
)
from stanlite.results.io.store import MISSING, Groups
from stanlite.results.summary import (
    Summary,
    compute_probabilities,
    get_entry,
    get_scalar_columns,
    summarize_draws,
)

if TYPE_CHECKING:
    from stanlite.evaluation.bound_model import BoundModel
    from stanlite.evaluation.posterior import Posterior
    from stanlite.mcmc.tempering.summary import LadderSummary
    from stanlite.results.zero_variance import Controls


class Draws:
    """The arrays of a run, each of shape (chains, rows, *shape). `Fit` adds predictions and exports.

    `source` is the model or its recipe, and `states` has each chain's final checkpoint.
    """

    def __init__(
        self,
        variables: Mapping[str, np.ndarray],
        statistics: Mapping[str, np.ndarray],
        info: Info = Info(),  # noqa: B008
        sampler: Mapping[str, np.ndarray] | None = None,
        source: "Posterior | Recipe | None" = None,
        states: Sequence[Mapping[str, np.ndarray]] = (),
    ) -> None:
        self.groups: Groups = {
            "draws": dict(variables),
            "stats": dict(statistics),
            "sampler": dict(sampler or {}),
        }
        self.info, self._source, self._states = info, source, states
        self.seed, self.rescaled, self.transitions = info.seed, list(info.rescaled), info.transitions
        self.labels, self.whitening = info.size_labels, info.whitening or None
        self.pareto_k, self.converged = info.pareto_k, info.converged
        self.sample_stats = {name: values[:, info.saved_warmup :] for name, values in statistics.items()}
        if "mode" in self.groups["sampler"]:
            self.sample_stats["mode"] = self.groups["sampler"]["mode"][:, info.saved_warmup :]
        self.warmup_sample_stats = {
            name: values[:, : info.saved_warmup] for name, values in statistics.items()
        }
        self.chains, self.num_draws = self.sample_stats["lp"].shape

    def draws(self, name: str, *, inc_warmup: bool = False) -> np.ndarray:
        """Return the draws of the variable `name`, with shape (chains, draws, *shape).

        `inc_warmup` prepends the warm-up draws, which requires a run with `save_warmup=True`.
        """
        if inc_warmup and not self.info.saved_warmup:
            raise StanliteError("no warm-up draws were kept", hint="sample with save_warmup=True")
        values = get_entry(self.groups["draws"], name, "variable")[
            :, 0 if inc_warmup else self.info.saved_warmup :
        ]
        if self.info.failed and values.dtype.kind == "i" and (failed := values == MISSING).any():
            return np.where(failed, np.nan, values)
        return values

    def __getitem__(self, name: str) -> Any:
        """Return the draws of `name` as (chains * draws, *shape), or its value if this is an optimum."""
        values = self.draws(name)
        if self.info.is_optimum:
            return values[0, 0]
        return values.reshape(self.chains * self.num_draws, *values.shape[2:])

    def select_draws(self, rows: slice) -> "Draws":
        """Return a view of the draws `rows` of each chain, without warm-up or the sampler's arrays."""
        start = self.info.saved_warmup
        return Draws(
            {name: values[:, start:][:, rows] for name, values in self.groups["draws"].items()},
            {name: values[:, rows] for name, values in self.sample_stats.items()},
            self.info._replace(saved_warmup=0),
            source=vars(self).get("model", self._source),
        )

    def keys(self) -> list[str]:
        """Return the names of the variables."""
        return list(self.groups["draws"])

    def __contains__(self, name: object) -> bool:
        return name in self.groups["draws"]

    def __iter__(self) -> Iterator[str]:
        return iter(self.groups["draws"])

    def __repr__(self) -> str:
        shape = "" if self.info.is_optimum else f"{self.num_draws} draws of "
        if self.info.is_chain:
            shape = f"{self.chains} chains of {shape}"
        return f"<Fit by {self.info.method}: {shape}{', '.join(self) or 'nothing'}>"

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle the model as its recipe, so that unpickling compiles nothing."""
        draws, stats, sampler = self.groups.values()
        return type(self), (draws, stats, self.info, sampler, self.recipe or self._source, self._states)

    @property
    def recipe(self) -> Recipe | None:
        """The program and data, for `Model.from_recipe`, or None if the run does not have them."""
        return (
            self._source
            if isinstance(self._source, Recipe)
            else self._source.recipe
            if self._source
            else None
        )

    def require_recipe(self) -> Recipe:
        """Return `recipe`, or raise StanliteError if it is None."""
        if self.recipe is None:
            raise StanliteError("this needs the run's program and data, which were not stored with it")
        return self.recipe

    @cached_property
    def model(self) -> "Posterior":
        """The posterior that the draws are from. For a stored run it is built again."""
        if self._source is not None and not isinstance(self._source, Recipe):
            return self._source
        from stanlite.evaluation.bound_model import BoundModel

        return BoundModel.from_recipe(self.require_recipe())

    @property
    def bound_model(self) -> "BoundModel":
        """`model`, for a computation that requires a Stan program."""
        from stanlite.evaluation.bound_model import BoundModel

        if not isinstance(self.model, BoundModel):
            raise StanliteError("this requires a Stan program, but the fit is of a CallableModel")
        return self.model

    @property
    def observed(self) -> dict[str, np.ndarray]:
        """The observed variables, except those that the new data of a prediction omit."""
        unobserved = self.info.unobserved
        return {name: values for name, values in self.bound_model.observed.items() if name not in unobserved}

    # Summaries

    def get_axis_labels(self, name: str) -> list[list[str] | None]:
        return [self.labels.get(size or "") for size in self.info.dims.get(name, ())]

    def get_display_labels(self, name: str) -> list[list[str] | None]:
        """Return `get_axis_labels(name)`, with a data frame's headers on the axes that have no labels."""
        axes = zip_longest(self.get_axis_labels(name), self.info.headers.get(name, ()))
        return [labels or headers for labels, headers in axes]

    def get_display_names(self, names: Iterable[str]) -> dict[str, str]:
        """Return the name with headers, such as "b[age]", of each element of `names` that has one."""
        variables = {name: self.draws(name) for name in names if name in self.info.headers}
        indexed, displayed = (
            [label for labels, _ in get_scalar_columns(variables, axis_labels) for label in labels]
            for axis_labels in (self.get_axis_labels, self.get_display_labels)
        )
        return dict(zip(indexed, displayed))

    def get_series(self, name: str) -> np.ndarray:
        """Return `draws(name)`, or the log density for "lp__" and "lp" if no variable has that name."""
        return self.sample_stats["lp"] if name in ("lp", "lp__") and name not in self else self.draws(name)

    def summary(
        self,
        variables: str | Sequence[str] | None = None,
        *,
        percentiles: Sequence[float] = (5, 50, 95),
        zero_variance: bool | int = False,
        by: str | None = None,
    ) -> Summary:
        """Return the mean, MCSE, sd, percentiles, bulk and tail ESS, and R-hat of each scalar.

        Args:
            variables: The variables to summarize; by default all.
            percentiles: The percentiles to compute, from 0 to 100.
            zero_variance: Adds the zero-variance estimate of the mean, and its MCSE. 1 or 2 is the order of
                the control variates, and True chooses the highest that the number of draws allows.
            by: "chain" or "mode", to summarize each separately.
        """
        percentiles = np.ravel(percentiles).tolist()
        if len({x for x in percentiles if isinstance(x, int | float) and 0 <= x <= 100}) < len(percentiles):
            raise StanliteError(f"percentiles must be distinct and from 0 to 100, not {percentiles}")
        names = self if variables is None else [variables] if isinstance(variables, str) else variables
        draws = {name: self.get_series(name) for name in names}
        if by is not None:
            if zero_variance:
                raise StanliteError("zero_variance requires all the draws, so it cannot be combined with by")
            is_chain = self.info.is_chain and by == "chain"  # the draws of a mode are not consecutive
            from stanlite.results.grouping import create_group_masks, summarize_groups

            return summarize_groups(
                draws,
                create_group_masks(self.sample_stats, by),
                lambda group: summarize_draws(group, percentiles, self.get_axis_labels, is_chain),
                self.get_display_names(draws),
            )
        summary = summarize_draws(draws, percentiles, self.get_axis_labels, self.info.is_chain)
        summary.set_display_names(self.get_display_names(draws))
        if self.info.is_optimum:
            summary.columns = {"estimate": summary["mean"]}
        else:
            integers = {name: draws[name] for name in self.info.integers if name in draws}
            summary.probabilities = compute_probabilities(integers, self.get_axis_labels)
        if zero_variance:
            controls = self._create_controls(None if zero_variance is True else zero_variance)
            corrected = summarize_draws(
                {name: controls.correct_draws(values) for name, values in draws.items()}, ()
            )
            summary.columns |= {"zv_mean": corrected["mean"], "zv_mcse": corrected["mcse"]}
        return summary

    @cached_property
    def warnings(self) -> list[str]:
        """The problems that the method logged. R-hat and ESS are checked by `diagnose` instead."""
        parameters = {name: self.draws(name) for name in self if name in self.info.parameters}
        return [
            *self.info.incidents,
            *check_sampler_statistics(self.sample_stats, parameters, self.get_display_labels),
        ]

    def find_convergence_problems(self, summary: Summary) -> list[str]:
        return check_convergence(summary, self.chains, self.info.parameters) if self.info.is_chain else []

    def diagnose(self) -> str:
        """Return the `notes`, and each problem detected with its remedy, or "No problems found."."""
        problems = self.warnings + self.find_convergence_problems(self.summary())
        return "\n\n".join(self.notes + (problems or ["No problems found."]))

    @property
    def notes(self) -> list[str]:
        """Findings that are not problems: several modes, extra transitions, an integrated latent field."""
        return (
            describe_modes(self.info.modes)
            + describe_transitions(self.warmup_events, self.transitions)
            + describe_integration(self.info.integrated)
        )

    @property
    def modes(self) -> list[dict[str, Any]]:
        """The `share` and `location` of each mode that the chains jumped between. Empty if there is one."""
        return [dict(mode) for mode in self.info.modes]

    @property
    def warmup_events(self) -> list[WarmupEvent]:
        """What warm-up did to each chain, and why, chain by chain."""
        return [WarmupEvent(**event) for event in self.info.warmup_events]

    # The sampler's tuning and coordinates

    def _get_sampler_array(self, name: str) -> np.ndarray:
        if name not in self.groups["sampler"]:
            raise StanliteError(f"this run has no {name}: it did not sample, or did not keep every parameter")
        return self.groups["sampler"][name]

    @property
    def step_size(self) -> np.ndarray:
        """Each chain's step size after warm-up."""
        return self._get_sampler_array("step_size")

    @property
    def ladders(self) -> "list[LadderSummary]":
        """Each chain's inverse temperatures, swap rejection rates and round trips, in a tempered run."""
        from stanlite.mcmc.tempering.summary import get_ladders

        return get_ladders(self.groups["sampler"])

    @cached_property
    def inv_metric(self) -> np.ndarray:
        """Each chain's inverse metric in the model's unconstrained coordinates: a diagonal or a matrix.

        It is the result of warm-up or, if parameters were rescaled, an estimate from the draws.
        """
        if self.rescaled:
            from stanlite.mcmc.model_metric import fit_inverse_metrics

            return fit_inverse_metrics(
                self.model.density, self.unconstrained_draws, self.info.options["metric"]
            )
        return compute_stored_inverses(
            *map(self._get_sampler_array, ("scale", "rank", "directions", "stretch"))
        )

    def get_whitening_archive(self, chain: int) -> bytes:
        """Return the stored coordinates in which `chain` moved, or no bytes if it whitened no field."""
        state = self._states[chain] if self._states else {}
        return state["whitening"].tobytes() if "whitening" in state else b""

    @property
    def unconstrained_draws(self) -> np.ndarray:
        """The draws in Stan's unconstrained coordinates, as (chains, draws, dimension)."""
        return self._get_sampler_array("position")[:, self.info.saved_warmup :]

    @cached_property
    def control_variates(self) -> np.ndarray:
        """Minus half the gradient of the log density at each of `unconstrained_draws`."""
        x = self.unconstrained_draws
        return -0.5 * Batch(self.model.density)(x.reshape(-1, x.shape[2]))[1].reshape(x.shape)

    def _create_controls(self, order: int | None) -> "Controls":
        from stanlite.results.zero_variance import (
            Controls,
            check_continuous,
            check_posterior_chain,
            choose_control_order,
        )

        check_posterior_chain(self.info.method, self.info.options, "position" in self.groups["sampler"])
        order = choose_control_order(self.unconstrained_draws) if order is None else order
        controls = Controls(self.unconstrained_draws, self.control_variates, order)
        check_continuous(Batch(self.model.density), self.unconstrained_draws)
        return controls

    def zero_variance(self, name: str, order: int = 2) -> np.ndarray:
        """Return `draws(name)`, corrected by control variates to have the same mean and lower variance.

        Only their mean is a valid estimate. `order` is 1 for linear control variates, or 2 for quadratic.
        """
        return self._create_controls(order).correct_draws(self.draws(name))
