"""This module writes the equations that tie the places and widths of peaks to a model's parameters.

A peak has a locus along each of its variables. The locus lies at the place where its zero vanishes, and it has a width
for each of its scales: the offset from that place at which the scale has the size 1.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import ZERO, Array, Node, parameter, substitute, sum_of, symbol, terms_of, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import is_affine
from keenfit.engine.math.functions import log
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.models.features import Peak, places_of
from keenfit.models.model import variable
from keenfit.search.features.equations import Equations
from keenfit.search.features.placer import end_of, union_of


class PeakGraphs(NamedTuple):
    """These are the graphs of some peaks, with symbols for their places and widths instead of the variables."""

    places: list[Node]  # a symbol for each locus
    zeros: list[Node]  # the node that vanishes there
    are_straight: bool  # each zero is a straight line in its place
    offsets: list[Node]  # a symbol for each scale
    locus_of_scale: Array
    positions: Equations  # an equation for each locus, and then one for each tilt
    peak_of_tilt: Array
    widths: Equations  # an equation for each scale
    movers: list[int]  # for each peak, the mask of the parameters that move it


def position_parameters(zero: Node) -> int:
    """Return the mask of the parameters that set the place at which this node vanishes.

    If some are simply added to x, only those count, because the others may be widths.
    """
    derivatives = Derivatives(careful=True)
    added = sum(1 << k for k in places_of(zero.varies) if not derivatives.of(zero, k).varies)
    return added or zero.varies


@cached(MODELS)
def peak_graphs(peaks: tuple[Peak, ...], free: int, size: int) -> PeakGraphs:
    """Return the graphs of these peaks of a term, which has ``size`` parameters. ``free`` is a mask of those."""
    writer = _GraphWriter()
    for peak in peaks:
        writer.add(peak)
    return writer.graphs(free, size)


class _GraphWriter:
    """A writer collects the graphs of one peak after another."""

    def __init__(self) -> None:
        self._places: list[Node] = []
        self._zeros: list[Node] = []
        self._offsets: list[Node] = []
        self._scales: list[Node] = []
        self._locus_of_scale: list[int] = []
        self._tilts: list[Node] = []
        self._peak_of_tilt: list[int] = []
        self._movers: list[int] = []

    def add(self, peak: Peak) -> None:
        """Add the graphs of a peak."""
        first = len(self._places)
        centre = {variable(locus.axis): symbol(f"place {first + k}") for k, locus in enumerate(peak.loci)}
        for locus in peak.loci:
            x = variable(locus.axis)
            for scale in locus.scales:
                self._add_scale(scale, x, centre)
            zero = substitute(locus.zero, centre)
            self._places.append(centre[x])
            self._zeros.append(zero)
            self._add_tilts(zero)
        self._movers.append(union_of(position_parameters(locus.zero) for locus in peak.loci))

    def _add_scale(self, scale: Node, x: Node, centre: dict[Node, Node]) -> None:
        """Add a scale of the present locus, taken at some offset along x from the peak's centre."""
        offset = symbol(f"offset {len(self._offsets)}")
        self._offsets.append(offset)
        self._scales.append(substitute(scale, centre | {x: centre[x] + offset}))
        self._locus_of_scale.append(len(self._places))

    def _add_tilts(self, zero: Node) -> None:
        """Add the zero again at the end of each other variable that it depends on.

        If these tilts vanish too, the present peak is in one place for all events.
        """
        for node in walk([zero]):
            if node.op is Op.SYMBOL and node.name.startswith("x"):
                self._tilts.append(substitute(zero, {node: end_of(node)}))
                self._peak_of_tilt.append(len(self._movers))

    def graphs(self, free: int, size: int) -> PeakGraphs:
        """Return the graphs of all the peaks that were added."""
        of_positions = union_of(self._movers)
        of_widths = union_of(scale.varies for scale in self._scales) & ~of_positions
        vanishing = [_straightened(zero) for zero in self._zeros + self._tilts]
        return PeakGraphs(
            places=self._places,
            zeros=self._zeros,
            are_straight=self._are_straight(size),
            offsets=self._offsets,
            locus_of_scale=np.array(self._locus_of_scale, np.int64),
            positions=Equations(vanishing, places_of(of_positions & free), logarithmic=False),
            peak_of_tilt=np.array(self._peak_of_tilt, np.int64),
            widths=Equations(self._scales, places_of(of_widths & free), logarithmic=True),
            movers=self._movers,
        )

    def _are_straight(self, size: int) -> bool:
        """Return whether each zero is a straight line in its place."""
        # Only a parameter can be tested for that, so the place becomes one more after the term's own.
        return all(
            is_affine(substitute(zero, {place: parameter(size)}), 1 << size)
            for zero, place in zip(self._zeros, self._places, strict=True)
        )


def _straightened(zero: Node) -> Node:
    """Return a node with the same root, which Newton's method finds from farther away.

    A difference of powers, such as x/f − f/x, is a straight line in logarithms.
    """
    terms = terms_of(zero)
    added = sum_of(abs(sign) * term for sign, term in terms if sign > 0)
    subtracted = sum_of(abs(sign) * term for sign, term in terms if sign <= 0)
    is_straight = all(is_affine(zero, 1 << k) for k in places_of(position_parameters(zero)))
    if is_straight or ZERO in (added, subtracted):
        return zero
    return log(abs(added / subtracted))
