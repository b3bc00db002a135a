"""Several files, tables, ranges, errors and formulas of columns, each against the same fit in Python."""

import csv
import json
import re
from pathlib import Path

import numpy as np
import pytest

import keenfit as kf
from keenfit.cli.app import main

X, MODEL = np.linspace(-1, 8, 46), "a*exp(-x/tau)"
RUNS = {
    f"run{k}.txt": 5 * np.exp(-X / tau) + np.random.default_rng(k).normal(0, 0.05, 46)
    for k, tau in enumerate((1, 2, 3))
}


@pytest.fixture
def keenfit(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("runs").mkdir()
    for name, y in RUNS.items():
        np.savetxt(f"runs/{name}", np.c_[X, y], header="time volts")

    def run(line, *words, status=0):
        with pytest.raises(SystemExit) as ended:
            main([*line.split(), *words])
        out, err = capsys.readouterr()
        assert ended.value.code == status, err
        return json.loads(out) if "--json" in line else " ".join((out + err).split())

    return run


@pytest.mark.parametrize("files", ["runs", "runs/*.txt", "runs/=bad.txt runs/run0.txt runs/run1.txt runs/run2.txt"])
def test_a_bad_file_gets_its_row_and_stops_nothing(keenfit, files):
    Path("runs/=bad.txt").write_text("aborted\n")
    text = keenfit(
        f"curve {files} {MODEL} --sigma 0.05 --range 0 6 --derive half=tau*log(2) --table out.csv --save {{}}.json",
        status=2,
    )
    bad, *rows = csv.DictReader(Path("out.csv").read_text().splitlines())
    assert not bad["tau"] and bad["reason"] and bad["valid"] == "False" and "FAILED" in text
    for row, (name, y) in zip(rows, RUNS.items(), strict=True):
        result = kf.fit(kf.LeastSquares(MODEL, X[(X >= 0) & (X <= 6)], y[(X >= 0) & (X <= 6)], 0.05))
        assert Path(row["file"]).name == name and float(row["pvalue"]) == pytest.approx(result.pvalue, rel=1e-4)
        assert (float(row["half"]), float(row["half_error"])) == pytest.approx(result.derive("tau*log(2)"), rel=1e-5)
        assert kf.load(name.replace("txt", "json")).values["tau"] == float(row["tau"])


def test_cells_stay_text_and_outputs_need_their_own_names(keenfit):
    Path("=1+1.txt").write_text(Path("runs/run0.txt").read_text())
    assert [one["file"] for one in keenfit("line =1+1.txt runs/run1.txt --table t.csv --json")] == [
        "=1+1.txt",
        "runs/run1.txt",
    ]
    assert Path("t.csv").read_text().splitlines()[1].startswith("'=1+1.txt,")
    assert "needs {}" in keenfit("line runs --plot a.png", status=2)
    assert "overwrite the input" in keenfit("line runs --table runs/run0.txt", status=2)
    assert "formula comes last" in keenfit("curve runs/run0.txt runs/run1.txt", status=2)
    assert "no parameter" in keenfit("line runs --derive r=1/slop", status=2)


@pytest.mark.parametrize(
    ("words", "errors"),
    [
        ("--sigma 0.05 --xerr 0.01", {"yerr": 0.05, "xerr": 0.01}),
        ("--yerr 0.05 --xerr 1%", {"yerr": 0.05, "xerr": 0.01 * abs(X)}),
        ("--sigma 0.05 --sigma 2%", {"yerr": 0.05, "relative": 0.02}),
        ("--sigma 0.02 --scatter s", {"yerr": 0.02, "scatter": "s"}),
    ],
)
def test_errors(keenfit, words, errors):
    record = keenfit(f"curve runs/run1.txt {MODEL} {words} --json")
    assert record["errors"] == pytest.approx(dict(kf.fit(kf.LeastSquares(MODEL, X, RUNS["run1.txt"], **errors)).errors))


def test_formulas_of_columns_carry_the_errors_in_their_cells(keenfit):
    length, period = np.linspace(0.2, 1, 9), np.array([0.9, 1.09, 1.27, 1.42, 1.55, 1.68, 1.8, 1.9, 2.01])
    Path("p.csv").write_text(
        "L (m),T / s,dT\n" + "".join(f"{a},{b}+-0.01,0.01\n" for a, b in zip(length, period, strict=True))
    )
    line = kf.fit_line(length, period**2, 2 * period * 0.01)
    for words in ("--y T^2", "--y T*T --yerr 2*col2*dT"):
        record = keenfit(f"line p.csv --x L {words} --derive g=4*pi^2/slope --json")
        assert record["derived"]["g"] == pytest.approx(line.derive("4*pi^2/slope")) and not record["notes"]
    assert "error of T^2 itself" in keenfit("line p.csv --x L --y T^2 --yerr dT")
    assert "line 2" in keenfit("line p.csv --x L --y log(T-1)", status=2)
    assert "no column 'U'" in keenfit("line p.csv --x L --y U^2", status=2)


def test_a_spectrum_of_counts_gets_its_table_of_peaks(keenfit):
    x = np.arange(200.0)
    counts = np.random.default_rng(0).poisson(20 + 300 * np.exp(-0.5 * ((x - 80) / 4) ** 2))
    np.savetxt("s.txt", np.c_[x, counts])
    [peak] = keenfit("curve s.txt --poisson --json --report s.html", "peaks(1, gaussian) + baseline(constant)")["peaks"]
    assert abs(peak["height"][0] - 300) < 3 * peak["height"][1] and "fwhm" in Path("s.html").read_text()
    assert "line 2" in keenfit("curve runs/run0.txt a*x --poisson", status=2)


@pytest.mark.parametrize("word", ["linear", "Gaussian", "exp", "poly2", "quadratc", "linear_fit"])
def test_the_name_of_a_model_is_no_constant(keenfit, word):
    assert "Write the model out" in keenfit(f"curve runs/run0.txt {word}", status=2)
    assert keenfit("curve runs/run0.txt mean --json")["values"]["mean"] == pytest.approx(RUNS["run0.txt"].mean())


def test_findings_name_options(keenfit):
    y = RUNS["run1.txt"].copy()
    y[20] += 1
    np.savetxt("o.txt", np.c_[X, y])
    texts = [keenfit(f"curve o.txt {words}") for words in (MODEL, "a+b*x --sigma 0.05", f"{MODEL} --limit tau=0:1")]
    assert "--loss huber" in texts[0] and "--plot" in texts[1] and "--intervals" in texts[2]
    assert not any(re.search(r"plot\(|interval\(|loss=|limits=| yerr", text) for text in texts)
