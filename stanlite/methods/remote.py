"""Runs the steps of chains on an executor, whose workers each receive and build the model once.

An executor cannot address a worker. So a task names its run by an ID, a worker that lacks that run reports a
cache miss, and the task is submitted again with the run's definition.
"""

import itertools
import math
import os
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

from stanlite.evaluation.posterior import Posterior
from stanlite.mcmc.initial_points import Initializer
from stanlite.mcmc.settings import ChainSettings
from stanlite.methods.executors import check_executor, submit_task, wait_for_result
from stanlite.methods.initial_values import create_initializer
from stanlite.methods.jobs import Job, Snapshot

Result = TypeVar("Result")

_CACHED_RUN_COUNT = 4
_cached_runs: dict[bytes, "RunDefinition"] = {}  # in a worker, least recently used first
_cache_mutex = threading.Lock()
_WORKER_SALT = os.urandom(8)  # with the process ID, it identifies a worker among machines


class _LazyModel:
    """Unpickling does not build a Stan model, since the worker may have it already."""

    def __init__(self, model: Posterior | None, reduced: tuple[Any, ...] = ()) -> None:
        self._model, self._reduced = model, reduced

    def __reduce__(self) -> tuple[Any, ...]:
        if self._model is None:
            return _LazyModel, (None, self._reduced)
        return _LazyModel, (None, self._model.__reduce__()) if self._model.recipe else (self._model,)

    def get_model(self) -> Posterior:
        if self._model is None:
            constructor, arguments = self._reduced
            self._model = constructor(*arguments)
        return self._model


class RunDefinition(NamedTuple):
    """What all tasks of a run share. `settings` and `inits` have an entry per chain."""

    model: _LazyModel
    settings: Sequence[ChainSettings | None]
    inits: Sequence[object]
    seed: int
    kept_variables: Sequence[str]


class _Reply(NamedTuple):
    worker_id: tuple[bytes, int]
    snapshot: Snapshot | None = None  # None after a cache miss
    result: Any = None
    step_seconds: float = 0.0
    total_seconds: float = 0.0


@dataclass(eq=False, repr=False)
class _Task:
    """One callable, so that an executor does not search the arguments for tasks of its own."""

    run_id: bytes
    submission_number: int  # Dask would answer an identical task with the cached result of the first
    definition: RunDefinition | None
    chain: int
    start: Initializer
    uses_inits: bool  # whether `start.complete`, which refers to the model, was left out
    snapshot: Snapshot
    step: Callable[..., object]
    arguments: tuple[object, ...]

    def _get_definition(self) -> RunDefinition | None:
        with _cache_mutex:
            if definition := _cached_runs.pop(self.run_id, self.definition):
                _ = definition.model.get_model().density  # compiled once, not by each thread
                _cached_runs[self.run_id] = definition
            if len(_cached_runs) > _CACHED_RUN_COUNT:
                del _cached_runs[next(iter(_cached_runs))]
            return definition

    def __call__(self) -> _Reply:
        worker_id, task_start_time = (_WORKER_SALT, os.getpid()), time.perf_counter()
        if (definition := self._get_definition()) is None:
            return _Reply(worker_id)
        model, start = definition.model.get_model(), self.start
        if self.uses_inits:
            start = start._replace(complete=create_initializer(model, definition.inits[self.chain]).complete)
        settings = definition.settings[self.chain]
        job = Job(model, settings, start, definition.seed, self.chain, definition.kept_variables)
        job.restore_snapshot(self.snapshot)
        step_start_time = time.perf_counter()
        result = self.step(job, *self.arguments)
        end_time = time.perf_counter()
        return _Reply(
            worker_id, job.take_snapshot(), result, end_time - step_start_time, end_time - task_start_time
        )


class Dispatcher:
    """Runs a method of a job on `executor`."""

    def __init__(self, executor: Executor, jobs: Sequence[Job], inits: Sequence[object]) -> None:
        check_executor(executor)
        settings, first = [job.settings for job in jobs], jobs[0]
        self._definition = RunDefinition(
            _LazyModel(first.model), settings, inits, first.seed, first.kept_variables
        )
        self._executor, self._run_id = executor, os.urandom(16)
        self._submission_numbers, self._submit_mutex = itertools.count(), threading.Lock()
        self._supplied_workers: set[tuple[bytes, int]] = set()
        self._min_latency = math.inf

    @property
    def latency(self) -> float:
        """The minimum seconds that a task has spent outside its step. Any excess is queueing time."""
        return self._min_latency if math.isfinite(self._min_latency) else 0.0

    def run_step(self, job: Job, step: Callable[..., Result], *arguments: object) -> tuple[Result, float]:
        """Return the result of `step(job, *arguments)`, and the seconds that it took where it ran."""
        start, snapshot = job.runner.initializer if job.runner else job.initializer, job.take_snapshot()
        if uses_inits := start.complete is job.initializer.complete:
            start = start._replace(complete=None)
        misses: list[tuple[bytes, int]] = []
        while True:
            with ExitStack() as lock:
                lock.enter_context(self._submit_mutex)
                number = next(self._submission_numbers)
                # After a first miss, another chain may already be sending the definition for that worker.
                is_needed = number == 0 or len(misses) > 1 or not self._supplied_workers.issuperset(misses)
                self._supplied_workers.update(misses)
                if not is_needed:  # only a task with the definition must be queued before later ones
                    lock.close()
                definition = self._definition if is_needed else None
                task = _Task(
                    self._run_id, number, definition, job.chain, start, uses_inits, snapshot, step, arguments
                )
                submit_time = time.perf_counter()
                future = submit_task(self._executor, task)
            reply = wait_for_result(future)
            self._min_latency = min(
                self._min_latency, time.perf_counter() - submit_time - reply.total_seconds
            )
            if reply.snapshot is not None:
                job.restore_snapshot(reply.snapshot)
                return reply.result, reply.step_seconds
            misses.append(reply.worker_id)
