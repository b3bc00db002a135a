"""Convolutions as graphs: closed forms where they exist, and otherwise a quadrature that follows both factors."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from keenfit.engine.ir.graph import (
    ONE,
    ZERO,
    Node,
    const,
    equal,
    frozen,
    largest,
    substitute,
    sum_of,
    table,
    total,
    walk,
    where,
)
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import depending_on, keeps_affine
from keenfit.engine.math.functions import STEPS, exp, log, minimum, sqrt
from keenfit.errors import InputError
from keenfit.models.normalisation.quadrature import straight_parts, unit_rule
from keenfit.models.shape import FACTORIES, Feature, Shape, Span
from keenfit.models.shapes import oscillating
from keenfit.models.shapes.integrals import gauss_legendre

NODES = 32  # on each side of each feature, before any refinement
_PROBES = 12  # that find where the integrand has died away
_NEGLIGIBLE = 1e-15  # of the largest value: lost in its rounding
_MOST_FEATURES = 16  # sorting them takes a graph that grows with the square
_NARROWEST = 1e-4  # of the range: the width that a feature of a formula is taken to have
_FARTHEST = 1e6  # in units of the features' widths and distances


class Factor(NamedTuple):
    """A density with its arguments filled in. ``mass(a, b)`` is its closed integral, if it has one.

    ``shape`` and ``args`` are kept for the closed convolutions. ``depth`` counts the quadratures inside it. One that
    is ``opaque`` has no derivative by its variable.
    """

    at: Callable[[Node], Node]
    mass: Callable[[Node | None, Node | None], Node] | None
    features: tuple[Feature, ...]
    shape: Shape | None = None
    args: tuple[Node, ...] = ()
    depth: int = 0
    opaque: bool = False


def factor_of(shape: Shape, span: Span, args: Sequence[Node]) -> Factor:
    """The shape with an area of 1 on the whole line, unless it needs a range."""
    closed = shape.mass
    area = ONE if shape.unit_area or closed is None else closed(None, None, span, *args)
    # A tail too heavy for the whole line still has a form, which is all that a likelihood on a range needs.
    area = area if area is ONE else where(area < math.inf, area, 1)
    return Factor(
        lambda x: shape.density(x, span, *args) / area,
        (lambda a, b: closed(a, b, span, *args) / area) if closed else None,
        tuple(shape.features_of(*args)),
        shape,
        tuple(args),
    )


def factor_of_formula(form: Node, x: Node, size: Node, peaks: Sequence[Feature]) -> Factor:
    """A formula in x, on a range of about this size. It shows where some of its features are, but not how narrow.

    ``peaks`` are those that were found in its values.
    """
    places = [ZERO]
    for line in straight_parts([form], x)[0]:
        at_zero, further = (substitute(line, {x: point}) for point in (ZERO, size))
        places.append(where(equal(at_zero, further), 0, size * at_zero / (at_zero - further)))
    places = list(dict.fromkeys(places[1:] or places))
    if len(places) > _MOST_FEATURES:
        raise InputError(f"A density in convolve has more than {_MOST_FEATURES} peaks or edges. Write it as a sum.")
    return Factor(
        lambda t: substitute(form, {x: t}),
        None,
        (*(Feature(place, _NARROWEST * size) for place in places), *peaks),
        depth=len({node.payload for node in walk([form]) if node.op is Op.SUM}),
        opaque=any(node.op is Op.OPAQUE for node in walk([form])),
    )


def refuse_hidden_edges(form: Node, x: Node) -> None:
    """More nodes do little for a step between them, so the quadrature must know where each lies."""
    moving = depending_on(form, [x])
    for edge in (node for node in moving if node.op in STEPS - {Op.EQ, Op.LOOKUP}):
        parts = [part for arg in edge.args for part in depending_on(arg, [x])]
        curved = [part for part in parts if part.args and not keeps_affine(part, (arg in moving for arg in part.args))]
        if (
            edge.op not in (Op.LT, Op.LE)
            or len(curved) > 1
            or any(part.op not in (Op.ABS, Op.SQUARE) for part in curved)
        ):
            raise InputError(
                "convolve cannot find the edges of this density. Write each as a condition on x itself, such as x < a"
                " or abs(x - m) < w. That holds inside maximum too: maximum(x^2 - a, 0)/x^2, not maximum(1 - a/x^2, 0)."
            )


def with_unit_area(profile: Factor, nodes: int) -> Factor:
    area = _line_integral(profile.at, profile.features, profile.depth + 1, 2 * nodes, profile.opaque)
    return profile._replace(at=lambda x: profile.at(x) / area)


def mix(parts: Sequence[tuple[Node, Factor]]) -> Factor:
    """The weighted mean."""
    if len(parts) == 1:
        return parts[0][1]
    whole = sum_of(weight for weight, _ in parts)

    def mass(a: Node | None, b: Node | None) -> Node:
        return sum_of(weight / whole * part.mass(a, b) for weight, part in parts if part.mass)

    return Factor(
        lambda x: sum_of(weight / whole * part.at(x) for weight, part in parts),
        mass if all(part.mass for _, part in parts) else None,
        tuple(feature for _, part in parts for feature in part.features),
        depth=max(part.depth for _, part in parts),
        opaque=any(part.opaque for _, part in parts),
    )


def convolve_factors(truth: Factor, resolution: Factor, nodes: int) -> Factor:
    if truth.shape and truth.shape.name in ("uniform", "exponential"):
        return truth  # they go on beyond the range, and a shift only rescales them
    if closed := _closed_form(truth, resolution) or _closed_form(resolution, truth):
        return closed
    depth, opaque = max(truth.depth, resolution.depth) + 1, truth.opaque or resolution.opaque
    features = tuple(
        Feature(frozen(a.place + b.place), a.width + b.width) for a in truth.features for b in resolution.features
    )
    for steps, other in ((truth, resolution), (resolution, truth)):
        if steps.shape and steps.shape.steps:
            return Factor(partial(_over_bins, *steps.shape.steps, other, depth, nodes), None, features, depth=depth)

    def at(x: Node) -> Node:
        moved = [Feature(x - feature.place, feature.width) for feature in resolution.features]
        count = nodes if truth.shape and resolution.shape else 3 * nodes // 2
        return _line_integral(
            lambda t: truth.at(t) * resolution.at(x - t), [*truth.features, *moved], depth, count, opaque
        )

    return Factor(at, None, features, depth=depth, opaque=opaque)


def _closed_form(first: Factor, second: Factor) -> Factor | None:
    if first.shape is None or second.shape is None:
        return None
    match first.shape.name, first.args, second.shape.name, second.args:
        case ("normal" | "voigt" | "exponnorm" as name, (mu, sigma, *rest), "normal", (offset, blur)):
            args = [mu + offset, _in_quadrature(sigma, blur), *rest]
        case ("cauchy" | "voigt" as name, (mu, *rest, gamma), "cauchy", (offset, blur)):
            args = [mu + offset, *rest, gamma + blur]
        case ("voigt" as name, (mu, sigma, gamma), "voigt", (offset, blur, half_width)):
            args = [mu + offset, _in_quadrature(sigma, blur), gamma + half_width]
        case ("cauchy", (mu, gamma), "normal", (offset, blur)):
            name, args = "voigt", [mu + offset, blur, gamma]
        case ("decay", (tau,), "normal", (offset, blur)):
            name, args = "exponnorm", [offset, blur, tau]
        case (oscillating.NAME, own, "normal", (offset, blur)):
            at, mass = (partial(f, own, offset, blur) for f in (oscillating.smeared_density, oscillating.smeared_mass))
            return Factor(at, mass, (Feature(frozen(offset), blur), Feature(frozen(offset), own[0])))
        case _:
            return None
    return factor_of(FACTORIES[name](), Span(None, None), args)


def _in_quadrature(a: Node, b: Node) -> Node:
    return sqrt(a * a + b * b)


def _over_bins(
    edges: Sequence[float], heights: Sequence[float], other: Factor, depth: int, nodes: int, x: Node
) -> Node:
    """A histogram convolved: each bin adds its height times the other factor's mass across it."""
    axis = f"{len(heights)} bins {depth}"
    a, b = x - table(edges[1:], axis), x - table(edges[:-1], axis)
    if other.mass:
        return total(table(heights, axis) * other.mass(a, b), axis)
    if not other.features:
        return total(table(heights, axis) * gauss_legendre(other.at, a, b, nodes, f" {depth}"), axis)
    masses = _line_integral(other.at, other.features, depth, nodes, other.opaque, (a, b))
    return total(table(heights, axis) * masses, axis)


