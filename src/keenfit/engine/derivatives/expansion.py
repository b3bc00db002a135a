"""Rewrite sums over the data so that the loop adds up a few monomials and the chain rule is applied once, after it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from keenfit.engine.ir.graph import DATA, MINUS_ONE, ONE, ZERO, Node, sum_of, total, transform, walk
from keenfit.engine.ir.operation import Op

Monomial = tuple[int, ...]
Polynomial = dict[Monomial, Node]
MOST_MONOMIALS = 160  # each is a running sum; with more, expanding them takes longer than it saves
_HIGHEST_DEGREE = 24  # a longer product gains nothing by being multiplied out
_SUM_COST = 2  # a sum that does not fit in a register costs a load and a store as well


class _TooLarge(Exception):
    pass


def expand_sums(outputs: Sequence[Node], values: Sequence[Node]) -> list[Node]:
    """The same outputs, expanded if that makes the loop shorter.

    Nothing below ``values`` is opened: multiplying out a difference such as x - mu would lose its precision.
    """
    sums = [node for node in walk(outputs) if node.op is Op.SUM and node.payload == DATA]
    try:
        atoms, polynomials = _polynomials([node.args[0] for node in sums], set(walk(values)))
        products = _products({monomial for polynomial in polynomials for monomial in polynomial}, atoms)
    except _TooLarge:
        return list(outputs)
    rewritten = {
        node: sum_of(coefficient * total(products[monomial]) for monomial, coefficient in polynomial.items())
        for node, polynomial in zip(sums, polynomials, strict=True)
    }
    return min(list(outputs), transform(outputs, lambda node: node, rewritten), key=_loop_length)


def _loop_length(outputs: Sequence[Node]) -> int:
    return sum(_SUM_COST if node.op is Op.SUM else DATA in node.axes for node in walk(outputs))


def _polynomials(roots: list[Node], closed: set[Node]) -> tuple[list[Node], list[Polynomial]]:
    atoms: list[Node] = []
    known: dict[Node, Polynomial] = {}

    def opens(node: Node) -> bool:
        return bool(node.axes) and (
            node.op is Op.NEG or (node.op in (Op.ADD, Op.SUB, Op.MUL, Op.SQUARE) and node not in closed)
        )

    def of(node: Node) -> Polynomial:
        if node not in known:
            known[node] = {(len(atoms),): ONE} if node.axes else {(): node}
            atoms.append(node)
        return known[node]

    for node in walk(roots, keep=opens):
        a, b = of(node.args[0]), of(node.args[-1])
        if node.op in (Op.MUL, Op.SQUARE):
            terms = [(tuple(sorted(m + n)), c * d) for m, c in a.items() for n, d in b.items()]
        else:
            sign = ONE if node.op is Op.ADD else MINUS_ONE
            terms = [*(() if node.op is Op.NEG else a.items()), *((n, sign * d) for n, d in b.items())]
        polynomial = known[node] = Polynomial()
        for monomial, coefficient in terms:
            polynomial[monomial] = polynomial.get(monomial, ZERO) + coefficient
        if len(polynomial) > MOST_MONOMIALS // 4 or max(map(len, polynomial)) > _HIGHEST_DEGREE:
            raise _TooLarge
    return atoms, [of(root) for root in roots]


def _products(wanted: set[Monomial], atoms: list[Node]) -> dict[Monomial, Node]:
    """A node for each monomial, where possible as one product of two that exist already."""
    if len(wanted) > MOST_MONOMIALS:
        raise _TooLarge
    built: dict[Monomial, Node] = {(): ONE}
    built.update({(atom,): atoms[atom] for monomial in sorted(wanted) for atom in monomial})

    def build(monomial: Monomial) -> Node:
        if monomial not in built:
            have = Counter(monomial)
            splits = [
                (part, tuple(sorted((have - Counter(part)).elements())))
                for part in built
                if 0 < len(part) < len(monomial) and all(part.count(atom) <= have[atom] for atom in part)
            ]
            # Even splits keep the chain of dependent products short, and their values in range.
            part, rest = max(splits, key=lambda s: (s[1] in built, min(map(len, s)) if s[1] in built else len(s[0])))
            built[monomial] = built[part] * build(rest)
        return built[monomial]

    for monomial in sorted(wanted, key=lambda monomial: (len(monomial), monomial)):
        build(monomial)
    return built
