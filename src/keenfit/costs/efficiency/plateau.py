"""The limit that a turn-on curve sets on its plateau, found from the ranges of its parts."""

from __future__ import annotations

import math

import numpy as np

from keenfit.engine.ir.graph import Node, factors_of, product_of, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.runtime.caches import MODELS, cached

_ANY = -math.inf, math.inf
_RANGES = {
    Op.ERF: (-1.0, 1.0),
    Op.TANH: (-1.0, 1.0),
    Op.ERFC: (0.0, 2.0),
    Op.ARCTAN: (-math.pi / 2, math.pi / 2),
    Op.GAMMAINC: (0.0, 1.0),
}


@cached(MODELS)
def plateau_of(root: Node, constants: tuple[tuple[str, float], ...]) -> tuple[int, float] | None:
    """The one parameter that multiplies the whole curve, and the value at which the curve would reach 1."""
    factors = factors_of(root)
    bare = [(power, factor) for power, factor in factors if factor.op is Op.PARAMETER]
    if len(bare) != 1 or bare[0][0] != 1:
        return None
    rest = product_of(factor**power for power, factor in factors if factor.op is not Op.PARAMETER)
    top = _range_of(rest, dict(constants))[1]
    return (bare[0][1].payload, 1 / top) if 0 < top < math.inf and not rest.varies & bare[0][1].varies else None


@np.errstate(all="ignore")
def _range_of(root: Node, constants: dict[str, float]) -> tuple[float, float]:
    known: dict[Node, tuple[float, float]] = {}
    for node in walk([root]):
        a, b = (np.array(known[node.args[k]] if node.args else _ANY) for k in (0, -1))
        if node.op in (Op.DIV, Op.RECIP):
            b = 1 / b if b[0] > 0 or b[1] < 0 else np.array(_ANY)
        match node.op:
            case Op.CONST | Op.SCALAR:
                ends = np.array([constants.get(node.payload, node.payload)])
            case Op.ADD | Op.SUB:
                ends = a + (b if node.op is Op.ADD else -b[::-1])
            case Op.NEG | Op.RECIP | Op.EXP:
                ends = -a if node.op is Op.NEG else b if node.op is Op.RECIP else np.exp(a)
            case Op.MUL | Op.DIV:
                ends = np.nan_to_num(np.outer(a, b), posinf=np.inf, neginf=-np.inf)
            case Op.SQUARE | Op.POWER:
                ends = np.array([0, np.inf])
            case _:
                ends = np.array(_RANGES.get(node.op, _ANY))
        known[node] = float(ends.min()), float(ends.max())
    return known[root]
