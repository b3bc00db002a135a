"""These are the rules that draw the arguments of functions, so that each function does something across the data."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from keenfit.engine.ir.graph import Array, Node
from keenfit.engine.ir.operation import Op
from keenfit.models.features import PERIODIC
from keenfit.search.drawing.draft import Draft, Parts, Target

_LOGARITHMS = (Op.LOG, Op.LOG1P)
_CONSTANT_ARGUMENT = (0.1, 5)

# An argument changes across the data by a little, or by up to the data's detail, which makes the finest feature.
_LEAST_CHANGE = 0.3
_COARSE_DETAIL = 30
_CHANCE_OF_COARSE = 0.6
_HIGHEST_DEGREE = 4
_CHANCE_OF_RISING = 0.7
_CHANCE_OF_DECAY = 0.7  # for the exponential of an odd power
_CHANCE_OF_A_BELL = 0.95  # for that of an even one

# These are for a power whose base depends on x.
_EXPONENT = (0.2, 6)
_CHANCE_OF_POSITIVE_EXPONENT = 0.6
_GREATEST_BASE = 100

# These are for a function whose inside is hidden.
_FINEST_GUESS = 100  # lengths in the span of the data
_SHARE_OF_HEIGHT = (0.1, 1.2)
_CHANCE_OF_WHOLE_HEIGHT = 0.6  # and not of what stands out
_CHANCE_OF_PLAIN_HEIGHT = 0.6  # and not of an area or a slope
_CHANCE_OF_POSITIVE_RATE = 0.7
_PURE_NUMBER = (0.3, 10)


def parts_of_function(draft: Draft, node: Node, target: Target) -> Parts:
    """Yield the arguments of any operation that is no sum, product or shape, each with its target."""
    args = node.args
    if node.op in (Op.LT, Op.LE, Op.EQ):
        yield args[0] - args[1], Target(level=0.0)  # a comparison should switch within the data
    elif node.op is Op.WHERE:
        condition, *branches = args
        yield condition, Target()
        yield from _all_with(branches, target)
    elif node.op in (Op.ABS, Op.LOOKUP):
        yield from _all_with(args, target)
    elif node.op is Op.DENSITY:
        yield from _all_with(args, Target())
    elif node.op is Op.SQRT:
        yield args[0], _squared(target)
    elif node.op is Op.OPAQUE:
        yield from _parts_of_hidden_function(draft, node)
    elif node.op is Op.POWER and args[0] in draft.outline.moving:
        yield from _parts_of_power(draft, node)
    else:
        for arg in reversed(args):
            yield arg, _target_of_argument(draft, node.op, arg, target)


def _all_with(args: Sequence[Node], target: Target) -> Parts:
    return ((arg, target) for arg in args)


def _squared(target: Target) -> Target:
    return Target() if target.size is None else Target(target.size * target.size)


def _parts_of_power(draft: Draft, node: Node) -> Parts:
    """Yield the exponent of a power, and then its base, which depends on x."""
    dice = draft.dice
    base, exponent = node.args
    yield exponent, Target(dice.sign(_CHANCE_OF_POSITIVE_EXPONENT) * dice.log_uniform(*_EXPONENT))
    yield base, Target(dice.log_uniform(0.5, min(draft.scales.detail, _GREATEST_BASE)))


def _target_of_argument(draft: Draft, function: Op, arg: Node, target: Target) -> Target:
    """Return the target for an argument of an ordinary function, whose own target is given."""
    dice = draft.dice
    if arg not in draft.outline.moving:
        return _target_of_constant(draft, function, target)
    if function in PERIODIC:
        change = math.tau * draft.scales.draw_cycles(dice)
        return Target(change, "change", level=dice.uniform(0, math.tau))
    degree = min(max(abs(draft.outline.degree(arg)), 1), _HIGHEST_DEGREE)
    change = _widths_across_data(draft) ** degree
    if function is Op.EXP:
        chance_of_falling = _CHANCE_OF_DECAY if degree % 2 else _CHANCE_OF_A_BELL
        sets_the_amplitude = target.size is not None and target.kind == "amplitude"
        level = np.log(abs(target.size)) if sets_the_amplitude else 0.0
        return Target(change * dice.either(chance_of_falling, -1, 1), "change", level)
    if function in _LOGARITHMS:  # its argument must be positive, and should not pass through 0
        return Target(change, "change")
    return Target(change * dice.sign(_CHANCE_OF_RISING), "change", level=0.0)


def _target_of_constant(draft: Draft, function: Op, target: Target) -> Target:
    """Return the target for an argument that does not depend on x."""
    if function is Op.EXP and target.size is not None:
        return Target(np.log(abs(target.size)))
    if function in PERIODIC:
        return Target(draft.dice.uniform(0, math.tau))
    return Target(draft.dice.log_uniform(*_CONSTANT_ARGUMENT))


def _widths_across_data(draft: Draft) -> Array:
    """Return for each candidate how many times the width of a feature fits across the data."""
    dice = draft.dice
    detail = draft.scales.detail
    coarse = dice.log_uniform(_LEAST_CHANGE, min(detail, _COARSE_DETAIL))
    fine = dice.log_uniform(_LEAST_CHANGE, detail)
    return dice.either(_CHANCE_OF_COARSE, coarse, fine)


def _parts_of_hidden_function(draft: Draft, node: Node) -> Parts:
    """Yield the arguments of a function that cannot be looked into."""
    for arg in node.args:
        yield arg, Target(_any_quantity(draft))


def _any_quantity(draft: Draft) -> Array:
    """Return for each candidate one of the kinds of quantity that parameters usually are."""
    dice = draft.dice
    scales = draft.scales
    length = scales.span * dice.log_uniform(1 / min(scales.detail, _FINEST_GUESS), 2)
    height = dice.either(_CHANCE_OF_WHOLE_HEIGHT, draft.data.magnitude, scales.relief) * dice.uniform(*_SHARE_OF_HEIGHT)
    position = dice.one_of([x[draft.focus] for x in draft.data.columns.values()])
    rate = dice.sign(_CHANCE_OF_POSITIVE_RATE) / length
    frequency = dice.either(0.5, math.tau, 1) * scales.draw_cycles(dice) / scales.span  # angular or not
    area_or_slope = height * length ** dice.sign(0.5)
    amplitude = dice.either(_CHANCE_OF_PLAIN_HEIGHT, height, area_or_slope)
    fraction = dice.uniform(0, 1)
    number = dice.either(0.5, fraction, dice.log_uniform(*_PURE_NUMBER))
    # Lengths are the commonest, and have twice the chance.
    return dice.one_of([position, length, length, rate, frequency, amplitude, number])
