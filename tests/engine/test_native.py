"""The compiled subset of Python against Python itself, and the functions written in it against NumPy and SciPy."""

from __future__ import annotations

import ctypes
import itertools
import math
from math import isfinite, log, log1p, sqrt
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import linalg, optimize, special, stats

from keenfit.costs.noise import poisson, random_counts
from keenfit.costs.templates import barlow_beeston
from keenfit.data import filling
from keenfit.engine.math.triangular import backward, cholesky, forward
from keenfit.engine.runtime.jit import address
from keenfit.engine.targets.native import Floats, Ints, KernelCode, Overlay, integers, native

THIRD, SEVEN, YES = 1 / 3, 7, True
FLOATS = [0.0, -0.0, 1.0, -1.0, 0.1, -2.5, 3.0, 5e-324, 1e308, math.inf, -math.inf, math.nan]
INTS = [0, 1, -1, 3, -8, 2**31]
both_builds = pytest.mark.parametrize("hasty", [False, True])


def compiled(function, *arguments, hasty=False):
    return native(function, hasty)(*arguments)


def bits(array):
    """They tell 0 from -0, but no NaN from another."""
    return np.where(np.isnan(array), np.nan, array).view(np.int64) if array.dtype == float else array


def assert_as_python(function, *arguments, hasty=False):
    """The answer and all arrays are the same either way. The arrays are left as the compiled function leaves them."""
    copies = [one.copy() if isinstance(one, np.ndarray) else one for one in arguments]
    with np.errstate(all="ignore"):
        expected = function(*copies)
    assert compiled(function, *arguments, hasty=hasty) == expected, arguments
    for found, wanted in zip(arguments, copies, strict=True):
        if isinstance(found, np.ndarray):
            np.testing.assert_array_equal(bits(found), bits(wanted), str(arguments))
    return expected


def float_arithmetic(a: float, b: float, out: Floats) -> int:
    out[0] = a + b
    out[1] = a - b
    out[2] = a * b
    out[3] = a / b
    out[4] = -a
    out[5] = a * b + THIRD  # rounded twice, not fused
    out[6] = (a + 1e16) - 1e16  # not rearranged
    out[7] = SEVEN * a - 2
    return 0


def float_comparisons(a: float, b: float, out: Floats) -> int:
    out[0] = 1 if a < b else 0
    out[1] = 1 if a <= b else 0
    out[2] = 1 if a > b else 0
    out[3] = 1 if a >= b else 0
    out[4] = 1 if a == b else 0
    out[5] = 1 if a != b else 0
    out[6] = 1 if not a < b else 0
    out[7] = 1 if a > 0 else 0
    return 0


def float_functions(a: float, b: float, out: Floats) -> int:
    out[0] = min(a, b)
    out[1] = max(a, b)
    out[2] = abs(a)
    out[3] = sqrt(abs(a))
    out[4] = math.sqrt(abs(b))
    out[5] = max(a, 1)
    if a > 0:
        out[6] = log(a)
    if a > -1:
        out[7] = log1p(a)
    if abs(a) < 1e18:
        return int(a)
    return 100 if isfinite(a) else 200


def logic(a: float, b: float, out: Floats) -> int:
    """A docstring is no code."""
    seen = False
    seen = seen or a > 0
    out[0] = 1 if seen and b > 0 else 0
    out[1] = 1 if seen or b > 0 else 0
    out[2] = 1 if YES and seen and b < a else 0
    out[3] = 1 if a < -1 or b < -1 or a == b else 0
    out[4] = a if seen else SEVEN
    if a < b:
        out[5] = 1.0
    elif a > b:
        out[5] = 2.0
    elif a == b:
        return -1
    else:
        out[5] = 3.0
    return 1


def assignments(a: float, b: float, out: Floats) -> int:
    first = second = out[0] = a + 1
    first += b
    second *= b
    a -= 2
    b /= 4
    out[1] = first
    out[2] = second
    out[3] += a
    out[4] -= b
    first = 3
    out[5] = first / 2
    return 0


@both_builds
@pytest.mark.parametrize("function", [float_arithmetic, float_comparisons, float_functions, logic, assignments])
def test_floats(function, hasty):
    for a, b in itertools.product(np.array(FLOATS), repeat=2):
        assert_as_python(function, a, b, np.full(8, 0.5), hasty=hasty)


