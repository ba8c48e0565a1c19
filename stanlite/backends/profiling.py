"""Engines that record where their time goes, and a loop that evaluates a density for timing."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from stanlite.backends import native
from stanlite.backends.engine import Engine
from stanlite.backends.native.engine import NativeEngine
from stanlite.backends.native.runtime.markers import Location, LocationMarkers
from stanlite.codegen.module import GeneratedModule
from stanlite.density.interface import Density, call_evaluator, find_failure
from stanlite.dsl import Array
from stanlite.errors import DomainError
from stanlite.utils.cache import get_installation_directory


class Recorder(NamedTuple):
    """`record_locations(run)` calls `run`, which uses `engine`, and returns weights proportional to time."""

    engine: Engine  # for one function or density
    record_locations: Callable[[Callable[[], object]], dict[Location, float]]


def create_recorder(engine_name: str, module: GeneratedModule, external: Mapping[str, Any]) -> Recorder:
    if engine_name == "native":
        markers = LocationMarkers()
        return Recorder(NativeEngine(module, markers), markers.record_locations)
    from stanlite.backends.interpreter.timing import TimingEngine

    engine = TimingEngine(module, external)
    return Recorder(engine, engine.record_locations)


def _repeat_gradients(
    address: int, context: int, points: Array, gradient: Array, value: Array, count: int
) -> None:
    row = 0
    for _ in range(count):
        call_evaluator(address, context, points[row], gradient, value)
        row = row + 1 if row + 1 < len(points) else 0


def create_gradient_loop(density: Density, points: np.ndarray) -> Callable[[int], None]:
    """Return a function that evaluates a given number of gradients on one thread, cycling over `points`."""
    evaluator, outputs = density.create_evaluator(), (np.empty(density.dimension), np.empty(1))
    arguments = evaluator.address, evaluator.context, np.ascontiguousarray(points), *outputs
    examples, cache = (
        (0, 0, np.empty((2, 2)), np.empty(2), np.empty(2), 0),
        (get_installation_directory(), None),
    )
    repeat_gradients = native.compile_function(_repeat_gradients, *examples, any_size=True, cache=cache)

    def run_gradients(count: int) -> None:
        try:
            repeat_gradients(*arguments, count)
        except DomainError:
            raise find_failure([evaluator]) from None

    return run_gradients
