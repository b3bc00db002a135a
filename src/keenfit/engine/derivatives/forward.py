"""Exact derivatives of graphs, in forward mode."""

from __future__ import annotations

from keenfit.engine.ir.graph import MINUS_ONE, ONE, ZERO, Node, make, sum_of, total, walk, where
from keenfit.engine.math.functions import FUNCTIONS


class Derivatives:
    """Differentiates with respect to parameters, remembering what it has done.

    With ``careful``, 0 times infinity counts as 0. That is the right limit for the derivative of x**b at x = 0 or of
    a step whose exponential has overflowed, but it is slower, so it is kept for where the plain rules give NaN.
    """

    def __init__(self, careful: bool = False) -> None:
        self._careful = careful
        self._known: dict[int, dict[Node, Node]] = {}

    def of(self, root: Node, index: int) -> Node:
        known = self._known.setdefault(index, {})
        for node in walk([root], skip=known, keep=lambda node: node.varies >> index & 1):
            known[node] = self._rule(node, [known.get(arg, ZERO) for arg in node.args])
        return known.get(root, ZERO)

    def gradient(self, root: Node, count: int) -> list[Node]:
        return [self.of(root, index) for index in range(count)]

    def times(self, a: Node, b: Node) -> Node:
        """A product, with what is the same at every point moved to the front, where it leaves the loop."""
        if a is ZERO or b is ZERO:
            return ZERO
        if self._careful and "const" not in (a.op, b.op):
            return make("absorb", (a, b))
        (fixed_a, running_a), (fixed_b, running_b) = _split(a), _split(b)
        return (fixed_a * fixed_b) * (running_a * running_b)

    def total(self, a: Node, axis: str) -> Node:
        fixed, running = _split(a)
        return total(a, axis) if self._careful else fixed * total(running, axis)

    def _rule(self, node: Node, d: list[Node]) -> Node:
        times, args = self.times, node.args
        match node.op:
            case "parameter":
                return ONE
            case "add":
                return d[0] + d[1]
            case "sub":
                return d[0] - d[1]
            case "neg":
                return -d[0]
            case "mul":
                return times(d[0], args[1]) + times(args[0], d[1])
            case "absorb":
                pairs = ((d[0], args[1]), (args[0], d[1]))
                return sum_of(make("absorb", pair) for pair in pairs if ZERO not in pair)
            case "square":
                return times(2 * d[0], args[0])
            case "div":
                return times(d[0] - times(node, d[1]), 1 / args[1])
            case "recip":
                return -times(times(node, d[0]), node)
            case "abs":
                return times(where(args[0] < 0, -1, 1), d[0])
            case "where":
                return where(args[0], d[1], d[2])
            case "lt" | "le" | "eq" | "lookup":
                return ZERO
            case "exp_like":
                return times(node, d[1])
            case "sum":
                return self.total(d[0], node.payload)
            case "sum_log":
                return self.total(times(d[0], 1 / args[0]), node.payload)
            case "opaque":
                return sum_of(times(_opaque_partial(node, k), d[k]) for k in range(len(args)) if d[k] is not ZERO)
        partials = zip(FUNCTIONS[node.op].partials, d, strict=True)
        return sum_of(
            times(partial(node, *args), slope) for partial, slope in partials if partial and slope is not ZERO
        )


def _opaque_partial(node: Node, argument: int) -> Node:
    slot, variables, taken = node.payload
    return make("opaque", node.args, (slot, variables, tuple(sorted((*taken, argument - variables)))))


def _split(node: Node) -> tuple[Node, Node]:
    if not node.axes:
        return node, ONE
    if node.op == "neg":
        fixed, running = _split(node.args[0])
        return MINUS_ONE * fixed, running
    if node.op == "mul" and not node.args[0].axes:
        return node.args[0], node.args[1]
    return ONE, node
