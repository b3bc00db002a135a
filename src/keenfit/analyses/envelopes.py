"""The function that fits several models of a background, to count the choice among them as an uncertainty."""

from __future__ import annotations

import math
import warnings
from collections.abc import Collection, Mapping, Sequence
from typing import Any

from keenfit.analyses.fitting import fit
from keenfit.costs.cost import Cost
from keenfit.costs.preparation import prepare
from keenfit.data.arrays import number_of
from keenfit.errors import FitError, FitWarning, InputError, suggest, warn
from keenfit.inference.estimate import ByName
from keenfit.inference.hypotheses.envelope import refuse_incomparable
from keenfit.models.formula import parse
from keenfit.results.envelope import Envelope
from keenfit.results.result import Result, record_of


def envelope(
    costs: Mapping[str, Cost] | Sequence[Cost],
    *,
    penalty: float = 1.0,
    start: Any = None,
    limits: Any = None,
    fixed: Any = None,
) -> Envelope:
    """Fit several models to the same data, and profile over the choice among them.

    Parameters
    ----------
    costs
        ``{label: cost}``, or a list. They differ in their background, and share the names of the signal's parameters.
    penalty
        What each free parameter adds to −2 ln L. 1 is usual, and 2 is Akaike's.
    start, limits, fixed
        For all the fits; each takes the names that it has.

    Examples
    --------
    >>> events = sample("exponential(5)", 3000, {}, range=(0, 10), rng=1)
    >>> shapes = "exponential(tau)", "chebyshev(c1, c2)"
    >>> both = envelope([Unbinned(f"ns*normal(5, 0.3) + nb*{one}", events, range=(0, 10)) for one in shapes])
    >>> low, high = both.interval("ns")
    """
    labelled = _by_label(costs)
    penalty = number_of("penalty", penalty)
    if not 0 <= penalty < math.inf:
        raise InputError(f"penalty is {penalty:g}; it must be a number from 0 up.")
    names = dict.fromkeys(name for cost in labelled.values() for name in prepare(cost, batch=False).names)
    choices = {"start": start or {}, "limits": limits or {}, "fixed": fixed or {}}
    for what in ("limits", "fixed"):
        for key in choices[what]:
            if not any(_concerns(key, cost.names) for cost in labelled.values()):
                raise InputError(f"{what} names {key!r}, which is in no model. {suggest(key, names)}")
    results = {label: _fit_one(label, cost, choices, labelled.values()) for label, cost in labelled.items()}
    whole = Envelope(ByName(results), _gaps(results, penalty), penalty)
    for finding in record_of(whole.best).warnings():
        warn(f"Of the best model: {finding.message}")
    return whole


def _by_label(costs: Any) -> dict[str, Cost]:
    if isinstance(costs, Cost) or not isinstance(costs, Mapping | Sequence) or len(costs) < 2:
        raise InputError("An envelope needs a list or a mapping of at least two costs.")
    if isinstance(costs, Mapping):
        return {str(label): cost for label, cost in costs.items()}
    return {f"model {number}": cost for number, cost in enumerate(costs)}


def _concerns(key: Any, names: Collection[str]) -> bool:
    """Return whether a key is one of these parameters, or a combination of them such as ``"a - b"``."""
    if key in names:
        return True
    try:
        _, used = parse(str(key))
    except InputError:
        return False
    return bool(used) and all(name in names for name in used)


def _fit_one(label: str, cost: Cost, choices: Mapping[str, Mapping[str, Any]], costs: Collection[Cost]) -> Result:
    """Return the fit of one of the costs, without the starts, limits and fixed values that are meant for the others."""

    def is_for_others(key: str) -> bool:
        return not _concerns(key, cost.names) and any(_concerns(key, other.names) for other in costs)

    own: dict[str, Any] = {}
    for what, given in choices.items():
        own[what] = {key: value for key, value in given.items() if not is_for_others(key)}
    try:
        with warnings.catch_warnings(action="ignore", category=FitWarning):  # a model that fits badly does no harm
            return fit(cost, **own)
    except FitError as error:
        raise FitError(f"{label}: {error}", error.result) from None


def _gaps(results: Mapping[str, Result], penalty: float) -> Mapping[str, float]:
    """Return how far each penalised minimum lies above the lowest."""
    fits = {label: record_of(result).fit("An envelope") for label, result in results.items()}
    first, *others = fits.values()
    for other in others:
        refuse_incomparable(first, other)
    heights = {label: float(fitted.fmin + penalty * fitted.fitted) for label, fitted in fits.items()}
    lowest = min(heights.values())
    return ByName({label: height - lowest for label, height in heights.items()})
