"""Submits tasks to a user's executor, and reports its failures as `SamplingError`."""

from collections.abc import Callable, Iterable
from concurrent.futures import BrokenExecutor, CancelledError, Executor, Future
from typing import TypeVar

from stanlite.errors import SamplingError

Result = TypeVar("Result")

_HINT = "pass a running executor, such as ProcessPoolExecutor(4); to use local threads, set parallel_chains"


def check_executor(executor: object) -> None:
    if isinstance(executor, type) or not callable(getattr(executor, "submit", None)):
        raise SamplingError(
            f"executor must be an object with a submit method, not {executor!r:.80}", hint=_HINT
        )


def submit_task(executor: Executor, task: Callable[[], Result]) -> Future[Result]:
    try:
        return executor.submit(task)
    except RuntimeError as error:  # raised by a pool that is shut down or broken, and by a closed Dask client
        raise SamplingError(f"executor rejected a task: {error}", hint=_HINT) from error


def wait_for_result(future: Future[Result]) -> Result:
    try:
        return future.result()
    except (BrokenExecutor, CancelledError) as error:
        reason = str(error) or "it was cancelled"
        raise SamplingError(f"executor did not finish a task: {reason}", hint=_HINT) from error


def run_on_executor(tasks: Iterable[Callable[[], Result]], executor: Executor | None) -> list[Result]:
    """Return the results of `tasks`, which run here in turn if `executor` is None."""
    if executor is None:
        return [task() for task in tasks]
    check_executor(executor)
    futures = []
    try:
        for task in tasks:
            futures.append(submit_task(executor, task))
        return [wait_for_result(future) for future in futures]
    except BaseException:
        for future in futures:
            future.cancel()
        raise
