"""The two real branches of Lambert's W."""

import math

from stanlite.dsl import INF, exp, log, log1p, real, sqrt, with_partials
from stanlite.library.domains import Domain
from stanlite.library.registry import UNARY, Real, register_elementwise
from stanlite.library.special.elementary import evaluate_polynomial

_BRANCH_POINT = -math.exp(-1.0)


def _refine_estimate(x: Real, guess: Real, branch_sign: float) -> Real:
    """Return W(x) by Iacono and Boyd's iteration (2017). `branch_sign` is 1 for W_0 and -1 for W_-1.

    The iteration starts from `guess`, or from the series about the branch point if `x` is near that point.
    """
    p = branch_sign * sqrt(2.0 * math.e * (x - _BRANCH_POINT))
    w = evaluate_polynomial(p, (-1.0, 1.0, -1.0 / 3.0, 11.0 / 72.0, -43.0 / 540.0)) if x < -0.25 else guess
    if abs(p) > 2e-3:
        for _ in range(5):
            w = w / (1.0 + w) * (1.0 + log(x / w))
    return w


@register_elementwise(UNARY, x=Domain("at least -1/e", lambda x: x >= _BRANCH_POINT))
@with_partials(lambda out, x: exp(-out) / (1.0 + out))
def lambert_w0(x: Real) -> Real:
    if (x == 0.0) | (x == INF):
        return x
    estimate = log1p(x)
    return _refine_estimate(x, estimate * (1.0 - log1p(estimate) / (2.0 + estimate)), 1.0)


@register_elementwise(UNARY, x=Domain("between -1/e and 0", lambda x: (x >= _BRANCH_POINT) & (x <= 0.0)))
@with_partials(lambda out, x: out / (1.0 + out) / x)
def lambert_wm1(x: Real) -> Real:
    if x == 0.0:
        return real(-INF)
    estimate = log(-x)
    return _refine_estimate(x, estimate - log(-estimate) * (1.0 - 1.0 / estimate), -1.0)
