"""The engine that compiles a translated program to machine code."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from stanlite.backends import native
from stanlite.codegen.module import GeneratedModule
from stanlite.density.context import ContextLayout
from stanlite.density.interface import Density
from stanlite.utils.cache import get_model_directory

if TYPE_CHECKING:
    from stanlite.backends.native.runtime.markers import LocationMarkers

_OUTPUT_CALL_COUNT = 100  # the cost model assumes 40 draws in each call, and a typical run has 4,000
_MAX_SMALL_INTEGER = 256


class NativeEngine:
    def __init__(self, script: GeneratedModule, markers: "LocationMarkers | None" = None) -> None:
        """With `markers`, the code is instrumented for profiling."""
        self._script, self._markers = script, markers
        self._cache = None if markers else (get_model_directory(), script.source)

    def compile_function(self, function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
        call_count = 1 if function is self._script.transformed_data else None
        if function is self._script.compute_outputs and not _has_large_integer(examples):
            call_count = _OUTPUT_CALL_COUNT
        return native.compile_function(
            function,
            *examples,
            cache=self._cache,
            locator=self._script,
            specialize=True,
            call_count=call_count,
            markers=self._markers,
        )

    def compile_density(
        self,
        function: Callable[..., None],
        dimension: int,
        *fixed: Any,
        layout: ContextLayout | None = None,
        differentiate: bool = True,
    ) -> Density:
        return native.NativeDensity(
            function,
            dimension,
            *fixed,
            layout=layout,
            differentiate=differentiate,
            cache=self._cache,
            locator=self._script,
            markers=self._markers,
        )


def _has_large_integer(value: object) -> bool:
    """Return whether a run-time integer in `value` may be a trip count that the cost model underestimates."""
    if type(value) is tuple:
        return any(map(_has_large_integer, value))
    return isinstance(value, int | np.integer) and int(value) > _MAX_SMALL_INTEGER
