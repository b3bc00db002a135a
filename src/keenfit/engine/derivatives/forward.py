"""This module finds the exact derivatives of graphs, in forward mode."""

from __future__ import annotations

from collections.abc import Callable

from keenfit.engine.ir.graph import MINUS_ONE, ONE, ZERO, Node, make, sum_of, total, walk
from keenfit.engine.ir.operation import OPERATIONS, Op


class Derivatives:
    """This differentiates graphs by their parameters, and remembers what it has done.

    With ``careful``, 0 times infinity counts as 0. That is the right limit for the derivative of x**b at x = 0 or of
    a step whose exponential has overflowed, but it is slower, so it is kept for where the plain rules give NaN.
    """

    def __init__(self, careful: bool = False) -> None:
        self._careful = careful
        self._known: dict[int, dict[Node, Node]] = {}

    def of(self, root: Node, index: int) -> Node:
        """Return the derivative of a graph by the parameter of this index."""
        known = self._known.setdefault(index, {})
        for node in walk([root], skip=known, keep=lambda node: node.varies >> index & 1):
            rule = OPERATIONS[node.op].derivative
            known[node] = rule(self, node, *[known.get(arg, ZERO) for arg in node.args]) if rule else ZERO
        return known.get(root, ZERO)

    def gradient(self, root: Node, count: int) -> list[Node]:
        return [self.of(root, index) for index in range(count)]

    def times(self, a: Node, b: Node) -> Node:
        """Return a product, with what is the same at every point moved to the front, where it leaves the loop."""
        if a is ZERO or b is ZERO:
            return ZERO
        if self._careful and Op.CONST not in (a.op, b.op):
            return make(Op.ABSORB, (a, b))
        fixed_a, running_a = _split(a)
        fixed_b, running_b = _split(b)
        return (fixed_a * fixed_b) * (running_a * running_b)

    def total(self, a: Node, axis: str) -> Node:
        """Return a sum along an axis, with what is the same at every point taken out of it."""
        fixed, running = _split(a)
        return total(a, axis) if self._careful else fixed * total(running, axis)


def chain_rule(*partials: Callable[..., Node] | None) -> Callable[..., Node]:
    """Return a function's rule. Each partial derivative takes its node and then its arguments; None stands for 0."""

    def rule(d: Derivatives, node: Node, *slopes: Node) -> Node:
        pairs = zip(partials, slopes, strict=True)
        return sum_of(d.times(by(node, *node.args), slope) for by, slope in pairs if by and slope is not ZERO)

    return rule


def _split(node: Node) -> tuple[Node, Node]:
    """Return the factor of a node that is the same at every point, and the rest."""
    if not node.axes:
        return node, ONE
    if node.op is Op.NEG:
        fixed, running = _split(node.args[0])
        return MINUS_ONE * fixed, running
    if node.op is Op.MUL and not node.args[0].axes:
        return node.args[0], node.args[1]
    return ONE, node
