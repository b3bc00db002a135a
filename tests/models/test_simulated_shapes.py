"""Shapes that are made from simulation, against the densities that it was drawn from."""

import numpy as np
import pytest
from scipy import stats

import keenfit as kf
from keenfit.models.model import model_of
from keenfit.models.prediction import Prediction

TRUTHS = {
    "cut": (stats.truncexpon(4, scale=0.5), (0, 2)),
    "peak": (stats.norm(1, 0.1), (0.75, 1.25)),
    "flat": (stats.uniform(0, 2), (0, 2)),
    "long tail": (stats.lognorm(0.8), (0.2, 6)),
}


def heights(shape, x, *theta):
    curve = Prediction(model_of(shape, None), "curve", (((-np.inf, np.inf),),))
    return curve.evaluate([curve.graph()], np.array(theta, float), {"x0": x})[0]


@pytest.mark.parametrize("name", TRUTHS)
@pytest.mark.long
def test_a_kernel_estimate_is_close_up_to_the_edges(name):
    truth, ends = TRUTHS[name]
    x = np.linspace(*ends, 200)
    ratios = heights(kf.kde(truth.rvs(100_000, random_state=1)), x) / truth.pdf(x)
    assert abs(ratios - 1).max() < 0.12 and np.average(abs(ratios - 1), weights=truth.pdf(x)) < 0.02


@pytest.mark.long
def test_a_kernel_estimate_keeps_a_narrow_peak_and_follows_weights():
    rng, x = np.random.default_rng(0), np.linspace(0.01, 1.99, 400)
    events = np.append(rng.uniform(0, 2, 50_000), rng.normal(1, 0.01, 10_000))
    truth = (2.5 + stats.norm.pdf(x, 1, 0.01)) / 6
    assert abs(heights(kf.kde(events), x) / truth - 1).max() < 0.15
    flat = rng.uniform(0, 2, 50_000)
    weights = 1 + flat + rng.normal(0, 1.5, 50_000)
    assert heights(kf.kde(flat, weights), x) == pytest.approx((1 + x) / 4, rel=0.08)
    assert (heights(kf.kde(rng.normal(1, 0.2, 30)), np.array([0.4, 1.6])) > 0).all()


def test_a_morph_measures_a_mass_between_its_histograms(tmp_path):
    rng, edges = np.random.default_rng(0), np.linspace(80, 260, 61)

    def law(m):
        return stats.skewnorm(-2, m, 0.1 * m)

    tables = {m: (np.diff(law(m).cdf(edges)), edges) for m in (160, 170, 180, 190)}
    shape, x = kf.morph("m", tables), np.linspace(120, 190, 50)
    assert heights(shape, x, 173) == pytest.approx(law(173).pdf(x), rel=0.01, abs=2e-5)
    events = law(173).rvs(3000, random_state=rng)
    result = kf.fit(kf.Unbinned(shape, events, range=(100, 220)))
    exact = kf.fit(kf.Unbinned(lambda x, m: stats.skewnorm.pdf(x, -2, m, 0.1 * m), events, range=(100, 220)))
    assert result.values["m"] == pytest.approx(exact.values["m"], abs=0.1 * exact.errors["m"])
    assert result.errors == pytest.approx(exact.errors, rel=0.03)
    result.save(tmp_path / "fit.json")
    assert kf.load(tmp_path / "fit.json").predict(x) == pytest.approx(result.predict(x), rel=1e-12)


def test_a_histogram_of_two_variables(tmp_path):
    rng = np.random.default_rng(0)
    u = rng.random(20_000)
    counts, x_edges, y_edges = table = np.histogram2d(
        u, u + rng.random(20_000), ([0, 0.1, 0.5, 0.7, 1], np.linspace(0, 2, 7))
    )
    z = kf.parameters("z")
    model = z * kf.histogram(table, of=("a", "b")) + (1 - z) * kf.uniform(of="a") * kf.uniform(of="b")
    ranges = {"a": (0.05, 0.8), "b": (0.5, 2)}
    events = kf.sample(model, 3000, {"z": 0.6}, range=ranges, rng=1)
    result = kf.fit(kf.Unbinned(model, events, range=ranges))
    inside = [
        np.diff(np.clip(edges, *ends)) / np.diff(edges)
        for edges, ends in zip((x_edges, y_edges), ranges.values(), strict=True)
    ]
    density = counts / np.outer(np.diff(x_edges), np.diff(y_edges)) / (inside[0] @ counts @ inside[1])
    own = density[np.searchsorted(x_edges, events["a"]) - 1, np.searchsorted(y_edges, events["b"]) - 1]
    best = result.values["z"]
    assert result.predict(events) == pytest.approx(best * own + (1 - best) / 1.125, rel=1e-12)
    assert best == pytest.approx(0.6, abs=3 * result.errors["z"]) and not result.findings and len(result.plot()) == 2
    result.save(tmp_path / "fit.json")
    assert kf.load(tmp_path / "fit.json").predict(events) == pytest.approx(result.predict(events), rel=1e-12)


@pytest.mark.parametrize(
    ("message", "make"),
    [
        ("at least 20", lambda: kf.kde([1, 2, 3])),
        ("not finite at index 1", lambda: kf.kde([1, np.nan])),
        ("2 weights", lambda: kf.kde(np.arange(30), [1, 2])),
        ("from 2 to", lambda: kf.morph("m", {1: ([1], [0, 1])})),
        ("needs 3 edges", lambda: kf.histogram([[1, 2], [3, 4]], ([0, 1], [0, 1, 2]), of=("a", "b"))),
    ],
)
def test_refusal(message, make):
    with pytest.raises(kf.InputError, match=message):
        make()


@pytest.mark.parametrize("tied", [lambda x: np.round(x / 0.2) * 0.2, lambda x: np.repeat(x[:4000], 5)])
def test_a_kde_of_rounded_or_repeated_events_is_smooth(tied):
    rng = np.random.default_rng(1)
    shape, x = kf.kde(tied(rng.normal(size=20_000))), np.linspace(-2, 2, 201)
    result = kf.fit(kf.Unbinned(kf.parameters("n") * shape, rng.normal(size=1000), range=(-3, 3)))
    assert result.predict(x) / result.values["n"] == pytest.approx(np.exp(-x * x / 2) / 2.5, rel=0.1)
