"""These starts differ from a minimum in the direction and the spacing of straight fringes in an image.

They lead out of a minimum in which the model's fringes fit noise, while the real ones are left over.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keenfit.costs.search_data import Leftover, Searchable
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import Array, Node, parameter, substitute, symbol
from keenfit.engine.ir.structure import is_affine
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.models.features import places_of
from keenfit.models.model import variable
from keenfit.search.features.equations import Equations, table_of
from keenfit.search.features.images import find_fringes
from keenfit.search.features.placer import mask_of
from keenfit.search.proposers.base import Proposal, Standing
from keenfit.search.proposers.moves import TURNS

# Either sign may be the one that the parameters can give, and a square has twice the frequency of its argument.
_FACTORS = (1, -1, 0.5, -0.5)
_KEPT = 3  # starts of each problem that are worth a descent

# These symbols stand for the edges of the image.
_LOW_X = symbol("low x")
_LOW_Y = symbol("low y")
_HIGH_X = symbol("high x")
_HIGH_Y = symbol("high y")


class _FringeGraphs(NamedTuple):
    """These are the equations that tie one pattern of fringes to the parameters."""

    cycles: Equations  # along each side of the image
    phase: Equations  # in its middle


class _Tries(NamedTuple):
    """Each try gives the fringes of a problem other cycles, and adds a turn to their phase."""

    problems: Array
    cycles: Array  # (tries, 2)
    turns: Array  # (tries, 1)


def moved_fringes(term: Searchable, places: Array, free: Array, standing: Standing) -> Iterator[Proposal]:
    """Yield for each pattern of fringes in the term the starts in which it matches one that is left over."""
    mask = mask_of(free[places])
    of_each_phase = (_fringe_graphs(phase, mask, len(places)) for phase in term.features.fringes)
    patterns = [graphs for graphs in of_each_phase if graphs is not None]
    if not patterns:
        return
    leftover = term.leftovers((0, 1))(np.ascontiguousarray(standing.values[:, places]), standing.rows)
    tries = _tries(leftover, standing)
    if tries is None:
        return
    x, y = leftover.coordinates
    edges = {_LOW_X: x.min(), _LOW_Y: y.min(), _HIGH_X: x.max(), _HIGH_Y: y.max()}
    inputs = term.prediction.scalars
    for graphs in patterns:
        values = standing.values[tries.problems]
        own = graphs.cycles.solve(values[:, places], inputs, edges, tries.cycles, np.ones_like(tries.cycles))
        phases = table_of(graphs.phase.nodes, own, inputs, edges)
        values[:, places] = graphs.phase.solve(own, inputs, edges, phases + tries.turns, np.ones_like(phases))
        yield Proposal(values, tries.problems, _KEPT)


def _tries(leftover: Leftover, standing: Standing) -> _Tries | None:
    """Return the tries for the fringes in the leftover that stand out from the noise, if any do."""
    found = find_fringes(leftover)
    problems, which = np.nonzero(found.gain > standing.bar_of_noise(leftover.deviation.shape[1])[:, None])
    if not problems.size:
        return None
    combinations = itertools.product(range(len(problems)), _FACTORS, TURNS)
    chosen, factors, turns = map(np.array, zip(*combinations, strict=True))
    cycles = found.cycles[problems, which][chosen] * factors[:, None]
    return _Tries(problems[chosen], cycles, turns[:, None])


@cached(MODELS)
def _fringe_graphs(phase: Node, free: int, size: int) -> _FringeGraphs | None:
    """Return the graphs of the fringes with this phase, if they are straight and a free parameter changes them.

    The term has ``size`` parameters, and ``free`` is a mask of those.
    """

    def phase_at(x: Node, y: Node) -> Node:
        return substitute(phase, {variable(0): x, variable(1): y})

    # Derivatives are taken by parameters only, so the variables become two more after the term's own.
    x = parameter(size)
    y = parameter(size + 1)
    anywhere = phase_at(x, y)
    if not is_affine(anywhere, x.varies | y.varies):
        return None
    derivatives = Derivatives(careful=True)
    movers = derivatives.of(anywhere, x.index).varies | derivatives.of(anywhere, y.index).varies
    if not movers & free:
        return None
    corner = phase_at(_LOW_X, _LOW_Y)
    cycles_along_x = (phase_at(_HIGH_X, _LOW_Y) - corner) / math.tau
    cycles_along_y = (phase_at(_LOW_X, _HIGH_Y) - corner) / math.tau
    middle = phase_at((_LOW_X + _HIGH_X) / 2, (_LOW_Y + _HIGH_Y) / 2)
    return _FringeGraphs(
        cycles=Equations([cycles_along_x, cycles_along_y], places_of(movers & free), logarithmic=False),
        phase=Equations([middle], places_of(phase.varies & free & ~movers), logarithmic=False),
    )
