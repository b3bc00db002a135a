"""sWeights take one component out of a mixture (Pivk and Le Diberder, Nucl. Instrum. Methods A 555, 2005, 356)."""

from __future__ import annotations

import numpy as np

from keenfit.costs.modelled import ModelTerm
from keenfit.costs.term import Term
from keenfit.costs.unbinned.density import Density
from keenfit.costs.unbinned.events import Events
from keenfit.engine.ir.graph import Array, Node, factors_of, parameter, product_of, sum_of
from keenfit.errors import InputError
from keenfit.models.normalisation.categories import FEW
from keenfit.models.normalisation.pieces import Summand, Treatment

_MOST_STEPS = 100
_SETTLED = 1e-10  # the relative change of any event's density in a step
_WORST_CONDITION = 1e12  # beyond it the weights are rounding


def sweights(term: Term, values: Array, free: Array) -> dict[str, Array]:
    """Return the weights of each component, for the events as they were given.

    The weights add to 1 only where each component's yield is free and at its best value. So the yields are fitted
    once more, with the shapes held and nothing to tie them. A component that is absent from the fit has no weight.
    Each category has yields of its own, or its weights would say nothing true about a charge or a tag.
    """
    density = term.predictor
    if not isinstance(density, Density) or not density.prediction.extended or not density.roles.yields:
        raise InputError(
            "sWeights need an extended unbinned fit, with a yield for each component: ns*signal + nb*background."
        )
    assert isinstance(term, ModelTerm)
    data: Events = term.data
    data.require_memory("sweights")
    lowering = density.prediction.lowering
    components = _components(density, free)

    def at_events(how: tuple[Treatment, ...]) -> Array:
        graphs = [sum_of(lowering.term(summand, how) for summand in own) for own in components.values()]
        return density.prediction.evaluate(graphs, values, data.columns)

    split = [k for k, one in lowering.categories.items() if len(one.values) <= FEW and lowering.continuous]
    densities = at_events(lowering.everywhere("point"))
    totals = at_events(tuple("point" if k in split else how for k, how in enumerate(lowering.everywhere("range"))))
    weights = data.weights_or_ones
    indices = data.given_indices(np.arange(data.size))
    found = np.zeros((len(components), data.selection.offered))
    for own in _groups(data, split):
        yields = totals[:, own].mean(axis=1)
        present = yields != 0
        shapes = densities[np.ix_(present, own)] / yields[present, None]
        found[np.ix_(present, indices[own])] = _projections(shapes, yields[present], weights[own]) * weights[own]
    return dict(zip(components, found, strict=True))


def _groups(data: Events, categories: list[int]) -> list[Array]:
    """Return a mask for each group of events that are alike in these categories."""
    numbers = np.zeros(data.size, np.int64)
    for k in categories:
        numbers = numbers * FEW + np.unique(data.x[k], return_inverse=True)[1]
    return [numbers == number for number in np.unique(numbers)]


def _components(density: Density, free: Array) -> dict[str, list[Summand]]:
    """Return the summands of the model in the groups that get one weight, each under its name."""
    by_yield = _by_yield(density, free)
    moving = sum(1 << k for k in np.flatnonzero(free).tolist())
    components: dict[str, list[Summand]] = {}
    for name, group in by_yield.items():
        # In n*(f*A + (1-f)*B) + m*C, n counts both A and B. In n*A + n*(1-p)/p*B it counts A; and by itself, all.
        is_plain = [(summand.coefficient.varies & moving).bit_count() <= 1 for summand in group]
        is_split = any(is_plain) or len(by_yield) == 1
        for summand, plain in zip(group, is_plain, strict=True):
            own_name = density.model.written(_as_quotient(summand.coefficient)) if is_split and not plain else name
            components.setdefault(own_name, []).append(summand)
    return components


def _by_yield(density: Density, free: Array) -> dict[str, list[Summand]]:
    """Return the summands, each under the yield that is most its own. One without a yield goes by its formula."""
    model = density.model
    summands = density.prediction.lowering.terms
    factors = [{factor for _, factor in factors_of(summand.coefficient)} for summand in summands]
    uses = {k: sum(parameter(k) in own for own in factors) for k in density.roles.yields}
    groups: dict[str, list[Summand]] = {}
    for summand, own in zip(summands, factors, strict=True):
        yields = [k for k in density.roles.yields if parameter(k) in own]
        if yields:
            name = model.names[min(yields, key=lambda k: (not free[k], uses[k]))]
        else:
            name = model.written(summand.coefficient * summand.source, variables=False)
        groups.setdefault(name, []).append(summand)
    return groups


def _as_quotient(product: Node) -> Node:
    above = product_of(factor**power for power, factor in factors_of(product) if power > 0)
    below = product_of(factor**-power for power, factor in factors_of(product) if power < 0)
    return above / below


def _projections(shapes: Array, yields: Array, weights: Array) -> Array:
    """Return the weights with the shape (components, events), by Newton's method on the likelihood of the yields."""
    for _ in range(_MOST_STEPS):
        ratios = shapes / (yields @ shapes)
        curvature = (ratios * weights) @ ratios.T
        scale = np.sqrt(abs(curvature.diagonal()))
        if not (scale > 0).all() or not np.linalg.cond(curvature / scale / scale[:, None]) < _WORST_CONDITION:
            break
        step = np.linalg.solve(curvature, ratios @ weights - 1)
        change = abs(step @ ratios).max()
        if change < _SETTLED:
            return np.linalg.solve(curvature, ratios)
        yields = yields + step / max(2 * change, 1)  # so that no event's density falls by more than half
    raise InputError(
        "These events cannot tell the components apart by their shapes alone, so there are no sWeights. Give components"
        " of one shape a single yield, and leave out any that has no events near it."
    )
