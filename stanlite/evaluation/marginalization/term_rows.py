"""Lists the rows of each term for the data, and stores them with a circuit as transformed data."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, NoReturn

import numpy as np
from numpy.typing import ArrayLike

from stanlite.errors import Span
from stanlite.evaluation.marginalization.circuit import (
    CircuitBuilder,
    CompactCircuit,
    find_distinct_rows,
    repeat_rows,
)
from stanlite.evaluation.marginalization.elimination import (
    Scope,
)
from stanlite.evaluation.marginalization.instances import (
    UNUSED,
    Cells,
    Elements,
    Instances,
    get_cell_values,
    list_cells,
    list_instances,
    list_scopes,
    make_total_size_error,
    remove_duplicates,
    select_rows,
)
from stanlite.evaluation.marginalization.queries import Columns, QueryEvaluator
from stanlite.library.runtime.circuits import LOG_ONE, LOG_ZERO
from stanlite.transforms.marginalize.expressions import make_refusal
from stanlite.transforms.marginalize.program import Marginalization
from stanlite.transforms.marginalize.terms import LoweredTerm


class TermRows(NamedTuple):
    """The rows that the program evaluates for `term`. Row k is needed if the node `nodes[k]` is."""

    term: LoweredTerm
    columns: Columns
    nodes: np.ndarray


class TermTable(NamedTuple):
    """In the `active` ones of its `cells`, a term is that of the row `first[numbers]` of `columns`.

    `inputs` has the counters and integers in those cells.
    """

    cells: Cells
    active: np.ndarray
    inputs: Columns
    columns: Columns
    first: np.ndarray
    numbers: np.ndarray


class CountSums(NamedTuple):
    """Sum k over an unbounded element has the `leaves` from `starts[k]`, one for each of its `cells`.

    Those are the joint values of its neighbours. `minimums` has the first value in each leaf's sum.
    """

    cells: Cells
    leaves: np.ndarray
    starts: np.ndarray
    minimums: np.ndarray
    rows: list[TermRows]


class TermPlanner:
    """The base of the planners. It lists the `_finite` terms with their `_slots`, and the `_counted` ones."""

    def __init__(self, marginalization: Marginalization, evaluator: QueryEvaluator) -> None:
        self._marginalization, self._evaluator, self._builder = marginalization, evaluator, CircuitBuilder()
        self._elements = Elements(marginalization.parameters, evaluator)
        self._sizes: list[int] = self._elements.sizes[:-1].tolist()
        instances = [list_instances(term, self._elements, evaluator) for term in marginalization.terms]
        self._finite = [item for item in instances if not item.term.counted]
        self._counted = [item for item in instances if item.term.counted]
        self._slots = [remove_duplicates(item.slots) for item in self._finite]
        self._unbounded = np.flatnonzero(self._elements.sizes == 0)
        self._count_slots = self._find_count_neighbors(self._counted)
        self._all_slots = [(self._count_slots, item.term.span) for item in self._counted[-1:]]
        self._all_slots += [(slots, item.term.span) for slots, item in zip(self._slots, self._finite)]

    def _create_nodes(self, term: LoweredTerm, table: TermTable) -> tuple[np.ndarray, TermRows]:
        """Return the node of each cell of `table`, and the rows of its new leaves."""
        leaves = self._builder.create_leaves(len(table.first) if term.value else 0)
        nodes = np.full(len(table.cells.rows), LOG_ONE)
        nodes[table.active] = leaves[table.numbers] if term.value else LOG_ZERO
        return nodes, TermRows(term, select_rows(table.columns, table.first[: len(leaves)]), leaves)

    def _tabulate_term(
        self, instances: Instances, slots: np.ndarray, cuts: list[np.ndarray | None]
    ) -> TermTable:
        cells = list_cells(slots, cuts, self._elements, instances.term.span)
        active, inputs, columns = self._evaluate_cells(instances, slots, cells)
        return TermTable(
            cells, active, inputs, columns, *find_distinct_rows(list(columns.values()), len(active))
        )

    def _store_terms(self, finite_rows: Sequence[TermRows], counts: CountSums) -> CompactCircuit:
        """Store the rows that the builder's roots need, and return its circuit."""
        leaves = np.concatenate([counts.leaves, *[rows.nodes for rows in finite_rows]])
        compact = self._builder.compact_circuit(leaves)
        is_live = compact.is_live[counts.leaves]
        for rows in (*finite_rows, *counts.rows):
            self._store_rows(rows, compact.is_live[rows.nodes], counts.leaves[is_live])
        self._store_fields({"minimums": counts.minimums[is_live]})
        return compact

    def _store_fields(self, arrays: Mapping[str, ArrayLike]) -> None:
        for field, values in arrays.items():
            self._store_array(self._marginalization.variables.arrays[field], np.asarray(values, np.int64))

    def _find_span(self, scope: Scope) -> Span:
        """Return the span of the term that couples the most of `scope` with its first element."""
        best_count, best_span = 1, self._marginalization.parameters[0].span
        for slots, span in self._all_slots:
            count = np.isin(slots[(slots == scope[0]).any(axis=1)], scope).sum(axis=1).max(initial=0)
            if count >= best_count:
                best_count, best_span = count, span
        return best_span

    def _refuse_scope(self, scope: Scope, total_size: int) -> NoReturn:
        self._elements.check_scope(scope, self._find_span(scope))
        raise make_total_size_error(total_size, self._find_span(scope))

    def _store_array(self, name: str, values: np.ndarray) -> None:
        self._evaluator.values[name] = np.ascontiguousarray(values)
        if size := self._marginalization.variables.sizes.get(name):
            self._evaluator.values[size] = len(values)

    def _store_rows(self, rows: TermRows, is_live: np.ndarray, live_groups: np.ndarray) -> None:
        self._evaluator.values[rows.term.row_count.name] = int(is_live.sum())
        for name, values in rows.columns.items():
            self._store_array(name, values[is_live])
        if counted := rows.term.counted:
            groups = np.searchsorted(live_groups, rows.nodes[is_live])
            self._store_array(counted.groups.name, groups + 1)
            self._store_array(counted.starts.name, np.searchsorted(groups, np.arange(len(live_groups) + 1)))

    def _evaluate_cells(
        self, instances: Instances, slots: np.ndarray, cells: Cells
    ) -> tuple[np.ndarray, Columns, Columns]:
        """Return the cells in which the term counts, and there the inputs of its queries and its columns."""
        term, inputs = instances.term, select_rows(instances.counters, cells.rows)
        for read, elements in zip(term.reads, instances.elements):
            values = get_cell_values(cells, slots, elements, self._elements)
            if read.table:
                first, numbers = find_distinct_rows(list(values.T), len(values))
                self._store_array(read.table.name, values[first].ravel())
                inputs[read.value.name] = numbers * values.shape[1]
            else:
                inputs[read.value.name] = values[:, 0]
        active = np.flatnonzero(self._evaluator.evaluate_query(term.guard, inputs, len(cells.rows)))
        inputs = select_rows(inputs, active)
        return (
            active,
            inputs,
            {
                array.name: self._evaluator.evaluate_query(query, inputs, len(active))
                for array, query in term.columns
            },
        )

    # Terms that read an unbounded integer

    def _locate_counts(self, instances: Instances) -> np.ndarray:
        """Return, for each instance, the position of its unbounded element among all those."""
        slots, sizes = instances.slots, self._elements.sizes
        if (sizes[slots] != 0).all(axis=1).any():
            raise make_refusal(
                "this reads an integer without an upper bound in only some rows",
                instances.term.span,
                "use an 'if' statement",
            )
        return np.searchsorted(self._unbounded, slots[sizes[slots] == 0])

    def _find_count_neighbors(self, counted: Sequence[Instances]) -> np.ndarray:
        """Return the bounded elements that share a term with each unbounded element, as a row of slots."""
        neighbors: list[set[int]] = [set() for size in self._sizes if size == 0]
        for instances in counted:
            for position, scope in zip(self._locate_counts(instances).tolist(), list_scopes(instances.slots)):
                neighbors[position].update(element for element in scope if self._sizes[element])
        slots = np.full((len(neighbors), max(map(len, neighbors), default=0)), UNUSED)
        for row, group in zip(slots, neighbors):
            row[: len(group)] = sorted(group)
        return slots

    def _create_count_sums(
        self, positions: np.ndarray, members: Sequence[tuple[np.ndarray, np.ndarray]]
    ) -> CountSums:
        """Create a sum over the unbounded element at each of `positions`.

        For each counted term, `members` has instances, and for each of those the sum that includes it.
        """
        unbounded, slots = self._unbounded[positions], self._count_slots[positions]
        cells = list_cells(
            slots, [None] * slots.shape[1], self._elements, self._marginalization.parameters[0].span
        )
        leaves, minimums = (
            self._builder.create_leaves(len(cells.rows)),
            self._elements.lowers[unbounded][cells.rows],
        )
        starts, all_rows = np.searchsorted(cells.rows, np.arange(len(slots) + 1)), []
        has_prior = np.zeros(len(leaves), bool)
        for instances, (included, sums) in zip(self._counted, members):
            term, (pairs, offsets) = instances.term, repeat_rows(np.diff(starts)[sums])
            order = np.argsort(groups := starts[sums][pairs] + offsets, kind="stable")
            rows, groups = included[pairs[order]], groups[order]
            active, inputs, columns = self._evaluate_cells(
                instances,
                self._count_slots[self._locate_counts(instances)],
                Cells(rows, cells.starts[groups], cells.stops[groups]),
            )
            assert term.counted
            if term.counted.minimum:
                np.maximum.at(
                    minimums,
                    groups[active],
                    self._evaluator.evaluate_query(term.counted.minimum, inputs, len(active)),
                )
            has_prior[groups[active]] |= term.counted.is_prior
            all_rows.append(TermRows(term, columns, leaves[groups[active]]))
        for element in unbounded[cells.rows[~has_prior]][:1].tolist():
            label = self._elements.format_element(element)
            reason = f"{label} has no upper bound, and not always a Poisson or negative binomial distribution"
            raise make_refusal(reason, self._counted[0].term.span, "declare an upper bound")
        return CountSums(cells, leaves, starts, minimums, all_rows)
