"""What a file declares about its errors, masks, index and units."""

import io

import h5py
import numpy as np
import pandas as pd
import pytest
from astropy.table import MaskedColumn
from astropy.table import Table as AstropyTable
from scipy.io import netcdf_file

from keenfit.cli.options import Shared
from keenfit.cli.sources import Source
from keenfit.errors import InputError
from keenfit.files.reading import read

TIMES = np.array([0.5, 1.5, 2.5, 3.5])
VALUES = np.array([2.0, 4.5, 5.5, 8.0])
ERRORS = np.array([20.0, 40.0, 60.0, 80.0])


def classic(variables):
    """Return a netCDF file of variables along the dimension t, each given as its values and its attributes."""
    stream = io.BytesIO()
    with netcdf_file(stream, "w") as file:
        file.createDimension("t", 4)
        file.createDimension("station", 2)
        for name, (values, attributes) in variables.items():
            variable = file.createVariable(name, "d", ("t", "station")[: values.ndim])
            variable[:] = values
            for key, value in attributes.items():
                setattr(variable, key, value)
        file.flush()
        return stream.getvalue()


def hdf5(variables, **of_group):
    """Return an HDF5 file with these variables in one group, which has these attributes."""
    stream = io.BytesIO()
    with h5py.File(stream, "w") as file:
        group = file.create_group("data")
        group.attrs.update(of_group)
        for name, (values, attributes) in variables.items():
            group.create_dataset(name, data=values).attrs.update(attributes)
    return stream.getvalue()


def with_errors(unit, attributes):
    return {
        "v": (VALUES, {"units": unit, "ancillary_variables": "e"}),
        "e": (ERRORS, {"standard_name": "air_temperature standard_error", **attributes}),
    }


@pytest.fixture
def axes(tmp_path):
    """Return the columns that the command takes for x and y in a file with these contents."""

    def axes(contents):
        path = tmp_path / "data"
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return Source(str(path), Shared()).needed({"x": None, "y": None})

    return axes


@pytest.mark.parametrize("write", [classic, hdf5])
@pytest.mark.parametrize(
    ("unit", "attributes", "factor"),
    [
        ("K", {"standard_error_multiplier": 2.0}, 0.5),
        ("K", {"units": "mK"}, 1e-3),
        ("degC", {"units": "mK", "standard_error_multiplier": 4}, 0.25e-3),
        ("mm", {"units": "m"}, 1e3),
        ("days since 2000-01-01", {"units": "days"}, 1),
    ],
)
def test_declared_errors_are_standard_errors_in_the_unit_of_their_values(load, write, unit, attributes, factor):
    table = load(write(with_errors(unit, attributes)))
    assert table.errors("v") == pytest.approx(ERRORS * factor)
    assert table["e"].tolist() == ERRORS.tolist()


@pytest.mark.parametrize(("unit", "other"), [("K", "%"), ("m2", "km2"), ("in", "min")])
def test_errors_in_a_unit_that_cannot_be_converted(load, unit, other):
    with pytest.raises(InputError, match=f"its errors 'e' are in '{other}'"):
        load(classic(with_errors(unit, {"units": other}))).errors("v")


def test_the_axis_mask_and_errors_of_a_scattering_curve(load):
    fields = {
        "I": (VALUES, {"units": "V", "uncertainties": "Idev"}),
        "Idev": (ERRORS, {"units": "mV"}),
        "Mask": (np.array([False, True, False, False]), {}),
        "Q": (TIMES, {}),
    }
    table = load(hdf5(fields, NX_class="NXdata", signal="I", I_axes="Q", mask="Mask"))
    assert table.roles == {"x": "Q", "y": "I"}
    assert table["I"].tolist() == [2, None, 5.5, 8]
    assert table.errors("I") == pytest.approx(ERRORS / 1000)


def test_the_errors_of_a_qdp_file(load, axes):
    contents = "READ SERR 1\nREAD TERR 2\n1 0.5 2.5 0.1 -0.3\n2 0.5 3.5 0.2 -0.4\n"
    table = load(contents)
    assert table.errors("col1").tolist() == [0.5, 0.5]
    assert np.array(table.errors("col2")).tolist() == [[0.3, 0.4], [0.1, 0.2]]
    assert axes(contents) == ["col1", "col2"]


@pytest.mark.parametrize("kind", ["fits", "parquet", "hdf5"])
def test_the_masks_that_astropy_saves(tmp_path, kind):
    saved = AstropyTable({"t": TIMES, "f": MaskedColumn([1, 99, 3, 4], mask=[0, 1, 0, 0])})
    options = {"path": "d", "serialize_meta": True} if kind == "hdf5" else {}
    path = tmp_path / f"a.{kind}"
    saved.write(path, serialize_method="data_mask", **options)
    for table in [read(path), read(tmp_path)] if kind == "parquet" else [read(path)]:
        assert table.names == ("t", "f")
        assert table["f"].tolist() == [1, None, 3, 4]


def test_a_named_range_as_the_index_of_a_data_frame(load):
    frame = pd.DataFrame({"V": VALUES}, index=pd.RangeIndex(100, 108, 2, name="t"))
    assert load(frame.to_parquet())["t"].tolist() == [100, 102, 104, 106]
    assert load(frame.reset_index(drop=True).to_parquet()).names == ("V",)


