"""Several tables in one file are never joined, and one table with a gap in it stays one."""

import re
from unittest import mock

import pytest

from keenfit.errors import InputError
from keenfit.files.formats import bulk


def rows(xs, slope=2.5, separator=" ", width=2):
    return "".join(separator.join([str(x), *[str(slope * x + 0.25)] * (width - 1)]) + "\n" for x in xs)


FIRST, AGAIN, ON = rows(range(1, 7)), rows(range(1, 7), 7.5), rows(range(7, 13))
MIXED, OTHERS = rows([5, 2, 9, 4, 1]), rows([8, 3, 7, 6, 0])
EVENTS, MORE_EVENTS = "3.5\n1.5\n4.5\n2.5\n", "2.25\n6.25\n1.25\n3.25\n"

SEVERAL = {
    "a repeated header": f"x y\n{FIRST}x y\n{ON}",
    "another header": f"x y\n{FIRST}\nt v\n{ON}",
    "a header of numbers": "t,1,2\n" + rows(range(6), 1.5, ",", 3) + "t,1,2\n" + rows(range(6, 12), 1.5, ",", 3),
    "titles": f"Run 1\n{FIRST}\nRun 2\n{ON}",
    "one empty line": f"{FIRST}\n{AGAIN}",
    "two empty lines": f"{FIRST}\n\n{AGAIN}",
    "two empty lines, no order": f"{MIXED}\n\n{OTHERS}",
    "two empty lines and a title": f"{FIRST}\n\n# warm\n{ON}",
    "a ruled line": f"x y\n{FIRST}-----\n{AGAIN}",
    "a comment": f"x y\n{FIRST}# now with the filter\n{AGAIN}",
    "the same x in no order": f"{MIXED}\n{rows([5, 2, 9, 4, 1], 7.5)}",
    "x in the second column": "3.5 1\n1.5 2\n4.5 3\n\n2.5 1\n9.5 2\n0.5 3\n",
    "there and back": f"{FIRST}\n{rows(range(6, 0, -1))}",
    "two rows each": "1 2.5\n2 3.5\n\n1 7.5\n2 9.5\n",
    "appended with its header": f"# t v\n{FIRST}# t v\n{ON}",
    "another header in a comment": f"# t volts\n{FIRST}# t amps\n{ON}",
    "other names after an empty line": f"# time volts\n{FIRST}\n# freq gain\n{ON}",
    "other names and another range": f"# time volts\n{FIRST}# freq gain\n{rows(range(100, 600, 100))}",
    "two empty lines and a jump": f"{FIRST}\n\n{rows(range(7, 13), 7.5)}",
    "another separator": f"x,y\n{FIRST.replace(' ', ',')}\nt;v\n{AGAIN.replace(' ', ';')}",
    "a single column below": f"x,y\n{FIRST.replace(' ', ',')}\nmass\n{EVENTS}",
    "numbered titles": f"# T = 4.2 K\n{FIRST}\n# T = 77 K\n{ON}",
    "scans": f"#F a.spec\n#S 1 ascan th 1 6\n#L th  det\n{FIRST}\n#S 2 ascan chi 7 12\n#L chi  det\n{ON}",
    "lists of events": f"# run 1\n{EVENTS}# run 2\n{MORE_EVENTS}",
    "blocks of one row": "#: A\ns,r,e\n13,4.5,1\n\n#: B\ns,q,e\n13,1.5,1\n\n#: C\ns,p,e\n13,2.5,1\n",
    "a short one first": f"a b\n1 2.5\n2 3.5\n\nx y\n{FIRST}{ON}",
    "a narrow one first": f"a b\n{FIRST}\nx y z\n{rows(range(9), width=3)}",
    "a narrow one last": f"x y z\n{rows(range(9), width=3)}\na b\n{FIRST}",
    "a wide one last": f"{FIRST}{ON}\n{rows(range(3), width=3)}",
    "a narrow one last, no header": rows(range(9), 1.5, ",", 3) + "\n" + rows(range(20, 24), 1.5, ","),
    "a narrow one first, no header": f"{FIRST}\n{rows(range(9), width=3)}",
    "sections": f"[Calibration]\n{rows(range(3))}[Counts]\n" + "5\n8\n6\n" * 6,
    "titles in a column of labels": "A,x,y\n,1,2.5\n,2,3.5\n,3,4.5\nB,,\n,1,7.5\n,2,8.5\n,3,9.5\n",
}


@pytest.mark.parametrize("contents", SEVERAL.values(), ids=SEVERAL)
def test_several_tables_are_refused(load, contents):
    with pytest.raises(InputError, match=r"several tables") as refusal:
        load(contents)
    assert refusal.match(r"line \d")


