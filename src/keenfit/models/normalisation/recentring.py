"""Factors that cancel in a model that is divided by its integral, and that would cost it range or precision."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import Array, Node, factors_of, parameter, product_of, scalar, substitute, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import depending_on
from keenfit.engine.math.functions import exp
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.engine.targets import twin
from keenfit.models.model import Model, variable

_FAR = 1e3  # of the data's spread


def _is_arithmetic(node: Node) -> bool:
    """Whether it holds the variable in plain arithmetic only, with no step that a derivative would miss."""
    moving = depending_on(node, [variable(0)])
    return all(part.op in (Op.SYMBOL, Op.ADD, Op.SUB, Op.NEG, Op.MUL, Op.DIV) for part in moving)


def without_constant_factor(model: Model) -> Model:
    """Only its sign is kept."""
    numbers, rest = _split_numbers(model.root)
    if not numbers:
        return model
    return replace(model, root=float(np.prod(np.sign(twin.evaluate(numbers, (), model.constants)))) * rest)


@cached(MODELS)
def _split_numbers(root: Node) -> tuple[tuple[Node, ...], Node]:
    numbers, others = [], []
    for power, factor in factors_of(root):
        if factor.varies or any(part.op in (Op.SYMBOL, Op.SHAPE, Op.DENSITY) for part in walk([factor])):
            others.append(factor**power)
        else:
            numbers.append(factor if power % 2 else abs(factor))
    return tuple(numbers), product_of(others)


def recentre(model: Model, anchors: Sequence[Array]) -> Model:
    """For a model that is divided by its integral, where a constant factor cancels.

    The curvature of exp(-x/tau) is the variance of x, which the sums of x and x² would lose to rounding.
    """
    centre, spare = anchors[0].item(len(anchors[0]) // 2), len(model.names)
    if len(anchors) > 1 or model.functions or not abs(centre) > _FAR * (anchors[0].item(-1) - anchors[0].item(0)):
        return model
    name = f"constant{len(model.constants)}"

    def move(factor: Node) -> Node:
        if factor.op is not Op.EXP or not _is_arithmetic(factor.args[0]):
            return factor
        # A spare parameter stands in for the variable, since only those can be differentiated by.
        slope = Derivatives().of(substitute(factor.args[0], {variable(0): parameter(spare)}), spare)
        return exp(slope * (variable(0) - scalar(name))) if not slope.varies >> spare else factor

    root = product_of(move(factor) ** power for power, factor in factors_of(model.root))
    return (
        replace(model, root=root, constants={**model.constants, name: centre})
        if scalar(name) in walk([root])
        else model
    )
