"""The interpreter runs independent iterations as a batch. The results must be those of the plain loop."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from stanlite import DomainError, FatalError, Model

Y = np.linspace(-2, 3, 20)


def create_model(blocks):
    return Model.from_string("data { vector[20] y; }\n" + blocks, {"y": Y}, engine="autograd")


@pytest.mark.parametrize(
    ("body", "expected", "is_independent"),
    [
        ("{ v[n] += a; if (y[n] > 0) v[n] *= 2; }", lambda a: (Y + a) * (1 + (Y > 0)), True),
        ("if (n == 3) v[n] = a;", lambda a: np.where(np.arange(20) == 2, a, Y), True),
        ("for (k in 1:n) v[n] += a;", lambda a: Y + a * np.arange(1, 21), True),
        ("{ s -= a * y[n]; v[n] = 0; }", lambda a: np.full(20, -a * Y.sum()), True),
        ("{ s += a; v[n] = s; }", lambda a: a * np.arange(21, 41), False),
        ("v[n] = a + v[max(1, n - 1)];", lambda a: Y[0] + a * np.arange(1, 21), False),
        ("{ if (n == 3) break; v[n] = a; }", lambda a: np.where(np.arange(20) < 2, a, Y), False),
    ],
)
def test_batched_loop_matches_closed_form(body, expected, is_independent):
    looped = create_model(
        f"""parameters {{ real a; }}
            transformed parameters {{ vector[20] v = y; real s = 0; for (n in 1:20) {body} v += s; }}
            model {{ target += y' * v; }}"""
    )
    outermost = next(line for line in looped._bound._translation.module.lines if "for n in" in line.text)
    assert (outermost.independence is not None) == is_independent
    assert_allclose(looped.constrain([0.7])["v"], expected(0.7))
    assert_allclose(looped.log_density_gradient([0.7])[1], Y @ (expected(1.0) - expected(0.0)))


def test_print_preserves_iteration_order(capsys):
    create_model(
        "transformed data { for (n in 1:20) if (n % 7 == 0) print(n); else if (n % 9 == 1) print(-n); }"
    )
    assert capsys.readouterr().out.split() == ["-1", "7", "-10", "14", "-19"]


def test_error_reports_first_failing_iteration():
    with pytest.raises(DomainError, match="iteration 5"):
        create_model(
            'transformed data { for (n in 1:20) { real z = y[n + 1]; if (n == 5) reject("iteration ", n); } }'
        )
    with pytest.raises(FatalError, match="index 21 is out of range for 'v'"):
        create_model("transformed data { vector[20] v; for (n in 1:30) v[n] = n; }")


def test_find_nonfinite_statement_locates_line_in_loop():
    impossible = create_model("model { for (n in 1:20) {\n target += 1;\n target += log(n - 1); } }")
    assert impossible._bound.find_nonfinite_statement([]).line == 4
