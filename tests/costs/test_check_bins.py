"""The quick check of an unbinned fit, against the same histogram in NumPy and SciPy."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import special, stats

import keenfit as kf


@pytest.mark.parametrize("model", ["normal(m, s)", "n*normal(m, s)"])
@settings(max_examples=30)
@given(count=st.integers(1, 3000), shift=st.floats(-0.2, 0.2))
def test_the_misfit_is_that_of_a_histogram(model, count, shift):
    x = np.random.default_rng(count).normal(size=count).clip(-4, 4)
    counts, edges = np.histogram(x, 32, (-4, 4))
    shares = np.diff(stats.norm.cdf(edges, shift))
    deviance = 2 * special.kl_div(counts, count * shares / shares.sum()).sum()
    spread = 2.2 * 32 / (9 * (1.1 * 32) ** 2)  # Wilson and Hilferty's cube root
    expected = ((deviance / (1.1 * 32)) ** (1 / 3) - 1 + spread) / spread**0.5
    for events in (x, [x, x]):
        cost = kf.Unbinned(model, events, range=(-4, 4))
        values = [{"n": count, "m": shift, "s": 1.0}[name] for name in cost.names]
        assert cost.terms[0].misfit(np.array([values] * (cost.extent.batch or 1))) == pytest.approx(expected)
