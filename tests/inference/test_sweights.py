"""sWeights add to 1 for each event, however the yields are written."""

import numpy as np
import pytest

import keenfit as kf

RNG = np.random.default_rng(0)
EVENTS = np.concatenate([RNG.normal(-0.4, 0.05, 600), RNG.normal(0.4, 0.05, 200), RNG.uniform(-1, 1, 1200)])
A, B, FLAT = "normal(-0.4, 0.05)", "normal(0.4, 0.05)", "uniform()"


def cost(model, **options):
    return kf.Unbinned(model, EVENTS, range=(-1, 1), **options)


@pytest.fixture(scope="module")
def textbook():
    """Pivk and Le Diberder's formula, for three free yields."""
    result = kf.fit(cost(f"a*{A} + b*{B} + c*{FLAT}"))
    shapes = np.array([kf.simulate(f"n*{shape}", EVENTS, {"n": 1}, 0) for shape in (A, B)] + [np.full(2000, 0.5)])
    return result.covariance @ shapes / (list(result.values.values()) @ shapes)


@pytest.mark.parametrize(
    ("model", "extra", "fixed", "names"),
    [
        (f"a*{A} + b*{B} + c*{FLAT}", None, {}, ["a", "b", "c"]),
        (f"mu*450*{A} + b/7*{B} + lumi*c*{FLAT}", None, {"lumi": 3}, ["mu", "b", "c"]),
        (f"a*{A} + r*a*{B} + c*{FLAT}", None, {}, ["a", "r", "c"]),
        (f"a*{A} + b*{B} + c*{FLAT}", None, {"b": 150}, ["a", "b", "c"]),
        (f"a*{A} + b*{B} + c*{FLAT}", kf.Constraint("a", 500, 10), {}, ["a", "b", "c"]),
        (f"a*{A} + b*{B} + c*{FLAT}", kf.Binned(f"a*{FLAT}", [500], [0, 1]), {}, ["a", "b", "c"]),
        (f"a*{A} + b*{B} + 1100*{FLAT}", None, {}, ["a", "b", "1100*uniform()"]),
    ],
)
@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
def test_they_do_not_depend_on_how_the_yields_are_written(model, extra, fixed, names, textbook):
    own = cost(model, extended=True)
    weights = kf.fit(own + extra if extra else own, fixed=fixed).sweights(part=0)
    assert list(weights) == names
    assert np.array(list(weights.values())) == pytest.approx(textbook, abs=1e-4)
    assert sum(weights.values()) == pytest.approx(1, abs=1e-9)


def test_one_yield_for_two_shapes():
    result = kf.fit(cost(f"a*{A} + a/3*{B} + c*{FLAT}"))
    weights = result.sweights()
    assert weights["a"] + weights["c"] == pytest.approx(1, abs=1e-9)
    assert weights["a"].sum() == pytest.approx(4 / 3 * result.values["a"])


def test_a_yield_of_zero():
    events = EVENTS[abs(EVENTS) > 0.01]
    result = kf.fit(kf.Unbinned(f"a*{A} + b*{B} + none*normal(0, 0.005) + c*{FLAT}", events, range=(-1, 1)))
    weights = result.sweights()
    assert result.values["none"] == 0 and sum(weights.values()) == pytest.approx(1, abs=1e-9)
    assert {name: row.sum() for name, row in weights.items()} == pytest.approx(dict(result.values))


def test_components_of_one_shape_are_refused():
    with pytest.raises(kf.InputError, match="cannot tell the components apart"):
        kf.fit(cost(f"a*{A} + b*{B} + c*{FLAT} + d*{FLAT}"), fixed={"d": 100}).sweights()


@pytest.mark.parametrize(
    ("model", "names"),
    [(f"n*(f*{A} + (1-f)*{FLAT})", ["n*f", "n*(1 - f)"]), (f"n*{A} + n*(1-p)/p*{FLAT}", ["n", "n*(1 - p)/p"])],
)
@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
def test_a_total_with_a_fraction_or_a_purity(model, names):
    weights, plain = kf.fit(cost(model)).sweights(), kf.fit(cost(f"a*{A} + c*{FLAT}")).sweights()
    assert np.array([weights[name] for name in names]) == pytest.approx(np.array([plain["a"], plain["c"]]), abs=1e-6)
