"""Measures the time of a gradient by source line, and the time in each `profile` block.

Totals are timed on the code that samples. A second, instrumented copy of the code gives their shares.
"""

import contextlib
import math
import os
import time
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from numbers import Real
from typing import NamedTuple

import numpy as np

from stanlite.analysis.profile_blocks import find_profile_blocks
from stanlite.backends.native.runtime.markers import REVERSE_PASS
from stanlite.backends.profiling import create_gradient_loop, create_recorder
from stanlite.errors import DataError, DomainError, SamplingError, Span, StanliteError
from stanlite.evaluation.bound_model import BoundModel
from stanlite.evaluation.outputs import BATCH_ELEMENTS
from stanlite.evaluation.translation import get_written_program
from stanlite.mcmc.initial_points import Initializer
from stanlite.results.profile import BlockTime, LineTime, Profile
from stanlite.utils.seeds import resolve_seed

_MAX_POINTS = 16
_INITIAL_RADIUS = 2.0
_TIMING_FRACTION = 1 / 3  # of the duration; the rest is for the instrumented code

Workload = Callable[[BoundModel], Callable[[int], object]]
"""Returns a function that makes a given number of evaluations of a model."""


class StackTime(NamedTuple):
    """The time per evaluation in which the statements at `spans`, outermost first, were running."""

    spans: list[Span]
    is_reverse: bool
    seconds: float


def profile_model(
    model: BoundModel, draws: np.ndarray | None = None, duration: float = 1.0, seed: int | None = None
) -> Profile:
    """Profile `model` at the unconstrained `draws` of some chains, or at initial points drawn with `seed`."""
    if not (isinstance(duration, Real) and 0 < duration < math.inf):
        raise StanliteError(f"duration must be a positive number of seconds, not {duration!r}")
    program, seed = get_written_program(model.program), resolve_seed(seed)
    with open(os.devnull, "w", encoding="utf-8") as sink, contextlib.redirect_stdout(sink):  # for `print`
        points = _draw_points(model, seed) if draws is None else _select_points(model, draws)
        measure = partial(_measure_workload, model, duration)
        gradient_stacks = measure(lambda model: create_gradient_loop(model.density, points))
        blocks = list(_sum_blocks(find_profile_blocks(program, "gradient"), "gradient", gradient_stacks))
        workloads: dict[str, Workload] = {
            "draw": partial(_create_output_loop, points, seed),
            "run": _create_transformed_data_loop,
        }
        for stage, workload in workloads.items():
            if spans := find_profile_blocks(program, stage):
                blocks += _sum_blocks(spans, stage, measure(workload))
    return Profile(
        model.engine,
        sum(stack.seconds for stack in gradient_stacks),
        sum_lines(gradient_stacks),
        sum(stack.seconds for stack in gradient_stacks if not stack.spans),
        blocks,
    )


def _select_points(model: BoundModel, draws: np.ndarray) -> np.ndarray:
    """Return evenly spaced `draws`."""
    chain_count, draw_count, dimension = draws.shape
    if dimension != model.dimension or not draw_count:
        raise DataError(
            f"the fit has {draw_count} draws of {dimension} unconstrained parameters, "
            f"but draws of {model.dimension} are required"
        )
    indexes = np.linspace(0, chain_count * draw_count, _MAX_POINTS, endpoint=False, dtype=int)
    return draws[np.divmod(indexes, draw_count)]


def _draw_points(model: BoundModel, seed: int) -> np.ndarray:
    """Return the valid points in the first batch of initial candidates that has any."""
    message = "the log density or its gradient is not finite"
    for batch in Initializer(_INITIAL_RADIUS).generate_candidates(
        model.dimension, np.random.default_rng(seed)
    ):
        points = []
        for point in batch:
            try:
                points += [point] * bool(np.isfinite(np.append(*model.log_density_gradient(point))).all())
            except DomainError as error:
                message = str(error)
        if points:
            return np.array(points)
    raise SamplingError(
        f"no random point is valid. At the last, {message}", hint="pass a fit, to profile at its draws"
    )


def _create_output_loop(points: np.ndarray, seed: int, model: BoundModel) -> Callable[[int], None]:
    rng = np.random.PCG64(seed)
    row_size = 1 + sum(values.size for values in model.compute_outputs(points[:1], rng)[0].values())
    batch_size = max(BATCH_ELEMENTS // row_size, 1)

    def compute_draws(count: int) -> None:
        for start in range(0, count, batch_size):
            model.compute_outputs(points[np.arange(start, min(start + batch_size, count)) % len(points)], rng)

    return compute_draws


def _create_transformed_data_loop(model: BoundModel) -> Callable[[int], None]:
    transform_data = model.compile_transformed_data()

    def repeat_block(count: int) -> None:
        for _ in range(count):
            transform_data()

    return repeat_block


def time_evaluations(
    run: Callable[[int], object], duration: float, clock: Callable[[], float] = time.thread_time
) -> float:
    """Return the seconds per evaluation of `run(count)`, from about `duration` seconds of calls."""
    run(1)  # allocates the working memory
    start_time, count, total_count = clock(), 1, 0
    while True:
        run(count)
        elapsed, total_count = clock() - start_time, total_count + count
        if elapsed >= duration:
            return elapsed / total_count
        count = math.ceil(total_count * (min(duration / elapsed - 1, 1) if elapsed else 1))


def _measure_workload(model: BoundModel, duration: float, workload: Workload) -> list[StackTime]:
    seconds = time_evaluations(workload(model), _TIMING_FRACTION * duration)
    recorder = create_recorder(model.engine, model.module, model.recipe.functions)
    run = workload(model.replace_engine(recorder.engine))
    run(1)
    weights = recorder.record_locations(partial(run, math.ceil((1 - _TIMING_FRACTION) * duration / seconds)))
    if not (total_weight := sum(weights.values())):
        return [StackTime([], False, seconds)]
    return [
        StackTime(
            [span for line in location if line != REVERSE_PASS and (span := model.module.get_span(line))],
            REVERSE_PASS in location,
            seconds * weight / total_weight,
        )
        for location, weight in weights.items()
    ]


def sum_lines(stacks: list[StackTime]) -> list[LineTime]:
    """Return the time of each line in `stacks`, slowest first."""
    spans = {span for stack in stacks for span in stack.spans}
    texts = {source: source.text.split("\n") for source in {span.source for span in spans}}
    keys = {span: (span.source.name, span.line, texts[span.source][span.line - 1].strip()) for span in spans}
    times = defaultdict[tuple[str, int, str], np.ndarray](lambda: np.zeros(3))  # as in `LineTime`
    for stack in stacks:
        for span in stack.spans[-1:]:
            times[keys[span]][int(stack.is_reverse)] += stack.seconds
        for key in {keys[span] for span in stack.spans}:
            times[key][2] += stack.seconds
    lines = [LineTime(*key, *seconds.tolist()) for key, seconds in times.items()]
    return sorted(lines, key=lambda line: (-line.seconds, line.file, line.line))


def _sum_blocks(blocks: Mapping[str, set[Span]], stage: str, stacks: list[StackTime]) -> Iterator[BlockTime]:
    for name, spans in blocks.items():
        seconds = [0.0, 0.0]
        for stack in stacks:
            if not spans.isdisjoint(stack.spans):
                seconds[stack.is_reverse] += stack.seconds
        yield BlockTime(name, stage, *seconds)
