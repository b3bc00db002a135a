"""Separators, encodings, headers and footers."""

import pytest

from keenfit.errors import InputError
from keenfit.files.reading import read

ROWS = "2,4.5\n3,6.5\n4,8.5\n"
SPACED = ROWS.replace(",", " ")
TABBED = ROWS.replace(",", "\t")
GERMAN = ROWS.replace(",", ";").replace(".", ",")


def contents(table):
    return {name: table[name].tolist() for name in table}


@pytest.mark.parametrize(
    "text",
    [
        "x,y\n" + ROWS,
        "x, y\n" + ROWS.replace(",", ", "),
        "x;y\n" + GERMAN,
        "sep=;\nx;y\n" + GERMAN,
        "x y\n" + GERMAN.replace(";", " "),
        "x\ty\n" + TABBED,
        "x y\n" + TABBED,
        "x\t\ty\n2\t\t4.5\n3.00000000\t6.5\n4\t\t\t8.5\n",
        "x\ty\n2 \t 4.5\n3   6.5\n4\t8.5\n",
        "   x     y\n   2   4.5\n   3   6.5\n   4   8.5",
        "| x | y |\n|---|---|\n| 2 | 4.5 |\n| 3 | 6.5 |\n| 4 | 8.5 |\n",
        '"x","y"\n"2","4.5"\n"3","6.5"\n"4","8.5"\n',
        "x,y,\n2,4.5,\n\n3,6.5,\n  \n4,8.5,\n,,\n,,\n",
        "# made today\n#\n# x y\n" + SPACED,
        "# Columns: x, y\n" + SPACED,
        "% x y\n2 4.5 # first\n% remark\n3 6.5\n4 8.5\n",
        "x,y\n# slow, careful\n" + ROWS,
        "Pendulum\n\nOperator,Ada\nPoints,3\n\nx,y\n\n" + ROWS,
        '"Export"\n0,2\n3\n"  x    y"\n' + ROWS,
        "MIN=0\t1\nMAX=9\t9\nx\ty\n" + TABBED,
        "".join(f"Setting {i},{i}\n" for i in range(40)) + "x,y\n" + ROWS,
        "```\nx,y\n" + ROWS + "```\n",
        "\0x,y\n\0" + ROWS + "\0\0\0",
        ("x,y\n" + ROWS).replace("\n", "\r"),
        ("x,y\n" + ROWS).replace("\n", "\r\r\n") + "\x1a",
    ],
)
def test_forms_of_one_table(load, text):
    assert contents(load(text)) == {"x": [2, 3, 4], "y": [4.5, 6.5, 8.5]}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-32", "cp1252"])
def test_encodings(load, encoding):
    table = load("T/°C;U/µV\r\n1;189±13\r\n2;150±12\r\n".encode(encoding))
    assert table.names == ("T/°C", "U/µV")
    assert table.errors(2).tolist() == [13, 12]


def test_a_foreign_code_page_keeps_the_numbers(load):
    assert load(("Время;Ток\n" + GERMAN).encode("cp1251"))[2].tolist() == [4.5, 6.5, 8.5]


@pytest.mark.parametrize(
    ("header", "labels"),
    [
        ("", ["column 1", "column 2"]),
        ("time U\ns mV\n", ["time / s", "U / mV"]),
        ("# time U\n# [s] [mV]\n", ["time / s", "U / mV"]),
        ("t (s) U (mV)\n", ["t (s)", "U (mV)"]),
        ("t / s U / mV\n", ["t / s", "U / mV"]),
        ("t Channel 1\n", ["t", "Channel 1"]),
        ("U U\n", ["U", "U (column 2)"]),
        ("2theta I\n", ["2theta", "I"]),
    ],
)
def test_headings(load, header, labels):
    table = load(header + SPACED)
    assert [table.label(name) for name in table] == labels
    assert table.rows == 3


@pytest.mark.parametrize("header", ["", "x,y\n", "x,y\ns,V\n"])
@pytest.mark.parametrize("row", ["1.O,2.5", "abc,2.5", "1.O,2.O", "inf,inf", "#N/A,2.5", "1;2.5", "1,2,5", "1,oops"])
def test_a_slip_in_the_first_row_is_not_a_title(load, header, row):
    with pytest.raises(InputError, match=rf"line {header.count(chr(10)) + 1}\b"):
        contents(load(f"{header}{row}\n{ROWS}"))


