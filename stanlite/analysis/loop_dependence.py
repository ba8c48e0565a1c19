"""Finds the loops whose iterations are independent, which the interpreter runs as one batch.

Only the interpreter uses the result, since it has no IR. The native back end analyzes dependence on its IR.
"""

from typing import NamedTuple

from stanlite.frontend.queries import find_assigned_names, get_elementwise_operator
from stanlite.frontend.syntax import (
    Assign,
    Call,
    Declaration,
    For,
    Increment,
    Index,
    Jump,
    Return,
    Target,
    Tilde,
    Variable,
    walk_tree,
)
from stanlite.frontend.types import REAL


class LoopIndependence(NamedTuple):
    """Everything that a loop with independent iterations modifies.

    `sums` are its reduction variables, including "target". `axes` maps each array that it writes to the axis
    that the loop variable indexes.
    """

    sums: list[str]
    axes: dict[str, int]


class _LoopBody(NamedTuple):
    nodes: list[object]
    loop_variable: str

    def count_references(self, name: str) -> int:
        return sum(isinstance(node, Variable) and node.name == name for node in self.nodes)

    def is_sum_reduction(self, name: str) -> bool:
        """Return whether `name` is a real used only on the left of `+=` and `-=` (two references each)."""
        additions = [
            node
            for node in self.nodes
            if isinstance(node, Assign)
            and _is_variable(node.target, name)
            and node.target.type == REAL
            and isinstance(node.value, Call)
            and node.operator
            and get_elementwise_operator(node.value) in ("+", "-")
        ]
        return self.count_references(name) == 2 * len(additions)

    def find_partition_axis(self, name: str) -> int | None:
        """Return an axis on which every use of `name` has the loop variable as its index, or None."""
        uses = [node for node in self.nodes if isinstance(node, Index) and _is_variable(node.base, name)]
        if len(uses) < self.count_references(name) or uses[0].base.type.is_composite:
            return None
        columns = enumerate(zip(*[use.indexes for use in uses]))
        return next(
            (axis for axis, column in columns if all(_is_variable(i, self.loop_variable) for i in column)),
            None,
        )


def analyze_loop_dependence(loop: For) -> LoopIndependence | None:
    """Return what `loop` modifies, or None if an iteration may depend on another."""
    body = _LoopBody(list(walk_tree(loop.body)), loop.variable.name)
    if any(map(_depends_on_order, body.nodes)):
        return None
    sums = ["target"] if any(isinstance(node, Increment | Tilde) for node in body.nodes) else []
    axes = {}
    local_names = {node.name for node in body.nodes if isinstance(node, Declaration)}
    for name in sorted(find_assigned_names(loop.body) - local_names):
        if body.is_sum_reduction(name):
            sums.append(name)
        elif (axis := body.find_partition_axis(name)) is not None:
            axes[name] = axis
        else:
            return None
    return LoopIndependence(sums, axes)


def _is_variable(node: object, name: str) -> bool:
    return isinstance(node, Variable) and node.name == name


def _depends_on_order(node: object) -> bool:
    return isinstance(node, Jump | Return | Target) or (isinstance(node, Call) and node.kind.has_side_effects)
