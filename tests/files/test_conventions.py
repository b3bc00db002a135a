"""netCDF's and NeXus's attributes."""

import io

import h5py
import numpy as np
import pytest
from scipy.io import netcdf_file

from keenfit.cli.options import Shared
from keenfit.cli.sources import Source
from keenfit.errors import InputError


def classic(variables):
    """Each variable is its dimensions, its values and its attributes."""
    with netcdf_file(stream := io.BytesIO(), "w") as file:
        for name, (dimensions, values, attributes) in variables.items():
            for dimension, length in zip(dimensions, values.shape, strict=True):
                if dimension not in file.dimensions:
                    file.createDimension(dimension, length)
            variable = file.createVariable(name, values.dtype, dimensions)
            variable[:] = values
            for key, value in attributes.items():
                setattr(variable, key, value)
        file.flush()
        return stream.getvalue()


def netcdf4(variables):
    with h5py.File(stream := io.BytesIO(), "w") as file:
        file.attrs["_NCProperties"] = "version=2"
        for name, (_, values, attributes) in variables.items():
            file.create_dataset(name, data=values).attrs.update(attributes)
        for name, (dimensions, values, _) in variables.items():
            for axis, dimension in enumerate(dimensions):
                if dimension not in file:
                    file.create_dataset(dimension, values.shape[axis : axis + 1], "f4")
                    file[dimension].make_scale("This is a netCDF dimension but not a netCDF variable.")
                if dimension != name:
                    file[name].dims[axis].attach_scale(file[dimension])
    return stream.getvalue()


kinds = pytest.mark.parametrize("write", [classic, netcdf4])


@kinds
@pytest.mark.parametrize(
    ("stored", "attributes", "expected"),
    [
        (np.int16([4, -32767, 8]), {"scale_factor": 0.5, "add_offset": 10.0}, [12, None, 14]),
        (np.float32([1, 9.969209968386869e36, 3]), {}, [1, None, 3]),
        (np.int8([1, -127, 3]), {}, [1, -127, 3]),
        (np.int16([1, -32767, 0]), {"_FillValue": np.int16(0)}, [1, -32767, None]),
        (np.float32([1, 1e20, -9.9]), {"missing_value": np.array([1e20, -9.9])}, [1, None, None]),
        (np.float32([1, -999, 3]), {"missing_value": "-999"}, [1, None, 3]),
        (np.int8([1, -56, -1]), {"_Unsigned": "true", "_FillValue": np.int8(-1)}, [1, 200, None]),
        (np.int8([1, -56, -3]), {"_Unsigned": "true", "valid_range": np.int8([0, -6])}, [1, 200, None]),
        (np.int16([-1, 50, 101]), {"scale_factor": 0.5, "valid_range": np.int16([0, 100])}, [None, 25, None]),
        (np.int16([-1, 200, 201]), {"scale_factor": 0.5, "valid_range": np.float32([0, 100])}, [None, 100, None]),
        (np.float64([-1, 0, 9]), {"valid_min": 0.0}, [None, 0, 9]),
        (np.float64([-1, 0, 9]), {"valid_max": 0.0}, [-1, 0, None]),
    ],
)
def test_stored_numbers(load, write, stored, attributes, expected):
    table = load(write({"v": (["time"], stored, attributes)}))
    assert table.names == ("v",)
    assert table["v"].tolist() == expected


@kinds
@pytest.mark.parametrize("attributes", [{"ScaleFactor": 0.1}, {"scale_factor": np.ones(2)}, {"add_offset": "some"}])
def test_a_packing_that_is_not_understood_is_named(load, write, attributes):
    with pytest.raises(InputError, match=next(iter(attributes))):
        load(write({"v": (["time"], np.int16([1, 2]), attributes)}))["v"]


@kinds
def test_variables_go_by_their_dimension_and_follow_its_coordinate(load, write):
    values = np.array([1.0, 2.0, 4.0])
    variables = {
        "air": (["time"], values, {"ancillary_variables": "air_sd"}),
        "air_sd": (["time"], values / 8, {"standard_name": "air_temperature standard_error"}),
        "time": (["time"], values, {"units": "days since 2020-01-01", "bounds": "time_bounds"}),
        "time_bounds": (["time", "ends"], np.ones((3, 2)), {}),
        "salt": (["depth"], values, {}),
    }
    with pytest.raises(InputError, match=r"1 'time, air, air_sd' \(3 rows\) and 2 'salt'"):
        load(write(variables))
    table = load(write(variables), sheet="air")
    assert table.label(1) == "time / days since 2020-01-01"
    assert table.errors("air").tolist() == [0.125, 0.25, 0.5]


