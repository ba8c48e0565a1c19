"""Discrete Fourier transforms of any length."""

from stanlite.dsl import Array, cos, empty, real, sin, sum_over_indices, tabulate
from stanlite.library.complex_numbers.generic import conj, get_item, scale_value
from stanlite.library.registry import Int, register_function
from stanlite.library.runtime.values import Complex, assign_value, copy_value, map_leaves
from stanlite.library.special.elementary import PI


def _find_smallest_factor(n: Int) -> Int:
    factor = 2
    while n % factor != 0:
        factor = factor + 1 if factor * factor < n else n
    return factor


def _apply_stockham_stage(previous: Complex, twiddles: Complex, length: Int, radix: Int) -> Complex:
    """Combine the transforms of `length` in `previous` into transforms of length `radix * length`."""
    size = len(previous.re)
    stride = size // (length * radix)

    def compute_component(first: Array, second: Array, sign: float) -> Array:
        def compute_element(i: Int) -> float:
            frequency, start = i // stride, (i // stride) % length * radix * stride + i % stride

            def compute_term(r: Int) -> float:
                index, twiddle_index = start + r * stride, r * frequency * stride % size
                return (
                    first[index] * twiddles.re[twiddle_index]
                    + sign * second[index] * twiddles.im[twiddle_index]
                )

            return sum_over_indices(compute_term, (radix,))

        return tabulate(compute_element, (size,))

    return Complex(
        compute_component(previous.re, previous.im, -1.0), compute_component(previous.im, previous.re, 1.0)
    )


@register_function("complex_vector -> complex_vector")
def fft(z: Complex) -> Complex:
    """Use Stockham's algorithm, with one stage for each prime factor of the size of `z`."""
    size, result, length = len(z.re), copy_value(z), 1
    angles = tabulate(lambda k: -2.0 * PI * k / size, (size,))
    twiddles = Complex(
        tabulate(lambda k: cos(angles[k]), (size,)), tabulate(lambda k: sin(angles[k]), (size,))
    )
    while length < size:
        radix = _find_smallest_factor(size // length)
        assign_value(result, _apply_stockham_stage(result, twiddles, length, radix))
        length = length * radix
    return result


@register_function("complex_vector -> complex_vector")
def inv_fft(z: Complex) -> Complex:
    return scale_value(conj(fft(conj(z))), 1.0 / real(len(z.re)))


def _transform_rows(z: Complex) -> Complex:
    """Return the matrix whose columns are the Fourier transforms of the rows of `z`."""
    result = map_leaves(lambda x: empty(x.shape), z)
    for i in range(len(z.re)):
        assign_value(get_item(result, i), fft(get_item(z, i)))
    return Complex(result.re.T, result.im.T)


@register_function("complex_matrix -> complex_matrix")
def fft2(z: Complex) -> Complex:
    return _transform_rows(_transform_rows(z))


@register_function("complex_matrix -> complex_matrix")
def inv_fft2(z: Complex) -> Complex:
    return scale_value(conj(fft2(conj(z))), 1.0 / real(z.re.size))
