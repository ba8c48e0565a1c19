"""`Model`, the public interface to a Stan program and its data."""

from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from stanlite.codegen.module import GeneratedModule
from stanlite.data import DataInput
from stanlite.errors import FilePath, Source
from stanlite.evaluation.bound_model import BoundModel, read_inputs, translate_source
from stanlite.evaluation.translation import ExternalFunctions, Translation, translate_program
from stanlite.frontend import check_source
from stanlite.frontend.lexer import read_source
from stanlite.library import OVERLOADS
from stanlite.methods.options import LaplaceOptions, OptimizeOptions, PathfinderOptions, VariationalOptions
from stanlite.methods.sample_options import SampleOptions
from stanlite.methods.sampling import sample
from stanlite.recipe import Recipe
from stanlite.results import Fit
from stanlite.utils.logs import log_warnings
from stanlite.utils.method_options import accept_keywords

if TYPE_CHECKING:
    from concurrent.futures import Executor

    from numpy.typing import ArrayLike

    from stanlite.evaluation.stan_functions import Functions
    from stanlite.methods.many import Calibration
    from stanlite.results.profile import Profile


def _compile_model(bound: BoundModel) -> BoundModel:
    bound.compile_program()
    log_warnings(f"Notice: {notice}" for notice in bound.notices)
    return bound


