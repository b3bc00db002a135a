"""The work on rows of events follows their total number, however their lengths are mixed."""

import numpy as np
import pytest

import keenfit as kf
from keenfit.engine.runtime.kernel import Run

RNG = np.random.default_rng(0)
SHORT = list(RNG.normal(size=(300, 20)))
LONG = list(RNG.normal(size=(3, 100_000)))
MIXED = [*SHORT[:100], LONG[0], *SHORT[100:200], LONG[1], *SHORT[200:], LONG[2]]


def plain(rows):
    return kf.Unbinned("normal(mu, s)", rows, range=(-8, 8))


def weighted(rows):
    return kf.Unbinned("normal(mu, s)", rows, range=(-8, 8), weights=[1 + 0.1 * np.cos(9 * row) for row in rows])


def conditional(rows):
    columns = {"x": rows, "e": [np.linspace(0.95, 1.05, len(row)) for row in rows]}
    return kf.Unbinned("normal(mu, s*e)", columns, range={"x": (-8, 8)}, given=["e"]) + kf.Constraint("s", 1, 0.5)


@pytest.fixture
def work_of(monkeypatch):
    """Return a function that counts the calls of kernels in a job, their tasks on rows, and their outputs at points."""
    counts = np.zeros(3)
    run = Run._run

    def counted(self, table, theta, rows):
        counts[:] += (
            1,
            len(theta) * self._blocks * (self._inputs.offsets is not None),
            len(theta) * self._padded * self._kernel.per_point,
        )
        return run(self, table, theta, rows)

    def work_of(job):
        counts[:] = 0
        job()
        return counts.copy()

    monkeypatch.setattr(Run, "_run", counted)
    return work_of


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
@pytest.mark.parametrize("cost_of", [plain, weighted, conditional])
@pytest.mark.parametrize("fit", [kf.fit_many, lambda cost: kf.fit(cost, shared=["s"])], ids=["each", "global"])
def test_short_and_long_rows_take_no_more_work_together_than_apart(work_of, cost_of, fit):
    apart = work_of(lambda: fit(cost_of(SHORT))) + work_of(lambda: fit(cost_of(LONG)))
    assert (work_of(lambda: fit(cost_of(MIXED))) < 2 * apart).all()


def test_the_sums_of_short_rows_are_not_cut_into_the_blocks_of_a_long_one(work_of):
    _, tasks, _ = work_of(lambda: plain(MIXED)({"mu": 0, "s": 1}))
    assert tasks < 2 * len(MIXED)


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
def test_rows_that_are_fitted_out_of_order_keep_their_own_data_limits_and_notes():
    rng = np.random.default_rng(1)
    rows = [rng.normal(0.01 * k, 1, size) for k, size in enumerate([30, 9000, 25, 700, 40, 0, 20, 8000, 35, 30, 30])]
    for row in rows[1::2]:
        row[:3] = 50
    widths = np.linspace(0.9, 1.1, len(rows))
    fits = kf.fit_many(plain(rows), fixed={"s": widths})
    assert fits.valid.tolist() == [len(row) > 0 for row in rows]
    for k in np.flatnonzero(fits.valid):
        inside = rows[k][rows[k] < 8]
        assert fits.values["mu"][k] == pytest.approx(inside.mean(), abs=1e-5)
        assert fits[k].errors["mu"] == pytest.approx(widths[k] / np.sqrt(len(inside)), rel=1e-4)
        assert any(one.code == "dropped" for one in fits[k].findings) == bool(k % 2)
    chosen = plain(rows).rows(np.array([7, 0, 3])).rows(2).terms[0].data
    assert chosen.given_indices(0) == 3
    assert chosen.x[0].tolist() == rows[3][3:].tolist()
