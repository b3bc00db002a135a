"""Inverse trigonometric functions, whose radians are compared with a y in another unit or added to such an angle."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import NoReturn

from keenfit.costs.units.factors import Terms, is_simple, linear_terms, may_convert, whole_sums
from keenfit.engine.ir.graph import Node, factors_of, scalar, sum_of, terms_of, walk
from keenfit.engine.ir.operation import Op
from keenfit.errors import InputError

ARCS = (Op.ARCSIN, Op.ARCCOS, Op.ARCTAN, Op.ARCTAN2)
_KEEP_THE_UNIT = (Op.ADD, Op.SUB, Op.ABS, Op.WHERE, Op.FMOD, Op.HYPOT, Op.SQRT)


def constant_for(value: float, constants: dict[str, float]) -> Node:
    """Return the node of a model's constant with this value, which is added to ``constants`` if it is new."""
    name = next((name for name, known in constants.items() if known == value), f"constant{len(constants)}")
    constants[name] = value
    return scalar(name)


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
        plain = [rest for number, rest in linear_terms(whole, constants) if is_simple(number)]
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
    terms = linear_terms(root, constants)
    if not _is_sum_of_angles(terms, size, angles, constants):
        refuse_arc(arc, "y")
    factor = constant_for(1 / size, constants)
    converted = []
    for sign, term in terms_of(root):
        own = linear_terms(term, constants)
        if any(rest.op in ARCS for _, rest in own):
            converted += [sign * number * (factor * rest if rest.op in ARCS else rest) for number, rest in own]
        else:
            converted.append(sign * term)
    return sum_of(converted)


def offsets_of_y(root: Node, size: float, constants: Mapping[str, float]) -> list[Node]:
    """Return the parameters that are added to an inverse function which has been converted to the unit of y."""
    terms = linear_terms(root, constants)
    if not any(rest.op in ARCS and is_simple(number * size) for number, rest in terms):
        return []
    return [rest for number, rest in terms if rest.op is Op.PARAMETER and is_simple(number)]


def _unconverted_arc(
    root: Node, size: float, angles: Mapping[Node, float], constants: Mapping[str, float]
) -> Node | None:
    """Return an inverse function whose value reaches y with no conversion and no fitted factor on its way."""
    pending = [root]
    seen: set[Node] = set()
    while pending:
        for number, rest in linear_terms(pending.pop(), constants):
            if may_convert(number, math.log(size)) or (is_simple(number * size) and not is_simple(number)):
                continue
            if _has_own_unit(rest, angles, constants):
                continue
            for _, factor in factors_of(rest):
                if factor.op in ARCS:
                    return factor
                if factor.op in _KEEP_THE_UNIT and factor not in seen:
                    seen.add(factor)
                    pending += _values_in(factor)
    return None


def _values_in(node: Node) -> tuple[Node, ...]:
    """Return the arguments whose unit the node has."""
    return node.args[1:] if node.op is Op.WHERE else node.args


def _has_own_unit(product: Node, angles: Mapping[Node, float], constants: Mapping[str, float]) -> bool:
    """Return whether a factor gives the product a unit: a fitted one, or a variable that is an angle."""
    for _, factor in factors_of(product):
        if factor in angles or (factor.varies and not _has_variable_or_arc(factor)):
            return True
        is_sum = factor.op in (Op.ADD, Op.SUB)
        if is_sum and all(_has_own_unit(rest, angles, constants) for _, rest in linear_terms(factor, constants)):
            return True
    return False


def _has_variable_or_arc(node: Node) -> bool:
    return any(part.op is Op.SYMBOL or part.op in ARCS for part in walk([node]))


def _is_sum_of_angles(terms: Terms, size: float, angles: Mapping[Node, float], constants: Mapping[str, float]) -> bool:
    """Return whether each term is an inverse function, or else surely in the unit of y.

    A number could be in either unit, and so could a term such as x/D whose parameters are those of the function.
    """
    in_arcs = {node for node in walk(rest for _, rest in terms if rest.op in ARCS) if node.op is Op.PARAMETER}
    for number, rest in terms:
        if not is_simple(number):
            return False
        if rest in angles:
            if angles[rest] != size:
                return False
        elif rest.op not in ARCS and not (_has_own_unit(rest, angles, constants) and in_arcs.isdisjoint(walk([rest]))):
            return False
    return True
