"""Columns with two roles or two meanings, and outputs that cannot be written."""

import errno
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import uproot

import keenfit as kf
from keenfit.cli.app import main

ROWS = "1,3.5,2\n2,4.5,3\n3,7.5,2\n4,8.5,1\n"
needs_full_device = pytest.mark.skipif(not os.path.exists("/dev/full"), reason="no device that is always full")


@pytest.fixture
def keenfit(tmp_path, monkeypatch, capsys):
    """Runs a command on a file with this header, and returns its status and all that it printed."""
    monkeypatch.chdir(tmp_path)

    def run(line, header="x,y,n", rows=ROWS):
        Path("a.csv").write_text(f"{header}\n{rows}")
        with pytest.raises(SystemExit) as ended:
            main(line.split())
        return ended.value.code, "".join(capsys.readouterr())

    return run


@pytest.mark.parametrize(
    "line",
    [
        "line a.csv --x x --y x",
        "line a.csv --x x --y 1",
        "line a.csv --x X --y y --yerr n --xerr 1",
        "line a.csv --yerr y",
        "curve a.csv a*x --x 1 --y 2 --yerr y",
        "unbinned a.csv normal(m,s) --range 0 9 --x 1 --weights x",
        "binned a.csv normal(m,s) --x x --counts 1",
        "binned a.csv normal(m,s) --x x --counts n --variances 1",
        "templates a.csv --counts n --template x --x 1",
        "templates a.csv --counts n --template y --variance y=n",
    ],
)
def test_a_column_has_one_role(keenfit, line):
    status, printed = keenfit(line)
    assert (status, "used twice" in printed) == (2, True), printed


@pytest.mark.parametrize(
    "line", ["line a.csv --x 1 --y 2 --xerr n --yerr n", "binned a.csv n*uniform() --x 1 --counts n --variances n"]
)
def test_roles_that_a_column_can_share(keenfit, line):
    assert keenfit(line)[0] == 0


def test_a_histogram_is_not_its_own_template(keenfit):
    with uproot.recreate("a.root") as file:
        file["h"] = np.array([3.0, 5.0]), np.arange(3.0)
    assert keenfit("templates a.root --counts h --template h") == (
        2,
        "keenfit: A histogram is named twice among --counts and --template.\n",
    )


@pytest.mark.parametrize(
    ("header", "columns"),
    [("t,1,2\ns,V,V", "--x t --y 1"), ("t,1,2\ns,V,V", "--x t --y 2"), ("t,U,U", "--x t --y U"), ("x,y,y", "")],
)
def test_words_that_could_mean_two_columns(keenfit, header, columns):
    status, printed = keenfit(f"line a.csv {columns}", header)
    assert (status, "could mean more than one column" in printed) == (2, True), printed


def test_the_only_two_columns_may_share_a_heading(keenfit):
    assert keenfit("line a.csv", "U,U", "1,2.5\n2,3.5\n3,5\n")[0] == 0


def test_the_way_out_that_the_message_offers(keenfit, capsys):
    assert "'column 3' for '2 (column 3)'" in keenfit("line a.csv --x t --y 2", "t,1,2\ns,V,V")[1]
    with pytest.raises(SystemExit):
        main(["line", "a.csv", "--x", "t", "--y", "column 3", "--json"])
    assert json.loads(capsys.readouterr().out)["values"]["slope"] == pytest.approx(-0.4)


def test_one_channel_is_not_fitted_against_another_by_default(keenfit):
    status, printed = keenfit("line a.csv", "Sample Rate,1000\nCH1,CH2", "2.5,1\n1.5,7\n3.5,2\n")
    assert (status, "only given as a step" in printed) == (2, True)
    printed = keenfit("line a.csv --json", "CH1,Start,Increment,\nVolt,0,0.5", "1.0,\n2.1,\n3.0,\n")[1]
    assert json.loads(printed)["values"]["slope"] == pytest.approx(2)


def test_errors_that_were_passed_over_are_named(keenfit):
    assert "Not used: 'yerr'" in keenfit("line a.csv --x x --y y", "x,y,yerr")[1]


