"""Compiled functions and densities: compiles them or loads them from the cache, and calls them."""

import ctypes
import json
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Mapping
from functools import cached_property, partial
from pathlib import Path
from types import ModuleType
from typing import TYPE_CHECKING, Any

import numpy as np

from stanlite.backends.native.runtime.abi import (
    DENSITY_ARGUMENT_COUNT,
    WORK_EXCEEDED,
    ArrayType,
    CodeMetadata,
    RecordMemo,
    Word,
    infer_type,
    pack_arguments,
    unpack_result,
)
from stanlite.backends.native.runtime.guards import Guards
from stanlite.backends.native.runtime.loader import link_object_code
from stanlite.backends.native.runtime.target import get_host_processor, is_debug_enabled
from stanlite.backends.native.runtime.workspace import Workspace
from stanlite.density.context import ContextLayout, allocate_context_buffers
from stanlite.density.interface import OK
from stanlite.dsl.memory import MAX_ELEMENTS
from stanlite.errors import EvaluationError, Span
from stanlite.utils.cache import compute_package_digest, load_or_build
from stanlite.utils.frame_stack import call_with_reserved_stack
from stanlite.utils.garbage_collection import pause_garbage_collection
from stanlite.utils.progress import COMPILE_NOTICE

if TYPE_CHECKING:
    from stanlite.backends.native.runtime.markers import LocationMarkers

CacheLocation = tuple[Path, object] | None
"""A directory, and a key that covers any source outside this package that the function uses."""

_EntryFunction = ctypes.CFUNCTYPE(ctypes.c_int32, ctypes.c_void_p)
_WorkerFunction = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, ctypes.c_void_p)
_MIN_SLEEP, _MAX_SLEEP = 1e-4, 0.05  # seconds
_MAX_LOADED = 64
_loaded: "OrderedDict[str, _LoadedCode]" = OrderedDict()
_lock = threading.RLock()


class Locator:
    """Maps a line of generated Python to a span of the user's program. This default maps none."""

    filename: str | None = None

    def get_span(self, line: int) -> Span | None:
        return None


class _LoadedCode:
    """Machine code with its metadata, and the guards on its arguments."""

    def __init__(self, stored: bytes) -> None:
        guards, header, self._object_code = stored.split(b"\n", 2)
        self.guards, self.metadata = Guards(*json.loads(guards)), CodeMetadata.from_json(header)

    @cached_property
    def library(self) -> Any:
        return link_object_code(self._object_code, self.metadata.exports)

    def run_entry(
        self, entry: str, arguments: np.ndarray, locator: Any, skipped_line_count: int = 0
    ) -> tuple[Workspace, np.ndarray]:
        """Call `entry` with the words `arguments`, of which the last is spare.

        Return the result words, and the workspace that they may point into.
        """
        results = np.zeros(self.metadata.result_word_count, np.int64)
        arguments[-1] = results.ctypes.data
        workspace = Workspace(self.metadata.messages, arguments)
        workspace.words[Word.WORK_LIMIT] = self.metadata.work_limit
        workspace.skipped_line_count = skipped_line_count
        if _EntryFunction(self.library[entry])(workspace.address) != OK:
            error = _take_located_error(workspace, locator)
            if self.metadata.work_limit and error.message in WORK_EXCEEDED.parts:
                raise _WorkLimitError(workspace.line_count)
            raise error
        return workspace, results


class _WorkLimitError(Exception):
    """Cold code reached its work limit, after it had printed `line_count` lines."""

    def __init__(self, line_count: int) -> None:
        self.line_count = line_count


def _take_located_error(workspace: Workspace, locator: Any) -> EvaluationError:
    error, line = workspace.take_error()
    error.span = locator.get_span(line) if line else None
    return error


