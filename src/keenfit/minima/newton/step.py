"""One step of Newton's method with a trust region, for every problem of a batch. It is compiled, not interpreted.

Parameters are scaled by their curvature, so no unit matters. Limits are kept by an active set. The run stops on the
estimated distance to the minimum (edm), which is in units of χ².
"""

from __future__ import annotations

from math import isfinite, sqrt

from keenfit.engine.math.triangular import backward, cholesky, forward
from keenfit.engine.targets.native import Floats, Ints, KernelCode, integers

# A problem's state: these numbers, its parameters, the objective's answer there, a root of its covariance, its scales.
STATUS, EVALUATIONS, RADIUS, PREDICTED, LENGTH, EDM, LAST_EDM, TIMID, DAMPING, CONDITIONING, UNIT, REGULAR = range(12)
HEADER = 12
RUNNING, CONVERGED, STALLED, EXHAUSTED, NO_START = range(5)
# The settings. With DOF above 0 the unit of χ² is the value divided by it, but at least FLOOR; otherwise it is FLOOR.
GOAL, CLOSE, DOF, FLOOR, MOST, QUADRATIC, FIRST_RADIUS = range(7)
NEGLIGIBLE = 1e-10  # damping that only makes a singular matrix solvable
HUGE = 1e300
# A minimum is REGULAR, and needs no second look, if it is clear of these four.
NARROW = 1e-3  # conditioning below which a valley may be curved, so that one Hessian does not describe it
FAINT = 0.02  # value² times curvature: the error of a parameter by itself is ten times its value
BENT = 1e-5  # that times conditioning²: a valley like that of s + t² curves most where t is near 0
ON_LIMIT = 1e-8  # squared distance to a limit, in errors


def advance(
    kernel: KernelCode, table: int, problems: Ints, rows: Ints, trials: Floats, answers: Floats, scratch: Floats,
    states: Floats, lower: Floats, upper: Floats, stride: int, settings: Floats, size: int, first: int, last: int,
) -> int:  # fmt: skip
    """Take in the answers at the trials from ``first`` to ``last``, and write the next trials.

    Given a kernel's ``table``, get the answers from that kernel, and go on until the run ends or the kernel asks for
    its careful version. Returns how many of the problems go on. ``scratch`` has room for 3p² + 7p + 1 numbers.
    """
    width = 1 + size + size * size
    index = integers(scratch[width:])
    work = scratch[width + size :]
    running = 0
    for k in range(first, last):
        state = states[problems[k] * (HEADER + 2 * size + width + size * size) :]
        low = lower[problems[k] * stride :]
        high = upper[problems[k] * stride :]
        trial = trials[k * size :]
        answer = scratch if table != 0 else answers[k * width :]
        for i in range(size if state[EVALUATIONS] == 0 else 0):
            trial[i] = low[i] if trial[i] < low[i] else high[i] if trial[i] > high[i] else trial[i]
        while state[STATUS] == RUNNING:
            doubtful = 0
            if table != 0:
                doubtful = kernel(table, trial, rows[k:], answer, 0, 1)
            if doubtful == 0:
                _judge(state, trial, answer, low, high, settings, size)
            if doubtful == 0 and state[STATUS] == RUNNING:
                _propose(state, trial, low, high, settings, work, index, size)
            if table == 0 or doubtful > 0:
                break
        if state[STATUS] == RUNNING:
            running += 1
        elif state[STATUS] != NO_START:
            _invert(state, low, high, work, index, size)
    return running


def _judge(
    state: Floats, trial: Floats, answer: Floats, lower: Floats, upper: Floats, settings: Floats, size: int
) -> None:
    """Accept or reject the trial, and resize the region."""
    theta = state[HEADER:]
    kept = theta[size:]
    scale = kept[1 + size + 2 * size * size :]
    check = answer[0]
    for i in range(size):
        for j in range(i + 1):
            if lower[i] < upper[i] and lower[j] < upper[j]:
                check += answer[1 + i] + answer[1 + size + i * size + j]
    accepted = isfinite(check)
    first = state[EVALUATIONS] == 0
    state[EVALUATIONS] += 1
    if first and not accepted:
        state[STATUS] = NO_START
    elif not first:
        fall = kept[0] - answer[0]
        ratio = fall / state[PREDICTED] if accepted else -1.0
        # So close to the minimum the values differ by rounding alone, and only the gradient can tell.
        noise = 1e-7 * state[UNIT] + 1e-13 * abs(kept[0])
        if accepted and state[LAST_EDM] > 0 and state[PREDICTED] < noise and fall > -100 * noise:
            ratio = 0.5
        accepted = ratio > 1e-4
        state[TIMID] = 0.0 if accepted else 1.0
        if ratio < 0.25:
            state[RADIUS] = state[LENGTH] * (0.5 if accepted else 0.25)
        elif ratio > 0.75:
            state[RADIUS] = max(state[RADIUS], state[LENGTH] * (10.0 if abs(ratio - 1) < 0.01 else 2.5))
        if not accepted:
            state[LAST_EDM] = 0.0
            if state[EDM] < 1e-7 * state[UNIT] and state[DAMPING] <= NEGLIGIBLE:
                state[STATUS] = CONVERGED
    if accepted or first:
        for i in range(1 + size + size * size):
            kept[i] = answer[i]
        state[UNIT] = max(answer[0] / settings[DOF], settings[FLOOR]) if settings[DOF] > 0 else settings[FLOOR]
        for i in range(size):
            theta[i] = trial[i]
            # A fading memory keeps a parameter from leaping where its curvature happens to vanish.
            scale[i] = max(sqrt(abs(answer[1 + size + i * size + i])), 0.7 * scale[i])
            if scale[i] == 0:
                scale[i] = abs(answer[1 + i]) / sqrt(state[UNIT])


