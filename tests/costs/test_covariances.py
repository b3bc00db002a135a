"""A singular covariance is refused whatever the rounding, and one that is merely ill-conditioned is not."""

import numpy as np
import pytest

import keenfit as kf


def stored_as(pattern):
    return lambda matrix: np.char.mod(pattern, matrix).astype(float)


def as_correlations(matrix):
    errors = np.sqrt(matrix.diagonal())
    return (matrix / errors / errors[:, None]).round(4) * errors * errors[:, None]


WAYS = [np.asarray, np.float32, stored_as("%.6g"), stored_as("%.9e"), stored_as("%.7f"), as_correlations]


@pytest.mark.parametrize("stored", WAYS)
@pytest.mark.parametrize("size", [4, 9, 50])
def test_as_many_samples_as_values_are_one_too_few(stored, size):
    x, rng = np.arange(float(size)), np.random.default_rng(size)
    for _ in range(40):
        samples = rng.normal(30, np.geomspace(1, 0.2, size), (5 * size, size))
        with pytest.raises(kf.InputError, match="covariance is singular"):
            kf.LeastSquares("a", x, x, covariance=stored(np.cov(samples[:size].T)))
        assert kf.LeastSquares("a", x, x, covariance=stored(np.cov(samples.T))).extent.size == size


def test_fractions_with_a_fixed_sum():
    shares = np.array([0.1, 0.25, 0.3, 0.35])
    with pytest.raises(kf.InputError, match="fixed sum"):
        kf.Constraint(list("abcd"), shares, (np.diag(shares) - np.outer(shares, shares)) / 1000)


@pytest.mark.parametrize("common", [1.0, 1e4])
def test_a_large_common_error_is_no_singularity(common):
    x, y = np.arange(8.0), np.array([0.1, 1.2, 1.9, 3.1, 4.0, 4.8, 6.1, 7.0])
    result = kf.fit(kf.LeastSquares("a + b*x", x, y, covariance=0.1**2 * np.eye(8) + common**2))
    assert result.errors["b"] == pytest.approx(0.1 / np.sqrt(42), rel=1e-4)


def test_a_large_covariance_that_dies_away_gives_the_generalised_mean():
    x = np.linspace(0, 10, 301)
    covariance = np.exp(-30 * abs(x - x[:, None])) * np.outer(1 + x, 1 + x)
    y = np.linalg.cholesky(covariance) @ np.random.default_rng(0).normal(size=len(x))
    weights = np.linalg.solve(covariance, np.ones(len(x)))
    result = kf.fit(kf.LeastSquares("c + 0*x", x, y, covariance=covariance))
    assert result.values["c"] == pytest.approx(weights @ y / weights.sum(), rel=1e-9)
    assert result.errors["c"] == pytest.approx(weights.sum() ** -0.5, rel=1e-9)
