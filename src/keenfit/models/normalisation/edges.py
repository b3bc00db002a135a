"""This module reads from a model's graph where it is not smooth, so that numerical integrals can allow for that."""

from __future__ import annotations

from collections.abc import Collection, Sequence

import numpy as np

from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import ONE, ZERO, Node, factors_of, parameter, substitute, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import depending_on
from keenfit.engine.math.functions import exp, log, sqrt
from keenfit.engine.targets import twin
from keenfit.models.model import variable
from keenfit.models.normalisation.separation import coefficients_in
from keenfit.models.shape import SHAPES, outside_convolutions, shape_of

_MOST_INVERSIONS = 64  # steps that solve one condition for x; each square or absolute value doubles them
_PROBES = 8  # sets of random parameters, at which two branches are compared
_SAME = 1e-9  # branches that agree to this share differ by rounding
# Each of these functions is singular at some value of its first argument.
_SINGULAR = frozenset([Op.SQRT, Op.CBRT, Op.POWER, Op.LOG, Op.LOG1P, Op.ARCSIN, Op.ARCCOS, Op.ARCTANH])


def may_have_singular_ends(root: Node, k: int) -> bool:
    """Return whether the model takes a root, a power or a logarithm of something fixed in variable k alone.

    Such a factor is usually singular at an end of the range, as sqrt(1 - c²) is.
    """
    for node in outside_convolutions(root):
        for _, factor in factors_of(node.args[0]) if node.op in _SINGULAR else ():
            symbols = {part for part in walk([factor]) if part.op is Op.SYMBOL}
            if symbols == {variable(k)} and not factor.varies:
                return True
    return False


def moving_edges(root: Node, k: int, given: Collection[int]) -> tuple[Node, ...]:
    """Return the places along variable k where the model may step or kink, and that parameters or given columns move.

    There may be more places than edges, which does no harm. A condition that cannot be solved for x is passed over.
    """
    x = variable(k)
    nodes = outside_convolutions(root)
    along_x = depending_on(root, [x])
    given_columns = [variable(j) for j in given]

    def is_moved(node: Node) -> bool:
        return bool(node.varies) or not set(walk([node])).isdisjoint(given_columns)

    edges: list[Node] = []
    for node in nodes:
        if node in along_x and is_moved(node):
            places = [place for margin in _margins(node) for place in _zeros(margin, x) if is_moved(place)]
            users = [user for user in nodes if node in user.args] if places else []
            edges += [place for place in places if not _is_seam(node, users, x, place)]
    return tuple(dict.fromkeys(edges))


def _margins(node: Node) -> list[Node]:
    """Return what passes through 0 where this node steps or kinks."""
    if node.op in (Op.LT, Op.LE):
        margins = [node.args[0] - node.args[1]]
    elif node.op is Op.ABS:
        margins = [node.args[0]]
    elif node.op is Op.SHAPE:
        edges = shape_of(node).edges
        margins = [node.args[0] - edge for edge in edges(*node.args[1:])] if edges else []
    else:
        return []
    return [margin for margin in margins if not any(part.op in SHAPES for part in walk([margin]))]


def _zeros(margin: Node, x: Node) -> list[Node]:
    """Return the values of x at which the margin is 0, as far as undoing its operations one by one finds them."""
    moving = depending_on(margin, [x])
    found = []
    pending = [(margin, ZERO)]
    for _ in range(_MOST_INVERSIONS):
        if not pending:
            break
        node, level = pending.pop()
        moving_args = [arg for arg in node.args if arg in moving]
        if node is x:
            found.append(level)
        elif node.op is Op.WHERE:
            pending += [(branch, level) for branch in node.args[1:] if branch in moving]
        elif len(moving_args) == 1:
            pending += [(moving_args[0], inner) for inner in _undone(node, moving_args[0], level)]
        elif node.op in (Op.MUL, Op.DIV) and level is ZERO:
            pending += [(arg, ZERO) for arg in moving_args]
        elif moving_args:
            found += _roots_of_polynomial(node - level, x)
    return found


def _undone(node: Node, arg: Node, level: Node) -> list[Node]:
    """Return the values of this argument at which the node has that level."""
    is_first = arg is node.args[0]
    other = node.args[-1] if is_first else node.args[0]
    match node.op:
        case Op.ADD:
            return [level - other]
        case Op.SUB:
            return [level + other if is_first else other - level]
        case Op.NEG:
            return [-level]
        case Op.MUL:
            return [level / other]
        case Op.DIV if is_first:
            return [level * other]
        case Op.ABS | Op.SQUARE | Op.SQRT | Op.POWER if is_first and level is ZERO:
            return [ZERO]
        case Op.LOG:
            return [exp(level)]
        case _ if level is ZERO:
            return []
        case Op.DIV:
            return [other / level]
        case Op.RECIP:
            return [1 / level]
        case Op.ABS:
            return [level, -level]
        case Op.SQUARE:
            root = ONE if level is ONE else sqrt(level)
            return [root, -root]
        case Op.SQRT:
            return [level * level]
        case Op.POWER if is_first:
            return [level ** (1 / other)]
        case Op.EXP:
            return [log(level)]
    return []


def _roots_of_polynomial(node: Node, x: Node) -> list[Node]:
    """Return the roots of a line or a parabola in x, and none for anything else. A root that is not real is NaN."""
    match coefficients_in(node, x):
        case [constant, slope]:
            return [-constant / slope]
        case [constant, slope, curvature]:
            root = sqrt(slope * slope - 4 * curvature * constant)
            return [(sign * root - slope) / (2 * curvature) for sign in (1, -1)]
    return []


def _is_seam(condition: Node, users: Sequence[Node], x: Node, place: Node) -> bool:
    """Return whether a condition only chooses between branches that join smoothly here, as a Crystal Ball's do.

    Nodes that stand still serve a seam well, at a fraction of the work.
    """
    return bool(users) and all(
        user.op is Op.WHERE and user.args[0] is condition and _branches_join(user, x, place) for user in users
    )


def _branches_join(choice: Node, x: Node, place: Node) -> bool:
    """Return whether both branches have the same value and slope at this place, whatever the parameters are.

    Branches that meet at 0 do not count, since a power of the distance from a threshold may be any.
    """
    nodes = walk([choice])
    if any(node.op in (*SHAPES, Op.OPAQUE) for node in nodes):
        return False
    rng = np.random.default_rng(0)
    inputs = {node.payload: rng.uniform(0.5, 2, _PROBES) for node in nodes if node.op in (Op.SCALAR, Op.SYMBOL)}
    spare = max([node.payload + 1 for node in nodes if node.op is Op.PARAMETER], default=0)
    theta = list(rng.uniform(0.5, 2, (spare, _PROBES)))
    [at_place] = twin.evaluate([place], theta, inputs)
    # Only parameters can be differentiated by, so a spare one takes the place of x.
    branches = [substitute(branch, {x: parameter(spare)}) for branch in choice.args[1:]]
    slopes = [Derivatives().of(branch, spare) for branch in branches]
    first, second, first_slope, second_slope = twin.evaluate([*branches, *slopes], [*theta, at_place], inputs)
    with np.errstate(all="ignore"):
        jump = abs(first - second) + abs(first_slope - second_slope)
        return bool(np.all(first != 0) and np.all(jump < _SAME * (abs(first) + abs(first_slope))))
