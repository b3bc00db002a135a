"""This module finds where each point comes closest to the curve.

Downhill from the measured x is not enough. χ² would jump whenever a crest passed that x, and a point on a flat stretch
would never find the rise beside it.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.columns import at_places
from keenfit.costs.noise.gaussian.projection.corners import Closing, close_in
from keenfit.costs.noise.gaussian.projection.state import Around, Projected, Samples, Uncertain
from keenfit.costs.noise.gaussian.projection.sweeps import SEGMENTS, Sweep, sweep_on
from keenfit.costs.noise.gaussian.projection.walks import NO_WORSE, TANGENT, Walk, walk_on
from keenfit.costs.predictor import Predictor
from keenfit.engine.ir.graph import Array, Node
from keenfit.engine.ir.operation import OPERATIONS, Op
from keenfit.engine.ir.structure import depending_on, keeps_affine
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.engine.runtime.kernel import Inputs
from keenfit.engine.targets.native import native, packed
from keenfit.models.model import variable

_MOST_TURNS = 80
_FEW_POINTS = 1 << 14  # for which optimising the code would take longer than it saves
_FARTHEST = 4.0  # errors of x, to which a sweep reaches; only an outlier has its true x further away
# Each further sweep looks more closely around what the last has found, since a segment may hide a kink or a step.
_SWEEPS = 3
_SEGMENTS_TO_A_SIDE = 1.5
_ROUGHNESS = 1.0  # in χ²: a sweep may misjudge a stretch by so much
_FIRST_STEP_IN_A_CORNER = 2 * TANGENT
STEEPEST = 1e6  # slope; a point in a corner that has no miss needs an infinite one, which no covariance could hold


class _Form(NamedTuple):
    """This is what the form of a model says of its curve."""

    is_straight: bool
    may_have_corners: bool


@cached(MODELS)
def _form_of(root: Node) -> _Form:
    along_x = depending_on(root, [variable(0)])
    operated = [node for node in along_x if node.args]
    is_straight = all(keeps_affine(node, (arg in along_x for arg in node.args)) for node in operated)
    is_smooth = not any(_may_break(node) for node in operated)
    return _Form(is_straight and is_smooth, not is_smooth)


def _may_break(node: Node) -> bool:
    """Return whether an operation may put a kink, a step or an end into a curve."""
    operation = OPERATIONS[node.op]
    return operation.is_step or operation.has_edge or node.op in (Op.ABS, Op.OPAQUE, Op.SHAPE, Op.TABLE)


@np.errstate(all="ignore")
def project(predictor: Predictor, values: Array, points: Uncertain) -> Projected:
    """Return where each point comes closest to the curve of its problem's values.

    A cornered point gets the slope at which an ordinary one would have come to rest there, and so the same χ².
    """
    form = _form_of(predictor.model.root)
    projection = _Projection(predictor, values, points, form.may_have_corners)
    found = projection.walk_from(np.zeros(points.x.shape))
    if not form.is_straight:
        found = _closer_of(found, projection.walk_from(-found.shift, earlier=found))
        start, is_promising = projection.other_stretches(found)
        if is_promising.any():
            found = _closer_of(found, projection.walk_from(start, is_promising))
    if found.is_cornered.any():
        np.copyto(found.slope, balancing_slope(found.shift, found.miss), where=found.is_cornered > 0)
    return found


def balancing_slope(shift: Array, pull: Array) -> Array:
    """Return the slope of a straight curve on which a point with this pull in y would settle at this shift in x."""
    return np.asarray(np.clip(np.nan_to_num(shift / pull), -STEEPEST, STEEPEST))


def chi2_of_each(found: Projected) -> Array:
    """Return the χ² of each point. It is infinite where the curve has no value."""
    return np.asarray(np.fmin(found.shift**2 + found.miss**2, np.inf))


def _closer_of(first: Projected, other: Projected) -> Projected:
    is_closer = chi2_of_each(other) < chi2_of_each(first) - NO_WORSE
    return Projected(*np.where(is_closer, other, first)) if is_closer.any() else first


class _Projection:
    """A projection runs the turns of its points, and evaluates the curve between them."""

    def __init__(self, predictor: Predictor, values: Array, points: Uncertain, may_have_corners: bool) -> None:
        self._shape = points.x.shape
        self._may_have_corners = may_have_corners
        problems, size = self._shape
        # Each place is a problem of its own, since a user's function may take only as many points as the data has.
        places = np.empty((3, problems, size))
        self._curve = np.empty(places.shape)
        self._run = predictor.run_of(predictor.graph(), Inputs(at_places([places.reshape(-1, size)])))
        self._values = np.tile(values, (3, 1))
        self._rows = np.arange(3 * problems)
        self._samples = Samples(points, np.spacing(abs(points.x)), Around(*places), Around(*self._curve))

    def _take_turns(self, function: Callable[..., int], state: Any) -> None:
        """Call a compiled function on its state until no point goes on."""
        count = self._samples.rounding.size
        machine_code = native(function, count < _FEW_POINTS).call
        memory = packed(state)
        for turn in range(_MOST_TURNS):
            if not machine_code(memory, count, turn):
                return
            answers, _ = self._run(self._values, self._rows)
            self._curve[:] = answers.reshape(self._curve.shape)

    def walk_from(self, start: Array, goes: Array | bool = True, earlier: Projected | None = None) -> Projected:
        """Return where the points get to from these shifts. One that does not go has an infinite miss."""
        now = Projected(*np.zeros((4, *self._shape)))
        now.miss[:] = np.inf
        reach = np.zeros(self._shape)
        reach[:] = goes
        nowhere = np.zeros(self._shape)
        earlier = earlier or Projected(nowhere, nowhere, nowhere, nowhere)
        self._take_turns(walk_on, Walk(self._samples, now, start, reach, earlier))
        if not self._may_have_corners:
            now.is_cornered[:] = 0
        # A walk that has given up is no nearer to a corner than to anything else.
        now.is_cornered[(earlier.shift != 0) & (chi2_of_each(now) > chi2_of_each(earlier) + _ROUGHNESS)] = 0
        if now.is_cornered.any():
            self._take_turns(close_in, Closing(self._samples, now, _FIRST_STEP_IN_A_CORNER * now.is_cornered))
        return now

    def other_stretches(self, known: Projected) -> tuple[Array, Array]:
        """Return the shift of the closest other stretch of the curve for each point, and whether it is worth a walk."""
        known_chi2 = chi2_of_each(known)
        # No shift that is longer than the root of the known χ² can do better.
        radius = np.fmin(np.sqrt(known_chi2), _FARTHEST)
        start = np.zeros(self._shape)
        for _ in range(_SWEEPS):
            step = 2 * radius / SEGMENTS
            last_miss, is_falling = np.zeros((2, *self._shape))
            chi2 = np.full(self._shape, np.inf)
            sweep = Sweep(self._samples, known, start - radius, step, last_miss, is_falling, start, chi2)
            self._take_turns(sweep_on, sweep)
            is_promising = chi2 < known_chi2 + _ROUGHNESS
            if not is_promising.any():
                break
            radius = _SEGMENTS_TO_A_SIDE * step
        return start, is_promising
