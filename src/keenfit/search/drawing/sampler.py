"""The sampler draws candidate starts from what the model's graph says about each parameter.

Nothing here knows a formula. Parameters are chosen from the outside in, so that the terms of a sum are comparable, the
argument of a function changes by a sensible amount across the data, and something added to x puts a feature where the
data stands out. That makes the draws independent of units. The rule for each kind of node is in ``sums``, ``products``,
``shapes`` and ``functions``.
"""

from __future__ import annotations

import numpy as np

from keenfit.costs.search_data import SearchData
from keenfit.engine.ir.graph import IN_PRODUCTS, Array, Node, factors_of, parameter, terms_of
from keenfit.engine.ir.operation import Op
from keenfit.models.features import PERIODIC, places_of
from keenfit.search.drawing.data_scales import DataScales
from keenfit.search.drawing.dice import Dice
from keenfit.search.drawing.draft import SUMS, Draft, Outline, Parts, Target
from keenfit.search.drawing.functions import parts_of_function
from keenfit.search.drawing.products import parts_of_product
from keenfit.search.drawing.shapes import parts_of_shape
from keenfit.search.drawing.sums import parts_of_sum

_DEEPEST = 60  # levels of the graph; what lies deeper is drawn without a target
_FRACTION = (0.02, 0.98)  # of its range: a fraction starts clear of its limits
_COMPLEX_EXPONENT = (0.3, 1.1)  # as of a constant-phase element in a circuit
# A parameter that has no target is of the order of 1, and mostly positive.
_ANY_SIZE = (0.1, 10)
_CHANCE_OF_POSITIVE = 0.8


class StartSampler:
    """A sampler draws starts for the parameters of one term, within their limits."""

    def __init__(self, search_data: SearchData, lower: Array, upper: Array, rng: np.random.Generator) -> None:
        self.search_data = search_data
        self._lower = lower
        self._upper = upper
        self._rng = rng
        self._outline = Outline(search_data)
        self._scales = DataScales(search_data)

    def draw(self, count: int, given: Array) -> Array:
        """Return so many starts, as (count, parameters).

        The entries of ``given`` that are not NaN are kept. It may have one row, or one for each start.
        """
        data = self.search_data
        size = given.shape[-1]
        dice = Dice(self._rng, count)
        draft = Draft(data, self._outline, self._scales, dice, np.broadcast_to(given, (count, size)))
        with np.errstate(all="ignore"):
            self._choose_fractions(draft)
            for exponent in self._complex_exponents():
                self._choose(draft, exponent, Target(dice.uniform(*_COMPLEX_EXPONENT)))
            self._choose(draft, data.root, Target(np.full((count, 1), data.magnitude), "amplitude"))
            # Some parameters may lie too deep in the model, or not be in it at all.
            for k in range(size):
                self._choose(draft, parameter(k), Target())
        return draft.values()

    def groups(self) -> list[list[int]]:
        """Return the parameters of each term and factor of the model, which it makes sense to draw afresh together."""
        terms = [term for _, factor in factors_of(self.search_data.root) for _, term in terms_of(factor)]
        factors = [factor for term in terms for _, factor in factors_of(term)]
        masks = dict.fromkeys(part.varies for part in terms + factors)
        return [places_of(mask) for mask in masks]

    def _choose_fractions(self, draft: Draft) -> None:
        """Choose the parameters whose limits lie within 0 and 1. They come first, since they cannot set a size."""
        for k in np.flatnonzero((self._lower >= 0) & (self._upper <= 1)).tolist():
            low = self._lower[k]
            value = draft.dice.uniform(*_FRACTION) * (self._upper[k] - low) + low
            self._choose(draft, parameter(k), Target(value))

    def _complex_exponents(self) -> list[Node]:
        """Return each n in a power such as (1j*x)**n.

        In the graph that is a sine of n times an angle, which would pass for a wave.
        """
        moving = self._outline.moving
        exponents = []
        for node in self._outline.nodes:
            if node.op in PERIODIC:
                factors = [factor for _, factor in factors_of(node.args[0])]
                if any(factor.op is Op.ARCTAN2 for factor in factors if factor in moving):
                    exponents += [factor for factor in factors if factor not in moving]
        return exponents

    def _choose(self, draft: Draft, node: Node, target: Target, depth: int = 0) -> None:
        """Choose the open parameters of a node, so that it comes to about the target."""
        if not draft.is_open(node) or depth > _DEEPEST:
            return
        if node.op is not Op.PARAMETER:
            for part, own_target in _parts_of(draft, node, target):
                self._choose(draft, part, own_target, depth + 1)
            return
        wanted = target.size
        if wanted is None:
            wanted = draft.dice.sign(_CHANCE_OF_POSITIVE) * draft.dice.log_uniform(*_ANY_SIZE)
        draft.assign(node.index, wanted, self._lower[node.index], self._upper[node.index])


def _parts_of(draft: Draft, node: Node, target: Target) -> Parts:
    """Return the parts of a node with their targets, by the rule for its kind."""
    if node.op in SUMS:
        return parts_of_sum(draft, node, target)
    if node.op in IN_PRODUCTS:
        return parts_of_product(draft, node, target)
    if node.op is Op.SHAPE:
        return parts_of_shape(draft, node)
    return parts_of_function(draft, node, target)
