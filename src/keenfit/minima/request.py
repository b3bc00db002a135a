"""This module turns the user's starts, limits and fixed values into a parameter space and a start."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.term import Parameters
from keenfit.data.arrays import number_of
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import PARTS, cached, read_only
from keenfit.errors import InputError, suggest
from keenfit.solve.space import LinearLimits, ParameterSpace
from keenfit.solve.transform import Transform

Searching = bool | Literal["auto"]
Entry = tuple[float, float, float]  # of one parameter: its lower and upper limits, and its value or NaN
UNLIMITED = -math.inf, math.inf
_FEW = 20  # names; with more, a set of them is worth making, and their limits are too large to remember
_SIGNS_OF_A_FORMULA = frozenset("+-−*/^(")


def parameter_space(cost: Cost, start: Any, limits: Any, fixed: Any, search: Any) -> tuple[ParameterSpace, Array]:
    """Return the space, and the user's values with NaN for those that were left out."""
    names = cost.names
    if not names:
        raise InputError("The model has no parameters.")
    if search not in ("auto", True, False):
        raise InputError(f"search must be 'auto', True or False, not {search!r}.")
    if type(start) is not dict or tuple(start) != names:
        start = _by_name("start", start, names)
    limits, on_formulas = ({}, {}) if limits is None else _limits_by_name(limits, names)
    fixed = {} if fixed is None else _by_name("fixed", fixed, names)
    parameters = cost.parameters
    if cost.likelihood.constants or parameters.fixed:
        fixed = _with_own_fixed(cost, start, fixed)
    entries = [_entry(parameters, name, start, limits, fixed) for name in names]
    lower, upper, given = zip(*entries, strict=True)
    values = np.array(given, np.float64)
    inferred = frozenset(parameters.limits).difference(limits)
    linear_limits = _linear_limits(cost, on_formulas, entries) if on_formulas or parameters.wholes else None
    if linear_limits is None:
        make_space = _remembered_space if len(names) < _FEW else _space_within
        return make_space(names, lower, upper, inferred, parameters.reciprocals), values
    # A combination of the values must be one of theta too.
    combined = [name for name, weights in zip(names, linear_limits.weights.T, strict=True) if weights.any()]
    space = _space_within(names, lower, upper, inferred, parameters.reciprocals.difference(combined))
    space = space._replace(linear_limits=linear_limits)
    _refuse_empty(space, values)
    return space, values


def _space_within(
    names: tuple[str, ...],
    lower: tuple[float, ...],
    upper: tuple[float, ...],
    inferred: frozenset[str],
    reciprocals: frozenset[str],
) -> ParameterSpace:
    """Return the space with these limits of the values, of which some were ``inferred`` from the model."""
    changed = [k for k, name in enumerate(names) if name in reciprocals and Transform.can_change(lower[k], upper[k])]
    transform = Transform(tuple(changed))
    limits = transform.limits_to_solver(np.array(lower, np.float64), np.array(upper, np.float64))
    places_of_inferred = tuple(k for k, name in enumerate(names) if name in inferred)
    return ParameterSpace(read_only(limits[0]), read_only(limits[1]), transform, places_of_inferred)


_remembered_space = cached(PARTS)(_space_within)  # fits in a loop have the same one


def _by_name(what: str, given: Any, names: tuple[str, ...]) -> Mapping[str, Any]:
    """Return the mapping that was given as ``what``, once it is seen to name parameters only."""
    if given is None:
        return {}
    if type(given) is not dict and not isinstance(given, Mapping):
        entries = "pairs (low, high)" if what == "limits" else "values"
        raise InputError(f"{what} maps names to {entries}, such as {{{names[0]!r}: ...}}.")
    known = names if len(given) < _FEW else frozenset(names)
    for name in given:
        if name not in known:
            raise InputError(f"{what} names {name!r}, which is not a parameter. {suggest(name, names)}")
    return given


def is_a_formula(text: str) -> bool:
    """Return whether a text that is no parameter's name is meant as a formula of them, and not as a slip."""
    return not _SIGNS_OF_A_FORMULA.isdisjoint(text)


