"""Builds an arithmetic circuit in log space, in which equal subexpressions share one node."""

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from stanlite.evaluation.marginalization.layout import allocate_blocks, find_first_copies
from stanlite.library.runtime.circuits import FIRST_LEAF, LOG_ONE, LOG_ZERO, Circuit, pack_nodes

_VECTOR_WIDTH = 8


def repeat_rows(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each row index `counts[row]` times, and the zero-based number of each repetition."""
    rows = np.repeat(np.arange(len(counts)), counts)
    return rows, np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]


def concatenate_tuples(items: Iterable[Sequence[int]]) -> np.ndarray:
    return np.fromiter(itertools.chain.from_iterable(items), np.int64)


def find_distinct_rows(columns: Sequence[np.ndarray], count: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the first of each set of equal rows, and the number of each row's set.

    Sets are grouped by the columns with few values, so that the lanes of a vector read the same parameter.
    """
    codes, sort_keys = np.zeros(count, np.int64), []
    for column in columns:
        values, inverse = np.unique(np.ascontiguousarray(column).view(np.int64), return_inverse=True)
        codes = np.unique(codes * len(values) + inverse, return_inverse=True)[1]
        sort_keys += [inverse] if len(values) ** 2 <= count else []
    first = np.unique(codes, return_index=True)[1]
    order = np.lexsort([first, *[key[first] for key in sort_keys]])
    return first[order], np.argsort(order)[codes]


class CompactCircuit(NamedTuple):
    """`is_live` marks the builder's nodes that the result needs.

    For each of those that is a sum, its operand k is the edge `first_edges[node] + k * edge_strides[node]`.
    """

    circuit: Circuit
    is_live: np.ndarray
    first_edges: np.ndarray
    edge_strides: np.ndarray

    def find_edges(self, entries: np.ndarray, sums: np.ndarray, sizes: np.ndarray) -> np.ndarray:
        """Return the `draw_edges` of `entries`, in which each of `sums` has its `sizes` consecutive terms."""
        groups, is_possible = np.repeat(np.arange(len(sums)), sizes), entries != LOG_ZERO
        counts = np.bincount(groups[is_possible], minlength=len(sums))
        ranks = np.cumsum(is_possible) - 1 - (np.cumsum(counts) - counts)[groups]
        edges = self.first_edges[sums][groups] + ranks * self.edge_strides[sums][groups]
        constants = len(self.circuit.edges) + np.where(is_possible, LOG_ONE, LOG_ZERO)
        return np.where(is_possible & ((counts > 1) & self.is_live[sums])[groups], edges, constants)


class CircuitBuilder:
    """Nodes are numbered in order of creation. A product adds logarithms, and a sum is a log-sum-exp.

    The methods for arrays come after all others. They share nodes only within one call, and all are live.
    """

    def __init__(self) -> None:
        self._operands: list[tuple[int, ...]] = [()] * FIRST_LEAF
        self._levels = [0] * FIRST_LEAF
        self._products: dict[tuple[int, int], int] = {}
        self._sums: dict[tuple[int, ...], int] = {}
        self._array_products: list[np.ndarray] = []  # each row has a node and then its operands
        self._array_sums: list[np.ndarray] = []
        self.roots = Counter[int]()

    def create_leaves(self, count: int) -> np.ndarray:
        self._operands += [()] * count
        self._levels += [0] * count
        return np.arange(len(self._levels) - count, len(self._levels))

    def multiply_pair(self, first: int, second: int) -> int:
        key = (first, second) if first < second else (second, first)
        if key[0] < FIRST_LEAF:
            return key[1] if key[0] == LOG_ONE else LOG_ZERO
        levels = self._levels
        node = self._products.setdefault(key, len(levels))
        if node == len(levels):
            self._operands.append(key)
            levels.append(levels[first] if levels[first] > levels[second] else levels[second])
        return node

    def multiply_nodes(self, nodes: Iterable[int]) -> int:
        """Multiply in sorted order, so that products of the same nodes, in any order, are shared."""
        result = LOG_ONE
        for node in sorted(nodes):
            result = self.multiply_pair(result, node)
        return result

    def multiply_tables(self, tables: Sequence[list[int]]) -> list[int]:
        if len(tables) == 2:
            return list(map(self.multiply_pair, *tables))
        return tables[0] if len(tables) == 1 else list(map(self.multiply_nodes, zip(*tables)))

    def sum_nodes(self, nodes: list[int]) -> int:
        """The operands keep their order, on which `CompactCircuit.find_edges` relies."""
        key = tuple([node for node in nodes if node != LOG_ZERO] if LOG_ZERO in nodes else nodes)
        if len(key) < 2:
            return key[0] if key else LOG_ZERO
        levels = self._levels
        node = self._sums.setdefault(key, len(levels))
        if node == len(levels):
            self._operands.append(key)
            levels.append(1 + max(map(levels.__getitem__, key)))
        return node

    def multiply_arrays(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """Return the products of nodes that are not constants and depend on no sum."""
        return self._create_nodes(np.column_stack([first, second]), 0, self._array_products)

    def sum_rows(self, operands: np.ndarray) -> np.ndarray:
        """Return the sum of each row of `operands`, which are not LOG_ZERO and depend on no sum."""
        return self._create_nodes(operands, 1, self._array_sums)

    def _create_nodes(self, operands: np.ndarray, level: int, groups: list[np.ndarray]) -> np.ndarray:
        first, numbers = find_distinct_rows(list(operands.T), len(operands))
        nodes = self.create_leaves(len(first))
        self._levels[nodes[0] :] = [level] * len(nodes)
        groups.append(np.column_stack([nodes, operands[first]]))
        return nodes[numbers]

    def _find_live_nodes(self) -> np.ndarray:
        """Mark the nodes that the roots need."""
        is_needed = np.zeros(len(self._levels), bool)
        for nodes in (np.fromiter(self.roots, np.int64), *self._array_products, *self._array_sums):
            is_needed[nodes] = True
        is_live = is_needed.tolist()
        for operands in itertools.compress(reversed(self._operands), reversed(is_live)):
            for operand in operands:
                is_live[operand] = True
        return np.array(is_live)

    def compact_circuit(self, leaves: np.ndarray) -> CompactCircuit:
        """Return the circuit without unused nodes. It keeps the order of the live `leaves`."""
        operands, levels, is_live = self._operands, np.array(self._levels), self._find_live_nodes()
        products, sums = (np.fromiter(nodes.values(), np.int64) for nodes in (self._products, self._sums))
        pairs = np.column_stack([np.full(len(levels), LOG_ONE), np.arange(len(levels))])
        pairs[products] = concatenate_tuples(self._products).reshape(-1, 2)
        for group in self._array_products:
            products, pairs[group[:, 0]] = np.append(products, group[:, 0]), group[:, 1:]
        products, is_stored = products[is_live[products]], np.zeros(len(levels), bool)
        is_stored[list(self.roots)] = is_stored[pairs[products]] = True
        fused, products = products[~is_stored[products]], products[is_stored[products]]  # only sums use those
        depths = [0] * len(levels)  # sorting by them interleaves chains, which the processor then overlaps
        for node, (first, second) in zip(products.tolist(), pairs[products].tolist()):
            depths[node] = 1 + max(depths[first], depths[second])
        products = products[np.lexsort((np.array(depths)[products], levels[products]))]

        sums, arities = sums[is_live[sums]], np.zeros(len(levels), np.int64)
        terms = list(map(operands.__getitem__, sums.tolist()))
        arities[sums] = list(map(len, terms))
        for group in self._array_sums:
            sums, arities[group[:, 0]] = np.append(sums, group[:, 0]), group.shape[1] - 1
        rows, ranks = repeat_rows(arities[sums])
        owners, all_terms = (
            sums[rows],
            [concatenate_tuples(terms), *[x[:, 1:].ravel() for x in self._array_sums]],
        )
        sums = sums[np.lexsort((arities[sums], levels[sums]))]
        sum_starts = _find_batch_starts(levels[sums], arities[sums])
        edge_starts = np.cumsum(np.append(0, arities[sums]))[sum_starts]
        batches, positions = repeat_rows(np.diff(sum_starts))
        first_edges, edge_strides = np.zeros((2, len(levels)), np.int64)
        first_edges[sums], edge_strides[sums] = edge_starts[batches] + positions, np.diff(sum_starts)[batches]
        edges = np.empty(len(owners), np.int64)
        edges[first_edges[owners] + ranks * edge_strides[owners]] = np.concatenate(all_terms)

        factors = np.column_stack([np.full(len(levels), LOG_ONE), np.arange(len(levels))])
        factors[fused] = pairs[fused]
        batch_levels = np.append(0, levels[sums[sum_starts[1:-1]]])
        product_starts = np.append(np.searchsorted(levels[products], batch_levels), len(products))
        numbers, node_starts = _assign_node_indexes(
            len(levels),
            leaves[is_live[leaves]],
            [(sums, sum_starts), (products, product_starts)],
            [(factors[edges], edge_starts), (pairs[products], product_starts)],
            list(self.roots),
        )
        packed_edges = pack_nodes(*numbers[factors[edges]].T)
        circuit = Circuit(
            pack_nodes(*numbers[pairs[products]].T),
            packed_edges,
            edge_starts,
            find_first_copies(packed_edges, edge_starts),
            sum_starts,
            product_starts,
            node_starts,
            numbers[list(self.roots)],
            list(self.roots.values()),
            np.arange(arities.max()),
        )
        return CompactCircuit(circuit, is_live, first_edges, edge_strides)


def _assign_node_indexes(
    node_count: int,
    leaves: np.ndarray,
    results: Sequence[tuple[np.ndarray, np.ndarray]],
    operands: Sequence[tuple[np.ndarray, np.ndarray]],
    roots: list[int],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the index in the circuit of each of the builder's nodes, and the circuit's `node_starts`.

    Each item of `results` and `operands` has nodes that the batches write or read, and each batch's start.
    """
    batch_count = len(results[0][1]) - 1
    numbers, writers = np.full(node_count, LOG_ZERO), np.full(node_count, batch_count)
    sizes = np.zeros(batch_count, np.int64)
    for nodes, starts in results:
        batches, positions = repeat_rows(np.diff(starts))
        writers[nodes], numbers[nodes] = batches, sizes[batches] + positions
        sizes += np.diff(starts)
    last_uses = np.arange(batch_count + 1)  # the last entry serves the constants and the leaves
    last_uses[writers[roots]] = batch_count
    for pairs, starts in operands:
        np.maximum.at(
            last_uses, writers[pairs].ravel(), np.repeat(np.arange(batch_count), 2 * np.diff(starts))
        )
    inputs = np.append(np.arange(FIRST_LEAF), leaves)
    node_starts = len(inputs) + np.append(*allocate_blocks(sizes, last_uses[:-1]))
    numbers = np.where(writers < batch_count, numbers + node_starts[writers], LOG_ZERO)
    numbers[inputs] = np.arange(len(inputs))
    return numbers, node_starts


def _find_batch_starts(levels: np.ndarray, arities: np.ndarray) -> np.ndarray:
    """Group the sums, sorted by `levels` and `arities`, after an empty batch for the products of leaves."""
    is_start = (np.diff(levels, prepend=-1) != 0) | (np.diff(arities, prepend=-1) != 0)
    groups = np.cumsum(is_start) - 1
    is_narrow = (np.bincount(groups)[groups] < _VECTOR_WIDTH) & (arities >= _VECTOR_WIDTH)
    is_start |= is_narrow  # so each is vectorised along its edges
    return np.concatenate([[0], np.flatnonzero(is_start), [len(levels)]])
