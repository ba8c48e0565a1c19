"""The result that users get: draws, with methods that predict from them, export them and plot them."""

import importlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, Self, cast

import numpy as np

from stanlite.errors import FilePath, StanliteError, require_extra
from stanlite.info import Info
from stanlite.results.draws import Draws
from stanlite.results.io.locking import claim_directory
from stanlite.results.io.writer import RunWriter, build_manifest

if TYPE_CHECKING:
    from concurrent.futures import Executor

    import pandas
    from matplotlib.figure import Figure
    from numpy.typing import ArrayLike

    from stanlite.data import DataInput
    from stanlite.results.cross_validation import CrossValidation, CrossValidator
    from stanlite.results.evidence.estimate import Evidence

__all__ = ["Fit", "Info"]  # pickles name both classes by this module


class Fit(Draws):
    """The result of an inference method: draws of each variable, with the sampler's statistics.

    `fit[name]` is a variable's draws, with shape (chains * draws, *shape), or its value if the fit is an
    optimum. The members of a tuple have names such as "pair.1".

    Attributes:
        chains (int): The number of chains.
        num_draws (int): The number of draws per chain.
        seed (int | None): The random seed of the run.
        sample_stats (dict[str, np.ndarray]): The sampler's statistics, each with shape (chains, draws):
            `lp`, and for NUTS `acceptance_rate`, `step_size`, `n_steps`, `diverging`, `energy`,
            `tree_depth` and others.
        labels (dict[str, list[str]]): The labels of each size that was read from a text column.
        rescaled (list[str]): The parameters that the sampler reparameterized.
        transitions (int): The number of MCMC transitions per iteration.
        converged (bool | None): Whether the optimizer converged, or None if that does not apply.
        pareto_k (float | None): The Pareto shape of an approximation's importance ratios, or None if that
            does not apply. Above 0.7, the approximation is unreliable.
    """

    @classmethod
    def from_draws(cls, draws: Draws) -> Self:
        """Return a fit that shares the arrays and the warnings of `draws`."""
        fit = cls.__new__(cls)
        vars(fit).update(vars(draws))
        return fit

    def _repr_html_(self) -> str:
        from stanlite.results.report import render_overview

        return render_overview(self)

    # Derived quantities

    def generate_quantities(self, data: "DataInput" = None, *, seed: int | None = None) -> "Fit":
        """Run the generated quantities block at each draw, with new `data` if any."""
        from stanlite.results.predictions.generate import generate_quantities

        return Fit.from_draws(generate_quantities(self.bound_model, self, data, seed=seed))

    def predict(
        self, data: "DataInput" = None, *, seed: int | None = None, allow_new_levels: bool = False
    ) -> "Fit":
        """Draw each observed variable from the posterior predictive. New `data` may omit those variables.

        With `allow_new_levels`, the effects of unseen groups are drawn from their population distribution,
        and a latent series is continued to the length in `data`.
        """
        from stanlite.results.predictions.dispatch import predict_outcomes

        return Fit.from_draws(predict_outcomes(self.bound_model, self, data, seed, allow_new_levels))

    def log_likelihood(self) -> dict[str, np.ndarray]:
        """Return the program's `log_lik`, or else the log density of each observed element.

        Each array has shape (chains, draws, *shape).
        """
        from stanlite.results.pointwise import compute_log_likelihood

        return compute_log_likelihood(self)

    def log_prior(self) -> np.ndarray:
        """Return the sum of the prior's terms, with constants and no Jacobian, with shape (chains, draws)."""
        from stanlite.results.predictions.log_prior import compute_log_priors

        return sum(compute_log_priors(self).values(), np.zeros((self.chains, self.num_draws)))

    def cross_validate(
        self,
        folds: "int | str | ArrayLike" = 10,
        groups: "str | ArrayLike | None" = None,
        *,
        subset: "ArrayLike | None" = None,
        variable: str | None = None,
        executor: "Executor | None" = None,
        seed: int | None = None,
        **options: Any,
    ) -> "CrossValidation":
        """Refit the model without each fold, and score the held-out observations.

        Args:
            folds: The number of random folds, which is reduced to that of the groups or observations. Or the
                fold of each row, as an array or the name of a data variable.
            groups: The group of each row, as an array or the name of a data variable. Each group is held out
                whole, and scored by its joint predictive density.
            subset: The indexes, from 0, of the only groups or observations to hold out, among those that are
                not missing. By default all.
            variable: The observed variable to hold out. By default all that are not predictors.
            executor: Runs the refits, one task for each.
            seed: The random seed of the refits, by default that of this fit. It does not change the folds.
            options: Keywords of `Model.sample`, which default to those of this fit.
        """
        # The sampler is a layer above this one, so this is the package's only import by name across layers.
        module = importlib.import_module("stanlite.methods.cross_validation")
        method = cast("CrossValidator", module.cross_validate)
        return method(self, folds, groups, subset, variable, executor, seed, options)

    def estimate_evidence(self, *, seed: int | None = None) -> "Evidence":
        """Estimate the log marginal likelihood, from the ladder of a tempered run or by bridge sampling."""
        from stanlite.results.evidence.estimate import estimate_evidence

        return estimate_evidence(self, seed)

    # Exports

    def save(self, folder: FilePath, format: str = "npy") -> None:
        """Store the run in the new or empty directory `folder`. `format="csv"` adds CmdStan's files."""
        if format not in ("npy", "csv"):
            raise StanliteError(f"there is no format {format!r}", hint="choose npy or csv")
        with claim_directory(folder) as directory:
            writer = RunWriter(directory, is_new=True)
            writer.create_run(self.recipe)
            manifest = build_manifest(self.info.to_description(self.groups, finished=True), self.recipe)
            export_csv = partial(self.save_csvfiles, directory.path) if format == "csv" else None
            writer.finish_run(manifest, self.groups, self._states, export_csv)

    def save_csvfiles(self, folder: FilePath, *, replace: bool = False) -> list[str]:
        """Write CmdStan's CSV, configuration and metric files, and return the CSV paths."""
        from stanlite.results.stan_csv.writer import write_csv

        return write_csv(self, folder, replace)

    def to_arviz(self, *, log_likelihood: bool | None = None, predictive: bool = False) -> Any:
        """Return a `DataTree`, or an `InferenceData` under ArviZ 0.x.

        `log_likelihood=None` includes that group if it can be derived. Unless it is False, so is the
        group `log_prior`, with a total for each parameter. `predictive` adds replicates.
        """
        from stanlite.results.interop import build_fit_tree, convert_for_arviz

        return convert_for_arviz(build_fit_tree(self, log_likelihood, predictive))

    def to_netcdf(self, path: FilePath, *, replace: bool = False) -> None:
        """Write the groups of `to_arviz` to `path`. An existing file is an error unless `replace` is true."""
        from stanlite.results.netcdf import to_netcdf

        to_netcdf(self, path, replace)

    def to_frame(self) -> "pandas.DataFrame":
        """Return a data frame with a row for each draw and a column for each scalar."""
        from stanlite.results.interop import to_frame

        return to_frame(self)

    def loo(self, variable: str | None = None, *, moment_match: bool = False, refit: bool = False) -> Any:
        """Return PSIS-LOO, as ArviZ's `ELPDData`.

        Args:
            variable: The observed variable to score. By default all.
            moment_match: Whether to use moment matching for the observations whose Pareto k is high.
            refit: Whether to refit the model without each observation whose Pareto k remains high.
        """
        from stanlite.results.loo import compute_loo

        return compute_loo(self, variable, moment_match, self.cross_validate if refit else None)

    def plot(
        self,
        kind: str = "trace",
        variables: str | Sequence[str] | None = None,
        *,
        by: "str | ArrayLike | None" = None,
        x: "str | ArrayLike | None" = None,
        y_obs: "str | ArrayLike | None" = None,
        ci_probs: Sequence[float] = (),
        references: "Mapping[str, ArrayLike] | None" = None,
        log_scale: Sequence[str] = (),
        sharex: bool = False,
        labels: Mapping[str, str] | None = None,
        title: str | None = None,
        figsize: Sequence[float] | None = None,
    ) -> "Figure":
        """Return a Matplotlib figure.

        Args:
            kind: "trace", "rank", "density", "forest", "pairs", "corner", "band" or "predictive".
            variables: Variables or elements. By default the parameters, or the observed variables.
            by: "chain" or "mode" (density, forest), or data with a panel for each value (band, predictive).
            x: The data on a band's horizontal axis. By default the index.
            y_obs: The data that are drawn as points on a band.
            ci_probs: The probabilities of the intervals or contours.
            references: Values to mark, by variable or element.
            log_scale: Variables or elements to show as their logarithms.
            sharex: Whether all variables of a forest plot share one axis.
            labels: Text to show for a variable or element. It may have mathematics between dollar signs.
            title: The figure's title.
            figsize: The width and height in inches.
        """
        from stanlite.results.plots.options import PlotOptions, resolve_options

        arguments = locals()
        options = resolve_options(kind, {name: arguments[name] for name in PlotOptions._fields})
        require_extra("plots", "arviz_stats", "matplotlib")
        from stanlite.results.plots.dispatch import draw_plot

        return draw_plot(self, kind, variables, options)

    def report(self, path: FilePath) -> None:
        """Write one HTML page with the diagnosis, summary, plots, LOO, settings, timing and the program."""
        from stanlite.results.report import write_report

        write_report(self, path)
