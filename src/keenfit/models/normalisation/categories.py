"""Discrete variables, which are summed over where others are integrated.

A factor in categories alone counts as it is written, and an ordinary shape with one among its arguments is normalised
in each category. Anything else that holds one is a density in it too.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from keenfit.engine.ir.graph import Node, const, equal, substitute, sum_of, table, walk, where
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.scaling import integral
from keenfit.models.model import variable
from keenfit.models.shape import is_convolution, shape_of

MOST_CATEGORIES = 1000
FEW = 8  # up to so many are written out, each with a graph of its own


@dataclass(frozen=True)
class Categories:
    """The values of variable k."""

    k: int
    values: tuple[float, ...]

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
        if len(self.values) <= FEW:
            return sum_of(substitute(node, {x: const(value)}) for value in self.values)
        axis = f"{len(self.values)} categories of {self.k}"
        return integral(substitute(node, {x: table(self.values, axis)}), table([1] * len(self.values), axis), axis)

    def in_each(self, node: Node, build: Callable[[Node], Node]) -> Node:
        """What ``build`` makes of the node, as a choice among the categories: so it is worked out once for each, and
        not for each event."""
        x = variable(self.k)
        if len(self.values) > FEW or x not in walk([node]):
            return build(node)
        chosen = build(substitute(node, {x: const(self.values[0])}))
        for value in self.values[1:]:
            chosen = where(equal(x, value), build(substitute(node, {x: const(value)})), chosen)
        return chosen
