"""The searches across folds and along scales both take a batch of fits, and answer with its lower minima."""

from __future__ import annotations

from typing import NamedTuple

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array
from keenfit.minima.problems import problem_of
from keenfit.solve.minima import Minima
from keenfit.solve.minimiser import minimise
from keenfit.solve.problem import Tolerance
from keenfit.solve.space import ParameterSpace

BARELY = 1e-3  # in χ²: a minimum that gains less is not lower


class Fits(NamedTuple):
    """These are some problems of one cost. Each has a row of the data, and may have limits of its own."""

    cost: Cost
    space: ParameterSpace  # with the limits of each problem, as where a profile holds a parameter
    rows: Array
    base: ParameterSpace  # that of the original fit, for which the objective is made

    def minimise(
        self, problems: Array, starts: Array, tolerance: Tolerance, limits: ParameterSpace | None = None
    ) -> Minima:
        """Return the minimum that each start leads to in its problem, within that one's limits or within these."""
        if limits is None:
            limits = self.space.of_runs(problems)
        return minimise(problem_of(self.cost, self.base).within(limits), starts, self.rows[problems], tolerance)


class Lower(NamedTuple):
    """These ``problems`` have lower ``minima`` than they were known to."""

    problems: Array
    minima: Minima
