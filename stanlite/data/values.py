"""Numbers in nested lists or arrays, checked against their declarations."""

import math
import numbers
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from itertools import chain
from typing import Any, SupportsInt

import numpy as np

from stanlite.data.columns import to_objects
from stanlite.dsl import Array
from stanlite.dsl.conversion import from_numpy
from stanlite.errors import DataError, DomainError, EvaluationError
from stanlite.library.domains import INT_MAX
from stanlite.library.runtime.constraints import TRANSFORMS
from stanlite.library.runtime.declarations import (
    VariableSpec,
    check_constraint,
    check_sizes,
    get_memory_order,
    is_complex,
)
from stanlite.library.runtime.values import INT_MIN, Complex, with_name

_NON_FINITE_VALUES = {"nan": math.nan} | {
    sign + word: float(sign + "inf") for sign in ("", "+", "-") for word in ("inf", "infinity")
}
_SEQUENCES = (list, tuple, range)
_BUILTIN_TYPES = (*_SEQUENCES, float, int, str)
_MAX_RANK = 32
_MAX_SHOWN = 10


class ElementError(DataError):
    """One element of a variable is invalid. `index` counts from 0, and is empty for a scalar."""

    index: tuple[int, ...] = ()


def _make_element_error(message: str, index: Iterable[SupportsInt], hint: str | None = None) -> ElementError:
    error = ElementError(message, hint=hint)
    error.index = tuple(map(int, index))
    return error


def get_shape(value: Any) -> tuple[int, ...]:
    """Return the shape of an array, or of nested lists according to their first elements."""
    shape: tuple[int, ...] = ()
    while isinstance(value, _SEQUENCES) and len(shape) < _MAX_RANK:
        shape, value = (*shape, len(value)), value[0] if value else None
    return shape + tuple(getattr(value, "shape", ()))


def is_given(values: Mapping[str, Any], spec: VariableSpec) -> bool:
    return spec.name in values or any(is_given(values, member) for member in spec.members)


def read_variable(values: Mapping[str, Any], spec: VariableSpec) -> Any:
    """Return the variable `spec` from `values` in its runtime type, after checking its declaration."""
    try:
        check_sizes(spec)
        value = with_name(from_numpy(_find_value(values, spec)), spec.name)
        _check_constraints(value, spec)
    except EvaluationError as error:
        raise DataError(error.message) from None
    return value


def make_placeholder(spec: VariableSpec) -> Any:
    """Return a value of the declared shape, within any bounds."""
    values = np.clip(np.ones(check_sizes(spec).shape), *_get_bounds(spec))
    return with_name(from_numpy(_copy_to_storage(np.asarray(values), spec)), spec.name)


def _check_constraints(value: Any, spec: VariableSpec) -> None:
    """Like `check_constraint`, but name the invalid vector or matrix of an array."""
    for part, member in zip(value, spec.members) if spec.members else ():
        _check_constraints(part, member)
    try:
        check_constraint(value, spec._replace(members=()))
    except DomainError as error:
        if transform := TRANSFORMS.get(spec.keyword):
            index: tuple[int, ...] = ()
            for size in spec.shape[: -transform.axes]:
                index += (
                    bisect_left(range(size), True, key=partial(_is_prefix_invalid, value[index], spec)),
                )
            try:
                transform.check(_format_element(spec.name, index), value[index])
            except DomainError as element_error:
                raise _make_element_error(element_error.message, index) from None
        elif isinstance(value, Array):
            values, (lower, upper) = value.to_numpy(), _get_bounds(spec)
            is_invalid, order = ~((values >= lower) & (values <= upper)), get_memory_order(spec)
            first_index = np.argwhere(is_invalid.transpose(order))[0][np.argsort(order)]
            message = error.message + _list_invalid_elements(is_invalid, spec.name)
            raise _make_element_error(message, first_index) from None
        raise


def _get_bounds(spec: VariableSpec) -> list[Any]:
    bounds = ((spec.lower, -math.inf), (spec.upper, math.inf))
    return [x.to_numpy() if isinstance(x, Array) else default if x is None else x for x, default in bounds]


def _list_invalid_elements(is_invalid: np.ndarray, name: str) -> str:
    """Return the suffix of an error message that lists all the invalid elements."""
    indexes = np.argwhere(is_invalid)
    shown = [_format_element(name, index) for index in indexes[:_MAX_SHOWN].tolist()]
    more = len(indexes) - _MAX_SHOWN
    suffix = f" and {more} more" if more > 0 else ""
    return f"; the invalid elements are {', '.join(shown)}{suffix}" if len(indexes) > 1 else ""


