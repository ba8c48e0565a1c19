"""The tree of CmdStan's arguments, with their types and CmdStan's defaults."""

import math
from collections.abc import Callable, Mapping
from typing import NamedTuple, TypeAlias

Scalar: TypeAlias = bool | int | float | str


class ValueArgument(NamedTuple):
    """An argument `name=value`. Unless `is_used`, it tunes an algorithm of CmdStan's and has no effect."""

    default: Scalar
    description: str  # of the valid values
    parse: Callable[[str], Scalar | None]  # returns None, or raises ValueError, for an invalid value
    is_used: bool = True


class Choice(NamedTuple):
    """An argument `name=option`, which makes the arguments of that option valid. The first is the default."""

    options: Mapping[str, "Group"]

    @property
    def default(self) -> str:
        return next(iter(self.options))


Group: TypeAlias = Mapping[str, "ValueArgument | Choice | Group"]
_BOOLEANS = {"0": False, "false": False, "1": True, "true": True}


def _make_flag(default: bool) -> ValueArgument:
    return ValueArgument(default, "0, 1, false or true", _BOOLEANS.get)


def _make_text(default: str = "") -> ValueArgument:
    return ValueArgument(default, "text", str)


def _make_integer(default: int, minimum: int = 1, maximum: int = 2**31 - 1) -> ValueArgument:
    def parse_integer(text: str) -> int | None:
        number = float(text)  # R writes 100000 as 1e+05
        return int(number) if number.is_integer() and minimum <= number <= maximum else None

    return ValueArgument(default, f"an integer from {minimum} to {maximum}", parse_integer)


def _make_positive(default: float, limit: float = math.inf) -> ValueArgument:
    description = "a positive number" + (f" below {limit:g}" if limit < math.inf else "")
    return ValueArgument(default, description, lambda text: float(text) if 0 < float(text) < limit else None)


def _make_unused(*names: str) -> Group:
    def parse_number(text: str) -> float | None:
        return float(text) if 0 <= float(text) < math.inf else None

    return dict.fromkeys(names, ValueArgument(0, "a number of at least 0", parse_number, is_used=False))


_BFGS = _make_unused("init_alpha", "tol_obj", "tol_rel_obj", "tol_grad", "tol_rel_grad", "tol_param")
_HMC: Group = {
    "engine": Choice(
        {"nuts": {"max_depth": _make_integer(10, 1, 30)}, "static": {"int_time": _make_positive(2 * math.pi)}}
    ),
    "metric": Choice({"diag_e": {}, "dense_e": {}, "unit_e": {}}),
    "metric_file": _make_text(),
    "stepsize": _make_positive(1.0),
    **_make_unused("stepsize_jitter"),
}
_METHODS: Mapping[str, Group] = {
    "sample": {
        "num_samples": _make_integer(1000, 0),
        "num_warmup": _make_integer(1000, 0),
        "save_warmup": _make_flag(False),
        "thin": _make_integer(1),
        "adapt": {
            "engaged": _make_flag(True),
            "delta": _make_positive(0.8, 1),
            **_make_unused("gamma", "kappa", "t0", "init_buffer", "term_buffer", "window"),
            "save_metric": _make_flag(False),
        },
        "algorithm": Choice({"hmc": _HMC, "fixed_param": {}}),
        "num_chains": _make_integer(1, 1, 10_000),
    },
    "optimize": {
        "algorithm": Choice(
            {"lbfgs": {**_BFGS, **_make_unused("history_size")}, "bfgs": _BFGS, "newton": {}}
        ),
        "jacobian": _make_flag(False),
        "iter": _make_integer(2000),
        "save_iterations": _make_flag(False),
    },
    "variational": {
        "algorithm": Choice({"meanfield": {}, "fullrank": {}}),
        "iter": _make_integer(10_000),
        **_make_unused("grad_samples", "elbo_samples", "eta", "tol_rel_obj", "eval_elbo"),
        "adapt": {"engaged": _make_flag(True), **_make_unused("iter")},
        "output_samples": _make_integer(1000),
    },
    "pathfinder": {
        **_BFGS,
        "history_size": _make_integer(5),
        "num_psis_draws": _make_integer(1000),
        "num_paths": _make_integer(4, 1, 10_000),
        "save_single_paths": _make_flag(False),
        "psis_resample": _make_flag(True),
        "calculate_lp": _make_flag(True),
        "max_lbfgs_iters": _make_integer(1000),
        "num_draws": _make_integer(1000),
        "num_elbo_draws": _make_integer(25),
    },
    "laplace": {
        "mode": _make_text(),
        "jacobian": _make_flag(True),
        "draws": _make_integer(1000),
        "calculate_lp": _make_flag(True),
    },
    "generate_quantities": {"fitted_params": _make_text(), "num_chains": _make_integer(1, 1, 10_000)},
    "log_prob": {
        "unconstrained_params": _make_text(),
        "constrained_params": _make_text(),
        "jacobian": _make_flag(True),
    },
    "diagnose": {
        "test": Choice({"gradient": {"epsilon": _make_positive(1e-6), "error": _make_positive(1e-6)}})
    },
}
METHOD_NAMES = tuple(_METHODS)
ROOT: Group = {
    "method": Choice(_METHODS),
    "id": _make_integer(1, 0),
    "data": {"file": _make_text()},
    "init": _make_text("2"),
    "random": {"seed": _make_integer(-1, -1, 2**32 - 1)},
    "output": {
        "file": _make_text("output.csv"),
        "diagnostic_file": _make_text(),
        "refresh": _make_integer(100, 0),
        "sig_figs": _make_integer(-1, -1, 18),
        "profile_file": _make_text("profile.csv"),
        "save_cmdstan_config": _make_flag(False),
    },
    "num_threads": _make_integer(1, -1),
}
