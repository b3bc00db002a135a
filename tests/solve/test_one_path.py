"""A row of a batch is the same fit as that row alone, for every kind of cost."""

import pickle
import warnings

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import keenfit as kf

ROWS = 4
X, EDGES = np.linspace(0.2, 6, 24), np.linspace(0, 2, 21)
DECAY, CURVE = "a*exp(-x/tau) + c", {"a": 3, "tau": 1.5, "c": 0.5}
MIXTURE, EVENTS = "z*normal(mu, s) + (1-z)*exponential(tau)", {"z": 0.5, "mu": 1, "s": 0.12, "tau": 1}
YIELDS, COUNTS = "n*normal(mu, s) + b*uniform()", {"n": 200, "mu": 1, "s": 0.15, "b": 100}
COVARIANCE = 0.01 * 0.5 ** abs(X - X[:, None])
SIGNAL, FLAT = np.exp(-0.5 * ((EDGES[1:] - 1) / 0.2) ** 2), np.ones(20)


def untraceable(x, a, tau, c):
    return np.fromiter(a * np.exp(-x / tau) + c, float)


def curves(rng):
    y = rng.normal(3 * np.exp(-X / 1.5) + 0.5, 0.1, (ROWS, len(X)))
    y[1, 7] += rng.choice([0, 1.0])
    return y


def samples(rng):
    return [kf.sample(MIXTURE, size, EVENTS, range=(0, 2), rng=rng) for size in rng.integers(200, 300, ROWS)]


def counts(rng):
    return rng.poisson(40 * SIGNAL + 5 * FLAT, (ROWS, 20)).astype(float)


def overdispersed(rng):
    """Return rows of counts, of which the first is Poisson, so that its dispersion may rest on the limit."""
    factors = rng.gamma(10, 0.1, (ROWS, len(X)))
    factors[0] = 1
    return rng.poisson(factors * (90 * np.exp(-X / 1.5) + 15))


def masked(rng):
    return np.ma.masked_array(curves(rng), rng.random((ROWS, len(X))) < 0.1)


def templates(size):
    rng = np.random.default_rng(size)
    return {"s": rng.poisson(size * SIGNAL), "b": rng.poisson(size * FLAT / 4) + 1}


def weights_of(events):
    return [1 + np.sin(40 * row) / 2 for row in events] if isinstance(events, list) else 1 + np.sin(40 * events) / 2


