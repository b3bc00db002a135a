"""The measures that every fit takes of itself agree with their plain definitions."""

import numpy as np
import pytest
from scipy import stats

import keenfit as kf
from keenfit.costs.noise import poisson
from keenfit.costs.term import Agreement
from keenfit.inference.assessment.chances import tails


def by_definition(x, y, residuals):
    left = np.median(abs(residuals)) / np.std(y)
    signs = np.sign(residuals[np.argsort(x, kind="stable")])
    return 1.5 * (signs[1:] @ signs[:-1]) / np.sqrt(len(x)) if left < (0.03 if len(x) < 25 else 0.4) else 10.0


@pytest.mark.parametrize("size", [2, 9, 24, 100, 101])
@pytest.mark.parametrize("order", ["rising", "shuffled", "one for each row"])
def test_the_misfit_of_any_scale(size, order):
    rng = np.random.default_rng(size)
    x = np.tile(np.linspace(0, 1, size), (40, 1))
    if order != "rising":
        x = x[:, rng.permutation(size)] if order == "shuffled" else rng.permuted(x, axis=1)
    y = rng.normal(x + 0.02 * np.sin(7 * x), np.geomspace(1e-3, 1, 40)[:, None])
    [term] = kf.LeastSquares("a*x", x if order == "one for each row" else x[0], y).terms
    expected = [by_definition(*row) for row in zip(x, y, y - x, strict=True)]
    assert term.searchable.misfit_of_any_scale(np.ones((40, 1))) == pytest.approx(expected)


def test_one_point_without_a_value_is_a_bad_misfit():
    x = np.linspace(0, 1, 50)
    [term] = kf.LeastSquares("sqrt(x - a)", x, np.sqrt(x)).terms
    assert term.searchable.misfit_of_any_scale(np.array([[0.001]])) == [10]


@pytest.mark.parametrize("mean", [1e-5, 0.03, 1, 7.5, 99, 101, 3000])
def test_the_moments_of_a_deviance(mean):
    counts = np.arange(4000.0)
    chances = stats.poisson.pmf(counts, mean)
    deviances = poisson.deviances(counts, np.array(mean))
    found = poisson.deviance_moments(np.array([[mean, 0.0, -1.0]]))
    assert found.mean[0, 0] == pytest.approx(chances @ deviances, rel=1e-3)
    assert found.variance[0, 0] == pytest.approx(chances @ (deviances - chances @ deviances) ** 2, rel=1e-3)
    assert found.mean[0, 1] == 0
    assert np.isnan(found.mean[0, 2])


@pytest.mark.parametrize("count", [2, 3, 40, np.array([40, 40, 40])])
def test_the_tails_of_a_chi2(count):
    chi2 = np.array([0.5, 37, 120])
    worse, better = tails(Agreement(chi2, count, count, 2 * count), 2)
    assert worse == pytest.approx(stats.chi2.sf(chi2, count - 2), rel=1e-10, nan_ok=True)
    assert better == pytest.approx(stats.chi2.cdf(chi2, count - 2), rel=1e-10, nan_ok=True)
