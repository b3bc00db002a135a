"""Discrete variables, which are summed over where others are integrated.

A factor in categories alone counts as it is written, and an ordinary shape with one among its arguments is normalised
in each category. Anything else that holds one is a density in it too.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from keenfit.engine.ir.graph import (
    IN_PRODUCTS,
    ZERO,
    Node,
    const,
    equal,
    factors_of,
    product_of,
    substitute,
    sum_of,
    table,
    walk,
    where,
)
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.scaling import integral
from keenfit.engine.math.functions import call, exp, log
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.errors import InputError
from keenfit.models.model import variable
from keenfit.models.shape import is_convolution, shape_of

MOST_CATEGORIES = 1000
MOST_COMBINATIONS = 1_000_000  # of all the variables together; a pass of the fit may visit each
_MOST_WRITTEN_OUT = 64  # combinations; the graph grows with their number
FEW = 8  # up to so many are written out, each with a graph of its own


@dataclass(frozen=True)
class Categories:
    """The values of variable k. Their sum is either ``written_out`` or a loop."""

    k: int
    values: tuple[float, ...]
    written_out: bool

    def weighed(self, root: Node) -> set[Node]:
        """The nodes that say how likely each category is."""
        found = {variable(self.k)}
        for node in walk([root]):
            is_conditional = is_convolution(node) or (node.op is Op.SHAPE and not shape_of(node).is_rate)
            if not found.isdisjoint(node.args[:1] if is_conditional else node.args):
                found.add(node)
        return found

    def total(self, node: Node, counts: Callable[[Node], Node] | None = None) -> Node:
        """The sum over all of them, or over those for which ``counts`` holds."""
        x = variable(self.k)
        node = node if counts is None else where(counts(x), node, 0)
        if self.written_out:
            return sum_of(substitute(node, {x: const(value)}) for value in self.values)
        axis = f"{len(self.values)} categories of {self.k}"
        return integral(substitute(node, {x: table(self.values, axis)}), table([1] * len(self.values), axis), axis)

    def in_each(self, node: Node, build: Callable[[Node], Node]) -> Node:
        """What ``build`` makes of the node, as a choice among the categories: so it is worked out once for each, and
        not for each event."""
        x = variable(self.k)
        if not self.written_out or x not in walk([node]):
            return build(node)
        chosen = build(substitute(node, {x: const(self.values[0])}))
        for value in self.values[1:]:
            chosen = where(equal(x, value), build(substitute(node, {x: const(value)})), chosen)
        return chosen


def categories_among(values: Mapping[int, tuple[float, ...]]) -> dict[int, Categories]:
    """Return the categories of these variables, of which the first small ones are written out."""
    found = {}
    copies = 1
    for k, own in values.items():
        written_out = len(own) <= FEW and copies * len(own) <= _MOST_WRITTEN_OUT
        copies *= len(own) if written_out else 1
        found[k] = Categories(k, own, written_out)
    return found


def refuse_many_combinations(categories: Iterable[Categories]) -> None:
    """Refuse categories whose sum, which normalises the model, would take too long."""
    combinations = math.prod(len(one.values) for one in categories)
    if combinations > MOST_COMBINATIONS:
        raise InputError(
            f"The categories have {combinations:,} combinations, and the model is summed over at most"
            f" {MOST_COMBINATIONS:,}. List only the values that can occur; or, if the variables are independent, fit"
            " each in a cost of its own and add the costs."
        )


@cached(MODELS)
def without_overflow(root: Node) -> Node:
    """A product with a factorial in it becomes one exponential: mu^x and x! overflow long before their ratio."""

    def is_factorial(node: Node) -> bool:
        return node.op is Op.WHERE and node.args[1] is ZERO and node.args[2].op is Op.GAMMA

    def joined(node: Node) -> Node:
        if node.op not in IN_PRODUCTS or not any(is_factorial(factor) for _, factor in factors_of(node)):
            return node
        logarithms, rest, beyond = [], [], []
        for power, factor in factors_of(node):
            if is_factorial(factor):
                logarithms.append(power * call(Op.GAMMALN, factor.args[2].args[0]))
                beyond.append(factor.args[0])
            elif factor.op is Op.EXP:
                logarithms.append(power * factor.args[0])
            elif factor.op is Op.POWER:
                logarithms.append(power * call(Op.ABSORB, factor.args[1], log(factor.args[0])))
            else:
                rest.append(factor**power)
        whole = exp(sum_of(logarithms))
        for is_beyond in beyond:
            whole = where(is_beyond, 0, whole)
        return product_of(rest) * whole

    products = [node for node in walk([root]) if node.op in IN_PRODUCTS]
    inner = {arg for node in products for arg in node.args}
    return substitute(
        root, {node: other for node in products if node not in inner and (other := joined(node)) is not node}
    )
