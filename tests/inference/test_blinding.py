"""Nothing that leaves a blind fit shows the true value."""

import pickle
import re
import warnings

import numpy as np
import pytest

import keenfit as kf

MODEL, TRUTH = "ns*normal(mass, s) + nb*uniform()", {"ns": 3000, "mass": 80.3771, "s": 0.05, "nb": 1000}
EVENTS = kf.sample(MODEL, 4000, TRUTH, range=(79, 82), rng=1)
COST, BLIND = kf.Unbinned(MODEL, EVENTS, range=(79, 82)) + kf.Constraint("s", 0.05, 0.01), {"mass": "open sesame"}
SEEN, HIDDEN = kf.fit(COST), kf.fit(COST, blind=BLIND)
SHIFT = HIDDEN.values["mass"] - SEEN.values["mass"]


def assert_hides(text):
    numbers = np.array([float(one) for one in re.findall(r"\d+\.\d+", text)])
    assert "sesame" not in text and not (abs(numbers - SEEN.values["mass"]) < 0.004).any()
    assert not (abs(numbers - abs(SHIFT)) < 1e-6).any()


def test_every_number_is_shifted_alike():
    assert abs(SHIFT) > 0.05 and HIDDEN.errors == SEEN.errors and HIDDEN.values["ns"] == SEEN.values["ns"]
    for ask in (
        lambda result: result.interval("mass", 0.9),
        lambda result: result.profile("mass", 9).points,
        lambda result: result.profile("ns", 9).values["mass"],
        lambda result: result.contour("mass", "s", points=8).points[:, 0],
        lambda result: result.derive("mass + s")[0],
        lambda result: result.toys(20, rng=1).values["mass"],
        lambda result: result.toys(20, rng=1)[3].values["mass"],
        lambda result: result.bootstrap(20, rng=1).values["mass"],
        lambda result: result.interval("mass", toys=50, rng=1),
    ):
        assert ask(HIDDEN) == pytest.approx(np.add(ask(SEEN), SHIFT), abs=1e-9)
    assert HIDDEN.profile("mass", [HIDDEN.values["mass"]]).rise == pytest.approx([0], abs=1e-6)
    assert HIDDEN.toys(20, rng=1).pulls["mass"] == pytest.approx(SEEN.toys(20, rng=1).pulls["mass"])


def test_the_offset_is_the_same_in_other_fits():
    for size in (300, 1500):
        cost = kf.Unbinned(MODEL, EVENTS[:size], range=(79, 82))
        assert kf.fit(cost, blind=BLIND, start=HIDDEN.values).values["mass"] - kf.fit(cost).values[
            "mass"
        ] == pytest.approx(SHIFT)
    rows = kf.Unbinned(MODEL, EVENTS.reshape(4, -1), range=(79, 82))
    for fit in (kf.fit_many, lambda cost, **options: kf.fit(cost, shared=["s"], **options)):
        assert fit(rows, blind=BLIND).values["mass"] - fit(rows).values["mass"] == pytest.approx([SHIFT] * 4)
    wide = [kf.fit(COST, blind={"mass": (phrase, 10)}).values["mass"] - SEEN.values["mass"] for phrase in "abcdefgh"]
    assert 5 < max(map(abs, wide)) < 10


def test_no_text_or_file_holds_it(tmp_path):
    whole = HIDDEN.with_intervals()
    whole.save(tmp_path / "fit.json")
    whole.report(tmp_path / "fit.html")
    loaded, thawed, ax = kf.load(tmp_path / "fit.json"), pickle.loads(pickle.dumps(whole)), whole.plot()
    texts = [
        str(whole),
        whole.to_latex(),
        str(loaded),
        str(whole.profile("mass")),
        str(whole.toys(20, rng=1)),
        ax.artists[0].txt.get_text(),
    ]
    for text in (*texts, *(path.read_text() for path in tmp_path.iterdir())):
        assert_hides(text)
    assert all("blind" in text for text in (texts[0], texts[2], texts[4], texts[5]))
    assert loaded.values == thawed.values == HIDDEN.values and loaded.interval("mass") == HIDDEN.interval("mass")
    assert np.float64(SEEN.values["mass"]).tobytes() not in pickle.dumps(whole)
    with pytest.raises(kf.InputError, match="blind"):
        loaded.predict(80)


