"""Numbers as the interpreter holds them, and how it runs a scalar kernel on many elements at once."""

import operator
from collections.abc import Callable
from contextvars import ContextVar
from functools import partial
from typing import Any

import numpy as np

from stanlite.dsl.recording import apply_arithmetic, apply_unary, sum_elements
from stanlite.dsl.recording import is_traced as is_traced

_batch_size: ContextVar[int] = ContextVar("batch_size", default=0)  # 0 outside a batched kernel


class BranchDivergence(Exception):
    """The elements of a batch take different branches. Those with equal `labels` stay in one batch."""

    def __init__(self, labels: np.ndarray) -> None:
        self.labels = labels


class BatchedScalar:
    """One number for each element that a kernel is running on, or a single number that autograd traces."""

    __slots__ = ("raw",)
    __array_ufunc__ = None  # so that NumPy's scalars defer to our reflected operators

    def __init__(self, raw: Any) -> None:
        self.raw = raw

    def __bool__(self) -> bool:
        return _get_uniform_truth(get_untraced_value(self))

    def __index__(self) -> int:
        return operator.index(_get_uniform_value(get_untraced_value(self)))

    def __neg__(self) -> "BatchedScalar":
        return BatchedScalar(apply_unary(operator.neg, self.raw, lambda g, x: -g))

    def __abs__(self) -> "BatchedScalar":
        return BatchedScalar(apply_unary(abs, self.raw, lambda g, x: g * np.sign(x)))


class BatchedRange(BatchedScalar):
    """The indexes 0, 1, 2, ... of a whole batch. They need only one bounds check, and select a slice."""

    __slots__ = ()


def _get_uniform_truth(values: np.ndarray) -> bool:
    if 0 < (true_count := np.count_nonzero(values)) < values.size:
        raise BranchDivergence(values != 0)
    return bool(true_count)


def _get_uniform_value(values: np.ndarray) -> Any:
    first = values.flat[0]
    if (values != first).any():
        raise BranchDivergence(values)
    return first


_NUMBER_TYPES = (BatchedScalar, float, int, np.generic)


def _define_operators() -> None:
    def define_operator(name: str, apply: Callable[[Any, Any], Any], unwrap: Callable[[Any], Any]) -> None:
        def apply_operator(a: BatchedScalar, b: Any) -> Any:
            return wrap_value(apply(unwrap(a), unwrap(b))) if isinstance(b, _NUMBER_TYPES) else NotImplemented

        setattr(BatchedScalar, f"__{name}__", apply_operator)
        setattr(BatchedScalar, f"__r{name}__", lambda a, b: wrap_value(apply(unwrap(b), unwrap(a))))

    for name in ("add", "sub", "mul", "truediv"):
        define_operator(name, partial(apply_arithmetic, getattr(operator, name)), get_raw_value)
    for name in (
        "floordiv",
        "mod",
        "and",
        "or",
        "xor",
        "lshift",
        "rshift",
        "lt",
        "le",
        "gt",
        "ge",
        "eq",
        "ne",
    ):
        define_operator(name, getattr(operator, f"__{name}__"), get_untraced_value)


def get_raw_value(x: Any) -> Any:
    """The NumPy value or autograd box behind a number."""
    return x.raw if isinstance(x, BatchedScalar) else x


def get_untraced_value(x: Any) -> Any:
    """The NumPy value behind a number, with no tracing."""
    if isinstance(x, BatchedScalar):
        x = x.raw
    while hasattr(x, "_trace"):
        x = x._value
    return x


def is_batched(x: Any) -> bool:
    """Whether a number, wrapped or raw, has a value for each element of a batch."""
    return getattr(get_untraced_value(x), "ndim", 0) > 0


def wrap_value(raw_value: Any) -> Any:
    """The inverse of `get_raw_value`."""
    if isinstance(raw_value, np.ndarray):
        return BatchedScalar(raw_value) if raw_value.ndim else raw_value[()]
    return BatchedScalar(raw_value) if hasattr(raw_value, "_trace") else raw_value


def is_in_kernel() -> bool:
    """Whether a batched kernel is running, so that a nested loop must run serially."""
    return _batch_size.get() > 0


def require_serial_execution() -> None:
    """Called before a side effect, which must happen once for each element and in order."""
    if is_in_kernel():
        raise BranchDivergence(np.arange(_batch_size.get()))


def can_batch(count: int) -> bool:
    """Whether a loop of `count` iterations may be batched. A shorter enclosing loop is made serial."""
    if count > _batch_size.get():
        require_serial_execution()
    return count > 1 and not is_in_kernel()


def run_kernel(kernel: Callable[[Any], Any], count: int) -> list[tuple[Any, Any]]:
    """Call `kernel` on every index below `count`. Return (index or array of indices, result) pairs.

    Indices whose branches no other index shares come last, in order.
    """
    if not can_batch(count):
        return [(i, kernel(i)) for i in range(count)]
    results, singletons, pending = [], [], [np.arange(count)]
    while pending:
        if len(group := pending.pop()) == 1:
            singletons.append(int(group[0]))
            continue
        token = _batch_size.set(len(group))
        try:
            results.append((group, kernel((BatchedRange if len(group) == count else BatchedScalar)(group))))
        except BranchDivergence as divergence:
            pending += sorted(
                (group[part] for part in partition_labels(divergence.labels)), key=lambda part: -part[0]
            )
        finally:
            _batch_size.reset(token)
    return results + [(i, kernel(i)) for i in sorted(singletons)]


def sum_batched_results(indexes: Any, value: Any) -> Any:
    """The sum of one of the results of `run_kernel` over its indices."""
    if not isinstance(indexes, np.ndarray):
        return value
    return wrap_value(sum_elements(value.raw)) if is_batched(value) else value * len(indexes)


def partition_labels(labels: np.ndarray) -> list[np.ndarray]:
    """The positions of each distinct label."""
    order = np.argsort(labels, kind="stable")
    sorted_labels = labels[order]
    return np.split(order, np.flatnonzero(sorted_labels[1:] != sorted_labels[:-1]) + 1)


_define_operators()