def whole_numbers(i: int, j: int, out: Ints, ratio: Floats) -> int:
    out[0] = i + j
    out[1] = i - j
    out[2] = -i
    out[3] = min(i, j)
    out[4] = max(i, j)
    out[5] = 1 if i < j else 0
    out[6] = 1 if i <= j else 0
    out[7] = 1 if i > j else 0
    out[8] = 1 if i >= j else 0
    out[9] = 1 if i == j else 0
    out[10] = 1 if i != j else 0
    ratio[0] = i
    if j != 0:
        ratio[1] = i / j
    return i * j + SEVEN


def loops(i: int, j: int, out: Ints, ratio: Floats) -> int:
    stop = min(j, 9)
    for k in range(stop):
        stop -= 1  # the range is already made
        out[0] += k + 1
    for k in range(max(i, -3), min(j, 6)):
        if k == 1:
            continue
        for m in range(5):
            if m > k:
                break
            out[1] += 10 * k + m
        out[2] += 1
    left = min(i, 9)
    while left > 0:
        left -= 1
        if left == 2:
            continue
        out[3] += left
    while True:
        out[4] += 1
        if out[4] > min(j, 4):
            break
    for k in range(10):
        if k > i:
            return k
    return -1


@both_builds
@pytest.mark.parametrize("function", [whole_numbers, loops])
def test_integers(function, hasty):
    for i, j in itertools.product(INTS, repeat=2):
        assert_as_python(function, i, j, np.zeros(11, np.int64), np.zeros(2), hasty=hasty)


def halved(value: float) -> float:
    return value / 2


def is_large(value: float, lenient: bool) -> bool:
    return value > 2 or lenient


def store(out: Floats, value: float) -> None:
    if value < 0:
        return
    out[0] = value


def views_and_calls(values: Floats, places: Ints, memory: Floats, count: int) -> int:
    tail = values[2:]
    further = tail[1:]
    whole = integers(memory[1:])
    later = places[1:]
    large = 0
    for k in range(count):
        further[k] += tail[k]  # each sees what the one before wrote
        whole[k] = later[k] - 1
        store(values[later[k] :], halved(k - 1))
        large += 1 if is_large(halved(values[places[k]]), k == 0) else 0
    return large


@both_builds
def test_views_and_calls(hasty):
    arrays = np.arange(9.0), np.array([4, 8, 0, 7, 1, 2]), np.ones(7)
    assert assert_as_python(views_and_calls, *arrays, 5, hasty=hasty) > 1


def calls_a_kernel(kernel: KernelCode, table: int, theta: Floats, rows: Ints, out: Floats) -> int:
    return kernel(table, theta[1:], rows[2:], out[3:], 4, 5) + 1


@both_builds
def test_a_kernel_gets_its_arguments_in_order(hasty):
    seen, arrays = [], (np.zeros(4), np.zeros(4, np.int64), np.zeros(4))
    kernel = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_void_p] * 4, *[ctypes.c_int64] * 2)(
        lambda *arguments: seen.extend(arguments) or 41
    )
    assert compiled(calls_a_kernel, ctypes.cast(kernel, ctypes.c_void_p), 2**40, *arrays, hasty=hasty) == 42
    assert seen == [2**40, *(array[k + 1 :].ctypes.data for k, array in enumerate(arrays)), 4, 5]


class Tally(Overlay):
    total: float
    largest: float


class Span(NamedTuple):
    numbers: Floats
    length: int


class Job(NamedTuple):
    is_doubled: bool
    table: Span
    weight: float
    order: Ints


class Row(NamedTuple):
    span: Span
    tally: Tally


def row_of(job: Job, tallies: Floats, k: int) -> Row:
    span = Span(numbers=job.table.numbers[job.order[k] * job.table.length :], length=job.table.length)
    return Row(tally=Tally(tallies[2 * k :]), span=span)


def tally_rows(job: Job, tallies: Floats, count: int) -> int:
    first = row_of(job, tallies, 0)
    for k in range(count):
        row = row_of(job, tallies, k)
        for i in range(row.span.length):
            row.tally.total += job.weight * row.span.numbers[i] * (2 if job.is_doubled else 1)
            row.tally.largest = max(row.tally.largest, row.span.numbers[i])
    return int(first.span.numbers[0])


