"""Operations on real or complex matrices that the decompositions share."""

import sys
from typing import Any

from stanlite.dsl import Array, real, sqrt, stop_gradient, tabulate
from stanlite.library.complex_numbers.generic import conj, get_item, norm, promote_like, scale_value
from stanlite.library.containers.reductions import max_
from stanlite.library.containers.shapes import extract_lower_triangle
from stanlite.library.registry import Int, Real
from stanlite.library.runtime.values import assign_value, get_first_leaf, map_leaves
from stanlite.library.special.elementary import abs_

MIN_SQUARED_NORM = sys.float_info.min  # a subnormal one has too few digits to normalise a vector


def get_column(a: Any, j: Int, start: Int = None) -> Any:
    """Return a view of column `j` of `a`, from row `start` if that is not None."""
    return map_leaves(lambda x: x[:, j] if start is None else x[start:, j], a)


def select_columns(a: Any, indices: Array) -> Any:
    return map_leaves(lambda x: tabulate(lambda i, j: x[i, indices[j]], (len(x), len(indices))), a)


def make_identity_like(a: Any, row_count: Int, column_count: Int) -> Any:
    """Return a rectangular identity matrix, which is complex if `a` is."""
    return promote_like(a, tabulate(lambda i, j: real(i == j), (row_count, column_count)))


def extract_upper_triangle(a: Any) -> Any:
    return map_leaves(lambda x: extract_lower_triangle(x.T).T, a)


def get_components(a: Any) -> tuple[Array, ...]:
    """Return the real and imaginary parts of a complex `a`, or a real `a` alone, as a tuple."""
    return tuple(a) if isinstance(a, tuple) else (a,)


def compute_scale(a: Any) -> Real:
    """Return the largest absolute component of `a`, or 1 if that is 0, as a constant.

    Dividing `a` by it keeps squares from overflowing or underflowing.
    """
    largest = stop_gradient(max([max_(abs_(x)) for x in get_components(a)]))
    return largest if largest > 0.0 else real(1)


def compute_phase(z: Any) -> Any:
    """Return z / |z|, or 1 if `z` is 0."""
    z = scale_value(z, 2.0**600 if norm(z) < MIN_SQUARED_NORM else 1.0)
    modulus = sqrt(norm(z))
    return scale_value(z, 1.0 / modulus) if modulus > 0.0 else promote_like(z, real(1))


def rotate_vectors(x: Any, y: Any, cosine: Any, sine: Any) -> None:
    """Overwrite `x` and `y` with c̄·x + s̄·y and c·y - s·x, where c is `cosine` and s is `sine`.

    The vectors must not be empty.
    """

    def rotate_pair(k: Int) -> tuple[Any, Any]:
        first, second = get_item(x, k), get_item(y, k)
        return conj(cosine) * first + conj(sine) * second, cosine * second - sine * first

    assign_value((x, y), tabulate(rotate_pair, get_first_leaf(x).shape))


def compute_leading_phase(x: Any) -> Any:
    """Return the phase of the first element of the unit vector `x` whose modulus is at least 1e-8."""
    index = 0
    while index < len(get_first_leaf(x)) - 1 and norm(get_item(x, index)) < 1e-16:
        index += 1
    return compute_phase(get_item(x, index))
