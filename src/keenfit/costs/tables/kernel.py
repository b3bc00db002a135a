"""This native kernel computes what a table of samples expects in each bin, with first and second derivatives.

A cell is one sample in one bin. Its value is norm × factors × shape. The norm is the product of the sample's
interpolated factors. The factors of the cell are plain parameters, and may be 0. The shape is the cell's nominal
content plus its interpolated shifts. The interpolations are HistFactory's defaults: exponential for a norm and linear
for a shift beyond ±1, and between them a polynomial that joins both sides with two derivatives.
"""

from __future__ import annotations

from math import exp
from typing import NamedTuple

from keenfit.engine.targets.native import Floats, Ints, Overlay, integers

# These say what the kernel adds to ``Results.derivatives``.
VALUES = 0  # nothing
SLOPES = 1  # the gradient of each bin, as (bins, width)
BENDS = 2  # a (size, width) matrix, which with its transpose makes the sum of the bins' Hessians times their weights
FOLDS = 3  # the diagonal of that sum, with each interpolation as it bends at 0, as (size,)

_NO_FACTOR = -1  # stands for the position of a factor where none is meant
DEGREE = 6  # of the polynomial of a norm, which must match a value and two derivatives on each side
_ROUNDED_BEND_AT_ZERO = 3.75  # the second derivative of the polynomial in ``_round_off``


class Jet(Overlay):
    """A jet is the value of a function of one parameter, with two derivatives."""

    value: float
    slope: float
    bend: float


class Shift(Overlay):
    """A shift adds odd × α + even × |α| to a cell, where the corner of |α| is rounded."""

    odd: float
    even: float


class Norm(Overlay):
    """A norm is 1 + first × α + second × α² + ... between −1 and 1, and beyond them a power of one of two factors."""

    first: float
    second: float
    third: float
    fourth: float
    fifth: float
    sixth: float
    log_up: float
    log_down: float


_JET = Jet.count()
_SHIFT = Shift.count()
_NORM = Norm.count()


class Effects(NamedTuple):
    """These are all the effects of one kind, sorted by their owner, which is a sample or a cell."""

    first: Ints  # those of owner k run from first[k] to first[k + 1]
    parameters: Ints
    numbers: Floats  # a Norm or a Shift for each; a factor has none


class Layout(NamedTuple):
    """A layout holds all that is the same in every problem."""

    samples: int
    bins: int
    cells: int
    size: int  # the number of parameters
    width: int  # the number of parameters that one bin can depend on
    columns: Ints  # the place of each parameter among those
    first_cells: Ints  # the cells of sample k run from first_cells[k] to first_cells[k + 1]
    first_bins: Ints  # the bin of each sample's first cell
    norms: Effects
    shifts: Effects
    factors: Effects


class Problems(NamedTuple):
    """Each of ``number`` problems has its parameters, its row of nominal cells and its weights of the bins."""

    number: int
    theta: Floats
    rows: Ints
    nominal: Floats
    nominal_stride: int  # 0 if all rows have the same nominal cells
    reaches: Floats  # the factor on the shifts of each cell
    reaches_stride: int
    weights: Floats


class Results(NamedTuple):
    """The kernel writes the cells of each problem, and adds to its means and derivatives."""

    cells: Floats
    means: Floats
    derivatives: Floats
    derivatives_stride: int
    order: int


class _Problem(NamedTuple):
    """This holds the inputs and the results of one problem."""

    theta: Floats
    nominal: Floats
    reaches: Floats
    weights: Floats
    cells: Floats
    means: Floats
    derivatives: Floats
    order: int


class _Gradient(NamedTuple):
    """A sparse gradient has ``sums`` for all parameters, and lists the ``length[0]`` of them that are in use."""

    sums: Floats
    is_listed: Floats
    listed: Ints
    length: Ints


class _Scratch(NamedTuple):
    rounded: Floats  # for each parameter, the Jet of its rounded absolute value
    log_norms: Floats  # for each norm of the present sample, a Jet with the derivatives of its logarithm
    gradient: _Gradient  # of the present sample's cells times their weights


class _Own(NamedTuple):
    """These are the effects of one kind on one owner."""

    number: int
    parameters: Ints
    numbers: Floats


class _Cell(NamedTuple):
    bin: int
    shifts: _Own
    reach: float
    factors: _Own
    norm: float
    shape: float
    scale: float  # the norm times the factors
    value: float


def scratch_length(size: int, most_norms: int) -> int:
    """Return how many zeros ``evaluate`` needs to work in, where no sample has more than so many norms."""
    of_gradient = 3 * size + 1
    return of_gradient + _JET * (size + most_norms)


def _scratch_in(work: Floats, size: int) -> _Scratch:
    is_listed = work[size:]
    listed = is_listed[size:]
    length = listed[size:]
    rounded = length[1:]
    gradient = _Gradient(sums=work, is_listed=is_listed, listed=integers(listed), length=integers(length))
    return _Scratch(rounded=rounded, log_norms=rounded[_JET * size :], gradient=gradient)


