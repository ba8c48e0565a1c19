"""The integrators that a step may use, and their coefficients.

Each is a palindromic sequence of momentum and position updates, with coefficients that are odd in the step
size. So each is reversible and preserves volume for every density. They differ only in their energy error.
"""

import math

from stanlite.dsl import sin, tan

LEAPFROG = 0
# Leapfrog with coefficients that make it the exact flow of a standard normal, a rotation by the step size.
# Only the residual, the force's departure from that normal's, causes an energy error.
HARMONIC = 1
# Three harmonic stages, which integrate the residual by Gauss-Lobatto quadrature (Laskar and Robutel 2001).
# The error's part that is linear in the residual has order 6 in the step size, instead of order 2.
LOBATTO = 2

LOBATTO_STAGE_COUNT = 3
# For a longer step the coefficients grow linearly, so that the error bounds the adapted step size.
MAX_ROTATION_ANGLE = 0.5 * math.pi

_OUTER_FRACTION = 0.5 - 0.5 / math.sqrt(5)  # of a Lobatto step, in its first stage and in its last
_INNER_FRACTION = 1 - 2 * _OUTER_FRACTION
_OUTER_WEIGHT, _INNER_WEIGHT = 1 / 12, 5 / 12


def count_stages(integrator: int) -> int:
    """Return the gradients that one step takes."""
    return LOBATTO_STAGE_COUNT if integrator == LOBATTO else 1


def compute_harmonic_coefficients(step: float, fraction: float) -> tuple[float, float]:
    """Return the coefficients of the force and of the velocity that rotate by `fraction` * `step`."""
    angle = min(abs(step), MAX_ROTATION_ANGLE)
    return step / angle * tan(0.5 * fraction * angle), step / angle * sin(fraction * angle)


def get_stage_fraction(stage: int) -> float:
    """Return the fraction of a Lobatto step that `stage` covers."""
    return _INNER_FRACTION if stage == 1 else _OUTER_FRACTION


def compute_residual_coefficients(step: float) -> tuple[float, float]:
    """Return the Lobatto weights of the outer and inner nodes, less what the adjacent stages apply."""
    outer = compute_harmonic_coefficients(step, _OUTER_FRACTION)[0]
    inner = compute_harmonic_coefficients(step, _INNER_FRACTION)[0]
    return _OUTER_WEIGHT * step - outer, _INNER_WEIGHT * step - outer - inner
