"""This module convolves densities: in closed form where there is one, and otherwise by a quadrature."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

from keenfit.engine.ir.graph import ONE, ZERO, Node, equal, frozen, substitute, sum_of, table, total, walk, where
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import depending_on, keeps_affine
from keenfit.engine.math.functions import STEPS, sqrt
from keenfit.errors import InputError
from keenfit.models.convolution.line_integral import line_integral
from keenfit.models.normalisation.landmarks import straight_parts
from keenfit.models.shape import FACTORIES, WHOLE_LINE, End, Landmark, Shape, Span, Steps
from keenfit.models.shapes import oscillating
from keenfit.models.shapes.integrals import gauss_legendre

NODES = 32  # on each side of each landmark, before any refinement
_MORE_FOR_A_FORMULA = 1.5  # times the nodes, since the widths of its landmarks are only guessed
_MOST_LANDMARKS = 16  # sorting them takes a graph that grows with the square
_NARROWEST = 1e-4  # of the range: the width that a landmark of a formula is taken to have


class Profile(NamedTuple):
    """A profile is a density with its arguments filled in: a convolution, or an argument of one."""

    at: Callable[[Node], Node]
    mass: Callable[[End, End], Node] | None  # its integral, if that is closed
    landmarks: tuple[Landmark, ...]
    shape: Shape | None = None  # this and its arguments are kept for the closed convolutions
    args: tuple[Node, ...] = ()
    depth: int = 0  # how many quadratures lie inside each other in it
    opaque: bool = False  # it calls a function, so it has no derivative by its variable


def profile_of_shape(shape: Shape, span: Span, args: Sequence[Node]) -> Profile:
    """Return the profile of a shape, with an area of 1 on the whole line unless the shape needs a range."""
    closed = shape.mass
    area = ONE
    if closed and not shape.unit_area:
        whole = closed(None, None, span, *args)
        # A tail too heavy for the whole line still has a form, which is all that a likelihood on a range needs.
        area = where(whole < math.inf, whole, 1)
    return Profile(
        lambda x: shape.density(x, span, *args) / area,
        (lambda a, b: closed(a, b, span, *args) / area) if closed else None,
        tuple(shape.landmarks_at(*args)),
        shape,
        tuple(args),
    )


def profile_of_formula(form: Node, x: Node, size: Node, peaks: Sequence[Landmark]) -> Profile:
    """Return the profile of a formula in x, on a range of about this size.

    A formula shows where some of its landmarks are, but not how narrow. ``peaks`` are those found in its values.
    """
    places = []
    for line in straight_parts([form], x).lines:
        at_zero = substitute(line, {x: ZERO})
        further = substitute(line, {x: size})
        places.append(where(equal(at_zero, further), 0, size * at_zero / (at_zero - further)))
    places = list(dict.fromkeys(places or [ZERO]))
    if len(places) > _MOST_LANDMARKS:
        raise InputError(f"A density in convolve has more than {_MOST_LANDMARKS} peaks or edges. Write it as a sum.")
    nodes = walk([form])
    return Profile(
        lambda t: substitute(form, {x: t}),
        None,
        (*(Landmark(place, _NARROWEST * size) for place in places), *peaks),
        depth=len({node.payload for node in nodes if node.op is Op.SUM}),
        opaque=any(node.op is Op.OPAQUE for node in nodes),
    )


def refuse_hidden_edges(form: Node, x: Node) -> None:
    """Refuse a step whose place the quadrature cannot know, since more nodes do little for a step between them."""
    moving = depending_on(form, [x])
    for node in moving:
        if node.op in STEPS - {Op.EQ, Op.LOOKUP} and not _is_plain_condition(node, x, moving):
            raise InputError(
                "convolve cannot find the edges of this density. Write each as a condition on x itself, such as x < a"
                " or abs(x - m) < w. That holds inside maximum too: maximum(x^2 - a, 0)/x^2, not maximum(1 - a/x^2, 0)."
            )


def _is_plain_condition(node: Node, x: Node, moving: set[Node]) -> bool:
    """Return whether the node compares things that are linear in x, but for one absolute value or square."""
    parts = [part for arg in node.args for part in depending_on(arg, [x])]
    curved = [part for part in parts if part.args and not keeps_affine(part, (arg in moving for arg in part.args))]
    return node.op in (Op.LT, Op.LE) and len(curved) <= 1 and all(part.op in (Op.ABS, Op.SQUARE) for part in curved)


def with_unit_area(profile: Profile, nodes: int) -> Profile:
    area = line_integral(profile.at, profile.landmarks, profile.depth + 1, 2 * nodes, profile.opaque)
    return profile._replace(at=lambda x: profile.at(x) / area)


def mix(parts: Sequence[tuple[Node, Profile]]) -> Profile:
    """Return the weighted mean of profiles, each of which comes after its weight."""
    weights, profiles = zip(*parts, strict=True)
    if len(profiles) == 1:
        return profiles[0]  # type: ignore[no-any-return]
    whole = sum_of(weights)

    def at(x: Node) -> Node:
        return sum_of(weight / whole * profile.at(x) for weight, profile in parts)

    def mass(a: End, b: End) -> Node:
        return sum_of(weight / whole * profile.mass(a, b) for weight, profile in parts if profile.mass)

    return Profile(
        at,
        mass if all(profile.mass for profile in profiles) else None,
        tuple(landmark for profile in profiles for landmark in profile.landmarks),
        depth=max(profile.depth for profile in profiles),
        opaque=any(profile.opaque for profile in profiles),
    )


def convolve_profiles(truth: Profile, resolution: Profile, nodes: int) -> Profile:
    """Return the convolution of two profiles. A quadrature has so many nodes on each side of each landmark."""
    if truth.shape and truth.shape.name in ("uniform", "exponential"):
        return truth  # they go on beyond the range, and a shift only rescales them
    closed = _closed_form(truth, resolution) or _closed_form(resolution, truth)
    if closed:
        return closed
    depth = max(truth.depth, resolution.depth) + 1
    landmarks = tuple(
        Landmark(frozen(a.place + b.place), a.width + b.width) for a in truth.landmarks for b in resolution.landmarks
    )
    for one, other in ((truth, resolution), (resolution, truth)):
        if one.shape and one.shape.steps:
            return Profile(partial(_over_bins, one.shape.steps, other, depth, nodes), None, landmarks, depth=depth)
    opaque = truth.opaque or resolution.opaque
    count = nodes if truth.shape and resolution.shape else int(_MORE_FOR_A_FORMULA * nodes)

    def at(x: Node) -> Node:
        moved = [Landmark(x - place, width) for place, width in resolution.landmarks]
        both = [*truth.landmarks, *moved]
        return line_integral(lambda t: truth.at(t) * resolution.at(x - t), both, depth, count, opaque)

    return Profile(at, None, landmarks, depth=depth, opaque=opaque)


def _closed_form(first: Profile, second: Profile) -> Profile | None:
    """Return the convolution of two shapes, if it is known for them in this order."""
    if first.shape is None or second.shape is None:
        return None
    match first.shape.name, first.args, second.shape.name, second.args:
        case ("normal" | "voigt" | "exponnorm" as name, (mu, sigma, *rest), "normal", (offset, blur)):
            return _named_profile(name, mu + offset, _in_quadrature(sigma, blur), *rest)
        case ("cauchy" | "voigt" as name, (mu, *rest, gamma), "cauchy", (offset, half_width)):
            return _named_profile(name, mu + offset, *rest, gamma + half_width)
        case ("voigt", (mu, sigma, gamma), "voigt", (offset, blur, half_width)):
            return _named_profile("voigt", mu + offset, _in_quadrature(sigma, blur), gamma + half_width)
        case ("cauchy", (mu, gamma), "normal", (offset, blur)):
            return _named_profile("voigt", mu + offset, blur, gamma)
        case ("decay", (tau,), "normal", (offset, blur)):
            return _named_profile("exponnorm", offset, blur, tau)
        case (oscillating.NAME, (tau, *_), "normal", (offset, blur)):
            return Profile(
                partial(oscillating.smeared_density, first.args, offset, blur),
                partial(oscillating.smeared_mass, first.args, offset, blur),
                (Landmark(frozen(offset), blur), Landmark(frozen(offset), tau)),
            )
    return None


def _named_profile(name: str, *args: Node) -> Profile:
    return profile_of_shape(FACTORIES[name](), WHOLE_LINE, args)


def _in_quadrature(a: Node, b: Node) -> Node:
    return sqrt(a * a + b * b)


def _over_bins(steps: Steps, other: Profile, depth: int, nodes: int, x: Node) -> Node:
    """Return a histogram's convolution at x: each bin adds its height times the other profile's mass across it."""
    axis = f"{steps.size} bins {depth}"
    number = table(range(steps.size), axis)
    a = x - steps.high(number)
    b = x - steps.low(number)
    if other.mass:
        masses = other.mass(a, b)
    elif other.landmarks:
        masses = line_integral(other.at, other.landmarks, depth, nodes, other.opaque, (a, b))
    else:
        masses = gauss_legendre(other.at, a, b, nodes, f" {depth}")
    return total(steps.height(number) * masses, axis)
