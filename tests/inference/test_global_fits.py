"""Global fits, against the plain sum of their data sets with all its parameters in one matrix."""

import pickle
from pathlib import Path

import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import keenfit as kf
from keenfit.analyses import fitting
from keenfit.results.result import record_of

X, EDGES, SETS = np.linspace(0, 5, 40), np.linspace(0, 2, 21), 5
DECAY, PEAK = "a@*exp(-x/tau) + c@", "a@*exp(-0.5*((x - m@)/w)^2) + c"
MIXTURE = "n@*normal(mu, s@) + b@*uniform()"


def decays(rng, sets=SETS):
    return rng.normal(rng.uniform(2, 4, (sets, 1)) * np.exp(-X / 1.3) + rng.uniform(0, 1, (sets, 1)), 0.1)


def peaks(rng):
    return rng.normal(
        rng.uniform(2, 4, (SETS, 1)) * np.exp(-0.5 * ((X - rng.uniform(1, 4, (SETS, 1))) / 0.3) ** 2) + 1, 0.1
    )


def events(rng):
    sizes = rng.integers(300, 600, SETS)
    return [np.append(rng.normal(1, rng.uniform(0.08, 0.15), size), rng.uniform(0, 2, 300)) for size in sizes]


def counts(rng):
    return np.array([np.histogram(row, EDGES)[0] for row in events(rng)])


def stacks(rng):
    return rng.poisson(rng.uniform(0.8, 1.2, (SETS, 1)) * [50, 40, 30] + [5, 20, 8])


def weights_of(rows):
    return [weights_of(row) for row in rows] if isinstance(rows, list) else 0.3 + rows**2


def called(x, a, tau, c):
    return np.fromiter(a * np.exp(-x / tau) + c, float)


def with_systematics(tag, seen):
    scale, systematics = (
        {"s": "mu", "b": f"k{tag}"},
        {"common": {"s": 0.1}, f"own{tag}": {"b": ([48, 40, 33], [52, 40, 27])}},
    )
    return kf.Templates(
        seen, {"s": [5, 20, 8], "b": [50, 40, 30]}, scale=scale, method="fixed", systematics=systematics
    )


def squares(formula, *errors, **options):
    return lambda tag, y: kf.LeastSquares(formula.replace("@", tag), X, y, *errors, **options)


# For each: its data, its cost with a tag on the sets' own names, what is shared, and how well the errors must agree.
KINDS = {
    "linear": (decays, squares(DECAY, 0.1), "tau", 1e-5),
    "peaks": (peaks, squares(PEAK, 0.1), "w c", 1e-5),
    "masked": (
        lambda rng: np.ma.array(y := decays(rng), mask=rng.random(y.shape) < 0.2),
        squares(DECAY, 0.1),
        "tau",
        1e-5,
    ),
    "all shared": (
        lambda rng: decays(rng)[:1] + rng.normal(0, 0.01, (SETS, 40)),
        squares("a*exp(-x/tau) + c", 0.1),
        "a tau c",
        1e-5,
    ),
    "xerr": (decays, squares(DECAY, 0.1, xerr=0.02), "tau", 1e-4),
    "correlated": (decays, squares(DECAY, covariance=0.01 * np.eye(40) + 0.002), "tau", 1e-5),
    "called": (decays, lambda tag, y: kf.LeastSquares(kf.model(called, f"a{tag} tau c{tag}"), X, y, 0.1), "tau", 1e-4),
    "constrained": (
        decays,
        lambda tag, y: squares(DECAY, 0.1)(tag, y) + kf.Constraint(f"c{tag}", 0.5, 0.3),
        "tau",
        1e-5,
    ),
    "events": (events, lambda tag, x: kf.Unbinned(MIXTURE.replace("@", tag), x, range=(0, 2)), "mu", 1e-3),
    "a shared reciprocal": (
        lambda rng: [rng.exponential(1, 200 + 9 * k) for k in range(SETS)],
        lambda tag, x: kf.Unbinned(f"n{tag}*exponential(tau)", x, range=(0, 4)),
        "tau",
        1e-3,
    ),
    "own reciprocals": (
        events,
        lambda tag, x: kf.Unbinned(f"n{tag}*normal(mu, s) + b{tag}*exponential(t{tag})", x, range=(0, 2)),
        "mu s",
        0.01,
    ),
    "integrated": (
        events,
        lambda tag, x: kf.Unbinned(f"n{tag}/cosh((x - mu)/s)^2 + b{tag}", x, range=(0, 2)),
        "mu s",
        1e-3,
    ),
    "weighted": (
        events,
        lambda tag, x: kf.Unbinned(MIXTURE.replace("@", tag), x, range=(0, 2), weights=weights_of(x)),
        "mu",
        1e-3,
    ),
    "bins": (counts, lambda tag, n: kf.Binned(MIXTURE.replace("@", tag), n, EDGES), "mu", 1e-3),
    "templates": (stacks, with_systematics, "mu common", 1e-3),
}


