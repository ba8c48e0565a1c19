"""A Stan program bound to its data: everything that the inference methods need of it."""

import contextlib
import copy
import math
import threading
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from stanlite import data as reader
from stanlite.analysis.masks import MASK_SUFFIX, find_masked_names
from stanlite.backends.engine import Engine
from stanlite.codegen.module import GeneratedModule
from stanlite.data import DataInput
from stanlite.density.interface import Curvature, Density, to_point
from stanlite.dsl import Array
from stanlite.dsl.memory import Memory
from stanlite.errors import (
    DataError,
    DomainError,
    EvaluationError,
    EvidenceError,
    FilePath,
    Source,
    Span,
    StanliteError,
)
from stanlite.evaluation.densities import DensityForm, ModelDensities
from stanlite.evaluation.outputs import Outputs, get_coordinate_indexes, get_leaves
from stanlite.evaluation.parameter_values import write_parameter
from stanlite.evaluation.translation import (
    ExternalFunctions,
    ProgramTransform,
    Translation,
    get_written_program,
)
from stanlite.evaluation.translation_cache import load_generated_source
from stanlite.info import Info
from stanlite.library.runtime.declarations import VariableSpec, get_unconstrained_size
from stanlite.library.runtime.values import Complex
from stanlite.recipe import Recipe
from stanlite.utils.progress import COMPILE_NOTICE
from stanlite.utils.recursion import raise_recursion_limit
from stanlite.utils.seeds import resolve_seed

if TYPE_CHECKING:
    from stanlite.density.fields import FieldView
    from stanlite.evaluation.prior import ModelPrior
    from stanlite.evaluation.probe import Probe
    from stanlite.evaluation.stan_functions import Functions

_MAX_SHORT_SOURCE_LENGTH = 10_000  # characters of generated Python


@COMPILE_NOTICE.track_compilation()
def translate_source(
    source: Source, engine: str, include_paths: Sequence[FilePath], external: ExternalFunctions | None
) -> Translation:
    """Type-check and translate `source`. `external` has Python bodies for its declared functions."""
    external = dict(external or {})
    generated = load_generated_source(source, include_paths, external)
    functions = get_written_program(generated.program).functions
    declared = {function.header.name for function in functions if function.body is None}
    for name, function in external.items():
        if name not in declared or not callable(function):
            raise StanliteError(
                f"'{name}' must be a Python function, and be declared in the program with no body"
            )
    return Translation(generated, engine, external)


@lru_cache(maxsize=8)
def _translate_cached(name: str, text: str, engine: str) -> Translation:
    """Cache translations, since a worker receives the same program many times."""
    return translate_source(Source(name, text), engine, (), None)


def _get_transform(name: str) -> ProgramTransform:
    from stanlite.transforms.registry import TRANSFORMS

    if name not in TRANSFORMS:
        raise StanliteError(f"unknown program transform '{name}'", hint=f"expected {', '.join(TRANSFORMS)}")
    return TRANSFORMS[name]


def _find_headers(translation: Translation, labels: Mapping[str, list[str]]) -> Mapping[str, Any]:
    """Return `Info.headers` for the data frames that were given as matrices."""
    headers = {name.removesuffix(".columns"): x for name, x in labels.items() if name.endswith(".columns")}
    if not headers:
        return {}
    from stanlite.analysis.coefficients import find_coefficient_headers

    return find_coefficient_headers(get_written_program(translation.module.program), headers)


def read_inputs(
    translation: Translation, data: DataInput, labels: Mapping[str, list[str]], seed: int, drops_rows: bool
) -> tuple[Translation, reader.ParsedData]:
    """Return `translation`, or its variant for the missing values in `data`, and the data that it reads."""
    declarations = translation.schema.declarations
    inputs = reader.load_data(data, declarations)
    given, declared = ({x for x in names if str(x).endswith(MASK_SUFFIX)} for names in (inputs, declarations))
    if given == declared:
        with contextlib.suppress(DataError):  # raised again below, unless a missing value caused it
            if not (parsed := translation.read_data(inputs, labels)).has_nan:
                return translation, parsed
    from stanlite.evaluation.missing import read_incomplete_data

    return read_incomplete_data(translation, inputs, labels, seed, drops_rows)


