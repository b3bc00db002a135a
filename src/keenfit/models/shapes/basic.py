"""The shapes that most fits need."""

from __future__ import annotations

import math
from typing import Any

from keenfit.engine.ir.graph import ONE, ZERO, Node, where
from keenfit.engine.math.functions import exp, maximum
from keenfit.engine.trace.tracing import Expression
from keenfit.errors import InputError
from keenfit.models.shape import Role, Shape, Span, constructor, define, position, shape_node, width
from keenfit.models.shapes.integrals import cauchy_angle, exponential_mass, normal_mass


def standardised(x: Node | None, mu: Node, sigma: Node) -> Node | None:
    return None if x is None else (x - mu) / sigma


def finite_span(span: Span, name: str) -> tuple[Node, Node]:
    if span.low is None or span.high is None:
        raise InputError(
            f"{name} cannot be normalised on an infinite range. Give the range in which the data was taken."
        )
    return span.low, span.high


@constructor
def normal(mu: Any, sigma: Any, *, of: Any = None) -> Expression:
    """The Gaussian with mean ``mu`` and standard deviation ``sigma``."""
    return shape_node("normal", (mu, sigma), of)


define(
    Shape(
        "normal",
        (position("mu"), width("sigma")),
        lambda x, span, mu, sigma: exp(-0.5 * ((x - mu) / sigma) ** 2) / (sigma * math.sqrt(2 * math.pi)),
        lambda a, b, span, mu, sigma: normal_mass(standardised(a, mu, sigma), standardised(b, mu, sigma)),
    )
)


@constructor
def exponential(tau: Any, *, of: Any = None) -> Expression:
    """A background, exp(−x/τ) across the whole range. On a finite range it may be flat or rise (τ < 0)."""
    return shape_node("exponential", (tau,), of)


def _origin(span: Span) -> Node:
    origin = span.high if span.low is None else span.low
    if origin is None:
        raise InputError("exponential needs a range with at least one finite end. For a lifetime from 0, use decay.")
    return origin


def _from_origin(x: Node | None, span: Span) -> Node | None:
    return None if x is None else x - _origin(span)


define(
    Shape(
        "exponential",
        (Role("tau", "slope", reciprocal=True),),
        lambda x, span, tau: exp(-(1 / tau) * (x - _origin(span))),
        lambda a, b, span, tau: exponential_mass(_from_origin(a, span), _from_origin(b, span), 1 / tau),
        needs_range=True,
        limits=lambda span: [(0 if span.high is None else -math.inf, 0 if span.low is None else math.inf)],
    )
)


@constructor
def decay(tau: Any, *, of: Any = None) -> Expression:
    """A lifetime: exp(−x/τ)/τ from x = 0 on, and 0 before."""
    return shape_node("decay", (tau,), of)


def _decay_mass(a: Node | None, b: Node | None, span: Span, tau: Node) -> Node:
    return exponential_mass(ZERO if a is None else maximum(a, 0), None if b is None else maximum(b, 0), 1 / tau) / tau


define(Shape("decay", (width("tau"),), lambda x, span, tau: where(x < 0, 0, exp(-(x / tau))) / tau, _decay_mass))


@constructor
def uniform(*, of: Any = None) -> Expression:
    """Flat across the range."""
    return shape_node("uniform", (), of)


def _uniform_mass(a: Node | None, b: Node | None, span: Span) -> Node:
    low, high = finite_span(Span(a, b), "uniform")
    return high - low


define(Shape("uniform", (), lambda x, span: ONE, _uniform_mass, needs_range=True))


@constructor
def cauchy(mu: Any, gamma: Any, *, of: Any = None) -> Expression:
    """The Cauchy (Lorentz, non-relativistic Breit-Wigner) peak at ``mu``, with half width ``gamma`` at half height."""
    return shape_node("cauchy", (mu, gamma), of)


define(
    Shape(
        "cauchy",
        (position("mu"), width("gamma")),
        lambda x, span, mu, gamma: 1 / (1 + ((x - mu) / gamma) ** 2) / (math.pi * gamma),
        lambda a, b, span, mu, gamma: cauchy_angle(a, b, mu, gamma) / math.pi,
    )
)
