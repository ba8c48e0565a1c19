"""Functions of complex numbers and complex containers, against cmath and NumPy."""

import cmath

import numpy as np
import pytest
from library.checker import Case, Row, check_case
from library.complex_inputs import Z, draw_complex, tall, u, v

NAMES = "exp log log10 sqrt sin cos tan sinh cosh tanh asin acos atan asinh acosh atanh".split()  # noqa: SIM905
BRANCH_CUT_POINTS = [complex(x, zero) for x in (-2.0, 2.0) for zero in (0.0, -0.0)]

CASES = [
    *(Case(name, (z,), getattr(cmath, name)(z)) for name in NAMES for z in (0.3 + 0.4j, -1.7 - 2.2j)),
    *(
        Case(name, (z,), getattr(cmath, name)(z), fixed=True, atol=1e-15)
        for name in ("log", "sqrt", "asin", "acos", "acosh", "atanh")
        for z in BRANCH_CUT_POINTS
    ),
    Case("tanh", (800 + 1j,), 1 + 0j, fixed=True, atol=1e-15),
    Case("abs", (u,), abs(u)),
    Case("arg", (-1 - 2j,), cmath.phase(-1 - 2j)),
    Case("norm", (3 + 4j,), 25.0),
    Case("conj", (Z,), Z.conj()),
    Case("polar", (2.0, 0.5), cmath.rect(2, 0.5)),
    Case("proj", (complex(1, -cmath.inf),), complex(cmath.inf, 0)),
    Case("pow", (u, 0.5 + 1j), u ** (0.5 + 1j)),
    Case("pow", (0j, 2 + 0j), 0j, fixed=True),
    Case("size", ([u, u],), 2),
    Case("dims", (Row(u),), [1, 3]),
    Case("append_row", (Z, Row(u)), np.vstack([Z, u])),
    Case("block", (tall, 2, 1, 2, 2), tall[1:3, :2]),
    Case("rep_vector", (1 + 2j, 2), np.full(2, 1 + 2j)),
    Case("add_diag", (Z, 1 + 2j), Z + (1 + 2j) * np.eye(3)),
    Case("cumulative_sum", (u,), u.cumsum()),
    Case("sum", (Z,), Z.sum()),
    Case("prod", (Z,), Z.prod()),
    Case("dot_product", (u, Row(v[:3])), u @ v[:3]),
    Case("dot_self", (u,), u @ u),
    Case("rows_dot_self", (Z,), (Z * Z).sum(1)),
    Case("diag_pre_multiply", (u, Z), np.diag(u) @ Z),
    Case("multiply", (tall, Z), tall @ Z),
    Case("mdivide_right", (tall, Z), tall @ np.linalg.inv(Z)),
    Case("mdivide_right", (Row(u), Z), u @ np.linalg.inv(Z)),
    *(
        Case("fft", (x,), np.fft.fft(x), atol=1e-13)
        for x in (v, draw_complex(1), draw_complex(7), draw_complex(60))
    ),
    Case("inv_fft", (v,), np.fft.ifft(v)),
    Case("fft2", (tall,), np.fft.fft2(tall)),
    Case("inv_fft2", (tall,), np.fft.ifft2(tall)),
]


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values_and_derivatives(case):
    check_case(case)
