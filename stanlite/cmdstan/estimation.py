"""The methods `optimize`, `laplace`, `variational` and `pathfinder`."""

import json
from collections.abc import Mapping
from contextlib import suppress
from io import StringIO
from pathlib import Path

import numpy as np
from numpy.random import Generator

from stanlite.cmdstan.evaluation import read_parameter_values
from stanlite.cmdstan.invocation import Invocation
from stanlite.errors import DomainError, SamplingError
from stanlite.evaluation.bound_model import BoundModel
from stanlite.methods.approximations import MAX_LAPLACE_DIMENSION, approximate_at_mode, fit_variational
from stanlite.methods.optimize import check_dimension, optimize
from stanlite.methods.options import LaplaceOptions, OptimizeOptions, PathfinderOptions, VariationalOptions
from stanlite.methods.pathfinder import fit_paths
from stanlite.results import Fit
from stanlite.results.stan_csv.formatting import format_comments
from stanlite.results.stan_csv.reader import read_header
from stanlite.utils.seeds import create_output_rng, create_sampler_rng

# Values of Stan's TerminationCondition.
_RELATIVE_GRADIENT, _ITERATION_LIMIT, _LINE_SEARCH_FAILED = 31, 40, -1


def _write_fit(
    invocation: Invocation, fit: Fit, statistics: Mapping[str, np.ndarray], preamble: str = ""
) -> None:
    """Print the warnings of `fit`, and write its draws after the text `preamble`."""
    for warning in fit.warnings:
        print(f"Warning: {warning}")
    rows = invocation.create_row_writer(statistics, {name: fit.draws(name) for name in fit})
    pareto_k = None if fit.pareto_k is None else min(float(fit.pareto_k), 1e300)  # JSON has no infinity
    with invocation.open_output(0, fit.warnings, pareto_k=pareto_k) as file:
        file.write(rows.header + preamble)
        rows.write_rows(file, 0)
    invocation.write_profiles(fit.groups["sampler"].get("position"))


def _compute_full_log_densities(model: BoundModel, fit: Fit) -> np.ndarray:
    """Return the log density at each draw with its constant terms, as CmdStan's ADVI and Pathfinder do."""
    values = np.full_like(fit.sample_stats["lp"], -np.inf)
    for index, point in enumerate(fit.unconstrained_draws[0]):
        with suppress(DomainError):
            values[0, index] = model.densities.compute_value(point, jacobian=True, propto=False)
    return values


def run_optimize(invocation: Invocation) -> int:
    arguments = invocation.arguments
    arguments["optimize.iter"] = arguments.get_given("optimize.iter") or OptimizeOptions().iter
    options = OptimizeOptions(
        algorithm=arguments["optimize.algorithm"],
        jacobian=arguments["optimize.jacobian"],
        iter=arguments["optimize.iter"],
        seed=invocation.seed,
        inits=invocation.read_inits(),
    )
    fit = optimize(invocation.model, options)
    if fit.converged:
        code, message = _RELATIVE_GRADIENT, "normally: \n  Convergence detected"
    elif fit.sample_stats["iterations"].item() >= options.iter:
        code, message = _ITERATION_LIMIT, "normally: \n  Maximum number of iterations hit"
    else:
        code, message = _LINE_SEARCH_FAILED, "with error: \n  Line search failed to reach a mode"
    print(f"Optimization terminated {message}")
    _write_fit(invocation, fit, {"lp__": fit.sample_stats["lp"], "converged__": np.array([[code]])})
    return int(code == _LINE_SEARCH_FAILED)


def run_laplace(invocation: Invocation) -> int:
    arguments, model = invocation.arguments, invocation.model
    mode_path, jacobian = arguments["laplace.mode"], arguments["laplace.jacobian"]
    if not mode_path or (mode_path.endswith(".csv") and read_header(Path(mode_path)).method != "optimize"):
        raise SamplingError("laplace requires mode, the path of the result of optimize or of a JSON file")
    check_dimension(model, "laplace", MAX_LAPLACE_DIMENSION)
    mode = model.unconstrain(read_parameter_values(model, mode_path)[-1])
    options = LaplaceOptions(draws=arguments["laplace.draws"], seed=invocation.seed)
    rng = Generator(create_sampler_rng(options.seed))
    fit = approximate_at_mode(model, options, mode, rng, [], jacobian)
    value, gradient, hessian = model.log_density_hessian(mode, jacobian=jacobian)
    offsets = fit.unconstrained_draws - mode
    log_q = 0.5 * (offsets @ hessian * offsets).sum(axis=-1)  # CmdStan omits the normalizing constant
    _write_fit(invocation, fit, {"log_p__": fit.sample_stats["lp"], "log_q__": log_q})
    if path := arguments["output.diagnostic_file"]:
        content = {"lp_mode": value, "gradient": gradient.tolist(), "Hessian": hessian.tolist()}
        Path(path).write_text(json.dumps(content))
    return 0


def run_variational(invocation: Invocation) -> int:
    arguments, model = invocation.arguments, invocation.model
    options = VariationalOptions(
        algorithm=arguments["variational.algorithm"],
        iter=arguments["variational.iter"],
        draws=arguments["variational.output_samples"],
        seed=invocation.seed,
        inits=invocation.read_inits(),
    )
    fit, normal = fit_variational(model, options)
    if not fit.converged:
        print("The algorithm may not have converged.")
    log_p = _compute_full_log_densities(model, fit)
    # CmdStan omits the normalizing constant.
    log_g = fit.sample_stats["lp_approx"] + normal.log_determinant + model.dimension * np.log(2 * np.pi) / 2
    columns = {"lp__": np.zeros_like(log_p), "log_p__": log_p, "log_g__": log_g}
    mean = model.compute_outputs(normal.mean[None], create_output_rng(options.seed, 1))[0]
    # CmdStanPy requires the step size `eta`, which L-BFGS does not have. The first row is the mean.
    preamble = StringIO()
    preamble.write(format_comments(["Stepsize adaptation complete.", "eta = nan"]))
    invocation.create_row_writer(
        dict.fromkeys(columns, np.zeros((1, 1))), {name: row[None] for name, row in mean.items()}
    ).write_rows(preamble, 0)
    _write_fit(invocation, fit, columns, preamble.getvalue())
    return 0


def run_pathfinder(invocation: Invocation) -> int:
    arguments, path_count = invocation.arguments, invocation.arguments["pathfinder.num_paths"]
    options = PathfinderOptions(
        num_paths=path_count,
        num_single_draws=arguments["pathfinder.num_draws"],
        num_elbo_draws=arguments["pathfinder.num_elbo_draws"],
        history_size=arguments["pathfinder.history_size"],
        draws=arguments["pathfinder.num_psis_draws"],
        iter=arguments["pathfinder.max_lbfgs_iters"],
        seed=invocation.seed,
        inits=invocation.read_inits(path_count),
    )
    resample = (
        path_count > 1 and arguments["pathfinder.psis_resample"] and arguments["pathfinder.calculate_lp"]
    )
    fit, path_indices = fit_paths(invocation.model, options, resample)
    columns = {
        "lp_approx__": fit.sample_stats["lp_approx"],
        "lp__": _compute_full_log_densities(invocation.model, fit),
        "path__": arguments["id"] + path_indices[None],
    }
    _write_fit(invocation, fit, columns)
    return 0
