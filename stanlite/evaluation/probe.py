"""Evaluates variants of a program on altered data, at a few parameter values, to test their behaviour.

Probes are interpreted, so that each new size of the data costs no compilation. A long sequential loop goes to
the model's own engine, and a program with an iterative solver is compiled once for all sizes.
"""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any, NamedTuple, NoReturn, TypeVar

import numpy as np

from stanlite.analysis.slicing import rewrite_statements
from stanlite.backends.engine import Engine
from stanlite.codegen.module import GeneratedModule
from stanlite.codegen.writer import Line
from stanlite.dsl import Array, Constant
from stanlite.dsl.conversion import to_numpy
from stanlite.errors import DataError, DomainError, EvaluationError, EvaluationInterrupted
from stanlite.evaluation.outputs import DrawSource, flatten_values, get_leaves, select_draws
from stanlite.evaluation.translation import BoundData, Translation, translate_program
from stanlite.frontend.syntax import (
    STATEMENT_BLOCKS,
    Call,
    FunctionName,
    Print,
    Program,
    SizedType,
    Statement,
    walk_tree,
)
from stanlite.library.runtime.declarations import VariableSpec, get_unconstrained_size, read_constrained
from stanlite.utils.cache import get_model_directory
from stanlite.utils.recursion import raise_recursion_limit

Arrays = dict[str, np.ndarray]
Result = TypeVar("Result")

_MAP_FUNCTIONS = ("reduce_sum", "map_rect")
POINT_COUNT = 2
MAX_CANDIDATES = 20  # random points, among which some with a finite density are sought
MAX_INTERPRETED_LENGTH = 300  # of a sequential loop: beyond it, compiling takes less time than interpreting


class Dataset(NamedTuple):
    """`arrays` has the data and transformed data by name, as views of `bound`."""

    bound: BoundData
    arrays: Arrays
    parameters: tuple[VariableSpec, ...]

    @property
    def max_length(self) -> int:
        shapes = [*map(np.shape, self.arrays.values()), *(leaf.shape for leaf in get_leaves(self.parameters))]
        return max((length for shape in shapes for length in shape), default=0)


