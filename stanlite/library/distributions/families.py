"""Builds a `Distribution` and its Stan functions (densities, cdfs and generator) from one declaration."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from stanlite.dsl import (
    INF,
    Array,
    check_or_reject,
    check_same_shape,
    empty,
    exp,
    integer,
    real,
    sum_elementwise,
)
from stanlite.frontend.types import Type
from stanlite.library.distributions.distribution import (
    DISTRIBUTIONS,
    ArgumentDomain,
    Distribution,
    DistributionArgument,
    GaussianForm,
    Support,
    SupportBound,
)
from stanlite.library.domains import FINITE, INT_MAX, Domain, check_domain
from stanlite.library.registry import (
    FUNCTIONS,
    INTERNAL_OVERLOADS,
    Function,
    Kernel,
    Real,
    Rng,
    get_parameter_names,
    register_overload,
)

Varies = Sequence[bool]
Terms = list[tuple[str, Real]]
"""The terms of a log density, each after the names of the arguments that it involves."""

REPLICATE_SUFFIX = "_replicate_rng"  # of the internal function that calls a distribution's `generator`


class _PartialFunction(NamedTuple):
    """A function of the arguments of a distribution that are at `indexes`."""

    function: Kernel
    indexes: tuple[int, ...]

    def apply_to(self, values: Sequence[Any]) -> Any:
        return self.function(*[values[index] for index in self.indexes])


class _DomainCheck(NamedTuple):
    name: str
    domain: Domain
    dependencies: tuple[int, ...]  # the indexes of the other arguments that `domain` depends on


def register_distribution(
    name: str,
    domains: dict[str, Domain],
    terms: Sequence[Kernel],
    *,
    support: Kernel | None = None,
    tails: Kernel | None = None,
    ends: tuple[float | str, float | str] = (-INF, INF),
    tail_domain: Domain | None = None,
    rng: Kernel | None = None,
    without: tuple[str, ...] = (),
    gaussian: GaussianForm | None = None,
    other_cdfs: tuple[str, ...] = (),
) -> None:
    """Register a univariate distribution. All its kernels take scalar reals, even for counts.

    `domains` has the arguments in order, outcome first. The log density is the sum of `terms`, whose
    parameter names say which arguments they involve; it is -inf where `support`, named likewise, is false.

    `ends` are the bounds of the support: numbers, or names of arguments. `tails(*arguments)` returns the log
    cdf and log ccdf. It is called only between `ends`, the lower one included for a discrete outcome. The
    outcome's domain there is `tail_domain`: by default the density's if continuous, and any integer if not.

    `rng(rng, *parameters)` makes one draw. `without` lists the suffixes that Stan lacks. `other_cdfs` names
    registered functions that also compute the cdf.
    """
    names, checks = tuple(domains), _create_domain_checks(domains)
    slots = ["ints" if domain.is_integer else "reals" for domain in domains.values()]
    is_discrete = checks[0].domain.is_integer
    cdfs = {cdf_name: FUNCTIONS[cdf_name] for cdf_name in other_cdfs}
    if tails:
        outcome = checks[0]._replace(domain=tail_domain, dependencies=()) if tail_domain else checks[0]
        tail_checks = checks[1:] if is_discrete else [outcome, *checks[1:]]
        bounds = [names.index(end) if isinstance(end, str) else float(end) for end in ends]
        for cdf_name in (f"{name}_{suffix}" for suffix in ("cdf", "lcdf", "lccdf") if suffix not in without):
            cdfs[cdf_name] = _create_cdf(cdf_name, tail_checks, tails, bounds, is_discrete)
            register_overload(cdf_name, ", ".join(slots) + " -> real", cdfs[cdf_name])
    generator = None
    if rng:
        draw = _create_rng(f"{name}_rng", checks[1:], rng, is_discrete)
        generator = _ignore_outcome(lambda: draw)
        if "rng" not in without:
            register_overload(
                f"{name}_rng", f"{', '.join(slots[1:])} -> {slots[0]}" if slots[1:] else "-> real", draw
            )
    arguments = tuple(DistributionArgument(*item) for item in domains.items())
    log_density = create_summed_density(domains, terms, support)
    register_density(
        Distribution(name, arguments, is_discrete, log_density, Support(*ends), cdfs, generator, gaussian),
        ", ".join(slots),
    )


def register_density(distribution: Distribution, slots: str) -> None:
    """Register `distribution`, its normalised and unnormalised densities, and its internal generator.

    `slots` has the parameters of each signature, with `;` between signatures.
    """
    name, log_density, generator = distribution.name, distribution.log_density, distribution.generator
    label, unnormalized = (f"{name}_{x}{'mf' if distribution.is_discrete else 'df'}" for x in ("lp", "lup"))

    def sum_all_terms(*args: Any) -> Real:
        return log_density(label, None, *args)

    def sum_varying_terms(*args: Any, varies: Varies) -> Real:
        return log_density(label, varies, *args)

    DISTRIBUTIONS.register_value(name, distribution)
    pattern = slots.replace(";", " -> real;") + " -> real"
    register_overload(label, pattern, sum_all_terms)
    register_overload(unnormalized, pattern, sum_varying_terms)
    if generator:
        signatures = (", ".join(["T", *signature.split(", ")[1:]]) for signature in slots.split("; "))
        register_overload(
            name + REPLICATE_SUFFIX,
            "; ".join(f"{signature} -> T" for signature in signatures),
            lambda rng, *args: generator(rng, *args),
            table=INTERNAL_OVERLOADS,
        )


def register_multivariate(
    slots: str,
    domains: tuple[ArgumentDomain, ...],
    *,
    discrete: bool = False,
    event: tuple[int, ...] = (),
    ends: tuple[SupportBound, SupportBound] = (-INF, INF),
    replicate: Kernel | None = None,
    has_rng: bool = True,
    gaussian: GaussianForm | None = None,
    cdfs: dict[str, Kernel] | None = None,
) -> Callable[[Function], Function]:
    """Register a density of containers. `terms(label, *arguments)` checks `domains` and returns its Terms.

    `event` has the event ranks, if the density also takes arrays of events. `replicate` is the generator,
    where Stan's `_rng` function takes other parameters than the density or, unless `has_rng`, is missing.
    `cdfs` maps Stan names to its cdf, lcdf and lccdf, which take the same `slots`.
    """

    def register_terms(terms: Function) -> Function:
        name, names = terms.__name__, get_parameter_names(terms)[1:]

        def compute_log_density(label: str, varies: Varies | None, *args: Any) -> Real:
            result = real(0)
            for involved, value in terms(label, *args):
                if _is_kept(varies, [names.index(argument) for argument in involved.split()]):
                    result = result + value
            return result

        ranks = event or tuple(map(_get_slot_rank, slots.split(", ")))
        arguments = tuple(DistributionArgument(*fields) for fields in zip(names, domains, ranks, strict=True))
        generator = replicate or (_ignore_outcome(lambda: FUNCTIONS[f"{name}_rng"]) if has_rng else None)
        register_density(
            Distribution(
                name,
                arguments,
                discrete,
                compute_log_density,
                Support(*ends),
                cdfs or {},
                generator,
                gaussian,
            ),
            slots,
        )
        for cdf_name, cdf in (cdfs or {}).items():
            register_overload(cdf_name, f"{slots} -> real", cdf)
        return terms

    return register_terms


def _get_slot_rank(slot: str) -> int:
    """Return the highest rank among the alternatives of `slot`, such as "vector|matrix"."""
    return max(Type(form.removeprefix("array[] "), form.count("[]")).rank for form in slot.split("|"))


def _ignore_outcome(get_rng: Callable[[], Kernel]) -> Kernel:
    """Return a generator that calls `get_rng()`, which may be registered later, on the parameters alone."""
    return lambda rng, outcome, *parameters: get_rng()(rng, *parameters)


def _is_kept(varies: Varies | None, indexes: Sequence[int]) -> bool:
    """Return whether a term that involves the arguments at `indexes` is part of the density."""
    return varies is None or True in [varies[index] for index in indexes]


def _check_arguments(label: str, checks: Sequence[_DomainCheck], args: Sequence[Any]) -> list[Real]:
    """Apply `checks` to the trailing scalars of `args`, and return all of `args` as reals."""
    values = [real(x) for x in args]
    for check, value in zip(checks, values[len(values) - len(checks) :]):
        check_domain(f"{label}: {check.name}", check.domain, value, *[values[i] for i in check.dependencies])
    return values


def _get_argument_indexes(domains: dict[str, Domain], names: Sequence[str]) -> tuple[int, ...]:
    return tuple(map(list(domains).index, names))


def _create_domain_checks(domains: dict[str, Domain]) -> list[_DomainCheck]:
    return [
        _DomainCheck(name, domain, _get_argument_indexes(domains, get_parameter_names(domain.test)[1:]))
        for name, domain in domains.items()
    ]


def create_summed_density(
    domains: dict[str, Domain], terms: Sequence[Kernel], support: Kernel | None
) -> Kernel:
    """Return the `Distribution.log_density` of independent scalars, from `register_distribution`'s inputs."""

    def bind_arguments(function: Kernel) -> _PartialFunction:
        return _PartialFunction(function, _get_argument_indexes(domains, get_parameter_names(function)))

    checks, bound_terms = _create_domain_checks(domains), list(map(bind_arguments, terms))
    predicate = bind_arguments(support) if support else None

    def compute_log_density(label: str, varies: Varies | None, *args: Any) -> Real:
        kept = [term for term in bound_terms if _is_kept(varies, term.indexes)]

        def compute_element(*scalars: Any) -> Real:
            values = _check_arguments(label, checks, scalars)
            # Only the terms in the outcome are conditional, so that the others can be hoisted from the loop.
            inside = predicate is None or not (varies is None or True in varies) or predicate.apply_to(values)
            result = real(0) if inside else real(-INF)
            for term in kept:
                result = result + (term.apply_to(values) if 0 not in term.indexes or inside else 0.0)
            return result

        return sum_elementwise(compute_element, *args)

    return compute_log_density


