"""This module finds the step that lowers the quadratic model most, inside the trust region and the limits.

Each parameter is scaled by the root of its curvature, so no unit matters. The damping is found by the method of Moré
and Sorensen (SIAM Journal on Scientific and Statistical Computing 4, 1983, 553).
"""

from __future__ import annotations

from math import sqrt

from keenfit.engine.targets.native import Floats
from keenfit.solve.loop.algebra import factorise, multiply, select_moving, solve
from keenfit.solve.loop.state import HUGE, Batch, Run, Settings, Work

_TINY = 1e-300
# The first radius is twice the step that a curvature without correlations would give, and at least three errors.
_FIRST_RADIUS = 2.0
_LEAST_FIRST_RADIUS = 3.0
# A damped step may miss the radius by these factors; a closer aim would cost factorisations and gain nothing.
_LONGEST = 1.2
_SHORTEST = 0.6
_NARROW_BRACKET = 1.3  # once the damping is known to this factor, a short step is the best that there is
_PATIENT_ATTEMPTS = 25  # after these, any step inside the region will do
_MOST_ATTEMPTS = 60
# Damping for a curvature that is not positive: it starts from a share of a guess, and grows quickly.
_LEAST_CONVEXITY = 1e-6
_SHARE_OF_GUESS = 0.3
_DAMPING_GROWTH = 4.0
_BEYOND_THE_DIAGONAL = 2.0  # times the most negative entry; that parameter then steps as if its curvature were positive
# A step that gains so much χ² will do, if its damping is within this factor of one that leaves the curvature negative.
_NEARLY_SINGULAR = 4.0
_WORTHY_GAIN = 0.1
_WIDEST_BRACKET = 1e-4  # the lower end that stands in for 0, as a share of the upper one
# A step lands on a limit only from nearby, in χ². From afar it goes most of the way, because the objective may not
# exist on the limit, or other parameters may lose their meaning there.
_NEARBY = 0.1
_MOST_OF_THE_WAY = 0.8
_STOPPED_SINGLY = 2  # rounds in which only the first limit is met; in later ones all are, so large problems stay quick


def step_within_limits(batch: Batch, settings: Settings, run: Run, work: Work) -> int:
    """Write the step, and its product with the Hessian. Return how many parameters a limit has stopped on their way.

    A parameter that would cross a limit is stopped, and the step of the others is solved for again.
    """
    count = _list_movable(run, work)
    stopped = 0
    rounds = 0
    while True:
        for a in range(count):
            i = work.places[a]
            work.downhill[a] = -(run.gradient[i] + work.product[i]) * work.inverse_scale[a]
        select_moving(batch, run, work, count)
        _damped_solution(batch, settings, run, work, rounds > 0)
        first_share = 1.0
        for a in range(count):
            first_share = min(first_share, _share_within_limits(run, work, a))
        if first_share == 1:
            break
        rounds += 1
        kept = 0
        for a in range(count):
            share = _share_within_limits(run, work, a)
            if share == first_share or (share < 1 and rounds > _STOPPED_SINGLY):
                stopped += _stop_at_limit(settings, run, work, a)
            else:
                work.places[kept] = work.places[a]
                work.inverse_scale[kept] = work.inverse_scale[a]
                kept += 1
        count = kept
        multiply(batch, run, work)
    for a in range(count):
        work.step[work.places[a]] = work.solution[a] * work.inverse_scale[a]
    multiply(batch, run, work)
    return stopped


def _list_movable(run: Run, work: Work) -> int:
    """Clear the step, and list the parameters that may take one. Return how many they are."""
    count = 0
    for i in range(run.size):
        work.step[i] = 0.0
        work.product[i] = 0.0
        is_pressed_down = run.theta[i] <= run.lower[i] and run.gradient[i] > 0
        is_pressed_up = run.theta[i] >= run.upper[i] and run.gradient[i] < 0
        if run.lower[i] < run.upper[i] and run.scale[i] > _TINY and not (is_pressed_down or is_pressed_up):
            work.places[count] = i
            work.inverse_scale[count] = 1 / run.scale[i]
            count += 1
    return count


def _room_ahead(run: Run, work: Work, a: int) -> float:
    """Return the way from the a-th moving parameter to the limit towards which it moves."""
    i = work.places[a]
    limit = run.upper[i] if work.solution[a] > 0 else run.lower[i]
    return float(limit - run.theta[i])


def _share_within_limits(run: Run, work: Work, a: int) -> float:
    """Return how much of the a-th moving parameter's step lies within its limits."""
    move = abs(work.solution[a] * work.inverse_scale[a])
    room = abs(_room_ahead(run, work, a))
    if room < move:
        return float(room / move)
    return 1.0


def _stop_at_limit(settings: Settings, run: Run, work: Work, a: int) -> int:
    """Fix the step of the a-th moving parameter. Return 0 if it is on its limit already, and otherwise 1."""
    i = work.places[a]
    room = _room_ahead(run, work, a)
    is_nearby = room * room * abs(run.diagonal[i]) < _NEARBY * run.progress.unit
    may_land = (is_nearby or settings.full_steps) and run.progress.was_rejected == 0
    work.step[i] = room if may_land else _MOST_OF_THE_WAY * room
    return 1 if room != 0 else 0


