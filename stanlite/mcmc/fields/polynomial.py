"""Vector-valued quadratic polynomials in the hyperparameters' scores."""

from typing import NamedTuple

import numpy as np

from stanlite.dsl import Array, outlined
from stanlite.mcmc.vectors import Buffer, add_scaled, assign_scaled, dot

NO_VARIABLE = -1  # in `terms`: a factor of 1


class Polynomial(NamedTuple):
    """Σ z[i]·z[j]·coefficients[t], where (i, j) = terms[t]. The first term is the constant."""

    terms: Buffer
    coefficients: Buffer


def create_polynomial(constant: np.ndarray, terms: dict[tuple[int, int], np.ndarray]) -> Polynomial:
    indices = np.array([(NO_VARIABLE, NO_VARIABLE), *terms], np.int64)
    return Polynomial(indices, np.array([constant, *terms.values()]))


def _get_variable(scores: Array, index: int) -> float:
    return 1.0 if index == NO_VARIABLE else scores[index]


@outlined(None)
def evaluate_polynomial(polynomial: Polynomial, scores: Array, out: Array) -> None:
    terms, coefficients = polynomial
    assign_scaled(out, 1.0, coefficients[0])
    for term in range(1, len(terms)):
        weight = _get_variable(scores, terms[term, 0]) * _get_variable(scores, terms[term, 1])
        add_scaled(out, weight, coefficients[term])


@outlined(None)
def add_polynomial_gradient(polynomial: Polynomial, scores: Array, adjoint: Array, out: Array) -> None:
    """Add the gradient in `scores` of the product of `adjoint` and the polynomial to `out`."""
    terms, coefficients = polynomial
    for term in range(1, len(terms)):
        first, second, weight = terms[term, 0], terms[term, 1], dot(adjoint, coefficients[term])
        out[first] += weight * _get_variable(scores, second)
        if second != NO_VARIABLE:
            out[second] += weight * scores[first]
