"""Tests that a program's target factorises into the derived likelihood and the derived prior."""

from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from stanlite.analysis.observations import make_derivation_error
from stanlite.analysis.slicing import find_dependencies, slice_target
from stanlite.errors import CompileError, Span
from stanlite.evaluation.outputs import get_coordinate_indexes
from stanlite.evaluation.probe import MAX_CANDIDATES, POINT_COUNT, Arrays, Dataset, Probe, try_evaluate
from stanlite.frontend.syntax import Program, ProgramBlock
from stanlite.library.runtime.declarations import remove_constraints
from stanlite.results.predictions.validation.priors import find_singly_described, remove_densities
from stanlite.results.predictions.validation.rows import RowLayout, resample_rows, sample_rows
from stanlite.transforms.prior import PriorTerm

RELATIVE_TOLERANCE = 1e-9


def _is_constant(
    difference: np.ndarray, *operands: np.ndarray, tolerance: float = RELATIVE_TOLERANCE
) -> bool:
    """Return whether the finite elements of `difference` are equal, up to rounding in `operands`."""
    finite = np.isfinite(difference)
    scale = max(np.abs(operand[finite]).max(initial=1.0) for operand in operands)
    return not finite.any() or np.ptp(difference[finite]) <= tolerance * scale


def find_points(probe: Probe, program: Program) -> np.ndarray:
    """Return a few random points at which `program` has a finite density."""
    compute_density, valid_points = probe.create_density(program), list[np.ndarray]()
    candidates = probe.create_generator()(probe.dataset, MAX_CANDIDATES)
    for point in candidates:
        if len(valid_points) < POINT_COUNT and np.isfinite(compute_density(probe.dataset, point[None])).all():
            valid_points.append(point)
    return np.array(valid_points) if len(valid_points) > 1 else candidates[:POINT_COUNT]


@np.errstate(invalid="ignore")
def check_sum(probe: Probe, points: np.ndarray, prior: Program, likelihood: Program) -> None:
    """The target must be the `prior` plus the generated quantities of `likelihood`, up to a constant."""
    terms = try_evaluate(lambda: probe.create_outputs(likelihood)(probe.dataset, points))
    if terms is None:
        return  # the derived program reports its own error, at the draws
    names = [getattr(array, "name", "") for array in likelihood.generated_quantities]
    total = sum(terms[name].reshape(len(points), -1).sum(axis=1) for name in names if name)
    target, rest = (
        probe.create_density(slice_target(variant))(probe.dataset, points)
        for variant in (probe.program, prior)
    )
    if not _is_constant(target - rest - total, target, rest, np.asarray(total), tolerance=1e-7):
        reason = "the prior and the log likelihood of the observed variables do not add up to the target"
        raise make_derivation_error(reason, probe.program.blocks[ProgramBlock.MODEL])