def shorten_at_linear_limits(batch: Batch, run: Run, work: Work) -> bool:
    """Shorten a step that would cross a limit on a linear combination. Return whether it would have."""
    size = run.size
    share = 1.0
    for limit in range(batch.linear_count):
        weights = batch.linear_limits[limit * (size + 1) :]
        distance = -weights[size]
        approach = 0.0
        for i in range(size):
            if weights[i] != 0:
                distance += weights[i] * run.theta[i]
                approach -= weights[i] * work.step[i]
        if approach > max(distance, 0.0):
            share = min(share, _MOST_OF_THE_WAY * max(distance, 0.0) / approach)
    for i in range(size):
        work.step[i] *= share
        work.product[i] *= share
    return share < 1


def _dot(first: Floats, second: Floats, count: int) -> float:
    total = 0.0
    for a in range(count):
        total += first[a] * second[a]
    return total


def _damped_solution(batch: Batch, settings: Settings, run: Run, work: Work, is_repeated: bool) -> None:
    """Solve for the moving parameters, with the least damping that keeps the solution inside the trust region.

    If the step ``is_repeated`` with fewer parameters, its last damping is known to be enough, and is not lowered.
    """
    progress = run.progress
    count = int(progress.moving)
    steepness = _dot(work.downhill, work.downhill, count)
    if progress.radius == 0:
        first_radius = HUGE if settings.full_steps else min(_FIRST_RADIUS * sqrt(steepness), HUGE)
        progress.radius = max(first_radius, _LEAST_FIRST_RADIUS * sqrt(progress.unit))
    radius = progress.radius
    progress.edm = steepness / 2  # this stands if no undamped step exists
    for a in range(count):
        work.solution[a] = 0.0
    enough = progress.damping if is_repeated else 0.0
    likely = max(enough, _likely_damping(progress.damping, sqrt(steepness) / radius))
    damping = 0.0
    not_positive = _deepest_diagonal(run, work)  # the most damping that is known to leave the curvature not positive
    if not_positive > settings.negligible_damping:
        damping = max(_BEYOND_THE_DIAGONAL * not_positive, likely)
    too_little = not_positive
    too_much = HUGE
    for attempt in range(_MOST_ATTEMPTS):
        if not factorise(batch, run, work, damping):
            not_positive = damping
            too_little = damping
            damping = _after_failure(settings, too_little, too_much, likely)
            continue
        length = _solve_for_step(batch, run, work)
        gain = _dot(work.downhill, work.solution, count) / 2
        is_undamped = damping <= settings.negligible_damping
        if is_undamped:
            progress.edm = gain
        is_long_enough = is_undamped or length > _SHORTEST * radius or length == 0 or damping == enough
        # A longer step would lean on a downward curvature, which seldom lasts. That pays only beside a saddle.
        is_bold_enough = damping <= _NEARLY_SINGULAR * not_positive and gain > _WORTHY_GAIN * progress.unit
        is_as_long_as_can_be = too_much < _NARROW_BRACKET * too_little or attempt > _PATIENT_ATTEMPTS
        if length <= _LONGEST * radius and (is_long_enough or is_bold_enough or is_as_long_as_can_be):
            return
        if length > radius:
            too_little = damping
        else:
            too_much = damping
        # Take Newton's step on 1/length, which is nearly linear in the damping.
        solve(batch, run, work, work.solution)
        damping += length * length / _dot(work.solution, work.other, count) * (length - radius) / radius
        if not (damping > too_little and damping < too_much):
            damping = _inside_bracket(settings, too_little, too_much)
        damping = max(damping, _TINY)


def _deepest_diagonal(run: Run, work: Work) -> float:
    """Return how far the scaled curvature of any moving parameter lies below 0."""
    deepest = 0.0
    for a in range(int(run.progress.moving)):
        deepest = max(deepest, -run.diagonal[work.places[a]] * work.inverse_scale[a] * work.inverse_scale[a])
    return deepest


def _solve_for_step(batch: Batch, run: Run, work: Work) -> float:
    """Write the solution with the present factors, and return its length."""
    count = int(run.progress.moving)
    solve(batch, run, work, work.downhill)
    for a in range(count):
        work.solution[a] = work.other[a]
    return sqrt(_dot(work.solution, work.solution, count))


def _likely_damping(last_damping: float, without_curvature: float) -> float:
    """Return the damping to try on a curvature that is not positive. With none, the second would reach the radius."""
    return max(_SHARE_OF_GUESS * max(last_damping, without_curvature), _LEAST_CONVEXITY)


def _after_failure(settings: Settings, too_little: float, too_much: float, likely: float) -> float:
    """Return the next damping to try, when ``too_little`` has not made the curvature positive."""
    if too_much < HUGE:
        return 0.5 * (too_little + too_much)
    if too_little < settings.negligible_damping:
        return settings.negligible_damping
    return max(_DAMPING_GROWTH * too_little, likely)


def _inside_bracket(settings: Settings, too_little: float, too_much: float) -> float:
    """Return a damping between these two, halfway on a logarithmic scale."""
    if too_much < HUGE:
        return sqrt(max(too_little, _WIDEST_BRACKET * too_much) * too_much)
    return _DAMPING_GROWTH * too_little + settings.negligible_damping
