"""The position, height, width and area of each peak of a model, with their gradients."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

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

Jet = Callable[[Array], Array]  # (1 + parameters, points)
_AROUND = np.sinh(np.linspace(-9, 9, 721))  # in widths
_ZOOMS, _STEP = 5, 1e-3
_SYMMETRIC = 1e-6  # of its width: a peak that is highest so near to its position is highest there


def _places_and_widths(node: Node) -> tuple[list[Node], list[Node]]:
    pairs = [
        pair for one in walk([node]) if is_peak(one) for pair in zip(shape_of(one).roles, one.args[1:], strict=True)
    ]
    places, widths = ([arg for role, arg in pairs if role.kind == kind] for kind in ("position", "width"))
    return places, widths


def _groups(root: Node) -> list[list[Node]]:
    """The outermost shapes with a peak in them. Those in one place, such as two Gaussians, are one peak."""
    groups: dict[tuple[Node, ...], list[Node]] = {}
    for node in outer_shapes(root):
        if not is_named(node, STEP) and (places := _places_and_widths(node)[0]):
            groups.setdefault(tuple(places), []).append(node)
    return [*groups.values()]


def _graphs(prediction: Prediction, own: list[Node], every: list[Node]) -> tuple[Node, Node | None]:
    """A peak by itself; and its area, if that follows from its factors."""
    lowering, root = prediction.lowering, prediction.model.root
    if prediction.kind == "density":
        terms = [term for term in lowering.terms if not set(own).isdisjoint(walk([term.source]))]
        scale = ONE if prediction.extended else prediction.total()
        peak, area = (
            sum_of(lowering.term(term, lowering.everywhere(how)) for term in terms) / scale
            for how in ("point", "range")
        )
        return peak, area
    others = {node: ZERO for node in every if node not in own}
    with_it, as_one, without = (
        part_of_curve(prediction, root, others | put) for put in ({}, dict.fromkeys(own, ONE), dict.fromkeys(own, ZERO))
    )
    first = len(prediction.model.names)  # of the parameters that stand for its shapes
    marked = substitute(root, others | {node: parameter(first + k) for k, node in enumerate(own)})
    is_plain = all(node.op is Op.DENSITY or node.args[0] is variable(0) for node in own)
    return with_it - without, as_one - without if is_plain and is_affine(marked, (1 << len(own)) - 1 << first) else None


def _zoomed(heights: Callable[[Array], Array], grid: Array, pick: Callable[[Array], int]) -> float:
    for _ in range(_ZOOMS):
        k = pick(heights(grid))
        place, grid = grid[k], np.linspace(grid[max(k - 1, 0)], grid[min(k + 1, len(grid) - 1)], 129)
    return float(place)


def _sizes(jet: Jet, heights: Callable[[Array], Array], grid: Array) -> tuple[Array, Array, Array]:
    """Each followed by its gradient, which follows from what stays true there: no slope, or half the height."""
    top = _zoomed(heights, grid, lambda y: int(np.argmax(np.nan_to_num(abs(y)))))
    height, halves = jet(np.array([top]))[:, 0], []
    for outwards in (grid[grid < top][::-1], grid[grid > top]):
        outwards = np.append(top, outwards)
        is_reached = (heights(outwards) / height[0] < 0.5).any()
        halves.append(
            _zoomed(heights, outwards, lambda y: int(np.argmax(y / height[0] < 0.5))) if is_reached else np.nan
        )
    step = _STEP * np.nanmin([*abs(np.array(halves) - top), np.ptp(grid)])
    before, here, after = (jet(np.array([top, *halves]) + side * step) for side in (-1, 0, 1))
    slopes, bend = (after - before) / (2 * step), (after - 2 * here + before)[0, 0] / step**2
    moves = (height[1:, None] / 2 - here[1:, 1:]) / slopes[0, 1:]
    return np.append(top, -slopes[1:, 0] / bend), height, np.append(halves[1] - halves[0], moves[:, 1] - moves[:, 0])


def _area(jet: Jet, top: float, width: float, span: tuple[float, float]) -> Array:
    """Within the data."""
    nodes, weights = unit_rule(64, 8)
    low, high = np.arctan((np.array(span) - top) / width)
    angles = low + (high - low) * np.asarray(nodes)
    return np.asarray(jet(top + width * np.tan(angles)) @ (weights * (high - low) * width / np.cos(angles) ** 2))


@np.errstate(all="ignore")
def peak_sizes(curve: Curve, whole: Estimate) -> list[list[tuple[float, float]]]:
    """In order of position. A peak that has no height has only a position and an area."""
    prediction, estimate = curve.prediction, whole.of(curve.places)
    groups, theta = _groups(prediction.model.root), estimate.values
    if not groups or len(prediction.intervals) > 1 or prediction.kind == "cdf":
        raise InputError(
            "peaks() needs a model in one variable whose peaks are shapes, such as a*normal(mu, sigma) or those of"
            " kf.peaks. For one that is written out, use derive."
        )
    prediction = replace(prediction, model=replace(prediction.model, grid=None))
    span, rows = (prediction.intervals[0][0][0], prediction.intervals[0][-1][1]), []
    steps = [node for node in walk([prediction.model.root]) if is_named(node, STEP)]
    for own in groups:
        graph, area_graph = _graphs(prediction, own, [*steps, *(node for group in groups for node in group)])

        def jet(x: Array, node: Node = graph) -> Array:
            return prediction.with_gradient(node, theta, {"x0": x})

        def heights(x: Array, node: Node = graph) -> Array:
            return np.asarray(prediction.evaluate([node], theta, {"x0": x})[0])

        places, widths = ([at_columns(node, 1) for node in nodes] for nodes in _places_and_widths(own[0]))
        place, *sizes = prediction.evaluate([sum_of(places), *widths], theta, {"x0": np.zeros(1)})[:, 0]
        is_direct = area_graph is not None and np.isfinite(place) and max(sizes) > 0
        ends = span if np.isfinite(span).all() else prediction.anchors[0][[0, -1]]
        grid = place + max(sizes) * _AROUND if is_direct else np.linspace(ends[0], ends[1], 20_001)
        position, height, width = _sizes(jet, heights, grid)
        named = jet(np.zeros(1), sum_of(places))[:, 0]
        scales = np.append(1, np.nan_to_num(estimate.errors, posinf=0))
        if not height[0] or (abs(position - named) * scales < _SYMMETRIC * width[0]).all():
            position = named
        factors = (
            None
            if area_graph is None
            else jet(position[0] + np.nan_to_num(width[0]) * np.array([0, -1, 1]), area_graph)
        )
        if factors is not None and np.allclose(
            factors[0], factors[0, 0], 1e-7, 1e-9 * abs(height[0] * np.nan_to_num(width[0]))
        ):
            area = factors[:, 0]
        else:
            area = _area(jet, position[0], width[0], span)
        rows.append([(float(one[0]), float(estimate.error_of(one[1:]))) for one in (position, height, width, area)])
    return sorted(rows)
