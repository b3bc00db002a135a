"""HistFactory workspaces, against pyhf."""

import copy
import csv
import gzip
import json
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pyhf
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import optimize, stats
from workspaces import background_and_patches, modifier, random_workspace

import keenfit as kf
from keenfit.cli.app import main
from keenfit.results.result import record_of
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.space import ParameterSpace

pytestmark = pytest.mark.filterwarnings("ignore:jsonschema.RefResolver", "ignore::keenfit.FitWarning")


def by_pyhf(spec):
    whole = pyhf.Workspace(spec, validate=False)
    model = whole.model(validate=False)
    return model, whole.data(model)


def somewhere(cost, rng):
    starts, limits = cost.parameters.hints, cost.parameters.limits
    return {
        name: np.clip(starts[name] + rng.normal() * (1.2 if name[1:].isdigit() else 0.1), *limits[name])
        for name in cost.names
    }


def counting(seen, signal, background, *more):
    samples = [
        {"name": "signal", "data": [signal], "modifiers": [modifier("normfactor", "mu")]},
        {"name": "background", "data": [background], "modifiers": list(more)},
    ]
    return {
        "channels": [{"name": "only", "samples": samples}],
        "observations": [{"name": "only", "data": [seen]}],
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }


@settings(max_examples=25)
@given(st.integers(0, 10**6), st.integers(1, 4))
def test_names_settings_and_values_are_pyhfs(seed, channels):
    cost, (model, data) = kf.Workspace(spec := random_workspace(seed, channels, rough=True)), by_pyhf(spec)
    config, known = model.config, cost.parameters
    assert list(cost.names) == config.par_names and cost.poi == config.poi_name
    assert [known.hints[name] for name in cost.names] == config.suggested_init()
    assert [known.limits[name] for name in cost.names] == [tuple(ends) for ends in config.suggested_bounds()]
    assert [name in known.fixed for name in cost.names] == config.suggested_fixed()
    point = somewhere(cost, np.random.default_rng(seed))
    assert cost(point) == pytest.approx(-2 * model.logpdf(list(point.values()), data)[0], rel=1e-11)


@pytest.mark.parametrize(("channels", "bins"), [(2, 3), (3, 5), (5, 12)], ids=["in a batch", "dense", "in blocks"])
def test_derivatives_are_differences(channels, bins):
    cost = kf.Workspace(random_workspace(1, channels, bins))
    assert bool(cost.terms[0].tables.own.size) == (bins > 5)
    theta = np.array([list((somewhere(cost, np.random.default_rng(0)) | {"mu": 0}).values())])
    objective, steps = cost.objective(ParameterSpace.unlimited(theta.size)), 1e-6 * np.eye(theta.size)
    above, below = (objective.quadratics(theta + side * steps, ONLY_ROW.repeat(theta.size)) for side in (1, -1))
    here = objective.quadratics(theta, ONLY_ROW)
    np.testing.assert_allclose(here.gradient[0], (above.value - below.value) / 2e-6, 1e-6, 1e-6)
    np.testing.assert_allclose(here.hessian[0], (above.gradient - below.gradient) / 2e-6, 1e-6, 1e-5)


@pytest.mark.parametrize(("seed", "lowest"), [(0, 0), (1, 0), (2, -3)])
def test_fit_and_cls_against_pyhf(seed, lowest):
    spec = random_workspace(seed, 2, 3, 3)
    spec["measurements"][0]["config"]["parameters"].append({"name": "mu", "bounds": [[lowest, 10]]})
    result, (model, data) = kf.fit(kf.Workspace(spec)), by_pyhf(spec)
    try:
        pyhf.set_backend("numpy", pyhf.optimize.minuit_optimizer(tolerance=1e-4, strategy=2))
        best = pyhf.infer.mle.fit(data, model, return_uncertainties=True)
        options = {"test_stat": "q" if lowest else "qtilde", "return_expected_set": True}
        observed, expected = pyhf.infer.hypotest(1.2, data, model, **options)
    finally:
        pyhf.set_backend("numpy", "scipy")
    assert list(result.values.values()) == pytest.approx(best[:, 0], abs=2e-3)
    if result.values["mu"] > lowest:  # on a limit Minuit's errors are those of its transformed parameter
        assert result.errors["k"] == pytest.approx(best[result.names.index("k"), 1], rel=0.02)
    test = result.cls("mu", 1.2, toys=0)
    assert [test.observed, *test.expected] == pytest.approx(np.array([observed, *expected]), rel=2e-3)
    assert result.cls("mu", result.upper_limit("mu", toys=0).observed, toys=0).observed == pytest.approx(
        0.05, rel=0.1 if lowest else 1e-3
    )


