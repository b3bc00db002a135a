"""Relative, fitted and asymmetric errors, limits and counts: against likelihoods that are written out, and coverage."""

import numpy as np
import pytest
import uncertainties
from astropy import units
from iminuit import Minuit
from scipy import linalg, optimize, special, stats
from uncertainties import unumpy

import keenfit as kf

X = np.linspace(0.5, 10, 60)
MODEL, TRUTH = "a*exp(-x/tau) + c", {"a": 10, "tau": 3, "c": 1}
CORRELATED = 0.04 * (np.exp(-abs(X[:, None] - X)) + np.eye(len(X))) / 2


def curve(x, a, tau, c):
    return a * np.exp(-x / tau) + c


def opaque(x, a, tau, c):
    return np.frombuffer(curve(x, a, tau, c).tobytes())


MEAN = curve(X, **TRUTH)
Y = MEAN + np.random.default_rng(0).normal(0, np.hypot(0.3, 0.08 * MEAN))


def assert_same(result, twice_nll):
    peer = Minuit(twice_nll, *(1.01 * value for value in result.values.values()), name=result.names)
    peer.tol, peer.strategy = 1e-5, 2
    peer.migrad().hesse()
    assert list(result.values.values()) == pytest.approx(peer.values, abs=0.005 * min(peer.errors))
    assert list(result.errors.values()) == pytest.approx(peer.errors, rel=0.01)


def assert_covers(fits, truth, within=0.055):
    assert fits.valid.mean() > 0.99
    for name, value in truth.items():
        pulls = ((fits.values[name] - value) / fits.errors[name])[fits.valid]
        assert np.mean(abs(pulls) < 1) == pytest.approx(0.683, abs=within), name
        assert abs(np.median(pulls)) < 0.35, name


@pytest.mark.parametrize("model", [MODEL, curve, opaque])
def test_relative_errors_and_scatter_together(model):
    result = kf.fit(kf.LeastSquares(model, X, Y, 0.1, relative=0.08, scatter="s"))

    def twice_nll(a, tau, c, s):
        mean = curve(X, a, tau, c)
        return -2 * stats.norm.logpdf(Y, mean, np.sqrt(0.01 + s * s + (0.08 * mean) ** 2)).sum()

    assert_same(result, twice_nll)
    assert result.pvalue is None and "Gaussian likelihood" in str(result)
    assert result.predict(2.0) == pytest.approx(curve(2.0, *list(result.values.values())[:3]))


def test_a_relative_error_may_be_fitted():
    result = kf.fit(kf.LeastSquares(MODEL, X, Y, 0.3, relative="f"))
    assert_same(
        result, lambda a, tau, c, f: -2 * stats.norm.logpdf(Y, m := curve(X, a, tau, c), np.hypot(0.3, f * m)).sum()
    )


def test_a_scatter_that_is_not_needed_is_0_and_changes_nothing():
    plain, free = (kf.fit(kf.LeastSquares(MODEL, X, Y, 0.7, **more)) for more in ({}, {"scatter": "s"}))
    assert free.values["s"] == pytest.approx(0, abs=1e-3) and free.fmin == pytest.approx(plain.fmin, abs=1e-5)
    assert free.interval("s")[0] == 0 < free.interval("s")[1] < 0.3


def test_limits_count_as_the_chance_to_fall_below():
    is_limit = Y < 1.6
    y = np.where(is_limit, 1.6, Y)
    result = kf.fit(kf.LeastSquares(MODEL, X, y, 0.5, upper_limits=is_limit))

    def twice_nll(a, tau, c):
        z = (y - curve(X, a, tau, c)) / 0.5
        return np.where(is_limit, -2 * special.log_ndtr(z), z * z).sum()

    assert_same(result, twice_nll)
    mirrored = kf.fit(kf.LeastSquares(f"-({MODEL})", X, -y, 0.5, lower_limits=is_limit))
    assert mirrored.fmin == pytest.approx(result.fmin) and mirrored.chi2 == pytest.approx(result.chi2)
    assert sum(len(line.get_xdata()) for line in result.plot().lines if line.get_marker() == "_") == is_limit.sum()