class BoundModel:
    """A translated program bound to its data. It implements `Posterior`, and compiles on first use.

    `labels` fixes the coding of text columns, and `seed` seeds the transformed data block.
    If `drops_rows`, the rows of the data that have a missing value are dropped. Unless `allows_missing`,
    no value counts as missing.
    """

    def __init__(
        self,
        translation: Translation,
        data: DataInput,
        labels: Mapping[str, list[str]],
        seed: int | None,
        drops_rows: bool = False,
        allows_missing: bool = True,
    ) -> None:
        self._seed = resolve_seed(seed)
        translation, (values, labels, notices, _) = (
            read_inputs(translation, data, labels, self._seed, drops_rows)
            if allows_missing
            else (translation, translation.read_data(data, labels))
        )
        self._translation = translation
        self.engine, self.program, self.schema = (
            translation.engine_name,
            translation.module.program,
            translation.schema,
        )
        self.notices = translation.module.notices + notices
        """The compiler's warnings about the program and its data."""
        self._data = translation.transform_data(values, self._seed, translation.engine)
        self._blocks = translation.interpreter.compile_function(translation.module.get_variable_specs)(
            self._data
        )
        self._parameters: tuple[VariableSpec, ...] = self._blocks[0]
        self.dimension: int = sum(map(get_unconstrained_size, self._parameters))
        self.info = Info(
            parameters=[leaf.name for leaf in get_leaves(self._parameters)],
            dims=self.schema.dims,
            labels=labels,
            integers=[node.name for node in get_written_program(self.program).integer_parameters],
            headers=_find_headers(translation, labels),
        )
        self.densities = ModelDensities(translation, self._data, self._parameters)
        self.effects = self.densities.effects
        self._field_views: Sequence[FieldView] | None = None
        self._field_lock = threading.Lock()

    @classmethod
    def from_recipe(cls, recipe: Recipe) -> Self:
        name, text, engine, seed, data, labels, functions, transforms = recipe
        translation = (
            translate_source(Source(name, text), engine, (), functions)
            if functions
            else _translate_cached(name, text, engine)
        )
        for transform in transforms:
            translation = translation.apply_transform(_get_transform(transform), rescales=True)
        return cls(translation, data, labels, seed)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_recipe, (self.recipe,)

    def rebind_data(self, data: DataInput, labels: Mapping[str, list[str]], seed: int | None = None) -> Self:
        """Return the same program bound to `data`.

        A `seed` other than None replaces the seed of transformed data.
        """
        seed = self._seed if seed is None else seed
        return type(self)(self._translation, data, labels, seed)

    def apply_transform(self, derive: ProgramTransform) -> Self:
        """Return the program transformed by `derive`, one of `TRANSFORMS`, with the same data."""
        if _get_transform(derive.__name__) is not derive:
            raise StanliteError(f"{derive!r} is not the program transform '{derive.__name__}'")
        translation = self._translation.apply_transform(derive, rescales=True)
        return type(self)(translation, self.recipe.data, self.info.labels, self._seed)

    def replace_engine(self, engine: Engine) -> Self:
        """Return a copy whose densities, outputs and `compile_transformed_data` use `engine`."""
        model, translation = copy.copy(self), copy.copy(self._translation)
        model._translation, translation.engine = translation, engine
        model.densities = ModelDensities(translation, self._data, self._parameters)
        vars(model).pop("_outputs", None)
        return model

    def compile_transformed_data(self) -> Callable[[], object]:
        """Return a function that runs the program's transformed data block again."""
        function, values = self.module.transformed_data, self._data[: len(self.program.data)]
        assert function
        run_block = self._translation.engine.compile_function(function, values, np.random.PCG64(self._seed))
        return lambda: run_block(values, np.random.PCG64(self._seed))

    def compile_program(self) -> None:
        """Compile the log density now, and the outputs too unless the program is long.

        A short program may sample in less time than its outputs take to compile.
        """
        try:
            _ = self.density
        except DomainError as error:  # from a check that depends only on data
            error.message = self.append_nan_origin(error.message, np.zeros(self.dimension))
            raise
        if len(self.python_source) <= _MAX_SHORT_SOURCE_LENGTH:
            _ = self._outputs.run_batch

    @property
    def density(self) -> Density:
        return self.get_density(True)

    @cached_property
    def _outputs(self) -> Outputs:
        return Outputs(
            self._translation.engine, self._translation.module.compute_outputs, self._blocks, self._data
        )

    @cached_property
    def _data_values(self) -> dict[str, np.ndarray]:
        return self._translation.name_values(self._data)

    def create_probe(self) -> "Probe":
        """Return an evaluator of derived programs on altered copies of the data."""
        from stanlite.evaluation.probe import Probe

        return Probe(self._translation, self._data, self._seed)

    @cached_property
    def recipe(self) -> Recipe:
        data = {
            name: value
            for name, value in self._data_values.items()
            if name.partition(".")[0] in self.schema.declarations
        }
        return Recipe(
            self.program.sources[0].name,
            self.program.text,
            self.engine,
            self._seed,
            data,
            self.info.labels,
            self._translation.external,
            self._translation.transforms,
        )

    @property
    def observed(self) -> dict[str, np.ndarray]:
        """The data and transformed data that are the variate of a density term. A missing value is NaN."""
        from stanlite.analysis.observations import find_observed_names

        names = find_observed_names(get_written_program(self.program))
        observed = {name: self._data_values[name] for name in names}
        return observed | {
            name: np.where(mask, np.nan, self._data_values[name]) for name, mask in self.missing.items()
        }

    @property
    def missing(self) -> dict[str, np.ndarray]:
        """Whether each element is missing, for the data variables that have a missing value."""
        names = find_masked_names(self.program)
        return {name: self._data_values[name + MASK_SUFFIX] > 0 for name in names}

    @property
    def module(self) -> GeneratedModule:
        return self._translation.module

    @property
    def python_source(self) -> str:
        """The generated Python, which both engines run."""
        return self._translation.module.source

    @cached_property
    def functions(self) -> "Functions":
        """The program's user-defined functions."""
        from stanlite.evaluation.stan_functions import Functions

        return Functions(self._translation.module, self._translation.engine)

    @cached_property
    def prior(self) -> "ModelPrior":
        """The prior that defines the evidence. Raises EvidenceError if it is improper or ambiguous."""
        from stanlite.evaluation.prior import ModelPrior

        if self.program.marginalization:
            raise EvidenceError("the prior is not separate from a sum over integer parameters")
        return ModelPrior(self._translation, self.create_probe())

    @cached_property
    def prior_density(self) -> Density | None:
        """The density of `prior`, or None if there is no such prior."""
        try:
            return self.prior.density
        except EvidenceError:
            return None

    prior_draw = None  # chains start near the origin

    def get_field_views(self) -> "Sequence[FieldView]":
        from stanlite.evaluation.fields.views import build_field_views

        with self._field_lock:
            if self._field_views is None:
                self._field_views = build_field_views(self._translation, self._data, self.density)
            return self._field_views

    # The log density

    def log_density(self, x: Any, *, jacobian: bool = True) -> float:
        """Return the value that samplers record, from the density that they use."""
        return self.log_density_gradient(x, jacobian=jacobian)[0]

    def log_density_gradient(self, x: Any, *, jacobian: bool = True) -> tuple[float, np.ndarray]:
        return self.densities.compute_gradient(x, jacobian, propto=True)

    def log_density_hessian(self, x: Any, *, jacobian: bool = True) -> tuple[float, np.ndarray, np.ndarray]:
        return self.densities.compute_hessian(x, jacobian, propto=True)

    @property
    def curvature(self) -> Curvature:
        return self.densities.curvature

    def get_density(self, jacobian: bool) -> Density:
        return self.densities.get_density(DensityForm(jacobian))

    def describe_support_mismatches(self) -> list[str]:
        from stanlite.analysis.factor_graph import FactorGraph
        from stanlite.analysis.lints import find_support_mismatches

        with raise_recursion_limit():
            warnings = find_support_mismatches(FactorGraph(get_written_program(self.program)))
        return [f"{warning}." for warning in warnings]

    def append_nan_origin(self, message: str, x: np.ndarray) -> str:
        if "nan" not in message.lower():
            return message
        from stanlite.evaluation.nan_origin import describe_nan_origin

        origin = describe_nan_origin(self._translation, self._data, self._seed, x, _create_finite_target())
        return f"{message}; {origin}" if origin else message

    def find_nonfinite_statement(self, x: Any) -> Span | None:
        """Return the span of the statement at which the log density at `x` becomes non-finite, if any."""
        try:
            self._translation.interpreter.compile_function(self._translation.module.log_density)(
                to_point(x, self.dimension), _create_finite_target(), self._data, True
            )
        except DomainError as error:
            return error.span
        return None

    # Constrained values

    def compute_outputs(
        self, draws: np.ndarray, rng: "np.random.BitGenerator"
    ) -> tuple[dict[str, np.ndarray], list[EvaluationError]]:
        """Return every output variable for each row of `draws`, and the error of each row that failed.

        A failed row has NaN from the failing block on, which turns that block's integers into reals.
        The members of a tuple have names such as "pair.1".
        """
        values, failures = self._outputs(draws, rng, True)
        if failures:
            from stanlite.library.runtime.marginalization import COUNT_RANGE_MESSAGE

            for failure in failures:
                if COUNT_RANGE_MESSAGE in failure.message:  # invalidates the run, and not only this row
                    raise failure
        return values, failures

    def create_derived_outputs(self, derive: ProgramTransform | None) -> Outputs:
        """Return the outputs, for constrained draws, of this program or of its transform by `derive`."""
        translation = (
            self._translation.apply_transform(derive, rescales=False) if derive else self._translation
        )
        return translation.create_outputs(self._data, translation.engine, constrained=True)

    def constrain(self, x: Any, *, generated: bool = False, seed: int | None = None) -> dict[str, Any]:
        """Return the parameters and transformed parameters at `x`, and with `generated` those quantities."""
        values, failures = self._outputs(
            to_point(x, self.dimension)[None], np.random.PCG64(resolve_seed(seed)), generated
        )
        if failures:
            raise failures[0]
        return {name: rows[0].copy() if rows.ndim > 1 else rows[0].item() for name, rows in values.items()}

    def unconstrain(self, values: DataInput, *, fill: Any = None) -> np.ndarray:
        """Return the point for the parameter `values`. Missing ones keep their coordinates in `fill`."""
        x = np.zeros(self.dimension) if fill is None else to_point(fill, self.dimension)
        self._translation.interpreter.compile_function(self._translation.module.parameters)(
            x, self._data, partial(write_parameter, reader.load_data(values), fill is not None)
        )
        return x

    @cached_property
    def is_constrained(self) -> np.ndarray:
        """Whether each unconstrained coordinate belongs to a variable with bounds or a constrained type."""
        mask = np.zeros(self.dimension, bool)
        types = [leaf for node in self.program.parameters for leaf in node.declared.get_leaves()]
        for declared, (_, indexes) in zip(types, get_coordinate_indexes(self._parameters), strict=True):
            mask[np.asarray(indexes, int)] = declared.is_constrained
        return mask

    @cached_property
    def parameter_names(self) -> list[str]:
        """A label for each unconstrained coordinate, such as "beta[2]"."""
        names = [""] * self.dimension
        for leaf, indexes in get_coordinate_indexes(self._parameters):
            for part, suffix in (
                zip(indexes, (".real", ".imag")) if isinstance(indexes, Complex) else [(indexes, "")]
            ):
                for index, coordinate in np.ndenumerate(part):
                    names[coordinate] = (
                        leaf.name + (f"[{','.join(str(i + 1) for i in index)}]" if index else "") + suffix
                    )
        return names


def _create_finite_target() -> Array:
    return Array.from_memory(_FiniteSum(np.zeros(1)), (), ())


class _FiniteSum(Memory):
    """An accumulator that raises DomainError as soon as its sum is not finite."""

    def accumulate(self, offset: Any, value: Any) -> None:
        super().accumulate(offset, value)
        if not math.isfinite(self.load(offset)):
            raise DomainError("the log density is not finite")
