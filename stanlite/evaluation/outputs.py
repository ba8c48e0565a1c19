"""From unconstrained draws to parameters, transformed parameters and generated quantities."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any, Protocol

import numpy as np

from stanlite.backends.engine import Engine
from stanlite.dsl import Constant
from stanlite.dsl.conversion import from_numpy, to_numpy
from stanlite.errors import DataError, EvaluationError, EvaluationInterrupted, FatalError
from stanlite.frontend.syntax import OUTPUT_BLOCKS, ProgramBlock
from stanlite.library.runtime.declarations import (
    VariableSpec,
    build_value,
    get_unconstrained_size,
    read_constrained,
    read_unconstrained,
    remove_constraints,
    split_coordinates,
)
from stanlite.library.runtime.values import Complex, map_leaves

Blocks = Sequence[Sequence[VariableSpec]]

MAX_BATCH_ROWS = 1024
BATCH_ELEMENTS = 2**18
GENERATED_QUANTITIES_INDEX = OUTPUT_BLOCKS.index(ProgramBlock.GENERATED_QUANTITIES)
_ROW, _BLOCK = range(2)  # the entries of `progress`: the current row, and its number of completed blocks


class DrawSource(Protocol):
    """Draws by variable name, each of shape (chains, num_draws, *shape)."""

    chains: int
    num_draws: int

    def __contains__(self, name: object) -> bool: ...

    def draws(self, name: str) -> np.ndarray: ...


class Outputs:
    """Runs the generated output loop on batches of a fixed size. It is compiled once, on first use."""

    def __init__(
        self, engine: Engine, function: Any, blocks: Blocks, data: Any, constrained: bool = False
    ) -> None:
        """With `constrained`, a draw holds constrained values, in the layout of `flatten_values`."""
        self.blocks, self.data = blocks, data
        self.read = Constant(read_constrained if constrained else read_unconstrained)
        dimension = sum(
            get_unconstrained_size(remove_constraints(spec) if constrained else spec) for spec in blocks[0]
        )
        self.width = (
            1 + dimension + sum(math.prod(leaf.shape) for block in blocks for leaf in get_leaves(block))
        )
        self.rows = max(1, min(MAX_BATCH_ROWS, BATCH_ELEMENTS // self.width))
        self._engine, self._function, self._dimension = engine, function, dimension

    @cached_property
    def run_batch(self) -> Callable[..., None]:
        draws, progress = np.empty((self.rows, self._dimension)), np.zeros(2, np.int64)
        examples = draws, self._allocate_results(self.rows), progress, 0, 0, self.data, np.random.PCG64(0)
        return self._engine.compile_function(self._function, *examples, self.read)

    def get_names(self, blocks: slice) -> list[str]:
        return [leaf.name for block in self.blocks[blocks] for leaf in get_leaves(block)]

    def __call__(
        self, draws: np.ndarray, rng: "np.random.BitGenerator", generated: bool
    ) -> tuple[dict[str, np.ndarray], list[EvaluationError]]:
        """Return the outputs for each row of `draws`, and the errors of the rows that failed.

        Generated quantities are included only if `generated` is true.
        """
        count, run_batch = len(draws), self.run_batch  # compiled even for no draws, to fail before a run
        padded = -(-count // self.rows) * self.rows
        results, batch = self._allocate_results(padded), np.empty((self.rows, draws.shape[1]))
        failures, completed_blocks = [], np.full(count, len(self.blocks))
        for start in range(0, count, self.rows):
            rows, progress = min(self.rows, count - start), np.zeros(2, np.int64)
            batch[:rows] = draws[start : start + rows]
            window = map_leaves(lambda result, start=start: result[start : start + self.rows], results)
            while progress[_ROW] < rows:
                try:
                    run_batch(batch, window, progress, rows, int(generated), self.data, rng, self.read)
                    break
                except EvaluationInterrupted:
                    raise
                except EvaluationError as failure:
                    is_generated = progress[_BLOCK] >= GENERATED_QUANTITIES_INDEX
                    if isinstance(failure, FatalError) and not is_generated:
                        raise
                    failures.append(failure)
                    completed_blocks[start + progress[_ROW]] = progress[_BLOCK]
                    progress[_ROW] += 1
        values = {}
        for block_index, block in enumerate(
            self.blocks if generated else self.blocks[:GENERATED_QUANTITIES_INDEX]
        ):
            for name, result in name_leaves(block, results[block_index]).items():
                values[name] = _mask_failed_rows(result[:count], completed_blocks <= block_index)
        return values, failures

    def _allocate_results(self, rows: int) -> tuple[Any, ...]:
        def allocate_leaf(spec: VariableSpec) -> np.ndarray:
            return np.zeros((rows, *spec.shape), np.int64 if spec.keyword == "int" else np.float64)

        return tuple(tuple(build_value(spec, allocate_leaf) for spec in block) for block in self.blocks)


def describe_failures(failed_count: int, draw_count: int, first_error: object) -> list[str]:
    """Return the warning about failed generated quantities, or an empty list if none failed."""
    if not failed_count:
        return []
    fraction = f"{failed_count} of {draw_count} draws"
    return [f"Generated quantities failed, and are NaN, in {fraction}. The first cause:\n{first_error}"]


def get_leaves(variables: Sequence[VariableSpec]) -> Iterator[VariableSpec]:
    """Yield `variables`, with each tuple replaced by its members."""
    for spec in variables:
        yield from get_leaves(spec.members) if spec.members else [spec]


def get_coordinate_indexes(variables: Sequence[VariableSpec]) -> Iterator[tuple[VariableSpec, Any]]:
    """Yield each leaf with the indexes of its coordinates: an array, or a pair of arrays if it is complex."""

    def iterate_leaves(spec: VariableSpec, indexes: Any) -> Iterator[tuple[VariableSpec, Any]]:
        for pair in zip(spec.members, indexes) if spec.members else ():
            yield from iterate_leaves(*pair)
        if not spec.members:
            yield spec, indexes

    remaining = from_numpy(np.arange(sum(map(get_unconstrained_size, variables))))
    for spec in variables:
        indexes, remaining = split_coordinates(spec, remaining)
        yield from iterate_leaves(spec, to_numpy(indexes))


def select_draws(
    parameters: Sequence[VariableSpec], fit: DrawSource, chain: int, rows: slice
) -> dict[str, np.ndarray]:
    """Return `rows` of `chain` in `fit`, for each of `parameters` that has elements."""
    values = {}
    for leaf in (leaf for leaf in get_leaves(parameters) if 0 not in leaf.shape):
        if leaf.name not in fit:
            raise DataError(
                f"the fit has no draws of the parameter '{leaf.name}'", hint="keep every parameter"
            )
        if (shape := fit.draws(leaf.name).shape[2:]) != leaf.shape:
            raise DataError(
                f"the parameter '{leaf.name}' has the size {leaf.shape} here, but {shape} in the fit"
            )
        values[leaf.name] = fit.draws(leaf.name)[chain, rows]
    return values


def flatten_values(
    parameters: Sequence[VariableSpec], values: Mapping[str, np.ndarray], count: int
) -> np.ndarray:
    """Return the `count` constrained `values` of all `parameters` as a matrix with `count` rows."""
    unconstrained_specs = list(map(remove_constraints, parameters))
    flat = np.empty((count, sum(map(get_unconstrained_size, unconstrained_specs))))
    for leaf, indexes in get_coordinate_indexes(unconstrained_specs):
        if 0 not in leaf.shape:
            parts = values[leaf.name].real, values[leaf.name].imag
            for part_indexes, part in zip(indexes if isinstance(indexes, Complex) else [indexes], parts):
                flat[:, part_indexes] = part
    return flat


def flatten_draws(parameters: Sequence[VariableSpec], fit: DrawSource, chain: int, rows: slice) -> np.ndarray:
    """Return `rows` of `chain` in `fit` as a matrix with one row of parameter values per draw."""
    count = len(range(fit.num_draws)[rows])
    return flatten_values(parameters, select_draws(parameters, fit, chain, rows), count)


def name_leaves(variables: Sequence[VariableSpec], values: Any) -> dict[str, np.ndarray]:
    """Return an array for each leaf of `variables`, by name, from an engine's `values`."""
    return {
        leaf.name: np.asarray(array) for leaf, array in zip(get_leaves(variables), _iterate_arrays(values))
    }


def _iterate_arrays(result: Any) -> Iterator[np.ndarray]:
    if isinstance(result, Complex):
        yield np.ascontiguousarray(np.stack(result, axis=-1)).view(np.complex128)[..., 0]
    elif isinstance(result, tuple):
        for member in result:
            yield from _iterate_arrays(member)
    else:
        yield result


def _mask_failed_rows(values: np.ndarray, failed: np.ndarray) -> np.ndarray:
    if failed.any():
        values = values.astype(np.result_type(values, np.float64), copy=False)
        values[failed] = np.nan
    return values
