"""Runs L-BFGS from many points in one compiled call, in the coordinates of a chain."""

import time
from collections.abc import Callable, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from stanlite.backends import native
from stanlite.backends.threads import run_tasks
from stanlite.density.interface import find_failure
from stanlite.dsl import INF, Array, empty, full, outlined, sqrt
from stanlite.errors import DomainError, EvaluationInterrupted
from stanlite.mcmc.adaptation.coordinates import CoordinateTransform
from stanlite.mcmc.hamiltonian import Hamiltonian, evaluate_gradient
from stanlite.mcmc.lbfgs import HISTORY_SIZE, compute_direction, search_line, store_pair
from stanlite.mcmc.metric import Metric, apply_metric_factor
from stanlite.mcmc.runner import Runner
from stanlite.mcmc.vectors import Buffer, assign_scaled, dot
from stanlite.utils import cache

TOLERANCE = 1e-4  # on the last and the predicted gain in log density
_NEGLIGIBLE_GAIN = 1e-12  # a predicted gain that suffices alone
# Far from the posterior a solver may take millions of steps. A point is rejected if its evaluation needs
# more than _MIN_WORK_LIMIT, plus _MAX_WORK_RATIO times the work at the chain's position.
_MIN_WORK_LIMIT, _MAX_WORK_RATIO, _UNREACHABLE_WORK_LIMIT = 10**6, 50, 10**18
_LOCAL_STEP = 0.01  # times the smallest scale of the metric
_BLOCK_SECONDS = 3e-3  # the least work that is worth handing to a thread
_MIN_TIMED_GRADIENTS = 30  # the duration of a call with fewer is mostly overhead
_TYPICAL_GRADIENT_FRACTION = 0.15  # of an optimization's limit, for estimating its duration

# How an optimization ended. It stalls at a kink, at the edge of the domain, or in numerical noise.
UNFINISHED, CONVERGED, STALLED = range(3)


class Endpoints(NamedTuple):
    """A row for each start. Compiled code overwrites `positions`, which first holds the starts."""

    positions: Buffer
    model_positions: Buffer
    gradients: Buffer
    log_densities: Buffer  # -inf if the start is outside the domain
    statuses: Buffer
    gradient_counts: Buffer


class _Problem(NamedTuple):
    hamiltonian: Hamiltonian
    transform: CoordinateTransform


@outlined(None)
def _multiply_by_covariance(metric: Metric, vector: Array) -> None:
    def store_element(i: int, value: float) -> float:
        vector[i] = value
        return 0.0

    apply_metric_factor(metric, lambda i: metric.scale[i] * vector[i], store_element)
    apply_metric_factor(metric, lambda i: vector[i], lambda i, x: store_element(i, metric.scale[i] * x))


def _maximize_density(
    hamiltonian: Hamiltonian, max_gradients: int, trust_radius: float
) -> tuple[int, int, int]:
    """Ascend from point 0. Return the last point, its status and the gradient count."""
    metric, width = hamiltonian.metric, hamiltonian.position.shape[1]
    history, direction = full((HISTORY_SIZE, 2, width), 0.0, (0, 1, 2)), empty((width,))
    current, pair_count, gradient_count, status, gain = 0, 0, 0, UNFINISHED, INF
    while gradient_count < max_gradients:
        gradient = hamiltonian.gradient[current]
        compute_direction(
            history, pair_count, gradient, direction, lambda x: _multiply_by_covariance(metric, x)
        )
        predicted_gain = dot(direction, gradient)
        if pair_count > 0 and (max(gain, predicted_gain) < TOLERANCE or predicted_gain < _NEGLIGIBLE_GAIN):
            status = CONVERGED
            break
        new, count = search_line(hamiltonian, current, current, direction, trust_radius, pair_count > 0)
        gradient_count += count
        if new == current and pair_count == 0:
            status = STALLED
            break
        gain = hamiltonian.log_density[new, 0] - hamiltonian.log_density[current, 0]
        pair_count, distance_squared = store_pair(history, pair_count, hamiltonian, current, new)
        current, trust_radius = new, max(2.0 * sqrt(distance_squared), 1.0)
    return current, status, gradient_count


def _optimize_rows(
    problem: _Problem,
    endpoints: Endpoints,
    first_row: int,
    is_model_position: int,
    max_gradients: int,
    first_step: float,
) -> None:
    hamiltonian, transform = problem
    dimension, position = hamiltonian.metric.dimension, empty((hamiltonian.position.shape[1],))
    for row in range(first_row, len(endpoints.positions)):
        endpoints.gradient_counts[row] = 1
        hamiltonian.position[0, :] = 0.0
        assign_scaled(hamiltonian.position[0, :dimension], 1.0, endpoints.positions[row])
        if is_model_position == 1:
            transform.from_model_coordinates(hamiltonian, 0)
        if (
            evaluate_gradient(hamiltonian, 0)
            and abs(hamiltonian.log_density[0, 0]) + dot(hamiltonian.gradient[0], hamiltonian.gradient[0])
            < INF
        ):
            end, status, gradient_count = _maximize_density(hamiltonian, max_gradients, first_step)
            endpoints.log_densities[row], endpoints.statuses[row] = (
                hamiltonian.log_density[end, 0],
                status,
            )
            endpoints.gradient_counts[row] += gradient_count
            assign_scaled(endpoints.positions[row], 1.0, hamiltonian.position[end])
            assign_scaled(endpoints.gradients[row], 1.0, hamiltonian.gradient[end])
            assign_scaled(position, 1.0, hamiltonian.position[end])
            transform.to_model_coordinates(hamiltonian, hamiltonian.transform_outputs[end], position)
            assign_scaled(endpoints.model_positions[row], 1.0, position)


