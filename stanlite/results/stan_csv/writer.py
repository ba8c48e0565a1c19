"""Writes a fit as Stan CSV files, with CmdStan's configuration and metric JSON files."""

import math
import re
from itertools import count, takewhile
from pathlib import Path

import numpy as np

from stanlite.errors import FilePath, RunError, StanliteError
from stanlite.results.draws import Draws
from stanlite.results.io.atomic import write_atomically
from stanlite.results.stan_csv.formatting import (
    RowWriter,
    format_adaptation,
    format_comments,
    format_config_comments,
    format_config_json,
    format_metric_json,
    format_timing,
)
from stanlite.results.stan_csv.reader import SAMPLER_COLUMNS, read_header
from stanlite.version import __version__

_MAX_EXPANDED_DIMENSION = 1000  # a larger low-rank metric is not expanded into a dense matrix
_RIEMANNIAN_ALGORITHMS = ("rmhmc", "smmala", "mmala")  # their metric depends on the position
_JSON_SUFFIXES = ("_config.json", "_metric.json")


def _get_inverse_metrics(fit: Draws) -> np.ndarray | None:
    """Return `fit.inv_metric`, or None if the fit has no metric that CmdStan's format can represent."""
    sampler = fit.groups["sampler"]
    if "scale" not in sampler or fit.info.options.get("algorithm") in _RIEMANNIAN_ALGORITHMS:
        return None
    dimension, rank = sampler["scale"].shape[1], sampler["rank"].max()
    if 0 < rank < dimension and dimension > _MAX_EXPANDED_DIMENSION:
        return None
    try:
        return fit.inv_metric
    except StanliteError:  # a rescaled fit may lack the draws from which it is estimated
        return None


def _get_step_sizes(fit: Draws) -> list[float] | None:
    """Return each chain's step size after warm-up, or None if no adaptive sampler produced the draws."""
    if "step_size" in fit.groups["sampler"]:
        return fit.step_size.tolist()
    if fit.num_draws and "step_size" in fit.sample_stats:
        return fit.sample_stats["step_size"][:, -1].tolist()
    return [math.nan] * fit.chains if fit.info.saved_warmup else None


def _count_iterations(requested: int | None, row_count: int, thin: int) -> int:
    """Return `requested` if thinning it gives `row_count` rows, or else a count that does."""
    return requested if requested and math.ceil(requested / thin) == row_count else row_count * thin


def _build_config(fit: Draws, is_adaptive: bool, metric_type: str) -> dict[str, object]:
    """Return CmdStan's argument tree, without the arguments that differ between chains.

    The tree selects the layout that readers parse: `hmc` has an adaptation block and `fixed_param` has none.
    The `stanlite_` keys record the actual method and algorithm.
    """
    info, options = fit.info, fit.info.options
    thin, iter_warmup, inits = options.get("thin", 1), options.get("iter_warmup") or 0, options.get("inits")
    engine = {"value": "nuts", "nuts": {"max_depth": options.get("max_treedepth", 10)}}
    hmc = {"value": "hmc", "hmc": {"engine": engine, "metric": {"value": metric_type}}}
    adapt = {"engaged": is_adaptive and iter_warmup > 0 and options.get("adapt_engaged", True)}
    if isinstance(options.get("adapt_delta"), float):
        adapt["delta"] = options["adapt_delta"]
    sample = {
        "num_samples": _count_iterations(options.get("iter_sampling"), fit.num_draws, thin),
        "num_warmup": _count_iterations(iter_warmup, info.saved_warmup, thin) or iter_warmup,
        "save_warmup": info.saved_warmup > 0,
        "thin": thin,
        "adapt": adapt,
        "algorithm": hmc if is_adaptive else {"value": "fixed_param"},
        "num_chains": 1,
    }
    provenance = {
        "version": __version__,
        "method": info.method,
        "algorithm": options.get("algorithm"),
        "transitions": info.transitions if info.transitions > 1 else None,
        "rescaled": " ".join(info.rescaled) or None,
        "parameters": " ".join(info.parameters) or None,
        "converged": None if info.converged is None else bool(info.converged),
        "pareto_k": info.pareto_k,
        "new_data": options.get("new_data") or None,
        "prior": options.get("prior") or None,
        "placeholder_columns": " ".join(
            column for column, name in SAMPLER_COLUMNS.items() if name not in fit.sample_stats
        )
        or None,
    }
    return {
        "method": {"value": "sample", "sample": sample},
        "init": "2" if inits is None else str(inits) if isinstance(inits, int | float) else "user",
        "random": {"seed": fit.seed or 0},
        "num_threads": 1,
    } | {f"stanlite_{key}": value for key, value in provenance.items() if value is not None}


