"""What templates expect in a bin, as graphs. The yields are the first parameters, and the systematics follow."""

from __future__ import annotations

import math

from keenfit.costs.binned import poisson
from keenfit.costs.templates.systematics import Effect
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import ONE, ZERO, Node, column, parameter, product_of, scalar, sum_of, total, where
from keenfit.engine.math.functions import log
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.objective.compiled import Form


def scale(k: int, effects: tuple[Effect, ...]) -> Node:
    """Template k's yield, with the systematics of its normalisation."""
    factors = [e.factor(parameter(e.parameter)) for e in effects if e.template == k and not e.on_shape]
    return product_of([parameter(k), *factors])


def _shape(k: int, effects: tuple[Effect, ...]) -> Node:
    shifts = [e.shift(parameter(e.parameter)) for e in effects if e.template == k and e.on_shape]
    return column(f"shape{k}") + sum_of(shifts)


@cached(MODELS)
def terms(count: int, effects: tuple[Effect, ...]) -> tuple[Node, ...]:
    """What each template contributes."""
    return tuple(scale(k, effects) * _shape(k, effects) for k in range(count))


@cached(MODELS)
def with_gradient(count: int, effects: tuple[Effect, ...], parameters: int) -> tuple[Node, ...]:
    mean = sum_of(terms(count, effects))
    return mean, *Derivatives().gradient(mean, parameters)


@cached(MODELS)
def one_factor_a_bin(count: int, effects: tuple[Effect, ...]) -> Form:
    """Where the shapes move or a bin is negative, each bin's whole expectation gets one profiled factor, constrained by
    its effective number of simulated events (Dembinski and Abdelmotteleb, European Physical Journal C 82, 2022, 1043).
    """
    gain = scalar("gain")
    counts, mean = gain * column("counts"), gain * sum_of(terms(count, effects))
    relative = sum_of((gain * scale(k, effects)) ** 2 * column(f"squares{k}") for k in range(count)) / (mean * mean)
    factor = (1 + counts * relative) / (1 + mean * relative)
    pulled = where(relative > 1e-12, 2 * (factor - 1 - log(factor)) / relative, 0)
    loss = where(
        mean * mean > 0,
        poisson.deviance_graph(counts, factor * mean, log(factor * mean)) + pulled,
        where(counts > 0, math.inf, 0),
    )
    return Form(loss, total(loss), ONE, ZERO)
