"""What a likelihood that takes some columns as given must not be asked: it knows nothing of their distribution."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from keenfit.data.arrays import strided
from keenfit.engine.ir.graph import DATA, Array
from keenfit.errors import Finding, InputError, listed
from keenfit.models.prediction import Prediction

_ALARM = 1e-3  # the share of sound fits that the test for different distributions may refuse
_TOLERATED = 0.3  # standard deviations of bias
_SORTED, _FEW_VALUES = 1 << 16, 4
_AVERAGED, _STRATA = 256, 8


def typical_values(columns: Mapping[str, Array], keys: Sequence[str]) -> dict[str, Array]:
    """Events to average over: the middles of equal shares of the weight, once they are sorted by their discrete
    columns, such as a tag, and within those by the others. So the tails of each count rightly."""
    if not keys:
        return {}
    sample = {key: strided(columns[key], _SORTED) for key in keys}
    smooth = [key for key in keys if len(keys) == 1 or len(np.unique(strided(sample[key], 256))) > _FEW_VALUES]
    length, order = len(sample[keys[0]]), np.argsort(sample[(smooth or keys)[0]])
    strata = [(np.argsort(np.argsort(sample[key])) * _STRATA // length).astype(np.int8) for key in smooth[1:]]
    for labels in (*strata, *(sample[key] for key in keys if key not in smooth)):
        order = order[np.argsort(labels[order], kind="stable")]
    count = min(_AVERAGED * min(len(keys), 2), length)
    running = (
        np.cumsum(strided(columns["weights"], _SORTED)[order]) if "weights" in columns else np.arange(1, length + 1)
    )
    places = np.searchsorted(np.maximum.accumulate(running), (np.arange(count) + 0.5) * (running[-1] / count), "right")
    return {key: values[order[np.minimum(places, length - 1)]] for key, values in sample.items()}


def _given(prediction: Prediction) -> dict[str, str]:
    """The key of each given column, and the user's name for it."""
    return {f"x{k}": name for k, name in enumerate(prediction.model.variables) if not prediction.intervals[k]}


@np.errstate(all="ignore")
def refuse_varying_yield(
    prediction: Prediction, columns: Mapping[str, Array], events: float, values: Array, errors: Array
) -> None:
    """The number of events that is expected would be a mean over the column before that yield has weighted it."""
    if not prediction.extended or DATA not in prediction.total().axes:
        return
    given = _given(prediction)
    whole, *slopes = prediction.with_gradient(prediction.total(), values, {key: columns[key] for key in given})
    spread, responses = np.std(whole) / abs(whole.mean()), np.std(slopes / whole, axis=1) * errors
    # The bias in standard deviations, and the share of the information that is wrongly counted.
    if not (events * spread * responses > 0.1 * _TOLERATED).any() and not (events * responses**2 > 0.01).any():
        return
    names = listed(given.values())
    raise InputError(
        f"The number of events that the model expects depends on {names}, which is given, so the fit cannot know how"
        f" many to expect in all. If {names} is discrete, such as a charge, name it in categories= instead. If"
        " it is continuous, fit it as a variable too."
    )


@np.errstate(all="ignore")
def differing_terms(
    prediction: Prediction, columns: Mapping[str, Array], share: float, values: Array, free: Array
) -> list[Finding]:
    """A mixture takes its terms to share one distribution of each given column, and is biased if they do not (Punzi,
    PHYSTAT 2003). This is the score test for shares that change with the column. ``share`` of the events is at hand."""
    lowering, given = prediction.lowering, _given(prediction)
    if len(lowering.terms) < 2:
        return []
    from scipy.special import chdtrc

    points, whole = (
        prediction.evaluate([lowering.term(term, lowering.everywhere(how)) for term in lowering.terms], values, columns)
        for how in ("point", "range")
    )
    surplus = (points / points.sum(axis=0) - whole / whole.sum(axis=0))[1:]
    conditional = prediction.graph() / prediction.total() if prediction.extended else prediction.graph()
    density, *slopes = prediction.with_gradient(conditional, values, columns)
    weights = columns.get("weights", 1.0)
    scores = _orthonormal(np.array(slopes)[free] / density * weights)
    for key, name in given.items():
        ranks = _centred_ranks(columns[key])
        tilts = _orthonormal(np.concatenate([surplus * ranks, surplus * (ranks**2 - np.mean(ranks**2))]) * weights)
        shared = scores.T @ tilts
        own = tilts - scores @ shared
        change = np.linalg.pinv(own.T @ own, 1e-9) @ own.sum(axis=0)
        bias = np.linalg.norm(shared @ change) / np.sqrt(share)
        if chdtrc(tilts.shape[1], change @ own.sum(axis=0)) < _ALARM and bias > _TOLERATED:
            message = (
                f"The terms of the mixture differ in their distribution of {name}, but given= takes them to share one."
                f" That biases the fit by about {bias:.1f} standard deviations. Fit {name} as a variable too: multiply"
                f" each term by its own shape in it, such as histogram(counts, edges, of={name})."
            )
            return [Finding("given-differs", message)]
    return []


def _centred_ranks(values: Array) -> Array:
    ordered = np.sort(values)
    return np.asarray((np.searchsorted(ordered, values) + np.searchsorted(ordered, values, "right")) / len(values) - 1)


def _orthonormal(rows: Array) -> Array:
    """Columns that span the rows."""
    rows = np.nan_to_num(rows, posinf=0, neginf=0)
    sizes = np.linalg.norm(rows, axis=1)
    left, singular, _ = np.linalg.svd((rows[sizes > 0] / sizes[sizes > 0, None]).T, full_matrices=False)
    return np.asarray(left[:, singular > 1e-7])