class _Worker:
    """Evaluates with the evaluator of an idle `runner`, in the coordinates and metric of `reference`."""

    def __init__(self, runner: Runner, reference: Runner) -> None:
        self._runner, (hamiltonian, self.evaluator) = runner, runner.create_scratch_hamiltonian(reference)
        self.problem = _Problem(hamiltonian, runner.inspect_chain().transform)
        self.latest_work = 0

    def run_rows(
        self, function: Callable[..., None], endpoints: Endpoints, work_limit: int, *arguments: float
    ) -> None:
        """Call the compiled `_optimize_rows`. An error in the density discards only one start.

        The starts lie outside the posterior, where a user's function need not be defined.
        """
        row = 0
        while row < len(endpoints.positions):
            self.evaluator.set_work_limit(work_limit)
            try:
                function(self.problem, endpoints, row, *arguments)
            except DomainError:
                error = find_failure(self._runner.evaluators)
                if isinstance(error, EvaluationInterrupted) or not isinstance(error, Exception):
                    raise error from None
            finally:
                self.latest_work = self.evaluator.get_work()
                self.evaluator.set_work_limit(0)
            row = int(np.count_nonzero(endpoints.gradient_counts))


class MultistartOptimizer:
    """Uses the density and the coordinates of an idle `runner`, and its metric as the preconditioner.

    Each of the idle `other_runners`, which have the same density, lends its evaluator to another thread.
    Starts are independent, so their results do not depend on the threads.
    """

    def __init__(self, runner: Runner, other_runners: Sequence[Runner] = ()) -> None:
        self._runner, self._other_runners, self._worker = runner, other_runners, _Worker(runner, runner)
        self.gradient_count, self._seconds_per_gradient = 0, 0.0
        arguments = self._worker.problem, _allocate_endpoints(np.empty((2, 2))), 0, 0, 0, 0.0
        location = cache.get_installation_directory(), None
        self._optimize_rows = native.compile_function(
            _optimize_rows, *arguments, any_size=True, memoize_records=True, cache=location
        )
        self._work_limit = _UNREACHABLE_WORK_LIMIT
        self.evaluate_points(runner.inspect_chain().position[None])
        self._work_limit = _MIN_WORK_LIMIT + _MAX_WORK_RATIO * self._worker.latest_work

    def optimize_points(
        self, starts: np.ndarray, is_local: bool = False, is_model_position: bool = False
    ) -> Endpoints:
        """Ascend from each row of `starts`. If `is_local`, the first step is short and stays in its basin."""
        first_step = _LOCAL_STEP * self._worker.problem.hamiltonian.metric.scale.min() if is_local else 1.0
        max_gradients = self._runner.settings.adaptation.modes.max_start_gradients
        return self._run_rows(starts, int(is_model_position), max_gradients, float(first_step))

    def evaluate_points(self, points: np.ndarray, is_model_position: bool = False) -> Endpoints:
        return self._run_rows(points, int(is_model_position), 0, 1.0)

    @cached_property
    def _workers(self) -> list[_Worker]:
        return [self._worker, *(_Worker(other, self._runner) for other in self._other_runners)]

    def _run_rows(
        self, starts: np.ndarray, is_model_position: int, max_gradients: int, first_step: float
    ) -> Endpoints:
        endpoints, arguments = _allocate_endpoints(starts), (is_model_position, max_gradients, first_step)
        row_seconds = self._seconds_per_gradient * (1 + _TYPICAL_GRADIENT_FRACTION * max_gradients)
        block_size = 1 + int(_BLOCK_SECONDS / row_seconds) if row_seconds > 0 else len(starts)
        if self._other_runners and len(starts) >= 2 * block_size > 0:
            self._run_blocks(endpoints, block_size, arguments)
        else:
            start_time = time.perf_counter()
            self._worker.run_rows(self._optimize_rows, endpoints, self._work_limit, *arguments)
            if (count := endpoints.gradient_counts.sum()) >= _MIN_TIMED_GRADIENTS:
                self._seconds_per_gradient = (time.perf_counter() - start_time) / count
        self.gradient_count += int(endpoints.gradient_counts.sum())
        return endpoints

    def _run_blocks(self, endpoints: Endpoints, block_size: int, arguments: tuple[float, ...]) -> None:
        """Run blocks of `block_size` rows, each on the first worker that is free."""
        first_rows = iter(range(0, len(endpoints.positions), block_size))

        def run_worker(worker: _Worker) -> None:
            for row in first_rows:
                block = Endpoints(*(array[row : row + block_size] for array in endpoints))
                worker.run_rows(self._optimize_rows, block, self._work_limit, *arguments)

        def interrupt_workers() -> None:
            for worker in self._workers:
                worker.evaluator.interrupt()

        run_tasks([partial(run_worker, x) for x in self._workers], len(self._workers), interrupt_workers)


def _allocate_endpoints(starts: np.ndarray) -> Endpoints:
    return Endpoints(
        np.array(starts, float, order="C"),
        np.zeros(starts.shape),
        np.zeros(starts.shape),
        np.full(len(starts), -np.inf),
        np.zeros(len(starts), np.int64),
        np.zeros(len(starts), np.int64),
    )
