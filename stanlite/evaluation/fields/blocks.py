"""Classifies a program's parameters, and puts constrained fields on their constrained scale."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from stanlite.density.fields import FieldBlock
from stanlite.dsl import Constant
from stanlite.evaluation.fields.kernels import constrain_parameters, unconstrain_parameters
from stanlite.evaluation.outputs import get_coordinate_indexes
from stanlite.evaluation.translation import BoundData, Translation
from stanlite.frontend.syntax import Call, Declaration, Program, SizedType, get_referenced_names, walk_tree
from stanlite.library.runtime.declarations import VariableSpec, get_unconstrained_size, remove_constraints

MIN_FIELD_SIZE = 20
MIN_BOUNDED_FIELD_SIZE = 50  # a smaller bounded container more likely holds scales
MAX_CONSTRAINT_COUNT = 64

_LOG_SCALE_FUNCTIONS = ("log", "log2", "log10", "log1m", "logit", "inv_Phi")


def has_bounds(declared: SizedType) -> bool:
    return declared.lower is not None or declared.upper is not None


def _is_candidate(declared: SizedType, size: int) -> bool:
    if declared.keyword != declared.type.kind or declared.type.scalar != "real":
        return declared.keyword.startswith("sum_to_zero")
    return size >= MIN_BOUNDED_FIELD_SIZE or not has_bounds(declared)


def create_blocks(parameters: Sequence[Declaration], specs: Sequence[VariableSpec]) -> list[FieldBlock]:
    blocks, start = [], 0
    for parameter, spec in zip(parameters, specs):
        size = int(get_unconstrained_size(spec))
        blocks.append(FieldBlock(parameter.name, start, size, _is_candidate(parameter.declared, size)))
        start += size
    return blocks


def select_fields(blocks: Sequence[FieldBlock]) -> list[FieldBlock]:
    return [block for block in blocks if block.is_candidate and block.size >= MIN_FIELD_SIZE]


def find_zero_sum_fields(specs: Sequence[VariableSpec]) -> list[str]:
    """Return the large sum-to-zero parameters, as far as MAX_CONSTRAINT_COUNT allows."""
    names, row_count = [], 0
    for spec in specs:
        if spec.keyword.startswith("sum_to_zero"):
            size = math.prod(spec.shape[-2 if "matrix" in spec.keyword else -1 :])
            added_count = math.prod(spec.shape) - get_unconstrained_size(spec)
            if size >= MIN_FIELD_SIZE and 0 < added_count <= MAX_CONSTRAINT_COUNT - row_count:
                names.append(spec.name)
                row_count += added_count
    return names


def find_bounded_fields(program: Program, blocks: Sequence[FieldBlock]) -> list[FieldBlock]:
    """Return the fields whose bounds are data, except those that `program` uses on a logarithmic scale."""
    arguments = tuple(
        node.arguments[0]
        for node in walk_tree((program.transformed_parameters, program.model))
        if isinstance(node, Call) and (node.name in _LOG_SCALE_FUNCTIONS or node.distribution == "lognormal")
    )
    return [
        block
        for block, (_, name, declared, _) in zip(blocks, program.parameters)
        if block.is_candidate
        and has_bounds(declared)
        and all(bound is None or bound.data for bound in (declared.lower, declared.upper))
        and name not in get_referenced_names(arguments)
    ]


class Relaxation:
    """The model's unconstrained space, except that the parameters `names` are on their constrained scale."""

    def __init__(
        self, code: Translation, data: BoundData, specs: Sequence[VariableSpec], names: Sequence[str]
    ) -> None:
        self.names = tuple(names)
        relaxed = [remove_constraints(spec) if spec.name in names else spec for spec in specs]
        self.blocks = [
            block._replace(is_candidate=block.is_candidate or block.name in names)
            for block in create_blocks(code.module.program.parameters, relaxed)
        ]
        self.dimension = sum(block.size for block in self.blocks)
        self._model_dimension = int(sum(map(get_unconstrained_size, specs)))
        keywords = {spec.name: spec.keyword for spec in specs if spec.name in names}
        groups = [
            group
            for leaf, indexes in get_coordinate_indexes(relaxed)
            for group in _iterate_zero_sums(keywords.get(leaf.name, ""), indexes)
        ]
        self.constraints = np.zeros((len(groups), self.dimension))
        for row, group in zip(self.constraints, groups):
            row[group] = 1.0
        if names:
            self._fixed = Constant(self.names), Constant(code.module.parameters), data
            point, position = np.empty(self.dimension), np.empty(self._model_dimension)
            compile_function = code.engine.compile_function
            self._unconstrain = compile_function(unconstrain_parameters, point, position, *self._fixed)
            self._constrain = compile_function(constrain_parameters, position, point, *self._fixed)

    def to_model(self, point: np.ndarray) -> tuple[np.ndarray, float]:
        """Return the model's position at `point`, and its log Jacobian."""
        if not self.names:
            return point, 0.0
        position = np.empty(self._model_dimension)
        return position, -self._unconstrain(point, position, *self._fixed)

    def from_model(self, position: np.ndarray) -> np.ndarray:
        if not self.names:
            return position
        point = np.empty(self.dimension)
        self._constrain(position, point, *self._fixed)
        return point


def _iterate_zero_sums(keyword: str, indexes: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the `indexes` in each independent sum that the type `keyword` constrains to 0."""
    if keyword == "sum_to_zero_vector":
        yield from indexes.reshape(-1, indexes.shape[-1])
    elif keyword == "sum_to_zero_matrix":
        for matrix in indexes.reshape(-1, *indexes.shape[-2:]):
            yield from (*matrix, *matrix.T[1:])