def test_one_asymmetric_reading_gives_its_own_bar_back():
    result = kf.fit(kf.LeastSquares("m + 0*x", [0], [5.0], ([1.0], [1.8])))
    assert result.interval("m") == pytest.approx((4, 6.8), abs=2e-3)


@pytest.mark.parametrize("yerr", [(0.3, 0.3), np.full((2, 60), 0.3), (np.full(60, 0.3), 0.3)])
def test_equal_sides_are_a_plain_error(yerr):
    both, plain = (kf.fit(kf.LeastSquares(MODEL, X, MEAN + 0.3 * np.sin(40 * X), errors)) for errors in (yerr, 0.3))
    assert both.errors["tau"] == pytest.approx(plain.errors["tau"], rel=0.01) and both.chi2 == pytest.approx(plain.chi2)


def test_a_covariance_with_a_relative_error_and_a_scatter():
    result = kf.fit(kf.LeastSquares(MODEL, X, Y, covariance=CORRELATED, relative=0.08, scatter="s"))

    def twice_nll(a, tau, c, s):
        mean = curve(X, a, tau, c)
        return -2 * stats.multivariate_normal.logpdf(Y, mean, CORRELATED + np.diag(s * s + (0.08 * mean) ** 2))

    assert_same(result, twice_nll)


def test_a_covariance_with_errors_in_x_profiles_them():
    rng, root = np.random.default_rng(1), np.linalg.cholesky(CORRELATED)
    x, y = X + rng.normal(0, 0.15, 60), MEAN + root @ rng.normal(size=60)
    result = kf.fit(kf.LeastSquares(MODEL, x, y, covariance=CORRELATED, xerr=0.15))

    def misses(p):
        return np.append(linalg.solve_triangular(root, y - curve(p[3:], *p[:3]), lower=True), (p[3:] - x) / 0.15)

    peer = optimize.least_squares(misses, [*TRUTH.values(), *x], xtol=1e-13, ftol=1e-13)
    assert list(result.values.values()) == pytest.approx(peer.x[:3], rel=1e-4) and result.chi2 == pytest.approx(
        2 * peer.cost
    )
    assert result.covariance == pytest.approx(np.linalg.inv(peer.jac.T @ peer.jac)[:3, :3], rel=0.01)
    diagonal = kf.fit(kf.LeastSquares(MODEL, x, y, covariance=0.04 * np.eye(60), xerr=0.15))
    assert diagonal.fmin == pytest.approx(kf.fit(kf.LeastSquares(MODEL, x, y, 0.2, xerr=0.15)).fmin)


def _experiments(kind, rng, count):
    """Readings as an experiment makes them, and not by keenfit's own toys."""
    x, noise, options = X, rng.normal(size=(count, 60)), {}
    variance = np.full(60, 0.04)
    if "relative" in kind:
        variance, options["relative"] = variance + (0.1 * MEAN) ** 2, 0.1
    if "scatter" in kind:
        variance, options["scatter"] = variance + 0.16, "s"
    if "covariance" in kind:
        y = MEAN + noise @ np.linalg.cholesky(CORRELATED + np.diag(variance - 0.04)).T
        options["covariance"] = CORRELATED
    else:
        y, options["yerr"] = MEAN + noise * np.sqrt(variance), 0.2
    if "xerr" in kind:
        x, options["xerr"] = X + rng.normal(0, 0.12, (count, 60)), 0.12
    if "limits" in kind:
        y, options["upper_limits"] = np.maximum(y, 1.6), y < 1.6
    return kf.LeastSquares(MODEL, x, y, **options)


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
@pytest.mark.parametrize(
    "kind",
    [
        "relative",
        "scatter",
        "limits",
        "covariance xerr",
        "covariance relative",
        "scatter xerr",
        "relative scatter xerr limits",
    ],
)
@pytest.mark.long
def test_coverage(kind):
    truth = TRUTH | {"s": 0.4} if "scatter" in kind else TRUTH
    fits = kf.fit_many(_experiments(kind, np.random.default_rng(2), 500), start=truth)
    assert_covers(fits, TRUTH, 0.07)
    assert "s" not in truth or np.nanmedian(fits.values["s"]) == pytest.approx(0.4, rel=0.1)


