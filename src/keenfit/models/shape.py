"""What a shape is, and how one becomes a node of a model."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from keenfit.engine.ir import operation
from keenfit.engine.ir.graph import ZERO, Node, frozen, make, symbol
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.printing import UNNAMED_VARIABLE, Text
from keenfit.engine.trace.tracing import Expression, node_of
from keenfit.engine.trace.vocabulary import Untraceable
from keenfit.errors import InputError

# Stands in a shape without of=, until the data says what it is called.
THE_VARIABLE = symbol(UNNAMED_VARIABLE)
CONVOLUTION = "convolution"  # the payload of a density node whose arguments are a shape, a resolution and the variable
RESOLUTION = "resolution"  # the name of a shape that serves as one; its own name is then its first setting
SHAPES = frozenset([Op.SHAPE, Op.DENSITY])  # what lowering replaces


class Role(NamedTuple):
    """What one argument of a shape means, which gives its natural limits and its start guess.

    A ``position`` is drawn from the data, a ``width`` or ``slope`` in units of the data's spread, a ``scale`` in units
    of its distance from 0, an ``endpoint`` just above it, a ``frequency`` (angular) or ``rate`` in units of 1/spread,
    and a ``number`` from ``guess``. With ``reciprocal`` the fit works in 1/value, for an argument whose infinity is an
    ordinary point. A ``sided`` one mirrors the shape when it is negative; a fit stays on one side of 0.
    """

    name: str
    kind: Literal["position", "width", "slope", "scale", "endpoint", "frequency", "rate", "number"] = "number"
    limits: tuple[float, float] = (-math.inf, math.inf)
    guess: tuple[float, float] = (-1, 1)
    reciprocal: bool = False
    sided: bool = False


def position(name: str) -> Role:
    return Role(name, "position")


def width(name: str) -> Role:
    return Role(name, "width", (0, math.inf))


class Span(NamedTuple):
    """The lowest and highest point of the fit range. An infinite end is None."""

    low: Node | None
    high: Node | None


class Feature(NamedTuple):
    """A peak, kink or edge, for a convolution to follow. The place of a smooth one is frozen, which saves work."""

    place: Node
    width: Node


@dataclass(frozen=True)
class Shape:
    """A density in one variable.

    ``density(x, span, *arguments)`` is its graph. Put ``exp`` outermost in each product where the value can underflow:
    likelihoods then work with the exponent. ``mass(a, b, span, *arguments)`` is its integral from a to b, where an
    infinite end is None; without it the integral is numerical. A shape with ``needs_range`` has no scale of its own,
    and is normalised on the span even in least squares; one without ``unit_area`` is divided there by its whole mass.
    ``limits(span)`` gives limits that depend on the range. ``features(*arguments)`` says where it changes fastest, if
    that is not at its position and across its first width. ``steps`` are the edges and heights of a histogram. One that
    ``is_rate`` has an area that depends on its arguments, so a category among them is normalised together with it.
    """

    name: str
    roles: tuple[Role, ...]
    density: Callable[..., Node]
    mass: Callable[..., Node] | None = None
    needs_range: bool = False
    limits: Callable[[Span], Sequence[tuple[float, float]]] | None = None
    unit_area: bool = True
    features: Callable[..., Sequence[Feature]] | None = None
    steps: tuple[Sequence[float], Sequence[float]] | None = None
    is_rate: bool = False

    def features_of(self, *args: Node) -> Sequence[Feature]:
        if self.features:
            return self.features(*args)
        first = {role.kind: arg for role, arg in reversed(list(zip(self.roles, args, strict=True)))}
        return [Feature(frozen(first.get("position", ZERO)), first["width"])] if "width" in first else []


class ShapeName(NamedTuple):
    """A node's payload. From the settings (plain numbers, text and tuples) the factory of that name makes its Shape."""

    name: str
    settings: tuple[Any, ...] = ()


FACTORIES: dict[str, Callable[..., Shape]] = {}
# The public functions that make shapes, under the names that formulas know them by.
CONSTRUCTORS: dict[str, Callable[..., Expression]] = {}


def define(shape: Shape) -> None:
    FACTORIES[shape.name] = lambda: shape


def constructor(function: Any) -> Any:
    CONSTRUCTORS[function.__name__] = function
    return function


def shape_of(node: Node) -> Shape:
    return FACTORIES[node.payload.name](*node.payload.settings)


def is_convolution(node: Node) -> bool:
    return node.op is Op.DENSITY and node.payload == CONVOLUTION


def operand(value: Any, where: str) -> Node:
    try:
        return symbol(value) if isinstance(value, str) and value.isidentifier() else node_of(value)
    except Untraceable:
        raise InputError(f"{where} takes numbers, names and expressions, not {type(value).__name__}.") from None


def variable_of(of: Any, where: str) -> Node:
    return THE_VARIABLE if of is None else operand(of, f"of= in {where}")


def shape_node(name: str, arguments: Sequence[Any], of: Any, settings: tuple[Any, ...] = ()) -> Expression:
    args = (variable_of(of, name), *(operand(argument, name) for argument in arguments))
    return Expression(make(Op.SHAPE, args, ShapeName(name, settings)))


def spell_shape(node: Node, arguments: Sequence[str], variable: str) -> str:
    named = [] if node.args[0] is THE_VARIABLE else [f"of={variable}"]
    return f"{shape_of(node).name}({', '.join([*arguments, *named])})"


# How a shape whose settings are not implied by its arguments is written in a formula: (node, texts of its args).
SPELLINGS: dict[str, Callable[[Node, list[str]], str]] = {}


def _spell(node: Node, args: Sequence[Text]) -> Text:
    name, texts = shape_of(node).name, [arg.words for arg in args]
    return Text(SPELLINGS[name](node, texts) if name in SPELLINGS else spell_shape(node, texts[1:], texts[0]))


def _spell_density(node: Node, args: Sequence[Text]) -> Text:
    if hasattr(node.payload, "spelt"):
        return Text(node.payload.spelt([arg.words for arg in args]))
    if not is_convolution(node):
        return Text(f"density({args[0].words})")
    named = f", of={args[2].words}" * (node.args[2] is not THE_VARIABLE)
    return Text(f"convolve({args[0].words}, {args[1].words}{named})")


operation.define(Op.SHAPE, arity=None, payload=ShapeName, text=_spell)
operation.define(Op.DENSITY, arity=None, payload=object, text=_spell_density)
