"""The `stanlite` command."""

import inspect
import json
import runpy
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from cli_helpers import ROOT, run_command

from stanlite import Model, load
from stanlite.cli.group import main

SCHOOLS = [ROOT / "models/schools-hierarchical" / name for name in ("model.stan", "data.json")]


@pytest.mark.parametrize("name", ["sample", "optimize", "laplace", "variational", "pathfinder"])
def test_every_keyword_is_a_flag(name):
    objects = {"self", "metric_tensor", "metric_tensor_derivatives", "executor"}
    keywords = set(inspect.signature(getattr(Model, name)).parameters) - objects
    assert keywords < {parameter.name for parameter in main.get_command(None, name).params}


def test_commands_fit_resume_predict_and_export():
    Path("rows.csv").write_text("town,y\n" + "".join(f"t{n % 25},{n % 25 + n % 2}\n" for n in range(100)))
    Path("new.csv").write_text("town\nt20\n")
    Path("m.stan").write_text("""
        data { int N; int J; array[N] int<lower=1, upper=J> town; vector[N] y; real s; }
        parameters { vector[J] a; } model { a ~ normal(0, 100); y ~ normal(a[town], s); }""")
    model_arguments = "m.stan", "rows.csv", "--set", "s=1", "--seed", 1
    first = run_command("sample", *model_arguments)
    (directory,) = Path("stanlite-runs").iterdir()
    assert f"The run is in {directory}" in first.stderr
    assert "a[t4]" in first.stdout and "(19 more)" in first.stdout and "a[t5]" not in first.stdout
    assert run_command("summary", directory).stdout == first.stdout
    assert run_command("diagnose", directory).stdout == "No problems found.\n"

    def get_mean(*arguments, row="a[t20]"):
        return json.loads(run_command(*arguments, "--json").stdout)["summary"][row][
            "estimate" if "optimize" in arguments else "mean"
        ]

    for method in ("optimize", "laplace", "variational", "pathfinder"):
        assert get_mean(method, *model_arguments, "--output", method) == pytest.approx(20.5, abs=0.2)
    assert get_mean("sample", *model_arguments, "--inits", "pathfinder") == pytest.approx(20.5, abs=0.1)
    assert get_mean("resume", directory, "--iter-sampling", 1100) == pytest.approx(20.5, abs=0.1)
    assert get_mean("predict", directory, "new.csv", row="y[1]") == pytest.approx(20.5, abs=0.1)
    assert get_mean("generate-quantities", directory, "--program", "m.stan") == pytest.approx(20.5, abs=0.1)
    assert get_mean("prior-predict", *model_arguments) == pytest.approx(0, abs=10)
    assert get_mean(
        "summary", *run_command("export", directory, "--output", "csv").stdout.split(), row="a[21]"
    ) == get_mean("summary", directory)
    assert "elpd" in run_command("loo", directory, "laplace").stdout
    assert (
        Path(run_command("plot", directory, "--kind", "forest").stdout.strip())
        .read_bytes()
        .startswith(b"\x89PNG")
    )
    assert "never overwrites" in run_command("sample", *model_arguments, "--output", directory).stderr
    assert load(directory).num_draws == 1100


def test_summary_goes_to_stdout_and_warnings_to_stderr():
    options = [
        "--seed",
        "1",
        "--chains",
        "2",
        "--iter-sampling",
        "30",
        "--max-treedepth",
        "1",
        "--inits",
        "0.5",
    ]
    command = [sys.executable, "-m", "stanlite", "sample", *SCHOOLS, *options]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    header, *rows = result.stdout.splitlines()
    assert header.split()[0] == "mean"
    assert {len(row.split()) for row in rows} == {10}
    for expected in ("Notice", "tree depth", "R-hat", "effective sample size"):
        assert expected in result.stderr
    assert run_command("sample", *SCHOOLS, *options).stdout == result.stdout


