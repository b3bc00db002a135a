"""The state of one tracing in which a function may branch, and may read the grid of its variables."""

from __future__ import annotations

from collections.abc import Mapping
from contextvars import ContextVar
from typing import Any

from keenfit.engine.ir.graph import ZERO, Array, Node, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.targets import twin
from keenfit.engine.trace.vocabulary import Untraceable

_MOST_DECISIONS = 64  # on one way through a function, which a loop that waits for a parameter would never end


class Path:
    """One way through one call. It follows its ``script``, and beyond that takes every condition to hold."""

    def __init__(self, script: list[bool]) -> None:
        self.script, self.taken = script, dict[Node, bool]()


class Rehearsal:
    """``grid`` has the values of the variables, if they will always be the same."""

    def __init__(self, variables: tuple[Node, ...], grid: Mapping[Node, Array] | None) -> None:
        self.variables, self.grid, self.has_read_grid = frozenset(variables), grid, False
        self.paths: list[Path] = []
        self.raises: Node = ZERO  # the condition under which the function has no value
        # By the id of each original: that original, and what the function sees in its place.
        self.stand_ins: dict[int, tuple[Any, Any]] = {}
        self.shared: dict[int, tuple[Any, Any]] = {}  # the same, for globals and outer variables

    def decide(self, condition: Node) -> bool:
        if condition.op is Op.CONST:
            return bool(condition.payload)
        for path in self.paths:
            if condition in path.taken:
                return path.taken[condition]
        path = self.paths[-1]
        if (count := len(path.taken)) >= _MOST_DECISIONS:
            raise Untraceable("it loops for as long as a variable or parameter says")
        return path.taken.setdefault(condition, path.script[count] if count < len(path.script) else True)

    def values_of(self, node: Any) -> Array | None:
        """On the grid, if there is one and they are the same for all parameters."""
        if self.grid is None or not isinstance(node, Node):
            return None
        if not self.variables >= {part for part in walk([node]) if part.op is Op.SYMBOL}:
            return None
        self.has_read_grid = True
        return twin.evaluate([node], known=self.grid)[0] + 0 * next(iter(self.grid.values()))  # type: ignore[no-any-return]

    def length(self) -> Length:
        self.has_read_grid |= self.grid is not None
        return Length(_ANY_LENGTH if self.grid is None else len(next(iter(self.grid.values()))))


class Length(int):
    """The number of points. An array of this length stands for one along the data, and so does a loop."""


_ANY_LENGTH = 1009  # if it matters, the check of the trace will show that


class EachPoint:
    """The index in a loop over the points, whose body is run once."""


EACH_POINT = EachPoint()
current: ContextVar[Rehearsal | None] = ContextVar("rehearsal", default=None)


def rehearsal(reason: str) -> Rehearsal:
    """``reason`` says what needs one."""
    if (found := current.get()) is None:
        raise Untraceable(reason)
    return found
