"""Binds a program to its data without the conveniences that would hide a client's mistake."""

from collections.abc import Mapping
from typing import Any

from stanlite.errors import DataError, Source
from stanlite.evaluation.bound_model import BoundModel, translate_source


def bind_strictly(source: Source, values: Mapping[str, Any], seed: int) -> BoundModel:
    """As in CmdStan, no size is inferred, no text is coded as integers, and no value counts as missing."""
    translation = translate_source(source, "native", (), None)
    for name, declaration in translation.schema.declarations.items():
        if translation.schema.is_integer_scalar(name) and name not in values:
            raise DataError(f"no value is given for '{name}'", declaration.span, "add it to the data")
    model = BoundModel(translation, values, {}, seed, allows_missing=False)
    for size, labels in model.info.size_labels.items():
        raise DataError(f"the data for '{size}' must be numbers, but have the text {labels[0]!r}")
    return model