def _line_integral(
    function: Callable[[Node], Node],
    features: Sequence[Feature],
    depth: int,
    count: int,
    opaque: bool,
    ends: tuple[Node, Node] | None = None,
) -> Node:
    """The integral over the whole line, or between ``ends``.

    The line is cut at the features and halfway between them. Each stretch starts at a feature, with nodes that lie
    as the hyperbolic sine does: evenly across the feature's width, and ever more thinly beyond.
    """
    features = list(dict.fromkeys(features))
    places = _sort(list(dict.fromkeys(frozen(place) if opaque else place for place, _ in features)))
    gaps = [(high - low) / 2 for low, high in itertools.pairwise(places)]
    if ends is None:
        far = frozen(_FARTHEST * (places[-1] - places[0] + sum_of(width for _, width in features)))
        lengths = [far, *(gap for gap in gaps for _ in range(2)), far]
    else:
        places = [where(place < ends[0], ends[0], minimum(place, ends[1])) for place in places]
        gaps = [(high - low) / 2 for low, high in itertools.pairwise(places)]
        lengths = [places[0] - ends[0], *(gap for gap in gaps for _ in range(2)), ends[1] - places[-1]]
    stretches, nodes, probes = (f"{name} {depth}" for name in (f"{len(lengths)} stretches", f"{count} nodes", "probes"))
    origin = _stack([place for place in places for _ in range(2)], stretches)
    length, direction = _stack(lengths, stretches), table([-1, 1] * len(places), stretches)
    scale = const(math.inf)
    for place, width in features:
        scale = minimum(frozen(width + abs(origin - place)), scale)
    ratio = length / scale
    extent = log(ratio + sqrt(ratio * ratio + 1))

    def integrand(u: Node) -> Node:
        rise = exp(u)
        value = function(origin + (direction * scale / 2) * (rise - 1 / rise))
        # Where a formula has no value (the root of a negative number), the density has ended.
        return where(abs(value) < math.inf, value, 0) * (rise + 1 / rise)

    steps = table([(k + 0.5) / _PROBES for k in range(_PROBES)], probes)
    sizes = abs(integrand(frozen(extent) * steps))
    alive = largest(where(sizes > _NEGLIGIBLE * largest(sizes, probes), steps, 0), probes)
    extent = extent * minimum(alive + 1 / _PROBES, 1)
    places_in_rule, weights = (table(values, nodes) for values in unit_rule(1, count))
    return total(scale * extent / 2 * total(weights * integrand(extent * places_in_rule), nodes), stretches)


def _sort(values: list[Node]) -> list[Node]:
    ordered: list[Node] = []
    for value in values:
        for k, other in enumerate(ordered):
            ordered[k], value = where(value < other, value, other), where(value < other, other, value)
        ordered.append(value)
    return ordered


def _stack(values: Sequence[Node], axis: str) -> Node:
    """These values, along an axis."""
    index, listed = table(range(len(values)), axis), ZERO
    for k, value in enumerate(values):
        listed = where(equal(index, k), value, listed)
    return listed
