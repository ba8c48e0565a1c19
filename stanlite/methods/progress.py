"""The progress bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from stanlite.utils.progress import get_progress_stream, override_compile_notice


@contextmanager
def open_progress_bar(
    show_progress: bool | None, total: int, get_count: Callable[[], int]
) -> Iterator[Callable[[], Any]]:
    """Yield a function that updates the bar to `get_count()`. tqdm is imported at the first update.

    `show_progress=None` shows the bar on a terminal or in a notebook. `show_progress` also applies to the
    notice of a long compilation.
    """
    bars: list[Any] = []
    stream = get_progress_stream(show_progress)

    def update_bar() -> None:
        if not bars:
            from tqdm import tqdm

            # In a notebook the plain bar needs no widgets.
            bars.append(tqdm(total=total, desc="Sampling", leave=False, file=stream))
        bars[0].update(get_count() - bars[0].n)

    try:
        with override_compile_notice(show_progress):
            yield update_bar if stream else lambda: None
    finally:
        for bar in bars:
            bar.close()
