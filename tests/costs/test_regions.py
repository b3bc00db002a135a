"""Templates with scales, in several regions and with many systematics."""

import numpy as np
import pytest
from iminuit import Minuit
from scipy import optimize, special
from workspaces import modifier

import keenfit as kf
from keenfit.engine.runtime.kernel import Kernel
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.space import ParameterSpace

MADE = {"s": np.array([2.0, 9, 21, 4]), "t": np.array([60.0, 35, 12, 20]), "w": np.array([20.0, 10, 3, 30])}
SEEN = np.array([93, 62, 44, 50])


def regions(sources, seed=0, bins=6):
    """The same model as a sum of costs, and as a workspace."""
    rng, costs, channels, observations = np.random.default_rng(seed), [], [], []
    for region, strength in (("signal region", 1), ("control", 0), ("other", 0.1)):
        made = {
            "s": strength * rng.uniform(2, 20, bins),
            "t": rng.uniform(50, 300, bins),
            "w": rng.uniform(20, 90, bins),
        }
        modifiers = {"s": [modifier("normfactor", "mu")], "t": [modifier("normfactor", "k")], "w": []}
        systematics = {}
        for source, name in ((f"a{k}", "stw"[k % 3]) for k in range(sources)):
            if rng.random() < 0.5:
                down, up = effect = rng.uniform(0.95, 1), rng.uniform(1, 1.05)
                modifiers[name].append(modifier("normsys", source, {"lo": down, "hi": up}))
            else:
                shift = rng.normal(0, 0.02, bins)
                down, up = effect = made[name] * (1 - shift), made[name] * (1 + 1.1 * shift)
                modifiers[name].append(modifier("histosys", source, {"lo_data": down, "hi_data": up}))
            systematics[source] = {name: effect}
        seen = rng.poisson(sum(made.values()))
        costs.append(
            kf.Templates(seen, made, scale={"s": "mu", "t": "k"}, method="fixed", systematics=systematics).named(region)
        )
        channels.append(
            {
                "name": region,
                "samples": [{"name": name, "data": made[name], "modifiers": modifiers[name]} for name in made],
            }
        )
        observations.append({"name": region, "data": seen})
    measurement = {"name": "m", "config": {"poi": "mu", "parameters": []}}
    return sum(costs), kf.Workspace({"channels": channels, "observations": observations, "measurements": [measurement]})


@pytest.mark.parametrize("sources", [0, 7, 150])
def test_regions_are_the_same_as_a_workspace(sources):
    mine, theirs = (kf.fit(cost) for cost in regions(sources))
    assert dict(mine.values) == pytest.approx(dict(theirs.values), abs=1e-5)
    assert dict(mine.errors) == pytest.approx(dict(theirs.errors), rel=1e-3)
    assert (mine.chi2, mine.ndof) == pytest.approx((theirs.chi2, theirs.ndof))
    assert mine.cls("mu", 2, toys=0)[1] == pytest.approx(theirs.cls("mu", 2, toys=0)[1], rel=1e-3)
    assert mine.expected(part="control") == pytest.approx(theirs.expected(part="control"), rel=1e-6)
    assert len(str(mine).splitlines()) < 50 and len(mine.plot(prefit=True)) == 3
    if sources:
        assert next(iter(mine.impacts("mu")))[1:] == pytest.approx(next(iter(theirs.impacts("mu")))[1:], abs=1e-3)


def test_more_systematics_compile_nothing(monkeypatch):
    kf.fit(regions(3)[0])
    monkeypatch.setattr(Kernel, "__init__", lambda *given: pytest.fail("A kernel was compiled."))
    assert kf.fit(regions(40, 1)[0]).valid