def _is_prefix_invalid(array: Array, spec: VariableSpec, last: int) -> bool:
    try:
        check_constraint(array[: last + 1], spec)
    except DomainError:
        return True
    return False


def _find_value(values: Mapping[str, Any], spec: VariableSpec) -> Any:
    """A tuple is given as one value, or as one array for each member under a name such as "pair.1"."""
    if spec.name in values:
        return _convert_value(values[spec.name], spec)
    if spec.members and is_given(values, spec):
        return tuple(_find_value(values, member) for member in spec.members)
    if 0 in spec.shape:  # as in Stan, an empty container may be omitted
        return _convert_value([], spec)
    similar = [key for key in values if str(key).lower() == spec.name.lower()]
    hint = f"names are case-sensitive, and '{similar[0]}' is given" if similar else "add it to the data"
    raise DataError(f"no value is given for '{spec.name}'", hint=hint)


def _convert_value(value: Any, spec: VariableSpec) -> Any:
    if spec.members:
        return tuple(
            _convert_value(_select_member(value, spec, position, ()), member)
            for position, member in enumerate(spec.members)
        )
    if not is_complex(spec):
        return _copy_to_storage(_convert_numbers(value, spec, spec.shape), spec)
    pairs = _convert_numbers(_split_complex(value), spec, (*spec.shape, 2))
    return Complex(_copy_to_storage(pairs[..., 0], spec), _copy_to_storage(pairs[..., 1], spec))


def _copy_to_storage(values: np.ndarray, spec: VariableSpec) -> Any:
    """Make the only copy, in storage order, so that the caller's later changes do not affect the model."""
    order, dtype = get_memory_order(spec), np.int64 if spec.keyword == "int" else np.float64
    copied = np.array(values.transpose(order), dtype, order="C").transpose(*np.argsort(order))
    return copied if spec.shape else copied.item()


def _format_element(name: str, index: Sequence[Any]) -> str:
    return f"'{name}[{', '.join(str(i + 1) for i in index)}]'" if len(index) else f"'{name}'"


def _select_member(value: Any, spec: VariableSpec, position: int, index: tuple[int, ...]) -> Any:
    """Select a member of each tuple in nested lists: of a Python tuple, or of {"1": ..., "2": ...}."""
    if len(index) < len(spec.shape):
        size = spec.shape[len(index)]
        value = value.tolist() if isinstance(value, np.ndarray) else value
        if not isinstance(value, _SEQUENCES) or (len(value) != size and (value or 0 not in spec.shape)):
            element = _format_element(spec.name, index)
            raise DataError(f"{element} must be a list of {size}, but is {_describe_value(value)}")
        return [_select_member(item, spec, position, (*index, i)) for i, item in enumerate(value)]
    keys = [str(number + 1) for number in range(len(spec.members))]
    if isinstance(value, Mapping) and set(value) == set(keys):
        return value[keys[position]]
    if isinstance(value, tuple) and len(value) == len(keys):
        return value[position]
    form = "{" + ", ".join(f'"{key}": ...' for key in keys) + "}"
    raise DataError(
        f"{_format_element(spec.name, index)} must be a tuple, {form}, but is {_describe_value(value)}"
    )


def _split_complex(value: Any) -> Any:
    """Convert Python and NumPy complex numbers to their JSON form: [real, imaginary]."""
    if isinstance(value, _SEQUENCES):
        return [_split_complex(item) for item in value]
    if isinstance(value, complex | np.ndarray | np.generic) and np.iscomplexobj(value):
        return np.stack([np.asarray(value).real, np.asarray(value).imag], axis=-1)
    return value


def _describe_value(value: Any) -> str:
    if isinstance(value, _SEQUENCES):
        return f"a list of {len(value)}"
    return "null" if value is None else "an object" if isinstance(value, Mapping) else f"{value!r:.40}"


