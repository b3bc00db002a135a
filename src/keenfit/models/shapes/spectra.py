"""These shapes describe whole spectra: any number of peaks of one shape, and the baselines under them."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from dataclasses import dataclass, replace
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
    End,
    Role,
    Shape,
    ShapeName,
    Span,
    constructor,
    shape_node,
    shape_of,
    spell_shape,
)
from keenfit.models.shapes.integrals import finite_span, gauss_legendre
from keenfit.models.shapes.polynomials import bernstein_polynomial

PEAK = "peak"  # a shape that `peaks` has made; its settings are the name of its own shape, and its sign
BASELINE = "baseline_part"
STEP = "step_under"
_SHIRLEY = "shirley"  # this marks Shirley's baseline until the whole model is known, and then becomes steps

MOST_PEAKS = 100  # with five parameters each, they are as many as a model may have
_MOST_COEFFICIENTS = 60  # a spline with more would follow the peaks too
_HIGHEST_DEGREE = 15  # beyond it, a spline serves better than a polynomial
_SPLINE_DEGREE = 3
_SPLINE_SIZE = 6  # by default
_NODES_OF_A_STEP = 12  # on each side of a peak, which is smooth in the arctangent of x

_OTHER_NAMES = {"gaussian": "normal", "gauss": "normal", "lorentzian": "cauchy", "lorentz": "cauchy"}
_DEGREES = {"constant": 0, "linear": 1, "quadratic": 2, "cubic": 3}
_BASELINES = (*_DEGREES, "polynomial", "spline", _SHIRLEY)


def _whole_number(name: str, value: Any, least: int, most: int) -> int:
    """Return a setting as a whole number within these bounds. A formula gives it as an expression."""
    if isinstance(value, Expression) and value.node.op is Op.CONST:
        value = value.node.payload
    is_number = isinstance(value, int | float | np.integer) and not isinstance(value, bool)
    if not is_number or value not in range(least, most + 1):
        raise InputError(f"{name} must be a whole number from {least} to {most}, not {value!r}.")
    return int(value)


def is_named(node: Node, *names: str) -> bool:
    return node.op is Op.SHAPE and node.payload.name in names


def _has_position_and_width(shape: Shape) -> bool:
    return {"position", "width"} <= {role.kind for role in shape.roles}


def is_peak(node: Node) -> bool:
    return node.op is Op.SHAPE and not is_named(node, STEP) and _has_position_and_width(shape_of(node))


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
    count = _whole_number("The number of peaks", n, 1, MOST_PEAKS)
    chosen = _chosen_peak(shape)
    common = _shared_arguments(chosen, shared)
    if not f"{prefix}area".isidentifier():
        raise InputError(f"prefix must be able to begin a name; {prefix!r} is not.")
    settings = (chosen.name, _whole_number("sign", sign, -1, 1))
    names = ["position" if role.kind == "position" else role.name for role in chosen.roles]

    def numbered(k: int) -> Expression:
        arguments = [f"{prefix}{name}" if name in common else f"{prefix}{name}{k}" for name in names]
        peak = shape_node(PEAK, arguments, of, settings)
        return Expression(symbol(f"{prefix}area{k}") * peak.node)

    return reduce(operator.add, map(numbered, range(1, count + 1)))


FACTORIES[PEAK] = lambda name, sign: FACTORIES[name]()


def _plain_peak(name: str) -> Shape | None:
    """Return the public shape of this name, if it is a peak and has no settings."""
    if name not in CONSTRUCTORS:
        return None
    try:
        shape = FACTORIES[name]()
    except (KeyError, TypeError):
        return None
    return shape if _has_position_and_width(shape) else None


def _chosen_peak(choice: Any) -> Shape:
    """Return the shape that a user has chosen for peaks, by its name or by its constructor."""
    name = str(getattr(choice, "__name__", choice)).lower()
    name = _OTHER_NAMES.get(name, name.replace("-", "_"))
    shape = _plain_peak(name)
    if shape is None:
        raise InputError(f"{name!r} is no shape of a peak. {suggest(name, [*filter(_plain_peak, CONSTRUCTORS)])}")
    return shape


def _shared_arguments(shape: Shape, shared: bool | str | Sequence[str]) -> list[str]:
    """Return the names of the arguments that all peaks have in common."""
    sharable = [role.name for role in shape.roles if role.kind != "position"]
    if shared is True or shared == "all":
        return sharable
    names = [shared] if isinstance(shared, str) else list(shared or ())
    for name in names:
        if name not in sharable:
            raise InputError(f"{shape.name} has no {name!r} to share. It has: {', '.join(sharable)}.")
    return names


def numbered_peaks(root: Node) -> list[tuple[Node, Node]]:
    """Return the area and the shape of each peak that ``peaks`` has made."""
    found = []
    for node in walk([root]):
        factors = [factor for _, factor in factors_of(node)] if node.op is Op.MUL else []
        if len(factors) != 2:
            continue
        for area, other in (factors, reversed(factors)):
            if area.op is Op.PARAMETER:
                # With Shirley's baseline, the area multiplies the sum of the peak and its step.
                found += [(area, shape) for _, shape in terms_of(other) if is_named(shape, PEAK)]
    return found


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
    if type(kind) is tuple and size is None:
        kind, size = kind
    if not isinstance(kind, str) and size is None:
        size = kind
        kind = "polynomial"
    kind = str(kind).lower()
    count, degree = _count_and_degree(kind, size)
    whole = sum_of(symbol(f"{prefix}baseline{k}") * baseline_part(k, count, degree, of=of).node for k in range(count))
    if kind == _SHIRLEY:
        whole += shape_node(_SHIRLEY, [prefix + _SHIRLEY], of).node
    return Expression(whole)


def _count_and_degree(kind: str, size: Any) -> tuple[int, int]:
    """Return the number of B-splines in a baseline, and their degree."""
    if kind not in _BASELINES:
        raise InputError(f"There is no baseline {kind!r}. {suggest(kind, _BASELINES)}")
    if kind == "spline":
        size = _SPLINE_SIZE if size is None else size
        return _whole_number("The size of a spline", size, _SPLINE_DEGREE + 1, _MOST_COEFFICIENTS), _SPLINE_DEGREE
    if kind == "polynomial":
        degree = _whole_number("The degree of a polynomial", size, 0, _HIGHEST_DEGREE)
    elif size is None:
        degree = _DEGREES.get(kind, 0)
    else:
        raise InputError(f"A {kind} baseline takes no size.")
    return degree + 1, degree


@constructor
def baseline_part(k: Any, count: Any, degree: Any, *, of: Any = None) -> Expression:
    """One of the B-splines that a baseline is made of. With no inner knots they are Bernstein's polynomials."""
    degree = _whole_number("The degree", degree, 0, _HIGHEST_DEGREE)
    count = _whole_number("The size", count, degree + 1, _MOST_COEFFICIENTS)
    return shape_node(BASELINE, (), of, (_whole_number("The part", k, 0, count - 1), count, degree))


