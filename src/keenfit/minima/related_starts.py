"""A start may be the values of a related fit. This module keeps those that belong to the cost at hand."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher
from typing import Any

from keenfit.costs.cost import Cost
from keenfit.data.blind_numbers import is_blind
from keenfit.errors import InputError

_PLAIN_NUMBERS = frozenset([int, float])
# These are difflib's ratios of likeness.
_ONE_LETTER_DROPPED = 0.85
_ALIKE = 0.5  # enough for a name that stands where another is missing
_SHORTEST_CLIPPED = 4  # letters; shorter names differ by one letter on purpose


def own_start(start: Any, cost: Any, fixed: Any) -> Any:
    """Return the start without blind values, and without the names that belong to a related fit.

    A name that may be a slip is left in, to be refused.
    """
    if not isinstance(cost, Cost) or not (type(start) is dict or isinstance(start, Mapping)):
        return start
    names = cost.names
    if tuple(start) == names and {*map(type, start.values())} <= _PLAIN_NUMBERS:
        return start
    known = frozenset(names)
    extra = {name for name in start if name not in known and str(name).rpartition("[")[0] not in known}
    may_be_typed = not hasattr(start, "are_fitted")  # as a result's own mapping has
    if extra and may_be_typed:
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
    """Return whether the name may be a misspelling of a parameter's, above all of one that has no start."""
    word = name.lower()
    if any(sorted(word) == sorted(one.lower()) or _is_clipped(word, one.lower()) for one in names):
        return True
    return any(_resembles(word, one.lower()) for one in lacking)


def _is_clipped(word: str, name: str) -> bool:
    """Return whether the word is the name with a letter dropped. One that ends in a digit is another of a series."""
    if word[-1:].isdigit() or len(name) < max(_SHORTEST_CLIPPED, len(word)):
        return False
    return SequenceMatcher(None, word, name).ratio() > _ONE_LETTER_DROPPED


def _resembles(word: str, name: str) -> bool:
    return name.startswith(word) or word.startswith(name) or SequenceMatcher(None, word, name).ratio() >= _ALIKE
