"""The console lines that clients parse."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

_POLL_INTERVAL = 0.1  # seconds


def format_exception(message: str) -> str:
    """Return `message` with the prefix on each line without which CmdStanPy does not report that line."""
    return "\n".join(f"Exception: {line}" for line in message.splitlines() if line)


class IterationPrinter:
    """Prints the first and last iteration of each chain, and every `refresh`-th one of each phase."""

    def __init__(
        self, chain_ids: Sequence[int], warmup_count: int, sampling_count: int, refresh: int
    ) -> None:
        self._chain_ids, self._warmup_count = chain_ids, warmup_count
        self._total, self._refresh = warmup_count + sampling_count, refresh
        self._printed_counts = [0] * len(chain_ids)

    def print_until(self, counts: Sequence[int]) -> None:
        """Print the lines that are due once each chain has completed its entry of `counts`."""
        for chain, count in enumerate(counts if self._refresh else ()):
            while (iteration := self._find_next(self._printed_counts[chain])) <= count:
                self._printed_counts[chain] = iteration
                prefix = f"Chain [{self._chain_ids[chain]}] " if len(self._chain_ids) > 1 else ""
                phase = "Warmup" if iteration <= self._warmup_count else "Sampling"
                fraction = f"{iteration:{len(str(self._total))}} / {self._total}"
                print(
                    f"{prefix}Iteration: {fraction} [{100 * iteration // self._total:3}%]  ({phase})\n",
                    end="",
                )

    def _find_next(self, iteration: int) -> int:
        if iteration in (0, self._warmup_count, self._total):
            return iteration + 1
        is_warmup = iteration < self._warmup_count
        start, limit = (0, self._warmup_count + 1) if is_warmup else (self._warmup_count, self._total)
        return min(iteration + self._refresh - (iteration - start) % self._refresh, limit)

    @contextmanager
    def poll_counts(self, get_counts: Callable[[], Sequence[int]]) -> Iterator[None]:
        """Print progress from another thread, except the last line, after which cmdstanr shows nothing."""
        stopped = threading.Event()

        def print_periodically() -> None:
            while not stopped.wait(_POLL_INTERVAL):
                self.print_until([min(count, self._total - 1) for count in get_counts()])

        thread = threading.Thread(target=print_periodically, daemon=True)
        thread.start()
        try:
            yield
        finally:
            stopped.set()
            thread.join()