def test_the_errors_of_counts_cover_as_asymmetric_ones():
    counts = np.random.default_rng(3).poisson(8 * MEAN, (600, 60)).clip(1)
    ends = [-counts * special.lambertw(-np.exp(-1 - 0.5 / counts), branch).real for branch in (0, -1)]
    fits = kf.fit_many(kf.LeastSquares(MODEL, X, counts, (counts - ends[0], ends[1] - counts)))
    assert_covers(fits, {"a": 80, "tau": 3, "c": 8})


def test_a_line_with_scatter_keeps_its_slope_under_large_errors_in_x():
    rng = np.random.default_rng(4)
    true = rng.uniform(0, 10, (500, 80))
    x, y = true + rng.normal(0, 0.8, true.shape), 1 + 2 * true + rng.normal(0, np.hypot(0.5, 1.5), true.shape)
    assert_covers(kf.fit_many(kf.LeastSquares("a + b*x", x, y, 0.5, xerr=0.8, scatter="s")), {"a": 1, "b": 2, "s": 1.5})


@pytest.mark.parametrize(
    "options",
    [
        {"yerr": 0.3, "relative": 0.08},
        {"yerr": (0.4, 0.6)},
        {"yerr": (0.2, 0.3), "scatter": "s", "xerr": 0.05},
        {"yerr": 0.5, "upper_limits": Y < 1.3},
        {"covariance": 2 * CORRELATED, "relative": 0.08},
        {"covariance": 6 * CORRELATED, "xerr": 0.1},
    ],
    ids=" ".join,
)
@pytest.mark.long
def test_toys_replicas_plots_and_saving(options, tmp_path):
    result = kf.fit(kf.LeastSquares(MODEL, X, Y, **options))
    toys = result.toys(250, rng=1)
    assert all(abs(toys.coverage[name] - 0.683) < 0.09 for name in TRUTH)
    if result.pvalue is not None:
        assert np.mean([toys[k].pvalue for k in range(100)]) == pytest.approx(0.5, abs=0.09)
    assert np.sqrt(result.bootstrap(60, rng=1).spread[1, 1]) == pytest.approx(result.errors["tau"], rel=0.45)
    assert result.plot().has_data() and len(result.pulls) == 60
    result.save(tmp_path / "fit.json")
    assert str(kf.load(tmp_path / "fit.json")) == str(result)
    assert kf.load(tmp_path / "fit.json").band(2.0) == pytest.approx(result.band(2.0))


def test_a_masked_row_of_a_batch_is_the_fit_by_itself():
    y = np.ma.array([Y, Y], mask=[X < 0, abs(X - 4) < 1])
    for cost in (
        lambda y: kf.LeastSquares(MODEL, X, y, relative=0.08, scatter="s"),
        lambda y: kf.Counts(MODEL, X, (5 * y).astype(int)),
    ):
        fits, alone = kf.fit_many(cost(y)), kf.fit(cost(y[1]))
        assert fits.fmin[1] == pytest.approx(alone.fmin, abs=1e-4) and fits[1].ndof == alone.ndof


def test_a_limit_on_a_bump_allows_for_a_fitted_scatter():
    model = MODEL + " + n*normal(5, 0.3)"
    fitted = kf.fit(kf.LeastSquares(model, X, Y, 0.1, scatter="s"))
    known = kf.fit(kf.LeastSquares(model, X, Y, np.hypot(0.1, fitted.values["s"])))
    assert fitted.upper_limit("n").expected[2] == pytest.approx(known.upper_limit("n").expected[2], rel=0.05)


def test_complex_errors_are_relative_to_the_modulus():
    w = np.geomspace(0.1, 100, 50)
    z = 2 + 10 / (1 + 0.5j * w)
    noise = np.random.default_rng(5).normal(size=(2, 400, 50))
    fits = kf.fit_many(
        kf.LeastSquares("r0 + r/(1 + 1j*x*tau)", w, z + 0.03 * abs(z) * (noise[0] + 1j * noise[1]), relative=0.03)
    )
    assert_covers(fits, {"r0": 2, "r": 10, "tau": 0.5}, 0.06)


