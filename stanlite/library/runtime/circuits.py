"""Evaluates the arithmetic circuit that sums out integer parameters, and draws them from it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from stanlite.dsl import (
    INF,
    NAN,
    Array,
    check_or_reject,
    empty,
    exp,
    floor,
    full,
    independent_range,
    integer,
    log,
    real,
    remove_bounds_checks,
    stop_gradient,
    sum_over_indices,
    tabulate,
    with_jacobian,
)
from stanlite.dsl.unchecked import restore_bounds_checks
from stanlite.library.distributions.variates import draw_open_uniform
from stanlite.library.registry import Int, Real, Rng
from stanlite.library.runtime.marginalization import register_internal

LOG_ONE, LOG_ZERO, FIRST_LEAF = range(3)  # the first nodes of a circuit
_CHUNK_LENGTH = 96  # sums in a loop whose constant length lets the compiler interleave vectors
MIN_MEAN_BATCH_SIZE = 64  # edges, below which scalar arithmetic is faster than vectorised exponentials
_SHIFT_UNIT = 256.0  # the shifts of scaled nodes are multiples of it, so that most are equal
_MAX_MANTISSA = 1e65  # above exp(_SHIFT_UNIT / 2), and far below the fourth root of the largest real
_INDEX_BITS = 32  # of a node index in a packed pair
_UNDEFINED = 1e290  # stands for a NaN leaf, so that its product with log(0) is log(0)


class Circuit(NamedTuple):
    """An arithmetic circuit in log space. Its nodes are two constants, the leaves, the products and the sums.

    An entry of `products` or `edges` is two node indices, from `pack_nodes`. Its value adds those nodes.
    A sum is the log-sum-exp of some edges. Batch b evaluates the independent sums from `sum_starts[b]`, which
    have equally many edges, and then in order the products from `product_starts[b]`. Its edges begin at
    `edge_starts[b]`, with the first edge of every sum. The result adds `roots` times `multiplicities`.

    So that a long chain stays in the cache, batch b stores its nodes from `node_starts[b]`, over dead ones,
    and reads the first copy of its edges, at `edge_sources[b]`. The last of `node_starts` is the number of
    node indices. `edge_ranks` numbers the edges of the largest sum, so its length is a compile-time bound.
    """

    products: Any
    edges: Any
    edge_starts: Any
    edge_sources: Any
    sum_starts: Any
    product_starts: Any
    node_starts: Any
    roots: Any
    multiplicities: Any
    edge_ranks: Any


class DrawPlan(NamedTuple):
    """Step k draws the integer `draw_order[k]`, which has `draw_sizes[k]` values from `draw_lowers[k]`.

    Their weights are those of the edges `draw_edges` from `table_starts[k]`, plus the zero-based value of
    each of `parents` from `parent_starts[k]` times its entry in `strides`. Two edges past the circuit's own
    stand for LOG_ONE and LOG_ZERO. A size of 0 marks an unbounded integer, whose entry is its leaf's index.
    """

    draw_order: Any
    draw_lowers: Any
    draw_sizes: Any
    table_starts: Any
    parent_starts: Any
    parents: Any
    strides: Any
    draw_edges: Any


def pack_nodes(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Store each pair of node indices in one 64-bit integer, which halves the memory that a pass reads."""
    return first.astype(np.int64) << _INDEX_BITS | second


def _unpack_nodes(pair: Int) -> tuple[Int, Int]:
    return pair >> _INDEX_BITS, pair & ((1 << _INDEX_BITS) - 1)


def _add_nodes(values: Array, pair: Int) -> Real:
    first, second = _unpack_nodes(pair)
    return values[first] + values[second]


def _multiply_nodes(values: Array, pair: Int) -> Real:
    first, second = _unpack_nodes(pair)
    return values[first] * values[second]


class _SumBatch(NamedTuple):
    """The part of a circuit that one batch evaluates. Its edge k is `edges[edge_source + k]`."""

    first_node: Int
    first_sum: Int
    sum_count: Int
    arity: Int
    first_weight: Int
    edge_source: Int
    first_product: Int
    product_count: Int


