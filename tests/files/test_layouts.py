"""Files as archives and programs lay them out: read rightly, or refused by name."""

import io
import sys
from unittest import mock

import numpy as np
import pytest
from astropy.table import MaskedColumn, Table

from keenfit.cli.options import Shared
from keenfit.cli.sources import Source
from keenfit.errors import InputError
from keenfit.files.formats import bulk, stacked
from keenfit.files.layout import gaps


def lines(form, count=6):
    return "".join(form.format(k=k, square=k * k) + "\n" for k in range(count))


TWO = lines("{k} {square}.5")
THREE = lines("{k} {square}.5 0.25")
NAMELESS = ("column 1", "column 2", "column 3")


@pytest.mark.parametrize(
    ("above", "names"),
    [
        ("# y versus x", NAMELESS),
        ("# x in mm", NAMELESS),
        ("# temperature 300 K", NAMELESS),
        ("# Sample: y x", NAMELESS),
        ("# gain = high", NAMELESS),
        ("# first good run\n# taken with the long cable", NAMELESS),
        ('@ legend "y"', NAMELESS),
        ("BANK 1 6 6 CONS 1000.0 2.0 0 0 FXYE", NAMELESS),
        ("# time flux error", ("time", "flux", "error")),
        ("# time flux error\n# -1 9.5 0.25", ("time", "flux", "error")),
        ('# sample = "a silicon wafer"', NAMELESS),
        ('VARIABLES = "x" "y" "dy"', ("x", "y", "dy")),
        ("# Columns: t v dv\n# s mV mV", ("t / s", "v / mV", "dv / mV")),
        ("t v dv\n# Columns: a b c", ("t", "v", "dv")),
        ('DEF="x" "y" "dy"', ("x", "y", "dy")),
        ("# from to counts", ("from", "to", "counts")),
        ("# x y yerr\n# T = 4 K", ("x", "y", "yerr")),
        ("# nm 10 20", ("nm", "10", "20")),
        ("; x y dy", ("x", "y", "dy")),
        ("Data:   y    x    w", ("y", "x", "w")),
        ("#! FIELDS time d bias\n#! SET low -pi", ("time", "d", "bias")),
        ("#N 3\n#L Two Theta  Monitor  Det\n#C beam is back", ("Two Theta", "Monitor", "Det")),
        ("# Column 1: time (s)\n# Column 2: y\n# Column 3: x", ("time (s)", "y", "x")),
    ],
)
def test_names_come_only_from_what_is_surely_a_header(load, above, names):
    table = load(f"{above}\n{THREE}")
    assert tuple(map(table.label, table)) == names
    assert table[2].tolist() == [k * k + 0.5 for k in range(6)]


def test_rows_with_names_as_r_writes_them(load):
    assert load('"x" "y"\n' + lines('"{k}" {k} {square}.5'))["y"][2] == 4.5


@pytest.mark.parametrize(
    "above",
    [
        "sample\n6 0 0 0 1 6 0\n0 0 0 0\n3 (F12.5,2E16.6)",
        "6 0 0 0\n0.0 2.6E+02 0.0 1.0 0.15",
        "a long title here\n0 0",
        "6 3",
        "6 3 1",
        "".join(f"Setting{k} {k}\n" for k in range(1900)) + "end",
    ],
    ids=lambda above: above[:20],
)
def test_settings_in_numbers_are_no_data(load, above):
    table = load(f"{above}\n" + lines("{k}.5 {square}.5 0.25"))
    assert table[1].tolist() == [k + 0.5 for k in range(6)]
    assert "not read as data" in table.notes[0]


def test_a_count_above_a_list_of_events(load):
    events = lines("{square}.25")
    assert load("6\n" + events).rows == 6
    assert load("7\n" + events).rows == 7


def packed(count, width):
    counts = np.random.default_rng(0).poisson(100, count).astype(str)
    return "".join(" ".join(counts[start : start + width]) + "\n" for start in range(0, count, width))


@pytest.mark.parametrize(
    ("above", "count"),
    [
        ("10.0 0.1 15.9 silicon", 60),
        ("10.0 15.6 0.1", 57),
        ("10.0 0.1 15.9", 120),
        ("BANK 1 57 6 CONST 1000.0 2.0 0 0 STD", 60),
        ("_STEPSIZE=0.02\n_COUNTS", 60),
        ("# points: 25003", 25003),
    ],
)
def test_a_packed_series_is_refused(load, above, count):
    with pytest.raises(InputError, match="packed 10 values a line"):
        load(f"{above}\n{packed(count, 10)}")


