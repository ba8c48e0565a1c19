from pathlib import Path

import pytest

from stanlite import CompileError, DomainError, Model
from stanlite.evaluation import translation_cache


@pytest.fixture(autouse=True)
def cache_directory(tmp_path, monkeypatch):
    monkeypatch.setenv("STANLITE_MODEL_CACHE", str(tmp_path / "models"))


def compute_log_density(path, **options):
    return Model(path, engine="autograd", **options).log_density([2.0])


def write_program(path, model, functions=""):
    Path(path).write_text(f"functions {{ {functions} }} parameters {{ real x; }}\nmodel {{\n{model}\n}}")


def test_stored_translation_is_reused_until_the_text_changes(monkeypatch):
    write_program("a.stan", "target += 3 * x;")
    assert compute_log_density("a.stan") == 6
    with monkeypatch.context() as patch:
        patch.delattr(translation_cache, "check_source")
        assert compute_log_density("a.stan") == 6
    write_program("a.stan", "target += 4 * x;")
    assert compute_log_density("a.stan") == 8


def test_edit_of_an_included_file_takes_effect():
    write_program("a.stan", "#include term.stan")
    for factor in (3, 4):
        Path("term.stan").write_text(f"target += {factor} * x;")
        assert compute_log_density("a.stan") == 2 * factor


def test_error_names_the_file_of_each_copy():
    for path in ("a.stan", "b.stan", "a.stan"):
        write_program(path, "1 ~ normal(0, -x);")
        with pytest.raises(DomainError, match=f"{path}:3"):
            compute_log_density(path)


def test_function_without_a_body_is_refused_after_a_run_that_supplied_it():
    write_program("a.stan", "target += f(x);", "real f(real x);")
    assert compute_log_density("a.stan", functions={"f": lambda x: 5 * x}) == 10
    with pytest.raises(CompileError):
        compute_log_density("a.stan")


def test_tree_that_is_too_deep_to_pickle_is_translated_each_time():
    write_program("a.stan", f"target += {' + '.join(['x'] * 2500)};")
    assert [compute_log_density("a.stan") for _ in range(2)] == [5000, 5000]
