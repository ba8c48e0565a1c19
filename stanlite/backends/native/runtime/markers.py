"""The memory in which profiled code publishes its current source location, and the thread that samples it."""

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable

import numpy as np

Location = tuple[int, ...]
"""The lines of the user's source that an operation comes from: those of inlined calls, and then its own.

It is relative to the call of the enclosing function, and ends with REVERSE_PASS in a reverse sweep.
"""
REVERSE_PASS = 0

_SAMPLING_INTERVAL = 1e-4  # seconds


class LocationMarkers:
    """Two words, whose addresses the code of one compilation contains. So that code is never cached.

    One holds the number of the current location. The other is the call stack: its digits, in base `radix`,
    are the numbers of the locations of the active calls. The number 0 stands for no location.
    """

    def __init__(self) -> None:
        self._words = np.zeros(2, np.int64)
        self.location_address = self._words.ctypes.data
        self.stack_address = self.location_address + self._words.itemsize
        self.set_locations(())

    def set_locations(self, locations: Iterable[Location]) -> None:
        """Number the `locations` of the code, before any is emitted."""
        self._locations = list(dict.fromkeys([(), *locations]))
        self.numbers = {location: number for number, location in enumerate(self._locations)}

    @property
    def radix(self) -> int:
        return len(self.numbers)

    def get_location(self) -> Location:
        """Return the current location, prefixed by those of the active calls. Any thread may call it."""
        number, stack = self._words.copy().tolist()
        location = self._locations[number]
        while stack:
            stack, number = divmod(stack, self.radix)
            location = self._locations[number] + location
        return location

    def record_locations(self, run: Callable[[], object]) -> dict[Location, float]:
        """Call `run`, and return the number of samples at each location."""
        counts, stop_event = defaultdict[Location, float](float), threading.Event()

        def take_samples() -> None:
            while not stop_event.wait(_SAMPLING_INTERVAL):
                counts[self.get_location()] += 1

        (thread := threading.Thread(target=take_samples)).start()
        try:
            run()
        finally:
            stop_event.set()
            thread.join()
        return counts