def test_compile_check_and_format_commands_succeed(tmp_path):
    assert "def log_density" in run_command("compile", SCHOOLS[0]).stdout
    assert run_command("check", *SCHOOLS).exit_code == 0
    assert "stanlite, version" in run_command("--version").stdout
    formatted = tmp_path / "formatted.stan"
    formatted.write_text(run_command("format", SCHOOLS[0]).stdout)
    assert "array[J] real y;" in formatted.read_text()
    assert run_command("check", formatted).stderr == ""


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["sample", "absent.stan"], "absent.stan"),
        (["sample", SCHOOLS[0]], "'J'"),
        (["sample", SCHOOLS[0], "absent.json"], "absent.json"),
        (["sample", *SCHOOLS, "--chains", "0"], "chains"),
        (["sample", *SCHOOLS, "--chains", "two"], "chains"),
        (["sample", *SCHOOLS, "--inits", "absent.json"], "absent.json"),
        (["sample", *SCHOOLS, "--step-size", "1", "--step-size", "2"], "4 chains"),
        (["check", SCHOOLS[1]], "data.json:1:"),
        (["compile", SCHOOLS[1]], "data.json:1:"),
        (["format", SCHOOLS[1]], "data.json:1:"),
    ],
)
def test_invalid_arguments_get_a_message(arguments, expected):
    result = run_command(*arguments)
    assert result.exit_code > 0
    assert expected in result.stderr
    assert result.stdout == ""


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
@pytest.mark.parametrize("engine", ["native", "autograd"])
def test_ctrl_c_stops_a_long_run(engine, tmp_path):
    program = tmp_path / "model.stan"
    program.write_text("parameters { real x; } model { x ~ std_normal(); }")
    options = ["--engine", engine, "--show-progress", "--iter-sampling", "2000000000", "--thin", "1000000"]
    with subprocess.Popen(
        [sys.executable, "-m", "stanlite", "sample", program, *options],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits SIG_IGN
    ) as process:
        try:
            assert b"Sampling" in process.stderr.read(200)  # the notice of a compilation may come first
            process.send_signal(signal.SIGINT)
            rest = process.communicate(timeout=60)[1]
        finally:
            process.kill()
    assert process.returncode == 130
    assert b"Interrupted" in rest and b"Traceback" not in rest


@pytest.mark.parametrize("path", sorted((ROOT / "examples").glob("*.py")), ids=lambda path: path.stem)
def test_examples_run(path, capsys):
    runpy.run_path(str(path), run_name="__main__")
    assert any(character.isdigit() for character in capsys.readouterr().out)


def test_stored_files_are_checked_and_kept():
    run_command("sample", *SCHOOLS, "--iter-sampling", 10, "--output", "run")
    Path("kept.nc").write_text("existing")
    assert "never overwrites" in run_command("export", "run", "--output", "kept.nc").stderr
    assert Path("kept.nc").read_text() == "existing"
    description = Path("run/run.json")
    description.write_text(json.dumps(json.loads(description.read_text()) | {"labels": 3}))
    assert "wrong kind of value for 'labels'" in run_command("summary", "run").stderr


@pytest.mark.parametrize("count", [10**5, 10**30])
def test_excessive_chain_count_is_refused(count):
    result = run_command("sample", *SCHOOLS, "--chains", count)
    assert result.exit_code == 1 and "chains must be an integer from 1 to" in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="uses /dev/full")
@pytest.mark.parametrize(("redirection", "expected"), [(">/dev/full", "No space left"), (">&-", "is closed")])
def test_unwritable_stdout_gets_a_message(redirection, expected):
    command = ["sh", "-c", f'"$@" {redirection}', "-", sys.executable, "-m", "stanlite", "--version"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 1 and expected in result.stderr and result.stderr.count("\n") == 1


@pytest.mark.parametrize("module", ["click", "stanlite.errors", "numpy", "datetime"])
def test_ctrl_c_during_an_import_gets_a_message(module):
    code = f"""import runpy, signal, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
sys.addaudithook(lambda event, args: event == "import" and args[0] == {module!r} and signal.raise_signal(2))
runpy.run_module("stanlite", run_name="__main__")"""
    result = subprocess.run([sys.executable, "-c", code, "sample", *SCHOOLS], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (130, "Interrupted.\n")
