"""The manual's code runs, and its tutorials show what their text says."""

import doctest
import importlib
import pkgutil
import re
import runpy
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

import keenfit as kf
from keenfit.models import shape

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
pytestmark = pytest.mark.filterwarnings("ignore::keenfit.FitWarning")


@pytest.fixture(autouse=True)
def in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    known = dict(shape.CONSTRUCTORS), dict(shape.FACTORIES)
    yield
    plt.close("all")
    for registry, before in zip((shape.CONSTRUCTORS, shape.FACTORIES), known, strict=True):
        registry.clear()
        registry.update(before)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_page(page):
    names = {}
    for code in BLOCK.findall(page.read_text("utf-8")):
        exec(compile(code, page.name, "exec"), names)
    assert len(names) > 1


def test_docstring_examples():
    modules = [info.name for info in pkgutil.walk_packages(kf.__path__, "keenfit.") if "__main__" not in info.name]
    outcomes = [
        doctest.testmod(
            importlib.import_module(name), extraglobs={name: getattr(kf, name) for name in kf.__all__} | {"kf": kf}
        )
        for name in modules
    ]
    assert sum(outcome.attempted for outcome in outcomes) > 20
    assert not any(outcome.failed for outcome in outcomes)


def test_the_reference_lists_every_public_name():
    listed = re.findall(
        r"^::: keenfit\.(?:\w+\.)*(\w+)$", (ROOT / "docs/reference.md").read_text("utf-8"), re.MULTILINE
    )
    assert sorted(listed) == sorted(set(kf.__all__) - {"__version__"})


def tutorial(name):
    return runpy.run_path(str(ROOT / "docs/tutorials" / f"{name}.py"))


def codes(result):
    return {finding.code for finding in result.findings}


def test_line_tutorial():
    names = tutorial("line")
    assert [codes(result) for result in names["doubted"].values()] == [set(), {"poor-fit"}, {"too-good"}]
    assert [codes(result) for result in names["hidden"].values()] == [set(), {"curvature"}, {"outlier"}, {"leverage"}]
    assert [result.chi2 for result in names["hidden"].values()] == pytest.approx([18] * 4)


def test_small_sample_tutorial():
    names = tutorial("small_sample")
    unbinned, fine, coarse = (result.errors["sigma"] for result in names["study"].results.values())
    assert fine < 1.15 * unbinned < coarse
    assert "asymmetric" in codes(names["peak"])


def test_templates_tutorial():
    names = tutorial("templates")
    total = names["replicas"].total_covariance[0, 0] ** 0.5
    assert names["exact"].errors["signal"] < 0.9 * total
    assert names["parts"].errors["signal"] == pytest.approx(total, rel=0.1)


@pytest.mark.long
def test_search_tutorial():
    names = tutorial("search")
    assert 1.5 < names["overall"] < names["local"] - 0.4
    assert names["limit"].expected[0] < names["limit"].observed < names["limit"].expected[-1]


@pytest.mark.long
def test_cp_tutorial():
    names = tutorial("cp")
    final, blind = names["final"], names["blind"]
    assert all(abs(final.values[name] - value) <= 3 * final.errors[name] for name, value in names["truth"].items())
    assert blind.errors == final.errors and blind.values["S"] != final.values["S"]
    assert names["study"].coverage["S"] == pytest.approx(0.683, abs=0.1)


def test_spectrum_tutorial():
    names = tutorial("spectrum")
    ratio = names["result"].derive("area1/area2")
    assert abs(ratio.value - 9 / 7) < 3 * ratio.error and kf.compare(names["fits"]).best is names["result"]
    assert "poor-fit" in codes(names["fits"]["2 bands"]) and not codes(names["result"]) & {"poor-fit", "curvature"}


def test_kinetics_tutorial():
    names = tutorial("kinetics")
    fast = names["result"].derive("fast")
    assert abs(fast.value - 0.8) < 3 * fast.error < names["alone"].errors["fast"]


def test_calibration_tutorial():
    names = tutorial("calibration")
    assert abs(names["sample"].value - 11.25) < 3 * names["sample"].error
    assert names["sample"].error > 2 * names["bent"].invert(0.52, 0).error
    assert kf.compare(names["line"], names["bent"]).pvalue < 1e-6


def test_short_examples():
    names = tutorial("short")
    assert abs(names["cell"].values["n"] - 0.85) < 3 * names["cell"].errors["n"]
    pulls = (names["pixels"].values["position1"] - names["strained"][..., 0]) / names["pixels"].errors["position1"]
    assert abs(pulls.mean()) < 0.08 and pulls.std() == pytest.approx(1, abs=0.06) and abs(pulls).max() < 4.5
    low, high = names["drawn"].interval("slope", 0.99)
    assert low < 0.8 < high and abs(names["scan"].points["m"][names["scan"].significance.argmax()] - 125) < 2
