"""What a table of samples expects in each bin, with first and second derivatives. It is compiled, not interpreted.

A cell is one sample in one bin. Its value is N × P × S: N is the product of the sample's interpolated factors, P that
of the cell's plain factors, which may be 0, and S is its nominal content plus its shifts. The interpolations are
HistFactory's defaults: exponential or linear beyond ±1, and a polynomial that joins both sides with two derivatives.
"""

from __future__ import annotations

from math import exp

from keenfit.engine.targets.native import Floats, Ints, integers

# The first entries of ``index``: some sizes, and then where each of its arrays begins.
SAMPLES, BINS, SIZE, WIDTH, CELLS, SHIFT_NUMBERS = range(6)
FIRST_CELL, FIRST_BIN, FIRST_NORM, NORMS, FIRST_SHIFT, SHIFTS, FIRST_FACTOR, FACTORS, COLUMN = range(6, 15)
HEADER = 15
VALUES, SLOPES, BENDS, FOLDS = range(4)


def evaluate(
    index: Ints, numbers: Floats, nominal: Floats, stride: int, rows: Ints, theta: Floats, weights: Floats,
    cells: Floats, means: Floats, out: Floats, work: Floats, count: int, order: int,
) -> int:  # fmt: skip
    """For ``count`` problems. By the ``order``, ``out`` gets each bin's gradient; a matrix that with its transpose
    makes the sum of the bins' Hessians times their ``weights``; or that sum's diagonal, with each interpolation as it
    bends at 0. It, ``means`` and ``work`` must hold zeros."""
    size = index[SIZE]
    bins = index[BINS]
    for k in range(count):
        own = theta[k * size :]
        for i in range(size):
            _round_off(own[i], work[3 * i :])
        target = out[k * (size if order == FOLDS else index[WIDTH] * (size if order == BENDS else bins)) :]
        for sample in range(index[SAMPLES]):
            _add_sample(
                index, numbers, nominal[rows[k] * stride :], own, weights[k * bins :], cells[k * index[CELLS] :],
                means[k * bins :], target, work, sample, order,
            )  # fmt: skip
    return 0


def _round_off(alpha: float, jet: Floats) -> None:
    """The absolute value, with its corner rounded between −1 and 1; and two derivatives."""
    square = alpha * alpha
    if square < 1:
        jet[0] = square * (1.875 + square * (-1.25 + 0.375 * square))
        jet[1] = alpha * (3.75 + square * (-5.0 + 2.25 * square))
        jet[2] = 3.75 + square * (-15.0 + 11.25 * square)
    else:
        jet[0] = abs(alpha)
        jet[1] = 1.0 if alpha > 0 else -1.0
        jet[2] = 0.0


def _norm(alpha: float, c: Floats, jet: Floats) -> float:
    """``c`` has six coefficients and the logarithms of the two factors. ``jet`` gets the derivatives of its own."""
    if alpha * alpha >= 1:
        jet[0] = c[6] if alpha > 0 else -c[7]
        jet[1] = 0.0
        return exp(alpha * jet[0])
    value = slope = bend = 0.0
    for k in range(7):
        bend = bend * alpha + 2 * slope
        slope = slope * alpha + value
        value = value * alpha + (c[max(5 - k, 0)] if k < 6 else 1.0)
    inverse = 1 / value
    jet[0] = slope * inverse
    jet[1] = bend * inverse - jet[0] * jet[0]
    return value


def _product(theta: Floats, factors: Ints, count: int, without: int, and_without: int) -> float:
    product = 1.0
    for f in range(count):
        if f != without and f != and_without:
            product *= theta[factors[f]]
    return product


def _add_pair(out: Floats, column: Ints, width: int, i: int, j: int, value: float) -> None:
    out[max(i, j) * width + column[min(i, j)]] += value


def _gather(sums: Floats, listed: Ints, seen: Floats, count: int, i: int, value: float) -> int:
    """Add to a sparse vector with ``count`` entries, and return how many it has now."""
    sums[i] += value
    if seen[i] != 0:
        return count
    seen[i] = 1.0
    listed[count] = i
    return count + 1


