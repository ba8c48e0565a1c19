"""Runs tasks on worker threads, while the calling thread reports progress and handles Ctrl-C."""

import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any

from stanlite.backends.native import interrupt_calls

_POLL_INTERVAL = 0.1  # seconds
_INTERRUPT_TIMEOUT = 0.5  # seconds that interrupted workers have to stop


def run_tasks(
    tasks: Iterable[Callable[[], Any]],
    threads: int,
    interrupt: Callable[[], Any] = lambda: None,
    tick: Callable[[], Any] = lambda: None,
) -> None:
    """Run `tasks` in order on up to `threads` threads. A task that returns true is queued again.

    `tick` is called periodically while waiting. The first error calls `interrupt`, and is raised here.
    """
    queue, errors = deque(tasks), list[BaseException]()

    def run_worker() -> None:
        while not errors:
            try:
                task = queue.popleft()
            except IndexError:
                return
            try:
                if task():
                    queue.append(task)
            except BaseException as error:
                errors.append(error)
                interrupt()

    # Daemons, so that a worker in a user's infinite loop cannot keep the process alive.
    workers = [threading.Thread(target=run_worker, daemon=True) for _ in range(min(threads, len(queue)))]
    try:
        for index, worker in enumerate(workers):
            try:
                worker.start()
            except RuntimeError:  # the system's thread limit: the threads that started empty the queue
                if index == 0:
                    raise MemoryError from None
                del workers[index:]
        for worker in workers:
            worker.join(_POLL_INTERVAL)
            while worker.is_alive():
                tick()
                worker.join(_POLL_INTERVAL)
    except BaseException as error:
        errors.append(error)
        interrupt()
        interrupt_calls(workers)
        deadline = time.monotonic() + _INTERRUPT_TIMEOUT
        for worker in filter(threading.Thread.is_alive, workers):
            worker.join(max(deadline - time.monotonic(), 0.0))
        raise
    if errors:
        raise errors[0]