class _RowTest(NamedTuple):
    """Tells whether a part of the prior behaves as a likelihood does when the rows of the data change."""

    probe: Probe
    layout: RowLayout
    points: np.ndarray
    compute_density: Callable[[Dataset, np.ndarray], np.ndarray]
    data: Arrays

    def evaluate_data(self, data: Arrays) -> np.ndarray:
        """Return the log density at each point, or NaN if `data` are invalid."""
        is_own = data is self.data
        result = try_evaluate(
            lambda: self.compute_density(
                self.probe.dataset if is_own else self.probe.bind_data(data), self.points
            )
        )
        return np.full(len(self.points), np.nan) if result is None else result

    def depends_on_rows(self, size: str) -> bool:
        row_count, full = self.layout.count_rows(self.data, size), self.evaluate_data(self.data)
        selections = [resample_rows(row_count)]
        if self.layout.is_resizable(size):
            selections += [sample_rows(row_count), np.arange(row_count // 2), np.zeros(2, int)]
        parts = (self.evaluate_data(self.layout.select_rows(self.data, size, rows)) for rows in selections)
        return not all(_is_constant(part - full, part, full) for part in parts)

    def is_linear_in_rows(self, size: str) -> bool:
        """Return whether each copy of the rows, or increment of a count, adds the same nonconstant term."""
        row_count = self.layout.count_rows(self.data, size)
        if size in self.layout.collect_sizes(self.probe.schema.declarations):
            rows = sample_rows(row_count)
            variants = [self.layout.select_rows(self.data, size, np.tile(rows, count)) for count in (1, 2, 3)]
        else:
            variants = [self.data | {size: np.asarray(row_count + count)} for count in (0, 1, 2)]
        one, two, three = map(self.evaluate_data, variants)
        is_linear = np.isfinite(three).any() and _is_constant(three - 2 * two + one, three)
        return bool(is_linear and not _is_constant(two - one, two, one))

    def is_undirected_graph(self, size: str) -> bool:
        """Return whether the rows are edges of a Markov random field: swapping their ends changes nothing."""
        indexes = {
            name: values
            for name, values in self.data.items()
            if values.dtype.kind == "i" and self.layout.find_axes(name, size)
        }
        if len(indexes) == 2 and all(values.ndim == 1 for values in indexes.values()):
            swapped = dict(zip(indexes, reversed(indexes.values())))
        elif len(indexes) == 1 and (values := indexes[name := min(indexes)]).ndim == 2:
            axis = 1 - self.layout.find_axes(name, size)[0]
            swapped = {name: np.flip(values, axis)} if values.shape[axis] == 2 else {}
        else:
            swapped = {}
        if not swapped:
            return False
        before, after = self.evaluate_data(self.data), self.evaluate_data(self.data | swapped)
        return bool(np.isfinite(after).any() and _is_constant(after - before, before, after))


@np.errstate(invalid="ignore")
def check_prior_ignores_rows(
    probe: Probe, points: np.ndarray, prior: Program, terms: Iterable[PriorTerm], outcomes: Collection[str]
) -> None:
    """No term of the `prior` may be a likelihood of rows of the data.

    The only density of a parameter's elements is their prior, however it uses the rows. Another density
    fails if it grows linearly with the rows. Any other term fails if it changes at all. `terms` is consumed
    only if the whole prior changes.
    """
    layout, data = RowLayout(probe.program), probe.get_inputs(probe.dataset)
    row_sizes, outcome_sizes = layout.collect_sizes(probe.schema.declarations), layout.collect_sizes(outcomes)

    def find_size(program: Program, is_density: bool) -> str | None:
        program = slice_target(program)
        used = find_dependencies(program, (program.transformed_parameters, program.model))
        used &= probe.schema.declarations.keys()
        sizes = [
            size
            for size in sorted(layout.collect_sizes(used) | used.intersection(layout.integers))
            if layout.is_resizable(size) or (not is_density and (size in outcome_sizes or size.isdigit()))
            if layout.count_rows(data, size) > 0
        ]
        if not sizes:
            return None
        test = _RowTest(probe, layout, points, probe.create_density(program), data)
        for size in sizes:
            is_strict = not is_density and size in row_sizes
            fails = (
                test.depends_on_rows(size)
                if is_strict
                else layout.is_resizable(size) and test.is_linear_in_rows(size)
            )
            if fails and (size in outcome_sizes or not test.is_undirected_graph(size)):
                return size
        return None

    if find_size(prior, False) is None:
        return
    full_prior = PriorTerm(probe.program.blocks[ProgramBlock.MODEL], True, prior)
    exempt_names = find_singly_described(probe, points)
    for term in (*terms, full_prior):
        if size := find_size(remove_densities(term.program, exempt_names), term.is_density):
            reason = (
                f"this term changes with the {size} rows of the data, so it is part of the likelihood, "
                "but it is not a density of data"
            )
            raise make_derivation_error(reason, term.span)


def _perturb_values(values: np.ndarray) -> Iterator[np.ndarray]:
    """Yield other values for an outcome. Some will break its constraints."""
    if values.ndim and len(values) > 1:
        yield values[resample_rows(len(values))]
        totals = values.reshape(len(values), -1).sum(axis=1)
        yield from (values[np.full(len(values), row)] for row in (totals.argmin(), totals.argmax()))
    yield from (
        values // 2 if values.dtype.kind == "i" else values / 2,
        values + 1,
        100 * values,
        -100 * values,
    )


def bind_altered_outcomes(probe: Probe, outcomes: Collection[str]) -> Iterator[tuple[str, Dataset]]:
    """Yield valid data sets that differ from the model's in one of the `outcomes`, each with its name."""
    data = probe.get_inputs(probe.dataset)
    for name in sorted(data.keys() & set(outcomes)):
        for values in _perturb_values(data[name]) if data[name].size else ():
            if dataset := try_evaluate(partial(probe.bind_data, data | {name: np.asarray(values)})):
                yield name, dataset


@np.errstate(invalid="ignore")
def check_prior_ignores_outcomes(
    probe: Probe, points: np.ndarray, prior: Program, terms: Iterable[PriorTerm], outcomes: Collection[str]
) -> None:
    """The support and the density of the `prior` must not change when the `outcomes` are altered."""
    used = find_dependencies(prior, (prior.parameters, prior.transformed_parameters, prior.model))
    if not (outcomes := used.intersection(outcomes)):
        return
    hint = "pass that value in as a separate data variable, which does not come from the outcome"
    generate_points, compute_density = probe.create_generator(), probe.create_density(prior)
    support, density = generate_points(probe.dataset, 1), compute_density(probe.dataset, points)
    for name, dataset in bind_altered_outcomes(probe, outcomes):
        is_moved = ~np.isclose(generate_points(dataset, 1), support, rtol=1e-12, atol=0, equal_nan=True)[0]
        for leaf, indexes in get_coordinate_indexes(list(map(remove_constraints, dataset.parameters))):
            if is_moved[np.asarray(indexes)].any():
                span = next(
                    node.span for node in prior.parameters if node.name == leaf.name.partition(".")[0]
                )
                raise make_derivation_error(
                    f"the bounds of '{leaf.name}' depend on the outcome '{name}'", span, hint
                )

        def is_changed(before: np.ndarray, after: np.ndarray | None) -> bool:
            if after is None:
                return False
            has_same_support = bool((np.isfinite(before) == np.isfinite(after)).all())
            return not (has_same_support and _is_constant(after - before, before, after))

        if is_changed(density, try_evaluate(partial(compute_density, dataset, points))):
            span = prior.blocks[ProgramBlock.MODEL]
            for term in terms:
                compute_term = probe.create_density(slice_target(term.program))
                if is_changed(compute_term(probe.dataset, points), compute_term(dataset, points)):
                    span = term.span
                    break
            raise make_derivation_error(f"the prior depends on the outcome '{name}'", span, hint)


def check_replicates_ignore_outcomes(
    probe: Probe, points: np.ndarray, predictive: Program, spans: dict[str, Span], outcomes: Collection[str]
) -> None:
    """The generated quantities of `predictive` that `spans` names must not change with the `outcomes`."""
    compute_outputs = probe.create_outputs(predictive)
    before = try_evaluate(lambda: compute_outputs(probe.dataset, points))
    for name, dataset in bind_altered_outcomes(probe, outcomes) if before else ():
        after = try_evaluate(partial(compute_outputs, dataset, points))
        for result, span in spans.items() if before and after else ():
            if not np.array_equal(before[result], after[result], equal_nan=True):  # type: ignore[index]
                reason = f"the prior predictive distribution depends on the observed '{name}'"
                raise make_derivation_error(reason, span, "pass that value in as a separate data variable")


def check_not_censored(probe: Probe, points: np.ndarray, prior: Program, name: str, span: Span) -> None:
    """An imputed outcome `name` must have no prior mass beyond its bounds: that would be a censoring term."""
    plain = list(map(remove_constraints, probe.dataset.parameters))
    leaf, indexes = next((x, np.ravel(y)) for x, y in get_coordinate_indexes(plain) if x.name == name)
    compute_density = probe.create_density(slice_target(prior))
    point = points[0]
    for bound, direction in zip(probe.compute_bounds(point, name), (-1, 1)):
        outside, is_finite = point.copy(), np.isfinite(bound)
        step = 1 if leaf.keyword == "int" else 1e-6 * (1 + np.abs(bound))
        outside[indexes[is_finite]] = (bound + direction * step)[is_finite]
        density = (
            try_evaluate(partial(compute_density, probe.dataset, outside[None])) if is_finite.any() else None
        )
        if density is not None and np.isfinite(density).all():
            raise CompileError(
                f"cannot derive the prior: the bounds of '{name}' cut off part of this distribution, "
                "which is evidence about its parameters, as in censoring",
                span,
                f"for a truncated prior add T[lower, upper]; for censored data, give '{name}' the size 0",
            )
