"""Densities that are normalised on simulated events."""

import numpy as np
import pytest
from iminuit import Minuit

import keenfit as kf

TRUTH = {"a": 0.6, "phase": 1.0, "b": 2.0}
FORMULA = "abs(1/(0.6 - x - 0.12j) + a*exp(1j*phase)/(0.96 - y - 0.07j) + b)^2"


def second(y, a, phase):
    return a * np.exp(1j * phase) / (0.96 - y - 0.07j)


def intensity(x, y, a, phase, b):
    return np.abs(1 / (0.6 - x - 0.12j) + second(y, a, phase) + b) ** 2


def phase_space(rng, size):
    x, y = rng.uniform(0.08, 3, (2, 2 * size))
    return {"x": x[x + y < 3], "y": y[x + y < 3]}


def decays(rng, size):
    pool = phase_space(rng, 30 * size)
    kept = np.flatnonzero(rng.uniform(0, 400, len(pool["x"])) < intensity(**pool, **TRUTH))[:size]
    return {name: column[kept] for name, column in pool.items()}


SIMULATED, EVENTS = phase_space(np.random.default_rng(0), 200_000), decays(np.random.default_rng(1), 1000)


@pytest.mark.parametrize("model", [intensity, FORMULA, FORMULA.replace("0.96", "m")])
def test_against_minuit_with_no_start(model):
    def twice_nll(a, phase, b):
        return (
            -2
            * np.log(
                intensity(*EVENTS.values(), a, phase, b) / intensity(*SIMULATED.values(), a, phase, b).mean()
            ).sum()
        )

    peer = Minuit(twice_nll, **TRUTH).migrad().hesse()
    cost = kf.Unbinned(model, EVENTS, normalise=SIMULATED)
    result = kf.fit(cost, fixed={"m": 0.96} if "m" in cost.names else None, limits={"a": (0, None)})
    assert result.fmin == pytest.approx(peer.fval, abs=1e-3) and not result.findings
    assert [result.errors[name] for name in TRUTH] == pytest.approx(list(peer.errors), rel=0.02)


def test_weights_stand_for_an_acceptance():
    rng = np.random.default_rng(0)
    t, flat = rng.gamma(2, 1.5, 2000), np.linspace(0, 40, 400_001)
    expected = kf.fit(kf.Unbinned("gamma_dist(2, tau)", t, range=(0, 40)))
    for options in ({"normalise": {"x": flat, "weight": flat}}, {"normalise": flat, "normalise_weights": flat}):
        assert kf.fit(kf.Unbinned("decay(tau)", t, **options)).values == pytest.approx(expected.values, rel=1e-6)


@pytest.mark.parametrize("model", ["n*normal(mu, s) + b*exponential(1)", "1 + a*x + b*x^2"])
def test_errors_cover_with_the_simulation_s_own_scatter(model):
    rng, pulls, noted = np.random.default_rng(0), [], []
    truth = {"n": 500, "mu": 1, "s": 0.2, "b": 500} if "mu" in model else {"a": 1, "b": 0.5}
    pool = kf.sample(model, 600_000, truth, range=(0, 2), rng=rng)
    for events in np.split(pool, np.cumsum(rng.poisson(1000, 400)))[:-1]:
        result = kf.fit(
            kf.Unbinned(model, events, normalise=rng.uniform(0, 2, 1500), range=(0, 2)), start=truth, search=False
        )
        pulls.append([(result.values[name] - value) / result.errors[name] for name, value in truth.items()])
        noted += [finding.code for finding in result.findings] if len(pulls) < 4 else []
    assert np.mean(np.abs(pulls) < 1, axis=0) == pytest.approx(0.683, abs=0.06) and noted.count("simulation-error") == 3


