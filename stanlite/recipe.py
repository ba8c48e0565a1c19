"""A model as plain values, which can be stored or sent to another process."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np


class Recipe(NamedTuple):
    name: str  # of the program's file, for messages
    text: str  # with its includes expanded
    engine: str
    seed: int  # of transformed data
    data: Mapping[str, np.ndarray]  # a tuple's members have names such as "pair.1"
    labels: Mapping[str, list[str]]
    functions: Mapping[str, Any]  # external Python functions; each is None in a stored run
    transforms: tuple[str, ...] = ()  # keys of `TRANSFORMS`, applied in order to the parsed text
