"""STANLITE_DEBUG prints and verifies the IR after each pass."""

import re

import pytest
from backends.native.programs import DIMENSION, PROGRAMS, make_data

from stanlite import Model
from stanlite.backends import native
from stanlite.backends.native import pipeline
from stanlite.backends.native.ir.verify import VerificationError
from stanlite.backends.native.runtime.abi import infer_type


def add_one(x):
    return x + 1.0


@pytest.mark.parametrize("function", PROGRAMS)
def test_ir_is_valid_after_every_pass(function, monkeypatch, capsys):
    monkeypatch.setenv("STANLITE_DEBUG", "1")
    main = pipeline.lower_density(function, DIMENSION, infer_type((make_data(101),), False), None)
    pipeline.run_passes(main, True, DIMENSION, 3)
    pass_names = re.findall(r"; IR after (\w+)", capsys.readouterr().err)
    assert pass_names[0] == "lowering" and pass_names[-1] == "outline_duplicate_loops"
    assert {"fuse_loops", "stage_static_work", "differentiate_function"} <= set(pass_names)


def test_model_prints_ir_and_assembly_to_stderr(monkeypatch, capsys):
    monkeypatch.setenv("STANLITE_DEBUG", "1")
    model = Model.from_string("parameters { real x; } model { target += exp(x); }")
    assert model.log_density([0.0]) == 1.0
    output = capsys.readouterr()
    assert "math.exp" in output.err and "define i32 @enter_main" in output.err and not output.out


def test_cache_is_neither_read_nor_written(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("STANLITE_DEBUG", "0")
    native.compile_function(add_one, 1.0, cache=(tmp_path, "cached"))
    assert not capsys.readouterr().err
    monkeypatch.setenv("STANLITE_DEBUG", "1")
    for key in ("cached", "uncached"):
        assert native.compile_function(add_one, 1.0, cache=(tmp_path, key))(2.0) == 3.0
        assert "; LLVM assembly" in capsys.readouterr().err
    assert len(list(tmp_path.iterdir())) == 1


def test_pass_that_breaks_the_ir_is_named(monkeypatch, capsys):
    def reverse_ops(function):
        function.body.ops.reverse()

    monkeypatch.setenv("STANLITE_DEBUG", "1")
    monkeypatch.setattr(pipeline, "hoist_loop_work", reverse_ops)
    with pytest.raises(VerificationError, match="does not dominate"):
        native.compile_function(add_one, 1.0)
    assert re.findall(r"; IR after (\w+)", capsys.readouterr().err)[-1] == "reverse_ops"
