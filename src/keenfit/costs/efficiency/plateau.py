"""A turn-on curve sets a limit on its plateau, which is found from the ranges of its parts."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array, Node, factors_of, product_of, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.runtime.caches import MODELS, cached

_ANY = -math.inf, math.inf
_RANGES = {
    Op.ERF: (-1.0, 1.0),
    Op.TANH: (-1.0, 1.0),
    Op.ERFC: (0.0, 2.0),
    Op.ARCTAN: (-math.pi / 2, math.pi / 2),
    Op.GAMMAINC: (0.0, 1.0),
    Op.SQUARE: (0.0, math.inf),
    Op.POWER: (0.0, math.inf),  # as in Hill's curve, whose base is a ratio of positive numbers
}


class Plateau(NamedTuple):
    """The parameter at this place multiplies the whole curve, which would reach 1 at its ``highest`` value."""

    place: int
    highest: float


@cached(MODELS)
def plateau_of(root: Node, constants: tuple[tuple[str, float], ...]) -> Plateau | None:
    """Return the plateau of a curve that is one parameter times something bounded."""
    factors = factors_of(root)
    bare = [(power, factor) for power, factor in factors if factor.op is Op.PARAMETER]
    if len(bare) != 1:
        return None
    [(own_power, plateau)] = bare
    rest = product_of(factor**power for power, factor in factors if factor is not plateau)
    if own_power != 1 or rest.varies & plateau.varies:
        return None
    top = _highest_value(rest, dict(constants))
    return Plateau(plateau.payload, 1 / top) if 0 < top < math.inf else None


@np.errstate(all="ignore")
def _highest_value(root: Node, constants: dict[str, float]) -> float:
    """Return a bound on a graph for all values of its variables and parameters, by interval arithmetic."""
    ranges: dict[Node, Array] = {}
    for node in walk([root]):
        ends = _ends_of(node, [ranges[arg] for arg in node.args], constants)
        ranges[node] = np.array([ends.min(), ends.max()])
    return float(ranges[root].max())


def _ends_of(node: Node, args: list[Array], constants: dict[str, float]) -> Array:
    """Return numbers among which the least and the greatest value of a node are, given the ranges of its arguments."""
    match node.op, args:
        case Op.CONST, _:
            return np.array([node.payload])
        case Op.SCALAR, _:  # a number of the formula, which is known by its name
            return np.array([constants[node.payload]])
        case Op.ADD, [first, second]:
            return np.asarray(first + second)
        case Op.SUB, [first, second]:
            return np.asarray(first - second[::-1])
        case Op.MUL, [first, second]:
            return _products(first, second)
        case Op.DIV, [first, second]:
            return _products(first, _reciprocals(second))
        case Op.NEG, [only]:
            return -only
        case Op.RECIP, [only]:
            return _reciprocals(only)
        case Op.EXP, [only]:
            return np.exp(only)
    return np.array(_RANGES.get(node.op, _ANY))


def _products(first: Array, second: Array) -> Array:
    return np.asarray(np.nan_to_num(np.outer(first, second), posinf=np.inf, neginf=-np.inf))


def _reciprocals(ends: Array) -> Array:
    low, high = ends
    return 1 / ends if low > 0 or high < 0 else np.array(_ANY)
