"""No option is dropped: each one is used, or refused with the reason."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import typer
import uproot

import keenfit as kf
from keenfit.cli.app import app, main

X = np.arange(8.0)
REPLICATES = np.random.default_rng(3).normal(1 + 2 * X, 0.2, (3, 8))
COMMANDS = typer.main.get_command(app).commands
OPTIONS = [
    pytest.param(name, option, id=f"{name} {option.opts[0]}")
    for name, command in COMMANDS.items()
    for option in command.params
    if option.param_type_name == "option"
]
WORKSPACE = {
    "channels": [
        {
            "name": "c",
            "samples": [
                {"name": "s", "data": [12], "modifiers": [{"name": "mu", "type": "normfactor", "data": None}]},
                {"name": "b", "data": [50], "modifiers": []},
            ],
        }
    ],
    "observations": [{"name": "c", "data": [55]}],
    "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
    "version": "1.0.0",
}


@pytest.fixture
def keenfit(tmp_path, monkeypatch, capsys):
    """Runs a command, and returns its JSON or else all that it printed."""
    monkeypatch.chdir(tmp_path)
    columns = {"t": X, **dict(zip("abc", REPLICATES, strict=True)), "down": 0.1 + X / 50, "up": 0.3}
    pd.DataFrame(columns).to_csv("r.csv", index=False)
    Path("w.json").write_text(json.dumps(WORKSPACE))

    def run(line, *words, status=0):
        with pytest.raises(SystemExit) as ended:
            main([*line.split(), *words])
        out, err = capsys.readouterr()
        assert ended.value.code == status, err
        return json.loads(out) if "--json" in line and not status else " ".join((out + err).split())

    return run


@pytest.mark.parametrize(("command", "option"), OPTIONS)
def test_every_option_of_every_command_refuses_what_it_would_drop(keenfit, command, option):
    spelling = option.opts[0]
    if option.is_flag:
        for opposite in option.secondary_opts:
            assert "contradict" in keenfit(command, spelling, opposite, status=2)
        return
    values = ["1"] * option.nargs
    if not option.multiple:
        assert f"{spelling} is given 2 times" in keenfit(command, spelling, *values, spelling, *values, status=2)
    assert "is empty" in keenfit(command, spelling, *values[1:], "", status=2)
    assert "needs a value" in keenfit(command, spelling, *values[1:], "--fix", status=2)


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("line r.csv --x=t --x a --y b", "--x is given 2 times"),
        ("line r.csv --x t --y a --start slope=1 --start slope=2", "names slope twice"),
        ("line r.csv --x t --y a --start slope=1 --fix slope=2", "--start slope has no effect"),
        ("line r.csv --x t --y a --limit slope=0: --fix slope=2", "--limit slope has no effect"),
        ("line r.csv --x t --y a --logx", "--logx has no effect"),
        ("line r.csv --x t --y a --seed 0", "--seed has no effect"),
        ("line r.csv r.csv --x t --y a --intervals", "--intervals has no effect"),
        ("line r.csv r.csv --x t --y a --bootstrap 10", "--bootstrap has no effect"),
        ("line *.parquet --x t --y a --monthfirst", "--monthfirst has no effect"),
        ("line r.csv --x t --y a --y a", "used twice"),
        ("line r.csv --x t --y a --y b --yerr down --yerr up", "not that of a second --y"),
        ("line r.csv --x t --y a --y b --sigma 0.2 --xerr 0.1", "share their x"),
        ("line r.csv --x t --y a --yerr down --yerr up --yerr c", "may be given twice"),
        ("line r.csv --x t --y a --yerr down --yerr up --sigma 1", "not both"),
        ("line r.csv --x t --y a --sigma 1 --sigma 2", "one --sigma"),
        ("line r.csv --x a --y b --yerr down --yerr t", "line 2, column 't'"),
        ("line r.csv --x t --y a --derive p=2*q --derive q=slope", "no earlier --derive"),
        ("line r.csv --x t --y a --derive pi=slope", "hide the constant"),
        ("templates r.csv --counts a --template b --resample both", "--resample has no effect"),
        ("templates r.csv --counts a --template b --x t --low down", "not both"),
        ("workspace w.json --toys 100", "--toys has no effect"),
        ("workspace w.json --cls --toys 0 --seed 1", "--seed has no effect"),
        ("workspace w.json --logy", "--logy has no effect"),
    ],
)
def test_options_that_cannot_all_hold(keenfit, line, cause):
    assert cause in keenfit(line, status=2)


def test_histograms_take_no_columns(keenfit):
    with uproot.recreate("h.root") as file:
        for name in "ds":
            file[name] = np.array([3.0, 5.0]), np.arange(3.0)
    assert "--variance has no effect" in keenfit("templates h.root --counts d --template s --variance s=v", status=2)


@pytest.mark.parametrize(("option", "errors"), [("", None), ("--sigma 0.2", 0.2), ("--yerr down", 0.1 + X / 50)])
def test_replicates_are_pooled(keenfit, option, errors):
    printed = keenfit(f"line r.csv --x t --y a --y b --y c {option} --json")
    weights = None if errors is None else np.tile(np.ones(8) / errors, 3)
    scaling = True if errors is None else "unscaled"
    (slope, _), covariance = np.polyfit(np.tile(X, 3), REPLICATES.ravel(), 1, w=weights, cov=scaling)
    assert printed["values"]["slope"] == pytest.approx(slope)
    assert printed["errors"]["slope"] == pytest.approx(covariance[0, 0] ** 0.5)
    assert (printed["ndof"], printed["columns"]["y3"]) == (22, "c")


def test_replicates_with_gaps_a_range_and_errors_in_their_cells(keenfit):
    Path("c.csv").write_text("t,a,b,n\n1,2+-1,3+-2,1\n2,4+-1,,2\n3,7+-1,6+-2,3\n9,0+-1,0+-1,4\n")
    printed = keenfit("curve c.csv m+0*x --x t --y a --y b --range 0 5 --json")
    assert printed["values"]["m"] == pytest.approx(np.average([2, 4, 7, 3, 6], weights=[4, 4, 4, 1, 1]))
    assert "but not 'n'" in keenfit("line c.csv --x t --y a --y n", status=2)


def test_replicates_of_counts(keenfit):
    Path("c.csv").write_text("t,a,b,c\n1,2,3,1\n2,4,0,-2\n3,7,6,3\n")
    assert keenfit("curve c.csv m+0*x --x t --y a --y b --poisson --json")["values"]["m"] == pytest.approx(22 / 6)
    assert "line 3, column 'c'" in keenfit("curve c.csv m+0*x --x t --y a --y c --poisson", status=2)


def test_replicates_in_different_units_are_refused(keenfit):
    Path("c.csv").write_text("t,a,b\ns,V,mV\n1,2,3000\n2,4,4100\n3,7,6000\n")
    assert "one unit" in keenfit("line c.csv --x t --y a --y b", status=2)


def test_an_outlier_is_placed_in_its_replicate(keenfit):
    frame = pd.read_csv("r.csv")
    frame.loc[4, "b"] += 3
    frame.to_csv("spike.csv", index=False)
    assert "In the file: line 6 of 'b'" in keenfit("line spike.csv --x t --y a --y b --y c --sigma 0.2")


def test_a_second_yerr_is_the_upper_error(keenfit):
    expected = kf.fit_line(X, REPLICATES[0], (0.1 + X / 50, np.full(8, 0.3)))
    for upper in ("up", "0.3"):
        printed = keenfit(f"line r.csv --x t --y a --yerr down --yerr {upper} --json")
        assert printed["values"] == pytest.approx(dict(expected.values))


def test_a_derived_value_may_use_an_earlier_one(keenfit):
    printed = keenfit("line r.csv --x t --y a --derive s=slope+intercept --derive back=2*(s-intercept) --json")
    assert printed["derived"]["back"] == pytest.approx([2 * printed["values"]["slope"], 2 * printed["errors"]["slope"]])


def test_search_looks_beyond_a_start_that_seems_sound(keenfit, monkeypatch):
    asked = []

    def spy(cost, **choices):
        asked.append(choices.get("search", "auto"))
        return kf.fit(cost, **choices)

    monkeypatch.setattr("keenfit.cli.running.fit", spy)
    for flag in ("", "--search", "--no-search"):
        keenfit(f"curve r.csv p+q*x --x t --y a {flag}")
    assert asked == ["auto", True, False]


@pytest.mark.parametrize("limit", ["p-q=0:0.001", "-q+p=0:0.001"])
def test_a_limit_may_be_on_a_combination(keenfit, limit):
    free = keenfit("curve r.csv p+q*x --x t --y a --json")["values"]
    assert not 0 <= free["p"] - free["q"] <= 0.001
    printed = keenfit(f"curve r.csv p+q*x --x t --y a --limit {limit} --json --save fit.json")
    assert 0 <= printed["values"]["p"] - printed["values"]["q"] <= 0.001
    assert kf.load("fit.json").values == printed["values"]
