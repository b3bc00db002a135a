"""Points whose errors are relative, asymmetric or partly fitted, or that are only limits."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from operator import methodcaller
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from keenfit.costs.goodness import DEVIATIONS_IN_A_MEDIAN
from keenfit.costs.least_squares.standing_in import LikelihoodTerm
from keenfit.costs.least_squares.term import SquaresTerm, of_rows
from keenfit.costs.least_squares.variances import Layout, Moments, gaussian_forms, moments_of
from keenfit.costs.term import Agreement, Family, Likelihood, Parameters
from keenfit.engine.ir.graph import ZERO, Array, column, const, scalar, substitute
from keenfit.engine.runtime.caches import lazy
from keenfit.errors import InputError, listed
from keenfit.solve.objective import Objective
from keenfit.solve.objectives.compiled import CompiledObjective
from keenfit.solve.space import ParameterSpace

if TYPE_CHECKING:
    from keenfit.costs.panels.records import Panel

_FIRST_RELATIVE = 0.1  # where a relative error that is fitted begins
_STEPS_OF_A_DRAW = 24
_LEAST_TRUE_SPREAD = 0.2  # of the variance of x, beside that of its errors


class ErrorsOf(NamedTuple):
    """Whether the readings came with errors, and the names of those that are fitted."""

    given: bool
    relative: str = ""
    scatter: str = ""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GaussianTerm(LikelihoodTerm):
    """With asymmetric errors, the column yerr reaches down and the column up reaches up."""

    errors_of: ErrorsOf

    def with_spread_of_x(self) -> Self:
        """Errors in x need the mean and the variance of its true values."""
        self.require_memory("With relative, fitted or asymmetric errors, or limits, xerr")
        named = self.inputs.named()
        x, xerr, used = np.broadcast_arrays(named["x0"], named["xerr"], np.isfinite(self.errors()))
        with np.errstate(all="ignore"):
            mean, errors = (np.sum(one * used, axis=-1) / used.sum(axis=-1) for one in (x, xerr * xerr))
            whole = np.sum(((x.T - mean.T) ** 2).T * used, axis=-1) / np.maximum(used.sum(axis=-1) - 1, 1)
        if (whole - errors <= _LEAST_TRUE_SPREAD * whole).any():
            raise InputError("xerr is about as large as the spread of x, so the data says nothing of a curve along it.")
        scalars = {"x mean": mean, "x variance": whole - errors}
        inputs = self.inputs.updated(None, **{key: one if np.ndim(one) else float(one) for key, one in scalars.items()})
        return replace(self, data=self.data._replace(inputs=inputs))

    def on_piece(self, inputs: Any) -> Self:
        return self.with_inputs(inputs, None)

    def with_data_of(self, other: Any) -> Self:
        term = super().with_data_of(other)
        return replace(term, errors_of=self.errors_of._replace(given=other.errors_of.given))

    @lazy
    def layout(self) -> Layout:
        inputs, names, own = self.inputs, self.model.names, self.errors_of
        relative, scatter = (names.index(name) if name else None for name in own[1:])
        return Layout(
            frozenset(inputs.named()), frozenset(inputs.columns), own.given, relative, scatter, self.model.is_complex
        )

    @property
    def graphs(self) -> Moments:
        return moments_of(self.prediction.graph(), self.layout)

    @property
    def likelihood(self) -> Likelihood:
        compiled = not self.model.functions
        return Likelihood(Family.COUNTS, compiled=compiled, exact=self.is_exact, smooth=self.smooth, determinant=True)

    @property
    def parameters(self) -> Parameters:
        known, own = super().parameters, self.errors_of
        guesses = {own.relative: _FIRST_RELATIVE} if own.relative else {}
        guesses |= {own.scatter: self._guessed_scatter} if own.scatter else {}
        limits = {**known.limits, **dict.fromkeys(guesses, (0.0, math.inf))}
        return known._replace(limits=limits, hints={**known.hints, **guesses}, noise=frozenset(guesses))

    @lazy
    def _guessed_scatter(self) -> float:
        """From how far the points lie from their neighbours. A start that is too large does no harm."""
        x, y = (np.atleast_2d(self.inputs.columns[key])[:16] for key in ("x0", "y"))
        if not y.size:
            return 1.0
        y = np.take_along_axis(y, np.broadcast_to(np.argsort(x, kind="stable"), (max(len(x), len(y)), y.shape[1])), 1)
        steps = abs(np.diff(y, 2 if y.shape[1] > 2 else 0))
        steps = steps[np.isfinite(steps) & (steps > 0)]
        return DEVIATIONS_IN_A_MEDIAN * float(np.median(steps)) / 2 if steps.size else 1.0

    def title(self) -> str:
        named, own = self.inputs.named(), self.errors_of
        limits = int(np.count_nonzero(named["side"])) if "side" in named and self.data.batch is None else 0
        kinds = {
            "asymmetric errors": "up" in named,
            "correlated errors": bool(self.correlations),
            "errors in x": self.has_xerr,
            "errors relative to the model": "relative" in named or bool(own.relative),
            f"the scatter {own.scatter}": bool(own.scatter),
            f"{limits} limit{'s' * (limits > 1)}" if limits else "limits": "side" in named,
        }
        points = f"{self.size // 2:,} complex points" if self.model.is_complex else f"{self.size:,} points"
        return (
            f"Gaussian likelihood: {self.model.text} on {points} with {listed(kind for kind in kinds if kinds[kind])}"
        )

    def local_objective(self, space: ParameterSpace, rough: bool) -> Objective:
        form, scores = gaussian_forms(self.prediction.graph(), self.layout)
        return CompiledObjective(
            form, self.bound(), space, self.model.callers((space.lower, space.upper), rough), scores
        )

    def moments(self, values: Array, rows: Array | None = None) -> tuple[Array, Array]:
        """(rows, points): the mean and the standard deviation of each reading."""
        graphs = self.graphs
        mean, variance = (
            self.at_points(node, values, None, rows) for node in (graphs.mean, graphs.given + graphs.added)
        )
        return mean, np.sqrt(abs(variance))

    def deviations(self, values: Array) -> Array:
        return np.asarray(self.moments(values[None])[1][0])

    def reading_variances(self, values: Array, x: Array, y: Array) -> Array:
        graphs, layout = (
            moments_of(column("y"), self.layout._replace(inputs=self.layout.inputs - {"xerr"})),
            self.layout,
        )
        named = self.inputs.named()
        columns = {
            key: self.like_the_data(named[key], x) for key in ("yerr", "up", "relative") if key in layout.columns
        }
        node = substitute(
            graphs.given + graphs.added,
            {
                scalar(key): const(named[key])
                for key in ("yerr", "up", "relative")
                if key in layout.inputs - layout.columns
            },
        )
        return np.asarray(self.prediction.as_they_are([node], values, columns | {"y": y})[0])

    def _without_xerr(self) -> Self:
        columns, scalars = ({key: one for key, one in own.items() if key != "xerr"} for own in self.inputs[:2])
        return replace(self, data=self.data._replace(inputs=self.inputs._replace(columns=columns, scalars=scalars)))

    def at(self, values: Array) -> SquaresTerm:
        """A limit says nothing where the curve keeps to its side."""
        mean, deviations = (one[0] for one in self.moments(values[None]))
        term = self._without_xerr().as_squares(np.maximum(deviations, 1e-150))
        if "side" not in self.inputs.columns:
            return term
        y, side = (self.inputs.columns[key] for key in ("y", "side"))
        inputs = term.inputs.updated({"y": np.where(side * (y - mean) > 0, mean, y)})
        return replace(term, data=term.data._replace(inputs=inputs))

    def _guessed_variances(self) -> Array:
        """What is added to those that were given."""
        named, own = self.inputs.named(), self.errors_of
        y = np.nan_to_num(named["y"])
        size = np.tile(np.hypot(*np.split(y, 2, axis=-1)), 2) if self.model.is_complex else y
        size = np.hypot(size, 1e-3 * np.median(abs(size), axis=-1, keepdims=True) + 1e-100)
        relative = _FIRST_RELATIVE if own.relative else named.get("relative", 0)
        return np.asarray((relative * size) ** 2 + (self._guessed_scatter**2 if own.scatter else 0))

    def guessed(self) -> SquaresTerm:
        named = self.inputs.named()
        variances = named["yerr"] * named.get("up", named["yerr"]) if self.errors_of.given else 0
        errors, y = np.sqrt(variances + self._guessed_variances()), named["y"]
        if "side" in named:  # the truth may lie anywhere beyond a limit, but is mostly near 0 or near the others
            errors = np.where(
                named["side"] != 0, np.hypot(errors, np.minimum(abs(y), np.std(y, axis=-1, keepdims=True))), errors
            )
        if not self.parameters.noise:
            return self.as_squares(errors)
        typical = np.median(errors[np.isfinite(errors)]) if np.isfinite(errors).any() else 1.0
        return self.as_squares(errors) if self.has_xerr else self.as_squares(errors / typical, scatter=True)

    @np.errstate(all="ignore")
    def residuals(self, values: Array, rows: Array | None = None) -> Array:
        rows = np.arange(len(values)) if rows is None else rows
        mean, deviations = self.moments(values, rows)
        y, side = (of_rows(self.inputs.columns.get(key, 0), rows) for key in ("y", "side"))
        residuals = (y - mean) / deviations
        return np.where((side * residuals > 0) | np.isinf(of_rows(self.errors(), rows)), 0, residuals)

    def pulls(self, values: Array) -> Array | None:
        return None if self.data.partitions is not None else np.asarray(self.residuals(values[None])[0])

    def agreement(self, values: Array, fmin: Array, free: Array | None = None) -> Agreement:
        chi2, count, unseen = self._squares(values), self.count, np.zeros(len(values))
        if "side" in self.inputs.columns:
            chi2, unseen = self._with_limits(values)
        fitted = [k for k, name in enumerate(self.model.names) if name in self.parameters.noise]
        if fitted and (free is None or free[fitted].any()):
            return Agreement(chi2, count)
        mean = count + self._skew_of_all() if "up" in self.layout.inputs and self.graphs.added is ZERO else count
        return Agreement(chi2, count, mean, np.maximum(2 * mean * mean / count - unseen, 0.2 * count))

    @np.errstate(all="ignore")
    def _skew_of_all(self) -> Array:
        """What skewed likelihoods add to the mean of χ², as those of small counts do."""
        named = self.inputs.named()
        each = np.nan_to_num((named["up"] - named["yerr"]) ** 2 / (named["up"] * named["yerr"])) * np.ones(
            self.inputs.length
        )
        return np.asarray(np.minimum(each, 1).sum(axis=-1) / 2 * self.size / self.inputs.length)

    @np.errstate(all="ignore")
    def _with_limits(self, values: Array) -> tuple[Array, Array]:
        """χ², in which a limit counts what its reading would on average; and the variance that this takes away."""
        from scipy.special import log_ndtr

        if self.data.partitions is not None:
            chi2, unseen = np.sum(self.in_pieces(methodcaller("_with_limits", values)), axis=0)
            return chi2, unseen
        mean, deviations = self.moments(values)
        y, side = (self.inputs.columns[key] for key in ("y", "side"))
        z, used = (y - mean) / deviations * np.where(side < 0, -1, 1), np.isfinite(self.errors())
        hazard = np.exp(-z * z / 2 - log_ndtr(z)) / math.sqrt(2 * math.pi)
        second, fourth = 1 - z * hazard, 3 - (z**3 + 3 * z) * hazard
        squares, unseen = np.where(side != 0, second, z * z), np.where(side != 0, np.clip(fourth - second**2, 0, 4), 0)
        return np.sum(squares, axis=1, where=used), np.sum(unseen, axis=1, where=used)

    def misfit(self, values: Array) -> Array | None:
        return self.misfit_of_any_scale(values) if self.parameters.noise else None

    def misfit_of_any_scale(self, values: Array) -> Array:
        term = self.sample()._without_xerr()
        return term.as_squares(1.0, scatter=True, correlations=None).misfit_of_any_scale(values)

    def fault(self, values: Array) -> str:
        with np.errstate(all="ignore"):
            logs = np.log(self.deviations(values))
        return super().fault(values) or self._fault_among(logs, "x0", "0, and so is its relative error, at the point")

    def is_chance_of_its_toys(self) -> bool:
        return self.inputs.named().keys().isdisjoint(("up", "side"))

    def _noise_of(self, values: Array, count: int, rng: np.random.Generator) -> Array:
        """Readings less their means, from the likelihood that the fit gives them."""
        named = self.inputs.named()
        if "up" not in named:
            return np.asarray(self.deviations(values) * rng.standard_normal((count, self.size)))
        skew, base = (
            named["up"] - named["yerr"],
            named["up"] * named["yerr"] + self.at_points(self.graphs.added, values[None]),
        )

        skew = skew * named["up"] * named["yerr"] / base

        def drawn() -> tuple[Array, Array]:
            """The miss whose pull is Gaussian, and how fast it grows with that."""
            z = rng.standard_normal((count, self.size))
            root = np.sqrt((z * skew / 2) ** 2 + base)
            return -z * (z * skew / 2 + root), (z * skew / 2 + root) ** 2 / root

        misses, weights = drawn()
        for _ in range(_STEPS_OF_A_DRAW):
            others, other_weights = drawn()
            taken = rng.random(misses.shape) * weights < other_weights
            misses, weights = np.where(taken, others, misses), np.where(taken, other_weights, weights)
        return misses

    def simulate(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        """A point that was a limit is one again, unless its reading comes out on the other side."""
        self.require_memory("A toy")
        columns = {"y": (y := self.moments(values[None])[0] + self._noise_of(values, count, rng))}
        if "side" in self.inputs.columns:
            limit, side = (self.inputs.columns[key] for key in ("y", "side"))
            is_limit = side * (limit - y) > 0
            columns = {"y": np.where(is_limit, limit, y), "side": side * is_limit}
        return self.with_inputs(self.inputs.updated(columns), count)

    def expect(self, values: Array) -> Any:
        if "side" in self.inputs.columns:
            raise InputError("The data that a fit with limits on its points expects is not known. Use interval().")
        term = self.sample()
        mean, deviations = (one[0].copy() for one in term.moments(values[None]))
        columns = {key: one for key, one in term.inputs.columns.items() if key != "up"} | {
            "y": mean,
            "spread": deviations**2,
        }
        scalars = {key: one for key, one in term.inputs.scalars.items() if key != "up"}
        if "up" in (named := term.inputs.named()):  # at the reading itself the two errors are one
            columns["yerr"] = np.sqrt(named["yerr"] * named["up"]) * np.ones(term.size)
            columns["spread"] = columns["yerr"] ** 2 + term.at_points(term.graphs.added, values[None])[0]
        return term.with_inputs(term.inputs._replace(columns=columns, scalars=scalars), None)

    def shown(self, panel: Panel) -> Panel:
        named, dots = self.inputs.named(), panel.data
        bars = dots.ybars
        if "up" in named or (self.errors_of.given and self.errors_of.scatter and "relative" not in named):
            bars = np.array(
                [np.broadcast_to(one, self.size) for one in (self.errors(), named.get("up", self.errors()))]
            )
        across = np.broadcast_to(named["xerr"], (2, self.size)) if self.has_xerr else None
        return replace(panel, data=dots._replace(y=named["y"], ybars=bars, xbars=across, sides=named.get("side")))
