"""A product or sum multiplied out, so that what does not run along an integral can stand in front of it."""

from __future__ import annotations

from collections.abc import Callable, Container

from keenfit.engine.ir.graph import MINUS_ONE, ONE, ZERO, Node, product_of, walk
from keenfit.engine.ir.operation import Op

Polynomial = dict[tuple[int, ...], Node]
_OPENED = frozenset([Op.ADD, Op.SUB, Op.NEG, Op.MUL, Op.DIV, Op.SQUARE])


def separate(
    root: Node, inner: Container[Node], is_outer: Callable[[Node], object], most: int
) -> list[tuple[Node, Node]] | None:
    """Pairs of a coefficient that is not ``inner`` and a part that is, whose products add up to the root.

    Only what is both inner and outer is opened, and a part that cannot be stays both. None if it takes more than
    ``most`` pairs.
    """
    atoms: list[Node] = []
    known: dict[Node, Polynomial] = {}

    def of(node: Node, runs: bool) -> Polynomial:
        if node not in known:
            known[node] = {(len(atoms),): ONE} if runs else {(): node}
            atoms.append(node)
        return known[node]

    def times(a: Polynomial, b: Polynomial) -> list[tuple[tuple[int, ...], Node]]:
        return [(tuple(sorted(m + n)), c * d) for m, c in a.items() for n, d in b.items()]

    for node in walk([root], keep=lambda node: node.op in _OPENED and node in inner and is_outer(node)):
        a, last = of(node.args[0], node.args[0] in inner), node.args[-1]
        b = of(1 / last if node.op is Op.DIV else last, last in inner)
        if node.op in (Op.ADD, Op.SUB, Op.NEG):
            sign = ONE if node.op is Op.ADD else MINUS_ONE
            terms = [*(() if node.op is Op.NEG else a.items()), *((n, sign * d) for n, d in b.items())]
        elif len(a) * len(b) > 4 * most:
            return None
        else:
            terms = times(a, b)
        polynomial = known[node] = Polynomial()
        for monomial, coefficient in terms:
            polynomial[monomial] = polynomial.get(monomial, ZERO) + coefficient
    parts: dict[Node, Node] = {}
    for monomial, coefficient in of(root, root in inner).items():
        parts[coefficient] = parts.get(coefficient, ZERO) + product_of(atoms[k] for k in monomial)
    return list(parts.items()) if len(parts) <= most else None
