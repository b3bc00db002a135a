"""Errors in x, correlated errors and robust losses, against the full problems and in simulation."""

import numpy as np
import pytest
from scipy import optimize

import keenfit as kf

ROBUST = ["soft_l1", "huber", "cauchy"]


def covered(fits, name, truth):
    return np.mean(abs(fits.values[name] - truth) < fits.errors[name])


def with_true_x(curve, start, x, y, xerr, yerr, bounds=(-np.inf, np.inf)):
    """The fit that has each true x as one more parameter: its values, errors and χ²."""
    count = len(start)

    def residuals(p):
        return np.append((y - curve(x + xerr * p[count:], *p[:count])) / yerr, p[count:])

    lower, upper = (
        np.append(np.broadcast_to(end, count), np.full(len(x), far)) for end, far in zip(bounds, (-99, 99), strict=True)
    )
    tight = {"xtol": 1e-14, "ftol": 1e-14, "gtol": 1e-14}
    found = optimize.least_squares(residuals, np.append(start, 0 * x), "3-point", (lower, upper), **tight)
    return found.x[:count], np.sqrt(np.linalg.inv(found.jac.T @ found.jac).diagonal()[:count]), 2 * found.cost


def assert_same(result, expected):
    values, errors, chi2 = expected
    assert (np.array(list(result.values.values())) - values) / errors == pytest.approx(0, abs=2e-3)
    assert list(result.errors.values()) == pytest.approx(errors, rel=2e-3)
    assert result.chi2 == pytest.approx(chi2, rel=1e-5)


@pytest.mark.parametrize("yerr", [1.0, 0.01, 1e-5])
@pytest.mark.parametrize("slope", [0.3, -40])
def test_a_line_with_errors_in_x(yerr, slope):
    rng, true = np.random.default_rng(0), np.linspace(0, 10, 15)
    xerr = rng.uniform(0.2, 1.5, 15) * (np.arange(15) != 4 if yerr == 1 else 1)
    x, y = rng.normal(true, xerr), rng.normal(2 + slope * true, yerr)

    def chi2(b):
        weights = 1 / (yerr**2 + (b * xerr) ** 2)
        return weights @ (y - b * x - np.average(y - b * x, weights=weights)) ** 2

    best = optimize.minimize_scalar(chi2, (slope * 0.8, slope), tol=1e-12)
    result = kf.fit_line(x, y, yerr, xerr=xerr)
    assert (result.values["slope"], result.chi2) == pytest.approx((best.x, best.fun), rel=1e-5)
    assert [chi2(end) - best.fun for end in result.interval("slope")] == pytest.approx([1, 1], abs=0.01)
    if yerr > 1e-3:
        assert_same(result, with_true_x(lambda x, a, b: a + b * x, [2, slope], x, y, xerr, yerr))


CURVES = {
    "decay": (lambda x, a, tau: a * np.exp(-x / tau), [5, 1.5]),
    "peak": (lambda x, a, m, s: a * np.exp(-0.5 * ((x - m) / s) ** 2), [5, 2, 0.6]),
    "root": (lambda x, a, b: a * np.sqrt(x) + b, [2, 1]),
    "untraced": (lambda x, a, tau: a * np.exp(-np.array(x) / tau), [5, 1.5]),
}


@pytest.mark.parametrize("kind", CURVES)
@pytest.mark.usefixtures("without_stand_ins")
def test_a_curve_with_errors_in_x(kind):
    (curve, truth), rng, true = CURVES[kind], np.random.default_rng(1), np.linspace(0.3, 4, 25)
    xerr = np.where(np.arange(25) % 6, 0.08, 0)
    x, y = rng.normal(true, xerr), rng.normal(curve(true, *truth), 0.05)
    result = kf.fit(kf.LeastSquares(curve, x, y, 0.05, xerr=xerr), limits={"s": (0, None)} if kind == "peak" else None)
    assert_same(result, with_true_x(curve, truth, x, y, xerr, 0.05))


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
def test_errors_in_x_together_with_a_limit():
    (curve, truth), rng, true = CURVES["decay"], np.random.default_rng(2), np.linspace(0, 4, 20)
    x, y = rng.normal(true, 0.1), rng.normal(curve(true, *truth), 0.05)
    result = kf.fit(kf.LeastSquares(curve, x, y, 0.05, xerr=0.1), limits={"tau": (0.1, 1.3)})
    values, errors, chi2 = with_true_x(curve, [5, 1.2], x, y, 0.1, 0.05, ([0, 0.1], [99, 1.3]))
    assert (np.array(list(result.values.values())) - values) / errors == pytest.approx(0, abs=2e-3)
    assert result.chi2 == pytest.approx(chi2, rel=1e-5)
    # On its limit, the error of tau is the way to where its profile has risen by 1.
    inside = 1.3 - result.errors["tau"]
    _, _, risen = with_true_x(lambda x, a: curve(x, a, inside), [5], x, y, 0.1, 0.05)
    assert risen - chi2 == pytest.approx(1, abs=5e-3)


