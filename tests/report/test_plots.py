"""What the plots show."""

import io

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import keenfit as kf

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "error::UserWarning", "ignore::DeprecationWarning")
MIXTURE = "ns*normal(mu, sigma) + nb*exponential(tau)"
EVENTS = kf.sample(MIXTURE, 1500, {"ns": 1, "mu": 1, "sigma": 0.08, "nb": 2, "tau": 1}, range=(0, 2), rng=0)
X = np.linspace(1, 10, 25)
Y = np.random.default_rng(0).normal(3 + 2 * X, 0.5)


def drawn(ax):
    ax.figure.savefig(io.BytesIO())
    return ax


def points(line):
    return np.array(line.get_data(), dtype=np.float64)


def bars(ax):
    return np.array(ax.containers[0].lines[2][-1].get_segments())[:, :, 1].T


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_a_line_shows_its_data_band_pulls_and_values():
    result = kf.fit_line(X, Y, 0.5)
    ax = drawn(result.plot())
    x, y = points(ax.lines[1])
    assert points(ax.lines[0]) == pytest.approx(np.array([X, Y]))
    assert bars(ax) == pytest.approx(np.array([Y - 0.5, Y + 0.5]))
    assert y == pytest.approx(np.polyval(np.polyfit(X, Y, 1), x))
    assert ax.collections[-1].get_paths()[0].vertices[:, 1].max() == pytest.approx(result.predict(10) + result.band(10))
    assert points(ax.figure.axes[1].lines[1])[1] == pytest.approx(result.pulls)
    assert "χ²/ndof" in ax.artists[0].txt.get_text()
    assert legend(ax) == ["data", "fit ± 1σ"]


def test_counts_have_poisson_bars_and_a_curve_with_their_area():
    ax = drawn(kf.fit(kf.Unbinned(MIXTURE, EVENTS, range=(0, 2))).plot(bins=20))
    counts = np.histogram(EVENTS, 20, (0, 2))[0]
    tail = stats.norm.sf(1)
    assert bars(ax) == pytest.approx(np.array([stats.gamma.ppf(tail, counts), stats.gamma.isf(tail, counts + 1)]))
    x, y = points(ax.lines[1])
    assert np.trapezoid(y, x) / 0.1 == pytest.approx(1500, rel=1e-3)
    assert sum(points(line)[1] for line in ax.lines[-2:]) == pytest.approx(y)
    assert legend(ax)[-2:] == ["ns", "nb"]


def test_uneven_bins_are_divided_by_their_widths():
    counts, edges = np.histogram(EVENTS, [0, 0.3, 0.7, 0.85, 0.95, 1, 1.05, 1.15, 1.4, 2])
    ax = drawn(kf.fit(kf.Binned(MIXTURE, counts, edges)).plot(logy=True))
    assert points(ax.lines[0])[1] == pytest.approx(counts / np.diff(edges))
    assert ax.get_ylim()[0] > 50


def test_sidebands_show_no_partial_bin():
    ax = drawn(kf.fit(kf.Unbinned("n*exponential(tau)", EVENTS, range=[(0.03, 0.66), (1.37, 2)])).plot())
    assert abs(points(ax.figure.axes[1].lines[1])[1]).max() < 3.5
    assert "not fitted" in legend(ax)


def test_logarithmic_bins():
    events = np.random.default_rng(1).pareto(1.5, 3000) + 1
    ax = drawn(kf.fit(kf.Unbinned("power_law(k)", events, range=(1, 1e3))).plot(logx=True, logy=True, bins=12))
    edges = np.geomspace(1, 1e3, 13)
    assert points(ax.lines[0])[1] == pytest.approx(np.histogram(events, edges)[0] / np.diff(edges))


def test_templates_stack_up_to_the_fit():
    result = kf.fit(kf.Templates([30, 42, 19, 9], {"_peak": [5, 60, 30, 5], "tail": [50, 25, 15, 10]}, method="fixed"))
    ax = drawn(result.plot())
    assert points(ax.lines[1])[1][::2] == pytest.approx(result.expected())
    assert ax.collections[-1].get_paths()[0].vertices[:, 1].max() == pytest.approx(result.expected().max())
    assert legend(ax)[-2:] == ["_peak", "tail"]


def test_a_million_points_are_thinned_but_keep_their_outlier():
    x = np.linspace(0, 1, 1_000_000)
    y = np.random.default_rng(2).normal(x, 0.1) + 5 * (np.arange(len(x)) == 123_457)
    shown = points(kf.fit_line(x, y, 0.1).plot().lines[0])
    assert shown.shape[1] < 100_000
    assert shown[1].max() == y.max()


def test_the_box_and_the_legend_cover_no_point():
    ax = drawn(kf.fit(kf.LeastSquares("a*sin(w*x) + c", X, np.sin(3 * X) + Y - 3 - 2 * X, 0.5)).plot())
    pixels = ax.transData.transform(points(ax.lines[0]).T)
    assert not any(box.get_window_extent().count_contains(pixels) for box in (ax.artists[0], ax.get_legend()))


