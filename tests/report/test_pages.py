"""Summaries, tables and the HTML page."""

import os
import re
import shutil
import subprocess
from decimal import Decimal

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import keenfit as kf
from keenfit.report.rounding import measured

NAMES = ["<script>document.title='taken'</script>", "$x_{", "a|b\\&%\x1b[31m"]
TEMPLATES = dict(zip(NAMES, [[50, 600, 300, 50, 10], [500, 250, 150, 100, 60], [0, 10, 50, 200, 400]], strict=True))


@pytest.fixture(scope="module")
def result():
    return kf.fit(kf.Templates([300, 420, 260, 190, 240], TEMPLATES))


@given(st.floats(-1e6, 1e6), st.floats(1e-6, 1e6), st.integers(-40, 40))
def test_a_value_is_rounded_to_two_digits_of_its_error(value, error, power):
    value, error = value * 10.0**power, error * 10.0**power
    shown = measured(value, error)
    assert float(Decimal(shown.error).scaleb(shown.exponent)) == pytest.approx(error, rel=0.051, abs=0)
    assert abs(float(Decimal(shown.value).scaleb(shown.exponent)) - value) <= 0.051 * error


def test_the_summary():
    text = str(kf.fit_line([0, 1, 2, 3], [1.1, 2.9, 5.1, 6.9], 0.1))
    assert re.search(r"slope +1\.960 ± 0\.045", text)
    assert "χ² = 3.2 for 2 degrees of freedom, χ²/ndof = 1.6, p = 0.2" in text
    assert "-0.80" in text


def test_names_stay_text_in_every_format(result):
    assert "\x1b" not in str(result)
    assert "<script" not in result._repr_html_() + result.to_markdown()
    rows = [line for line in result.to_markdown().splitlines() if line.startswith("|")][:5]
    assert {len(re.findall(r"(?<!\\)\|", row)) for row in rows} == {4}
    assert r"\$x\_\{ & $" in result.to_latex()
    assert r"a$|$b\textbackslash{}\&\%" in result.to_latex()


@pytest.mark.skipif(not shutil.which("chromium"), reason="needs Chromium")
def test_the_page_in_a_browser(result, tmp_path):
    result.report(tmp_path / "fit.html")
    page = (tmp_path / "fit.html").read_text("utf-8")
    assert not re.search(r"(src|href)=\"(?!data:)", page)
    # Without the page's own policy, so that only the escaping protects it; and with a probe of what was rendered.
    probe = """<script>onload = () => document.body.replaceChildren(JSON.stringify(
        [document.title == 'taken', [...document.images].map(image => image.naturalWidth > 300),
         [...document.querySelectorAll('td:first-child')].slice(0, 2).map(cell => cell.innerText.length)]))</script>"""
    (tmp_path / "probed.html").write_text(re.sub("<meta http-equiv.*", probe, page), "utf-8")
    flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking --disable-sync"
    flags += " --disable-component-update --dump-dom" + " --no-sandbox" * (hasattr(os, "geteuid") and os.geteuid() == 0)

    def rendered(name):
        command = ["chromium", *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", (tmp_path / name).as_uri()]
        return subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout

    assert f"[false,[true,true],[{len(NAMES[0])},{len(NAMES[1])}]]" in rendered("probed.html")
    assert "<td>&lt;script&gt;" in rendered("fit.html")


def test_a_result_cannot_be_changed(result):
    with pytest.raises(TypeError):
        result.values["$x_{"] = 1
    with pytest.raises(AttributeError):
        result.valid = False
    with pytest.raises(ValueError, match="read-only"):
        np.fill_diagonal(result.covariance, 0)
