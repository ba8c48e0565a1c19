"""The interface of compiled functions."""

import ast
import signal
import threading
from typing import NamedTuple

import numpy as np
import pytest

from stanlite.backends import native
from stanlite.backends.native import pipeline
from stanlite.backends.native.lowering.source import find_definition
from stanlite.backends.native.runtime.workspace import interrupt_calls
from stanlite.dsl import (
    Result,
    check_or_reject,
    draw_uniform,
    empty,
    end_line,
    full,
    outlined,
    sin,
    tabulate,
    write_message,
)
from stanlite.errors import DomainError, FatalError


def compile_and_call(function, *args, **options):
    return native.compile_function(function, *args, **options)(*args)


class Pair(NamedTuple):
    count: int
    values: np.ndarray


def test_results_keep_their_structure():
    def function(a, n):
        return Pair(n + 1, a.T * 2.0), a[1, 2] > 0, "text", None

    a = np.arange(6.0).reshape(2, 3)
    pair, positive, text, none_value = compile_and_call(function, a, 4)
    assert (pair.count, positive, text, none_value) == (5, True, "text", None)
    np.testing.assert_array_equal(pair.values, 2 * a.T)


def test_any_size_accepts_other_sizes():
    double = native.compile_function(lambda a: a * 2.0, np.zeros(3), any_size=True)
    for size in (0, 1, 7, 8, 9, 1000):
        np.testing.assert_array_equal(double(np.arange(size) * 1.0), np.arange(size) * 2.0)


@pytest.mark.parametrize(("a", "b"), [(7, 2), (-7, 2), (7, -2), (-7, -2), (5, -1), (-(2**63), 3)])
def test_integer_division_matches_python(a, b):
    assert compile_and_call(lambda a, b: (a // b, a % b), a, b) == divmod(a, b)


def test_failed_check_precedes_division_by_zero():
    def function():
        check_or_reject(False, "division by zero")
        return 1 // 0 + 1 % 0

    with pytest.raises(DomainError, match="division by zero"):
        compile_and_call(function)


@pytest.mark.parametrize("invalid_index", [-1, 50, 2**62])
def test_out_of_range_index_in_vector_lane_is_reported(invalid_index):
    index = np.arange(50)
    index[37] = invalid_index
    with pytest.raises(FatalError, match=str(invalid_index + 1)):
        compile_and_call(lambda a, index: tabulate(lambda i: a[index[i]], index.shape), np.zeros(50), index)


@pytest.mark.parametrize("size", [-1, 2**31, 2**61 + 1])
def test_invalid_size_is_rejected(size):
    with pytest.raises(FatalError, match="size"):
        compile_and_call(lambda n: full((n, n), 1.0)[0, 0], size)


def test_write_prints_lines(capsys):
    def function(x):
        for i in range(2):
            write_message("i=", i)
            write_message(" x=", x)
            end_line()

    compile_and_call(function, 0.5)
    assert capsys.readouterr().out == "i=0 x=0.5\ni=1 x=0.5\n"


def test_uniform_matches_numpy():
    def function(rng):
        out = empty((5,))
        for i in range(5):
            out[i] = draw_uniform(rng)
        return out

    np.testing.assert_array_equal(
        compile_and_call(function, np.random.PCG64(3)), np.random.default_rng(3).random(5)
    )


@outlined(Result(int))
def compute_triangular_number(n):
    return 0 if n == 0 else n + compute_triangular_number(n - 1)


def test_unbounded_recursion_raises_fatal_error():
    assert compile_and_call(lambda n: compute_triangular_number(n), 1000) == 500500
    with pytest.raises(FatalError, match="too deep"):
        compile_and_call(lambda n: compute_triangular_number(n), -1)


def test_cached_code_is_loaded_without_compiling(tmp_path, monkeypatch):
    def function(x):
        return x + 1.0

    assert compile_and_call(function, 1.0, cache=(tmp_path, "key")) == 2.0
    native.compiled._loaded.clear()
    monkeypatch.setattr(pipeline, "build_function", None)
    assert compile_and_call(function, 5.0, cache=(tmp_path, "key")) == 6.0


def run_infinite_while(x):
    while x < 2.0:
        x = sin(x)
    return x


def run_long_for(x):
    for _ in range(2**40):
        x = sin(x)
    return x


@pytest.mark.parametrize("function", [run_infinite_while, run_long_for])
def test_sigint_interrupts_loop(function, request):
    compiled = native.compile_function(function, 1.0)
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job ignores it
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    threading.Timer(0.05, signal.raise_signal, [signal.SIGINT]).start()
    with pytest.raises(KeyboardInterrupt):
        compiled(1.0)


def test_interrupt_calls_stops_loop_on_another_thread():
    compiled, errors = native.compile_function(run_infinite_while, 1.0), []

    def call_until_interrupted():
        with pytest.raises(FatalError) as caught:
            compiled(1.0)
        errors.append(caught)

    thread = threading.Thread(target=call_until_interrupted, daemon=True)
    thread.start()
    while thread.is_alive():
        interrupt_calls([thread])
        thread.join(0.01)
    errors[0].match("interrupted")


def test_find_definition_distinguishes_lambdas_on_one_line():
    functions = (lambda x: 1.0, lambda x: -1.0, lambda x: x, lambda x: 1, lambda x: x + 1, lambda x: None)
    bodies = [ast.unparse(find_definition(function.__code__).body) for function in functions]
    assert bodies == ["1.0", "-1.0", "x", "1", "x + 1", "None"]
