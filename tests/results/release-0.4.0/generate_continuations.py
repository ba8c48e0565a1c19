"""Wrote continuations.json under release 0.4.0: the next draws of each stored run's first chain."""

import json
import shutil
import tempfile
from pathlib import Path

import stanlite

assert stanlite.__version__ == "0.4.0"
continuations, directory = {}, Path(__file__).parent
for path in sorted(directory.glob("*/chain-1.npz")):
    name = path.parent.name
    iter_sampling = {"saved-warmup": 75, "interrupted": 30}.get(name, 15)
    with tempfile.TemporaryDirectory() as scratch:
        copy = shutil.copytree(path.parent, Path(scratch, name))
        draws = stanlite.resume(copy, iter_sampling=iter_sampling).draws("tau")
        continuations[name] = {"iter_sampling": iter_sampling, "tau": draws[0, -5:].tolist()}
(directory / "continuations.json").write_text(json.dumps(continuations, indent=1) + "\n")
