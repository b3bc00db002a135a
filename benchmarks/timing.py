"""What the benchmarks share: the mixture, its hand-tuned rival, and a race whose answers must agree."""

import math
import os
import platform
import time
from functools import cache
from pathlib import Path

import numpy as np

MIXTURE = "z*normal(mu, sigma) + (1-z)*exponential(tau)"
START = {"z": 0.4, "mu": 1.0, "sigma": 0.2, "tau": 1.0}
RANGE = (0, 2)


def mixture_events(count, seed=0):
    """Exactly this many inside the range, the peak's first: real input is seldom shuffled."""
    rng, events = np.random.default_rng(seed), np.empty(count)
    peak, tail = np.split(events, [count // 2])
    rng.standard_normal(out=peak)
    peak *= 0.1
    peak += 1
    rng.random(out=tail)
    tail *= math.expm1(-2)
    np.negative(np.log1p(tail, out=tail), out=tail)
    return events


@cache
def _tuned_cost(parallel):
    import numba

    @numba.njit(parallel=parallel, fastmath=True)
    def twice_nll(events, z, mu, sigma, tau):
        scale = 1 / (sigma * math.sqrt(2))
        peak = z * scale / math.sqrt(math.pi) * 2 / (math.erf((2 - mu) * scale) + math.erf(mu * scale))
        tail, rate = (1 - z) / (-tau * math.expm1(-2 / tau)), 1 / tau
        logs = 0.0
        for k in numba.prange(events.size):
            distance = (events[k] - mu) * scale
            logs += math.log(peak * math.exp(-distance * distance) + tail * math.exp(-rate * events[k]))
        return -2 * logs

    return twice_nll


def tuned_minuit(events):
    """The best that a user can do by hand: constants hoisted, fast maths, and all cores where that pays."""
    from iminuit import Minuit

    cost = _tuned_cost(events.size > 5000)
    minuit = Minuit(lambda z, mu, sigma, tau: cost(events, z, mu, sigma, tau), **START)
    minuit.limits = [(0, 1), RANGE, (0, None), (0, None)]
    return minuit.migrad().hesse()


def fastest(job, budget=1.5, least=2):
    """The answer, and the best time of at least ``least`` calls after one that warms everything up."""
    times = []
    while len(times) <= least or (sum(times[1:]) < budget and len(times) < 500):
        began = time.perf_counter()
        answer = job()
        times.append(time.perf_counter() - began)
    return answer, min(times)


def report(work, peer, ours, theirs, within=0.05):
    """Print a row of the table. Each side is ((value, error), seconds), and the answers must agree."""
    ((value, error), our_time), ((want, sigma), their_time) = ours, theirs
    if not (abs(value - want) <= within * sigma and abs(error - sigma) <= 0.1 * sigma):
        raise SystemExit(f"{work}: keenfit has {value} ± {error}, but {peer} has {want} ± {sigma}")
    ratio = float(f"{their_time / our_time:.3g}")
    print(f"| {work} | {peer} | {seconds(their_time)} | {seconds(our_time)} | {ratio:,g}× |", flush=True)


def race(work, peer, ours, theirs, within=0.05):
    report(work, peer, fastest(ours), fastest(theirs, least=1), within)


def seconds(duration):
    return f"{duration:.3g} s" if duration >= 1 else f"{1e3 * duration:.3g} ms"


def hardware():
    info = Path("/proc/cpuinfo")
    names = (
        [line.split(":")[1] for line in info.read_text().splitlines() if "model name" in line] if info.exists() else []
    )
    return f"{(names or [platform.processor()])[0].strip()}, {os.cpu_count()} cores, Python {platform.python_version()}"
