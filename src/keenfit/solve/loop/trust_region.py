"""This is Newton's method with a trust region, for every run of a batch and every kind of curvature.

Each turn evaluates a trial, accepts or rejects it, resizes the region, and proposes the next trial. A run stops on what
is left to gain in χ², so the units of the parameters never matter. It never goes uphill by more than rounding.
"""

from __future__ import annotations

from math import sqrt

from keenfit.engine.targets.native import Floats
from keenfit.solve.loop.algebra import EVALUATE, has_finite_answer, invert, keep_curvature
from keenfit.solve.loop.state import (
    BLOCKED,
    CONVERGED,
    EXHAUSTED,
    NO_START,
    RUNNING,
    STALLED,
    Batch,
    Run,
    Settings,
    Work,
    run_of,
    work_in,
)
from keenfit.solve.loop.step import shorten_at_linear_limits, step_within_limits

# A trial is judged by the ratio of its gain to the predicted one. The cut-offs are the customary ones (Nocedal and
# Wright, Numerical Optimization, chapter 4).
_ACCEPTABLE = 1e-4
_POOR = 0.25
_GOOD = 0.75
_SHRINKING = 0.25
_GROWTH = 2.5
# A model that predicts the gain to a per cent holds much farther out.
_NEARLY_EXACT = 0.01
_QUICK_GROWTH = 10.0
_FADING = 0.7  # the memory of a scale keeps a parameter from leaping where its curvature happens to vanish

# Values that differ by less than this, in χ² and relative to their size, may differ by rounding alone.
NOISE = 1e-7
_RELATIVE_NOISE = 1e-13
WORST_NOISE = 100.0  # times that: a larger rise is real
_LEAST_RELATIVE_GAIN = 1e-16  # of the value: a damped step that promises less is not worth trying
# Where gains fall by this factor from step to step, convergence is plainly quadratic, and a larger step can be the
# last.
_PLAINLY_QUADRATIC = 1e-4
_LARGEST_LAST_GAIN = 0.02
# A curvature that is singular needs some damping, and a step then goes only a fixed share of the way along its weakest
# directions. Where gains fall as slowly as this, the run needs more digits and not more steps.
_CREEPING = 0.9
_MOST_SHRINKINGS = 30
_LANDED = 1e-12  # of a step: what rounding may leave between its end and the limit at which it aimed

# A minimum is regular, and needs no second look, if each parameter is clear of these five. The slope that is left does
# not enter the curvature of Gauss and Newton, which therefore need not be clear of NARROW and BENT.
TRUSTED = 1e-6  # a conditioning above which the plain inverse of the Hessian is the covariance
NARROW = 1e-3  # a conditioning below which a valley may be curved, so that one Hessian does not describe it
FAINT = 0.02  # value² times curvature: the error of a parameter by itself is ten times its value
BENT = 1e-5  # that times conditioning²: a valley like that of s + t² curves most where t is near 0
ON_LIMIT = 1e-8  # the squared distance to a limit, in errors
# Beside the level floor of a curved valley, the slope that is left makes the measure of BENT twice the gain that is
# left. So the curvature from before a last step stands only if the measure is this many times that step's gain.
_ABOVE_THE_LAST_GAIN = 100.0


def advance(batch: Batch, settings: Settings, scratch: Floats, first: int, last: int) -> int:
    """Advance the runs from ``first`` to ``last`` as far as their answers allow. Return how many have not ended."""
    work = work_in(scratch, batch.size)
    running = 0
    for k in range(first, last):
        run = run_of(batch, work, k)
        if run.progress.status != RUNNING:
            continue
        if run.progress.evaluations == 0:
            for i in range(run.size):
                run.trial[i] = min(max(run.trial[i], run.lower[i]), run.upper[i])
        has_answer = _ask(batch, run, True)
        while has_answer:
            _judge(batch, settings, run)
            if run.progress.status == RUNNING:
                _propose(batch, settings, run, work)
            if run.progress.status != RUNNING:
                break
            has_answer = _ask(batch, run, False)
        if run.progress.status == RUNNING:
            running += 1
        elif run.progress.status != NO_START:
            _grade(batch, settings, run, work)
    return running


def _ask(batch: Batch, run: Run, is_first_turn: bool) -> bool:
    """Get the objective's answer at the trial. Return False if the caller has to supply it."""
    if batch.is_structured:
        return batch.python(EVALUATE) > 0
    if batch.table != 0:
        needs_careful_kernel = batch.kernel(batch.table, run.trial, run.row, run.answer, 0, 1) > 0
        if needs_careful_kernel and batch.careful_table != 0:
            batch.careful_kernel(batch.careful_table, run.trial, run.row, run.answer, 0, 1)
            return True
        return not needs_careful_kernel
    return is_first_turn


