"""Evaluates closed expressions on the data, for many rows at once."""

from collections.abc import Callable, Hashable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np

from stanlite.analysis.expressions import map_tree
from stanlite.backends.interpreter.engine import AutogradEngine
from stanlite.codegen.module import GeneratedFunction, GeneratedModule
from stanlite.codegen.source import generate_source
from stanlite.dsl import tabulate
from stanlite.dsl.conversion import from_numpy
from stanlite.errors import EvaluationError, EvaluationInterrupted
from stanlite.frontend.signatures import FunctionSignature, Overload, Parameter
from stanlite.frontend.syntax import (
    Block,
    Call,
    Expression,
    Function,
    Literal,
    Program,
    Return,
    Variable,
    get_referenced_names,
    walk_tree,
)
from stanlite.frontend.types import INT
from stanlite.transforms.marginalize.expressions import get_key, map_with_path
from stanlite.transforms.marginalize.program import Marginalization

Columns = dict[str, np.ndarray]
"""The value of each counter or integer parameter, in each row."""


class QueryEvaluator:
    """Runs queries in the interpreter. `values` has the data and the planned arrays, by name."""

    def __init__(
        self,
        marginalization: Marginalization,
        values: dict[str, Any],
        external: Mapping[str, Callable[..., Any]],
    ) -> None:
        self.values, self._marginalization, self._external = values, marginalization, external
        self._constants: dict[Hashable, Variable] = {}

    def evaluate_query(self, query: Expression, columns: Columns, row_count: int) -> np.ndarray:
        """Return the scalar `query` for each of the `row_count` rows of `columns`."""
        dtype = np.int64 if query.type == INT else np.float64
        if isinstance(query, Variable):
            return np.broadcast_to(columns.get(query.name, self.values.get(query.name, 0)), row_count).astype(
                dtype
            )
        if isinstance(query, Literal) or row_count == 0:
            return np.full(row_count, getattr(query, "value", 0) if row_count else 0, dtype)
        query = map_with_path(query, lambda node, _: self._fold_constant(node, columns))
        names = list(_find_variables(query))
        inputs = from_numpy(tuple(columns[name] if name in columns else self.values[name] for name in names))
        is_column = [name in columns for name in names]

        def evaluate_rows(function: Callable[..., Any]) -> Any:
            return tabulate(
                lambda row: function(
                    *[value[row] if flag else value for value, flag in zip(inputs, is_column)]
                ),
                (row_count,),
            )

        return np.asarray(
            self._run_query(query, lambda engine, function: engine.compile_function(evaluate_rows)(function)),
            dtype,
        )

    def _fold_constant(self, node: Expression, columns: Columns) -> Variable | None:
        """Return a variable that holds `node`, if that is a container that is the same in all rows."""
        if not (isinstance(node, Call) and node.type.rank) or not get_referenced_names(node).isdisjoint(
            columns
        ):
            return None
        if (key := get_key(node)) not in self._constants:
            inputs = list(map(self.values.get, _find_variables(node)))
            try:
                self.values[name := f"constant{len(self._constants)}__"] = self._run_query(
                    node, lambda engine, function: engine.compile_function(function)(*inputs)
                )
            except EvaluationInterrupted:
                raise
            except EvaluationError:  # raised again if some row needs the value
                return None
            self._constants[key] = Variable(node.span, name, node.type)
        return self._constants[key]

    def _run_query(self, query: Expression, run: Callable[[AutogradEngine, GeneratedFunction], Any]) -> Any:
        """Return `run(engine, function)`, for a function of the variables of `query`, in their order."""
        nodes = list(walk_tree(query))
        is_calling = any(isinstance(getattr(node, "callee", None), FunctionSignature) for node in nodes)
        if not is_calling:
            try:
                return run(*_translate_shared(_SharedQuery(query)))
            except EvaluationInterrupted:
                raise
            except EvaluationError:  # raised again below, with this query's own names and spans
                pass
        return run(*_translate_query(query, self._marginalization.functions * is_calling, self._external))


def _find_variables(query: Expression) -> dict[str, Variable]:
    return {node.name: node for node in walk_tree(query) if isinstance(node, Variable)}


class _SharedQuery:
    """Compares equal for queries that differ only in their spans and in the names of their variables."""

    def __init__(self, query: Expression) -> None:
        self.query, variables = query, _find_variables(query)
        numbers = {name: str(number) for number, name in enumerate(variables)}
        renamed = map_tree(
            query, lambda node: node._replace(name=numbers[node.name]) if isinstance(node, Variable) else None
        )
        nodes = list(walk_tree(query))
        functions = [
            node.callee.function
            for node in nodes
            if isinstance(node, Call) and isinstance(node.callee, Overload)
        ]
        self._key = get_key(renamed), *functions, *[getattr(node, "type", None) for node in nodes]

    def __hash__(self) -> int:
        return hash(self._key)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _SharedQuery) and self._key == other._key


@lru_cache(maxsize=1024)
def _translate_shared(shared: _SharedQuery) -> tuple[AutogradEngine, GeneratedFunction]:
    return _translate_query(shared.query, (), {})


def _translate_query(
    query: Expression, functions: tuple[Function, ...], external: Mapping[str, Callable[..., Any]]
) -> tuple[AutogradEngine, GeneratedFunction]:
    span = query.span
    parameters = tuple(Parameter(span, x.name, x.type, True) for x in _find_variables(query).values())
    header = FunctionSignature(span, "evaluate_query", parameters, query.type)
    function = Function(span, header, Block(span, (Return(span, query),)))
    module = GeneratedModule(
        generate_source(Program((span.source,), {}, (*functions, function)), rescales=False)
    )
    return AutogradEngine(module, external), module.user_functions[header]
