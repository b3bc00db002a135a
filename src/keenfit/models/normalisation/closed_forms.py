"""This module finds the closed integrals of densities that are written out.

It knows sums of Gaussians, exponentials, Lorentzians and polynomials, each of which may be cut off at fixed ends.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from keenfit.engine.ir.graph import (
    IN_PRODUCTS,
    IN_SUMS,
    MINUS_ONE,
    ONE,
    ZERO,
    Node,
    factors_of,
    product_of,
    substitute,
    sum_of,
    terms_of,
    where,
)
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import depending_on
from keenfit.engine.math.functions import exp, maximum, minimum, sqrt
from keenfit.models.normalisation.quadrature import unit_rule
from keenfit.models.shapes.integrals import ROOT_TWO_PI, cauchy_angle, exponential_mass, normal_mass

Mass = Callable[[Node, Node], Node]
_HIGHEST_DEGREE = 15  # of a polynomial, whose graph is written out once for every two degrees
_DEEPEST = 30  # sums and products inside each other; a deeper formula is integrated numerically


def closed_mass(form: Node, x: Node) -> Mass | None:
    """Return the function that gives the form's integral between two finite ends, if that is known."""
    return _Integrator(form, x).mass(form, 0)


def _is_never_negative(node: Node) -> bool:
    """Return whether the form of a product alone shows that it is not negative."""

    def is_plain(factor: Node) -> bool:
        return factor.op in (Op.ABS, Op.EXP) or (factor.op is Op.CONST and factor.payload > 0)

    return all(power % 2 == 0 or is_plain(factor) for power, factor in factors_of(node))


def _negated(node: Node) -> Node:
    """Return minus a product, with its minus signs gathered."""
    sign = MINUS_ONE
    factors = []
    for power, factor in factors_of(node):
        if factor.op is Op.CONST and factor.payload < 0:
            factor = -factor
            sign = -sign if power % 2 else sign
        factors.append(factor**power)
    return sign * product_of(factors)


class _Parabola(NamedTuple):
    """A parabola is constant + steepness × line², where only the line depends on x."""

    constant: Node
    steepness: Node
    line: Node