def test_formulas_against_minuit():
    def deviance(mu, f):
        mean = mu**2 * MADE["s"] + 2 * f * MADE["t"] + 2 * (1 - f) * MADE["w"]
        return 2 * np.sum(mean - SEEN * np.log(mean))

    result = kf.fit(kf.Templates(SEEN, MADE, scale={"s": "mu^2", "t": "2*f", "w": "2*(1-f)"}, method="fixed"))
    minuit = Minuit(deviance, mu=1, f=0.5)
    minuit.tol = 1e-5
    minuit.migrad().hesse()
    assert dict(result.values) == pytest.approx(minuit.values.to_dict(), abs=1e-4)
    assert dict(result.errors) == pytest.approx(minuit.errors.to_dict(), rel=1e-3)


@pytest.mark.parametrize("method", ["fixed", "barlow-beeston"])
def test_derivatives_are_differences(method):
    systematics = {
        "a": {"t": (0.9, 1.2), "s": 0.1},
        "b": {"t": (MADE["t"] - [3, 1, 0, -2], MADE["t"] + [4, 0, 1, 1]), "w": 0.2},
    }
    variances = {name: 0.1 * values for name, values in MADE.items()}
    cost = kf.Templates(
        SEEN, MADE, scale={"s": "mu*k", "t": "sqrt(k)"}, variances=variances, systematics=systematics, method=method
    )
    theta, objective, steps = (
        np.array([[1.2, 0.9, -1.3, 0.4]]),
        cost.objective(ParameterSpace.unlimited(4)),
        1e-6 * np.eye(4),
    )
    above, below = (objective.quadratics(theta + side * steps, ONLY_ROW.repeat(4)) for side in (1, -1))
    here = objective.quadratics(theta, ONLY_ROW)
    np.testing.assert_allclose(here.gradient[0], (above.value - below.value) / 2e-6, 1e-6)
    np.testing.assert_allclose(here.hessian[0], (above.gradient - below.gradient) / 2e-6, 1e-6, 1e-7)


@pytest.mark.long
def test_the_templates_statistics_cover_with_scales():
    rng, weight = np.random.default_rng(0), 0.5
    made = {name: weight * rng.poisson(20 * values / weight, (1500, 4)) for name, values in MADE.items()}
    seen, variances = (
        rng.poisson(20 * sum(MADE.values()), (1500, 4)),
        {name: weight * values for name, values in made.items()},
    )
    fits = kf.fit_many(kf.Templates(seen, made, scale={"s": "mu", "t": "k"}, variances=variances))
    for name in fits.names:
        assert np.std((fits.values[name] - 1) / fits.errors[name]) == pytest.approx(1, abs=0.06)


@pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
def test_a_region_may_have_no_parameter():
    free = kf.Templates(SEEN, MADE, scale={"s": "mu"}, method="fixed")
    both = kf.fit(free + kf.Templates(SEEN, MADE | {"s": np.zeros(4)}, scale={"s": "mu"}, method="fixed"))
    assert both.values["mu"] == pytest.approx(kf.fit(free).values["mu"]) and both.ndof == 7
    assert "deviance" in str(both) and len(both.plot()) == 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"scale": {"z": "mu"}}, "scale names 'z'"),
        ({"scale": ["s"]}, "scale maps"),
        ({"scale": {"s": "normal(0, a)"}}, "cannot hold a shape"),
        ({"scale": {"s": "mu"}, "systematics": {"mu": {"t": 0.1}}}, "name of its own"),
        ({"scale": {"s": "mu"}, "templates": {"s": [1.0, 0, 2, 3]}}, "empty in bin 1"),
    ],
)
def test_bad_scales(options, message):
    with pytest.raises(kf.InputError, match=message):
        kf.Templates(**{"counts": SEEN, "templates": MADE, "method": "fixed"} | options)


@pytest.mark.parametrize("effect", [(0.1, 0.1), [66, 37], ([0.9, 0.9], [1.1, 1.1])])
def test_an_effect_that_was_meant_otherwise_is_refused(effect):
    with pytest.raises(kf.InputError, match="factors"):
        kf.Templates([70, 40], {"b": [60, 40]}, systematics={"source": {"b": effect}})


