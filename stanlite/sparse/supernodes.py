"""DSL kernels for the supernodes of a factor, by the multifrontal method (Duff and Reid 1983).

A supernode is processed in a dense frontal matrix, whose element (i, j) is `front[j * stride + i]`. The part
beyond its own columns, the update matrix, passes to its parent on a stack.

Masked vector stores are slow on many processors, so a loop that stores runs to the end of a block. It reads
and writes the padding after a column of `front`, after the stack and after a supernode's values.
"""

from collections.abc import Callable

from stanlite.dsl import Array, empty, full, independent_range, remove_bounds_checks
from stanlite.sparse.structure import (
    BLOCK_WIDTH,
    Structure,
    Supernode,
    limit_count,
    subtract_products,
    unroll_range,
)


def _round_to_blocks(count: int) -> int:
    return limit_count((count + BLOCK_WIDTH - 1) & -BLOCK_WIDTH)


def _get_stride(height: int) -> int:
    return _round_to_blocks(height) + BLOCK_WIDTH


def allocate_column(structure: Structure) -> Array:
    return remove_bounds_checks(full((_get_stride(structure.sizes[1]),), 0.0))


def allocate_front(structure: Structure) -> Array:
    return remove_bounds_checks(empty((_get_stride(structure.sizes[1]) * _get_stride(structure.sizes[1]),)))


def allocate_stack(structure: Structure) -> Array:
    return remove_bounds_checks(empty((structure.sizes[2] + BLOCK_WIDTH,)))


def _copy_blocks(source: Array, source_start: int, target: Array, target_start: int, count: int) -> None:
    for i in independent_range(_round_to_blocks(count)):
        target[target_start + i] = source[source_start + i]


def _clear_padding(node: Supernode, values: Array) -> None:
    for i in unroll_range(BLOCK_WIDTH):
        values[node.locate_column(node.width - 1) + node.height + i] = 0.0


def _run_scalar_loop(count: int, visit: Callable[[int], None]) -> None:
    """Call `visit` for each index. The loop-carried index keeps slow vector gathers out of the loop."""
    index = 0
    for _ in range(limit_count(count)):
        visit(index)
        index += 1  # noqa: SIM113


def _visit_update_columns(node: Supernode, visit: Callable[[int, int, int], None]) -> None:
    """Call `visit(column, start, count)` for each packed column of the lower triangle on the stack."""
    size, start = node.height - node.width, node.update_start
    for column in range(size):
        visit(column, start, size - column)
        start += size - column


def _visit_child_updates(structure: Structure, node: Supernode, visit: Callable[[int, int], None]) -> None:
    """Call `visit(front_index, stack_index)` for each element of the children's update matrices."""

    def visit_child(child: Supernode) -> None:
        def visit_column(column: int, start: int, count: int) -> None:
            first = child.parent_row_start + column
            offset = structure.parent_rows[first] * _get_stride(node.height)
            _run_scalar_loop(count, lambda i: visit(offset + structure.parent_rows[first + i], start + i))

        _visit_update_columns(child, visit_column)

    index = node.child_start
    while index < node.child_stop:  # the compiler would vectorize a `for` loop over the children
        visit_child(structure.get_supernode(structure.children[index]))
        index += 1


def _update_block(node: Supernode, factor: Array, front: Array, first: int) -> None:
    """Subtract the outer products of the earlier pivot columns from the block of columns at `first`."""
    stride = _get_stride(node.height)
    for offset in independent_range(_round_to_blocks(node.height - first)):
        row, totals = first + offset, empty((BLOCK_WIDTH,))
        for c in unroll_range(BLOCK_WIDTH):
            totals[c] = front[(first + c) * stride + row]
        for k in range(limit_count(min(first, node.width))):
            entry, start = front[k * stride + row], node.locate_column(k) + first
            for c in unroll_range(BLOCK_WIDTH):
                totals[c] = totals[c] - entry * factor[start + c]
        for c in unroll_range(BLOCK_WIDTH):
            front[(first + c) * stride + row] = totals[c]


