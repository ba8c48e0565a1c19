"""The registry of Stan's functions, and the decorators that register ordinary and elementwise functions."""

import copyreg
from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from stanlite.dsl import map_elementwise, real
from stanlite.frontend.signatures import Overload
from stanlite.library.domains import Domain, check_domain_or_nan
from stanlite.library.lazy_tables import LazyOverloads, LazyTable

# Each engine has its own scalar classes, so these aliases are documentation only.
Real: TypeAlias = Any
Int: TypeAlias = Any
Rng: TypeAlias = Any
Kernel: TypeAlias = Callable[..., Any]
Function = TypeVar("Function", bound=Kernel)

FUNCTIONS: LazyTable[Kernel] = LazyTable()
OVERLOADS = LazyOverloads(FUNCTIONS)
INTERNAL_OVERLOADS = LazyOverloads(FUNCTIONS)  # visible to derived programs only
DECOMPOSITION_PARTS: dict[Kernel, tuple[Kernel, int]] = {}
"""Maps a function such as `qr_Q` to the full decomposition (`qr`) and its index in the result tuple."""

# Fragments of signature patterns.
UNARY = "each real -> each real"
BINARY = "each real, each real -> each real"
VECTOR = "vector|row_vector"
LINEAR = "vector|row_vector|matrix"
SEQUENCE = "vector|row_vector|array[] real"
ANYTHING = "array[*] int|array[*] real|array[*] vector|array[*] row_vector|array[*] matrix"


def register_overload(
    name: str,
    pattern: str,
    function: Kernel,
    attribute: str | None = None,
    table: LazyOverloads = OVERLOADS,
) -> None:
    """Register `function` as an overload of the Stan function `name`, with the signatures in `pattern`.

    Generated code calls it as `stanlite.library.<attribute>`. `attribute` defaults to `name` and must be
    unique. `table` is `INTERNAL_OVERLOADS` for a function that only derived programs may call.
    """
    function.__name__ = attribute or name
    FUNCTIONS.register_value(function.__name__, function)
    table.register_pattern(name, pattern, function.__name__)


def _restore_overload(name: str, pattern: str, attribute: str) -> Overload:
    return Overload(name, pattern, FUNCTIONS[attribute])


# Most library functions are closures, so a checked syntax tree pickles them by name.
copyreg.pickle(Overload, lambda overload: (_restore_overload, (*overload[:2], overload.function.__name__)))


def get_parameter_names(kernel: Kernel) -> tuple[str, ...]:
    code = getattr(kernel, "__wrapped__", kernel).__code__
    return code.co_varnames[: code.co_argcount]


def register_function(pattern: str, name: str | None = None) -> Callable[[Function], Function]:
    """Return a decorator that registers a function with the signatures in `pattern`.

    The Stan name is `name`, by default the function's Python name without a trailing underscore.
    """

    def register_decorated(function: Function) -> Function:
        attribute = function.__name__.removesuffix("_")
        register_overload(name or attribute, pattern, function, attribute)
        return function

    return register_decorated


def register_elementwise(
    pattern: str, name: str | None = None, **domains: Domain
) -> Callable[[Function], Function]:
    """Return a decorator that registers a scalar kernel as an elementwise function, and returns the kernel.

    `pattern` is a single signature. Arguments of type `int` reach the kernel as integers, and all others as
    reals. `domains` maps kernel parameter names to domains: the argument must be in its domain or be NaN.
    """

    def register_kernel(kernel: Function) -> Function:
        attribute = getattr(kernel, "__name__", name or "").removesuffix("_")
        integer_flags = [
            parameter_type.endswith("int") for parameter_type in pattern.partition(" ->")[0].split(", ")
        ]
        checks = [
            (f"{name or attribute}: {x}", get_parameter_names(kernel).index(x), domains[x]) for x in domains
        ]

        def evaluate_element(*args: Any) -> Any:
            for label, index, domain in checks:
                check_domain_or_nan(label, domain, args[index])
            return kernel(*[x if is_integer else real(x) for x, is_integer in zip(args, integer_flags)])

        def apply_elementwise(*args: Any) -> Any:
            return map_elementwise(evaluate_element, *args)

        register_overload(name or attribute, pattern, apply_elementwise, attribute)
        return kernel

    return register_kernel


def register_decomposition(name: str, argument_type: str, decompose: Kernel, parts: dict[str, str]) -> None:
    """Register `decompose`, which returns a tuple, as `name`, and a function for each member of that tuple.

    `parts` maps the Stan names of those functions to their result types, in tuple order.
    """
    suffix = "_of_complex" if "complex" in argument_type else ""

    def make_part_getter(index: int) -> Kernel:
        return lambda a: decompose(a)[index]

    register_overload(
        name, f"{argument_type} -> tuple({', '.join(parts.values())})", lambda a: decompose(a), name + suffix
    )
    for index, (part_name, result_type) in enumerate(parts.items()):
        register_overload(
            part_name, f"{argument_type} -> {result_type}", make_part_getter(index), part_name + suffix
        )
        DECOMPOSITION_PARTS[FUNCTIONS[part_name + suffix]] = FUNCTIONS[name + suffix], index
