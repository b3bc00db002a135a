"""This is the rule that draws a sum: its terms are comparable, and a constant that is added to x sets a position."""

from __future__ import annotations

from functools import partial

import numpy as np

from keenfit.engine.ir.graph import ONE, Array, Node, factors_of, product_of, sum_of, terms_of
from keenfit.engine.ir.operation import Op
from keenfit.search.drawing.draft import SUMS, Draft, Parts, Target

_SHARE_OF_AMPLITUDE = (0.1, 1)  # of each term, over the root of their number
_FAR_IN_SIZE = 1e3  # a factor
_CORRECTION = (-0.9, 0.9)  # what is added to 1 in a density, such as an asymmetry, must leave it positive

# A term is mostly within a factor of 10 of those before it. One of another degree in x may differ by that power of the
# data's detail, since the two may be equal anywhere.
_LEAST_RATIO = 0.1
_GREATEST_RATIO = 10
_MOST_DEGREES_APART = 4
_COARSE_DETAIL = 30
_CHANCE_OF_COARSE = 0.6
_CHANCE_OF_SAME_SIGN = 0.75

# These are the chances that a constant which is added to a function of x makes the sum vanish within the data.
_POSITION_IF_ASKED_FOR = 0.9
_POSITION_IF_PLAUSIBLE = 0.45  # as in x − m or x² − w²
_POSITION_OTHERWISE = 0.1  # what is added to a square is mostly a width
_CHANCE_OF_OUTSIDE = 0.4  # if it does not, the sum may vanish near an end of the data
_DISTANCE_OUTSIDE = (0.01, 10)  # in spans


def parts_of_sum(draft: Draft, node: Node, target: Target) -> Parts:
    """Yield the open terms of a sum, each with its target."""
    terms = sorted(terms_of(node), key=partial(_precedence, draft))
    if draft.data.is_density and terms[0] == (1, ONE) and draft.outline.is_constant(node):
        target = Target()  # such as 1 − p, which is a chance whatever size is wanted
    if target.kind == "amplitude":
        return _components(draft, terms, target)
    return _terms_in_turn(draft, terms, target)


def _precedence(draft: Draft, signed: tuple[int, Node]) -> tuple[bool, bool]:
    """Return the key that sorts known terms first and constants last, so that each is fitted to those before it."""
    _, term = signed
    return draft.is_open(term), draft.outline.is_constant(term)


def _components(draft: Draft, terms: list[tuple[int, Node]], target: Target) -> Parts:
    """Yield each term of the model's own sum that still has parameters to choose, with the size that it should have.

    That is a random share of the data's size, since terms that lie apart add up as the root of their number. The sign
    makes the term stand out as the data does, whichever sign it is written with.
    """
    is_density = draft.data.is_density
    whole = _size_of_density(draft, terms, target.size) if is_density else target.size
    for sign, term in terms:
        if not draft.is_open(term):
            continue
        draft.refocus()  # each term puts its peak at another point of the data
        size = sign * whole * draft.dice.uniform(*_SHARE_OF_AMPLITUDE) / len(terms) ** 0.5
        if is_density and term.op is Op.PARAMETER:
            size = size / draft.scales.span  # the target is the area under this flat background
        yield term, target._replace(size=size)


def _size_of_density(draft: Draft, terms: list[tuple[int, Node]], wanted: Array) -> Array:
    """Return the size for the terms of a density.

    A density has no size of its own. So if a term cannot be scaled and is far from the wanted size, that term sets it.
    """
    moving = draft.outline.moving
    for _, term in terms:
        if _can_be_scaled(draft, term):
            continue
        constants = [factor**power for power, factor in factors_of(term) if factor not in moving]
        size = abs(draft.size_of(product_of(constants), "magnitude"))
        if draft.data.magnitude == 1 and not 1 / _FAR_IN_SIZE < np.median(size / abs(wanted)) < _FAR_IN_SIZE:
            return np.asarray(size)
    return wanted


def _can_be_scaled(draft: Draft, term: Node) -> bool:
    """Return whether the term has an open factor that can take any size: a constant or a sum."""
    open_factors = (factor for _, factor in factors_of(term) if draft.is_open(factor))
    return any(factor not in draft.outline.moving or factor.op in SUMS for factor in open_factors)


def _terms_in_turn(draft: Draft, terms: list[tuple[int, Node]], target: Target) -> Parts:
    """Yield the terms of a sum inside the model. The leading one meets the target, and the others are sized by it."""
    moving = draft.outline.moving
    first_moving = next((k for k, (_, term) in enumerate(terms) if term in moving), None)
    for k, (sign, term) in enumerate(terms):
        if not draft.is_open(term):
            continue
        makes_the_change = target.kind == "change" and k == first_moving
        if k == 0 or makes_the_change:
            size = None if target.size is None else sign * target.size
            yield term, target._replace(size=size)
        else:
            before = sum_of(own_sign * earlier for own_sign, earlier in terms[:k])
            yield term, Target(sign * _size_beside(draft, before, term, target.level))


def _size_beside(draft: Draft, before: Node, term: Node, level: Array | float | None) -> Array:
    """Return the size for a term that is added to those ``before`` it. The sum may have to pass through a ``level``."""
    outline = draft.outline
    dice = draft.dice
    if draft.data.is_density and before is ONE and outline.is_constant(term):
        return dice.uniform(*_CORRECTION)
    degree = max((outline.degree(part) for _, part in terms_of(before)), default=0)
    comparable = _comparable_size(draft, before, outline.degree(term) - degree)
    if term in outline.moving or before not in outline.moving:
        return comparable

    # A constant is added to a function of x, and so may be a position.
    if level is not None:
        chance = _POSITION_IF_ASKED_FOR
    else:
        level = 0.0
        chance = _POSITION_IF_PLAUSIBLE if degree == 1 or term.op is Op.SQUARE else _POSITION_OTHERWISE
    at_the_focus = level - draft.near_focus(before)
    elsewhere = dice.either(_CHANCE_OF_OUTSIDE, _position_near_an_end(draft, before), comparable)
    return dice.either(chance, at_the_focus, elsewhere)


def _comparable_size(draft: Draft, before: Node, extra_degrees: int) -> Array:
    """Return a size at which a term matters beside those before it, if its degree in x is higher by so much."""
    dice = draft.dice
    extra_degrees = min(max(extra_degrees, -_MOST_DEGREES_APART), _MOST_DEGREES_APART)
    detail = dice.either(_CHANCE_OF_COARSE, min(draft.scales.detail, _COARSE_DETAIL), draft.scales.detail)
    least = _LEAST_RATIO * detail ** min(extra_degrees, 0)
    greatest = detail**extra_degrees if extra_degrees > 0 else _GREATEST_RATIO
    ratio = dice.log_uniform(least, greatest)
    return np.asarray(dice.sign(_CHANCE_OF_SAME_SIGN) * ratio * draft.size_of(before, "magnitude"))


def _position_near_an_end(draft: Draft, before: Node) -> Array:
    """Return a constant that cancels the terms before it at some distance from one end of their range."""
    dice = draft.dice
    values = draft.across_data(before)
    at_an_end = dice.either(0.5, -values.min(axis=1, keepdims=True), -values.max(axis=1, keepdims=True))
    side = dice.sign(0.5)
    span = abs(draft.size_of(before, "change"))
    return np.asarray(at_an_end + side * span * dice.log_uniform(*_DISTANCE_OUTSIDE))
