"""Evaluates the tensor of a Riemannian metric and its derivatives from compiled code."""

import ctypes
from typing import Any, NamedTuple

import numpy as np

from stanlite.density.interface import Curvature, Density, call_evaluator
from stanlite.dsl import Array, call_foreign, independent_range
from stanlite.mcmc.algorithm import KernelContext
from stanlite.mcmc.vectors import Buffer, assign_scaled


class DensityCall(NamedTuple):
    """An evaluator, with memory for its argument and its gradient."""

    address: int
    context: int
    argument: Buffer
    gradient: Buffer
    value: Buffer

    def evaluate_at(self, x: Array, *axes: int) -> bool:
        """Evaluate at `x` followed by unit vectors along `axes`. Return whether it is in the domain."""
        size = len(x)
        assign_scaled(self.argument[:size], 1.0, x)
        for k, axis in enumerate(axes):
            self.argument[(k + 1) * size + axis] = 1.0
        is_in_domain = call_evaluator(self.address, self.context, self.argument, self.gradient, self.value)
        for k, axis in enumerate(axes):
            self.argument[(k + 1) * size + axis] = 0.0
        return is_in_domain


class DirectionalTensor(NamedTuple):
    """Minus the Hessian, a column at a time. Each method fills `out`, or returns False."""

    second: DensityCall
    third: Any  # a `DensityCall`, or None where derivatives are not needed

    def compute_tensor(self, x: Array, out: Array) -> bool:
        for i in range(len(x)):
            if not self.second.evaluate_at(x, i):
                return False
            assign_scaled(out[i], -1.0, self.second.gradient)
        return True

    def compute_derivatives(self, x: Array, out: Array) -> bool:
        for k in range(len(x)):
            for i in range(k + 1):
                if not self.third.evaluate_at(x, k, i):
                    return False
                for j in independent_range(len(x)):
                    out[k, i, j] = out[i, k, j] = -self.third.gradient[j]
        return True


class DenseTensor(NamedTuple):
    """A matrix that one evaluation returns in full."""

    second: DensityCall
    third: Any

    def compute_tensor(self, x: Array, out: Array) -> bool:
        is_in_domain = self.second.evaluate_at(x)
        out[...] = self.second.gradient.reshape(out.shape, out.order)
        return is_in_domain

    def compute_derivatives(self, x: Array, out: Array) -> bool:
        is_in_domain = self.third.evaluate_at(x)
        out[...] = self.third.gradient.reshape(out.shape, out.order)
        return is_in_domain


def create_tensor_source(
    context: KernelContext, curvature: Curvature, derivatives: bool
) -> DirectionalTensor | DenseTensor:
    def create_call(density: Density) -> DensityCall:
        evaluator = context.create_evaluator(density)
        argument, gradient = np.zeros((2, density.dimension))
        return DensityCall(evaluator.address, evaluator.context, argument, gradient, np.zeros(1))

    tensor_class = DirectionalTensor if curvature.directional else DenseTensor
    return tensor_class(
        create_call(curvature.tensor()), create_call(curvature.derivatives()) if derivatives else None
    )


class Eigensolver(NamedTuple):
    """LAPACK's dsyev, which takes every argument by address."""

    address: int
    integers: Buffer  # a row each for the job, the triangle, the size, the length of `work` and the status
    work: Buffer

    def decompose_matrix(self, matrix: Array, values: Array) -> bool:
        """Replace the rows of a finite symmetric matrix with its eigenvectors."""
        job, triangle, size, length, status = [self.integers[row] for row in range(5)]
        call_foreign(self.address, job, triangle, size, matrix, size, values, self.work, length, status)
        return status[0] == 0


def create_eigensolver(size: int) -> Eigensolver:
    from scipy.linalg.cython_lapack import __pyx_capi__ as routines

    get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(("PyCapsule_GetName", ctypes.pythonapi))
    get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    work = np.empty(66 * size)
    integers = np.array([[ord("V")], [ord("U")], [size], [len(work)], [0]], np.int64)
    return Eigensolver(get_pointer(routines["dsyev"], get_name(routines["dsyev"])), integers, work)
