"""Least squares: a curve through points with Gaussian errors."""

from __future__ import annotations

import math
from functools import lru_cache
from typing import Any

import numpy as np

from keenfit.costs import arrays
from keenfit.costs.arrays import TINY, Column, Guard, column_of
from keenfit.costs.base import Agreement, Clues, Cost, Resample
from keenfit.costs.compiled import Compiled
from keenfit.costs.error_models import LOSSES, Adjusted, Robust, Whitened, adjusted, cholesky_of, squares
from keenfit.costs.modelled import ModelCost, dropped, model_and_columns, refuse_columns_as_parameters
from keenfit.costs.objective import Frame, Objective
from keenfit.engine.graph import Array, Node, walk
from keenfit.engine.kernel import Inputs
from keenfit.errors import InputError, suggest
from keenfit.models.model import variable
from keenfit.models.prediction import Prediction

_INFINITE_WEIGHT = (
    ", which is no uncertainty: it must be above 0. Supply one, or use a Poisson fit (Binned) if these are counts."
)
_MOST_CLUES = 1 << 17


class LeastSquares(ModelCost):
    """χ² between points and a curve.

    Parameters
    ----------
    model
        A NumPy function ``f(x, a, b, ...)``, a formula or an expression.
    x
        An array; or a mapping or data frame whose keys name several variables.
    y
        The measurements. Masked points are left out.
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
    image = False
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
        measured = column_of("y", y)
        data = {f"x{k}": axis for k, axis in enumerate(axes)} | {"y": measured}
        if yerr is not None:
            data["yerr"] = column_of("yerr", yerr, measured, difference=True)
        if xerr is not None:
            if len(axes) > 1:
                raise InputError("xerr works with one variable only.")
            data["xerr"] = column_of("xerr", xerr, axes[0], difference=True)
        self.loss, self.measured = loss, measured._replace(values=np.empty(0), mask=None)
        self.scatter, self.weighted = yerr is None and covariance is None, loss != "linear"
        inputs = self._checked(self._flattened(data, len(axes)))
        if covariance is not None:
            self.root = cholesky_of("covariance", covariance, measured, self.kept)
            self.whitening = np.linalg.inv(self.root)
        points = [inputs.columns[f"x{k}"] for k in range(len(axes))]
        whole = ((-math.inf, math.inf),)
        spans = tuple(
            ((float(np.nanmin(p)), float(np.nanmax(p))),) if _has_shapes(parsed.root) else whole for p in points
        )
        self._adopt(Prediction(parsed, "curve", spans, anchors=tuple(map(arrays.quantiles, points))), inputs, axes)
        sample = abs(arrays.strided(inputs.columns["y"].reshape(-1), 256))
        self.rounding = float(2e-13 * np.fmax.reduce(sample, initial=1e-130)) ** 2

    def _flattened(self, data: dict[str, Column], variables: int) -> dict[str, Column]:
        """Variables on a grid, as from np.meshgrid, become flat lists of points."""
        grid = (
            np.broadcast_shapes(*(data[f"x{k}"].values.shape for k in range(variables)))
            if variables > 1 and all(data[f"x{k}"].values.ndim > 1 for k in range(variables))
            else ()
        )
        shape = data["y"].values.shape
        if not grid or shape[-len(grid) :] != grid:
            return data
        self.image = len(shape) == 2  # this could also be a batch; fit and fit_many each read it their own way

        def flat(values: Any) -> Any:
            if values is None or values.ndim < len(grid):
                return values
            lead = values.shape[: -len(grid)]
            full = np.ascontiguousarray(np.broadcast_to(values, lead + grid))
            return full if self.image else full.reshape(*lead, -1)

        return {key: c._replace(values=flat(c.values), mask=flat(c.mask)) for key, c in data.items()}

    def _checked(self, data: dict[str, Column]) -> Inputs:
        full = {key: c for key, c in data.items() if c.values.ndim or key not in ("yerr", "xerr")}
        for c in full.values():
            arrays.require_points(c)
            arrays.same_length(data["x0"], c)
        self.batch, self.guard = arrays.batch_of(list(full.values())), Guard()
        masks = [c.mask for c in data.values() if c.mask is not None]
        masked = np.logical_or.reduce(np.broadcast_arrays(*masks)) if masks else None
        for key, c in data.items():
            self._check(key, c._replace(mask=masked if np.shape(masked) == c.values.shape else c.mask))
        columns = {key: c.values for key, c in full.items()}
        length = len(data["y"].values.T)
        scalars: dict[str, Any] = {"yerr": 1.0, "gain": 1.0, "count": length}
        scalars |= {key: float(c.values) for key, c in data.items() if key not in full}
        if masked is not None:
            self.notes += dropped(
                int(masked.sum()),
                masked.size,
                "points",
                "are masked or empty" if masked.sum() > 1 else "is masked or empty",
            )
            if masked.ndim == 1:
                self.kept = np.flatnonzero(~masked)
                if not self.kept.size:
                    raise InputError("Every point is masked.")
                columns = {key: np.ascontiguousarray(values[..., self.kept]) for key, values in columns.items()}
                scalars["count"], self.guard = len(self.kept), Guard()
            else:  # rows keep one length: an infinite error takes a point's weight away
                errors = columns.get("yerr", scalars["yerr"])
                for key, c in full.items():
                    if c.values.ndim == 2 or c.mask is not None:
                        columns[key] = np.where(
                            masked, np.broadcast_to(c.values, masked.shape).flat[np.argmin(masked)], c.values
                        )
                columns["yerr"], scalars["count"] = (
                    np.where(masked, np.inf, errors),
                    (~masked).sum(axis=1).astype(float),
                )
        return Inputs(columns, scalars)

    def _check(self, key: str, data: Column) -> None:
        least = {"yerr": TINY, "xerr": 0.0}.get(key, -math.inf)
        if data.values.ndim == 2:  # a bad row fails alone
            rows = [self._bad_rows(data, least, slice(k, k + 4096)) for k in range(0, len(data.values), 4096)]
            self.bad_rows = np.concatenate(rows) | (False if self.bad_rows is None else self.bad_rows)
        elif not self.guard.within(data, least):
            arrays.refuse(data, data.values < least, _INFINITE_WEIGHT if key == "yerr" else ", and cannot be negative.")

    @staticmethod
    def _bad_rows(data: Column, least: float, rows: slice) -> Array:
        sound = np.isfinite(data.values[rows])
        if least > -math.inf:
            sound &= data.values[rows] >= least
        return np.asarray(~(sound if data.mask is None else sound | data.mask[rows]).all(axis=1))

    def single(self) -> Cost:
        if not self.image:
            return super().single()
        columns = {
            key: np.ascontiguousarray(np.broadcast_to(v, self.inputs.columns["y"].shape))
            for key, v in self.inputs.columns.items()
        }
        kept = np.flatnonzero(columns["yerr"] != np.inf) if "yerr" in columns else None
        if self.bad_rows is not None and self.bad_rows.any():
            for key, values in columns.items():
                name = self.model.variables[int(key[1:])] if key[1:].isdigit() else key
                arrays.refuse(
                    Column(name, values),
                    ~np.isfinite(values) if key != "yerr" else ~(values > 0),
                    _INFINITE_WEIGHT if key == "yerr" else arrays.NOT_FINITE,
                )
        flat = {
            key: values.reshape(-1)[slice(None) if kept is None else kept].copy() for key, values in columns.items()
        }
        inputs = Inputs(flat, {**self.inputs.scalars, "count": len(flat["y"])})
        return self.with_inputs(inputs, None).changed(kept=kept, image=False)

    @property
    def count(self) -> Any:
        return self.inputs.scalars["count"]

    @property
    def effective_count(self) -> float:
        return float(np.max(self.count) * self.inputs.scalars["gain"])

    @property
    def has_xerr(self) -> bool:
        return "xerr" in self.inputs.columns or "xerr" in self.inputs.scalars

    def errors(self) -> Any:
        return (
            np.linalg.norm(self.root, axis=1)
            if self.root is not None
            else self.inputs.named()["yerr"]
            if "yerr" not in self.inputs.columns
            else self.inputs.columns["yerr"]
        )

    def title(self) -> str:
        kind = "Least squares" + f" with {self.loss} loss" * self.weighted
        extra = " with errors in x and y" * self.has_xerr + " with correlated errors" * (self.root is not None)
        return f"{kind}: {self.model.text} on {self.size:,} points{extra}"

    def objective(self, frame: Frame, rough: bool = False) -> Objective:
        graph, inputs = self.prediction.graph(), self.bound()
        functions = self.model.callers((frame.lower, frame.upper), rough)
        form = squares(graph, self.loss, "yerr" in inputs.columns or self.has_xerr)
        objective: Objective
        if self.has_xerr:
            objective = Adjusted(self, frame, lambda moved: Compiled(form, self.bound(moved), frame, functions))
        elif self.whitening is not None:
            objective = Whitened(Compiled(form, inputs, frame, functions), self.whitening, frame)
        else:
            objective = Compiled(form, inputs, frame, functions)
        return Robust(objective, self, frame) if self.weighted else objective

    def objective_of(self, curve: Node, frame: Frame, **scalars: float) -> Objective:
        """The plain χ² of these points for another curve."""
        return Compiled(squares(curve, "linear", "yerr" in self.inputs.columns), self.inputs.updated(**scalars), frame)

    def is_parabola(self, free: tuple[int, ...]) -> bool:
        return not self.weighted and not self.has_xerr and self.linear(free) == free

    def curve(self, values: Array, inputs: Inputs | None = None, rows: Array | None = None) -> Array:
        return self.at_points(self.prediction.graph(), values, inputs, rows)

    def residuals(self, values: Array, rows: Array | None = None) -> Array:
        """(rows, points), each divided by its error, and uncorrelated."""
        rows = np.arange(len(values)) if rows is None else rows
        inputs = adjusted(self, values, rows) if self.has_xerr else self.inputs
        rows = np.arange(len(values)) if self.has_xerr else rows
        y, yerr = (v[rows] if np.ndim(v) == 2 else v for v in (inputs.columns["y"], inputs.columns.get("yerr")))
        if yerr is None:
            yerr = inputs.scalars["yerr"][rows, None] if np.ndim(inputs.scalars["yerr"]) else inputs.scalars["yerr"]
        with np.errstate(all="ignore"):
            residuals = (y - self.curve(values, inputs, rows)) / yerr
        return np.asarray(residuals if self.whitening is None else residuals @ self.whitening.T)

    def pulls(self, values: Array) -> Array:
        residuals = self.residuals(values[None])[0]
        return residuals if self.root is None else np.asarray(self.root @ residuals / self.errors())

    def adapted(self, values: Array) -> Cost:
        cost = super().adapted(values)
        if not (self.scatter and self.weighted) or self.batch is not None:
            return cost
        # A robust loss needs a scale. The median residual gives one that the outliers do not move.
        assert isinstance(cost, LeastSquares)
        spare = max(self.size - len(self.names), 1) / self.size
        change = 1.4826 * float(np.median(abs(cost.residuals(values[None])))) / math.sqrt(spare)
        scale = max(change * cost.inputs.scalars["yerr"], math.sqrt(self.rounding))
        if not math.isfinite(scale) or abs(scale / cost.inputs.scalars["yerr"] - 1) < 1e-3:
            return cost
        return cost.changed(inputs=cost.inputs.updated(yerr=scale))

    def thinned(self, size: int) -> Cost:
        # A function that was not traced may look at the whole of x, as the solver of a differential equation does.
        if self.size <= size or not self.traced or self.root is not None:
            return self
        # One point from each stretch: spread as evenly as a stride, but blind to no frequency.
        starts = np.arange(size + 1) * self.size // size
        chosen = starts[:-1] + (np.random.default_rng(0).random(size) * np.diff(starts)).astype(int)
        gain = self.inputs.scalars["gain"] * self.size / size
        return self.with_inputs(
            self.inputs.points(chosen).updated(gain=gain, count=self.count * size / self.size), self.batch
        )

    def agreement(self, values: Array, fmin: Array, free: Array | None = None) -> Agreement:
        if self.weighted:
            scale = self.inputs.scalars["yerr"] if self.scatter else 1.0
            return Agreement((self.residuals(values) ** 2).sum(axis=1) * scale**2, self.count)
        return Agreement(fmin, self.count) if self.scatter else Agreement(fmin, self.count, self.count, 2 * self.count)

    def fault(self, values: Array) -> str:
        return self._fault_among(self.curve(values[None])[0], "x0", "NaN or infinite at the point")

    def misfit(self, values: Array, fmin: Array, fitted: int) -> Array:
        if not self.scatter and not self.weighted:
            return super().misfit(values, fmin, fitted)
        # Without errors, a bad fit shows in residuals that follow each other, or that are as large as the data's spread.
        cost = self.thinned(4096)
        assert isinstance(cost, LeastSquares)
        residuals, columns = cost.residuals(values), cost.inputs.columns
        order = np.broadcast_to(np.argsort(columns["x0"], kind="stable"), residuals.shape)
        signs = np.sign(np.take_along_axis(residuals, order, axis=1))
        runs = (signs[:, 1:] * signs[:, :-1]).sum(axis=1) / math.sqrt(cost.size)
        with np.errstate(all="ignore"):
            left = np.median(abs(residuals * cost.errors()), axis=1) / np.std(columns["y"], axis=-1)
        return np.where(~(left < (0.03 if cost.size < 25 else 0.4)), 10.0, np.where(left > 1e-10, 1.5 * runs, 0))

    def clues(self, values: Array | None) -> Clues:
        cost = self
        if self.size > _MOST_CLUES:
            cost = self.with_inputs(self.inputs.points(slice(None, None, -(-self.size // _MOST_CLUES))), None)
        columns = cost.inputs.columns
        y = columns["y"]
        heights = y - (
            np.median(y) if values is None or (cost is not self and not self.traced) else cost.curve(values[None])[0]
        )
        variables = {variable(k): columns[f"x{k}"] for k in range(len(self.axes))}
        size = float(y[np.argmax(abs(y))]) or 1.0
        return Clues(self.model.root, self.prediction.scalars, variables, np.nan_to_num(heights), size, False)

    def _noise(self, values: Array) -> Any:
        if not self.scatter or self.weighted:
            return self.errors()
        return math.sqrt((self.residuals(values[None]) ** 2).sum() / max(self.size - len(self.names), 1))

    def simulated(self, values: Array, count: int, rng: np.random.Generator) -> Cost:
        truth = adjusted(self, values[None], np.zeros(1, dtype=np.int64)).row(0) if self.has_xerr else self.inputs
        noise = rng.standard_normal((count, self.size))
        noise = noise * self._noise(values) if self.root is None else noise @ self.root.T
        columns = {"y": self.curve(values[None], truth) + noise}
        if self.has_xerr:
            columns["x0"] = truth.columns["x0"] + self.inputs.named()["xerr"] * rng.standard_normal((count, self.size))
        return self.with_inputs(self.inputs.updated(columns), count)

    def resampled(self, values: Array, count: int, rng: np.random.Generator, what: Resample) -> Cost:
        if what == "templates":
            return self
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
        noise = np.broadcast_to(self._noise(values), self.size).copy()
        columns = {"y": self.curve(values[None])[0].copy()} | ({"yerr": noise} if self.scatter else {})
        return self.with_inputs(self.inputs.updated(columns), None).changed(scatter=False)


@lru_cache(maxsize=128)
def _has_shapes(root: Node) -> bool:
    return any(node.op in ("shape", "density") for node in walk([root]))
