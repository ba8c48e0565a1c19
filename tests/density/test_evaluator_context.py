"""The C signature of a density, and the header of its context."""

import numpy as np
import pytest

from stanlite import DomainError, FatalError, Model
from stanlite.density.context import ContextHeader
from stanlite.density.interface import FAILED, OK, REJECTED, GradientFunction, find_failure

PROGRAM = """parameters { real x; }
    model { if (x > 2) fatal_error("too large"); if (x > 1) reject("large"); x ~ std_normal(); }"""


def call_function(evaluator, x):
    point, gradient, value = np.array([[x], [0.0], [0.0]])
    addresses = [array.ctypes.data for array in (point, gradient, value)]
    status = GradientFunction(evaluator.address)(evaluator.context, *addresses)
    assert ContextHeader.from_address(evaluator.context).status == status
    return status, value[0], gradient[0]


@pytest.mark.parametrize("engine", ["native", "autograd"])
def test_status_word_identifies_failed_evaluator(engine):
    density = Model.from_string(PROGRAM, engine=engine)._bound.density
    evaluators = succeeded, rejected, failed = [density.create_evaluator() for _ in range(3)]
    assert call_function(succeeded, 0.5) == (OK, -0.125, -0.5)
    assert call_function(rejected, 1.5)[0] == REJECTED
    assert call_function(failed, 2.5)[0] == FAILED
    error = find_failure(evaluators)
    assert (type(error), error.message) == (FatalError, "too large")
    assert isinstance(rejected.get_error(), DomainError)
    succeeded.interrupt()
    assert call_function(succeeded, 0.5)[0] == FAILED
