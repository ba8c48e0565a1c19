"""The library's tables are the same whether modules are imported all at once or on use."""

import os
import subprocess
import sys

# Each module is the first to be imported, so one that relies on another's registrations fails.
PRINT_TABLES = """
import importlib, sys
import stanlite.library as library

for module in sorted(set(library.FUNCTIONS.index.values())) if sys.argv[1:] else ():
    for name in [name for name in sys.modules if name.startswith("stanlite.library")]:
        del sys.modules[name]
    importlib.import_module(module)
library = sys.modules["stanlite.library"]
for table in library.OVERLOADS, library.INTERNAL_OVERLOADS:
    for name in reversed(list(table)):
        print(name, [(item.pattern, item.function.__name__) for item in table[name]])
print([distribution.name for distribution in library.DISTRIBUTIONS.values()])
"""


def test_cached_index_gives_the_tables_of_a_full_import(tmp_path):
    environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
    built, loaded = (
        subprocess.check_output([sys.executable, "-c", PRINT_TABLES, *flags], env=environment, text=True)
        for flags in ((), ("isolate",))
    )
    assert "normal_lpdf" in built and "complex_sum" in built
    assert loaded == built
