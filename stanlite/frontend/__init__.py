"""The Stan language: from source text to a checked syntax tree, which `syntax` describes."""

from collections.abc import Collection, Sequence

from stanlite.errors import FilePath, Source
from stanlite.frontend.signatures import OverloadTable
from stanlite.frontend.syntax import Program
from stanlite.utils.garbage_collection import pause_garbage_collection


def check_source(
    source: Source,
    library: OverloadTable,
    include_paths: Sequence[FilePath] = (),
    external: Collection[str] = (),
) -> Program:
    """Parse and type-check `source`. Includes are searched for in `include_paths`, then in its directory."""
    with pause_garbage_collection():
        from stanlite.frontend.parser import parse_program  # neither is needed for a cached translation
        from stanlite.frontend.typecheck.program import check_program

        return check_program(parse_program(source, include_paths), library, external)
