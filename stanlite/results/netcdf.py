"""Writes a fit as NetCDF, with its large arrays in blocks of draws."""

import io
import os
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stanlite.errors import FilePath, RunError, require_extra
from stanlite.results import blocks
from stanlite.results.draws import Draws
from stanlite.results.interop import build_fit_tree
from stanlite.results.io.array_files import release_pages
from stanlite.results.io.atomic import write_atomically

if TYPE_CHECKING:
    import xarray

_MAX_BUFFERED_FRACTION = 1 / 16  # of a block; a larger variable is written directly to the file


class _DeferredErrorFile(io.FileIO):
    """Records a failed write in `error`. HDF5 would crash the process if it were told of the failure."""

    error: OSError | None = None

    def write(self, data: Any) -> int:
        remaining = memoryview(data).cast("B")
        size = len(remaining)
        try:
            while remaining and not self.error:
                remaining = remaining[super().write(remaining) :]
        except OSError as error:
            self.error = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return size or 0


def _append_variables(fit: Draws, path: Path, variables: Mapping[str, "xarray.Variable"]) -> None:
    """Add `variables`, by their paths, to the file at `path`, which has their groups and dimensions."""
    import h5netcdf

    with _DeferredErrorFile(path, "r+") as file, h5netcdf.File(file, "r+") as dataset:
        for name, variable in variables.items():
            target, draw_count = (
                dataset.create_variable(name, variable.dims, variable.dtype),
                variable.shape[1],
            )
            for rows in blocks.split_range(draw_count, variable.size // draw_count):
                if not file.error:
                    target[:, rows] = variable[:, rows].values
                    release_pages(fit.groups["draws"].values())
    if file.error:
        raise file.error


def to_netcdf(fit: Draws, path: FilePath, replace: bool) -> None:
    require_extra("arviz", "h5netcdf", "h5py")
    with write_atomically([path], replace=replace) as (temporary_path,):
        tree, buffer, large_variables = build_fit_tree(fit, None, False), io.BytesIO(), {}
        for group, node in tree.children.items():
            for name, array in list(node.data_vars.items()):
                is_large = array.size > _MAX_BUFFERED_FRACTION * blocks.BLOCK_VALUES
                if is_large and array.dims[:2] == ("chain", "draw") and array.dtype != bool:
                    large_variables[f"/{group}/{name}"] = array.variable
                    del node[name]
        try:
            tree.to_netcdf(buffer, engine="h5netcdf")
        except ValueError as error:
            raise RunError(f"cannot write {os.fspath(path)}: {error}") from None
        temporary_path.write_bytes(buffer.getbuffer())
        _append_variables(fit, temporary_path, large_variables)
