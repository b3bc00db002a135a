"""A value is printed to the digits of its interval."""

import math
import re
from decimal import Decimal

import matplotlib.pyplot as plt
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keenfit as kf
from keenfit.report.rounding import Quoted

SIZES = st.floats(1e-4, 1e4)


def as_float(text, rounded):
    return float(Decimal(text).scaleb(rounded.exponent))


@given(st.floats(-1e4, 1e4), SIZES, SIZES, SIZES, st.integers(-30, 30))
def test_the_value_and_both_ends_have_two_digits_of_the_finer_side(value, down, up, error, power):
    value, down, up, error = (number * 10.0**power for number in (value, down, up, error))
    quoted = Quoted(value, error, (value - down, value + up))
    shown = quoted.with_error()
    for rounded, exact in zip([shown, *quoted.ends()], [value, *quoted.interval], strict=True):
        assert abs(as_float(rounded.value, rounded) - exact) <= 0.051 * min(down, up)
    last_place = 10.0 ** (shown.exponent - len(shown.value.partition(".")[2]))
    assert "." not in shown.value or last_place > 0.0099 * min(down, up)
    assert as_float(shown.error, shown) == pytest.approx(error, rel=0.5, abs=0)


@pytest.mark.parametrize(
    ("quoted", "text"),
    [
        (Quoted(44.0412, 1e-7, (43.5, 44.6)), "44.04 ± 1e-07"),
        (Quoted(44.0412, math.inf, (43.5, math.inf)), "44.04 ± inf"),
        (Quoted(5.0123, 3e5, (3.0, 1e12)), "5.0 ± 300000"),
        (Quoted(0.0, 0.31, (0.0, 0.52)), "0.00 ± 0.31"),
        (Quoted(1e-11, 0.31, (0.0, 0.52), is_on_a_limit=True), "0.00 ± 0.31"),
        (Quoted(1.2345, 0.31, (1.2, 1.6), is_on_a_limit=True), "1.234 ± 0.310"),
        (Quoted(1.2345, 0.31, (-math.inf, math.inf)), "1.23 ± 0.31"),
    ],
)
def test_sides_that_are_open_or_empty_do_not_count(quoted, text):
    assert str(quoted.with_error()) == text


def flat_bottomed(yerr):
    """The slope of the model nearly vanishes at the minimum, so the parabolic error is far larger than the interval."""
    cost = kf.LeastSquares("(m - 44.04)^3 + 1e-4*(m - 44.04) + 0*x", range(4), [1e-3, -1e-3, 1e-3, -1e-3], yerr)
    return kf.fit(cost, start={"m": 44.04}, search=False)


@pytest.mark.parametrize("yerr", [1e-3, None])
def test_every_display_has_the_digits_of_the_interval(yerr, tmp_path):
    result = flat_bottomed(yerr)
    result.save(tmp_path / "fit.json")
    loaded = kf.load(tmp_path / "fit.json")
    ax = result.plot()
    plt.close(ax.figure)
    whole = result.with_intervals()
    texts = [str(result), result._repr_html_(), result.to_latex(), result.to_markdown(), ax.artists[0].txt.get_text()]
    assert result.errors["m"] > 1
    for text in (*texts, str(loaded), str(whole), str(result.profile("m"))):
        assert re.search(r"44\.040 (±|\\pm)", text), text
    low, high = result.interval("m")
    assert re.search(rf"{low:.3f} +{high:.3f}\n", str(whole))
    assert loaded.interval("m") == (low, high)
