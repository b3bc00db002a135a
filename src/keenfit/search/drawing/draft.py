"""A draft is a batch of candidate starts whose parameters are being chosen, one after another."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np

from keenfit.costs.search_data import SearchData
from keenfit.engine.ir.graph import IN_PRODUCTS, Array, Node, factors_of, terms_of, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import depending_on
from keenfit.engine.targets import twin
from keenfit.search.drawing.data_scales import DataScales
from keenfit.search.drawing.dice import Dice
from keenfit.search.features.placer import mask_of

SUMS = (Op.ADD, Op.SUB)
_HIDDEN = (Op.SHAPE, Op.DENSITY, Op.OPAQUE)  # they have no value until they are lowered or called
_DEEPEST_POLYNOMIAL = 4  # nested sums and products that are looked into for a degree

Kind = Literal["amplitude", "magnitude", "change"]


class Target(NamedTuple):
    """A target says what a node should come to. Its numbers are columns, with an entry for each candidate.

    The ``size`` is None if any will do. It is the node's signed value where that is largest, if the ``kind`` is a
    magnitude or an amplitude, which is a part of the model's own value. Otherwise it is the change across the data.
    A sum with a free constant term takes the value ``level`` at some point of the data.
    """

    size: Any = None
    kind: Kind = "magnitude"
    level: Any = None


# A rule yields the parts of a node, each with its target. The parameters of a part are chosen before the rule goes on,
# so it can measure the parts that it has yielded.
Parts = Iterator[tuple[Node, Target]]


class Outline:
    """An outline says how each node of a model depends on x."""

    def __init__(self, data: SearchData) -> None:
        self.nodes = walk([data.root])
        self.hidden = [node for node in self.nodes if node.op in _HIDDEN]
        self.moving = depending_on(data.root, data.columns)  # the nodes that depend on a variable
        self.shaped = depending_on(data.root, self.hidden)  # those that contain a shape or a called function

    def is_constant(self, node: Node) -> bool:
        """Return whether the node is the same at all points."""
        return node not in self.moving and node not in self.shaped

    def degree(self, node: Node, depth: int = 0) -> int:
        """Return the power of x with which a node grows. Any function of x counts as the first power."""
        if node not in self.moving:
            return 0
        if depth > _DEEPEST_POLYNOMIAL:
            return 1
        if node.op in SUMS:
            return max(self.degree(term, depth + 1) for _, term in terms_of(node))
        if node.op in IN_PRODUCTS:
            return sum(power * self.degree(factor, depth + 1) for power, factor in factors_of(node))
        return 1


class Draft:
    """A draft holds the parameters that are chosen so far, and measures nodes with them. The others are open.

    Each candidate has a focus, which is the point of the data at which its next feature is put.
    """

    def __init__(self, data: SearchData, outline: Outline, scales: DataScales, dice: Dice, given: Array) -> None:
        """Begin with the values that are ``given``, as (candidates, parameters). The open ones are NaN."""
        self.data = data
        self.outline = outline
        self.scales = scales
        self.dice = dice
        self._theta = np.array(given.T)[..., None]
        self._open = mask_of(np.isnan(given[0]))
        self._at_probes = self._known_at(scales.probes[None])
        self.focus = scales.draw_focus(dice)

    def values(self) -> Array:
        """Return the parameters, as (candidates, parameters)."""
        return np.ascontiguousarray(self._theta[..., 0].T)

    def is_open(self, node: Node) -> bool:
        """Return whether the node depends on a parameter that is still to be chosen."""
        return bool(node.varies & self._open)

    def refocus(self) -> None:
        """Give each candidate a new focus."""
        self.focus = self.scales.draw_focus(self.dice)

    def assign(self, k: int, wanted: Any, low: float, high: float) -> None:
        """Give parameter k the wanted values. One outside these limits changes its sign, or else is put inside."""
        values = np.where(np.isfinite(wanted), wanted, np.where(wanted == -np.inf, -1.0, 1.0))
        values = np.where((values < low) | (values > high), -values, values)
        self._theta[k] = np.where((values < low) | (values > high), self._inside(values, low, high), values)
        self._open &= ~(1 << k)

    def _inside(self, values: Array, low: float, high: float) -> Array:
        """Return values within the limits: anywhere between two, or as far from a single one as these are from 0."""
        if math.isfinite(high - low):
            chance_of_logarithmic = 0.5 if low > 0 else 0.0
            logarithmic = self.dice.log_uniform(low, high)
            even = self.dice.uniform(low, high)
            return self.dice.either(chance_of_logarithmic, logarithmic, even)
        return np.asarray(low + abs(values) if math.isfinite(low) else high - abs(values))

    def _known_at(self, points: Array) -> dict[Node, Any]:
        """Return the variables at these points of the data, and a typical height for each node that has no value."""
        known: dict[Node, Any] = {node: values[points] for node, values in self.data.columns.items()}
        height = np.float64(1.0 if self.data.is_density else 1 / self.scales.span)
        return known | dict.fromkeys(self.outline.hidden, height)

    def across_data(self, node: Node) -> Array:
        """Return the values of a node at some points from all across the data, as (candidates, points)."""
        if node not in self._at_probes:
            [self._at_probes[node]] = twin.evaluate([node], self._theta, self.data.inputs, known=self._at_probes)
        return np.atleast_2d(self._at_probes[node])

    def near_focus(self, node: Node) -> Array:
        """Return the value of a node near each candidate's focus."""
        [value] = twin.evaluate([node], self._theta, self.data.inputs, known=self._known_at(self.focus))
        # It is moved off the point itself, so that nothing is divided by exactly 0 there.
        change = np.ptp(np.nan_to_num(self.across_data(node)), axis=1, keepdims=True)
        return np.asarray(value + change / self.scales.detail * self.dice.uniform(-0.5, 0.5))

    def size_of(self, node: Node, kind: Kind) -> Array:
        """Return the size of a node in the sense of a target of this kind; or 1 in the place of 0."""
        values = self.across_data(node)
        values = np.where(np.isfinite(values), values, 0)
        size = values[np.arange(len(values)), np.argmax(abs(values), axis=1)][:, None]
        if kind == "change" and node in self.outline.moving:
            size = np.sign(size) * np.ptp(values, axis=1, keepdims=True)
        return np.where(size != 0, size, 1.0)