class Probe:
    """A point is a row of constrained parameter values, laid out by `flatten_values`."""

    def __init__(self, translation: Translation, bound: BoundData, seed: int) -> None:
        self._translation, self._seed = translation, seed
        self.program, self.schema = translation.module.program, translation.schema
        self.dataset = self._create_dataset(bound)
        self._data_blocks: Translation | None = None

    @cached_property
    def has_solver(self) -> bool:
        """Whether the program may call an iterative solver before its generated quantities."""
        return _has_solver_call(self.program._replace(generated_quantities=()))

    def _create_dataset(self, bound: BoundData) -> Dataset:
        parameters = self._translation.interpreter.compile_function(
            self._translation.module.get_variable_specs
        )(bound)[0]
        return Dataset(bound, self._translation.name_values(bound), parameters)

    def _translate_program(self, program: Program) -> Translation:
        with raise_recursion_limit():
            program = _remove_prints(program)
        return Translation(
            translate_program(program, rescales=False),
            self._translation.engine_name,
            self._translation.external,
        )

    def get_inputs(self, dataset: Dataset) -> Arrays:
        """Return the variables of the data block."""
        declared = self.schema.declarations
        return {name: array for name, array in dataset.arrays.items() if name.partition(".")[0] in declared}

    def bind_data(self, data: Mapping[str, np.ndarray]) -> Dataset:
        """Raises a DataError or an EvaluationError if `data` are invalid, or resize a parameter."""
        if self._data_blocks is None:
            self._data_blocks = self._translate_program(_keep_declarations(self.program))
        translation = self._data_blocks
        length = max((length for array in data.values() for length in array.shape), default=0)
        engine = (
            translation.engine
            if _has_solver_call(translation.module.program)
            else _choose_engine(translation, length)
        )
        bound = translation.transform_data(translation.read_data(data, {}).values, self._seed, engine)
        dataset = self._create_dataset(bound)
        for new, old in zip(get_leaves(dataset.parameters), get_leaves(self.dataset.parameters)):
            if new.shape != old.shape:
                raise DataError(f"the parameter '{new.name}' has the size {new.shape}, not {old.shape}")
        return dataset

    def select_points(self, fit: DrawSource) -> np.ndarray:
        """Return draws from across the first chain."""
        rows = slice(None, None, -(-fit.num_draws // POINT_COUNT) or 1)
        values = select_draws(self.dataset.parameters, fit, 0, rows)
        return flatten_values(self.dataset.parameters, values, len(range(fit.num_draws)[rows]))

    def compute_bounds(self, point: np.ndarray, name: str) -> list[np.ndarray]:
        """Return the lower and upper bounds of each element of the parameter `name`, flattened."""
        bounds = []

        def read_parameter(spec: VariableSpec, coordinates: Array) -> tuple[object, Array]:
            for bound, default in ((spec.lower, -np.inf), (spec.upper, np.inf)) if spec.name == name else ():
                bounds.append(
                    np.broadcast_to(default if bound is None else to_numpy(bound), spec.shape).ravel()
                )
            return read_constrained(spec, coordinates)

        self._translation.interpreter.compile_function(self._translation.module.parameters)(
            point, self.dataset.bound, read_parameter
        )
        return bounds

    def create_generator(self) -> Callable[[Dataset, int], np.ndarray]:
        """Return a function for some points within the constraints: the same ones, if those are the same."""
        program = _map_parameter_types(
            _keep_declarations(self.program), lambda declared: declared._replace(offset=None, multiplier=None)
        )
        translation = self._translate_program(program)

        def generate_points(dataset: Dataset, count: int) -> np.ndarray:
            coordinates = np.random.default_rng(0).uniform(
                -1, 1, (count, sum(map(get_unconstrained_size, dataset.parameters)))
            )
            outputs = translation.create_outputs(dataset.bound, translation.interpreter, constrained=False)
            values = outputs(coordinates, np.random.SFC64(0), True)[0]
            return flatten_values(dataset.parameters, values, count)

        return generate_points

    def create_outputs(self, program: Program) -> Callable[[Dataset, np.ndarray], Arrays]:
        """Return a function for the outputs of `program` at each point, or raises the first error."""
        translation = self._translate_program(program)

        def compute_outputs(dataset: Dataset, points: np.ndarray) -> Arrays:
            outputs = translation.create_outputs(
                dataset.bound, _choose_engine(translation, dataset.max_length), True
            )
            values, failures = outputs(points, np.random.SFC64(0), True)
            if failures:
                raise failures[0]
            return values

        return compute_outputs

    def evaluate_anywhere(self, program: Program) -> Arrays:
        """Return the outputs of `program` at the first random point that is valid."""
        compute_outputs = self.create_outputs(program)
        for point in self.create_generator()(self.dataset, MAX_CANDIDATES):
            try:
                return {name: rows[0] for name, rows in compute_outputs(self.dataset, point[None]).items()}
            except DomainError as error:
                failure = error
        raise failure

    def create_density(self, program: Program) -> Callable[[Dataset, np.ndarray], np.ndarray]:
        """Return a function for the target of `program` at each point, or -inf where it rejects the point.

        The parameters' declared constraints are not applied, and add no Jacobian.
        """
        program = _map_parameter_types(program._replace(generated_quantities=()), _remove_constraints)
        translation = self._translate_program(program)

        def compute_density(dataset: Dataset, points: np.ndarray) -> np.ndarray:
            engine, fixed = _choose_engine(translation, dataset.max_length), (dataset.bound, Constant(True))
            function = translation.module.log_density
            run = engine.compile_function(function, np.zeros(points.shape[1]), np.zeros(()), *fixed)
            result = np.full(len(points), -np.inf)
            for index, point in enumerate(points):
                try:
                    run(point.copy(), target := np.zeros(()), *fixed)
                except DomainError:
                    continue
                result[index] = target
            return result

        return compute_density


def try_evaluate(function: Callable[[], Result]) -> Result | None:
    """Return the result of `function`, or None if its altered data are invalid for the program."""
    try:
        return function()
    except (DataError, EvaluationError) as error:
        if isinstance(error, EvaluationInterrupted):
            raise
        return None


def _is_sequential(line: Line) -> bool:
    """Return whether `line` opens a loop with dependent iterations, or stores through an index array."""
    text = line.text.lstrip()
    return (
        line.span is not None
        and line.independence is None
        and text.startswith(("for ", "while ", "set_indexed("))
    )


def _has_solver_call(program: Program) -> bool:
    """Return whether `program` may pass a function to a built-in one that calls it iteratively."""
    calls = [node for node in walk_tree(program.get_statements(*STATEMENT_BLOCKS)) if isinstance(node, Call)]
    if {call.name for call in calls} & {function.header.name for function in program.functions} or any(
        call.name.startswith(_MAP_FUNCTIONS) for call in calls
    ):
        calls += [node for node in walk_tree(program.functions) if isinstance(node, Call)]
    return any(
        isinstance(argument, FunctionName)
        for call in calls
        if not call.name.startswith(_MAP_FUNCTIONS)
        for argument in call.arguments
    )


class _AnySizeEngine:
    """Compiles a function of bound data to machine code that is shared by all sizes of the data."""

    def __init__(self, script: GeneratedModule) -> None:
        self._script = script

    def compile_function(self, function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
        from stanlite.backends import native

        cache = get_model_directory(), self._script.source
        compiled = native.compile_function(
            function, *_unwrap_sizes(examples), any_size=True, cache=cache, locator=self._script
        )
        return lambda *arguments: compiled(*_unwrap_sizes(arguments))

    def compile_density(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError("a probe computes no gradient")


def _unwrap_sizes(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return `arguments` with the compile-time constants in the bound data as run-time values."""
    return tuple(
        tuple(value.value if isinstance(value, Constant) else value for value in argument)
        if type(argument) is tuple
        else argument
        for argument in arguments
    )


def _choose_engine(translation: Translation, length: int) -> Engine:
    """The interpreter runs array operations and separable loops at NumPy's speed, and other loops slowly."""
    if translation.engine is not translation.interpreter and _has_solver_call(translation.module.program):
        return _AnySizeEngine(translation.module)
    is_slow = length > MAX_INTERPRETED_LENGTH and any(map(_is_sequential, translation.module.lines))
    return translation.engine if is_slow else translation.interpreter


def _keep_declarations(program: Program) -> Program:
    """Return the program up to its parameters."""
    return program._replace(transformed_parameters=(), model=(), generated_quantities=())


def _remove_prints(program: Program) -> Program:
    """Probes write nothing to standard output."""

    def remove_from_block(statements: tuple[Statement, ...]) -> tuple[Statement, ...]:
        return rewrite_statements(
            statements, lambda node: [] if isinstance(node, Print) and node.keyword == "print" else [node]
        )

    blocks = ("transformed_data", "transformed_parameters", "model", "generated_quantities")
    program = program._replace(**{name: remove_from_block(getattr(program, name)) for name in blocks})  # type: ignore[arg-type]
    functions = tuple(
        function._replace(body=function.body._replace(statements=remove_from_block(function.body.statements)))
        if function.body
        else function
        for function in program.functions
    )
    return program._replace(functions=functions)


def _remove_constraints(declared: SizedType) -> SizedType:
    return declared._replace(keyword=declared.type.kind, lower=None, upper=None, offset=None, multiplier=None)


def _map_parameter_types(program: Program, change: Callable[[SizedType], SizedType]) -> Program:
    def map_type(declared: SizedType) -> SizedType:
        return change(declared)._replace(members=tuple(map(map_type, declared.members)))

    parameters = tuple(node._replace(declared=map_type(node.declared)) for node in program.parameters)
    return program._replace(parameters=parameters)
