"""The command, as users type it."""

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import uproot
from distributed import LocalCluster

import keenfit as kf
from keenfit.cli.app import main

PEAK = "ns*normal(mu, sigma) + nb*exponential(tau)"
EVENTS = kf.sample(PEAK, 1500, {"ns": 1, "mu": 0, "sigma": 0.1, "nb": 2, "tau": 1}, range=(-1.2, 1.2), rng=0)
COUNTS, EDGES = np.histogram(EVENTS, 25, (-1, 1))
X = np.arange(12.0)
Y = np.random.default_rng(0).normal(8 * np.exp(-X / 4), 0.1)


@pytest.fixture
def keenfit(tmp_path, monkeypatch, capsys):
    """Runs it in a folder with a few files, and returns its JSON, its summary, or its complaint."""
    monkeypatch.chdir(tmp_path)
    pd.DataFrame({"x": X, "y": Y, "yerr": 0.1}).to_csv("points.csv", index=False)
    pd.DataFrame({"t": X, "volts": Y, "noise": 0.2}).to_csv("named.csv", index=False)
    pd.DataFrame({"mass": EVENTS}).to_csv("events.csv", index=False)
    pd.DataFrame({"low": EDGES[:-1], "high": EDGES[1:], "counts": COUNTS, "mid": EDGES[1:] - 0.04}).to_csv(
        "bins.csv", index=False
    )

    def run(line, *words, status=0):
        with pytest.raises(SystemExit) as ended:
            main([*line.split(), *words])
        out, err = capsys.readouterr()
        assert ended.value.code == status, err
        return json.loads(out, parse_constant=pytest.fail) if "--json" in line else " ".join((out + err).split())

    return run


def assert_same(printed, result):
    assert printed["values"] == pytest.approx(dict(result.values), rel=1e-6)
    assert printed["errors"] == pytest.approx(dict(result.errors), rel=1e-4)
    assert (printed["ndof"], printed["valid"]) == (result.ndof, True)


def test_a_line_by_its_headers(keenfit):
    printed, (coefficients, covariance) = (
        keenfit("line points.csv --json"),
        np.polyfit(X, Y, 1, w=X * 0 + 10, cov="unscaled"),
    )
    assert [printed["values"]["slope"], printed["errors"]["slope"]] == pytest.approx(
        [coefficients[0], covariance[0, 0] ** 0.5]
    )
    assert {"poor-fit", "curvature"} <= {finding["code"] for finding in printed["findings"]}


@pytest.mark.parametrize(
    ("options", "yerr", "used"),
    [
        ("points.csv --x 1 --y 2", None, "x, y"),
        ("points.csv --sigma 0.3", 0.3, "Not used: 'yerr'"),
        ("named.csv --x t --y Volts --yerr 3", 0.2, "x = t, y = volts, yerr = noise"),
        ("named.csv --yerr noise", 0.2, "x = t, y = volts"),
    ],
)
def test_the_choice_of_columns(keenfit, options, yerr, used):
    assert_same(keenfit(f"curve {options} a*exp(-x/tau) --json"), kf.fit(kf.LeastSquares("a*exp(-x/tau)", X, Y, yerr)))
    assert used in keenfit(f"curve {options} a*exp(-x/tau)")


def test_a_column_is_the_variable_only_where_the_formula_has_no_x(keenfit):
    assert list(keenfit("curve named.csv a*exp(-t/tau) --x t --y volts --json")["values"]) == ["a", "tau"]
    assert list(keenfit("curve named.csv a*exp(-x/t) --x t --y volts --json")["values"]) == ["a", "t"]


def test_minus_signs_limits_and_fixed_values(keenfit):
    printed = keenfit(
        "curve points.csv -h*exp(x/tau)+c --start h=-5 --limit tau=-3:-1 --fix c=-1e-1 --intervals --json"
    )
    assert (printed["values"]["tau"], printed["values"]["c"], printed["errors"]["c"]) == (-3, -0.1, 0)
    assert printed["intervals"]["tau"][0] == -3


def test_errors_in_x_in_cells_and_empty_cells(keenfit):
    Path("cells.txt").write_text("t;n\n1+-0,1;10+-1\n2+-0,1;\n3+-0,2;31+-2\n4+-0,1;39+-1\n")
    printed = keenfit("line cells.txt --json")
    assert_same(printed, kf.fit_line([1, 3, 4], [10, 31, 39], [1, 2, 1], xerr=[0.1, 0.2, 0.1]))
    assert "1 of the 4 points was left out" in printed["findings"][-1]["message"]


