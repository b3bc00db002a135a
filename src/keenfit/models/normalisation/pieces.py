"""What a lowered model is made of: terms, their factors, and the parts of a range."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from keenfit.engine.ir.graph import (
    Node,
    column,
    sum_of,
    transform,
)
from keenfit.engine.math.special import vectorise
from keenfit.models.model import variable
from keenfit.models.normalisation.quadrature import Intervals


@dataclass(frozen=True)
class Slice:
    """A part of a variable's range, with a quadrature rule for it if the variable has numerical integrals."""

    intervals: Intervals
    nodes: tuple[float, ...] = ()
    weights: tuple[float, ...] = ()

    def holds(self, x: Node) -> Node:
        return sum_of((x >= low) * (x <= high) for low, high in self.intervals)


Ends = list[tuple[Node | None, Node | None]]

Treatment = Literal["point", "range", "bin"] | Slice


class Piece(NamedTuple):
    """A factor in some variables. ``mass(a, b)`` is its integral in the continuous one, if that is closed."""

    form: Node
    variables: frozenset[int]
    normalised: bool
    mass: Callable[[Node | None, Node | None], Node] | None = None
    unit_area: bool = False
    masses: Callable[[Mapping[int, Ends]], Node] | None = None  # the same, in any of several variables


class Summand(NamedTuple):
    """A coefficient times pieces in different variables. ``source`` is what the user wrote for the pieces.

    The coefficient may depend on categories.
    """

    coefficient: Node
    pieces: tuple[Piece, ...]
    source: Node

    @property
    def normalised(self) -> bool:
        return bool(self.pieces) and all(piece.normalised for piece in self.pieces)


def at_columns(node: Node, count: int) -> Node:
    return transform([node], vectorise, {variable(k): column(f"x{k}") for k in range(count)})[0]
