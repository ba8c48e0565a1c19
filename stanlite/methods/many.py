"""One model on many data sets, and simulation-based calibration."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from stanlite.errors import SamplingError, StanliteError
from stanlite.evaluation.bound_model import BoundModel
from stanlite.frontend.syntax import Call, walk_tree
from stanlite.methods.executors import run_on_executor
from stanlite.methods.prior_predict import prior_predict
from stanlite.methods.sample_options import SampleOptions
from stanlite.methods.sampling import sample
from stanlite.recipe import Recipe
from stanlite.results import Fit
from stanlite.results.summary import get_scalar_columns
from stanlite.transforms.censoring import find_adjusted_factor
from stanlite.utils import options as checks
from stanlite.utils.seeds import resolve_seed

RANK_COUNT = 100  # a true value is ranked among RANK_COUNT - 1 draws
BIN_COUNT = 20
MAX_SIMULATIONS = 10**6
_PRIOR_OPTIONS = {"chains": 1, "transitions": 20, "show_progress": False}


@contextmanager
def _label_errors(index: int) -> Iterator[None]:
    try:
        yield
    except StanliteError as error:
        error.message = f"in data set {index + 1}, {error.message}"
        raise


class _SampleTask(NamedTuple):
    """The seed in `options` is also that of transformed data."""

    recipe: Recipe
    dataset_index: int
    options: dict[str, Any]

    def load_dataset(self) -> "_SampleTask":
        """Return a task that has its own copy of the data."""
        with _label_errors(self.dataset_index):
            model = BoundModel.from_recipe(self.recipe._replace(seed=self.options["seed"]))
            return self._replace(recipe=model.recipe)

    def sample_dataset(self) -> Fit:
        with _label_errors(self.dataset_index):
            model = BoundModel.from_recipe(self.recipe._replace(seed=self.options["seed"]))
            return sample(model, SampleOptions(**self.options))


class _SimulationTask(NamedTuple):
    """Draws one data set from the prior and fits it, both with this simulation's transformed data."""

    sample_task: _SampleTask
    prior_seed: int

    def simulate_and_sample(self) -> tuple[dict[str, np.ndarray], Fit]:
        recipe, index, options = self.sample_task
        with _label_errors(index):
            model = BoundModel.from_recipe(recipe._replace(seed=options["seed"]))
            truth = prior_predict(model, seed=self.prior_seed, iter_sampling=1, **_PRIOR_OPTIONS)
        values = {name: truth[name][0] for name in truth}
        recipe = recipe._replace(data=_replace_observed(recipe.data, model.observed, values))
        return values, self.sample_task._replace(recipe=recipe).sample_dataset()


