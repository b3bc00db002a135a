"""A table with new contents needs no new kernel, and gives the answers of its own contents."""

import numpy as np
import pytest
from scipy import optimize

import keenfit as kf
from keenfit.engine.runtime.kernel import compile_kernel

pytestmark = pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
EDGES = np.linspace(0, 2, 21)
MIDDLES = (EDGES[1:] + EDGES[:-1]) / 2
EVENTS = np.random.default_rng(0).triangular(0, 0.6, 2, 400)
OTHER = np.random.default_rng(1).uniform(0, 2, 400)
f, m = kf.parameters("f m")


def contents(seed, centre=0.6):
    rng = np.random.default_rng(seed)
    return rng.poisson(5 + 200 * np.exp(-((MIDDLES - centre) ** 2) / rng.uniform(0.1, 0.2))).astype(float)


def with_flat(shape):
    return kf.Unbinned(f * shape + (1 - f) * kf.uniform(), EVENTS, range=(0, 2))


def with_interp(seed):
    heights = contents(seed)
    return kf.LeastSquares(lambda x, a: a * np.interp(x, MIDDLES, heights), EVENTS, np.ones(400), 1)


def two_way(seed):
    shape = kf.histogram(np.outer(contents(seed), contents(seed + 9) + 300), (EDGES, EDGES), of=("x", "y"))
    flat = kf.uniform(of="x") * kf.uniform(of="y")
    return kf.Unbinned(f * shape + (1 - f) * flat, {"x": EVENTS, "y": OTHER}, range={"x": (0, 2), "y": (0, 2)})


COSTS = {
    "histogram": lambda seed: with_flat(kf.histogram(contents(seed), EDGES)),
    "other edges": lambda seed: with_flat(kf.histogram(contents(seed), EDGES * (1 + 0.01 * seed))),
    "interpolated": lambda seed: with_flat(kf.interpolated(MIDDLES + 0.01 * seed, contents(seed))),
    "kde": lambda seed: with_flat(kf.kde(np.random.default_rng(seed).normal(0.7, 0.3, 900 + seed), bandwidth=0.2)),
    "morph": lambda seed: with_flat(kf.morph(m, {0: (contents(seed, 0.4), EDGES), 1: (contents(seed, 1), EDGES)})),
    "convolved": lambda seed: with_flat(kf.convolve(kf.histogram(contents(seed), EDGES), kf.normal(0, 0.1))),
    "binned": lambda seed: kf.Binned(
        f * kf.histogram(contents(seed), EDGES) + (1 - f) * kf.uniform(), np.histogram(EVENTS, EDGES)
    ),
    "two variables": two_way,
    "interp": with_interp,
}


@pytest.mark.parametrize("kind", COSTS)
def test_new_contents_compile_nothing(kind):
    def minimum(seed):
        cost = COSTS[kind](seed)
        return kf.fit(cost, start=dict.fromkeys(cost.names, 0.5), search=False).fmin

    first = minimum(1)
    compiled = compile_kernel.cache_info().misses
    assert minimum(2) != first
    assert compile_kernel.cache_info().misses == compiled
    assert minimum(1) == first


def test_each_fit_and_each_saved_result_has_its_own_contents(tmp_path):
    results = [kf.fit(COSTS["histogram"](seed)) for seed in range(3)]
    for seed, result in enumerate(results):
        heights = contents(seed) / contents(seed).sum() / 0.1
        at_events = heights[np.searchsorted(EDGES, EVENTS) - 1]
        best = optimize.brentq(lambda z, h=at_events: np.sum((h - 0.5) / (z * h + (1 - z) / 2)), 0, 1)
        assert result.values["f"] == pytest.approx(best, rel=1e-6)
        result.save(tmp_path / "fit.json")
        for one in (result, kf.load(tmp_path / "fit.json")):
            assert one.predict(MIDDLES) == pytest.approx(best * heights + (1 - best) / 2, rel=1e-5)


def test_a_shifted_table_is_no_fixed_function_of_simulated_events():
    model = kf.morph(m, {0: (contents(1, 0.4), EDGES), 1: (contents(1, 1), EDGES)})
    flat = (np.arange(4000) + 0.5) / 2000
    exact = kf.fit(kf.Unbinned(model, EVENTS, range=(0, 2)), check=False)
    simulated = kf.fit(kf.Unbinned(model, EVENTS, normalise=flat), check=False)
    assert simulated.values["m"] == pytest.approx(exact.values["m"], abs=1e-4)
