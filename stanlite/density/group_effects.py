"""The change of coordinates for group effects, which a density applies and a sampler tunes.

An effect θ has a prior location m and scale s that depend on other parameters. The rest of the model is taken
to add bt - dt²/2 to the log density, where t = θ - km. Data that identify θ give k = 0, and data that
identify only its contrasts, as with crossed effects, k = 1. Given m and s, the standardised effect (θ - m)/s
is then normal, and the sampler's coordinate u is that in its own standard units. The change is exact for any
fixed d, b and k.

The transform's parameters are a mode for each effect, then d for each element of all effects, then b.
A mode is 1 + k, or 0 for a disabled effect, which keeps the model's coordinates. For enabled effects, the
density outputs m for each element, then s. Stored runs have this layout.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from stanlite.density.context import ContextLayout
from stanlite.dsl import Array, sqrt, with_partials

MAX_COMPONENTS = 32  # of a multivariate effect: fitting each costs gradient evaluations


class Effect(NamedTuple):
    """A parameter's coordinates. A multivariate effect is taken as a sequence of conditionals."""

    start: int  # its first coordinate
    offset: int  # its first element, among those of all effects
    size: int
    centred: int  # 1 if its coordinates are θ, and 0 if they are standardised
    components: int
    stride: int  # from one component to the next, or 0 if it is not multivariate


def count_elements(effects: Sequence[Effect]) -> int:
    return sum(effect.size for effect in effects)


def get_context_layout(effects: Sequence[Effect]) -> ContextLayout:
    return ContextLayout(len(effects) + 2 * count_elements(effects), 2 * count_elements(effects))


def get_effect_slices(values: Array, start: Any, effect: Effect) -> tuple[Array, Array]:
    """Return the elements of `effect` in each half of `values[start:]`."""
    first, second = start + effect.offset, start + (len(values) - start) // 2 + effect.offset
    return values[first : first + effect.size], values[second : second + effect.size]


@with_partials(lambda out, x: -0.5 * out * out * out)
def _rsqrt(x: Any) -> Any:
    return 1.0 / sqrt(x)


def compute_conditional_moments(m: Any, s: Any, d: Any, b: Any, mode: Any) -> tuple[Any, Any]:
    """Return the mean and the standard deviation of the standardised effect."""
    sd = _rsqrt(1.0 + d * s * s)
    return s * (b - d * m * (2.0 - mode)) * (sd * sd), sd
