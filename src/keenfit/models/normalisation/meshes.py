"""A costly function of one variable, worked out once a pass on a mesh and interpolated to each point.

The mesh is a row of panels, each with a polynomial through its Gauss-Legendre nodes. Derivatives by the parameters are
tabulated with the value, so they are those of the interpolant exactly.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import ONE, ZERO, Array, Node, column, pick, store, substitute, sum_of, where
from keenfit.engine.math.functions import exp, log
from keenfit.engine.runtime.caches import PARTS, cached
from keenfit.models.model import variable
from keenfit.models.normalisation.quadrature import ORDER, Panels, unit_rule

MOST_PANELS = 256
_FLOOR = 1e-200  # keeps the logarithm of a density that has underflowed, and its derivatives, finite
# A density's error is taken beside the geometric mean of its value and its peak, as a χ² would weigh it.
_DENSITY_TOLERANCE, _INTEGRAL_TOLERANCE = 1e-6, 1e-8
_SLACK = 10  # times the tolerance, before a mesh is changed: so that a fit which has hardly moved is not repeated
_PROBES = np.array([1e-6, 0.5, 1 - 1e-6])  # of a panel: where its polynomial is worst


class Tabulated(NamedTuple):
    """A graph in variable k alone. A density is interpolated in its logarithm, which keeps its tails."""

    direct: Node
    k: int
    is_density: bool

    def interpolated(self) -> Node:
        axis = f"mesh{self.k}"
        values = substitute(self.direct, {variable(self.k): column(f"{axis} nodes", axis)})
        stored, (first, weights) = store(log(values + _FLOOR) if self.is_density else values, axis), _stencil(self.k)
        value = sum_of(weight * pick(stored, first + j) for j, weight in enumerate(weights))
        return exp(value) if self.is_density else value


@cached(PARTS)
def _stencil(k: int) -> tuple[Node, tuple[Node, ...]]:
    """The first node of the panel that holds the variable, and Lagrange's weights of its nodes."""
    x, edges, index = variable(k), store(column(f"edges{k} places", f"edges{k}"), f"edges{k}"), ZERO
    for step in 2 ** np.arange(MOST_PANELS.bit_length() - 1)[::-1]:
        index = where(pick(edges, index + int(step)) < x, index + int(step), index)
    low, high = (pick(store(column(f"edges{k} {end}", f"edges{k}"), f"edges{k}"), index) for end in ("lows", "highs"))
    nodes = unit_rule()[0]
    gaps = [(x - low) / (high - low) - node for node in nodes.tolist()]
    before, after = [ONE], [ONE]
    for j in range(ORDER - 1):
        before.append(before[-1] * gaps[j])
        after.insert(0, after[0] * gaps[-1 - j])
    scales = [float(1 / np.prod(np.delete(node - nodes, j))) for j, node in enumerate(nodes)]
    return ORDER * index, tuple(scale * (a * b) for scale, a, b in zip(scales, before, after, strict=True))


def grids_of(k: int, mesh: Panels) -> dict[str, Array]:
    """No value lies beyond the infinite places that fill up the table, so its index stays among the panels."""
    table = np.full((3, MOST_PANELS), np.inf)
    table[:, : len(mesh.lows)] = mesh.lows, *mesh
    return {f"mesh{k} nodes": mesh.rule()[0]} | {
        f"edges{k} {name}": row for name, row in zip(("places", "lows", "highs"), table, strict=True)
    }


def first_mesh(low: float, high: float, count: int) -> Panels:
    edges = np.linspace(low, high, count + 1)
    return Panels(edges[:-1], edges[1:])


@np.errstate(all="ignore")
def refine_mesh(
    mesh: Panels, compare: Callable[[Panels, Array], Array], is_density: bool, marks: Array
) -> Panels | None:
    """``compare`` gives (2, functions, points): the direct values and the interpolated ones. ``marks`` are where a
    feature could hide between the nodes. It is the same object if that serves, and None if no mesh does."""
    allowed, marks = _SLACK, marks[(marks > mesh.lows[0]) & (marks < mesh.highs[-1])]
    while len(mesh.lows) <= MOST_PANELS:
        sizes = mesh.highs - mesh.lows
        points = np.append(mesh.lows[:, None] + sizes[:, None] * _PROBES, marks)
        direct, interpolated = compare(mesh, points)
        if not np.isfinite(direct).all():  # the model has no value here, which no mesh can mend
            return mesh
        peaks = abs(direct).max(axis=1, keepdims=True) + _FLOOR
        scale = (
            _DENSITY_TOLERANCE * np.sqrt(peaks) * np.sqrt(np.fmax(direct, interpolated))
            if is_density
            else _INTEGRAL_TOLERANCE * peaks.max()
        )
        errors = np.nan_to_num((abs(interpolated - direct) - 2 * _FLOOR) / scale, nan=np.inf).max(axis=0)
        if errors.max() <= allowed:
            return mesh
        allowed, owners = 1, np.searchsorted(mesh.lows, points, "right") - 1
        poor, far_off = (np.unique(owners[errors > bound]) for bound in (1, 2**ORDER))
        cuts = [mesh.lows[poor] + sizes[poor] / 2, *(mesh.lows[far_off] + sizes[far_off] * t for t in (0.25, 0.75))]
        if len((finer := mesh.cut(np.concatenate(cuts))[0]).lows) == len(mesh.lows):
            break
        mesh = finer
    return None
