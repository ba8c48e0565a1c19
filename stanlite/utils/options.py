"""Declaration and validation of individual options."""

import math
import numbers
from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from stanlite.errors import SamplingError

DATA_HINT = "data go to Model(path, data), or to model.with_data(data)"


class Option(NamedTuple):
    """A keyword of a method, from which its command-line flag and its documentation are generated."""

    name: str
    default: Any
    help: str
    kind: Any  # converts a flag's text: a type, a function or a tuple of choices; None for no flag
    check: Callable[[str, Any], Any] = lambda name, value: value
    repeated: bool = False  # whether it may have one value per chain
    requires: str = ""  # an option that must be set if this one is
    excludes: str = ""  # an option that cannot be set together with this one


def make_integer_option(
    name: str, default: int | None, help: str, minimum: int, maximum: float = math.inf, **attributes: Any
) -> Option:
    return Option(
        name, default, help, int, partial(check_integer, minimum=minimum, maximum=maximum), **attributes
    )


def make_positive_option(
    name: str, default: float | None, help: str, below: float = math.inf, **attributes: Any
) -> Option:
    return Option(name, default, help, float, partial(check_interval, low=0, high=below), **attributes)


def make_boolean_option(name: str, default: bool | None, help: str, **attributes: Any) -> Option:
    return Option(name, default, help, bool, check_boolean, **attributes)


def make_choice_option(name: str, default: str, help: str, choices: Collection[str]) -> Option:
    return Option(name, default, help, tuple(choices), partial(check_choice, choices=choices))


def resolve_options(declared: Sequence[Option], keywords: Mapping[str, Any]) -> dict[str, Any]:
    """Return the validated value of each `declared` option. An absent or None keyword takes its default."""
    values = {}
    for option in declared:
        if (value := keywords.get(option.name)) is None:
            values[option.name] = option.default
            continue
        if option.requires and not keywords.get(option.requires):
            raise SamplingError(f"{option.name} requires {option.requires}")
        if keywords.get(option.excludes) is not None:
            raise SamplingError(f"give {option.name} or {option.excludes}, but not both")
        values[option.name] = option.check(option.name, value)
    return values


def check_choice(name: str, value: Any, choices: Collection[str]) -> str:
    if not isinstance(value, str) or value not in choices:
        raise SamplingError(f"there is no {name} {value!r}", hint=f"choose one of {', '.join(choices)}")
    return value


def reject_unknown(declared: Sequence[Option], keywords: Mapping[str, Any]) -> None:
    """Raise SamplingError, suggesting a similar name, if one of `keywords` is not `declared`."""
    names = [option.name for option in declared]
    for keyword in keywords:
        if keyword not in names:
            import difflib

            suggestions = difflib.get_close_matches(keyword, names, 1)
            hint = DATA_HINT if keyword == "data" else f"try {suggestions[0]}" if suggestions else None
            raise SamplingError(f"there is no option {keyword}", hint=hint)


def parse_radius_or_path(text: str) -> float | str:
    try:
        return float(text)
    except ValueError:
        return text


def check_path(text: str) -> str:
    return text


def check_callable(name: str, value: Any) -> Any:
    if not callable(value):
        raise SamplingError(f"{name} must be a function, not {value!r}")
    return value


def check_integer(name: str, value: Any, minimum: int, maximum: float = math.inf) -> int:
    if (
        isinstance(value, bool)
        or not isinstance(value, numbers.Integral)
        or not minimum <= int(value) <= maximum
    ):
        limits = f"of at least {minimum}" if maximum == math.inf else f"from {minimum} to {maximum}"
        raise SamplingError(f"{name} must be an integer {limits}, not {value!r}")
    return int(value)


def check_interval(name: str, value: Any, low: float, high: float) -> float:
    if isinstance(value, bool) or not isinstance(value, numbers.Real) or not low < float(value) < high:
        limits = f"finite and above {low}" if high == math.inf else f"strictly between {low} and {high}"
        raise SamplingError(f"{name} must be a number, {limits}, not {value!r}")
    return float(value)


def check_boolean(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise SamplingError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def expand_per_chain(name: str, value: Any, chains: int) -> list[Any]:
    """Return a list of `chains` values, from one `value` for all chains or a sequence of that length."""
    if not (isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim == 1)):
        return [value] * chains
    if len(value) != chains:
        raise SamplingError(f"{name} has {len(value)} entries, but there are {chains} chains")
    return list(value)


# Options that every method has.
SEED = make_integer_option("seed", None, "The random seed; by default a new one.", 0)
INITS = Option(
    "inits",
    None,
    "Initial values for some or all parameters, an earlier run, or the radius of "
    "random ones on the unconstrained scale (2 by default).",
    parse_radius_or_path,
    repeated=True,
)
OUTPUT = Option("output", None, "A new or empty directory to store the run in.", check_path)
FORMAT = make_choice_option(
    "format", "npy", "csv also writes CmdStan's files to the output directory.", ("npy", "csv")
)