@pytest.mark.parametrize("above", ["", "# 6 rows, on 30 May\n", "# run 17\n", "# 60 values\na b c d e f g h i j\n"])
def test_a_wide_table_is_not_packed(load, above):
    assert load(above + packed(60, 10)).rows == 6


def test_rows_that_wrap_are_refused(load):
    with pytest.raises(InputError, match="over 2 lines"):
        load("a b c d\n" + lines("{k}.0 1.5\n4.5 {square}.5"))


@pytest.mark.parametrize("kind", ["ascii.ecsv", "ascii.ipac", "ascii.mrt", "votable", "ascii.rdb"])
def test_the_formats_of_astropy(load, kind):
    columns = {"name": ["a b", "c", "d"], "t": [1.5, 2.5, -9], "flux": MaskedColumn([10.25, 0, 12.5], mask=[0, 1, 0])}
    stream = io.BytesIO() if kind == "votable" else io.StringIO()
    Table(columns, units={"t": "d"}).write(stream, format=kind)
    table = load(stream.getvalue(), missing=-9)
    assert table["t"].tolist() == [1.5, 2.5, None]
    assert table["flux"].tolist() == [10.25, None, 12.5]
    assert table.label("t") == ("t" if kind == "ascii.rdb" else "t / d")
    if kind == "ascii.ecsv":
        assert "cut short" in load(stream.getvalue()[:-2]).notes[0]


def test_a_catalogue_with_a_vector_among_its_columns(load, monkeypatch):
    contents = "#   1 FLUX_APER  Flux [count]\n#   3 X_IMAGE  Position [pixel]\n" + THREE
    assert load(contents)["X_IMAGE"].tolist() == [0.25] * 6
    monkeypatch.setitem(sys.modules, "astropy.io.ascii", None)
    with pytest.raises(InputError, match=r"SExtractor.*keenfit\[fits\]"):
        load(contents)


def test_the_tables_of_a_qdp_file(load):
    contents = "READ SERR 2\n@look.pco\n1 2.5 0.1\n2 3.5 0.2\nNO NO NO\n1 7.5 0.1\n2 8.5 0.3\n"
    assert load(contents, sheet=2)[3].tolist() == [0.1, 0.3]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ("|   t|   mag|\n" + lines("  {k}.5  1{k}.25 ")[:-4], "cut short"),
        ('<VOTABLE><RESOURCE><TABLE><DATA><FITS><STREAM href="other.fits"/>', "another file"),
        ("<VOTABLE><RESOURCE><TABLE><DATA><TABLEDATA><TR><TD>1", "cut short"),
    ],
)
def test_an_archives_table_that_is_not_whole(load, contents, cause):
    with pytest.raises(InputError, match=cause):
        load(contents)


EMSA = (
    "#FORMAT : EMSA/MAS\n#NPOINTS : 4.\n#XUNITS : eV\n#XPERCHAN-eV: 10.\n#OFFSET : -20\n#DATATYPE : {}\n#SPECTRUM :\n"
)


@pytest.mark.parametrize(("kind", "rows"), [("Y", "5, 9, 4,\n3,\n"), ("XY", "-20, 5, -10, 9\n0, 4\n10, 3\n")])
def test_an_emsa_spectrum(load, kind, rows):
    table = load(EMSA.format(kind) + rows + "#ENDOFDATA :\n")
    assert table.label("x") == "x / eV"
    assert table["x"].tolist() == [-20, -10, 0, 10]
    assert table["y"].tolist() == [5, 9, 4, 3]
    for contents, cause in ((rows, "cut short"), (f"{rows}1, 2\n#ENDOFDATA :\n", "NPOINTS")):
        with pytest.raises(InputError, match=cause):
            load(EMSA.format(kind) + contents)


@pytest.mark.parametrize(
    ("cell", "names"), [("(-{k}.5e+00dB,9.0e+01°)", ("gain", "phase")), ("-{k}.5e+00,9.0e+01", ("real", "imag"))]
)
def test_a_stepped_ac_analysis_of_ltspice(load, cell, names):
    steps = (f"Step Information: R={value}  (Run: {run}/2)\n" for run, value in ((1, "500"), (2, "1K")))
    contents = "Freq.\tV(out)\n" + "".join(step + lines("1.0e+0{k}\t" + cell) for step in steps)
    table = load(contents.encode("cp1252"), sheet="1K")
    assert table.line(0) == 10
    assert [table[position][1] for position in (1, 2, 3)] == [10, -1.5, 90]
    assert all(name in full for name, full in zip(names, table.names[1:], strict=True))


