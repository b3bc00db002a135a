"""What a model's form says about its parameters: their natural limits, and which are yields."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from keenfit.engine.ir.graph import ONE, Array, Node, factors_of, terms_of, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.runtime.caches import MODELS, FrozenDict, cached
from keenfit.models.model import variable
from keenfit.models.normalisation.lowering import Lowering
from keenfit.models.prediction import Prediction
from keenfit.models.shape import Span, is_convolution, shape_of
from keenfit.models.shapes.convolved import mixture_of
from keenfit.models.shapes.spectra import is_peak

_PEAKED = frozenset([Op.SQUARE, Op.ABS, Op.SIN, Op.COS, Op.OPAQUE, Op.VOIGT_PROFILE, Op.LOOKUP])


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
    """All by the parameter's number. The fit works in the reciprocal of those in ``reciprocal``.

    The sign of those in ``sided`` says which way a shape points; their limits are for the positive side.
    """

    limits: Mapping[int, tuple[float, float]]
    reciprocal: frozenset[int]
    widths: frozenset[int]
    yields: tuple[int, ...]
    sided: frozenset[int]
    complements: frozenset[int]  # each p for which 1 - p weighs a term
    sums_of_fractions: tuple[SumOfFractions, ...]


@cached(MODELS)
def roles_of(lowering: Lowering, mixture: bool) -> Roles:
    """With ``mixture``, the coefficients of shapes are fractions and yields; without, they are free."""
    limits: dict[int, tuple[float, float]] = {}
    reciprocal, direct, widths, sided = (set[int]() for _ in range(4))
    yields: dict[int, None] = {}
    sums: list[SumOfFractions] = []

    def limit(node: Node, low: float, high: float) -> None:
        before = limits.get(node.payload, (-math.inf, math.inf))
        limits[node.payload] = max(before[0], low), min(before[1], high)

    convolved = _inside_convolutions(lowering.root)
    for node in walk([lowering.root]):
        if is_convolution(node):
            weights = [weight for weight, _ in mixture_of(node.args[1], node.args[2])]
            for factor in (f for weight in weights for _, f in factors_of(weight) if f.op is Op.PARAMETER):
                limit(factor, 0, math.inf)
            for share in _fractions(weights, weights):
                limit(share, 0, 1)
            sums += _sums_of_fractions(weights, weights)
        if node.op is not Op.SHAPE:
            direct |= {arg.payload for arg in node.args if arg.op is Op.PARAMETER}
            continue
        shape = shape_of(node)
        # A line shape has its area on the whole line, wherever the data ends.
        span = lowering.span(node) if shape.needs_range or (mixture and node not in convolved) else Span(None, None)
        ends = shape.limits(span) if shape.limits else [role.limits for role in shape.roles]
        for role, arg, (low, high) in zip(shape.roles, node.args[1:], ends, strict=True):
            if arg.op is Op.PARAMETER:
                limit(arg, low, high)
                (reciprocal if role.reciprocal else direct).add(arg.payload)
                sided |= {arg.payload} if role.sided else set()
            if role.kind == "width" and (sole := _sole_factor(arg)) is not None:
                limit(sole, low, high)
                widths.add(sole.payload)
    terms = lowering.terms if mixture else []
    coefficients = [term.coefficient for term in terms if term.normalised]
    components = [term.coefficient * term.source for term in terms]
    fractions = _fractions(coefficients, components)
    sums += _sums_of_fractions(coefficients, components)
    for share in fractions:
        limit(share, 0, 1)
    for power, factor in (pair for coefficient in coefficients for pair in factors_of(coefficient)):
        if factor.op is Op.PARAMETER and power == 1 and factor not in fractions:
            limit(factor, 0, math.inf)
            yields[factor.payload] = None
    rests = (factor for coefficient in coefficients for power, factor in factors_of(coefficient) if power == 1)
    complements = frozenset(
        one.args[1].payload
        for one in rests
        if one.op is Op.SUB and one.args[0] is ONE and one.args[1].op is Op.PARAMETER
    )
    return Roles(
        FrozenDict(limits),
        frozenset(reciprocal - direct),
        frozenset(widths),
        tuple(yields),
        frozenset(sided),
        complements,
        tuple(dict.fromkeys(sums)),
    )


def is_background(source: Node) -> bool:
    """Whether a term has nothing that could be a peak or a wave."""
    return not any(
        any(role.kind in ("position", "frequency") for role in shape_of(node).roles)
        if node.op is Op.SHAPE
        else node.op in _PEAKED
        for node in walk([source], keep=lambda node: node.varies)
    )


def _fractions(coefficients: Sequence[Node], terms: Sequence[Node]) -> set[Node]:
    """The parameters of a factor such as 1 - f1 - f2, if each of them weighs one of the terms by itself.

    Otherwise they are no shares of a whole: an asymmetry, or a correction, may well be negative.
    """
    weights = [{factor for power, factor in factors_of(term) if power > 0} for term in terms]
    found: set[Node] = set()
    for _, factor in (pair for coefficient in coefficients for pair in factors_of(coefficient)):
        parts = terms_of(factor)
        shares = {part for sign, part in parts if (sign, part.op) == (-1, Op.PARAMETER)}
        is_rest = (1, ONE) in parts and len(shares) == len(parts) - 1
        if is_rest and shares <= set().union(*(own for own in weights if factor not in own)):
            found |= shares
    return found


def _sums_of_fractions(coefficients: Sequence[Node], components: Sequence[Node]) -> list[SumOfFractions]:
    """Return a record for each factor such as 1 - f1 - f2 whose parameters each weigh another component."""
    weights = [{factor for power, factor in factors_of(one) if power > 0} for one in components]
    found = []
    for coefficient in coefficients:
        for power, factor in factors_of(coefficient):
            parts = terms_of(factor)
            shares = {part for sign, part in parts if sign == -1 and part.op is Op.PARAMETER}
            numbers = tuple((sign, part) for sign, part in parts if part.op in (Op.CONST, Op.SCALAR))
            is_rest = power == 1 and bool(numbers) and len(shares) + len(numbers) == len(parts)
            other_weights = set[Node]().union(*(own for own in weights if factor not in own))
            if is_rest and len(shares) > 1 and shares <= other_weights:
                places = tuple(sorted(share.payload for share in shares))
                found.append(SumOfFractions(places, numbers))
    return found


def _inside_convolutions(root: Node) -> set[Node]:
    return set(walk(arg for node in walk([root]) if is_convolution(node) for arg in node.args))


def peaks(prediction: Prediction, theta: Array, moved_by: int | None = None) -> list[tuple[str, int, float, float]]:
    """For each shape with a position and a fitted width: its largest width as written, its variable, and both
    values. With ``moved_by``, for those instead whose position depends on that parameter."""
    model, found = prediction.model, []
    variables = [variable(k) for k in range(len(model.variables))]
    # What is convolved may be as narrow as it likes.
    shapes = walk([model.root], keep=lambda node: not is_convolution(node))
    for node in (node for node in shapes if is_peak(node) and node.args[0] in variables):
        plain = [
            (role.kind, arg)
            for role, arg in zip(shape_of(node).roles, node.args[1:], strict=True)
            if set(variables).isdisjoint(walk([arg]))
        ]
        places, widths = ([arg for kind, arg in plain if kind == wanted] for wanted in ("position", "width"))
        if not (places and widths):
            continue
        if any(width.varies for width in widths) if moved_by is None else places[0].varies >> moved_by & 1:
            place, *sizes = prediction.evaluate([places[0], *widths], theta)[:, 0]
            found.append(
                (model.written(widths[sizes.index(max(sizes))]), variables.index(node.args[0]), place, max(sizes))
            )
    return found


def why_no_area(prediction: Prediction, theta: Array) -> str:
    """Return a sentence about the first shape of a curve whose area is infinite at these parameters, or nothing."""
    if prediction.kind != "curve":
        return ""
    variables = {variable(k) for k in range(len(prediction.model.variables))}
    for node in walk([prediction.model.root], keep=lambda node: not is_convolution(node)):
        if node.op is not Op.SHAPE or not variables.isdisjoint(walk(node.args[1:])):
            continue
        shape = shape_of(node)
        if shape.unit_area or shape.needs_range or shape.mass is None:
            continue
        arguments = [prediction.lowering.plain(arg) for arg in node.args[1:]]
        area, *values = prediction.evaluate([shape.mass(None, None, Span(None, None), *arguments), *arguments], theta)
        if not math.isfinite(area[0]):
            stated = ", ".join(f"{role.name} = {value[0]:g}" for role, value in zip(shape.roles, values, strict=True))
            return f"{shape.name} has no finite area with {stated}, and in a curve a shape is divided by its area"
    return ""


def _sole_factor(node: Node) -> Node | None:
    """The parameter in a width such as fwhm/2.355 or scale*resolution, where nothing else can change its sign."""
    factors = factors_of(node)
    moving = [factor for _, factor in factors if factor.varies]
    plain = all(factor.op is not Op.CONST or factor.payload > 0 for _, factor in factors)
    return moving[0] if plain and len(moving) == 1 and moving[0].op is Op.PARAMETER else None