def test_cls_of_a_few_events_is_by_toys_and_exact():
    test = kf.fit(kf.Workspace(counting(2, 4.0, 1.5))).cls("mu")
    assert test.toys and test.observed == pytest.approx(stats.poisson.cdf(2, 5.5) / stats.poisson.cdf(2, 1.5), rel=0.08)


def test_a_variation_with_one_side_is_followed_off_its_saddle_to_the_lower_side():
    cost = kf.Workspace(counting(30, 5.0, 10.0, modifier("histosys", "a", {"lo_data": [16.0], "hi_data": [15.9]})))
    result = kf.fit(cost, fixed={"mu": 0}, start={"a": 0.5})
    grid = np.linspace(-5, 5, 100_001)
    assert result.values["a"] == pytest.approx(grid[cost({"mu": 0, "a": grid}).argmin()], abs=1e-3)
    assert result.values["a"] < 0 < kf.fit(cost, fixed={"mu": 0}, start={"a": 0.5}, search=False).values["a"]
    even = kf.Workspace(counting(30, 5.0, 10.0, modifier("histosys", "a", {"lo_data": [16.0], "hi_data": [16.0]})))
    assert abs(kf.fit(even, fixed={"mu": 0}).values["a"]) == pytest.approx(-result.values["a"], abs=1e-4)


def test_an_empty_bin_rests_where_its_expectation_is_0():
    cost = kf.Workspace(counting(0, 1.0, 1.0, modifier("histosys", "a", {"lo_data": [-3.0], "hi_data": [5.0]})))
    assert kf.fit(cost).values["a"] == pytest.approx(-0.25, abs=1e-3)
    assert cost({"mu": 0, "a": -1}) == np.inf


def test_auxiliary_counts_of_0_send_their_parameters_to_the_limit():
    spec = random_workspace(3, 6, 8)
    for sample in (sample for channel in spec["channels"] for sample in channel["samples"][2:]):
        sample["modifiers"] = [modifier("shapesys", f"g{id(sample)}", [1.3 * value for value in sample["data"]])]
    result = kf.fit(kf.Workspace(spec))
    toys = result.toys(30, rng=1)
    assert (
        toys.valid.all()
        and (np.array([toys.values[name] for name in toys.names if name[0] == "g"]) < 1e-9).mean() > 0.2
    )
    toy = record_of(toys[3]).fit("")
    objective, limits = toy.cost.objective(toy.space), list(zip(toy.space.lower, toy.space.upper, strict=True))

    def cost(theta):
        whole = objective.quadratics(theta[None].copy(), ONLY_ROW)
        return whole.value[0], whole.gradient[0]

    assert optimize.minimize(cost, toy.values, jac=True, bounds=limits, method="L-BFGS-B").fun > toy.fmin - 1e-7
    with pytest.raises(kf.InputError, match=r"fits.k..covariance"):
        _ = toys.covariance


@pytest.mark.long
def test_toys_fluctuate_the_auxiliary_measurements_and_cover():
    result = kf.fit(kf.Workspace(random_workspace(4, 3, 12, size=30)), limits={"mu": (-5, 5)})
    with ThreadPoolExecutor(2) as pool:
        toys = result.toys(600, rng=1, executor=pool)
    assert toys.valid.all()
    assert [toys.coverage[name] for name in ("mu", "k", "s1")] == pytest.approx([0.683] * 3, abs=0.06)
    assert result.goodness(600, rng=1) == pytest.approx(result.pvalue, abs=0.07)


