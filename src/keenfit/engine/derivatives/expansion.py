"""Expanding the sums over the data lets the loop add up a few monomials, and applies the chain rule once, after it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from keenfit.engine.ir.graph import DATA, MINUS_ONE, ONE, ZERO, Node, sum_of, total, transform, walk
from keenfit.engine.ir.operation import Op

Monomial = tuple[int, ...]  # the sorted numbers of its atoms, which are nodes that are not multiplied out
Polynomial = dict[Monomial, Node]  # the coefficients, which are the same at every point
MOST_MONOMIALS = 160  # each is a running sum; with more, expanding them takes longer than it saves
_MOST_IN_ONE_NODE = MOST_MONOMIALS // 4  # a node with more would nearly always lead to too many in all
_HIGHEST_DEGREE = 24  # a longer product gains nothing by being multiplied out
_SUM_COST = 2  # a sum that does not fit in a register costs a load and a store as well


class _TooLarge(Exception):
    """The expansion would not pay."""


def expand_sums(outputs: Sequence[Node], values: Sequence[Node]) -> list[Node]:
    """Return the same outputs, expanded if that makes the loop shorter.

    Nothing below ``values`` is opened: multiplying out a difference such as x - mu would lose its precision.
    """
    sums = [node for node in walk(outputs) if node.op is Op.SUM and node.reduced_axis == DATA]
    expansion = _Expansion(closed=set(walk(values)))
    try:
        polynomials = expansion.polynomials([node.args[0] for node in sums])
        products = _products({monomial for polynomial in polynomials for monomial in polynomial}, expansion.atoms)
    except _TooLarge:
        return list(outputs)
    rewritten = {
        node: sum_of(coefficient * total(products[monomial]) for monomial, coefficient in polynomial.items())
        for node, polynomial in zip(sums, polynomials, strict=True)
    }
    return min(list(outputs), transform(outputs, lambda node: node, rewritten), key=_loop_length)


def _loop_length(outputs: Sequence[Node]) -> int:
    """Return roughly how many instructions the loop over the data has."""
    return sum(_SUM_COST if node.op is Op.SUM else DATA in node.axes for node in walk(outputs))


class _Expansion:
    """An expansion multiplies out sums and products, but none that is ``closed``."""

    def __init__(self, closed: set[Node]) -> None:
        self.atoms: list[Node] = []
        self._closed = closed
        self._known: dict[Node, Polynomial] = {}

    def polynomials(self, roots: list[Node]) -> list[Polynomial]:
        for node in walk(roots, keep=self._opens):
            polynomial = _combined(node.op, self._of(node.args[0]), self._of(node.args[-1]))
            if len(polynomial) > _MOST_IN_ONE_NODE or max(map(len, polynomial)) > _HIGHEST_DEGREE:
                raise _TooLarge
            self._known[node] = polynomial
        return [self._of(root) for root in roots]

    def _opens(self, node: Node) -> bool:
        if not node.axes:
            return False
        return node.op is Op.NEG or (node.op in (Op.ADD, Op.SUB, Op.MUL, Op.SQUARE) and node not in self._closed)

    def _of(self, node: Node) -> Polynomial:
        """Return the polynomial of a node that was opened; any other becomes an atom or a coefficient."""
        if node not in self._known:
            self._known[node] = {(len(self.atoms),): ONE} if node.axes else {(): node}
            self.atoms.append(node)
        return self._known[node]


def _combined(op: Op, first: Polynomial, last: Polynomial) -> Polynomial:
    """Return the polynomial of an operation, from those of its first and its last argument."""
    if op in (Op.MUL, Op.SQUARE):
        summands = [(tuple(sorted(m + n)), c * d) for m, c in first.items() for n, d in last.items()]
    else:
        sign = ONE if op is Op.ADD else MINUS_ONE
        summands = [] if op is Op.NEG else list(first.items())
        summands += [(monomial, sign * coefficient) for monomial, coefficient in last.items()]
    polynomial: Polynomial = {}
    for monomial, coefficient in summands:
        polynomial[monomial] = polynomial.get(monomial, ZERO) + coefficient
    return polynomial


def _products(wanted: set[Monomial], atoms: list[Node]) -> dict[Monomial, Node]:
    """Return a node for each monomial, where possible as one product of two that exist already."""
    if len(wanted) > MOST_MONOMIALS:
        raise _TooLarge
    built: dict[Monomial, Node] = {(): ONE}
    built.update({(atom,): atoms[atom] for monomial in sorted(wanted) for atom in monomial})

    def build(monomial: Monomial) -> Node:
        if monomial not in built:
            part, rest = _best_split(monomial, built)
            built[monomial] = built[part] * build(rest)
        return built[monomial]

    for monomial in sorted(wanted, key=lambda monomial: (len(monomial), monomial)):
        build(monomial)
    return built


def _best_split(monomial: Monomial, built: dict[Monomial, Node]) -> tuple[Monomial, Monomial]:
    """Return a factor of the monomial that is built, and the rest.

    Best are two factors that are both built, and even ones: they keep the chain of dependent products short, and their
    values in range. Otherwise the longest built factor is taken.
    """
    powers = Counter(monomial)
    splits = []
    for part in built:
        if 0 < len(part) < len(monomial) and all(part.count(atom) <= powers[atom] for atom in part):
            rest = tuple(sorted((powers - Counter(part)).elements()))
            splits.append((part, rest))

    def merit(split: tuple[Monomial, Monomial]) -> tuple[bool, int]:
        part, rest = split
        return (True, min(len(part), len(rest))) if rest in built else (False, len(part))

    return max(splits, key=merit)