@pytest.mark.parametrize(
    ("contents", "count"),
    [
        (f"x y\n{FIRST}\n{ON}", 12),
        (f"x y\n{FIRST}\n\n\n{ON}", 12),
        (f"# t v\n{FIRST}# lamp flickers\n{ON}", 12),
        (f"# t v\n{FIRST}\n# back after lunch\n{ON}", 12),
        (f"x y\n{FIRST}# x y\n{AGAIN}", 12),
        (f"x y\n{FIRST}# 6.5 99\n# 6.6 99\n{ON}", 12),
        (f"x y\n{MIXED}\n{OTHERS}", 10),
        (f"# t v\n{MIXED}# lamp flickers\n{OTHERS}", 10),
        (f"x y\n{FIRST}{AGAIN}", 12),
        (f"x y\n{FIRST}{AGAIN}".replace("\n", "\n\n\n"), 12),
        (f"x y\n{rows([1, 2, 3, 5])}\n{rows([4, 6, 7])}", 7),
        (f"mass\n{EVENTS}\n# a remark\n{MORE_EVENTS}", 8),
        ("1 1 2.5\n1 2 3.5\n1 3 4.5\n\n2 1 5.5\n2 2 6.5\n2 3 7.5\n", 6),
        ('x,note\n5,a\n2,b\n9,"one\ntwo\nthree"\n4,c\n1,d\n', 5),
        (f"gain offset\n2 0.5\n\nx y\n{FIRST}", 6),
        (f"x y\n{FIRST}\nslope 2.5\nintercept 0.25\nchi2 0\n".replace(" ", ","), 6),
    ],
)
def test_one_table_stays_one(load, contents, count):
    assert load(contents)[1].shape == (count,)


def test_a_gap_that_might_be_a_boundary_is_noted(load):
    assert "above line 8 were read as one table" in load(f"x y\n{MIXED}\n{OTHERS}").notes[0]
    assert load(f"x y\n{FIRST}\n{ON}").notes == ()


@pytest.mark.parametrize("separator", [",", " "])
@pytest.mark.parametrize("between", ["\n", "# again\n", "x{}y\n", "t{}v\n"])
def test_a_boundary_deep_in_a_large_file(load, separator, between):
    block = rows(range(200), separator=separator)
    with (
        mock.patch.multiple(bulk, HEAD_BYTES=400, TAIL_BYTES=120),
        pytest.raises(InputError, match=r"several tables.*line 20[23]"),
    ):
        load(f"x{separator}y\n{block}{between.format(separator)}{block}")


def test_tables_side_by_side_have_no_plain_names(load):
    table = load("x,y,,x,y\n1,2.5,,1,7.5\n2,3.5,,2,8.5\n3,4.5,,,\n")
    with pytest.raises(InputError, match=r"side by side.*'y \(column 2\)', 'y \(column 5\)'"):
        table["y"]
    assert table[5].tolist() == table["y (column 5)"].tolist() == [7.5, 8.5, None]


@pytest.mark.parametrize(
    "contents",
    [
        "load,15,30,45,60\nfirst,5.1,6.7,7.9,9.0\nsecond,5.2,6.6,8.0,9.1\n",
        "Spring\nload 1.5 3.0 4.0\nperiod 5.1 6.7 7.9\n",
        "x,1.5,0.5,3.5\ny,5.1,6.7,7.9\ndx,0.1,0.1,0.1\ndy,0.2,0.2,0.2\n",
        "1 2 3 4 5 6 7\n2.5 4.5 6.0 8.5 9.5 12.5 14.0\n",
        "3.5,1.5,4.5,2.5,6.5,0.5\n",
        "quantity,a,b,c,d\nx,1,2,3,4\ny,2.5,4.5,6.0,8.5\n",
    ],
)
def test_a_sideways_table_is_refused(load, contents):
    with pytest.raises(InputError, match=r"in rows.*Transpose"):
        load(contents)


@pytest.mark.parametrize(
    "contents",
    [
        "metal,a,b,c,d\nCu,1.5,2.5,3.5,4.5\nFe,2.5,1.5,0.5,3.5\n",
        "Cu,1.5,2.5,3.5\nFe,2.5,1.5,0.5\nNi,2.5,1.5,0.5\nZn,2.5,1.5,0.5\n",
        "0,1.5,9.5,3.5,4.5,0.5\n1,2.5,1.5,0.5,3.5,2.5\n",
    ],
)
def test_a_wide_or_labelled_table_is_not_sideways(load, contents):
    assert load(contents)[2][:2].tolist() == [1.5, 2.5]


