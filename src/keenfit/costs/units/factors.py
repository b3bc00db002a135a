"""The numbers that a user has written into a model, and which of them may be conversions between units."""

from __future__ import annotations

import math
from collections.abc import Mapping
from fractions import Fraction

from keenfit.engine.ir.graph import Node, factors_of, product_of, terms_of, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.targets import twin

Terms = list[tuple[float, Node]]
_LARGEST_SIMPLE = 8  # geometry gives factors up to about this, and conversions such as 10 or 12 begin above it
_ROUNDING = 1e-9


def is_number(node: Node) -> bool:
    """Return whether this part of a model has no variable and no parameter in it."""
    return not any(part.op in (Op.SYMBOL, Op.PARAMETER) for part in walk([node]))


def value_of(number: Node, constants: Mapping[str, float]) -> float:
    """Return the value of a part of a model that is a number."""
    return float(twin.evaluate([number], (), constants)[0])


def linear_terms(root: Node, constants: Mapping[str, float]) -> Terms:
    """Return a graph as a sum of (number, rest)."""
    found = []
    pending = [(1.0, root)]
    while pending:
        outer, node = pending.pop()
        for sign, term in terms_of(node):
            number = outer * sign
            rest = []
            for power, factor in factors_of(term):
                if is_number(factor):
                    number *= value_of(factor**power, constants)
                else:
                    rest.append(factor**power)
            if len(rest) == 1 and rest[0].op in (Op.ADD, Op.SUB):
                pending.append((number, rest[0]))
            else:
                found.append((number, product_of(rest)))
    return found


def whole_sums(root: Node) -> list[Node]:
    """Return the sums in a graph that are not themselves terms of a sum."""
    sums = [node for node in walk([root]) if node.op in (Op.ADD, Op.SUB)]
    inner = {arg for node in sums for arg in node.args}
    return [node for node in sums if node not in inner]


def is_simple(number: float) -> bool:
    """Return whether the number is a ratio of small whole numbers, such as 1, 2 or 3/4."""
    if not math.isfinite(number):
        return False
    ratio = Fraction(abs(number)).limit_denominator(_LARGEST_SIMPLE)
    return 0 < ratio.numerator <= _LARGEST_SIMPLE and math.isclose(abs(number), ratio, rel_tol=_ROUNDING)


def may_convert(number: float, log_ratio: float) -> bool:
    """Return whether a factor may hold the user's own conversion between two units, whose ratio has this logarithm.

    It may be rounded, or joined with another factor. So it only has to lie nearer to that ratio than to 1.
    """
    if not number:
        return False
    distance = abs(math.log(abs(number)))
    if is_simple(number):
        return math.isclose(distance, abs(log_ratio), rel_tol=_ROUNDING)
    return distance > abs(log_ratio) / 2
