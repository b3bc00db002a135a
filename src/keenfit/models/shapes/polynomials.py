"""These shapes are polynomial backgrounds. Normalisation fixes the first coefficient at 1, so it is not given."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from keenfit.engine.ir.graph import ONE, Node, sum_of
from keenfit.engine.trace.tracing import Expression
from keenfit.errors import InputError
from keenfit.models.shape import FACTORIES, POSITIVE, End, Role, Shape, Span, constructor, shape_node
from keenfit.models.shapes.integrals import finite_span, gauss_legendre

HIGHEST_DEGREE = 50  # no background needs more, and the graph grows with the degree
_CHEBYSHEV_GUESS = 0.6  # over k², which keeps a start with any number of coefficients above 0


@constructor
def chebyshev(*coefficients: Any, of: Any = None) -> Expression:
    """1 + c1·T1(u) + c2·T2(u) + ..., where u runs from −1 to 1 across the range."""
    return _polynomial("chebyshev", coefficients, of)


@constructor
def bernstein(*coefficients: Any, of: Any = None) -> Expression:
    """B0 + c1·B1 + ... + cn·Bn, in the Bernstein polynomials of degree n on the range. It is never negative."""
    return _polynomial("bernstein", coefficients, of)


def _polynomial(name: str, coefficients: Sequence[Any], of: Any) -> Expression:
    if len(coefficients) == 1 and isinstance(coefficients[0], list | tuple):
        coefficients = coefficients[0]
    if len(coefficients) > HIGHEST_DEGREE:
        raise InputError(f"{name} takes at most {HIGHEST_DEGREE} coefficients, not {len(coefficients)}.")
    return shape_node(name, coefficients, of, (len(coefficients),))


def _chebyshev_basis(t: Node, degree: int) -> list[Node]:
    basis = [ONE, 2 * t - 1]
    while len(basis) <= degree:
        basis.append(2 * basis[1] * basis[-1] - basis[-2])
    return basis[: degree + 1]


def bernstein_polynomial(t: Node, k: int, degree: int) -> Node:
    return math.comb(degree, k) * t**k * (1 - t) ** (degree - k)


def _bernstein_basis(t: Node, degree: int) -> list[Node]:
    return [bernstein_polynomial(t, k, degree) for k in range(degree + 1)]


def _shape(name: str, basis: Callable[[Node, int], list[Node]], role: Callable[[int], Role], degree: int) -> Shape:
    """Return the shape of a polynomial in this basis, whose variable runs from 0 to 1 across the range."""

    def density(x: Node, span: Span, *coefficients: Node) -> Node:
        low, high = finite_span(span, name)
        terms = basis((x - low) / (high - low), degree)
        return sum_of(c * term for c, term in zip((ONE, *coefficients), terms, strict=True))

    def mass(a: End, b: End, span: Span, *coefficients: Node) -> Node:
        a, b = finite_span(Span(a, b), name)
        # The rule is exact for this degree, and does not cancel in a narrow bin as a difference of two ends would.
        return gauss_legendre(lambda x: density(x, span, *coefficients), a, b, degree // 2 + 1)

    return Shape(name, tuple(map(role, range(1, degree + 1))), density, mass, needs_range=True)


def _chebyshev_role(k: int) -> Role:
    return Role(f"c{k}", guess=(-_CHEBYSHEV_GUESS / k**2, _CHEBYSHEV_GUESS / k**2))


def _bernstein_role(k: int) -> Role:
    return Role(f"c{k}", limits=POSITIVE, guess=(0.2, 3))


FACTORIES["chebyshev"] = partial(_shape, "chebyshev", _chebyshev_basis, _chebyshev_role)
FACTORIES["bernstein"] = partial(_shape, "bernstein", _bernstein_basis, _bernstein_role)