@pytest.mark.parametrize(
    ("xs", "place"),
    [
        ([1, 2, 3, 4, 5, 1, 2], "line 6"),
        ([3, 2, 1] * 3, "line 4 and line 7"),
        ([1, 1, 2, 2, 3, 3, 4, 4, 1.5, 2.5], "line 9"),
        ([1, 2, 3, 4, 5, 4, 3, 2, 1], None),
        ([1, 2, 3, 4, 6, 5, 7, 8], None),
        ([5, 2, 9, 4, 1, 8, 3], None),
    ],
)
def test_an_x_that_starts_again_is_noted(load, xs, place):
    notes = load("".join(f"{x} 0.5\n" for x in xs)).notes
    assert [note.partition(",")[0] for note in notes] == (
        [f"Column 'column 1' starts again on {place}"] if place else []
    )


def test_a_likely_mark_for_no_reading_is_pointed_out(load):
    for last, is_noted in (("-99.99", True), ("9.9E+37", True), ("-98.5", False)):
        table = load(f"{TWO}6 {last}\n")
        assert table[2][-1] == float(last)
        assert any("missing=" in note for note in table.notes) == is_noted


LONG = "x,y\n" + lines("{k},{square}.50", 200)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
@pytest.mark.parametrize(
    ("start", "length"), [(2, 256), (603, 512), (600, 512), (602, 3), (LONG.index("\n70,") + 1, 9)]
)
def test_a_zeroed_block_is_refused(load, encoding, start, length):
    contents = (LONG[:start] + "\0" * length + LONG[start + length :]).encode(encoding)
    line = LONG.count("\n", 0, start) + 1
    with pytest.raises(InputError, match=f"damaged: line {line} holds {length} NUL"):
        load(contents)
    with mock.patch.multiple(bulk, HEAD_BYTES=400, TAIL_BYTES=120), pytest.raises(InputError, match="damaged"):
        load(contents)


def test_padding_with_zeros_is_no_damage(load):
    assert load("".join(line.ljust(200, "\0") + "\n" for line in LONG.splitlines())).rows == 200
    assert load("Run1\0\0\0\0\n" + LONG[:-1] + "\0\n").rows == 200
    table = load(LONG[:-5] + "\0" * 512)
    assert table.rows == 199
    assert "512 NUL bytes" in table.notes[-1]


@pytest.mark.parametrize("quickly", [False, True])
@pytest.mark.parametrize(
    ("form", "cut", "rows", "note"),
    [
        ("{k},1.{k:03}e-05", 1, 200, None),
        ("{k},1.{k:03}e-05", 2, 199, "cut short, was not read"),
        ("{k},1.{k:03}e-05", 3, 199, "cut short, was not read"),
        ("{k},{square}.50", 5, 199, "cut short, was not read"),
        ("{k},{square}", 2, 200, "may be cut short"),
        ("{k},{square}", 1, 200, None),
    ],
)
def test_a_last_number_that_is_cut_short(load, monkeypatch, quickly, form, cut, rows, note):
    if quickly:
        monkeypatch.setattr(bulk, "HEAD_BYTES", 400)
        monkeypatch.setattr(bulk, "TAIL_BYTES", 120)
    table = load("x,y\n" + lines(form, 200)[:-cut])
    assert table.rows == rows
    assert [note in each for each in table.notes] == ([True] if note else [])


def test_the_work_on_gaps_grows_no_faster_than_the_file(load):
    contents = "x y\n" + "".join(f"{k} 1.5\n{k}.2 2.5\n{k}.5 2.5\n# fine\n" for k in range(80))
    with mock.patch.object(stacked, "table_of", wraps=stacked.table_of) as reading:
        assert load(contents, sheet=1).rows == 240
    assert sum(len(call.args[0].text) for call in reading.call_args_list) < 8 * len(contents)
    with (
        mock.patch.object(gaps, "_MANY_GAPS", 5),
        mock.patch.object(gaps, "_sign_of_new_table", wraps=gaps._sign_of_new_table) as judging,
    ):
        assert load(contents).rows == 240
        assert judging.call_count == 5
        with pytest.raises(InputError, match="several tables"):
            load(contents + TWO)


def test_dates_in_the_second_column_are_not_taken_for_y_unasked(tmp_path):
    (path := tmp_path / "log.csv").write_text("level,day\n" + lines("{square}.5,2024-03-1{k}"))
    with pytest.raises(InputError, match="Say which columns"):
        Source(str(path), Shared()).needed({"x": None, "y": None})
