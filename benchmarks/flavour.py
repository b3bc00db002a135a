"""Convolutions, tags and amplitudes, against likelihoods written for iminuit: python benchmarks/flavour.py"""

import numpy as np
from iminuit import Minuit
from scipy import signal, special
from timing import hardware, race

import keenfit as kf


def answers(cost, twice_nll, start, name):
    def ours():
        result = kf.fit(cost(), start=start)
        return result.values[name], result.errors[name]

    def theirs():
        peer = Minuit(twice_nll, **start).migrad().hesse()
        return peer.values[name], peer.errors[name]

    return ours, theirs


def partly_reconstructed():
    model = "ns*normal(mu, s) + na*convolve(argus(5140, c), normal(0, s)) + nb*exponential(tau)"
    start = {"ns": 2000, "mu": 5280, "s": 17, "na": 800, "c": -20, "nb": 1500, "tau": 400}
    mass = kf.sample(model, 4300, start, range=(5000, 5700), rng=1)
    grid = np.arange(4800.125, 5900, 0.25)
    room, offsets = np.maximum(1 - (grid / 5140) ** 2, 0), np.arange(-150, 150.1, 0.25)

    def twice_nll(ns, mu, s, na, c, nb, tau):
        seen = signal.fftconvolve(grid * np.sqrt(room) * np.exp(c * room), np.exp(-0.5 * (offsets / s) ** 2), "same")
        peak = np.exp(-0.5 * ((mass - mu) / s) ** 2) / (s * np.sqrt(2 * np.pi))
        smeared = np.interp(mass, grid, seen) / (0.25 * seen[800:3600].sum())
        rest = np.exp((5000 - mass) / tau) / (-tau * np.expm1(-700 / tau))
        return 2 * (ns + na + nb - np.log(ns * peak + na * smeared + nb * rest).sum())

    race(
        "a smeared ARGUS, 4,300 events",
        "iminuit, an FFT",
        *answers(lambda: kf.Unbinned(model, mass, range=(5000, 5700)), twice_nll, start, "na"),
    )


def tagged():
    model, rng = "convolve(oscillating_decay(tau, dm, q*D, 0, of=t), normal(0, dt))", np.random.default_rng(1)
    known = {"dt": rng.gamma(8, 0.007, 20_000), "q": rng.choice([-1.0, 1.0], 20_000)}
    events = kf.sample(model, 20_000, {"tau": 1.5, "dm": 0.5, "D": 0.5}, range={"t": (-2, 30)}, given=known, rng=rng)
    t, dt, q = (events[name] for name in ("t", "dt", "q"))

    def twice_nll(tau, dm, D):
        rates = (1 / tau, 1 / tau - 1j * dm)
        flat, wave = (np.exp(k * (k * dt**2 / 2 - t)) * special.erfc((k * dt - t / dt) / 2**0.5) for k in rates)
        return -2 * np.log((flat + q * D * wave.real) / (tau + q * D * (1 / rates[1]).real)).sum()

    def cost():
        return kf.Unbinned(model, events, range={"t": (-2, 30)}, given=["dt", "q"])

    race(
        "a tagged oscillation, 20,000 events",
        "iminuit, the closed form",
        *answers(cost, twice_nll, {"tau": 1.4, "dm": 0.45, "D": 0.4}, "dm"),
    )


def amplitudes():
    def intensity(x, y, a, phase, b):
        return abs(1 / (0.6 - x - 0.12j) + a * np.exp(1j * phase) / (0.96 - y - 0.07j) + b) ** 2

    rng = np.random.default_rng(1)
    simulated, pool = ({"x": x[x + y < 3], "y": y[x + y < 3]} for x, y in rng.uniform(0.08, 3, (2, 2, 1_000_000)))
    kept = rng.uniform(0, 600, len(pool["x"])) < intensity(**pool, a=0.6, phase=1, b=2)
    events = {name: column[kept][:5000] for name, column in pool.items()}

    def twice_nll(a, phase, b):
        return (
            -2
            * np.log(
                intensity(*events.values(), a, phase, b) / intensity(*simulated.values(), a, phase, b).mean()
            ).sum()
        )

    both = answers(
        lambda: kf.Unbinned(intensity, events, normalise=simulated),
        twice_nll,
        {"a": 0.5, "phase": 0.8, "b": 1.5},
        "phase",
    )
    race("a Dalitz plot of 5,000 events, on 470,000 simulated", "iminuit, the same function", *both)


if __name__ == "__main__":
    print(f"{hardware()}\n\n| Work, with errors | Peer | Its time | keenfit | Ratio |\n|---|---|---|---|---|")
    partly_reconstructed()
    tagged()
    amplitudes()
