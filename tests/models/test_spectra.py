"""Numbered peaks, baselines and the table of peaks, against formulas that are written out."""

import numpy as np
import pytest
from lmfit import lineshapes
from scipy import integrate, interpolate, optimize, special, stats

import keenfit as kf

X = np.linspace(280, 300, 400)


def noisy(y, error, seed=0):
    return y + np.random.default_rng(seed).normal(0, error, np.shape(y))


def near(pair, want, errors=4):
    return abs(pair.value - want) < errors * pair.error


@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("x", [X, X[::-1]], ids=["up", "down"])
def test_peaks_and_dips_come_in_order_on_a_curved_baseline(sign, x):
    lines = [(285, 3, 0.5), (286.4, 6, 0.6), (293, 1.5, 0.4)]
    y = noisy(sign * sum(area * stats.norm.pdf(x, at, s) for at, area, s in lines) + 30 - 0.1 * (x - 288) ** 2, 0.1)
    result = kf.fit(kf.LeastSquares(kf.peaks(3, "gaussian") + kf.baseline("quadratic"), x, y, 0.1))
    for k, (peak, (at, area, s)) in enumerate(zip(result.peaks(), lines, strict=True), 1):
        assert near(peak.position, at) and near(peak.area, sign * area) and near(peak.fwhm, 2.3548 * s)
        assert peak.position == pytest.approx(result.derive(f"position{k}"), rel=1e-5)
        assert peak.height == pytest.approx(result.derive(f"area{k}/sigma{k}/sqrt(2*pi)"), rel=1e-5)
        assert peak.fwhm == pytest.approx(result.derive(f"sigma{k}*sqrt(8*log(2))"), rel=1e-5)
    assert result.values["baseline0"] == pytest.approx(30 - 6.4, abs=0.1)
    assert list(result.components(x)) == ["area1", "area2", "area3", "baseline"]
    ax = result.plot()
    drawn = {text.get_text() for text in ax.get_legend().get_texts()}
    assert {"area1", "baseline"} <= drawn and all(np.min(line.get_ydata()) > 10 for line in ax.lines)


def test_the_sign_of_the_peaks_is_read_from_the_data():
    rng, x, wrong = np.random.default_rng(1), np.linspace(0, 1, 500), 0
    for _ in range(200):
        sign, count = rng.choice([-1, 1]), rng.integers(1, 7)
        y = sum(
            rng.uniform(0.2, 1) / (1 + ((x - rng.uniform(0.1, 0.9)) / rng.uniform(0.005, 0.05)) ** 2)
            for _ in range(count)
        )
        y = sign * y + np.polyval(rng.normal(0, 3, 3), x) + rng.normal(0, 0.04, 500)
        wrong += (kf.LeastSquares(kf.peaks(1), x, y).parameters.limits["area1"][1] > 0) != (sign > 0)
    assert wrong <= 1


def test_a_formula_makes_the_same_model_and_widths_may_be_shared():
    y = noisy(sum(a * special.voigt_profile(X - at, 0.4, 0.2) for at, a in ((286, 5), (288, 3))) + 2, 0.03)
    models = (
        "peaks(2, voigt, shared=sigma) + baseline('constant')",
        kf.peaks(2, kf.voigt, shared="sigma") + kf.baseline(0),
    )
    first, second = (kf.fit(kf.LeastSquares(model, X, y, 0.03)) for model in models)
    assert sorted(first.names) == ["area1", "area2", "baseline0", "gamma1", "gamma2", "position1", "position2", "sigma"]
    assert first.fmin == pytest.approx(second.fmin) and first.pvalue > 0.01


@pytest.mark.parametrize("shape", ["pseudo_voigt", "voigt", "doniach_sunjic"])
def test_a_shirley_baseline_grows_with_the_area_of_the_peaks(shape, tmp_path):
    def line(x, at):
        if shape == "doniach_sunjic":  # in binding energy, with the tail above
            return lineshapes.doniach(-x, 1, -at, 0.4, 0.12) / 3
        return (
            lineshapes.pvoigt(x, 1, at, 0.5, 0.3)
            if shape == "pseudo_voigt"
            else special.voigt_profile(x - at, 0.3, 0.2)
        )

    def both(x):
        return 40 * line(x, 286) + 30 * line(x, 289.7)

    fine = np.linspace(280, 300, 40_001)
    step = np.interp(X, fine, integrate.cumulative_trapezoid(both(fine), fine, initial=0))
    exact = kf.fit(
        kf.LeastSquares(kf.peaks(2, shape, shared=True) + kf.baseline("shirley"), X, both(X) + 5 + 0.05 * step, 0.1)
    )
    assert exact.chi2 < 1e-2 and exact.values["shirley"] == pytest.approx(0.05, rel=1e-3)
    assert exact.components(X)["baseline"] == pytest.approx(5 + 0.05 * step, rel=1e-3)
    top = optimize.minimize_scalar(lambda x: -line(x, 286), (285.9, 286.1))
    halves = [optimize.brentq(lambda x: line(x, 286) + top.fun / 2, top.x, top.x + side) for side in (-5, 5)]
    peak = exact.peaks()[0]
    assert [one.value for one in peak[:3]] == pytest.approx([top.x, -40 * top.fun, halves[1] - halves[0]], rel=1e-3)
    exact.save(tmp_path / "fit.json")
    assert np.array(kf.load(tmp_path / "fit.json").peaks().rows) == pytest.approx(np.array(exact.peaks().rows))