def both_ways(kind, seed):
    make, build, shared, _ = KINDS[kind]
    data = make(np.random.default_rng(seed))
    pooled = kf.fit(build("", data), shared=shared.split())
    names = [name.replace("[", "_").rstrip("]") for name in pooled.names]
    start = dict(zip(names, pooled.values.values(), strict=True))
    return pooled, kf.fit(sum(build(f"_{k}", data[k]) for k in range(SETS)), start=start), names


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
@pytest.mark.parametrize(
    "kind", [pytest.param(k, marks=[pytest.mark.long] * (k in ("called", "weighted"))) for k in KINDS]
)
@settings(max_examples=2, phases=[Phase.generate])
@given(seed=st.integers(0, 10_000))
def test_it_is_the_sum_of_its_sets(kind, seed):
    (pooled, summed, names), tolerance = both_ways(kind, seed), KINDS[kind][3]
    order, errors = [summed.names.index(name) for name in names], np.array([summed.errors[name] for name in names])
    assert (abs(np.array([summed.values[name] for name in names]) - list(pooled.values.values())) < 2e-3 * errors).all()
    assert list(pooled.errors.values()) == pytest.approx(errors, rel=tolerance)
    np.testing.assert_allclose(pooled.correlation, summed.correlation[np.ix_(order, order)], atol=tolerance)
    assert pooled.derive(" + ".join(pooled.names)) == pytest.approx(summed.derive(" + ".join(names)), rel=tolerance)
    assert pooled.fmin == pytest.approx(summed.fmin, abs=1e-5) and pooled.ndof == summed.ndof
    assert pooled.pvalue == (summed.pvalue and pytest.approx(summed.pvalue, abs=0.02))
    assert "Global fit of 5 data sets" in str(pooled) and len(pooled.plot()) == SETS


@pytest.mark.parametrize(
    ("kind", "shared", "own"), [("peaks", "w", "m"), ("events", "mu", "n"), ("templates", "mu", "k")]
)
def test_inference_is_that_of_the_sum(kind, shared, own):
    pooled, summed, _ = both_ways(kind, 1)
    assert pooled.interval(shared) == pytest.approx(summed.interval(shared), rel=1e-4)
    assert pooled.interval(f"{own}[3]") == pytest.approx(summed.interval(f"{own}_3"), rel=1e-4)
    assert pooled.derive(f"{own}[1]/{own}[2] + {shared}") == pytest.approx(
        summed.derive(f"{own}_1/{own}_2 + {shared}"), rel=1e-3
    )
    mine, theirs = pooled.contour(shared, f"{own}[0]", points=6), summed.contour(shared, f"{own}_0", points=6)
    np.testing.assert_allclose(mine, theirs, 1e-3)
    if kind == "templates":
        assert pooled.upper_limit("mu", toys=0)[1] == pytest.approx(summed.upper_limit("mu", toys=0)[1], rel=1e-3)
        assert pooled.significance("mu") == pytest.approx(summed.significance("mu"), rel=1e-4)
        assert pooled.expected(part=2) == pytest.approx(summed.expected(part=2), rel=1e-5)
    else:
        assert pooled.band(X[:9], part=2) == pytest.approx(summed.band(X[:9], part=2), rel=1e-3)


@pytest.mark.parametrize(("kind", "name"), [("linear", "tau"), ("events", "mu")])
def test_toys_cover(kind, name):
    make, build, shared, _ = KINDS[kind]
    result = kf.fit(build("", make(np.random.default_rng(0))), shared=shared)
    toys = result.toys(500, rng=1)
    assert toys.valid.all() and toys.coverage[name] == pytest.approx(0.683, abs=0.06)
    assert toys[7].values[name] == pytest.approx(toys.values[name][7])
    assert result.bootstrap(300, rng=1).spread[0, 0] ** 0.5 == pytest.approx(result.errors[name], rel=0.2)


