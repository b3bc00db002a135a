"""Posteriors against those that are known in closed form."""

import numpy as np
import pytest
from scipy import stats

import keenfit as kf
from keenfit.inference.posterior import chains

X = np.linspace(0, 5, 8)
Y = 1 + 2 * X + np.random.default_rng(0).normal(0, 0.4, 8)
SHARES = [0.05, 0.5, 0.95]


def test_a_lifetime_is_inverse_gamma_and_repeats_with_its_seed():
    events = np.random.default_rng(0).exponential(2, 8)
    result = kf.fit(kf.Unbinned("decay(tau)", events, range=(0, np.inf)))
    drawn = result.posterior(40_000, rng=1)
    assert np.quantile(drawn.values["tau"], SHARES) == pytest.approx(
        stats.invgamma.ppf(SHARES, 7, scale=events.sum()), rel=0.03
    )
    assert len(drawn) >= 40_000 and drawn.rhat["tau"] < 1.01 and drawn.ess["tau"] > 5000
    assert (result.posterior(40_000, rng=1).values["tau"] == drawn.values["tau"]).all()
    assert drawn.derive("1/tau").mean() == pytest.approx(7 / events.sum(), rel=0.02)


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::UserWarning")
def test_a_line_without_errors_is_students():
    line = kf.fit_line(X, Y)
    drawn = line.posterior(rng=2)
    assert drawn.interval("slope", 0.9) == pytest.approx(
        stats.t.interval(0.9, 6, line.values["slope"], line.errors["slope"]), abs=0.1 * line.errors["slope"]
    )
    import arviz

    assert drawn.ess["slope"] == pytest.approx(float(arviz.ess(drawn.to_arviz())["slope"]), rel=0.4)
    assert (
        drawn.plot()[1, 0].get_xlabel() == "intercept" and "rhat" in str(drawn) and len(drawn.to_frame()) == len(drawn)
    )


def test_limits_constraints_fixed_and_blind_values():
    cost = kf.LeastSquares("a + b*x", X, Y, 0.4) + kf.Constraint("b", 2.1, 0.05)
    plain = kf.fit(cost, fixed={"a": 1})
    mean, error = plain.values["b"], plain.errors["b"]
    drawn = kf.fit(cost, fixed={"a": 1}, limits={"b": (mean + error, mean + 3 * error)}).posterior(rng=3)
    assert np.quantile(drawn.values["b"], SHARES) == pytest.approx(
        stats.truncnorm.ppf(SHARES, 1, 3, mean, error), abs=0.05 * error
    )
    assert (drawn.values["a"] == 1).all()
    blind = kf.fit(cost, fixed={"a": 1}, blind={"b": "words"})
    assert blind.posterior(rng=3).values["b"].mean() == pytest.approx(blind.values["b"], abs=0.05 * error)


def ridge(width):
    return kf.fit(kf.LeastSquares("where(x < 1, a, b - a^2)", [0, 1], [0, 0], [1, width]), start={"a": 0.1, "b": 0})


@pytest.mark.long
def test_a_curved_ridge_has_its_own_moments():
    drawn = ridge(0.7).posterior(rng=4)
    assert (drawn.values["a"].std(), drawn.values["b"].mean()) == pytest.approx((1, 1), abs=0.12)


@pytest.mark.parametrize(
    ("model", "events", "ends"),
    [("decay(tau)", [1.3], (0, np.inf)), ("exponential(tau)", [0.1, 0.2, 0.5, 0.9], (0, 1))],
)
def test_a_posterior_that_cannot_be_normalised_is_refused_until_it_has_limits(model, events, ends):
    cost = kf.Unbinned(model, events, range=ends)
    with pytest.raises(kf.FitError, match=r"cannot be normalised.*tau"):
        kf.fit(cost).posterior()
    assert kf.fit(cost, limits={"tau": (0.01, 20)}).posterior(rng=5).values["tau"].max() < 20


def test_chains_that_do_not_converge_and_weights_are_refused(monkeypatch):
    monkeypatch.setattr(chains, "_MOST_STEPS", 200)
    with pytest.raises(kf.FitError, match="have not converged"):
        ridge(0.1).posterior(100, rng=6)
    with pytest.raises(kf.InputError, match="weights"):
        kf.fit(kf.Unbinned("normal(m, s)", Y, weights=X + 1, range=(-np.inf, np.inf))).posterior()
