"""sWeights (Pivk and Le Diberder, Nuclear Instruments and Methods A 555, 2005, 356)."""

from __future__ import annotations

import numpy as np

from keenfit.costs.unbinned.term import EventsTerm
from keenfit.engine.ir.graph import Array, Node, factors_of, parameter, product_of, sum_of
from keenfit.errors import InputError
from keenfit.models.normalisation.categories import FEW
from keenfit.models.normalisation.pieces import Summand

_MOST_STEPS = 100


def sweights(events: object, values: Array, free: Array) -> dict[str, Array]:
    """The weights add to 1 only where each component's yield is free and at its best value. So the yields are fitted
    once more, with the shapes held and nothing to tie them. A component that is absent from the fit has no weight.

    Each category has yields of its own, or its weights would say nothing true about a charge or a tag.
    """
    if not isinstance(events, EventsTerm) or not events.prediction.extended or not events.roles.yields:
        raise InputError(
            "sWeights need an extended unbinned fit, with a yield for each component: ns*signal + nb*background."
        )
    events.require_memory("sweights")
    prediction, columns, components = events.prediction, events.inputs.columns, _components(events, free)
    lowering = prediction.lowering
    split = [k for k, one in lowering.categories.items() if len(one.values) <= FEW] if lowering.continuous else []
    within = tuple("point" if k in split else how for k, how in enumerate(lowering.everywhere("range")))
    densities, totals = (
        prediction.evaluate(
            [sum_of(lowering.term(term, how) for term in terms) for terms in components.values()], values, columns
        )
        for how in (lowering.everywhere("point"), within)
    )
    totals, weights = np.broadcast_to(totals, densities.shape), columns.get("weights", np.ones(events.size))
    found = np.zeros((len(components), events.data.offered))  # so that they line up with the events as they were given
    kept = np.arange(events.size) if events.data.kept is None else events.data.kept
    groups = np.zeros(events.size, np.int64)
    for k in split:
        groups = groups * FEW + np.unique(columns[f"x{k}"], return_inverse=True)[1]
    for own in (groups == group for group in np.unique(groups)):
        yields = totals[:, own].mean(axis=1)
        shapes = densities[np.ix_(present := yields != 0, own)] / yields[present, None]
        found[np.ix_(present, kept[own])] = _projections(shapes, yields[present], weights[own]) * weights[own]
    return dict(zip(components, found, strict=True))


def _components(events: EventsTerm, free: Array) -> dict[str, list[Summand]]:
    """The terms, each under the name of the yield that is most its own. One with none goes by its formula."""
    terms = events.prediction.lowering.terms
    factors: list[set[Node]] = [{factor for _, factor in factors_of(term.coefficient)} for term in terms]
    uses = {k: sum(parameter(k) in own for own in factors) for k in events.roles.yields}
    components: dict[str, list[Summand]] = {}
    for term, own in zip(terms, factors, strict=True):
        yields = [k for k in events.roles.yields if parameter(k) in own]
        yields.sort(key=lambda k: (not free[k], uses[k]))
        name = (
            events.model.names[yields[0]]
            if yields
            else events.model.written(term.coefficient * term.source, variables=False)
        )
        components.setdefault(name, []).append(term)
    apart: dict[str, list[Summand]] = {}
    moving = sum(1 << k for k in np.flatnonzero(free).tolist())
    for name, group in components.items():
        # In n*(f*A + (1-f)*B) + m*C, n counts both A and B. In n*A + n*(1-p)/p*B it counts A; and by itself, all.
        alone = [(term.coefficient.varies & moving).bit_count() <= 1 for term in group]
        for term, is_alone in zip(group, alone, strict=True):
            own_name = not is_alone and (any(alone) or len(components) == 1)
            apart.setdefault(events.model.written(_as_quotient(term.coefficient)) if own_name else name, []).append(
                term
            )
    return apart


def _as_quotient(product: Node) -> Node:
    above, below = (product_of(f ** (sign * k) for k, f in factors_of(product) if sign * k > 0) for sign in (1, -1))
    return above / below


def _projections(shapes: Array, yields: Array, weights: Array) -> Array:
    """(components, events), by Newton's method on the extended likelihood of the yields."""
    for _ in range(_MOST_STEPS):
        ratios = shapes / (yields @ shapes)
        curvature, slope = (ratios * weights) @ ratios.T, ratios @ weights - 1
        scale = np.sqrt(abs(curvature.diagonal()))
        if not (scale > 0).all() or not np.linalg.cond(curvature / scale / scale[:, None]) < 1e12:
            break
        step = np.linalg.solve(curvature, slope)
        if (change := abs(step @ ratios).max()) < 1e-10:
            return np.linalg.solve(curvature, ratios)
        yields = yields + step / max(2 * change, 1)  # so that no event's density falls by more than half
    raise InputError(
        "These events cannot tell the components apart by their shapes alone, so there are no sWeights. Give components"
        " of one shape a single yield, and leave out any that has no events near it."
    )
