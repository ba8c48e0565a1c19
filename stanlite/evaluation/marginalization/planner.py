"""Computes the transformed data of a marginalised program: its term rows, circuit and draw plan."""

from collections import defaultdict
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from stanlite.errors import DataError
from stanlite.evaluation.marginalization.circuit import (
    CompactCircuit,
    concatenate_tuples,
)
from stanlite.evaluation.marginalization.elimination import (
    MAX_TABLE_SIZE,
    MAX_TOTAL_SIZE,
    Step,
    choose_order,
)
from stanlite.evaluation.marginalization.factors import FactorSet
from stanlite.evaluation.marginalization.independent import IndependentSums
from stanlite.evaluation.marginalization.instances import (
    UNUSED,
    Cells,
    Instances,
    list_scopes,
)
from stanlite.evaluation.marginalization.queries import QueryEvaluator
from stanlite.evaluation.marginalization.term_rows import CountSums, TermPlanner
from stanlite.library.runtime.circuits import LOG_ZERO, DrawPlan
from stanlite.transforms.marginalize.program import Marginalization
from stanlite.utils.garbage_collection import pause_garbage_collection
from stanlite.utils.recursion import raise_recursion_limit

_MIN_RUN_LENGTH = 4  # the mean number of consecutive equal entries from which a table is stored as boxes


def plan_marginalization(
    marginalization: Marginalization, data: dict[str, Any], external: Mapping[str, Callable[..., Any]]
) -> dict[str, Any]:
    """Return `data`, which has the data and transformed data by name, with the planned variables set."""
    with raise_recursion_limit(), pause_garbage_collection():
        evaluator = QueryEvaluator(marginalization, dict(data), external)
        if marginalization.observation_count:
            from stanlite.evaluation.marginalization.pointwise import PointwisePlanner

            PointwisePlanner(marginalization, evaluator).plan_ratios()
        else:
            _SumPlanner(marginalization, evaluator).plan_sums()
        return evaluator.values


class _SumPlanner(TermPlanner):
    def plan_sums(self) -> None:
        order, factors = self._choose_order(), FactorSet(self._elements.sizes, self._builder)
        cuts = list(map(self._find_cuts, self._finite, self._slots))
        tables, finite_rows = list(map(self._tabulate_term, self._finite, self._slots, cuts)), {}
        # Products begin with the oldest leaves. Those are the most repeated, so that rows share them.
        for index in sorted(range(len(tables)), key=lambda index: len(tables[index].first)):
            nodes, finite_rows[index] = self._create_nodes(self._finite[index].term, tables[index])
            _add_factors(factors, tables[index].cells, nodes, self._slots[index], cuts[index])
        members = [(np.arange(item.size), self._locate_counts(item)) for item in self._counted]
        counts = self._create_count_sums(np.arange(len(self._unbounded)), members)
        factors.add_tables(counts.cells, counts.leaves, self._count_slots)
        steps, independent = factors.sum_product(order)
        if LOG_ZERO in self._builder.roots:
            impossible = [step.element for step in steps if set(step.table) == {LOG_ZERO}]
            for element in (*independent.elements[independent.sums == LOG_ZERO].tolist(), *impossible):
                label = self._elements.format_element(element)
                message = f"every value of {label} has probability 0 with these data"
                raise DataError(message, self._find_span((element,)))

        compact = self._store_terms([finite_rows[index] for index in range(len(tables))], counts)
        plan = self._create_draw_plan(independent, steps[::-1], counts, compact)
        self._store_fields(compact.circuit._asdict() | plan._asdict())

    def _choose_order(self) -> list[int]:
        """Return the order in which to eliminate the coupled elements. Refuse a sum that is too large."""
        sizes = self._elements.sizes[:-1]
        if len(sizes) and (sizes.max() > MAX_TABLE_SIZE or sizes.sum() > MAX_TOTAL_SIZE):
            self._refuse_scope((int(sizes.argmax()),), int(sizes.sum()))
        coupled = [slots[(slots != UNUSED).sum(axis=1) > 1] for slots, _ in self._all_slots]
        scopes = dict.fromkeys(scope for slots in coupled for scope in list_scopes(slots))
        return choose_order(scopes, self._sizes, self._refuse_scope)

    def _find_cuts(self, instances: Instances, slots: np.ndarray) -> list[np.ndarray | None]:
        """Return, for each slot, the first values of its intervals in each instance, or None."""
        points, is_short = defaultdict(list), self._elements.sizes[slots].max(initial=0) <= _MIN_RUN_LENGTH
        for cut in () if is_short else instances.term.cuts:
            threshold = np.nan_to_num(
                self._evaluator.evaluate_query(cut.threshold, instances.counters, instances.size)
            )
            points[cut.parameter].append(np.ceil(threshold) if cut.is_inclusive else np.floor(threshold) + 1)
        return [
            np.column_stack(points[read.parameter]) if read.parameter in points else None
            for read, elements in zip(instances.term.reads, instances.elements)
            for _ in range(elements.shape[1])
        ]

    def _create_draw_plan(
        self, independent: IndependentSums, steps: list[Step], counts: CountSums, compact: CompactCircuit
    ) -> DrawPlan:
        """The sums are in the order of drawing."""
        tables = np.split(counts.leaves, counts.starts[1:-1])
        count_steps = [
            Step(element, scope, table.tolist(), [])
            for element, scope, table in zip(self._unbounded.tolist(), list_scopes(self._count_slots), tables)
        ]
        all_steps, strides, sizes = [*steps, *count_steps], [], self._elements.sizes
        for step in all_steps:
            stride = len(step.table)
            strides += [stride := stride // self._sizes[parent] for parent in step.parents]
        order = np.append(independent.elements, np.fromiter((step.element for step in all_steps), np.int64))
        sum_elements = concatenate_tuples([step.element] * len(step.sums) for step in steps)
        edges = compact.find_edges(
            np.append(independent.weights, concatenate_tuples(step.table for step in steps)),
            np.append(independent.sums, concatenate_tuples(step.sums for step in steps)),
            sizes[np.append(independent.elements, sum_elements)],
        )
        return DrawPlan(
            order,
            self._elements.lowers[order],
            sizes[order],
            np.cumsum([0, *sizes[independent.elements].tolist(), *[len(step.table) for step in all_steps]]),
            np.cumsum([0] * (1 + len(independent.elements)) + [len(step.parents) for step in all_steps]),
            concatenate_tuples(step.parents for step in all_steps),
            strides,
            np.append(edges, np.cumsum(compact.is_live[counts.leaves]) - 1),
        )


def _add_factors(
    factors: FactorSet, cells: Cells, nodes: np.ndarray, slots: np.ndarray, cuts: list[np.ndarray | None]
) -> None:
    """Add the `nodes` of one term, as boxes if it has `cuts` or long runs of one node."""
    is_run_start = (np.diff(nodes, prepend=-1) != 0) | (np.diff(cells.rows, prepend=-1) != 0)
    if len(cuts) == 1 and 0 < is_run_start.sum() * _MIN_RUN_LENGTH <= len(nodes):
        stops = cells.stops[np.append(is_run_start[1:], True)]
        runs = Cells(cells.rows[is_run_start], cells.starts[is_run_start], stops)
        factors.add_boxes(runs, nodes[is_run_start], slots)
    elif any(points is not None for points in cuts):
        factors.add_boxes(cells, nodes, slots)
    else:
        factors.add_tables(cells, nodes, slots)
