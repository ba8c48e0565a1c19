"""The interface of an engine, which runs a generated module."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Protocol

from stanlite.density.context import ContextLayout
from stanlite.density.interface import Density
from stanlite.errors import StanliteError

if TYPE_CHECKING:
    from stanlite.codegen.module import GeneratedModule

ENGINES = ("native", "autograd")


class Engine(Protocol):
    """Runs the DSL. Errors carry the span of the innermost generated line that was running."""

    def compile_function(self, function: Callable[..., Any], *examples: Any) -> Callable[..., Any]:
        """Prepare a function for arguments like the examples: the same types, shapes and constants.

        Arguments and results are NumPy arrays, numbers, bit generators, `Constant`s, and tuples or records
        of them. What the function writes to an array argument is seen by the caller, even after an error.
        """

    def compile_density(
        self,
        function: Callable[..., None],
        dimension: int,
        *fixed: Any,
        layout: ContextLayout | None = None,
        differentiate: bool = True,
    ) -> Density:
        """Differentiate `function(x, target, *fixed)`, which adds to `target`, an array with no axes.

        With a `layout`, the function takes the two buffers of the evaluator's context after `target`.
        Unless `differentiate`, evaluators skip the reverse pass, and do not access `gradient`. The value is
        the same: solvers still integrate their sensitivities, which affect their adaptive steps.
        """


def load_engine(name: str, script: "GeneratedModule", external: Mapping[str, Any]) -> Engine:
    """Return the engine `name`. `external` implements the functions declared without a body."""
    if name == "native":
        if external:
            message = f"the native engine cannot compile the Python function '{next(iter(external))}'"
            raise StanliteError(message, hint='use engine="autograd", or write the function in Stan')
        from stanlite.backends.native.engine import NativeEngine

        return NativeEngine(script)
    if name == "autograd":
        from stanlite.backends.interpreter.engine import AutogradEngine

        return AutogradEngine(script, external)
    raise StanliteError(f"there is no engine '{name}'", hint=f"choose one of {', '.join(ENGINES)}")
