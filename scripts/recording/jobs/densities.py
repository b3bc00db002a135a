"""These jobs fit densities to events and to histograms."""

from collections.abc import Iterator
from functools import partial

import numpy as np

import keenfit as kf
from recording import questions as ask
from recording.job import Job

RANGE = 0, 10
EDGES = np.linspace(*RANGE, 41)
YIELDS = "ns*normal(mu, s) + nb*exponential(tau)"
FRACTION = "f*normal(mu, s) + (1-f)*exponential(tau)"
KNOWN_PEAK = {"fixed": {"mu": 5, "s": 0.4}}


def inside(events):
    return events[(events > RANGE[0]) & (events < RANGE[1])]


def peak_on_slope(rng, signal=300, background=1000):
    return inside(np.append(rng.normal(5, 0.4, signal), rng.exponential(4, background)))


def peak_with_tails(rng):
    return inside(5 + 0.5 * rng.standard_t(4, 1500))


def peak_with_low_tail(rng):
    return inside(rng.normal(7, 0.4, 1500) - rng.exponential(0.6, 1500))


def skewed(rng):
    return inside(rng.gamma(3, 1, 1000))


def smeared_decay(rng):
    return inside(2 + rng.exponential(1.5, 1000) + rng.normal(0, 0.4, 1000))


def hump(x, k, theta):
    return x**k * np.exp(-x / theta)


# Each model comes with the function that draws its events.
MODELS = {
    "yields": (YIELDS, peak_on_slope),
    "fraction": (FRACTION, peak_on_slope),
    "normal": ("normal(mu, s)", partial(peak_on_slope, background=0)),
    "exponential": ("exponential(tau)", partial(peak_on_slope, signal=0)),
    "chebyshev": ("ns*normal(mu, s) + nb*chebyshev(c1, c2)", peak_on_slope),
    "voigt": ("voigt(mu, s, g)", peak_with_tails),
    "crystal-ball": ("crystal_ball(mu, s, alpha, 5)", peak_with_low_tail),
    "traced": (hump, skewed),
    "convolved-decay": ("convolve(decay(tau), normal(mu, s))", smeared_decay),
}


def unbinned(rng, model=YIELDS, draw=peak_on_slope, range=RANGE, **options):
    return kf.Unbinned(model, draw(rng), range=range, **options)


def binned(rng, model=YIELDS, draw=peak_on_slope, edges=EDGES, **options):
    return kf.Binned(model, np.histogram(draw(rng), edges)[0], edges, **options)


def weighted_events(rng, model, lowest):
    events = peak_on_slope(rng)
    return kf.Unbinned(model, events, range=RANGE, weights=rng.uniform(lowest, 1.5, events.size))


def weighted_bins(rng, model):
    events = peak_on_slope(rng)
    weights = rng.uniform(0.5, 1.5, events.size)
    counts, _ = np.histogram(events, EDGES, weights=weights)
    variances, _ = np.histogram(events, EDGES, weights=weights**2)
    return kf.Binned(model, counts, EDGES, variances=variances)


def mass_and_time(rng):
    mass = np.append(rng.normal(5, 0.4, 400), rng.uniform(*RANGE, 800))
    time = np.append(rng.exponential(1.5, 400), rng.exponential(0.4, 800))
    return {"m": mass, "t": time}


TWO_VARIABLES = "ns*normal(mu, s, of=m)*decay(tau, of=t) + nb*uniform(of=m)*decay(0.4, of=t)"


def two_variables(rng):
    return kf.Unbinned(TWO_VARIABLES, mass_and_time(rng), range={"m": RANGE, "t": RANGE})


def two_axes(rng):
    events = mass_and_time(rng)
    edges = {"m": EDGES[::2], "t": np.linspace(0, 5, 11)}
    counts, _, _ = np.histogram2d(events["m"], events["t"], list(edges.values()))
    return kf.Binned(TWO_VARIABLES, counts, edges)


def joint(rng):
    x, y = rng.uniform(-1, 1, (2, 2000))
    kept = rng.uniform(0, 2, x.size) < 1 + 0.5 * x * y + 0.3 * x
    return kf.Unbinned("1 + a*x*y + b*x", {"x": x[kept], "y": y[kept]}, range={"x": (-1, 1), "y": (-1, 1)})


def charged(rng):
    charge = np.append(rng.choice([-1, 1], 400, p=[0.4, 0.6]), rng.choice([-1, 1], 800))
    model = "ns*(1 + q*A)/2*normal(mu, s, of=m) + nb/2*uniform(of=m)"
    events = {"m": mass_and_time(rng)["m"], "q": charge}
    return kf.Unbinned(model, events, range={"m": RANGE}, categories={"q": [-1, 1]})


def whole_numbers(rng):
    return kf.Unbinned("exp(-mu)*mu^x/factorial(x)", rng.poisson(3, 200), categories=range(40))