def test_events_and_histograms(keenfit):
    assert_same(
        keenfit("unbinned events.csv --range -1 1 --json", PEAK), kf.fit(kf.Unbinned(PEAK, EVENTS, range=(-1, 1)))
    )
    with uproot.recreate("run.root") as file:
        file["h"] = COUNTS, EDGES
    expected = kf.fit(kf.Binned(PEAK, COUNTS, EDGES))
    for source in ("events.csv --bins 25 --range -1 1", "bins.csv", "bins.csv --x mid --counts 3", "run.root:h"):
        assert_same(keenfit(f"binned {source} --json", PEAK), expected)
    assert "outside the range" in keenfit("binned events.csv --bins 25 --range -1 1", PEAK)


def test_bins_in_any_order_and_with_gaps(keenfit):
    pd.read_csv("bins.csv").drop(index=[3, 4])[::-1].to_csv("holes.csv", index=False)
    printed = keenfit("binned holes.csv --json --plot holes.png", PEAK)
    assert_same(printed, kf.fit(kf.Binned(PEAK, COUNTS, EDGES, range=[(-1, -0.76), (-0.6, 1)])))
    sides = kf.fit(kf.Unbinned("n*exponential(tau)", EVENTS, range=[(-1, -0.4), (0.4, 1)]))
    assert_same(keenfit("unbinned events.csv n*exponential(tau) --range -1 1 --gap -.4 .4 --json"), sides)


def test_templates_and_their_bootstrap(keenfit):
    made = {"sig": np.array([50, 600, 300, 50]), "bkg": np.array([500, 250, 150, 100])}
    pd.DataFrame({"data": [300, 420, 190, 90], **made, "w2": 2 * made["sig"]}).to_csv("t.csv", index=False)
    with uproot.recreate("t.root") as file:
        for name, counts in pd.read_csv("t.csv").items():
            file[name] = counts.to_numpy(float), np.arange(5.0)
    columns = "--counts data --template sig --template bkg"
    for file in ("t.csv", "t.root"):
        assert_same(keenfit(f"templates {file} {columns} --json"), kf.fit(kf.Templates([300, 420, 190, 90], made)))
    weighted = kf.fit(kf.Templates([300, 420, 190, 90], made, variances={"sig": 2 * made["sig"]}))
    assert_same(keenfit(f"templates t.csv {columns} --variance sig=w2 --json --plot t.svg"), weighted)
    assert "total error" in keenfit(f"templates t.csv {columns} --method fixed --bootstrap 200")


def test_the_files_that_it_writes(keenfit):
    Path("odd.csv").write_text("<script>,$x_{\n" + "".join(f"{x},{y}\n" for x, y in zip(X, Y, strict=True)))
    keenfit("curve odd.csv a*exp(-x/tau) --plot fit.pdf --report fit.html --save fit.json --bootstrap 50 --logy")
    assert Path("fit.pdf").read_bytes().startswith(b"%PDF")
    assert "x = &lt;script&gt;" in Path("fit.html").read_text("utf-8")
    assert kf.load("fit.json").values["tau"] == pytest.approx(4, abs=0.2)


def test_an_invalid_fit_exits_with_1(keenfit):
    printed = keenfit("curve points.csv a*b*exp(-x/tau) --json --intervals --plot failed.png", status=1)
    assert (printed["valid"], printed["errors"]["a"], printed["findings"][0]["code"]) == (False, None, "degenerate")


