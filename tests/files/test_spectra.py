"""Ortec's and Amptek's spectra."""

import struct

import numpy as np
import pytest

from keenfit.errors import InputError

COUNTS = [5, 0, 70000, 12, 3, 9]
LINES = "".join(f"{count:8d}\n" for count in COUNTS)


def spe(span="0 5", counts=LINES, rest=""):
    return f"$SPEC_ID:\nCs, 20 °C\n$MEAS_TIM:\n60 61\n$DATA:\n{span}\n{counts}$ROI:\n1\n2 4\n{rest}".replace(
        "\n", "\r\n"
    )


def mca(calibration="", counts=LINES, end="<<END>>\n<<DP5 CONFIGURATION>>\nMCAC=6;  Channels\nBoard Temp: 32°C\n"):
    return f"<<PMCA SPECTRUM>>\nGAIN - 2\n{calibration}<<ROI>>\n1 3\n<<DATA>>\n{counts}{end}".encode("latin-1")


def chn(tag=-102, terms=(1.5, 0.25, 0.125), first=0):
    header = struct.pack("<hhh2sii8s4shh", -1, 1, 1, b"30", 3050, 3000, b"14Mar221", b"1020", first, len(COUNTS))
    return header + struct.pack("<6I", *COUNTS) + struct.pack("<hh3f", tag, 0, *terms).ljust(512, b"\0")


@pytest.mark.parametrize(
    ("contents", "first", "terms", "label"),
    [
        (spe(rest="$ENER_FIT:\n1.5 0.25\n"), 0, [0.25, 1.5], "energy / keV"),
        (
            spe("10 15", rest="$ENER_FIT:\n1 2\n$MCA_CAL:\n3\n1.5E+000 2.5 1E-2 MeV\n"),
            10,
            [0.01, 2.5, 1.5],
            "energy / MeV",
        ),
        (spe(rest="$ENER_FIT:\n1,5 0,25\n$MCA_CAL:\n3\n0 0 0\n"), 0, [0.25, 1.5], "energy / keV"),
        (spe(counts="5 0 70000 12\n3 9\n", rest="$MCA_CAL:\n1.5 2 0\n"), 0, [2, 1.5], "energy / keV"),
        (spe(rest="$ENER_FIT:\n0.000000 0.000000\n$MCA_CAL:\n3\n0 1 0 keV\n"), 0, None, None),
        (mca("<<CALIBRATION>>\nLABEL - eV\n2 5.0\n4 9.0\n"), 0, [2, 1], "energy / eV"),
        (mca("<<CALIBRATION>>\nLABEL - Channel\n1 1\n2 3\n3 4\n"), 0, [1.5, -1 / 3], "energy"),
        (mca("<<CALIBRATION>>\nLABEL - keV\n2 5.0\n"), 0, None, None),
        (mca(), 0, None, None),
        (chn(first=100), 100, [0.125, 0.25, 1.5], "energy / keV"),
        (chn(tag=-101), 0, [0.25, 1.5], "energy / keV"),
        (chn(terms=(0, 1, 0)), 0, None, None),
    ],
    ids=lambda _: "",
)
def test_a_spectrum(load, contents, first, terms, label):
    table, channels = load(contents), np.arange(first, first + 6)
    assert table["channel"].tolist() == channels.tolist()
    assert table["counts"].tolist() == COUNTS
    assert (table.resolve("x"), table.resolve("y")) == ("channel", "counts")
    if terms is None:
        assert table.names == ("channel", "counts")
    else:
        assert table["energy"] == pytest.approx(np.polyval(terms, channels))
        assert table.label("energy") == label


def test_a_number_of_channels_in_place_of_the_last(load):
    assert load(spe("0 4", "1\n2\n3\n4\n"))["channel"].tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (spe("0 6"), "6 channels, but line 6 announces channels 0 to 6"),
        (spe("0 4"), "6 channels, but"),
        (spe("6"), "not the first and the last channel"),
        (spe()[:30], "cut short"),
        (spe(counts=LINES.replace("12", "1x")), "line 10: '1x' is not a count"),
        (spe() * 2, "a second spectrum"),
        (mca(end=""), "cut short"),
        (mca(counts=LINES[9:]), "5 channels, but its settings say MCAC=6"),
        (chn()[:45], "3 channels, but its header announces 6"),
        (chn(tag=7), "no trailer"),
    ],
    ids=lambda value: value if len(value) < 30 else "",
)
def test_a_damaged_spectrum(load, contents, cause):
    with pytest.raises(InputError, match=cause):
        load(contents)


def test_a_damaged_calibration_gives_no_energy(load):
    table = load(spe(rest="$MCA_CAL:\n3\n1.5 2.2\n"))
    assert table.names == ("channel", "counts")
    assert "$MCA_CAL is damaged" in table.notes[0]
