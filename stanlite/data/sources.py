"""Loads and merges data sources: files, dicts and data frames."""

import os
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from stanlite.analysis.masks import MASK_SUFFIX
from stanlite.data.columns import Column, LoadedData, to_frame, to_objects
from stanlite.data.order import parse_permutation
from stanlite.errors import DataError

Source: TypeAlias = Mapping[str, Any] | str | os.PathLike[str] | Any
DataInput: TypeAlias = Source | Sequence[Source] | None


class DataOverrides(dict[str, Any]):
    """Values given with `--set`, among which an undeclared name is an error."""


def load_data(values: DataInput, names: Collection[str] = ()) -> LoadedData:
    """Merge the sources in `values`. The columns of tables are matched to the variables in `names`.

    A dict overrides the sources before it. Otherwise no two sources may give the same variable.
    """
    merged, unmatched = LoadedData(), list[str]()
    for source in values if isinstance(values, list | tuple) else [] if values is None else [values]:
        for part in _load_source(source, names):
            undeclared = [str(key) for key in part if str(key).partition(".")[0] not in names]
            if isinstance(source, DataOverrides) and undeclared:
                raise DataError(f"--set names '{undeclared[0]}', but the data block has no such variable")
            unmatched += [*undeclared, *getattr(part, "unmatched", ())]
            duplicates = (
                [] if isinstance(source, Mapping) else [x for x in names if x in part and x in merged]
            )
            for key in part:  # the mask of an overridden variable is obsolete
                merged.pop(f"{key}{MASK_SUFFIX}", None)
            merged |= {**part, **{x: _select_observations(x, merged[x], part[x]) for x in duplicates}}
    merged.unmatched = list(dict.fromkeys(unmatched))
    return merged


def _select_observations(name: str, *duplicates: Any) -> Column:
    """Of two columns for `name`, return the observations if the other is the key of a table of groups."""
    origins = "two of the sources"
    if all(isinstance(column, Column) for column in duplicates):
        for observations, key in (duplicates, duplicates[::-1]):
            cells, labels = (to_objects(x.table.get_cells(x.indexes[0])) for x in (observations, key))
            is_text = all(isinstance(label, str) and any(map(str.isalpha, label)) for label in labels)
            if len(set(map(str, labels))) == len(labels) < len(cells):
                if is_text or (codes := parse_permutation(labels)) == sorted(codes) != []:
                    return observations
                if codes:
                    raise DataError(
                        f"the groups of {key.table.origin} are out of order", hint=f"sort it by '{name}'"
                    )
        origins += f" ({' and '.join(column.table.origin for column in duplicates)})"
    hint = "remove or rename one, or hide its sheet; only --set, or a later dict, overrides a value"
    raise DataError(f"'{name}' is given by {origins}", hint=hint)


def _load_source(source: Source, names: Collection[str]) -> Sequence[Mapping[str, Any]]:
    """Return one mapping for each table or set of named values in `source`."""
    if isinstance(source, LoadedData):
        return [source]
    if isinstance(source, str | os.PathLike):
        from stanlite.data.files import read_file

        return read_file(Path(source), names)
    if (frame := to_frame(source)) is not None:
        from stanlite.data.matching import read_frame

        return [read_frame(frame, "the data frame", names)]
    if not hasattr(source, "keys"):
        raise DataError(f"expected a dict, a data frame or the path of a file, not {source!r:.40}")
    return [{key: source[key] for key in source.keys()}]  # noqa: SIM118
