"""A translated program with its engines, not yet bound to data."""

from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from stanlite import data as reader
from stanlite.backends.engine import Engine, load_engine
from stanlite.backends.interpreter.engine import AutogradEngine
from stanlite.codegen.module import GeneratedModule, GeneratedSource
from stanlite.data import DataInput, Schema
from stanlite.dsl import Constant
from stanlite.evaluation.outputs import Outputs, name_leaves
from stanlite.frontend.syntax import Program
from stanlite.frontend.types import Type
from stanlite.library.runtime.declarations import VariableSpec
from stanlite.utils.recursion import raise_recursion_limit

ExternalFunctions = Mapping[str, Callable[..., Any]]
ProgramTransform = Callable[[Program], Program]
BoundData = tuple[Any, ...]
"""The values of the data and then the transformed data, as the generated functions take them."""


def remove_integer_parameters(program: Program) -> Program:
    """Return `program` with its integer parameters summed out, unless it conditions on them."""
    if not program.integer_parameters or program.is_conditional:
        return program
    from stanlite.transforms.marginalize.program import marginalize_integers

    return marginalize_integers(program)


def translate_program(program: Program, rescales: bool = True) -> GeneratedSource:
    """Sum out the integer parameters of `program`, and generate its Python source."""
    from stanlite.codegen.source import generate_source  # not needed for a cached translation

    return generate_source(remove_integer_parameters(program), rescales)


def get_written_program(program: Program) -> Program:
    """Return `program` as it was before its integer parameters were summed out."""
    return program.marginalization.original if program.marginalization else program


class Translation:
    """A translated program with its engines. Models that differ only in their data share one."""

    def __init__(
        self,
        generated: GeneratedSource,
        engine: str,
        external: ExternalFunctions,
        transforms: tuple[str, ...] = (),
        root: "Translation | None" = None,
    ) -> None:
        self.transforms = transforms  # those that turn `program.text` into `program`
        self.module, self.schema = GeneratedModule(generated), Schema(get_written_program(generated.program))
        self.engine_name, self.external = engine, external
        self.engine = load_engine(engine, self.module, external)
        self.variants: dict[tuple[ProgramTransform, bool], Translation] = {}
        self.root = root  # the translation of the program as written, if that is another
        self.missing_variants: dict[frozenset[str], Translation] = {}  # by the variables with missing values

    @cached_property
    def interpreter(self) -> AutogradEngine:
        """The engine for reading and validating values: a few array operations, not worth compiling."""
        return self.engine if isinstance(self.engine, AutogradEngine) else AutogradEngine(self.module)

    def apply_transform(self, derive: ProgramTransform, rescales: bool) -> "Translation":
        """With `rescales`, the result is for data that are bound anew, and its integers are summed anew."""
        if (derive, rescales) not in self.variants:
            with raise_recursion_limit():
                program = get_written_program(self.module.program) if rescales else self.module.program
                program, transforms = derive(program), (*self.transforms, derive.__name__)
            translation = Translation(
                translate_program(program, rescales),
                self.engine_name,
                self.external,
                transforms,
                self.root or self,
            )
            self.variants[derive, rescales] = translation
        return self.variants[derive, rescales]

    def read_data(self, data: DataInput, labels: Mapping[str, list[str]]) -> reader.ParsedData:
        inputs = reader.load_data(data, self.schema.declarations)
        return reader.read_data(
            self.schema, self.interpreter.compile_function(self.module.read_data), inputs, labels
        )

    def transform_data(self, values: tuple[Any, ...], seed: int, engine: Engine) -> BoundData:
        """Run the transformed data block on the `values` of the data block."""
        values = self._specialize_sizes(values)
        if self.module.transformed_data:
            arguments = (values, np.random.PCG64(seed))
            values += engine.compile_function(self.module.transformed_data, *arguments)(*arguments)
        if marginalization := self.module.program.marginalization:
            from stanlite.evaluation.marginalization.planner import plan_marginalization

            names = [declaration.name for declaration in self.module.data_declarations]
            data = {name: getattr(value, "value", value) for name, value in zip(names, values)}
            values = tuple(map(plan_marginalization(marginalization, data, self.external).get, names))
        return self._specialize_sizes(values)

    def _specialize_sizes(self, values: tuple[Any, ...]) -> tuple[Any, ...]:
        return tuple(
            Constant(value) if is_size and not isinstance(value, Constant) else value
            for value, is_size in zip(values, self.module.is_size)
        )

    def name_values(self, data: BoundData) -> dict[str, np.ndarray]:
        """Return the data and transformed data by leaf name. Real and integer arrays are views."""
        values = tuple(value.value if isinstance(value, Constant) else value for value in data)
        return name_leaves(
            [
                _create_shapeless_spec(variable.name, variable.declared.type)
                for variable in self.module.data_declarations
            ],
            values,
        )

    def create_outputs(self, data: BoundData, engine: Engine, constrained: bool) -> Outputs:
        blocks = self.interpreter.compile_function(self.module.get_variable_specs)(data)
        return Outputs(engine, self.module.compute_outputs, blocks, data, constrained)


def _create_shapeless_spec(name: str, type: Type) -> VariableSpec:
    """Return a spec that has only the names and kinds of a variable and its tuple members."""
    return VariableSpec(
        name,
        type.kind,
        members=tuple(
            _create_shapeless_spec(f"{name}.{k}", member) for k, member in enumerate(type.members, 1)
        ),
    )
