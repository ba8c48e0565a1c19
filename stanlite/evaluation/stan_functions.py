"""Calls a program's user-defined functions from Python."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from stanlite.backends.engine import Engine
from stanlite.codegen.module import GeneratedModule
from stanlite.codegen.names import HIDDEN_PARAMETERS
from stanlite.data import values as data_values
from stanlite.density.interface import evaluate_density
from stanlite.dsl import Array, Constant, full, sum_elementwise
from stanlite.dsl.arrays import get_array_order
from stanlite.dsl.conversion import to_numpy
from stanlite.errors import DataError, StanliteError
from stanlite.frontend.signatures import FunctionSignature
from stanlite.frontend.types import Type
from stanlite.library.runtime.declarations import VariableSpec
from stanlite.library.runtime.values import Complex
from stanlite.library.solvers.arguments import mark_varying, unpack_arguments
from stanlite.utils.seeds import resolve_seed


def _infer_spec(name: str, type: Type, value: Any) -> VariableSpec:
    """Return a declaration of `type` with the shape of `value`, or raise DataError if the ranks differ."""
    shape = data_values.get_shape(value)[: type.depth if type.members else type.rank]
    if len(shape) < (type.depth if type.members else type.rank) and 0 not in shape:
        raise DataError(f"'{name}' must be {type}")
    shape += (0,) * ((type.depth if type.members else type.rank) - len(shape))
    if not type.members:
        return VariableSpec(name, type.kind, shape)
    if type.depth or not isinstance(value, tuple) or len(value) != len(type.members):
        raise DataError(f"'{name}' must be a Python tuple like {type}; arrays of tuples cannot be passed")
    members = [
        _infer_spec(f"{name}.{number}", *pair) for number, pair in enumerate(zip(type.members, value), 1)
    ]
    return VariableSpec(name, "tuple", members=tuple(members))


def _convert_result(value: Any) -> Any:
    if isinstance(value, Complex):
        return value.re + 1j * value.im
    return tuple(map(_convert_result, value)) if isinstance(value, tuple) else value


def _call_function(function: Callable[..., Any], hidden: Sequence[str], rng: Any, *args: Any) -> Any:
    """Call `function` with its `hidden` arguments. Any increment of the target is discarded."""
    hidden_values = [rng if name == "rng" else full((), 0.0) if name == "target" else True for name in hidden]
    return function(*hidden_values, *args)


def _add_weighted_result(
    x: Array,
    target: Array,
    function: Callable[..., Any],
    hidden: Sequence[str],
    varies: Any,
    weights: Any,
    *args: Any,
) -> None:
    """Add the sum of `weights` times the result to `target`. `x` holds the varying arguments."""
    target += sum_elementwise(
        lambda a, b: a * b,
        _call_function(function, hidden, None, *unpack_arguments(x, args, mark_varying(args, varies))),
        weights,
    )


class StanFunction:
    """A function of the Stan program, called as `model.functions.name(*args, seed=None)`.

    It accepts numbers, lists and NumPy arrays, and calls the first overload that matches them. `seed` is
    for a function that draws random numbers.
    """

    def __init__(self, name: str, overloads: Sequence[tuple[FunctionSignature, Any]], engine: Engine) -> None:
        self.name, self._engine, self._hidden = name, engine, HIDDEN_PARAMETERS.get(overloads[0][0].kind, ())
        self._overloads = sorted(
            overloads, key=lambda overload: -sum(p.type.is_discrete for p in overload[0].parameters)
        )
        self.__doc__ = "\n".join(
            f"{name}({signature.pattern.replace(' ->', ') ->')}" for signature, _ in overloads
        )

    def __repr__(self) -> str:
        return f"<Stan function {self.__doc__}>"

    def _resolve_overload(self, args: Sequence[Any]) -> tuple[FunctionSignature, Any, list[Any]]:
        failure = DataError(f"{self.name} does not take {len(args)} arguments", hint=self.__doc__)
        for signature, function in self._overloads:
            pairs = list(zip(signature.parameters, args))
            if len(signature.parameters) != len(args) or (
                len(self._overloads) > 1
                and any(
                    p.type.is_discrete and np.asarray(x).dtype.kind == "f"
                    for p, x in pairs
                    if not p.type.members
                )
            ):
                continue
            try:
                return (
                    signature,
                    function,
                    [
                        to_numpy(data_values.read_variable({p.name: x}, _infer_spec(p.name, p.type, x)))
                        for p, x in pairs
                    ],
                )
            except DataError as error:
                failure = DataError(f"{self.name}: {error.message}", hint=self.__doc__)
        raise failure

    def __call__(self, *args: Any, seed: int | None = None) -> Any:
        """`seed` is for a function that draws random numbers."""
        _, function, values = self._resolve_overload(args)
        arguments = Constant(function), Constant(self._hidden), np.random.PCG64(resolve_seed(seed)), *values
        return _convert_result(self._engine.compile_function(_call_function, *arguments)(*arguments))

    def gradient(self, *args: Any) -> tuple[np.ndarray | None, ...]:
        """Return the Jacobian for each real argument, with the result's axes first, and None for others."""
        signature, function, values = self._resolve_overload(args)
        if "rng" in self._hidden or signature.result.scalar != "real":
            raise StanliteError(f"{self.name} has no gradient: its result is random, or is not real")
        varies = tuple(p.type.scalar == "real" and not p.data for p in signature.parameters)
        real_arguments = [np.asarray(value) for value, is_varying in zip(values, varies) if is_varying]
        x, shape = (
            np.concatenate([[], *[value.ravel("K") for value in real_arguments]]),
            np.shape(self(*args)),
        )
        rows = np.empty((*shape, len(x)))
        for index in np.ndindex(shape):
            weights = np.zeros(shape)
            weights[index] = 1.0
            fixed = (
                Constant(function),
                Constant(self._hidden),
                Constant(varies),
                weights if shape else 1.0,
                *values,
            )
            rows[index] = evaluate_density(
                self._engine.compile_density(_add_weighted_result, len(x), *fixed).create_evaluator(), x
            )[1]
        flat_indexes = _iterate_flat_indexes(real_arguments)
        return tuple(rows[..., next(flat_indexes)] if is_varying else None for is_varying in varies)


def _iterate_flat_indexes(arrays: Sequence[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield the index of each element in the concatenation of `arrays`, each flattened in memory order."""
    start = 0
    for array in arrays:
        order = get_array_order(array)
        yield start + np.arange(array.size).reshape(array.transpose(order).shape).transpose(
            *np.argsort(order)
        )
        start += array.size


class Functions:
    """A program's user-defined functions, as attributes."""

    def __init__(self, script: GeneratedModule, engine: Engine) -> None:
        for name in dict.fromkeys(signature.name for signature in script.user_functions):
            overloads = [
                (signature, function)
                for signature, function in script.user_functions.items()
                if signature.name == name
            ]
            vars(self)[name] = StanFunction(name, overloads, engine)

    def __getattr__(self, name: str) -> StanFunction:
        raise AttributeError(
            f"the program has no function '{name}'; it has {', '.join(vars(self)) or 'none'}"
        )
