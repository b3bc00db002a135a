"""This module works out a costly function of one variable once a pass on a mesh, and interpolates it to each point.

The mesh is a row of panels, each with a polynomial through its Gauss-Legendre nodes. Derivatives by the parameters are
stored with the value, so they are exactly those of the interpolant.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import ONE, Array, Node, column, pick, store, substitute, sum_of, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.math.functions import exp, log
from keenfit.engine.runtime.caches import MODELS, PARTS, cached
from keenfit.models.model import variable
from keenfit.models.normalisation.quadrature import ORDER, Panels, unit_rule
from keenfit.models.tables import last_passed

MOST_PANELS = 256  # this is a power of 2, for bisection
_FLOOR = 1e-200  # this keeps the logarithm of a density that has underflowed, and its derivatives, finite
_DENSITY_TOLERANCE = 1e-6  # of the geometric mean of its value and its peak, which is how a χ² would weigh an error
_INTEGRAL_TOLERANCE = 1e-8  # of the largest integral
_SLACK = 10  # times the tolerance, before a mesh is changed: so that a fit which has hardly moved is not repeated
_PROBES = np.array([1e-6, 0.5, 1 - 1e-6])  # of a panel: where its polynomial is worst
_GAIN_OF_HALVING = 2**ORDER  # a panel whose error is larger than this is quartered at once


class OnMesh(NamedTuple):
    """This is a graph in variable k alone. A density is interpolated in its logarithm, which keeps its tails."""

    direct: Node
    k: int
    is_density: bool

    def interpolated(self) -> Node:
        axis = f"mesh{self.k}"
        values = substitute(self.direct, {variable(self.k): column(f"{axis} nodes", axis)})
        stored = store(log(values + _FLOOR) if self.is_density else values, axis)
        first, weights = _stencil(self.k)
        value = sum_of(weight * pick(stored, first + j) for j, weight in enumerate(weights))
        return exp(value) if self.is_density else value


@cached(MODELS)
def is_interpolated_density(form: Node) -> bool:
    return form.op is Op.EXP and any(node.op is Op.STORE and node.payload.startswith("mesh") for node in walk([form]))


@cached(PARTS)
def _stencil(k: int) -> tuple[Node, tuple[Node, ...]]:
    """Return the index of the first node in the panel that holds variable k, and the weights of that panel's nodes."""
    x = variable(k)
    axis = f"edges{k}"
    lows = store(column(f"{axis} lows", axis), axis)
    highs = store(column(f"{axis} highs", axis), axis)
    panel = last_passed(MOST_PANELS, lambda index: pick(lows, index) < x)
    low = pick(lows, panel)
    return ORDER * panel, _lagrange_weights((x - low) / (pick(highs, panel) - low))


def _lagrange_weights(t: Node) -> tuple[Node, ...]:
    """Return Lagrange's weights at t for the nodes of the unit rule, from running products that they share."""
    nodes, _ = unit_rule()
    gaps = [t - node for node in nodes.tolist()]
    before = [ONE]
    after = [ONE]
    for j in range(ORDER - 1):
        before.append(before[-1] * gaps[j])
        after.insert(0, after[0] * gaps[-1 - j])
    scales = [float(1 / np.prod(np.delete(node - nodes, j))) for j, node in enumerate(nodes)]
    return tuple(scale * (a * b) for scale, a, b in zip(scales, before, after, strict=True))


def grids_of(k: int, mesh: Panels) -> dict[str, Array]:
    """Return the arrays of a mesh in variable k. Infinite panels fill up its table, and no value lies beyond them."""
    edges = np.full((2, MOST_PANELS), np.inf)
    edges[:, : len(mesh.lows)] = mesh
    nodes, _ = mesh.rule()
    return {f"mesh{k} nodes": nodes, f"edges{k} lows": edges[0], f"edges{k} highs": edges[1]}


def first_mesh(low: float, high: float, count: int) -> Panels:
    edges = np.linspace(low, high, count + 1)
    return Panels(edges[:-1], edges[1:])


@np.errstate(all="ignore")
def refine_mesh(
    mesh: Panels, compare: Callable[[Panels, Array], Array], is_density: bool, marks: Array
) -> Panels | None:
    """Return a mesh on which interpolation is accurate: the same object if that serves, and None if no mesh does.

    ``compare`` gives (2, functions, points): the direct values and the interpolated ones. ``marks`` are places where a
    peak could hide between the nodes.
    """
    marks = marks[(marks > mesh.lows[0]) & (marks < mesh.highs[-1])]
    allowed = _SLACK
    while len(mesh.lows) <= MOST_PANELS:
        points = np.append(mesh.across(_PROBES), marks)
        direct, interpolated = compare(mesh, points)
        if not np.isfinite(direct).all():  # the model has no value here, which no mesh can mend
            return mesh
        errors = _errors(direct, interpolated, is_density)
        if errors.max() <= allowed:
            return mesh
        allowed = 1
        finer = _split_where_poor(mesh, points, errors)
        if len(finer.lows) == len(mesh.lows):
            break
        mesh = finer
    return None


def _errors(direct: Array, interpolated: Array, is_density: bool) -> Array:
    """Return the worst error at each point, in units of the tolerance."""
    peaks = abs(direct).max(axis=1, keepdims=True) + _FLOOR
    if is_density:
        tolerance = _DENSITY_TOLERANCE * np.sqrt(peaks) * np.sqrt(np.fmax(direct, interpolated))
    else:
        tolerance = _INTEGRAL_TOLERANCE * peaks.max()
    misses = abs(interpolated - direct) - 2 * _FLOOR
    return np.asarray(np.nan_to_num(misses / tolerance, nan=np.inf).max(axis=0))


def _split_where_poor(mesh: Panels, points: Array, errors: Array) -> Panels:
    owners = np.searchsorted(mesh.lows, points, "right") - 1
    halves = mesh.across(np.array([0.5]))[owners[errors > 1]]
    quarters = mesh.across(np.array([0.25, 0.75]))[owners[errors > _GAIN_OF_HALVING]]
    return mesh.cut_at(np.append(halves, quarters))
