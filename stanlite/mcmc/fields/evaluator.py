"""Runs a compiled whitened density, from a chain or from Python."""

import ctypes

import numpy as np

from stanlite.backends.native.compiled import ExplicitEvaluator
from stanlite.density.context import ContextHeader
from stanlite.density.interface import FAILED, OK, Density, GradientFunction, find_failure
from stanlite.mcmc.fields.interpolated import InterpolatedMap, evaluate_interpolated
from stanlite.mcmc.fields.moving import MovingMap, evaluate_moving
from stanlite.mcmc.fields.workspace import GRADIENT, FieldWorkspace
from stanlite.mcmc.vectors import allocate_padded
from stanlite.utils import cache

FieldMap = MovingMap | InterpolatedMap


class WhitenedEvaluator(ExplicitEvaluator):
    """An `Evaluator` of the view's `density` in the coordinates of `transform`."""

    def __init__(self, density: Density, transform: FieldMap, threads: int = 1) -> None:
        self._view_evaluator = inner = density.create_evaluator(threads)
        dimension, is_moving = density.dimension, isinstance(transform, MovingMap)
        if isinstance(transform, MovingMap):
            factor_size, probe_count = len(transform.offset), len(transform.probes.shifts)
            bounded_size = len(transform.bounds.weights)
        else:
            factor_size, probe_count, bounded_size = transform.factor.coefficients.shape[1], 0, 0
        self.work = FieldWorkspace(
            inner.address,
            inner.context,
            mode=np.array([GRADIENT]),
            point=allocate_padded(dimension),
            gradient=allocate_padded(dimension),
            log_jacobian=allocate_padded(1),
            factor=allocate_padded(factor_size),
            precision=allocate_padded(factor_size * is_moving),
            expansion=allocate_padded(2),
            corrections=allocate_padded(*transform.field.constraints.shape),
            direction=allocate_padded(bounded_size),
            unshifted=allocate_padded(bounded_size),
            probe_gradients=allocate_padded(probe_count, dimension),
        )
        function = evaluate_moving if is_moving else evaluate_interpolated
        super().__init__(function, transform, self.work, cache=(cache.get_installation_directory(), None))
        self._function = GradientFunction(self.address)

    def get_error(self) -> BaseException | None:
        if ContextHeader.from_address(self._view_evaluator.context).status != OK:
            return self._view_evaluator.get_error()
        return super().get_error()

    def interrupt(self) -> None:
        self._view_evaluator.interrupt()
        super().interrupt()

    def set_work_limit(self, limit: int) -> None:
        self._view_evaluator.set_work_limit(limit)

    def get_work(self) -> int:
        return self._view_evaluator.get_work()

    def evaluate_position(self, position: np.ndarray, mode: int) -> tuple[float, np.ndarray]:
        """Return the log density, which is -inf at a rejected point, and the gradient, if `mode` has them."""
        position, gradient = np.ascontiguousarray(position, np.float64), np.empty(len(self.work.point))
        if position.shape != gradient.shape:
            raise ValueError(f"position has shape {position.shape}, but the density's is {gradient.shape}")
        self.work.mode[0], value = mode, ctypes.c_double()
        status = self._function(
            self.context, position.ctypes.data, gradient.ctypes.data, ctypes.addressof(value)
        )
        self.work.mode[0] = GRADIENT
        if status == FAILED:
            raise find_failure([self])
        return (value.value if status == OK and np.isfinite(value.value) else -np.inf), gradient
