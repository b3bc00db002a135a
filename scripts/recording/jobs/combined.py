"""These jobs join costs or data sets: constraints, sums, batches and global fits. A user's own function is here too."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import keenfit as kf
from recording import questions as ask
from recording.job import Job
from recording.jobs import densities, points, tables

ROWS = 12
COVARIANCE = np.array([[0.01, 0.002], [0.002, 0.0025]])


def constrained(rng, make, arguments):
    return make(rng) + kf.Constraint(*arguments)


def simplified_likelihood(rng, bins):
    """Return templates with a background parameter for each bin, which one correlated constraint holds."""
    background = np.linspace(80, 20, bins)
    covariance = 0.01 * np.outer(background, background) * (0.4 + 0.6 * np.eye(bins))
    names = [f"b{k}" for k in range(bins)]
    shapes = dict(zip(names, np.eye(bins), strict=True)) | {"signal": np.linspace(1, 12, bins)}
    scale = {name: name for name in names} | {"signal": "mu"}
    counts = rng.poisson(background + shapes["signal"])
    return kf.Templates(counts, shapes, scale=scale, method="fixed") + kf.Constraint(names, background, covariance)


def decays(rng, parts, yerr=points.NOISE):
    """Return a sum of decays that share their lifetime."""
    costs = []
    for k in range(parts):
        y = rng.normal(points.decay(points.X, 3 + k % 3, 2, 0.5), points.NOISE)
        costs.append(kf.LeastSquares(f"a{k}*exp(-x/tau) + c{k}", points.X, y, yerr))
    return sum(costs[1:], costs[0])


def added(rng, first, second):
    return first(rng).named("first") + second(rng).named("second")


def rows_of_points(rng, model=points.DECAY, yerr=points.NOISE, noise=points.NOISE, spoil=False, **options):
    y = rng.normal(points.decay(points.X, rng.uniform(3, 6, (ROWS, 1)), 2, 0.5), noise)
    if spoil:
        y[2, 5] = np.nan
        y = np.ma.array(y, mask=rng.random(y.shape) < 0.1)
    return kf.LeastSquares(model, points.X, y, yerr, **options)


def rows_of_counts(rng):
    return kf.Counts(points.DECAY, points.X, rng.poisson(30 * points.DECAYING, (ROWS, points.X.size)))


def rows_of_events(rng):
    events = [densities.peak_on_slope(rng, rng.integers(80, 200), 300) for _ in range(ROWS)]
    return kf.Unbinned(densities.YIELDS, events, range=densities.RANGE)


def rows_of_bins(rng):
    counts = [np.histogram(densities.peak_on_slope(rng), densities.EDGES)[0] for _ in range(ROWS)]
    return kf.Binned(densities.YIELDS, np.array(counts), densities.EDGES)


def rows_of_passes(rng):
    passed = rng.binomial(60, 0.9 / (1 + np.exp((4 - points.X) / 0.8)), (ROWS, points.X.size))
    return kf.Efficiency("plateau/(1 + exp((half - x)/width))", points.X, passed, np.full(points.X.size, 60))


def own_chi2(rng):
    y = rng.normal(points.DECAYING, points.NOISE)
    return lambda a, tau, c: np.sum(((y - points.decay(points.X, a, tau, c)) / points.NOISE) ** 2)


def own_likelihood(rng):
    events = rng.normal(1, 2, 100)
    return lambda p: np.sum(0.5 * ((events - p[0]) / p[1]) ** 2 + np.log(abs(p[1])))


def rosenbrock(rng):
    return lambda a, b: 100 * (b - a**2) ** 2 + (1 - a) ** 2


def constraint_jobs() -> Iterator[Job]:
    cases = {
        "one": (points.squares, ("tau", 2.02, 0.02)),
        "independent": (points.squares, (["a", "tau"], [5, 2], [0.1, 0.05])),
        "correlated": (points.squares, (["a", "tau"], [5, 2], COVARIANCE)),
        "formula": (points.squares, ("a*tau", 10.1, 0.1)),
        "correlated-formulas": (points.squares, (["a*tau", "tau + c"], [10, 2.5], COVARIANCE)),
        "estimated": (partial(points.squares, yerr=None), ("tau", 2.02, 0.02)),
        "counts": (points.counts, ("tau", 2.02, 0.05)),
        "unbinned": (densities.unbinned, ("s", 0.41, 0.02)),
        "binned": (densities.binned, ("ns/nb", 0.33, 0.02)),
        "templates": (tables.region, ("k", 1, 0.02)),
        "workspace": (tables.workspace, ("k", 1, 0.1)),
    }
    for name, (make, arguments) in cases.items():
        yield Job(f"constraints/{name}", partial(constrained, make=make, arguments=arguments), ask=(ask.text, ask.toys))
    yield Job("constraints/alone", lambda rng: kf.Constraint(["a", "b"], [5, 2], COVARIANCE), ask=(ask.correlation,))
    questions = ask.text, ask.nuisances, ask.upper_limit("mu"), ask.toys
    yield Job("constraints/simplified-likelihood", partial(simplified_likelihood, bins=8), ask=questions)


def sum_jobs() -> Iterator[Job]:
    yield Job("sums/two", partial(decays, parts=2), ask=(ask.text, ask.interval("tau"), ask.toys, ask.derive("a0/a1")))
    yield Job("sums/estimated", partial(decays, parts=3, yerr=None), ask=(ask.text, ask.interval("tau")))
    yield Job("sums/fifteen", partial(decays, parts=15))
    yield Job("sums/two-hundred", partial(decays, parts=200), {"start": {"tau": 2}})
    other_counts = partial(densities.binned, model="n*normal(mu, s) + m*exponential(t)")
    pairs = {
        "events-and-bins": (densities.unbinned, other_counts),
        "points-and-bins": (partial(points.squares, curve="line"), densities.binned),
        "counts-and-passes": (points.counts, points.efficiency),
        "workspace-and-templates": (tables.workspace, tables.region),
        "robust-and-plain": (partial(points.with_outliers, loss="huber", yerr=points.NOISE), points.squares),
    }
    for name, (first, second) in pairs.items():
        yield Job(f"sums/{name}", partial(added, first=first, second=second), ask=(ask.text,))


def row_jobs() -> Iterator[Job]:
    # Each kind of rows comes with the parameters that its global fit shares.
    kinds = {
        "squares": (rows_of_points, ["tau"]),
        "estimated": (partial(rows_of_points, yerr=None), ["tau", "c"]),
        "robust": (partial(rows_of_points, loss="huber"), ["tau"]),
        "scatter": (partial(rows_of_points, noise=0.15, scatter="s"), ["tau", "s"]),
        "xerr": (partial(rows_of_points, xerr=0.01), ["tau"]),
        "counts": (rows_of_counts, ["tau"]),
        "events": (rows_of_events, ["mu", "s"]),
        "bins": (rows_of_bins, ["mu", "s", "tau"]),
        "passes": (rows_of_passes, ["half"]),
        "templates": (partial(tables.templates, rows=(ROWS,), method="fixed"), ["signal"]),
        "constrained": (partial(constrained, make=rows_of_points, arguments=("c", 0.5, 0.01)), ["tau"]),
    }
    for name, (make, shared) in kinds.items():
        yield Job(f"batches/{name}", make, fitter=kf.fit_many)
        yield Job(f"global/{name}", make, {"shared": shared}, (ask.interval(shared[0]),))
    batch = partial(Job, fitter=kf.fit_many)
    questions = ask.text, ask.derive("a*tau"), ask.row(3, ask.interval("tau")), ask.row(3, ask.text)
    yield batch("batches/start", rows_of_points, {"start": points.DECAY_TRUTH}, questions)
    called = partial(rows_of_points, model=points.filtered, noise=0.5, yerr=0.5)
    yield batch("batches/called", called)
    yield Job("global/called", called, {"shared": ["tau"], "start": points.DECAY_TRUTH, "search": False})
    yield batch("batches/limits", rows_of_points, {"limits": {"c": (0.5, None)}})
    yield batch("batches/fixed", rows_of_points, {"fixed": {"tau": np.linspace(1.99, 2.01, ROWS)}})
    yield batch("batches/bad-row", partial(rows_of_points, spoil=True))
    yield batch("batches/barlow-beeston", partial(tables.templates, rows=(ROWS,)))
    questions = ask.text, ask.derive("a[1]/a[2]"), ask.toys, ask.contour("tau", "c")
    yield Job("global/inference", rows_of_points, {"shared": ["tau", "c"], "start": {"tau": 2}}, questions)
    yield Job("global/limits", rows_of_points, {"shared": ["tau"], "limits": {"c": (0.5, None)}})
    yield Job("global/fixed", rows_of_points, {"shared": ["tau"], "fixed": {"c[3]": 0.5}})


def function_jobs() -> Iterator[Job]:
    own = partial(Job, fitter=kf.minimize)
    start = {"a": 4, "tau": 1.5, "c": 0.3}
    yield own("minimize/chi2", own_chi2, {"start": start, "ndata": 50}, (ask.text, ask.interval("tau")))
    yield own("minimize/limits", own_chi2, {"start": start, "limits": {"c": (0, 0.45)}})
    yield own("minimize/fixed", own_chi2, {"start": start, "fixed": {"c": 0.5}}, (ask.contour("a", "tau"),))
    yield own("minimize/array", own_likelihood, {"start": [0, 1], "errordef": 0.5}, (ask.interval("x1"),))
    yield own("minimize/rosenbrock", rosenbrock, {"start": {"a": -1.2, "b": 1}}, (ask.correlation,))


def jobs() -> Iterator[Job]:
    yield from constraint_jobs()
    yield from sum_jobs()
    yield from row_jobs()
    yield from function_jobs()
