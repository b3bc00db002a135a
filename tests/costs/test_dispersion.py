"""Negative binomial counts: against SciPy's distribution, against mpmath, and by coverage."""

import warnings

import mpmath
import numpy as np
import pytest
from iminuit import Minuit
from matplotlib.figure import Figure
from scipy import stats

import keenfit as kf
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.space import ParameterSpace

X = np.linspace(0, 10, 80)
MODEL = "a*exp(-x/tau) + c"
TRUTH = {"a": 200, "tau": 2, "c": 5}
MEANS = 200 * np.exp(-X / 2) + 5
ALPHA = 0.1


def drawn(seed, *rows):
    return np.random.default_rng(seed).negative_binomial(1 / ALPHA, 1 / (1 + ALPHA * MEANS), (*rows, len(X)))


COUNTS = drawn(1)
POISSON_COUNTS = np.random.default_rng(3).poisson(MEANS)  # they happen to scatter a little less than they should


def cost_of(counts=COUNTS, dispersion="alpha", model=MODEL):
    return kf.Counts(model, X, counts, dispersion=dispersion)


def scipy_loss(a, tau, c, alpha):
    means = a * np.exp(-X / tau) + c
    chances = stats.nbinom.logpmf(COUNTS, 1 / alpha, 1 / (1 + alpha * means))
    return -2 * (chances - stats.poisson.logpmf(COUNTS, COUNTS)).sum()


@pytest.mark.parametrize("dispersion", ["alpha", ALPHA])
def test_against_scipy_and_minuit(dispersion):
    result = kf.fit(cost_of(dispersion=dispersion))
    minuit = Minuit(scipy_loss, **TRUTH, alpha=ALPHA)
    minuit.limits["alpha"] = (1e-3, None)
    minuit.fixed["alpha"] = dispersion == ALPHA
    minuit.tol = 1e-4
    minuit.migrad().hesse().minos()
    assert result.fmin == pytest.approx(minuit.fval, abs=1e-5)
    for name in result.names:
        error = minuit.errors[name]
        ends = minuit.values[name] + np.array([minuit.merrors[name].lower, minuit.merrors[name].upper])
        assert result.values[name] == pytest.approx(minuit.values[name], abs=0.005 * error)
        assert result.errors[name] == pytest.approx(error, rel=0.005)
        assert result.interval(name) == pytest.approx(ends, abs=0.01 * error)


def exact_loss(count, mean, alpha):
    size = 1 / alpha
    loss = mpmath.loggamma(size) - mpmath.loggamma(count + size) + (count + size) * mpmath.log1p(alpha * mean) - count
    if count:
        loss += count * mpmath.log(count / (alpha * mean))
    return 2 * loss


def exact_quadratic(count, mean, alpha):
    """Return the loss, its gradient and its Hessian, in one row. A dispersion of 1e-40 stands for 0."""
    with mpmath.workdps(200):
        point = mpmath.mpf(mean), mpmath.mpf(alpha or 1e-40)
        orders = [(0, 0), (1, 0), (0, 1), (2, 0), (1, 1), (1, 1), (0, 2)]
        step = mpmath.mpf("1e-45")
        return [float(mpmath.diff(lambda m, a: exact_loss(count, m, a), point, order, h=step)) for order in orders]


@pytest.mark.parametrize(
    ("count", "mean"),
    [(0, 0), (0, 1e-9), (0, 3), (0, 1e9), (1, 1e-6), (1, 1.2), (7, 3), (40, 900), (10**9, 1e9 + 5e4), (10**9, 3e8)],
)
def test_the_loss_and_its_derivatives_against_mpmath(count, mean):
    objective = kf.Counts("m + 0*x", [0], [count], dispersion="alpha").objective(ParameterSpace.unlimited(2))
    for alpha in (0, 1e-30, 1e-15, 1e-11, 1e-9, 1e-6, 1e-3, 0.02, 0.0999, 0.1001, 1, 50):
        [found] = objective.quadratics(np.array([[mean, alpha]], float), ONLY_ROW).packed
        exact = np.array(exact_quadratic(count, mean, alpha))
        # A derivative may vanish by chance, so each is also allowed a tiny change in the loss over one error.
        by_mean = 1 / np.sqrt(1 + mean + alpha * mean**2)
        by_alpha = 1 / (alpha + 1 / (1 + mean))
        sizes = np.array([1, by_mean, by_alpha, by_mean**2, by_mean * by_alpha, by_mean * by_alpha, by_alpha**2])
        assert found / sizes == pytest.approx(exact / sizes, rel=1e-9, abs=1e-9), alpha