def _create_cdf(
    label: str, checks: list[_DomainCheck], tails: Kernel, bounds: list[Any], is_discrete: bool
) -> Kernel:
    """Return the cdf, lcdf or lccdf named `label`. Each of `bounds` is a float, or an argument's index."""

    def compute_element(*scalars: Any) -> Real:
        values = _check_arguments(label, checks, scalars)
        lower, upper = [values[bound] if isinstance(bound, int) else bound for bound in bounds]
        side = 1 if label.endswith("_lccdf") else 0
        if values[0] < lower if is_discrete else values[0] <= lower:
            return real((-INF, 0.0)[side])
        if values[0] >= upper:
            return real((0.0, -INF)[side])
        return tails(*values)[side]

    def compute_cdf(*args: Any) -> Real:
        logarithm = sum_elementwise(compute_element, *args)
        return exp(logarithm) if label.endswith("_cdf") else logarithm

    return compute_cdf


def _create_rng(label: str, checks: list[_DomainCheck], draw: Kernel, is_discrete: bool) -> Kernel:
    """Return the vectorised `_rng` function named `label`, from the scalar kernel `draw`."""

    def draw_element(rng: Rng, *scalars: Any) -> Any:
        values = _check_arguments(label, checks, (0.0, *scalars))[1:]
        for check, value in zip(checks, values):
            check_domain(f"{label}: {check.name}", FINITE, value)
        result = draw(rng, *values)
        if not is_discrete:
            return result
        check_or_reject(result <= INT_MAX, f"{label}: the draw is ", result, ", too large for an integer")
        return integer(result)

    def draw_elements(rng: Rng, *args: Any) -> Any:
        arrays = [x for x in args if isinstance(x, Array)]
        if len(arrays) == 0:
            return draw_element(rng, *args)
        for other in arrays[1:]:
            check_same_shape(arrays[0], other)
        draws = empty(arrays[0].shape, int if is_discrete else float)
        for i in range(len(draws)):
            draws[i] = draw_element(rng, *[x[i] if isinstance(x, Array) else x for x in args])
        return draws

    return draw_elements
