"""This module multiplies out sums and products, so that an integral can be taken apart into cheaper ones."""

from __future__ import annotations

from collections.abc import Callable, Container, Iterable, Sequence
from typing import NamedTuple

from keenfit.engine.ir.graph import MINUS_ONE, ONE, ZERO, Node, factors_of, product_of, sum_of, terms_of, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import depending_on
from keenfit.engine.math.functions import exp
from keenfit.engine.runtime.caches import PARTS, cached
from keenfit.models.model import variable

# A monomial is a sorted tuple of the numbers of its atoms, and a polynomial gives the coefficient of each.
_Polynomial = dict[tuple[int, ...], Node]
_OPENED = frozenset([Op.ADD, Op.SUB, Op.NEG, Op.MUL, Op.DIV, Op.SQUARE])
_BEFORE_GATHERING = 4  # times the most monomials: like ones are gathered only after a product has been multiplied out
_MOST_PRODUCTS = 256  # of one density; the graph of its normalisation grows with them
_MOST_POWERS = 16  # of a polynomial in one variable


class Monomial(NamedTuple):
    """A monomial is a coefficient times atoms, which are the nodes that were not multiplied out."""

    coefficient: Node
    atoms: tuple[Node, ...]


class _Expansion:
    """An expansion knows the polynomial of each node that it has met."""

    def __init__(self, inner: Container[Node]) -> None:
        self._inner = inner
        self._atoms: list[Node] = []
        self._known: dict[Node, _Polynomial] = {}

    def _of(self, node: Node, is_inner: bool) -> _Polynomial:
        if node not in self._known:
            self._known[node] = {(len(self._atoms),): ONE} if is_inner else {(): node}
            self._atoms.append(node)
        return self._known[node]

    def open(self, node: Node, most: int) -> bool:
        """Work out a node's polynomial from those of its arguments. Return False if it would have too many terms."""
        last = node.args[-1]
        a = self._of(node.args[0], node.args[0] in self._inner)
        b = self._of(1 / last if node.op is Op.DIV else last, last in self._inner)
        if node.op in (Op.ADD, Op.SUB, Op.NEG):
            sign = ONE if node.op is Op.ADD else MINUS_ONE
            terms = [] if node.op is Op.NEG else list(a.items())
            terms += [(monomial, sign * coefficient) for monomial, coefficient in b.items()]
        elif len(a) * len(b) > _BEFORE_GATHERING * most:
            return False
        else:
            terms = [(tuple(sorted(m + n)), c * d) for m, c in a.items() for n, d in b.items()]
        gathered: _Polynomial = {}
        for monomial, coefficient in terms:
            gathered[monomial] = gathered.get(monomial, ZERO) + coefficient
        self._known[node] = gathered
        return True

    def monomials(self, node: Node) -> list[Monomial]:
        polynomial = self._of(node, node in self._inner)
        return [Monomial(factor, tuple(self._atoms[k] for k in own)) for own, factor in polynomial.items()]


def multiply_out(
    root: Node, inner: Container[Node], opens: Callable[[Node], object], most: int
) -> list[Monomial] | None:
    """Return monomials that add up to the root, or None if there would be far more than ``most``.

    Nodes that are not ``inner`` go into the coefficients. Of the others, arithmetic that ``opens`` is multiplied out.
    """
    expansion = _Expansion(inner)
    for node in walk([root], keep=lambda node: node.op in _OPENED and node in inner and opens(node)):
        if not expansion.open(node, most):
            return None
    return expansion.monomials(root)


def separate(
    root: Node, inner: Container[Node], is_outer: Callable[[Node], object], most: int
) -> list[tuple[Node, Node]] | None:
    """Return pairs of a coefficient that is not ``inner`` and a part that is, whose products add up to the root.

    Only what is both inner and outer is opened, and a part that cannot be opened stays both. The answer is None if it
    takes more than ``most`` pairs.
    """
    monomials = multiply_out(root, inner, is_outer, most)
    if monomials is None:
        return None
    parts: dict[Node, Node] = {}
    for coefficient, atoms in monomials:
        parts[coefficient] = parts.get(coefficient, ZERO) + product_of(atoms)
    return list(parts.items()) if len(parts) <= most else None


def coefficients_in(root: Node, x: Node) -> list[Node] | None:
    """Return the coefficients of a polynomial in x, from the constant up, or None if the root is no such thing."""
    monomials = multiply_out(root, depending_on(root, [x]), lambda node: True, _MOST_POWERS)
    if monomials is None or any(atom is not x for _, atoms in monomials for atom in atoms):
        return None
    by_power = {len(atoms): coefficient for coefficient, atoms in monomials}
    return [by_power.get(power, ZERO) for power in range(max(by_power) + 1)]


def with_parameters(roots: Iterable[Node]) -> set[Node]:
    """Return the nodes whose value depends on a parameter. ``varies`` would miss those that have no derivative."""
    found: set[Node] = set()
    for node in walk(roots):
        if node.op is Op.PARAMETER or not found.isdisjoint(node.args):
            found.add(node)
    return found