@both_builds
@pytest.mark.parametrize("is_doubled", [False, True])
def test_records_and_overlays(hasty, is_doubled):
    table, order = np.arange(12.0).reshape(4, 3), np.array([2, 0, 3])
    job = Job(is_doubled, Span(table.ravel(), 3), 0.5, order)
    for function in (tally_rows, native(tally_rows, hasty)):
        tallies = np.zeros((3, Tally.count()))
        assert function(job, tallies.ravel(), 3) == 6
        assert Tally(tallies).total.tolist() == (table[order].sum(axis=1) * (1 if is_doubled else 0.5)).tolist()
        assert Tally(tallies).largest.tolist() == table[order, -1].tolist()


def changes_a_record(span: Span) -> int:
    span.length = 1
    return 0


def renames_a_record(span: Span) -> int:
    other = span
    return other.length


def sets_a_record_twice(span: Span) -> int:
    span = Span(numbers=span.numbers, length=1)
    return span.length


def forgets_a_field(numbers: Floats) -> int:
    return Span(numbers=numbers).length


def narrows(a: float) -> int:
    whole = 0
    whole += a
    return whole


def chains(a: float) -> int:
    return 1 if 0 < a < 1 else 0


def deletes(a: float) -> int:
    while a > 0:
        del a
    return 0


@pytest.mark.parametrize(
    ("function", "error", "words"),
    [
        (changes_a_record, NotImplementedError, "never changes"),
        (renames_a_record, NotImplementedError, "second name"),
        (sets_a_record_twice, NotImplementedError, "set twice"),
        (forgets_a_field, TypeError, "each field"),
        (narrows, TypeError, "float where int"),
        (chains, NotImplementedError, "Compare"),
        (deletes, NotImplementedError, "Delete"),
    ],
)
def test_what_is_not_in_the_subset_is_refused(function, error, words):
    with pytest.raises(error, match=words):
        native(function)


def test_the_address_of_any_array():
    class Subclass(np.ndarray):
        pass

    table, frozen = np.arange(24.0).reshape(4, 6), np.arange(5)
    frozen.flags.writeable = False
    views = table[1:], table[:, 2], table[::-1, ::-2], table.T, table[2, 3, ...], table.view(Subclass)[3:]
    others = frozen, frozen[2:], np.frombuffer(bytes(33), offset=1), np.broadcast_to(table[1], (3, 6)), np.empty(0)
    for array in (table, *views, *others):
        assert address(array) == array.ctypes.data


def solve(matrix: Floats, shift: float, factor: Floats, right: Floats, half: Floats, whole: Floats, size: int) -> int:
    if not cholesky(matrix, shift, factor, size):
        return 0
    forward(factor, right, half, size)
    forward(factor, whole, whole, size)
    backward(factor, whole, size)
    return 1


@settings(max_examples=30)
@given(st.integers(1, 8), st.sampled_from([0.0, 0.3]), st.integers(0, 999))
def test_triangular_factors_and_solutions(size, shift, seed):
    rng = np.random.default_rng(seed)
    design, right = rng.normal(size=(size + 3, size)), rng.normal(size=size)
    matrix, factor, half, whole = design.T @ design, np.zeros(size * size), np.zeros(size), right.copy()
    assert assert_as_python(solve, np.tril(matrix).ravel(), shift, factor, right, half, whole, size)
    lower = np.linalg.cholesky(matrix + shift * np.eye(size))
    np.testing.assert_allclose(factor.reshape(size, size), np.tril(lower, -1) + np.diag(1 / lower.diagonal()), 1e-10)
    np.testing.assert_allclose(half, linalg.solve_triangular(lower, right, lower=True), 1e-10)
    np.testing.assert_allclose(whole, np.linalg.solve(matrix + shift * np.eye(size), right), 1e-9)


@pytest.mark.parametrize("unit", [1e-100, 1, 1e100])
@pytest.mark.parametrize(
    ("corner", "factored"), [(1 + 1e-12, 1), (1 + 2e-15, 0), (1, 0), (0.5, 0), (-1, 0), (np.nan, 0), (np.inf, 0)]
)
def test_only_a_clearly_positive_matrix_is_factored(corner, factored, unit):
    matrix = unit * np.array([1.0, 1, 1, corner])
    assert assert_as_python(solve, matrix, 0.0, np.zeros(4), *np.ones((3, 2)), 2) == factored


