"""The profile interval of a formula reaches to the most extreme values that it takes within the allowed region.

A penalty pulls the formula towards a target. Wherever the fit then comes to rest, it is the best one for the value that
the formula has there, so the penalty need not be stiff. Values and targets are angles on a dial, whose tangent is the
formula's distance from a typical value. A ratio can then pass through infinity, as it does in Fieller's interval.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import ZERO, Array, Node, scalar
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.engine.runtime.kernel import Inputs
from keenfit.errors import InputError
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.estimate import Ends, Interval
from keenfit.inference.uncertainty.derived import Quantity
from keenfit.inference.uncertainty.held import better_among, scales_of
from keenfit.minima.problems import problem_of
from keenfit.solve.minimiser import minimise
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.objectives.compiled import CompiledObjective, Form
from keenfit.solve.objectives.sums import Summed
from keenfit.solve.problem import Problem, Tolerance, Unit

_POLE = math.pi / 2
_PROBES = np.array([-3.0, -2, -1, 1, 2, 3])  # errors from the minimum, at which the formula shows its typical values
_SPREADS_IN_A_RADIAN = 2.0
# The target moves in turns, which are in radians. One that makes the fit leap is shortened, and others are doubled.
_FIRST_TURN = 0.1
_LONGEST_TURN = 0.2
_SHORTEST_TURN = 1e-9
_SHORTENING = 3.0
_MOST_TURNS = 300
_LONGEST_MOVE = 0.7  # in errors, or as a share of the way so far
_SOFTNESS = 0.1  # of the turn: the distance from its target at which the penalty is 1 in χ²
_LAGGING = 0.6  # in radians: a formula that is so far behind its target has reached its own extreme
_AT_INFINITY = 1e-3  # in radians from the pole: a formula that has come so close without crossing has no end
_HIGHEST_RISE = 1e6  # times the rise that is wanted; it stands for a cost without a value
_NUDGE = 0.1  # in errors
_PRECISION = 1e-5  # of an end, as a share of the softness
_PRECISELY = Tolerance(goal=1e-12, close=1e-6, most=200, errors=False)


class _Dial(NamedTuple):
    """A dial shows the value ``centre`` at the angle 0, and values that are ``radian`` more at an eighth of a turn."""

    centre: float
    radian: float

    def angle_of(self, value: float) -> float:
        return math.atan((value - self.centre) / self.radian)

    def value_at(self, angle: float) -> float:
        return self.centre + self.radian * math.tan(angle)

    def pieces_between(self, down: float, up: float) -> list[Ends]:
        """Return the values from one angle to another. Through a pole they are two pieces."""
        if up - down >= math.pi:
            return [(-math.inf, math.inf)]
        low = self.value_at(down)
        high = self.value_at(up)
        if down < -_POLE or up > _POLE:
            return [(-math.inf, high), (low, math.inf)]
        return [(low if down > -_POLE else -math.inf, high if up < _POLE else math.inf)]


class _Rest(NamedTuple):
    """The fit has come to rest at ``theta``, where the formula has this ``angle`` and the cost this ``rise``."""

    theta: Array
    angle: float
    rise: float


def interval_of_formula(fit: Fit, quantity: Quantity, reach: float) -> Interval:
    """Return the interval of a formula of the parameters, at ``reach`` standard deviations."""
    best, *slopes = map(float, quantity.jet(fit.values[quantity.places]))
    if not math.isfinite(best):
        raise InputError("The formula has no finite value at the minimum, so it has no interval.")
    by_theta = np.zeros(len(fit.values))
    by_theta[quantity.places] = np.nan_to_num(slopes, posinf=0, neginf=0)
    by_theta *= fit.space.transform.slopes(fit.values) * fit.space.free
    rise = _rise_at(fit, quantity.places, by_theta, reach)
    pieces = [(best, best)]
    for theta in (fit.solution.theta, *fit.others_within(rise).theta):
        dial = _dial_around(fit, quantity, theta, by_theta)
        if dial is not None:
            pieces += _Puller(fit, quantity, dial, theta, rise).pieces()
    return Interval.of(pieces)


def _values_at(fit: Fit, quantity: Quantity, theta: Array) -> Array:
    """Return the formula's value at one theta, or at each of several."""
    values = fit.space.to_user(theta)[..., quantity.places]
    return np.broadcast_to(quantity.jet(values.T)[0], theta.shape[:-1])


