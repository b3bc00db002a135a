"""These functions find the numbers that a user has written into a model, and judge which may convert units."""

from __future__ import annotations

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from keenfit.engine.ir.graph import Node, factors_of, product_of, scalar, terms_of, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.targets import twin

_LARGEST_SIMPLE = 8  # geometry gives factors up to about this, and conversions such as 10 or 12 begin above it
_HIGHEST_HARMONIC = 1000  # a larger factor in a phase is no order of a harmonic, but a conversion
_DENOMINATORS = 60  # every small denominator of a harmonic divides this: 2, 3, 4, 5 and 6
ROUNDING = 1e-9  # the relative error that arithmetic may leave in a factor or an exponent


class Summand(NamedTuple):
    """A summand of a model is a number times a rest, in which all the variables and parameters are."""

    number: float
    rest: Node


def is_number(node: Node) -> bool:
    """Return whether this part of a model has no variable and no parameter in it."""
    return not any(part.op in (Op.SYMBOL, Op.PARAMETER) for part in walk([node]))


def value_of(number: Node, constants: Mapping[str, float]) -> float:
    """Return the value of a part of a model that is a number."""
    return float(twin.evaluate([number], (), constants)[0])


def summands_of(root: Node, constants: Mapping[str, float]) -> list[Summand]:
    """Return the summands of a graph. A number that multiplies a bracket is carried into it."""
    found = []
    pending = [Summand(1.0, root)]
    while pending:
        bracket = pending.pop()
        for sign, product in terms_of(bracket.rest):
            number, others = _number_in(product, bracket.number * sign, constants)
            if len(others) == 1 and is_sum(others[0]):
                pending.append(Summand(number, others[0]))
            else:
                found.append(Summand(number, product_of(others)))
    return found


def _number_in(product: Node, number: float, constants: Mapping[str, float]) -> tuple[float, list[Node]]:
    """Return ``number`` times all the numbers in a product, and the product's other factors."""
    others = []
    for power, factor in factors_of(product):
        if is_number(factor):
            number *= value_of(factor**power, constants)
        else:
            others.append(factor**power)
    return number, others


def is_sum(node: Node) -> bool:
    return node.op in (Op.ADD, Op.SUB)


def constant_for(value: float, constants: dict[str, float]) -> Node:
    """Return the node of a model's constant with this value, which is added to ``constants`` if it is new."""
    name = next((name for name, known in constants.items() if known == value), f"constant{len(constants)}")
    constants[name] = value
    return scalar(name)


def whole_sums(root: Node) -> list[Node]:
    """Return the sums in a graph that are not themselves part of a larger sum."""
    sums = [node for node in walk([root]) if is_sum(node)]
    inner = {arg for node in sums for arg in node.args}
    return [node for node in sums if node not in inner]


def is_simple(number: float) -> bool:
    """Return whether the number is a ratio of small whole numbers, such as 1, 2 or 3/4."""
    if not math.isfinite(number):
        return False
    ratio = Fraction(abs(number)).limit_denominator(_LARGEST_SIMPLE)
    return 0 < ratio.numerator <= _LARGEST_SIMPLE and math.isclose(abs(number), ratio, rel_tol=ROUNDING)


def is_harmonic(number: float) -> bool:
    """Return whether a factor in a phase is the order of a harmonic, such as 1, 20, 1/2 or 2/3.

    A factor with π or 1/1000 in it is not, since that is the user's own conversion.
    """
    if not 0 < abs(number) <= _HIGHEST_HARMONIC:
        return False
    whole = _DENOMINATORS * number
    return abs(whole - round(whole)) < ROUNDING * abs(number)


def may_convert(number: float, log_ratio: float) -> bool:
    """Return whether a factor may hold the user's own conversion between two units, whose ratio has this logarithm.

    It may be rounded, or joined with another factor. So it only has to lie nearer to that ratio than to 1.
    """
    if not number:
        return False
    distance = abs(math.log(abs(number)))
    if is_simple(number):
        return math.isclose(distance, abs(log_ratio), rel_tol=ROUNDING)
    return distance > abs(log_ratio) / 2