def noise_of(value: float, unit: float) -> float:
    """Return by how much the objective may differ from this value through rounding alone."""
    return NOISE * unit + _RELATIVE_NOISE * abs(value)


def _judge(batch: Batch, settings: Settings, run: Run) -> None:
    """Accept or reject the trial, and resize the region."""
    progress = run.progress
    is_finite = has_finite_answer(batch, run)
    progress.evaluations += 1
    if progress.evaluations == 1:
        _accept(batch, settings, run)
        if not is_finite:
            progress.status = NO_START
        return
    ratio = -1.0
    if is_finite:
        ratio = _gain_ratio(run)
    else:
        progress.blocked += 1
    if ratio > _ACCEPTABLE:
        _accept(batch, settings, run)
        _resize(run, ratio)
        return
    progress.was_rejected = 1.0
    progress.newton_gain = 0.0
    progress.radius = _SHRINKING * progress.length
    if progress.edm < NOISE * progress.unit and progress.damping <= settings.negligible_damping:
        progress.status = CONVERGED
    elif progress.blocked >= settings.most_blocked:
        progress.status = BLOCKED


def _gain_ratio(run: Run) -> float:
    """Return the ratio of the trial's gain to the predicted one."""
    progress = run.progress
    gain = float(progress.value - run.answer[0])
    noise = noise_of(progress.value, progress.unit)
    # So close to the minimum, the values differ by rounding alone, and only the gradient can tell the way.
    if progress.newton_gain > 0 and progress.predicted < noise and gain > -WORST_NOISE * noise:
        return 0.5 if _gain_by_slopes(run) > 0 else -1.0
    return gain / progress.predicted


def _gain_by_slopes(run: Run) -> float:
    """Return the trial's gain as the mean of the slopes at the two ends of its step gives it."""
    gain = 0.0
    for i in range(run.size):
        if run.trial[i] != run.theta[i]:
            gain -= 0.5 * (run.gradient[i] + run.answer[1 + i]) * (run.trial[i] - run.theta[i])
    return gain


def _accept(batch: Batch, settings: Settings, run: Run) -> None:
    """Move the run to its trial."""
    progress = run.progress
    progress.was_rejected = 0.0
    progress.value = run.answer[0]
    progress.unit = settings.least_unit
    if settings.dof > 0:
        progress.unit = max(progress.value / settings.dof, settings.least_unit)
    keep_curvature(batch, run)
    for i in range(run.size):
        run.theta[i] = run.trial[i]
        run.gradient[i] = run.answer[1 + i]
        run.scale[i] = max(sqrt(abs(run.diagonal[i])), _FADING * run.scale[i])
        if run.scale[i] == 0:
            run.scale[i] = abs(run.gradient[i]) / sqrt(progress.unit)


def _resize(run: Run, ratio: float) -> None:
    """Resize the region after an accepted step."""
    progress = run.progress
    if ratio < _POOR:
        progress.radius = 0.5 * progress.length
    elif ratio > _GOOD:
        growth = _QUICK_GROWTH if abs(ratio - 1) < _NEARLY_EXACT else _GROWTH
        progress.radius = max(progress.radius, growth * progress.length)


def _propose(batch: Batch, settings: Settings, run: Run, work: Work) -> None:
    """Write the next trial, or end the run."""
    progress = run.progress
    is_cut_short = False
    meets_wall = False
    for _ in range(_MOST_SHRINKINGS):
        is_cut_short = step_within_limits(batch, settings, run, work) > 0
        meets_wall = shorten_at_linear_limits(batch, run, work)
        _predict(run, work)
        # Only a step that limits have bent can lead uphill. A shorter one meets fewer of them.
        if progress.predicted > 0 or progress.length == 0 or not is_cut_short:
            break
        progress.radius = _SHRINKING * progress.length
    moves = _place_trial(run, work, is_cut_short)
    if is_cut_short:  # the last estimate was only that of the parameters that were not stopped
        progress.edm = max(progress.edm, progress.predicted)
    is_undamped = progress.damping <= settings.negligible_damping
    least_gain = settings.least_gain * progress.unit + _LEAST_RELATIVE_GAIN * abs(progress.value)
    is_worth_trying = moves and progress.predicted > least_gain
    last_gain = progress.newton_gain
    progress.newton_gain = 0.0
    if meets_wall:
        progress.blocked += 1
        if progress.blocked >= settings.most_blocked or not is_worth_trying:
            progress.status = BLOCKED
    elif is_undamped and not is_cut_short:
        progress.newton_gain = progress.predicted
        _end_if_converged(settings, run, work, last_gain, moves)
    elif not is_worth_trying:
        progress.status = CONVERGED if is_undamped else STALLED
    if progress.status == RUNNING and progress.evaluations >= settings.most_evaluations:
        progress.status = EXHAUSTED


