"""Evaluates a density at many points, in a compiled loop on each core."""

from functools import partial

import numpy as np

from stanlite.backends import native
from stanlite.backends.threads import run_tasks
from stanlite.density.interface import Density, Evaluator, call_evaluator, find_failure
from stanlite.dsl import INF, Array
from stanlite.errors import DomainError
from stanlite.utils import cache
from stanlite.utils.cores import count_usable_cores

_MIN_THREAD_COST = 5e6  # the operations that justify one more thread


def _evaluate_rows(address: int, context: int, points: Array, gradients: Array, values: Array) -> None:
    for n in range(len(points)):
        if not call_evaluator(address, context, points[n], gradients[n], values[n:]):
            values[n] = -INF


class Batch:
    def __init__(self, density: Density) -> None:
        self.density, self.evaluators, rows = density, [density.create_evaluator()], np.empty((2, 2))
        cache_location = cache.get_installation_directory(), None
        self._evaluate_rows = native.compile_function(
            _evaluate_rows, 0, 0, rows, rows, rows[0], any_size=True, cache=cache_location
        )

    def __call__(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the log density and gradient at each row of `points`. A rejection or NaN gives -inf."""
        points = np.ascontiguousarray(points)
        gradients, values = np.zeros(points.shape), np.empty(len(points))
        thread_count = min(
            count_usable_cores(), len(points), int(len(points) * self.density.cost / _MIN_THREAD_COST)
        )
        if thread_count < 2:
            self._evaluate_chunk(self.evaluators[0], points, gradients, values)
        else:
            self.evaluators += [
                self.density.create_evaluator() for _ in range(thread_count - len(self.evaluators))
            ]
            chunks = zip(
                self.evaluators, *[np.array_split(x, thread_count) for x in (points, gradients, values)]
            )
            run_tasks(
                [partial(self._evaluate_chunk, *chunk) for chunk in chunks],
                thread_count,
                self._interrupt_evaluators,
            )
        return np.where(np.isnan(values), -np.inf, values), gradients

    def _evaluate_chunk(self, evaluator: Evaluator, *arrays: np.ndarray) -> None:
        try:
            self._evaluate_rows(evaluator.address, evaluator.context, *arrays)
        except DomainError:
            raise find_failure([evaluator]) from None

    def _interrupt_evaluators(self) -> None:
        for evaluator in self.evaluators:
            evaluator.interrupt()
