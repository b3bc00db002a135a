"""Toys, replicas, executors, the progress bar and binning studies."""

import io
import multiprocessing
import sys
import tracemalloc
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import numpy as np
import pytest

import keenfit as kf
from keenfit.engine.runtime.progress import progress
from keenfit.inference.ensembles import batches

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")
MIXTURE = "ns*normal(mu, sigma) + nb*exponential(tau)"
TRUTH = {"ns": 800, "mu": 1.0, "sigma": 0.1, "nb": 1200, "tau": 0.7}
EVENTS = kf.sample(MIXTURE, 2000, TRUTH, range=(0, 2), rng=0)
X = np.linspace(0, 3, 60)
Y = kf.simulate("a*exp(-x/tau)", X, {"a": 5, "tau": 1}, 0.1, rng=0)
COSTS = {
    "curve": kf.LeastSquares("a*exp(-x/tau)", X, Y, 0.1),
    "scatter": kf.LeastSquares("a*exp(-x/tau)", X, Y),
    "correlated": kf.LeastSquares("a*exp(-x/tau)", X, Y, covariance=0.01 * np.eye(60) + 0.002),
    "unbinned": kf.Unbinned(MIXTURE, EVENTS, range=(0, 2)),
    "binned": kf.Binned(MIXTURE, np.histogram(EVENTS, 40, (0, 2))),
    "multinomial": kf.Binned("z*normal(mu, sigma) + (1-z)*exponential(tau)", np.histogram(EVENTS, 40, (0, 2))),
}


@pytest.mark.parametrize("kind", COSTS)
def test_toys_cover_and_replicas_spread_as_the_errors_say(kind):
    result = kf.fit(COSTS[kind])
    toys, replicas = result.toys(800, rng=1), result.bootstrap(500, rng=1)
    for k, name in enumerate(result.names):
        assert toys.coverage[name] == pytest.approx(0.683, abs=0.06)
        assert abs(toys.bias[name]) < 0.2 * result.errors[name]
        assert replicas.spread[k, k] ** 0.5 == pytest.approx(
            result.errors[name], rel=0.45 if "a" in result.names else 0.15
        )
    assert "coverage" in str(toys)
    assert len(toys.plot()) == len(replicas.plot()) == len(result.names)
    assert toys.to_frame().shape == (800, 2 * len(result.names) + 2)


def test_an_executor_changes_nothing():
    result, rows = (
        kf.fit(COSTS["binned"]),
        kf.LeastSquares("a*exp(-x/tau)", X, Y + np.linspace(0, 0.1, 1500)[:, None], 0.1),
    )

    def everything(executor):
        ensembles = [result.toys(900, rng=1, executor=executor), result.bootstrap(900, rng=1, executor=executor)]
        ensembles.append(kf.fit_many(rows, executor=executor))
        return [one.values["tau"].tolist() for one in ensembles], result.goodness(900, rng=1, executor=executor)

    expected = everything(None)
    with ThreadPoolExecutor(2) as threads, ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as processes:
        assert everything(threads) == expected
        assert everything(processes) == expected


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("stream", "shown"), [(Terminal, True), (io.StringIO, False)])
def test_a_progress_bar_appears_on_a_terminal_only(monkeypatch, stream, shown):
    monkeypatch.setattr("keenfit.engine.runtime.progress._PATIENCE", 0.0)
    monkeypatch.setattr(sys, "stderr", stream())
    kf.fit(COSTS["curve"]).toys(3000, rng=1)
    assert ("of 3,000" in sys.stderr.getvalue()) == shown


def test_a_notebook_gets_its_bar_covered_with_blanks(monkeypatch):
    monkeypatch.setattr("keenfit.engine.runtime.progress._PATIENCE", 0.0)
    monkeypatch.setitem(sys.modules, "ipykernel", None)
    monkeypatch.setattr(sys, "stderr", io.StringIO())
    with progress("Fits", 3000) as advance:
        advance(1000)
    line = ""
    for piece in sys.stderr.getvalue().split("\r"):  # a notebook writes each over the last, and erases nothing
        line = piece + line[len(piece) :]
    assert "1,000 of 3,000" in sys.stderr.getvalue() and "3,000" not in line


def test_an_interruption_stops_the_work():
    calls = []

    def work(k):
        calls.append(k)
        if k == 3:
            raise KeyboardInterrupt
        return (np.sort(np.random.default_rng(k).random(100_000))[:1],)

    with pytest.raises(KeyboardInterrupt):
        batches.run_chunks(work, [(k, k + 1) for k in range(1000)], lambda k: (k,), "Fits", None, True)
    assert len(calls) < 100


def test_many_fits_need_little_memory_beyond_their_input_and_output():
    y = np.random.default_rng(0).normal(5 * np.exp(-X[::3]), 0.1, (100_000, 20))
    tracemalloc.start()
    try:
        fits = kf.fit_many(kf.LeastSquares("a*exp(-x/tau)", X[::3], y, 0.1), start={"a": 5, "tau": 1})
        kept, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert fits.valid.all()
    assert peak - kept < 30e6


def test_coarse_bins_cost_precision_and_say_so():
    study = kf.compare_binnings(MIXTURE, EVENTS, [200, np.linspace(0, 2, 8)], range=(0, 2))
    assert max(map(abs, study.shifts[200].values())) < 0.3
    assert study.results[7].errors["sigma"] > 1.3 * study.results["unbinned"].errors["sigma"]
    assert [key for key, result in study.results.items() if any(f.code == "coarse-bins" for f in result.findings)] == [
        7
    ]
    assert "coarse-bins" in str(study)
    assert len(study.plot()) == 5