def _propose(
    state: Floats, trial: Floats, lower: Floats, upper: Floats, settings: Floats, work: Floats, index: Ints, size: int
) -> None:
    theta = state[HEADER:]
    gradient = theta[size + 1 :]
    hessian = gradient[size:]
    scale = hessian[2 * size * size :]
    step = work
    unit = state[UNIT]
    predicted = 0.0
    blocked = 0
    for _ in range(30):
        blocked = _step_within_limits(state, lower, upper, settings, work, index, size)
        predicted = length = 0.0
        for i in range(size):
            if step[i] != 0:
                rise = gradient[i]
                for j in range(size):
                    rise += 0.5 * hessian[i * size + j] * step[j] if step[j] != 0 else 0.0
                predicted -= step[i] * rise
                length += step[i] * scale[i] * step[i] * scale[i]
        state[LENGTH] = sqrt(length)
        if predicted > 0 or length == 0 or blocked == 0:
            break
        state[RADIUS] = 0.25 * state[LENGTH]
    moves = False
    for i in range(size):
        trial[i] = min(max(theta[i] + step[i], lower[i]), upper[i])
        if blocked > 0 and abs(trial[i] - lower[i]) < 1e-12 * abs(step[i]):
            trial[i] = lower[i]
        if blocked > 0 and abs(trial[i] - upper[i]) < 1e-12 * abs(step[i]):
            trial[i] = upper[i]
        moves = moves or trial[i] != theta[i]
    if blocked > 0:  # the distance that was estimated last is only that of the parameters that were not stopped
        state[EDM] = max(state[EDM], predicted)
    undamped = state[DAMPING] <= NEGLIGIBLE
    last = state[LAST_EDM]
    state[PREDICTED] = predicted
    state[LAST_EDM] = predicted if undamped and blocked == 0 else 0.0
    if undamped and blocked == 0:
        # Stop when the step after this one would gain nothing, and take this one without looking.
        shrinking = min(predicted / last, 1.0) if last > 0 else 1.0
        left = predicted * shrinking
        near = predicted < settings[CLOSE] * unit
        if settings[QUADRATIC] > 0:
            left *= shrinking if last > 0 else min(predicted / unit, 1.0)
            near = near or (predicted < 0.02 * unit and shrinking < 1e-4)
        if near and left < settings[GOAL] * unit:
            state[STATUS] = CONVERGED
            theta[size] -= predicted
            for i in range(size):
                theta[i] = trial[i]
                for j in range(size):
                    gradient[i] += hessian[i * size + j] * step[j] if step[j] != 0 else 0.0
        elif not moves or (last > 0 and predicted >= last and last < 1e-7 * unit):
            state[STATUS] = CONVERGED
    elif not (moves and predicted > 1e-11 * unit + 1e-16 * abs(theta[size])):
        state[STATUS] = CONVERGED if undamped else STALLED
    if state[STATUS] == RUNNING and state[EVALUATIONS] >= settings[MOST]:
        state[STATUS] = EXHAUSTED