@pytest.mark.parametrize("row", ["5", "5,6,7", "5;6", "paused", "x,y", "Total,19.5"])
def test_a_misfit_among_the_rows_is_refused(load, row):
    with pytest.raises(InputError, match=r"line 5\b"):
        contents(load(f"x,y\n{ROWS}{row}\n{ROWS}"))


@pytest.mark.parametrize("row", ["5,6,7", "5;6", "oops,7", "5,inf"])
def test_a_slip_in_the_last_row_is_not_a_footer(load, row):
    with pytest.raises(InputError, match=r"line 5\b"):
        contents(load(f"x,y\n{ROWS}{row}\n"))


@pytest.mark.parametrize("footer", ["Total 19.5", "\nPoints 3", "3 rows were written", "Points 3\nRate 5", "5"])
def test_a_footer_is_left_out_and_noted(load, footer):
    table = load(f"x y\n{SPACED}{footer}\n")
    assert table["y"].tolist() == [4.5, 6.5, 8.5]
    assert repr(footer.strip().split("\n")[0]) in table.notes[0]


def test_totals_beside_a_column_of_names(load):
    assert load("name,n\na,1\nb,2\nTotal,3\n")["n"].tolist() == [1, 2]


def test_unlabelled_totals_are_pointed_out(load):
    table = load("x,y\n1,2\n2,3\n3,5\n4,7\n,17\n")
    assert table["x"].count() == 4
    assert table["y"][-1] == 17
    assert "sum of the others" in table.notes[0]


def test_a_first_row_with_an_empty_cell_is_data(load):
    assert load("1,\n" + ROWS)[1].tolist() == [1, 2, 3, 4]


def test_empty_cells_between_tabs(load):
    assert contents(load("a\tb\tc\n1\t\t3\n\t5\t6\n7\t8\t\n1\t2\t3\n")) == {
        "a": [1, None, 7, 1],
        "b": [None, 5, 8, 2],
        "c": [3, 6, None, 3],
    }


def test_a_gap_in_aligned_columns(load):
    aligned = "a     b     c\n1.0   2.0   3.0\n{}\n3.0   1.0   3.0\n"
    assert load(aligned.format("2.0         4.0"))["b"].tolist() == [2, None, 1]
    with pytest.raises(InputError, match=r"line 3: .* has 2 cells"):
        load(aligned.format("2.0   4.0"))


def test_quotes_lose_no_row(load):
    assert load('x,note\n1,"\n2,"\n3,"\n')["x"].tolist() == [1, 2, 3]
    table = load('note,x\n"two\nlines, even",1\nplain,2\n')
    assert table["x"].tolist() == [1, 2]
    assert table.line(1) == 4


def test_a_stray_quote_makes_no_header(load):
    table = load('";1,5\n' + GERMAN)
    assert table[2].tolist() == [1.5, 4.5, 6.5, 8.5]
    with pytest.raises(InputError, match="line 1, column 1"):
        table[1]


def test_one_comma_a_line(load):
    assert len(load("1,2\n2,4\n3,6\n")) == 2
    assert load("mass\n1,25\n1,4\n2\n")["mass"].tolist() == [1.25, 1.4, 2]
    doubtful = "1,25\n1,4\n2,5\n"
    with pytest.raises(InputError, match=r"line 1: .*separator=.*--separator.*decimal=.*--decimal"):
        load(doubtful)
    assert load(doubtful, decimal=",")[1].tolist() == [1.25, 1.4, 2.5]
    assert load(doubtful, separator=",")[1].tolist() == [1, 1, 2]


def test_commas_for_both_jobs(load):
    with pytest.raises(InputError, match="4 cells under 2 names"):
        load("x,y\n1,5,2,5\n2,5,3,5\n")


def test_an_unusual_separator(load):
    with pytest.raises(InputError, match="--separator"):
        load("x&y\n1&2\n")
    assert load("x&y\n1&2\n", separator="&")["y"].tolist() == [2]


@pytest.mark.parametrize("label", ["Subtotal", "Run A total", "mean:"])
def test_a_subtotal_among_the_data_is_not_read_as_data(tmp_path, label):
    (path := tmp_path / "runs.csv").write_text(f"run,x,y\na,1,2\nb,2,4\n{label},3,6\nc,3,5\nd,4,9\n")
    with pytest.raises(InputError, match="line 4"):
        read(path)["y"]
