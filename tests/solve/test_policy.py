"""The search takes no more work than a fit has given cause for, and its answer does not depend on how a fit is put."""

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from scipy import optimize

import keenfit as kf
from keenfit.models.features import features_of
from keenfit.search import policy

pytestmark = [
    pytest.mark.filterwarnings("ignore::keenfit.FitWarning"),
    pytest.mark.filterwarnings("error::RuntimeWarning"),
]
X = np.linspace(0, 10, 200)


def noisy(mean, noise, seed=0):
    return np.random.default_rng(seed).normal(mean, noise)


def from_truth(cost, truth, **options):
    return kf.fit(cost, start=truth, search=False, **options).fmin


@pytest.fixture
def searches(monkeypatch):
    """This lists the searches that are begun."""
    begun = []
    begin = policy.Search.__init__

    def record(search, *arguments):
        begun.append(search)
        begin(search, *arguments)

    monkeypatch.setattr(policy.Search, "__init__", record)
    return begun


IMPERFECT = {
    "understated errors": ("a*exp(-x/t) + c", {"a": 3, "t": 2, "c": 1}, 0.0, 0.001),
    "a skewed peak": ("a*exp(-(x - m)^2/(2*s^2)) + c", {"a": 30, "m": 5, "s": 0.5, "c": 1}, 0.03, 0.01),
    "a decay that is not quite one": ("a*exp(-x/t) + c", {"a": 3, "t": 2, "c": 1}, 0.03, 0.01),
}


@pytest.mark.parametrize("name", IMPERFECT)
def test_a_good_start_on_imperfect_data_begins_no_search(name, searches):
    model, truth, distortion, error = IMPERFECT[name]
    y = noisy(kf.simulate(model, X, truth, 0) * (1 + distortion * np.sin(4 * X)), 0.01)
    cost = kf.LeastSquares(model, X, y, error)
    result = kf.fit(cost, start=truth)
    assert result.pvalue < 1e-6
    assert not searches
    assert result.fmin == pytest.approx(kf.fit(cost, search=True).fmin)


def test_a_search_that_gains_nothing_stays_within_a_few_fits(searches):
    model = "a*exp(-(x - m)^2/(2*s^2)) + b*exp(-(x - n)^2/(2*s^2))"
    truth = {"a": 30, "m": 3, "s": 0.5, "b": 20, "n": 7}
    y = noisy(kf.simulate(model, X, truth, 0) * (1 + 0.03 * np.sin(4 * X)), 0.01)
    kf.fit(kf.LeastSquares(model, X, y, 0.01), start=truth)
    [search] = searches
    assert 0 < search.land.budget.spent < 1e8


@pytest.mark.parametrize("velocity", [-260, -92, 35, 180])
@pytest.mark.parametrize("start", [None, {"v": 0, "a": 1}])
def test_a_shifted_template_is_found(velocity, start):
    grid = np.linspace(499, 506, 2000)
    lines = np.random.default_rng(1).uniform(499, 506, 50)
    template = np.prod(1 - 0.4 * np.exp(-0.5 * ((grid[:, None] - lines) / 0.008) ** 2), axis=1)

    def star(x, v, a):
        return a * np.interp(x / (1 + v / 3e5), grid, template)

    x = np.linspace(500, 505, 1000)
    cost = kf.LeastSquares(star, x, noisy(star(x, velocity, 0.9), 0.02), 0.02)
    assert kf.fit(cost, start=start).values["v"] == pytest.approx(velocity, abs=0.5)


SYMMETRIC = {
    "a*(q + (x - m)/g)^2/(1 + ((x - m)/g)^2) + c": {"a": 0.6, "q": -1.1, "m": 3, "g": 0.2, "c": 0.8},
    "a*cos(w*x + p)^2 + c": {"a": 1.7, "w": 0.7, "p": -0.2, "c": 0.1},
    "a/(1 + exp(-(x - m)/w)) + b/(1 + exp(-(x - n)/v)) + c": {
        "a": 1.5,
        "m": 3,
        "w": 0.1,
        "b": -2,
        "n": 8,
        "v": 0.2,
        "c": 1,
    },
}


@settings(max_examples=15, phases=[Phase.generate])
@given(st.sampled_from(list(SYMMETRIC)), st.integers(0, 6), st.integers(0, 99))
def test_a_loose_constraint_picks_its_copy_of_a_minimum(model, place, seed):
    truth = SYMMETRIC[model]
    name = list(truth)[place % len(truth)]
    data = kf.LeastSquares(model, X, kf.simulate(model, X, truth, 0.05, rng=seed), 0.05)
    cost = data + kf.Constraint(name, truth[name], abs(truth[name]))
    assert kf.fit(cost).fmin < from_truth(cost, truth) + 0.1


