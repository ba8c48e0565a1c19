"""The Wiener first passage time, against its eigenfunction series integrated numerically."""

import itertools

import numpy as np
import pytest
from library.checker import Case, call_function, check_case
from scipy import integrate

from stanlite.errors import DomainError

ALPHA, TAU, BETA, DELTA = PARAMETERS = 1.4, 0.2, 0.35, 0.8
NODES, WEIGHTS = np.polynomial.legendre.leggauss(24)
HERMITE_NODES, HERMITE_WEIGHTS = np.polynomial.hermite_e.hermegauss(60)


def compute_density(t, sv=0.0, sw=0.0):
    if t < 0.004:  # it is below 1e-25
        return 0.0
    k = np.arange(1, 90)[:, None, None] * np.pi
    w, v = (1 - BETA + sw * NODES / 2)[:, None], DELTA + sv * HERMITE_NODES
    terms = k * np.sin(k * w) * np.exp(v * ALPHA * w - (v**2 + (k / ALPHA) ** 2) * t / 2) / ALPHA**2
    return WEIGHTS @ terms.sum(0) @ HERMITE_WEIGHTS / (2 * HERMITE_WEIGHTS.sum())


def integrate_piecewise(function, *breakpoints):
    return sum(
        integrate.quad(function, a, b, epsabs=1e-14 * (a < 2), epsrel=1e-11)[0]
        for a, b in itertools.pairwise(breakpoints)
    )


def make_cases():
    for y in (0.35, 0.9, 14.0):
        yield Case("wiener_lpdf", (y, *PARAMETERS), np.log(compute_density(y - TAU)))
        yield Case(
            "wiener_lcdf_unnorm",
            (y, *PARAMETERS),
            np.log(integrate_piecewise(compute_density, 0, y - TAU)),
            rtol=1e-10,
        )
        yield Case(
            "wiener_lccdf_unnorm",
            (y, *PARAMETERS),
            np.log(integrate_piecewise(compute_density, y - TAU, 40)),
            rtol=1e-10,
        )
    yield Case(
        "wiener_lpdf", ([0.35, 3.0], *PARAMETERS), np.log(compute_density(0.15) * compute_density(2.8))
    )
    yield Case("wiener_lpdf", (0.9, *PARAMETERS, 0.6, 1e-4), np.log(compute_density(0.7, 0.6)), fixed=(6,))

    def compute_averaged_density(t):
        return compute_density(t, 0.6, 0.2)

    for st in (0.3, 0.9):
        args, min_time = (0.9, *PARAMETERS, 0.6, 0.2, st), max(0.7 - st, 0)
        ramp = integrate_piecewise(
            lambda t, st=st: compute_averaged_density(t) * (0.7 - t) / st, min_time, 0.7
        )
        lower = integrate_piecewise(compute_averaged_density, 0, min_time) + ramp
        yield Case(
            "wiener_lpdf",
            args,
            np.log(integrate_piecewise(compute_averaged_density, min_time, 0.7) / st),
            fixed=st < 0.5 or (),
            rtol=1e-8,
        )
        yield Case("wiener_lcdf_unnorm", args, np.log(lower), fixed=True, rtol=1e-8)
    yield Case(
        "wiener_lccdf_unnorm",
        args,
        np.log(integrate_piecewise(compute_averaged_density, 0, 1, 30) - lower),
        fixed=True,
        rtol=1e-8,
    )


CASES = list(make_cases())


@pytest.mark.parametrize("case", CASES, ids=str)
def test_values_and_derivatives(case):
    check_case(case)


def test_lupdf_keeps_only_terms_of_varying_arguments():
    assert call_function("wiener_lupdf", 0.9, *PARAMETERS, varies=(False,) * 5) == 0
    kept = call_function("wiener_lupdf", 0.9, *PARAMETERS, varies=(False,) * 4 + (True,))
    assert kept == pytest.approx(np.log(compute_density(0.7)))


def test_outcome_below_nondecision_time_is_rejected():
    with pytest.raises(DomainError, match=r"wiener_lpdf: y is 0\.1, but must be finite and above tau"):
        call_function("wiener_lpdf", 0.1, *PARAMETERS)
