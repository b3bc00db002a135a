"""Cholesky factors of small matrices, for use inside native functions. Matrices are flat, row after row."""

from __future__ import annotations

from math import sqrt

from keenfit.engine.targets.native import Floats

_LEAST_PIVOT = 1e-14  # of its diagonal entry; less is what rounding leaves of a singular matrix


def cholesky(matrix: Floats, shift: float, factor: Floats, size: int) -> bool:
    """Factor matrix + shift·I as L Lᵀ, keeping the reciprocals of L's diagonal.

    False unless it is positive definite.
    """
    for i in range(size):
        row = factor[i * size :]
        for j in range(i):
            entry = matrix[i * size + j]
            for k in range(j):
                entry -= row[k] * factor[j * size + k]
            row[j] = entry * factor[j * size + j]
        diagonal = pivot = matrix[i * size + i] + shift
        for k in range(i):
            pivot -= row[k] * row[k]
        if not (pivot > _LEAST_PIVOT * diagonal and pivot > 0):
            return False
        row[i] = 1 / sqrt(pivot)
    return True


def forward(factor: Floats, right: Floats, out: Floats, size: int) -> None:
    """Solve L out = right."""
    for i in range(size):
        entry = right[i]
        for k in range(i):
            entry -= factor[i * size + k] * out[k]
        out[i] = entry * factor[i * size + i]


def backward(factor: Floats, vector: Floats, size: int) -> None:
    """Solve Lᵀ x = vector, in place."""
    for step in range(size):
        i = size - 1 - step
        entry = vector[i]
        for k in range(i + 1, size):
            entry -= factor[k * size + i] * vector[k]
        vector[i] = entry * factor[i * size + i]