def _predict(run: Run, work: Work) -> None:
    """Record the step's length, and its gain in the quadratic model."""
    predicted = 0.0
    squared_length = 0.0
    for i in range(run.size):
        if work.step[i] != 0:
            predicted -= work.step[i] * (run.gradient[i] + 0.5 * work.product[i])
            scaled = work.step[i] * run.scale[i]
            squared_length += scaled * scaled
    run.progress.predicted = predicted
    run.progress.length = sqrt(squared_length)


def _place_trial(run: Run, work: Work, is_cut_short: bool) -> bool:
    """Write the trial at the end of the step. Return whether it differs from theta at all."""
    moves = False
    for i in range(run.size):
        trial = min(max(run.theta[i] + work.step[i], run.lower[i]), run.upper[i])
        rounding = _LANDED * abs(work.step[i])
        if is_cut_short and abs(trial - run.lower[i]) < rounding:
            trial = run.lower[i]
        if is_cut_short and abs(trial - run.upper[i]) < rounding:
            trial = run.upper[i]
        run.trial[i] = trial
        moves = moves or trial != run.theta[i]
    return moves


def _end_if_converged(settings: Settings, run: Run, work: Work, last_gain: float, moves: bool) -> None:
    """End the run if the step after this Newton step would gain nothing. This one is then taken without looking."""
    progress = run.progress
    gain = progress.predicted
    unit = progress.unit
    shrinking = min(gain / last_gain, 1.0) if last_gain > 0 else 1.0
    next_gain = gain * shrinking
    is_close = gain < settings.close * unit
    if settings.is_newton:
        next_gain *= shrinking if last_gain > 0 else min(gain / unit, 1.0)
        is_close = is_close or (gain < _LARGEST_LAST_GAIN * unit and shrinking < _PLAINLY_QUADRATIC)
    is_creeping = progress.damping > 0 and _CREEPING * last_gain < gain and gain < last_gain
    is_lost_in_rounding = last_gain > 0 and gain >= last_gain and last_gain < NOISE * unit
    if is_close and next_gain < settings.goal * unit:
        progress.status = CONVERGED
        progress.value -= gain
        for i in range(run.size):
            run.theta[i] = run.trial[i]
            run.gradient[i] += work.product[i]
    elif is_lost_in_rounding or not moves:
        progress.status = CONVERGED
    elif is_creeping and gain < _LARGEST_LAST_GAIN * unit:
        progress.status = STALLED


def _grade(batch: Batch, settings: Settings, run: Run, work: Work) -> None:
    """Record a root of the covariance, the conditioning, and whether the minimum is regular."""
    if not invert(batch, run, work):
        return
    progress = run.progress
    size = run.size
    conditioning = 1.0
    is_regular = progress.status == CONVERGED
    last_gain = progress.newton_gain / progress.unit if is_regular and settings.is_newton else 0.0
    is_stale = False
    for i in range(size):
        if run.lower[i] == run.upper[i]:
            continue
        variance = 0.0
        for j in range(size):
            variance += run.root[i * size + j] * run.root[i * size + j]
        share = 2 * progress.unit / (variance * run.diagonal[i])
        effect = run.theta[i] * run.theta[i] * run.diagonal[i] / progress.unit
        room = min(run.theta[i] - run.lower[i], run.upper[i] - run.theta[i])
        conditioning = min(conditioning, share)
        straightness = share * share * effect
        is_inside = room * room > ON_LIMIT * variance
        is_straight = not settings.is_newton or (share > NARROW and straightness > BENT)
        is_regular = is_regular and effect > FAINT and is_straight and is_inside
        is_stale = is_stale or (is_inside and straightness < _ABOVE_THE_LAST_GAIN * last_gain)
    progress.conditioning = conditioning
    progress.is_stale = 1.0 if is_stale else 0.0
    progress.is_regular = 1.0 if is_regular and conditioning > TRUSTED and not is_stale else 0.0
