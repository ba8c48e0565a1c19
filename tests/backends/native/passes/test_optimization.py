"""The structure of the optimised IR."""

import numpy as np
import pytest

from stanlite.backends.native import pipeline
from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.ir.ops import iterate_ancestors, walk_ops
from stanlite.backends.native.llvm.cost_model import VectorizationPlan
from stanlite.backends.native.runtime.abi import infer_type
from stanlite.dsl import exp, full, log, sum_elementwise

ROWS = 1000


def lower_gradient(function, dimension, *fixed):
    main = pipeline.lower_density(function, dimension, infer_type(fixed, False), None)
    return tuple(pipeline.run_passes(main, True, dimension, 3)[0])


def find_ops(function, code, name=None):
    return [
        op
        for op in walk_ops(function.body.ops)
        if op.code == code and name in (None, getattr(op.attr, "name", None))
    ]


def find_enclosing_loops(op):
    return [outer for outer in iterate_ancestors(op) if outer.code is opcodes.FOR]


def add_looped_likelihood(x, target, t, y):
    mu = full((ROWS,), 0.0)
    for n in range(ROWS):
        mu[n] = x[0] + x[1] * t[n]
    for n in range(ROWS):
        target += y[n] * mu[n] - exp(mu[n]) - log(x[2]) - log(y[n])


def add_vectorised_likelihood(x, target, t, y):
    target += sum_elementwise(lambda y, mu: y * mu - exp(mu) - log(x[2]) - log(y), y, x[0] + x[1] * t)


@pytest.mark.parametrize("function", [add_looped_likelihood, add_vectorised_likelihood])
def test_likelihood_becomes_one_vector_loop_with_no_tape(function):
    main, bind = lower_gradient(function, 3, np.ones(ROWS), np.ones(ROWS))
    (loop,) = find_ops(main, opcodes.FOR)
    assert VectorizationPlan(main.body.ops, 4).loops == {loop}
    assert all(op.args[0].constant == 1 for op in find_ops(main, opcodes.ALLOC))
    assert [find_enclosing_loops(op) for op in find_ops(main, opcodes.MATH, "log")] == [[]]
    assert len(find_ops(bind, opcodes.MATH, "log")) == 1


def test_loop_fission_separates_independent_work_from_recurrence():
    def function(x, target, y):
        state = x[0]
        for n in range(ROWS):
            state = state * x[1] + exp(x[2] * y[n])
        target += state

    main, _ = lower_gradient(function, 3, np.ones(ROWS))
    (call,) = find_ops(main, opcodes.MATH, "exp")
    assert find_enclosing_loops(call)[0] in VectorizationPlan(main.body.ops, 4).loops


def test_product_with_zero_is_not_folded():
    def function(x, target):
        target += 0.0 * log(x[0])

    assert find_ops(lower_gradient(function, 1)[0], opcodes.MATH, "log")