def _convert_numbers(value: Any, spec: VariableSpec, shape: tuple[int, ...]) -> np.ndarray:
    """Return an array of `shape` whose numbers fit the declared type."""
    values = _to_real_array(value, spec.name)
    is_empty = values.size == 0 and 0 in shape
    is_single = values.ndim == 0 and math.prod(shape) == 1  # R writes a container of one element so
    if values.shape != shape and not is_empty and not is_single:
        expected, actual = (
            f"size {' x '.join(map(str, sizes))}" if sizes else "a single number"
            for sizes in (shape, values.shape)
        )
        hint = "a matrix is a list of rows, so transpose it" if values.shape == shape[::-1] else None
        hint = "a complex number is [real, imaginary]" if is_complex(spec) else hint
        raise DataError(f"'{spec.name}' is declared with {expected}, but is given {actual}", hint=hint)
    values = values.reshape(shape)
    if spec.keyword != "int":
        return values
    for is_invalid, rule in (
        (values != (np.trunc(values) if values.dtype.kind == "f" else values), "must be an integer"),
        ((values < INT_MIN) | (values > INT_MAX), f"an int must be between {INT_MIN} and {INT_MAX}"),
    ):
        if is_invalid.any():
            index = np.unravel_index(is_invalid.argmax(), shape)
            message = f"{_format_element(spec.name, index)} is {float(values[index]):.17g}, but {rule}"
            raise _make_element_error(
                message + _list_invalid_elements(is_invalid, spec.name),
                index,
                hint="correct the value, or declare the variable real",
            )
    return values


def _to_real_array(value: Any, name: str) -> np.ndarray:
    """Convert nested sequences to an array of numbers. Booleans are 1 and 0, as in CmdStanPy."""
    if isinstance(value, np.ndarray) and value.dtype.names:
        value = to_objects(value)
    if (mask := np.asarray(getattr(value, "_mask", False))).any():
        index = np.unravel_index(mask.argmax(), mask.shape)
        raise _make_element_error(f"{_format_element(name, index)} is masked, but must be a number", index)
    try:
        values = np.asarray(value)
        if values.dtype.kind in "mM":
            raise DataError(f"'{name}' has dates or times, but must have numbers", hint="choose a unit")
        if values.dtype.kind in "biuf" and not _may_hide_nulls(value, values):
            return values.astype(np.float64) if values.dtype in (bool, np.float16, np.float32) else values
    except ValueError:
        pass  # ragged, which the element-wise conversion reports
    shape, items = flatten_lists(value, name)
    reals = [item if type(item) is float else _to_float(item) for item in items]
    if None in reals:
        position = reals.index(None)
        element = _format_element(name, np.unravel_index(position, shape))
        message = f"{element} is {_describe_value(items[position])}, but must be a number"
        raise _make_element_error(message, np.unravel_index(position, shape))
    return np.array(reals).reshape(shape)


def _may_hide_nulls(value: Any, values: np.ndarray) -> bool:
    """NumPy converts a series' nulls to NaN, and ignores the masks of arrays inside lists."""
    has_nan = values.dtype.kind == "f" and np.isnan(values).any()
    items = [value]
    for depth in range(values.ndim + 1 if has_nan else values.ndim):
        items = list(chain.from_iterable(x for x in items if isinstance(x, _SEQUENCES))) if depth else items
        for item_type in set(map(type, items)):
            is_plain = item_type is np.ndarray or issubclass(item_type, (*_SEQUENCES, numbers.Number))
            if not is_plain and (has_nan or (depth and hasattr(item_type, "mask"))):
                return True
    return False


def flatten_lists(value: Any, name: str) -> tuple[tuple[int, ...], list[Any]]:
    """Return the shape of nested sequences, and their elements in row-major order."""
    shape: tuple[int, ...] = ()
    items = [value]
    while items:
        items = [item if isinstance(item, _BUILTIN_TYPES) else to_objects(item) for item in items]
        if not isinstance(items[0], _SEQUENCES):
            break
        for position, item in enumerate(items):
            if not isinstance(item, _SEQUENCES) or len(item) != len(items[0]):
                first, current = (
                    _format_element(name, np.unravel_index(sizes, shape)) for sizes in (0, position)
                )
                expected, actual = _describe_value(items[0]), _describe_value(item)
                raise DataError(f"'{name}' is ragged: {first} is {expected}, but {current} is {actual}")
        if len(shape) == _MAX_RANK:
            raise DataError(f"'{name}' has more than {_MAX_RANK} levels of lists")
        shape, items = (*shape, len(items[0])), list(chain.from_iterable(items))
    return shape, items


def _to_float(item: Any) -> float | None:
    if isinstance(item, str):
        return _NON_FINITE_VALUES.get(item.lower())
    if not isinstance(item, numbers.Real):
        return None
    try:
        return float(item)
    except OverflowError:
        return -math.inf if item < 0 else math.inf
