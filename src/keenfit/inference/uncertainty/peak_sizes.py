"""This module finds the position, height, width and area of each peak of a model, with their errors.

A *jet* is a number followed by its derivative by each parameter. Those of several points are columns.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from keenfit.engine.ir.graph import ONE, ZERO, Array, Node, parameter, substitute, sum_of, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import is_affine
from keenfit.errors import InputError
from keenfit.inference.estimate import Curve
from keenfit.models.components import part_of_curve
from keenfit.models.model import variable
from keenfit.models.normalisation.passes import outer_shapes
from keenfit.models.normalisation.pieces import at_columns
from keenfit.models.normalisation.quadrature import unit_rule
from keenfit.models.prediction import Prediction
from keenfit.models.shape import shape_of
from keenfit.models.shapes.spectra import STEP, is_named, is_peak
from keenfit.solve.estimate import Estimate

_AROUND = np.sinh(np.linspace(-9, 9, 721))  # in widths from its position: where a peak is looked at, closely near it
_POINTS_ACROSS = 20_001  # the whole range, for a peak whose parameters do not say where it is
# The steps beside a place that was found are cut into so many points, so many times. That leaves under 1e-7 of one.
_POINTS_IN_A_ZOOM = 129
_ZOOMS = 5
_STEP = 1e-3  # of a peak's half width, for its slope and its bend
_SYMMETRIC = 1e-6  # of its width: a peak that is highest so near to its position is highest there
# A peak's factors are its area if they are the same across it: to this share of them, or of its height times its width.
_SAME_FACTORS = 1e-7
_NO_AREA = 1e-9
# An area is otherwise integrated by a rule of this many panels, each with this many nodes.
_PANELS = 64
_NODES = 8


class _Sizes(NamedTuple):
    """These are the jets of the sizes of one peak. ``width`` is the full width at half its height."""

    position: Array
    height: Array
    width: Array


class _Function(NamedTuple):
    """This is a graph of the model in one variable, at the fitted values."""

    prediction: Prediction
    graph: Node
    values: Array

    def heights(self, x: Array) -> Array:
        return np.asarray(self.prediction.evaluate([self.graph], self.values, {"x0": x})[0])

    def jets(self, x: Array) -> Array:
        return self.prediction.with_gradient(self.graph, self.values, {"x0": x})


@np.errstate(all="ignore")
def peak_sizes(curve: Curve, whole: Estimate) -> list[list[tuple[float, float]]]:
    """Return the value and error of each peak's position, height, width and area, in the order of their positions.

    A peak that has no height has only a position and an area.
    """
    prediction = curve.prediction
    estimate = whole.of(curve.places)
    peaks = _peaks_in(prediction.model.root)
    if not peaks or len(prediction.intervals) > 1 or prediction.kind == "cdf":
        raise InputError(
            "peaks() needs a model in one variable whose peaks are shapes, such as a*normal(mu, sigma) or those of"
            " kf.peaks. For one that is written out, use derive."
        )
    prediction = replace(prediction, model=replace(prediction.model, grid=None))
    steps = [node for node in walk([prediction.model.root]) if is_named(node, STEP)]
    every = [*steps, *(shape for shapes in peaks for shape in shapes)]
    rows = []
    for shapes in peaks:
        jets = _jets_of_peak(prediction, estimate, shapes, every)
        rows.append([(float(jet[0]), float(estimate.error_of(jet[1:]))) for jet in jets])
    return sorted(rows)


def _arguments(shape: Node, kind: str) -> list[Node]:
    """Return the arguments of one kind, "position" or "width", of all the peaks within a shape."""
    found = []
    for node in filter(is_peak, walk([shape])):
        found += [arg for role, arg in zip(shape_of(node).roles, node.args[1:], strict=True) if role.kind == kind]
    return found


def _peaks_in(root: Node) -> list[list[Node]]:
    """Return the outermost shapes of each peak. Those in one place, such as two Gaussians, are one peak."""
    peaks: dict[tuple[Node, ...], list[Node]] = {}
    for shape in outer_shapes(root):
        positions = () if is_named(shape, STEP) else tuple(_arguments(shape, "position"))
        if positions:
            peaks.setdefault(positions, []).append(shape)
    return [*peaks.values()]


def _jets_of_peak(prediction: Prediction, estimate: Estimate, shapes: list[Node], every: list[Node]) -> list[Array]:
    """Return the jets of the position, height, width and area of the peak that has these shapes, among ``every``."""
    if prediction.kind == "density":
        graph, factors = _graphs_in_density(prediction, shapes)
    else:
        graph, factors = _graphs_in_curve(prediction, shapes, every)
    peak = _Function(prediction, graph, estimate.values)
    position = sum_of([at_columns(node, 1) for node in _arguments(shapes[0], "position")])
    stated = peak._replace(graph=position).jets(np.zeros(1))[:, 0]
    sizes = _sizes(peak, _grid(peak, shapes[0], stated[0] if factors is not None else np.nan))
    scales = np.append(1, np.nan_to_num(estimate.errors, posinf=0))
    is_symmetric = (abs(sizes.position - stated) * scales < _SYMMETRIC * sizes.width[0]).all()
    if is_symmetric or not sizes.height[0]:
        sizes = sizes._replace(position=stated)
    area = None if factors is None else _area_from_factors(peak._replace(graph=factors), sizes)
    return [*sizes, _area_within_data(peak, sizes) if area is None else area]


def _graphs_in_density(prediction: Prediction, shapes: list[Node]) -> tuple[Node, Node | None]:
    """Return the graphs of a peak by itself, and of its area."""
    lowering = prediction.lowering
    terms = [term for term in lowering.terms if not set(shapes).isdisjoint(walk([term.source]))]
    scale = ONE if prediction.extended else prediction.total()
    peak = sum_of(lowering.term(term, lowering.everywhere("point")) for term in terms)
    area = sum_of(lowering.term(term, lowering.everywhere("range")) for term in terms)
    return peak / scale, area / scale


def _graphs_in_curve(prediction: Prediction, shapes: list[Node], every: list[Node]) -> tuple[Node, Node | None]:
    """Return the graph of a peak by itself; and that of its factors, if they may be its area."""
    root = prediction.model.root
    others = {node: ZERO for node in every if node not in shapes}
    with_it = part_of_curve(prediction, root, others)
    without = part_of_curve(prediction, root, others | dict.fromkeys(shapes, ZERO))
    first = len(prediction.model.names)  # of the parameters that stand for its shapes
    marked = substitute(root, others | {node: parameter(first + k) for k, node in enumerate(shapes)})
    is_of_plain_x = all(node.op is Op.DENSITY or node.args[0] is variable(0) for node in shapes)
    if not (is_of_plain_x and is_affine(marked, ((1 << len(shapes)) - 1) << first)):
        return with_it - without, None
    with_ones = part_of_curve(prediction, root, others | dict.fromkeys(shapes, ONE))
    return with_it - without, with_ones - without


def _span(prediction: Prediction) -> tuple[float, float]:
    """Return the lowest and the highest x of the fit."""
    [intervals] = prediction.intervals
    return intervals[0][0], intervals[-1][1]


def _grid(peak: _Function, shape: Node, position: float) -> Array:
    """Return the points at which to look for a peak: around its position if that is known, or else everywhere."""
    prediction = peak.prediction
    if np.isfinite(position):
        widths = [at_columns(node, 1) for node in _arguments(shape, "width")]
        widest = max(prediction.evaluate(widths, peak.values, {"x0": np.zeros(1)})[:, 0])
        if widest > 0:
            return np.asarray(position + widest * _AROUND)
    span = _span(prediction)
    low, high = span if np.isfinite(span).all() else prediction.anchors[0][[0, -1]]
    return np.linspace(low, high, _POINTS_ACROSS)


def _zoomed(peak: _Function, grid: Array, pick: Callable[[Array], Any]) -> float:
    """Return the x that ``pick`` chooses by the heights on this grid, and on ever finer ones around its choice."""
    for _ in range(_ZOOMS):
        k = int(pick(peak.heights(grid)))
        place = grid[k]
        grid = np.linspace(grid[max(k - 1, 0)], grid[min(k + 1, len(grid) - 1)], _POINTS_IN_A_ZOOM)
    return float(place)


def _at_half_height(peak: _Function, outwards: Array, height: float) -> float:
    """Return where a peak first falls below half its height, along these points from its top; or NaN."""
    if not (peak.heights(outwards) / height < 0.5).any():
        return np.nan
    return _zoomed(peak, outwards, lambda y: np.argmax(y / height < 0.5))


def _sizes(peak: _Function, grid: Array) -> _Sizes:
    """Return the sizes of a peak. Each derivative follows from what stays true: no slope, or half the height."""
    top = _zoomed(peak, grid, lambda y: np.argmax(np.nan_to_num(abs(y))))
    height = peak.jets(np.array([top]))[:, 0]
    left = _at_half_height(peak, np.append(top, grid[grid < top][::-1]), height[0])
    right = _at_half_height(peak, np.append(top, grid[grid > top]), height[0])
    step = _STEP * np.nanmin([abs(left - top), abs(right - top), np.ptp(grid)])
    points = np.array([top, left, right])
    before = peak.jets(points - step)
    here = peak.jets(points)
    after = peak.jets(points + step)
    slopes = (after - before) / (2 * step)
    bend_at_top = (after - 2 * here + before)[0, 0] / step**2
    moves_of_top = -slopes[1:, 0] / bend_at_top
    moves_of_left, moves_of_right = ((height[1:, None] / 2 - here[1:, 1:]) / slopes[0, 1:]).T
    return _Sizes(np.append(top, moves_of_top), height, np.append(right - left, moves_of_right - moves_of_left))


def _area_from_factors(factors: _Function, sizes: _Sizes) -> Array | None:
    """Return the jet of a peak's factors, which are its area unless they change across it."""
    width = np.nan_to_num(sizes.width[0])
    jets = factors.jets(sizes.position[0] + width * np.array([0, -1, 1]))
    are_constant = np.allclose(jets[0], jets[0, 0], _SAME_FACTORS, _NO_AREA * abs(sizes.height[0] * width))
    return jets[:, 0] if are_constant else None


def _area_within_data(peak: _Function, sizes: _Sizes) -> Array:
    """Return the jet of a peak's integral over the range of the fit. A tangent maps the nodes close around its top."""
    top = sizes.position[0]
    width = sizes.width[0]
    nodes, weights = unit_rule(_PANELS, _NODES)
    low, high = np.arctan((np.array(_span(peak.prediction)) - top) / width)
    angles = low + (high - low) * np.asarray(nodes)
    return np.asarray(peak.jets(top + width * np.tan(angles)) @ (weights * (high - low) * width / np.cos(angles) ** 2))