# For each: its data, the cost of that data or of one row of it, and a start.
KINDS = {
    "χ²": (curves, lambda y: kf.LeastSquares(DECAY, X, y, 0.1), CURVE),
    "linear": (curves, lambda y: kf.LeastSquares("a + b*x", X, y, 0.1), {"a": 0, "b": 0}),
    "no errors": (curves, lambda y: kf.LeastSquares(DECAY, X, y), CURVE),
    "masked": (masked, lambda y: kf.LeastSquares(DECAY, X, y), CURVE),
    "robust": (curves, lambda y: kf.LeastSquares(DECAY, X, y, 0.1, loss="soft_l1"), CURVE),
    "robust, no errors": (curves, lambda y: kf.LeastSquares(DECAY, X, y, loss="cauchy"), CURVE),
    "robust peak": (
        lambda rng: rng.normal(200 * np.exp(-0.5 * ((X - rng.uniform(2, 4, (ROWS, 1))) / 0.6) ** 2) + 20, 4),
        lambda y: kf.LeastSquares("a*normal(mu, s) + c", X, y, loss="cauchy"),
        {"a": 300, "mu": 3, "s": 0.6, "c": 20},
    ),
    "errors in x": (curves, lambda y: kf.LeastSquares(DECAY, X, y, 0.1, xerr=0.03), CURVE),
    "correlated": (curves, lambda y: kf.LeastSquares(DECAY, X, y, covariance=COVARIANCE), CURVE),
    "called": (curves, lambda y: kf.LeastSquares(untraceable, X, y, 0.1), CURVE),
    "degenerate": (curves, lambda y: kf.LeastSquares("a*b*exp(-x/1.5) + 0.5", X, y, 0.1), {"a": 1, "b": 2}),
    "constrained": (curves, lambda y: kf.LeastSquares(DECAY, X, y, 0.1) + kf.Constraint("a/tau", 2, 0.1), CURVE),
    "sum without errors": (
        curves,
        lambda y: kf.LeastSquares(DECAY, X[::2], y[..., ::2]) + kf.LeastSquares(DECAY, X[1::2], y[..., 1::2], 0.1),
        CURVE,
    ),
    "fitted dispersion": (
        overdispersed,
        lambda n: kf.Counts(DECAY, X, n, dispersion="alpha"),
        {"a": 90, "tau": 1.5, "c": 15, "alpha": 0.1},
    ),
    "known dispersion": (
        overdispersed,
        lambda n: kf.Counts(DECAY, X, n, dispersion=0.1),
        {"a": 90, "tau": 1.5, "c": 15},
    ),
    "events": (samples, lambda x: kf.Unbinned(MIXTURE, x, range=(0, 2)), EVENTS),
    "extended": (samples, lambda x: kf.Unbinned(YIELDS, x, range=(0, 2)), COUNTS),
    "weighted events": (samples, lambda x: kf.Unbinned(MIXTURE, x, weights=weights_of(x), range=(0, 2)), EVENTS),
    "integrated": (samples, lambda x: kf.Unbinned("1/(1 + abs((x - m)/w)^2.5)", x, range=(0, 2)), {"m": 1, "w": 0.4}),
    "negative density": (
        lambda rng: [rng.triangular(0, 0, top, 200) for top in (0.7, 2, 0.7, 2)],
        lambda x: kf.Unbinned("chebyshev(c1)", x, range=(0, 1)),
        {"c1": 0},
    ),
    "bins": (counts, lambda n: kf.Binned(YIELDS, n, EDGES), COUNTS),
    "weighted bins": (counts, lambda n: kf.Binned(YIELDS, 2 * n, EDGES, variances=4 * n), COUNTS),
    "at a limit": (counts, lambda n: kf.Binned(f"{YIELDS} + m*normal(0.3, 0.1)", n, EDGES), {**COUNTS, "m": 5}),
    "categories": (
        lambda rng: rng.poisson(3, (ROWS, 80)),
        lambda n: kf.Unbinned("mu^x/gamma(x + 1)", n, categories=range(30)),
        {"mu": 2},
    ),
    "on simulation": (samples, lambda x: kf.Unbinned(MIXTURE, x, normalise=np.linspace(0, 2, 3001)), EVENTS),
    "efficiency in bins": (
        lambda rng: rng.binomial(30, 0.9 / (1 + np.exp(3 - X)), (ROWS, len(X))),
        lambda passed: kf.Efficiency("p/(1 + exp((m - x)/w))", X, passed, 30),
        {"p": 0.9, "m": 3, "w": 1},
    ),
    "efficiency of events": (
        lambda rng: rng.random((ROWS, 480)) < 0.8 / (1 + np.exp(6 - 2 * X.repeat(20))),
        lambda passed: kf.Efficiency("p/(1 + exp((m - x)/w))", X.repeat(20), passed),
        {"p": 0.9, "m": 3, "w": 0.5},
    ),
    "templates": (counts, lambda n: kf.Templates(n, templates(200)), None),
    "sparse templates": (counts, lambda n: kf.Templates(n, templates(3)), None),
    "exact templates": (counts, lambda n: kf.Templates(n, templates(200), method="fixed"), None),
    "systematics": (counts, lambda n: kf.Templates(n, templates(200), systematics={"rate": {"b": 0.1}}), None),
}


def codes(result):
    return sorted(finding.code for finding in result.findings)


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
@pytest.mark.parametrize(
    "kind", [pytest.param(k, marks=[pytest.mark.long] * (k in ("called", "integrated"))) for k in KINDS]
)
@settings(max_examples=3, phases=[Phase.generate])
@given(seed=st.integers(0, 10_000), with_start=st.booleans())
def test_each_row_is_the_same_fit_alone(kind, seed, with_start):
    draw, cost_of, start = KINDS[kind]
    data, start = draw(np.random.default_rng(seed)), start if with_start else None
    fits = kf.fit_many(cost_of(data), start=start)
    summary = str(fits)
    for k, row in enumerate(fits):
        alone = kf.fit(cost_of(data[k]), start=start, check=False)
        assert (fits.valid[k], row.valid, codes(row)) == (alone.valid, alone.valid, codes(alone))
        assert [code for code in codes(alone) if code not in summary] == []
        for name in alone.names if alone.valid else ():
            assert row.values[name] == pytest.approx(alone.values[name], abs=2e-3 * alone.errors[name])
            assert row.errors[name] == pytest.approx(alone.errors[name], rel=2e-3)
            assert (fits.values[name][k], fits.errors[name][k]) == pytest.approx((row.values[name], row.errors[name]))
        if alone.valid:
            assert (row.ndof, row.pvalue) == (alone.ndof, alone.pvalue and pytest.approx(alone.pvalue, 1e-3, 1e-9))


