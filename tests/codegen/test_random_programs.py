"""The interpreter, unoptimized machine code and optimized machine code agree on random programs.

`STANLITE_TEST_SEEDS=100-199 pytest tests/codegen/test_random_programs.py` tests another range of seeds.
`PYTHONPATH=tests python -m codegen.test_random_programs FIRST LAST [BUILD...]` also prints a minimized
program for each seed that fails.
"""

import faulthandler
import logging
import os
import random
import re
import sys
import tempfile
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import numpy as np
import pytest
from codegen.random_programs.declarations import build_source, draw_data, draw_switches
from codegen.random_programs.fragments import iterate_simplifications
from codegen.random_programs.statements import ProgramGenerator, draw_program

from stanlite import CompileError, Model
from stanlite.backends import native
from stanlite.backends.native.ir.opcodes import LOOPS
from stanlite.backends.native.ir.ops import walk_ops
from stanlite.backends.native.llvm import module as llvm_module
from stanlite.backends.native.llvm.similar_loops import find_similar_loops
from stanlite.backends.native.llvm.tiers import LoopStyle, TierPlan
from stanlite.backends.native.lowering import outlining
from stanlite.density.interface import evaluate_density
from stanlite.dsl import Constant
from stanlite.errors import EvaluationError

FIRST_SEED, LAST_SEED = map(int, os.environ.get("STANLITE_TEST_SEEDS", "0-23").split("-"))
BUILDS = ("forced", "optimized", "unoptimized")
SWITCH_PATTERN = r"\b(flag|mode|length|kinds)\b"
ERROR_CLASS_NAMES = {"domain": "DomainError", "fatal": "FatalError", None: None}


class Failure(NamedTuple):
    """An evaluation error: its class's name, and its message without real numbers, which rounding affects."""

    class_name: str
    message: str


def describe_error(error):
    message = re.sub(r"( for )?'[\w.]+'|an expression", "", error.message)  # a callee may use its own names
    return Failure(type(error).__name__, re.sub(r"-?\d+\.\d+(e[-+]?\d+)?", "<real>", message))


def evaluate_points(create_density, points):
    """Return, for each of `points`, a `Failure` or the log density followed by its gradient."""
    try:
        evaluator = create_density().create_evaluator()
    except EvaluationError as error:
        return [describe_error(error)] * len(points)
    outcomes = []
    for point in points:
        try:
            outcomes.append(np.append(*evaluate_density(evaluator, point)))
        except EvaluationError as error:
            outcomes.append(describe_error(error))
    return outcomes


def is_same_outcome(actual, expected):
    """Errors must be equal. So must non-finite entries, and the finite ones agree up to rounding."""
    if isinstance(actual, Failure) or isinstance(expected, Failure):
        return type(actual) is type(expected) and actual == expected
    tolerance = 1e-9 * np.abs(expected[np.isfinite(expected)]).max(initial=1.0)
    return np.allclose(actual, expected, rtol=0, atol=tolerance, equal_nan=True)


def draw_tiers(generator, plans, call_counts):
    """Stand in for `plan_tiers`, which makes all of a small program hot, and shares none of its loops."""
    tiers = TierPlan({function for function in plans if generator.random() < 0.2})
    for function in plans:
        for loop in (op for op in walk_ops(function.body.ops) if op.code in LOOPS):
            tiers.styles[loop] = LoopStyle(*(generator.random() < 0.5 for _ in LoopStyle._fields))
            if generator.random() < 0.6:
                tiers.hot.add(loop)
    tiers.similar_loops = find_similar_loops(tiers.styles)
    return tiers


def force_outlining():
    return mock.patch.multiple(outlining, MIN_OUTLINED_SIZE=0, INLINING_BUDGET=0)


@contextmanager
def force_passes(source):
    """Outline every call that can be, and assign random tiers, which `source` seeds."""
    plan_tiers = partial(draw_tiers, random.Random(source))
    with force_outlining(), mock.patch.object(llvm_module, "plan_tiers", plan_tiers):
        yield


