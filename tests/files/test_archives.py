"""gzip, npz, HDF5 and FITS."""

import gzip
import io
import sys

import h5py
import numpy as np
import pytest
from astropy.io import fits
from astropy.table import MaskedColumn, Table
from astropy.wcs import WCS

from keenfit.errors import InputError
from keenfit.files.formats import compressed

X, Y = [1.0, 2.0, 4.0], [2.5, 0.5, 1.5]


def npz(save=np.savez, **arrays):
    save(stream := io.BytesIO(), **arrays)
    return stream.getvalue()


def hdf5(datasets, attributes=None):
    with h5py.File(stream := io.BytesIO(), "w") as file:
        for path, values in datasets.items():
            values(file, path) if callable(values) else file.__setitem__(path, values)
        for path, own in (attributes or {}).items():
            file[path].attrs.update(own)
    return stream.getvalue()


def fits_file(*hdus, **options):
    fits.HDUList(list(hdus)).writeto(stream := io.BytesIO(), **options)
    return stream.getvalue()


def fits_table(*columns, kind=fits.BinTableHDU, **options):
    return fits_file(fits.PrimaryHDU(), kind.from_columns(columns), **options)


def spectrum(values=Y, **cards):
    return fits.PrimaryHDU(np.array(values), fits.Header(list(cards.items())))


def contents_of(table):
    return {table.label(name): column.tolist() for name, column in table.items()}


FILES = {
    "text": b"x,y\n1,2.5\n2,0.5\n4,1.5\n",
    "npz": npz(x=X, y=Y),
    "HDF5": hdf5({"x": X, "y": Y}),
    "FITS": fits_table(fits.Column("x", "E", array=X), fits.Column("y", "D", array=Y)),
}