def test_no_message_holds_it():
    counts, edges = np.histogram(EVENTS, 20, (79, 82))
    with warnings.catch_warnings(record=True, action="always") as caught:
        results = [
            kf.fit(kf.Binned(MODEL, counts, edges), start=TRUTH, blind=BLIND),
            kf.fit(COST, start={**TRUTH, "mass": 81.5}, blind=BLIND),
            kf.fit(COST, limits={"mass": (80.38, 81)}, blind=BLIND),
        ]
        with pytest.raises(kf.FitError) as failure:
            kf.fit(kf.Unbinned("a*" + MODEL, EVENTS, range=(79, 82)), blind=BLIND)
        assert_hides(
            " ".join(map(str, [*results, failure.value, failure.value.result, *(one.message for one in caught)]))
        )
    assert "limit" not in str(results[2]) and "coarse-bins" in str(results[0]) and "restarted" in str(results[1])


def test_what_would_show_it_is_refused():
    result = kf.fit(COST, blind={"ns": "open sesame"})
    assert not result.fractions and HIDDEN.fractions == SEEN.fractions
    assert abs(result.values["ns"] - SEEN.values["ns"]) > SEEN.errors["ns"]
    for ask in (
        lambda: result.significance("ns"),
        lambda: result.upper_limit("ns"),
        result.sweights,
        lambda: result.integral((80, 81)),
    ):
        with pytest.raises(kf.InputError, match="blind"):
            ask()
    with pytest.raises(kf.InputError, match="give the offset away"):
        kf.fit(COST, fixed={"mass": 80}, blind=BLIND)
    assert HIDDEN.toys(50, values={"mass": 80}, rng=1).values["mass"].mean() == pytest.approx(80, abs=0.001)


def test_no_title_counts_the_events_of_a_blind_yield():
    peak, counts = "n*normal(mass, s)", np.histogram(EVENTS[:1234], 30, (79, 82))
    events = kf.sample(peak, 1234, {"n": 1234, "mass": 80, "s": 0.3}, range=(79, 82), rng=1)
    results = [
        kf.fit(kf.Unbinned(peak, events, range=(79, 82)), blind={"n": "x"}),
        kf.fit(kf.Binned(MODEL, *counts), blind={"ns": "x"}),
        kf.fit(kf.Templates(counts[0], {"n": counts[0] + 1, "b": np.ones(30)}), blind={"n": "x"}),
    ]
    for result in results:
        assert not re.search("1,?234", f"{result} {result.toys(5, rng=1)} {result.bootstrap(5, rng=1)}")
    with pytest.raises(kf.InputError, match="blind"):
        results[0].integral((79, 82))


def test_offsets_of_other_sizes_say_nothing_of_each_other():
    shifts = [kf.fit(COST, blind={"mass": ("x", size)}).values["mass"] - SEEN.values["mass"] for size in (1, 1000)]
    assert shifts[1] != pytest.approx(1000 * shifts[0], rel=0.01)


def test_the_pull_of_a_constraint_on_a_blind_parameter_is_hidden():
    x = np.arange(5.0)
    cost = kf.LeastSquares("a + b*x", x, 1 + 2 * x, 0.3) + kf.Constraint("b", 2.5, 1) + kf.Constraint("a", 0, 1)
    result = kf.fit(cost, blind={"b": "x"})
    assert np.isnan(result.pulls).tolist() == [False] * 5 + [True, False]
    assert result.pulls[-1] == kf.fit(cost).pulls[-1]