def test_the_rest_of_the_inference(tmp_path):
    cost = kf.Workspace(spec := random_workspace(5, 4, 8, 12, size=30))
    result = kf.fit(cost, limits={"mu": (-5, 5)}, fixed={"lumi": None})
    for end in result.interval("mu"):
        assert kf.fit(cost, fixed={"mu": end, "lumi": None}).fmin - result.fmin == pytest.approx(1, abs=2e-3)
    top = next(iter(result.impacts("mu")))
    held = {top.source: result.values[top.source] + result.errors[top.source], "lumi": None}
    assert kf.fit(cost, limits={"mu": (-5, 5)}, fixed=held).values["mu"] == pytest.approx(
        result.values["mu"] + top.up, abs=1e-4
    )
    assert result.nuisances()["lumi"][1:] == pytest.approx(
        [(result.values["lumi"] - 1) / 0.02, result.errors["lumi"] / 0.02]
    )
    assert np.concatenate([result.expected(part=name) for name in cost.regions]) == pytest.approx(result.expected())
    assert len(str(result).splitlines()) < 45 and len(result.plot()) == 4
    result.save(tmp_path / "fit.json")
    assert str(kf.load(tmp_path / "fit.json")) == str(result)
    nominal = np.sum([sample["data"] for sample in spec["channels"][1]["samples"]], axis=0)
    lines = result.plot(part=cost.regions[1], prefit=True).lines
    assert any(len(line.get_ydata()) == 16 and np.allclose(line.get_ydata()[::2], nominal) for line in lines)


def test_a_workspace_adds_to_a_constraint():
    cost = kf.Workspace(counting(130, 20.0, 100.0, modifier("normfactor", "k")))
    result = kf.fit(cost + kf.Constraint("k", 1, 0.05))
    assert (result.values["mu"], result.errors["mu"]) == pytest.approx((1.5, np.sqrt(130 + 25) / 20), rel=1e-4)


def test_files_patches_and_arrays_give_the_same_and_change_nothing(tmp_path):
    whole, patches = background_and_patches(0, [(300,), (600,)])
    before, one = copy.deepcopy((whole, patches)), patches["patches"][1]["patch"]
    (tmp_path / "w.json.gz").write_bytes(gzip.compress(json.dumps(whole).encode()))
    (tmp_path / "p.json").write_bytes(json.dumps(patches).encode("utf-8-sig"))
    arrays = whole | {"observations": [seen | {"data": np.array(seen["data"])} for seen in whole["observations"]]}
    costs = [
        kf.Workspace(tmp_path / "w.json.gz", patch=tmp_path / "p.json", signal="m_600"),
        kf.Workspace(whole, patch=[*one, {"op": "test", "path": "/version", "value": "1.0.0"}]),
        kf.Workspace(arrays, patch=patches, signal="m_600"),
        kf.Workspace(pyhf.Workspace(whole), patch=one),
    ]
    assert len({kf.fit(cost).fmin for cost in costs}) == 1 and (whole, patches) == before
    assert kf.Workspace(whole).poi is None


def broken(path, value):
    return {"patch": [{"op": "replace", "path": path, "value": value}]}


SAMPLE = "/channels/0/samples/1"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (broken(f"{SAMPLE}/data/0", "3"), r"channels.0..samples.1..data.0. \('only', 'background'\): Expected float"),
        (broken(f"{SAMPLE}/data/0", np.nan), r"samples.1..data.0."),
        (broken(f"{SAMPLE}/data", [1, 2]), "'background' in 'only' has 2 bins"),
        (broken(f"{SAMPLE}/name", "signal"), "Two samples in 'only'"),
        (broken("/observations/0/data/0", -1), r"observations.0..data.0."),
        (broken("/observations/0/name", "other"), "'only' has no observation"),
        (broken(f"{SAMPLE}/modifiers", [modifier("normsy", "a")]), "normsy"),
        (broken(f"{SAMPLE}/modifiers", [modifier("normsys", "a", {"lo": 0, "hi": 2})]), r"'a'\): Expected float > 0"),
        (broken(f"{SAMPLE}/modifiers", [modifier("normsys", "mu", {"lo": 1, "hi": 2})]), "normfactor and normsys"),
        (broken(f"{SAMPLE}/modifiers", [modifier("staterror", "a", [1, 2])]), "staterror 'a' of the sample"),
        (broken(f"{SAMPLE}/modifiers", [modifier("lumi", "lumi")]), "must give the auxdata of 'lumi'"),
        (broken("/measurements/0/config/parameters", [{"name": "mu", "inits": [11]}]), "outside its bounds"),
        (broken("/channels/3/name", "x"), r"operation 0 \(replace /channels/3/name\)"),
        ({"patch": [{"op": "copy", "from": "/channels", "path": "/channels/-"}] * 40}, "copies more than"),
        ({"patch": [3]}, "no JSON Patch"),
        (
            {"patch": {"metadata": {"digests": {"md5": "0"}}, "patches": [{"metadata": {"name": "a"}, "patch": []}]}},
            "another workspace",
        ),
        ({"patch": background_and_patches(0, [(1,), (2,)])[1]}, "name one with signal="),
        ({"signal": "a"}, "no patch set"),
        ({"measurement": "n"}, "no measurement 'n'"),
    ],
)
def test_a_broken_workspace_is_refused_with_the_place(options, message):
    with pytest.raises(kf.InputError, match=message):
        kf.Workspace(counting(3, 1.0, 2.0), **options)