def test_an_outlier_is_placed_in_the_file(keenfit):
    Path("spike.csv").write_text(
        "# note\nx,y\n" + "".join(f"{x},{y + 2 * (x == 5)}\n" for x, y in zip(X, Y, strict=True))
    )
    assert "In the file: line 8" in keenfit("curve spike.csv a*exp(-x/tau) --sigma 0.1")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("line named.csv", "1 't', 2 'volts', 3 'noise'"),
        ("line points.csv --x 1", "--y"),
        ("line named.csv --x t --y vots", "Did you mean 'volts'"),
        ("line points.csv --fix slop=1", "Did you mean 'slope'"),
        ("line points.csv --start slope", "NAME=1"),
        ("line points.csv --start slope=1,intercept=2", "Repeat"),
        ("line points.csv --start slope=one", "must be a number"),
        ("line points.csv --limit slope=1", "LOW:HIGH"),
        ("line points.csv --sigma -1", "above 0"),
        ("line points.csv --sigma 1 --yerr 3", "not both"),
        ("line points.csv --x 1 --y 2 --yerr 1", "points.csv, line 2, column 'x': yerr is 0"),
        ("line missing.csv", "cannot be read"),
        ("line points.csv --plto a.png", "--plot"),
        ("line points.csv --plot a.txt", ".png"),
        ("line points.csv --plot nowhere/a.png", "does not exist"),
        ("line points.csv --report ./points.csv", "overwrite the input"),
        ("line points.csv --save link.csv", "overwrite the input"),
        ("line points.csv --save a --report a", "Two outputs"),
        ("line *.parquet", "no Parquet file"),
        ("curve points.csv a*e^x", "exp("),
        ("unbinned events.csv normal(m,s)", "--range"),
        ("unbinned events.csv normal(m,s) --range 5 6", "No event"),
        ("binned events.csv normal(m,s) --range 0 1", "--bins"),
        ("binned bins.csv normal(m,s) --low 2 --high 1 --counts 3", "line 2"),
        ("binned bins.csv normal(m,s) --low 1 --high 2 --counts 4", "line 2, column 'mid'"),
        ("templates bins.csv --counts 3 --template 3", "twice"),
    ],
)
def test_bad_input_exits_with_2_and_names_the_cause(keenfit, line, cause):
    with contextlib.suppress(OSError):  # on Windows it takes a privilege
        Path("link.csv").symlink_to("points.csv")
    if "link.csv" in line and not Path("link.csv").exists():
        pytest.skip("this system makes no symbolic links")
    before = Path("points.csv").read_bytes()
    assert cause in keenfit(line, status=2)
    assert Path("points.csv").read_bytes() == before


@pytest.mark.parametrize("command", ["", "line", "curve", "unbinned", "binned", "templates"])
def test_help_has_examples(keenfit, command):
    assert f"Examples: keenfit {command}".strip() in keenfit(f"{command} --help")


@pytest.mark.processes
def test_standard_input_in_a_real_process(tmp_path):
    (path := tmp_path / "in.txt").write_text("0 1.1\n1 2.9\n2 5.1\n3 6.9\n")

    def run(*words):
        with path.open() as stream:
            return subprocess.run(
                [sys.executable, "-m", "keenfit", "line", "-", *words], stdin=stream, capture_output=True, text=True
            )

    done = run("--json")
    assert (json.loads(done.stdout)["values"]["slope"], done.stderr) == (pytest.approx(1.96), "")
    assert run("--save", str(path)).returncode == 2


@pytest.mark.processes
def test_parquet_files_here_and_on_a_cluster(keenfit):
    for k, part in enumerate(np.array_split(EVENTS, 3)):
        pd.DataFrame({"mass": [*part, None], "w": 2.0}).to_parquet(f"part{k}.parquet", row_group_size=200)
    expected = kf.fit(kf.Unbinned(PEAK, EVENTS, range=(-1, 1)))
    printed = keenfit("unbinned part*.parquet --x mass --range -1 1 --json --plot all.png", PEAK)
    assert_same(printed, expected)
    assert "3 of the 1,503 events were left out" in printed["findings"][-2]["message"]
    with LocalCluster(n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None) as cluster:
        words = f"part*.parquet --x mass --range -1 1 --json --scheduler {cluster.scheduler_address}"
        assert_same(keenfit(f"unbinned {words}", PEAK), expected)
        assert keenfit(f"binned {words} --bins 25 --weights w", PEAK)["values"]["nb"] == pytest.approx(
            2 * expected.values["nb"], rel=0.02
        )
    pd.DataFrame({"mass": [0.1, np.inf]}).to_parquet("part3.parquet")
    assert "part3.parquet, row 2" in keenfit("unbinned part*.parquet --x mass --range -1 1", PEAK, status=2)


def test_a_sheet_by_name(keenfit):
    with pd.ExcelWriter("runs.xlsx") as book:
        for name, y in (("first", -Y), ("second", Y)):
            pd.DataFrame({"x": X, "y": y}).to_excel(book, sheet_name=name, index=False)
    assert "--sheet" in keenfit("line runs.xlsx", status=2)
    assert_same(keenfit("line runs.xlsx --sheet second --json"), kf.fit_line(X, Y))
