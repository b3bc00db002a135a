"""Integrals of densities that are written out: sums of Gaussians, exponentials, Lorentzians and polynomials, each of
which may be cut off at fixed ends."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import partial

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
from keenfit.models.shapes.integrals import cauchy_angle, exponential_mass, normal_mass

Mass = Callable[[Node, Node], Node]
_HIGHEST_DEGREE, _DEEPEST = 15, 30


def closed_mass(form: Node, x: Node) -> Mass | None:
    """The integral between two finite ends, if it has such a form."""
    return _Integrator(form, x).of(form, 0)


def _is_positive(node: Node) -> bool:
    """By its form alone, or else 0."""
    return all(
        not power % 2 or factor.op in (Op.ABS, Op.EXP) or (factor.op is Op.CONST and factor.payload > 0)
        for power, factor in factors_of(node)
    )


def _negated(node: Node) -> Node:
    """With its minus signs gathered."""
    sign, factors = -1, []
    for power, factor in factors_of(node):
        is_negative = factor.op is Op.CONST and factor.payload < 0
        sign *= -1 if is_negative and power % 2 else 1
        factors.append((-factor if is_negative else factor) ** power)
    return (ONE if sign > 0 else MINUS_ONE) * product_of(factors)


class _Integrator:
    def __init__(self, form: Node, x: Node) -> None:
        self._x, self._moving = x, depending_on(form, [x])

    def _at(self, node: Node, point: Node) -> Node:
        return substitute(node, {self._x: point})

    def _apart(self, node: Node) -> tuple[Node, list[tuple[int, Node]]]:
        """What does not depend on x, and the other factors."""
        factors = factors_of(node)
        fixed = product_of(factor**power for power, factor in factors if factor not in self._moving)
        return fixed, [pair for pair in factors if pair[1] in self._moving]

    def _degree(self, node: Node, depth: int = 0) -> float:
        """Infinite if it is no polynomial."""
        if node not in self._moving or node is self._x:
            return int(node is self._x)
        if depth < _DEEPEST and node.op in IN_SUMS:
            return max([self._degree(term, depth + 1) for _, term in terms_of(node)], default=0)
        if depth < _DEEPEST and node.op in IN_PRODUCTS:
            return sum(
                power * self._degree(one, depth + 1) if power > 0 else math.inf for power, one in self._apart(node)[1]
            )
        return math.inf

    def _slope(self, line: Node) -> Node:
        """Of a polynomial of degree 1, without the rounding of a difference."""
        if line not in self._moving or line is self._x:
            return ONE if line is self._x else ZERO
        if line.op in IN_SUMS:
            return sum_of(sign * self._slope(term) for sign, term in terms_of(line))
        fixed, factors = self._apart(line)
        return fixed * self._slope(factors[0][1]) if factors else ZERO

    def _square(self, node: Node) -> tuple[Node, Node] | None:
        """The factor and the line, if it is a factor times the square of a line."""
        fixed, factors = self._apart(node)
        is_square = len(factors) == 1 and factors[0][0] == 2 and self._degree(factors[0][1]) == 1
        return (fixed, factors[0][1]) if is_square else None

    def _constant_and_rest(self, node: Node) -> tuple[Node, list[tuple[int, Node]]]:
        terms = terms_of(node)
        constant = sum_of(sign * term for sign, term in terms if term not in self._moving)
        return constant, [pair for pair in terms if pair[1] in self._moving]

    def of(self, node: Node, depth: int) -> Mass | None:
        if (degree := self._degree(node)) <= _HIGHEST_DEGREE:
            return partial(self._of_polynomial, node, int(degree))
        if depth > _DEEPEST:
            return None
        if node.op in (Op.ADD, Op.SUB):
            parts = [(sign, self.of(term, depth + 1)) for sign, term in terms_of(node)]
            known = [(sign, mass) for sign, mass in parts if mass]
            return None if len(known) < len(parts) else lambda a, b: sum_of(sign * mass(a, b) for sign, mass in known)
        if node.op is Op.WHERE:
            return self._of_cut(node, depth)
        if node.op is Op.EXP:
            return self._of_exponential(node.args[0])
        fixed, factors = self._apart(node)
        if len(factors) != 1 or node.op not in IN_PRODUCTS:
            return None
        power, factor = factors[0]
        mass = self.of(factor, depth + 1) if power == 1 else self._of_lorentzian(factor) if power == -1 else None
        return mass and (lambda a, b: fixed * mass(a, b))

    def _of_polynomial(self, node: Node, degree: int, a: Node, b: Node) -> Node:
        nodes, weights = (one.tolist() for one in unit_rule(1, degree // 2 + 1))
        return (b - a) * sum_of(w * self._at(node, a + (b - a) * t) for t, w in zip(nodes, weights, strict=True))

    def _of_cut(self, node: Node, depth: int) -> Mass | None:
        condition, *sides = node.args
        if condition.op not in (Op.LT, Op.LE) or condition.varies or self._x not in condition.args or ZERO not in sides:
            return None
        edge = condition.args[condition.args[0] is self._x]
        if edge in self._moving or (mass := self.of(sides[sides[0] is ZERO], depth + 1)) is None:
            return None
        if (condition.args[0] is self._x) == (sides[1] is ZERO):
            return lambda a, b: where(a < edge, mass(a, minimum(b, edge)), 0)
        return lambda a, b: where(b > edge, mass(maximum(a, edge), b), 0)

    def _of_exponential(self, exponent: Node) -> Mass | None:
        if self._degree(exponent) == 1:
            rate = -self._slope(exponent)
            return lambda a, b: exp(self._at(exponent, a)) * exponential_mass(ZERO, b - a, rate)
        constant, terms = self._constant_and_rest(exponent)
        if len(terms) != 1 or not (square := self._square(terms[0][1])):
            return None
        if not _is_positive(steepness := _negated(terms[0][0] * square[0])):
            return None
        slope, line = self._slope(square[1]), square[1]
        unit = sqrt(2 * steepness) * where(slope < 0, -1, 1)
        height = exp(constant) * math.sqrt(2 * math.pi) / (unit * slope)
        return lambda a, b: height * normal_mass(unit * self._at(line, a), unit * self._at(line, b))

    def _of_lorentzian(self, denominator: Node) -> Mass | None:
        constant, terms = self._constant_and_rest(denominator)
        if len(terms) != 1 or constant is ZERO or not (square := self._square(terms[0][1])):
            return None
        if not (_is_positive(constant) and _is_positive(steepness := terms[0][0] * square[0])):
            return None
        line, half = square[1], sqrt(constant / steepness)
        height = 1 / (steepness * half * self._slope(line))
        return lambda a, b: height * cauchy_angle(self._at(line, a), self._at(line, b), ZERO, half)