def _get_batch(circuit: Circuit, index: Int) -> _SumBatch:
    """Return batch `index`, with a compile-time bound on each count.

    A loop without a bound polls for interrupts in every iteration, and may stay unoptimised in a large model.
    """
    first_sum, first_edge = circuit.sum_starts[index], circuit.edge_starts[index]
    sum_count = min(circuit.sum_starts[index + 1] - first_sum, len(circuit.edges) // 2)
    arity = min((circuit.edge_starts[index + 1] - first_edge) // max(sum_count, 1), len(circuit.edge_ranks))
    first_product = circuit.product_starts[index]
    return _SumBatch(
        circuit.node_starts[index],
        first_sum,
        sum_count,
        arity,
        first_edge,
        circuit.edge_sources[index],
        first_product,
        min(circuit.product_starts[index + 1] - first_product, len(circuit.products)),
    )


class _Evaluation(NamedTuple):
    """The `result` of a circuit, the relative `weights` of its edges, and their `totals` for each sum.

    `node_buffer` has one real for each node. Reusing it for the adjoints keeps the working set smaller.
    """

    result: Array
    weights: Array
    totals: Array
    node_buffer: Array


def _allocate_reals(*sizes: Int) -> list[Array]:
    return [remove_bounds_checks(empty((size,))) for size in sizes]


def _count_nodes(leaves: Array, circuit: Circuit) -> tuple[Int, Int]:
    """Return the number of node indices, with a compile-time bound, and the number of sums."""
    bound = FIRST_LEAF + len(leaves) + len(circuit.products) + len(circuit.edges) // 2
    batch_count = len(circuit.edge_sources)
    return min(circuit.node_starts[batch_count], bound), circuit.sum_starts[batch_count]


def _sum_roots(get_value: Callable[[Int], Real], circuit: Circuit) -> Array:
    roots, multiplicities = circuit.roots, circuit.multiplicities
    total = sum_over_indices(lambda k: real(multiplicities[k]) * get_value(roots[k]), roots.shape)
    return full((1,), total if total < 0.5 * _UNDEFINED else NAN)


def _evaluate_circuit(leaves: Array, circuit: Circuit) -> _Evaluation:
    """A sequence of narrow batches, as in a chain, would wait for an `exp` and a `log` in each."""
    if len(circuit.edges) < MIN_MEAN_BATCH_SIZE * len(circuit.edge_sources):
        return _evaluate_scaled(leaves, circuit)
    nodes, weights, totals = _evaluate_logarithms(leaves, circuit)
    return _Evaluation(_sum_roots(lambda node: nodes[node], circuit), weights, totals, nodes)


def _round_shift(logarithm: Real) -> Real:
    return _SHIFT_UNIT * floor(stop_gradient(logarithm) / _SHIFT_UNIT + 0.5)


def _evaluate_scaled(leaves: Array, circuit: Circuit) -> _Evaluation:
    """Represent each node as `shift + log(mantissa)`, so that edges with equal shifts are simply added."""
    products, edges = circuit.products, circuit.edges
    node_count, sum_count = _count_nodes(leaves, circuit)
    shifts, mantissas, weights, totals = _allocate_reals(
        node_count, node_count, len(edges) + FIRST_LEAF, sum_count
    )
    shifts[LOG_ONE], shifts[LOG_ZERO], mantissas[LOG_ONE], mantissas[LOG_ZERO] = 0.0, -INF, 1.0, 1.0
    for k in independent_range(len(leaves)):
        leaf = leaves[k] if leaves[k] < _UNDEFINED else _UNDEFINED
        shifts[FIRST_LEAF + k] = leaf_shift = _round_shift(leaf)
        mantissas[FIRST_LEAF + k] = exp(leaf - leaf_shift if leaf > -INF else 0.0)

    def store_node(node: Int, shift: Real, mantissa: Real) -> None:
        shifts[node], mantissas[node] = shift, mantissa
        if (mantissa < 1.0 / _MAX_MANTISSA) | (mantissa > _MAX_MANTISSA):
            excess = _round_shift(log(mantissa))
            shifts[node], mantissas[node] = shift + excess, mantissa * exp(-excess)

    def get_shift(pair: Int) -> Real:
        return stop_gradient(_add_nodes(shifts, pair))

    def evaluate_sum(batch: _SumBatch, index: Int) -> None:
        lowest, shift, total = real(INF), real(-INF), real(0.0)
        for rank in range(batch.arity):
            edge = index + rank * batch.sum_count
            pair = edges[batch.edge_source + edge]
            value, weight = get_shift(pair), _multiply_nodes(mantissas, pair)
            weights[batch.first_weight + edge], total = weight, total + weight
            lowest, shift = value if value < lowest else lowest, value if value > shift else shift
        if lowest < shift:
            total = real(0.0)
            for rank in range(batch.arity):
                edge = index + rank * batch.sum_count
                value, entry = get_shift(edges[batch.edge_source + edge]), batch.first_weight + edge
                if value < shift:
                    weights[entry] = weights[entry] * exp(value - shift)
                total = total + weights[entry]
        totals[batch.first_sum + index] = total
        store_node(batch.first_node + index, shift, total)

    for batch_index in range(len(circuit.edge_sources)):
        batch = _get_batch(circuit, batch_index)
        for k in range(batch.sum_count):
            evaluate_sum(batch, k)
        for k in range(batch.product_count):
            pair, node = products[batch.first_product + k], batch.first_node + batch.sum_count + k
            store_node(node, _add_nodes(shifts, pair), _multiply_nodes(mantissas, pair))
    result = _sum_roots(lambda node: shifts[node] + log(mantissas[node]), circuit)
    return _Evaluation(result, weights, totals, mantissas)


def _evaluate_logarithms(leaves: Array, circuit: Circuit) -> tuple[Array, Array, Array]:
    """Return the logarithm of each node, and the `weights` and `totals`. Each batch is vectorised."""
    products, edges = circuit.products, circuit.edges
    node_count, sum_count = _count_nodes(leaves, circuit)
    nodes, weights, totals = _allocate_reals(node_count, len(edges) + FIRST_LEAF, sum_count)
    nodes[LOG_ONE], nodes[LOG_ZERO] = 0.0, -INF
    for k in independent_range(len(leaves)):
        nodes[FIRST_LEAF + k] = leaves[k] if leaves[k] < _UNDEFINED else _UNDEFINED

    def evaluate_sum(batch: _SumBatch, index: Int, stride: Int, iterate: Any) -> None:
        first_edge, arity = batch.first_weight + index, batch.arity
        shift, total = real(-INF), full((), 0.0)
        for k in range(arity):
            value = stop_gradient(weights[first_edge + k * stride])
            shift = value if value > shift else shift
        shift = shift if shift > -INF else 0.0
        for k in iterate(arity):
            edge = first_edge + k * stride
            weights[edge] = weight = exp(weights[edge] - shift)
            total += weight
        is_zero = total[()] == 0.0
        totals[batch.first_sum + index] = divisor = 1.0 if is_zero else total[()]
        logarithm = shift + log(divisor)
        nodes[batch.first_node + index] = -INF if is_zero else logarithm

    for batch_index in range(len(circuit.edge_sources)):
        batch = _get_batch(circuit, batch_index)
        edge, count = 0, batch.sum_count
        while edge < count * batch.arity:  # a `for` loop would be vectorised, which is slower
            weights[batch.first_weight + edge] = _add_nodes(nodes, edges[batch.edge_source + edge])
            edge = edge + 1
        if count == 1:
            evaluate_sum(batch, 0, 1, independent_range)
        else:
            for chunk in range(count // _CHUNK_LENGTH):
                for k in independent_range(_CHUNK_LENGTH):
                    evaluate_sum(batch, chunk * _CHUNK_LENGTH + k, count, range)
            first_index = count // _CHUNK_LENGTH * _CHUNK_LENGTH
            for k in independent_range(count - first_index):
                evaluate_sum(batch, first_index + k, count, range)
        for k in range(batch.product_count):
            nodes[batch.first_node + count + k] = _add_nodes(nodes, products[batch.first_product + k])
    return nodes, weights, totals


def _differentiate_circuit(leaves: Array, circuit: Circuit) -> tuple[Array, Array]:
    """Return the result of `circuit` and its Jacobian, which is the expected count of each leaf."""
    products, edges, roots = circuit.products, circuit.edges, circuit.roots
    result, weights, totals, adjoints = _evaluate_circuit(leaves, circuit)
    for node in independent_range(_count_nodes(leaves, circuit)[0]):
        adjoints[node] = 0.0

    def take_adjoint(node: Int) -> Real:
        """Clear the adjoint of `node`, since an earlier batch may have the same index."""
        adjoint, adjoints[node] = adjoints[node], 0.0
        return adjoint

    def propagate_adjoint(adjoint: Real, pair: Int) -> None:
        first, second = _unpack_nodes(pair)
        adjoints[first] = adjoints[first] + adjoint
        adjoints[second] = adjoints[second] + adjoint

    for k in range(len(roots)):
        adjoints[roots[k]] = real(circuit.multiplicities[k])
    # Indices also descend within a batch, so that the hardware prefetcher sees one direction.
    for batch_index in range(len(circuit.edge_sources) - 1, -1, -1):
        batch = _get_batch(circuit, batch_index)
        for k in range(batch.product_count):
            index = batch.product_count - 1 - k
            adjoint = take_adjoint(batch.first_node + batch.sum_count + index)
            propagate_adjoint(adjoint, products[batch.first_product + index])
        for k in range(batch.sum_count):
            index = batch.sum_count - 1 - k
            scale = take_adjoint(batch.first_node + index) / totals[batch.first_sum + index]
            for rank in range(batch.arity):
                edge = index + batch.sum_count * (batch.arity - 1 - rank)
                propagate_adjoint(scale * weights[batch.first_weight + edge], edges[batch.edge_source + edge])
    jacobian = restore_bounds_checks(adjoints)[FIRST_LEAF : FIRST_LEAF + len(leaves)]
    return result, jacobian.reshape((1, len(leaves)))


def _create_circuit(arrays: tuple[Array, ...]) -> Circuit:
    return Circuit(*[remove_bounds_checks(array) for array in arrays])


@register_internal(f"vector{', array[] int' * len(Circuit._fields)} -> real")
def sum_circuit(leaves: Array, *arrays: Array) -> Real:
    circuit = _create_circuit(arrays)
    return with_jacobian(
        lambda values: _evaluate_circuit(values, circuit).result,
        lambda values: _differentiate_circuit(values, circuit),
        leaves,
    )[0]


@register_internal(f"vector{', array[] int' * len(Circuit._fields)} -> vector")
def compute_log_ratios(leaves: Array, *arrays: Array) -> Array:
    """Return the difference within each consecutive pair of the circuit's roots."""
    circuit = _create_circuit(arrays)
    nodes, roots = _evaluate_logarithms(leaves, circuit)[0], circuit.roots

    def get_root(index: Int) -> Real:
        return nodes[roots[index]] if nodes[roots[index]] < 0.5 * _UNDEFINED else NAN

    return tabulate(lambda k: get_root(2 * k) - get_root(2 * k + 1), (len(roots) // 2,))


@register_internal(
    f"vector{', array[] int' * (1 + len(Circuit._fields) + len(DrawPlan._fields))} -> array[] int"
)
def draw_integers_rng(rng: Rng, leaves: Array, counts: Array, *arrays: Array) -> Array:
    """Draw all integer parameters from their joint conditional, in the reverse of the elimination order."""
    circuit = _create_circuit(arrays[: len(Circuit._fields)])
    plan = DrawPlan(*[remove_bounds_checks(array) for array in arrays[len(Circuit._fields) :]])
    result, weights, _, _ = _evaluate_circuit(leaves, circuit)
    is_possible = abs(result[0]) < INF
    check_or_reject(is_possible, "the integer parameters have no distribution at these parameter values")
    weights[len(circuit.edges) + LOG_ONE], weights[len(circuit.edges) + LOG_ZERO] = 1.0, 0.0
    offsets, values = empty(plan.draw_order.shape, int), empty(plan.draw_order.shape, int)
    for step in range(len(values)):
        start, element, size = plan.table_starts[step], plan.draw_order[step], plan.draw_sizes[step]
        for k in range(plan.parent_starts[step], plan.parent_starts[step + 1]):
            start = start + offsets[plan.parents[k]] * plan.strides[k]
        if size == 0:
            values[element] = counts[plan.draw_edges[start]]
        else:
            offsets[element] = offset = _draw_offset(rng, weights, plan.draw_edges, start, start + size)
            values[element] = plan.draw_lowers[step] + offset
    return values


def _draw_offset(rng: Rng, weights: Array, edges: Array, start: Int, stop: Int) -> Int:
    """Draw one of `edges[start:stop]` by its weight. Counting partial sums needs no unpredictable branch."""
    entry, total = start, real(0.0)
    while entry < stop:
        entry, total = entry + 1, total + weights[edges[entry]]
    threshold, entry, partial_sum, offset = total * draw_open_uniform(rng), start, real(0.0), 0
    while entry < stop - 1:
        entry, partial_sum = entry + 1, partial_sum + weights[edges[entry]]
        offset = offset + integer(partial_sum < threshold)
    return offset