def test_numbers_with_uncertainties_bring_their_errors_and_correlations():
    x, y = unumpy.uarray(X, 0.05), unumpy.uarray(Y, 0.5)
    assert kf.fit(kf.LeastSquares(MODEL, x, y)).fmin == kf.fit(kf.LeastSquares(MODEL, X, Y, 0.5, xerr=0.05)).fmin
    shifted = list(y + uncertainties.ufloat(0, 0.4))
    matrix = np.array(uncertainties.covariance_matrix(shifted))
    both = [
        kf.fit(kf.LeastSquares(MODEL, X, *data, **more))
        for data, more in (([shifted], {}), ([Y], {"covariance": matrix}))
    ]
    assert both[0].covariance == pytest.approx(both[1].covariance)
    for bad, cause in (
        ((x, x * 2), "x and y are correlated"),
        ((X, y, 0.1), "of its own"),
        ((shifted, Y, 0.1), "x are correlated"),
    ):
        with pytest.raises(kf.InputError, match=cause):
            kf.LeastSquares(MODEL, *bad)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"scatter": 0.3}, "takes a name"),
        ({"scatter": "tau"}, "in the model already"),
        ({"relative": "2%"}, "0.02 for 2%"),
        ({"relative": -0.1}, "cannot be negative"),
        ({"yerr": 0.1, "relative": 0.1, "loss": "huber"}, "robust loss"),
        ({"upper_limits": Y < 2}, "Limits need yerr"),
        ({"yerr": np.where(Y < 2, np.nan, 1), "upper_limits": Y < 2}, "needs its noise"),
        ({"yerr": 1, "upper_limits": Y}, "true where y is a limit"),
        ({"yerr": (-np.ones(60), np.ones(60))}, "two lengths"),
        ({"yerr": 1, "xerr": 5, "scatter": "s"}, "as large as the spread"),
    ],
)
def test_bad_errors_are_refused(options, cause):
    with pytest.raises(kf.InputError, match=cause):
        kf.LeastSquares(MODEL, X, Y, **options)


def test_counts_with_a_measured_response():
    t = np.arange(200) * 0.1
    response = stats.norm.pdf(t, 2, 0.3) * 0.1

    def decay(t, a, tau, c):
        return np.convolve(response, a * np.exp(-t / tau))[: len(t)] + c

    counts = np.random.default_rng(6).poisson(decay(t, 300, 2.5, 1.5))
    result = kf.fit(kf.Counts(decay, t, counts))
    assert_same(result, lambda a, tau, c: 2 * special.kl_div(counts, decay(t, a, tau, c)).sum())
    assert result.plot().get_ylabel() == "counts" and result.pvalue > 0.01


def test_sparse_counts_cover_and_raise_no_alarm():
    counts = np.random.default_rng(7).poisson(2 * MEAN, (600, 60))
    fits = kf.fit_many(kf.Counts("a*exp(-x/3) + c", X, counts))
    assert_covers(fits, {"a": 20, "c": 2})
    results = [fits[k] for k in range(150)]
    assert stats.kstest([one.pvalue for one in results], "uniform").pvalue > 0.01
    assert sum(any(f.code in ("outlier", "curvature") for f in one.findings) for one in results) <= 3


def test_a_background_of_no_counts_ends_on_its_limit():
    counts = np.random.default_rng(4).poisson(200 * np.exp(-X / 0.7))
    result = kf.fit(kf.Counts(MODEL, X, counts))
    assert result.values["c"] == 0 and result.values["tau"] == pytest.approx(0.7, rel=0.15)
    with pytest.raises(kf.InputError, match="whole number"):
        kf.Counts(MODEL, X, counts / 7)


def test_a_common_factor_does_not_pull_the_fit_down():
    x = np.linspace(1, 100, 200)
    y = np.random.default_rng(1).normal(2 * x, 4)
    plain, scaled = (
        kf.fit(kf.LeastSquares("b*x", x, unumpy.uarray(y, 4) * factor)) for factor in (1, uncertainties.ufloat(1, 0.1))
    )
    assert scaled.values["b"] == pytest.approx(plain.values["b"], rel=1e-4)
    assert scaled.errors["b"] == pytest.approx(np.hypot(plain.errors["b"], 0.1 * plain.values["b"]), rel=3e-3)