@dataclass(frozen=True)
class _BSpline:
    """This is number ``k`` of ``count`` B-splines, whose knots divide the span into even intervals."""

    k: int
    count: int
    degree: int

    @property
    def _intervals(self) -> int:
        return self.count - self.degree

    def shape(self) -> Shape:
        return Shape(BASELINE, (), self._density, self._mass)

    def _in_intervals(self, x: Node, span: Span) -> Node:
        """Return x in a unit that puts the knots at 0, 1, 2 and so on."""
        low, high = finite_span(span, "A baseline")
        return (x - low) * (self._intervals / (high - low))

    def _density(self, x: Node, span: Span) -> Node:
        u = self._in_intervals(x, span)
        if self._intervals == 1:
            return bernstein_polynomial(u, self.k, self.degree)
        return self._piecewise(self._polynomials(), u)

    def _mass(self, a: End, b: End, span: Span) -> Node:
        a, b = finite_span(Span(a, b), "A baseline")
        low, high = finite_span(span, "A baseline")
        antiderivative = self._polynomials().antiderivative()

        def up_to(x: Node) -> Node:
            return self._piecewise(antiderivative, self._in_intervals(x, span)) * ((high - low) / self._intervals)

        return up_to(b) - up_to(a)

    def _polynomials(self) -> Any:
        from scipy.interpolate import PPoly

        knots = np.clip(np.arange(-self.degree, self.count + 1.0), 0, self._intervals)
        return PPoly.from_spline((knots, np.eye(len(knots))[self.k], self.degree))

    def _piecewise(self, polynomials: Any, u: Node) -> Node:
        """Return the graph of SciPy's polynomials. Beyond the spline's support one interval on each side is enough."""

        def in_interval(j: int) -> Node:
            return horner(polynomials.c[:, self.degree + j].tolist(), u - j)

        first = max(self.k - self.degree - 1, 0)
        last = min(self.k + 1, self._intervals - 1)
        value = in_interval(last)
        for j in reversed(range(first, last)):
            value = where(u < j + 1, in_interval(j), value)
        return value


