"""Inverse trigonometric functions give radians, which must be converted to meet an angle in another unit."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NoReturn

from keenfit.costs.units.factors import constant_for, is_simple, is_sum, may_convert, summands_of, whole_sums
from keenfit.engine.ir.graph import Node, factors_of, sum_of, terms_of, walk
from keenfit.engine.ir.operation import Op
from keenfit.errors import InputError

ARCS = (Op.ARCSIN, Op.ARCCOS, Op.ARCTAN, Op.ARCTAN2)
_KEEP_THE_UNIT = (Op.ADD, Op.SUB, Op.ABS, Op.WHERE, Op.FMOD, Op.HYPOT, Op.SQRT)


def refuse_arc(arc: Node, other: str) -> NoReturn:
    """Refuse a model in which the radians of this function meet another angle."""
    raise InputError(
        f"{arc.op} gives radians, but {other} is not in radians, and the model does not show what to convert. Write the"
        f" conversion, as in rad2deg({arc.op}(...)); or convert the data to rad."
    )


def refuse_arcs_beside_angles(
    root: Node, angles: Mapping[Node, float], constants: Mapping[str, float], names: Mapping[Node, str]
) -> None:
    """Refuse a sum of an angle that is not in radians and an inverse function's radians, as in x - arcsin(u)."""
    if not any(node.op in ARCS for node in walk([root])):
        return
    for whole in whole_sums(root):
        plain = [rest for number, rest in summands_of(whole, constants) if is_simple(number)]
        arcs = [rest for rest in plain if rest.op in ARCS]
        others = [rest for rest in plain if rest in angles]
        if arcs and others:
            refuse_arc(arcs[0], names[others[0]])


def in_unit_of_y(root: Node, size: float, angles: Mapping[Node, float], constants: dict[str, float]) -> Node:
    """Return the curve with the radians of its inverse functions in the unit of y, which is ``size`` radians.

    ``angles`` are the variables that are angles, each with its unit. The factor is added to ``constants``.
    """
    arc = _unconverted_arc(root, size, angles, constants)
    if arc is None:
        return root
    if not _is_sum_of_angles(root, size, angles, constants):
        refuse_arc(arc, "y")
    factor = constant_for(1 / size, constants)
    converted = []
    for sign, component in terms_of(root):
        summands = summands_of(component, constants)
        if not any(rest.op in ARCS for _, rest in summands):
            converted.append(sign * component)
            continue
        for number, rest in summands:
            in_unit = factor * rest if rest.op in ARCS else rest
            converted.append(sign * number * in_unit)
    return sum_of(converted)


def offsets_of_y(root: Node, size: float, constants: Mapping[str, float]) -> list[Node]:
    """Return the parameters that are added to an inverse function which has been converted to the unit of y."""
    summands = summands_of(root, constants)
    if not any(rest.op in ARCS and is_simple(number * size) for number, rest in summands):
        return []
    return [rest for number, rest in summands if rest.op is Op.PARAMETER and is_simple(number)]


def _unconverted_arc(
    root: Node, size: float, angles: Mapping[Node, float], constants: Mapping[str, float]
) -> Node | None:
    """Return an inverse function whose value reaches y with no conversion and no fitted factor on its way."""
    pending = [root]
    seen: set[Node] = set()
    while pending:
        for number, rest in summands_of(pending.pop(), constants):
            if _may_convert_radians(number, size) or _has_own_unit(rest, angles, constants):
                continue
            for _, factor in factors_of(rest):
                if factor.op in ARCS:
                    return factor
                if factor.op in _KEEP_THE_UNIT and factor not in seen:
                    seen.add(factor)
                    pending += _values_in(factor)
    return None


def _may_convert_radians(number: float, size: float) -> bool:
    """Return whether a factor may hold the user's own conversion from radians to a unit of this size."""
    return may_convert(number, math.log(size)) or (is_simple(number * size) and not is_simple(number))


def _values_in(node: Node) -> tuple[Node, ...]:
    """Return the arguments whose unit the node has."""
    return node.args[1:] if node.op is Op.WHERE else node.args


def _has_own_unit(product: Node, angles: Mapping[Node, float], constants: Mapping[str, float]) -> bool:
    """Return whether a factor gives the product a unit: a fitted one, or a variable that is an angle."""
    for _, factor in factors_of(product):
        if factor in angles or (factor.varies and not _has_variable_or_arc(factor)):
            return True
        if is_sum(factor) and all(_has_own_unit(rest, angles, constants) for _, rest in summands_of(factor, constants)):
            return True
    return False


def _has_variable_or_arc(node: Node) -> bool:
    return any(part.op is Op.SYMBOL or part.op in ARCS for part in walk([node]))


def _is_sum_of_angles(root: Node, size: float, angles: Mapping[Node, float], constants: Mapping[str, float]) -> bool:
    """Return whether each summand is an inverse function, or else surely in the unit of y.

    A number could be in either unit, and so could a summand such as x/D whose parameters are those of the function.
    """
    summands = summands_of(root, constants)
    arcs = [rest for _, rest in summands if rest.op in ARCS]
    parameters_of_arcs = {node for node in walk(arcs) if node.op is Op.PARAMETER}

    def is_angle(rest: Node) -> bool:
        if rest in angles:
            return angles[rest] == size
        if rest.op in ARCS:
            return True
        return _has_own_unit(rest, angles, constants) and parameters_of_arcs.isdisjoint(walk([rest]))

    return all(is_simple(number) and is_angle(rest) for number, rest in summands)