def test_a_relative_error_may_be_a_percentage():
    costs = (kf.LeastSquares(MODEL, X, Y, 0.3, relative=share) for share in (0.08, 8 * units.percent))
    assert next(costs)(TRUTH) == pytest.approx(next(costs)(TRUTH))
    with pytest.raises(kf.InputError, match=r"For 8%, give 0\.08"):
        kf.LeastSquares(MODEL, X, Y, relative=8)


LINE_X = np.linspace(0, 10, 40)
LINES = np.random.default_rng(5).normal(1 + 2 * LINE_X, 0.3, (100, 40))


@pytest.mark.parametrize("yerr", [0.05, 0.15, 0.2])
def test_a_step_that_a_limit_has_cut_short_is_no_sign_of_a_minimum(yerr):
    squares = np.polyfit(LINE_X, LINES.T, 1, full=True)[1] / len(LINE_X)
    costs = [kf.LeastSquares("a + b*x", LINE_X, y, yerr, scatter="s") for y in (LINES, *LINES[:30])]
    exact = np.sqrt(np.maximum(squares - yerr**2, 0))
    assert kf.fit_many(costs[0]).values["s"] == pytest.approx(exact, abs=1e-4)
    assert [kf.fit(cost).values["s"] for cost in costs[1:]] == pytest.approx(exact[:30], abs=1e-4)


@pytest.mark.parametrize("yerr", [(0.25, 0.35), (0.6, 0.1)])
def test_asymmetric_errors_make_no_local_minima(yerr):
    cost = kf.LeastSquares("m + 0*x", [0], [0.0], yerr)
    assert (np.diff(cost({"m": np.linspace(-3, 3, 601)}), 2) > 0).all()


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
@pytest.mark.parametrize("more", [{}, {"scatter": "s"}, {"xerr": 0.05}, {"relative": 0.03}])
def test_a_row_with_a_covariance_does_without_its_masked_points(more):
    rng = np.random.default_rng(2)
    y, masked = rng.normal(MEAN, 0.3, (3, len(X))), rng.random((3, len(X))) < [[0], [0.15], [0.3]]
    rows = kf.LeastSquares(MODEL, X, np.ma.array(y + 50 * masked, mask=masked), covariance=CORRELATED, **more)

    def alone(k, model):
        kept = ~masked[k]
        return kf.LeastSquares(model, X[kept], y[k, kept], covariance=CORRELATED[kept][:, kept], **more)

    fits = kf.fit_many(rows)
    for k in range(3):
        single = kf.fit(alone(k, MODEL))
        assert fits[k].fmin == pytest.approx(single.fmin) and fits[k].chi2 == pytest.approx(single.chi2, rel=1e-5)
        assert fits.errors["tau"][k] == pytest.approx(single.errors["tau"], rel=3e-3)
        assert fits[k].pulls == pytest.approx(single.pulls, abs=1e-4)
    joint = kf.fit(rows, shared=[name for name in rows.names if name != "a"])
    parts = [alone(k, MODEL.replace("a*", f"a{k}*")) for k in range(3)]
    summed = kf.fit(parts[0] + parts[1] + parts[2])
    assert joint.fmin == pytest.approx(summed.fmin) and joint.chi2 == pytest.approx(summed.chi2, rel=1e-4)
    assert joint.errors["tau"] == pytest.approx(summed.errors["tau"], rel=1e-3)
    assert np.std(joint.toys(60, rng=1).values["tau"]) == pytest.approx(joint.errors["tau"], rel=0.3)


def test_a_masked_point_is_no_misfit_in_a_global_fit():
    y = np.ma.array(LINES[:2])
    y[1, 4] = np.ma.masked
    result = kf.fit(kf.LeastSquares("a + b*x", LINE_X, y, 0.15, scatter="s"), shared=["b", "s"])
    assert "poor-fit" not in [finding.code for finding in result.findings]