def test_toys_fractions_and_plots():
    result = kf.fit(kf.Unbinned(intensity, EVENTS, normalise=phase_space(np.random.default_rng(5), 8000)), start=TRUTH)
    toys = result.toys(300, rng=1)
    assert toys.valid.all() and all(abs(share - 0.683) < 0.07 for share in toys.coverage.values())
    assert result.goodness(100, rng=1) > 0.01
    parts = {"second": second, "first": "1/(0.6 - x - 0.12j)", "flat": "b^2"}
    with pytest.raises(kf.InputError, match="'flat' is real"):
        result.fit_fractions(parts)
    assert result.fit_fractions({"flat": "b"}, amplitudes=True)["flat"] == pytest.approx(
        result.fit_fractions(parts, amplitudes=False)["flat"]
    )
    fractions, (a, phase) = (
        result.fit_fractions(parts, amplitudes=False),
        (result.values[name] for name in ("a", "phase")),
    )
    share = np.mean(abs(second(SIMULATED["y"], a, phase)) ** 2) / intensity(**SIMULATED, **result.values).mean()
    assert fractions["second"][0] == pytest.approx(share, rel=0.08)
    spread = np.std([toys[k].fit_fractions({"second": second})["second"][0] for k in range(80)])
    assert fractions["second"][1] == pytest.approx(spread, rel=0.3)
    for ax in result.plot(bins=20):
        assert np.nansum(ax.lines[1].get_ydata()) / 2 == pytest.approx(1000)
    assert result.plot(where={"y": (0.8, 1.1)}).lines[0].get_ydata().sum() == (abs(EVENTS["y"] - 0.95) < 0.15).sum()


def test_five_variables_with_a_background():
    rng, names = np.random.default_rng(0), "uvwyz"
    simulated, pool = (dict(zip(names, rng.uniform(-1, 1, (5, size)), strict=True)) for size in (100_000, 12_000))
    kept = rng.uniform(0, 2, 12_000) < 1 + 0.6 * pool["u"] * pool["v"] + 0.3 * pool["w"] * pool["y"] * pool["z"]
    events = {name: column[kept] for name, column in pool.items()}
    result = kf.fit(kf.Unbinned("n*density(1 + a*u*v + b*w*y*z)", events, normalise=simulated))
    assert result.values["n"] == pytest.approx(kept.sum()) and result.errors["n"] == pytest.approx(
        kept.sum() ** 0.5, 1e-4
    )
    assert result.values["a"] == pytest.approx(0.6, abs=3 * result.errors["a"])


@pytest.mark.parametrize(
    ("message", "options"),
    [
        ("no column y", {"normalise": {"x": SIMULATED["x"]}}),
        ("lie beyond the simulated x", {"normalise": {**SIMULATED, "x": SIMULATED["x"] / 5}}),
        ("Leave out given=", {"normalise": SIMULATED, "given": "y"}),
        ("at least 10", {"normalise": {"x": [1.0], "y": [1.0]}}),
    ],
)
def test_refusal(message, options):
    with pytest.raises(kf.InputError, match=message):
        kf.Unbinned(intensity, EVENTS, **options)


def test_a_fraction_has_the_right_error_with_a_small_simulation():
    rng, found = np.random.default_rng(8), []
    chances = intensity(**SIMULATED, **TRUTH)
    for _ in range(150):
        chosen = rng.choice(len(chances), 1500, p=chances / chances.sum())
        cost = kf.Unbinned(
            intensity, {name: x[chosen] for name, x in SIMULATED.items()}, normalise=phase_space(rng, 3000)
        )
        found.append(kf.fit(cost, start=TRUTH, search=False).fit_fractions({"first": "1/(0.6 - x - 0.12j)"})["first"])
    values, errors = np.transpose(found)
    assert errors.mean() == pytest.approx(values.std(), rel=0.15)


@pytest.mark.parametrize("traced", [True, False])
@pytest.mark.long
def test_a_function_of_several_columns_is_a_shape(traced):
    def signal(y, x, a, phase):
        y = y if traced else np.frombuffer(np.ascontiguousarray(y).tobytes())
        return intensity(x, y, a, phase, TRUTH["b"])

    ns, nb, x, y, a, phase = kf.parameters("ns nb x y a phase")
    results = [
        kf.fit(
            kf.Unbinned(ns * kf.density(form) + nb * kf.uniform(), EVENTS, normalise=SIMULATED),
            start={"a": TRUTH["a"], "phase": TRUTH["phase"]},
        )
        for form in (signal, intensity(x, y, a, phase, TRUTH["b"]))
    ]
    assert results[0].fmin == pytest.approx(results[1].fmin, abs=1e-4)
