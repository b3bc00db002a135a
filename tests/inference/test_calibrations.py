"""New readings and comparisons of models, against closed forms and simulation."""

import numpy as np
import pytest
from scipy import stats

import keenfit as kf

X = np.linspace(1, 10, 12)
NOISE = np.random.default_rng(0).normal(size=12)


def test_a_line_read_backwards_has_the_textbook_error(tmp_path):
    y = 1 + 2 * X + 0.5 * NOISE
    (slope, intercept), (squares,), *_ = np.polyfit(X, y, 1, full=True)
    line, readings = kf.fit_line(X, y), np.array([5, 13.5])
    at = (readings - intercept) / slope
    spread = np.sqrt(squares / 10 * (1 + 1 / 12 + (at - X.mean()) ** 2 / np.sum((X - X.mean()) ** 2)))
    line.save(tmp_path / "line.json")
    for one in (line, kf.load(tmp_path / "line.json")):
        assert np.array(one.invert(readings)) == pytest.approx(np.array([at, spread / slope]), rel=1e-6)
        assert one.band(at, 0.95, prediction=True) == pytest.approx(stats.t.ppf(0.975, 10) * spread)
    assert line.invert(13.5, 0).error == pytest.approx(line.band(at[1]) / slope)
    assert str(line.invert(13.5)) == f"{at[1]:.2f} ± {spread[1] / slope:.2f}"


@pytest.mark.parametrize("kind", ["relative", "growing", "counts"])
@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
@pytest.mark.long
def test_new_readings_are_covered(kind):
    rng, mean, truth, pulls = np.random.default_rng(1), 900 * X / (X + 4), 900 * 3.3 / 7.3, []
    for _ in range(250):
        if kind == "counts":
            cost, reading = kf.Counts("v*x/(x + k)", X, rng.poisson(mean)), rng.poisson(truth)
        else:
            errors = {"relative": 0.03} if kind == "relative" else {"yerr": 0.03 * mean}
            cost, reading = (
                kf.LeastSquares("v*x/(x + k)", X, rng.normal(mean, 0.03 * mean), **errors),
                rng.normal(truth, 0.03 * truth),
            )
        result = kf.fit(cost, start={"v": 900, "k": 4}, search=False)
        x, error = result.invert(reading)
        pulls.append([(x - 3.3) / error, (reading - result.predict(3.3)) / result.band(3.3, prediction=True)])
    assert np.mean(np.abs(pulls) < 1, axis=0) == pytest.approx(0.683, abs=0.07)


def test_a_reading_that_is_ambiguous_beyond_or_out_of_reach():
    result = kf.fit(kf.LeastSquares("a + b*x + c*x^2", X, 30 - (X - 4) ** 2, 0.1))
    with pytest.raises(kf.InputError, match="several x"):
        result.invert(26)
    assert result.invert(26, range=(4, 10)).value == pytest.approx(6) and result.invert(5).value == pytest.approx(9)
    with pytest.warns(kf.FitWarning, match="beyond the calibration"):
        assert result.invert(-34).value == pytest.approx(12)
    with pytest.raises(kf.InputError, match="does not reach 31"):
        result.invert(31)


def fits(*models, y=1 + 2 * X + 0.04 * X**2 + 0.5 * NOISE, error=0.5, **more):
    return [kf.fit(kf.LeastSquares(model, X, y, error, **more)) for model in models]


