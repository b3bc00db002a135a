"""A rehearsal is one tracing of a function's copy, in which it may branch, and may read the grid of its variables."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from keenfit.engine.ir.graph import ZERO, Array, Node, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.targets import twin
from keenfit.engine.trace.vocabulary import Untraceable

_MOST_DECISIONS = 64  # on one path through a function; a loop that waits for a parameter would never end
_ANY_LENGTH = 1009  # the number of points where there is no grid; if it matters, the check of the trace will show that


class Path:
    """A path is one way through one call. It follows its ``script``, and beyond that takes every condition to hold."""

    def __init__(self, script: list[bool]) -> None:
        self.script = script
        self.taken: dict[Node, bool] = {}

    def take(self, condition: Node) -> bool:
        """Return whether a condition that is new on this path holds on it."""
        count = len(self.taken)
        if count >= _MOST_DECISIONS:
            raise Untraceable("it loops for as long as a variable or parameter says")
        self.taken[condition] = self.script[count] if count < len(self.script) else True
        return self.taken[condition]


class Length(int):
    """This is the number of points. An array of this length stands for one along the data, and so does a loop."""


class EachPoint:
    """This is the index in a loop over the points, whose body is run once."""


EACH_POINT = EachPoint()


class Rehearsal:
    """This is the state of one rehearsal. ``grid`` has the values of the variables, if they will always be the same."""

    def __init__(self, variables: tuple[Node, ...], grid: Mapping[Node, Array] | None) -> None:
        self.variables = frozenset(variables)
        self.grid = grid
        self.has_read_grid = False
        self.paths: list[Path] = []  # there is one for each call that is under way
        self.raises: Node = ZERO  # the condition under which the function has no value
        # By the id of each original: that original, and what the function sees in its place.
        self.stand_ins: dict[int, tuple[Any, Any]] = {}
        self.shared: dict[int, tuple[Any, Any]] = {}  # the same, for globals and outer variables

    def decide(self, condition: Node) -> bool:
        """Return whether the condition holds on the present path."""
        if condition.op is Op.CONST:
            return bool(condition.payload)
        for path in self.paths:
            if condition in path.taken:
                return path.taken[condition]
        return self.paths[-1].take(condition)

    def values_of(self, node: Any) -> Array | None:
        """Return the node's values on the grid, or None unless there is one and no parameter changes them."""
        if self.grid is None or not isinstance(node, Node):
            return None
        symbols = {part for part in walk([node]) if part.op is Op.SYMBOL}
        if not symbols <= self.variables:
            return None
        self.has_read_grid = True
        [values] = twin.evaluate([node], known=self.grid)
        first_variable = next(iter(self.grid.values()))
        at_each_point: Array = values + 0 * first_variable
        return at_each_point

    def length(self) -> Length:
        """Return the number of points."""
        if self.grid is None:
            return Length(_ANY_LENGTH)
        self.has_read_grid = True
        return Length(len(next(iter(self.grid.values()))))


current: ContextVar[Rehearsal | None] = ContextVar("rehearsal", default=None)


def rehearsal(reason: str) -> Rehearsal:
    """Return the rehearsal that is under way. If there is none, raise Untraceable with the reason for needing one."""
    found = current.get()
    if found is None:
        raise Untraceable(reason)
    return found