def _limits_by_name(limits: Any, names: tuple[str, ...]) -> tuple[Mapping[str, Any], Mapping[str, Any]]:
    """Return the limits on parameters, and those on formulas of them."""
    if not isinstance(limits, Mapping):
        return _by_name("limits", limits, names), {}
    known = frozenset(names)
    formulas = [text for text in limits if text not in known and is_a_formula(str(text))]
    plain = {name: ends for name, ends in limits.items() if name not in formulas}
    return _by_name("limits", plain, names), {text: limits[text] for text in formulas}


def _ends(name: str, ends: Any) -> tuple[float, float]:
    """Return the user's limits as two numbers."""
    try:
        low, high = UNLIMITED if ends is None else ends
    except (TypeError, ValueError):
        message = f"The limits of {name} must be (low, high), with None for an open end; not {ends!r}."
        raise InputError(message) from None
    low = -math.inf if low is None else number_of(f"A limit of {name}", low)
    high = math.inf if high is None else number_of(f"A limit of {name}", high)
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


def _entry(
    parameters: Parameters, name: str, start: Mapping[str, Any], limits: Mapping[str, Any], fixed: Mapping[str, Any]
) -> Entry:
    """Return the lower and upper limits of one parameter, and its start or fixed value, or NaN."""
    has_own_limits = name in limits
    low, high = _ends(name, limits[name]) if has_own_limits else parameters.limits.get(name, UNLIMITED)
    is_fixed = name in fixed
    if not is_fixed and name not in start:
        return low, high, math.nan
    what = "fixed value" if is_fixed else "start"
    value = fixed[name] if is_fixed else start[name]
    if type(value) is not float or value != value:
        value = number_of(f"The {what} of {name}", value)
    if math.isinf(value) and name not in parameters.reciprocals:
        raise InputError(f"The {what} of {name} is {value}; it must be finite.")
    if value < 0 and not has_own_limits and name in parameters.sided:
        mirrored = -high, -low
        low, high = mirrored
    # A fixed value overrides the model's own limits, but not the user's.
    if not low <= value <= high and (has_own_limits or not is_fixed):
        raise InputError(
            f"The {what} of {name}, {value:g}, is outside its limits ({low:g}, {high:g}). Change one of them."
        )
    return (value, value, value) if is_fixed else (low, high, value)


def _linear_limits(cost: Cost, on_formulas: Mapping[str, Any], entries: list[Entry]) -> LinearLimits | None:
    """Return the user's limits on linear combinations, and those on the sums of a mixture's fractions."""
    from keenfit.minima.combinations import combination_of, linear_limits_of, sums_of_fractions

    lower, upper, given = np.array(entries, np.float64).T
    is_fixed = lower == upper
    stated = [combination_of(text, _ends(text, ends), cost.names) for text, ends in on_formulas.items()]
    for combination in stated:
        combination.check(given)
    lifted = [
        name
        for name, low, high in zip(cost.names, lower, upper, strict=True)
        if low < 0 or high > _natural_upper(cost, name)
    ]
    inferred = sums_of_fractions(cost.parameters.wholes, cost.names, lifted, stated)
    return linear_limits_of(stated + [one for one in inferred if one.weights[~is_fixed].any()])


def _natural_upper(cost: Cost, name: str) -> float:
    return cost.parameters.limits.get(name, UNLIMITED)[1]


def _refuse_empty(space: ParameterSpace, given: Array) -> None:
    """Refuse limits that no values can satisfy all together."""
    if space.allows(space.within_linear_limits(np.nan_to_num(space.to_solver(given)))):
        return
    from scipy.optimize import linprog

    assert space.linear_limits is not None
    weights, least, _ = space.linear_limits
    bounds = list(zip(space.lower.tolist(), space.upper.tolist(), strict=True))
    if not linprog(np.zeros(len(given)), A_ub=-weights, b_ub=-least, bounds=bounds).success:
        raise InputError(
            "No values satisfy all the limits and fixed values together. The fractions of a mixture cannot add up to"
            " more than the whole either. Change one of them."
        )