def compare_engines(program, data, builds=BUILDS):
    """Return the interpreter's outcome, and the first of `builds` that differs from it with details, or None.

    "forced" runs again with any switches changed, and then finds the code for the original ones in the cache.
    """
    source = build_source(program)
    models = [Model.from_string(source, data, engine="autograd")]
    if re.search(SWITCH_PATTERN, str(program)):
        models.append(models[0].with_data(data | draw_switches(np.random.default_rng(int(data["N"])))))
    # Native code evaluates the first point only to leave stale values in its workspace.
    points = np.random.default_rng(0).uniform(-1, 1, (2, models[0].dimension))
    outcomes = [evaluate_points(partial(model._bound.get_density, True), points[1:])[0] for model in models]
    module = models[0]._bound._translation.module
    with tempfile.TemporaryDirectory() as directory:
        for build in builds:
            options = {"cache": (Path(directory), (directory, build)), "optimize": build != "unoptimized"}
            for model, expected in zip(models if build == "forced" else models[:1], outcomes):
                arguments = module.log_density, model.dimension, model._bound._data, Constant(True)
                try:
                    with force_passes(source) if build == "forced" else nullcontext():
                        _, actual = evaluate_points(
                            partial(native.NativeDensity, *arguments, locator=module, **options), points
                        )
                except Exception as error:
                    return outcomes[0], (f"{build} {type(error).__name__}", str(error)[:300])
                if not is_same_outcome(actual, expected):
                    return outcomes[0], (build, f"{actual[:6]}, but expected {expected[:6]}")
    return outcomes[0], None


def shrink_program(program, data, failing_build):
    """Simplify `program` greedily, while `failing_build` still differs from the interpreter."""

    def is_still_failing(candidate):
        try:
            _, mismatch = compare_engines(candidate, data, failing_build.split()[:1])
        except CompileError:
            return False
        return mismatch and mismatch[0] == failing_build

    rejected_count = 0
    while candidates := list(iterate_simplifications(program))[rejected_count:]:
        if is_still_failing(candidates[0]):
            program = candidates[0]
        else:
            rejected_count += 1
    return program


@pytest.mark.parametrize("seed", range(FIRST_SEED, LAST_SEED + 1))
def test_engines_agree(seed):
    generator = ProgramGenerator(seed)
    expected, mismatch = compare_engines(generator.draw_program(), draw_data(seed))
    assert mismatch is None
    if isinstance(expected, Failure):
        assert expected.class_name == ERROR_CLASS_NAMES[generator.error_kind]
    else:
        assert np.isfinite(expected).all()


@pytest.mark.parametrize(
    ("seed", "class_name", "message"),
    [(101, "FatalError", "index 0 is out of range"), (30, "DomainError", "rejected")],
)
def test_engines_raise_same_error(seed, class_name, message):
    expected, mismatch = compare_engines(draw_program(seed), draw_data(seed))
    assert mismatch is None
    assert expected.class_name == class_name
    assert message in expected.message


@pytest.mark.parametrize(
    ("actual", "expected"),
    [
        (np.array([np.nan, 1.0]), np.array([-np.inf, 1.0])),
        (np.array([1.0, np.nan, 2.0]), np.array([1.0, 2.0, np.nan])),
        (np.array([5.0, np.inf]), np.array([1.0, np.inf])),
        (Failure("DomainError", "sigma is <real>"), Failure("DomainError", "rejected")),
        (Failure("DomainError", "rejected"), np.array([1.0, 2.0])),
    ],
)
def test_comparison_distinguishes_outcomes(actual, expected):
    assert is_same_outcome(expected, expected)
    assert not is_same_outcome(actual, expected)


def search_seeds(first, last, builds):
    faulthandler.enable()
    logging.disable(logging.WARNING)
    failure_count = 0
    for seed in range(first, last + 1):
        print(f"seed {seed}", end="\r", file=sys.stderr)
        program, data = draw_program(seed), draw_data(seed)
        if mismatch := compare_engines(program, data, builds)[1]:
            failure_count += 1
            program = shrink_program(program, data, mismatch[0])
            sizes = ", ".join(f"{size} = {data[size]}" for size in "NKJ")
            print(f"seed {seed} ({sizes})", *mismatch, program, sep="\n", flush=True)
    return int(failure_count > 0)


if __name__ == "__main__":
    sys.exit(search_seeds(*map(int, sys.argv[1:3]), sys.argv[3:] or BUILDS))
