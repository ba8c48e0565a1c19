"""The schedule of warm-up: when the metric is fitted, and to how many draws. All functions are pure."""

from stanlite.dsl import integer
from stanlite.mcmc.adaptation.options import DepthLimitOptions, WindowOptions
from stanlite.mcmc.hamiltonian import NO_DEPTH_LIMIT

MIN_WINDOW_LENGTH = 3


def get_last_fit(iteration_count: int, options: WindowOptions) -> int:
    """Return the iteration of the last fit in a warm-up of `iteration_count`, or 0 if there are no fits."""
    return (
        integer(options.last_fit_fraction * iteration_count) if iteration_count >= options.min_warmup else 0
    )


def get_next_fit(iteration: int, last_fit: int, options: WindowOptions) -> int:
    """Return the iteration of the fit that follows `iteration`. One near `last_fit` is merged with it."""
    next_fit = integer(options.growth * iteration) + options.increment
    return last_fit if options.growth * next_fit > last_fit else next_fit


def get_window_capacity(last_fit: int, options: WindowOptions) -> int:
    """Return the number of draws that the ring buffers must hold for all fits up to `last_fit`."""
    return min(integer(options.length_fraction * last_fit) + MIN_WINDOW_LENGTH, options.max_length)


def get_window_length(draw_count: int, capacity: int, options: WindowOptions) -> int:
    """Return how many of the latest of `draw_count` draws a fit requires."""
    return min(max(integer(options.length_fraction * draw_count), MIN_WINDOW_LENGTH), capacity)


def get_depth_limit(iteration: int, last_fit: int, options: DepthLimitOptions) -> int:
    """Return the log2 of the maximum steps in a transition. Early metrics waste long trajectories."""
    is_limited = iteration < min(last_fit // 2, options.max_iterations)
    return options.initial_depth + iteration // options.iterations_per_level if is_limited else NO_DEPTH_LIMIT