@pytest.fixture
def full_disk(monkeypatch):
    def fail(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(os, "fsync", fail)


@pytest.mark.usefixtures("full_disk")
@pytest.mark.parametrize(("option", "name"), [("--plot", "a.png"), ("--report", "a.html"), ("--save", "a.json")])
def test_a_full_disk_keeps_the_earlier_file(keenfit, option, name):
    Path(name).write_text("earlier")
    status, printed = keenfit(f"line a.csv {option} {name}")
    assert status == 2
    assert printed.splitlines()[-1].startswith(f"keenfit: {name} cannot be written: No space left on device.")
    assert (Path(name).read_text(), sorted(os.listdir())) == ("earlier", sorted(["a.csv", name]))


@pytest.mark.usefixtures("full_disk")
@pytest.mark.parametrize("method", ["save", "report"])
def test_a_full_disk_in_python(tmp_path, method):
    with pytest.raises(kf.InputError, match="No space left"):
        getattr(kf.fit_line([1, 2, 3], [2, 4, 7]), method)(tmp_path / "out")
    assert not os.listdir(tmp_path)


def in_a_process(folder, line, **streams):
    (folder / "a.csv").write_text(f"x,y,n\n{ROWS}")
    buffered = {key: value for key, value in os.environ.items() if key != "PYTHONUNBUFFERED"}
    command = [sys.executable, "-m", "keenfit", *line.split()]
    return subprocess.run(command, cwd=folder, text=True, env=buffered, **{"stderr": subprocess.PIPE} | streams)


@needs_full_device
@pytest.mark.parametrize("line", ["line a.csv", "line a.csv --json", "--version", "line --help"])
@pytest.mark.processes
def test_standard_output_on_a_full_disk(tmp_path, line):
    with open("/dev/full", "w") as full:
        done = in_a_process(tmp_path, line, stdout=full)
    assert (done.returncode, len(done.stderr.splitlines()), "No space left" in done.stderr) == (2, 1, True)


@needs_full_device
@pytest.mark.processes
def test_even_the_message_cannot_be_written(tmp_path):
    with open("/dev/full", "w") as full:
        assert in_a_process(tmp_path, "line a.csv", stdout=full, stderr=full).returncode == 2


@pytest.mark.processes
def test_a_closed_pipe_costs_no_file(tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "w") as pipe:
        done = in_a_process(tmp_path, "line a.csv --save a.json", stdout=pipe)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert kf.load(tmp_path / "a.json").values["slope"] == pytest.approx(1.8)


@pytest.mark.parametrize("option", ["--separator ,", "--decimal .", "--monthfirst"])
def test_a_reading_option_that_the_only_file_has_no_use_for(keenfit, option):
    np.save("b.npy", [[1, 3.5], [2, 4.5], [3, 7.5], [4, 8.5]])
    status, printed = keenfit(f"line b.npy {option}")
    assert status == 2
    assert f"{option.split()[0]} has no effect" in printed
    assert keenfit(f"line a.csv b.npy --x 1 --y 2 {option}")[0] == 0


def test_no_heading_of_the_table_repeats(keenfit):
    keenfit("line a.csv --derive slope_error=slope*2 --table out.csv")
    header, row = (line.split(",") for line in Path("out.csv").read_text(encoding="utf-8-sig").splitlines())
    cells = dict(zip(header, row, strict=True))
    assert len(cells) == len(header)
    assert float(cells["slope_error (parameter)"]) == pytest.approx(3.6)


def test_signed_errors_get_advice_that_works(keenfit):
    rows = "1,3.5,0,0,0.1,-0.2\n2,4.5,0,0,0.1,-0.2\n3,5.6,0,0,0.1,-0.2\n4,6.5,0,0,0.1,-0.2\n"
    line = "line a.csv --x 1 --y 2 --yerr {} --yerr up"
    assert "--yerr 'abs(col6)'" in keenfit(line.format("down"), "x,y,a,b,up,down", rows)[1]
    assert keenfit(line.format("abs(col6)"), "x,y,a,b,up,down", rows)[0] == 0