@pytest.mark.parametrize("loss", ["linear", "huber"])
def test_without_yerr_the_scatter_is_common_or_robust(loss):
    y = decays(np.random.default_rng(0), 40)
    known, result = (
        kf.fit(kf.LeastSquares(DECAY.replace("@", ""), X, y, yerr, loss=own), shared=["tau"])
        for yerr, own in ((0.1, "linear"), (None, loss))
    )
    ratios = np.array(list(result.errors.values())) / list(known.errors.values())
    assert np.median(ratios) == pytest.approx(known.reduced_chi2**0.5, rel=1e-6 if loss == "linear" else 0.12)


@pytest.mark.long
def test_a_robust_loss_covers_with_outliers():
    rng, pulls = np.random.default_rng(0), []
    for _ in range(150):
        y = 3 * np.exp(-X / 1.3) + 0.1 * rng.standard_t(3, (8, 40))
        result = kf.fit(
            squares(DECAY, 0.1, loss="huber")("", y), shared=["tau"], start={"tau": 1.3, "a": 3, "c": 0}, search=False
        )
        pulls.append([(result.values["tau"] - 1.3) / result.errors["tau"], *result.values["c"] / result.errors["c"]])
    assert [np.std(np.array(pulls)[:, 0]), np.std(np.array(pulls)[:, 1:])] == pytest.approx([1, 1], abs=0.13)


@pytest.mark.long
def test_a_line_that_no_single_set_shows_needs_no_start():
    x, rng = np.linspace(0, 100, 200), np.random.default_rng(0)
    y = rng.normal(0.8 * np.exp(-0.5 * ((x - 71) / 0.8) ** 2) + rng.uniform(0, 3, (300, 1)), 1)
    cost = kf.LeastSquares("a*exp(-0.5*((x - m)/w)^2) + c", x, y, 1)
    for start in (None, {"m": 30, "w": 1, "a": 1}):
        assert kf.fit(cost, shared=["a", "m", "w"], start=start).values["m"] == pytest.approx(71, abs=0.2)


def test_two_lifetimes_need_no_start_and_a_bad_one_is_replaced():
    rng = np.random.default_rng(0)
    y = rng.normal(rng.uniform(1, 3, (200, 1)) * np.exp(-X / 0.4) + rng.uniform(1, 3, (200, 1)) * np.exp(-X / 3), 0.1)
    cost = kf.LeastSquares("a*exp(-x/fast) + b*exp(-x/slow)", X, y, 0.1)
    for start in (None, {"fast": 1e-4, "slow": 1e-4}):
        result = kf.fit(cost, shared=["fast", "slow"], start=start)
        assert sorted([result.values["fast"], result.values["slow"]]) == pytest.approx([0.4, 3], rel=0.03)


def test_arrays_and_single_entries_steer_it():
    y, levels = decays(np.random.default_rng(0)), np.linspace(0.2, 0.8, SETS)
    cost, parts = squares(DECAY, 0.1)("", y), sum(squares(DECAY, 0.1)(f"_{k}", y[k]) for k in range(SETS))
    options = {"fixed": {"c": levels, "a[1]": 3}, "limits": {"a": (0, [9, 9, 2, 9, 9])}, "check": False}
    with pytest.warns(kf.FitWarning):
        pooled = kf.fit(cost, shared=["tau"], **options)
        summed = kf.fit(parts, fixed={f"c_{k}": c for k, c in enumerate(levels)} | {"a_1": 3}, limits={"a_2": (0, 2)})
    assert pooled.values["a"] == pytest.approx([summed.values[f"a_{k}"] for k in range(SETS)], rel=1e-6)
    assert pooled.values["c"].tolist() == levels.tolist() and pooled.errors["a[1]"] == 0 and pooled.ndof == summed.ndof
    assert "at-limit" in {finding.code for finding in pooled.findings}
    first = kf.fit(cost, shared=["tau"])
    assert kf.fit(cost, shared=["tau"], start=first.values).fmin == pytest.approx(first.fmin)


def test_each_row_of_fit_many_may_have_its_own_start_limits_and_fixed_values():
    rng = np.random.default_rng(0)
    places, widths = rng.uniform(1, 4, 30), rng.uniform(0.2, 0.3, 30)
    y = rng.normal(3 * np.exp(-0.5 * ((X - places[:, None]) / widths[:, None]) ** 2) + 1, 0.1)
    build, rough = squares(PEAK, 0.1), np.where(np.arange(30) == 4, np.nan, places + 0.1)
    fits = kf.fit_many(
        build("", y), start={"m": rough, "a": 2, "c": 1}, fixed={"w": widths}, limits={"a": (0, 2.9 + widths / 2)}
    )
    for k in range(30):
        alone = kf.fit(build("", y[k]), fixed={"w": widths[k]}, limits={"a": (0, 2.9 + widths[k] / 2)})
        assert [fits.values[name][k] for name in fits.names] == pytest.approx(list(alone.values.values()), rel=1e-6)
        assert dict(fits[k].errors) == pytest.approx(dict(alone.errors), rel=1e-4)


