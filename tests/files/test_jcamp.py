"""JCAMP-DX in all its encodings."""

import contextlib
from itertools import groupby, pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from keenfit.errors import InputError
from keenfit.files.formats.jcamp import read_jcamp

EVEN = "##FIRSTX=400\n##LASTX=410\n##NPOINTS=6\n"


def block(data, form="XYDATA=(X++(Y..Y))", header=EVEN, title="band"):
    return f"##TITLE={title}\n##JCAMP-DX=4.24 $$ by hand\n{header}##{form}\n{data}##END=\n"


def lettered(number, positive, negative):
    digits = str(abs(number))
    return (negative if number < 0 else positive)[int(digits[0])] + digits[1:]


def encoded(values, form):
    if form in ("AFFN", "PAC"):
        return "".join(
            format(value, " .6E" if form == "AFFN" else "+d").rjust(15 * (form == "AFFN")) for value in values
        )
    words = [lettered(value, "@ABCDEFGHI", " abcdefghi") for value in values]
    if "DIF" in form:
        words[1:] = [lettered(after - before, "%JKLMNOPQR", " jklmnopqr") for before, after in pairwise(values)]
    if "DUP" in form:
        runs = [(word, len(list(run))) for word, run in groupby(words)]
        words = [word + lettered(count, " STUVWXYZs", "") * (count > 1) for word, count in runs]
    return "".join(words)


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(
    st.lists(st.tuples(st.integers(-60, 60) | st.integers(-99999, 99999), st.integers(1, 12)), min_size=2, max_size=8),
    st.sampled_from(["AFFN", "PAC", "SQZ", "SQZDUP", "DIF", "DIFDUP"]),
    st.integers(2, 25),
    st.sampled_from([0.482, -1.93]),
)
def test_every_encoding_comes_back(runs, form, width, step):
    y = [value for value, count in runs for _ in range(count)]
    x = 4000 + step * np.arange(len(y))
    stride = width - ("DIF" in form)
    lines = "".join(f"{x[at] / 0.1:.0f}{encoded(y[at : at + width], form)}\n" for at in range(0, len(y), stride))
    header = f"##FIRSTX={x[0]}\n##LASTX={x[-1]}\n##XFACTOR=0.1\n##YFACTOR=2.5E-1\n##NPOINTS={len(y)}\n"
    table = read_jcamp(block(lines, header=header), "band", None)
    assert table["y"].tolist() == [value / 4 for value in y]
    assert table["x"] == pytest.approx(x, rel=1e-12)


@pytest.mark.parametrize(
    ("data", "y"),
    [
        ("400 1,2,3\n406 4 ? 6 $$ a gap\n", [1, 2, 3, 4, None, 6]),
        ("400 1e1 2E1 3E1\n406 -.5 1.5E-1-2\n", [10, 20, 30, -0.5, 0.15, -2]),
        ("400E5E7e1\n406E1E2E\n", [55, 57, -51, 51, 52, 5]),
        ("400 A0JT\n404 A2%Tk\n410 A0\n", [10, 11, 12, 12, 12, 10]),
    ],
)
def test_lines_decoded_by_hand(load, data, y):
    table = load(block(data, header=EVEN + "##X_UNITS= 1/CM\n"))
    assert (table["x"].tolist(), table["y"].tolist(), table.label("x")) == (
        [400, 402, 404, 406, 408, 410],
        y,
        "x / 1/CM",
    )


@pytest.mark.parametrize(
    ("form", "data"),
    [
        ("XYPOINTS=(XY..XY)", "40,1; 41,2\n47, 3\n"),
        ("PEAK TABLE= (XY..XY)", "40,1 41,2 47,3\n"),
        ("PEAK TABLE=(XYW..XYW)", "40,1,0.5 41,2,0.5\n47,3,0.5\n"),
        ("PEAK TABLE=(XYM..XYM)", "40,1,S 41,2,D\n47,3,S\n"),
        ("XYDATA=(X++(Y..Y))", "40 1\n41 2\n47 3\n"),
    ],
)
def test_points_at_uneven_steps(load, form, data):
    table = load(block(data, form, "##XFACTOR=10\n##YFACTOR=0.5\n##FIRSTX=400\n##LASTX=470\n"))
    assert (table["x"].tolist(), table["y"].tolist()) == ([400, 410, 470], [0.5, 1, 1.5])