class Model:
    """A Stan program and its data, compiled to a log density on the unconstrained parameter space.

    Args:
        path: The Stan file.
        data: A file's path, a dict, a data frame, a list of those, or None.
        engine: "native" compiles to machine code. "autograd" interprets the same generated Python, which
            is far slower, but pdb can step through it.
        include_paths: Directories to search for `#include`.
        seed: The random seed of `transformed data`; by default a new one.
        functions: A Python function, by name, for each function that the program declares with no body.
            This requires the autograd engine.
        labels: The coding of text columns, such as `fit.labels`: for each size, its labels in order.
        drop_incomplete_rows: Whether to drop each row of the data that has a missing value.
    """

    def __init__(
        self,
        path: FilePath,
        data: DataInput = None,
        *,
        engine: str = "native",
        include_paths: Sequence[FilePath] = (),
        seed: int | None = None,
        functions: ExternalFunctions | None = None,
        labels: Mapping[str, list[str]] | None = None,
        drop_incomplete_rows: bool = False,
    ) -> None:
        translation = translate_source(read_source(path), engine, include_paths, functions)
        self._bound = _compile_model(BoundModel(translation, data, labels or {}, seed, drop_incomplete_rows))

    @classmethod
    def from_string(
        cls,
        code: str,
        data: DataInput = None,
        *,
        engine: str = "native",
        include_paths: Sequence[FilePath] = (),
        seed: int | None = None,
        functions: ExternalFunctions | None = None,
        labels: Mapping[str, list[str]] | None = None,
        drop_incomplete_rows: bool = False,
    ) -> Self:
        """Compile the program text `code`. The other arguments are those of `Model`."""
        source = Source("<string>", code.removeprefix("\ufeff"))
        translation = translate_source(source, engine, include_paths, functions)
        bound = BoundModel(translation, data, labels or {}, seed, drop_incomplete_rows)
        return cls._from_bound(_compile_model(bound))

    @classmethod
    def from_recipe(cls, recipe: Recipe) -> Self:
        """Return the model for `recipe`, such as `fit.recipe`. It is compiled on first use."""
        return cls._from_bound(BoundModel.from_recipe(recipe))

    @classmethod
    def _from_bound(cls, bound: BoundModel) -> Self:
        model = cls.__new__(cls)
        model._bound = bound
        return model

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_recipe, (self.recipe,)

    def with_data(self, data: DataInput, *, labels: Mapping[str, list[str]] | None = None) -> Self:
        """Return the same program with other `data`. Only a new size or switch compiles it again."""
        return self._from_bound(_compile_model(self._bound.rebind_data(data, labels or {})))

    @property
    def dimension(self) -> int:
        """The number of unconstrained coordinates."""
        return self._bound.dimension

    @property
    def parameter_names(self) -> list[str]:
        """A label for each unconstrained coordinate, such as "beta[2]", in Stan's order."""
        return self._bound.parameter_names

    @property
    def notices(self) -> list[str]:
        """The compiler's warnings about the program and its data."""
        return self._bound.notices

    @property
    def python_source(self) -> str:
        """The generated Python, which both engines run."""
        return self._bound.python_source

    @property
    def functions(self) -> "Functions":
        """The program's user-defined functions, as attributes. Each is a `StanFunction`."""
        return self._bound.functions

    @property
    def recipe(self) -> Recipe:
        """The program and its data as plain values."""
        return self._bound.recipe

    # The log density

    def log_density(self, x: "ArrayLike", *, jacobian: bool = True, propto: bool = True) -> float:
        """Return the log density, without computing a gradient. Raises DomainError if `x` is rejected.

        Each combination of `jacobian` and `propto` is compiled on first use.

        Args:
            x: The unconstrained parameter values.
            jacobian: Whether to add the log Jacobian determinant of the constraining transforms.
            propto: Whether to omit the constants that `~` and `_lupdf` calls drop.
        """
        return self._bound.densities.compute_value(x, jacobian, propto)

    def log_density_gradient(
        self, x: "ArrayLike", *, jacobian: bool = True, propto: bool = True
    ) -> tuple[float, np.ndarray]:
        """Return the log density at `x` and its gradient."""
        return self._bound.densities.compute_gradient(x, jacobian, propto)

    def log_density_hessian(
        self, x: "ArrayLike", *, jacobian: bool = True, propto: bool = True
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the log density at `x`, its gradient and its exact Hessian."""
        return self._bound.densities.compute_hessian(x, jacobian, propto)

    def log_density_hessian_vector_product(
        self, x: "ArrayLike", v: "ArrayLike", *, jacobian: bool = True, propto: bool = True
    ) -> tuple[float, np.ndarray]:
        """Return the log density at `x`, and the product of its Hessian with the vector `v`."""
        return self._bound.densities.compute_hessian_product(x, v, jacobian, propto)

    def profile(
        self,
        data: DataInput = None,
        *,
        fit: Fit | None = None,
        duration: float = 1.0,
        seed: int | None = None,
    ) -> "Profile":
        """Measure the time per gradient by line, and the time in each `profile` block.

        Args:
            data: Other data than the model's.
            fit: A fit at whose draws to measure. By default the points are random initial values.
            duration: About how many seconds to measure for.
            seed: The random seed of the points; by default a new one.
        """
        from stanlite.methods.profiling import profile_model

        model = self if data is None else self.with_data(data)
        return profile_model(model._bound, None if fit is None else fit.unconstrained_draws, duration, seed)

    # Constrained values

    def constrain(
        self, x: "ArrayLike", *, generated: bool = False, seed: int | None = None
    ) -> dict[str, Any]:
        """Return the parameters and transformed parameters at the unconstrained point `x`, by name.

        `generated` adds the generated quantities, which are drawn with `seed`.
        """
        return self._bound.constrain(x, generated=generated, seed=seed)

    def unconstrain(self, values: DataInput, *, fill: "ArrayLike | None" = None) -> np.ndarray:
        """Return the unconstrained point for the parameter `values`.

        An omitted parameter takes its coordinates from the point `fill`, and is an error without it.
        """
        return self._bound.unconstrain(values, fill=fill)

    # Inference. A method's module is imported when it is first called.

    @accept_keywords(SampleOptions)
    def sample(self, options: SampleOptions) -> Fit:
        """Draw from the posterior by MCMC. Problems are logged as warnings, to the logger "stanlite"."""
        return sample(self._bound, options)

    @accept_keywords(OptimizeOptions)
    def optimize(self, options: OptimizeOptions) -> Fit:
        """Find the posterior mode. Indexing the result gives a variable's value there."""
        from stanlite.methods.optimize import optimize

        return optimize(self._bound, options)

    @accept_keywords(LaplaceOptions)
    def laplace(self, options: LaplaceOptions) -> Fit:
        """Draw from the normal approximation at the unconstrained mode, integrating out any latent field."""
        from stanlite.methods.approximations import laplace

        return laplace(self._bound, options)

    @accept_keywords(VariationalOptions)
    def variational(self, options: VariationalOptions) -> Fit:
        """Draw from the normal approximation that maximizes the ELBO (ADVI)."""
        from stanlite.methods.approximations import variational

        return variational(self._bound, options)

    @accept_keywords(PathfinderOptions)
    def pathfinder(self, options: PathfinderOptions) -> Fit:
        """Draw by Pathfinder: importance resampling from normal approximations along L-BFGS paths."""
        from stanlite.methods.pathfinder import pathfinder

        return pathfinder(self._bound, options)

    def prior_predict(self, **options: Any) -> Fit:
        """Draw the parameters from their priors, and then the observed variables given those.

        `options` are those of `sample`, except `output` and `format`.
        """
        from stanlite.methods.prior_predict import prior_predict

        return prior_predict(self._bound, **options)

    def sample_many(
        self,
        datasets: Iterable[DataInput],
        *,
        executor: "Executor | None" = None,
        seed: int | None = None,
        **options: Any,
    ) -> list[Fit]:
        """Sample each of `datasets`, locally or on `executor`, and return a fit for each.

        `options` are those of `sample`, except `output` and `format`.
        The data set at index n has the seed `seed + n`, for its chains and for its transformed data.
        """
        from stanlite.methods.many import sample_many

        return sample_many(self._bound, datasets, executor=executor, seed=seed, **options)

    def calibrate(
        self,
        simulations: int = 400,
        *,
        executor: "Executor | None" = None,
        seed: int | None = None,
        **options: Any,
    ) -> "Calibration":
        """Run simulation-based calibration on `simulations` data sets drawn from the prior.

        `options` are those of `sample`, except `output` and `format`. Here the defaults are `chains=1`
        and `thin=10`.
        """
        from stanlite.methods.many import calibrate

        return calibrate(self._bound, simulations, executor=executor, seed=seed, **options)

    # Quantities derived from a fit of the same parameters

    def generate_quantities(self, fit: Fit, data: DataInput = None, *, seed: int | None = None) -> Fit:
        """Run this program's generated quantities at each draw of `fit`, with new `data` if any.

        `fit` may come from another program with the same parameters, as in `predict` and `log_likelihood`.
        """
        from stanlite.results.predictions.generate import generate_quantities

        return Fit.from_draws(generate_quantities(self._bound, fit, data, seed=seed))

    def predict(
        self, fit: Fit, data: DataInput = None, *, seed: int | None = None, allow_new_levels: bool = False
    ) -> Fit:
        """Draw each observed variable at each draw of `fit`, for the rows of new `data` if any.

        `allow_new_levels` is as in `Fit.predict`.
        """
        from stanlite.results.predictions.dispatch import predict_outcomes

        return Fit.from_draws(predict_outcomes(self._bound, fit, data, seed, allow_new_levels))

    def log_likelihood(self, fit: Fit) -> dict[str, np.ndarray]:
        """Return the log density, with its constants, of each observed element at each draw of `fit`."""
        from stanlite.results.predictions.generate import log_likelihood

        return log_likelihood(self._bound, fit)


def check(
    path: FilePath,
    data: DataInput = None,
    *,
    include_paths: Sequence[FilePath] = (),
    drop_incomplete_rows: bool = False,
) -> list[str]:
    """Type-check the program at `path`, validate `data` unless it is None, and return the notices."""
    from stanlite.analysis.lints import find_probable_mistakes

    program = check_source(read_source(path), OVERLOADS, include_paths)
    notices: list[str] = []
    if data is not None:
        translation = Translation(translate_program(program, rescales=False), "autograd", {})
        notices = read_inputs(translation, data, {}, 0, drop_incomplete_rows)[1].notices
    for node in program.integer_parameters[:1]:
        generated = translate_program(program, rescales=False)  # refuses what it cannot sum
        if data is not None:
            BoundModel(Translation(generated, "autograd", {}), data, {}, 0, drop_incomplete_rows)
        message = f"the integer parameter '{node.name}' is summed out, which is not portable to Stan"
        notices.append(f"{node.span!r}: {message}")
    return [*map(str, program.notices), *map(str, find_probable_mistakes(program)), *notices]


def translate_file(path: FilePath, *, include_paths: Sequence[FilePath] = ()) -> str:
    """Return the generated Python for the program at `path`. It needs no data."""
    module = GeneratedModule(translate_program(check_source(read_source(path), OVERLOADS, include_paths)))
    marginalization = module.program.marginalization
    return (marginalization.format_comment() if marginalization else "") + module.source


def format_file(path: FilePath, *, include_paths: Sequence[FilePath] = ()) -> str:
    """Return the program at `path` in current syntax."""
    from stanlite.frontend.formatter import format_program

    return format_program(read_source(path), OVERLOADS, include_paths)
