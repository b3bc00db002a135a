"""Least squares: a curve through points with Gaussian errors."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import lru_cache
from operator import methodcaller
from typing import Any, Self

import numpy as np

from keenfit.costs.base import Agreement, Cost, Resample, SearchData
from keenfit.costs.least_squares.error_models import LOSSES, ErrorsInX, Robust, Whitened, project_onto_curve, squares
from keenfit.costs.modelled import ModelCost, model_and_columns, refuse_columns_as_parameters
from keenfit.data import arrays
from keenfit.data.arrays import Column, column_or_stream
from keenfit.data.covariances import cholesky_of
from keenfit.data.partitions import Partitioned, select
from keenfit.data.points import checked_points, grid_of, reshape
from keenfit.data.selection import Selection
from keenfit.engine.ir.graph import Array, Node, walk
from keenfit.engine.runtime.kernel import Inputs
from keenfit.errors import InputError, suggest
from keenfit.models.functions.calls import Call
from keenfit.models.functions.grids import PLACE, DataGrid, is_pointwise, moves_alone
from keenfit.models.model import Model, variable
from keenfit.models.prediction import Prediction
from keenfit.objective.base import Objective, ParameterSpace
from keenfit.objective.compiled import CompiledObjective

_MOST_SEARCHED = 1 << 17


class LeastSquares(ModelCost):
    """χ² between points and a curve.

    Parameters
    ----------
    model
        A NumPy function ``f(x, a, b, ...)``, a formula or an expression.
    x
        An array; or a mapping or data frame whose keys name several variables.
    y
        The measurements. Masked points are left out. Dask columns and large memory maps are read in pieces.
    yerr
        Their standard deviations, a number or an array. They are absolute, and never rescaled. Without them the errors
        are estimated from the scatter, and there is no p-value.
    xerr
        Standard deviations of x. Each point's true x is then profiled, which for a line is York's fit.
    covariance
        The full covariance matrix of y, in place of ``yerr``.
    loss
        ``"soft_l1"``, ``"huber"`` or ``"cauchy"`` take weight from points beyond one standard deviation.

    Examples
    --------
    >>> cost = LeastSquares("a*exp(-x/tau)", [0, 1, 2, 3], [8.1, 3.9, 2.1, 1.0], 0.1)
    """

    root: Array | None = None  # of the covariance
    whitening: Array | None = None
    _image: dict[str, Column] | None = None
    is_squares = True

    def __init__(
        self,
        model: Any,
        x: Any,
        y: Any,
        yerr: Any = None,
        *,
        xerr: Any = None,
        covariance: Any = None,
        loss: str = "linear",
    ) -> None:
        if loss not in LOSSES:
            raise InputError(f"There is no loss {loss!r}. {suggest(loss, LOSSES)}")
        if covariance is not None and (yerr is not None or xerr is not None or loss != "linear"):
            raise InputError(
                "covariance stands alone: add the squares of yerr to its diagonal, and leave out xerr and loss."
            )
        if xerr is not None and yerr is None:
            raise InputError("xerr needs yerr: only their ratio says how much of the scatter belongs to x.")
        parsed, axes = model_and_columns(model, x, "x")
        refuse_columns_as_parameters(parsed)
        measured = column_or_stream("y", y)
        data = {f"x{k}": axis for k, axis in enumerate(axes)} | {"y": measured}
        if yerr is not None:
            data["yerr"] = column_or_stream("yerr", yerr, measured, difference=True)
        if xerr is not None:
            if len(axes) > 1:
                raise InputError("xerr works with one variable only.")
            data["xerr"] = column_or_stream("xerr", xerr, axes[0], difference=True)
        self.loss, self.measured = loss, measured._replace(values=np.empty(0), mask=None, labels=())
        self.scatter, self.weighted = yerr is None and covariance is None, loss != "linear"
        if grid := grid_of(data, len(axes)):
            # One image could also be a batch of rows. fit and fit_many each read it their own way.
            self._image = data if measured.values.ndim == 2 else None
            data = reshape(data, grid, grid if self._image else (-1,))
        self._take(parsed, select(data, checked_points), axes, () if self._image else grid)
        if covariance is not None:
            self.require_memory("A covariance matrix")
            labelled = measured._replace(labels=measured.labels or axes[0].labels)
            self.root = cholesky_of("covariance", covariance, labelled, self.kept)
            self.whitening = np.linalg.inv(self.root)

    def _take(self, model: Model, selection: Selection, axes: list[Column], mesh: tuple[int, ...]) -> None:
        if not selection.inputs.length:
            raise InputError("Every point is masked or empty.")
        self._grid = None if model.source is None or selection.partitions else _whole_grid(axes, mesh, selection.kept)
        keys, columns = [f"x{k}" for k in range(len(axes))], selection.inputs.columns
        if not _has_shapes(model.root):
            spans = [(-math.inf, math.inf)] * len(axes)
        elif selection.partitions:
            spans = [selection.partitions.extremes[key] for key in keys]
        else:
            spans = [(float(np.nanmin(columns[key])), float(np.nanmax(columns[key]))) for key in keys]
        anchors = tuple([arrays.quantiles(columns[key]) for key in keys])
        self.notes = selection.notes("points")
        self._adopt(
            Prediction(model, "curve", tuple([(span,) for span in spans]), anchors=anchors), selection, axes, False
        )
        self.rounding = _rounding(columns["y"])

    def _take_model(self, model: Model) -> None:
        if model.root.op == "opaque":
            model.functions[0].unit = self.measured.unit
        if model.root.op == "opaque" and self._grid and not self.has_xerr:
            model, places = replace(model, grid=self._grid), self._grid.places
            kept = places if self.kept is None else np.ascontiguousarray(places[..., self.kept])
            self.inputs = self.inputs.updated({PLACE: kept})
        super()._take_model(model)

    def _why_not_pointwise(self, call: Call, whole: Array) -> str:
        if self.model.root.op != "opaque":
            return super()._why_not_pointwise(call, whole)
        if self.has_xerr and not moves_alone(call.function, call.points[0], call.numbers, whole):
            return "With xerr each point moves by itself. Let the function return np.interp(x, its own grid, values)."
        whole_data = self.partitions is None and self.kept is None
        if whole_data or is_pointwise(call.function, call.points, call.numbers, whole=whole):
            return ""
        if self.partitions:
            return "This data is read in pieces, so it would never see the whole grid. Load the data into memory."
        return "It needs the whole grid, and some x are left out. Fill in x, and mask y alone; or leave out xerr."

    def rows(self, begin: int, end: int) -> Self:
        part = super().rows(begin, end)
        return part.changed(rounding=_rounding(part.inputs.columns["y"])) if self.scatter else part

    def row(self, index: int) -> Self:
        part = super().row(index)
        return part.changed(rounding=_rounding(part.inputs.columns["y"])) if self.scatter else part

    @property
    def image(self) -> bool:
        return self._image is not None and self.batch is not None

    def single(self) -> Cost:
        if self._image is None or self.batch is None:
            return super().single()
        flat = self.changed(_image=None)
        mesh, axes = self._image["y"].values.shape, [self._image[f"x{k}"] for k in range(len(self.axes))]
        axes = [axis._replace(label=known.label) for axis, known in zip(axes, self.axes, strict=True)]
        flat._take(self._asked[0].model, checked_points(reshape(self._image, mesh, (-1,))), axes, mesh)
        return flat

    @property
    def count(self) -> Any:
        return self.inputs.scalars["count"]

    @property
    def effective_count(self) -> float:
        return float(np.max(self.count) * self.inputs.scalars["gain"])

    @property
    def has_shapes(self) -> bool:
        return _has_shapes(self.model.root)

    @property
    def has_xerr(self) -> bool:
        return "xerr" in self.inputs.columns or "xerr" in self.inputs.scalars

    def errors(self) -> Any:
        """The standard deviation of y: a number, or an array."""
        if self.root is not None:
            return np.linalg.norm(self.root, axis=1)
        return self.inputs.columns.get("yerr", self.inputs.scalars["yerr"])

    def title(self) -> str:
        kind = "Least squares" + f" with {self.loss} loss" * self.weighted
        extra = " with errors in x and y" * self.has_xerr + " with correlated errors" * (self.root is not None)
        return f"{kind}: {self.model.text} on {self.size:,} points{extra}"

    def objective(self, space: ParameterSpace, rough: bool = False) -> Objective:
        objective = super().objective(space, rough)
        return Robust(objective, self.sample(), space) if self.weighted else objective

    def local_objective(self, space: ParameterSpace, rough: bool) -> Objective:
        functions = self.model.callers((space.lower, space.upper), rough)
        form = squares(self.prediction.graph(), self.loss, "yerr" in self.inputs.columns or self.has_xerr)
        if self.has_xerr:
            return ErrorsInX(self, space, lambda moved: CompiledObjective(form, self.bound(moved), space, functions))
        objective = CompiledObjective(form, self.bound(), space, functions)
        return objective if self.whitening is None else Whitened(objective, self.whitening, space)

    def objective_of(self, curve: Node, space: ParameterSpace, **scalars: float) -> Objective:
        """The plain χ² of these points for another curve."""
        if self.partitions is not None:
            return Partitioned(self, methodcaller("objective_of", curve, space, **scalars))
        form = squares(curve, "linear", "yerr" in self.inputs.columns)
        return CompiledObjective(form, self.inputs.updated(None, **scalars), space)

    def on_piece(self, inputs: Inputs) -> LeastSquares:
        return self.with_inputs(inputs.updated(yerr=self.inputs.scalars["yerr"]), None)

    def sample(self) -> LeastSquares:
        """An estimate of this cost from the points that are in memory: all of them, unless it is read in pieces."""
        return self if self.partitions is None else self._estimated(self.inputs)

    def _estimated(self, part: Inputs) -> LeastSquares:
        share = part.length / self.size
        scalars = {"gain": self.inputs.scalars["gain"] / share, "count": self.count * share}
        return self.with_inputs(part.updated(None, **scalars), self.batch)

    def is_parabola(self, free: tuple[int, ...]) -> bool:
        return not self.weighted and not self.has_xerr and self.linear(free) == free

    def curve(self, values: Array, inputs: Inputs | None = None, rows: Array | None = None) -> Array:
        return self.at_points(self.prediction.graph(), values, inputs, rows)

    def residuals(self, values: Array, rows: Array | None = None) -> Array:
        """(rows, points), each divided by its error, and uncorrelated."""
        inputs, rows = self.inputs, np.arange(len(values)) if rows is None else rows
        if self.has_xerr:
            inputs, rows = project_onto_curve(self.sample(), values, rows), np.arange(len(values))
        y, yerr = (inputs.columns.get(key, inputs.scalars.get(key)) for key in ("y", "yerr"))
        with np.errstate(all="ignore"):
            residuals = (_of_rows(y, rows) - self.curve(values, inputs, rows)) / _of_rows(yerr, rows)
        return np.asarray(residuals if self.whitening is None else residuals @ self.whitening.T)

    def pulls(self, values: Array) -> Array | None:
        if self.partitions is not None:
            return None
        residuals = self.residuals(values[None])[0]
        return residuals if self.root is None else np.asarray(self.root @ residuals / self.errors())

    def adapted(self, values: Array) -> Cost:
        cost = super().adapted(values)
        if not self.robust_scale or self.batch is not None:
            return cost
        # A robust loss needs a scale. The median residual gives one that the outliers do not move.
        assert isinstance(cost, LeastSquares)
        used = np.broadcast_to(np.isfinite(cost.errors()), cost.inputs.length)
        spare = max(self.count - len(self.names), 1) / self.count
        change = 1.4826 * float(np.median(abs(cost.residuals(values[None])[0, used]))) / math.sqrt(spare)
        scale = max(change * cost.inputs.scalars["yerr"], math.sqrt(self.rounding))
        if not math.isfinite(scale) or abs(scale / cost.inputs.scalars["yerr"] - 1) < 1e-3:
            return cost
        masking = {"yerr": np.where(used, scale, np.inf)} if "yerr" in cost.inputs.columns else None
        return cost.changed(inputs=cost.inputs.updated(masking, yerr=scale))

    def thinned(self, size: int) -> LeastSquares:
        # A function that was not traced is called on the whole grid, so a sample would save nothing.
        if self.inputs.length <= size or self.root is not None or not (self.traced or self.partitions):
            return self.sample()
        return self._estimated(self.inputs.points(arrays.spread_indices(self.inputs.length, size)))

    def _squares(self, values: Array) -> Array:
        if self.partitions is not None:
            return np.asarray(np.sum(self.partitions.map(self, methodcaller("_squares", values)), axis=0))
        return np.asarray((self.residuals(values) ** 2).sum(axis=1))

    def agreement(self, values: Array, fmin: Array, free: Array | None = None) -> Agreement:
        if self.weighted:
            return Agreement(
                self._squares(values) * (self.inputs.scalars["yerr"] if self.scatter else 1) ** 2, self.count
            )
        return Agreement(fmin, self.count) if self.scatter else Agreement(fmin, self.count, self.count, 2 * self.count)

    def fault(self, values: Array) -> str:
        return self._fault_among(self.curve(values[None])[0], "x0", "NaN or infinite at the point")

    def misfit(self, values: Array, fmin: Array, fitted: int) -> Array:
        if not self.scatter and not self.weighted:
            return super().misfit(values, fmin, fitted)
        # Without errors, a bad fit shows in residuals that follow each other, or are as large as the data's spread.
        cost = self.thinned(4096)
        residuals, columns = cost.residuals(values), cost.inputs.columns
        order = np.broadcast_to(np.argsort(columns["x0"], kind="stable"), residuals.shape)
        signs = np.sign(np.take_along_axis(residuals, order, axis=1))
        runs = (signs[:, 1:] * signs[:, :-1]).sum(axis=1) / math.sqrt(cost.size)
        with np.errstate(all="ignore"):
            left = np.median(abs(residuals * cost.errors()), axis=1) / np.std(columns["y"], axis=-1)
        return np.where(~(left < (0.03 if cost.size < 25 else 0.4)), 10.0, np.where(left > 1e-10, 1.5 * runs, 0))

    def search_data(self, values: Array | None) -> SearchData:
        cost = self.thinned(_MOST_SEARCHED)
        columns = cost.inputs.columns
        y = columns["y"]
        heights = y - (np.median(y) if values is None else cost.curve(values[None])[0])
        variables = {variable(k): columns[f"x{k}"] for k in range(len(self.axes))}
        size = float(y[np.argmax(abs(y))]) or 1.0
        return SearchData(self.model.root, self.prediction.scalars, variables, np.nan_to_num(heights), size, False)

    def _noise(self, values: Array) -> Any:
        if not self.scatter or self.weighted:
            return self.errors()
        return math.sqrt((self.residuals(values[None]) ** 2).sum() / max(self.size - len(self.names), 1))

    def simulated(self, values: Array, count: int, rng: np.random.Generator) -> Cost:
        self.require_memory("A toy")
        truth = (
            project_onto_curve(self, values[None], np.zeros(1, dtype=np.int64)).row(0) if self.has_xerr else self.inputs
        )
        noise = rng.standard_normal((count, self.size))
        noise = noise * self._noise(values) if self.root is None else noise @ self.root.T
        columns = {"y": self.curve(values[None], truth) + noise}
        if self.has_xerr:
            columns["x0"] = truth.columns["x0"] + self.inputs.named()["xerr"] * rng.standard_normal((count, self.size))
        return self.with_inputs(self.inputs.updated(columns), count)

    def resampled(self, values: Array, count: int, rng: np.random.Generator, what: Resample) -> Cost:
        if what == "templates":
            return self
        self.require_memory("A bootstrap")
        chosen = rng.integers(self.size, size=(count, self.size))
        if self.root is not None:  # the points are not exchangeable, but their whitened residuals are
            residuals = self.residuals(values[None])[0] * math.sqrt(self.size / max(self.size - len(self.names), 1))
            return self.with_inputs(
                self.inputs.updated({"y": self.curve(values[None]) + residuals[chosen] @ self.root.T}), count
            )
        # A point drawn k times has k times the weight. So x stays as it is, for functions that look at all of it.
        times = np.bincount((chosen + self.size * np.arange(count)[:, None]).ravel(), minlength=chosen.size).reshape(
            chosen.shape
        )
        if self.weighted or self.has_xerr:
            return self.with_inputs(
                self.inputs.updated({key: v[chosen] for key, v in self.inputs.columns.items()}), count
            )
        with np.errstate(divide="ignore"):
            return self.with_inputs(self.inputs.updated({"yerr": self.errors() / np.sqrt(times)}), count)

    def expected(self, values: Array) -> Cost:
        cost = self.sample()
        noise = np.broadcast_to(cost._noise(values), cost.size).copy()
        columns = {"y": cost.curve(values[None])[0].copy()} | ({"yerr": noise} if self.scatter else {})
        return cost.with_inputs(cost.inputs.updated(columns), None).changed(scatter=False)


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


def _of_rows(values: Any, rows: Array) -> Any:
    return values[rows] if np.ndim(values) == 2 else values


@lru_cache(maxsize=128)
def _has_shapes(root: Node) -> bool:
    return any(node.op in ("shape", "density") for node in walk([root]))
