"""Converts a fit to ArviZ's groups and to a pandas frame."""

import contextlib
import importlib.metadata
import importlib.util
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from stanlite.errors import CompileError, DomainError, require_extra
from stanlite.results import blocks
from stanlite.results.draws import Draws
from stanlite.results.pointwise import LogLikelihood, compute_replicates, get_replicates
from stanlite.results.summary import get_scalar_columns
from stanlite.version import __version__

if TYPE_CHECKING:
    import pandas
    import xarray

_Arrays = Mapping[str, np.ndarray]


def _build_dataset(
    fit: Draws, arrays: _Arrays, has_draws: bool, reserved_names: set[str]
) -> "xarray.Dataset":
    """Name each axis after its size variable, unless that is in `reserved_names`. Coordinates start at 1."""
    import xarray

    sample_dims = ["chain", "draw"] if has_draws else []
    variables, coords = {}, dict[str, list[str] | np.ndarray]()
    for name, values in arrays.items():
        size_names, dims = [*fit.info.dims.get(name, ()), *[None] * values.ndim], list(sample_dims)
        for axis, (size_name, length) in enumerate(zip(size_names, values.shape[len(sample_dims) :])):
            dim = size_name or ""
            if (
                not dim
                or dim in reserved_names
                or dim in dims
                or len(coords.get(dim, range(length))) != length
            ):
                dim = f"{name}_dim_{axis}"
            dims.append(dim)
            labels = fit.labels.get(size_name or "")
            coords[dim] = labels if labels and len(labels) == length else np.arange(1, length + 1)
        coords |= {dim: np.arange(length) for dim, length in zip(sample_dims, values.shape)}
        variables[f"{name}_" if name in ("chain", "draw") else name] = dims, values
    attributes = {"inference_library": "stanlite", "inference_library_version": __version__}
    return xarray.Dataset(variables, coords, attributes | {"method": fit.info.method})


def build_tree(fit: Draws, groups: Mapping[str, _Arrays]) -> "xarray.DataTree":
    """Return a tree of the non-empty `groups`, with the dimension names and labels of `fit`."""
    require_extra("arviz", "xarray")
    import xarray

    reserved_names = {"chain", "draw", *[name for arrays in groups.values() for name in arrays]}
    return xarray.DataTree.from_dict(
        {
            group: _build_dataset(fit, arrays, not group.endswith("_data"), reserved_names)
            for group, arrays in groups.items()
            if arrays
        }
    )


def convert_for_arviz(tree: "xarray.DataTree") -> Any:
    """Return `tree`, or an `InferenceData` under ArviZ 0.x, which does not accept a `DataTree`."""
    if importlib.util.find_spec("arviz") and importlib.metadata.version("arviz").startswith("0."):
        return importlib.import_module("arviz").InferenceData.from_datatree(tree)
    return tree


def _collect_log_likelihood(fit: Draws) -> _Arrays:
    """Return the log likelihood, as lazy arrays if computing it would exceed `MAX_RESIDENT_VALUES`."""
    source = LogLikelihood(fit)
    is_view = "log_lik" in fit and np.may_share_memory(
        source.compute_block(slice(1))["log_lik"], fit.draws("log_lik")
    )
    if is_view or fit.chains * fit.num_draws * source.term_count <= blocks.MAX_RESIDENT_VALUES:
        return source.compute_block(slice(None))
    from stanlite.results.lazy_arrays import create_lazy_array

    return {name: create_lazy_array(source, name) for name in source.shapes}


def build_fit_tree(fit: Draws, log_likelihood: bool | None, predictive: bool) -> "xarray.DataTree":
    """Return `fit` in the groups of ArviZ's schema. `log_likelihood=None` includes that group if it can."""
    require_extra("arviz", "xarray")
    stored_replicates = get_replicates(fit)
    has_new_data = fit.info.is_prediction and bool(fit.info.uses_new_data or fit.info.unobserved)
    draws_group, stats_group, replicates_group = (
        ("prior", "sample_stats_prior", "prior_predictive")
        if fit.info.is_prior
        else ("posterior", "sample_stats", "predictions" if has_new_data else "posterior_predictive")
    )
    groups: dict[str, _Arrays] = {
        draws_group: {name: fit.draws(name) for name in fit if name not in stored_replicates},
        stats_group: fit.sample_stats,
        replicates_group: compute_replicates(fit) if predictive else stored_replicates,
    }
    if warmup_count := fit.info.saved_warmup:
        groups[f"warmup_{draws_group}"] = {
            name: fit.draws(name, inc_warmup=True)[:, :warmup_count] for name in fit
        }
        groups[f"warmup_{stats_group}"] = fit.warmup_sample_stats
    if fit.recipe:
        groups["observed_data"] = fit.observed
        size_names = {size_name for dims in fit.info.dims.values() for size_name in dims}
        excluded_names = {*fit.observed, *fit.info.unobserved, *size_names}
        groups["predictions_constant_data" if replicates_group == "predictions" else "constant_data"] = {
            name: values for name, values in fit.recipe.data.items() if name not in excluded_names
        }
    has_parameters = all(name in fit for name in fit.info.parameters)
    is_derivable = "log_lik" in fit or (fit.recipe and has_parameters)
    try:
        if log_likelihood or (log_likelihood is None and is_derivable and not fit.info.is_prior):
            groups["log_likelihood"] = _collect_log_likelihood(fit)
    except CompileError:
        if log_likelihood:
            raise
    if log_likelihood is not False and fit.recipe and has_parameters and not fit.info.is_prior:
        from stanlite.results.predictions.log_prior import compute_log_priors

        with contextlib.suppress(CompileError, DomainError):
            groups["log_prior"] = compute_log_priors(fit)
    return build_tree(fit, groups)


def to_frame(fit: Draws) -> "pandas.DataFrame":
    require_extra("arviz", "pandas")
    import pandas

    chain, draw = np.indices((fit.chains, fit.num_draws)).reshape(2, -1) + 1
    columns = {"chain__": chain, "draw__": draw} | {
        f"{name}__": values.ravel() for name, values in fit.sample_stats.items()
    }
    for labels, values in get_scalar_columns({name: fit.draws(name) for name in fit}, fit.get_axis_labels):
        columns |= {label: column.ravel() for label, column in zip(labels, values)}
    return pandas.DataFrame(columns)