def _is_distance(node: Node) -> bool:
    """Return whether the node is a sum such as x - y or x - mu, which may be far smaller than its terms.

    Multiplying out its powers would then lose their precision.
    """
    return node.op in (Op.ADD, Op.SUB) and any(term.op is Op.SYMBOL for _, term in terms_of(node))


@cached(PARTS)
def without_parameters_inside(form: Node, variables: frozenset[int]) -> tuple[tuple[Node, Node], ...] | None:
    """Return a form with parameters as pairs of a coefficient and a part that has none, if it is such a sum."""
    fitted = with_parameters([form])
    inner = depending_on(form, map(variable, variables))
    pairs = separate(form, inner, lambda node: node in fitted and not _is_distance(node), _MOST_PRODUCTS)
    if form not in fitted or pairs is None or with_parameters(part for _, part in pairs):
        return None
    return tuple(pairs)


class Factor(NamedTuple):
    """A factor is the part of a product that depends on these variables."""

    form: Node
    variables: frozenset[int]


class Product(NamedTuple):
    """A product has a coefficient, and factors that share out all the variables among them."""

    coefficient: Node
    factors: tuple[Factor, ...]


@cached(PARTS)
def by_variable(form: Node, variables: frozenset[int]) -> tuple[Product, ...] | None:
    """Return a form as a sum of products whose factors each have fewer variables, or None if it is no such sum."""
    sorter = _Sorter(variables)
    monomials = sorter.monomials(form)
    if monomials is None:
        return None
    coefficients: dict[tuple[Factor, ...], Node] = {}
    for monomial in monomials:
        coefficient, factors = sorter.product(monomial)
        if len(factors) == 1:
            return None
        coefficients[factors] = coefficients.get(factors, ZERO) + coefficient
    if len(coefficients) > _MOST_PRODUCTS:
        return None
    return tuple(Product(coefficient, factors) for factors, coefficient in coefficients.items())


def gathered(factors: Iterable[Factor]) -> list[Factor]:
    """Return the same product, with its factors gathered so that no two share a variable."""
    groups: list[Factor] = []
    for form, variables in factors:
        for other in [group for group in groups if group.variables & variables]:
            groups.remove(other)
            form = other.form * form
            variables |= other.variables
        groups.append(Factor(form, variables))
    return groups


class _Sorter:
    """A sorter sorts the parts of a form by the variables that they depend on."""

    def __init__(self, variables: frozenset[int]) -> None:
        self._variables = variables
        self._used: dict[Node, frozenset[int]] = {variable(k): frozenset([k]) for k in variables}
        self._ranks: dict[Node, int] = {}

    def _used_by(self, root: Node) -> frozenset[int]:
        for node in walk([root], skip=self._used):
            self._used[node] = frozenset().union(*(self._used[arg] for arg in node.args))
        return self._used[root]

    def monomials(self, form: Node) -> list[Monomial] | None:
        """Return the form with all arithmetic that joins several variables multiplied out."""
        inner = {node for node in walk([form]) if self._used_by(node)}

        def opens(node: Node) -> bool:
            return len(self._used_by(node)) > 1 and not _is_distance(node)

        return multiply_out(form, inner, opens, _MOST_PRODUCTS)

    def product(self, monomial: Monomial) -> Product:
        """Return a monomial with its atoms gathered by their variables. A variable that it lacks gets the factor 1."""
        coefficient = monomial.coefficient
        factors = []
        for power, base in self._powers(monomial.atoms):
            if self._used_by(base):
                factors.append(Factor(base**power, self._used_by(base)))
            else:
                coefficient *= base**power
        missing = self._variables.difference(*(factor.variables for factor in factors))
        factors += [Factor(ONE, frozenset([k])) for k in missing]
        return Product(coefficient, tuple(sorted(gathered(factors), key=lambda factor: min(factor.variables))))

    def _powers(self, atoms: Sequence[Node]) -> list[tuple[int, Node]]:
        """Return the atoms' smallest factors with their powers, in an order that makes equal products the same node."""
        powers: dict[Node, int] = {}
        for power, factor in factors_of(product_of(atoms)):
            for base in self._exponentials(factor):
                self._ranks.setdefault(base, len(self._ranks))
                powers[base] = powers.get(base, 0) + power
        return [(powers[base], base) for base in sorted(powers, key=self._ranks.__getitem__)]

    def _exponentials(self, factor: Node) -> list[Node]:
        """Return exp(f(x) + g(y)) as exp(f(x)) and exp(g(y)), and any other factor as it is."""
        is_joint = factor.op is Op.EXP and len(self._used_by(factor)) > 1
        monomials = self.monomials(factor.args[0]) if is_joint else None
        if monomials is None:
            return [factor]
        summands: dict[frozenset[int], list[Node]] = {}
        for coefficient, atoms in monomials:
            summand = coefficient * product_of(atoms)
            summands.setdefault(self._used_by(summand), []).append(summand)
        return [exp(sum_of(own)) for own in summands.values()]
