"""This module puts a convolution into a model. Its values are worked out in ``models.convolution``."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from keenfit.engine.ir import printing
from keenfit.engine.ir.graph import (
    Node,
    factors_of,
    make,
    product_of,
    substitute,
    sum_of,
    symbol,
    terms_of,
    transform,
    walk,
)
from keenfit.engine.ir.operation import Op
from keenfit.engine.trace.tracing import Expression
from keenfit.errors import InputError
from keenfit.models.shape import (
    CONVOLUTION,
    FACTORIES,
    RESOLUTION,
    SHAPES,
    THE_VARIABLE,
    Role,
    Shape,
    ShapeName,
    constructor,
    is_convolution,
    operand,
    shape_of,
    variable_of,
)
from keenfit.models.shapes.custom import density

DEEPEST = 2  # each level multiplies the work for a point by hundreds of nodes
MOST_TERMS = 64  # each is convolved alone


@constructor
def convolve(shape: Any, resolution: Any, *, of: Any = None) -> Expression:
    """``shape`` as it is seen through ``resolution``, the density of the error that is added to its variable.

    The integral runs over the whole line, so events move across the edges of the range in both directions.

    Parameters
    ----------
    shape
        A shape, a ``density`` or a function, or a sum of them with coefficients. Each term is convolved alone.
    resolution
        The same. A sum makes one resolution, as in ``f*normal(0, s1) + (1-f)*normal(0, s2)``.
    of
        The variable, unless its arguments or the data say what it is.

    Examples
    --------
    >>> convolve(decay("tau"), normal(0, "sigma"))
    convolve(decay(tau), normal(0, sigma))
    """
    truth = _argument(shape)
    error = _argument(resolution)
    x = _named_variable(truth, error) if of is None else variable_of(of, "convolve")
    if x.op is not Op.SYMBOL:
        raise InputError("convolve needs a plain variable, not an expression of one.")
    truth = substitute(truth, {THE_VARIABLE: x})
    error = substitute(error, {THE_VARIABLE: x})
    blur = sum_of(weight * _as_resolution(part) for weight, part in mixture_of(error, x))
    terms = [weight * make(Op.DENSITY, (part, blur, x), CONVOLUTION) for weight, part in mixture_of(truth, x)]
    if _depth(terms) > DEEPEST:
        raise InputError(f"convolve can be nested {DEEPEST} deep. Join Gaussian resolutions by adding their variances.")
    return Expression(sum_of(terms))


def _argument(value: Any) -> Node:
    return density(value).node if callable(value) else operand(value, "convolve")


def _named_variable(truth: Node, error: Node) -> Node:
    """Return the variable that the shapes of the truth name, or else those of the error."""
    for root in (truth, error):
        named = {node.args[0] for node in walk([root]) if node.op is Op.SHAPE} - {THE_VARIABLE}
        if len(named) > 1:
            raise InputError("The first argument of convolve has several variables. Convolve each factor alone.")
        if named:
            return named.pop()
    return THE_VARIABLE


class Weighted(NamedTuple):
    """A mixture is a sum of these: one shape or density, with a weight that does not depend on the variable."""

    weight: Node
    part: Node


class _Pending(NamedTuple):
    """A summand has yet to be taken apart. It is multiplied by the sign and the factors of the sums around it."""

    sign: int
    outer_factors: list[Node]
    summand: Node


def mixture_of(root: Node, x: Node) -> list[Weighted]:
    """Return a sum as weighted shapes and densities. A summand in x that is no single shape becomes a density."""
    names = {x, symbol("x")} if x is THE_VARIABLE else {x}
    found = []
    pending = [_Pending(sign, [], summand) for sign, summand in reversed(terms_of(root))]
    while pending:
        sign, outer_factors, summand = pending.pop()
        fixed, moving = _fixed_and_moving_factors(summand, names)
        weights = [*outer_factors, *fixed]
        power, first = moving[0]
        is_alone = len(moving) == 1 and power == 1
        if is_alone and first.op in (Op.ADD, Op.SUB):
            pending += [_Pending(sign * inner_sign, weights, inner) for inner_sign, inner in reversed(terms_of(first))]
        elif is_alone and first.op in SHAPES:
            found.append(Weighted(sign * product_of(weights), first))
        else:
            product = product_of(factor**power for power, factor in moving)
            found.append(Weighted(sign * product_of(weights), make(Op.DENSITY, (product,))))
        if len(found) + len(pending) > MOST_TERMS:
            raise InputError(f"An argument of convolve has more than {MOST_TERMS} terms.")
    return found


def _fixed_and_moving_factors(summand: Node, names: set[Node]) -> tuple[list[Node], list[tuple[int, Node]]]:
    """Return the factors without the variable, and the others with their powers. A summand needs a shape in it."""
    fixed = []
    moving = []
    for power, factor in factors_of(summand):
        # Which name in a density is the variable may show only once the data is known.
        if any(node in names or node.op is Op.DENSITY for node in walk([factor])):
            moving.append((power, factor))
        else:
            fixed.append(factor**power)
    if not moving:
        raise InputError(f"convolve takes shapes and densities, and {printing.formula_of(summand)} has no variable.")
    if not any(node.op in SHAPES for node in walk([summand])):
        raise InputError(f"convolve takes shapes. Write density({printing.formula_of(summand)}) to make it one.")
    return fixed, moving


def with_variables_found(root: Node, candidates: Sequence[str]) -> Node:
    """Return the graph in which each convolution without a variable has the one that its densities are written in."""
    if not any(map(is_convolution, walk([root]))):
        return root
    return transform([root], lambda node: _with_variable_found(node, candidates))[0]


def _with_variable_found(node: Node, candidates: Sequence[str]) -> Node:
    if not is_convolution(node) or node.args[2] is not THE_VARIABLE:
        return node
    densities = [one for one in walk(node.args) if one.op is Op.DENSITY and not is_convolution(one)]
    without_x = [one for one in densities if {THE_VARIABLE, symbol("x")}.isdisjoint(walk([one]))]
    if not without_x:
        return node
    in_all = set(map(symbol, candidates)).intersection(*(walk([one]) for one in without_x))
    if len(in_all) != 1:
        raise InputError(
            f"convolve cannot tell the variable of {printing.formula_of(without_x[0])}. Write it in one of"
            f" {', '.join(candidates)}, or name it with of=."
        )
    return substitute(node, {THE_VARIABLE: in_all.pop()})


def _depth(roots: list[Node]) -> int:
    """Return how many convolutions lie inside each other."""
    depths: dict[Node, int] = {}
    for node in walk(roots):
        inside = max([depths[arg] for arg in node.args], default=0)
        depths[node] = inside + 1 if is_convolution(node) else inside
    return max(depths.values())


def _as_resolution(node: Node) -> Node:
    """Return the node of a shape that is marked as a resolution."""
    if node.op is not Op.SHAPE or node.payload.name == RESOLUTION:
        return node
    if shape_of(node).needs_range:
        raise InputError(
            f"{shape_of(node).name} fills the range, so it cannot be a resolution. The resolution comes second;"
            " for a flat one, write density(abs(x) < half_width)."
        )
    return make(Op.SHAPE, node.args, ShapeName(RESOLUTION, (node.payload.name, *node.payload.settings)))


def _resolution(name: str, *settings: Any) -> Shape:
    """Return the shape of this name with an offset for its position, which starts at 0 and not among the data."""
    shape = FACTORIES[name](*settings)
    roles = [
        Role("offset", limits=role.limits, guess=(0, 0)) if role.kind == "position" else role for role in shape.roles
    ]
    return replace(shape, roles=tuple(roles), landmarks=shape.landmarks_at)


FACTORIES[RESOLUTION] = _resolution
