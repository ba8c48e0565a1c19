"""Fitting the metric to warm-up draws by minimising Fisher divergence (Seyboldt, Carlson and Carpenter).

The best M⁻¹ solves M⁻¹·Cov(g)·M⁻¹ = Cov(x), for draws x with gradients g. It is solved first for a diagonal,
and then, in the coordinates that this scales, inside a subspace. Of the eigenvectors found there, the metric
keeps the number that minimizes the cost per independent draw.
"""

from typing import NamedTuple

from stanlite.dsl import INF, Array, draw_uniform, empty, exp, full, independent_range, log, outlined, sqrt
from stanlite.mcmc.linalg import compute_jacobi_svd, orthonormalize_rows
from stanlite.mcmc.metric import Metric, estimate_step_cost
from stanlite.mcmc.vectors import Buffer, Rng, add_scaled, assign_scaled, dot

RIDGE = 1e-5  # added to the diagonal of both sums of squares
SUBSPACE_ITERATIONS = 2


class Window(NamedTuple):
    """The latest draws, in two ring buffers."""

    positions: Buffer
    gradients: Buffer
    stop: int  # the number of draws ever written
    length: int

    def get_row_index(self, k: int) -> int:
        return (self.stop - 1 - k) % len(self.positions)

    def get_draw(self, k: int) -> tuple[Array, Array]:
        return self.positions[self.get_row_index(k)], self.gradients[self.get_row_index(k)]


def estimate_fit_cost(dimension: int, count: int, size: int) -> float:
    """Return the cost of `fit_metric` on `count` draws in `size` directions, in operations."""
    sweep_count = 1 + (SUBSPACE_ITERATIONS if size < dimension else 0)
    return size * (count * (sweep_count * (dimension + 60.0) + size) + size * (3000.0 + 50.0 * size))


@outlined(None)
def fit_metric(metric: Metric, window: Window, size: int, gradient_cost: float, rng: Rng) -> None:
    """Fit the scales, and correlations in a subspace of `size` dimensions.

    With an infinite `gradient_cost` every direction is worth keeping.
    """
    means = fit_scales(metric, window)
    if size == 0:
        metric.ranks[0] = 0
        return
    basis = find_subspace(metric, window, means, size, rng)
    vectors, noise = solve_metric_eigenproblem(metric, window, means, basis)
    lengths = empty((size,))
    for k in range(size):
        lengths[k] = sqrt(dot(vectors[k], vectors[k]))
    order = sort_by_log_magnitude(lengths)
    rank = choose_rank(lengths, order, noise, metric.dimension, gradient_cost)
    store_directions(metric, basis, vectors, lengths, order, rank)


def fit_scales(metric: Metric, window: Window) -> Array:
    """Set each scale to (Var x / Var g) ** (1/4), and return the means of x and of g."""
    width = len(metric.scale)
    means, squares = full((2, width), 0.0, (0, 1)), full((2, width), 0.0, (0, 1))
    for k in range(window.length):
        weight = 1.0 / (k + 1.0)
        for side, row in enumerate(window.get_draw(k)):
            for i in independent_range(width):
                deviation = row[i] - means[side, i]
                means[side, i] += weight * deviation
                squares[side, i] += (1.0 - weight) * deviation * deviation
    for i in independent_range(metric.dimension):
        scale = sqrt(sqrt(squares[0, i]) / sqrt(squares[1, i]))
        metric.scale[i] = scale if (scale > 0.0) & (scale < INF) else metric.scale[i]
    return means


def standardize_draw(metric: Metric, window: Window, means: Array, k: int) -> tuple[Array, Array]:
    """Return draw `k`'s position and gradient, centred and scaled, in the metric's scratch rows."""
    position, gradient = window.get_draw(k)
    x, g = metric.scratch[0], metric.scratch[1]
    for i in independent_range(len(x)):
        x[i] = (position[i] - means[0, i]) / metric.scale[i]
        g[i] = (gradient[i] - means[1, i]) * metric.scale[i]
    return x, g


def find_subspace(metric: Metric, window: Window, means: Array, size: int, rng: Rng) -> Array:
    """Return `size` orthonormal rows that span the leading principal components of x + g.

    That sum is zero wherever the scaled density is standard normal, so it shows both the directions that are
    too wide and those that are too narrow, and little of the noise in the others.
    """
    shape = (size, len(metric.scale))
    basis = full(shape, 0.0, (0, 1))
    if size == metric.dimension:
        for k in range(size):
            basis[k, k] = 1.0
    else:
        for k in range(size):
            if k < metric.rank:
                assign_scaled(basis[k], 1.0, metric.rows[k])
            else:
                for i in range(metric.dimension):
                    basis[k, i] = draw_uniform(rng) - 0.5
        image, factor = empty(shape, float, (0, 1)), empty((size, size), float, (0, 1))
        for _ in range(SUBSPACE_ITERATIONS):
            for k in range(size):
                assign_scaled(image[k], 0.01, basis[k])  # keeps the rows independent if x + g spans fewer
            for n in range(window.length):
                x, g = standardize_draw(metric, window, means, n)
                add_scaled(x, 1.0, g)
                for k in range(size):
                    add_scaled(image[k], dot(basis[k], x), x)
            orthonormalize_rows(image, factor)
            basis[...] = image
        orthonormalize_rows(basis, factor)  # once is not enough when the components differ vastly in size
    return basis


