"""A program that is divided among child processes computes what an undivided one does."""

import sys

import numpy as np
import pytest

from stanlite.backends.native import compile_function, pipeline
from stanlite.backends.native.llvm import linkage, workers
from stanlite.dsl import Result, exp, outlined


@outlined(Result(float))
def sum_exponentials(x):
    total = 0.0
    for i in range(len(x)):
        total += exp(x[i])
    return total


@outlined(Result(float))
def sum_squares(x):
    total = 0.0
    for i in range(len(x)):
        total += x[i] * x[i]
    return total


def combine_sums(x):
    return sum_exponentials(x) - sum_squares(x)


@pytest.mark.parametrize(
    "child", ["works", "shadowed", "fails", "no_output", "missing", "embedded", "frozen"]
)
def test_divided_program_gives_the_same_value(child, monkeypatch, tmp_path):
    parent_modules, emit_object = [], workers.emit_object
    monkeypatch.setattr(
        workers, "emit_object", lambda *args: parent_modules.append(args) or emit_object(*args)
    )
    monkeypatch.setattr(pipeline, "count_usable_cores", lambda: 2)
    monkeypatch.setattr(linkage, "_MIN_MODULE_SIZE", 1)
    if child == "fails":
        monkeypatch.setattr(workers, "get_host_processor", lambda: "another processor")
    elif child == "shadowed":
        for name in ("sitecustomize", "numbers", "numpy"):
            (tmp_path / f"{name}.py").write_text("import os; os._exit(1)")
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "path", ["", *sys.path])
    elif child == "no_output":
        start_process = workers.subprocess.Popen
        monkeypatch.setattr(
            workers.subprocess,
            "Popen",
            lambda _, **options: start_process([sys.executable, "-c", ""], **options),
        )
    elif child == "frozen":
        monkeypatch.setattr(sys, "frozen", True, raising=False)
    elif child == "missing":
        monkeypatch.setattr(sys, "executable", str(tmp_path / "python"))
    elif child == "embedded":
        monkeypatch.setattr(sys, "executable", str(tmp_path / "application"))
        monkeypatch.delattr(workers, "subprocess")
    x = np.linspace(-1, 1, 11)
    value = compile_function(combine_sums, x, any_size=True)(x)
    assert value == pytest.approx(np.exp(x).sum() - x @ x, rel=1e-14)
    assert sum(is_hot for _, is_hot in parent_modules) == (1 if child in ("works", "shadowed") else 2)


@pytest.mark.parametrize(
    ("sizes", "max_count", "expected"),
    [
        ([1, 1, 1], 8, [[1, 1, 1]]),
        ([2, 5, 3, 4], 1, [[2, 5, 3, 4]]),
        ([2, 5, 3, 5], 2, [[5, 3], [5, 2]]),
        ([1, 20, 2, 3], 8, [[20], [3, 2, 1]]),
    ],
)
def test_definitions_are_partitioned_by_size(sizes, max_count, expected, monkeypatch):
    monkeypatch.setattr(linkage, "_MIN_MODULE_SIZE", 3)
    groups = linkage._partition_definitions([linkage.Definition("", "x" * size) for size in sizes], max_count)
    assert [[len(definition.body) for definition in group] for group in groups] == expected
