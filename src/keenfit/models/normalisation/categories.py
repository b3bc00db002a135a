"""Categories are discrete variables, which are summed over where others are integrated.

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

MOST_CATEGORIES = 1000  # of one variable; a pass of the fit visits each
MOST_COMBINATIONS = 1_000_000  # of all the variables together; a pass of the fit may visit each
_MOST_WRITTEN_OUT = 64  # combinations; the graph grows with their number
FEW = 8  # up to so many are written out, each with a graph of its own


@dataclass(frozen=True)
class Categories:
    """These are the values of variable k. A sum over them is either ``written_out`` or a loop."""

    k: int
    values: tuple[float, ...]
    written_out: bool

    def weighed(self, root: Node) -> set[Node]:
        """Return the nodes that say how likely each category is."""
        found = {variable(self.k)}
        for node in walk([root]):
            is_conditional = is_convolution(node) or (node.op is Op.SHAPE and not shape_of(node).is_rate)
            if not found.isdisjoint(node.args[:1] if is_conditional else node.args):
                found.add(node)
        return found

    def total(self, node: Node, counts: Callable[[Node], Node] | None = None) -> Node:
        """Return the node's sum over all the categories, or over those for which ``counts`` holds."""
        x = variable(self.k)
        node = node if counts is None else where(counts(x), node, 0)
        if self.written_out:
            return sum_of(substitute(node, {x: const(value)}) for value in self.values)
        axis = f"{len(self.values)} categories of {self.k}"
        return integral(substitute(node, {x: table(self.values, axis)}), table([1] * len(self.values), axis), axis)

    def in_each(self, node: Node, build: Callable[[Node], Node]) -> Node:
        """Return what ``build`` makes of the node, as a choice among the categories.

        So it is worked out once for each category, and not for each event.
        """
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
        if written_out:
            copies *= len(own)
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
    """Return the model with each product that has a factorial in it as one exponential.

    The factors of Poisson's mu^x/x! overflow long before their ratio does.
    """
    products = [node for node in walk([root]) if node.op in IN_PRODUCTS]
    inner = {arg for node in products for arg in node.args}
    with_factorials = [
        node for node in products if node not in inner and any(_is_factorial(one) for _, one in factors_of(node))
    ]
    return substitute(root, {node: _as_one_exponential(node) for node in with_factorials})


def _is_factorial(node: Node) -> bool:
    """Return whether the node is a gamma function that is 0 for negative numbers, as a factorial is traced."""
    return node.op is Op.WHERE and node.args[1] is ZERO and node.args[2].op is Op.GAMMA


def _as_one_exponential(product: Node) -> Node:
    logarithms = []
    others = []
    conditions_for_zero = []
    for power, factor in factors_of(product):
        if _is_factorial(factor):
            is_negative, _, gamma = factor.args
            logarithms.append(power * call(Op.GAMMALN, gamma.args[0]))
            conditions_for_zero.append(is_negative)
        elif factor.op is Op.EXP:
            logarithms.append(power * factor.args[0])
        elif factor.op is Op.POWER:
            base, exponent = factor.args
            logarithms.append(power * call(Op.ABSORB, exponent, log(base)))
        else:
            others.append(factor**power)
    whole = exp(sum_of(logarithms))
    for condition in conditions_for_zero:
        whole = where(condition, 0, whole)
    return product_of(others) * whole
