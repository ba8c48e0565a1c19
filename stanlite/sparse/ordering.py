"""Fill-reducing orders, from SciPy."""

from collections.abc import Iterator

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import reverse_cuthill_mckee
from scipy.sparse.linalg import spilu


def build_graph(pattern: sparse.sparray) -> sparse.csr_array:
    """Return the symmetric adjacency matrix of the non-zeros of `pattern`, without the diagonal."""
    rows, columns = pattern.nonzero()
    rows, columns = rows[rows != columns], columns[rows != columns]
    graph = sparse.csr_array((np.ones(len(rows), bool), (rows, columns)), shape=pattern.shape)
    return graph + graph.T


def _order_by_minimum_degree(graph: sparse.csr_array) -> np.ndarray:
    # SciPy exposes SuperLU's order only through a factorization. This one drops all entries but the diagonal.
    dominant = sparse.csc_array(graph + graph.shape[0] * sparse.eye_array(graph.shape[0]))
    dominant.indices, dominant.indptr = sparse.safely_cast_index_arrays(dominant, np.intc)
    factors = spilu(
        dominant,
        drop_tol=1.0,
        fill_factor=1,
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0.0,
        relax=1,
        panel_size=1,
        options={"SymmetricMode": True},
    )
    return np.argsort(factors.perm_c)


def _interleave_ends(order: np.ndarray) -> np.ndarray:
    """Eliminate a band from both ends. The fill is the same, and two dependency chains run at once."""
    return np.column_stack([order, order[::-1]]).ravel()[: len(order)]


def split_dense_rows(graph: sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return the sparse rows, and by rising degree the dense ones, which defeat the ordering heuristics."""
    degrees = np.diff(graph.indptr)
    is_dense = degrees > max(2 * np.sqrt(len(degrees)), 4 * np.median(degrees))
    dense = np.flatnonzero(is_dense)
    return np.flatnonzero(~is_dense), dense[np.argsort(degrees[dense], kind="stable")]


def order_by_bandwidth(graph: sparse.csr_array, vertices: np.ndarray) -> np.ndarray:
    """Return `vertices` in the reverse Cuthill-McKee order of their subgraph."""
    return vertices[reverse_cuthill_mckee(graph[vertices][:, vertices], symmetric_mode=True)]


def propose_orders(graph: sparse.csr_array) -> Iterator[np.ndarray]:
    """Yield permutations of the vertices, each with the dense rows last."""
    kept, dense = split_dense_rows(graph)
    yield np.concatenate([kept[_order_by_minimum_degree(graph[kept][:, kept])], dense])
    for band in (order_by_bandwidth(graph, kept), kept):
        yield np.concatenate([band, dense])
        yield np.concatenate([_interleave_ends(band), dense])
