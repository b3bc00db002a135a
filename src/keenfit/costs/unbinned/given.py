"""A likelihood that takes some columns as given knows nothing of their distribution. It must not be asked for that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from keenfit.costs.columns import Columns, at_places
from keenfit.costs.unbinned.events import Events
from keenfit.data.arrays import strided
from keenfit.engine.ir.graph import DATA, Array
from keenfit.errors import Finding, InputError, listed
from keenfit.models.normalisation.pieces import Treatment

if TYPE_CHECKING:
    from keenfit.costs.unbinned.density import Density

_ALARM = 1e-3  # the share of sound fits that the test for different distributions may refuse
_TOLERATED = 0.3  # standard deviations of bias
_TOLERATED_BY_YIELD = 0.03  # the same, where it is only estimated and the remedy is simple
_TOLERATED_INFORMATION = 0.01  # the share of a parameter's information that may be wrongly counted
_MOST_SORTED = 1 << 16  # events
_LOOKED_AT = 256  # events, to tell a discrete column from a continuous one
_FEW_VALUES = 4  # a column with no more is discrete, as a tag is
_AVERAGED = 256  # typical events of one given column; twice as many serve several
_STRATA = 8  # of each further continuous column
_SINGULAR = 1e-9  # relative; a tilt that the fit can imitate so closely cannot be tested
_INDEPENDENT = 1e-7  # the least singular value of a row that is no combination of the others


def typical_values(data: Events, given: Sequence[int]) -> Columns:
    """Return events to average over: the middles of equal shares of the weight, once they are sorted.

    They are sorted by their discrete columns and within those by the others, so the tails of each count rightly.
    """
    if not given:
        return {}
    sample = {k: strided(data.x[k], _MOST_SORTED) for k in given}
    order = _stratified_order(list(sample.values()))
    length = len(order)
    count = min(_AVERAGED * min(len(given), 2), length)
    weights = np.ones(length) if data.weights is None else strided(data.weights, _MOST_SORTED)[order]
    running = np.cumsum(weights)
    places = np.searchsorted(np.maximum.accumulate(running), (np.arange(count) + 0.5) * (running[-1] / count), "right")
    chosen = order[np.minimum(places, length - 1)]
    return at_places({k: values[chosen] for k, values in sample.items()})


def _stratified_order(columns: list[Array]) -> Array:
    """Return the order by the discrete columns, by coarse strata of all continuous ones but the first, and by that."""
    continuous: list[Array] = []
    discrete: list[Array] = []
    for column in columns:
        if len(columns) > 1 and len(np.unique(strided(column, _LOOKED_AT))) <= _FEW_VALUES:
            discrete.append(column)
        else:
            continuous.append(column)
    order = np.argsort((continuous or discrete)[0])
    strata = [(np.argsort(np.argsort(column)) * _STRATA // len(column)).astype(np.int8) for column in continuous[1:]]
    for labels in (*strata, *discrete):
        order = order[np.argsort(labels[order], kind="stable")]
    return order


@np.errstate(all="ignore")
def refuse_varying_yield(density: Density, sample: Events, events: float, values: Array, errors: Array) -> None:
    """Refuse a model whose number of events depends on a given column, in a way that matters for so many events.

    That number would be a mean over the column as it was before the yield had weighted it.
    """
    prediction = density.prediction
    if not prediction.extended or DATA not in prediction.total().axes:
        return
    jet = prediction.with_gradient(prediction.total(), values, at_places({k: sample.x[k] for k in density.given}))
    spread = np.std(jet[0]) / abs(jet[0].mean())
    responses = np.std(jet[1:] / jet[0], axis=1) * errors
    biases = events * spread * responses
    if not (biases > _TOLERATED_BY_YIELD).any() and not (events * responses**2 > _TOLERATED_INFORMATION).any():
        return
    names = listed(prediction.model.variables[k] for k in density.given)
    raise InputError(
        f"The number of events that the model expects depends on {names}, which is given, so the fit cannot know how"
        f" many to expect in all. If {names} is discrete, such as a charge, name it in categories= instead. If"
        " it is continuous, fit it as a variable too."
    )


@np.errstate(all="ignore")
def differing_components(density: Density, sample: Events, share: float, values: Array, free: Array) -> list[Finding]:
    """Return a finding if the components of a mixture differ in a given column, from this ``share`` of the events.

    The fit takes them to share one distribution of it, and is biased if they do not (Punzi, PHYSTAT 2003).
    """
    prediction = density.prediction
    lowering = prediction.lowering
    if len(lowering.terms) < 2:
        return []

    def shares(how: Treatment) -> Array:
        parts = [lowering.term(component, lowering.everywhere(how)) for component in lowering.terms]
        table = prediction.evaluate(parts, values, sample.columns)
        return np.asarray(table / table.sum(axis=0))

    surplus = (shares("point") - shares("range"))[1:]
    conditional = prediction.graph() / prediction.total() if prediction.extended else prediction.graph()
    jet = prediction.with_gradient(conditional, values, sample.columns)
    weights = sample.weights_or_ones
    scores = _orthonormal(jet[1:][free] / jet[0] * weights)
    for k in density.given:
        ranks = _centred_ranks(sample.x[k])
        tilts = _orthonormal(np.concatenate([surplus * ranks, surplus * (ranks**2 - np.mean(ranks**2))]) * weights)
        chance, bias = _score_test(scores, tilts)
        bias /= np.sqrt(share)
        if chance < _ALARM and bias > _TOLERATED:
            name = prediction.model.variables[k]
            message = (
                f"The terms of the mixture differ in their distribution of {name}, but given= takes them to share one."
                f" That biases the fit by about {bias:.1f} standard deviations. Fit {name} as a variable too: multiply"
                f" each term by its own shape in it, such as histogram(counts, edges, of={name})."
            )
            return [Finding("given-differs", message)]
    return []


def _score_test(scores: Array, tilts: Array) -> tuple[float, float]:
    """Return the chance that further parameters seem as needed as these do, and how far they would move the others.

    Both arguments are orthonormal columns with a row for each event: for the fitted parameters, and the further ones.
    """
    from scipy.special import chdtrc

    shared = scores.T @ tilts
    own = tilts - scores @ shared
    pull = own.sum(axis=0)
    change = np.linalg.pinv(own.T @ own, _SINGULAR) @ pull
    return float(chdtrc(tilts.shape[1], change @ pull)), float(np.linalg.norm(shared @ change))


def _centred_ranks(values: Array) -> Array:
    """Return the rank of each value on a scale from −1 to 1. Equal values have the same one."""
    ordered = np.sort(values)
    return np.asarray((np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / len(values) - 1)


def _orthonormal(rows: Array) -> Array:
    """Return orthonormal columns that span the rows."""
    rows = np.nan_to_num(rows, posinf=0, neginf=0)
    sizes = np.linalg.norm(rows, axis=1)
    left, singular, _ = np.linalg.svd((rows[sizes > 0] / sizes[sizes > 0, None]).T, full_matrices=False)
    return np.asarray(left[:, singular > _INDEPENDENT])
