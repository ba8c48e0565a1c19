"""The methods `generate_quantities`, `log_prob` and `diagnose`, which evaluate at given points."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
from numpy.random import Generator

from stanlite.cmdstan.console import format_exception
from stanlite.cmdstan.invocation import Invocation, check_no_integer_values, read_values
from stanlite.errors import DataError, SamplingError
from stanlite.evaluation.bound_model import BoundModel
from stanlite.frontend.queries import get_declarations
from stanlite.methods.objective import make_objective
from stanlite.results.stan_csv.formatting import format_column_name, format_comments
from stanlite.results.stan_csv.reader import read_all_rows
from stanlite.utils.seeds import create_sampler_rng

_PROFILED_DRAW_COUNT = 16


def read_parameter_values(model: BoundModel, path: str) -> list[Mapping[str, object]]:
    """Return the parameters in each row of a Stan CSV file, or the values in another file."""
    if Path(path).suffix != ".csv":
        return [read_values(path)]
    draws = read_all_rows(Path(path))
    arrays = {name: draws[name] for name in (*model.info.parameters, *model.info.integers) if name in draws}
    return [{name: x[row] for name, x in arrays.items()} for row in range(draws.num_draws)]


def run_generate_quantities(invocation: Invocation) -> int:
    from stanlite.results.predictions.generate import generate_quantities

    model = invocation.model
    stems = {declaration.name for declaration in get_declarations(model.program.generated_quantities)}
    if not invocation.arguments["generate_quantities.fitted_params"]:
        raise SamplingError("generate_quantities requires fitted_params, the path of a Stan CSV file")
    check_no_integer_values(model, model.info.integers, "generate_quantities")
    paths = invocation.list_paths("generate_quantities.fitted_params", invocation.chain_ids)
    draw_count = 0
    for chain, (path, chain_id) in enumerate(zip(paths, invocation.chain_ids)):
        fitted = read_all_rows(Path(path))
        draw_count += fitted.num_draws
        draws = generate_quantities(model, fitted, seed=invocation.derive_seed(chain_id))
        variables = {name: draws.draws(name) for name in draws if name.partition(".")[0] in stems}
        if not any(values.size for values in variables.values()):
            raise SamplingError("the model doesn't generate any quantities of interest")
        rows, warnings = invocation.create_row_writer({}, variables), fitted.warnings + draws.warnings
        with invocation.open_output(chain, warnings) as file:
            file.write(rows.header)
            rows.write_rows(file, 0)
        for warning in warnings:
            print(format_exception(warning))
    if invocation.has_profile_blocks:
        last_rows = read_parameter_values(model, paths[0])[-_PROFILED_DRAW_COUNT:]
        invocation.write_profiles(np.array([list(map(model.unconstrain, last_rows))]), 0, draw_count)
    return 0


def _read_unconstrained_points(path: str, dimension: int) -> list[np.ndarray]:
    message = f"{path} must have params_r: {dimension} numbers, or an array of such vectors"
    try:
        points = np.array(read_values(path)["params_r"], float, ndmin=2)
    except (KeyError, TypeError, ValueError):
        raise DataError(message) from None
    if points.shape[1:] != (dimension,):
        raise DataError(message)
    return list(points)


def _to_column_name(label: str, model: BoundModel) -> str:
    """Return CmdStan's name for the coordinate `label`, such as "pairs.3:2.1" for "pairs.2[3,1]"."""
    match = re.fullmatch(r"(\w+(?:\.\d+)*)(?:\[(.*)\])?(.*)", label)
    assert match
    name, index, suffix = match.groups("")
    return format_column_name(name, list(map(int, re.findall(r"\d+", index))), model.info.dims) + suffix


def run_log_prob(invocation: Invocation) -> int:
    arguments, model = invocation.arguments, invocation.model
    constrained, unconstrained = (arguments[f"log_prob.{x}constrained_params"] for x in ("", "un"))
    if bool(constrained) == bool(unconstrained):
        raise SamplingError("log_prob requires exactly one of constrained_params and unconstrained_params")
    if constrained:
        value_sets = read_parameter_values(model, constrained)
        check_no_integer_values(model, value_sets[0], "log_prob")
        points = [model.unconstrain(values) for values in value_sets]
    else:
        points = _read_unconstrained_points(unconstrained, model.dimension)
    results = [model.log_density_gradient(x, jacobian=arguments["log_prob.jacobian"]) for x in points]
    table = np.array([[value, *gradient] for value, gradient in results])
    names = [f"g_{_to_column_name(label, model)}" for label in model.parameter_names]
    rows = invocation.create_row_writer(dict(zip(["lp__", *names], table.T[:, None])), {})
    with invocation.open_output() as file:
        file.write(rows.header)
        rows.write_rows(file, 0)
    return 0


def run_diagnose(invocation: Invocation) -> int:
    """Compare the gradient at the initial point with central differences."""
    from stanlite.methods.optimize import find_initial_point

    arguments, model = invocation.arguments, invocation.model
    objective, rng = make_objective(model.density), Generator(create_sampler_rng(invocation.seed))
    point = find_initial_point(model, objective, invocation.read_inits()[0], rng)
    (log_density, gradient), epsilon = objective(point), arguments["diagnose.gradient.epsilon"]
    differences = np.empty(len(point))
    for index in range(len(point)):
        step = epsilon * np.eye(1, len(point), index)[0]
        differences[index] = (objective(point + step)[0] - objective(point - step)[0]) / (2 * epsilon)
    errors, sig_figs = gradient - differences, arguments["output.sig_figs"]
    number_format = f"15.{sig_figs if sig_figs >= 0 else 8}g"
    headings = "".join(f"{heading:>16}" for heading in ("value", "model", "finite diff", "error"))
    lines = [
        "",
        f" Log probability={format(log_density, number_format).strip()}",
        "",
        f" param idx{headings}",
    ]
    for index, row in enumerate(zip(point, gradient, differences, errors)):
        lines.append(f"{index:10}" + "".join(f" {number:{number_format}}" for number in row))
    print("\n".join(["TEST GRADIENT MODE", *lines]))
    with invocation.open_output() as file:
        file.write(format_comments(lines))
    return int(not (abs(errors) <= arguments["diagnose.gradient.error"]).all())