def _step_within_limits(
    state: Floats, lower: Floats, upper: Floats, settings: Floats, work: Floats, index: Ints, size: int
) -> int:
    """Write the step to ``work``. A parameter that would cross a limit is stopped, and the others are solved for again.

    Returns how many were stopped on their way.
    """
    theta = state[HEADER:]
    gradient = theta[size + 1 :]
    hessian = gradient[size:]
    scale = hessian[2 * size * size :]
    step = work
    right = work[size:]
    solution = work[2 * size :]
    inverse = work[4 * size :]
    matrix = work[5 * size :]
    count = blocked = 0
    for i in range(size):
        step[i] = 0.0
        held = (theta[i] <= lower[i] and gradient[i] > 0) or (theta[i] >= upper[i] and gradient[i] < 0)
        if lower[i] < upper[i] and scale[i] > 1e-300 and not held:
            inverse[i] = 1 / scale[i]
            index[count] = i
            count += 1
    while True:
        for a in range(count):
            i = index[a]
            slope = gradient[i]
            for j in range(size if blocked > 0 else 0):
                slope += hessian[i * size + j] * step[j] if step[j] != 0 else 0.0
            right[a] = -slope * inverse[i]
            for b in range(a + 1):
                matrix[a * count + b] = hessian[i * size + index[b]] * inverse[i] * inverse[index[b]]
        _damped_solution(state, settings, work, size, count)
        first = -1
        share = 1.0
        for a in range(count):
            i = index[a]
            move = solution[a] * inverse[i]
            room = upper[i] - theta[i] if move > 0 else lower[i] - theta[i]
            if abs(room) < share * abs(move):
                first = a
                share = room / move
        if first < 0:
            for a in range(count):
                step[index[a]] = solution[a] * inverse[index[a]]
            return blocked
        i = index[first]
        room = upper[i] - theta[i] if solution[first] > 0 else lower[i] - theta[i]
        # Land on a limit only from nearby: the cost may not exist there, or other parameters may lose their meaning.
        nearby = room * room * abs(hessian[i * size + i]) < 0.1 * state[UNIT] or settings[FIRST_RADIUS] >= HUGE
        step[i] = room if nearby and state[TIMID] == 0 else 0.8 * room
        blocked += 1 if room != 0 else 0
        count -= 1
        for a in range(first, count):
            index[a] = index[a + 1]


def _damped_solution(state: Floats, settings: Floats, work: Floats, size: int, count: int) -> None:
    """Solve (matrix + damping) solution = right, with the least damping that keeps the solution inside the region."""
    right = work[size:]
    solution = work[2 * size :]
    other = work[3 * size :]
    matrix = work[5 * size :]
    factor = matrix[size * size :]
    steepness = 0.0
    for a in range(count):
        steepness += right[a] * right[a]
        solution[a] = 0.0
    if state[RADIUS] == 0:
        state[RADIUS] = max(min(settings[FIRST_RADIUS] * sqrt(steepness), HUGE), 3 * sqrt(state[UNIT]))
    radius = state[RADIUS]
    state[EDM] = steepness / 2
    damping = low = 0.0
    high = HUGE
    for attempt in range(60):
        if not cholesky(matrix, damping, factor, count):
            low = damping
            if high < HUGE:
                damping = 0.5 * (low + high)
            else:
                damping = NEGLIGIBLE if attempt == 0 else max(max(8 * damping, 0.2 * state[DAMPING]), 1e-6)
            continue
        forward(factor, right, solution, count)
        gain = length = 0.0
        for a in range(count):
            gain += solution[a] * solution[a]
        backward(factor, solution, count)
        for a in range(count):
            length += solution[a] * solution[a]
        length = sqrt(length)
        if damping <= NEGLIGIBLE:
            state[EDM] = gain / 2
        if length <= 1.2 * radius and (
            damping <= NEGLIGIBLE or length > 0.6 * radius or high < 1.3 * low or attempt > 25 or length == 0
        ):
            break
        if length > radius:
            low = damping
        else:
            high = damping
        # Newton's step on 1/length, which is nearly linear in the damping (Moré and Sorensen).
        forward(factor, solution, other, count)
        slope = 0.0
        for a in range(count):
            slope += other[a] * other[a]
        damping += length * length / slope * (length - radius) / radius
        if not (damping > low and damping < high):
            damping = sqrt(max(low, 1e-4 * high) * high) if high < HUGE else 10 * low + NEGLIGIBLE
        damping = max(damping, 1e-300)
    state[DAMPING] = damping


def _invert(state: Floats, lower: Floats, upper: Floats, work: Floats, index: Ints, size: int) -> None:
    """A root of the covariance; the conditioning, which is the least share of any parameter's variance that the others
    do not explain; and whether the minimum is regular."""
    theta = state[HEADER:]
    hessian = theta[2 * size + 1 :]
    root = hessian[size * size :]
    matrix = work[5 * size :]
    factor = matrix[size * size :]
    unit = state[UNIT]
    count = 0
    for i in range(size):
        if lower[i] < upper[i]:
            index[count] = i
            count += 1
    for a in range(count):
        for b in range(a + 1):
            matrix[a * count + b] = hessian[index[a] * size + index[b]]
    if not cholesky(matrix, 0.0, factor, count):
        return
    conditioning = 1.0
    regular = state[STATUS] == CONVERGED
    for a in range(count):
        for b in range(count):
            work[b] = sqrt(2 * unit) if a == b else 0.0
        forward(factor, work, work, count)
        i = index[a]
        variance = 0.0
        for b in range(a, count):
            root[i * size + index[b]] = work[b]
            variance += work[b] * work[b]
        curvature = matrix[a * count + a]
        share = 2 * unit / (variance * curvature)
        conditioning = min(conditioning, share)
        room = min(theta[i] - lower[i], upper[i] - theta[i])
        effect = theta[i] * theta[i] * curvature / unit
        regular = regular and effect > FAINT and share * share * effect > BENT and room * room > ON_LIMIT * variance
    state[CONDITIONING] = conditioning
    state[REGULAR] = 1.0 if regular and conditioning > NARROW else 0.0
