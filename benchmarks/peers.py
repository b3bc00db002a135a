"""keenfit beside its peers, with the answers checked equal: python benchmarks/peers.py [NAME ...]

Our times include building the cost, checking the input and the errors. Both sides are warm, except in the cold script.
RooFit runs if ROOT_PYTHON names a Python that has ROOT, or if this one has it.
"""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from iminuit import Minuit
from iminuit import cost as minuit_costs
from scipy import optimize, special, stats
from timing import MIXTURE, RANGE, START, fastest, hardware, mixture_events, race, report, tuned_minuit

import keenfit as kf

TUNED = "iminuit, hand-tuned numba"


def pair(result, name):
    return result.values[name], result.errors[name]


def mixture_fit(events):
    return kf.fit(kf.Unbinned(MIXTURE, events, range=RANGE), start=START)


def mixture():
    for count, label in ((10**6, "10⁶"), (10**4, "10⁴"), (100, "100")):
        events = mixture_events(count)
        race(
            f"unbinned mixture, {label} events",
            TUNED,
            lambda events=events: pair(mixture_fit(events), "mu"),
            lambda events=events: pair(tuned_minuit(events), "mu"),
        )


def roofit():
    python = os.environ.get("ROOT_PYTHON") or (importlib.util.find_spec("ROOT") and sys.executable)
    if not python:
        return
    events = mixture_events(10**6)
    with tempfile.TemporaryDirectory() as folder:
        np.save(path := Path(folder, "events.npy"), events)
        printed = subprocess.check_output([python, Path(__file__).with_name("roofit.py"), path], text=True)
    version, *theirs = json.loads(printed.splitlines()[-1])
    report(
        "unbinned mixture, 10⁶ events", f"RooFit {version}", fastest(lambda: pair(mixture_fit(events), "mu")), theirs
    )


def intervals():
    events = mixture_events(10**6)

    def ours():
        low, high = mixture_fit(events).intervals()["sigma"]
        return high, (high - low) / 2

    def theirs():
        minuit = tuned_minuit(events).minos()
        ends = minuit.merrors["sigma"]
        return minuit.values["sigma"] + ends.upper, (ends.upper - ends.lower) / 2

    race("that fit and its four intervals, 10⁶ events", TUNED + ", MINOS", ours, theirs)


def samples():
    many = [mixture_events(1000, seed) for seed in range(300)]
    race(
        "300 fits of 1,000 events",
        TUNED,
        lambda: np.mean(pair(kf.fit_many(kf.Unbinned(MIXTURE, many, range=RANGE), start=START), "mu"), axis=1),
        lambda: np.mean([pair(tuned_minuit(events), "mu") for events in many], axis=0),
    )


def replicas():
    rng, edges = np.random.default_rng(0), np.linspace(0, 6, 21)
    shapes = np.diff([stats.norm.cdf(edges, 3), stats.expon.cdf(edges)])
    counts, made = rng.poisson(100 * shapes.sum(axis=0)), rng.poisson(200 * shapes + 3)

    def ours():
        result = kf.fit(kf.Templates(counts, {"s": made[0], "b": made[1]}, method="fixed"))
        return result.values["s"], result.bootstrap(1000, "templates", rng=1).spread[0, 0] ** 0.5

    def signal(templates):
        peak, tail = templates / templates.sum(axis=1, keepdims=True)
        minuit = Minuit(lambda s, b: minuit_costs.poisson_chi2(counts, s * peak + b * tail), s=100, b=100)
        minuit.limits, minuit.strategy = (0, None), 0
        return minuit.migrad().values["s"]

    def theirs():
        return signal(made), np.std([signal(one) for one in np.random.default_rng(1).poisson(made, (1000, 2, 20))])

    race("1,000 template replicas", "iminuit loop", ours, theirs)


def peak(x, a, mu, sigma, c):
    return a * np.exp(-0.5 * ((x - mu) / sigma) ** 2) + c


def spectra():
    """Five draws of the noise are timed together, since one may by chance have no row that needs a second look."""
    x = np.linspace(-5, 5, 100)
    yerr = np.full(100, 0.3)
    start = {"a": 8, "mu": 0, "sigma": 1.2, "c": 0.5}
    rng = np.random.default_rng(0)
    draws = [rng.normal(peak(x, 10, rng.uniform(-0.5, 0.5, (5000, 1)), 1, 1), 0.3) for _ in range(5)]

    def ours():
        fits = [kf.fit_many(kf.LeastSquares(peak, x, rows, yerr), start=start) for rows in draws]
        return np.mean(pair(fits[0], "a"), axis=1)

    def theirs():
        fits = (optimize.curve_fit(peak, x, y, list(start.values()), yerr, absolute_sigma=True) for y in draws[0])
        return np.mean([(best[0], covariance[0, 0] ** 0.5) for best, covariance in fits], axis=0)

    answer, took = fastest(ours)
    report("5,000 spectra", "curve_fit loop", (answer, took / len(draws)), fastest(theirs, least=1))


