"""Recognises group effects in the factor graph, and extracts the code for their location and scale.

Any functions of the other parameters would give an exact change of coordinates, so a poor choice costs only
speed. What matters is that no effect's code depends on itself or on a later effect, and that it fails nowhere
that the program does not.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from stanlite.analysis.effect_sites import EffectSite, SiteFinder, is_literal, multiply_elementwise
from stanlite.analysis.expressions import build_call
from stanlite.analysis.factor_graph import FactorGraph
from stanlite.analysis.slicing import DefinitionIndex, compute_backward_slice, flatten_blocks
from stanlite.frontend.queries import find_assigned_names
from stanlite.frontend.signatures import FunctionSignature
from stanlite.frontend.syntax import (
    Assign,
    Call,
    Declaration,
    Expression,
    For,
    If,
    Index,
    Literal,
    Print,
    Program,
    Slice,
    Statement,
    Target,
    Variable,
    get_indexes,
    get_referenced_names,
    walk_tree,
)
from stanlite.frontend.types import INT, REAL

LOCATION, SCALE = "location__", "scale__"  # Stan reserves names that end in "__"


class GroupEffect(NamedTuple):
    """After `statements`, the `results` are the location of `parameter`, and its scale or Cholesky factor."""

    parameter: Declaration
    centred: bool
    axis: int | None
    statements: tuple[Statement, ...]
    results: tuple[Expression, Expression]
    names: set[str]  # the variables that `statements` and `results` depend on


def find_effects(program: Program) -> list[GroupEffect]:
    """Return the group effects of `program`, each after those that it depends on."""
    builder = _EffectBuilder(program)
    pending = [effect for parameter in program.parameters if (effect := builder.build_effect(parameter))]
    ordered = []
    while pending:
        names = {effect.parameter.name for effect in pending}
        ready = [effect for effect in pending if not effect.names & names]
        ordered += ready
        pending = [effect for effect in pending if effect.names & names] if ready else pending[1:]
    return ordered


def _is_loop_invariant(site: EffectSite, node: Expression) -> bool:
    """Return whether `node` could be evaluated before the loops that enclose `site`."""
    ancestors = site.source.ancestors
    varying = {child.name for child in walk_tree(ancestors[:1]) if isinstance(child, Declaration)}
    varying |= find_assigned_names(ancestors[:1])
    varying |= {loop.variable.name for loop in ancestors if isinstance(loop, For)}
    return all(isinstance(loop, For) for loop in ancestors) and not get_referenced_names(node) & varying


def _is_single_visit(site: EffectSite) -> bool:
    """Return whether `site` visits each element at most once, so that repeating its loops costs little."""
    indexes = get_indexes(site.element)
    loops = [node for node in site.source.ancestors if not isinstance(node, If)]
    counters = {index.name for index in indexes if isinstance(index, Variable)}
    return (
        all(isinstance(index, Slice) or index.type == INT for index in indexes)
        and all(node.type.rank in (0, site.element.type.rank) for node in site.shifts + site.scales)
        and all(isinstance(loop, For) and loop.variable.name in counters for loop in loops)
    )


def _build_scale(site: EffectSite) -> Expression:
    return site.matrix or reduce(multiply_elementwise, site.scales or [Literal(site.element.span, 1.0, REAL)])


class _EffectBuilder:
    def __init__(self, program: Program) -> None:
        self.finder = SiteFinder(FactorGraph(program))
        self.index = DefinitionIndex(flatten_blocks((*program.transformed_parameters, *program.model)))
        self.functions_print = any(
            isinstance(node, Print) and node.keyword == "print" for node in walk_tree(program.functions)
        )

    def build_effect(self, parameter: Declaration) -> GroupEffect | None:
        declared, is_standardized = parameter.declared, parameter.name in self.finder.standardized
        if declared.keyword not in ("real", "vector", "row_vector", "matrix") or declared.upper:
            return None
        if declared.multiplier:
            results = declared.offset or Literal(declared.span, 0.0, REAL), declared.multiplier
            effect = GroupEffect(parameter, False, None, (), results, get_referenced_names(results))
            return self._validate_effect(effect, results[1:])
        if declared.offset or (declared.lower and (is_standardized or not is_literal(declared.lower, 0))):
            return None
        sites = self.finder.find_sites(parameter.name, declared.lower is not None)
        return self._combine_sites(parameter, sites) if sites else None

    def _get_statement_index(self, site: EffectSite) -> int:
        """Return the index of the top-level statement that contains `site`."""
        outermost = (*site.source.ancestors, site.source.statement)[0]
        return self.index.positions[id(outermost)]

    def _slice_prefix(self, end: int, tree: object) -> tuple[tuple[Statement, ...], set[str]]:
        """Return the backward slice for `tree` of the statements before `end`."""
        names = get_referenced_names(tree)
        return compute_backward_slice(self.index.select_candidates(names, end), names)

    def _build_location(self, site: EffectSite, name: str) -> Expression:
        """Return the sum of the shifts at `site`, without those that depend on the standardised `name`."""
        shifts = list(site.shifts)
        if name in self.finder.standardized:
            end = self._get_statement_index(site) + bool(site.source.ancestors)
            shifts = [x for x in shifts if name not in self._slice_prefix(end, x)[1]]
        return reduce(lambda a, b: build_call("add", a, b), shifts or [Literal(site.element.span, 0.0, REAL)])

    def _combine_sites(self, parameter: Declaration, sites: list[EffectSite]) -> GroupEffect | None:
        first = sites[0]

        def is_shared(node: Expression) -> bool:
            """Return whether `node` at the first site is valid for every element of the parameter."""
            broadcasts = node.type.rank == 0 or (
                node.type.rank == 1 and first.axis == parameter.declared.type.rank - 1
            )
            return _is_loop_invariant(first, node) and (broadcasts or isinstance(first.element, Variable))

        if first.matrix and not _is_loop_invariant(first, first.matrix):
            return None
        recordable = [site for site in sites if _is_single_visit(site) and site.axis == first.axis]
        if recordable and (len(sites) > 1 or not all(map(is_shared, first.shifts + first.scales))):
            return self._record_sites(parameter, recordable[:1] if first.matrix else recordable, first.matrix)
        site = first._replace(
            shifts=tuple(filter(is_shared, first.shifts)),
            scales=tuple(filter(is_shared, first.scales)),
        )
        results = self._build_location(site, parameter.name), _build_scale(site)
        statements, names = self._slice_prefix(self._get_statement_index(site), results)
        is_centred = parameter.name not in self.finder.standardized
        effect = GroupEffect(parameter, is_centred, site.axis, statements, results, names)
        return self._validate_effect(effect, results[1:])

    def _record_sites(
        self, parameter: Declaration, sites: list[EffectSite], matrix: Expression | None
    ) -> GroupEffect | None:
        """Return an effect that stores the location at each of `sites`, and the scale if no `matrix`."""
        location, scale = (
            Variable(parameter.span, name, parameter.declared.type) for name in (LOCATION, SCALE)
        )
        stores: dict[int, list[Statement]] = {}
        for site in sites:
            statement, element = site.source.statement, site.element
            values = [(location, self._build_location(site, parameter.name)), (scale, _build_scale(site))]
            stores.setdefault(id(statement), []).extend(
                Assign(
                    statement.span,
                    element._replace(base=array) if isinstance(element, Index) else array,
                    value,
                )
                for array, value in values[: 1 if site.matrix else 2]
            )
        results = location, matrix or scale
        end = self._get_statement_index(sites[-1]) + 1
        stored_names = get_referenced_names((results, *map(tuple, stores.values())))
        positions = [position for position in map(self._get_statement_index, sites) if position < end]
        statements, names = compute_backward_slice(
            self.index.select_candidates(stored_names, end, positions),
            get_referenced_names(results),
            lambda statement: stores.get(id(statement), ()),
        )
        is_centred = parameter.name not in self.finder.standardized
        effect = GroupEffect(parameter, is_centred, sites[0].axis, statements, results, names)
        return self._validate_effect(effect, list(map(_build_scale, sites)))

    def _validate_effect(self, effect: GroupEffect, scales: Sequence[Expression]) -> GroupEffect | None:
        """Return `effect` if its code is safe to run a second time, and its `scales` depend on parameters."""
        parameters, names = self.finder.parameters, set(effect.names)
        pending = list(names)
        for name in pending:
            if name in parameters:
                added = get_referenced_names(parameters[name].declared) - names
                pending += added
                names |= added
        if any(map(self._has_side_effects, walk_tree((effect.statements, effect.results)))):
            return None
        sources = compute_backward_slice(effect.statements, get_referenced_names(tuple(scales)))[1]
        is_valid = sources & parameters.keys() and effect.parameter.name not in names
        return effect._replace(names=names) if is_valid else None

    def _has_side_effects(self, node: object) -> bool:
        """Return whether `node` reads or changes the target, draws a random number, or may print."""
        if not isinstance(node, Call):
            return isinstance(node, Target)
        return node.kind.has_side_effects or (
            self.functions_print and isinstance(node.callee, FunctionSignature)
        )
