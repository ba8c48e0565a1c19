"""Powers and the exponential of a matrix."""

from stanlite.dsl import INF, Array, ceil, copy, integer, log, power, real, stop_gradient, tabulate
from stanlite.library.containers.reductions import max_, norm1
from stanlite.library.containers.shapes import identity
from stanlite.library.domains import COUNT, FINITE, check_domain, check_square
from stanlite.library.linalg.decompositions import check_linear_system, solve_linear_system
from stanlite.library.linalg.products import matmul
from stanlite.library.registry import Int, Real, register_function
from stanlite.library.special.elementary import LOG_TWO

# The Padé approximant of degree 7 has machine precision up to this 1-norm (Higham 2005, table 2.3).
_PADE = (17297280.0, 8648640.0, 1995840.0, 277200.0, 25200.0, 1512.0, 56.0, 1.0)
_MAX_PADE_NORM = 0.95


@register_function("matrix, int -> matrix")
def matrix_power(a: Array, exponent: Int) -> Array:
    check_square("matrix_power: A", a)
    check_domain("matrix_power: A", FINITE, a)
    check_domain("matrix_power: the exponent", COUNT, exponent)
    result, squared = identity(len(a)), copy(a)
    while exponent > 0:
        if exponent & 1 == 1:
            result[...] = matmul(result, squared)
        exponent = exponent >> 1
        if exponent > 0:
            squared[...] = matmul(squared, squared)
    return result


@register_function("matrix -> matrix")
def matrix_exp(a: Array) -> Array:
    """Use scaling and squaring with a Padé approximant."""
    check_square("matrix_exp: A", a)
    norm = stop_gradient(max_(tabulate(lambda j: norm1(a[:, j]), (len(a),))))
    squaring_count = integer(ceil(log(norm / _MAX_PADE_NORM) / LOG_TWO)) if _MAX_PADE_NORM < norm < INF else 0
    scaled = a * power(0.5, real(squaring_count))
    second = matmul(scaled, scaled)
    fourth = matmul(second, second)
    powers = (identity(len(a)), second, fourth, matmul(second, fourth))

    def sum_pade_terms(first: int) -> Array:
        return tabulate(lambda i, j: sum([c * x[i, j] for c, x in zip(_PADE[first::2], powers)]), a.shape)

    even, odd = sum_pade_terms(0), matmul(scaled, sum_pade_terms(1))
    result = solve_linear_system(even - odd, even + odd)
    for _ in range(squaring_count):
        result[...] = matmul(result, result)
    return result


@register_function("matrix, matrix -> matrix")
def matrix_exp_multiply(a: Array, b: Array) -> Array:
    check_linear_system("matrix_exp_multiply", a, b)
    return matmul(matrix_exp(a), b)


@register_function("real, matrix, matrix -> matrix")
def scale_matrix_exp_multiply(t: Real, a: Array, b: Array) -> Array:
    return matrix_exp_multiply(t * a, b)
