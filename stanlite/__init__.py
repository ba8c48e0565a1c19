"""stanlite: compile Stan programs and sample their posteriors."""

from stanlite.version import __version__ as __version__

TYPE_CHECKING = False  # nothing else is imported here, so that the command handles Ctrl-C from its start
if TYPE_CHECKING:
    from typing import Any

    from stanlite.callable_model import CallableModel
    from stanlite.errors import (
        CompileError,
        DataError,
        DomainError,
        EvaluationError,
        EvidenceError,
        FatalError,
        RunError,
        SamplingError,
        StanliteError,
    )
    from stanlite.mcmc.adaptation.schedules import step_ladder
    from stanlite.methods.resume import resume
    from stanlite.model import Model, check
    from stanlite.results import Fit
    from stanlite.results.loading import load
    from stanlite.results.loo import compare
    from stanlite.results.zero_variance import linear_zv, quadratic_zv

__all__ = [
    "CallableModel",
    "CompileError",
    "DataError",
    "DomainError",
    "EvaluationError",
    "EvidenceError",
    "FatalError",
    "Fit",
    "Model",
    "RunError",
    "SamplingError",
    "StanliteError",
    "check",
    "compare",
    "linear_zv",
    "load",
    "quadratic_zv",
    "resume",
    "step_ladder",
]
_DEFINING_MODULES = {
    **{name: "errors" for name in __all__ if name.endswith("Error")},
    "Fit": "results",
    "compare": "results.loo",
    "load": "results.loading",
    "resume": "methods.resume",
    "CallableModel": "callable_model",
    "Model": "model",
    "check": "model",
    "linear_zv": "results.zero_variance",
    "quadratic_zv": "results.zero_variance",
    "step_ladder": "mcmc.adaptation.schedules",
}


def __getattr__(name: str) -> "Any":
    """Import the compiler on first use, so that the package's other parts load without it."""
    import importlib

    from stanlite.utils.garbage_collection import pause_garbage_collection, promote_to_oldest_generation

    if name not in _DEFINING_MODULES:
        raise AttributeError(f"module 'stanlite' has no attribute '{name}'")
    with pause_garbage_collection():
        module = importlib.import_module(f"stanlite.{_DEFINING_MODULES[name]}")
        promote_to_oldest_generation()
    return globals().setdefault(name, getattr(module, name))


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