def test_limits_count_alike_in_data_that_is_read_in_pieces():
    import dask.array

    columns = LINE_X, np.maximum(LINES[0], 10), LINES[0] < 10
    whole, pieces = (
        kf.fit(kf.LeastSquares("a + b*x", x, y, 0.3, upper_limits=unseen))
        for x, y, unseen in (columns, [dask.array.from_array(one, 15) for one in columns])
    )
    assert (pieces.chi2, pieces.pvalue) == pytest.approx((whole.chi2, whole.pvalue))


def test_the_error_of_a_new_reading_is_converted_to_the_unit_of_y():
    result = kf.fit(kf.LeastSquares("a + b*x", LINE_X * units.s, LINES[0] * units.V, 0.3 * units.V))
    band = result.band(2 * units.s, prediction=True, yerr=100 * units.mV)
    assert band == pytest.approx(np.hypot(result.band(2.0), 0.1))


def test_fits_with_a_shared_calibration_are_compared():
    y, models = unumpy.uarray(LINES[0], 0.3) * uncertainties.ufloat(1, 0.05), ("a + b*x", "a + b*x + c*x^2")
    shared, plain = (
        kf.compare(*(kf.fit(kf.LeastSquares(model, LINE_X, *data)) for model in models))
        for data in ([y], [LINES[0], 0.3])
    )
    assert shared.pvalue == pytest.approx(plain.pvalue, rel=0.01)  # a factor on the curve is no shape


def test_a_fixed_scatter_is_nested_only_in_a_fit_that_can_have_it():
    y = np.random.default_rng(0).normal(X, 1.3)

    def fitted(model, **fixed):
        return kf.fit(kf.LeastSquares(model, X, y, 1, scatter="s"), fixed=fixed)

    free = fitted("a*x")
    for scatter, share in ((0.0, 0.5), (0.6, 1.0)):  # only 0 is on the limit, where half of all fits gain nothing
        simple = fitted("a*x", s=scatter)
        assert kf.compare(simple, free).pvalue == pytest.approx(share * stats.chi2.sf(simple.fmin - free.fmin, 1))
    assert kf.compare(fitted("a*x", s=0.6), fitted("a*x + b", s=0.6)).pvalue is not None
    assert kf.compare(fitted("a*x", s=0.6), fitted("a*x + b", s=0.9)).pvalue is None


def test_a_given_relative_error_is_on_no_limit_of_a_fitted_one():
    y = np.random.default_rng(0).normal(10 + X, 0.05 * (10 + X))
    given, fitted = (kf.fit(kf.LeastSquares("a + b*x", X, y, 0.1, relative=share)) for share in (0.04, "r"))
    assert kf.compare(given, fitted).pvalue == pytest.approx(stats.chi2.sf(given.fmin - fitted.fmin, 1))


def test_the_limit_of_an_envelope_with_a_covariance_and_a_relative_error():
    models = [f"n*normal(5, 0.4) + {MODEL}{more}" for more in ("", " + d*x")]
    y, errors = MEAN + 0.2 * np.sin(40 * X), np.full(len(X), 0.2)
    dense, plain = (
        kf.envelope([kf.LeastSquares(model, X, y, relative=0.01, **own) for model in models]).upper_limit("n")
        for own in ({"covariance": np.diag(errors**2)}, {"yerr": errors})
    )
    assert dense.observed == pytest.approx(plain.observed, rel=0.01)


@pytest.mark.parametrize(("sigma", "is_flagged"), [(0.7, True), (1.0, True), (3.0, False)])
def test_channels_that_widen_a_peak_are_reported(sigma, is_flagged):
    counts = np.random.default_rng(1).poisson(1e5 * np.diff(stats.norm.cdf(np.arange(41) - 0.5, 20.2, sigma)) + 200)
    result = kf.fit(kf.Counts("a*normal(m, s) + b", np.arange(40), counts))
    assert ("coarse-bins" in [finding.code for finding in result.findings]) == is_flagged
    assert result.values["s"] == pytest.approx(np.hypot(sigma, 12**-0.5), rel=0.015)