def _replace_observed(
    data: Mapping[str, np.ndarray], observed: Iterable[str], drawn: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """An element that no statement describes is NaN in `drawn`, and keeps its value."""
    return {**data, **{name: np.where(np.isnan(drawn[name]), data[name], drawn[name]) for name in observed}}


def _complete_options(options: dict[str, Any], executor: Any) -> dict[str, Any]:
    if options.get("output") is not None:
        raise SamplingError("sample_many takes no output", hint="save each of its fits")
    SampleOptions(**options)
    single_threaded = {"parallel_chains": 1, "threads_per_chain": 1} if executor else {}
    return {"show_progress": False} | single_threaded | options


def sample_many(
    model: BoundModel,
    datasets: Iterable[Any],
    *,
    executor: Any = None,
    seed: int | None = None,
    **options: Any,
) -> list[Fit]:
    """Sample each data set, locally or on `executor`.

    The data set at index n, from 0, has the seed `seed` + n, for its chains and for its transformed data.
    """
    seed, options = resolve_seed(seed), _complete_options(options, executor)
    tasks = (
        _SampleTask(model.recipe._replace(data=data, labels={}), index, options | {"seed": seed + index})
        for index, data in enumerate(datasets)
    )
    # An iterator may update one dict, array or file, so each data set is read before the next is requested.
    if executor is not None and not isinstance(datasets, Sequence):
        tasks = (task.load_dataset() for task in tasks)
    return run_on_executor((task.sample_dataset for task in tasks), executor)


def _fit_simulations(
    model: BoundModel, count: int, executor: Any, seed: int, options: dict[str, Any]
) -> list[tuple[dict[str, np.ndarray], Fit]]:
    """Return the true values and the fit of each of `count` simulations."""
    if derived := [name for name in model.observed if name not in model.recipe.data]:
        raise SamplingError(f"cannot simulate data sets: '{derived[0]}' is computed in transformed data")
    if factor := find_adjusted_factor(model.schema.program):
        message = f"cannot simulate data sets: replicates of '{factor.variable}' have no censoring or weights"
        raise SamplingError(message, factor.span)
    if any(
        isinstance(x, Call) and x.name.endswith("_rng") for x in walk_tree(model.program.transformed_data)
    ):
        options = _complete_options(options, executor)
        tasks = [
            _SimulationTask(
                _SampleTask(model.recipe, n, options | {"seed": seed + 1 + n}), seed + 1 + count + n
            )
            for n in range(count)
        ]
        return run_on_executor([task.simulate_and_sample for task in tasks], executor)
    # Every simulation has the same prior, so one chain draws them all.
    prior = prior_predict(model, seed=seed, iter_sampling=count, **_PRIOR_OPTIONS)
    draws = {name: prior[name] for name in prior}
    truths = [{name: values[n] for name, values in draws.items()} for n in range(count)]
    observed = list(model.observed)
    datasets = [_replace_observed(model.recipe.data, observed, truth) for truth in truths]
    return list(zip(truths, sample_many(model, datasets, executor=executor, seed=seed + 1, **options)))


class Calibration(NamedTuple):
    """The result of simulation-based calibration.

    Attributes:
        ranks: For each scalar parameter, the rank of its true value among the draws of each simulation.
        p_values: For each scalar parameter, the p-value of a chi-squared test that its ranks are uniform.
    """

    ranks: dict[str, np.ndarray]
    p_values: dict[str, float]

    @property
    def passed(self) -> bool:
        """Whether uniformity holds at the 1% level, with Bonferroni's correction over all scalars."""
        return min(self.p_values.values(), default=1.0) * len(self.p_values) > 0.01

    def __repr__(self) -> str:
        worst = sorted(self.p_values, key=self.p_values.__getitem__)[:5]
        verdict = "The ranks are uniform, as they should be." if self.passed else "The ranks are not uniform."
        return f"{verdict} Smallest p-values of {len(self.p_values)}: " + ", ".join(
            f"{x} {self.p_values[x]:.2g}" for x in worst
        )


def calibrate(
    model: BoundModel,
    simulations: int = 400,
    *,
    executor: Any = None,
    seed: int | None = None,
    **options: Any,
) -> Calibration:
    """Simulation-based calibration (Talts et al. 2018): fit data drawn from the prior, and rank the truth.

    Other keywords go to `sample`, which by default runs one chain and keeps one draw in ten.
    """
    from scipy.stats import chisquare

    seed, simulations = (
        resolve_seed(seed),
        checks.check_integer("simulations", simulations, 5 * BIN_COUNT, MAX_SIMULATIONS),
    )
    options = {
        "chains": 1,
        "thin": 10,
        "iter_sampling": 10 * (RANK_COUNT - 1),
        "variables": sorted({name.partition(".")[0] for name in model.info.parameters}),
    } | options
    truths, fits = zip(*_fit_simulations(model, simulations, executor, seed, options))
    draw_counts = np.array([fit.chains * fit.num_draws for fit in fits])
    if draw_counts.min() < RANK_COUNT - 1:
        raise SamplingError(f"calibration needs {RANK_COUNT - 1} draws of each fit, not {draw_counts.min()}")
    fit_rows = np.linspace(0, draw_counts - 1, RANK_COUNT - 1, axis=1).round().astype(int)
    ranks: dict[str, np.ndarray] = {}
    labelled = Fit({}, {"lp": np.empty((0, 0))}, model.info)  # the fits have only coded data
    for name in model.info.parameters:
        if len({truth[name].shape for truth in truths}) > 1:
            raise SamplingError(f"cannot rank '{name}', whose size is random in transformed data")
        draws = np.stack(
            [
                np.concatenate([[truth[name]], fit[name][rows]])
                for truth, fit, rows in zip(truths, fits, fit_rows)
            ]
        )
        for labels, columns in get_scalar_columns({name: draws}, labelled.get_axis_labels):
            ranks |= {
                label: (x[:, 1:] < x[:, :1]).sum(axis=1) for label, x in zip(labels, columns) if np.ptp(x) > 0
            }
    counts = {
        label: np.bincount(values * BIN_COUNT // RANK_COUNT, minlength=BIN_COUNT)
        for label, values in ranks.items()
    }
    return Calibration(ranks, {label: float(chisquare(values).pvalue) for label, values in counts.items()})
