"""The record of a probability distribution, and the registry of the library's distributions."""

from collections.abc import Mapping
from typing import NamedTuple, TypeAlias

from stanlite.dsl import INF
from stanlite.library.domains import Domain
from stanlite.library.lazy_tables import LazyTable
from stanlite.library.registry import Kernel


class ArgumentSize(NamedTuple):
    """A bound that is the size of the vector argument `name`, plus `offset`."""

    name: str
    offset: int = 0


SupportBound: TypeAlias = float | str | ArgumentSize
"""A constant, the name of an argument, or the size of one."""

ArgumentDomain: TypeAlias = Domain | str
"""The domain of every element, or the keyword of a constrained Stan type, such as "simplex"."""


class Support(NamedTuple):
    """Inclusive bounds on every element of the outcome. The outcome's domain may restrict it further."""

    lower: SupportBound = -INF
    upper: SupportBound = INF


class DistributionArgument(NamedTuple):
    """An argument of a density. A value with more than `event_rank` axes holds one entry for each event."""

    name: str
    domain: ArgumentDomain
    event_rank: int = 0


class GaussianForm(NamedTuple):
    """The `location` and `scale` arguments of a normal distribution, or of a scale mixture of normals.

    They are None if fixed at 0 and 1. A matrix `scale` is a Cholesky factor, unless `is_covariance`.
    If `is_logarithmic`, they describe the logarithm of the outcome.
    """

    location: str | None = None
    scale: str | None = None
    is_covariance: bool = False
    is_logarithmic: bool = False


class Distribution(NamedTuple):
    """A distribution of the library. The first of `arguments` is the outcome.

    - `log_density(label, varies, *arguments)` keeps every term if `varies` is None.
    - `cdfs` maps Stan names to the functions that compute its cdf, or a transform of its cdf.
    - `generator(rng, outcome, *parameters)` draws one event that has the size of `outcome`.
    - A generalised linear model is its `base` distribution at a linear predictor.
    """

    name: str
    arguments: tuple[DistributionArgument, ...]
    is_discrete: bool
    log_density: Kernel
    support: Support = Support()
    cdfs: Mapping[str, Kernel] = {}
    generator: Kernel | None = None
    gaussian: GaussianForm | None = None
    base: "Distribution | None" = None

    @property
    def event_ranks(self) -> tuple[int, ...]:
        return tuple(argument.event_rank for argument in self.arguments)

    def get_argument_index(self, name: str) -> int:
        return [argument.name for argument in self.arguments].index(name)


DISTRIBUTIONS: LazyTable[Distribution] = LazyTable()