def _dial_around(fit: Fit, quantity: Quantity, theta: Array, slopes: Array) -> _Dial | None:
    """Return the dial for the values that the formula takes near a minimum, or None if it does not change there.

    The slope alone would mislead beside a pole, and where it vanishes.
    """
    steepest = slopes @ fit.root
    along_the_slope = [fit.root @ steepest / np.linalg.norm(steepest)] if steepest.any() else []
    each_alone = np.diag(scales_of(fit) * fit.space.free)[quantity.places]
    for path in (*along_the_slope, *each_alone, each_alone.sum(axis=0)):
        values = _values_at(fit, quantity, fit.space.clip(theta + _PROBES[:, None] * path))
        values = np.unique(values[np.isfinite(values)])
        if len(values) > 1:
            centre = float(np.median(values))
            return _Dial(centre, _SPREADS_IN_A_RADIAN * float(np.median(abs(values - centre))))
    return None


def _rise_at(fit: Fit, places: Array, slopes: Array, reach: float) -> float:
    """Return the rise of the cost at so many errors of a formula with these slopes, as ``Fit.rise_at`` does."""
    if not places.size:
        raise InputError("The formula has no parameter.")
    least_known = int(places[np.argmin(fit.dofs[places])])
    rise = fit.rise_at(least_known, fit.student(least_known, reach)) / fit.units[least_known]
    proper = np.linalg.norm(slopes @ fit.root)
    plain = np.linalg.norm(slopes @ fit.curvature_root)
    correction = (proper / plain) ** 2 if proper > 0 and plain > 0 else 1.0
    return float(rise * fit.solution.unit * correction)


@cached(MODELS)
def _penalty_of(formula: Node) -> Form:
    """Return the square of the sine of the angle between a formula and its target, which is smooth across a pole."""
    tangent = (formula - scalar("centre")) / scalar("radian")
    miss = tangent * scalar("cosine") - scalar("sine")
    return Form(ZERO, ZERO, ZERO, ZERO, extra=scalar("stiffness") * miss * miss / (1 + tangent * tangent))


class _Penalty(CompiledObjective):
    """A penalty has no points, and so no Jacobian."""

    def triangles(self, theta: Array, rows: Array) -> None:
        return None


