"""A histogram object means what its storage and its axes say."""

import hist
import numpy as np
import pytest
import uproot
from hist import axis
from scipy import stats

import keenfit as kf

RNG = np.random.default_rng(3)
EVENTS, DECAYS = RNG.normal(0.3, 1, 3000), RNG.exponential(1.5, 3000)
SIGNS = RNG.choice([1, 1, 1, 1, -1], 3000)
EDGES = np.linspace(-2, 2, 9)
PEAK = "n*normal(mu, s)"


def filled(events=EVENTS, weight=None, storage="double", edges=EDGES, **named):
    return hist.Hist(axis.Variable(edges, **named), storage=getattr(hist.storage, storage.title())()).fill(
        events, weight=weight
    )


def holding(values, *axes):
    return hist.Hist(*axes, data=np.asarray(values, dtype=float))


def assert_same(cost, want):
    result, want = kf.fit(cost), kf.fit(want)
    assert result.values == pytest.approx(want.values, rel=1e-6)
    assert result.errors == pytest.approx(want.errors, rel=1e-6)


@pytest.fixture
def through_root(tmp_path):
    def convert(histogram):
        with uproot.recreate(tmp_path / "h.root") as file:
            file["h"] = histogram
        with uproot.open(tmp_path / "h.root") as file:
            return file["h"]

    return convert


FLAT = filled(RNG.uniform(-2, 2, 4000))
LOST = {"signs": filled(weight=SIGNS), "scaled": filled() * 2, "subtracted": filled() - filled(EVENTS[:500])}


@pytest.mark.parametrize("lost", LOST.values(), ids=LOST)
def test_lost_variances_are_refused_where_they_matter(lost):
    for make in (
        lambda: kf.Binned(PEAK, lost),
        lambda: kf.Templates(lost, {"s": filled(), "b": FLAT}, method="fixed"),
        lambda: kf.Templates(filled(), {"s": lost, "b": FLAT}),
    ):
        with pytest.raises(kf.InputError, match=r"variances.*Weight storage"):
            make()


def test_lost_variances_can_be_given_or_done_without():
    lost, squares, data = LOST["signs"], filled().values(), filled(np.append(EVENTS, RNG.uniform(-2, 2, 900)))
    assert_same(kf.Binned(PEAK, lost, variances=squares), kf.Binned(PEAK, filled(weight=SIGNS, storage="weight")))
    for options in ({"method": "fixed"}, {"variances": {"s": squares}}):
        want = kf.Templates(data.values(), {"s": lost.values(), "b": FLAT.values()}, **options)
        assert_same(kf.Templates(data, {"s": lost, "b": FLAT}, **options), want)
    with pytest.raises(kf.InputError, match="cannot be resampled"):
        kf.fit(kf.Templates(data, {"s": lost, "b": FLAT}, method="fixed")).bootstrap(9, resample="templates", rng=1)
    sides = FLAT * 0.9, FLAT * 1.1
    assert_same(
        *(
            kf.Templates(data, {"s": filled(), "b": FLAT}, systematics={"rate": {"b": pair}})
            for pair in (sides, [side.values() for side in sides])
        )
    )


def test_contents_do_not_pass_for_variances(through_root):
    weights = RNG.uniform(0.1, 0.5, 3000)
    sums, squares = (np.histogram(EVENTS, EDGES, weights=w)[0] for w in (weights, weights**2))
    for bare in (through_root(filled(weight=weights)), holding(sums, axis.Variable(EDGES))):
        with pytest.raises(kf.InputError, match=r"variances.*Weight storage"):
            kf.Binned(PEAK, bare)
    with_sumw2 = through_root(filled(weight=weights, storage="weight"))
    assert_same(kf.Binned(PEAK, with_sumw2), kf.Binned(PEAK, sums, EDGES, variances=squares))
    assert_same(kf.Binned(PEAK, through_root(filled())), kf.Binned(PEAK, np.histogram(EVENTS, EDGES)))


@pytest.mark.parametrize("bins", [axis.IntCategory([2, 4, 6]), axis.StrCategory(["a", "b", "c"]), axis.Boolean()])
def test_categories_are_not_numeric_bins(bins):
    for make in (lambda h: kf.Binned(PEAK, h), kf.histogram):
        with pytest.raises(kf.InputError, match="category"):
            make(holding([5, 9, 4][: len(bins)], bins))


def test_labelled_bins_in_root_are_categories(through_root):
    labelled = through_root(holding([5, 9, 4], axis.StrCategory(["a", "b", "c"])))
    for _ in ("all bins labelled", "some"):
        with pytest.raises(kf.InputError, match="category"):
            kf.Binned(PEAK, labelled)
        labels = labelled.axes[0].member("fLabels")
        labelled.axes[0]._members["fLabels"] = list(labels)[:2]


