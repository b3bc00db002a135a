"""This module reads from a model's form what its parameters are: widths, fractions or yields, with their limits."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from keenfit.engine.ir.graph import ONE, Array, Node, factors_of, terms_of, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.runtime.caches import MODELS, FrozenDict, cached
from keenfit.models.model import variable
from keenfit.models.normalisation.lowering import Lowering
from keenfit.models.normalisation.pieces import Summand
from keenfit.models.prediction import Prediction
from keenfit.models.shape import POSITIVE, UNLIMITED, WHOLE_LINE, Span, is_convolution, outside_convolutions, shape_of
from keenfit.models.shapes.convolved import mixture_of
from keenfit.models.shapes.spectra import is_peak

# With one of these operations a formula can have a peak or a wave.
_PEAKED = frozenset([Op.SQUARE, Op.ABS, Op.SIN, Op.COS, Op.OPAQUE, Op.VOIGT_PROFILE, Op.LOOKUP])
_FRACTION = (0, 1)


class SumOfFractions(NamedTuple):
    """These parameters add up to no more than a bound, because ``bound - f1 - f2`` weighs a component.

    The bound is 1 unless the user has written other numbers. It is kept as the signed ``numbers`` that make it up,
    since most numbers of a model are not part of its graph.
    """

    places: tuple[int, ...]
    numbers: tuple[tuple[int, Node], ...]

    def bound(self, constants: Mapping[str, float]) -> float:
        """Return the most that the parameters may add up to, in a model with these ``constants``."""
        total = 0.0
        for sign, number in self.numbers:
            value = number.payload if number.op is Op.CONST else constants[number.payload]
            total += sign * value
        return total


class Roles(NamedTuple):
    """The roles name each parameter by its number."""

    limits: Mapping[int, tuple[float, float]]
    reciprocal: frozenset[int]  # the fit works in their reciprocals
    widths: frozenset[int]
    yields: tuple[int, ...]
    sided: frozenset[int]  # their sign says which way a shape points, and their limits are for the positive side
    complements: frozenset[int]  # each p for which 1 - p weighs a component
    sums_of_fractions: tuple[SumOfFractions, ...]


@cached(MODELS)
def roles_of(lowering: Lowering, mixture: bool) -> Roles:
    """Return the roles of a model's parameters. Only in a ``mixture`` are the shapes' coefficients limited."""
    reader = _Reader()
    nodes = walk([lowering.root])
    convolved = set(walk(arg for node in nodes if is_convolution(node) for arg in node.args))
    for node in nodes:
        if is_convolution(node):
            reader.read_resolution(node)
        if node.op is Op.SHAPE:
            # A line shape has its area on the whole line, wherever the data ends.
            is_on_range = shape_of(node).needs_range or (mixture and node not in convolved)
            reader.read_shape(node, lowering.span(node) if is_on_range else WHOLE_LINE)
        else:
            reader.read_arithmetic(node)
    if mixture:
        reader.read_mixture(lowering.terms)
    return reader.roles()


class _Reader:
    """A reader collects what each use of a parameter says about it."""

    def __init__(self) -> None:
        self._limits: dict[int, tuple[float, float]] = {}
        self._used_as_reciprocal: set[int] = set()
        self._used_directly: set[int] = set()
        self._widths: set[int] = set()
        self._sided: set[int] = set()
        self._complements: set[int] = set()
        self._yields: dict[int, None] = {}
        self._sums: dict[SumOfFractions, None] = {}

    def roles(self) -> Roles:
        return Roles(
            FrozenDict(self._limits),
            frozenset(self._used_as_reciprocal - self._used_directly),
            frozenset(self._widths),
            tuple(self._yields),
            frozenset(self._sided),
            frozenset(self._complements),
            tuple(self._sums),
        )

    def _limit(self, parameter: Node, ends: tuple[float, float]) -> None:
        low, high = self._limits.get(parameter.payload, UNLIMITED)
        self._limits[parameter.payload] = (max(low, ends[0]), min(high, ends[1]))

    def read_arithmetic(self, node: Node) -> None:
        self._used_directly.update(arg.payload for arg in node.args if arg.op is Op.PARAMETER)

    def read_shape(self, node: Node, span: Span) -> None:
        shape = shape_of(node)
        limits = shape.limits(span) if shape.limits else [role.limits for role in shape.roles]
        for role, arg, ends in zip(shape.roles, node.args[1:], limits, strict=True):
            if arg.op is Op.PARAMETER:
                self._limit(arg, ends)
                uses = self._used_as_reciprocal if role.reciprocal else self._used_directly
                uses.add(arg.payload)
                if role.sided:
                    self._sided.add(arg.payload)
            width = _sole_factor(arg) if role.kind == "width" else None
            if width is not None:
                self._limit(width, ends)
                self._widths.add(width.payload)

    def read_resolution(self, convolution: Node) -> None:
        _, resolution, x = convolution.args
        weights = [weight for weight, _ in mixture_of(resolution, x)]
        for _, factor in _factors_of_all(weights):
            if factor.op is Op.PARAMETER:
                self._limit(factor, POSITIVE)
        self._read_fractions(weights, weights)

    def read_mixture(self, summands: Sequence[Summand]) -> None:
        coefficients = [summand.coefficient for summand in summands if summand.normalised]
        fractions = self._read_fractions(coefficients, [summand.coefficient * summand.source for summand in summands])
        for power, factor in _factors_of_all(coefficients):
            if power != 1:
                continue
            if factor.op is Op.PARAMETER and factor not in fractions:
                self._limit(factor, POSITIVE)
                self._yields[factor.payload] = None
            elif factor.op is Op.SUB and factor.args[0] is ONE and factor.args[1].op is Op.PARAMETER:
                self._complements.add(factor.args[1].payload)

    def _read_fractions(self, coefficients: Sequence[Node], components: Sequence[Node]) -> set[Node]:
        """Limit and return the parameters of each factor such as 1 - f1 - f2, if each weighs another component.

        Otherwise they are no shares of a whole: an asymmetry, or a correction, may well be negative.
        """
        weights = [{factor for power, factor in factors_of(one) if power > 0} for one in components]
        fractions: set[Node] = set()
        for power, factor in _factors_of_all(coefficients):
            parts = terms_of(factor)
            shares = {part for sign, part in parts if sign == -1 and part.op is Op.PARAMETER}
            numbers = tuple((sign, part) for sign, part in parts if part.op in (Op.CONST, Op.SCALAR))
            if not numbers or len(shares) + len(numbers) != len(parts):
                continue
            if not shares <= set[Node]().union(*(own for own in weights if factor not in own)):
                continue
            if numbers == ((1, ONE),):
                fractions |= shares
            if power == 1 and len(shares) > 1:
                self._sums[SumOfFractions(tuple(sorted(share.payload for share in shares)), numbers)] = None
        for fraction in fractions:
            self._limit(fraction, _FRACTION)
        return fractions


def _factors_of_all(products: Sequence[Node]) -> list[tuple[int, Node]]:
    return [pair for product in products for pair in factors_of(product)]


def _sole_factor(node: Node) -> Node | None:
    """Return the parameter in a width such as fwhm/2.355 or scale*resolution, if nothing else can change its sign."""
    factors = [factor for _, factor in factors_of(node)]
    if any(factor.op is Op.CONST and not factor.payload > 0 for factor in factors):
        return None
    moving = [factor for factor in factors if factor.varies]
    return moving[0] if len(moving) == 1 and moving[0].op is Op.PARAMETER else None


def is_background(source: Node) -> bool:
    """Return whether a component has nothing that could be a peak or a wave."""
    for node in walk([source], keep=lambda node: node.varies):
        if node.op in _PEAKED:
            return False
        if node.op is Op.SHAPE and any(role.kind in ("position", "frequency") for role in shape_of(node).roles):
            return False
    return True


class FittedPeak(NamedTuple):
    """This is a shape with a position and a width, at some parameters. Of several widths it has the largest."""

    width_as_written: str
    axis: int
    position: float
    width: float


def peaks(prediction: Prediction, theta: Array, moved_by: int | None = None) -> list[FittedPeak]:
    """Return the peaks with a fitted width; or, with ``moved_by``, those whose position depends on that parameter.

    Convolved shapes are left out, since they may be as narrow as they like.
    """
    model = prediction.model
    variables = [variable(k) for k in range(len(model.variables))]

    def fixed_along_x(node: Node, kind: str) -> list[Node]:
        args = shape_of(node).arguments_of_kind(kind, node.args[1:])
        return [arg for arg in args if set(variables).isdisjoint(walk([arg]))]

    found = []
    for node in outside_convolutions(model.root):
        if not is_peak(node) or node.args[0] not in variables:
            continue
        positions = fixed_along_x(node, "position")
        widths = fixed_along_x(node, "width")
        if not positions or not widths:
            continue
        is_wanted = any(width.varies for width in widths) if moved_by is None else positions[0].varies >> moved_by & 1
        if is_wanted:
            position, *sizes = prediction.evaluate([positions[0], *widths], theta)[:, 0]
            widest = widths[sizes.index(max(sizes))]
            found.append(FittedPeak(model.written(widest), variables.index(node.args[0]), position, max(sizes)))
    return found


def why_no_area(prediction: Prediction, theta: Array) -> str:
    """Return a sentence about the first shape of a curve whose area is infinite at these parameters, or nothing."""
    if prediction.kind != "curve":
        return ""
    variables = {variable(k) for k in range(len(prediction.model.variables))}
    for node in outside_convolutions(prediction.model.root):
        if node.op is not Op.SHAPE or not variables.isdisjoint(walk(node.args[1:])):
            continue
        shape = shape_of(node)
        arguments = [prediction.lowering.plain(arg) for arg in node.args[1:]]
        area = shape.area(*arguments)
        if area is None:
            continue
        size, *values = prediction.evaluate([area, *arguments], theta)[:, 0]
        if not math.isfinite(size):
            stated = ", ".join(f"{role.name} = {value:g}" for role, value in zip(shape.roles, values, strict=True))
            return f"{shape.name} has no finite area with {stated}, and in a curve a shape is divided by its area"
    return ""
