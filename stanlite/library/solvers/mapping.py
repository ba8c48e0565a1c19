"""`reduce_sum` and `map_rect`. They run in the chain's own thread."""

from typing import Any

from stanlite.dsl import Array, empty
from stanlite.library.domains import POSITIVE, check_domain, check_sizes
from stanlite.library.registry import ANYTHING, Int, Kernel, Real, register_function, register_overload
from stanlite.library.runtime.values import get_first_leaf
from stanlite.library.solvers.stepping import ROW_MAJOR


def _register_reduction(name: str) -> None:
    def reduce_array(f: Kernel, x: Any, grain_size: Int, *args: Any) -> Real:
        check_domain(f"{name}: grainsize", POSITIVE, grain_size)
        count = len(get_first_leaf(x))
        return f(x, 1, count, *args) if count > 0 else 0.0

    register_overload(
        name,
        f"density(array[] T, data int, data int, ... -> real), array[] T: {ANYTHING}, int, ... -> real",
        reduce_array,
    )


_register_reduction("reduce_sum")
_register_reduction("reduce_sum_static")


@register_function(
    "function(vector, vector, data array[] real, data array[] int -> vector), "
    "vector, array[] vector, data array[,] real, data array[,] int -> vector"
)
def map_rect(f: Kernel, shared: Array, job_parameters: Array, x_r: Array, x_i: Array) -> Array:
    """Result sizes are unknown in advance, so a job whose result exceeds `capacity` is evaluated again."""
    job_count, capacity = (
        len(job_parameters),
        len(shared) + job_parameters.shape[1] + x_r.shape[1] + x_i.shape[1] + 1,
    )
    check_sizes("map_rect", "the number of jobs", job_count, "the size of the real data", len(x_r))
    check_sizes("map_rect", "the number of jobs", job_count, "the size of the integer data", len(x_i))
    buffers, offsets = empty((job_count, capacity), float, ROW_MAJOR), empty((job_count + 1,), int)
    offsets[0] = 0
    for job in range(job_count):
        result = f(shared, job_parameters[job], x_r[job], x_i[job])
        offsets[job + 1] = offsets[job] + len(result)
        if len(result) <= capacity:
            buffers[job, : len(result)] = result
    concatenated = empty((offsets[job_count],))
    for job in range(job_count):
        segment = concatenated[offsets[job] : offsets[job + 1]]
        if len(segment) <= capacity:
            segment[...] = buffers[job, : len(segment)]
        else:
            segment[...] = f(shared, job_parameters[job], x_r[job], x_i[job])
    return concatenated