@pytest.mark.parametrize("kind", FILES)
def test_plain_and_gzipped(load, kind):
    for contents in (FILES[kind], gzip.compress(FILES[kind])):
        assert contents_of(load(contents)) == {"x": X, "y": Y}


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (gzip.compress(FILES["text"])[:-6], "gzip.*cut short"),
        (gzip.compress(FILES["text"], 0).replace(b"2.5", b"3.5"), "gzip.*CRC"),
        (FILES["npz"][:-30], "npz.*cut short"),
        (FILES["npz"].replace(np.array(Y).tobytes(), np.array(X).tobytes()), "npz.*CRC"),
        (FILES["HDF5"][:-10], "HDF5.*truncated"),
        (FILES["FITS"][:5770], "FITS.*cut short"),
        (FILES["FITS"] + FILES["FITS"][2880:3000], "FITS.*cut short"),
        (FILES["FITS"][:100], "FITS"),
        (bytes(512) + FILES["HDF5"][512:], "damaged.*NUL"),
        (fits_file(spectrum(), checksum=True).replace(b"\x40\x04\0", b"\x40\x05\0"), "DATASUM"),
        (npz(x=X, y=np.array([{}, {}, {}])), "never unpickled"),
        (npz(cube=np.zeros((2, 2, 2))), r"no table.*\(2, 2, 2\)"),
        (fits_file(spectrum(np.ones((3, 4)))), r"FITS.*image of shape \(3, 4\)"),
        (hdf5({"x": lambda file, path: file.create_dataset(path, (3,), "f8")}), "no values were ever written"),
        (hdf5({"x": lambda file, path: file.create_dataset(path, (3,), "u1", external="other.bin")}), "other files"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_damaged_or_unsuitable_file(load, contents, cause):
    with pytest.raises(InputError, match=cause):
        dict(load(contents))


@pytest.mark.parametrize(
    "contents",
    [
        gzip.compress(b"0,0\n" * 500_000),
        npz(np.savez_compressed, x=np.zeros(500_000)),
        hdf5({"x": lambda file, path: file.create_dataset(path, (10**7,), "f8", chunks=(10,)).__setitem__(0, 1)}),
    ],
    ids=["gzip", "npz", "HDF5"],
)
def test_a_file_that_grows_too_much(load, monkeypatch, contents):
    monkeypatch.setattr(compressed, "ALWAYS_UNPACKED_BYTES", 1 << 20)
    with pytest.raises(InputError, match="unpacks to more than 1 MiB"):
        dict(load(contents))


@pytest.mark.parametrize(("kind", "module"), [("HDF5", "h5py"), ("FITS", "astropy.io.fits")])
def test_a_missing_extra_is_named(load, monkeypatch, kind, module):
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(InputError, match=rf"keenfit\[{kind.lower()}\]"):
        load(FILES[kind])


def test_the_tables_of_an_npz_file(load):
    contents = npz(x=X, gain=2.0, y=np.c_[Y], edges=[0, 1, 3, 5], pairs=np.c_[X, Y], settings={"a": 1})
    with pytest.raises(InputError, match=r"1 'x, y' \(3 rows\), 2 'edges' \(4 rows\) and 3 'pairs' \(3 by 2\)"):
        load(contents)
    assert contents_of(load(contents, sheet="y")) == {"x": X, "y": Y}
    assert contents_of(load(contents, sheet=3)) == {"column 1": X, "column 2": Y}


def test_the_tables_of_an_hdf5_file(load):
    records = np.rec.fromarrays([Y, X], names="a,b")
    links = {"plot/t": h5py.SoftLink("/run/t"), "plot/far": h5py.ExternalLink("other.h5", "/t")}
    packed = {"scale_factor": 0.5, "add_offset": 10.0, "_FillValue": np.int16(-9)}
    datasets = {"run/t": X, "run/v": np.array([2, -9, 4], "i2"), "run/gain": 3, "events": records} | links
    contents = hdf5(datasets, {"run/t": {"units": np.bytes_("ms")}, "run/v": packed})
    with pytest.raises(InputError, match=r"1 'events' \(3 rows\), 2 'plot' \(3 rows\) and 3 'run'"):
        load(contents)
    assert contents_of(load(contents, sheet="/run")) == {"t / ms": X, "v": [11, None, 12]}
    assert contents_of(load(contents, sheet="plot")) == {"t / ms": X}
    assert contents_of(load(contents, sheet=1)) == {"a": Y, "b": X}


def test_a_fits_table_keeps_its_units_and_nulls(load):
    columns = {"n": MaskedColumn([1, 2, 3], mask=[0, 1, 0]), "f": [1.5, np.nan, 2], "u": np.array([1, 2, 65000], "u2")}
    hdu = fits.table_to_hdu(Table(columns, units={"f": "Jy"}, meta={"EXTNAME": "FLUX"}))
    contents = fits_file(spectrum(), hdu)
    with pytest.raises(InputError, match=r"1 'PRIMARY'.*2 'FLUX'"):
        load(contents)
    assert contents_of(load(contents, sheet="flux")) == {
        "n": [1, None, 3],
        "f / Jy": [1.5, None, 2],
        "u": [1, 2, 65000],
    }


def test_a_null_in_a_fits_table_of_text_is_not_zero(load):
    contents = fits_table(fits.Column("n", "I4", null="-99", array=[7, -99, 1234]), kind=fits.TableHDU)
    assert load(contents.replace(b"1234", b"    "))["n"].tolist() == [7, None, None]


@pytest.mark.parametrize("form", ["3D", "PD()"])
def test_a_spectrum_in_one_row_of_a_fits_table(load, form):
    columns = [fits.Column(name, form, array=[values]) for name, values in (("x", X), ("y", Y))]
    assert contents_of(load(fits_table(fits.Column("order", "J", array=[1]), *columns))) == {"x": X, "y": Y}


@pytest.mark.parametrize("kind", ["WAVE", "WAVE-LOG"])
@pytest.mark.parametrize("step", [{"CDELT1": 20.0}, {"CD1_1": -20.0}, {"CDELT1": 2.0, "PC1_1": 5.0}])
def test_a_fits_axis_is_that_of_wcslib(load, kind, step):
    hdu = spectrum(CTYPE1=kind, CUNIT1="nm", CRVAL1=500.0, CRPIX1=2.0, BUNIT="Jy", **step)
    metres = WCS(hdu.header, fix=False).pixel_to_world_values(np.arange(3))
    assert contents_of(load(fits_file(hdu))) == {"wavelength / nm": pytest.approx(metres * 1e9), "value / Jy": Y}


def test_other_fits_axes(load):
    iraf = spectrum([Y], CRVAL1=2.0, CRPIX1=1, CD1_1=1.0, **{"DC-FLAG": 1})
    assert load(fits_file(iraf))["x"] == pytest.approx([100, 1000, 10000])
    assert contents_of(load(fits_file(spectrum()))) == {"pixel": [1, 2, 3], "value": Y}


@pytest.mark.parametrize(
    ("cards", "cause"),
    [
        ({"CTYPE1": "RA---TAN", "CRVAL1": 1.0}, "RA---TAN"),
        ({"CTYPE1": "VOPT-F2W", "CRVAL1": 1.0}, "VOPT-F2W"),
        ({"CTYPE1": "MULTISPE"}, "MULTISPEC"),
        ({"CTYPE1": "LINEAR", "CD1_1": 1.0, "WAT0_001": "system=multispec"}, "MULTISPEC"),
        ({"CRVAL1": 1.0, "CDELT1": 1.0, "CPDIS1": "Lookup"}, "distortion"),
    ],
)
def test_a_fits_axis_that_is_not_understood_is_named(load, cards, cause):
    with pytest.raises(InputError, match=cause):
        load(fits_file(spectrum(**cards)))["x"]


@pytest.mark.parametrize(
    "cards",
    [
        {"CDELT1": 2.0},
        {"CRVAL1": 5.0, "PC1_1": 0.5},
        {"CRVAL1": 5.0, "CDELT1": 2.0, "CD1_1": 3.0},
        {"CRVAL1": 5.0, "CDELT1": 2.0, "CD1_1": 3.0, "PC1_1": 2.0},
        {"CRVAL1": 5.0, "CD1_1": 3.0, "CD1_2": 0.5, "CD2_2": 1.0, "CRPIX2": 7.0},
        {"CRVAL1": 5.0, "CDELT1": 2.0, "PC001001": 4.0},
        {"CRVAL1": 5.0, "CD1_1": 3.0, "CD2_2": 1.0, "CRPIX1": -9.0, "LTV1": -10.0, "LTM1_1": 1.0},
        {"CRVAL1": 5.0, "CDELT1": 2.0, "CTYPE1": "FREQ-LSR"},
    ],
)
@pytest.mark.filterwarnings("ignore::astropy.wcs.FITSFixedWarning")
def test_the_keywords_of_a_linear_axis_combine_as_in_wcslib(load, cards):
    hdu = spectrum([Y], **cards)
    expected = WCS(hdu.header).all_pix2world(np.arange(3), 0, 0)[0]
    assert load(fits_file(hdu))["x"] == pytest.approx(expected)


def test_a_damaged_card_spoils_only_the_fits_axis(load):
    contents = fits_file(spectrum(CRVAL1=500.0, CRPIX1=1.0, CDELT1=2.5))
    table = load(contents.replace(b" 2.5 ", b"2.5.1"))
    assert table["value"].tolist() == Y
    with pytest.raises(InputError, match=r"damaged.*CDELT1"):
        table["x"]


def test_wavelengths_that_are_even_in_frequency(load):
    hdu = spectrum(CTYPE1="WAVE-F2W", CUNIT1="nm", CRVAL1=500.0, CRPIX1=1.0, CDELT1=50.0)
    assert load(fits_file(hdu))["x"] == pytest.approx(500 / (1 - 0.1 * np.arange(3)))


def test_wavelengths_from_a_table(load):
    cards = {"CTYPE1": "WAVE-TAB", "CUNIT1": "nm", "CRVAL1": 1.0, "CRPIX1": 1.0, "PS1_0": "WCS-TAB", "PS1_1": "W"}
    column = fits.Column("W", "3D", unit="nm", dim="(1,3)", array=[[[400.0], [450.0], [700.0]]])
    contents = fits_file(spectrum(**cards), fits.BinTableHDU.from_columns([column], name="WCS-TAB"))
    assert load(contents, sheet=1)["x"] == pytest.approx([400, 450, 700])


def test_a_scaled_fits_image_keeps_its_digits_and_its_blanks(load):
    hdu = spectrum(np.array([1, -32768, 3], "i2"))
    hdu.header.update(BSCALE=1e-3, BZERO=2.45e6, BLANK=-32768)
    assert load(fits_file(hdu))["value"].tolist() == [2450000.001, None, 2450000.003]
    assert load(fits_file(spectrum(np.array([1, 2, 65000], "u2"))))["value"].tolist() == [1, 2, 65000]


def test_coded_columns_of_a_fits_table(load):
    columns = [fits.Column("n", "I", null=-9, array=[2, -9, 4]), fits.Column("flag", "L", array=[True, False, True])]
    hdu = fits.BinTableHDU.from_columns(columns)
    hdu.header.update(TSCAL1=0.5, TZERO1=10)
    table = load(fits_file(fits.PrimaryHDU(), hdu).replace(b"\x04T", b"\x04\0"))
    assert contents_of(table) == {"n": [11, None, 12], "flag": [1, 0, None]}
    contents = fits_table(fits.Column("v", "F6.2", array=[1.25, 22.75]), kind=fits.TableHDU)
    assert load(contents.replace(b"22.75", b" 2275"))["v"].tolist() == [1.25, 22.75]


def test_fits_checksums(load):
    contents = fits_file(spectrum(CRVAL1=500.0, CDELT1=1.0), checksum=True)
    assert load(contents).notes == ()
    assert "CHECKSUM" in load(contents.replace(b"500.0", b"600.0")).notes[0]
    hdu = spectrum()
    hdu.add_checksum(override_datasum=True)
    assert load(fits_file(hdu))["value"].tolist() == Y
    with pytest.raises(InputError, match="CHECKSUM"):
        load(fits_file(hdu).replace(b"\x40\x04\0", b"\x40\x05\0"))
    packed = fits.CompImageHDU(np.arange(50, dtype="i4"))
    assert load(fits_file(fits.PrimaryHDU(), packed, checksum=True))["value"].tolist() == list(range(50))


def test_a_zeroed_header_hides_no_fits_table(load):
    contents = FILES["FITS"] + bytes(512) + FILES["FITS"][2880 + 512 :]
    with pytest.raises(InputError, match="damaged"):
        load(contents)


@pytest.mark.parametrize("write", [lambda y: hdf5({"y": y}), lambda y: fits_table(fits.Column("y", "D", array=y))])
def test_a_zeroed_block_in_a_file_without_checksums_is_noted(load, write):
    values = np.random.default_rng(0).normal(size=300)
    table = load(
        write(values)
        .replace(values[100:164].tobytes(), bytes(512))
        .replace(values[100:164].byteswap().tobytes(), bytes(512))
    )
    assert not table["y"][100]
    assert "rows 101 to 164 are exactly zero" in table.notes[0]
    counts = load(write(np.r_[np.zeros(64), np.arange(1, 9)]))
    assert not counts["y"][0]
    assert counts.notes == ()
