"""Solution of complex linear systems."""

from stanlite.library.complex_numbers.generic import get_item
from stanlite.library.complex_numbers.operators import complex_transpose
from stanlite.library.containers.shapes import append_col, append_row, as_column
from stanlite.library.linalg.decompositions import check_linear_system, solve_linear_system
from stanlite.library.registry import register_function
from stanlite.library.runtime.values import Complex, map_leaves


def solve_complex(a: Complex, b: Complex) -> Complex:
    """Solve `a` x = `b` for complex matrices, as one real system of twice the size."""
    stacked_parts = solve_linear_system(
        append_row(append_col(a.re, -a.im), append_col(a.im, a.re)), append_row(b.re, b.im)
    )
    return Complex(stacked_parts[: len(a.re)], stacked_parts[len(a.re) :])


@register_function("T: complex_row_vector|complex_matrix, complex_matrix -> T", "mdivide_right")
def complex_mdivide_right(b: Complex, a: Complex) -> Complex:
    columns = map_leaves(as_column, b) if b.re.ndim == 1 else complex_transpose(b)
    check_linear_system("mdivide_right", a.re, columns.re)
    x = complex_transpose(solve_complex(complex_transpose(a), columns))
    return get_item(x, 0) if b.re.ndim == 1 else x
