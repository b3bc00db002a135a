"""Least squares beyond independent errors in y: robust losses, correlated errors, and errors in x."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np

from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import ONE, Array, Node, column, parameter, scalar, total, where
from keenfit.engine.math.functions import log1p, sqrt
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.engine.runtime.kernel import Inputs
from keenfit.engine.targets import twin
from keenfit.solve.curvature.jacobian import triangle_of
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.objective import DIFFERENCED_MODEL, EXACT, Objective
from keenfit.solve.objectives.compiled import CompiledObjective, Form
from keenfit.solve.space import ParameterSpace

if TYPE_CHECKING:
    from keenfit.costs.least_squares.term import SquaresTerm

_POINTS_AT_ONCE = 1 << 18
_MOST_PROJECTIONS, _TANGENT = 100, 1e-3  # the second in units of xerr
# Each loss of a residual r in standard deviations, with the weight that it leaves the point.
LOSSES: dict[str, Callable[[Node], tuple[Node, Node]]] = {
    "linear": lambda r: (r * r, ONE),
    "soft_l1": lambda r: (2 * (r * r) / (sqrt(1 + r * r) + 1), 1 / sqrt(1 + r * r)),
    "huber": lambda r: (where(abs(r) < 1, r * r, 2 * abs(r) - 1), where(abs(r) < 1, 1, 1 / abs(r))),
    "cauchy": lambda r: (log1p(r * r), 1 / (1 + r * r)),
}


@cached(MODELS)
def squares(curve: Node, loss: str, errors_vary: bool) -> Form:
    inverse = 1 / (column("yerr") if errors_vary else scalar("yerr"))
    residual, gain = (column("y") - curve) * inverse, scalar("gain")
    value, weight = LOSSES[loss](residual)
    if errors_vary:
        slope, curvature = (-2 * gain) * (weight * residual * inverse), (2 * gain) * (weight * (inverse * inverse))
    else:
        slope, curvature = (-2 * gain * inverse) * (weight * residual), (2 * gain * inverse * inverse) * weight
    return Form(curve, gain * total(value), slope, curvature, gauss_newton=True)


class Robust(Objective):
    """A robust loss.

    The solver sees the Hessian of reweighted least squares, which ``factors`` relates to the truth.
    """

    newton = False

    def __init__(self, inner: Objective, term: SquaresTerm, space: ParameterSpace) -> None:
        self._inner, self._term, self._space, self.precision = inner, term, space, inner.precision

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        return self._inner.quadratics(theta, rows)

    def values(self, theta: Array, rows: Array) -> Array:
        return self._inner.values(theta, rows)

    def triangles(self, theta: Array, rows: Array) -> Array | None:
        return self._inner.triangles(theta, rows)

    def factors(self, theta: Array, rows: Array, count: Array, fitted: Array) -> tuple[Array, Array]:
        """The loss's true curvature and the variance of its gradient, as multiples of the solver's curvature.

        They give Huber's variance of an M-estimator (Robust Statistics, 1981, section 7.6).
        """
        term = self._term
        residuals = term.residuals(self._space.to_user(theta), rows)
        weight, influence, slope = (part.reshape(residuals.shape) for part in _influence(term.loss, residuals.ravel()))
        masked = residuals.shape[1] - count  # these have a residual of 0, and so a weight and a slope of 1

        def mean(table: Array) -> Array:
            return np.asarray((table.sum(axis=1) - masked) / count)

        typical = np.maximum(mean(slope), 0.1 * mean(weight))
        correction = 1 + fitted / count * (mean(slope**2) - mean(slope) ** 2) / typical**2
        stiffness = typical / mean(weight)
        spread = correction**2 * (influence**2).sum(axis=1) / np.maximum(count - fitted, 1) / mean(weight)
        if not term.scatter:  # given errors are absolute: residuals that happen to be small do not shrink them
            spread = np.maximum(spread, _gaussian_factor(term.loss) * stiffness**2)
        return stiffness, spread


def _influence(loss: str, residuals: Array) -> list[Array]:
    r = parameter(0)
    weight = LOSSES[loss](r)[1]
    return twin.evaluate([weight, weight * r, Derivatives(careful=True).of(weight * r, 0)], [residuals])


@cache
def _gaussian_factor(loss: str) -> float:
    residuals = np.linspace(-8, 8, 16000)
    weight, influence, slope = _influence(loss, residuals)
    means = np.average([weight, influence**2, slope], axis=1, weights=np.exp(-0.5 * residuals**2))
    return float(means[0] * means[1] / means[2] ** 2)


class Whitened(Objective):
    """Least squares in combinations of the points that are uncorrelated: in all problems, or in each."""

    newton = False

    def __init__(self, inner: CompiledObjective, whitening: Array, space: ParameterSpace) -> None:
        self._inner, self._whitening, self._free, self.precision = inner, whitening, space.free, inner.precision

    def _matrices(self, theta: Array, rows: Array) -> Iterator[Array]:
        for which, slope, _, jacobian in self._inner.points(theta, rows, whole=True):
            whitening = self._whitening if self._whitening.ndim == 2 else self._whitening[which]
            with np.errstate(all="ignore"):
                yield (
                    np.concatenate([np.where(self._free[:, None], jacobian, 0), slope[:, None] / 2], axis=1)
                    @ whitening.swapaxes(-1, -2)
                )

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        products = np.concatenate([matrix @ matrix.swapaxes(1, 2) for matrix in self._matrices(theta, rows)])
        return Quadratics.of(products[:, -1, -1], 2 * products[:, -1, :-1], 2 * products[:, :-1, :-1])

    def triangles(self, theta: Array, rows: Array) -> Array:
        return np.concatenate([triangle_of(matrix.swapaxes(1, 2)) for matrix in self._matrices(theta, rows)])


def project_onto_curve(term: SquaresTerm, values: Array, rows: Array) -> Inputs:
    """For each problem, ordinary points that have the same χ², gradient and Gauss-Newton Hessian as the points
    with errors in x: each sits at its most likely true x, and carries the error of x along the tangent there."""
    if term.correlations:
        return _project_together(term, values, rows)
    named, problems = {**term.inputs.scalars, **term.inputs.columns}, np.arange(len(values))
    shape = len(values), term.size
    x, y, xerr, yerr = (
        np.broadcast_to(v[rows] if np.ndim(v) == 2 else v, shape)
        for v in map(named.__getitem__, ("x0", "y", "xerr", "yerr"))
    )

    def curve(points: Array) -> Array:
        return term.curve(values, Inputs({"x0": np.ascontiguousarray(points)}), problems)

    with np.errstate(all="ignore"):
        step = np.where(xerr > 0, np.maximum(1e-3 * xerr, 4 * np.spacing(abs(x))), 0)
        shift, reach, here = np.zeros(shape), np.ones(shape), curve(x)  # the shift is in units of xerr
        for attempt in range(60):
            true = x + shift * xerr
            above, below = curve(true + step), curve(true - step)
            # At the edge of the model's domain, look to one side only.
            ahead, behind = (np.where(np.isfinite(side), step, 0) for side in (above, below))
            above, below = np.where(ahead > 0, above, here), np.where(behind > 0, below, here)
            slope = np.nan_to_num((above - below) / ((true + ahead) - (true - behind))) * xerr / yerr
            bend = np.nan_to_num((above - 2 * here + below) / (ahead * behind), posinf=0, neginf=0) * xerr**2 / yerr
            miss = (y - here) / yerr
            move = reach * (miss * slope - shift) / np.maximum(1 + slope**2 - miss * bend, 0.3 * (1 + slope**2))
            if attempt == 59 or not (abs(move) * np.hypot(1, slope) > 1e-7 + 1e3 * np.spacing(abs(x)) / xerr).any():
                break
            there = curve(x + (shift + move) * xerr)
            better = ((y - there) / yerr) ** 2 + (shift + move) ** 2 <= miss**2 + shift**2 + 1e-9
            shift, here = np.where(better, shift + move, shift), np.where(better, there, here)
            reach = np.where(better, np.minimum(2 * reach, 1), reach / 4)
        columns = {"x0": true, "y": y + np.nan_to_num(slope * shift * yerr), "yerr": yerr * np.hypot(1, slope)}
    return Inputs({key: np.ascontiguousarray(v) for key, v in columns.items()}, {"gain": named["gain"]})


def whitening_of(term: SquaresTerm, inputs: Inputs) -> Array:
    """Of correlated points. Once they have been projected, there is one for each problem."""
    assert term.correlations
    if "tilt" not in inputs.columns:
        return term.correlations[1]
    tilts, used = inputs.columns["tilt"], np.isfinite(inputs.columns["yerr"])
    return np.asarray(
        np.linalg.inv(np.linalg.cholesky(widened(term.correlations[0], tilts * tilts, used))) * used[:, None]
    )


def widened(root: Array, added: Array, used: Any = True) -> Array:
    """The covariance with these variances added. A point that is not used has a variance of 1, and no correlation."""
    matrices, identity = root @ root.T + added[..., None] * np.eye(len(root)), np.eye(len(root))
    return np.asarray(matrices if np.all(used) else np.where(used[..., None] & used[..., None, :], matrices, identity))


@np.errstate(all="ignore")
def _project_together(term: SquaresTerm, values: Array, rows: Array) -> Inputs:
    """Correlated points move together. The column tilt is what the error of x adds to each along the tangent."""
    assert term.correlations
    named, (root, whitening), shape = term.inputs.named(), term.correlations, (len(values), term.size)
    x, y, xerr, yerr = (
        np.broadcast_to(v[rows] if np.ndim(v) == 2 else v, shape)
        for v in (named["x0"], named["y"], named.get("xerr", 0.0), term.errors())
    )
    others = {key: np.broadcast_to(v[rows] if v.ndim == 2 else v, shape) for key, v in term.inputs.columns.items()}
    columns = {key: np.ascontiguousarray(v) for key, v in others.items()} | {
        "yerr": yerr.copy(),
        "tilt": np.zeros(shape),
    }
    still = Inputs(columns, {"gain": named["gain"], "yerr": 1.0})
    if not term.has_xerr:
        return still
    if not (used := np.isfinite(yerr)).all():
        whitening = whitening_of(term, still)

    def curve(shift: Array) -> Array:
        return term.curve(values, Inputs({"x0": np.ascontiguousarray(x + shift * xerr)}), np.arange(len(values)))

    def chi2(shift: Array, there: Array) -> Array:
        return np.asarray(
            ((whitening @ (y - there)[..., None])[..., 0] ** 2 + shift * shift).sum(axis=1, keepdims=True)
        )

    shift, reach = np.zeros(shape), np.ones((len(values), 1))
    here = curve(shift)
    for attempt in range(_MOST_PROJECTIONS):
        above, below = (curve(shift + side * _TANGENT) - here for side in (1, -1))
        tilt = np.nan_to_num(
            np.where(np.isnan(below), above, np.where(np.isnan(above), -below, (above - below) / 2)), posinf=0, neginf=0
        )
        tilt = np.clip(tilt / _TANGENT, -1e6 * yerr, 1e6 * yerr) * used
        pulls = np.linalg.solve(widened(root, tilt * tilt, used), np.nan_to_num(y - here + tilt * shift)[..., None])[
            ..., 0
        ]
        move = reach * (tilt * pulls - shift)
        if attempt + 1 == _MOST_PROJECTIONS or not (abs(move) > 1e-7).any():
            break
        there = curve(shift + move)
        better = chi2(shift + move, there) <= chi2(shift, here) + 1e-9
        shift, here = np.where(better, shift + move, shift), np.where(better, there, here)
        reach = np.where(better, np.minimum(2 * reach, 1), reach / 4)
    columns = {"x0": x + shift * xerr, "y": y + tilt * shift, "yerr": np.hypot(yerr, tilt), "tilt": tilt}
    return Inputs({key: np.ascontiguousarray(v) for key, v in columns.items()}, {"gain": named["gain"], "yerr": 1.0})


class ErrorsInX(Objective):
    """Least squares with each point's true x profiled."""

    newton = False

    def __init__(self, term: SquaresTerm, space: ParameterSpace, ordinary: Callable[[Inputs], Objective]) -> None:
        self._term, self._space, self._ordinary = term, space, ordinary
        self.precision = DIFFERENCED_MODEL if term.model.functions else EXACT

    def _pieces(self, theta: Array, rows: Array) -> Iterator[tuple[Objective, Array, Array]]:
        step = max(1, _POINTS_AT_ONCE // self._term.size ** (1 + bool(self._term.correlations)))
        for begin in range(0, len(theta), step):
            piece = theta[begin : begin + step]
            moved = project_onto_curve(self._term, self._space.to_user(piece), rows[begin : begin + step])
            objective: Any = self._ordinary(moved)
            if self._term.correlations:
                objective = Whitened(objective, whitening_of(self._term, moved), self._space)
            yield objective, piece, np.arange(len(piece))

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        answers = [objective.quadratics(*problems).packed for objective, *problems in self._pieces(theta, rows)]
        return Quadratics(np.concatenate(answers), theta.shape[1])

    def triangles(self, theta: Array, rows: Array) -> Array:
        return np.concatenate(
            [np.asarray(objective.triangles(*problems)) for objective, *problems in self._pieces(theta, rows)]
        )
