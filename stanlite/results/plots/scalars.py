"""Selects the scalars that a plot shows."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from stanlite.errors import StanliteError
from stanlite.results.draws import Draws
from stanlite.results.plots.common import describe_excess, describe_omission, has_integer_values
from stanlite.results.plots.options import PlotOptions
from stanlite.results.summary import get_scalar_columns

_SCAN_SIZE = 256  # columns whose range is computed at once


class Scalar(NamedTuple):
    variable: str
    label: str  # as displayed
    draws: np.ndarray  # (chains, draws)
    is_integer: bool
    reference: float | None


def _find_elements(fit: Draws, name: str) -> Iterator[tuple[list[str], np.ndarray]]:
    """Yield the labels and the draws of the variable or element `name`, by real and imaginary part."""
    variable = name.partition("[")[0]
    draws = {variable: fit.get_series(variable)}
    name = fit.get_display_names(draws).get(name, name)
    for labels, columns in get_scalar_columns(draws, fit.get_display_labels):
        if name == variable:
            yield labels, columns
        elif name in labels:
            yield [name], columns[[labels.index(name)]]
        else:
            hint = f"the elements are {labels[0]} to {labels[-1]}" if labels else None
            raise StanliteError(f"there is no element '{name}'", hint=hint)


def _list_labels(fit: Draws, name: str) -> list[str]:
    return [label for labels, _ in _find_elements(fit, name) for label in labels]


def _expand_references(fit: Draws, options: PlotOptions) -> dict[str, float]:
    """Return the reference value of each element. A variable has one for each element, or one for all."""
    references = dict[str, float]()
    for name, values in options.references.items():
        labels = _list_labels(fit, name)
        try:
            references |= dict(zip(labels, np.broadcast_to(np.array(values, float).ravel(), len(labels))))
        except (TypeError, ValueError):
            message = f"the reference of '{name}' must be one number for all or for each of its elements"
            raise StanliteError(f"{message}, not {values!r:.40}") from None
    return references


def _build_scalars(fit: Draws, columns: dict[str, np.ndarray], options: PlotOptions) -> list[Scalar]:
    references = _expand_references(fit, options)
    log_labels = {label for name in options.log_scale for label in _list_labels(fit, name)}
    texts = dict[str, str]()
    for name, text in sorted(options.labels.items(), key=lambda item: len(item[0])):  # elements override
        texts |= {x: f"{text}{'' if '[' in name else x.removeprefix(name)}" for x in _list_labels(fit, name)}
    scalars = []
    for label, column in columns.items():
        draws, text, reference = np.array(column, float), texts.get(label, label), references.get(label)
        if label in log_labels:
            if min(draws.min(), 1 if reference is None else reference) <= 0:
                raise StanliteError(f"log_scale requires positive values, but {label} has others")
            draws, text, reference = np.log(draws), f"log({text})", reference and np.log(reference)
        scalars.append(Scalar(label.partition("[")[0], text, draws, has_integer_values(draws), reference))
    return scalars


def select_scalars(
    fit: Draws, names: Sequence[str], options: PlotOptions, max_count: int, allow_constant: bool
) -> tuple[list[Scalar], list[str]]:
    """Return at most `max_count` scalars, and a caption for those omitted.

    `names` are variables or elements. Beyond `max_count`, elements are taken from them round-robin.
    """
    candidates, nonfinite_labels, constant_labels = dict[str, tuple[int, np.ndarray]](), [], []
    unscanned_labels = []
    for labels, columns in (part for name in dict.fromkeys(names) for part in _find_elements(fit, name)):
        priority = 0
        for start in range(0, len(labels), _SCAN_SIZE):
            if priority >= max_count:
                unscanned_labels += labels[start:]
                break
            block = columns[start : start + _SCAN_SIZE]
            ranges = block.min((1, 2)), block.max((1, 2))
            for label, column, low, high in zip(labels[start : start + _SCAN_SIZE], block, *ranges):
                if not (np.isfinite(low) and np.isfinite(high)):
                    nonfinite_labels.append(label)
                elif low == high and not allow_constant:
                    constant_labels.append(label)
                else:
                    candidates[label] = priority, column
                    priority += 1
    selected = set(sorted(candidates, key=lambda label: candidates[label][0])[:max_count])
    caption = describe_excess([x for x in (*candidates, *unscanned_labels) if x not in selected], max_count)
    caption += describe_omission(constant_labels, "constant")
    caption += describe_omission(nonfinite_labels, "non-finite draws")
    if not selected:
        raise StanliteError(
            "there is nothing to plot: no scalar has finite draws that vary", hint=" ".join(caption)
        )
    shown = {label: column for label, (_, column) in candidates.items() if label in selected}
    return _build_scalars(fit, shown, options), caption
