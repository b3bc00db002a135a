"""This is the rule that draws a product: all factors but the last are free, and that one gives it the wanted size."""

from __future__ import annotations

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Node, factors_of
from keenfit.engine.ir.operation import Op
from keenfit.search.drawing.draft import SUMS, Draft, Parts, Target

_SCALABLE = (*SUMS, Op.SQRT, Op.ABS, Op.WHERE)  # a function of x of these kinds can take any size
# A divisor that depends on x is measured where it is largest, but the product is largest where the divisor is least.
_RANGE_OF_A_DIVISOR = (1, 30)


class _Precedence(NamedTuple):
    """Factors are sorted by these, so that the one that can best set the size comes last."""

    is_constant: bool
    is_scalable: bool
    divides: int  # the power, with its sign turned
    is_yield: bool


def parts_of_product(draft: Draft, node: Node, target: Target) -> Parts:
    """Yield the open factors of a product, each with its target."""
    factors = sorted(factors_of(node), key=partial(_precedence, draft))
    for k, (power, factor) in enumerate(factors):
        if not draft.is_open(factor):
            continue
        others = factors[:k] + factors[k + 1 :]
        if target.size is None or any(draft.is_open(other) for _, other in others):
            # An argument such as (x − m)/s should pass through 0 within the data.
            level = 0.0 if target.kind == "change" and power > 0 else None
            yield factor, Target(level=level)
        else:
            rest = math.prod((other**exponent for exponent, other in others), start=node**0)
            yield factor, _target_of_last_factor(draft, node, target, rest, power, factor)


def _precedence(draft: Draft, powered: tuple[int, Node]) -> _Precedence:
    power, factor = powered
    is_constant = factor not in draft.outline.moving
    return _Precedence(
        is_constant=is_constant,
        is_scalable=is_constant or factor.op in _SCALABLE,
        divides=-power,
        is_yield=draft.data.is_density and factor.op is Op.PARAMETER,
    )


def _target_of_last_factor(draft: Draft, product: Node, target: Target, rest: Node, power: int, factor: Node) -> Target:
    """Return the target for a factor with which the product, ``rest * factor**power``, meets its own."""
    outline = draft.outline
    size = target.size / draft.size_of(rest, target.kind)
    is_written_density = draft.data.is_density and product in outline.moving and product not in outline.shaped
    if target.kind == "amplitude" and is_written_density:
        size = size / draft.scales.span  # the target is its area, and it is not normalised as a shape is
    root = abs(size) ** (1 / power)
    if power % 2:
        root = root * np.sign(size)
    if power > 0:
        return Target(root, target.kind, target.level)
    if factor in outline.moving:
        root = root * draft.dice.log_uniform(*_RANGE_OF_A_DIVISOR)
    return Target(root, "magnitude", target.level)
