"""The forward-mode rules that autograd lacks for the library's fast paths. Importing this installs them."""

from typing import Any

import autograd.numpy as anp
from autograd.extend import defjvp


def _differentiate_cholesky(tangent: Any, factor: Any, a: Any) -> Any:
    inner = anp.linalg.solve(factor, anp.linalg.solve(factor, tangent).T)
    return anp.dot(factor, inner * (anp.tri(len(a)) - 0.5 * anp.eye(len(a))))


defjvp(anp.linalg.cholesky, _differentiate_cholesky)
defjvp(
    anp.linalg.solve,
    lambda tangent, x, a, b: -anp.linalg.solve(a, anp.dot(tangent, x)),
    lambda tangent, x, a, b: anp.linalg.solve(a, tangent),
)
