"""This module integrates a function along a line, with nodes that follow its landmarks.

The line is cut at the landmarks and halfway between them. Each stretch begins at a landmark, and its nodes lie as the
hyperbolic sine does: evenly across the landmark's width, and ever more thinly beyond.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence

from keenfit.engine.ir.graph import Node, const, frozen, largest, sum_of, table, total, where
from keenfit.engine.math.functions import exp, log, minimum, sqrt
from keenfit.models.normalisation.quadrature import unit_rule
from keenfit.models.normalisation.stretches import along_axis, in_order
from keenfit.models.shape import Landmark

_PROBES = 12  # points along each stretch, which find where the integrand has died away
_NEGLIGIBLE = 1e-15  # of the largest value: lost in its rounding
_FARTHEST = 1e6  # in units of the landmarks' widths and distances; even a Cauchy tail holds only 1e-6 beyond


def line_integral(
    function: Callable[[Node], Node],
    landmarks: Sequence[Landmark],
    depth: int,
    count: int,
    opaque: bool,
    ends: tuple[Node, Node] | None = None,
) -> Node:
    """Return the integral over the whole line or between ``ends``, with ``count`` nodes in each stretch.

    Integrals that lie inside each other need different ``depth``. An ``opaque`` function has no derivative by its
    variable, so the nodes then carry none.
    """
    landmarks = list(dict.fromkeys(landmarks))
    places = [frozen(place) if opaque else place for place, _ in landmarks]
    places = in_order(list(dict.fromkeys(places)))
    if ends is None:
        far = frozen(_FARTHEST * (places[-1] - places[0] + sum_of(width for _, width in landmarks)))
        lengths = [far, *_half_gaps(places), far]
    else:
        low, high = ends
        places = [where(place < low, low, minimum(place, high)) for place in places]
        lengths = [places[0] - low, *_half_gaps(places), high - places[-1]]

    stretches = f"{len(lengths)} stretches {depth}"
    origin = along_axis([place for place in places for _ in range(2)], stretches)
    direction = table([-1, 1] * len(places), stretches)
    scale = _finest_scale(origin, landmarks)

    def integrand(u: Node) -> Node:
        rise = exp(u)
        value = function(origin + (direction * scale / 2) * (rise - 1 / rise))
        # Where a formula has no value (the root of a negative number), the density has ended.
        return where(abs(value) < math.inf, value, 0) * (rise + 1 / rise)

    extent = _arcsinh(along_axis(lengths, stretches) / scale)
    extent = extent * _share_alive(integrand, extent, f"probes {depth}")
    axis = f"{count} nodes {depth}"
    nodes, weights = unit_rule(1, count)
    in_stretch = total(table(weights, axis) * integrand(extent * table(nodes, axis)), axis)
    return total(scale * extent / 2 * in_stretch, stretches)


def _half_gaps(places: Sequence[Node]) -> list[Node]:
    """Return the lengths of the two stretches between each place and the next."""
    return [(high - low) / 2 for low, high in itertools.pairwise(places) for _ in range(2)]


def _finest_scale(origin: Node, landmarks: Sequence[Landmark]) -> Node:
    """Return the distance over which the integrand may change, at this origin."""
    scale = const(math.inf)
    for place, width in landmarks:
        scale = minimum(frozen(width + abs(origin - place)), scale)
    return scale


def _arcsinh(x: Node) -> Node:
    return log(x + sqrt(x * x + 1))


def _share_alive(integrand: Callable[[Node], Node], extent: Node, axis: str) -> Node:
    """Return the share of the extent beyond which the integrand is negligible."""
    shares = table([(k + 0.5) / _PROBES for k in range(_PROBES)], axis)
    sizes = abs(integrand(frozen(extent) * shares))
    last_alive = largest(where(sizes > _NEGLIGIBLE * largest(sizes, axis), shares, 0), axis)
    return minimum(last_alive + 1 / _PROBES, 1)
