"""sWeights (Pivk and Le Diberder, Nuclear Instruments and Methods A 555, 2005, 356)."""

from __future__ import annotations

import numpy as np

from keenfit.costs.unbinned import Unbinned
from keenfit.engine.graph import Array
from keenfit.errors import InputError


def sweights(cost: object, values: Array) -> dict[str, Array]:
    if not isinstance(cost, Unbinned) or not cost.prediction.extended:
        raise InputError(
            "sWeights need an extended unbinned fit, with a yield for each component: ns*signal + nb*background."
        )
    cost.require_memory("sweights")
    yields = list(cost.roles.yields)
    density, *slopes = cost.prediction.with_gradient(cost.prediction.graph(), values, cost.inputs.columns)
    ratios, weights = np.array(slopes)[yields] / density, cost.inputs.columns.get("weights", 1.0)
    if not yields or not np.allclose(values[yields] @ ratios, 1):
        raise InputError(
            "sWeights need each component to be multiplied by one yield of its own: ns*signal + nb*background."
        )
    found = np.linalg.solve((ratios * weights) @ ratios.T, ratios) * weights
    if cost.kept is not None:  # so that they line up with the events as they were given
        whole = np.zeros((len(yields), cost.offered))
        whole[:, cost.kept], found = found, whole
    return {cost.names[k]: row for k, row in zip(yields, found, strict=True)}