def solve_metric_eigenproblem(
    metric: Metric, window: Window, means: Array, basis: Array
) -> tuple[Array, float]:
    """Return the eigenvectors of the optimal M⁻¹ in `basis`, scaled by the roots of their eigenvalues.

    With sums of squares KKᵀ for x and LLᵀ for g, and KᵀL = USVᵀ, the solution is GᵀG for G = S^(-1/2)·UᵀKᵀ.
    Also returns the error to expect in the logs of the lengths. It vanishes when g is linear in x.
    """
    size, count = len(basis), window.length
    data, factors = full((2, size, count + size), 0.0, (0, 1, 2)), empty((2, size, size), float, (0, 1, 2))
    for n in range(count):
        for side, row in enumerate(standardize_draw(metric, window, means, n)):
            for k in range(size):
                data[side, k, n] = dot(basis[k], row)
    agreement = 0.0
    for k in range(size):
        agreement -= dot(data[0, k], data[1, k])
        data[0, k, count + k] = data[1, k, count + k] = sqrt(RIDGE)
    for side in range(2):
        orthonormalize_rows(data[side], factors[side])

    pair, vectors = empty((size, 2 * size), float, (0, 1)), empty((size, size), float, (0, 1))
    for k in range(size):
        for j in range(size):
            pair[k, j], pair[k, size + j] = dot(factors[0, k], factors[1, j]), factors[0, k, j]
    compute_jacobi_svd(pair, size)
    max_agreement = 0.0
    for k in range(size):
        singular = sqrt(dot(pair[k, :size], pair[k, :size]))
        max_agreement += singular
        assign_scaled(vectors[k], 1.0 / sqrt(singular), pair[k, size:])
    compute_jacobi_svd(vectors, size)
    return vectors, sqrt(max(1.0 - agreement / max_agreement, 0.0) * size / count)


def sort_by_log_magnitude(lengths: Array) -> Array:
    """Return the indexes of `lengths` in descending order of abs(log(length))."""
    order = empty(lengths.shape, int)
    for k in range(len(lengths)):
        index, magnitude = k, max(lengths[k], 1.0 / lengths[k])
        while index > 0 and max(lengths[order[index - 1]], 1.0 / lengths[order[index - 1]]) < magnitude:
            order[index] = order[index - 1]
            index -= 1
        order[index] = k
    return order


def choose_rank(lengths: Array, order: Array, noise: float, dimension: int, gradient_cost: float) -> int:
    """Return the rank with the lowest cost per independent draw, or 0 if `lengths` are not finite.

    On a normal density with standard deviations s, a trajectory must last for max(s), in steps that are
    proportional to (Σ s⁻⁴) ** (-1/4). A direction that is kept has s = 1.
    """
    size = len(lengths)
    if not dot(lengths, lengths) < INF:
        return 0
    best, min_cost = size, INF
    max_deviation, stiffness = 1.0, 1.0 * dimension
    for rank in range(size, -1, -1):
        if rank < size:
            deviation = log(lengths[order[rank]])
            deviation = exp(max(deviation - noise, 0.0) + min(deviation + noise, 0.0))
            max_deviation = max(max_deviation, deviation)
            stiffness += max(1.0 / (deviation * deviation * deviation * deviation) - 1.0, 0.0)
        cost = (gradient_cost + estimate_step_cost(dimension, rank)) * max_deviation * sqrt(sqrt(stiffness))
        if cost < min_cost:
            best, min_cost = rank, cost
    return best


def store_directions(
    metric: Metric, basis: Array, vectors: Array, lengths: Array, order: Array, rank: int
) -> None:
    """Write the first `rank` of `vectors` in `order`, which are coordinates in `basis`, to `metric`."""
    metric.ranks[0] = rank
    for k in range(rank):
        metric.rows[k] = 0.0
    for k in range(rank):
        vector, length = vectors[order[k]], lengths[order[k]]
        metric.stretch[k] = length - 1.0
        for j in range(len(basis)):
            if rank == metric.dimension:
                add_scaled(metric.rows[j, :rank], vector[j] / length, vector)
            else:
                add_scaled(metric.rows[k], vector[j] / length, basis[j])
