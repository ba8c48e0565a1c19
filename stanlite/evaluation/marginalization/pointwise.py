"""Plans, for each observation, the sum over the integers with and without its factors.

After variable elimination, messages pass back down the tree of buckets (Shenoy and Shafer 1990). Leaving a
factor out needs no division, so it is exact where that factor is 0.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from stanlite.analysis.observations import make_derivation_error
from stanlite.errors import CompileError, Span
from stanlite.evaluation.marginalization.circuit import CircuitBuilder
from stanlite.evaluation.marginalization.elimination import (
    Scope,
    broadcast_table,
    choose_order,
    get_broadcast_indexes,
)
from stanlite.evaluation.marginalization.instances import Instances, list_scopes
from stanlite.evaluation.marginalization.term_rows import CountSums, TermPlanner, TermRows
from stanlite.frontend.syntax import get_referenced_names
from stanlite.library.runtime.circuits import LOG_ONE
from stanlite.transforms.marginalize.pointwise import LOG_LIK_HINT

MAX_POINTWISE_SIZE = 2**22  # the joint values of all instances of a term, or of all observations
_UNTAGGED = 0  # in place of the number of an observation

Table = list[int]
Tables = dict[Scope, Table]


class _TableFactor(NamedTuple):
    """A `table` over `scope`. Without the observation k, it would be `replacements[k]`."""

    scope: Scope
    table: Table
    replacements: dict[int, Table]


class _BucketTree:
    """Finds the `ratios` of the observations: for each, the nodes of the sum with it and without it."""

    def __init__(self, sizes: Sequence[int], builder: CircuitBuilder) -> None:
        self._sizes, self._builder = sizes, builder
        self.ratios: dict[int, tuple[int, int]] = {}

    def create_ones(self, scope: Scope) -> Table:
        return [LOG_ONE] * math.prod(map(self._sizes.__getitem__, scope))

    def multiply_tables(self, tables: Iterable[tuple[Scope, Table]], full_scope: Scope) -> Table:
        factors = [broadcast_table(table, scope, full_scope, self._sizes) for scope, table in tables]
        return self._builder.multiply_tables(factors or [self.create_ones(full_scope)])

    def multiply_others(self, tables: Sequence[Table], first: Table) -> tuple[Table, list[Table]]:
        """Return the product of `first` and `tables`, and that product without each of `tables`."""

        def multiply_pair(left: Table, right: Table) -> Table:
            return self._builder.multiply_tables([left, right])

        *prefixes, total = itertools.accumulate(tables, multiply_pair, initial=first)
        suffixes = list(itertools.accumulate(tables[:0:-1], multiply_pair, initial=[LOG_ONE] * len(first)))
        return total, list(map(multiply_pair, prefixes, reversed(suffixes)))

    def _sum_table(self, table: Table, full_scope: Scope, scope: Scope) -> Table:
        """Sum `table`, which is over `full_scope`, down to one over `scope`."""
        shape = tuple(map(self._sizes.__getitem__, full_scope))
        groups: list[Table] = [[] for _ in self.create_ones(scope)]
        for node, index in zip(table, get_broadcast_indexes(shape, tuple(map(full_scope.index, scope)))):
            groups[index].append(node)
        return list(map(self._builder.sum_nodes, groups))

    def pass_messages(self, factors: Iterable[_TableFactor], order: Sequence[int]) -> None:
        """`order` has every element that `factors` read."""
        positions = {element: position for position, element in enumerate(order)}
        # An entry of a bucket has a factor, and the position of the bucket whose message that is, if any.
        buckets: list[list[tuple[_TableFactor, int | None]]] = [[] for _ in order]
        for factor in factors:
            if factor.scope:
                buckets[min(map(positions.__getitem__, factor.scope))].append((factor, None))
            else:
                self.ratios |= {
                    key: (factor.table[0], table[0]) for key, table in factor.replacements.items()
                }
        scopes = []
        for position, (element, bucket) in enumerate(zip(order, buckets)):
            parents = tuple(sorted({other for factor, _ in bucket for other in factor.scope} - {element}))
            scopes.append(scope := (*parents, element))
            if parents:
                product = self.multiply_tables([factor[:2] for factor, _ in bucket], scope)
                message = _TableFactor(parents, self._sum_table(product, scope, parents), {})
                buckets[min(map(positions.__getitem__, parents))].append((message, position))
        incoming: dict[int, Table] = {}
        for position, scope in reversed(list(enumerate(scopes))):
            first = broadcast_table(incoming.pop(position, [LOG_ONE]), scope[:-1], scope, self._sizes)
            tables = [broadcast_table(x.table, x.scope, scope, self._sizes) for x, _ in buckets[position]]
            product, others = self.multiply_others(tables, first)
            total = self._builder.sum_nodes(product)
            for (factor, child), rest in zip(buckets[position], others):
                if child is not None:
                    incoming[child] = self._sum_table(rest, scope, factor.scope)
                for observation, table in factor.replacements.items():
                    without = self.multiply_tables([(scope, rest), (factor.scope, table)], scope)
                    self.ratios[observation] = total, self._builder.sum_nodes(without)


class PointwisePlanner(TermPlanner):
    def plan_ratios(self) -> None:
        tree = _BucketTree(self._sizes, self._builder)
        tables: dict[int, Tables] = defaultdict(dict)  # by observation
        rows = [self._add_finite_term(*item, tables, tree) for item in zip(self._finite, self._slots)]
        counts, factors = self._add_counted_terms(tables, tree)
        factors += [_TableFactor(scope, table, {}) for scope, table in tables.pop(_UNTAGGED, {}).items()]
        for observation, parts in tables.items():
            scope = self._join_scopes(parts)
            product = tree.multiply_tables(parts.items(), scope)
            factors.append(_TableFactor(scope, product, {observation: tree.create_ones(scope)}))
        scopes = dict.fromkeys(factor.scope for factor in factors)
        tree.pass_messages(factors, choose_order(scopes, self._sizes, self._refuse_scope))

        assert self._marginalization.observation_count
        count = int(self._evaluator.evaluate_query(self._marginalization.observation_count, {}, 1)[0])
        roots = [node for key in range(1, count + 1) for node in tree.ratios.get(key, (LOG_ONE, LOG_ONE))]
        self._builder.roots.update(roots)
        circuit = self._store_terms(rows, counts).circuit
        numbers = dict(zip(self._builder.roots, circuit.roots.tolist()))
        self._store_fields(circuit._replace(roots=list(map(numbers.get, roots)))._asdict())

    def _join_scopes(self, scopes: Iterable[Scope]) -> Scope:
        scope = tuple(sorted(set().union(*scopes)))
        if (size := math.prod(map(self._sizes.__getitem__, scope))) > MAX_POINTWISE_SIZE:
            raise _make_size_error(size, self._find_span(scope))
        return scope

    def _add_finite_term(
        self, instances: Instances, slots: np.ndarray, tables: dict[int, Tables], tree: _BucketTree
    ) -> TermRows:
        term, scopes = instances.term, list_scopes(slots)
        if (size := self._elements.sizes[slots].prod(axis=1, dtype=float).sum()) > MAX_POINTWISE_SIZE:
            raise _make_size_error(int(size), term.span)
        table = self._tabulate_term(instances, slots, [None] * slots.shape[1])
        nodes, rows = self._create_nodes(term, table)
        observations = np.full(len(table.active), _UNTAGGED)
        if term.observation:
            observations = self._evaluator.evaluate_query(term.observation, table.inputs, len(table.active))
        instance_rows = table.cells.rows[table.active]
        offsets = table.active - np.searchsorted(table.cells.rows, instance_rows)
        columns = (observations, instance_rows, offsets, nodes[table.active])
        for observation, row, offset, node in zip(*[column.tolist() for column in columns]):
            if (entries := tables[observation].get(scopes[row])) is None:
                entries = tables[observation][scopes[row]] = tree.create_ones(scopes[row])
            entries[offset] = self._builder.multiply_pair(entries[offset], node)
        return rows

    def _list_observations(self, instances: Instances) -> list[int]:
        term = instances.term
        if not term.observation:
            return [_UNTAGGED] * instances.size
        if get_referenced_names(term.observation) & {read.value.name for read in term.reads}:
            reason = (
                "an integer parameter selects the outcome of a term that reads one without an upper bound"
            )
            raise make_derivation_error(reason, term.span, "declare an upper bound")
        return self._evaluator.evaluate_query(term.observation, instances.counters, instances.size).tolist()

    def _add_counted_terms(
        self, tables: dict[int, Tables], tree: _BucketTree
    ) -> tuple[CountSums, list[_TableFactor]]:
        """Return a factor for each unbounded element, which takes the `tables` of its observations."""
        keys = [list(zip(self._locate_counts(x).tolist(), self._list_observations(x))) for x in self._counted]
        # By unbounded element, the number of its sum without each observation. That of _UNTAGGED has all.
        variants = [{_UNTAGGED: position} for position in range(len(self._unbounded))]
        positions, owners = list(range(len(variants))), dict[int, int]()
        for instances, term_keys in zip(self._counted, keys):
            for position, observation in term_keys:
                if observation not in variants[position]:
                    variants[position][observation] = len(positions)
                    positions.append(position)
                if observation != _UNTAGGED and owners.setdefault(observation, position) != position:
                    reason = "one observation depends on several integers without an upper bound"
                    raise make_derivation_error(reason, instances.term.span, "declare an upper bound")
        members = []
        for instances, term_keys in zip(self._counted, keys):
            if (size := sum(len(variants[position]) for position, _ in term_keys)) > MAX_POINTWISE_SIZE:
                raise _make_size_error(size, instances.term.span)
            pairs = [
                (row, number)
                for row, (position, observation) in enumerate(term_keys)
                for omitted, number in variants[position].items()
                if omitted == _UNTAGGED or omitted != observation
            ]
            included, numbers = np.array(pairs, np.int64).reshape(-1, 2).T
            members.append((included, numbers))
        counts, factors = self._create_count_sums(np.array(positions, np.int64), members), []
        sums = [leaves.tolist() for leaves in np.split(counts.leaves, counts.starts[1:-1])]
        for neighbors, by_observation in zip(list_scopes(self._count_slots), variants):
            parts = [tables.pop(key, {}) for key in by_observation if key != _UNTAGGED]
            scope = self._join_scopes([neighbors, *itertools.chain(*parts)])
            products = [tree.multiply_tables(part.items(), scope) for part in parts]
            total, others = tree.multiply_others(products, tree.create_ones(scope))
            replacements = {
                observation: tree.multiply_tables([(neighbors, sums[number]), (scope, rest)], scope)
                for (observation, number), rest in zip(by_observation.items(), [total, *others])
            }
            factors.append(_TableFactor(scope, replacements.pop(_UNTAGGED), replacements))
        return counts, factors


def _make_size_error(size: int, span: Span) -> CompileError:
    reason = (
        f"leaving out each observation needs sums of at least {size:,} terms over the integer parameters,"
        f" and the limit is {MAX_POINTWISE_SIZE:,}"
    )
    return make_derivation_error(reason, span, f"narrow their bounds, or {LOG_LIK_HINT}")
