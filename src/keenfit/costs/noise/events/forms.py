"""These graphs are the unbinned likelihood of a density."""

from __future__ import annotations

from keenfit.costs.noise.distribution import Forms
from keenfit.costs.unbinned.events import Events
from keenfit.engine.ir.graph import DATA, ONE, ZERO, Node, total, total_log
from keenfit.engine.ir.scaling import split_exponent
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.models.normalisation.lowering import Lowering
from keenfit.solve.objectives.compiled import Form, outer_products

_GAIN = Events.gain.node


@cached(MODELS)
def log_density(graph: Node) -> Node:
    """Return the logarithm of a density, in a form that does not underflow in its tails."""
    return split_exponent(graph).log()


@cached(MODELS)
def likelihood_forms(lowering: Lowering, extended: bool, has_weights: bool, smooth: bool, on_grid: bool) -> Forms:
    """Return −2 ln L, and the variance of its gradient."""
    density = lowering.integrated(*lowering.everywhere("point"))
    whole = lowering.integrated(*lowering.everywhere("range"))
    weight = Events.weights.node if has_weights else ONE
    score = log_density(density if extended else density / whole)
    # The weight of a node of a quadrature rule is a number of events, each of weight 1.
    scores = outer_products(score, (4 * _GAIN * _GAIN) * (weight if on_grid else weight * weight))
    if DATA in whole.axes:  # it depends on the given columns, so each event has its own
        each = score - whole * (Events.share.node / Events.total.node) if extended else score
        return Forms(_sum_of(each, weight), scores)
    if not smooth:
        # A kink's curvature lies between the events. The scatter of their scores measures it all the same.
        expected = 2 * _GAIN * Events.share.node * whole if extended else ZERO
        by_scatter = _sum_of(score, weight)._replace(curvature=(2 * _GAIN) * weight, extra=expected, gauss_newton=True)
        return Forms(by_scatter, scores)
    normalisation = Events.share.node * whole if extended else Events.total.node * log_density(whole)
    return Forms(_sum_of_logarithms(density, weight)._replace(extra=2 * _GAIN * normalisation), scores)


def _sum_of(logarithm: Node, weight: Node) -> Form:
    """Return −2 times the weighted sum of a logarithm over the events."""
    return Form(logarithm, -2 * _GAIN * total(weight * logarithm), (-2 * _GAIN) * weight, ZERO)


def _sum_of_logarithms(density: Node, weight: Node) -> Form:
    """Return ``_sum_of`` for the logarithm of a density, with as few logarithms to work out as may be."""
    scaled = split_exponent(density)
    if not scaled.factor.axes:  # all that differs between the events is in the exponent
        return _sum_of(log_density(density), weight)
    model, exponent = scaled.steady()
    logs = total_log(model) + total(exponent) if weight is ONE else total(weight * log_density(density))
    inverse = 1 / model
    return Form(model, -2 * _GAIN * logs, (-2 * _GAIN) * (weight * inverse), (2 * _GAIN) * (weight * inverse * inverse))
