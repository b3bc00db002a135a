"""Each systematic of a template fit is a nuisance parameter, which an auxiliary measurement of 0 ± 1 constrains."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Self

import numpy as np

from keenfit.costs.experiment import Prior
from keenfit.costs.term import Agreement, Extent, Family, Likelihood, Parameters
from keenfit.data.arrays import rows_of
from keenfit.data.selection import Rows
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.engine.runtime.unchanging import unchanging
from keenfit.errors import listed
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.objective import Objective
from keenfit.solve.space import ParameterSpace

_NAMES_SHOWN = 5  # so that the title stays on one line


@unchanging(kw_only=True)
class UnitConstraints(Prior):
    """This term holds independent measurements with an error of 1. It needs no matrix, however many there are."""

    names: tuple[str, ...]
    measured: Array  # (names,) or (rows, names)

    @lazy
    def parameters(self) -> Parameters:
        return Parameters(self.names)

    @property
    def likelihood(self) -> Likelihood:
        return Likelihood(Family.SQUARES, quadratic=True)

    @property
    def extent(self) -> Extent:
        return Extent(len(self.names), len(self.measured) if self.measured.ndim == 2 else None)

    def title(self) -> str:
        noun = "Constraints" if len(self.names) > 1 else "Constraint"
        return f"{noun}: {listed(self.names, _NAMES_SHOWN)} = 0 ± 1"

    def measurements(self) -> Mapping[str, tuple[float, float]]:
        first_row = np.atleast_2d(self.measured)[0]
        return {name: (value, 1.0) for name, value in zip(self.names, first_row.tolist(), strict=True)}

    def objective(self, space: ParameterSpace, rough: bool = False) -> Objective:
        return _UnitGaussian(self.measured)

    def linear(self, free: tuple[int, ...]) -> tuple[int, ...]:
        return free

    def rows(self, which: Rows) -> Self:
        return replace(self, measured=self.measured[which])

    def simulate(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        return replace(self, measured=values + rng.standard_normal((len(values), count)).T)

    def resample(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        return self.simulate(self.measured, count, rng)

    def expect(self, values: Array) -> Self:
        return replace(self, measured=values)

    def agreement(self, values: Array, fmin: Array, free: Array | None = None) -> Agreement:
        return Agreement(fmin, len(self.names), len(self.names), 2 * len(self.names))

    def pulls(self, values: Array) -> Array:
        return np.asarray(self.measured - values)


class _UnitGaussian(Objective):
    def __init__(self, measured: Array) -> None:
        self._measured = measured

    def values(self, theta: Array, rows: Array) -> Array:
        pulls = theta - rows_of(self._measured, rows)
        return np.asarray((pulls**2).sum(axis=1))

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        whole = Quadratics.zeros(*theta.shape)
        whole.value[:] = self.values(theta, rows)
        whole.gradient[:] = 2 * (theta - rows_of(self._measured, rows))
        diagonal = np.arange(theta.shape[1])
        whole.hessian[:, diagonal, diagonal] = 2
        return whole
