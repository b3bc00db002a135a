"""What the user asked for, as a space and a start; and when to search."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import Any, Literal

import numpy as np

from keenfit.costs.base import Cost
from keenfit.costs.modelled import ModelCost
from keenfit.data.arrays import number_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, suggest
from keenfit.objective.base import ParameterSpace
from keenfit.solve.newton.descent import Solution, descend
from keenfit.solve.search.exploration import BAD_FIT, draw_starts, search_minimum, solve_linear, tidy_solution

Searching = bool | Literal["auto"]
_DECISIVE = 16.0  # in χ²: four standard deviations
_UNLIMITED = -math.inf, math.inf


def _by_name(what: str, given: Any, names: tuple[str, ...]) -> Mapping[str, Any]:
    if given is None:
        return {}
    if not isinstance(given, Mapping):
        raise InputError(
            f"{what} maps names to {'pairs (low, high)' if what == 'limits' else 'values'}, such as {{{names[0]!r}:"
            " ...}."
        )
    for name in given:
        if name not in names:
            raise InputError(f"{what} names {name!r}, which is not a parameter. {suggest(name, names)}")
    return given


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


def parameter_space(cost: Cost, start: Any, limits: Any, fixed: Any, search: Any) -> tuple[ParameterSpace, Array]:
    """The space, and the user's values with NaN for those that were left out."""
    names = cost.names
    if not names:
        raise InputError("The model has no parameters.")
    if search not in ("auto", True, False):
        raise InputError(f"search must be 'auto', True or False, not {search!r}.")
    start, limits, fixed = (
        _by_name("start", start, names),
        _by_name("limits", limits, names),
        _by_name("fixed", fixed, names),
    )
    natural, reciprocals = cost.natural_limits(), cost.reciprocals()
    table, inverted = [], []
    for k, name in enumerate(names):
        low, high = _limits(name, limits[name]) if name in limits else natural.get(name, _UNLIMITED)
        value = math.nan
        if name in fixed or name in start:
            what = "fixed value" if name in fixed else "start"
            value = number_of(f"The {what} of {name}", fixed[name] if name in fixed else start[name])
            if math.isinf(value) and name not in reciprocals:
                raise InputError(f"The {what} of {name} is {value}; it must be finite.")
            if value < 0 and name not in limits and name in cost.sided():
                low, high = -high, -low
            if not low <= value <= high and (name in limits or name not in fixed):
                raise InputError(
                    f"The {what} of {name}, {value:g}, is outside its limits ({low:g}, {high:g}). Change one of them."
                )
        if name in fixed:
            low = high = value
        if name in reciprocals and (low >= 0 or high <= 0 or (low, high) == _UNLIMITED) and not low == high == 0:
            inverted.append(k)
            if (low, high) != _UNLIMITED:
                low, high = 1 / high if high else -math.inf, 1 / low if low else math.inf
        table.append((low, high, value))
    lower, upper, given = np.array(list(zip(*table, strict=True)))
    inferred = tuple([k for k, name in enumerate(names) if name in natural and name not in limits])
    return ParameterSpace(lower, upper, tuple(inverted), inferred), given


def is_convex(cost: Cost, space: ParameterSpace) -> bool:
    free = tuple(np.flatnonzero(space.free).tolist())
    return len(cost.linear(free)) == len(free)


def with_hints(cost: Cost, space: ParameterSpace, given: Array) -> Array:
    hints = cost.hints()
    return np.where(np.isnan(given), [hints.get(name, math.nan) for name in cost.names], given)


def guess_start(cost: Cost, space: ParameterSpace, given: Array) -> Array:
    """A whole start, without a search: the best of a few draws."""
    given = with_hints(cost, space, given)
    if not np.isnan(given).any():
        return given
    if cost.is_squares and is_convex(cost, space):
        return np.nan_to_num(given)
    sample, linear = cost.thinned(2048), cost.linear(tuple(np.flatnonzero(np.isnan(given)).tolist()))
    theta = space.flipped(draw_starts(cost, space, 64, given, np.random.default_rng(0)))
    theta, values = solve_linear(
        sample, space, sample.objective(space), theta, np.zeros(len(theta), dtype=np.int64), linear
    )
    return space.flipped(theta[np.argmin(values)])


def best_solution(
    cost: Cost, space: ParameterSpace, given: Array, search: Searching
) -> tuple[Solution, Solution | None]:
    """The solution, and the one from the user's start if the search has replaced it.

    Where the user has not said which way a shape points, the other way is taken if it is decisively better.
    """
    best, abandoned = _best_in_frame(cost, space, given, search)
    sided = cost.sided() if search is not False else frozenset()
    for k in [k for k in space.inferred if cost.names[k] in sided and np.isnan(given[k])]:
        lower, upper = best.space.lower.copy(), best.space.upper.copy()
        lower[k], upper[k] = -upper[k], -lower[k]
        # With its tail on the wrong side, a shape fits badly or does without one.
        if not best.sound or best.misfit > BAD_FIT or 5 * best.errors[k] > best.values[k] or best.unbounded.any():
            other = _best_in_frame(cost, space._replace(lower=lower, upper=upper), given, search)[0]
            if other.sound and (not best.started or other.fmin < best.fmin - _DECISIVE * other.unit):
                best = other
    return best, abandoned


def _best_in_frame(
    cost: Cost, space: ParameterSpace, given: Array, search: Searching
) -> tuple[Solution, Solution | None]:
    complete = not np.isnan(given).any()
    called = [(p, at) for p, at in cost.parts if isinstance(p, ModelCost) and not p.traced and not p.model.grid]
    start = guess_start(cost, space, given) if called else given
    for part, places in called:
        part.refuse_misread_functions(start[places])
    if search is False or not cost.has_model or not space.free.any():
        return descend(cost, space, given if complete else guess_start(cost, space, given)), None
    if is_convex(cost, space):
        solution = descend(cost, space, guess_start(cost, space, given), full_steps=cost.is_squares)
        if not solution.started:
            solution = descend(cost, space, guess_start(cost, space, np.where(space.free, math.nan, given)))
        return solution, None
    start = given if complete else with_hints(cost, space, given)
    first = descend(cost, space, start) if complete or not np.isnan(start).any() else None
    inside = first is not None and first.sound and not (first.limited | first.unbounded).any()
    if first is not None and complete and search == "auto" and inside and first.misfit < BAD_FIT:
        return tidy_solution(first, given) if (np.sign(first.values) * given).min() < 0 else first, None
    # A sound fit from the user's own start gives way only to one that is clearly better.
    best = search_minimum(cost, space, given, first, 1.0 if complete and inside and search == "auto" else 0.01)
    return best or descend(
        cost, space, guess_start(cost, space, given)
    ), first if complete and best is not first else None
