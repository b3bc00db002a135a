"""These records are what a lowered model is made of: summands, their pieces, and the parts of a range."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Literal, NamedTuple

from keenfit.engine.ir.graph import Node, column, sum_of, transform
from keenfit.engine.math.special import vectorise
from keenfit.models.model import variable
from keenfit.models.normalisation.quadrature import Intervals
from keenfit.models.shape import End, Ends


@dataclass(frozen=True)
class Slice:
    """A slice is a part of a variable's range. If the variable has numerical integrals, it has a rule for them."""

    intervals: Intervals
    panels: Intervals = ()
    nodes: tuple[float, ...] = ()
    weights: tuple[float, ...] = ()

    def holds(self, x: Node) -> Node:
        return sum_of((x >= low) * (x <= high) for low, high in self.intervals)


# A model is asked for its value at a point of a variable, or for its integral over the range, a bin or a slice.
Treatment = Literal["point", "range", "bin"] | Slice


class Piece(NamedTuple):
    """A piece is a factor of a summand, in variables that its other pieces do not have."""

    form: Node
    variables: frozenset[int]
    normalised: bool  # it is divided by its integral over the range
    mass: Callable[[End, End], Node] | None = None  # its integral in its one continuous variable, if that is closed
    unit_area: bool = False  # its integral over the whole line is 1
    masses: Callable[[Mapping[int, Ends]], Node] | None = None  # its closed integral in any of several variables


class Summand(NamedTuple):
    """A summand is a coefficient times pieces. The coefficient may depend on categories and given columns."""

    coefficient: Node
    pieces: tuple[Piece, ...]
    source: Node  # what the user wrote for the pieces

    @property
    def normalised(self) -> bool:
        return bool(self.pieces) and all(piece.normalised for piece in self.pieces)


def bin_edges(k: int) -> tuple[Node, Node]:
    """Return the columns with the low and the high edge of each bin, along variable k."""
    return column(f"low{k}"), column(f"high{k}")


def at_columns(node: Node, count: int) -> Node:
    """Return the graph with the data's columns in place of its ``count`` variables."""
    return transform([node], vectorise, {variable(k): column(f"x{k}") for k in range(count)})[0]