@pytest.mark.parametrize("weighted", [False, True])
@pytest.mark.parametrize(
    "edges",
    [
        np.linspace(-1, 2, 31),
        np.geomspace(1e-9, 2, 400),
        np.geomspace(1e-3, 2, 12),
        2 - np.geomspace(3, 0.01, 9),
        [0, 1],
    ],
)
def test_filling_as_numpy_does_on_and_beside_every_edge(edges, weighted):
    rng, edges = np.random.default_rng(0), np.array(edges, float)
    near = edges, np.nextafter(edges, -9), np.nextafter(edges, 9)
    x = rng.permutation(np.concatenate([*near, rng.uniform(-2, 3, 200), [np.inf, -np.inf, np.nan]]))
    weights, offsets = rng.integers(-3, 9, len(x)) / 4 if weighted else np.ones(len(x)), np.array([0, 70, 70, len(x)])
    sums = filling.fill(x, weights if weighted else None, offsets, edges[:-1], edges[1:])
    for power, row in itertools.product((1, 2), range(3)):
        part = slice(*offsets[row : row + 2])
        expected = np.histogram(x[part], edges, weights=weights[part] ** power)[0]
        np.testing.assert_array_equal(sums[power - 1][row], expected)
    bins, ends = len(edges) - 1, (edges[:-1], edges[1:])
    events = filling.Events(x, weights, bool(weighted), offsets, 3)
    for is_guided in (False, True):
        layout = filling.Bins(*ends, bins, filling._guide(*ends), is_guided)
        assert_as_python(filling.add_events, events, layout, np.zeros(6 * bins))


def test_events_between_bins_are_left_out():
    x = np.array([0, 0.5, 1, 1.5, 4.9, 5, 5.5, 6, 7, 7.1])
    assert filling.fill(x, None, None, np.array([0.0, 5, 6]), np.array([1.0, 6, 7]))[0].tolist() == [[3, 2, 2]]


def test_summed_deviances_are_likelihood_ratios():
    rng = np.random.default_rng(0)
    means = np.asfortranarray(rng.uniform(0.5, 2, (5, 14)) * np.geomspace(0.01, 1000, 14))
    counts = rng.poisson(means).astype(float)
    counts[0, 0] = means[0, 0] = 0
    expected = 2 * (stats.poisson.logpmf(counts, counts) - stats.poisson.logpmf(counts, means)).sum(axis=1)
    np.testing.assert_allclose(poisson.summed_deviances(counts, means), expected, 1e-10)
    assert_as_python(poisson.add_deviances, counts.ravel(), means.ravel(), np.zeros(5), 5, 14)


def test_counts_where_none_can_be():
    sums = poisson.summed_deviances(np.full((3, 2), 2.0), np.array([[2.0, 0], [2, -1], [2, 2]]))
    np.testing.assert_array_equal(sums, [np.inf, np.nan, 0])


def test_random_counts_are_quantiles_of_uniform_numbers():
    means = np.array([[0, 1e-9, 0.3, 1], [7.5, 100, 111.1, 5000]])
    expected = stats.poisson.ppf(np.random.default_rng(0).random((500, 2, 4)), means)
    np.testing.assert_array_equal(random_counts.poisson_numbers(means, 500, np.random.default_rng(0)), expected)


@pytest.mark.parametrize("mean", [0.02, 3.0, 400.0])
def test_random_counts_reach_far_into_both_tails(mean):
    shares = np.array([1e-13, 1e-6, 0.5, 1 - 1e-6, 1 - 1e-13, 0, np.nextafter(1, 0)])
    drawn = shares.copy()
    assert_as_python(random_counts._invert, np.array([mean]), drawn, np.zeros(400), np.zeros(400, np.int64), 1, 7)
    np.testing.assert_array_equal(drawn[:5], stats.poisson.ppf(shares[:5], mean))
    assert 0 <= drawn[5] <= drawn[0] and drawn[4] <= drawn[6] < mean + 10 * sqrt(mean) + 15


def templates(size, seed=0):
    """Counts in six bins, one of them empty; and the templates' events, one bin nearly empty, and rates."""
    rng = np.random.default_rng(seed)
    counts, events = rng.poisson(25, 6).astype(float), rng.integers(2, 40, (6, size)).astype(float)
    counts[1], events[2, 0] = 0, 0.2
    weighted = events * rng.uniform(0.7, 1.4, events.shape)
    return counts, events, events * weighted.sum(axis=0) / weighted


