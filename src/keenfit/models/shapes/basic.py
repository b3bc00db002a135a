"""These are the shapes that most fits need."""

from __future__ import annotations

import math
from typing import Any

from keenfit.engine.ir.graph import ONE, ZERO, Node, where
from keenfit.engine.math.functions import exp, maximum
from keenfit.engine.trace.tracing import Expression
from keenfit.errors import InputError
from keenfit.models.shape import End, Role, Shape, Span, constructor, define, position, shape_node, width
from keenfit.models.shapes.integrals import (
    ROOT_TWO_PI,
    cauchy_angle,
    exponential_mass,
    finite_span,
    if_finite,
    normal_mass,
    standardised,
)


def from_zero(a: End, b: End) -> tuple[Node, End]:
    """Return the ends of the part of an interval that lies above 0."""
    low = ZERO if a is None else maximum(a, 0)
    high = None if b is None else maximum(b, 0)
    return low, high


def edge_at_zero(*arguments: Node) -> list[Node]:
    return [ZERO]


@constructor
def normal(mu: Any, sigma: Any, *, of: Any = None) -> Expression:
    """The Gaussian with mean ``mu`` and standard deviation ``sigma``."""
    return shape_node("normal", (mu, sigma), of)


def _normal(x: Node, span: Span, mu: Node, sigma: Node) -> Node:
    return exp(-0.5 * ((x - mu) / sigma) ** 2) / (sigma * ROOT_TWO_PI)


def _normal_mass(a: End, b: End, span: Span, mu: Node, sigma: Node) -> Node:
    return normal_mass(standardised(a, mu, sigma), standardised(b, mu, sigma))


define(Shape("normal", (position("mu"), width("sigma")), _normal, _normal_mass))


@constructor
def exponential(tau: Any, *, of: Any = None) -> Expression:
    """A background, exp(−x/τ) across the whole range. On a finite range it may be flat or rise (τ < 0)."""
    return shape_node("exponential", (tau,), of)


def _from_finite_end(x: Node, span: Span) -> Node:
    """Return x as measured from a finite end of the span, where the exponential is taken to be 1."""
    origin = span.high if span.low is None else span.low
    if origin is None:
        raise InputError("exponential needs a range with at least one finite end. For a lifetime from 0, use decay.")
    return x - origin


def _exponential(x: Node, span: Span, tau: Node) -> Node:
    return exp(-(1 / tau) * _from_finite_end(x, span))


def _exponential_mass(a: End, b: End, span: Span, tau: Node) -> Node:
    low, high = (if_finite(end, lambda x: _from_finite_end(x, span)) for end in (a, b))
    return exponential_mass(low, high, 1 / tau)


def _exponential_limits(span: Span) -> list[tuple[float, float]]:
    """Return the limits of tau, with which the exponential falls towards an infinite end."""
    lowest = 0 if span.high is None else -math.inf
    highest = 0 if span.low is None else math.inf
    return [(lowest, highest)]


define(
    Shape(
        "exponential",
        (Role("tau", "slope", reciprocal=True),),
        _exponential,
        _exponential_mass,
        needs_range=True,
        limits=_exponential_limits,
    )
)


@constructor
def decay(tau: Any, *, of: Any = None) -> Expression:
    """A lifetime: exp(−x/τ)/τ from x = 0 on, and 0 before."""
    return shape_node("decay", (tau,), of)


def _decay(x: Node, span: Span, tau: Node) -> Node:
    return where(x < 0, 0, exp(-(x / tau))) / tau


def _decay_mass(a: End, b: End, span: Span, tau: Node) -> Node:
    low, high = from_zero(a, b)
    return exponential_mass(low, high, 1 / tau) / tau


define(Shape("decay", (width("tau"),), _decay, _decay_mass, edges=edge_at_zero))


@constructor
def uniform(*, of: Any = None) -> Expression:
    """Flat across the range."""
    return shape_node("uniform", (), of)


def _uniform_mass(a: End, b: End, span: Span) -> Node:
    low, high = finite_span(Span(a, b), "uniform")
    return high - low


define(Shape("uniform", (), lambda x, span: ONE, _uniform_mass, needs_range=True))


@constructor
def cauchy(mu: Any, gamma: Any, *, of: Any = None) -> Expression:
    """The Cauchy (Lorentz, non-relativistic Breit-Wigner) peak at ``mu``, with half width ``gamma`` at half height."""
    return shape_node("cauchy", (mu, gamma), of)


def _cauchy(x: Node, span: Span, mu: Node, gamma: Node) -> Node:
    return 1 / (1 + ((x - mu) / gamma) ** 2) / (math.pi * gamma)


def _cauchy_mass(a: End, b: End, span: Span, mu: Node, gamma: Node) -> Node:
    return cauchy_angle(a, b, mu, gamma) / math.pi


define(Shape("cauchy", (position("mu"), width("gamma")), _cauchy, _cauchy_mass))
