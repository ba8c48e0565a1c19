"""Drives one chain's compiled loop from Python."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np

from stanlite.density.fields import FieldTarget
from stanlite.density.interface import Evaluator, find_failure
from stanlite.errors import DomainError, FatalError, SamplingError
from stanlite.mcmc import checkpoint
from stanlite.mcmc.adaptation.schedules import Monitor
from stanlite.mcmc.adaptation.step_size import StepSize
from stanlite.mcmc.algorithm import KernelContext, Statistics
from stanlite.mcmc.chain import STATISTICS
from stanlite.mcmc.chain_builder import ChainLoop, build_chain, compile_chain_loop, get_inherited_rescaling
from stanlite.mcmc.chain_view import ChainView
from stanlite.mcmc.hamiltonian import OUT_OF_DOMAIN, Hamiltonian, create_hamiltonian
from stanlite.mcmc.initial_points import InitializationFailure, Initializer, create_fixed_initializer
from stanlite.mcmc.integrators import LEAPFROG
from stanlite.mcmc.modes.table import ModeTable
from stanlite.mcmc.settings import ChainSettings
from stanlite.mcmc.vectors import allocate_padded_rows
from stanlite.utils import options

if TYPE_CHECKING:
    from stanlite.mcmc.whitened_target import WhitenedTarget


class Runner:
    """Owns one chain. Only one thread at a time may advance it.

    While the chain has a `whitened_target`, that is the model for all of warm-up. Only the user's initial
    points and the draws are converted.
    """

    def __init__(
        self,
        target: FieldTarget,
        settings: ChainSettings,
        initializer: Initializer,
        rng: np.random.BitGenerator,
    ) -> None:
        self.model, self.settings = target, settings
        self._initializer, self._rng = initializer, rng
        self._loop: ChainLoop | None = None
        inherited = get_inherited_rescaling(settings)
        self._set_target(self._load_target(inherited.whitening if inherited else b""))

    def _load_target(self, archive: bytes) -> "WhitenedTarget | None":
        if not archive:
            return None
        from stanlite.mcmc.whitened_target import load_whitened_target

        return load_whitened_target(self.model, archive)

    def _set_target(self, whitened_target: "WhitenedTarget | None") -> None:
        self.whitened_target = whitened_target
        self._context = KernelContext(whitened_target or self.model, self.settings.thread_count)
        self.density = self._context.target.density
        self._build_chain()

    def _build_chain(self) -> None:
        target = self.whitened_target
        is_whitened, integrator = target is not None, target.integrator if target else LEAPFROG
        self._chain, self._state = build_chain(
            self._context, self.settings, self._rng, is_whitened, integrator
        )

    @property
    def initializer(self) -> Initializer:
        return self._initializer

    @property
    def evaluators(self) -> list[Evaluator]:
        return list(self._context.evaluators.values())

    @property
    def completed_iterations(self) -> int:
        """The iterations since the last restart. Any thread may read it while the chain runs."""
        return self._chain.progress.item()

    def inspect_chain(self) -> ChainView:
        return ChainView(self._chain, self._state)

    def restart_chain(self) -> None:
        """Discard all state but the random stream and the modes."""
        modes, parameters = self._chain.modes, self._chain.hamiltonian.transform_parameters.copy()
        self._build_chain()
        if len(modes.means) > 0:
            self.enable_jumps(modes, parameters)

    def restart_at(self, position: np.ndarray) -> None:
        """Restart at `position`, in the model's coordinates. Later restarts use it too."""
        self._initializer = create_fixed_initializer(position)
        self.restart_chain()

    def restart_on(self, target: "WhitenedTarget", position: np.ndarray) -> None:
        """Restart at `position` of `target`, which the chain then samples."""
        self._initializer = create_fixed_initializer(position)
        self._set_target(target)

    def rewind_warmup(self, iteration: int) -> None:
        """Run warm-up again from `iteration`. The position and all adapted values are kept."""
        self._state = self._state._replace(iteration=iteration)
        self._chain.progress[0] = iteration

    def enable_jumps(self, modes: ModeTable, transform_parameters: np.ndarray) -> None:
        """Make a restarted chain jump between `modes`, which supply its metrics and fix its coordinates."""
        self._fix_coordinates(transform_parameters)
        self._chain = self._chain._replace(modes=modes)
        adaptation = self._state.adaptation._replace(next_metric_fit=self.settings.iter_warmup + 1)
        self._state = self._state._replace(adaptation=adaptation)

    def create_pilot(
        self, settings: ChainSettings, position: np.ndarray, rng: np.random.BitGenerator
    ) -> "Runner":
        """Return a chain at the model's `position`, with this chain's coordinates and integrator."""
        pilot = Runner(self.whitened_target or self.model, settings, create_fixed_initializer(position), rng)
        hamiltonian = pilot._chain.hamiltonian._replace(integrator=self._chain.hamiltonian.integrator)
        pilot._chain = pilot._chain._replace(hamiltonian=hamiltonian)
        pilot._fix_coordinates(self._chain.hamiltonian.transform_parameters)
        pilot.load_loop(self.load_loop())
        return pilot

    def _fix_coordinates(self, transform_parameters: np.ndarray) -> None:
        self._chain.hamiltonian.transform_parameters[:] = transform_parameters
        adaptation = self._state.adaptation._replace(next_transform_fit=self.settings.iter_warmup + 1)
        self._state = self._state._replace(adaptation=adaptation)

    def create_scratch_hamiltonian(self, reference: "Runner") -> tuple[Hamiltonian, Evaluator]:
        """Return a Hamiltonian with the coordinates and metric of `reference`, and its evaluator.

        That is this chain's evaluator. The points and the metric's scratch space are new.
        """
        chain_hamiltonian, shared = self._chain.hamiltonian, reference._chain.hamiltonian
        evaluator = next(x for x in self.evaluators if x.context == chain_hamiltonian.context)
        metric = shared.metric._replace(scratch=allocate_padded_rows(2, shared.metric.dimension))
        scratch = create_hamiltonian(evaluator, metric, self._chain.warmup.transform.output_count)
        return scratch._replace(transform_parameters=shared.transform_parameters), evaluator

    def spawn_rng(self) -> np.random.BitGenerator:
        """Return a new stream that the state of this chain's stream seeds, without advancing that."""
        return np.random.SFC64(self._rng.state["state"]["state"])

    def set_transitions(self, count: int) -> None:
        self._chain = self._chain._replace(schedule=self._chain.schedule._replace(transitions=count))

    def set_step_size(self, step_size: StepSize) -> None:
        self._state = self._state._replace(adaptation=self._state.adaptation._replace(step=step_size))

    def save_state(self, include_warmup: bool) -> checkpoint.Entries:
        entries = checkpoint.save_chain(self._chain, self._state, include_warmup)
        if self.whitened_target:
            entries["whitening"] = np.frombuffer(self.whitened_target.archive, np.uint8)
        return entries

    def restore_state(self, entries: Mapping[str, np.ndarray], include_warmup: bool) -> None:
        archive = entries["whitening"].tobytes() if "whitening" in entries else b""
        if archive != (self.whitened_target.archive if self.whitened_target else b""):
            self._set_target(self._load_target(archive))
        self._chain, self._state = checkpoint.restore_chain(self._chain, self._state, entries, include_warmup)
        if "release_effects" in entries:
            self._convert_coordinates(entries)

    def _convert_coordinates(self, entries: Mapping[str, np.ndarray]) -> None:
        """Evaluate the point of a 0.4.0 checkpoint in today's coordinates. Keep its metric and step size."""
        from stanlite.mcmc import migration

        chain, effects = self._chain, list(self._context.target.effects.values())
        chain.hamiltonian.transform_parameters[:] = migration.convert_parameters(entries, effects)
        self._chain = chain._replace(
            schedule=chain.schedule._replace(initializes_metric=False, search_step=False)
        )
        self._state = self._state._replace(point_index=-1)
        self._call_loop(0, migration.compute_model_position(entries)[None])
        self._chain = chain
        if self._state.point_index < 0:
            raise ValueError("the log density is not finite at the stored position")

    def load_loop(self, compiled_loop: ChainLoop | None = None) -> ChainLoop:
        """Return the chain's loop. The first call adopts a sibling chain's `compiled_loop`, or compiles."""
        self._loop = self._loop or compiled_loop or compile_chain_loop(self._chain, self._state)
        return self._loop

    def interrupt_chain(self) -> None:
        for evaluator in self.evaluators:
            evaluator.interrupt()

    def run_until(self, stop: int) -> None:
        """Initialize the chain if necessary, and run until `stop` iterations are complete."""
        settings, window = self.settings, self.settings.monitor_window
        if self._state.point_index < 0:
            self._initialize_chain()
            self._call_monitors(np.nan)
        if settings.schedule or settings.window_callback:
            first_stop = self._state.iteration - self._state.iteration % window + window
            for window_stop in range(first_stop, min(stop, settings.adaptation_iterations) + 1, window):
                self._call_loop(window_stop)
                rates = self.inspect_chain().acceptance_rates[window_stop - window : window_stop]
                self._call_monitors(rates.mean())
        self._call_loop(stop)

    def take_draws(self, first_row: int, row_count: int) -> tuple[np.ndarray, Statistics]:
        """Return positions and statistics from `first_row` on. Saved warm-up draws are the first rows."""
        positions, statistics = self._take_rows(first_row, row_count)
        if self.whitened_target:
            positions, log_jacobians = self.whitened_target.to_model(positions)
            statistics["lp"] = statistics["lp"] - log_jacobians
        return positions, statistics

    def _take_rows(self, first_row: int, row_count: int) -> tuple[np.ndarray, Statistics]:
        settings = self.settings
        if first_row < settings.saved_warmup:
            rows = slice(first_row, first_row + row_count)
            return self._chain.draws[rows], self._name_statistics(self._chain.statistics[:, rows])
        first_draw = first_row - settings.saved_warmup
        draws = np.empty((row_count, self.density.dimension))
        statistics = np.empty((len(STATISTICS), row_count))
        if row_count:
            schedule = self._chain.schedule._replace(first_row=first_draw)
            self._chain = self._chain._replace(schedule=schedule, draws=draws, statistics=statistics)
            self.run_until(settings.iter_warmup + (first_draw + row_count - 1) * settings.thin + 1)
        return draws, self._name_statistics(statistics)

    def _initialize_chain(self) -> None:
        rng = np.random.Generator(self._rng)
        target = None if self._initializer.is_from_warmup else self.whitened_target
        dimension = self.model.dimension if target else self.density.dimension
        for candidates in self._initializer.generate_candidates(dimension, rng):
            self._call_loop(0, target.from_model(candidates, rng) if target else candidates)
            if self._state.point_index >= 0:
                return
        raise InitializationFailure(candidates[-1])

    def _call_loop(self, stop: int, candidates: np.ndarray | None = None) -> None:
        candidates = np.empty((1, self.density.dimension)) if candidates is None else candidates
        loop = self.load_loop()
        try:
            self._state = loop(self._chain, self._state, candidates, stop)
        except DomainError:
            raise find_failure(self.evaluators) from None
        except FatalError as failure:  # raised by the kernel
            raise SamplingError(failure.message) from None

    def _call_monitors(self, acceptance_rate: float) -> None:
        """Call the kernel's window callback and the user's step size schedule."""
        settings, iteration, step_size = self.settings, self._state.iteration, self._state.adaptation.step
        monitor = Monitor(iteration, float(acceptance_rate), float(step_size.value), settings.iter_warmup)
        if settings.window_callback and iteration > 0:
            settings.window_callback(self._chain.kernel, self._chain.hamiltonian, monitor)
        if settings.schedule:
            value = options.check_interval("what step_size returns", settings.schedule(monitor), 0, np.inf)
            self.set_step_size(step_size._replace(value=value))

    def _name_statistics(self, rows: np.ndarray) -> Statistics:
        """Return `rows`, one for each of STATISTICS, under ArviZ's names."""
        recorded = dict(zip(STATISTICS, rows))
        return {
            "lp": recorded["lp"],
            "acceptance_rate": recorded["acceptance"],
            "step_size": recorded["step_size"],
            "n_steps": recorded["steps"].astype(np.int64),
            "diverging": np.zeros(recorded["lp"].shape, bool),
            "rejected": recorded["outcome"] == OUT_OF_DOMAIN,
        } | self._chain.kernel.compute_statistics(recorded)