@pytest.mark.parametrize(
    ("text", "message"),
    [('{"channels": [', "line 1 column 15"), ("[" * 10**5, "nested too deeply"), ("<Combination>", "xml2json")],
    ids=["cut", "deep", "xml"],
)
def test_a_broken_file_is_refused(tmp_path, text, message):
    (tmp_path / "w.json").write_text(text)
    with pytest.raises(kf.InputError, match=message):
        kf.Workspace(tmp_path / "w.json")


def test_too_many_parameters_are_refused():
    spec = counting(3, 1.0, 2.0, *(modifier("normfactor", f"k{k}") for k in range(5001)))
    with pytest.raises(kf.InputError, match="more than 5,000"):
        kf.Workspace(spec)


@pytest.mark.parametrize("places", [[(m, n) for m in (200, 400, 800) for n in (0, 50)], [(200,), (400,), (800,)]])
@pytest.mark.long
def test_the_command_scans_a_patch_set(tmp_path, monkeypatch, capsys, places):
    whole, patches = background_and_patches(0, places)
    patches["patches"].append({"metadata": {"name": "=bad()", "values": [1, 1]}, "patch": []})
    monkeypatch.chdir(tmp_path)
    for name, one in (("w.json", whole), ("p.json", patches)):
        (tmp_path / name).write_text(json.dumps(one))
    words = ["workspace", "w.json", "--patch", "p.json", "--cls", "--toys", "0"]
    with pytest.raises(SystemExit, match="1"):
        main([*words, "--table", "out.csv", "--plot", "scan.png"])
    *rows, bad = csv.DictReader((tmp_path / "out.csv").read_text().splitlines())
    assert (bad["signal"], bad["cls"]) == ("'=bad()", "") and "in no sample" in bad["note"]
    alone = kf.fit(kf.Workspace(whole, patch=patches, signal=rows[2]["signal"])).cls("mu", toys=0)
    assert (float(rows[2]["cls"]), float(rows[2]["cls_expected"]), int(rows[2]["m1"])) == (
        alone.observed,
        alone.expected[2],
        places[2][0],
    )
    assert (tmp_path / "scan.png").stat().st_size > 10_000 and "are excluded" in capsys.readouterr().out.replace(
        " is ", " are "
    )
    with pytest.raises(SystemExit, match="0"):
        main([*words, "--signal", rows[2]["signal"], "--upper-limit", "--save", "fit.json", "--report", "fit.html"])
    assert f"CLs = {alone.observed:.3g}" in capsys.readouterr().out and kf.load("fit.json").valid


def one_region(region, signal, count):
    source = modifier("normsys", "theory", {"lo": 1 / 1.2, "hi": 1.2})
    samples = [
        {"name": "s", "data": [signal], "modifiers": [modifier("normfactor", "mu"), source]},
        {"name": "b", "data": [100], "modifiers": []},
    ]
    return {
        "channels": [{"name": region, "samples": samples}],
        "observations": [{"name": region, "data": [count]}],
        "measurements": [{"name": "m", "config": {"poi": "mu", "parameters": []}}],
        "version": "1.0.0",
    }


def test_a_limit_may_lie_beyond_the_default_bound():
    strong, weak = (kf.fit(kf.Workspace(one_region("A", size, 110))).upper_limit("mu", toys=0) for size in (10, 0.1))
    assert [weak.observed, *weak.expected] == pytest.approx(100 * np.array([strong.observed, *strong.expected]), 1e-4)