def misfit():
    """A Gaussian is fitted to a peak with wider tails, as a real line has."""
    x = np.linspace(-5, 5, 200)
    yerr = np.full(200, 0.05)
    y = np.random.default_rng(0).normal(1 + 25 * special.voigt_profile(x, 0.7, 0.4), yerr)
    start = {"a": 8, "mu": 0, "sigma": 1.2, "c": 0.5}

    def ours():
        return pair(kf.fit(kf.LeastSquares(peak, x, y, yerr), start=start), "a")

    def theirs():
        best, covariance = optimize.curve_fit(peak, x, y, list(start.values()), yerr, True)
        return best[0], covariance[0, 0] ** 0.5

    race("a peak of 200 points that the model does not describe exactly", "curve_fit", ours, theirs)


def decay(x, a, tau, c):
    return a * np.exp(-x / tau) + c


def curve():
    x, yerr = np.linspace(0, 10, 50), np.full(50, 0.05)
    y = np.random.default_rng(0).normal(decay(x, 3, 2, 0.5), yerr)

    def ours():
        return pair(kf.fit(kf.LeastSquares(decay, x, y, yerr), start={"a": 1, "tau": 1, "c": 0}), "a")

    def theirs():
        best, covariance = optimize.curve_fit(decay, x, y, [1, 1, 0], yerr, True)
        return best[0], covariance[0, 0] ** 0.5

    race("curve, 50 points", "curve_fit", ours, theirs)


def line():
    rng, x = np.random.default_rng(0), np.linspace(0, 100, 5_000_000)
    yerr = rng.uniform(1, 2, x.size)
    y = rng.normal(1 + 2 * x, yerr)

    def theirs():
        best, covariance = np.polyfit(x, y, 1, w=1 / yerr, cov="unscaled")
        return best[0], covariance[0, 0] ** 0.5

    race("line, 5·10⁶ points", "polyfit", lambda: pair(kf.fit_line(x, y, yerr), "slope"), theirs)


def cold():
    setup = (
        "import numpy as np\n"
        "x = np.linspace(0, 5, 50)\n"
        "y = np.random.default_rng(0).normal(3*np.exp(-x/2), 0.01)\n"
        "def f(x, a, t): return a*np.exp(-x/t)\n"
    )
    ours = (
        "import keenfit as kf\n"
        "r = kf.fit(kf.LeastSquares(f, x, y, 0.01), start={'a': 1, 't': 1})\n"
        "print(r.values['a'], r.errors['a'])"
    )
    theirs = (
        "from scipy.optimize import curve_fit\n"
        "p, c = curve_fit(f, x, y, [1, 1], np.full(50, 0.01), True)\n"
        "print(p[0], c[0, 0]**0.5)"
    )

    def script(body):
        return lambda: [float(word) for word in subprocess.check_output([sys.executable, "-c", setup + body]).split()]

    report("a whole script, cold", "curve_fit", fastest(script(ours), 3), fastest(script(theirs), 3))


def same_function(what, density, counts):
    limits = {"z": (0, 1), "mu": RANGE, "sigma": (0, None), "tau": (0, None)}
    for count, label in counts:
        events = mixture_events(count)

        def ours(events=events):
            return pair(kf.fit(kf.Unbinned(density, events, range=RANGE), start=START, limits=limits), "mu")

        def theirs(events=events):
            minuit = Minuit(minuit_costs.UnbinnedNLL(events, density), **START)
            minuit.limits = list(limits.values())
            return pair(minuit.migrad().hesse(), "mu")

        race(f"{what}, {label} events", "iminuit, the same function", ours, theirs)


def written():
    from numba_stats import truncexpon, truncnorm

    def density(x, z, mu, sigma, tau):
        return z * truncnorm.pdf(x, 0.0, 2.0, mu, sigma) + (1 - z) * truncexpon.pdf(x, 0.0, 2.0, 0.0, tau)

    same_function("the mixture in numba-stats", density, ((100, "100"), (10**5, "10⁵")))


def untraceable():
    def density(x, z, mu, sigma, tau):
        gaussian = stats.powernorm  # to the power 1; it is not among those that compile
        bump = gaussian.pdf(x, 1, mu, sigma) / (gaussian.cdf(2, 1, mu, sigma) - gaussian.cdf(0, 1, mu, sigma))
        return z * bump + (1 - z) * stats.expon.pdf(x, 0, tau) / stats.expon.cdf(2, 0, tau)

    same_function("a function that cannot be traced", density, ((10**3, "10³"), (10**5, "10⁵")))