def test_a_row_with_bad_data_says_so():
    y = curves(np.random.default_rng(0))
    y[2, 3] = np.nan
    fits = kf.fit_many(kf.LeastSquares(DECAY, X, y, 1), start=CURVE)
    assert (fits[2].valid, codes(fits[2]), fits[-1].valid) == (False, ["bad-data"], True)
    assert "bad-data" in str(fits)
    assert "cannot be fitted" in str(fits[2])


@pytest.mark.parametrize("method", ["toys", "bootstrap"])
def test_a_replica_is_a_result_with_its_own_data(method):
    y = curves(np.random.default_rng(0))[0]
    replicas = getattr(kf.fit(kf.LeastSquares(DECAY, X, y, 0.1)), method)(3000, rng=1)
    for k in (0, 1777, 2999):
        assert replicas[k].values["tau"] == replicas.values["tau"][k]
        assert (replicas[k].pulls ** 2).sum() == pytest.approx(replicas.chi2[k])


def test_poor_rows_warn_once_and_sound_ones_never():
    y = np.random.default_rng(0).normal(2 * X + 1, 0.1, (5000, len(X)))
    with warnings.catch_warnings(action="error"):
        summary = str(kf.fit_many(kf.LeastSquares("a*x + b", X, y, 0.1)))
    assert "poor-fit" in summary
    assert "checked in 200 of the rows" in summary
    y[:50] += X**2
    with pytest.warns(kf.FitWarning, match=r"of 5,000 rows \(0, 1, 2") as caught:
        kf.fit_many(kf.LeastSquares("a*x + b", X, y, 0.1))
    assert len(caught) == 1


def test_rows_are_asked_for_by_number_and_need_their_data():
    fits = kf.fit_many(kf.LeastSquares(lambda x, a: a * np.sign(x), X, np.ones((2, len(X)))))
    with pytest.raises(IndexError, match="no row 2"):
        fits[2]
    with pytest.raises(kf.InputError, match=r"use \.values"):
        fits["a"]
    twin = pickle.loads(pickle.dumps(fits))
    assert twin.values["a"] == pytest.approx([1, 1])
    with pytest.raises(kf.InputError, match="needs the data"):
        twin[0]


def test_a_row_is_refused_once_its_data_has_changed_and_keeps_its_own_before():
    y = np.random.default_rng(0).normal(2 * X, 0.1, (12_000, len(X)))
    fits = kf.fit_many(kf.LeastSquares("a*x", X, y, 0.1))
    early = fits[5]
    y[5] += 1
    assert (early.pulls**2).sum() == pytest.approx(fits.chi2[5])
    with pytest.raises(kf.InputError, match="y has been changed"):
        fits[5]


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
@pytest.mark.parametrize("weighted", [False, True], ids=["a bad row", "a row of weights"])
def test_a_negative_bin_in_one_row_leaves_the_likelihood_of_the_others_alone(weighted):
    data = counts(np.random.default_rng(0))
    data[1, 2] = -1

    def cost_of(n):
        return kf.Templates(n, templates(10), variances={"counts": abs(n) + 1} if weighted else None)

    fits, alone = kf.fit_many(cost_of(data)), kf.fit(cost_of(data[0]))
    assert (fits.valid[1], "bad-data" in codes(fits[1])) == (weighted, not weighted)
    assert (fits.fmin[0], *fits[0].interval("s")) == pytest.approx((alone.fmin, *alone.interval("s")), rel=1e-4)


@pytest.mark.parametrize("start", [None, CURVE])
def test_rows_with_nothing_in_them_fail_as_they_would_alone(start):
    y = np.ma.masked_array([curves(np.random.default_rng(0))[0], *np.outer([20, 0, 4095, 1], X**0)])
    y[4] = np.ma.masked
    fits = kf.fit_many(kf.LeastSquares(DECAY, X, y), start=start)
    assert fits.valid.tolist() == [True, False, False, False, False]
    assert [fits[k].findings[0].code for k in range(1, 5)] == ["degenerate"] * 3 + ["bad-data"]
    assert "bad-data" in str(fits)


