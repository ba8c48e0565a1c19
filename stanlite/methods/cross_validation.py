"""Cross-validation by refits, each of which omits some terms of the likelihood."""

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stanlite.errors import StanliteError
from stanlite.evaluation.bound_model import BoundModel
from stanlite.methods.executors import run_on_executor
from stanlite.methods.folds import partition_terms
from stanlite.methods.sample_options import SampleOptions
from stanlite.methods.sampling import sample
from stanlite.recipe import Recipe
from stanlite.results.cross_validation import CrossValidation
from stanlite.results.draws import Draws
from stanlite.results.held_out import HeldOutScores, TermEvaluator
from stanlite.results.predictions.latents import condition_on_integers
from stanlite.results.predictions.validation import plans
from stanlite.results.predictions.validation.leaks import check_row_order, select_outcomes
from stanlite.transforms.held_out import HELD_OUT_SUFFIX, derive_training_program
from stanlite.utils.logs import log_warnings
from stanlite.utils.seeds import resolve_seed

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from numpy.typing import ArrayLike

MAX_UNIT_ERROR = 0.25  # of a log density. Beyond it, fewer than 16 effective draws carry the estimate.
_STORAGE_OPTIONS = ("output", "format", "variables", "save_warmup")


class _RefitTask(NamedTuple):
    """Samples without the `terms` of the outcomes `names`, and scores their `units`."""

    recipe: Recipe
    names: Sequence[str]
    terms: np.ndarray
    units: np.ndarray
    options: Mapping[str, Any]

    def score_refit(self) -> tuple[HeldOutScores, list[str]]:
        """Return the scores, and the problems of the refit."""
        recipe, model = self.recipe, BoundModel.from_recipe(self.recipe)
        evaluator = TermEvaluator(model, self.names)
        mask = np.zeros(sum(evaluator.term_counts), np.int64)
        mask[self.terms] = 1
        masks = {name: np.zeros(math.prod(shape), np.int64) for name, shape in evaluator.shapes.items()}
        masks |= dict(zip(self.names, np.split(mask, np.cumsum(evaluator.term_counts))))
        data = {**recipe.data, **{name + HELD_OUT_SUFFIX: values for name, values in masks.items()}}
        transforms = (*recipe.transforms, derive_training_program.__name__)
        training = BoundModel.from_recipe(recipe._replace(data=data, transforms=transforms))
        kept = [name.partition(".")[0] for name in (*model.info.parameters, *model.info.integers)]
        # Without its wrapper, `sample` logs nothing: the problems of all refits are reported together.
        refit = inspect.unwrap(sample)(training, SampleOptions(**self.options, variables=kept or None))
        problems = refit.warnings + refit.find_convergence_problems(refit.summary())
        return evaluator.score_units(refit, self.terms, self.units), problems


def _resolve_options(fit: Draws, changes: Mapping[str, Any], is_remote: bool) -> dict[str, Any]:
    """Return the sampler's options of `fit`, with `changes`."""
    if given := [name for name in _STORAGE_OPTIONS if changes.get(name) is not None]:
        raise StanliteError(f"cross-validation keeps no draws, so it takes no {given[0]}")
    defaults = {option.name: option.default for option in SampleOptions.declared}
    options = {
        name: value
        for name, value in fit.info.options.items()
        if not (np.isscalar(value) and value == defaults.get(name)) and value is not None
    }
    if all(entry is None for entry in options.get("inits", ())):
        options.pop("inits", None)
    options |= {"parallel_chains": 1, "threads_per_chain": 1, "show_progress": False} if is_remote else {}
    options |= {name: value for name, value in changes.items() if value is not None}
    options = {name: value for name, value in options.items() if name not in _STORAGE_OPTIONS}
    SampleOptions(**options)
    return options


def _create_evaluator(fit: Draws, variable: str | None) -> TermEvaluator:
    """Return the evaluator of the outcomes to hold out, or refuse before any sampling."""
    if fit.info.method != "sample":
        raise StanliteError(f"refits require a fit by sample, but this one is by {fit.info.method}")
    conditional = condition_on_integers(fit.bound_model)
    plans.check_likelihood(conditional, fit)
    names = select_outcomes(conditional, fit, variable)
    derive_training_program(conditional.program)
    return TermEvaluator(fit.bound_model, names)


def _describe_refits(problems: Sequence[list[str]]) -> list[str]:
    """Return one warning for the `problems` of all the folds, if any."""
    failed = [fold for fold, messages in enumerate(problems, 1) if messages]
    return [
        f"{len(failed)} of {len(problems)} refits have sampling problems (folds "
        f"{', '.join(map(str, failed)):.100}). In fold {fold}: {' '.join(problems[fold - 1])}"
        for fold in failed[:1]
    ]


def _describe_imprecise_units(mcse: np.ndarray, labels: Sequence[str] | None) -> list[str]:
    """Return the warning about units whose Monte Carlo error `mcse` is large or undefined, if any."""
    indexes = np.flatnonzero(~(mcse <= MAX_UNIT_ERROR)).tolist()
    units = f"groups ({', '.join(labels[x] for x in indexes):.100})" if labels else "observations"
    message = (
        f"The predictive density of {len(indexes)} of {len(mcse)} held-out {units} rests on a few draws, so "
        "elpd is biased downwards and its Monte Carlo error is understated. Raise iter_sampling."
    )
    return [message] if indexes else []


def cross_validate(
    fit: Draws,
    folds: "int | str | ArrayLike",
    groups: "str | ArrayLike | None",
    subset: "ArrayLike | None",
    variable: str | None,
    executor: "Executor | None",
    seed: int | None,
    changes: Mapping[str, Any],
) -> CrossValidation:
    """Implement `Fit.cross_validate`. `changes` are those of the sampler's options."""
    evaluator, model = _create_evaluator(fit, variable), fit.bound_model
    options = _resolve_options(fit, changes, executor is not None)
    seed, terms = resolve_seed(fit.seed if seed is None else seed), evaluator.find_observed_terms(fit)
    shapes = {name: evaluator.shapes[name] for name in evaluator.names}
    units, unit_folds, labels = partition_terms(model, shapes, terms, folds, groups, subset)
    for column in (x for x in (folds, groups) if isinstance(x, str)):
        check_row_order(condition_on_integers(model), evaluator.names, column)
    term_folds = np.where(units < 0, -1, unit_folds[units])
    tasks = (
        _RefitTask(
            model.recipe,
            evaluator.names,
            terms[term_folds == fold],
            units[term_folds == fold],
            options | {"seed": seed + 1 + fold},
        ).score_refit
        for fold in range(int(unit_folds.max()) + 1)
    )
    scores, problems = zip(*run_on_executor(tasks, executor))
    elpd, mcse = np.empty((2, len(unit_folds)))
    for fold, part in enumerate(scores):
        elpd[unit_folds == fold], mcse[unit_folds == fold] = part.elpd, part.mcse
    warnings = _describe_refits(problems) + _describe_imprecise_units(mcse, labels)
    log_warnings(warnings)
    fitted = evaluator.score_units(fit, terms[units >= 0], units[units >= 0]).elpd
    with np.errstate(invalid="ignore"):
        return CrossValidation(
            elpd=float(elpd.sum()),
            se=math.sqrt(len(elpd) * elpd.var()),
            mcse=math.sqrt(sum(part.total_variance for part in scores)),
            p=float((fitted - elpd).sum()),
            elpd_i=elpd,
            mcse_i=mcse,
            fold_i=unit_folds + 1,
            groups=labels,
            unit_indexes=units,
            observed={name: model.observed[name] for name in evaluator.names},
            warnings=warnings,
        )