def evaluate(layout: Layout, problems: Problems, results: Results, work: Floats) -> int:
    """Compute the results of each problem. Their means and derivatives, and ``work``, must hold zeros."""
    scratch = _scratch_in(work, layout.size)
    for k in range(problems.number):
        problem = _Problem(
            theta=problems.theta[k * layout.size :],
            nominal=problems.nominal[problems.rows[k] * problems.nominal_stride :],
            reaches=problems.reaches[problems.rows[k] * problems.reaches_stride :],
            weights=problems.weights[k * layout.bins :],
            cells=results.cells[k * layout.cells :],
            means=results.means[k * layout.bins :],
            derivatives=results.derivatives[k * results.derivatives_stride :],
            order=results.order,
        )
        for i in range(layout.size):
            _round_off(problem.theta[i], Jet(scratch.rounded[_JET * i :]))
        for sample in range(layout.samples):
            _add_sample(layout, problem, scratch, sample)
    return 0


def _add_sample(layout: Layout, problem: _Problem, scratch: _Scratch, sample: int) -> None:
    """Add one sample to the means, and to the derivatives that are asked for."""
    norms = _effects_on(layout.norms, sample, _NORM)
    norm = 1.0
    for n in range(norms.number):
        alpha = problem.theta[norms.parameters[n]]
        norm *= _interpolated_norm(alpha, norms.numbers[_NORM * n :], Jet(scratch.log_norms[_JET * n :]))
    first_cell = layout.first_cells[sample]
    weighted_total = 0.0
    for place in range(first_cell, layout.first_cells[sample + 1]):
        cell = _cell_at(layout, problem, scratch, place, layout.first_bins[sample] + place - first_cell, norm)
        problem.cells[place] = cell.value
        problem.means[cell.bin] += cell.value
        if problem.order == SLOPES:
            _add_slopes(layout, problem, scratch, cell, norms)
        elif problem.order == BENDS:
            weighted_total += problem.weights[cell.bin] * cell.value
            _add_bends_of_cell(layout, problem, scratch, cell)
        elif problem.order == FOLDS:
            weighted_total += problem.weights[cell.bin] * cell.value
            _add_folds_of_cell(problem, cell)
    # The norm is the same in all the sample's bins, so what goes with its derivatives has been summed over them first.
    if problem.order == BENDS:
        _add_bends_of_norms(layout, problem, scratch, norms, weighted_total)
    elif problem.order == FOLDS:
        for n in range(norms.number):
            problem.derivatives[norms.parameters[n]] += 2 * weighted_total * Norm(norms.numbers[_NORM * n :]).second


def _effects_on(effects: Effects, owner: int, numbers_each: int) -> _Own:
    first = effects.first[owner]
    return _Own(
        number=effects.first[owner + 1] - first,
        parameters=effects.parameters[first:],
        numbers=effects.numbers[numbers_each * first :],
    )


# Values


def _cell_at(layout: Layout, problem: _Problem, scratch: _Scratch, place: int, its_bin: int, norm: float) -> _Cell:
    """Return the cell at this place, with its value and the parts of that."""
    shifts = _effects_on(layout.shifts, place, _SHIFT)
    factors = _effects_on(layout.factors, place, 0)
    reach = problem.reaches[place]
    shape = problem.nominal[place]
    for s in range(shifts.number):
        i = shifts.parameters[s]
        shift = Shift(shifts.numbers[_SHIFT * s :])
        shape += reach * (shift.odd * problem.theta[i] + shift.even * Jet(scratch.rounded[_JET * i :]).value)
    scale = norm * _product(problem.theta, factors, _NO_FACTOR, _NO_FACTOR)
    return _Cell(
        bin=its_bin,
        shifts=shifts,
        reach=reach,
        factors=factors,
        norm=norm,
        shape=shape,
        scale=scale,
        value=scale * shape,
    )


def _product(theta: Floats, factors: _Own, without: int, and_without: int) -> float:
    """Return the product of all the factors but those at two positions. A factor may be 0, so none is divided out."""
    product = 1.0
    for f in range(factors.number):
        if f != without and f != and_without:
            product *= theta[factors.parameters[f]]
    return product


def _round_off(alpha: float, jet: Jet) -> None:
    """Write |α| with its corner rounded between −1 and 1, by HistFactory's polynomial (15α² − 10α⁴ + 3α⁶)/8."""
    square = alpha * alpha
    if square < 1:
        jet.value = square * (1.875 + square * (-1.25 + 0.375 * square))
        jet.slope = alpha * (3.75 + square * (-5.0 + 2.25 * square))
        jet.bend = 3.75 + square * (-15.0 + 11.25 * square)
    else:
        jet.value = abs(alpha)
        jet.slope = 1.0 if alpha > 0 else -1.0
        jet.bend = 0.0


