"""The suffix of a function's name determines its kind and its distribution."""

import pytest
from frontend.trees import check_code

from stanlite.frontend.function_kinds import FunctionKind, get_normalized_name


@pytest.mark.parametrize(
    "name, kind, distribution, normalized_name",
    [
        ("normal_lpdf", FunctionKind.LPDF, "normal", "normal_lpdf"),
        ("normal_lupdf", FunctionKind.LUPDF, "normal", "normal_lpdf"),
        ("poisson_log_lupmf", FunctionKind.LUPMF, "poisson_log", "poisson_log_lpmf"),
        ("std_normal_cdf", FunctionKind.CDF, "std_normal", "std_normal_cdf"),
        ("normal_lcdf", FunctionKind.LCDF, "normal", "normal_lcdf"),
        ("normal_lccdf", FunctionKind.LCCDF, "normal", "normal_lccdf"),
        ("my_lp_rng", FunctionKind.RNG, "my_lp", "my_lp_rng"),
        ("prior_lp", FunctionKind.LP, None, "prior_lp"),
        ("simplex_jacobian", FunctionKind.JACOBIAN, None, "simplex_jacobian"),
        *[(name, FunctionKind.PLAIN, None, name) for name in ("lp", "help", "f_lpdf_", "f_lupdf_x")],
    ],
)
def test_call_reports_kind_and_distribution_after_renaming(name, kind, distribution, normalized_name):
    call = check_code("model { target += exp(1.0); }").model[0].value._replace(name=name)
    assert (call.kind, call.distribution) == (kind, distribution)
    assert get_normalized_name(name) == normalized_name
