"""This module says what a shape is, and how one becomes a node of a model."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, TypeAlias

from keenfit.engine.ir import operation
from keenfit.engine.ir.graph import ZERO, Node, frozen, make, symbol, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.printing import UNNAMED_VARIABLE, Text
from keenfit.engine.trace.tracing import Expression, node_of
from keenfit.engine.trace.vocabulary import Untraceable
from keenfit.errors import InputError

# This is the variable of a shape without of=, until the data says what it is called.
THE_VARIABLE = symbol(UNNAMED_VARIABLE)
CONVOLUTION = "convolution"  # the payload of a density node whose arguments are a shape, a resolution and the variable
RESOLUTION = "resolution"  # the name of a shape that serves as one; its own name is then its first setting
SHAPES = frozenset([Op.SHAPE, Op.DENSITY])  # the operations that lowering replaces by arithmetic

UNLIMITED = (-math.inf, math.inf)
POSITIVE = (0, math.inf)

End: TypeAlias = Node | None  # an end of an interval, which is None if it is infinite
Ends: TypeAlias = list[tuple[End, End]]  # the low and the high end of each of several intervals


class Role(NamedTuple):
    """A role says what one argument of a shape means, which gives its natural limits and its start guess.

    The ``kind`` says how a start is drawn:

    - a ``position`` lies among the data, and an ``endpoint`` just above it;
    - a ``width`` or ``slope`` is in units of the data's spread, and a ``scale`` in units of its distance from 0;
    - a ``frequency`` (angular) or ``rate`` is in units of 1/spread;
    - a ``number`` lies within ``guess``.

    With ``reciprocal`` the fit works in 1/value, which suits an argument whose infinity is an ordinary point. A
    ``sided`` argument mirrors the shape when it is negative, and a fit keeps it on one side of 0.
    """

    name: str
    kind: Literal["position", "width", "slope", "scale", "endpoint", "frequency", "rate", "number"] = "number"
    limits: tuple[float, float] = UNLIMITED
    guess: tuple[float, float] = (-1, 1)
    reciprocal: bool = False
    sided: bool = False


def position(name: str) -> Role:
    return Role(name, "position")


def width(name: str) -> Role:
    return Role(name, "width", POSITIVE)


class Span(NamedTuple):
    """A span holds the lowest and the highest point of the fit range."""

    low: End
    high: End


WHOLE_LINE = Span(None, None)


class Landmark(NamedTuple):
    """A landmark is a peak, kink or edge that the nodes of a convolution follow.

    The place of a smooth one is frozen, since nodes that stand still have cheaper derivatives.
    """

    place: Node
    width: Node


class Steps(NamedTuple):
    """These are the bins of a histogram. Each function takes the number of a bin."""

    size: int
    low: Callable[[Node], Node]
    high: Callable[[Node], Node]
    height: Callable[[Node], Node]


@dataclass(frozen=True)
class Shape:
    """A shape is a density in one variable.

    Attributes
    ----------
    density
        ``density(x, span, *arguments)`` is the shape's graph. Put ``exp`` outermost in each product where the value
        can underflow, because likelihoods then work with the exponent.
    mass
        ``mass(a, b, span, *arguments)`` is its integral from a to b. Without it the integral is numerical.
    needs_range
        The shape has no scale of its own, so it is normalised on the span even in least squares.
    limits
        ``limits(span)`` replaces the limits of the roles, where they depend on the range.
    unit_area
        If this is false, least squares divides the shape by its mass on the whole line.
    landmarks
        ``landmarks(*arguments)`` says where the shape changes fastest. By default that is at its position, across its
        first width.
    edges
        ``edges(*arguments)`` gives the places where the shape begins or ends abruptly, for numerical integrals.
    steps
        A histogram has these, so that a convolution can add up its bins.
    tables
        A tabulated shape has graphs here that together read all its tables, which kernels then get at run time.
    is_rate
        The shape's area depends on its arguments, so a category among them is normalised together with it.
    """

    name: str
    roles: tuple[Role, ...]
    density: Callable[..., Node]
    mass: Callable[..., Node] | None = None
    needs_range: bool = False
    limits: Callable[[Span], Sequence[tuple[float, float]]] | None = None
    unit_area: bool = True
    landmarks: Callable[..., Sequence[Landmark]] | None = None
    edges: Callable[..., Sequence[Node]] | None = None
    steps: Steps | None = None
    tables: tuple[Node, ...] = ()
    is_rate: bool = False

    def arguments_of_kind(self, kind: str, args: Sequence[Node]) -> list[Node]:
        """Return those of the shape's arguments whose role is of this kind."""
        return [arg for role, arg in zip(self.roles, args, strict=True) if role.kind == kind]

    def landmarks_at(self, *args: Node) -> Sequence[Landmark]:
        """Return the shape's landmarks for these arguments."""
        if self.landmarks:
            return self.landmarks(*args)
        widths = self.arguments_of_kind("width", args)
        if not widths:
            return []
        positions = self.arguments_of_kind("position", args) or [ZERO]
        return [Landmark(frozen(positions[0]), widths[0])]

    def area(self, *args: Node) -> Node | None:
        """Return the mass on the whole line that least squares divides by, or None if it divides by no such mass."""
        if self.unit_area or self.needs_range or self.mass is None:
            return None
        return self.mass(None, None, WHOLE_LINE, *args)