def test_the_blocks_of_a_link_file_keep_their_own_settings(load):
    blocks = block("400 1 2 3 4 5 6\n", header=EVEN + "##YFACTOR=2\n", title="sample")
    blocks += block("400 1 2 3 4 5 6\n", title="dark")
    contents = f"##TITLE=both\n##DATA TYPE=LINK\n##BLOCKS=2\n{blocks}##END=\n"
    with pytest.raises(InputError, match=r"several tables.*1 'sample'.*2 'dark'"):
        load(contents)
    assert (load(contents, sheet=1)["y"][-1], load(contents, sheet="dark")["y"][-1]) == (12, 6)
    with pytest.raises(InputError, match="cut short"):
        load(contents.partition("##TITLE=dark")[0])


def test_the_pages_of_ntuples(load):
    header = (
        "##NTUPLES=NMR FID\n##SYMBOL=X, R, I, N\n##VAR_DIM=3, 3, 3, 2\n##UNITS=SECONDS,,,\n##FIRST=0, 2, 40, 1\n"
        "##LAST=1, 6, 60, 2\n##FACTOR=0.5, 2,\n10, 1\n"
        "##PAGE=N=1\n##DATA TABLE=(X++(R..R)), XYDATA\n0 1 2 3\n##PAGE=N=2\n"
    )
    contents = block("0DJT\n2F\n##END NTUPLES=NMR FID\n", "DATA TABLE=(X++(I..I)), XYDATA", header)
    real, imaginary = load(contents, sheet=1), load(contents, sheet="N=2")
    assert (real["x"].tolist(), real["y"].tolist(), imaginary["y"].tolist()) == ([0, 0.5, 1], [2, 4, 6], [40, 50, 60])


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (block("400 1 2 3\n406 4 5\n"), "5 points, but 6 are announced"),
        (block("400 1 2 3\n406 4 5 6\n")[:-8], "cut short"),
        (block("400 A0JT\n404 A3%Tk\n"), "line 8: the check of the differences fails.*13.*12"),
        (block("406 4 5 6\n400 1 2 3\n"), "line 7: it opens with x = 406"),
        (block("400 1 2 3\n406 4 5 6*\n"), "line 8.*not an x followed"),
        (block("400 1 2 3\n406 4 5.5.5\n"), "line 8.*not an x followed"),
        (block("400 JJJ\n"), "needs a value before it"),
        (block("400 As99999999999\n"), "no count of repeats"),
        (block("400 1 2 3\n", header=""), "no ##FIRSTX"),
        (block("400 1\n", header="##YFACTOR=one\n"), "'one', which is not a number"),
        (block("400,1 402\n", "XYPOINTS=(XY..XY)"), "not whole points"),
        (block("", "XYDATA=(X*(Y..Y))"), "form"),
        (block("(1,2,<a>)\n", "PEAK ASSIGNMENTS=(XYA)"), "without a table"),
    ],
    ids=lambda value: "" if "\n" in value else value,
)
def test_a_damaged_file(load, contents, cause):
    with pytest.raises(InputError, match=cause):
        load(contents)


def test_a_first_value_that_disagrees_is_noted(load):
    assert "##FIRSTY is 0.001" in load(block("400 1 2 3 4 5 6\n", header=EVEN + "##FIRSTY=0.001\n")).notes[0]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.text("0123456789 .+-,?@AEeJj%ST\n", max_size=12), st.sampled_from(["(X++(Y..Y))", "(XY..XY)"]))
def test_any_line_is_read_or_refused(data, form):
    with contextlib.suppress(InputError):
        dict(read_jcamp(block(f"400{data}\n", f"XYDATA={form}", "##FIRSTX=400\n##DELTAX=1\n"), "band", None))


def nmr(rows, first, last, factor, count="##NPOINTS=4\n"):
    settings = f"##FIRSTX={first}\n##LASTX={last}\n##XFACTOR={factor}\n{count}"
    return f"##TITLE=a\n##JCAMP-DX=5\n{settings}##XYDATA=(X++(Y..Y))\n{rows}##END=\n"


def test_the_ends_give_x_and_the_lines_only_check_it(load):
    assert load(nmr("103 5 6\n101 7 8\n", 4, -2, 2))["x"].tolist() == [4, 2, 0, -2]
    assert load(nmr("0 5\n0.5 6\n1 7\n1.5 8\n", 0, 1.5, 0.01))["x"].tolist() == [0, 0.5, 1, 1.5]
    for contents in (
        nmr("103 5 6\n101 7 8\n", 4, -2, 2, count=""),
        nmr("103 5 6\n91 7 8\n", 4, -2, 2),
        nmr("0 5\n5.5 6\n11 7\n16.5 8\n", 0, 1.5, 1),
    ):
        with pytest.raises(InputError, match="LAST"):
            load(contents)