def test_the_errors_of_an_asymmetric_peak_are_the_scatter_of_its_toys():
    model, truth = "a*exponnorm(m, s, tau) + c", {"a": 20, "m": 286, "s": 0.5, "tau": 1.5, "c": 1}
    result = kf.fit(kf.LeastSquares(model, X, kf.simulate(model, X, truth, 0.1, rng=1), 0.1))
    toys = np.array([one.peaks()[0] for one in result.toys(100, rng=1)])
    assert toys[..., 0].std(axis=0) == pytest.approx(np.array(result.peaks()[0])[:, 1], rel=0.2)
    assert list(result.peaks().to_frame().columns[:2]) == ["position", "position_error"] and "fwhm" in str(
        result.peaks()
    )


def test_a_spline_is_scipys_and_a_density_may_stand_on_one():
    y = noisy(np.sin(X / 3), 0.05)
    peer = interpolate.make_lsq_spline(X, y, np.clip(280 + 4 * np.arange(-3, 9), 280, 300))
    result = kf.fit(kf.LeastSquares(kf.baseline("spline", 8), X, y, 0.05))
    assert list(result.values.values()) == pytest.approx(peer.c) and result.predict(301.0) == pytest.approx(peer(301.0))
    rng = np.random.default_rng(2)
    events = np.concatenate([rng.normal(286, 0.5, 900), rng.normal(292, 0.5, 500), rng.triangular(270, 280, 320, 9000)])
    binned = kf.fit(
        kf.Binned(kf.peaks(2, shared=True) + kf.baseline("spline", 5), np.histogram(events, 80, (280, 300)))
    )
    assert near(binned.peaks()[0].area, 900) and near(binned.peaks()[1].fwhm, 1.177) and binned.pvalue > 0.01
    assert sum(binned.values[name] for name in binned.names if name[:4] in ("area", "base")) == pytest.approx(
        binned.expected().sum()
    )


def test_peaks_that_are_tied_made_of_two_shapes_or_multiplied():
    model = "(b + k*(x - 290))*(1 - a*(f*normal(m, s) + (1 - f)*normal(m, 3*s)) - a/2*cauchy(m + d, s))"
    truth = {"b": 10, "k": 0.1, "a": 0.6, "f": 0.6, "m": 286, "s": 0.4, "d": 6}
    result = kf.fit(kf.LeastSquares(model, X, kf.simulate(model, X, truth, 1e-4, rng=1), 1e-4), start=truth)
    first, second = result.peaks()
    assert first.area.value == pytest.approx(-0.6 * 9.6, rel=1e-3) and second.fwhm.value == pytest.approx(0.8, rel=1e-3)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: kf.peaks(0), "whole number from 1"),
        (lambda: kf.peaks(2, "voight"), "voigt"),
        (lambda: kf.peaks(2, "exponential"), "no shape of a peak"),
        (lambda: kf.peaks(2, shared="width"), "It has: sigma"),
        (lambda: kf.baseline("linaer"), "linear"),
        (lambda: kf.baseline("polynomial"), "degree"),
        (lambda: kf.LeastSquares(kf.baseline("shirley"), X, X), "to peaks"),
        (lambda: kf.Unbinned(kf.peaks(1) + kf.baseline("shirley"), X, range=(280, 300)), "belongs to a curve"),
        (lambda: kf.fit_line(X, X, 1).peaks(), "whose peaks are shapes"),
    ],
)
def test_refusals(make, cause):
    with pytest.raises(kf.InputError, match=cause):
        make()


@pytest.mark.parametrize("model", ["a*exp(-w*normal(m, s))", "a/(1 + w*cauchy(m, s))", "a + w*normal(m, s)^2"])
def test_the_area_of_a_peak_inside_a_function_is_its_integral(model):
    truth = {"a": 10, "w": 4, "m": 288, "s": 0.8}
    result = kf.fit(kf.LeastSquares(model, X, kf.simulate(model, X, truth, 0.01, rng=1), 0.01), start=truth)
    assert result.peaks()[0].area.value == pytest.approx(
        np.trapezoid(result.predict(X) - result.values["a"], X), rel=1e-4
    )


def test_baselines_of_different_spans_are_not_one():
    def both(*prefixes):
        return sum(
            kf.LeastSquares(kf.baseline(prefix=own), x, 2 * x, 1) for own, x in zip(prefixes, (X, X + 5), strict=True)
        )

    assert kf.fit(both("", "b_")).values["b_baseline0"] == pytest.approx(570)
    with pytest.raises(kf.InputError, match="prefix"):
        kf.fit(both("", ""))


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
def test_faint_peaks_in_sparse_counts_are_found_in_every_row():
    x, model = np.linspace(1100, 1700, 200), kf.peaks(2, "lorentzian") + kf.baseline("constant")
    truth = {
        "area1": 80,
        "position1": 1350,
        "gamma1": 25,
        "area2": 150,
        "position2": 1585,
        "gamma2": 15,
        "baseline0": 0.5,
    }
    cost = kf.Counts(model, x, np.random.default_rng(5).poisson(kf.simulate(model, x, truth, 0), (60, 200)))
    fits = kf.fit_many(cost)
    assert not (fits.fmin > kf.fit_many(cost, start=truth, search=False).fmin + 1).any() and fits.valid.sum() > 56
    assert "divide its area by the step in x, 3.015" in str(fits[0].peaks())