@pytest.mark.parametrize("write", [classic, hdf5])
def test_an_auxiliary_coordinate_is_x(axes, write):
    assert axes(write({"temp": (VALUES, {"coordinates": "z"}), "z": (TIMES, {})})) == ["z", "temp"]


def test_a_variable_of_two_dimensions_has_its_coordinate(load):
    table = load(classic({"t": (TIMES, {}), "v": (np.c_[VALUES, ERRORS], {})}), sheet="v")
    assert table["t"].tolist() == TIMES.tolist()
    assert table[2].tolist() == ERRORS.tolist()


CHANNELS = "1.0,3.5\n3.07,9.25\n5.1,15.5\n7.08,21.25\n9.0,27.5\n"
PAIR = {"signal": (VALUES, {}), "time": (TIMES, {})}
IN_DOUBT = {
    "sorted": lambda: hdf5(PAIR),
    "no coordinate": lambda: classic(PAIR),
    "no axis": lambda: hdf5(PAIR, NX_class="NXdata", signal="signal"),
    "stations": lambda: classic({"v": (np.c_[VALUES, ERRORS], {})}),
    "index": lambda: pd.DataFrame({"signal": VALUES}, index=pd.Index(TIMES, name="time")).to_parquet(),
    "y first": lambda: "y,dy\n" + CHANNELS,
    "x second": lambda: "t,x\n" + CHANNELS,
    "errors": lambda: "x,yerr\n" + CHANNELS,
}


@pytest.mark.parametrize("case", IN_DOUBT)
def test_position_does_not_choose_where_it_may_not_be_the_authors(axes, case):
    with pytest.raises(InputError, match="Say which column"):
        axes(IN_DOUBT[case]())


@pytest.mark.parametrize(
    "setting", ["# fs = 250 Hz", "XInc,2e-3", "t0 = -1, tInc = 4e-06", "# sampling rate: 50 Hz", "# 2 MSa/s"]
)
def test_a_step_in_the_settings(axes, setting):
    with pytest.raises(InputError, match="as a step"):
        axes(f"{setting}\nA,B\n{CHANNELS}")
    sweep = "".join(f"{0.5 * min(k, 6 - k)},{k * k + 0.25}\n" for k in range(7))
    assert axes(f"{setting}\nA,B\n{sweep}") == ["A", "B"]


def test_fewer_samples_than_announced(load):
    table = load("Samples\t30\nX0\t0\nDelta_X\t1\nX_Value\tCH1\n0.5\t2.5\n0.75\t1.5\n2\t3.5\n")
    assert "announces 30 samples, but there are 3" in table.notes[-1]


@pytest.mark.parametrize("indent", ["", "\t"])
@pytest.mark.parametrize("separator", ["\t", ",", " ", ";"])
@pytest.mark.parametrize(
    ("units", "first"), [("% s V", "n / %"), ("# s V", "n"), ("# Hz s V", "n / Hz"), ("% Hz s V", "n / Hz")]
)
def test_units_that_open_with_a_comments_mark(load, indent, separator, units, first):
    lines = ["n t U", units, "1 0.5 2.5", "2 1.5 3.5", "3 2.5 4.75"]
    table = load("".join(indent + line.replace(" ", separator) + "\n" for line in lines))
    is_ambiguous = (separator, units) == (" ", "# s V")
    expected = ["n", "t", "U"] if is_ambiguous else [first, "t / s", "U / V"]
    assert [table.label(name) for name in table] == expected


def test_a_last_row_that_was_typed_with_fewer_digits_is_kept(load):
    table = load("m,F\n1,0.50\n2,1.07\n3,1.55\n4,2.10\n5,2.5")
    assert table["F"][-1] == 2.5
    assert "may be cut short" in table.notes[0]
    assert load("m,F\n1,0.5\n2,1.07\n3,1.5\n4,2.1\n5,2.5e-").rows == 4


def test_the_header_that_pandas_gives_to_nameless_columns(load):
    with pytest.raises(InputError, match=r"line 1: .* the header that pandas gives"):
        load(pd.DataFrame(np.c_[TIMES, VALUES]).to_csv(index=False))
    table = load("0,1\n1,2.7\n2,7.4\n")
    assert table.rows == 3
    assert "pandas" in table.notes[0]


@pytest.mark.parametrize("header", ["#shift\t\t#counts", "# # shift  counts"])
def test_a_comments_marks_are_no_part_of_its_names(load, header):
    assert load(f"{header}\n1\t2.5\n2\t3.5\n").names == ("shift", "counts")


def test_tables_are_found_by_a_number_in_their_names(load):
    assert load("# 4 K\n1 2\n2 3\n\n\n# 77 K\n1 5\n2 6\n", sheet="77")[2].tolist() == [5, 6]
    scans = "#D Monday\n\n#S 1 up\n#D noon\n1 2\n2 3\n\n\n#S 2 down\n#D night\n1 5\n2 6\n"
    assert load(scans, sheet="S 1")[2].tolist() == [2, 3]


def test_an_rdb_file_with_dates(load):
    table = load("site\tday\tflow\n5s\t20d\t14n\nA\t2020-05-01\t3\nA\t2020-05-02\t6.5\n")
    assert table["day"].tolist() == [0, 86400]
    assert table["flow"].tolist() == [3, 6.5]
