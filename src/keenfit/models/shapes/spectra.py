"""Whole spectra: any number of peaks of one shape, and the baselines under them."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np

from keenfit.engine.ir.graph import (
    ZERO,
    Node,
    factors_of,
    frozen,
    make,
    substitute,
    sum_of,
    symbol,
    terms_of,
    walk,
    where,
)
from keenfit.engine.ir.operation import Op
from keenfit.engine.math.functions import call, horner
from keenfit.engine.trace.tracing import Expression
from keenfit.errors import InputError, suggest
from keenfit.models.shape import (
    CONSTRUCTORS,
    FACTORIES,
    SPELLINGS,
    Role,
    Shape,
    ShapeName,
    Span,
    constructor,
    shape_node,
    shape_of,
    spell_shape,
)
from keenfit.models.shapes.basic import finite_span
from keenfit.models.shapes.integrals import gauss_legendre

PEAK, BASELINE, STEP, _SHIRLEY = "peak", "baseline_part", "step_under", "shirley"
MOST_PEAKS, _MOST_COEFFICIENTS, _HIGHEST_DEGREE = 100, 60, 15
_OTHER_NAMES = {"gaussian": "normal", "gauss": "normal", "lorentzian": "cauchy", "lorentz": "cauchy"}
_DEGREES = {"constant": 0, "linear": 1, "quadratic": 2, "cubic": 3}
_NODES_OF_A_STEP = 12


def _whole_number(name: str, value: Any, least: int, most: int) -> int:
    value = value.node.payload if isinstance(value, Expression) and value.node.op is Op.CONST else value
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float | np.integer)
        or value not in range(least, most + 1)
    ):
        raise InputError(f"{name} must be a whole number from {least} to {most}, not {value!r}.")
    return int(value)


def _plain_shape(name: str) -> Shape | None:
    """If it is a peak, and has no settings."""
    try:
        shape = FACTORIES[name]() if name in CONSTRUCTORS else None
    except (KeyError, TypeError):
        return None
    return shape if shape and {"position", "width"} <= {role.kind for role in shape.roles} else None


@constructor
def peaks(
    n: int,
    shape: Any = "normal",
    *,
    shared: bool | str | Sequence[str] = (),
    sign: Any = 0,
    prefix: str = "",
    of: Any = None,
) -> Expression:
    """``n`` peaks of one sign, numbered from 1 in order of position: ``area1``, ``position1``, and so on.

    Parameters
    ----------
    shape
        The name of a shape with a position and a width, such as ``"normal"``, ``"cauchy"``, ``"voigt"``,
        ``"pseudo_voigt"`` or ``"doniach_sunjic"``. Its other arguments keep their names, as in ``sigma1``.
    shared
        The arguments that all the peaks have in common, such as ``"sigma"``; or True for all but the position.
    sign
        1 for peaks, −1 for dips. By default the data says which.
    prefix
        It goes before each name, to tell two groups of peaks apart.

    Examples
    --------
    >>> spectrum = peaks(3, "voigt", shared="sigma") + baseline("linear")
    """
    count, name = _whole_number("The number of peaks", n, 1, MOST_PEAKS), str(getattr(shape, "__name__", shape)).lower()
    name = _OTHER_NAMES.get(name, name.replace("-", "_"))
    if (own := _plain_shape(name)) is None:
        raise InputError(f"{name!r} is no shape of a peak. {suggest(name, [*filter(_plain_shape, CONSTRUCTORS)])}")
    others = [role.name for role in own.roles if role.kind != "position"]
    common = (
        others if shared is True or shared == "all" else [shared] if isinstance(shared, str) else list(shared or ())
    )
    if odd := [one for one in common if one not in others]:
        raise InputError(f"{name} has no {odd[0]!r} to share. It has: {', '.join(others)}.")
    if not f"{prefix}area".isidentifier():
        raise InputError(f"prefix must be able to begin a name; {prefix!r} is not.")

    def one(k: int) -> Expression:
        names = ["position" if role.kind == "position" else role.name for role in own.roles]
        arguments = [prefix + own + str(k) * (own not in common) for own in names]
        peak = shape_node(PEAK, arguments, of, (name, _whole_number("sign", sign, -1, 1)))
        return Expression(symbol(f"{prefix}area{k}") * peak.node)

    return reduce(operator.add, map(one, range(1, count + 1)))


FACTORIES[PEAK] = lambda name, sign: FACTORIES[name]()


@constructor
def baseline(kind: Any = "linear", size: Any = None, *, prefix: str = "", of: Any = None) -> Expression:
    """A background across the data, with the parameters ``baseline0``, ``baseline1``, ... from its low end up.

    The first and the last are its heights at the two ends, and the others pull it towards their heights in between. In
    a density each is a yield instead.

    Parameters
    ----------
    kind
        ``"constant"``, ``"linear"``, ``"quadratic"``, ``"cubic"``; ``"polynomial"`` with a degree; ``"spline"``, which
        is cubic with even knots; or ``"shirley"``: ``baseline0``, plus ``shirley`` times the area of the model's
        peaks up to x.
    size
        The degree of a polynomial, or the number of a spline's parameters, which is 6 by default.
    prefix
        It goes before each name, to give each cost of a sum a baseline of its own.
    """
    kind, size = kind if type(kind) is tuple and size is None else (kind, size)
    kind, size = ("polynomial", kind) if not isinstance(kind, str) and size is None else (str(kind).lower(), size)
    if kind not in (kinds := (*_DEGREES, "polynomial", "spline", _SHIRLEY)):
        raise InputError(f"There is no baseline {kind!r}. {suggest(kind, kinds)}")
    if kind == "spline":
        degree, count = 3, _whole_number("The size of a spline", 6 if size is None else size, 4, _MOST_COEFFICIENTS)
    elif kind == "polynomial":
        count = 1 + (degree := _whole_number("The degree of a polynomial", size, 0, _HIGHEST_DEGREE))
    elif size is not None:
        raise InputError(f"A {kind} baseline takes no size.")
    else:
        count = 1 + (degree := _DEGREES.get(kind, 0))
    whole = sum_of(symbol(f"{prefix}baseline{k}") * baseline_part(k, count, degree, of=of).node for k in range(count))
    return Expression(whole + shape_node(_SHIRLEY, [prefix + _SHIRLEY], of).node if kind == _SHIRLEY else whole)


@constructor
def baseline_part(k: Any, count: Any, degree: Any, *, of: Any = None) -> Expression:
    """One of the B-splines that a baseline is made of. With no inner knots they are Bernstein's polynomials."""
    degree = _whole_number("The degree", degree, 0, _HIGHEST_DEGREE)
    count = _whole_number("The size", count, degree + 1, _MOST_COEFFICIENTS)
    return shape_node(BASELINE, (), of, (_whole_number("The part", k, 0, count - 1), count, degree))