def test_errors_in_x_in_a_batch_cover_and_match_single_fits():
    (curve, truth), rng, true = CURVES["decay"], np.random.default_rng(3), np.linspace(0, 4, 20)
    x, y = rng.normal(true, 0.1, (600, 20)), rng.normal(curve(true, *truth), 0.05, (600, 20))
    fits = kf.fit_many(kf.LeastSquares(curve, x, y, 0.05, xerr=0.1), start={"a": 5, "tau": 1.5})
    assert covered(fits, "tau", 1.5) == pytest.approx(0.683, abs=0.05)
    alone = kf.fit(kf.LeastSquares(curve, x[7], y[7], 0.05, xerr=0.1))
    assert fits.covariance[7] == pytest.approx(alone.covariance, rel=1e-3)


def test_a_full_covariance_is_generalised_least_squares():
    rng, x = np.random.default_rng(4), np.linspace(0, 1, 12)
    covariance = 0.04 * np.exp(-abs(x - x[:, None]) / 0.3) + 0.01 * np.eye(12)
    y, design = rng.multivariate_normal(1 + x - x * x, covariance), np.vander(x, 3)
    expected = np.linalg.inv(design.T @ np.linalg.solve(covariance, design))
    values = expected @ design.T @ np.linalg.solve(covariance, y)
    result = kf.fit(kf.LeastSquares("a*x^2 + b*x + c", x, y, covariance=covariance))
    assert list(result.values.values()) == pytest.approx(values)
    assert result.covariance == pytest.approx(expected)
    assert result.chi2 == pytest.approx((y - design @ values) @ np.linalg.solve(covariance, y - design @ values))
    assert result.toys(1000, rng=0).pulls["a"].std() == pytest.approx(1, abs=0.07)


@pytest.mark.parametrize("loss", ROBUST)
def test_a_robust_loss_is_scipys(loss):
    x = np.linspace(0, 1, 30)
    y = np.random.default_rng(5).normal(1 + 2 * x, 0.1) + 3 * (np.arange(30) % 9 == 0)
    known = optimize.least_squares(lambda p: (p[0] + p[1] * x - y) / 0.1, [1, 2], loss=loss, xtol=1e-14, ftol=1e-14)
    result = kf.fit(kf.LeastSquares("a + b*x", x, y, 0.1, loss=loss))
    assert list(result.values.values()) == pytest.approx(known.x, abs=1e-5)


@pytest.mark.parametrize("loss", ROBUST)
@pytest.mark.parametrize("yerr", [0.1, None])
@pytest.mark.parametrize("outliers", [0, 0.1])
@pytest.mark.long
def test_robust_errors_cover(loss, yerr, outliers):
    rng, x = np.random.default_rng(6), np.linspace(0, 1, 40)
    y = rng.normal(1 + 2 * x, np.where(rng.random((200 if yerr is None else 1000, 40)) < outliers, 2, 0.1))
    fits = kf.fit_many(kf.LeastSquares("a + b*x", x, y, yerr, loss=loss))
    assert fits.valid.mean() > 0.99
    assert covered(fits, "b", 2) == pytest.approx(0.683, abs=0.09 if yerr is None else 0.05)


@pytest.mark.parametrize("loss", ROBUST)
@pytest.mark.parametrize("yerr", [0.1, None])
def test_robust_intervals_and_contours_are_as_wide_as_the_errors(loss, yerr):
    x = np.linspace(-1, 1, 2000)
    result = kf.fit(kf.LeastSquares("a + b*x", x, np.random.default_rng(7).normal(x, 0.1), yerr, loss=loss))
    assert np.ptp(result.interval("b")) / 2 == pytest.approx(result.errors["b"], rel=0.04)
    outline = np.asarray(result.contour("a", "b"))
    assert np.ptp(outline[:, 1]) / 2 == pytest.approx(1.515 * result.errors["b"], rel=0.04)


def test_masked_points_do_not_count_in_a_robust_batch():
    x = np.linspace(0, 1, 40)
    y = np.ma.array(np.random.default_rng(8).normal(x, 0.2, (2, 40)), mask=np.arange(80).reshape(2, 40) % 3 == 0)
    for yerr in (0.1, None):
        fits = kf.fit_many(kf.LeastSquares("a + b*x", x, y, yerr, loss="huber"))
        alone = kf.fit(kf.LeastSquares("a + b*x", x, y[1], yerr, loss="huber"))
        assert fits.covariance[1] == pytest.approx(alone.covariance, rel=0.01)
