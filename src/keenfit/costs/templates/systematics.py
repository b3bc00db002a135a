"""Systematic uncertainties of templates, interpolated as HistFactory does by default."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from keenfit.data.arrays import Column, in_unit_of, number_of, refuse_masked
from keenfit.data.bin_axes import Binning
from keenfit.data.histograms import histogram_in, source_of
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import Array, Node, column, parameter, scalar, where
from keenfit.engine.math.functions import exp, horner, log
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.engine.targets import twin
from keenfit.errors import InputError, suggest
from keenfit.objective.curvature import Quadratics
from keenfit.objective.objective import Objective


class Effect(NamedTuple):
    """One parameter's effect on one template, by their numbers. Its own numbers are inputs named after ``key``."""

    parameter: int
    template: int
    on_shape: bool

    @property
    def key(self) -> str:
        return f"effect {self.parameter} {self.template} {self.on_shape}"

    def factor(self, alpha: Node) -> Node:
        """Exponential beyond ±1, and between them the polynomial that joins both sides with two derivatives."""
        inner = horner([*(scalar(f"{self.key} {power}") for power in range(6, 0, -1)), 1], alpha)
        return where(
            abs(alpha) < 1, inner, exp(alpha * where(alpha > 0, scalar(f"{self.key} up"), -scalar(f"{self.key} down")))
        )

    def shift(self, alpha: Node) -> Node:
        """Linear beyond ±1, and joined likewise."""
        rounded = where(abs(alpha) < 1, horner([3 / 8, -10 / 8, 15 / 8, 0], alpha * alpha), abs(alpha))
        return alpha * column(f"{self.key} odd") + rounded * column(f"{self.key} even")


class Systematics(NamedTuple):
    names: tuple[str, ...] = ()
    effects: tuple[Effect, ...] = ()
    scalars: Mapping[str, float] = {}
    columns: Mapping[str, Array] = {}


class Renormalised(Objective):
    """An objective of the yields alone, with each yield multiplied by the systematics of its normalisation."""

    def __init__(self, inner: Objective, systematics: Systematics) -> None:
        self._inner, self._systematics = inner, systematics

    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        (problems, size), effects = theta.shape, self._systematics.effects
        count = size - len(self._systematics.names)
        # The logarithm of each template's factor, with its first and second derivative by each parameter.
        logs, slopes, bends = np.zeros((problems, count)), *np.zeros((2, problems, count, size))
        with np.errstate(all="ignore"):
            found = iter(twin.evaluate(_log_factors(effects), list(theta.T), self._systematics.scalars))
            for effect in effects:
                logs[:, effect.template] += next(found)
                slopes[:, effect.template, effect.parameter] = next(found)
                bends[:, effect.template, effect.parameter] = next(found)
            factors = np.exp(logs)
            yields = theta[:, :count] * factors
            inner = self._inner.quadratics(yields, rows)
            value, gradient, hessian = inner.value, inner.gradient, inner.hessian
            direct = factors[..., None] * np.eye(count, size)
            jacobian = direct + yields[..., None] * slopes
            pulled = (gradient[..., None] * slopes).swapaxes(1, 2)
            hessian = (
                jacobian.swapaxes(1, 2) @ hessian @ jacobian + pulled @ jacobian + (pulled @ direct).swapaxes(1, 2)
            )
            hessian += ((gradient * yields)[:, None] @ bends) * np.eye(size)
            return Quadratics.of(value, (gradient[:, None] @ jacobian)[:, 0], hessian)


@cached(MODELS)
def _log_factors(effects: tuple[Effect, ...]) -> list[Node]:
    derivatives, nodes = Derivatives(careful=True), []
    for effect in effects:
        nodes.append(log(effect.factor(parameter(effect.parameter))))
        for _ in range(2):
            nodes.append(derivatives.of(nodes[-1], effect.parameter))
    return nodes


def systematics_of(given: Any, templates: Mapping[str, Column], binning: Binning, kept: Array) -> Systematics:
    """``kept`` are the bins that are in the fit."""
    if not isinstance(given, Mapping) or not all(isinstance(effects, Mapping) for effects in given.values()):
        raise InputError(
            "systematics maps each source to its effects: {'lumi': {'signal': 0.025, 'background': 0.025}}."
        )
    effects, scalars, columns = [], dict[str, float](), {}
    for index, (source, changes) in enumerate(given.items(), len(templates)):
        if source in templates or not isinstance(source, str):
            raise InputError(f"The systematic {source!r} needs a name of its own.")
        for name, change in changes.items():
            if name not in templates:
                raise InputError(
                    f"The systematic {source} names {name!r}, which is no template. {suggest(name, templates)}"
                )
            what = f"the effect of {source} on {name}"
            pair = isinstance(change, list | tuple | np.ndarray) and len(change) == 2
            effect = Effect(index, list(templates).index(name), pair and not np.isscalar(change[0]))
            effects.append(effect)
            if effect.on_shape:
                down, up = (_varied(what, side, templates[name], binning, kept) for side in change)
                nominal = templates[name].values[kept]
                columns[f"{effect.key} odd"] = (up - down) / 2 / nominal.sum()
                columns[f"{effect.key} even"] = ((up + down) / 2 - nominal) / nominal.sum()
            else:
                scalars |= _normalisation(effect.key, what, change if pair else None, None if pair else change)
    return Systematics(tuple(given), tuple(effects), scalars, columns)


def _varied(what: str, given: Any, nominal: Column, binning: Binning, kept: Array) -> Array:
    """The kept bins of a varied template, in the order and the unit of the nominal one."""
    varied = histogram_in(binning, source_of(what, given, exact=True)).counts
    if varied.values.shape != nominal.values.shape or varied.values.ndim > 1:
        raise InputError(f"Both histograms of {what} must have the bins of that one template.")
    if varied.mask is not None:
        used = np.isin(np.arange(len(varied.mask)), kept)
        refuse_masked(varied._replace(mask=varied.mask & used), "To leave that bin out of the fit, mask it in counts.")
    return np.asarray(in_unit_of(varied, nominal).values[kept])


def _normalisation(key: str, what: str, factors: Any, relative: Any) -> dict[str, float]:
    if factors is None:
        up = 1 + number_of(what, relative)
        factors = 1 / up if up else 0.0, up
    down, up = (number_of(what, factor) for factor in factors)
    if not (0 < down < math.inf and 0 < up < math.inf):
        raise InputError(
            f"{what.capitalize()} must be a relative error such as 0.05, or factors (down, up) above 0 such as (0.9,"
            " 1.1)."
        )
    powers = np.arange(1, 7)
    rows, targets = [], []
    for side, factor in ((1.0, up), (-1.0, down)):
        rate = side * math.log(factor)
        rows += [side**powers, powers * side ** (powers - 1), powers * (powers - 1) * side**powers]
        targets += [factor - 1, factor * rate, factor * rate**2]
    polynomial = {
        f"{key} {power}": float(value) for power, value in zip(powers, np.linalg.solve(rows, targets), strict=True)
    }
    return polynomial | {f"{key} up": math.log(up), f"{key} down": math.log(down)}