def _interpolated_norm(alpha: float, numbers: Floats, logarithm: Jet) -> float:
    """Return the factor that a Norm gives at α, and write the two derivatives of its logarithm."""
    if alpha * alpha >= 1:
        logarithm.slope = Norm(numbers).log_up if alpha > 0 else -Norm(numbers).log_down
        logarithm.bend = 0.0
        return exp(alpha * logarithm.slope)
    # This is Horner's scheme, with two derivatives.
    value = slope = bend = 0.0
    for step in range(DEGREE + 1):
        power = DEGREE - step
        coefficient = numbers[max(power - 1, 0)] if power > 0 else 1.0
        bend = bend * alpha + 2 * slope
        slope = slope * alpha + value
        value = value * alpha + coefficient
    inverse = 1 / value
    logarithm.slope = slope * inverse
    logarithm.bend = bend * inverse - logarithm.slope * logarithm.slope
    return value


# Derivatives


def _slope_of_shift(cell: _Cell, s: int, scratch: _Scratch) -> float:
    shifts = cell.shifts
    shift = Shift(shifts.numbers[_SHIFT * s :])
    return cell.reach * (shift.odd + shift.even * Jet(scratch.rounded[_JET * shifts.parameters[s] :]).slope)


def _add_slopes(layout: Layout, problem: _Problem, scratch: _Scratch, cell: _Cell, norms: _Own) -> None:
    """Add the gradient of a cell to that of its bin."""
    gradient = problem.derivatives[cell.bin * layout.width :]
    for n in range(norms.number):
        gradient[layout.columns[norms.parameters[n]]] += cell.value * Jet(scratch.log_norms[_JET * n :]).slope
    for s in range(cell.shifts.number):
        gradient[layout.columns[cell.shifts.parameters[s]]] += cell.scale * _slope_of_shift(cell, s, scratch)
    for f in range(cell.factors.number):
        others = _product(problem.theta, cell.factors, f, _NO_FACTOR)
        gradient[layout.columns[cell.factors.parameters[f]]] += cell.norm * cell.shape * others


def _add_folds_of_cell(problem: _Problem, cell: _Cell) -> None:
    """Add the second derivative that each shift of a cell has at 0, times the weight of the cell's bin."""
    weight = problem.weights[cell.bin] * cell.scale
    for s in range(cell.shifts.number):
        even = cell.reach * Shift(cell.shifts.numbers[_SHIFT * s :]).even
        problem.derivatives[cell.shifts.parameters[s]] += weight * even * _ROUNDED_BEND_AT_ZERO


def _add_bends_of_cell(layout: Layout, problem: _Problem, scratch: _Scratch, cell: _Cell) -> None:
    """Add the weighted second derivatives of a cell by its shifts and factors, and gather its gradient by them."""
    weight = problem.weights[cell.bin]
    shifts = cell.shifts
    factors = cell.factors
    for s in range(shifts.number):
        i = shifts.parameters[s]
        _gather(scratch.gradient, i, weight * cell.scale * _slope_of_shift(cell, s, scratch))
        even = cell.reach * Shift(shifts.numbers[_SHIFT * s :]).even
        _add_bend(layout, problem, i, i, 0.5 * weight * cell.scale * even * Jet(scratch.rounded[_JET * i :]).bend)
    for f in range(factors.number):
        i = factors.parameters[f]
        others = weight * cell.norm * _product(problem.theta, factors, f, _NO_FACTOR)
        _gather(scratch.gradient, i, others * cell.shape)
        for s in range(shifts.number):
            _add_bend(layout, problem, i, shifts.parameters[s], others * _slope_of_shift(cell, s, scratch))
        for g in range(f):
            rest = _product(problem.theta, factors, f, g)
            _add_bend(layout, problem, i, factors.parameters[g], weight * cell.norm * cell.shape * rest)


def _add_bends_of_norms(layout: Layout, problem: _Problem, scratch: _Scratch, norms: _Own, total: float) -> None:
    """Add the second derivatives by a sample's norms and any parameter, and empty the gathered gradient.

    ``total`` is the sum of the sample's cells times their weights.
    """
    gradient = scratch.gradient
    for n in range(norms.number):
        i = norms.parameters[n]
        logarithm = Jet(scratch.log_norms[_JET * n :])
        _gather(gradient, i, 0.5 * total * logarithm.slope)
        _add_bend(layout, problem, i, i, 0.5 * total * logarithm.bend)
    for k in range(gradient.length[0]):
        i = gradient.listed[k]
        row = problem.derivatives[i * layout.width :]
        slope = gradient.sums[i]
        for n in range(norms.number):
            row[norms.parameters[n]] += slope * Jet(scratch.log_norms[_JET * n :]).slope
        gradient.sums[i] = 0.0
        gradient.is_listed[i] = 0.0
    gradient.length[0] = 0


def _add_bend(layout: Layout, problem: _Problem, i: int, j: int, value: float) -> None:
    """Add to one of the two entries for a pair of parameters. The transpose supplies the other, and doubles (i, i)."""
    problem.derivatives[max(i, j) * layout.width + layout.columns[min(i, j)]] += value


def _gather(gradient: _Gradient, i: int, value: float) -> None:
    gradient.sums[i] += value
    if gradient.is_listed[i] == 0:
        gradient.is_listed[i] = 1.0
        gradient.listed[gradient.length[0]] = i
        gradient.length[0] += 1
