"""Finds the integer data from which compiled code may decide the program's conditions."""

from collections.abc import Iterable

from stanlite.frontend.queries import get_declarations
from stanlite.frontend.syntax import Call, Index, Program, Promote, Variable, walk_tree


def find_switch_indexes(program: Program) -> list[int]:
    """Return the indexes, in the data and transformed data, of the integers that are not outcomes."""
    outcomes = set(_iterate_outcome_names(program))
    return [
        index
        for index, declaration in enumerate(get_declarations((*program.data, *program.transformed_data)))
        if declaration.declared.type.scalar == "int"
        and not declaration.declared.members
        and declaration.name not in outcomes
    ]


def _iterate_outcome_names(program: Program) -> Iterable[str]:
    """Yield the variables that are the variate of a density, outside functions."""
    for node in walk_tree((program.transformed_parameters, program.model)):
        if isinstance(node, Call) and node.kind.is_density:
            variate = node.arguments[0]
            while isinstance(variate, Index | Promote):
                variate = variate.base if isinstance(variate, Index) else variate.value
            if isinstance(variate, Variable):
                yield variate.name
