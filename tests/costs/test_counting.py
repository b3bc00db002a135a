import numpy as np
import pytest
from scipy import stats

from keenfit.costs.noise.random_counts import poisson_numbers


@pytest.mark.parametrize("mean", [1e-3, 0.7, 9, 150, 3e4])
def test_tabulated_numbers_follow_the_poisson_distribution(mean):
    drawn = poisson_numbers(np.array([0, mean, 2]), 300_000, np.random.default_rng(0))
    values, counts = np.unique(drawn[:, 1], return_counts=True)
    assert abs(np.cumsum(counts) / len(drawn) - stats.poisson.cdf(values, mean)).max() < 0.003
    assert drawn[:, 1].var() == pytest.approx(mean, rel=0.01 + 0.006 / mean**0.5)
    assert not drawn[:, 0].any()
