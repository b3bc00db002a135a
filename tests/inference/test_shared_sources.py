"""New readings that share a source of error with their calibration, against the uncertainties package's own rules."""

import numpy as np
import pytest
from uncertainties import covariance_matrix, ufloat, unumpy

import keenfit as kf

pytestmark = pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
X = np.arange(1.0, 7)
Y = unumpy.uarray(1 + 2 * X, 0.02 * X)
BLANK = ufloat(0.3, 0.5)
GAIN = ufloat(1, 0.05)
NEW = ufloat(8, 0.05)


def propagated(x, y, readings):
    """Return the errors of x for these readings, from the closed form of a line's fit."""
    design = np.column_stack([np.ones(len(x)), x])
    weights = np.linalg.inv(covariance_matrix(y))
    intercept, slope = np.linalg.solve(design.T @ weights @ design, design.T @ weights) @ y
    return [((reading - intercept) / slope).std_dev for reading in readings]


@pytest.mark.parametrize(
    ("y", "readings"),
    [
        (Y - BLANK, [NEW - BLANK]),
        (Y * GAIN, [NEW * GAIN]),
        (Y - BLANK, [NEW + BLANK, NEW, NEW - ufloat(0.3, 0.5), (NEW - BLANK) / 2]),
        (Y, list(Y[1:4])),
    ],
    ids=["blank", "gain", "several", "its own points"],
)
def test_what_a_reading_shares_with_the_calibration_counts_once(y, readings):
    assert kf.fit_line(X, y).invert(readings)[1] == pytest.approx(propagated(X, y, readings), rel=1e-5)


def test_a_shared_blank_with_a_masked_point():
    result = kf.fit(kf.LeastSquares("a + b*x", X, np.ma.array(Y - BLANK, mask=X == 2)))
    assert result.invert(NEW - BLANK)[1] == pytest.approx(propagated(X[X != 2], Y[X != 2], [NEW])[0], rel=1e-5)


def test_a_shared_blank_cancels_beside_a_constraint():
    known = kf.Constraint("b", 2, 0.01)
    with_blank = kf.fit(kf.LeastSquares("a + b*x", X, Y - BLANK) + known).invert(NEW - BLANK)
    without = kf.fit(kf.LeastSquares("a + b*x", X, Y) + known).invert(NEW)
    assert tuple(with_blank) == pytest.approx(tuple(without), rel=1e-5)


def test_other_sharing_is_refused():
    results = [
        kf.fit(kf.LeastSquares("a + b*x", X, Y) + kf.Constraint("a", 1 + BLANK)),
        kf.fit_line(X, Y - BLANK, xerr=0.01),
        kf.fit_many(kf.LeastSquares("a + b*x", X, [[Y[0] + BLANK, *Y[1:]], unumpy.uarray(2 * X, 0.1)]))[0],
    ]
    for result in results:
        with pytest.raises(kf.InputError, match="correlated with those in the fit"):
            result.invert(NEW - BLANK)
    together = kf.fit(kf.LeastSquares("a + b*x", X, [Y, unumpy.uarray(2 * X, 0.1)]), shared=["b"])
    with pytest.raises(kf.InputError, match="correlated with those in the fit"):
        together.invert(Y[2], part=0)
