"""Counts beyond their limits, many categories, and global fits with nothing to do."""

import tracemalloc

import numpy as np
import pytest

import keenfit as kf
from keenfit.analyses import simulation
from keenfit.inference.ensembles.batches import chunks, seeds_of

X = np.linspace(0, 5, 12)
EVENTS = np.random.default_rng(1).exponential(size=60) % 4
COST = kf.Unbinned("ns*normal(m, 0.2) + nb*exponential(tau)", EVENTS, range=(0, 4))
RESULT = kf.fit(COST, fixed={"m": 1})
JOBS = {
    "toys": RESULT.toys,
    "injected": lambda n: RESULT.toys(n, values={"ns": 3}),
    "bootstrap": RESULT.bootstrap,
    "goodness": RESULT.goodness,
    "posterior": RESULT.posterior,
    "interval": lambda n: RESULT.interval("ns", toys=n),
    "significance": lambda n: RESULT.significance("nb", toys=n),
    "upper_limit": lambda n: RESULT.upper_limit("ns", toys=n),
    "cls": lambda n: RESULT.cls("ns", toys=n),
    "profile": lambda n: RESULT.profile("ns", n),
    "contour": lambda n: RESULT.contour("ns", "nb", points=n),
    "plot": lambda n: RESULT.plot(bins=n),
    "scan": lambda n: kf.scan(COST, "ns", over={"m": [1]}, toys=n),
    "sample": lambda n: kf.sample("normal(0, s)", n, {"s": 1}),
    "binnings": lambda n: kf.compare_binnings("exponential(tau)", EVENTS, [5, n], range=(0, 4)),
}


@pytest.mark.parametrize("job", JOBS)
def test_every_count_has_a_limit(job):
    for count in (10**9, 1e15, 10**400, np.inf):
        with pytest.raises(kf.InputError, match="more than the limit of"):
            JOBS[job](count)
    for count in (-1, 20.5, np.nan, "many"):
        with pytest.raises(kf.InputError, match="whole number"):
            JOBS[job](count)


def test_a_large_model_has_a_lower_limit():
    x = np.linspace(0, np.pi, 60)
    result = kf.fit(kf.LeastSquares("+".join(f"c{k}*cos({k}*x)" for k in range(20)), x, x, 1.0))
    with pytest.raises(kf.InputError, match="8 GB"):
        result.toys(5_000_000)


def test_the_plan_of_a_long_job_takes_no_memory():
    tracemalloc.start()
    spans = chunks(COST, 10**8)
    seeds = seeds_of(1, len(spans))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 100_000 < len(spans) == len(seeds)
    assert spans[-1][1] == 10**8


def test_events_that_are_drawn_in_blocks_keep_their_given_values(monkeypatch):
    monkeypatch.setattr(simulation, "_EVENTS_AT_ONCE", 300)
    centres = np.linspace(-1, 1, 1000)
    events = kf.sample("normal(c, s)", 1000, {"s": 0.2}, range=(-3, 3), given={"c": centres}, rng=1)
    assert (events["c"] == centres).all()
    assert np.std(events["x"] - centres) == pytest.approx(0.2, rel=0.1)


def geometric_counts(variables, values):
    names = [f"v{k}" for k in range(variables)]
    events = dict.fromkeys(names, np.array([0, 0, 1, 0, 1, 0]))
    return kf.Unbinned(f"exp(-a*({' + '.join(names)}))", events, categories=dict.fromkeys(names, range(values)))


@pytest.mark.parametrize(("variables", "values"), [(3, 101), (20, 2)])
def test_too_many_combinations_of_categories_are_refused(variables, values):
    with pytest.raises(kf.InputError, match="combinations"):
        geometric_counts(variables, values)


@pytest.mark.parametrize(("variables", "values", "expected"), [(2, 1000, np.log(4)), (8, 2, np.log(2))])
def test_many_combinations_within_the_limit(variables, values, expected):
    assert kf.fit(geometric_counts(variables, values)).values["a"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("y", "yerr", "fixed"),
    [
        ([3 - X, 3 - X], None, {}),
        ([X / 7, 0.3 + X / 7], None, {}),
        ([0 * X, 0 * X], None, {}),
        ([3 - X, 4 - X], 0.1, {"a": [3, 4], "b": -1}),
        ([3 - X, 3 - X], None, {"a": 3, "b": -1}),
    ],
)
def test_a_global_fit_of_exact_data_or_with_nothing_free(y, yerr, fixed, tmp_path):
    result = kf.fit(kf.LeastSquares("a + b*x", X, y, yerr), shared=["b"], fixed=fixed)
    result.save(tmp_path / "fit.json")
    assert result.values["b"] == pytest.approx((y[0][-1] - y[0][0]) / 5, abs=1e-12)
    assert "Global fit" in str(result) == str(kf.load(tmp_path / "fit.json"))
    assert "asymmetric" not in [finding.code for finding in result.findings]
