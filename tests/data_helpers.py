"""Helpers for the tests of data sources."""

from pathlib import Path

import numpy as np

from stanlite import Model

XY = "int N; vector[N] x; vector[N] y;"


def read_values(declarations, *sources, labels=None):
    """Return the data as nested lists, by name."""
    model = Model.from_string(f"data {{ {declarations} }}", list(sources), engine="autograd", labels=labels)
    return {name: np.asarray(value).tolist() for name, value in model.recipe.data.items()}


def write_file(name, content):
    Path(name).write_bytes(content.encode() if isinstance(content, str) else content)
    return name