def test_a_bin_without_simulated_background_is_no_discovery():
    cost = kf.Templates([90, 40, 1], {"s": [10, 20, 30], "b": [85, 40, 0]}, scale={"s": "mu"})
    result = kf.fit(cost)
    # Without signal, the last bin is one real event against no simulated one of the same weight.
    without = deviance_of_two_counts([90, 40, 1], [85, 40, 0], 1)
    assert kf.fit(cost, fixed={"mu": 0}).chi2 == pytest.approx(without)
    assert 0 < result.significance("mu") < np.sqrt(without)


def deviance_of_two_counts(real, simulated, weight):
    """Return the deviance of the hypothesis that the real counts expect `weight` times what the simulated ones do."""
    both = np.array([real, simulated], float)
    means = both.sum(axis=0) * np.array([[weight], [1]]) / (1 + weight)
    return 2 * special.xlogy(both, both / means).sum()


@pytest.mark.parametrize("weight", [0.3, 0.9, 4])
def test_data_where_the_simulation_is_empty_has_the_likelihood_of_two_counts(weight):
    real = [45, 22, 2]
    simulated = np.array([round(50 / weight), round(20 / weight), 0])
    cost = kf.Templates(real, {"b": weight * simulated}, scale={"b": "k"}, variances={"b": weight**2 * simulated})
    for k in (0.5, 1, 1.7):
        assert cost({"k": k}) == pytest.approx(deviance_of_two_counts(real, simulated, k * weight))
    result = kf.fit(cost)
    assert result.values["k"] == pytest.approx(sum(real) / (weight * simulated.sum()), rel=1e-4)
    assert result.errors["k"] == pytest.approx(result.values["k"] * np.sqrt(1 / 69 + 1 / simulated.sum()), rel=0.25)
    assert np.isfinite(result.pulls).all()
    assert [f.points for f in result.findings if f.code == "empty-templates"] == [(2,)]


def test_an_empty_cell_takes_up_what_the_filled_ones_cannot():
    """The templates' true contents in the second bin are profiled by brute force."""
    templates = {"light": [0, 0.4], "heavy": [30, 0]}
    cost = kf.Templates([30, 6], templates, scale={"light": "r"}, variances={"light": [0, 0.04], "heavy": [60, 0]})
    for r in (0.3, 2, 5, 9, 20):

        def profiled(contents, r=r):
            light, heavy = contents
            mean = r * light + heavy
            of_data = mean - 6 - 6 * np.log(mean / 6)
            return 2 * (of_data + light / 0.1 - 4 - 4 * np.log(light / 0.4) + heavy / 2)

        best = optimize.minimize(profiled, [0.4, 1], bounds=[(1e-6, None), (0, None)])
        assert cost({"r": r}) == pytest.approx(best.fun, abs=1e-5)


THIN = {"b": np.array([300, 150, 40, 6, 0.9, 0.8]), "s": np.array([2, 20, 30, 4, 0, 0.0])}
TILT = np.linspace(-0.05, 0.2, 6)


@pytest.mark.parametrize("method", ["barlow-beeston", "fixed"])
@pytest.mark.parametrize("scale", [None, {"s": "r"}])
@pytest.mark.parametrize("effect", [None, 0.1, (THIN["b"] * (1 - TILT), THIN["b"] * (1 + TILT))])
def test_replicas_of_templates_with_a_thin_tail_can_be_fitted(method, scale, effect):
    options = {"scale": scale, "method": method, "systematics": effect and {"source": {"b": effect}}}
    variances = {"b": 0.9 * THIN["b"], "s": 0.01 * THIN["s"]}
    result = kf.fit(kf.Templates([305, 168, 72, 9, 1, 1], THIN, variances=variances, **options))
    name = "r" if scale else "s"
    fits = result.bootstrap(400, "both", rng=1) if method == "fixed" else result.toys(400, rng=1)
    assert fits.valid.mean() > 0.99
    misses = (fits.values[name] - result.values[name])[fits.valid]
    assert abs(misses.mean()) < 0.2 * misses.std()
    if method != "fixed":
        assert np.mean(abs(misses) < fits.errors[name][fits.valid]) == pytest.approx(0.68, abs=0.07)