def test_a_source_is_constrained_once_in_a_sum():
    first, second = one_region("A", 100, 210), one_region("B", 100, 190)
    both = first | {key: first[key] + second[key] for key in ("channels", "observations")}
    whole = kf.fit(kf.Workspace(both))
    templates = kf.Templates(
        [190], {"s": [100], "b": [100]}, scale={"s": "mu"}, method="fixed", systematics={"theory": {"s": 0.2}}
    )
    for other in (kf.Workspace(second), templates):
        result = kf.fit(kf.Workspace(first) + other)
        assert result.errors == pytest.approx(whole.errors, rel=1e-5) and result.ndof == whole.ndof


def test_a_lopsided_variation_ends_in_its_lowest_minimum():
    rng, grid = np.random.default_rng(0), np.linspace(-5, 5, 2001)[:, None]
    even = np.where(abs(grid) < 1, grid**2 * (15 - 10 * grid**2 + 3 * grid**4) / 8, abs(grid))
    for _ in range(300):
        up, down, seen = rng.normal(100, 6, 3), rng.normal(100, 6, 3), rng.normal(100, 20, 3).round()
        shape = modifier("histosys", "shape", {"hi_data": up.tolist(), "lo_data": down.tolist()})
        spec = counting(0, 1, 100, shape)
        signal, background = spec["channels"][0]["samples"]
        signal["data"], background["data"], spec["observations"][0]["data"] = [1] * 3, [100] * 3, seen.tolist()
        means = 100 + grid * (up - down) / 2 + even * ((up + down) / 2 - 100)
        curve = grid[:, 0] ** 2 - 2 * stats.poisson.logpmf(seen, means).sum(axis=1)
        found = kf.fit(kf.Workspace(spec), fixed={"mu": 0}).values["shape"]
        assert np.interp(found, grid[:, 0], curve) < np.nanmin(curve) + 2e-3


@pytest.mark.parametrize(
    ("signal", "own", "background", "other", "seen"),
    [
        ([5, 9, 15], [2, -2, 4], [41, 47, 35], [3, 17, 6], [41, 93, 76]),
        ([12, 9, 7], [-4, 2, 0], [25, 44, 29], [-1, -13, -11], [31, 65, 21]),
        ([13, 14, 9], [-2, 4, 2], [48, 43, 58], [15, 5, 1], [83, 55, 77]),
        ([12, 6, 10], [-8, -4, -4], [25, 57, 43], [-8, 9, -15], [39, 74, 85]),
    ],
)
def test_a_loose_scale_with_a_lower_minimum_further_up(signal, own, background, other, seen):
    spec, parts = counting(0, 1, 1), np.array([[signal, own], [background, other]], float)
    spec["observations"][0]["data"] = seen
    for sample, (nominal, shift) in zip(spec["channels"][0]["samples"], parts, strict=True):
        ends = {"hi_data": (nominal + shift).tolist(), "lo_data": (nominal - shift).tolist()}
        sample.update(data=nominal.tolist(), modifiers=[*sample["modifiers"], modifier("histosys", "a", ends)])
    mu, a = np.linspace(0, 10, 501)[:, None, None], np.linspace(-5, 5, 501)[:, None]
    surface = a[:, 0] ** 2 - 2 * stats.poisson.logpmf(seen, mu * (signal + a * own) + background + a * other).sum(-1)
    i, j = np.unravel_index(np.nanargmin(surface), surface.shape)
    values = kf.fit(kf.Workspace(spec)).values
    assert (values["mu"], values["a"]) == pytest.approx((mu[i, 0, 0], a[j, 0]), abs=0.1)


def test_two_variations_change_sides_together():
    rng, grid = np.random.default_rng(0), np.linspace(-4, 4, 161)[:, None]
    even = np.where(abs(grid) < 1, grid**2 * (15 - 10 * grid**2 + 3 * grid**4) / 8, abs(grid))
    for _ in range(100):
        odd, common, seen = rng.normal(0, 10, 3), rng.normal(10, 2, (2, 3)), rng.normal(140, 10, 3).round()
        odds = np.array([odd, -odd]) + rng.normal(0, 1, (2, 3))
        shapes = [
            modifier("histosys", name, {"hi_data": (100 + c + o).tolist(), "lo_data": (100 + c - o).tolist()})
            for name, c, o in zip("ab", common, odds, strict=True)
        ]
        spec = counting(0, 1, 100, *shapes)
        signal, background = spec["channels"][0]["samples"]
        signal["data"], background["data"], spec["observations"][0]["data"] = [1] * 3, [100] * 3, seen.tolist()
        a, b = grid * odds[:, None] + even * common[:, None]
        surface = grid**2 + grid.T**2 - 2 * stats.poisson.logpmf(seen, 100 + a[:, None] + b).sum(axis=-1)
        i, j = np.unravel_index(np.nanargmin(surface), surface.shape)
        cost = kf.Workspace(spec)
        assert kf.fit(cost, fixed={"mu": 0}).fmin < cost({"mu": 0, "a": grid[i, 0], "b": grid[j, 0]}) + 2e-3


