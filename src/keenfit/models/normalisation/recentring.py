"""This module removes factors that cancel when a model is normalised, and would cost it range or precision."""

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

_FAR = 1e3  # of the data's spread: from so far off, sums of x and x² lose six digits of the variance


def _is_arithmetic(node: Node) -> bool:
    """Return whether the node has the variable in plain arithmetic only, with no step that a derivative would miss."""
    moving = depending_on(node, [variable(0)])
    return all(part.op in (Op.SYMBOL, Op.ADD, Op.SUB, Op.NEG, Op.MUL, Op.DIV) for part in moving)


def without_constant_factor(model: Model) -> Model:
    """Return the model with only the sign of its constant factor."""
    numbers, rest = _split_numbers(model.root)
    if not numbers:
        return model
    sign = float(np.prod(np.sign(twin.evaluate(numbers, (), model.constants))))
    return replace(model, root=sign * rest)


@cached(MODELS)
def _split_numbers(root: Node) -> tuple[tuple[Node, ...], Node]:
    """Return numbers with the signs of a product's constant factors, and the product of its other factors."""
    numbers = []
    others = []
    for power, factor in factors_of(root):
        if factor.varies or any(part.op in (Op.SYMBOL, Op.SHAPE, Op.DENSITY) for part in walk([factor])):
            others.append(factor**power)
        else:
            numbers.append(factor if power % 2 else abs(factor))
    return tuple(numbers), product_of(others)


def recentre(model: Model, anchors: Sequence[Array]) -> Model:
    """Return the model with each factor such as exp(-x/tau) measured from the middle of data that lies far from 0.

    The curvature of that factor is the variance of x, which the sums of x and x² would lose to rounding.
    """
    if len(anchors) > 1 or model.functions:
        return model
    [places] = anchors
    centre = places.item(len(places) // 2)
    if not abs(centre) > _FAR * (places.item(-1) - places.item(0)):
        return model
    name = f"constant{len(model.constants)}"
    factors = factors_of(model.root)
    root = product_of(_measured_from(scalar(name), factor, len(model.names)) ** power for power, factor in factors)
    if scalar(name) not in walk([root]):
        return model
    return replace(model, root=root, constants={**model.constants, name: centre})


def _measured_from(centre: Node, factor: Node, spare: int) -> Node:
    """Return the exponential of a line in x as one that is 1 at the centre, and any other factor as it is."""
    if factor.op is not Op.EXP or not _is_arithmetic(factor.args[0]):
        return factor
    # Only parameters can be differentiated by, so the spare one takes the place of x.
    slope = Derivatives().of(substitute(factor.args[0], {variable(0): parameter(spare)}), spare)
    is_curved = slope.varies >> spare
    return factor if is_curved else exp(slope * (variable(0) - centre))