def _eliminate_block(node: Supernode, factor: Array, front: Array, first: int) -> None:
    """Eliminate the pivots in the block of columns at `first` from the block, and store their columns."""
    stride = _get_stride(node.height)
    lower, reciprocals = empty((BLOCK_WIDTH, BLOCK_WIDTH)), empty((BLOCK_WIDTH,))

    def reduce_row(row: int, count: int) -> Array:
        entries = empty((count,))
        for c in unroll_range(count):
            entries[c] = front[(first + c) * stride + row]
            for k in unroll_range(c):
                entries[c] = entries[c] - entries[k] * lower[c, k]
        return entries

    for i in unroll_range(BLOCK_WIDTH):
        entries = reduce_row(first + i, i)
        pivot = front[(first + i) * (stride + 1)]
        for k in unroll_range(i):
            lower[i, k] = entries[k] * reciprocals[k]
            pivot = pivot - entries[k] * lower[i, k]
        reciprocals[i] = 1.0 / pivot if first + i < node.width else 0.0
    for offset in independent_range(_round_to_blocks(node.height - first)):
        reduced = reduce_row(first + offset, BLOCK_WIDTH)
        for c in unroll_range(1, BLOCK_WIDTH):
            front[(first + c) * stride + first + offset] = reduced[c]
    for j in range(first, min(first + BLOCK_WIDTH, node.width)):
        factor[node.first_column + j] = front[j * (stride + 1)]
        reciprocal, start = reciprocals[j - first], node.locate_column(j) + j + 1
        for i in independent_range(_round_to_blocks(node.height - j - 1)):
            factor[start + i] = front[j * (stride + 1) + 1 + i] * reciprocal


def eliminate_supernode(
    structure: Structure, node: Supernode, factor: Array, front: Array, stack: Array
) -> None:
    """Factorize the supernode's columns, and replace its children's update matrices by its own."""
    width, height, stride = node.width, node.height, _get_stride(node.height)

    def add_update(front_index: int, stack_index: int) -> None:
        front[front_index] += stack[stack_index]

    def push_column(column: int, start: int, count: int) -> None:
        _copy_blocks(front, (width + column) * (stride + 1), stack, start, count)

    for first in range(0, height, BLOCK_WIDTH):
        for offset in independent_range(_round_to_blocks(height - first)):
            for c in unroll_range(BLOCK_WIDTH):
                front[(first + c) * stride + first + offset] = 0.0
    for j in range(width):
        front[j * (stride + 1)] = factor[node.first_column + j]
        _copy_blocks(factor, node.locate_column(j) + j + 1, front, j * (stride + 1) + 1, height - j - 1)
    _visit_child_updates(structure, node, add_update)
    for first in range(0, height, BLOCK_WIDTH):
        if first > 0:
            _update_block(node, factor, front, first)
        if first < width:
            _eliminate_block(node, factor, front, first)
    _clear_padding(node, factor)
    _visit_update_columns(node, push_column)


def _gather_rows(structure: Structure, node: Supernode, x: Array, local: Array) -> None:
    def gather_row(i: int) -> None:
        local[i + 1] = x[structure.rows[node.start + i]]

    local[0] = x[node.first_column]
    _run_scalar_loop(node.height - 1, gather_row)


def substitute_supernode_forward(
    structure: Structure, node: Supernode, factor: Array, x: Array, local: Array
) -> None:
    """Apply the supernode's part of L⁻¹ to `x`. `local` is working memory for its rows."""

    def substitute_block(first: int, width: int) -> None:
        starts = [node.locate_column(first + c) for c in range(width)]
        values = empty((width,))
        for c in unroll_range(width):
            value = local[first + c]
            for k in unroll_range(c):
                value = value - factor[starts[k] + first + c] * values[k]
            values[c] = x[node.first_column + first + c] = value
        solved = [values[c] for c in range(width)]
        for offset in independent_range(_round_to_blocks(node.height - first - width)):
            row = first + width + offset
            local[row] -= sum([factor[start + row] * value for start, value in zip(starts, solved)])

    def scatter_row(i: int) -> None:
        x[structure.rows[node.start + node.width - 1 + i]] = local[node.width + i]

    _gather_rows(structure, node, x, local)
    remainder = node.width % BLOCK_WIDTH
    for first in range(remainder):
        substitute_block(first, 1)
    for first in range(remainder, node.width, BLOCK_WIDTH):
        substitute_block(first, BLOCK_WIDTH)
    _run_scalar_loop(node.height - node.width, scatter_row)


def substitute_supernode_backward(
    structure: Structure, node: Supernode, factor: Array, x: Array, local: Array
) -> None:
    """Apply the supernode's part of L⁻ᵀ to `x`. `local` is working memory for its rows."""

    def substitute_block(first: int, width: int) -> None:
        starts = [node.locate_column(first + c) for c in range(width)]
        totals = [full((), 0.0) for _ in range(width)]
        for row in range(first + width, node.height):
            for total, start in zip(totals, starts):
                total += factor[start + row] * local[row]
        values = empty((width,))
        for c in reversed(unroll_range(width)):
            value = local[first + c] - totals[c][()]
            for k in reversed(unroll_range(c + 1, width)):
                value = value - factor[starts[c] + first + k] * values[k]
            values[c] = local[first + c] = x[node.first_column + first + c] = value

    _gather_rows(structure, node, x, local)
    remainder = node.width % BLOCK_WIDTH
    for first in range(node.width - BLOCK_WIDTH, remainder - 1, -BLOCK_WIDTH):
        substitute_block(first, BLOCK_WIDTH)
    for first in reversed(range(remainder)):
        substitute_block(first, 1)


