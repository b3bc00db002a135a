"""Values with labels are never paired against those labels."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr

import keenfit as kf

RNG = np.random.default_rng(4)
X = np.arange(1.0, 13)
Y, ERRORS = RNG.normal(30 - 2 * X, 1), RNG.uniform(0.5, 2, 12)
FRAME = pd.DataFrame({"x": X, "y": Y, "e": ERRORS})
SORTED = FRAME.sort_values("y")
DATES = pd.date_range("2020-01-01", periods=12)
SLOPE = np.polyfit(X, Y, 1, w=1 / ERRORS)[0]
LINE, OPEN = "a + b*x", (None, None)
WIDE = pd.DataFrame([Y, 2 * Y, 3 * Y], index=list("pqr"), columns=X)
SERIES = xr.DataArray(Y, {"t": X})
SQUARE = xr.DataArray(np.outer(X, Y), dims=("run", "t"))
BY_X = FRAME.set_index("x").y
TALLY = pd.Series([0, 1, 1, 1, 2, 2]).value_counts()
CUT = pd.cut(pd.Series([0.5, 1.5, 1.5, 1.5, 2.5, 2.5]), [0, 1, 2, 3]).value_counts()
COLUMNS = pd.DataFrame({name: k * X[:4] for k, name in enumerate("ABCD", 1)})

MISPAIRED = {
    "an Index as x": lambda: kf.fit_line(BY_X.index, BY_X.sort_values()),
    "an Index as y": lambda: kf.fit_line(BY_X.sort_values(), BY_X.index),
    "an Index as events": lambda: kf.Unbinned("normal(mu, s)", BY_X.index, weights=BY_X.sort_values(), range=OPEN),
    "the values of the index as x": lambda: kf.fit_line(X, BY_X.sort_values()),
    "a tally": lambda: kf.Counts(LINE, [0, 1, 2], TALLY),
    "a tally of bins": lambda: kf.Counts(LINE, [0.5, 1.5, 2.5], CUT),
    "bins in reverse": lambda: kf.Counts(LINE, [0.5, 1.5, 2.5], CUT.sort_index(ascending=False)),
    "bins in another unit": lambda: kf.LeastSquares(LINE, [500, 1500, 2500], CUT, 1),
    "a tally of passes": lambda: kf.Efficiency(LINE, [0.5, 1.5, 2.5], CUT, 10),
    "Dask beside pandas": lambda: kf.fit_line(FRAME.x, dd.from_pandas(FRAME, 3).sort_values("y").y),
    "a square frame": lambda: kf.LeastSquares(LINE, COLUMNS.A, COLUMNS),
    "a square frame and its Index": lambda: kf.LeastSquares(LINE, COLUMNS.index, COLUMNS),
    "a tall frame": lambda: kf.LeastSquares(LINE, COLUMNS.A, COLUMNS[["B", "C"]]),
    "an error for each row": lambda: kf.LeastSquares(LINE, X[:3], WIDE.iloc[:, :3], WIDE.std(axis=1)),
    "y sorted": lambda: kf.fit_line(FRAME.x, SORTED.y),
    "yerr sorted": lambda: kf.fit_line(X, FRAME.y, SORTED.e),
    "xerr sorted": lambda: kf.fit_line(FRAME.x, Y, 1, xerr=SORTED.e),
    "errors alone": lambda: kf.fit_line(X, Y, FRAME.e, xerr=SORTED.e),
    "filtered": lambda: kf.fit_line(FRAME.x.drop(3), FRAME.y.drop(8)),
    "shifted dates": lambda: kf.fit_line(pd.Series(X, DATES), pd.Series(Y, DATES + pd.Timedelta(days=1))),
    "variables": lambda: kf.LeastSquares("a*p + b*q", {"p": FRAME.x, "q": SORTED.e}, Y),
    "space": lambda: kf.LeastSquares(LINE, FRAME, SORTED.y),
    "weights": lambda: kf.Unbinned("normal(mu, s)", FRAME.y, weights=SORTED.e, range=OPEN),
    "rows of weights": lambda: kf.Unbinned("normal(mu, s)", [FRAME.y] * 2, weights=[FRAME.e, SORTED.e], range=OPEN),
    "list of rows": lambda: kf.LeastSquares(LINE, FRAME.x, [FRAME.y, SORTED.y]),
    "rows of a space": lambda: kf.LeastSquares(LINE, X, WIDE, abs(WIDE)[::-1]),
    "columns of a space": lambda: kf.LeastSquares(LINE, X, WIDE, abs(WIDE).iloc[:, ::-1]),
    "coordinates": lambda: kf.fit_line(SERIES.t, SERIES.sortby(SERIES)),
    "variances": lambda: kf.Binned("n*uniform()", FRAME.x, np.arange(13), variances=SORTED.e),
    "templates": lambda: kf.Templates(SORTED.x, FRAME[["x"]]),
    "other categories": lambda: kf.Templates(pd.Series({"a": 5, "b": 6}), {"s": pd.Series({"a": 5, "c": 6})}),
    "rows of counts": lambda: kf.Templates([pd.Series({"a": 5, "b": 6}), pd.Series({"b": 5, "a": 6})], {"s": [1, 2]}),
    "value_counts": lambda: kf.Binned("n*uniform()", pd.Series([1, 2, 2, 3]).value_counts(), [0.5, 1.5, 2.5, 3.5]),
    "shape": lambda: kf.histogram(pd.cut(pd.Series([1, 2, 2, 3]), [0, 1, 2, 3]).value_counts(), [0, 1, 2, 3]),
    "constraint": lambda: kf.Constraint(["a", "b"], pd.Series({"b": 1, "c": 2}), [1, 1]),
}


@pytest.mark.parametrize("make", MISPAIRED.values(), ids=MISPAIRED)
def test_indexes_that_differ_are_refused(make):
    with pytest.raises(kf.InputError, match=r"index.*\.to_numpy\(\)"):
        make()


def test_dimensions_in_another_order_follow_those_of_x_and_y():
    fits = kf.fit_many(kf.LeastSquares(LINE, X, SQUARE, abs(SQUARE).T))
    want = [np.polyfit(X, row, 1, w=1 / abs(row))[0] for row in SQUARE.to_numpy()]
    assert fits.values["b"] == pytest.approx(want)
    turned, plain = (kf.fit_many(kf.LeastSquares(LINE, xr.DataArray(X, dims="t"), y, 1e3)) for y in (SQUARE.T, SQUARE))
    assert (turned.fmin == plain.fmin).all()


@pytest.mark.parametrize(
    "columns",
    [
        (SORTED.x, SORTED.y, SORTED.e),
        (SORTED.x, SORTED.y.to_numpy(), list(SORTED.e)),
        (FRAME.x, pd.Series(Y, list(range(12))), pd.Series(ERRORS, pd.array(range(12), "Int64"))),
        (FRAME.x, pd.Series(Y, DATES), FRAME.e),
        (FRAME.x, dd.from_pandas(FRAME, 3).y, ERRORS),
        (FRAME.x, FRAME.set_index("x").y, ERRORS),
        (SERIES.t, SERIES, xr.DataArray(ERRORS)),
    ],
)
def test_labels_that_agree_or_say_nothing_pair_by_position(columns):
    assert kf.fit_line(*columns).values["slope"] == pytest.approx(SLOPE)


def test_batches_whose_labels_do_not_contradict():
    errors = pd.DataFrame([ERRORS] * 3, index=WIDE.index, columns=[f"error {k}" for k in range(12)])
    assert kf.fit_many(kf.LeastSquares(LINE, X, WIDE, errors)).values["b"] == pytest.approx(SLOPE * np.arange(1, 4))
    long = pd.concat([FRAME, FRAME.assign(y=2 * Y)], ignore_index=True)
    runs = [long[:12], long[12:]]
    for x in (runs[0].x, [run.x for run in runs]):
        fits = kf.fit_many(kf.LeastSquares(LINE, x, [run.y for run in runs], ERRORS))
        assert fits.values["b"] == pytest.approx([SLOPE, 2 * SLOPE])


def assert_same(cost, want):
    result, want = kf.fit(cost), kf.fit(want)
    assert result.values == pytest.approx(want.values, rel=1e-6)
    assert result.errors == pytest.approx(want.errors, rel=1e-6)


def test_counts_by_category_are_matched_by_label():
    table = pd.DataFrame(
        {"data": [120, 310, 95, 60], "s": [50, 900, 200, 10], "b": [400, 300, 200, 250], "v": [90, 70, 60, 65]},
        index=["ee", "mm", "em", "tt"],
    )
    plain, ranked = ({name: change(table[name]) for name in table} for change in (np.asarray, pd.Series.sort_values))
    assert_same(
        *(kf.Templates(c["data"], {"s": c["s"], "b": c["b"]}, variances={"b": c["v"]}) for c in (ranked, plain))
    )
    batch = pd.DataFrame([table.data, 2 * table.data]).iloc[:, ::-1]
    want = kf.fit(kf.Templates(plain["data"], {"s": plain["s"], "b": plain["b"]}, method="fixed")).values["s"]
    fits = kf.fit_many(kf.Templates(batch, table[["s", "b"]], method="fixed"))
    assert fits.values["s"] == pytest.approx([want, 2 * want], rel=1e-4)


def test_counts_by_interval_are_put_in_order():
    events, edges = RNG.normal(size=900), np.linspace(-2, 2, 9)
    counts = pd.cut(pd.Series(events), edges).value_counts()
    assert_same(kf.Binned("n*normal(mu, s)", counts, edges), kf.Binned("n*normal(mu, s)", np.histogram(events, edges)))
    with pytest.raises(kf.InputError, match="other bin edges"):
        kf.Binned("n*normal(mu, s)", counts, edges + 1)


def test_dimensions_of_counts_go_to_the_edges_of_their_names():
    edges = np.linspace(0, 3, 6)
    counts = np.histogram2d(*RNG.exponential([[1], [2]], (2, 3000)), [edges, edges])[0]
    model, both = "n*exponential(a, of=x)*exponential(b, of=y)", {"x": edges, "y": edges}
    want = kf.Binned(model, counts, both)
    assert_same(kf.Binned(model, xr.DataArray(counts.T, dims=("y", "x")), both), want)
    assert_same(kf.Binned(model, xr.DataArray(counts), [edges, edges]), want)


def test_a_constraint_takes_labelled_values_by_name():
    names, covariance = ["a", "b", "c"], np.array([[1, 0.3, 0], [0.3, 4, -1], [0, -1, 9]])
    values, matrix = pd.Series([1.0, 2, 3], names), pd.DataFrame(covariance, names, names)
    for value, error in (
        (values[::-1], matrix.loc[["b", "a", "c"], ["c", "a", "b"]]),
        (values.to_numpy(), matrix.loc[::-1, ::-1]),
        (values[::-1], pd.DataFrame(covariance, names, names)),
        (values.add_prefix("old "), matrix.loc[::-1, ::-1].add_prefix("old ").add_prefix("old ", axis=0)),
    ):
        result = kf.fit(kf.Constraint(names, value, error))
        assert list(result.values.values()) == pytest.approx([1, 2, 3])
        assert np.asarray(result.covariance) == pytest.approx(covariance)
    result = kf.fit(kf.Constraint(names, [1, 2, 3], pd.Series({"c": 3, "a": 1, "b": 2})))
    assert list(result.errors.values()) == pytest.approx([1, 2, 3])


COVARIANCE = np.outer(ERRORS, ERRORS) * 0.6 ** abs(X - X[:, None])


def test_a_labelled_covariance_follows_the_points():
    design = np.column_stack([X**0, X])
    weighted = np.linalg.solve(COVARIANCE, design).T
    want = np.linalg.solve(weighted @ design, weighted @ Y)
    matrix = pd.DataFrame(COVARIANCE, DATES, DATES).iloc[RNG.permutation(12), RNG.permutation(12)]
    for x, y in ((X, pd.Series(Y, DATES)), (pd.Series(X, DATES), Y)):
        assert list(kf.fit(kf.LeastSquares(LINE, x, y, covariance=matrix)).values.values()) == pytest.approx(want)
    with pytest.raises(kf.InputError, match="differ in their index"):
        kf.LeastSquares(LINE, SORTED.x, SORTED.y, covariance=pd.DataFrame(COVARIANCE))


def test_an_index_that_agrees_or_was_computed_pairs_by_position():
    shuffled = BY_X.sort_values()
    slope = np.polyfit(X, Y, 1)[0]
    assert kf.fit_line(shuffled.index, shuffled).values["slope"] == pytest.approx(slope)
    assert kf.fit_line(2 * shuffled.index, shuffled).values["slope"] == pytest.approx(slope / 2)
    assert kf.fit_line(shuffled.index, shuffled.reset_index(drop=True)).values["slope"] == pytest.approx(slope)


def test_sorted_values_are_fitted_against_their_rank():
    slope = np.polyfit(np.arange(12), np.sort(Y), 1)[0]
    assert kf.fit_line(np.arange(12), SORTED.y).values["slope"] == pytest.approx(slope)


def test_bins_in_the_order_of_x_are_fitted():
    for counts in (CUT, CUT.sort_index()):
        assert kf.fit_line([one.mid for one in counts.index], counts, 1).values["slope"] == pytest.approx(0.5)


def test_a_square_frame_is_fitted_along_its_rows():
    assert kf.fit_many(kf.LeastSquares(LINE, COLUMNS.A, COLUMNS.T, 1)).values["b"] == pytest.approx([1, 2, 3, 4])
    headed = pd.DataFrame(COLUMNS.T.to_numpy(), columns=X[:4])
    assert kf.fit_many(kf.LeastSquares(LINE, COLUMNS.A, headed, 1)).values["b"] == pytest.approx([1, 2, 3, 4])


def test_dask_columns_that_cannot_be_aligned_are_refused():
    frame = dd.from_pandas(FRAME, 3)
    with pytest.raises(kf.InputError, match="not aligned"):
        kf.fit_line(frame.x, frame.sort_values("e").y)


def test_groups_of_a_frame_are_the_rows_of_a_batch():
    groups = [group for _, group in FRAME.groupby(FRAME.x > 5)]
    fits = kf.fit_many(kf.Unbinned("normal(mu, s, of=y)", groups, range={"y": OPEN}))
    assert fits.values["mu"] == pytest.approx([Y[:5].mean(), Y[5:].mean()], rel=1e-3)