def test_a_classic_file_that_is_cut_short(load):
    with pytest.raises(InputError, match=r"netCDF.*cut short"):
        load(classic({"v": (["time"], np.arange(9.0), {})})[:-8])


def test_chunks_that_were_never_written_are_not_zeros(load):
    with h5py.File(stream := io.BytesIO(), "w") as file:
        file.create_dataset("v", (6,), "f8", chunks=(2,))[:4] = [1, 0, 3, 4]
    assert load(stream.getvalue())["v"].tolist() == [1, 0, 3, 4, None, None]


def nexus(fields, attributes, field_attributes=()):
    with h5py.File(stream := io.BytesIO(), "w") as file:
        file.create_group("entry").attrs["NX_class"] = "NXentry"
        file["entry/instrument/slits"] = [1.0, 2.0]
        group = file.create_group("entry/data")
        group.attrs.update(NX_class=np.bytes_("NXdata"), **attributes)
        group.update(fields)
        for name, own in dict(field_attributes).items():
            group[name].attrs.update(own)
    return stream.getvalue()


@pytest.mark.parametrize(
    ("prefix", "attributes", "field_attributes"),
    [
        ("counts_", {"signal": "counts", "axes": ["theta"]}, {}),
        ("", {}, {"counts": {"signal": 1, "axes": "theta"}}),
        ("", {}, {"counts": {"signal": "1"}, "theta": {"axis": 1, "primary": 1}, "motor": {"axis": 1}}),
    ],
)
def test_a_nexus_signal_with_its_axis_errors_and_corrections(tmp_path, prefix, attributes, field_attributes):
    fields = {"counts": [2, 4, 8], "theta": [10, 20, 30], "motor": [7, 8, 9], "theta_scaling_factor": [0.5]}
    fields |= {f"{prefix}errors": [1, 1, 2], f"{prefix}offset": 2, f"{prefix}scaling_factor": -0.5}
    (tmp_path / "scan.nxs").write_bytes(nexus(fields, attributes, field_attributes))
    source = Source(str(tmp_path / "scan.nxs"), Shared())
    assert source.needed({"x": None, "y": None}) == ["theta", "counts"]
    assert source.table["theta"].tolist() == [5, 10, 15]
    assert source.table["counts"].tolist() == [-2, -3, -5]
    assert source.table.errors("counts").tolist() == [0.5, 0.5, 1]


def test_a_nexus_histogram_has_centres_and_edges(load):
    fields = {"n": [5, 6, 7], "tof": [0, 2, 6, 8], "n_mask": [0, 1, 0]}
    table = load(nexus(fields, {"signal": "n", "axes": "tof"}))
    expected = {"tof": [1, 4, 7], "n": [5, None, 7], "tof_low": [0, 2, 6], "tof_high": [2, 6, 8]}
    assert {name: column.tolist() for name, column in table.items()} == expected


@pytest.mark.parametrize("axis", ["offset", "n_offset"])
def test_a_nexus_axis_may_be_called_offset(load, axis):
    table = load(nexus({"n": [5, 6, 7], axis: [1, 2, 3]}, {"signal": "n", "axes": axis}))
    assert table["n"].tolist() == [5, 6, 7]


def test_the_good_part_of_a_nexus_axis(load):
    contents = nexus({"n": [5, 6, 7], "t": [1, 2, 3]}, {"signal": "n", "axes": "t"}, {"t": {"first_good": 1}})
    assert load(contents)["t"].tolist() == [None, 2, 3]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"n": h5py.ExternalLink("other.h5", "/n"), "t": [1, 2]}, "another file"),
        ({"n": [5, 6], "t": [1, 2, 3, 4]}, "neither the points nor the edges"),
        ({"n": [5, 6], "t": [1, 2], "n_offset": [1, 2, 3]}, "n_offset"),
    ],
)
def test_a_nexus_group_that_does_not_hold_together(load, fields, cause):
    with pytest.raises(InputError, match=cause):
        load(nexus(fields, {"signal": "n", "axes": "t"}))["n"]
