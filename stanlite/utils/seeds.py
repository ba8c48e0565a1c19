"""Seeds, and the independent random number streams that a run derives from one."""

import os

from numpy.random import SFC64, BitGenerator

from stanlite.utils.options import check_integer


def resolve_seed(seed: int | None) -> int:
    """Return `seed` after validating it, or a random seed if it is None."""
    return int.from_bytes(os.urandom(4)) if seed is None else check_integer("seed", seed, 0)


def create_sampler_rng(seed: int, chain: int = 0) -> BitGenerator:
    """Return the stream for the transitions of `chain`, or for one path of an optimizer."""
    return SFC64([chain, seed])


def create_output_rng(seed: int, chain: int = 0) -> BitGenerator:
    """Return the stream for the generated quantities of `chain`, which thus cannot affect its transitions."""
    return SFC64([seed, chain, 1])


def create_conditional_rng(seed: int, chain: int = 0) -> BitGenerator:
    """Return the stream for draws given integer parameters, which `create_output_rng` has drawn."""
    return SFC64([seed, chain, 2])
