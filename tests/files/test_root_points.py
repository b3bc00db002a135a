"""ROOT's graphs, profiles and efficiencies, read as tables and fitted by the command."""

import json

import hist
import numpy as np
import pandas as pd
import pytest
import uproot
from scipy import optimize, special, stats
from uproot.models import TGraph
from uproot.writing.identify import to_TAxis, to_TEfficiency, to_TProfile

import keenfit as kf
from keenfit.cli.app import main
from keenfit.errors import InputError

X = np.arange(1.0, 7.0)
Y = np.array([3.1, 4.8, 7.3, 8.9, 11.4, 12.7])
ERRORS = np.linspace(0.1, 0.4, 6)


def serialize_errors(graph, out, header, name, flags):
    """uproot cannot write a graph's errors. In the file each array follows the plain graph, after a byte of 1."""
    start = len(out)
    graph.bases[0]._serialize(out, True, name, flags)
    out += [b"\1" + np.asarray(graph.member(member), ">f8").tobytes() for member in graph.member_names]
    if header:
        out.insert(start, uproot.serialization.numbytes_version(sum(map(len, out[start:])), 3))


@pytest.fixture
def saved(tmp_path, monkeypatch):
    for model in (TGraph.Model_TGraphErrors_v3, TGraph.Model_TGraphAsymmErrors_v3):
        monkeypatch.setattr(model, "_serialize", serialize_errors)

    def saved(item):
        with uproot.recreate(tmp_path / "a.root") as file:
            file["item"] = item
        return f"{tmp_path / 'a.root'}:item"

    return saved


@pytest.fixture
def command(capsys):
    def command(*words):
        with pytest.raises(SystemExit) as ended:
            main([*words, "--json"])
        printed = capsys.readouterr()
        assert ended.value.code == 0, printed.err
        return json.loads(printed.out)

    return command


def graph(**errors):
    return uproot.as_TGraph(pd.DataFrame({"x": X, "y": Y, **errors}))


def asymmetric(x_low, x_high, y_low, y_high):
    return graph(x_errors_low=x_low, x_errors_high=x_high, y_errors_low=y_low, y_errors_high=y_high)


@pytest.mark.parametrize("words", [(), ("--x", "x", "--y", "y")])
@pytest.mark.parametrize(
    ("item", "errors"),
    [
        (graph(), {}),
        (graph(x_errors=0.0, y_errors=0.0), {}),
        (graph(x_errors=0.0, y_errors=ERRORS), {"yerr": ERRORS}),
        (graph(x_errors=0.2, y_errors=ERRORS), {"yerr": ERRORS, "xerr": 0.2}),
        (asymmetric(0.1, 0.3, ERRORS, ERRORS), {"yerr": ERRORS, "xerr": 0.2}),
        (asymmetric(0.0, 0.0, ERRORS, 0.5), {"yerr": (ERRORS, 0.5)}),
        (asymmetric(0.1, 0.1, ERRORS, 0.5), {"yerr": (ERRORS, 0.5), "xerr": 0.1}),
    ],
)
def test_a_graph_is_fitted_with_its_errors(saved, command, item, errors, words):
    expected = kf.fit(kf.LeastSquares("a*x + b", X, Y, **errors))
    assert command("curve", saved(item), "a*x + b", *words)["errors"] == pytest.approx(dict(expected.errors))


def test_asymmetric_errors_are_a_pair(saved):
    down, up = kf.read(saved(asymmetric(0.0, 0.0, ERRORS, 0.5))).errors("y")
    assert down.tolist() == ERRORS.tolist()
    assert up.tolist() == [0.5] * 6


@pytest.mark.parametrize("error_mode", [0, 1])
def test_a_profile_has_the_means_and_their_errors(saved, command, error_mode):
    rng = np.random.default_rng(0)
    bins = [rng.normal(2 * x, 1, count) for x, count in zip(X, [9, 0, 20, 1, 14, 30], strict=True)]
    sums, squares, counts = (np.r_[0, [np.sum(own**power) for own in bins], 0] for power in (1, 2, 0))
    axis = to_TAxis("xaxis", "", 6, 0.5, 6.5)
    statistics = [counts.sum()] * 3 + [0] * 4
    path = saved(to_TProfile("p", "", sums, *statistics, squares, counts, np.zeros(0), axis, fErrorMode=error_mode))
    filled = [own for own in bins if len(own) > 1]
    means = [own.mean() for own in filled]
    errors = np.array([stats.sem(own, ddof=0) for own in filled])
    table = kf.read(path)
    assert table["y"].compressed() == pytest.approx(means)
    assert table.errors("y").compressed() == pytest.approx(errors)
    _, covariance = np.polyfit([1, 3, 5, 6], means, 1, w=1 / errors, cov="unscaled")
    assert command("line", path)["errors"]["slope"] == pytest.approx(covariance[0, 0] ** 0.5)


def histogram(counts, variances=None):
    filled = hist.Hist.new.Reg(6, 0.5, 6.5).Weight()
    filled[...] = np.c_[counts, counts if variances is None else variances]
    return uproot.to_writable(filled)


def test_an_efficiency_is_fitted_by_the_binomial_likelihood(saved, command):
    passed = np.array([0, 3, 0, 24, 29, 30])
    total = np.array([30, 30, 0, 30, 30, 30])
    path = saved(to_TEfficiency("e", "", histogram(passed), histogram(total)))
    table = kf.read(path)
    assert table["y"].tolist() == [0, 0.1, None, 0.8, 29 / 30, 1]
    wilson = stats.binomtest(30, 30).proportion_ci(special.erf(0.5**0.5), "wilson")
    assert table.errors("y")[-1] == pytest.approx((wilson.high - wilson.low) / 2)

    def cost(values):
        return -stats.binom.logpmf(passed, total, special.ndtr((X - values[0]) / values[1])).sum()

    expected = optimize.minimize(cost, [3, 1], method="Nelder-Mead").x
    found = command("curve", path, "ndtr((x - half)/width)")["values"]
    assert [found["half"], found["width"]] == pytest.approx(expected, abs=2e-3)


def test_a_weighted_efficiency_has_the_errors_of_its_effective_counts(saved, command):
    passed = np.array([8, 9, 11, 12, 15, 16.0])
    plain = kf.read(saved(to_TEfficiency("e", "", histogram(passed), histogram([20] * 6))))["yerr"]
    assert command("line", saved(to_TEfficiency("e", "", histogram(passed), histogram([20] * 6))))["valid"]
    path = saved(to_TEfficiency("e", "", histogram(3 * passed, 9 * passed), histogram([60] * 6, [180] * 6)))
    assert kf.read(path)["yerr"] == pytest.approx(plain)
    expected = kf.fit_line(X, passed / 20, plain)
    assert command("line", path)["errors"] == pytest.approx(dict(expected.errors))


def test_a_root_file_that_is_cut_short(saved, tmp_path):
    path = saved(graph())
    file = tmp_path / "a.root"
    file.write_bytes(file.read_bytes()[:-20])
    with pytest.raises(InputError, match="cut short"):
        kf.read(path)


def test_missing_is_an_option_of_the_command(saved, command):
    found = command("line", saved(graph()), "--missing", "-1", "--missing", "7.3")
    assert found["values"]["slope"] == pytest.approx(np.polyfit(X[Y != 7.3], Y[Y != 7.3], 1)[0])
