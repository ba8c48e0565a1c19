"""`Model.sample`: runs the chains, and keeps their draws in memory or streams them to a directory."""

import math
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import TypeVar, cast

import numpy as np

from stanlite.backends.threads import run_tasks
from stanlite.evaluation.outputs import describe_failures
from stanlite.evaluation.posterior import Posterior
from stanlite.mcmc import registry
from stanlite.mcmc.adaptation.events import WarmupEvent
from stanlite.mcmc.adaptation.options import DEFAULT_ADAPTATION, AdaptationOptions
from stanlite.mcmc.adaptation.stages import run_warmup
from stanlite.mcmc.initial_points import InitializationFailure
from stanlite.mcmc.runner import Runner
from stanlite.methods.adaptation_summary import summarize_adaptation
from stanlite.methods.common import encode_missing, wrap_method
from stanlite.methods.initial_values import create_initializer, make_initialization_error, resolve_inits
from stanlite.methods.jobs import Job
from stanlite.methods.progress import open_progress_bar
from stanlite.methods.sample_options import SampleOptions, build_chain_settings
from stanlite.results import Fit
from stanlite.results.io.locking import LockedDirectory
from stanlite.results.io.store import Groups, Manifest
from stanlite.results.io.writer import RunWriter, build_manifest
from stanlite.results.summary import get_entry
from stanlite.utils.cores import count_usable_cores

Result = TypeVar("Result")

_BLOCK_ELEMENTS = 2**20  # the maximum size of a block of one chain's rows
_BLOCK_SECONDS = 0.5  # of a chain's work that a kill can cost
_WORK_PER_LATENCY = 10  # the minimum ratio of a task's duration to the latency of its executor
# These options change no draw, so a run does not store them.
_EXECUTION_OPTIONS = (
    "timeout",
    "output",
    "executor",
    "show_progress",
    "parallel_chains",
    "threads_per_chain",
)


@wrap_method
def sample(model: Posterior, options: SampleOptions) -> Fit:
    """Draw from the posterior. Problems with the run are logged as warnings, to the logger "stanlite"."""
    if options.inv_metric is not None:
        from stanlite.methods.restart import resolve_metrics

        inv_metric = resolve_metrics(
            model, options.to_dict(), lambda changes: Run(model, options.replace(**changes)).finish_sampling()
        )
        options = options.replace(inv_metric=inv_metric)
    options = options.replace(inits=resolve_inits(model, options.inits, options.chains, options.seed))
    run = Run(model, options)
    if options.output is not None:
        run.writer = RunWriter(cast(LockedDirectory, options.output), is_new=True)
        run.writer.create_run(model.recipe, run.build_partial_manifest())
        run.writer.allocate_rows(run.layout, run.row_count, [None] * len(run.jobs))
    return run.finish_sampling()


