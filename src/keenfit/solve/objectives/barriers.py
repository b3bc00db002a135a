"""This is the barrier before a wall that an objective knows of itself, such as a Poisson mean of 0."""

from __future__ import annotations

from collections.abc import Callable
from typing import Generic, NamedTuple, TypeVar

from keenfit.engine.ir.graph import Array, Node

T = TypeVar("T", Array, Node)


class Barrier(NamedTuple, Generic[T]):
    """These are a barrier's values and its derivatives by the distance, as arrays or as graphs."""

    value: T
    slope: T
    curvature: T


def barrier(distances: T, softness: T | float, log: Callable[[T], T], maximum: Callable[[T, float], T]) -> Barrier[T]:
    """Return the barrier at these distances from the walls, which are measured in counts.

    Behind a wall it goes on as a parabola, which leads a run that starts there back inside.
    """
    inside = maximum(distances, 0.0)
    # The pole lies just behind the wall, so a distance of exactly 0 has a value, and the far tail of a peak is not
    # pulled up. The barrier then withstands a slope of 1/softness, which a low one makes larger than any that occurs.
    from_pole = inside + softness * softness
    slope = -softness / from_pole
    curvature = softness / (from_pole * from_pole)
    behind = distances - inside
    value = -softness * log(from_pole) + behind * (slope + 0.5 * curvature * behind)
    return Barrier(value, slope + curvature * behind, curvature)
