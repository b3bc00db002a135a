"""Data that stays in pieces: Dask collections on a real cluster, and memory maps."""

import os
import tracemalloc

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster

import keenfit as kf

MIXTURE = "z*normal(mu, sigma) + (1-z)*exponential(tau)"
YIELDS = "ns*normal(mu, sigma) + nb*exponential(tau)"
START = {"z": 0.4, "mu": 1.0, "sigma": 0.2, "tau": 1.0}


@pytest.fixture(scope="module")
def client():
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with LocalCluster(processes=True, silence_logs=50, **options) as cluster, Client(cluster) as client:
        yield client


@pytest.fixture(scope="module")
def events():
    rng = np.random.default_rng(1)
    return np.sort(np.append(rng.normal(1, 0.1, 150_000), rng.exponential(size=150_000)))


def assert_same(result, want):
    assert result.valid
    for name in want.names:
        assert result.values[name] == pytest.approx(want.values[name], rel=0, abs=1e-6 * want.errors[name])
        assert result.errors[name] == pytest.approx(want.errors[name], rel=1e-4)
    assert result.fmin == pytest.approx(want.fmin, rel=1e-11, abs=1e-6)
    assert result.ndof == want.ndof


def test_unbinned_array_with_partitions_outside_the_range(client, events):
    want = kf.fit(kf.Unbinned(MIXTURE, events, range=(0, 2)), start=START)
    result = kf.fit(kf.Unbinned(MIXTURE, da.from_array(events, 15_000), range=(0, 2)), start=START)
    assert_same(result, want)
    assert result.interval("sigma") == pytest.approx(want.interval("sigma"), rel=0, abs=1e-3 * want.errors["sigma"])
    assert result.findings == want.findings
    assert f"{(events > 2).sum():,}" in result.findings[-1].message


@pytest.mark.long
def test_weighted_extended_fit_of_parquet_with_no_start(client, events, tmp_path):
    space = pd.DataFrame({"mass": events, "w": np.random.default_rng(2).normal(1, 0.7, len(events))})
    dd.from_pandas(space, npartitions=5).to_parquet(tmp_path)
    lazy = dd.read_parquet(tmp_path)
    lazy, space = lazy[lazy["w"] < 2.5], space[space["w"] < 2.5]
    want = kf.fit(kf.Unbinned(YIELDS, space["mass"], range=(0, 2), weights=space["w"]))
    assert_same(kf.fit(kf.Unbinned(YIELDS, lazy["mass"], range=(0, 2), weights=lazy["w"])), want)


def test_histogram_counts_every_event(client, events):
    cost = kf.Unbinned(MIXTURE, da.from_array(events, 70_000), range=(0, 2))
    counts, _ = cost.terms[0].data.histogram(0, cost.terms[0].predictor.bins(0, 20))
    np.testing.assert_array_equal(counts[0], np.histogram(events, 20, (0, 2))[0])


@pytest.mark.parametrize("options", [{"yerr": 0.3}, {}, {"yerr": 0.3, "xerr": 0.01}])
def test_curve(client, options):
    x = np.linspace(0, 10, 100_000)
    y = np.random.default_rng(3).normal(5 * np.exp(-x / 2) + 1, 0.3)
    want = kf.fit(kf.LeastSquares("a*exp(-x/t) + c", x, y, **options))
    lazy = da.from_array(x, 30_000), da.from_array(y, 45_000)
    assert_same(kf.fit(kf.LeastSquares("a*exp(-x/t) + c", *lazy, **options)), want)


def test_line_far_from_the_origin_with_errors_in_memory(client):
    rng = np.random.default_rng(4)
    x, yerr = 1.7e9 + np.arange(200_000) / 100, rng.uniform(1, 2, 200_000)
    y = rng.normal(3 + 0.01 * (x - x[0]), yerr)
    lazy = dd.from_pandas(pd.DataFrame({"t": x, "v": y}), npartitions=3)
    result = kf.fit_line(lazy["t"], lazy["v"], yerr)
    assert_same(result, kf.fit_line(x, y, yerr))
    assert result.values["slope"] == pytest.approx(np.polyfit(x - x[0], y, 1, w=1 / yerr)[0], rel=1e-9)


