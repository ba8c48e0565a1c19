"""A log likelihood that xarray computes only where it is indexed."""

from typing import Any, Self

import numpy as np
from xarray.backends import BackendArray
from xarray.core import indexing

from stanlite.results.blocks import split_range
from stanlite.results.pointwise import LogLikelihood


class _LogLikelihoodArray(BackendArray):
    def __init__(self, source: LogLikelihood, name: str) -> None:
        self._source, self._name = source, name
        self.shape = (source.fit.chains, source.fit.num_draws, *source.shapes[name])
        self.dtype = np.dtype(float)

    def __deepcopy__(self, memo: object) -> Self:
        return self

    def __getitem__(self, key: indexing.ExplicitIndexer) -> np.ndarray:
        support = indexing.IndexingSupport.OUTER
        return indexing.explicit_indexing_adapter(key, self.shape, support, self._compute_selection)

    def _compute_selection(self, key: tuple[int | slice | np.ndarray, ...]) -> np.ndarray:
        """`key` indexes each axis independently. Only the draws that it spans are evaluated."""
        indexes = [np.arange(length)[entry] for length, entry in zip(self.shape, key)]
        chains, draws, *elements = map(np.atleast_1d, indexes)
        result = np.empty([index.size for index in indexes])
        for rows in split_range(self.shape[1], self.shape[0] * self._source.term_count):
            if (is_selected := (rows.start <= draws) & (draws < rows.stop)).any():
                selected = draws[is_selected]
                block = self._source.compute_block(slice(selected.min(), selected.max() + 1))[self._name]
                block = block[np.ix_(chains, selected - selected.min())]
                for axis, index in enumerate(elements, 2):
                    block = block.take(index, axis)
                result[:, is_selected] = block
        return result.reshape([index.size for index in indexes if index.ndim])


def create_lazy_array(source: LogLikelihood, name: str) -> Any:
    """Return the data of an xarray variable for the observed `name`, wrapped as those of a file are."""
    array = indexing.LazilyIndexedArray(_LogLikelihoodArray(source, name))
    return indexing.MemoryCachedArray(indexing.CopyOnWriteArray(array))