TITLED = "".join(f"# T = {kelvin} K\n# t v\n{rows(range(1, 7), kelvin)}\n\n" for kelvin in (4.2, 4, 77))


def test_the_refusal_lists_the_tables(load):
    with pytest.raises(InputError, match=r"--sheet.*1 'T = 4.2 K' \(lines 3 to 8\), 2 'T = 4 K'.* and 3 'T = 77 K'"):
        load(TITLED)


@pytest.mark.parametrize(("sheet", "slope"), [(1, 4.2), ("2", 4), ("T = 77 K", 77), ("t = 4", 4), ("4.2", 4.2)])
def test_a_table_is_chosen_by_number_or_name(load, sheet, slope):
    assert load(TITLED, sheet=sheet)["v"].tolist() == [slope * x + 0.25 for x in range(1, 7)]


@pytest.mark.parametrize(("sheet", "cause"), [(0, "no table"), (4, "no table"), ("warm", "no table"), ("K", "several")])
def test_a_choice_must_fit_one_table(load, sheet, cause):
    with pytest.raises(InputError, match=rf"has {cause}.*3 'T = 77 K'"):
        load(TITLED, sheet=sheet)


@pytest.mark.parametrize("contents", SEVERAL.values(), ids=SEVERAL)
def test_the_tables_share_out_all_rows_of_numbers(load, contents):
    with pytest.raises(InputError, match="--sheet") as refusal:
        load(contents)
    count = len(re.findall(r"\(lines? \d", str(refusal.value)))
    tables = [load(contents, sheet=number) for number in range(1, count + 1)]
    numeric = [number for number, line in enumerate(contents.split("\n"), 1) if re.match(r",?\d", line)]
    assert count in (2, 3)
    assert [table.line(row) for table in tables for row in range(table.rows)] == numeric


def test_a_remark_or_a_pause_does_not_halve_the_chosen_table(load):
    contents = f"x y\n{FIRST}# lamp flickers\n{ON}\n{rows(range(13, 16))}x y\n{AGAIN}"
    assert load(contents, sheet=1)["x"].tolist() == list(range(1, 16))
    assert load(contents, sheet=2)["y"][0] == 7.75


@pytest.mark.parametrize("title", ["Run B\n2024-01-06\n12:30", "300 K", "Temp,77\nGain,2", "points\n6"])
def test_a_title_with_numbers_belongs_to_the_table_below(load, title):
    contents = "\n".join(f"{title}\nx,y\n{rows(range(6), slope, ',')}" for slope in (2, 7))
    first, second = (load(contents, sheet=number)["y"].tolist() for number in (1, 2))
    assert (first, second) == tuple([slope * x + 0.25 for x in range(6)] for slope in (2, 7))


def test_a_bad_row_stays_in_its_table(load):
    contents = f"x y\n{FIRST}l7 2.5\n\nx y\n{AGAIN}oops 3.5\n{ON}"
    with pytest.raises(InputError, match="line 8"):
        load(contents, sheet=1)["x"]
    with pytest.raises(InputError, match="line 17"):
        load(contents, sheet=2)["x"]


def test_a_table_without_a_header_has_the_names_of_the_first(load):
    table = load(f"# t v\n{FIRST}\n\n{AGAIN}", sheet=2)
    assert (table.names, table["v"][0], table.line(0)) == (("t", "v"), 7.75, 10)


@pytest.mark.parametrize("bins", [["7", "8"], ["low mass", "high mass"], ["0-10"]])
def test_hepdata_blocks(load, bins):
    blocks = (
        f"#: RE,P P --> {state} X\nBIN,SIG [PB],stat +,stat -\n"
        + "".join(f"{each},{value},0.5,-0.25\n" for each in bins)
        for state, value in (("W", 20.5), ("Z", 2.5))
    )
    contents = "#: name: Table 1\n#: description: Two bosons, 2 bins\n" + "\n".join(blocks)
    with pytest.raises(InputError, match=r"1 'RE,P P --> W X'.* and 2 'RE,P P --> Z X'"):
        load(contents)
    assert load(contents, sheet="Z")["SIG"].tolist() == [2.5] * len(bins)


def test_each_segment_of_a_recording_has_its_own_times(load):
    segment = "Channels\t1\nX0\t{}\nDelta_X\t0.5\n***End_of_Header***\nX_Value\tCH1\tComment\n\t2.5\n\t1.5\n\t3.5\n"
    assert load(f"{segment.format(0)}\n{segment.format(10)}", sheet=2)["x"].tolist() == [10, 10.5, 11]