def assert_value_is_pyhfs(cost, model, data):
    point = np.array(model.config.suggested_init()) + np.linspace(0.01, 0.05, model.config.npars)
    assert list(cost.names) == model.config.par_names
    assert cost(dict(zip(cost.names, point, strict=True))) == pytest.approx(-2 * model.logpdf(point, data)[0])


def test_pyhfs_objects_are_taken_as_they_are():
    spec, patches = background_and_patches(0, [(300, 10), (600, 10)])
    about = {
        "references": {"hepdata": "ins1234567"},
        "description": "",
        "digests": {"md5": pyhf.utils.digest(spec, "md5")},
    }
    whole = pyhf.Workspace(spec)
    patches = pyhf.PatchSet(patches | {"metadata": patches["metadata"] | about})
    one = patches["m_600_10"]
    model = whole.model(patches=[one])
    for options in ({"patch": one}, {"patch": patches, "signal": one.name}, {"patch": patches, "signal": (600, 10)}):
        assert_value_is_pyhfs(kf.Workspace(whole, **options), model, whole.data(model))
    assert [row.name for row in kf.exclusion(whole, patches, signals=[one.name], toys=0)] == [one.name]
    with pytest.raises(kf.InputError, match="no observations"):
        kf.Workspace(model)


def test_several_patches_and_one_of_the_settings():
    whole = pyhf.Workspace(counting(9, 4.0, 5.0, modifier("normsys", "a", {"lo": 0.9, "hi": 1.2})))
    patches = [
        [{"op": "replace", "path": "/channels/0/samples/0/data/0", "value": 7}],
        [{"op": "add", "path": "/parameters/-", "value": {"name": "a", "auxdata": [0.5]}}],
    ]
    model = whole.model(patches=patches)
    assert_value_is_pyhfs(kf.Workspace(whole, patch=patches), model, whole.data(model))


def test_a_shapefactor_is_shared_by_channels_of_different_length():
    free = modifier("shapefactor", "f")
    spec = counting(9, 4.0, 5.0, free)
    spec["channels"].append({"name": "control", "samples": [{"name": "b", "data": [20, 30], "modifiers": [free]}]})
    spec["observations"].append({"name": "control", "data": [22, 27]})
    assert_value_is_pyhfs(kf.Workspace(spec), *by_pyhf(spec))
    spec["measurements"][0]["config"]["poi"] = "f"
    with pytest.raises(kf.InputError, match="a parameter for each bin"):
        kf.Workspace(spec)


def test_settings_that_pyhf_takes():
    spec = counting(9, 4.0, 5.0, modifier("shapefactor", "f"))
    settings = [{"name": "lumi", "sigmas": [0]}, {"name": "mu", "bounds": [[2, 5]]}]
    spec["measurements"][0]["config"] = {"poi": "f", "parameters": settings}
    cost = kf.Workspace(spec)
    assert_value_is_pyhfs(cost, *by_pyhf(spec))
    assert cost.poi == "f[0]"
    assert cost.parameters.hints["mu"] == 2


def test_a_file_is_unpacked_by_its_contents_and_its_damage_is_named(tmp_path):
    contents = json.dumps(counting(9, 4.0, 5.0)).encode()
    (path := tmp_path / "model.json").write_bytes(gzip.compress(contents))
    assert kf.Workspace(path).poi == "mu"
    for damaged, cause in ((contents[:-9], "cut short"), (contents[:40] + bytes(64) + contents[104:], "NUL")):
        path.write_bytes(damaged)
        with pytest.raises(kf.InputError, match=cause):
            kf.Workspace(path)
