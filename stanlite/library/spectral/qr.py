"""The QR decomposition of a real or complex matrix."""

import sys
from typing import Any

from stanlite.dsl import empty, sqrt, tabulate
from stanlite.library.complex_numbers.generic import (
    compute_inner_product,
    conj,
    get_item,
    get_real_part,
    norm,
    scale_value,
    set_item,
)
from stanlite.library.registry import Int, register_decomposition
from stanlite.library.runtime.values import assign_value, get_first_leaf, map_leaves
from stanlite.library.spectral.matrices import (
    compute_phase,
    compute_scale,
    extract_upper_triangle,
    get_column,
    make_identity_like,
)


def _apply_householder(a: Any, reflector: Any, k: Int) -> None:
    """Multiply `a[k:, k:]` in place by I - v vᴴ, where v is `reflector`, of squared norm 2 or 0."""
    for j in range(k, get_first_leaf(a).shape[1]):
        x = get_column(a, j, k)
        assign_value(x, x - compute_inner_product(reflector, x) * reflector)


def qr(a: Any, thin: bool) -> tuple[Any, Any]:
    """Return the QR decomposition of `a`, by Householder reflections. The diagonal of R is nonnegative."""
    row_count, column_count = get_first_leaf(a).shape
    step_count = min(row_count, column_count)
    work = map_leaves(lambda x: tabulate(lambda i, j: x[i, j], x.shape), a)
    reflectors, signs = (
        map_leaves(lambda _: empty((row_count, step_count)), a),
        map_leaves(lambda _: empty((step_count,)), a),
    )
    for k in range(step_count):
        reflector, column = get_column(reflectors, k, k), get_column(work, k, k)
        scale = max(compute_scale(column), sys.float_info.min)  # so that its reciprocal is finite
        assign_value(reflector, scale_value(column, 1.0 / scale))
        pivot = get_item(reflector, 0)
        squared_norm = get_real_part(compute_inner_product(reflector, reflector))
        length = sqrt(squared_norm) if squared_norm > 0.0 else squared_norm
        set_item(reflector, 0, pivot + scale_value(compute_phase(pivot), length))
        set_item(signs, k, -compute_phase(pivot))
        assign_value(
            reflector,
            scale_value(
                reflector,
                1.0 / sqrt(squared_norm + length * sqrt(norm(pivot))) if squared_norm > 0.0 else 0.0,
            ),
        )
        _apply_householder(work, reflector, k)
    q_column_count = step_count if thin else row_count
    q, r = (
        make_identity_like(a, row_count, q_column_count),
        extract_upper_triangle(map_leaves(lambda x: x[:q_column_count], work)),
    )
    for k in range(step_count - 1, -1, -1):
        assign_value(get_column(q, k), get_item(signs, k) * get_column(q, k))
        assign_value(get_item(r, k), conj(get_item(signs, k)) * get_item(r, k))
        _apply_householder(q, get_column(reflectors, k, k), k)
    return q, r


register_decomposition("qr", "matrix", lambda a: qr(a, False), {"qr_Q": "matrix", "qr_R": "matrix"})
register_decomposition(
    "qr_thin", "matrix", lambda a: qr(a, True), {"qr_thin_Q": "matrix", "qr_thin_R": "matrix"}
)