def _part(k: int, count: int, degree: int) -> Shape:
    def evaluated(x: Node, span: Span, integrated: bool) -> Node:
        low, high = finite_span(span, "A baseline")
        pieces = count - degree
        u = (x - low) * (pieces / (high - low))
        if pieces == 1 and not integrated:
            return math.comb(degree, k) * u**k * (1 - u) ** (degree - k)
        from scipy.interpolate import PPoly

        knots = np.clip(np.arange(-degree, count + 1.0), 0, pieces)
        table = PPoly.from_spline((knots, np.eye(len(knots))[k], degree))
        table = table.antiderivative() if integrated else table
        first, last = max(k - degree - 1, 0), min(k + 1, pieces - 1)
        value = horner(table.c[:, degree + last].tolist(), u - last)
        for j in reversed(range(first, last)):
            value = where(u < j + 1, horner(table.c[:, degree + j].tolist(), u - j), value)
        return value * ((high - low) / pieces) if integrated else value

    def mass(a: Node | None, b: Node | None, span: Span) -> Node:
        low, high = finite_span(Span(a, b), "A baseline")
        return evaluated(high, span, True) - evaluated(low, span, True)

    return Shape(BASELINE, (), lambda x, span: evaluated(x, span, False), mass)


FACTORIES[BASELINE] = _part
SPELLINGS[BASELINE] = lambda node, texts: spell_shape(node, [*map(str, node.payload.settings)], texts[0])


