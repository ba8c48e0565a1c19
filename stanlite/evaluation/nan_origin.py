"""Explains a failure of the log density by the assignment that first produced a NaN."""

import contextlib

import numpy as np

from stanlite.backends.interpreter.nan_trace import NanTracingEngine
from stanlite.dsl import Array
from stanlite.errors import DomainError, EvaluationError
from stanlite.evaluation.translation import BoundData, Translation
from stanlite.frontend.queries import get_declarations


def describe_nan_origin(
    translation: Translation, data: BoundData, seed: int, x: np.ndarray, target: Array
) -> str:
    """Return the source of a NaN that makes the density fail at `x`, or "". `target` raises if not finite."""
    module, engine = translation.module, NanTracingEngine(translation.module, translation.external)
    with contextlib.suppress(EvaluationError):
        if module.transformed_data:
            data_values = data[: len(get_declarations(module.program.data))]
            engine.compile_function(module.transformed_data)(data_values, np.random.PCG64(seed))
        try:
            engine.compile_function(module.log_density)(x, target, data, True)
        except DomainError:
            if origin := engine.find_origin():
                if origin.span is None:
                    return f"{origin.element} is NaN, and no statement has assigned it"
                return f"{origin.element} became NaN at {origin.span!r}"
    return ""
