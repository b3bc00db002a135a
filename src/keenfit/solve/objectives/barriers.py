"""This is the barrier before a wall that an objective knows of itself, such as a Poisson mean of 0."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from keenfit.engine.ir.graph import Array, Node

T = TypeVar("T", Array, Node)

# The barrier's pole lies this far behind the wall, in units of its height. So a distance of exactly 0 has a value, and
# the far tail of a peak is not pulled up. A minimum that presses on the wall harder than the inverse passes through.
_BEHIND = 1e-3


class Barrier(NamedTuple, Generic[T]):
    """These are a barrier's values and its derivatives by the distance, as arrays or as graphs."""

    value: T
    slope: T
    curvature: T


def barrier(distances: T, softness: T | float, log: Callable[[T], T]) -> Barrier[T]:
    """Return the barrier at these distances from the walls, which are measured in counts."""
    from_pole = distances + _BEHIND * softness
    return Barrier(-softness * log(from_pole), -softness / from_pole, softness / (from_pole * from_pole))
