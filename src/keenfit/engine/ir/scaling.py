"""This module writes a value as factor * exp(exponent), so that it survives far below the smallest double."""

from __future__ import annotations

import math
from typing import NamedTuple

from keenfit.engine.ir.graph import (
    IN_PRODUCTS,
    ONE,
    ZERO,
    Node,
    const,
    exp_like,
    factors_of,
    frozen,
    largest,
    product_of,
    sum_of,
    terms_of,
    total,
    where,
)
from keenfit.engine.ir.operation import Op
from keenfit.engine.math.functions import call, exp, log

_DEEPEST = 40  # below this a graph is taken as it stands
_NOTHING = const(-1e300)  # the exponent of an exact 0, which must not set the scale of a sum
# A density far out in its tail and its integral have huge exponents that cancel. Second derivatives lose twice the
# digits that values do, and beyond this size a minimiser would follow their rounding.
_MOST_CANCELLED = 1e6


class Scaled(NamedTuple):
    """This stands for the value factor * exp(exponent)."""

    factor: Node
    exponent: Node

    def plain(self) -> Node:
        return self.factor * exp(self.exponent)

    def log(self) -> Node:
        return self.exponent + log(self.factor)

    def steady(self) -> Scaled:
        """Return the same value, with all the derivative in the factor."""
        return Scaled(product_of([self.factor, exp_like(ONE, self.exponent)]), frozen(self.exponent))


def split_exponent(root: Node) -> Scaled:
    """Return the value with its exponentials gathered into one exponent."""
    return _Splitter().split(root, 0)


class _Splitter:
    """A splitter takes the exponent out of each node once."""

    def __init__(self) -> None:
        self._known: dict[Node, Scaled] = {}

    def split(self, node: Node, depth: int) -> Scaled:
        if node not in self._known:
            found = self._by_operation(node, depth + 1) if depth < _DEEPEST else None
            self._known[node] = found if found and found.exponent is not ZERO else Scaled(node, ZERO)
        return self._known[node]

    def _by_operation(self, node: Node, depth: int) -> Scaled | None:
        if node.op is Op.EXP:
            return Scaled(ONE, node.args[0])
        if node.op in IN_PRODUCTS:
            return _product([(power, self.split(factor, depth)) for power, factor in factors_of(node)])
        if node.op in (Op.ADD, Op.SUB):
            return _sum([(sign, self.split(summand, depth)) for sign, summand in terms_of(node)])
        if node.op is Op.WHERE:
            condition, a, b = node.args
            return _choice(condition, self.split(a, depth), self.split(b, depth))
        return None


def _product(parts: list[tuple[int, Scaled]]) -> Scaled:
    """Return the product of these powers. It has no value where dividing by a normalisation would leave only noise."""
    factors = [inner**k for power, part in parts for k, inner in factors_of(part.factor**power)]
    for power, part in parts:
        if power < 0 and part.exponent is not ZERO and not part.exponent.axes:
            factors.append(where(frozen(part.exponent) < -_MOST_CANCELLED, math.nan, ONE))
    return Scaled(product_of(factors), sum_of(power * part.exponent for power, part in parts))


def _choice(condition: Node, a: Scaled, b: Scaled) -> Scaled | None:
    if a.exponent is ZERO and b.exponent is ZERO:
        return None
    exponents = [_NOTHING if side.factor is ZERO else side.exponent for side in (a, b)]
    return Scaled(where(condition, a.factor, b.factor), where(condition, *exponents))


def _sum(summands: list[tuple[int, Scaled]]) -> Scaled:
    """Return a sum with the largest of its exponents taken out."""
    factors: dict[Node, Node] = {}  # by their exponent
    for sign, (factor, exponent) in summands:
        factors[exponent] = factors.get(exponent, ZERO) + sign * factor
    exponents = list(factors) or [ZERO]
    if len(exponents) == 1:
        return Scaled(factors.get(exponents[0], ZERO), exponents[0])
    top, shares = _larger_of_two(*exponents) if len(exponents) == 2 else _largest_of(exponents)
    scaled = [factors[exponent] * exp_like(share, exponent) for exponent, share in zip(exponents, shares, strict=True)]
    return Scaled(sum_of(scaled), top)


def _largest_of(exponents: list[Node]) -> tuple[Node, list[Node]]:
    """Return the largest exponent, and exp(exponent - largest) for each. None of them has a derivative."""
    values = [frozen(exponent) for exponent in exponents]
    top = values[0]
    for value in values[1:]:
        top = where(top < value, value, top)
    return top, [exp(value - top) for value in values]


def _larger_of_two(first: Node, second: Node) -> tuple[Node, list[Node]]:
    """Return what ``_largest_of`` does, with a single exponential, since the other one is 1."""
    gap = frozen(first - second)
    second_leads = gap < 0
    smaller = exp(-abs(gap))
    top = where(second_leads, frozen(second), frozen(first))
    return top, [where(second_leads, smaller, 1), where(second_leads, 1, smaller)]


def integral(integrand: Node, weights: Node, axis: str) -> Node:
    """Return the weighted sum along an axis, with the integrand's largest exponent taken out in front."""
    factor, exponent = split_exponent(integrand)
    if exponent is ZERO:
        return total(weights * factor, axis)
    top = largest(exponent, axis)
    # Far out on an infinite range the factor may overflow where the exponential has long been 0.
    return total(call(Op.ABSORB, weights * factor, exp(exponent - top)), axis) * exp(top)