def test_the_users_axes():
    figure, (left, right) = plt.subplots(1, 2)
    assert kf.fit_line(X, Y, 0.5).plot(left, pulls=False, box=False, legend=False) is left
    assert (len(figure.axes), len(left.artists), left.get_legend()) == (2, 0, None)
    for y in (Y, -Y):
        kf.fit_line(X, y, 0.5).plot(ax=right, xlabel="$t$ / s")
    assert [ax.get_xlabel() for ax in figure.axes] == ["x", "", "$t$ / s"]
    assert right.get_ylim()[0] < -Y.max() < Y.max() < right.get_ylim()[1]
    assert drawn(kf.fit_line(X, Y, 0.5).plot(figure.add_axes((0.1, 0.1, 0.3, 0.3)))).figure is figure
    with pytest.raises(kf.InputError, match="2 panels"):
        kf.fit(kf.LeastSquares("a + b*x", X, Y, 0.5) + kf.LeastSquares("a + b*x", X, Y, 0.5)).plot(left)


@pytest.mark.parametrize("name", ["$x_{", r"$\frac$ and \$", "line\nbreak"])
def test_names_stay_text(name):
    result = kf.fit_line(pd.Series(X, name=name), pd.Series(Y, name=name), 0.5)
    with plt.rc_context({"svg.fonttype": "none"}):
        result.plot().figure.savefig(picture := io.StringIO(), format="svg")
    assert picture.getvalue().count(">" + name.replace("\n", "\\n") + "<") == 2
    stack = kf.fit(kf.Templates([30, 42, 19], {name: [5, 60, 30], "b": [50, 25, 15]}, method="fixed"))
    for ax in (stack.plot(), stack.plot_correlation(), stack.profile(name).plot(), stack.contour(name, "b").plot()):
        drawn(ax)


def test_the_correlation_matrix_leaves_out_what_is_fixed():
    result = kf.fit(kf.Unbinned(MIXTURE, EVENTS, range=(0, 2)), fixed={"tau": 1})
    assert np.asarray(drawn(result.plot_correlation()).images[0].get_array()) == pytest.approx(
        result.correlation[:4, :4]
    )


@pytest.mark.parametrize("model", ["a*b*x", "a*sqrt(-x - b^2)"])
def test_a_failed_fit_can_be_looked_at(model):
    ax = drawn(kf.fit(kf.LeastSquares(model, X, Y, 0.5), check=False).plot())
    assert "NOT VALID" in ax.artists[0].txt.get_text()


def test_three_variables_stand_against_the_model():
    columns = dict(zip("uvw", np.random.default_rng(3).random((3, 25)), strict=True))
    result = kf.fit(kf.LeastSquares("a*u + b*v*w", columns, Y))
    assert points(drawn(result.plot()).lines[0])[0] == pytest.approx(result.predict(columns))


def test_components_go_by_their_yields_or_by_labels():
    model = "ns*(f*normal(mu, 0.08) + (1-f)*normal(mu, 0.15)) + nb*exponential(tau)"
    result = kf.fit(kf.Unbinned(model, EVENTS, range=(0, 2)), fixed={"mu": 1.00000012345})
    parts = result.components([0.5, 1])
    assert list(parts) == ["ns", "nb"] and sum(parts.values()) == pytest.approx(result.predict([0.5, 1]))
    ax = drawn(result.plot(labels={"ns": r"$B^0$", "data": "Run 2"}))
    assert legend(ax) == ["Run 2", "fit ± 1σ", "$B^0$", "nb"] and "mu" not in ax.artists[0].txt.get_text()
    assert legend(result.plot(labels=["all", "all"]))[2:] == ["all"] and "1.00000012" not in str(result)
    with pytest.raises(kf.InputError, match="Did you mean 'ns'"):
        result.plot(labels={"nss": "signal"})


def test_a_box_that_finds_no_room_goes_outside():
    x = np.linspace(-1, 1, 200)
    model = " + ".join(f"c{k}*cos({k}*x*3)" for k in range(12))
    result = kf.fit(kf.LeastSquares(model, x, np.random.default_rng(0).normal(0, 1, 200), 1))
    ax = drawn(result.plot(plt.subplots(figsize=(4, 3))[1]))
    dots = ax.transData.transform(np.column_stack(points(ax.lines[0])))
    assert not ax.artists[0].get_window_extent().count_contains(dots)


def test_a_sample_keeps_its_colour_in_every_region():
    regions = [
        kf.Templates([30, 20], {name: [10, 5 + k] for k, name in enumerate(names)}, scale={"top": "k"}, method="fixed")
        for names in (("signal", "top", "W"), ("top", "W"))
    ]
    first, second = (
        {text.get_text(): handle for text, handle in zip(one.get_texts(), one.legend_handles, strict=True)}
        for one in (ax.get_legend() for ax in kf.fit(sum(regions)).plot())
    )
    assert first["top"].get_facecolor() == second["top"].get_facecolor() != second["W"].get_facecolor()
