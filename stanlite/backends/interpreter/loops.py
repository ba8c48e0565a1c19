"""Runs the iterations of a loop as one batch, when they are independent."""

import contextlib
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from stanlite.dsl import Array, check_or_reject, real
from stanlite.dsl.batching import (
    can_batch,
    get_raw_value,
    get_untraced_value,
    is_in_kernel,
    run_kernel,
    sum_batched_results,
)
from stanlite.errors import EvaluationError

MIN_BATCH_SIZE = 8

LoopBody = Callable[..., tuple[Any, ...]]


class _DeferredMemory:
    """Memory that defers stores, because a kernel restarts whenever its batch elements branch differently.

    `origin` is the offset of each batch element's part of the array.
    """

    def __init__(self, memory: Any, origin: Any) -> None:
        self.memory, self.origin = memory, origin
        self.kind, self.check_extent = memory.kind, memory.check_extent
        self.check_index, self.check_slice = memory.check_index, memory.check_slice
        self.stores: dict[int, Any] = {}

    def load(self, offset: Any) -> Any:
        if self.stores and (index := operator.index(offset - self.origin)) in self.stores:
            return self.stores[index]
        return self.memory.load(offset)

    def store(self, offset: Any, value: Any) -> None:
        self.stores[operator.index(offset - self.origin)] = real(value) if self.kind is float else value

    def commit_stores(self) -> None:
        for index, value in self.stores.items():
            self.memory.scatter(np.atleast_1d(get_raw_value(self.origin + index)), get_raw_value(value))


def run_independent_loop(
    body: LoopBody, iterations: range, sums: Sequence[Any], arrays: Sequence[Array], axes: Sequence[int]
) -> Sequence[Any]:
    """Do `sums = body(n, *sums, *arrays)` for each `n`, and return the last sums.

    The body only adds to the sums, and touches each array only at index `n - 1` of its axis.
    """
    remaining: Sequence[int] = iterations
    if len(iterations) >= MIN_BATCH_SIZE and can_batch(len(iterations)):
        # After a failure nothing has changed, and the plain loop finds the first iteration that fails.
        with contextlib.suppress(EvaluationError):
            terms, remaining = _run_batch(body, iterations, len(sums), arrays, axes)
            sums = [operator.iadd(total, term) for total, term in zip(sums, terms)]
    for n in remaining:
        sums = body(n, *sums, *arrays)
    return sums


def _run_batch(
    body: LoopBody, iterations: range, sum_count: int, arrays: Sequence[Array], axes: Sequence[int]
) -> tuple[list[Any], list[int]]:
    """Run the `iterations` that can be batched. Return their terms of each sum, and the remaining ones."""
    remaining, sums = [], [real(0)] * sum_count

    def run_iteration(i: Any) -> Any:
        n = iterations.start + i
        if not is_in_kernel():
            return remaining.append(n)
        memories = [_DeferredMemory(a.memory, (n - 1) * a.strides[axis]) for a, axis in zip(arrays, axes)]
        views = [Array(d, a.offset, a.shape, a.strides, a.order, a.name) for d, a in zip(memories, arrays)]
        return memories, body(n, *[real(0)] * sum_count, *views)

    groups = [(batch, *result) for batch, result in run_kernel(run_iteration, len(iterations)) if result]
    for batch, _, terms in groups:
        sums = [total + sum_batched_results(batch, term) for total, term in zip(sums, terms)]
    check_or_reject(np.isfinite([get_untraced_value(total) for total in sums]).all())
    for _, memories, _ in groups:
        for memory in memories:
            memory.commit_stores()
    return sums, remaining