def _load_code(
    cache: CacheLocation,
    details: object,
    locator: Any,
    build: Callable[[ModuleType, Any], tuple[CodeMetadata, bytes]],
    arguments: np.ndarray | None,
) -> _LoadedCode:
    """Return linked code whose guards hold for the words `arguments`, or with no guards if that is None.

    The variants of one key form a decision tree: the first guard that fails extends the key.
    """
    words = None if arguments is None else arguments.tolist()

    @COMPILE_NOTICE.track_compilation()
    def build_entry() -> bytes:
        with pause_garbage_collection():
            from stanlite.backends.native import pipeline
            from stanlite.backends.native.lowering.switches import SourceContext, Switches

        switches = Switches(words)
        metadata, code = call_with_reserved_stack(
            partial(build, pipeline, SourceContext(locator.filename, switches))
        )
        return b"\n".join([json.dumps(switches.guards).encode(), metadata.to_json(), code])

    with _lock:
        if cache is None or is_debug_enabled():
            code = _LoadedCode(build_entry())
        else:
            directory, source_key = cache
            key = repr((source_key, details, words is None, get_host_processor(), compute_package_digest()))
            code = _load_variant(directory, key, build_entry)
            while mismatch := code.guards.find_mismatch(words or ()):
                key += repr(mismatch)
                code = _load_variant(directory, key, build_entry)
        _ = code.library  # linked under the lock, so that it is linked once
        return code


def _load_variant(directory: Path, key: str, build_entry: Callable[[], bytes]) -> _LoadedCode:
    code = _loaded[key] = (
        _loaded.pop(key) if key in _loaded else _LoadedCode(load_or_build(directory, key, build_entry))
    )
    if len(_loaded) > _MAX_LOADED:
        _loaded.popitem(last=False)
    return code


def compile_function(
    function: Callable[..., Any],
    *examples: Any,
    any_size: bool = False,
    cache: CacheLocation = None,
    locator: Any = Locator(),  # noqa: B008
    optimize: bool = True,
    memoize_records: bool = False,
    specialize: bool = False,
    call_count: int | None = None,
    markers: "LocationMarkers | None" = None,
) -> Callable[..., Any]:
    """Compile `function` for arguments with the types of `examples`.

    With `memoize_records`, a record inside an argument is marshalled once, and lives as long as the result.
    With `specialize`, the code is specialised on the switches that `function` marks, and a call with
    other switches compiles it again. `call_count`, the expected number of calls, limits the optimisation.
    If that is 1, a call that runs for long restarts in optimised code, so it must modify no array argument.
    With `markers`, which require that `cache` is None, the code publishes its location for a profiler.
    """
    types, memo = infer_type(examples, any_size), RecordMemo() if memoize_records else None

    def load_code(count: int | None, arguments: np.ndarray | None) -> _LoadedCode:
        return _load_code(
            cache,
            (function.__module__, function.__qualname__, types, optimize, count),
            locator,
            lambda pipeline, source: pipeline.build_function(
                function, types, source, optimize, 0, count, markers
            ),
            arguments if specialize else None,
        )

    example_code = load_code(call_count, pack_arguments(types, examples) if specialize else None)

    def call_compiled(*args: Any) -> Any:
        arguments, code = pack_arguments(types, args, spare_count=1, memo=memo), example_code
        if specialize and code.guards.find_mismatch(arguments.tolist()):
            code = load_code(call_count, arguments)
        states = _get_generator_states(args) if code.metadata.work_limit else []
        try:
            _workspace, words = code.run_entry("enter_main", arguments, locator)
        except _WorkLimitError as error:
            for generator, state in states:
                generator.state = state
            code = load_code(None, arguments)
            _workspace, words = code.run_entry("enter_main", arguments, locator, error.line_count)
        return unpack_result(code.metadata.result_layout, iter(words), function.__globals__)

    return call_compiled


def _get_generator_states(args: tuple[Any, ...]) -> list[tuple["np.random.BitGenerator", Mapping[str, Any]]]:
    return [(arg, arg.state) for arg in args if isinstance(arg, np.random.BitGenerator)]


