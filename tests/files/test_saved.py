"""Saved results."""

import json
import os
from pathlib import Path

import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from scipy import stats

import keenfit as kf

VERSION_1 = Path(__file__).with_name("result_version_1.json")
X = np.linspace(0.1, 2, 30)
Y = np.random.default_rng(0).normal(3 * np.exp(-X / 0.7), 0.05)
EVENTS = np.random.default_rng(1).gamma(3, 0.25, 500)
COSTS = {
    "function": lambda: kf.LeastSquares(lambda t, a, tau: np.where(t > 0, a * np.exp(-t / tau), 1.5), X, Y),
    "quadrature": lambda: kf.Unbinned("x^k*exp(-x/t)", EVENTS, range=(0, np.inf)),
    "far": lambda: kf.Unbinned("exp(-x/t)", EVENTS + 1e5, range=(1e5, 1e5 + 2)),
    "convolution": lambda: kf.Binned("n*convolve(gamma_dist(3, t), normal(0, 0.05))", np.histogram(EVENTS, 20, (0, 2))),
    "histogram": lambda: kf.Unbinned(
        "f*histogram([1, 3, 1], [0, 0.5, 1, 2]) + (1-f)*normal(m, 0.3)", EVENTS, range=(0, 2)
    ),
    "sum": lambda: kf.LeastSquares("a*exp(-x/tau)", X, Y, 0.05) + kf.Constraint("tau", 0.7, 0.01),
}


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
@pytest.mark.parametrize("kind", COSTS)
def test_a_loaded_result_answers_as_before(kind, tmp_path):
    result = kf.fit(COSTS[kind]()).with_intervals()
    result.save(tmp_path / "fit.json")
    json.loads((tmp_path / "fit.json").read_text(), parse_constant=pytest.fail)
    loaded, name, x = kf.load(tmp_path / "fit.json"), result.names[0], X + 1e5 * (kind == "far")
    assert str(loaded) == str(result)
    assert (loaded.values, loaded.findings, loaded.pvalue) == (result.values, result.findings, result.pvalue)
    assert loaded.derive(f"{name}^2") == result.derive(f"{name}^2")
    assert loaded.interval(name) == result.interval(name)
    assert loaded.predict(x) == pytest.approx(result.predict(x), rel=1e-12)
    assert loaded.band(x) == pytest.approx(result.band(x), rel=1e-6)
    for needs_data in (loaded.plot, lambda: loaded.toys(10), lambda: loaded.interval(name, 0.9)):
        with pytest.raises(kf.InputError, match="needs the data"):
            needs_data()
    loaded.save(tmp_path / "again.json")
    assert str(kf.load(tmp_path / "again.json")) == str(result)


@pytest.mark.usefixtures("without_stand_ins")
def test_infinite_errors_and_untraced_models(tmp_path):
    result = kf.fit(kf.LeastSquares(lambda x, a, b: a * b * stats.expon.sf(x, 0, 0.7), X, Y, 0.05), check=False)
    result.save(tmp_path / "fit.json")
    loaded = kf.load(tmp_path / "fit.json")
    assert (loaded.valid, loaded.findings[0].code, loaded.errors["a"]) == (False, "degenerate", np.inf)
    with pytest.raises(kf.InputError, match="traced"):
        loaded.predict(1.0)


def test_version_1_opens_whole():
    """It holds n*normal(mu, sigma) fitted to the events 1, 2 and 6 on the whole line, with intervals."""
    loaded, sigma = kf.load(VERSION_1), np.std([1, 2, 6])
    assert dict(loaded.values) == pytest.approx({"n": 3, "mu": 3, "sigma": sigma})
    assert dict(loaded.errors) == pytest.approx({"n": 3**0.5, "mu": sigma / 3**0.5, "sigma": sigma / 6**0.5}, rel=1e-4)
    assert loaded.predict(X) == pytest.approx(3 * stats.norm.pdf(X, 3, sigma))
    reach = sigma * np.expm1(1 / 3) ** 0.5
    assert loaded.interval("mu") == pytest.approx((3 - reach, 3 + reach), rel=1e-3)
    assert "asymmetric" in str(loaded)


def test_a_failed_write_leaves_the_old_file(tmp_path, monkeypatch):
    def full(_):
        raise OSError(28, "No space left on device")

    (path := tmp_path / "fit.json").write_text("before")
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(kf.InputError, match="No space"):
        kf.load(VERSION_1).save(path)
    assert [(file, file.read_text()) for file in tmp_path.iterdir()] == [(path, "before")]


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text[:200], "cut short"),
        (lambda text: text.replace('"version": 1', '"version": 4'), "version 4"),
        (lambda _: "[1]", "not a saved"),
    ],
)
def test_other_files_are_named_for_what_they_are(tmp_path, change, cause):
    (tmp_path / "fit.json").write_text(change(VERSION_1.read_text()))
    with pytest.raises(kf.InputError, match=cause):
        kf.load(tmp_path / "fit.json")


@settings(max_examples=200, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.data(), st.sampled_from([None, "x", -1, 1.5, [], [[]], {}, {"a": 1}, "__import__('os')"]))
def test_a_damaged_entry_is_refused_or_harmless(tmp_path, data, junk):
    record = json.loads(VERSION_1.read_text())
    owner = data.draw(st.sampled_from(["top", "model"]))
    entries = record if owner == "top" else record["models"][0]
    entries[data.draw(st.sampled_from(sorted(entries)))] = junk
    (tmp_path / "fit.json").write_text(json.dumps(record))
    try:
        assert "mu" in str(kf.load(tmp_path / "fit.json"))
    except kf.InputError as error:
        assert "fit.json" in str(error)