def test_a_worker_killed_in_mid_fit_changes_nothing(client, events, tmp_path):
    armed = tmp_path / "armed"

    def read(block):
        try:
            os.remove(armed)  # only one worker can succeed
        except FileNotFoundError:
            return block
        os._exit(1)

    lazy = da.from_array(events, 50_000).map_blocks(read, meta=events[:0])
    cost = kf.Unbinned(MIXTURE, lazy, range=(0, 2))
    want, workers = kf.fit(cost, start=START), set(client.run(os.getpid).values())
    armed.touch()
    result = kf.fit(cost, start=START)
    client.wait_for_workers(2, timeout=60)
    assert not armed.exists()
    assert len(workers - set(client.run(os.getpid).values())) == 1
    assert (result.values, result.errors, result.fmin) == (want.values, want.errors, want.fmin)


def test_bad_data_names_its_partition(client, events):
    spoiled = events.copy()
    spoiled[3 * 50_000 + 17] = np.nan
    with pytest.raises(kf.InputError, match=r"partition 3: events is NaN at index 17"):
        kf.Unbinned(MIXTURE, da.from_array(spoiled, 50_000), range=(0, 2))


def test_columns_of_other_lengths_are_refused(client):
    with pytest.raises(kf.InputError, match="x has 100, y has 90"):
        kf.fit_line(da.arange(100, chunks=30), da.arange(90, chunks=30))


def test_data_that_changes_between_passes_is_refused(client):
    lazy = da.zeros(1000, chunks=500).map_blocks(lambda block: np.random.default_rng().exponential(size=len(block)))
    with pytest.raises(kf.InputError, match="has changed"):
        kf.fit(kf.Unbinned("decay(tau)", lazy, range=(0, np.inf)), start={"tau": 1})


@pytest.mark.parametrize("job", [lambda r: r.toys(10), lambda r: r.bootstrap(10), lambda r: r.sweights()])
def test_what_would_gather_the_data_is_refused(client, events, job):
    start = {"ns": 1e5, "nb": 1e5, "mu": 1, "sigma": 0.1, "tau": 1}
    result = kf.fit(kf.Unbinned(YIELDS, da.from_array(events, 200_000), range=(0, 2)), start=start)
    with pytest.raises(kf.InputError, match="in memory"):
        job(result)


def test_a_memory_map_is_read_in_pieces(tmp_path, monkeypatch):
    monkeypatch.setenv("KEENFIT_THREADS", "1")
    values = np.random.default_rng(5).normal(91, 2.5, 12_000_000).astype(np.float32)
    np.save(tmp_path / "events.npy", values)
    tracemalloc.start()
    cost = kf.Unbinned("normal(mu, s)", np.load(tmp_path / "events.npy", mmap_mode="r"), range=(-np.inf, np.inf))
    result = kf.fit(cost, start={"mu": 90, "s": 2})
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 0.4 * 8 * len(values)
    assert result.values["mu"] == pytest.approx(values.mean(dtype=float), rel=0, abs=1e-6 * result.errors["mu"])
    assert result.values["s"] == pytest.approx(values.astype(float).std(), rel=0, abs=1e-6 * result.errors["s"])


def test_a_client_as_the_executor_changes_nothing(client, events):
    result = kf.fit(kf.Unbinned(YIELDS, events[::1000], range=(0, 2)), fixed={"mu": 1, "sigma": 0.1})
    rows = kf.Unbinned(MIXTURE, [events[k::500] for k in range(300)], range=(0, 2))

    def everything(executor):
        ensembles = [result.toys(500, rng=1, executor=executor), result.bootstrap(500, rng=1, executor=executor)]
        ensembles.append(kf.fit_many(rows, start=START, executor=executor))
        limit = result.upper_limit("ns", toys=50, rng=1, executor=executor)
        return [one.values["tau"].tolist() for one in ensembles], limit

    assert everything(client) == everything(None)


def test_a_plot_counts_every_event_on_the_workers(client, events):
    result = kf.fit(kf.Unbinned(MIXTURE, da.from_array(events, 50_000), range=(0, 2)), start=START)
    assert list(result.plot(bins=20).lines[0].get_ydata()) == pytest.approx(
        np.histogram(events, 20, (0, 2))[0], abs=1e-6
    )