def test_nested_models_are_tested_however_they_are_written():
    simple, rich, other = fits("a + b*x", "p*(x - q)^2 + r*x", "u + v*x + w*x^2")
    assert kf.compare(other, simple).pvalue == pytest.approx(stats.chi2.sf(simple.chi2 - other.chi2, 1))
    assert simple.aic - rich.aic == pytest.approx(simple.chi2 - rich.chi2 - 2)
    assert simple.bic - rich.bic == pytest.approx(simple.chi2 - rich.chi2 - np.log(12))
    simple, rich = fits("a*x", "a*x^n", error=None)
    assert kf.compare(simple, rich).pvalue == pytest.approx(stats.f.sf((simple.chi2 / rich.chi2 - 1) * 10, 1, 10))
    assert rich.aic == pytest.approx(12 * np.log(rich.chi2 / 12) + 4) and "F-test" in str(kf.compare(simple, rich))
    assert rich.residuals == pytest.approx(1 + 2 * X + 0.04 * X**2 + 0.5 * NOISE - rich.predict(X))
    assert rich.to_frame().loc["n", "error"] == rich.errors["n"]


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
def test_models_that_are_not_nested_and_added_peaks_get_no_test():
    both = kf.compare(*fits("a*x^n", "a + b*x + c*x^2"))
    assert both.pvalue is None and "not nested" in str(both)
    y = 1 + 2 * X + 4 * stats.norm.pdf(X, 5, 1) + 0.1 * NOISE
    both = kf.compare(*fits("a + b*x", "a + b*x + n*normal(m, s)", y=y, error=0.1))
    assert both.pvalue is None and "significance" in str(both) and len(both.best.names) == 5


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
def test_a_parameter_on_its_limit_halves_the_p_value():
    rng = np.random.default_rng(3)
    cost = kf.Unbinned(
        "ns*normal(5, 0.3) + nb*uniform()", np.append(rng.normal(5, 0.3, 25), rng.uniform(0, 10, 500)), range=(0, 10)
    )
    free = kf.fit(cost)
    assert kf.compare(free, kf.fit(cost, fixed={"ns": 0})).pvalue == pytest.approx(
        stats.norm.sf(free.significance("ns")), rel=1e-3
    )
    [plain], [wider] = fits("a + b*x", error=0.3), fits("a + b*x", error=0.3, scatter="s")
    assert kf.compare(plain, wider).pvalue == pytest.approx(stats.chi2.sf(plain.fmin - wider.fmin, 1) / 2)


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
def test_fits_of_other_data_are_refused():
    [line] = fits("a + b*x")
    for other in (
        fits("a*x", y=2 * X),
        fits("a*x", error=0.6),
        fits("a*x", error=None),
        [kf.fit(kf.Counts("a*x", X, np.arange(12)))],
    ):
        with pytest.raises(kf.InputError, match="differ in their data"):
            kf.compare(line, *other)
    with pytest.raises(kf.InputError, match="no likelihood"):
        kf.compare(*fits("a + b*x", "a*x", loss="huber"))


@pytest.mark.parametrize("phase", [3.1, -3.1, 0.5])
@pytest.mark.parametrize("turns", [0, 3])
def test_phases_come_back_within_one_turn(phase, turns):
    t = np.linspace(0, 10, 80)
    cost = kf.LeastSquares("a*cos(w*x + p)", t, 2 * np.cos(3 * t + phase), 0.1)
    for start in (None, {"a": 2, "w": 3, "p": np.sign(phase) * -3.1 if abs(phase) > 3 else phase + 2 * np.pi * turns}):
        assert kf.fit(cost, start=start).values["p"] == pytest.approx(phase, abs=1e-6)


def test_the_band_of_new_points_allows_for_their_errors_in_x():
    rng, true = np.random.default_rng(1), np.linspace(0, 10, 2000)
    (x, new_x), (y, new_y) = rng.normal(true, 0.3, (2, 2000)), rng.normal(2 * true, 0.1, (2, 2000))
    line = kf.fit_line(x, y, 0.1, xerr=0.3)
    assert np.mean(abs(new_y - line.predict(new_x)) < line.band(new_x, 0.95, True)) == pytest.approx(0.95, abs=0.02)


def test_global_fits_and_templates_are_compared():
    y = np.random.default_rng(3).normal(np.array([[2], [3], [4]]) * np.exp(-X / 2), 0.05)
    cost = kf.LeastSquares("a*exp(-x/tau) + c", X, y, 0.05)
    more, fewer, other = (kf.fit(cost, shared=names, check=False) for names in (["tau", "c"], ["tau"], ["c"]))
    assert kf.compare(fewer, more).pvalue == pytest.approx(stats.chi2.sf(more.chi2 - fewer.chi2, 2))
    assert kf.compare(fewer, other).pvalue is None
    shapes = {"b": [50, 40, 30, 20, 10], "s": [0, 10, 80, 10, 0]}
    simple, rich = (
        kf.fit(kf.Templates([52, 41, 45, 22, 9], {name: shapes[name] for name in names}, method="fixed"))
        for names in ("b", "bs")
    )
    assert kf.compare(simple, rich).pvalue == pytest.approx(stats.norm.sf(rich.significance("s")), rel=1e-3)