def test_whole_numbers_are_the_middles_of_their_bins():
    drawn = np.rint(RNG.normal(7, 1.5, 2000)).astype(int)
    pair = np.histogram(drawn, np.arange(3.5, 11))
    for bins in (axis.Integer(4, 11), axis.IntCategory([7, 4, 10, 5, 6, 9, 8])):
        counted = hist.Hist(bins).fill(drawn)
        assert_same(kf.Binned(PEAK, counted), kf.Binned(PEAK, pair))
        assert kf.histogram(counted).node is kf.histogram(pair).node
    even = holding([33, 52, 30], axis.IntCategory([2, 4, 6]))
    assert_same(
        kf.Binned("n*normal(mu, 2)", even, [1, 3, 5, 7]), kf.Binned("n*normal(mu, 2)", [33, 52, 30], [1, 3, 5, 7])
    )
    with pytest.raises(kf.InputError, match="other bin edges"):
        kf.Binned(PEAK, even, [0, 1, 2, 3])


def test_transformed_and_circular_axes():
    logarithmic = hist.Hist(axis.Regular(8, 0.1, 10, transform=axis.transform.log)).fill(DECAYS)
    model = "n*exponential(tau)"
    assert_same(kf.Binned(model, logarithmic), kf.Binned(model, np.histogram(DECAYS, np.geomspace(0.1, 10, 9))))
    angles, model = stats.vonmises.rvs(0.4, size=2000, random_state=1), "n*(1 + a*cos(x))"
    circle = hist.Hist(axis.Regular(8, 0, 2 * np.pi, circular=True)).fill(angles)
    assert_same(kf.Binned(model, circle), kf.Binned(model, np.histogram(angles % (2 * np.pi), 8, (0, 2 * np.pi))))


DATA, SIGNAL, BACKGROUND = [120, 310, 95, 60], [50, 900, 200, 10], [400, 300, 200, 250]
DOWN, UP = [80, 870, 190, 20], [30, 920, 215, 5]


def in_order(values, order, names=("ee", "mm", "em", "tt")):
    kind = axis.StrCategory if isinstance(names[0], str) else axis.IntCategory
    return holding(np.take(values, order), kind([names[k] for k in order]))


@pytest.mark.parametrize("names", [("ee", "mm", "em", "tt"), (11, 13, 211, 22), (0, 1, 2, 3)])
def test_templates_match_categories_by_label(names, through_root):
    want = kf.Templates(DATA, {"s": SIGNAL, "b": BACKGROUND}, systematics={"id": {"s": (DOWN, UP)}})
    templates = {
        "s": in_order(SIGNAL, [2, 0, 3, 1], names),
        "b": through_root(in_order(BACKGROUND, [3, 2, 1, 0], names)),
    }
    sides = in_order(DOWN, [1, 0, 2, 3], names), in_order(UP, [0, 1, 2, 3], names)
    assert_same(kf.Templates(in_order(DATA, [1, 2, 3, 0], names), templates, systematics={"id": {"s": sides}}), want)


def test_categories_that_cannot_be_matched_are_refused():
    data = in_order(DATA, range(4))
    with pytest.raises(kf.InputError, match="category 'et'"):
        kf.Templates(data, {"s": in_order(SIGNAL, range(4), ("ee", "mm", "em", "et"))})
    with pytest.raises(kf.InputError, match="b does not say which order"):
        kf.Templates(data, {"s": in_order(SIGNAL, [1, 0, 2, 3]), "b": BACKGROUND})
    with pytest.raises(kf.InputError, match="other bin edges"):
        kf.Templates(data, {"s": holding(SIGNAL, axis.Regular(4, 0, 4))})
    assert_same(*(kf.Templates(d, {"s": SIGNAL, "b": BACKGROUND}) for d in (data, DATA)))


@pytest.mark.parametrize("convert", [lambda h: h, lambda h: h.to_numpy()], ids=["UHI", "pair"])
def test_other_edges_are_refused(convert):
    usual, moved = convert(filled()), convert(filled(edges=EDGES + 0.1))
    for make in (
        lambda: kf.Binned(PEAK, usual, EDGES + 0.1),
        lambda: kf.Templates(usual, {"s": usual}, edges=EDGES + 0.1),
        lambda: kf.Templates(usual, {"s": usual}, systematics={"shift": {"s": (usual, moved)}}),
        lambda: kf.Templates(filled().values(), {"s": filled().values()}, systematics={"k": {"s": (usual, moved)}}),
        lambda: kf.histogram(filled(), EDGES + 0.1),
    ):
        with pytest.raises(kf.InputError, match="other bin edges"):
            make()
    assert_same(kf.Binned(PEAK, usual, EDGES), kf.Binned(PEAK, usual))