def test_no_distribution_has_a_negative_dispersion_or_mean():
    cost = kf.Counts("m + 0*x", [0], [0], dispersion="alpha")
    for mean, alpha in ((1, -0.01), (-1, 0.1), (-20, 0.1)):
        assert not np.isfinite(cost({"m": mean, "alpha": alpha}))


def test_a_dispersion_of_0_is_the_poisson_fit():
    plain = kf.fit(kf.Counts(MODEL, X, POISSON_COUNTS))
    known = kf.fit(cost_of(POISSON_COUNTS, 0))
    assert (known.fmin, str(known)) == (plain.fmin, str(plain))
    fitted = kf.fit(cost_of(POISSON_COUNTS))
    assert (fitted.valid, fitted.values["alpha"], fitted.interval("alpha")[0]) == (True, 0, 0)
    assert [finding.code for finding in fitted.findings] == ["at-limit"]
    assert fitted.fmin == pytest.approx(plain.fmin, abs=1e-6)
    assert kf.compare(plain, fitted).pvalue == 1
    assert fitted.toys(20, rng=0).valid.all()


def test_a_mean_may_rest_on_0_where_nothing_was_counted():
    counts = np.where(X < 9.5, drawn(2) * (10 - X) // (MEANS / 3), 0)
    result = kf.fit(cost_of(counts, model="a + b*x"))
    through_zero = kf.fit(cost_of(counts, model="a*(1 - x/10)"))
    assert result.valid
    assert result.fmin == pytest.approx(through_zero.fmin, abs=1e-3)


def test_counts_of_a_billion():
    rng = np.random.default_rng(0)
    counts = rng.poisson(5e6 * MEANS * rng.gamma(1e7, 1e-7, len(X)))
    result = kf.fit(cost_of(counts))
    assert result.values["alpha"] == pytest.approx(1e-7, abs=3 * result.errors["alpha"])
    assert result.errors["alpha"] < 3e-8


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
def test_against_the_poisson_fit():
    counts = np.random.default_rng(0).negative_binomial(50, 1 / (1 + MEANS / 50))
    plain = kf.fit(kf.Counts(MODEL, X, counts))
    fitted = kf.fit(cost_of(counts))
    sigmas = np.sqrt(plain.fmin - fitted.fmin)
    assert sigmas > 1
    assert fitted.significance("alpha") == pytest.approx(sigmas)
    assert kf.compare(plain, fitted).pvalue == pytest.approx(stats.norm.sf(sigmas))


def test_known_dispersions_are_compared_only_if_they_are_the_same():
    simple = kf.fit(cost_of(dispersion=ALPHA))
    rich = kf.fit(cost_of(dispersion=ALPHA, model=f"{MODEL} + b*x"))
    assert kf.compare(simple, rich).pvalue == pytest.approx(stats.chi2.sf(simple.fmin - rich.fmin, 1))
    with pytest.raises(kf.InputError, match="cannot be compared"):
        kf.compare(kf.fit(cost_of(dispersion=0.07)), rich)


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
@pytest.mark.parametrize("dispersion", ["alpha", ALPHA])
def test_errors_cover(dispersion):
    fits = kf.fit_many(cost_of(drawn(4, 1000), dispersion), start=TRUTH)
    assert fits.valid.all()
    for name, truth in (TRUTH | {"alpha": ALPHA} if dispersion == "alpha" else TRUTH).items():
        assert np.mean(abs(fits.values[name] - truth) < fits.errors[name]) == pytest.approx(0.683, abs=0.06)
    if dispersion == ALPHA:
        pvalues = np.array([fits[k].pvalue for k in range(400)])
        assert np.mean(pvalues < 0.1) == pytest.approx(0.1, abs=0.045)


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
def test_poisson_errors_do_not_cover():
    fits = kf.fit_many(kf.Counts(MODEL, X, drawn(4, 100)), start=TRUTH, search=False)
    assert np.mean(abs(fits.values["a"] - TRUTH["a"]) < fits.errors["a"]) < 0.4


@pytest.mark.parametrize("dispersion", ["alpha", ALPHA])
def test_toys_and_the_bootstrap_scatter_as_the_errors_say(dispersion):
    result = kf.fit(cost_of(dispersion=dispersion))
    toys = result.toys(400, rng=0)
    replicas = result.bootstrap(200, rng=0)
    for name in result.names:
        assert np.std(toys.values[name]) == pytest.approx(result.errors[name], rel=0.2)
        assert np.std(replicas.values[name]) == pytest.approx(result.errors[name], rel=0.4)


def test_each_row_is_the_fit_alone():
    rows = np.array([COUNTS, POISSON_COUNTS, drawn(5)])
    for row, counts in zip(kf.fit_many(cost_of(rows)), rows, strict=True):
        alone = kf.fit(cost_of(counts))
        for name in alone.names:
            assert row.values[name] == pytest.approx(alone.values[name], abs=2e-3 * alone.errors[name])
            assert row.errors[name] == pytest.approx(alone.errors[name], rel=2e-3)


def test_a_global_fit_is_the_sum_of_its_costs():
    rows = drawn(6, 2)
    pooled = kf.fit(cost_of(rows), shared=["tau", "c", "alpha"])
    summed = kf.fit(cost_of(rows[0], model="a0*exp(-x/tau) + c") + cost_of(rows[1], model="a1*exp(-x/tau) + c"))
    assert pooled.fmin == pytest.approx(summed.fmin, abs=1e-5)
    for name, in_sum in {"tau": "tau", "alpha": "alpha", "a[1]": "a1"}.items():
        assert pooled.values[name] == pytest.approx(summed.values[in_sum], abs=2e-3 * summed.errors[in_sum])
        assert pooled.errors[name] == pytest.approx(summed.errors[in_sum], rel=2e-3)


@pytest.mark.parametrize("dispersion", ["alpha", ALPHA])
def test_pulls_plots_and_saving(dispersion, tmp_path):
    result = kf.fit(cost_of(dispersion=dispersion))
    means = result.predict(X)
    alpha = result.values.get("alpha", ALPHA)
    assert result.pulls == pytest.approx((COUNTS - means) / stats.nbinom.std(1 / alpha, 1 / (1 + alpha * means)))
    assert result.plot(ax=Figure().subplots()).get_ylabel() == "counts"
    result.save(tmp_path / "fit.json")
    assert str(kf.load(tmp_path / "fit.json")) == str(result)


@pytest.mark.parametrize(
    ("dispersion", "message"),
    [
        (-0.1, "dispersion is -0.1; it must be a finite number from 0 up"),
        (np.nan, "dispersion is nan"),
        (np.inf, "dispersion is inf"),
        (True, "a name to fit it by, such as 'alpha'; not True"),
        ("0.1", "not '0.1'"),
        ("", "not ''"),
        ([0.1, 0.2], "takes one number"),
        ("tau", "tau is in the model already"),
        ("x", "x is in the model already"),
    ],
)
def test_bad_dispersions(dispersion, message):
    with pytest.raises(kf.InputError, match=message):
        cost_of(dispersion=dispersion)


@pytest.mark.parametrize("model", ["A*exp(-x/5)", "a + b*x"])
def test_counts_that_are_all_zero_determine_no_dispersion(model):
    x = np.arange(20.0)
    assert not kf.fit(kf.Counts(model, x, 0 * x, dispersion="alpha"), check=False).valid
    rng = np.random.default_rng(1)
    counts = rng.poisson(np.array([[0], [30], [50]]) * np.exp(-x / 50) * rng.gamma(5, 0.2, (3, 20)))
    with warnings.catch_warnings(action="ignore"):
        fits = kf.fit_many(kf.Counts(model, x, counts, dispersion="alpha"))
    assert fits.valid.tolist() == [False, True, True]
