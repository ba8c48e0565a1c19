"""The names that generated code uses, and the allocation of Python names that avoid them."""

import keyword
from collections.abc import Iterable, Sequence
from enum import Enum
from itertools import chain

from stanlite.frontend.function_kinds import FunctionKind
from stanlite.frontend.signatures import FunctionSignature
from stanlite.library import runtime


class EntryPoint(Enum):
    """A function of every generated module: its name, and those of its parameters whose names are fixed."""

    READ_DATA = "read_data", ("read_variable",)
    TRANSFORMED_DATA = "transformed_data", ("data", "rng")
    GET_VARIABLE_SPECS = "get_variable_specs", ("data",)
    PARAMETERS = "parameters", ("unconstrained", "data", "read_variable")
    TRANSFORMED_PARAMETERS = "transformed_parameters", ("target", "jacobian", "data")
    LOG_DENSITY = "log_density", ("unconstrained", "target", "data", "jacobian")
    GENERATED_QUANTITIES = "generated_quantities", ("rng", "data")
    COMPUTE_OUTPUTS = "compute_outputs", ("data", "rng", "read_variable")
    RESCALED_LOG_DENSITY = "rescaled_log_density", ("unconstrained", "target", "data")

    def __init__(self, function_name: str, parameter_names: tuple[str, ...]) -> None:
        self.function_name = function_name
        self.parameter_names = parameter_names


# What a function of each kind receives before its Stan arguments.
HIDDEN_PARAMETERS = {
    FunctionKind.RNG: ("rng",),
    FunctionKind.LP: ("target",),
    FunctionKind.JACOBIAN: ("target", "jacobian"),
}
IMPORTS = {
    "stanlite.library.runtime": runtime.__all__,
    "stanlite.dsl": [
        "NAN",
        "INF",
        "Result",
        "full",
        "integer",
        "mark_switches",
        "outlinable",
        "real",
        "specialize_size",
    ],
}
LIBRARY_MODULE = "stan"
_GLOBALS = "DATA", "TRANSFORMED_DATA", "SWITCHES", "EXTERNAL"
DATA_NAMES, TRANSFORMED_DATA_NAMES, SWITCH_INDEXES, EXTERNAL_FUNCTIONS = _GLOBALS
VARIES, VARIADIC_ARGUMENTS = "varies", "args"
# The names that a program's own variables and functions must not shadow.
RESERVED = frozenset(
    chain(
        keyword.kwlist,
        (builtin.__name__ for builtin in (range, float, int)),
        (LIBRARY_MODULE, VARIES, VARIADIC_ARGUMENTS, *_GLOBALS),
        *IMPORTS.values(),
        *HIDDEN_PARAMETERS.values(),
        *((entry.function_name, *entry.parameter_names) for entry in EntryPoint),
    )
)


class NameAllocator:
    """Maps Stan names to Python names: the same name where possible, and otherwise an unused one."""

    def __init__(self, variables: Iterable[str], headers: Sequence[FunctionSignature]) -> None:
        variables = sorted(set(variables))
        self._used = {*RESERVED, *variables}
        self.variables = {name: self.allocate_name(name) if name in RESERVED else name for name in variables}
        self.functions = {header: self.allocate_name(header.name) for header in headers}

    def allocate_name(self, stem: str) -> str:
        """Return a name that starts with `stem` and that nothing else in the module has."""
        name, number = f"{stem}_" if stem in RESERVED else stem, 1
        while name in self._used:
            number += 1
            name = f"{stem}_{number}"
        self._used.add(name)
        return name