def test_rows_without_events_or_templates_are_bad_data():
    events = np.ma.masked_greater(np.random.default_rng(0).exponential(size=60), 1)
    fits = kf.fit_many(kf.Unbinned("exponential(tau)", [events, np.array([5.0])], range=(0, 1)))
    assert "masked or empty" in fits[0].findings[-1].message
    assert "bad-data" in codes(fits[1])
    fits = kf.fit_many(
        kf.Templates(counts(np.random.default_rng(0))[0], {"s": [9 * FLAT, 0 * FLAT], "b": np.arange(20)})
    )
    assert (fits.valid[0], codes(fits[1])) == (True, ["bad-data"])


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
def test_a_shape_that_varies_one_way_on_both_sides_gets_its_lower_minimum():
    rng, falling = np.random.default_rng(5), np.exp(-EDGES[1:]) / np.exp(-EDGES[1:]).sum()
    data = rng.poisson(12 * SIGNAL + 300 * falling, (30, 20))
    made, tilt = {"s": rng.poisson(200 * SIGNAL), "b": rng.poisson(2000 * falling)}, 0.1 * (EDGES[1:] - 1)
    systematics = {"k": {"b": (2000 * falling * (1 - tilt), 2000 * falling * (1 + tilt))}}
    fits = kf.fit_many(kf.Templates(data, made, systematics=systematics))
    for k, row in enumerate(data):
        cost = kf.Templates(row, made, systematics=systematics)
        scan = [kf.fit(cost, fixed={"k": at}, check=False).fmin for at in np.linspace(-2, 2, 11)]
        assert kf.fit(cost).fmin == pytest.approx(fits.fmin[k], abs=1e-6)
        assert fits.fmin[k] < min(scan) + 0.011


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
def test_rows_that_no_search_can_help_do_not_hide_one_that_it_can():
    rng, x, model = np.random.default_rng(1), np.linspace(0, 100, 200), "a*normal(mu, s) + c"
    start = {"a": 300, "mu": 50, "s": 1, "c": 20}
    usual = kf.simulate(model, x, start, 0)
    rippled = [usual + 15 * np.sin(x * k) for k in rng.uniform(2, 5, 16)]
    places, areas, widths = rng.uniform(5, 95, 10), rng.uniform(20, 60, 10), rng.uniform(0.4, 1, 10)
    moved = [
        kf.simulate(model, x, {"a": a, "mu": m, "s": s, "c": 20}, 0)
        for m, a, s in zip(places, areas, widths, strict=True)
    ]
    y = rng.normal([usual] * 30 + rippled + [0 * x + 20] * 6 + moved, 2)
    fits = kf.fit_many(kf.LeastSquares(model, x, y, 2), start=start)
    alone = [kf.fit(kf.LeastSquares(model, x, row, 2), start=start).fmin for row in y[-10:]]
    assert (fits.fmin[-10:] < np.array(alone) + 1).all()


def test_one_faint_peak_far_from_the_start_is_found_among_many_sound_rows():
    x, model, start = np.linspace(0, 100, 200), "a*normal(mu, s) + c", {"a": 15, "mu": 50, "s": 1, "c": 20}
    y = np.random.default_rng(0).normal(kf.simulate(model, x, {**start, "a": 300}, 0), 2, (200, 200))
    noise = np.random.default_rng(1).normal(size=200)
    y[7] = (
        2 * noise / noise.std()
        + kf.simulate(model, x, start, 0)
        + kf.simulate(model, x, {**start, "a": 28, "mu": 20, "c": 0}, 0)
    )
    near = kf.fit_many(kf.LeastSquares(model, x, y, 2), start=start, search=False)
    assert near.values["mu"][7] == pytest.approx(50, abs=2)
    assert 3.1 < ((near.chi2[7] / 196) ** (1 / 3) - 1) / (2 / 9 / 196) ** 0.5 < 4.4
    # The data has a peak at the start too, so the fit stays there and names the other.
    with pytest.warns(kf.FitWarning, match=r"In 1 of 200 rows \(7\) another minimum is lower"):
        fits = kf.fit_many(kf.LeastSquares(model, x, y, 2), start=start)
    assert "mu = 19.9" in next(finding.message for finding in fits[7].findings if finding.code == "better-minimum")
    y[7] -= kf.simulate(model, x, {**start, "c": 0}, 0)
    assert kf.fit_many(kf.LeastSquares(model, x, y, 2), start=start).values["mu"][7] == pytest.approx(20, abs=1)
