"""Broadcasting of multivariate arguments that are each a vector or an array of vectors."""

from stanlite.dsl import Array
from stanlite.library.domains import check_sizes
from stanlite.library.registry import Int


def count_vector_pairs(label: str, names: tuple[str, str], x: Array, y: Array) -> Int:
    """Return the broadcast number of vectors in `x` and `y`, each a vector or an array of vectors.

    Abort if their sizes do not match. `names` has their names for the error message.
    """
    check_sizes(label, f"the size of {names[0]}", x.shape[-1], f"that of {names[1]}", y.shape[-1])
    if x.ndim == 2 and y.ndim == 2:
        check_sizes(label, f"the number of vectors in {names[0]}", len(x), f"that in {names[1]}", len(y))
    return len(x) if x.ndim == 2 else len(y) if y.ndim == 2 else 1


def get_broadcast_vector(x: Array, n: Int) -> Array:
    """Return vector `n` of the array of vectors `x`, or `x` itself if it is a single vector."""
    return x[n] if x.ndim == 2 else x
