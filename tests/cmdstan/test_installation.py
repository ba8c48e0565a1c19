"""The installation directory, its makefile and stanc."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import pytest
from cli_helpers import run_command

from stanlite.cmdstan.compiler import split_flags
from stanlite.cmdstan.entry import run_tool
from stanlite.cmdstan.installation import install_cmdstan
from stanlite.cmdstan.scripts import read_executable

pytestmark = pytest.mark.skipif(os.name == "nt" or not shutil.which("make"), reason="requires GNU make")


def run_make(*words):
    return subprocess.run(["make", *words], cwd=install_cmdstan("cmdstan"), capture_output=True, text=True)


def test_install_updates_its_own_directory():
    assert "set_cmdstan_path" in run_command("install-cmdstan", "a/b").output
    Path("a/b/make/local").write_text("STANCFLAGS += --O1\n")
    Path("a/b/bin/stanc").unlink()
    assert run_command("install-cmdstan", "a/b").exit_code == 0
    assert os.access("a/b/bin/stanc", os.X_OK)
    assert subprocess.check_output(["make", "-s", "print-STANCFLAGS"], cwd="a/b") == b"STANCFLAGS = --O1\n"


@pytest.mark.parametrize("names", [[], ["makefile"]])
def test_install_refuses_another_directory(names):
    Path("other").mkdir()
    for name in names:
        Path("other", name).write_text("CMDSTAN_VERSION := 2.39.0\n")
    result = run_command("install-cmdstan", "other")
    assert result.exit_code == 1
    assert "did not create it" in result.output
    assert [path.read_text() for path in Path("other").iterdir()] == ["CMDSTAN_VERSION := 2.39.0\n"] * len(
        names
    )


def test_executable_is_relocatable_and_names_stay_text(tmp_path):
    name = 'it\'s "a" $(b) `c`; d'
    (directory := tmp_path / name).mkdir()
    (directory / f"{name}.stan").write_text("#include part.stan\n")
    (directory / "part.stan").write_text("generated quantities { int answer = 42; } // é\n")
    result = run_make(str(directory / name), "STANCFLAGS+=--filename-in-msg=it's\\ $(b).stan")
    assert (result.returncode, result.stderr) == (0, "")
    shutil.copy(directory / name, "moved")
    shutil.rmtree(directory)
    assert read_executable(Path("moved")).file_name == "it's $(b).stan"
    Path("numpy.py").write_text("raise SystemExit(3)")  # the working directory is not on the module path
    subprocess.run(
        ["./moved", "sample", "num_samples=1", "algorithm=fixed_param"], check=True, capture_output=True
    )
    assert "\nlp__,accept_stat__,answer\n0,0,42\n" in Path("output.csv").read_text()


def test_info_starts_no_python(tmp_path):
    Path("model.stan").write_text("")
    assert run_make(str(tmp_path / "model")).returncode == 0
    output = subprocess.check_output(["./model", "info"], env={"PYTHONHOME": "absent"}, text=True)
    assert "STAN_THREADS=true\n" in output


def test_other_makefile_is_not_a_target(tmp_path):
    Path("query.mk").write_text("query:\n\t@echo $(STANCFLAGS)\n")
    result = run_make("-s", "STANCFLAGS=--O1", "-f", "makefile", "-f", str(tmp_path / "query.mk"), "query")
    assert (result.returncode, result.stdout) == (0, "--O1\n")


@pytest.mark.parametrize("word", ["USER_HEADER=a.hpp", "STANCFLAGS+=--allow-undefined", "print-CXXFLAGS"])
def test_cpp_is_refused(word, tmp_path):
    Path("model.stan").write_text("functions { real f(real x); }")
    result = run_make(word, str(tmp_path / "model"))
    assert result.returncode != 0
    assert "generates no C++" in result.stderr
    assert not Path("model").exists()


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" --include-paths='/a b',/c --name='m_model'", ["--include-paths=/a b,/c", "--name=m_model"]),
        ("--include-paths=/it's\\ a --name='it's'", ["--include-paths=/it's a", "--name=it's"]),
        ("--include-paths /a --O1", ["--include-paths", "/a", "--O1"]),
    ],
)
def test_split_flags(text, expected):
    assert split_flags(text) == expected


def test_stanc_describes_the_program(capsys):
    Path("parts").mkdir()
    Path("parts/data.stan").write_text("data { array[2] tuple(int, complex_vector[3]) pairs; }")
    Path("model.stan").write_text(
        "#include data.stan\nparameters { array[2] matrix[2, 2] a; }\nmodel { sum(a[1]) ~ normal(0, 1); }"
    )
    assert run_tool("stanc", ["model.stan", "--info", "--include-paths", "parts", "--allow-undefined"]) == 0
    members = [{"type": "int", "dimensions": 0}, {"type": "complex", "dimensions": 1}]
    assert json.loads(capsys.readouterr().out) == {
        "inputs": {"pairs": {"type": members, "dimensions": 1}},
        "parameters": {"a": {"type": "real", "dimensions": 3}},
        "transformed parameters": {},
        "generated quantities": {},
        "functions": ["sum"],
        "distributions": ["normal_lupdf"],
        "included_files": [os.path.join("parts", "data.stan")],
    }


def test_formatter_expands_includes_only_on_request(capsys):
    Path("part.stan").write_text("data{int N;}")
    Path("model.stan").write_text("#include part.stan\n")
    assert run_tool("stanc", ["model.stan", "--auto-format"]) == 1
    assert capsys.readouterr().out == ""
    assert run_tool("stanc", ["model.stan", "--auto-format", "--canonicalize=braces,includes"]) == 0
    assert capsys.readouterr().out == "data {\n  int N;\n}\n"