def shapes():
    from numba_stats import crystalball, voigt

    def ball(x, mu, sigma, alpha, n):
        inside = np.diff(crystalball.cdf(np.array([-10.0, 5.0]), alpha, n, mu, sigma))[0]
        return crystalball.logpdf(x, alpha, n, mu, sigma) - np.log(inside)

    nodes, weights = np.polynomial.legendre.leggauss(200)

    def profile(x, mu, sigma, gamma):
        inside = 7.5 * weights @ voigt.pdf(7.5 * nodes - 2.5, gamma, mu, sigma)
        return np.log(voigt.pdf(x, gamma, mu, sigma) / inside)

    cases = [
        ("Crystal Ball", "crystal_ball(mu, sigma, alpha, n)", ball, {"mu": 0, "sigma": 1, "alpha": 1.2, "n": 3}),
        ("Voigt", "voigt(mu, sigma, gamma)", profile, {"mu": 0, "sigma": 1, "gamma": 0.5}),
    ]
    for label, model, log_density, truth in cases:
        events = kf.sample(model, 10**6, truth, range=(-10, 5), rng=0)
        start = {name: 1.15 * value + 0.1 for name, value in truth.items()}

        def ours(model=model, events=events, start=start):
            return pair(kf.fit(kf.Unbinned(model, events, range=(-10, 5)), start=start), "sigma")

        def theirs(log_density=log_density, events=events, start=start):
            minuit = Minuit(minuit_costs.UnbinnedNLL(events, log_density, log=True), **start)
            minuit.limits = [None, *((1.001 if name == "n" else 0.01, None) for name in list(start)[1:])]
            return pair(minuit.migrad().hesse(), "sigma")

        race(f"{label}, 10⁶ events", "iminuit, numba-stats", ours, theirs)


def peaks():
    import lmfit

    rng, x = np.random.default_rng(0), np.linspace(0, 310, 5000)
    truth = {"c0": 1.0, "c1": 0.01}
    for k in range(30):
        truth |= {f"a{k}": rng.uniform(20, 60), f"m{k}": 10 * k + rng.uniform(8, 12), f"s{k}": rng.uniform(0.8, 1.6)}
    formula = "c0 + c1*x + " + " + ".join(f"a{k}*normal(m{k}, s{k})" for k in range(30))
    y = kf.simulate(formula, x, truth, 0.2, rng=1)
    start = {name: value + 0.3 if name[0] == "m" else 1.2 * value for name, value in truth.items()}

    def residuals(parameters):
        v = parameters.valuesdict()
        bumps = (peak(x, v[f"a{k}"] / v[f"s{k}"] / np.sqrt(2 * np.pi), v[f"m{k}"], v[f"s{k}"], 0) for k in range(30))
        return (v["c0"] + v["c1"] * x + sum(bumps) - y) / 0.2

    def theirs():
        found = lmfit.minimize(residuals, lmfit.create_params(**start), scale_covar=False).params["a7"]
        return found.value, found.stderr

    def ours():
        return pair(kf.fit(kf.LeastSquares(formula, x, y, 0.2), start=start), "a7")

    began = time.perf_counter()
    first, peer = (ours(), time.perf_counter() - began), fastest(theirs, least=1)
    report("30 peaks: 92 parameters, 5,000 points", "lmfit", fastest(ours), peer)
    report("the same, compiling included", "lmfit", first, peer)


def limit():
    import pyhf

    signal, background = np.array([1.0, 4, 8, 4, 1]), np.array([30.0, 24, 20, 16, 13])
    counts, toys = np.array([33, 22, 24, 18, 11]), 500
    parts = {"signal": (signal, "mu"), "background": (background, "scale")}
    listed = [
        {"name": name, "data": bins.tolist(), "modifiers": [{"name": factor, "type": "normfactor", "data": None}]}
        for name, (bins, factor) in parts.items()
    ]
    model = pyhf.Model({"channels": [{"name": "only", "samples": listed}]}, poi_name="mu")

    # Two sets of toys agree only to their own noise, which is about 3 events.
    def ours():
        result = kf.fit(kf.Templates(counts, {"s": signal, "b": background}, method="fixed"))
        observed = result.upper_limit("s", toys=toys, rng=1).observed
        return observed, 3.0

    def cls(mu):
        calculator = pyhf.infer.calculators.ToyCalculator(counts.tolist(), model, ntoys=toys, track_progress=False)
        return float(calculator.pvalues(calculator.teststatistic(mu), *calculator.distributions(mu))[2])

    def theirs():
        scan = np.linspace(2.2, 0.2, 12)
        return np.interp(0.05, np.maximum.accumulate([cls(mu) for mu in scan]), scan) * signal.sum(), 3.0

    report(f"CLs limit, {toys} toys at 12 points", "pyhf", fastest(ours), fastest(theirs, 0, 0), within=1.5)


RACES = [
    mixture,
    roofit,
    intervals,
    samples,
    replicas,
    spectra,
    curve,
    misfit,
    line,
    cold,
    written,
    untraceable,
    shapes,
    peaks,
    limit,
]

if __name__ == "__main__":
    warnings.simplefilter("ignore")
    print(f"{hardware()}\n\n| Work, with errors | Peer | Its time | keenfit | Ratio |\n|---|---|---|---|---|")
    for one in RACES:
        if one.__name__ in sys.argv or not sys.argv[1:]:
            one()