def _add_sample(
    index: Ints, numbers: Floats, nominal: Floats, theta: Floats, weights: Floats, cells: Floats, means: Floats,
    out: Floats, work: Floats, sample: int, order: int,
) -> None:  # fmt: skip
    size = index[SIZE]
    width = index[WIDTH]
    column = index[index[COLUMN] :]
    sums = work[3 * size :]
    seen = work[4 * size :]
    listed = integers(work[5 * size :])
    logs = work[6 * size :]
    first_norm = index[index[FIRST_NORM] + sample]
    norm_count = index[index[FIRST_NORM] + sample + 1] - first_norm
    norms = index[index[NORMS] + first_norm :]
    norm = 1.0
    for n in range(norm_count):
        norm *= _norm(theta[norms[n]], numbers[8 * (first_norm + n) :], logs[2 * n :])
    first_cell = index[index[FIRST_CELL] + sample]
    gathered = 0
    whole = 0.0
    for cell in range(first_cell, index[index[FIRST_CELL] + sample + 1]):
        b = index[index[FIRST_BIN] + sample] + cell - first_cell
        first = index[index[FIRST_FACTOR] + cell]
        factor_count = index[index[FIRST_FACTOR] + cell + 1] - first
        factors = index[index[FACTORS] + first :]
        first = index[index[FIRST_SHIFT] + cell]
        shift_count = index[index[FIRST_SHIFT] + cell + 1] - first
        shifts = index[index[SHIFTS] + first :]
        parts = numbers[index[SHIFT_NUMBERS] + 2 * first :]
        shape = nominal[cell]
        for s in range(shift_count):
            shape += parts[2 * s] * theta[shifts[s]] + parts[2 * s + 1] * work[3 * shifts[s]]
        scale = norm * _product(theta, factors, factor_count, -1, -1)
        value = scale * shape
        cells[cell] = value
        means[b] += value
        if order == SLOPES:
            row = out[b * width :]
            for n in range(norm_count):
                row[column[norms[n]]] += value * logs[2 * n]
            for s in range(shift_count):
                row[column[shifts[s]]] += scale * (parts[2 * s] + parts[2 * s + 1] * work[3 * shifts[s] + 1])
            for f in range(factor_count):
                row[column[factors[f]]] += norm * shape * _product(theta, factors, factor_count, f, -1)
        elif order == FOLDS:
            whole += weights[b] * value
            for s in range(shift_count):
                out[shifts[s]] += weights[b] * scale * parts[2 * s + 1] * 3.75
        elif order == BENDS:
            weight = weights[b]
            whole += weight * value
            for s in range(shift_count):
                i = shifts[s]
                slope = parts[2 * s] + parts[2 * s + 1] * work[3 * i + 1]
                gathered = _gather(sums, listed, seen, gathered, i, weight * scale * slope)
                out[i * width + column[i]] += 0.5 * weight * scale * parts[2 * s + 1] * work[3 * i + 2]
            for f in range(factor_count):
                others = weight * norm * _product(theta, factors, factor_count, f, -1)
                gathered = _gather(sums, listed, seen, gathered, factors[f], others * shape)
                for s in range(shift_count):
                    slope = parts[2 * s] + parts[2 * s + 1] * work[3 * shifts[s] + 1]
                    _add_pair(out, column, width, factors[f], shifts[s], others * slope)
                for g in range(f):
                    rest = _product(theta, factors, factor_count, f, g)
                    _add_pair(out, column, width, factors[f], factors[g], weight * norm * shape * rest)
    for n in range(norm_count if order == FOLDS else 0):
        out[norms[n]] += 2 * whole * numbers[8 * (first_norm + n) + 1]
    if order == BENDS:
        # N is the same in all the sample's bins, so what goes with its gradient was summed over them first.
        for n in range(norm_count):
            gathered = _gather(sums, listed, seen, gathered, norms[n], 0.5 * whole * logs[2 * n])
            out[norms[n] * width + column[norms[n]]] += 0.5 * whole * logs[2 * n + 1]
        for k in range(gathered):
            row = out[listed[k] * width :]
            weight = sums[listed[k]]
            for n in range(norm_count):
                row[norms[n]] += weight * logs[2 * n]
            sums[listed[k]] = seen[listed[k]] = 0.0