class NativeDensity:
    """The compiled gradient of `function(x, target, *fixed)`, partially evaluated for `fixed`."""

    def __init__(
        self,
        function: Callable[..., None],
        dimension: int,
        *fixed: Any,
        layout: ContextLayout | None = None,
        differentiate: bool = True,
        cache: CacheLocation = None,
        locator: Any = Locator(),  # noqa: B008
        optimize: bool = True,
        markers: "LocationMarkers | None" = None,
    ) -> None:
        types = infer_type(fixed, False)
        details = (
            function.__module__,
            function.__qualname__,
            dimension,
            layout,
            differentiate,
            types,
            optimize,
        )
        arguments = pack_arguments(types, fixed, spare_count=1)
        self._code = _load_code(
            cache,
            details,
            locator,
            lambda pipeline, source: pipeline.build_density(
                function, dimension, types, source, optimize, layout or (), differentiate, markers
            ),
            arguments,
        )
        self.dimension, self.layout = dimension, layout
        self._fixed, self._locator = (fixed, markers), locator  # the compiled code holds pointers into those
        self._bind_workspace, self._bound_words = self._code.run_entry("enter_bind", arguments, locator)
        cost, row_costs = self._code.metadata.cost, self._code.metadata.row_costs
        self.cost = cost + sum(row_cost * int(self._bound_words[word]) for word, row_cost in row_costs)

    def create_evaluator(self, threads: int = 1) -> "NativeEvaluator":
        return NativeEvaluator(self, threads)


class NativeEvaluator:
    def __init__(self, density: NativeDensity, threads: int) -> None:
        self._density = density
        self._workspace = Workspace(density._code.metadata.messages, density._bound_words)
        self.address, self.context = density._code.library["enter_main"], self._workspace.address
        self.buffers = allocate_context_buffers(self.context, density.layout)
        if "run_worker" in density._code.metadata.exports:
            stop_event = threading.Event()
            weakref.finalize(self, stop_event.set)
            for _ in range(threads - 1):
                threading.Thread(
                    target=_run_worker, args=(density._code, self._workspace, stop_event), daemon=True
                ).start()

    def get_error(self) -> EvaluationError:
        return _take_located_error(self._workspace, self._density._locator)

    def interrupt(self) -> None:
        self._workspace.request_interrupt()

    def set_work_limit(self, limit: int) -> None:
        self._workspace.words[Word.WORK_LIMIT] = limit

    def get_work(self) -> int:
        return self._workspace.get_work()


class ExplicitEvaluator:
    """An evaluator of `function(x, gradient, log_density, *fixed)`, which computes its own gradient.

    The code serves `fixed` arrays of any size. `function` must slice its first three arrays to their lengths.
    """

    def __init__(self, function: Callable[..., None], *fixed: Any, cache: CacheLocation = None) -> None:
        types = infer_type(fixed, True)
        all_types = (ArrayType("float", (0,), (MAX_ELEMENTS,)),) * DENSITY_ARGUMENT_COUNT + types
        self._code = _load_code(
            cache,
            ("explicit", function.__module__, function.__qualname__, types),
            Locator(),
            lambda pipeline, source: pipeline.build_function(
                function, all_types, source, True, DENSITY_ARGUMENT_COUNT
            ),
            None,
        )
        self._fixed = fixed  # the workspace holds pointers into `fixed`
        self._workspace = Workspace(self._code.metadata.messages, pack_arguments(types, fixed, spare_count=1))
        self.address, self.context = self._code.library["enter_main"], self._workspace.address
        self.buffers = allocate_context_buffers(self.context, None)

    def get_error(self) -> BaseException | None:
        return _take_located_error(self._workspace, Locator())

    def interrupt(self) -> None:
        self._workspace.request_interrupt()


def _run_worker(code: _LoadedCode, dispatcher: Workspace, stop_event: threading.Event) -> None:
    """Run chunks of the parallel loops of `dispatcher` until `stop_event`, with exponential backoff."""
    workspace, sleep_seconds = Workspace(code.metadata.messages, dispatcher.arguments, dispatcher), _MIN_SLEEP
    while not stop_event.wait(sleep_seconds):
        worked = _WorkerFunction(code.library["run_worker"])(workspace.address, dispatcher.address)
        sleep_seconds = _MIN_SLEEP if worked else min(2 * sleep_seconds, _MAX_SLEEP)