class Run:
    """The jobs of a sampling run, and the destination of their rows. `options.inits` has one per chain."""

    def __init__(
        self, model: Posterior, options: SampleOptions, adaptation: AdaptationOptions = DEFAULT_ADAPTATION
    ) -> None:
        self.model, self.options = model, options
        self.writer: RunWriter | None = None
        self._deadline, self._stop_warnings = None, list[str]()
        if options.timeout:
            from stanlite.methods.stopping import Deadline

            self._deadline = Deadline(options.timeout)
        inits = cast(Sequence[object], options.inits)
        has_sampler = options.algorithm != registry.FIXED and model.dimension > 0
        settings = (
            build_chain_settings(options, model.dimension, adaptation)
            if has_sampler
            else [None] * options.chains
        )
        outputs = model.compute_outputs(np.empty((0, model.dimension)), np.random.SFC64(0))[0]
        kept_variables = _select_variables(list(outputs), options.variables)
        self.jobs = [
            Job(
                model,
                settings[chain],
                create_initializer(model, inits[chain]),
                options.seed,
                chain,
                kept_variables,
            )
            for chain in range(options.chains)
        ]
        self.warmup_row_count = settings[0].saved_warmup if settings[0] else 0
        self.row_count = self.warmup_row_count - (-options.iter_sampling // options.thin)
        self.layout = self.jobs[0].produce_rows(0)
        self._iter_warmup = settings[0].iter_warmup if settings[0] else 0
        self._row_size = model.dimension + sum(math.prod(values.shape[1:]) for values in outputs.values())
        stored = {name: value for name, value in options.to_dict().items() if name not in _EXECUTION_OPTIONS}
        self._info = model.info._replace(
            options=stored | {"iter_warmup": self._iter_warmup},
            seed=options.seed,
            saved_warmup=self.warmup_row_count,
        )
        self._thread_count, self._dispatcher = options.parallel_chains or count_usable_cores(), None
        if options.executor is not None:
            from stanlite.methods.remote import Dispatcher

            self._thread_count = options.chains
            self._dispatcher = Dispatcher(options.executor, self.jobs, inits)
        self._warmup_seconds = [0.0] * options.chains
        self._arrays: Groups = {}

    @property
    def _runners(self) -> list[Runner]:
        return [job.runner for job in self.jobs if job.runner]

    @property
    def warmup_events(self) -> list[WarmupEvent]:
        """The events of each chain in order, chain by chain."""
        return [event for job in self.jobs for event in job.warmup_events]

    def build_partial_manifest(self) -> Manifest:
        return build_manifest(self._info.to_description(self.layout, finished=False), self.model.recipe)

    def finish_sampling(self) -> Fit:
        """Run the remaining work of every job, and return the fit."""
        is_resumed, start_time = any(job.row_count for job in self.jobs), time.perf_counter()
        self._allocate_arrays()
        with self._open_progress_bar() as update_progress:
            if self._runners and any(job.row_count == 0 for job in self.jobs):
                self._run_warmup(update_progress)
            warmup_end_time = time.perf_counter()
            self._run_round(update_progress)
        if self.options.target_ess:
            self._extend_to_target(self.options.target_ess)
        timing = {"warm-up": warmup_end_time - start_time, "sampling": time.perf_counter() - warmup_end_time}
        return self._build_fit({"last resume": sum(timing.values())} if is_resumed else timing)

    def _open_progress_bar(self) -> AbstractContextManager[Callable[[], object]]:
        total = self.options.chains * (self._iter_warmup + self.options.iter_sampling)
        return open_progress_bar(self.options.show_progress, total, lambda: sum(self.count_iterations()))

    def _allocate_arrays(self) -> None:
        """Give the arrays of a run in memory `row_count` rows, and keep those that the chains produced."""
        if self.writer:
            return
        arrays = {
            group: {
                name: np.empty((len(self.jobs), self.row_count, *array.shape[1:]), array.dtype)
                for name, array in arrays.items()
            }
            for group, arrays in self.layout.items()
        }
        rows = slice(self.jobs[0].row_count)
        for group, previous_arrays in self._arrays.items():
            for name, array in previous_arrays.items():
                arrays[group][name][:, rows] = array[:, rows]
        self._arrays = arrays

    def _resize_run(self, draw_count: int) -> None:
        """Change the draws per chain after warm-up. All chains must be at the same row."""
        self.options = self.options.replace(iter_sampling=draw_count * self.options.thin)
        self.row_count = self.warmup_row_count + draw_count
        stored_options = {**self._info.options, "iter_sampling": self.options.iter_sampling}
        self._info = self._info._replace(options=stored_options)
        self._allocate_arrays()
        if self.writer:
            self.writer.resize_rows(self.row_count, [job.row_count for job in self.jobs])
            self.writer.write_manifest(self.build_partial_manifest())

    def _run_round(self, update_progress: Callable[[], object]) -> None:
        """Take every chain to `row_count`, or shorten the run to the row that they reach in `timeout`."""
        # Where warm-up gives no estimate, the first block is short and measures it.
        seconds_per_row = [
            seconds / self._iter_warmup * self.options.thin if self._iter_warmup and seconds else math.inf
            for seconds in self._warmup_seconds
        ]

        def run_until(stop: int) -> None:
            jobs = [job for job in self.jobs if job.row_count < stop]
            tasks = [partial(self._run_block, job, stop, seconds_per_row) for job in jobs]
            run_tasks(tasks, self._thread_count, self._interrupt_chains, update_progress)

        start = max(self.jobs[0].row_count, self.warmup_row_count)
        if self._deadline is None or start == self.row_count:
            run_until(self.row_count)
        elif (row := self._deadline.advance_rows(run_until, start, self.row_count)) < self.row_count:
            self._resize_run(row - self.warmup_row_count)
            self._stop_warnings.append(
                f"Sampling stopped at timeout={self._deadline.timeout:g} seconds, after "
                f"{self.options.iter_sampling} iterations of each chain."
            )

    def _extend_to_target(self, target_ess: int) -> None:
        """Add rounds until the parameters have `target_ess`. If none is kept, the kept variables count."""
        from stanlite.methods.stopping import choose_row_count, compute_min_ess, describe_shortfall

        names = [x for x in self._info.parameters if x in self.layout["draws"]] or list(self.layout["draws"])
        while True:
            draws = (self.writer.open_rows() if self.writer else self._arrays)["draws"]
            ess = compute_min_ess({name: draws[name][:, self.warmup_row_count :] for name in names})
            del draws  # Windows cannot replace a mapped file
            draw_count = self.row_count - self.warmup_row_count
            next_count = choose_row_count(len(self.jobs), draw_count, ess, target_ess)
            has_timed_out = self._deadline is not None and self._deadline.remaining_seconds <= 0
            if next_count == draw_count or has_timed_out:
                self._stop_warnings += describe_shortfall(ess, target_ess, has_timed_out)
                return
            self._resize_run(next_count)
            with self._open_progress_bar() as update_progress:
                self._run_round(update_progress)

    def count_iterations(self) -> list[int]:
        """Return the iterations that each chain has completed. Any thread may call it."""
        return [
            job.runner.completed_iterations if job.runner else job.row_count * self.options.thin
            for job in self.jobs
        ]

    def _interrupt_chains(self) -> None:
        for runner in self._runners:
            runner.interrupt_chain()

    def _run_warmup(self, update_progress: Callable[[], object]) -> None:
        """Run warm-up from the seed, since it is not stored. Chains that were past it take part again."""
        snapshots = {job.chain: job.take_snapshot() for job in self.jobs if job.row_count}
        for chain in snapshots:
            job = self.jobs[chain]
            self.jobs[chain] = Job(
                self.model, job.settings, job.initializer, job.seed, chain, job.kept_variables
            )

        def check_deadline() -> None:
            if self._deadline:
                self._deadline.check_warmup()

        def poll_warmup() -> None:
            update_progress()
            check_deadline()

        def advance_chains(chains: Sequence[int], stop: int) -> None:
            check_deadline()
            tasks = [partial(self._advance_warmup, self.jobs[chain], stop) for chain in chains]
            run_tasks(tasks, self._thread_count, self._interrupt_chains, poll_warmup)

        if not self._dispatcher:
            loop = None
            for runner in self._runners:
                loop = runner.load_loop(loop)
        run_stages = run_warmup
        if self.options.algorithm == "tempering":
            from stanlite.mcmc.tempering.warmup import run_tempering_warmup

            run_stages = run_tempering_warmup
        try:
            events = run_stages(self._runners, advance_chains, 1 if self._dispatcher else self._thread_count)
        except InitializationFailure as failure:
            raise make_initialization_error(self.model, *failure.args) from None
        for event in events:
            self.jobs[event.chain].warmup_events.append(event)
        for chain, snapshot in snapshots.items():
            self.jobs[chain].restore_snapshot(snapshot)

    def _run_step(self, job: Job, step: Callable[[Job, int], Result], argument: int) -> tuple[Result, float]:
        """Return the step's result, and its duration in seconds without an executor's latency."""
        if self._dispatcher:
            return self._dispatcher.run_step(job, step, argument)
        start_time = time.perf_counter()
        return step(job, argument), time.perf_counter() - start_time

    def _advance_warmup(self, job: Job, stop: int) -> None:
        self._warmup_seconds[job.chain] += self._run_step(job, Job.advance_warmup, stop)[1]

    def _run_block(self, job: Job, stop: int, seconds_per_row: list[float]) -> bool:
        """Produce and store a block of rows, and return whether any remain before the row `stop`."""
        first_row = job.row_count
        is_sampling = first_row >= self.warmup_row_count
        count = min(
            max(_BLOCK_ELEMENTS // (self._row_size + 8), 1),
            (stop if is_sampling else self.warmup_row_count) - first_row,
        )
        if is_sampling and (self.writer or self._dispatcher):
            latency = self._dispatcher.latency if self._dispatcher else 0.0
            duration = max(_BLOCK_SECONDS, _WORK_PER_LATENCY * latency)
            count = min(count, int(duration / max(seconds_per_row[job.chain], 1e-9)) + 1)
        produced, seconds = self._run_step(job, Job.produce_rows, count)
        block = {
            group: {
                name: encode_missing(produced[group][name], empty.dtype) for name, empty in arrays.items()
            }
            for group, arrays in self.layout.items()
        }
        if is_sampling:
            seconds_per_row[job.chain] = seconds / count
        if self.writer:
            snapshot = job.take_snapshot() if job.row_count >= self.warmup_row_count else None
            self.writer.append_rows(job.chain, first_row, block, snapshot)
        for group, arrays in self._arrays.items():
            for name, array in arrays.items():
                array[job.chain, first_row : job.row_count] = block[group][name]
        return job.row_count < stop

    def _build_fit(self, timing: dict[str, float]) -> Fit:
        writer, info, adapted = self.writer, self._info, dict[str, np.ndarray]()
        groups = writer.open_rows() if writer else self._arrays
        failure_count = sum(job.failure_count for job in self.jobs)
        first_failure = next((job.first_failure for job in self.jobs if job.failure_count), "")
        warnings = describe_failures(failure_count, len(self.jobs) * self.row_count, first_failure)
        warnings += self._stop_warnings
        if runners := self._runners:
            info, adapted, sampler_warnings = summarize_adaptation(
                self.model, runners, self.warmup_events, info, groups
            )
            warnings += sampler_warnings
        info = info._replace(failed=failure_count, incidents=warnings, timing=timing)
        snapshots = [job.take_snapshot() for job in self.jobs if job.row_count]
        fit = Fit(groups["draws"], groups["stats"], info, groups["sampler"] | adapted, self.model, snapshots)
        if writer:
            manifest = build_manifest(info.to_description(fit.groups, finished=True), self.model.recipe)
            export_csv = partial(fit.save_csvfiles, writer.path, replace=not writer.is_new)
            writer.finish_run(
                manifest, fit.groups, snapshots, export_csv if self.options.format == "csv" else None
            )
        return fit


def _select_variables(output_names: Sequence[str], variables: Sequence[str] | None) -> list[str]:
    """Return the `output_names` that belong to `variables`, or all. A tuple has one output per slot."""
    stems = dict.fromkeys(name.partition(".")[0] for name in output_names)
    for name in variables or ():
        get_entry(stems, name, "variable")
    return [name for name in output_names if name.partition(".")[0] in (variables or stems)]
