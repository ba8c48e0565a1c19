"""The cost model."""

import numpy as np

from stanlite.backends.native.ir import opcodes
from stanlite.backends.native.llvm.cost_model import VectorizationPlan
from stanlite.backends.native.lowering.entry import lower_function
from stanlite.backends.native.runtime.abi import infer_type


def test_nested_loops_count_their_work_once():
    def run_nested_loops(x):
        total, iteration_count = 0.0, 0
        while iteration_count < 3:
            iteration_count += 1
            for i in range(len(x)):
                for j in range(len(x)):
                    total = 0.5 * total + x[i] * x[j]
        return total

    main = lower_function(run_nested_loops, infer_type((np.ones(3),), True), None)[0]
    plan = VectorizationPlan(main.body.ops, 1)
    outer = next(op for op in main.body.ops if op.code is opcodes.WHILE)
    assert plan.get_unpolled_cost(outer) < 50 < 1000 < plan.get_iteration_cost(outer)
