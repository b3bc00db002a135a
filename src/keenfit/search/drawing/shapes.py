"""This is the rule that draws the arguments of a built-in shape, from the role that each has in it."""

from __future__ import annotations

import math

import numpy as np

from keenfit.engine.ir.graph import Array, Node
from keenfit.models.shape import Role, shape_of
from keenfit.search.drawing.draft import Draft, Parts, Target

_MOST_DETAIL = 300  # widths or cycles across the data; a scan finds what is finer
_FEWEST_CYCLES = 0.2
_CHANCE_OF_USUAL_WIDTH = 0.7
_CHANCE_OF_DECAY = 0.85
_SCALE = (0.1, 2)  # in distances of the focus from 0
# These are in spans of the data.
_USUAL_WIDTH = (0.02, 0.4)
_LENGTH_OF_DECAY = (0.05, 5)
_LENGTH_OF_GROWTH = (0.3, 5)
_BEYOND_THE_DATA = (1e-3, 0.3)


def parts_of_shape(draft: Draft, node: Node) -> Parts:
    """Yield the variable of a shape, and then its open arguments, each with its target."""
    x, *args = node.args
    yield x, Target()
    span = abs(draft.size_of(x, "change"))
    for role, arg in zip(shape_of(node).roles, args, strict=True):
        if draft.is_open(arg):
            yield arg, Target(_size_for(draft, role, x, span))


def _size_for(draft: Draft, role: Role, x: Node, span: Array) -> Array:
    """Return a value for an argument with this role, in a shape whose variable x has this span across the data."""
    dice = draft.dice
    detail = min(draft.scales.detail, _MOST_DETAIL)
    match role.kind:
        case "position":
            size = draft.near_focus(x)
        case "width":
            usual = dice.log_uniform(*_USUAL_WIDTH)
            any_width = dice.log_uniform(1 / detail, 1)
            size = span * dice.either(_CHANCE_OF_USUAL_WIDTH, usual, any_width)
        case "slope":
            decay = dice.log_uniform(*_LENGTH_OF_DECAY)
            growth = -dice.log_uniform(*_LENGTH_OF_GROWTH)
            size = span * dice.either(_CHANCE_OF_DECAY, decay, growth)
        case "scale":
            size = abs(draft.near_focus(x)) * dice.log_uniform(*_SCALE)
        case "frequency":
            size = math.tau / span * dice.log_uniform(_FEWEST_CYCLES, detail)
        case "rate":
            size = dice.uniform(-1, 1) / span
        case "endpoint":
            size = draft.across_data(x).max(axis=1, keepdims=True) + span * dice.log_uniform(*_BEYOND_THE_DATA)
        case _:
            low, high = role.guess
            size = dice.log_uniform(low, high) if low > 0 else dice.uniform(low, high)
    return np.asarray(size)