class ShapeName(NamedTuple):
    """This is the payload of a shape's node. The factory of that name makes the Shape from the settings.

    Settings are plain numbers, text and tuples.
    """

    name: str
    settings: tuple[Any, ...] = ()


FACTORIES: dict[str, Callable[..., Shape]] = {}
# These are the public functions that make shapes, under the names that formulas know them by.
CONSTRUCTORS: dict[str, Callable[..., Expression]] = {}
# These write a shape whose settings do not follow from its arguments. Each takes the node and the texts of its args.
SPELLINGS: dict[str, Callable[[Node, list[str]], str]] = {}


def define(shape: Shape) -> None:
    """Register a shape that has no settings."""
    FACTORIES[shape.name] = lambda: shape


def constructor(function: Any) -> Any:
    """Make the decorated function known to formulas."""
    CONSTRUCTORS[function.__name__] = function
    return function


def shape_of(node: Node) -> Shape:
    return FACTORIES[node.payload.name](*node.payload.settings)


def is_convolution(node: Node) -> bool:
    return node.op is Op.DENSITY and node.payload == CONVOLUTION


def outside_convolutions(root: Node) -> list[Node]:
    """Return the nodes of a model, but for its convolutions and what lies only in them."""
    return walk([root], keep=lambda node: not is_convolution(node))


def operand(value: Any, where: str) -> Node:
    """Return the node of a number, a name or an expression that a user gave to the function ``where``."""
    if isinstance(value, str) and value.isidentifier():
        return symbol(value)
    try:
        return node_of(value)
    except Untraceable:
        raise InputError(f"{where} takes numbers, names and expressions, not {type(value).__name__}.") from None


def variable_of(of: Any, where: str) -> Node:
    """Return the node of what a user gave as ``of=`` to the function ``where``."""
    return THE_VARIABLE if of is None else operand(of, f"of= in {where}")


def shape_node(name: str, arguments: Sequence[Any], of: Any, settings: tuple[Any, ...] = ()) -> Expression:
    """Return a shape as an expression. The first argument of its node is its variable."""
    x = variable_of(of, name)
    args = [operand(argument, name) for argument in arguments]
    return Expression(make(Op.SHAPE, (x, *args), ShapeName(name, settings)))


def spell_shape(node: Node, arguments: Sequence[str], variable: str) -> str:
    """Return a shape as a formula has it, from the texts of its arguments and of its variable."""
    named = [] if node.args[0] is THE_VARIABLE else [f"of={variable}"]
    return f"{shape_of(node).name}({', '.join([*arguments, *named])})"


def _text_of_shape(node: Node, args: Sequence[Text]) -> Text:
    name = shape_of(node).name
    texts = [arg.words for arg in args]
    if name in SPELLINGS:
        return Text(SPELLINGS[name](node, texts))
    return Text(spell_shape(node, texts[1:], texts[0]))


def _text_of_density(node: Node, args: Sequence[Text]) -> Text:
    texts = [arg.words for arg in args]
    if hasattr(node.payload, "spelt"):
        return Text(node.payload.spelt(texts))
    if not is_convolution(node):
        return Text(f"density({texts[0]})")
    truth, resolution, variable = texts
    named = "" if node.args[2] is THE_VARIABLE else f", of={variable}"
    return Text(f"convolve({truth}, {resolution}{named})")


operation.define(Op.SHAPE, arity=None, payload=ShapeName, text=_text_of_shape)
operation.define(Op.DENSITY, arity=None, payload=object, text=_text_of_density)
