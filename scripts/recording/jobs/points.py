"""These jobs fit curves to points: least squares, counts and efficiencies."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import scipy.signal

import keenfit as kf
from recording import questions as ask
from recording.job import Job

X = np.linspace(0.2, 10, 50)
NOISE = 0.05
DECAY = "a*exp(-x/tau) + c"
DECAY_TRUTH = {"a": 5, "tau": 2, "c": 0.5}


def decay(x, a, tau, c):
    return a * np.exp(-x / tau) + c


def bell(x, mu, sigma):
    return np.exp(-0.5 * ((x - mu) / sigma) ** 2) / (sigma * np.sqrt(2 * np.pi))


def branching(x, a, tau, c):
    if tau > 0:
        return a * np.exp(-x / tau) + c
    return c + 0 * x


def filtered(x, a, tau, c):
    """Return a smoothed decay. The filter cannot be traced, so this function is called."""
    return scipy.signal.lfilter([0.7], [1, -0.3], a * np.exp(-x / tau)) + c


class Curve(NamedTuple):
    """A curve is a model, its true parameters, and its true values at X."""

    model: Any
    truth: dict[str, float]
    mean: np.ndarray


DECAYING = decay(X, **DECAY_TRUTH)
CURVES = {
    "line": Curve("a + b*x", {"a": 1, "b": 0.3}, 1 + 0.3 * X),
    "decay": Curve(DECAY, DECAY_TRUTH, DECAYING),
    "traced": Curve(decay, DECAY_TRUTH, DECAYING),
    "branching": Curve(branching, DECAY_TRUTH, DECAYING),
    "called": Curve(filtered, DECAY_TRUTH, filtered(X, **DECAY_TRUTH)),
    "two-decays": Curve(
        "a*exp(-x/s) + b*exp(-x/t)", {"a": 6, "s": 0.6, "b": 3, "t": 5}, decay(X, 6, 0.6, 0) + decay(X, 3, 5, 0)
    ),
    "peak": Curve("a*normal(mu, s) + c", {"a": 3, "mu": 6, "s": 0.5, "c": 1}, 3 * bell(X, 6, 0.5) + 1),
    "wave": Curve("a*sin(w*x + phi) + c", {"a": 1, "w": 2.7, "phi": 0.4, "c": 2}, np.sin(2.7 * X + 0.4) + 2),
    "saturation": Curve("v*x/(k + x)", {"v": 4, "k": 1.5}, 4 * X / (1.5 + X)),
    "power": Curve("a*x^p", {"a": 0.7, "p": 0.6}, 0.7 * X**0.6),
    "logistic": Curve("a/(1 + exp((m - x)/w))", {"a": 3, "m": 4, "w": 0.8}, 3 / (1 + np.exp((4 - X) / 0.8))),
}


def squares(rng, curve="decay", yerr=NOISE, noise=NOISE, **options):
    chosen = CURVES[curve]
    return kf.LeastSquares(chosen.model, X, rng.normal(chosen.mean, noise), yerr, **options)


def counts(rng, curve="decay", exposure=40):
    chosen = CURVES[curve]
    return kf.Counts(chosen.model, X, rng.poisson(exposure * chosen.mean))


def with_outliers(rng, loss, yerr):
    y = rng.normal(DECAYING, NOISE)
    y[[7, 30]] += 1
    return kf.LeastSquares(DECAY, X, y, yerr, loss=loss)


def correlated(rng, curve, **options):
    covariance = NOISE**2 * 0.6 ** np.abs(np.subtract.outer(range(X.size), range(X.size)))
    y = CURVES[curve].mean + np.linalg.cholesky(covariance) @ rng.normal(size=X.size)
    return kf.LeastSquares(CURVES[curve].model, X, y, covariance=covariance, **options)


def with_xerr(rng, curve, yerr=NOISE, **options):
    y = rng.normal(CURVES[curve].mean, 2 * NOISE if options else NOISE)
    return kf.LeastSquares(CURVES[curve].model, rng.normal(X, 0.03), y, yerr, xerr=0.03, **options)


def censored(rng):
    y = rng.normal(DECAYING, 0.2)
    return kf.LeastSquares(DECAY, X, np.maximum(y, 0.6), 0.2, upper_limits=y < 0.6)


def impedance(rng, yerr):
    frequency = np.geomspace(1, 1e5, 40)
    z = 20 + 1 / (1 / 250 + 2j * np.pi * frequency * 3e-6) + rng.normal(0, 2, 40) + 1j * rng.normal(0, 2, 40)
    return kf.LeastSquares("r0 + 1/(1/r1 + 2j*pi*x*c)", frequency, z, yerr)


def polynomial(rng, degree, origin):
    formula = " + ".join(f"c{k}*x^{k}" for k in range(degree + 1))
    return kf.LeastSquares(formula, X + origin, rng.normal(1 + 0.3 * X, NOISE), NOISE)


def rescaled(rng, x_unit, y_unit):
    return kf.LeastSquares(DECAY, X * x_unit, rng.normal(DECAYING, NOISE) * y_unit, NOISE * y_unit)


def image(rng):
    x, y = np.meshgrid(X[::3], X[::3])
    z = rng.normal(9 * bell(x, 4, 1.2) * bell(y, 6, 1.2), NOISE)
    return kf.LeastSquares("a*exp(-((x-x0)^2 + (y-y0)^2)/(2*s^2))", {"x": x, "y": y}, z, NOISE)


def spectrum(rng):
    x = np.linspace(0, 10, 200)
    y = rng.normal(2 * bell(x, 3, 0.3) + 3 * bell(x, 6.5, 0.4) + 1 + x / 10, NOISE)
    return kf.LeastSquares(kf.peaks(2, "normal") + kf.baseline("linear"), x, y, NOISE)


def many_points(rng):
    x = np.linspace(0, 10, 100_000)
    return kf.LeastSquares(DECAY, x, rng.normal(decay(x, **DECAY_TRUTH), NOISE), NOISE)


def masked(rng):
    return kf.LeastSquares(DECAY, X, np.ma.array(rng.normal(DECAYING, NOISE), mask=X % 3 < 0.4), NOISE)


def in_pandas(rng):
    import pandas as pd

    frame = pd.DataFrame({"t": X, "volts": rng.normal(DECAYING, NOISE)})
    return kf.LeastSquares(DECAY, frame["t"], frame["volts"], NOISE)


def in_units(rng):
    from astropy import units

    return kf.LeastSquares(DECAY, X * units.s, rng.normal(DECAYING, NOISE) * units.V, 1000 * NOISE * units.mV)


def in_degrees(rng):
    from astropy import units

    angle = 36 * X
    return kf.LeastSquares("a*cos(x - phi)", angle * units.deg, rng.normal(np.cos(np.deg2rad(angle - 25)), 0.1), 0.1)


def uncertain(rng):
    from uncertainties import ufloat, unumpy

    return kf.LeastSquares(DECAY, X, unumpy.uarray(rng.normal(DECAYING, NOISE), NOISE) * ufloat(1, 0.02))


def fit_line(rng, **options):
    return kf.fit_line(X, rng.normal(1 + 0.3 * X, 0.1), **options)


def efficiency(rng, plateau=0.9, total=None):
    x = X if total else rng.uniform(0, 10, 800)
    passed = rng.binomial(total or 1, plateau / (1 + np.exp((4 - x) / 0.8)))
    totals = np.full(X.size, total) if total else None
    return kf.Efficiency("plateau/(1 + exp((half - x)/width))", x, passed, totals)


def curve_jobs() -> Iterator[Job]:
    for name, curve in CURVES.items():
        start = {parameter: 1.1 * value for parameter, value in curve.truth.items()}
        first = next(iter(start))
        given = partial(squares, curve=name)
        yield Job(f"squares/{name}/no-start", given, ask=(ask.text,))
        yield Job(f"squares/{name}/start", given, {"start": start}, (ask.interval(first), ask.correlation))
        yield Job(f"squares/{name}/no-search", given, {"start": start, "search": False})
        yield Job(f"squares/{name}/estimated", partial(given, yerr=None), {"start": start})
        yield Job(f"squares/{name}/fixed", given, {"fixed": {first: curve.truth[first]}})


def error_jobs() -> Iterator[Job]:
    uneven = NOISE * (0.5 + X / 5)
    makers = {
        "uneven": partial(squares, yerr=uneven, noise=uneven),
        "correlated/line": partial(correlated, curve="line"),
        "correlated/decay": partial(correlated, curve="decay"),
        "correlated/scatter": partial(correlated, curve="line", scatter="s"),
        "relative/known": partial(squares, yerr=None, noise=0.03 * DECAYING, relative=0.03),
        "relative/fitted": partial(squares, yerr=0.01, noise=0.04 * DECAYING, relative="f"),
        "scatter/line": partial(squares, curve="line", noise=0.15, scatter="s"),
        "scatter/decay": partial(squares, noise=0.15, scatter="s"),
        "scatter/none-there": partial(squares, curve="line", noise=0.03, scatter="s"),
        "asymmetric": partial(squares, yerr=(0.04, 0.06)),
        "censored": censored,
        "xerr/line": partial(with_xerr, curve="line"),
        "xerr/decay": partial(with_xerr, curve="decay"),
        "xerr/scatter": partial(with_xerr, curve="line", scatter="s"),
        "complex/given": partial(impedance, yerr=2),
        "complex/estimated": partial(impedance, yerr=None),
    }
    for loss in ("huber", "soft_l1", "cauchy"):
        makers[f"robust/{loss}"] = partial(with_outliers, loss=loss, yerr=NOISE)
        makers[f"robust/{loss}-estimated"] = partial(with_outliers, loss=loss, yerr=None)
    for name, maker in makers.items():
        yield Job(f"squares/{name}", maker, ask=(ask.text, ask.pulls))
    for name in ("correlated/decay", "scatter/line", "xerr/line", "robust/huber", "censored"):
        yield Job(f"squares/{name}/toys", makers[name], ask=(ask.toys, ask.interval("a"), ask.plot))


def other_squares_jobs() -> Iterator[Job]:
    inference = ask.contour("a", "tau"), ask.derive("tau*log(2)"), ask.toys, ask.bootstrap, ask.goodness, ask.plot
    yield Job("squares/inference/given", squares, ask=inference)
    yield Job("squares/inference/estimated", partial(squares, yerr=None), ask=(ask.interval("tau"), ask.toys))
    yield Job("squares/limits/loose", squares, {"limits": {"tau": (0, 10), "c": (0, None)}}, (ask.interval("c"),))
    yield Job("squares/limits/low", squares, {"limits": {"c": (0.52, None)}}, (ask.interval("c"), ask.text))
    yield Job("squares/limits/high", squares, {"limits": {"tau": (1, 1.95)}}, (ask.interval("tau"), ask.text))
    yield Job("squares/start/far", partial(squares, curve="peak"), {"start": {"a": 1, "mu": 1, "s": 0.2, "c": 0}})
    yield Job("squares/start/partial", partial(squares, curve="wave"), {"start": {"w": 2.6}})
    yield Job("squares/poor-fit", partial(squares, noise=0.12), ask=(ask.text,))
    yield Job("squares/too-good", partial(squares, noise=0.01))
    yield Job("squares/outliers", partial(with_outliers, loss="linear", yerr=NOISE), ask=(ask.text,))
    yield Job("squares/blind", squares, {"blind": {"tau": "some words"}}, (ask.text,))
    for degree, origin in (2, 0), (7, 0), (1, 1e7), (2, 2000), (4, 50):
        yield Job(
            f"squares/ill-conditioned/degree{degree}-from{origin:g}", partial(polynomial, degree=degree, origin=origin)
        )
    yield Job("squares/ill-conditioned/tiny", partial(rescaled, x_unit=1e-9, y_unit=1e-15))
    yield Job("squares/ill-conditioned/huge", partial(rescaled, x_unit=1e8, y_unit=1e20))
    for maker in image, spectrum, many_points:
        yield Job(f"squares/{maker.__name__}", maker)
    for maker in masked, in_pandas, in_units, in_degrees, uncertain:
        yield Job(f"squares/containers/{maker.__name__}", maker, ask=(ask.text,))
    lines = {
        "given": {"yerr": 0.1},
        "estimated": {},
        "xerr": {"yerr": 0.1, "xerr": 0.1},
        "scatter": {"yerr": 0.05, "scatter": "s"},
    }
    for name, options in lines.items():
        yield Job(f"squares/fit_line/{name}", lambda rng: rng, options, (ask.text,), fit_line)


def counting_jobs() -> Iterator[Job]:
    for name in ("line", "decay", "traced", "called", "peak", "wave"):
        yield Job(f"counts/{name}/many", partial(counts, curve=name), ask=(ask.text,))
        yield Job(f"counts/{name}/few", partial(counts, curve=name, exposure=3))
    yield Job("counts/inference", counts, ask=(ask.interval("c"), ask.toys, ask.goodness, ask.pulls, ask.plot))
    yield Job("counts/fixed", counts, {"fixed": {"tau": 2}}, (ask.significance("c"), ask.upper_limit("c")))
    yield Job("efficiency/events", efficiency, ask=(ask.text, ask.plot, ask.toys))
    yield Job("efficiency/bins", partial(efficiency, total=60), ask=(ask.text, ask.interval("plateau"), ask.goodness))
    yield Job("efficiency/full", partial(efficiency, plateau=1, total=30), ask=(ask.interval("plateau"),))
    yield Job("efficiency/fixed", efficiency, {"fixed": {"width": 0.8}})


def jobs() -> Iterator[Job]:
    yield from curve_jobs()
    yield from error_jobs()
    yield from other_squares_jobs()
    yield from counting_jobs()
