"""Bad input is refused with the argument, the index and the cause."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

import keenfit as kf

X, Y, EDGES = np.arange(6.0), np.array([1, 3, 5, 7, 9, 11.5]), np.arange(7.0)


def spoiled(values, index, value):
    values = np.array(values, dtype=float)
    values[index] = value
    return values


def line(**options):
    return kf.fit(kf.LeastSquares("a + b*x", X, Y, 0.3), **options)


CASES = {
    "y is NaN at index 2": lambda: kf.fit_line(X, spoiled(Y, 2, np.nan)),
    "x is inf at index 5": lambda: kf.fit_line(spoiled(X, 5, np.inf), Y),
    "yerr is 0 at index 3.*Poisson": lambda: kf.fit_line(X, Y, spoiled(Y, 3, 0)),
    "yerr is -1, but": lambda: kf.fit_line(X, Y, -1),
    "yerr is NaN": lambda: kf.fit_line(X, Y, np.nan),
    "xerr is -2 at index 0": lambda: kf.fit_line(X, Y, 1, xerr=spoiled(Y, 0, -2)),
    "xerr needs yerr": lambda: kf.fit_line(X, Y, xerr=0.1),
    "x has 6 values but y has 5": lambda: kf.fit_line(X, Y[:5]),
    "x has 6 values but yerr has 2": lambda: kf.fit_line(X, Y, [1, 2]),
    "x is empty": lambda: kf.fit_line([], []),
    "x is a single number": lambda: kf.fit_line(1.0, 2.0),
    "y is 'seven' at index 1": lambda: kf.fit_line([1, 2], [1, "seven"]),
    "y is NaN at index 1": lambda: kf.fit_line([1, 2, 3], pl.Series([1.0, np.nan, 3.0])),
    "x is NaN at index 1": lambda: kf.fit_line(pd.Series([1, None, 3]), [1, 2, 3]),
    "x is complex": lambda: kf.fit_line(X + 1j, Y),
    "x holds dates": lambda: kf.fit_line(np.arange("2020-01", "2020-07", dtype="datetime64[M]"), Y),
    "rows of y differ": lambda: kf.fit_line(X, [[1, 2], [3]]),
    "Every point is masked": lambda: kf.fit_line(X, np.ma.masked_all(6)),
    "spare axis.*fit_many": lambda: kf.fit_line(X, [Y, Y]),
    "no leading axis": lambda: kf.fit_many(kf.LeastSquares("a*x", X, Y)),
    "numbers of rows differ": lambda: kf.LeastSquares("a*x", [X] * 2, [Y] * 3),
    "Did you mean 'huber'": lambda: kf.LeastSquares("a*x", X, Y, loss="hubert"),
    "covariance has shape": lambda: kf.LeastSquares("a*x", X, Y, covariance=np.eye(5)),
    "not positive definite": lambda: kf.LeastSquares("a*x", X, Y, covariance=np.ones((6, 6))),
    "symmetric": lambda: kf.LeastSquares("a*x", X, Y, covariance=np.eye(6) + 0.1 * np.eye(6, k=1)),
    "start names 'B'.*Did you mean 'b'": lambda: line(start={"B": 1}),
    "limits names 'c'": lambda: line(limits={"c": (0, 1)}),
    "fixed names 'c'": lambda: line(fixed={"c": 0}),
    "outside its limits": lambda: line(start={"a": 2}, limits={"a": (0, 1)}),
    "first must be the lower": lambda: line(limits={"a": (1, 0)}),
    "start of a is NaN": lambda: line(start={"a": np.nan}),
    "must be a cost": lambda: kf.fit(lambda a: a * a),
    "events is NaN at index 1": lambda: kf.Unbinned("decay(t)", spoiled(X, 1, np.nan), range=(0, 9)),
    "events is inf at index 1": lambda: kf.Unbinned("decay(t)", spoiled(X, 1, np.inf), range=(0, np.inf)),
    "events is empty": lambda: kf.fit(kf.Unbinned("decay(t)", [], range=(0, 9))),
    r"No event lies in the range \[10, 20\].*0 to 5": lambda: kf.fit(kf.Unbinned("decay(t)", X, range=(10, 20))),
    "runs from 9 to 0": lambda: kf.Unbinned("decay(t)", X, range=(9, 0)),
    "range must be": lambda: kf.Unbinned("decay(t)", X, range=3),
    "range is missing": lambda: kf.Unbinned("decay(t)", X),
    "overlap": lambda: kf.Unbinned("decay(t)", X, range=[(0, 3), (2, 5)]),
    "weights add up to -6": lambda: kf.Unbinned("decay(t)", X, range=(0, 9), weights=-np.ones(6)),
    "events has 6 values but weights has 2": lambda: kf.Unbinned("decay(t)", X, range=(0, 9), weights=[1, 2]),
    "mu is a column.*given=": lambda: kf.Unbinned("normal(mu, s)", {"x": X, "mu": Y}, range=(0, 9)),
    "mu is a column of the data, and stands": lambda: kf.LeastSquares("normal(mu, s)", {"x": X, "mu": Y}, Y),
    "do not add up to 1": lambda: kf.Unbinned("z*normal(m, s) + uniform()", X, range=(0, 9)),
    "edges is 1 at index 3.*sorted": lambda: kf.Binned("decay(t)", X, spoiled(EDGES, 3, 1)),
    "edges is inf at index 6": lambda: kf.Binned("decay(t)", X, spoiled(EDGES, 6, np.inf)),
    "one more edge": lambda: kf.Binned("decay(t)", X, X),
    "needs the bin edges": lambda: kf.Binned("decay(t)", X),
    "counts is 11.5 at index 5.*variances": lambda: kf.Binned("decay(t)", Y, EDGES),
    "counts is -1 at index 0": lambda: kf.Binned("decay(t)", X - 1, EDGES),
    "variances is -1 at index 0": lambda: kf.Binned("decay(t)", Y, EDGES, variances=X - 1),
    "add up to 0": lambda: kf.Binned("decay(t)", 0 * X, EDGES),
    "No bin lies wholly": lambda: kf.Binned("decay(t)", X, EDGES, range=(0.2, 0.8)),
    "in no model.*Did you mean 'b'": lambda: kf.fit(kf.LeastSquares("a + b*x", X, Y) + kf.Constraint("bb", 2, 1)),
    "error of b is 0.*fixed=": lambda: kf.Constraint("b", 2, 0),
    "cl is 95": lambda: kf.poisson_interval([1], 95),
}


@pytest.mark.parametrize("message", CASES)
def test_refusal(message):
    with pytest.raises(kf.InputError, match=message):
        CASES[message]()


def test_a_large_array_is_checked_too():
    x = np.arange(400_000.0)
    with pytest.raises(kf.InputError, match="y is NaN at index 399999"):
        kf.fit_line(x, spoiled(x, -1, np.nan))
    with pytest.raises(kf.InputError, match="yerr is 0 at index 0"):
        kf.fit_line(x, x, x)


def test_changing_a_small_input_does_not_change_its_result():
    y = Y.copy()
    result = kf.fit_line(X, y, 0.3)
    y[:] = 0
    np.testing.assert_allclose(result.pulls, (Y - np.polyval(np.polyfit(X, Y, 1), X)) / 0.3, atol=1e-12)


@pytest.mark.parametrize("change", [np.ndarray.sort, lambda y: y.__setitem__(123_456, 0)])
def test_a_large_input_that_has_changed_is_refused(change):
    x = np.linspace(0, 1, 400_000)
    y = np.random.default_rng(1).normal(x, 1)
    result = kf.fit_line(x, y, 1.0)
    change(y)
    with pytest.raises(kf.InputError, match="y has been changed"):
        _ = result.pulls
    assert result.values["slope"] == pytest.approx(1, abs=0.03)
