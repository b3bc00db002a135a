"""``Minima`` shows where the runs of a batch have ended."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.solve.loop.state import BLOCKED, CONVERGED, EXHAUSTED, HEADER, NO_START, STALLED, VECTORS, Progress

_ROUNDING = 1e-3  # in χ²: what a run that has stalled may have left to gain, if only rounding stopped it
_OFTEN_BLOCKED = 0.25  # of its steps; a run that creeps along a wall loses about every other one to it
# Every fit reads these three, and a property of Progress would take a microsecond each.
_VALUE = Progress.place("value")
_UNIT = Progress.place("unit")
_IS_REGULAR = Progress.place("is_regular")

Runs = Array | slice | list[int]


class Minima:
    """Each array has an entry for every run, and is a view of the loop's own state, in the solver's terms.

    Indexing picks runs, and assigning to an index replaces them.
    """

    def __init__(self, states: Array, size: int) -> None:
        self.states = states
        self.size = size

    @classmethod
    def blank(cls, count: int, size: int, has_matrices: bool = True) -> Minima:
        """Return the state of runs that have not begun."""
        matrices = 2 * size * size if has_matrices else 0
        return cls(np.zeros((count, HEADER + VECTORS * size + matrices)), size)

    @classmethod
    def nowhere(cls, count: int, size: int) -> Minima:
        """Return the state of runs that have found no value anywhere."""
        minima = cls.blank(count, size)
        minima.progress.status[:] = NO_START
        return minima

    @classmethod
    def at(cls, theta: Array, root: Array) -> Minima:
        """Return the state of runs of which only the place and a root of the covariance are known."""
        minima = cls.blank(*theta.shape)
        minima.theta[:] = theta
        minima.root[:] = root
        return minima

    @classmethod
    def joined(cls, parts: Sequence[Minima]) -> Minima:
        return cls(np.concatenate([part.states for part in parts]), parts[0].size)

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, which: Runs) -> Minima:
        return Minima(self.states[which], self.size)

    def __setitem__(self, which: Runs, other: Minima) -> None:
        """Replace some runs. Of the matrices, only those are kept that both have room for."""
        width = min(self.states.shape[1], other.states.shape[1])
        self.states[which, :width] = other.states[:, :width]

    def copy(self) -> Minima:
        return Minima(self.states.copy(), self.size)

    @property
    def progress(self) -> Any:
        """Return the runs' ``Progress``, whose numbers are arrays here."""
        return Progress(self.states)

    @property
    def value(self) -> Array:
        return self.states[:, _VALUE]

    @property
    def unit(self) -> Array:
        return self.states[:, _UNIT]

    @property
    def conditioning(self) -> Array:
        """Return the least share of a parameter's curvature that the others cannot make up for; 0 if there is none."""
        return np.asarray(self.progress.conditioning)

    def _vector(self, place: int) -> Array:
        begin = HEADER + place * self.size
        return self.states[:, begin : begin + self.size]

    def _matrix(self, place: int) -> Array:
        size = self.size
        begin = HEADER + VECTORS * size + place * size * size
        return self.states[:, begin : begin + size * size].reshape(-1, size, size)

    @property
    def theta(self) -> Array:
        return self._vector(0)

    @property
    def gradient(self) -> Array:
        return self._vector(1)

    @property
    def diagonal(self) -> Array:
        """Return the diagonal of the Hessian, which is all that a large problem keeps of it without errors."""
        return self._vector(2)

    @property
    def reaches(self) -> Array:
        """Return how far each parameter alone can move before its curvature, or else its slope, changes χ² by 1."""
        unit = self.unit[:, None]
        with np.errstate(all="ignore"):
            return np.asarray(np.fmin(np.sqrt(2 * unit / abs(self.diagonal)), unit / abs(self.gradient)))

    @property
    def has_matrices(self) -> bool:
        return bool(self.states.shape[1] > HEADER + VECTORS * self.size)

    @property
    def hessian(self) -> Array:
        return self._matrix(0)

    @property
    def root(self) -> Array:
        """Return a root of the covariance, which is 0 where the Hessian is not positive definite."""
        return self._matrix(1)

    def estimates(self) -> tuple[Array, Array, Array, Array]:
        """Return ``theta``, ``value``, ``unit`` and ``root`` as contiguous arrays, which those of one run are."""
        states = self.states
        if len(states) == 1:
            return self._vector(0), states[:, _VALUE], states[:, _UNIT], self._matrix(1)
        return self.theta.copy(), self.value.copy(), self.unit.copy(), self.root.copy()

    @property
    def regular(self) -> Array:
        """Return which runs have ended in a minimum whose errors follow from its curvature, beyond doubt."""
        return np.asarray(self.progress.is_regular > 0)

    @property
    def all_regular(self) -> bool:
        states = self.states
        return bool(states.item(_IS_REGULAR) if len(states) == 1 else states[:, _IS_REGULAR].all())

    @property
    def stale(self) -> Array:
        """Return which runs have a curvature from before their last step that may not hold after it."""
        return np.asarray(self.progress.is_stale > 0)

    @property
    def started(self) -> Array:
        return np.asarray(self.progress.status != NO_START)

    @property
    def converged(self) -> Array:
        """Return which runs have reached a minimum. One that stalls next to it has met the limits of rounding."""
        progress = self.progress
        is_at_rounding = (progress.status == STALLED) & (progress.edm < _ROUNDING * progress.unit)
        return np.asarray((progress.status == CONVERGED) | is_at_rounding)

    @property
    def exhausted(self) -> Array:
        return np.asarray(self.progress.status == EXHAUSTED)

    @property
    def blocked(self) -> Array:
        """Return which runs were given up because their steps kept running into a wall."""
        return np.asarray(self.progress.status == BLOCKED)

    @property
    def stuck(self) -> Array:
        """Return which runs make no headway although their slope says that there is more to gain."""
        progress = self.progress
        has_stalled = (progress.status == STALLED) & ~self.converged
        has_crept = self.exhausted & (progress.blocked > _OFTEN_BLOCKED * progress.evaluations)
        return np.asarray(self.blocked | has_stalled | has_crept)

    @property
    def met_wall(self) -> Array:
        """Return which runs were finished along a wall. Their derivatives include those of its barrier."""
        return np.asarray(self.progress.met_wall > 0)

    @property
    def by_qr(self) -> Array:
        """Return which runs were finished on the Jacobian itself, so that a poor conditioning has cost them little."""
        return np.asarray(self.progress.is_by_qr > 0)

    @property
    def reached(self) -> Array:
        """Return the values, with infinity where there is none."""
        return np.where(self.started, self.value, np.inf)

    def keep_lower(self, which: Array, other: Minima) -> None:
        """Replace those of these runs for which the other has reached a lower value."""
        is_lower = other.reached < self.reached[which]
        self[which[is_lower]] = other[is_lower]
