"""Exponentials that lie far from the origin, measured from the data instead."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from keenfit.engine.derivatives import Derivatives
from keenfit.engine.functions import exp
from keenfit.engine.graph import Array, Node, factors_of, multiplied, parameter, scalar, substituted, walk
from keenfit.engine.structure import depending_on
from keenfit.models.model import Model, variable

_FAR = 1e3  # of the data's spread


def _is_arithmetic(node: Node) -> bool:
    """Whether it holds the variable in plain arithmetic only, with no step that a derivative would miss."""
    moving = depending_on(node, [variable(0)])
    return all(part.op in ("symbol", "add", "sub", "neg", "mul", "div") for part in moving)


def recentred(model: Model, anchors: Sequence[Array]) -> Model:
    """For a model that is divided by its integral, where a constant factor cancels.

    The curvature of exp(-x/tau) is the variance of x, which the sums of x and x² would lose to rounding.
    """
    centre, spare = float(anchors[0][len(anchors[0]) // 2]), len(model.names)
    if len(anchors) > 1 or model.functions or not abs(centre) > _FAR * (anchors[0][-1] - anchors[0][0]):
        return model
    name = f"constant{len(model.constants)}"

    def moved(factor: Node) -> Node:
        if factor.op != "exp" or not _is_arithmetic(factor.args[0]):
            return factor
        # A spare parameter stands in for the variable, since only those can be differentiated by.
        slope = Derivatives().of(substituted(factor.args[0], {variable(0): parameter(spare)}), spare)
        return exp(slope * (variable(0) - scalar(name))) if not slope.varies >> spare else factor

    root = multiplied(moved(factor) ** power for power, factor in factors_of(model.root))
    return (
        replace(model, root=root, constants={**model.constants, name: centre})
        if scalar(name) in walk([root])
        else model
    )
