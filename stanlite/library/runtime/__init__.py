"""The functions that generated code calls, other than Stan's own."""

from stanlite.library.runtime.declarations import (
    VariableSpec,
    check_constraint,
    check_sizes,
    create_parameter_reader,
    declare_variable,
)
from stanlite.library.runtime.indexing import get_extent, get_indexed, set_indexed
from stanlite.library.runtime.reparameterization import split_by_parameter, transform_effect
from stanlite.library.runtime.statements import (
    PrintableTuples,
    call_external,
    compute_truncation_term,
    dispatch_density,
    fatal_error,
    print_line,
    reject,
    store_row,
    sum_elements,
)
from stanlite.library.runtime.values import (
    INT_MIN,
    Complex,
    assign_value,
    copy_value,
    promote_value,
    stack_rows,
    stack_values,
    with_names,
)

__all__ = [
    "INT_MIN",
    "Complex",
    "PrintableTuples",
    "VariableSpec",
    "assign_value",
    "call_external",
    "check_constraint",
    "check_sizes",
    "compute_truncation_term",
    "copy_value",
    "create_parameter_reader",
    "declare_variable",
    "dispatch_density",
    "fatal_error",
    "get_extent",
    "get_indexed",
    "print_line",
    "promote_value",
    "reject",
    "set_indexed",
    "split_by_parameter",
    "stack_rows",
    "stack_values",
    "store_row",
    "sum_elements",
    "transform_effect",
    "with_names",
]