def _reverse_block(
    node: Supernode, factor: Array, left: Array, weights: Array, adjoint: Array, front: Array, stop: int
) -> None:
    """Compute both triangles of the block of columns before `stop`. `left` has the supernode's rows.

    A column before the first is computed as the first, from meaningless values, and is then overwritten.
    """
    stride, count = _get_stride(node.height), node.height - stop
    columns = [max(stop - BLOCK_WIDTH + c, 0) for c in range(BLOCK_WIDTH)]
    starts = [node.locate_column(j) for j in columns]
    scales = [weights[node.first_column + j] for j in columns]
    lower = [[factor[starts[c] + columns[i]] for c in range(i)] for i in range(BLOCK_WIDTH)]
    for offset in independent_range(_round_to_blocks(count)):
        row, totals = stop + offset, empty((BLOCK_WIDTH,))
        for c in unroll_range(BLOCK_WIDTH):
            totals[c] = scales[c] * left[row]
        for k in range(limit_count(count)):
            entry = front[(stop + k) * stride + row]
            for c in unroll_range(BLOCK_WIDTH):
                totals[c] = totals[c] - entry * factor[starts[c] + stop + k]
        for c in reversed(unroll_range(BLOCK_WIDTH)):
            for k in unroll_range(c + 1, BLOCK_WIDTH):
                totals[c] = totals[c] - totals[k] * lower[k][c]
        for c in unroll_range(BLOCK_WIDTH):
            front[columns[c] * stride + row] = totals[c]

    sums = [[full((), 0.0) for _ in range(i + 1)] for i in range(BLOCK_WIDTH)]
    for row in range(stop, node.height):
        for i in unroll_range(BLOCK_WIDTH):
            for total, start in zip(sums[i], starts):
                total += front[columns[i] * stride + row] * factor[start + row]
    block = empty((BLOCK_WIDTH, BLOCK_WIDTH))
    for c in reversed(unroll_range(BLOCK_WIDTH)):
        later = unroll_range(c + 1, BLOCK_WIDTH)
        for i in (*later, c):
            source = adjoint[node.first_column + columns[c]] if i == c else scales[c] * left[columns[i]]
            block[i, c] = block[c, i] = subtract_products(
                source - sums[i][c][()], [block[i, k] for k in later], [lower[k][c] for k in later]
            )
    for c in unroll_range(BLOCK_WIDTH):
        for i in unroll_range(BLOCK_WIDTH):
            front[columns[c] * stride + columns[i]] = block[i, c]

    def mirror_row(offset: int) -> None:
        for j in columns:
            front[(stop + offset) * stride + j] = front[j * stride + stop + offset]

    _run_scalar_loop(count, mirror_row)


def reverse_supernode(
    structure: Structure,
    node: Supernode,
    factor: Array,
    left: Array,
    weights: Array,
    adjoint: Array,
    workspace: tuple[Array, Array, Array],
) -> None:
    """Apply the recurrence of `cholesky._reverse_factorization` to the supernode's columns.

    `workspace` is a column, a front and the stack, on which the children's update matrices replace its own.
    """
    (local, front, stack), stride = workspace, _get_stride(node.height)

    def pop_column(column: int, start: int, count: int) -> None:
        corner = (node.width + column) * (stride + 1)

        def pop_element(i: int) -> None:
            front[corner + i] = front[corner + i * stride] = stack[start + i]

        _run_scalar_loop(count, pop_element)

    def push_element(front_index: int, stack_index: int) -> None:
        stack[stack_index] = front[front_index]

    _gather_rows(structure, node, left, local)
    _visit_update_columns(node, pop_column)
    for stop in range(node.width, 0, -BLOCK_WIDTH):
        _reverse_block(node, factor, local, weights, adjoint, front, stop)
    for j in range(node.width):
        adjoint[node.first_column + j] = front[j * (stride + 1)]
        _copy_blocks(front, j * (stride + 1) + 1, adjoint, node.locate_column(j) + j + 1, node.height - j - 1)
    _clear_padding(node, adjoint)
    _visit_child_updates(structure, node, push_element)