@pytest.mark.parametrize("seed", [2, 7, 11])
def test_the_order_of_events_does_not_matter_where_only_noise_is_left_to_fit(seed):
    model = "a*normal(m, s) + b*normal(p, u) + c*uniform()"
    events = kf.sample(
        model, 1200, {"a": 700, "m": 2, "s": 0.5, "b": 0, "p": 5, "u": 1, "c": 500}, range=(0, 10), rng=seed
    )
    drawn, ordered = (kf.fit(kf.Unbinned(model, one, range=(0, 10)), check=False) for one in (events, np.sort(events)))
    assert drawn.fmin == pytest.approx(ordered.fmin, abs=0.05)


def test_the_anomalies_of_an_orbit_are_one_wave_and_a_sine_of_the_variable_alone_is_none():
    def waves(formula):
        return features_of(kf.LeastSquares(formula, X, X, 1).terms[0].model.root, 1).waves

    assert len(waves("k*cos(w*x + e*sin(w*x + e*sin(w*x)))")) == 1
    assert len(waves("k*cos(w*x + e*sin(u*x))")) == 2
    assert len(waves("k*cos(g*sin(x))^2")) == 1


def test_a_threshold_ends_in_the_lowest_of_the_minima_beside_it():
    x = np.linspace(0, 10, 25)
    places = np.linspace(2, 6, 4001)
    designs = np.stack([np.maximum(x - places[:, None], 0), np.ones((len(places), len(x)))], axis=-1)
    orthonormal = np.linalg.qr(designs)[0]
    have_moved = 0
    for seed in range(60):
        y = noisy(np.maximum(x - 4.1, 0) + 1, 0.3, seed)
        lowest = ((y @ y - ((y @ orthonormal) ** 2).sum(axis=1)) / 0.3**2).min()
        cost = kf.LeastSquares("where(x > m, a*(x - m), 0) + c", x, y, 0.3)
        start = {"m": 4.1, "a": 1, "c": 1}
        assert kf.fit(cost, start=start).fmin < lowest + 0.02
        have_moved += from_truth(cost, start) > lowest + 0.05
    assert have_moved


@pytest.mark.parametrize("seed", range(6))
def test_lifetimes_go_in_order_and_opposite_terms_keep_their_signs(seed):
    def difference(x, a, t, b, u):
        return a * np.exp(-x / t) - b * np.exp(-x / u)

    y = noisy(difference(X, 3, 6, 2, 1), 0.02, seed)
    wanted, _ = optimize.curve_fit(difference, X, y, [3, 6, 2, 1])
    assert list(kf.fit(kf.LeastSquares(difference, X, y, 0.02)).values.values()) == pytest.approx(wanted, rel=1e-4)
    y = noisy(difference(X, 3, 6, -2, 1), 0.02, seed)
    values = kf.fit(kf.LeastSquares("a*exp(-x/t) + b*exp(-x/u)", X, y, 0.02)).values
    assert (values["t"], values["u"]) == pytest.approx((1, 6), rel=0.1)


@pytest.mark.parametrize("rows", [None, 3])
def test_a_phase_goes_by_whole_turns_to_its_constraint(rows):
    truth = {"a": 1, "w": 3, "p": 3.0}
    y = kf.simulate("a*cos(w*x + p)", X, truth, 0.05, rng=1)
    cost = kf.LeastSquares("a*cos(w*x + p)", X, y if rows is None else np.tile(y, (rows, 1)), 0.05)
    fit = kf.fit if rows is None else kf.fit_many
    assert fit(cost + kf.Constraint("p", 3, 3), start={**truth, "p": -3}).values["p"] == pytest.approx(3, abs=0.05)


def test_a_narrow_dip_of_known_width_is_not_taken_for_understated_errors():
    model = "b*sqrt(((1 - d)^2 + 4e4*(x - m)^2)/(1 + 4e4*(x - m)^2))"
    x = np.linspace(0, 1, 900)
    cost = kf.LeastSquares(model, x, kf.simulate(model, x, {"b": 1, "d": 0.9, "m": 0.8}, 0.03, rng=0), 0.03)
    assert kf.fit(cost, start={"b": 1.5, "d": 0.5, "m": 0.4}).values["m"] == pytest.approx(0.8, abs=0.002)
