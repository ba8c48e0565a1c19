"""The derived programs of a model with integer parameters: given those, and with those summed out."""

from stanlite.frontend.syntax import Program
from stanlite.transforms.normalize import normalize_program


def derive_conditional(program: Program) -> Program:
    """Return `program` with integer parameters that are read from a fit, as the real ones are.

    It is not for sampling. Its densities keep their constants, since those may depend on the integers.
    """
    return normalize_program(program)._replace(is_conditional=True)


def derive_summed_log_likelihood(program: Program) -> Program:
    """Return a program that computes the log density of each observation given the other observations."""
    from stanlite.transforms.marginalize.pointwise import build_pointwise_program

    return build_pointwise_program(program)
