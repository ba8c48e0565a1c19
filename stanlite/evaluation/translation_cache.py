"""Translates source text, and stores the result on disk so that a later process skips the front end."""

import pickle
import sys
from collections.abc import Collection, Sequence
from functools import cache

from stanlite.codegen.module import GeneratedSource
from stanlite.errors import FilePath, Source
from stanlite.evaluation.translation import translate_program
from stanlite.frontend import check_source
from stanlite.library import OVERLOADS
from stanlite.utils.cache import compute_package_digest, get_model_directory, load_or_build
from stanlite.utils.garbage_collection import pause_garbage_collection


def load_generated_source(
    source: Source, include_paths: Sequence[FilePath], external_names: Collection[str]
) -> GeneratedSource:
    """Return the translation of `source`, whose functions `external_names` have Python bodies."""

    @cache
    def translate_text() -> GeneratedSource:
        return translate_program(check_source(source, OVERLOADS, include_paths, external_names))

    def build_entry() -> bytes:
        generated = translate_text()
        try:
            return pickle.dumps(generated)
        except RecursionError:  # an empty entry marks a syntax tree that is too deep to store
            return b""

    if "#include" in source.text:  # the key would not cover the included files
        return translate_text()
    key = ("translation", source, sorted(external_names), compute_package_digest(), sys.version)
    with pause_garbage_collection():
        entry = load_or_build(get_model_directory(), key, build_entry)
        return pickle.loads(entry) if entry else translate_text()