def own_resolutions(rng):
    dt = rng.uniform(0.1, 0.5, 800)
    events = {"t": rng.normal(rng.exponential(1.5, dt.size), dt), "dt": dt}
    return kf.Unbinned("convolve(decay(tau, of=t), normal(0, k*dt))", events, range={"t": (-3, 15)}, given=["dt"])


def on_simulation(rng):
    return kf.Unbinned(hump, {"x": skewed(rng)}, normalise={"x": rng.uniform(*RANGE, 10_000)})


def with_histogram(rng):
    shape = kf.histogram(np.histogram(rng.normal(5, 0.4, 20_000), EDGES)[0] + 1, EDGES)
    ns, nb = kf.parameters("ns nb")
    return binned(rng, ns * shape + nb * kf.exponential("tau"))


def shared_jobs(area, make) -> Iterator[Job]:
    """Yield the jobs that events and histograms have in common."""
    for name, (model, draw) in MODELS.items():
        yield Job(f"{area}/{name}", partial(make, model=model, draw=draw), ask=(ask.text,))
    start = {"ns": 250, "nb": 800, "mu": 5.1, "s": 0.5, "tau": 3}
    faint = partial(make, draw=partial(peak_on_slope, signal=25))
    absent = partial(make, draw=partial(peak_on_slope, signal=0))
    tests = ask.significance("ns"), ask.upper_limit("ns"), ask.interval("ns")
    yield Job(f"{area}/start", make, {"start": start}, (ask.interval("s"), ask.contour("ns", "s"), ask.derive("ns/nb")))
    yield Job(f"{area}/no-search", make, {"start": start, "search": False}, (ask.correlation, ask.plot))
    yield Job(f"{area}/toys", make, {"start": start}, (ask.toys, ask.bootstrap, ask.goodness))
    yield Job(f"{area}/limits", make, {"limits": {"s": (0.5, 2)}}, (ask.interval("s"),))
    yield Job(f"{area}/faint", faint, KNOWN_PEAK, tests)
    yield Job(f"{area}/faint-toys", faint, KNOWN_PEAK, (ask.cls("ns", 40, toys=100),))
    for sample in range(3):
        yield Job(f"{area}/absent{sample}", absent, KNOWN_PEAK, tests)
    yield Job(f"{area}/small", partial(make, draw=partial(peak_on_slope, signal=10, background=15)), KNOWN_PEAK, tests)
    yield Job(f"{area}/no-background", partial(make, draw=partial(peak_on_slope, background=0)))
    yield Job(f"{area}/fraction-interval", partial(make, model=FRACTION), ask=(ask.interval("f"), ask.toys))
    yield Job(f"{area}/sidebands", partial(make, model="n*exponential(tau)", range=[(0, 3.5), (6.5, 10)]))
    yield Job(f"{area}/wrong-model", partial(make, model="exponential(tau)"))
    yield Job(f"{area}/extended", partial(make, model="exp(a - x/tau)", draw=MODELS["exponential"][1], extended=True))


def jobs() -> Iterator[Job]:
    yield from shared_jobs("unbinned", unbinned)
    yield from shared_jobs("binned", binned)
    yield Job("unbinned/sweights", unbinned, ask=(ask.sweights,))
    yield Job("unbinned/weighted/yields", partial(weighted_events, model=YIELDS, lowest=0.5), ask=(ask.interval("ns"),))
    yield Job("unbinned/weighted/negative", partial(weighted_events, model=FRACTION, lowest=-0.2), ask=(ask.text,))
    yield Job("unbinned/open-range", partial(unbinned, model="gamma_dist(k, theta)", draw=skewed, range=(0, np.inf)))
    yield Job(
        "unbinned/convolved-numerically",
        partial(unbinned, model="convolve(cauchy(mu, 0.2), student_t(0, s, 8))", draw=peak_with_tails),
    )
    yield Job("unbinned/many-events", partial(unbinned, draw=partial(peak_on_slope, signal=30_000, background=100_000)))
    for maker in two_variables, joint, charged, whole_numbers, own_resolutions, on_simulation:
        yield Job(f"unbinned/{maker.__name__}", maker, ask=(ask.text,))
    yield Job(
        "binned/weighted/yields", partial(weighted_bins, model=YIELDS), ask=(ask.text, ask.interval("ns"), ask.toys)
    )
    yield Job("binned/weighted/fraction", partial(weighted_bins, model=FRACTION), ask=(ask.pulls,))
    yield Job("binned/uneven", partial(binned, edges=10 * np.linspace(0, 1, 31) ** 1.3), ask=(ask.pulls, ask.plot))
    yield Job("binned/coarse", partial(binned, edges=EDGES[::5]), {"fixed": {"s": 0.4}})
    yield Job("binned/cdf", partial(binned, model="1 - exp(-x/tau)", draw=MODELS["exponential"][1], cdf=True))
    yield Job("binned/two_axes", two_axes, ask=(ask.text,))
    yield Job("binned/with_histogram", with_histogram)
