"""The work of one chain, in steps that run locally or on an executor, with snapshots between them."""

import json
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from numpy.random import Generator

from stanlite.errors import RunError
from stanlite.evaluation.posterior import Posterior
from stanlite.mcmc.adaptation.events import WarmupEvent
from stanlite.mcmc.checkpoint import migrate_positional_entries
from stanlite.mcmc.initial_points import Initializer
from stanlite.mcmc.runner import Runner
from stanlite.mcmc.settings import ChainSettings
from stanlite.results.io.store import Groups
from stanlite.utils.seeds import create_output_rng, create_sampler_rng

STATE_FORMAT = 2  # a new entry with a default does not change it
Snapshot = Mapping[str, np.ndarray]


class Job:
    """One chain and its generated quantities. If `settings` is None, the parameters keep their inits."""

    def __init__(
        self,
        model: Posterior,
        settings: ChainSettings | None,
        initializer: Initializer,
        seed: int,
        chain: int,
        kept_variables: Sequence[str],
    ) -> None:
        self.model, self.settings, self.initializer = model, settings, initializer
        self.seed, self.chain, self.kept_variables = seed, chain, kept_variables
        self._sampler_rng, self._output_rng = create_sampler_rng(seed, chain), create_output_rng(seed, chain)
        self.runner = settings and Runner(model, settings, initializer, self._sampler_rng)
        self.row_count, self.failure_count, self.first_failure = 0, 0, ""
        self.warmup_events: list[WarmupEvent] = []

    def advance_warmup(self, stop: int) -> None:
        assert self.runner
        self.runner.run_until(stop)

    def produce_rows(self, count: int) -> Groups:
        """Return the next `count` rows of each array."""
        if self.runner:
            positions, stats = self.runner.take_draws(self.row_count, count)
        else:
            rng = Generator(create_sampler_rng(self.seed, self.chain))
            point = next(self.initializer.generate_candidates(self.model.dimension, rng))[0]
            positions, stats = np.broadcast_to(point, (count, len(point))), {"lp": np.zeros(count)}
        values, failures = self.model.compute_outputs(positions, self._output_rng)
        self.row_count += count
        self.failure_count += len(failures)
        if failures and not self.first_failure:
            self.first_failure = str(failures[0])
        keeps_parameters = all(name in self.kept_variables for name in self.model.info.parameters)
        return {
            "draws": {name: values[name] for name in self.kept_variables},
            "stats": stats,
            "sampler": {"position": positions} if self.runner and keeps_parameters else {},
        }

    @property
    def _is_in_warmup(self) -> bool:
        """True if no rows have been produced, or saved warm-up draws remain."""
        return self.settings is not None and self.row_count < max(self.settings.saved_warmup, 1)

    def take_snapshot(self) -> Snapshot:
        """Return the job's state: `rows`, JSON under `state`, and the chain's named entries."""
        state = {
            "format": STATE_FORMAT,
            "failure_count": self.failure_count,
            "first_failure": self.first_failure,
            "sampler_rng": self._sampler_rng.state,
            "output_rng": self._output_rng.state,
            "warmup_events": [event._asdict() for event in self.warmup_events],
        }
        text = json.dumps(state, default=lambda value: value.tolist())
        entries = self.runner.save_state(self._is_in_warmup) if self.runner else {}
        return {"rows": np.array(self.row_count), "state": np.array(text), **entries}

    def restore_snapshot(self, snapshot: Snapshot) -> None:
        """Continue from `snapshot`, or raise RunError if it is damaged or from a later version."""
        try:
            state, entries = json.loads(snapshot["state"].item()), snapshot
            if isinstance(state, list):
                state, entries = self._migrate_positional_snapshot(state, snapshot)
            if state["format"] != STATE_FORMAT:
                raise ValueError(f"its format is {state['format']}, expected {STATE_FORMAT}")
            self.row_count = int(snapshot["rows"])
            self.failure_count = state.get("failure_count", 0)
            self.first_failure = state.get("first_failure", "")
            self.warmup_events = [WarmupEvent(**event) for event in state.get("warmup_events", ())]
            self._sampler_rng.state, self._output_rng.state = state["sampler_rng"], state["output_rng"]
            if self.runner:
                self.runner.restore_state(entries, self._is_in_warmup)
        except (ValueError, TypeError, LookupError, OverflowError) as error:
            raise RunError(f"chain {self.chain + 1} cannot continue from its checkpoint: {error}") from None

    def _migrate_positional_snapshot(
        self, values: list[Any], snapshot: Snapshot
    ) -> tuple[dict[str, Any], Snapshot]:
        """Convert a snapshot of release 0.4.0, whose JSON `values` and arrays are positional."""
        _, failure_count, first_failure, (sampler_rng, output_rng), scalars = values
        state = {
            "format": STATE_FORMAT,
            "failure_count": failure_count,
            "first_failure": first_failure,
            "sampler_rng": sampler_rng,
            "output_rng": output_rng,
        }
        if self.settings is None:
            return state, {}
        has_joined = scalars[4]
        if has_joined:
            event = WarmupEvent("restart", self.chain, 0, "join", "negligible_region", {})
            state["warmup_events"] = [event._asdict()]
        arrays = [snapshot[str(index)] for index in range(sum(map(str.isdigit, snapshot)))]
        return state, migrate_positional_entries(
            scalars, arrays, self.settings.algorithm, self.model.dimension
        )
