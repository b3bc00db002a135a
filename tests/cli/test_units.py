"""The command heeds the units that a file gives to its columns."""

import json

import numpy as np
import pytest
from astropy import units
from astropy.table import QTable

from keenfit.cli.app import main

T = np.arange(12.0)
U = np.random.default_rng(1).normal(1 + 2 * T, 0.1)
SLOPE_ERROR = 0.1 / np.sqrt(np.sum((T - T.mean()) ** 2))


def written(path, heading, *columns):
    np.savetxt(path, np.column_stack(columns), delimiter=",", header=heading, comments="")
    return str(path)


def status(words):
    with pytest.raises(SystemExit) as stop:
        main(words)
    return stop.value.code


def slope_error(capsys, path):
    assert status(["line", str(path), "--x", "1", "--y", "2", "--yerr", "3", "--json"]) == 0
    return json.loads(capsys.readouterr().out)["errors"]["slope"]


@pytest.mark.parametrize("heading", ["t (s),U (V),dU (mV)", "t [s],U [V],dU [mV]", "t / s,U / V,dU / mV"])
def test_errors_are_converted_to_the_unit_in_the_heading_of_their_values(tmp_path, capsys, heading):
    path = written(tmp_path / "a.csv", heading, T, U, np.full(12, 100))
    assert slope_error(capsys, path) == pytest.approx(SLOPE_ERROR)


def test_errors_are_converted_to_the_declared_unit_of_their_values(tmp_path, capsys):
    path = tmp_path / "a.ecsv"
    QTable({"t": T * units.s, "U": U * units.V, "dU": np.full(12, 100) * units.mV}).write(path)
    assert slope_error(capsys, path) == pytest.approx(SLOPE_ERROR)


@pytest.mark.parametrize("heading", ["t,U (V),dU (V)", "t,U (V),dU", "t,U (mean),dU (stat)", "t,U (%),dU (%)"])
def test_other_errors_stay_as_they_are(tmp_path, capsys, heading):
    path = written(tmp_path / "a.csv", heading, T, U, np.full(12, 0.1))
    assert slope_error(capsys, path) == pytest.approx(SLOPE_ERROR)


def test_errors_in_percent_are_refused(tmp_path, capsys):
    path = written(tmp_path / "a.csv", "t (s),U (V),dU (%)", T, U, np.full(12, 2))
    assert status(["line", path, "--x", "1", "--y", "2", "--yerr", "3"]) == 2
    assert "are in %" in capsys.readouterr().err


@pytest.fixture
def angles(tmp_path):
    angle = np.arange(5, 181, 10.0)
    path = written(tmp_path / "a.csv", "angle (deg),I", angle, 5 * np.cos(np.radians(angle - 20)))
    return [path, "--x", "1", "--y", "2", "--yerr", "0.1", "--json"]


@pytest.mark.parametrize("formula", ["a*cos(x - p)", "a*cos(x - 20)", "a*sin(x)/x", "a*cos(2*(x - p)) + b"])
def test_degrees_without_their_conversion_are_refused(angles, capsys, formula):
    assert status(["curve", *angles, formula]) == 2
    assert "is in degrees" in capsys.readouterr().err


@pytest.mark.parametrize("formula", ["a*cos(deg2rad(x - 20))", "a*cos((x - 20)*pi/180)", "a*cos(k*(x - 20))"])
def test_degrees_with_a_conversion_or_a_fitted_factor(angles, capsys, formula):
    assert status(["curve", *angles, formula]) == 0
    assert json.loads(capsys.readouterr().out)["values"]["a"] == pytest.approx(5)


def test_replicates_whose_headings_name_different_units_are_refused(tmp_path, capsys):
    options = ["--x", "1", "--y", "2", "--y", "3", "--json"]
    assert status(["line", written(tmp_path / "a.csv", "t,a (V),b (mV)", T, U, 1000 * U), *options]) == 2
    assert "one unit" in capsys.readouterr().err
    assert status(["line", written(tmp_path / "b.csv", "t,U (run 1),U (run 2)", T, U, U), *options]) == 0
    assert json.loads(capsys.readouterr().out)["values"]["slope"] == pytest.approx(np.polyfit(T, U, 1)[0])