def _list_exported_files(directory: Path, stem: str) -> list[Path]:
    """Return the paths that an earlier export with this `stem` may occupy in `directory`."""
    csv_paths = takewhile(Path.is_file, (directory / f"{stem}_{chain_id}.csv" for chain_id in count(1)))
    return [
        path.with_name(path.stem + suffix)
        for path in csv_paths
        if read_header(path).is_export
        for suffix in (".csv", *_JSON_SUFFIXES)
    ]


def write_csv(fit: Draws, output_directory: FilePath, replace: bool) -> list[str]:
    """Write all files atomically, and return the CSV paths. `replace` allows overwriting an export."""
    directory = Path(output_directory)
    stem = re.sub(r"\W", "_", Path(fit.recipe.name).stem if fit.recipe else "model", flags=re.ASCII)
    step_sizes, inv_metrics = _get_step_sizes(fit), _get_inverse_metrics(fit)
    metric_type = "dense_e" if inv_metrics is not None and inv_metrics.ndim == 3 else "diag_e"
    shared_config = _build_config(fit, step_sizes is not None, metric_type)
    warmup_count, row_count = fit.info.saved_warmup, fit.info.saved_warmup + fit.num_draws
    placeholder = np.zeros((fit.chains, row_count))
    rows = RowWriter(
        {column: fit.groups["stats"].get(name, placeholder) for column, name in SAMPLER_COLUMNS.items()},
        {name: fit.draws(name, inc_warmup=warmup_count > 0) for name in fit},
        fit.info.dims,
    )

    def write_chain(chain: int, path: Path) -> None:
        config = shared_config | {"id": chain + 1, "output": {"file": path.name, "sig_figs": 17}}
        inv_metric = None if inv_metrics is None else inv_metrics[chain]
        with open(path, "w", encoding="utf-8", newline="\n") as file:
            file.write(format_config_comments(f"{stem}_model", config) + rows.header)
            rows.write_rows(file, chain, 0, warmup_count)
            if step_sizes:
                file.write(format_adaptation(step_sizes[chain], inv_metric))
            rows.write_rows(file, chain, warmup_count, row_count)
            file.write(format_comments(format_timing(0, 0)))  # readers require it; no chain is timed
        path.with_name(f"{path.stem}_config.json").write_text(format_config_json(f"{stem}_model", config))
        if step_sizes and inv_metric is not None:
            content = format_metric_json(step_sizes[chain], metric_type, inv_metric)
            path.with_name(f"{path.stem}_metric.json").write_text(content)

    csv_paths = [directory / f"{stem}_{chain + 1}.csv" for chain in range(fit.chains)]
    suffixes = _JSON_SUFFIXES[: 1 if inv_metrics is None else 2]
    paths = csv_paths + [path.with_name(path.stem + suffix) for path in csv_paths for suffix in suffixes]
    try:
        directory.mkdir(parents=True, exist_ok=True)
        # Readers would combine the remaining files of a replaced export with the new ones.
        stale_paths = set(_list_exported_files(directory, stem) if replace else ()) - set(paths)
        with write_atomically(paths, replace=replace) as temporary_paths:
            for chain in range(fit.chains):
                write_chain(chain, temporary_paths[chain])
        for path in stale_paths:
            path.unlink(missing_ok=True)
    except OSError as error:
        raise RunError(f"cannot write {error.filename}: {error.strerror}") from None
    return list(map(str, csv_paths))
