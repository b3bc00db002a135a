"""Files as instruments write them, and files that are no text: read rightly, or refused by name."""

import datetime as dt
import io
import json
import pickle
import tarfile

import numpy as np
import pytest
import scipy.io

from keenfit.errors import InputError

POINTS = "400 0.5\n402 0.75\n404 0.25\n"
VALUES = np.random.default_rng(0).normal(size=200)


def written(write):
    write(stream := io.BytesIO())
    return stream.getvalue()


def tar_of(stream):
    with tarfile.open(fileobj=stream, mode="w") as archive:
        entry = tarfile.TarInfo("a.txt")
        entry.size = len(POINTS)
        archive.addfile(entry, io.BytesIO(POINTS.encode()))


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        ("#NCOLUMNS : 3\n#DATATYPE : Y\n#SPECTRUM :\n5, 9, 4\n3, 1, 2\n", "EMSA"),
        ("values:\n- value: 1.5\n- value: 2.5\n- value: 3.5\n", "YAML"),
        (json.dumps({"x": [1, 2, 3], "y": [4, 5, 6]}, indent=1), "JSON"),
        ("<?xml version='1.0'?>\n<data>\n1 2\n3 4\n</data>\n", "XML"),
    ],
    ids=lambda value: value[-20:],
)
def test_text_that_is_no_table(load, contents, cause):
    with pytest.raises(InputError, match=cause):
        load(contents)


BINARY = {
    "MATLAB": written(lambda stream: scipy.io.savemat(stream, {"e": VALUES})),
    "binary data": written(lambda stream: scipy.io.savemat(stream, {"e": VALUES}, format="4")),
    "archive": written(tar_of),
    "picture": b"P5\n2 2\n255\n1\n2\n",
}


@pytest.mark.parametrize("cause", BINARY)
def test_a_binary_format_is_named(load, cause):
    with pytest.raises(InputError, match=cause):
        load(BINARY[cause])


@pytest.mark.parametrize("protocol", range(6))
def test_a_pickle_is_named(load, protocol):
    with pytest.raises(InputError, match=r"pickle|binary"):
        load(pickle.dumps(VALUES, protocol))


@pytest.mark.parametrize("header", [b"", POINTS.encode() * 20])
@pytest.mark.parametrize(
    "array", [VALUES, VALUES.astype(">f4"), np.arange(100.0), np.arange(100, dtype="i4"), np.arange(100, dtype="u2")]
)
def test_raw_numbers_are_not_text(load, header, array):
    with pytest.raises(InputError, match="binary data"):
        load(header + array.tobytes())


@pytest.mark.parametrize(
    "contents",
    [
        ("Время Ток\n" + POINTS).encode("utf-16-le"),
        "".join(f"\x02id {line} ok\x03\n" for line in POINTS.splitlines()),
        '{"sensor": "A"}\n' + POINTS,
        "settings:\n  gain: 2\n  mode: fast\n" + POINTS,
    ],
)
def test_text_with_odd_characters_or_settings_is_text(load, contents):
    table = load(contents)
    assert table[3 if len(table) > 2 else 2].tolist() == [0.5, 0.75, 0.25]


@pytest.mark.parametrize(
    "contents",
    [
        "CH1,Start,Increment,\nVolt,-1.0e-03,5.0e-04\n2.5,\n1.5,\n3.5,\n",
        "X,CH1,Start,Increment,\nSequence,Volt,-1.0e-03,5.0e-04\n0,2.5,\n1,1.5,\n2,3.5,\n",
        "X0\t-1,0E-3\nDelta_X\t0,0005\n***End_of_Header***\nX_Value\tCH1\tComment\n\t2,5\n\t1,5\n\t3,5\n",
    ],
)
def test_times_from_a_start_and_a_step(load, contents):
    table = load(contents)
    assert table["x"].tolist() == pytest.approx([-1e-3, -5e-4, 0])
    assert table["CH1"].tolist() == [2.5, 1.5, 3.5]
    assert "computed from the start and the step" in table.notes[-1]


def test_written_times_outrank_a_step(load):
    table = load("X0\t0\nDelta_X\t1\nX_Value\tCH1\n0.5\t2.5\n0.75\t1.5\n2\t3.5\n")
    assert table["X_Value"].tolist() == [0.5, 0.75, 2]


def test_a_step_without_times_is_noted(load):
    assert load("Sample Interval,0.001\nCH1,CH2\n2.5,1\n1.5,7\n3.5,2\n").lacks_times
    assert not load("Sample Interval,0.001\ns,CH2\n0.001,1\n0.002,7\n0.003,2\n").lacks_times


def log(start, minutes, form="%Y-%m-%d %H:%M"):
    return "t,v\n" + "".join(f"{start + dt.timedelta(minutes=each):{form}},1.5\n" for each in minutes)


@pytest.mark.parametrize("form", ["%Y-%m-%d %H:%M", "%d.%m.%Y %H:%M"])
@pytest.mark.parametrize(
    ("day", "minutes", "verb"),
    [
        (dt.datetime(2024, 3, 31), [30, 60, 90, 180, 210, 240], "skips"),
        (dt.datetime(2023, 3, 12), [-60, 0, 60, 180, 240, 300], "skips"),
        (dt.datetime(2024, 10, 27), [90, 120, 150, 120, 150, 180], "repeats"),
        (dt.datetime(2024, 11, 3), [-60, 0, 60, 60, 120, 180], "repeats"),
    ],
)
def test_a_change_of_the_clocks_is_refused(load, form, day, minutes, verb):
    with pytest.raises(InputError, match=rf"line 5.*{verb} an hour.*zone"):
        load(log(day, minutes, form))["t"]
    assert load(log(day, minutes, form + "Z"))["t"][-1] == 60 * (minutes[-1] - minutes[0])


def test_a_change_of_the_clocks_that_cannot_be_seen_is_noted(load):
    for day, noted in ((dt.datetime(2024, 3, 30, 9), True), (dt.datetime(2024, 6, 29, 9), False)):
        table = load(log(day, [0, 300, 1500]))
        assert table["t"].tolist() == [0, 18000, 90000]
        assert ("daylight saving" in "".join(table.notes)) == noted
