"""What any cost can do: be called, be named, and take constraints on formulas."""

import json

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import keenfit as kf
from keenfit.costs.cost import Cost
from keenfit.costs.term import Extent, Family, Likelihood, Parameters, Term
from keenfit.engine.runtime.unchanging import unchanging
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.objective import Objective

RNG = np.random.default_rng(0)
X, EDGES = np.linspace(0, 5, 20), np.linspace(0, 4, 9)
Y, EVENTS = RNG.normal(3 * np.exp(-X / 2), 0.1), RNG.uniform(0, 2, 50) ** 2
COUNTS = np.histogram(EVENTS, EDGES)[0]
DECAY = "a*exp(-x/tau)"


def chi2(a, tau, y=Y):
    return (((a * np.exp(-X / tau) - y) / 0.1) ** 2).sum()


def events(a, tau):
    return 2 * a - 2 * np.log(a * stats.truncexpon.pdf(EVENTS, 4 / tau, scale=tau)).sum()


def bins(a, tau):
    return -2 * stats.poisson.logpmf(COUNTS, a * np.diff(stats.truncexpon.cdf(EDGES, 4 / tau, scale=tau))).sum()


def integrated(a, tau):
    def density(x):
        return 1 / (tau + x ** (a / 20))

    return -2 * np.log(density(EVENTS) / integrate.quad(density, 0, 4, epsabs=1e-12, epsrel=1e-12)[0]).sum()


@pytest.mark.parametrize(
    ("cost", "reference"),
    [
        (kf.LeastSquares(DECAY, X, Y, 0.1), chi2),
        (kf.Unbinned("a*exponential(tau)", EVENTS, range=(0, 4)), events),
        (kf.Binned("a*exponential(tau)", COUNTS, EDGES), bins),
        (kf.Unbinned("1/(tau + x^(a/20))", EVENTS, range=(0, 4)), integrated),
        (
            kf.LeastSquares(DECAY, X, Y, 0.1) + kf.Constraint("a/tau", 1.4, 0.05),
            lambda a, tau: chi2(a, tau) + ((a / tau - 1.4) / 0.05) ** 2,
        ),
    ],
    ids=["points", "events", "bins", "numerical integral", "sum"],
)
def test_a_cost_differs_from_point_to_point_as_its_likelihood_does(cost, reference):
    a, tau = np.array([[30.0], [45], [70]]), np.array([0.5, 1.0, 3.0])
    got, want = cost({"a": a, "tau": tau}), np.vectorize(reference)(a, tau)
    assert got - got[0, 0] == pytest.approx(want - want[0, 0], rel=1e-9, abs=1e-5)
    assert cost({"a": 45, "tau": 1}) == pytest.approx(got[1, 1], rel=1e-9)


def test_it_is_fmin_at_the_minimum_and_infinite_where_there_is_no_model():
    cost = kf.Templates(COUNTS, {"s": [50, 30, 10, 5, 1, 1, 1, 1], "b": [9] * 8}, systematics={"rate": {"b": 0.1}})
    result = kf.fit(cost)
    assert cost(result.values) == pytest.approx(result.fmin)
    assert kf.LeastSquares("sqrt(a)*x", X, Y, 0.1)({"a": -1}) == np.inf


def test_a_batch_has_a_value_for_each_row():
    cost = kf.LeastSquares(DECAY, X, [Y, 2 * Y], 0.1)
    assert cost({"a": [3, 6], "tau": 2}) == pytest.approx([chi2(3, 2), chi2(6, 2, 2 * Y)])


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ([3, 2], "mapping"),
        ({"a": 3}, "needs a value of tau"),
        ({"a": 3, "tua": 2}, "Did you mean 'tau'"),
        ({"a": np.nan, "tau": 2}, "a is NaN"),
        ({"a": [1, 2], "tau": [1, 2, 3]}, "do not go together"),
    ],
)
def test_mistakes_in_the_call_are_named(values, message):
    with pytest.raises(kf.InputError, match=message):
        kf.LeastSquares(DECAY, X, Y, 0.1)(values)


@pytest.fixture(scope="module")
def named():
    y = Y + 3 * np.exp(-X / 2) + (np.arange(20) == 9)
    cold = kf.LeastSquares("b*exp(-x/tau)", X, y, 0.1).named("cold $x$")
    with pytest.warns(kf.FitWarning):
        return kf.fit(kf.LeastSquares(DECAY, X, Y, 0.1).named("warm") + kf.Constraint("tau", 2, 1) + cold)


