"""Where nothing is counted, a background would sink until the curve meets 0 and ceases to be a mean."""

from __future__ import annotations

import math

from keenfit.costs.term import Parameters
from keenfit.engine.ir.graph import Array, Node, factors_of, terms_of
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import linear_parameters
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.models.features import places_of
from keenfit.models.model import Model
from keenfit.models.shapes.spectra import BASELINE, is_named


def with_backgrounds_limited(known: Parameters, model: Model, counts: Array) -> Parameters:
    """Return the parameters with the backgrounds kept from 0 up, if some of the counts are 0."""
    places = _backgrounds(model.root, len(model.names))
    if not places or not (counts == 0).any():
        return known
    return known._replace(limits={**known.limits, **{known.names[k]: (0.0, math.inf) for k in places}})


@cached(MODELS)
def _backgrounds(root: Node, count: int) -> tuple[int, ...]:
    """Return the parameters of a baseline; or the one that is added to components which may die away."""
    components = terms_of(root)
    baselines = [one for _, one in components if any(is_named(factor, BASELINE) for _, factor in factors_of(one))]
    if baselines:
        return tuple(k for baseline in baselines for k in places_of(baseline.varies))
    constants = [one for sign, one in components if sign > 0 and one.op is Op.PARAMETER]
    if len(constants) != 1:
        return ()
    [constant] = constants
    linear = sum(1 << k for k in linear_parameters(root, tuple(range(count))))
    others = [one for _, one in components if one is not constant]
    have_forms_of_their_own = all(one.varies & ~linear and not one.varies & constant.varies for one in others)
    return (constant.payload,) if have_forms_of_their_own else ()
