"""The likelihood of passes among trials. The columns are x0, x1, ..., y for the passes, and total."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from keenfit.costs.efficiency.plateau import plateau_of
from keenfit.costs.goodness import excess
from keenfit.costs.least_squares.term import SquaresTerm
from keenfit.costs.modelled import ModelTerm
from keenfit.costs.noise import binomial
from keenfit.costs.panels.records import Image, Panel
from keenfit.costs.search_data import Leftover, Leftovers, SearchData
from keenfit.costs.term import Agreement, Family, Likelihood, Parameters, Term
from keenfit.data.arrays import Column, spread_indices, strided
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import lazy
from keenfit.engine.runtime.kernel import Inputs
from keenfit.errors import Finding
from keenfit.solve.estimate import Estimate
from keenfit.solve.objective import Objective
from keenfit.solve.objectives.compiled import CompiledObjective
from keenfit.solve.space import ParameterSpace

_CHECK_BINS = 24
_MOST_POINTS, _FEWEST_IN_A_POINT = 256, 10  # of the curve that the search fits to events


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class TrialsTerm(ModelTerm):
    @property
    def likelihood(self) -> Likelihood:
        family = Family.COUNTS if isinstance(self, CountedTrials) else Family.EVENTS
        return Likelihood(family, compiled=not self.model.functions, exact=self.is_exact, smooth=self.smooth)

    @property
    def parameters(self) -> Parameters:
        known = super().parameters
        plateau = plateau_of(self.model.root, tuple(self.model.constants.items()))
        return (
            known
            if plateau is None
            else known._replace(limits={**known.limits, known.names[plateau[0]]: (0.0, plateau[1])})
        )

    def title(self) -> str:
        what = f"{self.size:,} {'bins' if isinstance(self, CountedTrials) else 'events'}"
        passed, trials = (self.inputs.columns[key].sum() for key in ("y", "total"))
        share = f", in which {passed:,.0f} of {trials:,.0f} pass" if self.data.batch is None else ""
        return f"Binomial fit: {self.model.text} on {what}{share}"

    def linear(self, free: tuple[int, ...]) -> tuple[int, ...]:
        return ()  # most values of them give no chances at all

    def local_objective(self, space: ParameterSpace, rough: bool) -> Objective:
        form, scores = binomial.binomial_forms(self.prediction.graph(), isinstance(self, CountedTrials))
        form = form if self.smooth else form._replace(gauss_newton=True)
        return CompiledObjective(
            form, self.bound(), space, self.model.callers((space.lower, space.upper), rough), scores
        )

    def chances(self, values: Array, rows: Array | None = None) -> Array:
        """(rows, points)."""
        return self.at_points(self.prediction.graph(), values, rows=rows)

    def fault(self, values: Array) -> str:
        [chances], columns = self.chances(values[None]), self.inputs.columns
        is_chance = (chances >= 0) & (chances <= 1 + binomial.ROUNDING)
        losses = np.where(is_chance, binomial.deviances(columns["y"], columns["total"], chances), np.nan)
        return self._fault_among(losses, "x0", "outside 0 to 1, or rules out what happened, at the point")

    def grouped(self, groups: Array, count: int, *tables: Array) -> list[Array]:
        """(rows, count): the passes, the trials, and the trials times each table, summed in groups of points."""
        trials = self.inputs.columns["total"]
        groups, *summed = np.broadcast_arrays(
            np.atleast_2d(groups), self.inputs.columns["y"], trials, *(trials * one for one in tables)
        )
        cells = (groups + count * np.arange(len(groups))[:, None]).ravel()
        return [np.bincount(cells, one.ravel(), count * len(groups)).reshape(-1, count) for one in summed]

    def cuts(self, k: int, count: int) -> Array:
        """Between groups that hold equally many points, and equal stretches of the variable."""
        x = strided(self.inputs.columns[f"x{k}"].ravel(), 1 << 14)
        x = x[np.isfinite(x)]
        return np.union1d(
            np.quantile(x, np.arange(1, count // 2) / (count // 2)), np.linspace(x.min(), x.max(), count // 2 + 1)[1:-1]
        )

    def in_groups(self, k: int, cuts: Array, *tables: Array) -> list[Array]:
        return self.grouped(np.searchsorted(cuts, self.inputs.columns[f"x{k}"], "right"), len(cuts) + 1, *tables)

    @lazy
    def as_squares(self) -> SquaresTerm:
        """The shares that pass, with errors that the data alone sets. Any curve has a χ² there, so a search can begin
        anywhere."""
        columns = dict(self.inputs.columns)
        if (
            len(self.axes) == 1
            and columns["x0"].ndim == 1
            and self.size > 4 * _FEWEST_IN_A_POINT
            and not isinstance(self, CountedTrials)
        ):
            cuts = self.cuts(0, min(self.size // _FEWEST_IN_A_POINT, _MOST_POINTS))
            groups = np.searchsorted(cuts, columns["x0"], "right")
            sizes = np.bincount(groups, minlength=len(cuts) + 1)
            sums = [one[:, sizes > 0] if self.data.batch else one[0, sizes > 0] for one in self.in_groups(0, cuts)]
            columns = {
                "x0": np.bincount(groups, columns["x0"], len(sizes))[sizes > 0] / sizes[sizes > 0],
                "y": sums[0],
                "total": sums[1],
            }
        passed, trials = columns["y"], columns.pop("total")
        with np.errstate(all="ignore"):
            likely = (passed + 1) / (trials + 2)
            columns |= {"y": np.nan_to_num(passed / trials), "yerr": np.sqrt(likely * (1 - likely) / trials)}
        inputs = Inputs(
            {key: np.ascontiguousarray(one) for key, one in columns.items()},
            {"yerr": 1.0, "gain": self.inputs.scalars["gain"], "count": passed.shape[-1]},
        )
        fields: dict[str, Any] = dict.fromkeys(("correlations", "grid", "image")) | {"loss": "linear", "scatter": False}
        return SquaresTerm(
            prediction=self.prediction,
            data=self.data._replace(inputs=inputs, kept=None),
            axes=self.axes,
            asked=self.asked,
            measured=Column("y", np.empty(0)),
            **fields,
        )

    def search_data(self, values: Array | None) -> SearchData:
        return self.as_squares.search_data(values)

    def coordinates(self, axis: int) -> Array:
        return self.as_squares.coordinates(axis)

    def leftovers(self, axes: tuple[int, ...]) -> Leftovers:
        found: Callable[[Array, Array], Leftover] = self.as_squares.leftovers(axes)
        return found

    def simplified(self, size: int) -> Term:
        return self.as_squares.thin(size)

    def thin(self, size: int) -> Self:
        if self.size < 2 * size:
            return self
        part = self.inputs.points(spread_indices(self.size, size))
        return self.with_inputs(
            part.updated(gain=self.inputs.scalars["gain"] * self.size / part.length), self.data.batch
        )

    def _with_passes(self, passed: Array, trials: Array | None = None) -> Self:
        columns = {"y": passed.astype(np.float64)} | ({} if trials is None else {"total": trials})
        return self.with_inputs(self.inputs.updated(columns), len(passed) if passed.ndim == 2 else None)

    def _drawn(self, chances: Array, count: int, rng: np.random.Generator) -> Self:
        trials = self.inputs.columns["total"].astype(np.int64)
        return self._with_passes(rng.binomial(trials, np.clip(chances, 0, 1), (count, self.size)))

    def simulate(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        return self._drawn(self.chances(values[None])[0], count, rng)

    def resample(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        """As many trials are drawn from all of them as there were."""
        passed, trials = (self.inputs.columns[key] for key in ("y", "total"))
        drawn = rng.multinomial(round(trials.sum()), np.append(passed, trials - passed) / trials.sum(), count)
        passes, failures = np.split(drawn.astype(np.float64), 2, axis=1)
        return self._with_passes(passes, passes + failures)

    def expect(self, values: Array) -> Self:
        return self._with_passes(self.inputs.columns["total"] * np.clip(self.chances(values[None])[0], 0, 1))

    def expectations(self, null: Array, other: Array) -> tuple[Array, Array]:
        without, present = (
            np.tile(self.inputs.columns["total"], 2) * np.append(p, 1 - p)
            for p in self.chances(np.array([null, other]), np.zeros(2, np.int64))
        )
        return without, present

    def panels(self, estimate: Estimate, findings: Sequence[Finding], bins: Any, logx: bool) -> Sequence[Panel | Image]:
        from keenfit.costs.efficiency.panels import efficiency_panels

        return efficiency_panels(self, estimate, bins, logx)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CountedTrials(TrialsTerm):
    def agreement(self, values: Array, fmin: Array, free: Array | None = None) -> Agreement:
        trials = self.inputs.columns["total"]
        mean, variance = binomial.deviance_moments(trials, self.chances(values))
        return Agreement(fmin, np.count_nonzero(trials, axis=-1), mean.sum(axis=1), variance.sum(axis=1))

    @np.errstate(all="ignore")
    def misses(self, values: Array) -> Array:
        return np.asarray(self.inputs.columns["y"] / self.inputs.columns["total"] - self.chances(values[None])[0])

    def pulls(self, values: Array) -> Array:
        return binomial.pulls(self.inputs.columns["y"], self.inputs.columns["total"], self.chances(values[None])[0])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SingleTrials(TrialsTerm):
    @np.errstate(all="ignore")
    def _deviances(self, values: Array, all_cuts: Sequence[tuple[int, Array]]) -> list[tuple[Array, Array, Array]]:
        """In groups along a variable: the deviance of each row, and its mean and variance."""
        chances, found = self.chances(values), []
        for k, cuts in all_cuts:
            passed, trials, expected = self.in_groups(k, cuts, chances)
            own = np.nan_to_num(expected / trials)
            mean, variance = binomial.deviance_moments(trials, own)
            found.append((binomial.deviances(passed, trials, own).sum(axis=1), mean.sum(axis=1), variance.sum(axis=1)))
        return found

    def misfit(self, values: Array) -> Array:
        all_cuts = [(k, self.cuts(k, _CHECK_BINS)) for k in range(len(self.axes))]
        return np.asarray(np.max([excess(*one) for one in self._deviances(values, all_cuts)], axis=0))

    def distances(self, toys: Term) -> Callable[[Any, Array], list[Array]]:
        return _Distances(
            [(k, self.cuts(k, count)) for k in range(len(self.axes)) for count in (_CHECK_BINS // 3, 2 * _CHECK_BINS)]
        )


@dataclass(frozen=True)
class _Distances:
    all_cuts: Sequence[tuple[int, Array]]

    def __call__(self, term: SingleTrials, values: Array) -> list[Array]:
        return [deviance for deviance, _, _ in term._deviances(values, self.all_cuts)]