def test_a_sum_of_many_costs_takes_the_same_way(monkeypatch):
    y = decays(np.random.default_rng(0), 210)
    cost = sum(squares(DECAY, 0.1)(str(k), row).named(f"run {k}") for k, row in enumerate(y))
    cost += kf.Constraint("c3", y[3, -1], 0.1) + kf.Constraint("tau", 1.3, 0.01)
    pooled = kf.fit(cost, limits={"a5": (0, None)})
    monkeypatch.setattr(fitting, "_MANY_PARAMETERS", np.inf)
    dense = kf.fit(cost, start=pooled.values)
    assert record_of(pooled).estimate.own is not None and pooled.names == dense.names and pooled.ndof == dense.ndof
    np.testing.assert_allclose(pooled.covariance, dense.covariance, 1e-4, 1e-12)
    assert pooled.predict(1.0, part="run 77") == pytest.approx(dense.predict(1.0, part=77))
    assert pooled.interval("a9") == pytest.approx(dense.interval("a9"), rel=1e-5) and len(str(pooled).splitlines()) < 40


def test_a_sum_that_is_searched_as_sets_ends_where_its_whole_search_does(monkeypatch):
    rng = np.random.default_rng(0)
    places = rng.uniform(X[5], X[-5], 24)
    y = rng.normal(3 * np.exp(-0.5 * ((X - places[:, None]) / 0.4) ** 2) + 1, 0.1)
    cost = sum(kf.LeastSquares(f"a{k}*exp(-0.5*((x - m{k})/w)**2) + c{k}", X, row, 0.1) for k, row in enumerate(y))
    with monkeypatch.context() as patch:
        patch.setattr(fitting, "solve_rows", None)  # the search of the whole is not needed
        as_sets = kf.fit(cost)
    monkeypatch.setattr(fitting, "_MANY_TERMS", np.inf)
    whole = kf.fit(cost)
    assert dict(as_sets.values) == pytest.approx(dict(whole.values), rel=1e-5)
    np.testing.assert_allclose(as_sets.covariance, whole.covariance, 1e-3, 1e-9)
    assert [as_sets.values[f"m{k}"] for k in range(24)] == pytest.approx(places, abs=0.1)


def test_one_bad_set_among_many_is_named():
    y = decays(np.random.default_rng(0), 3000)
    y[1234] += 0.25 * np.sin(3 * X)
    with pytest.warns(kf.FitWarning, match="data set 1234"):
        result = kf.fit(squares(DECAY, 0.1)("", y), shared=["tau"])
    assert "Data set 1234" in [ax.get_title() for ax in result.plot()] and len(str(result).splitlines()) < 30


def test_sparse_counts_in_many_sets_are_not_called_poor():
    rng = np.random.default_rng(0)
    seen = rng.poisson(8 * np.diff(-np.exp(-EDGES / 0.5)) + 0.3, (2000, 20))
    result = kf.fit(kf.Binned("n*exponential(tau) + b*uniform()", seen, EDGES), shared=["tau", "b"])
    assert 0.002 < result.pvalue < 0.998


@pytest.mark.parametrize("kind", ["squares", "events"])
def test_a_shared_parameter_that_each_set_makes_up_for_is_degenerate(kind):
    rng = np.random.default_rng(0)
    cost = (
        kf.LeastSquares("a*k*exp(-x/tau) + c", X, decays(rng), 0.1)
        if kind == "squares"
        else kf.Unbinned("a*k*normal(tau, s) + c*uniform()", events(rng), range=(0, 2))
    )
    with pytest.raises(kf.FitError, match="does not change with k"):
        kf.fit(cost, shared=["k", "tau"], start={"k": 1, "tau": 1})


def test_a_set_that_does_not_determine_its_own_is_named():
    y = np.ma.array(decays(np.random.default_rng(0)), mask=False)
    y[3, 1:] = np.ma.masked
    with pytest.raises(kf.FitError, match="In data set 3") as caught:
        kf.fit(squares(DECAY, 0.1)("", y), shared=["tau"])
    assert caught.value.result.errors["a[3]"] == np.inf and np.isfinite(caught.value.result.errors["a[2]"])