FACTORIES[BASELINE] = lambda *settings: _BSpline(*settings).shape()
SPELLINGS[BASELINE] = lambda node, texts: spell_shape(node, [*map(str, node.payload.settings)], texts[0])


def baseline_parameters(root: Node) -> dict[int, ShapeName]:
    """Return the parameters of a baseline whose meaning depends on the span of the data, each with its B-spline."""
    found = {}
    for _, summand in terms_of(root):
        factors = [factor for _, factor in factors_of(summand)]
        places = [factor.payload for factor in factors if factor.op is Op.PARAMETER]
        for factor in factors:
            if is_named(factor, BASELINE) and _BSpline(*factor.payload.settings).count > 1:
                found.update(dict.fromkeys(places, factor.payload))
    return found


def _refuse_shirley_alone(*arguments: Any) -> Node:
    raise InputError("Shirley's baseline is added to peaks made of shapes, in a formula or an expression.")


FACTORIES[_SHIRLEY] = lambda: Shape(_SHIRLEY, (Role(_SHIRLEY),), _refuse_shirley_alone)


def with_steps(root: Node) -> Node:
    """Return the model with Shirley's baseline in its true form: each peak stands on a step as high as its area."""
    marks = [summand for _, summand in terms_of(root) if is_named(summand, _SHIRLEY)]
    if not marks:
        return root
    found = [node for node in walk([root], keep=lambda node: node.op is not Op.DENSITY) if is_peak(node)]
    if not found or len(marks) > 1:
        raise InputError("Shirley's baseline is added once, to peaks that are plain shapes, such as those of peaks().")
    [mark] = marks
    strength = mark.args[1]
    stepped = {peak: peak + strength * step_under(Expression(peak)).node for peak in found}
    return sum_of(sign * substitute(summand, stepped) for sign, summand in terms_of(root) if summand is not mark)


@constructor
def step_under(peak: Any) -> Expression:
    """The area of a peak from the low end of the range up to x."""
    if not (isinstance(peak, Expression) and is_peak(peak.node)):
        raise InputError("step_under takes one shape with a position and a width.")
    return Expression(make(Op.SHAPE, peak.node.args, ShapeName(STEP, (peak.node.payload,))))


def _mass_of_peak(peak: Shape, a: Node, b: Node, span: Span, args: Sequence[Node]) -> Node:
    """Return a peak's mass from a to b. Without a closed form it is integrated outwards from its position."""
    if peak.mass:
        return peak.mass(a, b, span, *args)
    place, width = map(frozen, peak.landmarks_at(*args)[0])

    def by_angle(angle: Node) -> Node:
        tangent = call(Op.TAN, angle)
        return peak.density(place + width * tangent, span, *args) * width * (1 + tangent * tangent)

    def from_position(x: Node) -> Node:
        return gauss_legendre(by_angle, ZERO, call(Op.ARCTAN, (x - place) / width), _NODES_OF_A_STEP)

    return from_position(b) - from_position(a)


def _step(inner: ShapeName) -> Shape:
    """Return the shape of the step under a peak, which takes the peak's own arguments."""
    peak = FACTORIES[inner.name](*inner.settings)

    def density(x: Node, span: Span, *args: Node) -> Node:
        low, high = finite_span(span, "Shirley's baseline")
        so_far = _mass_of_peak(peak, low, x, span, args)
        whole = _mass_of_peak(peak, low, high, span, args) if peak.needs_range else peak.area(*args)
        return so_far if whole is None else so_far / whole

    return replace(peak, name=STEP, density=density, mass=None, edges=None, needs_range=False, unit_area=True)


def _spell_step(node: Node, texts: list[str]) -> str:
    peak = make(Op.SHAPE, node.args, node.payload.settings[0])
    return f"{STEP}({spell_shape(peak, texts[1:], texts[0])})"


FACTORIES[STEP] = _step
SPELLINGS[STEP] = _spell_step
