"""How a convolution enters a model. Its values are worked out in ``models.convolution``."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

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
    truth, error = (density(arg).node if callable(arg) else operand(arg, "convolve") for arg in (shape, resolution))
    x = _variable(truth, error) if of is None else variable_of(of, "convolve")
    if x.op is not Op.SYMBOL:
        raise InputError("convolve needs a plain variable, not an expression of one.")
    truth, error = (substitute(node, {THE_VARIABLE: x}) for node in (truth, error))
    blur = sum_of(weight * _as_resolution(part) for weight, part in mixture_of(error, x))
    terms = [weight * make(Op.DENSITY, (part, blur, x), CONVOLUTION) for weight, part in mixture_of(truth, x)]
    if _depth(terms) > DEEPEST:
        raise InputError(f"convolve can be nested {DEEPEST} deep. Join Gaussian resolutions by adding their variances.")
    return Expression(sum_of(terms))


def _variable(truth: Node, error: Node) -> Node:
    named = ({node.args[0] for node in walk([root]) if node.op is Op.SHAPE} - {THE_VARIABLE} for root in (truth, error))
    variables = next(filter(None, named), {THE_VARIABLE})
    if len(variables) > 1:
        raise InputError("The first argument of convolve has several variables. Convolve each factor alone.")
    return variables.pop()


def mixture_of(root: Node, x: Node) -> list[tuple[Node, Node]]:
    """A sum as (coefficient, one shape or density) pairs. A term in x that is no single shape becomes a density."""
    names = {x, symbol("x")} if x is THE_VARIABLE else {x}
    found, pending = [], [(sign, [], term) for sign, term in reversed(terms_of(root))]  # type: ignore[var-annotated]
    while pending:
        sign, outer, term = pending.pop()
        factors = factors_of(term)
        moving = [(power, factor) for power, factor in factors if _moves(factor, names)]
        weights = [*outer, *(factor**power for power, factor in factors if (power, factor) not in moving)]
        if not moving:
            raise InputError(f"convolve takes shapes and densities, and {printing.formula_of(term)} has no variable.")
        (power, part), has_shapes = moving[0], any(node.op in SHAPES for node in walk([term]))
        if len(moving) == 1 and power == 1 and part.op in (Op.ADD, Op.SUB) and has_shapes:
            pending += [(sign * inner, weights, piece) for inner, piece in reversed(terms_of(part))]
        elif not has_shapes:
            raise InputError(f"convolve takes shapes. Write density({printing.formula_of(term)}) to make it one.")
        else:
            if len(moving) > 1 or power != 1 or part.op not in SHAPES:
                part = make(Op.DENSITY, (product_of(factor**power for power, factor in moving),))
            found.append((sign * product_of(weights), part))
        if len(found) + len(pending) > MOST_TERMS:
            raise InputError(f"An argument of convolve has more than {MOST_TERMS} terms.")
    return found


def _moves(factor: Node, names: set[Node]) -> bool:
    """Which name in a density is the variable may show only once the data is known."""
    return any(node in names or node.op is Op.DENSITY for node in walk([factor]))


def with_variables_found(root: Node, candidates: Sequence[str]) -> Node:
    """Each convolution that names no variable takes the one candidate that its densities are written in."""
    columns = set(map(symbol, candidates))

    def found(node: Node) -> Node:
        if not is_convolution(node) or node.args[2] is not THE_VARIABLE:
            return node
        densities = [one for one in walk(node.args) if one.op is Op.DENSITY and not is_convolution(one)]
        if not (unnamed := [one for one in densities if {THE_VARIABLE, symbol("x")}.isdisjoint(walk([one]))]):
            return node
        if len(used := columns.intersection(*(walk([one]) for one in unnamed))) != 1:
            raise InputError(
                f"convolve cannot tell the variable of {printing.formula_of(unnamed[0])}. Write it in one of"
                f" {', '.join(candidates)}, or name it with of=."
            )
        return substitute(node, {THE_VARIABLE: used.pop()})

    return transform([root], found)[0] if any(map(is_convolution, walk([root]))) else root


def _depth(roots: list[Node]) -> int:
    depths: dict[Node, int] = {}
    for node in walk(roots):
        depths[node] = is_convolution(node) + max([depths[arg] for arg in node.args], default=0)
    return max(depths.values())


def _as_resolution(node: Node) -> Node:
    if node.op is not Op.SHAPE or node.payload.name == RESOLUTION:
        return node
    if shape_of(node).needs_range:
        raise InputError(
            f"{shape_of(node).name} fills the range, so it cannot be a resolution. The resolution comes second;"
            " for a flat one, write density(abs(x) < half_width)."
        )
    return make(Op.SHAPE, node.args, ShapeName(RESOLUTION, (node.payload.name, *node.payload.settings)))


def _resolution(name: str, *settings: Any) -> Shape:
    """The same shape, but its position is an offset, which starts at 0 and not among the data."""
    shape = FACTORIES[name](*settings)
    offset = Role("offset", limits=(-math.inf, math.inf), guess=(0, 0))
    roles = tuple(offset._replace(limits=role.limits) if role.kind == "position" else role for role in shape.roles)
    return replace(shape, roles=roles, features=shape.features_of)


FACTORIES[RESOLUTION] = _resolution