SQUARE = np.linspace(0, 3, 6)
TABLE = np.histogram2d(EVENTS + 1, DECAYS, [SQUARE, SQUARE])[0]


def plane(first, second):
    return f"n*normal(mu, s, of={first})*exponential(tau, of={second})"


def table(values, first, second):
    return holding(values, axis.Variable(SQUARE, **first), axis.Variable(SQUARE, **second))


def test_axes_go_to_the_variables_of_their_names(through_root):
    want = kf.Binned(plane("x", "y"), TABLE, [SQUARE, SQUARE])
    swapped, named = table(TABLE.T, {"name": "y"}, {"name": "x"}), table(TABLE.T, {"name": "t"}, {"name": "m"})
    for histogram in (
        through_root(swapped),
        table(TABLE.T, {"name": "y"}, {}),
        table(TABLE.T, {"label": "y [ps]"}, {"label": "x / GeV"}),
        table(TABLE, {"label": "mass"}, {"label": "decay time"}),
    ):
        assert_same(kf.Binned(plane("x", "y"), histogram), want)
    assert_same(kf.Binned(plane("m", "t"), through_root(named)), want)
    assert_same(kf.Binned(plane("m", "t"), named, {"m": SQUARE, "t": SQUARE}), want)
    assert_same(kf.Binned(plane("x", "y"), swapped, [SQUARE, SQUARE]), want)
    with pytest.raises(kf.InputError, match="is called y"):
        kf.Binned(plane("x", "y"), table(TABLE, {"label": "y"}, {"label": "pT"}))
    with pytest.raises(kf.InputError, match="'m' of counts is in another place"):
        kf.Binned(plane("m", "u"), named, {"m": SQUARE, "u": SQUARE})


def test_templates_match_axes_by_name():
    slope, m, t = np.rint(np.outer(np.arange(5, 30, 5), np.full(5, 9))), {"name": "m"}, {"name": "t"}
    data = RNG.poisson(TABLE / 2 + slope / 2)
    want = kf.Templates(data.ravel(), {"s": TABLE.ravel(), "b": slope.ravel()})
    assert_same(kf.Templates(table(data, m, t), {"s": table(TABLE.T, t, m), "b": table(slope, m, t)}), want)
    keyed = kf.Templates(data, {"s": table(TABLE.T, t, m), "b": slope}, edges={"m": SQUARE, "t": SQUARE})
    assert_same(keyed, want)
    with pytest.raises(kf.InputError, match="axes in another order"):
        kf.Templates(table(data, m, t), {"s": table(TABLE.T, t, m), "b": slope})


def test_the_name_of_a_single_axis():
    decays, pair = filled(DECAYS, edges=SQUARE, name="t"), np.histogram(DECAYS, SQUARE)
    assert_same(kf.Binned("a*exp(-t/tau)", decays), kf.Binned("a*exp(-x/tau)", pair))
    for model in ("a*exp(-x/t)", "a*exponential(t)", lambda x, a, t: a * np.exp(-x / t)):
        assert_same(kf.Binned(model, decays), kf.Binned(model, pair))
    for model in ("a*exponential(2)*(1 + b*t)", lambda a, b, t: a * np.exp(-b * t)):
        with pytest.raises(kf.InputError, match="axis is called t"):
            kf.Binned(model, decays)
        assert kf.Binned(model, decays, {"t": SQUARE}).names == ("a", "b")


def test_a_list_of_histograms_is_a_batch_with_their_edges_and_variances():
    rows = [filled(), filled(weight=SIGNS, storage="weight")]
    want = kf.fit_many(kf.Binned(PEAK, [row.values() for row in rows], EDGES, variances=[filled().values()] * 2))
    for cost in (
        kf.Binned(PEAK, rows),
        kf.Binned(PEAK, [filled(), LOST["signs"]], EDGES, variances=[filled().values()] * 2),
    ):
        assert kf.fit_many(cost).errors["n"] == pytest.approx(want.errors["n"])
    with pytest.raises(kf.InputError, match="lost its variances"):
        kf.Binned(PEAK, [filled(), LOST["signs"]], EDGES)
    with pytest.raises(kf.InputError, match="other bin edges"):
        kf.Binned(PEAK, [filled(), filled(edges=EDGES + 0.1)])
