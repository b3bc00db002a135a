"""Write a value as factor * exp(exponent), so that it survives far below the smallest double."""

from __future__ import annotations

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


class Scaled(NamedTuple):
    factor: Node
    exponent: Node

    def plain(self) -> Node:
        return self.factor * exp(self.exponent)

    def log(self) -> Node:
        return self.exponent + log(self.factor)

    def steady(self) -> Scaled:
        """The same, with all the derivative in the factor."""
        return Scaled(product_of([self.factor, exp_like(ONE, self.exponent)]), frozen(self.exponent))


def split_exponent(root: Node) -> Scaled:
    known: dict[Node, Scaled] = {}

    def of(node: Node, depth: int) -> Scaled:
        if node not in known:
            found = split(node, depth + 1) if depth < _DEEPEST else None
            known[node] = found if found and found.exponent is not ZERO else Scaled(node, ZERO)
        return known[node]

    def split(node: Node, depth: int) -> Scaled | None:
        if node.op is Op.EXP:
            return Scaled(ONE, node.args[0])
        if node.op in IN_PRODUCTS:
            parts = [(power, of(factor, depth)) for power, factor in factors_of(node)]
            factors = [inner**k for power, part in parts for k, inner in factors_of(part.factor**power)]
            return Scaled(product_of(factors), sum_of(power * part.exponent for power, part in parts))
        if node.op in (Op.ADD, Op.SUB):
            return _sum([(sign, of(term, depth)) for sign, term in terms_of(node)])
        if node.op is Op.WHERE:
            a, b = (of(side, depth) for side in node.args[1:])
            if a.exponent is ZERO and b.exponent is ZERO:
                return None
            exponents = (_NOTHING if side.factor is ZERO else side.exponent for side in (a, b))
            return Scaled(where(node.args[0], a.factor, b.factor), where(node.args[0], *exponents))
        return None

    return of(root, 0)


def _sum(terms: list[tuple[int, Scaled]]) -> Scaled:
    groups: dict[Node, Node] = {}
    for sign, (factor, exponent) in terms:
        groups[exponent] = groups.get(exponent, ZERO) + sign * factor
    exponents = list(groups) or [ZERO]
    if len(exponents) == 1:
        return Scaled(groups.get(exponents[0], ZERO), exponents[0])
    if len(exponents) == 2:
        # The larger of the two is 1, so one exponential is enough.
        a, b = map(frozen, exponents)
        gap = frozen(exponents[0] - exponents[1])
        second_leads, smaller = gap < 0, exp(-abs(gap))
        top, values = where(second_leads, b, a), [where(second_leads, smaller, 1), where(second_leads, 1, smaller)]
    else:
        top = frozen(exponents[0])
        for exponent in exponents[1:]:
            top = where(top < frozen(exponent), frozen(exponent), top)
        values = [exp(frozen(exponent) - top) for exponent in exponents]
    return Scaled(sum_of(groups[e] * exp_like(value, e) for e, value in zip(exponents, values, strict=True)), top)


def integral(integrand: Node, weights: Node, axis: str) -> Node:
    """The weighted sum along an axis, with the integrand's largest exponent taken out in front."""
    factor, exponent = split_exponent(integrand)
    if exponent is ZERO:
        return total(weights * factor, axis)
    top = largest(exponent, axis)
    # Far out on an infinite range the factor may overflow where the exponential has long been 0.
    return total(call(Op.ABSORB, weights * factor, exp(exponent - top)), axis) * exp(top)