def profiled_by_scipy(yields, counts, events, rates):
    """The cost and its gradient, with every share of every template as a parameter."""

    def cost(logits):
        shares = special.softmax(logits.reshape(events.shape), axis=0)
        means = shares @ yields
        pull = 1 - counts / means
        slopes = (pull[:, None] * yields + rates) * shares - events
        value = special.kl_div(counts, means).sum() + special.kl_div(events, rates * shares).sum()
        return 2 * value, 2 * (slopes - shares * slopes.sum(axis=0)).ravel(), 2 * pull @ shares

    found = optimize.minimize(lambda logits: cost(logits)[:2], np.log(events / rates).ravel(), jac=True, tol=1e-9)
    return cost(found.x)[::2]


def barlow_beeston_of(counts, events, rates):
    objective = barlow_beeston.BarlowBeeston(counts[None], events[None], rates[None], np.ones(1))
    return lambda yields: objective.quadratics(np.atleast_2d(yields), np.zeros(len(np.atleast_2d(yields)), np.int64))


@pytest.mark.parametrize("yields", [[120.0], [50.0, 80.0], [400.0, 3.0], [0.0, 90.0], [30.0, 60.0, 20.0]])
def test_barlow_beeston_against_a_fit_of_every_bin(yields):
    yields, size = np.array(yields), len(yields)
    data = templates(size)
    found, (value, gradient) = barlow_beeston_of(*data)(yields), profiled_by_scipy(yields, *data)
    assert found.value[0] == pytest.approx(value, rel=1e-10)
    np.testing.assert_allclose(found.gradient[0], gradient, atol=1e-6)
    counts, events, rates = map(np.ravel, data)
    histograms = barlow_beeston.Histograms(counts, 0, events, rates, 0, 6, size)
    plain = barlow_beeston.Problems(yields, np.zeros(1, np.int64), np.zeros(1 + size + size**2))
    barlow_beeston.evaluate(histograms, plain, 0, 1, barlow_beeston.work_for(size))
    np.testing.assert_array_equal(found.packed[0], plain.results)


@pytest.mark.parametrize("uncovered", [False, True])
def test_barlow_beeston_derivatives_are_those_of_its_values(uncovered):
    counts, events, rates = templates(3)
    if uncovered:
        events[4] = rates[4] = 0
        rates *= (events[rates[:, 0] > 0] / rates[rates[:, 0] > 0]).sum(axis=0)
    at, yields = barlow_beeston_of(counts, events, rates), np.array([30.0, 60, 20])
    here, above, below = at(yields), at(yields + 0.01 * np.eye(3)), at(yields - 0.01 * np.eye(3))
    np.testing.assert_allclose(here.gradient[0], (above.value - below.value) / 0.02, atol=1e-6)
    np.testing.assert_allclose(here.hessian[0], (above.gradient - below.gradient) / 0.02, atol=1e-7)


@pytest.mark.parametrize("own_templates", [False, True])
def test_barlow_beeston_rows_and_gains(own_templates):
    counts, events, rates = map(np.array, zip(*(templates(2, seed) for seed in range(3)), strict=True))
    gains, rows, yields = np.array([1, 0.5, 2]), np.array([2, 0, 1, 2]), np.linspace([40, 90], [80, 50], 4)
    kept = slice(None if own_templates else 1)
    found = barlow_beeston.BarlowBeeston(counts, events[kept], rates[kept], gains).quadratics(yields, rows)
    for k, row in enumerate(rows):
        gain, own = gains[row], row * own_templates
        alone = barlow_beeston_of(gain * counts[row], events[own], rates[own])(gain * yields[k])
        np.testing.assert_allclose(found.packed[k], alone.packed[0] * gain ** np.array([0, 1, 1, 2, 2, 2, 2]), 1e-12)


def with_a_step(n: int) -> int:
    for k in range(0, n, 2):
        n += k
    return n


def after_its_loop(n: int) -> int:
    for k in range(n):
        n += k
    return k


def moving_its_counter(n: int) -> int:
    for k in range(n):
        k += 1
    return n


def least_of_three(n: int) -> int:
    return min(n, 5, 1)


def loop_with_else(n: int) -> int:
    while n > 0:
        n -= 1
    else:
        return 1
    return 0


@pytest.mark.parametrize("function", [with_a_step, after_its_loop, moving_its_counter, least_of_three, loop_with_else])
def test_python_that_would_mean_something_else_is_refused(function):
    with pytest.raises(NotImplementedError):
        native(function)
