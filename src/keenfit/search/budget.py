"""A search counts its work in operations, which unlike seconds are the same every time. About 10¹⁰ take a second."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from keenfit.costs.cost import Cost

MILLISECOND = 1e7  # operations
_WORK_OF_THE_LOOP = 3000  # in one step, beside the algebra
_LONGEST = 4e11  # operations: the most that is spent on one problem, however slow its steps are


class Effort(NamedTuple):
    """An effort is so many ``steps`` of a descent for each problem, or so many ``operations`` if that is more."""

    operations: float
    steps: int

    def of(self, work: float, problems: float = 1) -> float:
        """Return the operations for so many problems, of which one step takes this ``work``."""
        return max(self.operations * min(problems, 1), problems * min(self.steps * work, _LONGEST))


# A plain fit takes about ten steps, and about 0.2 ms if they are quick.
GLANCE = Effort(MILLISECOND, 40)
LOOK = Effort(3 * MILLISECOND, 150)
CLOSE_LOOK = Effort(20 * MILLISECOND, 500)
THOROUGH = Effort(2000 * MILLISECOND, 1000)


class Budget:
    """A budget has the operations that are ``left``. ``advance`` is told of each per cent that is spent."""

    def __init__(self, left: float = 0.0, advance: Callable[[int], None] | None = None) -> None:
        self.left = left
        self.granted = left  # the most that has been left at any time
        self.spent = 0.0
        self._advance = advance
        self._shown = 0

    def renew(self, operations: float) -> None:
        """Make sure that at least so many operations are left."""
        self.left = max(self.left, operations)
        self.granted = max(self.granted, operations)

    def spend(self, operations: float) -> None:
        self.left -= operations
        self.spent += operations
        if self._advance is None:
            return
        per_cent = int(99 * self.spent / (self.spent + max(self.left, 1)))
        if per_cent > self._shown:
            self._advance(per_cent - self._shown)
            self._shown = per_cent


def work_of(cost: Cost) -> float:
    """Return roughly how many operations one step of a descent takes."""
    of_the_models = sum(view.work() for view, _ in cost.searchable)
    of_the_algebra = 3 * len(cost.names) ** 3
    return of_the_models + cost.extent.size + of_the_algebra + _WORK_OF_THE_LOOP
