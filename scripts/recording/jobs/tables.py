"""These jobs fit tables of expected counts: templates and HistFactory workspaces."""

import runpy
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

import keenfit as kf
from recording import questions as ask
from recording.job import Job

CENTRES = np.linspace(0.25, 5.75, 12)
SIGNAL = np.exp(-0.5 * ((CENTRES - 3) / 0.6) ** 2) / 3
BACKGROUND = np.exp(-CENTRES / 3) / 5
TILT = 1 + 0.04 * (CENTRES - 3)
SCALE = {"signal": "mu", "background": "k"}
GENERATORS = runpy.run_path(str(Path(__file__).parents[3] / "tests" / "workspaces.py"))


def templates(rng, signal=200, simulated=3000, rows=(), **options):
    counts = rng.poisson(signal * SIGNAL + 800 * BACKGROUND, (*rows, CENTRES.size))
    shapes = {"signal": rng.poisson(simulated * SIGNAL), "background": rng.poisson(simulated * BACKGROUND)}
    return kf.Templates(counts, shapes, **options)


def weighted(rng, weighted_data=False, negative=False):
    counts = rng.poisson(200 * SIGNAL + 800 * BACKGROUND)
    shapes = {"signal": 0.1 * rng.poisson(3000 * SIGNAL), "background": 0.3 * rng.poisson(3000 * BACKGROUND)}
    variances = {"signal": 0.12 * shapes["signal"], "background": 0.4 * shapes["background"]}
    if negative:
        shapes["signal"][0] = -0.3
        variances["signal"][0] = 0.1
    if weighted_data:
        return kf.Templates(0.5 * counts, shapes, variances=variances | {"counts": 0.25 * counts})
    return kf.Templates(counts, shapes, variances=variances)


def region(rng, strength=1, effects=(), scale=SCALE, method="fixed"):
    signal = 60 * SIGNAL
    background = 800 * BACKGROUND
    known = {
        "lumi": {"signal": 0.05},
        "rate": {"signal": (0.85, 1.1)},
        "tilt": {"background": (background / TILT, background * TILT)},
        "one-sided": {"background": (background * TILT**0.5, background * TILT)},
    }
    return kf.Templates(
        rng.poisson(strength * signal + background),
        {"signal": signal, "background": background},
        scale=scale,
        method=method,
        variances=None if method == "fixed" else {"signal": signal / 20, "background": background / 5},
        systematics={source: known[source] for source in effects},
    )


def two_regions(rng):
    return region(rng, effects=["lumi", "tilt"]).named("first") + region(rng, effects=["tilt"]).named("second")


def workspace(rng, **options):
    return kf.Workspace(GENERATORS["random_workspace"](rng.integers(1000), **options))


def patched(rng):
    background, patches = GENERATORS["background_and_patches"](rng.integers(1000), [(300,), (500,)])
    return kf.Workspace(background, patch=patches, signal="m_500")


def jobs() -> Iterator[Job]:
    tests = ask.significance("mu"), ask.upper_limit("mu"), ask.interval("mu")
    for method in "barlow-beeston", "fixed":
        area = f"templates/{method}"
        plain = partial(templates, method=method)
        scaled = partial(region, method=method)
        yield Job(f"{area}/plain", plain, ask=(ask.text, ask.interval("signal"), ask.pulls, ask.yields, ask.plot))
        yield Job(f"{area}/toys", plain, ask=(ask.toys, ask.bootstrap, ask.goodness))
        yield Job(f"{area}/sparse", partial(plain, simulated=60), ask=(ask.text,))
        yield Job(f"{area}/absent", partial(plain, signal=0), ask=(ask.upper_limit("signal"),))
        yield Job(f"{area}/rate", partial(plain, systematics={"lumi": {"signal": 0.05}}), ask=(ask.nuisances,))
        yield Job(f"{area}/scaled", scaled, ask=(ask.text, ask.yields, *tests))
        yield Job(f"{area}/scaled-absent", partial(scaled, strength=0), ask=tests)
        yield Job(
            f"{area}/formulas", partial(scaled, scale={"signal": "g^2*k", "background": "k"}), {"start": {"g": 1}}
        )
        yield Job(f"{area}/one-sided", partial(scaled, effects=["one-sided", "rate"]), ask=(ask.interval("mu"),))
        questions = ask.text, ask.impacts("mu"), ask.nuisances, ask.toys, ask.plot, ask.cls("mu", 2, toys=100)
        yield Job(f"{area}/systematics", partial(scaled, effects=["lumi", "rate", "tilt"]), ask=questions)
    yield Job("templates/weighted", weighted, ask=(ask.text, ask.toys))
    yield Job("templates/weighted-data", partial(weighted, weighted_data=True))
    yield Job("templates/negative-bin", partial(weighted, negative=True))
    yield Job("templates/two-regions", two_regions, ask=(ask.text, *tests))
    for sample in range(4):
        yield Job(f"workspace/smooth{sample}", workspace, ask=(ask.cls("mu", 1),))
        yield Job(f"workspace/rough{sample}", partial(workspace, rough=True, channels=4))
    yield Job("workspace/inference", workspace, ask=(ask.text, ask.nuisances, ask.toys, *tests))
    yield Job("workspace/one-region", partial(workspace, channels=1, bins=8), ask=(ask.plot, ask.yields, ask.pulls))
    yield Job("workspace/toys", partial(workspace, channels=2), ask=(ask.cls("mu", 1, toys=50), ask.goodness))
    yield Job("workspace/large", partial(workspace, channels=6, bins=8, sources=20, size=10))
    yield Job("workspace/fixed", workspace, {"fixed": {"mu": 0, "s1": 0.5}})
    yield Job("workspace/patched", patched)
