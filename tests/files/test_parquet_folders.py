"""A folder of Parquet files has the rows that Arrow finds in it, whether it is read here or by Dask's workers."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from keenfit.errors import InputError
from keenfit.files.formats.parquet_sets import ParquetSet
from keenfit.files.missing import Missing
from keenfit.files.reading import read


def in_memory(folder, name, missing=None):
    return read(folder, missing=missing)[name].tolist()


def by_dask(folder, name, missing=None):
    return ParquetSet(str(folder), Missing.of(missing))[name].compute(scheduler="sync").tolist()


def write(path, **columns):
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(pa.table(columns), path)


routes = pytest.mark.parametrize("column", [in_memory, by_dask])


@routes
def test_leftovers_are_not_data(tmp_path, column):
    folder = tmp_path / "_events"
    for k, name in enumerate(["a.parquet", "b.pq", "c_0", "_temporary/0/a.parquet", ".a.parquet", "_old.parquet"]):
        write(folder / name, m=[k + 0.5])
    (folder / "_SUCCESS").touch()
    assert column(folder, "m") == pq.read_table(folder)["m"].to_pylist() == [0.5, 1.5, 2.5]
    assert by_dask(folder / "**" / "*.parquet", "m") == [0.5]


@routes
def test_folders_give_their_keys_as_columns(tmp_path, column):
    pq.write_to_dataset(pa.table({"field": [-0.5, 2, 2, None], "m": [1, 2, -9, 4]}), tmp_path, ["field"])
    assert column(tmp_path, "field") == [-0.5, 2, 2, None]
    assert column(tmp_path, "m", missing=-9) == [1, 2, None, 4]


@routes
def test_files_that_differ(tmp_path, column):
    write(tmp_path / "a.parquet", m=[1], w=[2.0])
    write(tmp_path / "b.parquet", t=[7.0], m=[2.5])
    assert column(tmp_path, "m") == [1, 2.5]
    for name, file in (("w", "b"), ("t", "a")):
        with pytest.raises(InputError, match=rf"{file}\.parquet has no column '{name}'"):
            column(tmp_path, name)


def test_a_folder_whose_log_says_which_files_count(tmp_path):
    write(tmp_path / "a.parquet", m=[1])
    (tmp_path / "_delta_log").mkdir()
    with pytest.raises(InputError, match="Delta Lake"):
        read(tmp_path)


def test_a_page_that_fails_its_checksum(tmp_path):
    values = np.arange(4) + 0.5
    options = {"compression": "none", "use_dictionary": False, "write_page_checksum": True}
    pq.write_table(pa.table({"m": values}), path := tmp_path / "a.parquet", **options)
    path.write_bytes(path.read_bytes().replace(values.tobytes(), bytes(32)))
    with pytest.raises(InputError, match=r"a\.parquet.*damaged"):
        read(tmp_path)["m"]
