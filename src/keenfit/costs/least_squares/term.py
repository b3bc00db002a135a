"""The χ² of points about a curve."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from keenfit.costs.goodness import DEVIATIONS_IN_A_MEDIAN
from keenfit.costs.least_squares.error_models import (
    ErrorsInX,
    Robust,
    Whitened,
    project_onto_curve,
    squares,
    whitening_of,
)
from keenfit.costs.modelled import ModelTerm
from keenfit.costs.reading import Reading, curve_prediction, has_shapes
from keenfit.costs.search_data import Leftovers, SearchData
from keenfit.costs.term import Agreement, Extent, Family, Likelihood, Parameters
from keenfit.data import arrays
from keenfit.data.arrays import Column
from keenfit.data.own_errors import Growth
from keenfit.data.points import checked_points, reshape
from keenfit.data.selection import Selection
from keenfit.engine.ir.graph import Array, Node
from keenfit.engine.ir.operation import Op
from keenfit.engine.runtime.caches import lazy
from keenfit.engine.runtime.kernel import Inputs
from keenfit.errors import Finding, InputError
from keenfit.models.functions.calls import Call
from keenfit.models.functions.grids import PLACE, DataGrid, is_pointwise, moves_alone
from keenfit.models.model import Model, variable
from keenfit.models.roles import why_no_area
from keenfit.models.shapes.spectra import numbered_peaks
from keenfit.solve.estimate import Estimate
from keenfit.solve.objective import ONLY_ROW, Objective
from keenfit.solve.objectives.compiled import CompiledObjective
from keenfit.solve.space import ParameterSpace

if TYPE_CHECKING:
    from keenfit.costs.panels.records import Image, Panel

_MOST_SEARCHED = 1 << 17
_MOST_FOR_MISFIT = 4096
_SCALE_TOLERANCE = 1e-3  # relative, of a robust loss's scale
_PLAIN_INPUTS = frozenset(["x0", "y", "yerr", "gain", "count"])


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SquaresTerm(ModelTerm):
    """``correlations`` are the root of the covariance and its inverse. ``grid`` has the variables as they were given,
    and ``image`` all the columns, if they could be one image."""

    loss: str
    measured: Column
    scatter: bool
    correlations: tuple[Array, Array] | None
    grid: DataGrid | None
    image: dict[str, Column] | None
    growth: Growth | None = None
    shifted_at: Array | None = None  # the readings, or the curve, that the shifts in its covariance belong to
    given_root: Array | None = None  # of its covariance, before those shifts were taken from the curve
    peak_limits: Mapping[str, tuple[float, float]] | None = None

    @classmethod
    def of_points(cls, model: Model, data: Selection, axes: list[Column], mesh: tuple[int, ...], **fields: Any) -> Self:
        if not data.inputs.length:
            raise InputError("Every point is masked or empty.")
        grid = None if model.source is None or data.partitions else _whole_grid(axes, mesh, data.kept)
        asked = Reading(curve_prediction(model, data, len(axes)), False, y=fields["measured"])
        if has_shapes(model.root) and numbered_peaks(model.root):
            from keenfit.costs.least_squares.spectra import limits_of_peaks

            fields["peak_limits"] = limits_of_peaks(asked.prediction, data.inputs.columns)
        term = cls.of(asked, data, axes, notes=data.notes("points"), grid=grid, **fields)
        return term.with_model(model) if model.root.op is Op.OPAQUE else term

    def with_model(self, model: Model) -> Self:
        term = self
        if model.root.op is Op.OPAQUE:
            unit = self.measured.unit
            model.functions[0].unit = None if isinstance(unit, str) else unit
            if self.grid and not self.has_xerr:
                model, places = replace(model, grid=self.grid), self.grid.places
                kept = places if self.data.kept is None else np.ascontiguousarray(places[..., self.data.kept])
                term = replace(self, data=self.data._replace(inputs=self.inputs.updated({PLACE: kept})))
        return ModelTerm.with_model(term, model)

    def with_data_of(self, other: Any) -> Self:
        term = super().with_data_of(other)
        keys = [f"x{k}" for k in range(len(self.axes))] if self.model.grid else []
        if not all(np.array_equal(self.inputs.columns[key], term.inputs.columns[key]) for key in keys):
            raise InputError("A function that is not compiled must be given the same x in both costs.")
        inputs = term.inputs.updated({PLACE: self.inputs.columns[PLACE]} if keys else None)
        return replace(
            term,
            data=term.data._replace(inputs=inputs),
            scatter=other.scatter,
            correlations=other.correlations,
            image=None,
        )

    def as_one(self) -> SquaresTerm:
        if self.image is None or self.data.batch is None:
            return self
        mesh = self.image["y"].values.shape
        axes = [self.image[f"x{k}"]._replace(label=axis.label) for k, axis in enumerate(self.axes)]
        flat = checked_points(reshape(self.image, mesh, (-1,)))
        kept = ("label", "sources", "loss", "measured", "scatter", "correlations", "errors_of")
        fields = {name: getattr(self, name) for name in kept if hasattr(self, name)}
        return self.of_points(self.asked.prediction.model, flat, axes, mesh, image=None, **fields)

    def rows(self, which: slice | int) -> Self:
        part = replace(self, data=self.data.rows(which), image=None)
        if isinstance(which, slice) or not np.ndim(self.count):
            return part
        # In a batch, masked points stay in place with infinite errors. A row by itself does without them.
        kept, offered = np.flatnonzero(np.isfinite(part.errors())), part.size
        if not kept.size:
            return replace(part, notes=())
        inputs = part.inputs.points(kept)
        if self.correlations:
            root = np.linalg.cholesky(self.correlations[0][kept] @ self.correlations[0][kept].T)
            inputs = inputs._replace(columns={key: one for key, one in inputs.columns.items() if key != "yerr"})
            part = replace(part, correlations=(root, np.linalg.inv(root)))
        data = Selection(inputs, part.data.guard, offered, kept, offered - len(kept))
        return replace(part, data=data, notes=data.notes("points"))

    @property
    def likelihood(self) -> Likelihood:
        model, robust = self.prediction.model, self.loss != "linear"
        return Likelihood(
            Family.SQUARES,
            robust=robust,
            scatter=self.scatter,
            rounding=self.rounding if self.scatter else 0.0,
            quadratic=not robust and not self.has_xerr,
            compiled=not model.functions,
            exact=self.is_exact and not (robust and self.scatter),
            smooth=self.smooth and not self.has_xerr,  # a point may leap to another stretch of the curve
        )

    @property
    def parameters(self) -> Parameters:
        known = super().parameters
        return known._replace(limits={**known.limits, **self.peak_limits}) if self.peak_limits else known

    @property
    def extent(self) -> Extent:
        data = self.data
        return Extent(self.size, data.batch, data.bad_rows, data.inputs.scalars["count"], data.inputs.scalars["gain"])

    @lazy
    def rounding(self) -> float:
        return _rounding(self.inputs.columns["y"])

    @property
    def count(self) -> Any:
        return self.inputs.scalars["count"]

    @property
    def is_robust(self) -> bool:
        return self.loss != "linear"

    @property
    def has_shapes(self) -> bool:
        return has_shapes(self.model.root)

    @property
    def has_xerr(self) -> bool:
        inputs = self.data.inputs
        return "xerr" in inputs.columns or "xerr" in inputs.scalars

    @property
    def is_correlated(self) -> bool:
        return bool(self.correlations)

    @property
    def robust_scale(self) -> float | None:
        return self.scale if self.scatter and self.is_robust else None

    @property
    def is_projected(self) -> bool:
        """Whether each problem has errors of its own: for those in x, or for the correlated points that a row masks."""
        return self.has_xerr or bool(self.correlations and "yerr" in self.data.inputs.columns)

    def errors(self) -> Any:
        """The standard deviation of y: a number, or an array. It is infinite where a row of a batch is masked."""
        if self.correlations:
            return np.linalg.norm(self.correlations[0], axis=1) * self.inputs.columns.get("yerr", 1)
        return self.inputs.columns.get("yerr", self.inputs.scalars["yerr"])

    def title(self) -> str:
        kind = "Least squares" + f" with {self.loss} loss" * self.is_robust
        extra = " with errors in x and y" * self.has_xerr + " with correlated errors" * bool(self.correlations)
        points = f"{self.size // 2:,} complex points" if self.model.is_complex else f"{self.size:,} points"
        return f"{kind}: {self.model.text} on {points}{extra}"

    def objective(self, space: ParameterSpace, rough: bool = False) -> Objective:
        objective = super().objective(space, rough)
        return Robust(objective, self.sample(), space) if self.is_robust else objective

    def local_objective(self, space: ParameterSpace, rough: bool) -> Objective:
        prediction = self.prediction
        functions = prediction.model.callers((space.lower, space.upper), rough) if prediction.model.functions else ()
        form = squares(prediction.graph(), self.loss, "yerr" in self.data.inputs.columns)
        if self.is_projected:
            form = squares(prediction.graph(), self.loss, not self.correlations)
            return ErrorsInX(self, space, lambda moved: CompiledObjective(form, self.bound(moved), space, functions))
        objective = CompiledObjective(form, self.bound(), space, functions)
        return objective if not self.correlations else Whitened(objective, self.correlations[1], space)

    @property
    def is_plain_sum_of_squares(self) -> bool:
        """Whether the whole cost is the sum of ((y − curve)/yerr)², which is all that ``objective_of`` knows.

        It lists what may be there, so that a new kind of term or of input is not taken for plain.
        """
        if type(self) is not SquaresTerm or self.is_robust or self.correlations:
            return False
        return self.inputs.columns.keys() <= _PLAIN_INPUTS and self.inputs.scalars.keys() <= _PLAIN_INPUTS

    def objective_of(self, curve: Node, space: ParameterSpace, **scalars: float) -> Objective:
        """Return the χ² of these points for another curve. The term must be a plain sum of squares."""
        if self.data.partitions is not None:
            return self.objective_in_pieces(methodcaller("objective_of", curve, space, **scalars))
        form = squares(curve, "linear", "yerr" in self.inputs.columns)
        return CompiledObjective(form, self.inputs.updated(None, **scalars), space)

    def on_piece(self, inputs: Inputs) -> Self:
        return self.with_inputs(inputs.updated(yerr=self.inputs.scalars["yerr"]), None)

    def sample(self) -> Self:
        """An estimate of this term from the points that are in memory: all of them, unless it is read in pieces."""
        return self if self.data.partitions is None else self._estimated(self.inputs)

    def merged(self) -> Self | None:
        columns, rows = self.inputs.columns, self.data.batch or 1
        if self.has_xerr or self.correlations:
            return None
        weights = np.broadcast_to(1 / np.square(self.errors()), (rows, self.size))
        if all(values.ndim == 1 for name, values in columns.items() if name not in ("y", "yerr")):
            sums = weights.sum(axis=0)
            with np.errstate(all="ignore"):
                joined = {
                    **columns,
                    "y": np.nan_to_num((weights * columns["y"]).sum(axis=0) / sums),
                    "yerr": sums**-0.5,
                }
        elif self.model.grid:
            return None
        else:
            joined = {name: np.broadcast_to(values, weights.shape).ravel() for name, values in columns.items()}
        scalars = {"yerr": float(np.mean(self.inputs.scalars["yerr"])), "gain": 1.0, "count": len(joined["y"])}
        return replace(self.with_inputs(Inputs(joined, scalars), None), image=None)

    def _estimated(self, part: Inputs) -> Self:
        share = part.length / self.size
        scalars = {"gain": self.inputs.scalars["gain"] / share, "count": self.count * share}
        return self.with_inputs(part.updated(None, **scalars), self.data.batch)

    def _why_not_pointwise(self, call: Call, whole: Array) -> str:
        if self.model.root.op is not Op.OPAQUE:
            return super()._why_not_pointwise(call, whole)
        if self.has_xerr and not moves_alone(call.function, call.points[0], call.numbers, whole):
            return "With xerr each point moves by itself. Let the function return np.interp(x, its own grid, values)."
        whole_data = self.data.partitions is None and self.data.kept is None
        if whole_data or is_pointwise(call.function, call.points, call.numbers, whole=whole):
            return ""
        if self.data.partitions:
            return "This data is read in pieces, so it would never see the whole grid. Load the data into memory."
        return "It needs the whole grid, and some x are left out. Fill in x, and mask y alone; or leave out xerr."

    def curve(self, values: Array, inputs: Inputs | None = None, rows: Array | None = None) -> Array:
        return self.at_points(self.prediction.graph(), values, inputs, rows)

    def residuals(self, values: Array, rows: Array | None = None) -> Array:
        """(rows, points), each divided by its error, and uncorrelated."""
        inputs, rows = self.inputs, np.arange(len(values)) if rows is None else rows
        if self.is_projected:
            inputs, rows = project_onto_curve(self.sample(), values, rows), np.arange(len(values))
        with np.errstate(all="ignore"):
            misses = of_rows(inputs.columns["y"], rows) - self.curve(values, inputs, rows)
            if self.correlations:
                return np.asarray((whitening_of(self, inputs) @ misses[..., None])[..., 0])
            return np.asarray(misses / of_rows(inputs.columns.get("yerr", inputs.scalars.get("yerr")), rows))

    def pulls(self, values: Array) -> Array | None:
        if self.data.partitions is not None:
            return None
        if not self.correlations:
            return np.asarray(self.residuals(values[None])[0])
        inputs = project_onto_curve(self, values[None], ONLY_ROW) if self.has_xerr else self.inputs
        misses = inputs.columns["y"] - self.curve(values[None], inputs)
        return np.ravel(misses / inputs.columns.get("yerr", self.errors()))

    def misses(self, values: Array) -> Array | None:
        if self.data.partitions is not None:
            return None
        misses = np.asarray(self.inputs.columns["y"] - self.curve(values[None])[0])
        return np.asarray([1, 1j] @ misses.reshape(2, -1)) if self.model.is_complex else misses

    def like_the_data(self, errors: Any, x: Array) -> Array:
        """What these errors of its points would be at other places."""
        if not np.ndim(errors) or np.isnan(x).all():
            return np.full(len(x), np.median(errors))
        own = self.inputs.columns["x0"]
        order = np.argsort(own, kind="stable")
        return np.asarray(np.interp(x, own[order], errors[order]))

    def reading_variances(self, values: Array, x: Array, y: Array) -> Array:
        """Of new readings y at these places of its first variable, if they are like its own."""
        if self.correlations:
            raise InputError("The errors of the data are correlated, so that of a new reading is not known. Give yerr.")
        if self.scatter:
            squares = self.inputs.scalars["yerr"] ** 2 * self._squares(values[None])[0] / self.count
            return np.full(len(x), self.scale**2 if self.is_robust else squares)
        return self.like_the_data(self.errors(), x) ** 2

    def refine(self, values: Array) -> Self:
        term = super().refine(values)
        if self.growth and self.data.batch is None:
            return term._with_shifts_of(term.curve(values[None])[0])
        if not (self.scatter and self.is_robust) or self.data.batch is not None:
            return term
        # A robust loss needs a scale. The median residual gives one that the outliers do not move.
        used = np.broadcast_to(np.isfinite(term.errors()), term.inputs.length)
        spare = max(self.count - len(self.model.names), 1) / self.count
        change = (
            DEVIATIONS_IN_A_MEDIAN * float(np.median(abs(term.residuals(values[None])[0, used]))) / math.sqrt(spare)
        )
        scale = max(change * term.inputs.scalars["yerr"], math.sqrt(self.rounding))
        if not math.isfinite(scale) or abs(scale / term.inputs.scalars["yerr"] - 1) < _SCALE_TOLERANCE:
            return term
        return term.with_scale(scale)

    @property
    def is_exact(self) -> bool:
        return super().is_exact and not self.growth

    def with_growth(self, growth: Growth) -> Self:
        """A shared error that is in proportion to the readings would pull the fit below them (Peelle's puzzle). So it
        is taken from the curve, as in the t0 method (Ball and others, JHEP 05, 2010, 075)."""
        own = Growth(*(one if self.data.kept is None else one[self.data.kept] for one in growth))
        assert self.correlations
        return replace(self, growth=own, shifted_at=self.inputs.columns["y"], given_root=self.correlations[0])

    def _with_shifts_of(self, at: Array) -> Self:
        assert self.growth and self.correlations and self.shifted_at is not None
        (shifts, slopes), root = self.growth, self.correlations[0]
        if not np.isfinite(at).all() or abs(at - self.shifted_at).max() <= _SCALE_TOLERANCE * abs(at).max():
            return self
        moved = shifts + slopes * (at - self.shifted_at)[:, None]
        root = np.linalg.cholesky(root @ root.T - shifts @ shifts.T + moved @ moved.T)
        return replace(self, correlations=(root, np.linalg.inv(root)), growth=Growth(moved, slopes), shifted_at=at)

    @property
    def scale(self) -> float:
        """Of a robust loss without errors."""
        return float(self.inputs.scalars["yerr"])

    def with_scale(self, scale: float) -> Self:
        inputs = self.inputs
        masking = {"yerr": np.where(np.isfinite(self.errors()), scale, np.inf)} if "yerr" in inputs.columns else None
        return replace(self, data=self.data._replace(inputs=inputs.updated(masking, yerr=scale)))

    def thin(self, size: int) -> Self:
        # A function that was not traced is called on the whole grid, so a sample would save nothing.
        if self.inputs.length <= size or self.correlations or (self.model.functions and not self.data.partitions):
            return self.sample()
        return self._estimated(self.inputs.points(arrays.spread_indices(self.inputs.length, size)))

    def _squares(self, values: Array) -> Array:
        if self.data.partitions is not None:
            return np.asarray(np.sum(self.in_pieces(methodcaller("_squares", values)), axis=0))
        return np.asarray((self.residuals(values) ** 2).sum(axis=1))

    def agreement(self, values: Array, fmin: Array, free: Array | None = None) -> Agreement:
        if self.is_robust:
            return Agreement(
                self._squares(values) * (self.inputs.scalars["yerr"] if self.scatter else 1) ** 2, self.count
            )
        count = self.data.inputs.scalars["count"]
        return Agreement(fmin, count) if self.scatter else Agreement(fmin, count, count, 2 * count)

    def fault(self, values: Array) -> str:
        if cause := why_no_area(self.prediction, values):
            return f": {cause}"
        return self._fault_among(self.curve(values[None])[0], "x0", "NaN or infinite at the point")

    def misfit(self, values: Array) -> Array | None:
        return self.misfit_of_any_scale(values) if self.scatter or self.is_robust else None

    def misfit_of_any_scale(self, values: Array) -> Array:
        """Without errors, a bad fit shows in residuals that follow each other, or are as large as the data's spread."""
        term = self.thin(_MOST_FOR_MISFIT)
        residuals, columns = term.residuals(values), term.inputs.columns
        keys = np.broadcast_arrays(columns["x0"], columns["x1"]) if self.model.is_complex else [columns["x0"]]
        order = np.broadcast_to(np.lexsort(keys), residuals.shape)
        signs = np.sign(np.take_along_axis(residuals, order, axis=1))
        runs = (signs[:, 1:] * signs[:, :-1]).sum(axis=1) / math.sqrt(term.size)
        with np.errstate(all="ignore"):
            misses = abs(residuals * term.errors())
            if np.ndim(self.count):  # a masked point is 0 times infinity
                misses = np.where(np.isinf(term.errors()), np.nan_to_num(misses).mean(axis=1, keepdims=True), misses)
            left = np.median(misses, axis=1) / np.std(columns["y"], axis=-1)
        return np.where(~(left < (0.03 if term.size < 25 else 0.4)), 10.0, np.where(left > 1e-10, 1.5 * runs, 0))

    def share_in_pattern(self, values: Array) -> float:
        """How much of the data's variance neighbouring residuals have in common, if noise cannot have done that."""
        term = self.thin(_MOST_FOR_MISFIT)
        y, keys = term.inputs.columns["y"], [term.inputs.columns[f"x{k}"] for k in range(len(self.axes))]
        misses = (y - term.curve(values[None])[0])[np.lexsort(keys)]
        common = abs(float(misses[1:] @ misses[:-1]))
        is_real = common * math.sqrt(len(y)) > 6 * float(misses @ misses) and not self.is_robust
        return common / float(len(y) * y.var()) if is_real and y.var() else 0.0

    def search_data(self, values: Array | None) -> SearchData:
        term = self.thin(_MOST_SEARCHED)
        columns = term.inputs.columns
        y = columns["y"]
        heights = y - (np.median(y) if values is None else term.curve(values[None])[0])
        variables = {variable(k): columns[f"x{k}"] for k in range(len(self.axes))}
        size = float(y[np.argmax(abs(y))]) or 1.0
        return SearchData(self.model.root, self.prediction.scalars, variables, np.nan_to_num(heights), size, False)

    def sizes_in_a_search(self) -> Array:
        """Of y, at the points of ``search_data``."""
        y = self.thin(_MOST_SEARCHED).inputs.columns["y"]
        return np.tile(np.hypot(*np.split(y, 2)), 2) if self.model.is_complex and not len(y) % 2 else abs(y)

    def coordinates(self, axis: int) -> Array:
        x = self.inputs.columns[f"x{axis}"]
        return x if x.ndim == 1 else x[0 if self.data.bad_rows is None else int(np.argmin(self.data.bad_rows))]

    def leftovers(self, axes: tuple[int, ...]) -> Leftovers:
        from keenfit.costs.least_squares.searching import leftover

        return partial(leftover, self.sample(), axes)

    def simplified(self, size: int) -> SquaresTerm:
        from keenfit.costs.least_squares.searching import averaged, with_plain_errors

        return averaged(self, size) or with_plain_errors(self.sample()).thin(size).for_comparing()

    def for_comparing(self) -> Self:
        """Under the milder robust losses, a spike on an outlier gains more than a real peak does."""
        return replace(self, loss="cauchy") if self.loss not in ("linear", "cauchy") else self

    def handicap(self, values: Array) -> float:
        from keenfit.costs.least_squares.searching import log_variances

        return log_variances(self.sample(), values) if self.has_xerr else 0.0

    def _noise(self, values: Array) -> Any:
        if not self.scatter or self.is_robust:
            return self.errors()
        return math.sqrt((self.residuals(values[None]) ** 2).sum() / max(self.size - len(self.model.names), 1))

    def simulate(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        self.require_memory("A toy")
        truth = (
            project_onto_curve(self, values[None], np.zeros(1, dtype=np.int64)).row(0) if self.has_xerr else self.inputs
        )
        noise = rng.standard_normal((count, self.size))
        noise = noise * self._noise(values) if not self.correlations else noise @ self.correlations[0].T
        columns = {"y": self.curve(values[None], truth) + noise}
        if self.has_xerr:
            columns["x0"] = truth.columns["x0"] + self.inputs.named()["xerr"] * rng.standard_normal((count, self.size))
        return self.with_inputs(self.inputs.updated(columns), count)

    def resample(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        self.require_memory("A bootstrap")
        chosen = rng.integers(self.size, size=(count, self.size))
        if self.correlations:  # the points are not exchangeable, but their whitened residuals are
            root = self.correlations[0]
            if self.has_xerr:
                root = np.linalg.inv(whitening_of(self, project_onto_curve(self, values[None], ONLY_ROW))[0])
            residuals = self.residuals(values[None])[0] * math.sqrt(
                self.size / max(self.size - len(self.model.names), 1)
            )
            return self.with_inputs(
                self.inputs.updated({"y": self.curve(values[None]) + residuals[chosen] @ root.T}), count
            )
        # A point drawn k times has k times the weight. So x stays as it is, for functions that look at all of it.
        times = np.bincount((chosen + self.size * np.arange(count)[:, None]).ravel(), minlength=chosen.size).reshape(
            chosen.shape
        )
        if self.is_robust or self.has_xerr:
            return self.with_inputs(
                self.inputs.updated({key: v[chosen] for key, v in self.inputs.columns.items()}), count
            )
        with np.errstate(divide="ignore"):
            return self.with_inputs(self.inputs.updated({"yerr": self.errors() / np.sqrt(times)}), count)

    def expect(self, values: Array) -> Any:
        term = self.sample()
        noise = np.broadcast_to(term._noise(values), term.size).copy()
        columns = {"y": term.curve(values[None])[0].copy()} | ({"yerr": noise} if self.scatter else {})
        return replace(term.with_inputs(term.inputs.updated(columns), None), scatter=False)

    def is_chance_of_its_toys(self) -> bool:
        return not (self.scatter or self.is_robust or self.has_xerr)

    def remarks(self, values: Array, free: Array, valid: bool) -> list[Finding]:
        from keenfit.costs.least_squares.diagnostics import diagnose

        findings = diagnose(self.sample(), values, free) if valid else []
        if self.model.is_complex:
            from keenfit.costs.least_squares.complex_data import on_their_points

            return [on_their_points(self, finding) for finding in findings]
        return findings

    def panels(self, estimate: Estimate, findings: Sequence[Finding], bins: Any, logx: bool) -> Sequence[Panel | Image]:
        from keenfit.costs.least_squares.complex_data import complex_panels
        from keenfit.costs.least_squares.panels import curve_panels

        if self.model.is_complex:
            return complex_panels(self, estimate, logx)
        return curve_panels(self, estimate, findings, logx)


def _whole_grid(axes: list[Column], mesh: tuple[int, ...], kept: Array | None) -> DataGrid | None:
    """The variables with the points that were left out; None if some of those have no place."""
    for axis in axes:
        if axis.mask is not None:
            # What lies under a mask is believed if it is in order with the rest.
            steps = np.diff(axis.values)
            if not ((steps > 0).all() or (steps < 0).all()):
                return None
        elif kept is not None and axis.values.ndim == 1 and not np.isfinite(axis.values).all():
            return None
    return DataGrid(tuple([axis.values for axis in axes]), mesh or axes[0].values.shape[-1:])


def _rounding(y: Array) -> float:
    """Of a batch, that of the row with the smallest values among the first."""
    sample = abs(arrays.strided(y[:2048] if y.ndim == 2 else y, 256))
    return float(2e-13 * np.max(sample, axis=-1, initial=1e-130, where=sample < math.inf).min()) ** 2


def of_rows(values: Any, rows: Array) -> Any:
    return values[rows] if np.ndim(values) == 2 else values
