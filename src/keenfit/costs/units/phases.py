"""Parameters that one part of a sum makes angles in degrees, or in another unit. They are so in all of it."""

from __future__ import annotations

from keenfit.costs.cost import Cost
from keenfit.costs.term import Term
from keenfit.costs.units.angles import angle_parameters


def with_common_phases(cost: Cost) -> Cost:
    """Return the sum with each such parameter converted in the sines and cosines of all its terms."""
    sizes: dict[str, float] = {}
    for predictor, _ in cost.predictors:
        y = predictor.y_axis
        found = angle_parameters(predictor.model, [axis.unit for axis in predictor.axes], None if y is None else y.unit)
        sizes |= {predictor.model.names[node.payload]: size for node, size in found.items()}
    return cost.map(Term, lambda term, _: term.with_phases(sizes)) if sizes else cost
