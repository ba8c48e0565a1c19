"""Finds programs and their data in a directory."""

import json
import tempfile
import zipfile
from pathlib import Path

_UNPACKED = tempfile.TemporaryDirectory()


def find_models(directory, only=None):
    """Names, each with the paths of a program and its data. `only` has parts of names, joined by commas.

    The directory has NAME/model.stan with data.json, or NAME.stan with NAME.data.json or NAME.json, or is
    posteriordb.
    """
    directory, models = Path(directory), {}
    database = directory / "posterior_database"

    def is_selected(name):
        return only is None or any(part in name for part in only.split(","))

    for path in sorted(database.glob("posteriors/*.json")):
        entry = json.loads(path.read_text())
        archive = database / "data" / "data" / f"{entry['data_name']}.json.zip"
        program = database / "models" / "stan" / f"{entry['model_name']}.stan"
        if archive.exists() and program.exists() and is_selected(entry["name"]):
            data = zipfile.ZipFile(archive).extract(archive.stem, _UNPACKED.name)
            models[entry["name"]] = str(program), data
    for path in [] if database.exists() else sorted(directory.rglob("*.stan")):
        name, data = (
            (path.parent.name, path.with_name("data.json"))
            if path.stem == "model"
            else (path.stem, path.with_suffix(".data.json"))
        )
        if not data.exists():
            data = path.with_suffix(".json")
        if data.exists() and is_selected(name):
            current = path.with_name("modern.stan")  # the peers refuse old syntax
            models[name] = str(current if current.exists() else path), str(data)
    return models
