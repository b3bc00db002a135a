"""What the user asked for, as a parameter space and a start."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any, Literal

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.data.arrays import number_of
from keenfit.data.blind_numbers import BlindArray, BlindNumber, is_blind
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, suggest
from keenfit.solve.space import ParameterSpace
from keenfit.solve.transform import Transform

Searching = bool | Literal["auto"]
_UNLIMITED = -math.inf, math.inf
_FEW = 20
_BLIND_TYPES = frozenset([BlindNumber, BlindArray])


def _by_name(what: str, given: Any, names: tuple[str, ...]) -> Mapping[str, Any]:
    if given is None:
        return {}
    if type(given) is not dict and not isinstance(given, Mapping):
        raise InputError(
            f"{what} maps names to {'pairs (low, high)' if what == 'limits' else 'values'}, such as {{{names[0]!r}:"
            " ...}."
        )
    known = names if len(given) < _FEW else frozenset(names)
    for name in given:
        if name not in known:
            raise InputError(f"{what} names {name!r}, which is not a parameter. {suggest(name, names)}")
    return given


def own_start(start: Any, cost: Any, fixed: Any) -> Any:
    """Return the start without blind values, and without the names that belong to a related fit.

    A name that may be a slip is left in, to be refused.
    """
    if not isinstance(cost, Cost) or not (type(start) is dict or isinstance(start, Mapping)):
        return start
    names = cost.names
    if tuple(start) == names and _BLIND_TYPES.isdisjoint(map(type, start.values())):
        return start
    known = names if len(names) < _FEW else frozenset(names)
    extra = {name for name in start if name not in known and str(name).rpartition("[")[0] not in known}
    if extra and not hasattr(start, "are_fitted"):  # it is no result's own mapping, and may have been typed
        _refuse_settings(extra, cost)
        lacking = [name for name in names if name not in start and name not in (fixed or ())]
        is_related = len(start) - len(extra) >= 2 or not lacking
        extra = {name for name in extra if is_related and not _may_be_a_slip(str(name), lacking, names)}
    return {name: value for name, value in start.items() if name not in extra and not is_blind(value)}


def _refuse_settings(names: set[str], cost: Cost) -> None:
    """Refuse a start for an argument that a function keeps at its default, since the user means it to be fitted."""
    for predictor, _ in cost.predictors:
        for name in names.intersection(predictor.model.settings):
            raise InputError(
                f"start names {name!r}, which is no parameter of {predictor.model.text}, since its default is no"
                " number. To fit it, name it with the others in kf.model(function, names)."
            )


def _may_be_a_slip(name: str, lacking: Sequence[str], names: Sequence[str]) -> bool:
    word, wanted = name.lower(), [one.lower() for one in lacking]
    is_scrambled = any(sorted(word) == sorted(one.lower()) for one in names)
    is_clipped = any(
        len(one) > 3 and len(word) <= len(one) and SequenceMatcher(None, word, one.lower()).ratio() > 0.85
        for one in names
        if not word[-1:].isdigit()
    )
    return (
        is_scrambled
        or is_clipped
        or any(
            one.startswith(word) or word.startswith(one) or SequenceMatcher(None, word, one).ratio() >= 0.5
            for one in wanted
        )
    )


def _limits(name: str, ends: Any) -> tuple[float, float]:
    try:
        low, high = _UNLIMITED if ends is None else ends
    except (TypeError, ValueError):
        raise InputError(
            f"The limits of {name} must be (low, high), with None for an open end; not {ends!r}."
        ) from None
    low, high = (
        open_ if end is None else number_of(f"A limit of {name}", end)
        for end, open_ in zip((low, high), _UNLIMITED, strict=True)
    )
    if not low < high:
        raise InputError(
            f"The limits of {name} are {low:g} and {high:g}; the first must be the lower. To hold it, use fixed=."
        )
    return low, high


def _with_own_fixed(cost: Cost, start: Mapping[str, Any], fixed: Mapping[str, Any]) -> dict[str, Any]:
    """Return the user's fixed values together with the model's own. A start moves one of those, and None frees it."""
    own = {}
    for name, value in cost.parameters.fixed.items():
        if math.isnan(value) and name not in fixed:
            raise InputError(
                f"Parts of the sum fix {name} at different values, and equal names are one parameter. Rename it in one"
                " part, or choose its value with fixed=."
            )
        own[name] = start.get(name, value)
    return {name: value for name, value in {**own, **fixed}.items() if value is not None}


def parameter_space(cost: Cost, start: Any, limits: Any, fixed: Any, search: Any) -> tuple[ParameterSpace, Array]:
    """The space, and the user's values with NaN for those that were left out."""
    names = cost.names
    if not names:
        raise InputError("The model has no parameters.")
    if search not in ("auto", True, False):
        raise InputError(f"search must be 'auto', True or False, not {search!r}.")
    if type(start) is not dict or tuple(start) != names:
        start = _by_name("start", start, names)
    limits = {} if limits is None else _by_name("limits", limits, names)
    fixed = {} if fixed is None else _by_name("fixed", fixed, names)
    if cost.likelihood.constants or cost.parameters.fixed:
        fixed = _with_own_fixed(cost, start, fixed)
    natural, reciprocals = cost.parameters.limits, cost.parameters.reciprocals
    lower, upper, given, transformed, inferred = [], [], [], [], []
    for k, name in enumerate(names):
        low, high = _limits(name, limits[name]) if name in limits else natural.get(name, _UNLIMITED)
        if name in natural and name not in limits:
            inferred.append(k)
        value = math.nan
        if name in fixed or name in start:
            what, value = ("fixed value", fixed[name]) if name in fixed else ("start", start[name])
            if type(value) is not float or value != value:
                value = number_of(f"The {what} of {name}", value)
            if math.isinf(value) and name not in reciprocals:
                raise InputError(f"The {what} of {name} is {value}; it must be finite.")
            if value < 0 and name not in limits and name in cost.parameters.sided:
                low, high = -high, -low
            if not low <= value <= high and (name in limits or name not in fixed):
                raise InputError(
                    f"The {what} of {name}, {value:g}, is outside its limits ({low:g}, {high:g}). Change one of them."
                )
        if name in fixed:
            low = high = value
        if name in reciprocals and Transform.can_change(low, high):
            transformed.append(k)
        lower.append(low)
        upper.append(high)
        given.append(value)
    table = np.array([lower, upper, given], np.float64)
    transform = Transform(tuple(transformed))
    return ParameterSpace(*transform.limits_to_solver(table[0], table[1]), transform, tuple(inferred)), table[2]
