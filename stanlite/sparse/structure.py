"""The storage layout of a sparse factor L D Lᵀ, where L has a unit diagonal.

An array of values holds the diagonal, then the thin columns, then the supernodes. A column is thin if it and
its descendants in the elimination tree have at most `MAX_THIN_WIDTH` entries below the diagonal. A matrix,
its factor and its adjoint share the layout. The diagonal of a factor holds D^(-1/2).
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from stanlite.backends import native
from stanlite.dsl import Array, compile_time
from stanlite.utils import cache

MAX_THIN_WIDTH, MAX_CHAINED_WIDTH = 6, 3
BLOCK_WIDTH = 4  # the columns of a supernode that one loop processes
COUNT_LIMIT = 2**15  # exceeds the length of a run, and the padded height of a supernode

Vector = Any
"""A NumPy array, which the DSL sees as an `Array`."""

Integers = Any
"""An integer in the DSL, or a NumPy array of one for each record while a table is built."""


class ColumnRun(NamedTuple):
    """Consecutive thin columns of one width. Narrower ones start with padding."""

    first_column: Integers
    length: Integers
    width: Integers
    shared_count: Integers  # how many of the last entries have the same row in every column
    is_chained: Integers  # 1 if the first row of each column j is j + 2, as in a band taken from both ends
    start: Integers  # entry k of column `first_column + t` is at `start + k * length + t`
    target_start: Integers  # in `Structure.targets`


class Supernode(NamedTuple):
    """Consecutive columns that are stored as one dense trapezoid, by column and without the diagonal.

    `BLOCK_WIDTH` zeros follow it.
    """

    first_column: Integers
    width: Integers
    height: Integers  # the rows, those of its own columns included
    start: Integers
    child_start: Integers  # in `Structure.children`
    child_stop: Integers
    update_start: Integers  # of its packed update matrix on the stack
    parent_row_start: Integers  # in `Structure.parent_rows`

    def locate_column(self, column: int) -> int:
        """Return the offset to which a row's index within the supernode is added, for rows after `column`."""
        return self.start + column * self.height - ((column + 1) * (column + 2) >> 1)


class Structure(NamedTuple):
    """The index arrays of a factor, in the permuted order. Only `analyze_pattern` may build one."""

    sizes: Vector  # the dimension, the greatest height of a supernode, and the size of the stack
    rows: Vector  # of each value. Beyond the diagonal, a row equal to its column marks padding, which is 0.
    columns: Vector
    runs: Vector  # the fields of each `ColumnRun`
    targets: Vector  # for each pair of entries of a thin column, the index of the value that they update
    supernodes: Vector  # the fields of each `Supernode`, in postorder
    children: Vector
    parent_rows: Vector  # for each row of an update matrix, its index within the parent supernode

    @property
    def dimension(self) -> int:
        return self.sizes[0]

    @property
    def run_count(self) -> int:
        return len(self.runs) // len(ColumnRun._fields)

    @property
    def supernode_count(self) -> int:
        return len(self.supernodes) // len(Supernode._fields)

    def get_run(self, index: int) -> ColumnRun:
        first_column, length, *rest = _read_record(ColumnRun, self.runs, index)
        return ColumnRun(first_column, limit_count(length), *rest)

    def get_supernode(self, index: int) -> Supernode:
        return _read_record(Supernode, self.supernodes, index)


@compile_time
def _read_record(record: Any, table: Array, index: int) -> Any:
    count = len(record._fields)
    return record(*[table[index * count + field] for field in range(count)])


@compile_time
def unroll_range(*ends: int) -> tuple[int, ...]:
    """Return `range(*ends)` as a tuple, so that a `for` statement over it is unrolled."""
    return tuple(range(*ends))


def subtract_products(total: Any, left: list[Any], right: list[Any]) -> Any:
    """Subtract the first product last, since its operand is the latest to be computed."""
    for a, b in zip(reversed(left), reversed(right)):
        total = total - a * b
    return total


def limit_count(count: int) -> int:
    """Return `count`, which is below `COUNT_LIMIT`. The compiler omits the interrupt poll of such a loop."""
    return count % COUNT_LIMIT


def run_compiled(function: Callable[..., Any], *arguments: Any) -> Any:
    """Call the DSL `function`, which is compiled once for each installation."""
    location = cache.get_installation_directory(), None
    return native.compile_function(function, *arguments, any_size=True, cache=location)(*arguments)
