"""Programs at and past the limits give the right answer or a message."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

from stanlite import CompileError, DomainError, Model, StanliteError
from stanlite.backends.engine import ENGINES
from stanlite.density.interface import evaluate_density

posix = pytest.mark.skipif(sys.platform == "win32", reason="needs signals and resource limits")


def create_model(block, functions="", engine="native"):
    code = f"functions {{ {functions} }} parameters {{ real x; }} model {{ {block} }}"
    return Model.from_string(code, engine=engine)


def run_subprocess(name, code, **options):
    Path("m.stan").write_text(code, encoding="utf-8")
    return subprocess.run([sys.executable, "-m", "stanlite", name, "m.stan"], capture_output=True, **options)


def write_call_chain(count, formula):
    later = "".join(
        f"real f{k + 1}(real y) {{ return {formula.replace('F', f'f{k}')}; }}" for k in range(count)
    )
    return f"real f0(real y) {{ return y; }} {later}"


@pytest.mark.parametrize("engine", ENGINES)
def test_long_programs_within_the_limits_compile(engine):
    branches = "else ".join(f"if (x < {i}) target += {i} * x;" for i in range(450))
    assert create_model(branches, engine=engine).log_density([440.5]) == 441 * 440.5
    assert create_model("target += f99(x);", write_call_chain(99, "F(y) + 1"), engine).log_density([1]) == 100
    with pytest.raises(DomainError, match="2" * 40):
        create_model(f"reject({', '.join('x' * 40)});", engine=engine).log_density([2])


@pytest.mark.parametrize(
    ("functions", "limit"),
    [(write_call_chain(30, "F(y) + F(y + 1)"), "nodes"), (write_call_chain(101, "F(y)"), "calls deep")],
    ids=["wide", "deep"],
)
def test_functions_that_expand_too_far_are_refused(functions, limit):
    with pytest.raises(CompileError, match=limit):
        create_model("", functions)


@pytest.mark.parametrize("block", ["data", "parameters"])
def test_empty_array_with_huge_sizes_is_refused(block):
    with pytest.raises(StanliteError, match="size"):
        Model.from_string(f"{block} {{ array[0, 2147483647, 2147483647] real y; }}")


def test_interpreter_prints_a_huge_integer():
    with pytest.raises(DomainError, match="113423713055421844361000442"):
        create_model("int k = 1; for (i in 1:7) k *= k + 1; reject(k);", engine="autograd").log_density([0])


@posix
@pytest.mark.parametrize("stack", [1 << 20, None])
def test_infinite_recursion_is_reported_for_any_stack_size(stack):
    import resource

    def limit_stack():
        hard_limit = resource.getrlimit(resource.RLIMIT_STACK)[1]
        resource.setrlimit(resource.RLIMIT_STACK, (stack or hard_limit, hard_limit))

    code = """functions { real f(real y) { return y > 1e300 ? y : sin(f(y + 1)); } }
        parameters { real x; } model { target += f(x); }"""
    assert b"recursion is too deep" in run_subprocess("sample", code, preexec_fn=limit_stack).stderr


@posix
@pytest.mark.parametrize("threads", [1, 2])
def test_signal_stops_an_infinite_parallel_loop(threads):
    code = """transformed data { vector[200000] y = linspaced_vector(200000, 0, 1); }
        parameters { real x; }
        model { for (i in 1:200000) { int k = x * y[i] > -100;
            while (k > 0 && y[i] < x) k = k % 7 + 1;
            target += k * sin(x * y[i]); } }"""
    evaluator = Model.from_string(code)._bound.density.create_evaluator(threads)
    before = evaluate_density(evaluator, np.array([-1.0]))[0]
    previous_handler = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGUSR1)).start()
        with pytest.raises(KeyboardInterrupt):
            evaluate_density(evaluator, np.array([0.5]))
    finally:
        signal.signal(signal.SIGUSR1, previous_handler)
    assert evaluate_density(evaluator, np.array([-1.0]))[0] == before


@pytest.mark.parametrize(("name", "expected"), [("format", "\u03c3".encode()), ("sample", rb"\u03c3")])
def test_output_survives_a_non_utf8_stdout(name, expected):
    result = run_subprocess(
        name, 'transformed data { print("\u03c3"); }', env=os.environ | {"PYTHONIOENCODING": "cp1252"}
    )
    assert result.returncode == 0 and expected in result.stdout


@posix
def test_signal_stops_a_loop_around_a_long_vector_loop():
    code = """data { int K; } transformed data { real t = 1;
        while (t > 0) { real u = 0; for (j in 1:K) u += exp(-t * j / K); t = sin(u) + 2; } }"""
    Model.from_string(code.replace("t > 0", "t > 0 && K > 1"), {"K": 1})  # imports the compiler
    previous_handler = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    try:
        threading.Timer(1, os.kill, (os.getpid(), signal.SIGUSR1)).start()
        with pytest.raises(KeyboardInterrupt):
            Model.from_string(code, {"K": 10_000_000})
    finally:
        signal.signal(signal.SIGUSR1, previous_handler)


def test_long_else_if_chain_compiles_or_gets_a_message():
    branches = "else ".join(f"if (x < {i}) target += log({i} + x);" for i in range(800))
    try:
        assert create_model(branches).log_density([0.5]) == pytest.approx(np.log(1.5))
    except CompileError as error:
        assert sys.version_info[:2] == (3, 12) and "nested too deeply" in error.message


@pytest.mark.skipif(sys.platform != "linux", reason="needs a cap on memory")
@pytest.mark.parametrize("block", ["transformed data", "model"])
def test_running_out_of_memory_gets_a_message(block):
    import resource

    work = "int n = 1000000000; vector[n] v; for (i in 1:n) v[i] = i; print(v[v[7] > 1 ? 2 : 3]);"
    blocks = [f"{block} {{ {work} }}", "parameters { real x; }"]
    result = run_subprocess(
        "sample",
        " ".join(blocks[:: -1 if block == "model" else 1]),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30)),
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        timeout=60,
    )
    assert b"not enough memory" in result.stderr and b"Traceback" not in result.stderr