class _Puller:
    """A puller moves a formula away from its value at one minimum, until the cost has this ``rise`` above the fit's."""

    def __init__(self, fit: Fit, quantity: Quantity, dial: _Dial, theta: Array, rise: float) -> None:
        assert quantity.graph is not None
        self._fit = fit
        self._quantity = quantity
        self._dial = dial
        self._rise = rise
        self._start = _Rest(theta, dial.angle_of(float(_values_at(fit, quantity, theta))), 0.0)
        self._cost = problem_of(fit.cost, fit.space).objective
        self._form = _penalty_of(quantity.graph)
        self._inputs = Inputs({}, {**quantity.constants, **dial._asdict()})

    def pieces(self) -> list[Ends]:
        """Return the values of the formula that are joined to this minimum."""
        if math.isnan(self._start.angle):
            return []
        return self._dial.pieces_between(self._farthest_angle(-1), self._farthest_angle(1))

    def _farthest_angle(self, side: int) -> float:
        """Return the angle on this side at which the cost has risen enough.

        If it never does, return the most extreme angle that the formula takes, which may be half a turn away.
        """
        inside = self._start
        target = inside.angle
        farthest = inside.angle
        turn = _FIRST_TURN
        for _ in range(_MOST_TURNS):
            softness = _SOFTNESS * turn
            rest = self._pulled_to(target + side * turn, inside, softness)
            if self._has_leapt(inside, rest) and turn > _SHORTEST_TURN:
                turn /= _SHORTENING
                continue
            target += side * turn
            if rest.rise > self._rise:
                return self._crossing_between(inside, target, softness)
            if side * rest.angle > side * farthest:
                farthest = rest.angle
            if abs(farthest - self._start.angle) >= math.pi:
                break
            if not side * (target - rest.angle) < _LAGGING:
                return side * _POLE if abs(farthest - side * _POLE) < _AT_INFINITY else farthest
            inside = rest
            turn = min(2 * turn, _LONGEST_TURN)
        return self._start.angle + side * math.pi

    def _has_leapt(self, before: _Rest, after: _Rest) -> bool:
        """Return whether the formula's parameters have moved so far at once that they may have crossed a ridge."""
        places = self._quantity.places
        scales = scales_of(self._fit)[places]
        step = abs(after.theta - before.theta)[places] / scales
        so_far = abs(before.theta - self._start.theta)[places] / scales
        return bool(step.max() > _LONGEST_MOVE * max(so_far.max(), 1))

    def _crossing_between(self, inside: _Rest, outside: float, softness: float) -> float:
        """Return the angle at which the cost has risen enough, between a point that is allowed and a target beyond."""
        from scipy.optimize import brentq

        if not self._excess_at(inside.angle, inside, softness) < 0:
            return inside.angle
        target = brentq(self._excess_at, inside.angle, outside, (inside, softness), xtol=_PRECISION * softness)
        return self._pulled_to(target, inside, softness).angle

    def _excess_at(self, target: float, inside: _Rest, softness: float) -> float:
        """Return a number that is 0 where the cost has risen enough, and is nearly linear in the target."""
        rise = self._pulled_to(target, inside, softness).rise
        return math.sqrt(min(max(rise / self._rise, 0), _HIGHEST_RISE)) - 1

    def _pulled_problem(self, target: float, softness: float) -> Problem:
        fit = self._fit
        size = len(fit.values)
        places = self._quantity.places
        stiffness = fit.solution.unit / softness**2
        inputs = self._inputs.updated(None, sine=math.sin(target), cosine=math.cos(target), stiffness=stiffness)
        penalty = _Penalty(self._form, inputs, fit.space.of(places))
        pulled = Summed([self._cost, penalty], [np.arange(size), places], size)
        return Problem(pulled, fit.space, Unit(least=fit.solution.unit))

    def _pulled_to(self, target: float, inside: _Rest, softness: float) -> _Rest:
        """Return where the fit comes to rest, from a point that is allowed, with the formula pulled to this angle."""
        fit = self._fit
        problem = self._pulled_problem(target, softness)
        minimum = minimise(problem, inside.theta[None], ONLY_ROW, _PRECISELY)
        if inside is self._start:  # the formula may have no slope here, as a square has none at 0
            aside = fit.space.clip(inside.theta + _NUDGE * scales_of(fit))
            minimum.keep_lower(ONLY_ROW, minimise(problem, aside[None], ONLY_ROW, _PRECISELY))
        theta = minimum.theta[0].copy()
        minimum.value[:] = self._cost.values(theta[None], ONLY_ROW)
        better = better_among(fit, minimum) if self._start.theta is fit.solution.theta else None
        if better is not None:
            raise better
        angle = self._dial.angle_of(float(_values_at(fit, self._quantity, theta)))
        # An angle is known only up to half a turn, and the one that is meant follows on from the last.
        half_turns = np.round((inside.angle - angle) / math.pi)
        return _Rest(theta, float(angle + math.pi * half_turns), float(minimum.reached[0]) - fit.solution.fmin)