def test_a_name_stands_for_its_part(named, tmp_path):
    named.save(path := tmp_path / "named.json")
    for result in (named, kf.load(path)):
        assert result.predict(0, part="cold $x$") == result.predict(0, part=1) == pytest.approx(result.values["b"])
        assert "warm: Least squares" in str(result)
        with pytest.raises(kf.InputError, match="Did you mean 'warm'"):
            result.band(0, part="worm")
    [outlier] = [finding for finding in named.findings if finding.code == "outlier"]
    assert (outlier.part, outlier.message.partition(":")[0]) == (1, "cold $x$")
    path.write_text(json.dumps({**json.loads(path.read_text()), "part_names": ["warm"]}))
    with pytest.raises(kf.InputError, match="part names"):
        kf.load(path)


def test_names_must_tell_the_parts_apart():
    cost = kf.LeastSquares(DECAY, X, Y, 0.1)
    with pytest.raises(kf.InputError, match="Two parts of the sum are named 'a'"):
        kf.fit(cost.named("a") + cost.named("a"))
    with pytest.raises(kf.InputError, match="Name each"):
        (cost + cost).named("both")


def test_a_constraint_on_a_formula_is_one_more_residual():
    result = kf.fit(kf.LeastSquares(DECAY, X, Y, 0.1) + kf.Constraint("a/tau", 1.4, 0.05))
    peer = optimize.least_squares(
        lambda p: np.append((p[0] * np.exp(-X / p[1]) - Y) / 0.1, (p[0] / p[1] - 1.4) / 0.05), [3, 2], xtol=1e-14
    )
    assert list(result.values.values()) == pytest.approx(peer.x, rel=1e-6)
    assert result.covariance == pytest.approx(np.linalg.inv(peer.jac.T @ peer.jac), rel=1e-4)
    assert result.ndof == 19
    with pytest.raises(kf.InputError, match="Did you mean 'tau'"):
        kf.fit(kf.LeastSquares(DECAY, X, Y, 0.1) + kf.Constraint("a/tua", 1.4, 0.05))


class Successes(Objective):
    def __init__(self, passed, failed):
        self.passed, self.failed = passed, failed

    def quadratics(self, theta, rows):
        p, q = theta[:, 0], 1 - theta[:, 0]
        value = -2 * (self.passed * np.log(p) + self.failed * np.log(q))
        slope, bend = -2 * (self.passed / p - self.failed / q), 2 * (self.passed / p**2 + self.failed / q**2)
        return Quadratics.of(value, slope[:, None], bend[:, None, None])


@unchanging(kw_only=True)
class Binomial(Term):
    passed: int
    failed: int
    parameters = Parameters(("p",), {"p": (1e-9, 1 - 1e-9)}, {"p": 0.5})
    likelihood = Likelihood(Family.COUNTS)
    extent = Extent(1)

    def title(self):
        return "Binomial"

    def objective(self, space, rough=False):
        return Successes(self.passed, self.failed)


def test_a_new_cost_needs_nothing_but_its_own_term():
    cost = Cost(Binomial(passed=30, failed=70))
    result = kf.fit(cost + cost)
    assert (result.values["p"], result.errors["p"]) == pytest.approx((0.3, (0.21 / 200) ** 0.5), rel=1e-5)
    assert 2 * cost({"p": np.array(result.interval("p"))}) == pytest.approx(result.fmin + 1, abs=1e-3)
    assert "Binomial" in str(result)


def test_a_negative_density_has_no_likelihood():
    values = kf.Unbinned("1 + a*x", EVENTS / 4, range=(0, 2))({"a": [-0.4, -0.8]})
    assert np.isfinite(values).tolist() == [True, False]


def test_a_constraint_on_a_formula_has_the_impact_of_one_on_a_parameter():
    [ratio] = kf.fit(kf.LeastSquares(DECAY, X, Y, 0.1) + kf.Constraint("a/tau", 1.4, 0.05)).impacts("tau")
    [plain] = kf.fit(kf.LeastSquares("r*tau*exp(-x/tau)", X, Y, 0.1) + kf.Constraint("r", 1.4, 0.05)).impacts("tau")
    assert ratio.source == "a/tau"
    assert ratio[1:] == pytest.approx(plain[1:], rel=3e-3)
