"""A model whose terms cancel far from x = 0 is fitted correctly, or gets advice that is true."""

import re

import numpy as np
import pytest

import keenfit as kf

U = np.linspace(-1, 1, 90)
NOISE = np.random.default_rng(7).normal(0, 0.05, (2, 90))


def polynomial(degree, x="x"):
    return " + ".join(["c0", *(f"c{k}*{x}^{k}" for k in range(1, degree + 1))])


def one_fit(model, x, y):
    return kf.fit(kf.LeastSquares(model, x, y, 0.05))


def in_a_sum(model, x, y):
    return kf.fit(sum(kf.LeastSquares(model, x[k::2], y[k::2], 0.05) for k in range(2)))


def in_a_batch(model, x, y):
    row = kf.fit_many(kf.LeastSquares(model, x, [y, -y], 0.05))[0]
    if not row.valid:
        raise kf.FitError(row.findings[0].message)
    return row


def in_a_global_fit(model, x, y):
    return kf.fit(kf.LeastSquares(model, x, [y], 0.05), shared=[re.findall(r"c\d", model)[-1]])


def assert_right(result, degree, half_width, y):
    weights = np.full(len(U), 20)
    coefficients, covariance = np.polyfit(U, y, degree, w=weights, cov="unscaled")
    error = covariance[0, 0] ** 0.5 / half_width**degree
    assert result.values[f"c{degree}"] == pytest.approx(coefficients[0] / half_width**degree, abs=0.05 * error)
    assert result.errors[f"c{degree}"] == pytest.approx(error, rel=0.02)
    assert result.chi2 == pytest.approx((((np.polyval(coefficients, U) - y) * 20) ** 2).sum(), abs=0.05)


@pytest.mark.parametrize("route", [one_fit, in_a_sum, in_a_batch, in_a_global_fit])
@pytest.mark.parametrize(
    ("degree", "middle", "half_width"), [(2, 5890, 15), (3, 6560, 20), (4, 5890, 15), (6, -4000, 30), (2, 1.6e9, 60)]
)
def test_it_is_right_or_its_advice_makes_it_right(route, degree, middle, half_width):
    x, y = middle + half_width * U, np.polyval(np.ones(degree + 1), U) + NOISE[0]
    try:
        result = route(polynomial(degree), x, y)
    except kf.FitError as error:
        advised = re.search(r"middle of the data: write (\(.*?\)) in its place", str(error))
        result = route(polynomial(degree, advised[1]), x, y)
    assert_right(result, degree, half_width, y)


def test_a_quartic_that_float64_can_hold_is_fitted():
    y = np.polyval(np.ones(5), U) + NOISE[0]
    assert_right(one_fit(polynomial(4), 5890 + 15 * U, y), 4, 15, y)


def test_the_baselines_of_a_global_fit_never_get_errors_that_are_too_small():
    x, y = 50_000 + 15 * U, 1 + U + U**2 + np.exp(-50 * U**2) + NOISE
    with pytest.raises(kf.FitError, match="middle of the data"):
        kf.fit(kf.LeastSquares(polynomial(2) + " + a*exp(-(x - 50000)^2/4.5)", x, y, 0.05), shared=["a"])


def test_counts_and_functions_that_are_called_get_the_advice(without_stand_ins):
    x, y = 5890 + 15 * U, np.round(1000 + 100 * U**3)

    def cubic(wavelength, a, b, c, d):
        return float(a) + b * wavelength + c * wavelength**2 + d * wavelength**3

    for cost in (kf.Counts(polynomial(3), x, y), kf.LeastSquares(cubic, x, y, 1.0)):
        with pytest.raises(kf.FitError, match=r"write \((x|wavelength) - 5890\)"):
            kf.fit(cost, search=False, start=dict.fromkeys(cost.names, 1.0))


@pytest.mark.parametrize(
    ("model", "x"),
    [
        ("a*b*x + c", 5890 + 15 * U),
        ("a + b*x + c*(x + 1)", 5890 + 15 * U),
        ("a + b*x + c*abs(x)", 5890 + 15 * U),
        ("a + b*x + c*x^2", 5890 + np.sign(U)),
    ],
)
def test_a_true_degeneracy_is_not_blamed_on_the_origin(model, x):
    with pytest.raises(kf.FitError, match="apart") as failure:
        one_fit(model, x, 1 + U + NOISE[0])
    assert "middle" not in str(failure.value)
