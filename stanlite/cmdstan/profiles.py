"""Writes CmdStan's profile file, from times that are measured at a run's draws after it ends."""

import csv
import threading

import numpy as np

from stanlite.cmdstan.console import format_exception
from stanlite.errors import StanliteError
from stanlite.evaluation.bound_model import BoundModel
from stanlite.methods.profiling import profile_model
from stanlite.results.profile import Profile

_HEADER = (
    "name,thread_id,total_time,forward_time,reverse_time,"
    "chain_stack,no_chain_stack,autodiff_calls,no_autodiff_calls\n"
)
_MISSING = "NA"  # the sizes of Stan's autodiff stacks have no counterpart
_DURATION = 0.3  # seconds


def write_profile_file(
    path: str, model: BoundModel, draws: np.ndarray | None, gradient_count: int, draw_count: int
) -> None:
    """Write the time of each `profile` block in a run, at its unconstrained `draws`. A failure only warns."""
    try:
        rows = _sum_stages(profile_model(model, draws, _DURATION), gradient_count, draw_count)
        with open(path, "w", encoding="utf-8", newline="") as file:
            file.write(_HEADER)
            csv.writer(file, lineterminator="\n").writerows(rows)
    except (StanliteError, OSError) as error:
        print(format_exception(f"profile_file is not written: {error}"))


def _sum_stages(profile: Profile, gradient_count: int, draw_count: int) -> list[list[object]]:
    """Return a row for each name, in the order of the names, as CmdStan does."""
    counts, rows = {"gradient": gradient_count, "draw": draw_count, "run": 1}, []
    for name in sorted({block.name for block in profile.blocks}):
        blocks = [block for block in profile.blocks if block.name == name]
        forward = sum(block.forward_seconds * counts[block.per] for block in blocks)
        reverse = sum(block.reverse_seconds * counts[block.per] for block in blocks)
        times = [f"{seconds:.6g}" for seconds in (forward + reverse, forward, reverse)]
        calls = [
            sum(counts[block.per] for block in blocks if (block.per == "gradient") == is_gradient)
            for is_gradient in (True, False)
        ]
        rows.append([name, threading.get_ident(), *times, _MISSING, _MISSING, *calls])
    return rows