class _Integrator:
    def __init__(self, form: Node, x: Node) -> None:
        self._x = x
        self._moving = depending_on(form, [x])

    def _at(self, node: Node, point: Node) -> Node:
        return substitute(node, {self._x: point})

    def _apart(self, node: Node) -> tuple[Node, list[tuple[int, Node]]]:
        """Return the product of the factors that do not depend on x, and the other factors with their powers."""
        factors = factors_of(node)
        fixed = product_of(factor**power for power, factor in factors if factor not in self._moving)
        return fixed, [(power, factor) for power, factor in factors if factor in self._moving]

    def _degree(self, node: Node, depth: int = 0) -> float:
        """Return the degree of a polynomial in x, and infinity for anything else."""
        if node not in self._moving or node is self._x:
            return int(node is self._x)
        if depth < _DEEPEST and node.op in IN_SUMS:
            return max([self._degree(term, depth + 1) for _, term in terms_of(node)], default=0)
        if depth < _DEEPEST and node.op in IN_PRODUCTS:
            _, factors = self._apart(node)
            return sum(power * self._degree(factor, depth + 1) if power > 0 else math.inf for power, factor in factors)
        return math.inf

    def _slope(self, line: Node) -> Node:
        """Return the slope of a polynomial of degree 1, without the rounding of a difference."""
        if line not in self._moving or line is self._x:
            return ONE if line is self._x else ZERO
        if line.op in IN_SUMS:
            return sum_of(sign * self._slope(term) for sign, term in terms_of(line))
        fixed, factors = self._apart(line)
        return sum_of(fixed * self._slope(factor) for _, factor in factors[:1])

    def _parabola(self, node: Node) -> _Parabola | None:
        terms = terms_of(node)
        moving = [(sign, term) for sign, term in terms if term in self._moving]
        if len(moving) != 1:
            return None
        [(sign, term)] = moving
        match self._apart(term):
            case fixed, [(2, line)] if self._degree(line) == 1:
                constant = sum_of(weight * other for weight, other in terms if other not in self._moving)
                return _Parabola(constant, sign * fixed, line)
        return None

    def mass(self, node: Node, depth: int) -> Mass | None:
        degree = self._degree(node)
        if degree <= _HIGHEST_DEGREE:
            return partial(self._of_polynomial, node, int(degree))
        if depth > _DEEPEST:
            return None
        if node.op in (Op.ADD, Op.SUB):
            return self._of_sum(node, depth + 1)
        if node.op in IN_PRODUCTS:
            return self._of_product(node, depth + 1)
        if node.op is Op.WHERE:
            return self._of_cut(node, depth + 1)
        if node.op is Op.EXP:
            return self._of_exponential(node.args[0])
        return None

    def _of_polynomial(self, node: Node, degree: int, a: Node, b: Node) -> Node:
        nodes, weights = unit_rule(1, degree // 2 + 1)
        pairs = zip(nodes.tolist(), weights.tolist(), strict=True)
        return (b - a) * sum_of(weight * self._at(node, a + (b - a) * t) for t, weight in pairs)

    def _of_sum(self, node: Node, depth: int) -> Mass | None:
        parts = []
        for sign, term in terms_of(node):
            mass = self.mass(term, depth)
            if mass is None:
                return None
            parts.append((sign, mass))
        return lambda a, b: sum_of(sign * mass(a, b) for sign, mass in parts)

    def _of_product(self, node: Node, depth: int) -> Mass | None:
        fixed, factors = self._apart(node)
        match factors:
            case [(1, factor)]:
                mass = self.mass(factor, depth)
            case [(-1, denominator)]:
                mass = self._of_lorentzian(denominator)
            case _:
                return None
        return None if mass is None else lambda a, b: fixed * mass(a, b)

    def _of_cut(self, node: Node, depth: int) -> Mass | None:
        """Return the mass of a function that is 0 on one side of a fixed edge."""
        condition, if_true, if_false = node.args
        is_fixed_comparison = condition.op in (Op.LT, Op.LE) and not condition.varies
        if not is_fixed_comparison or self._x not in condition.args or ZERO not in (if_true, if_false):
            return None
        lesser, greater = condition.args
        edge = greater if lesser is self._x else lesser
        mass = self.mass(if_false if if_true is ZERO else if_true, depth)
        if edge in self._moving or mass is None:
            return None
        lies_below_edge = (lesser is self._x) == (if_false is ZERO)
        if lies_below_edge:
            return lambda a, b: where(a < edge, mass(a, minimum(b, edge)), 0)
        return lambda a, b: where(b > edge, mass(maximum(a, edge), b), 0)

    def _of_exponential(self, exponent: Node) -> Mass | None:
        if self._degree(exponent) == 1:
            rate = -self._slope(exponent)
            return lambda a, b: exp(self._at(exponent, a)) * exponential_mass(ZERO, b - a, rate)
        parabola = self._parabola(exponent)
        if parabola is None or not _is_never_negative(_negated(parabola.steepness)):
            return None
        line = parabola.line
        slope = self._slope(line)
        to_sigmas = sqrt(2 * _negated(parabola.steepness)) * where(slope < 0, -1, 1)
        area = exp(parabola.constant) * ROOT_TWO_PI / (to_sigmas * slope)
        return lambda a, b: area * normal_mass(to_sigmas * self._at(line, a), to_sigmas * self._at(line, b))

    def _of_lorentzian(self, denominator: Node) -> Mass | None:
        parabola = self._parabola(denominator)
        if parabola is None:
            return None
        constant, steepness, line = parabola
        if constant is ZERO or not (_is_never_negative(constant) and _is_never_negative(steepness)):
            return None
        half_width = sqrt(constant / steepness)
        height = 1 / (steepness * half_width * self._slope(line))
        return lambda a, b: height * cauchy_angle(self._at(line, a), self._at(line, b), ZERO, half_width)
