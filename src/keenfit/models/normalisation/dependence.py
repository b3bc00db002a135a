"""This module keeps track of the variables that each node of a model is a density in."""

from __future__ import annotations

from typing import TYPE_CHECKING

from keenfit.engine.ir.graph import Node, walk
from keenfit.engine.ir.structure import depending_on
from keenfit.models.model import variable
from keenfit.models.shape import SHAPES

if TYPE_CHECKING:
    from keenfit.models.normalisation.lowering import Lowering


def with_shapes(root: Node) -> set[Node]:
    """Return the nodes that have a shape in them."""
    return depending_on(root, [node for node in walk([root]) if node.op in SHAPES])


class Dependence:
    """This knows the nodes of a model, and those that it has been shown since."""

    def __init__(self, lowering: Lowering) -> None:
        self._lowering = lowering
        self.shaped = lowering.shaped
        self._moving = list(lowering.moving)
        for k, categories in lowering.categories.items():
            self._moving[k] = frozenset(categories.weighed(lowering.root))

    def variables(self, node: Node) -> frozenset[int]:
        """Return the fitted variables that the node is a density in."""
        return frozenset(k for k in self._lowering.fitted if node in self._moving[k])

    def continuous(self, node: Node) -> frozenset[int]:
        return self.variables(node) & self._lowering.continuous

    def columns(self, node: Node) -> list[int]:
        """Return all the variables in any graph, whether they are fitted or given."""
        nodes = set(walk([node]))
        return [k for k in range(len(self._lowering.layout)) if variable(k) in nodes]

    def learn(self, product: Node, variables: frozenset[int]) -> None:
        """Take in a new product of the model's nodes, which is a density in these variables."""
        for k in variables:
            self._moving[k] |= depending_on(product, [variable(k)])
        for k, categories in self._lowering.categories.items():
            if k not in variables:
                self._moving[k] |= categories.weighed(product)
        self.shaped |= with_shapes(product)
