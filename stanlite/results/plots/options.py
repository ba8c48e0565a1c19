"""The kinds of plot and their options. The command imports this without Matplotlib."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stanlite.errors import StanliteError

if TYPE_CHECKING:
    from numpy.typing import ArrayLike


class PlotKind(NamedTuple):
    default_limit: int  # the maximum number of scalars, or of panels if the kind shows whole variables
    selected_limit: int  # the same, with `variables` or `by`
    options: tuple[str, ...]  # those that apply, besides `_COMMON_OPTIONS`
    ci_probs: tuple[float, ...] = ()


_COMMON_OPTIONS = ("labels", "title", "figsize")
KINDS = {
    "trace": PlotKind(12, 40, ("references", "log_scale")),
    "rank": PlotKind(12, 40, ()),
    "density": PlotKind(12, 40, ("by", "ci_probs", "references", "log_scale"), (0.9,)),
    "forest": PlotKind(200, 1000, ("by", "ci_probs", "references", "log_scale", "sharex"), (0.5, 0.9)),
    "pairs": PlotKind(5, 10, ("references", "log_scale")),
    "corner": PlotKind(5, 10, ("ci_probs", "references", "log_scale"), (0.68, 0.95)),
    "band": PlotKind(4, 40, ("by", "x", "y_obs", "ci_probs"), (0.5, 0.9)),
    "predictive": PlotKind(4, 40, ("by", "ci_probs"), (0.9,)),
}


class PlotOptions(NamedTuple):
    """The keywords of `Fit.plot`."""

    by: "str | ArrayLike | None" = None
    x: "str | ArrayLike | None" = None
    y_obs: "str | ArrayLike | None" = None
    ci_probs: Sequence[float] = ()
    references: Mapping[str, "ArrayLike"] = {}
    log_scale: Sequence[str] = ()
    sharex: bool = False
    labels: Mapping[str, str] = {}
    title: str | None = None
    figsize: Sequence[float] | None = None


def _check_numbers(name: str, values: object, upper_bound: float) -> list[float]:
    numbers = np.ravel(np.array(values, object)).tolist()
    if not numbers or not all(isinstance(x, Real) and 0 < float(x) < upper_bound for x in numbers):
        raise StanliteError(f"{name} must have numbers above 0 and below {upper_bound}, not {values!r}")
    return list(map(float, numbers))


def resolve_options(kind: str, keywords: Mapping[str, Any]) -> PlotOptions:
    """Return `keywords` validated, with the defaults of `kind`. `ci_probs` is sorted, widest first."""
    if kind not in KINDS:
        raise StanliteError(f"there is no plot {kind!r}", hint=f"choose one of {', '.join(KINDS)}")
    specified = {
        name: x for name, x in keywords.items() if (x if isinstance(x, bool | tuple) else x is not None)
    }
    for name, value in specified.items():
        if name not in _COMMON_OPTIONS + KINDS[kind].options:
            kinds = [other for other, entry in KINDS.items() if name in entry.options]
            problem = "cannot be grouped with 'by'" if name == "by" else f"has no option '{name}'"
            raise StanliteError(f"a {kind} plot {problem}", hint=f"it applies to {', '.join(kinds)}")
        if name in ("references", "labels") and not isinstance(value, Mapping):
            raise StanliteError(f"{name} must be a dict by variable or element, not {value!r:.40}")
    if "figsize" in specified and len(_check_numbers("figsize", specified["figsize"], 200)) != 2:
        raise StanliteError(f"figsize must be a width and a height in inches, not {specified['figsize']!r}")
    if isinstance(specified.get("log_scale"), str):
        specified["log_scale"] = [specified["log_scale"]]
    ci_probs = (
        _check_numbers("ci_probs", specified["ci_probs"], 1)
        if "ci_probs" in specified
        else KINDS[kind].ci_probs
    )
    return PlotOptions(**specified)._replace(ci_probs=sorted(set(ci_probs), reverse=True))