def test_saved_and_pickled(tmp_path):
    result = kf.fit(squares(DECAY, 0.1)("", decays(np.random.default_rng(0), 20)), shared=["tau"]).with_intervals()
    result.save(tmp_path / "fit.json")
    for loaded in (kf.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(result))):
        assert str(loaded) == str(result) and np.array_equal(loaded.covariance, result.covariance)
        assert loaded.band(X, part=17) == pytest.approx(result.band(X, part=17)) and len(loaded.pulls) == 800


def test_version_2_opens_whole():
    loaded = kf.load(Path(__file__).parents[1] / "files" / "result_version_2.json")
    result = kf.fit(squares(DECAY, 0.1)("", decays(np.random.default_rng(0), 3)), shared=["tau"])
    np.testing.assert_allclose(loaded.covariance, result.covariance, 1e-6)
    assert loaded.predict(X, part=2) == pytest.approx(result.predict(X, part=2)) and loaded.ndof == 113


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"shared": ["taus"]}, "Did you mean 'tau'"),
        ({"shared": []}, "use fit_many"),
        ({"start": {"tau": [1, 2, 3, 4, 5]}}, "must be one number"),
        ({"start": {"a": [1, 2]}}, "each of the 5 rows"),
        ({"fixed": {"a": [1, 2, np.nan, 4, 5]}}, "index 2"),
        ({"start": {"a": [1, 2, 3, 4, 5]}, "limits": {"a": (0, 4.5)}}, "In row 4"),
        ({"cost": kf.LeastSquares("a*exp(-x/tau)", X, X, 1)}, "leading axis"),
        ({"cost": kf.LeastSquares("a*exp(-x/tau)", X, [X, X * np.nan], 1)}, "set 1 cannot"),
        ({"cost": kf.LeastSquares("a*exp(-x/tau)", X, [X, X], 1) + kf.LeastSquares("a*x", X, X, 1)}, "not on a"),
    ],
)
def test_bad_requests(options, message):
    with pytest.raises(kf.InputError, match=message):
        kf.fit(**{"cost": squares(DECAY, 0.1)("", decays(np.random.default_rng(0))), "shared": ["tau"]} | options)


def test_small_sets_with_a_robust_loss_are_not_accused_and_need_their_errors():
    x = np.linspace(0, 4, 12)
    y = np.random.default_rng(0).normal(3 * np.exp(-x / 1.3), 0.1, (8, 12))
    assert not kf.fit(kf.LeastSquares("a*exp(-x/tau) + c", x, y, 0.1, loss="huber"), shared=["tau"]).findings
    with pytest.raises(kf.InputError, match="robust loss needs yerr"):
        kf.fit(kf.LeastSquares("a*exp(-x/tau) + c", x, y, loss="huber"), shared=["tau"])


def test_a_set_with_one_event_has_the_error_that_it_has_alone():
    model = "ns*normal(m, 2) + nb*uniform()"
    events = [kf.sample(model, 200, {"ns": 1, "nb": 1, "m": 125}, range=(100, 150), rng=1), np.array([110.0])]
    assert kf.fit(kf.Unbinned(model, events, range=(100, 150)), shared=["m"]).errors["nb[1]"] == pytest.approx(1, 1e-3)


def test_the_intervals_of_a_robust_global_fit_are_those_of_the_sum():
    x = np.linspace(0, 10, 40)
    y = np.random.default_rng(3).normal(1 + 2 * x, 0.3, (3, 40))
    parts = [kf.LeastSquares(f"a{k} + b*x", x, y[k], 0.3, loss="huber") for k in range(3)]
    joint = kf.fit(kf.LeastSquares("a + b*x", x, y, 0.3, loss="huber"), shared=["b"])
    summed = kf.fit(parts[0] + parts[1] + parts[2])
    for ours, theirs in (("b", "b"), ("a[1]", "a1")):
        assert np.ptp(joint.interval(ours)) == pytest.approx(np.ptp(summed.interval(theirs)), rel=0.04)


@pytest.mark.long
def test_a_minimum_that_fits_badly_does_not_stand_in_for_a_far_lower_one_that_is_degenerate():
    # At the true width, the centres of the smaller samples are free to move a little.
    rng = np.random.default_rng(5)
    samples = [rng.uniform(centre - 1.5, centre + 1.5, count) for centre, count in [(3, 40), (5, 7), (6, 150)]]
    cost = kf.Unbinned("where(abs(x - c) < w, 1, 0)", samples, range=(0, 10))
    result = kf.fit(cost, shared=["w"], check=False)
    assert result.findings[0].code == "degenerate"
    assert result.values["w"] == pytest.approx(max(map(np.ptp, samples)) / 2, abs=0.01)