def _misplaced(*arguments: Any) -> Node:
    raise InputError("Shirley's baseline is added to peaks made of shapes, in a formula or an expression.")


FACTORIES[_SHIRLEY] = lambda: Shape(_SHIRLEY, (Role(_SHIRLEY),), _misplaced)


@constructor
def step_under(peak: Any) -> Expression:
    """The area of a peak from the low end of the range up to x."""
    if not (isinstance(peak, Expression) and is_peak(peak.node)):
        raise InputError("step_under takes one shape with a position and a width.")
    return Expression(make(Op.SHAPE, peak.node.args, ShapeName(STEP, (peak.node.payload,))))


def _step(inner: ShapeName) -> Shape:
    peak = FACTORIES[inner.name](*inner.settings)

    def area(a: Node, b: Node, span: Span, *args: Node) -> Node:
        if peak.mass:
            return peak.mass(a, b, span, *args)
        place, width = map(frozen, peak.features_of(*args)[0])

        def along(angle: Node) -> Node:
            slope = call(Op.TAN, angle)
            return peak.density(place + width * slope, span, *args) * width * (1 + slope * slope)

        low, high = (
            gauss_legendre(along, ZERO, call(Op.ARCTAN, (end - place) / width), _NODES_OF_A_STEP) for end in (a, b)
        )
        return high - low

    def density(x: Node, span: Span, *args: Node) -> Node:
        low, high = finite_span(span, "Shirley's baseline")
        whole = (
            peak.mass(None, None, Span(None, None), *args)
            if peak.mass and not (peak.unit_area or peak.needs_range)
            else 1
        )
        return area(low, x, span, *args) / (area(low, high, span, *args) if peak.needs_range else whole)

    return replace(peak, name=STEP, density=density, mass=None, needs_range=False, unit_area=True)


def _spell_step(node: Node, texts: list[str]) -> str:
    return f"{STEP}({spell_shape(make(Op.SHAPE, node.args, node.payload.settings[0]), texts[1:], texts[0])})"


FACTORIES[STEP], SPELLINGS[STEP] = _step, _spell_step


def is_named(node: Node, *names: str) -> bool:
    return node.op is Op.SHAPE and node.payload.name in names


def is_peak(node: Node) -> bool:
    kinds = {role.kind for role in shape_of(node).roles} if node.op is Op.SHAPE and not is_named(node, STEP) else set()
    return {"position", "width"} <= kinds


def with_steps(root: Node) -> Node:
    """Shirley's baseline in its true form: each peak stands on a step that grows with its area."""
    if not (marks := [term for _, term in terms_of(root) if is_named(term, _SHIRLEY)]):
        return root
    found = [node for node in walk([root], keep=lambda node: node.op is not Op.DENSITY) if is_peak(node)]
    if not found or len(marks) > 1:
        raise InputError("Shirley's baseline is added once, to peaks that are plain shapes, such as those of peaks().")
    stepped = {node: node + marks[0].args[1] * step_under(Expression(node)).node for node in found}
    return sum_of(sign * substitute(term, stepped) for sign, term in terms_of(root) if term is not marks[0])


def baseline_parameters(root: Node) -> dict[int, ShapeName]:
    """Those whose meaning depends on the span of the data."""
    products = ([one for _, one in factors_of(term)] for _, term in terms_of(root))
    parts = ((own, one) for own in products for one in own if is_named(one, BASELINE) and one.payload.settings[1] > 1)
    return {node.payload: one.payload for own, one in parts for node in own if node.op is Op.PARAMETER}


def numbered_peaks(root: Node) -> list[tuple[Node, Node]]:
    """The area and the shape of each peak that ``peaks`` has made."""
    products = [[one for _, one in factors_of(node)] for node in walk([root]) if node.op is Op.MUL]
    return [
        (area, shape)
        for area, whole in (pair for pair in products if len(pair) == 2 for pair in (pair, pair[::-1]))
        for _, shape in terms_of(whole)
        if area.op is Op.PARAMETER and is_named(shape, PEAK)
    ]
