"""Effective samples a second, against emcee with its defaults on the same likelihood in NumPy.

keenfit's time has all that it does: the fit, the check of the tails, the warm-up and the tests of convergence.
emcee begins at the minimum, runs 32 walkers for 3,000 steps, and drops the first tenth.
"""

import time

import emcee
import numpy as np
from scipy import special

import keenfit as kf

rng = np.random.default_rng(0)
X = np.linspace(0, 10, 100)
Y = rng.normal(5 * np.exp(-X / 2) + 0.3, 0.1)
EVENTS = kf.sample("0.4*normal(1, 0.1) + 0.6*exponential(1)", 1000, {}, range=(0, 2), rng=rng)
LINES = rng.normal(2 + sum(a * special.voigt_profile(X - m, 0.3, 0.2) for a, m in ((5, 4), (3, 5.5))), 0.05)


def decay(p):
    return -0.5 * np.sum(((Y - p[0] * np.exp(-X / p[1]) - p[2]) / 0.1) ** 2)


def mixture(p):
    z, mu, s, tau = p
    if not (0 < z < 1 and s > 0 and tau > 0):
        return -np.inf
    peak = np.exp(-0.5 * ((EVENTS - mu) / s) ** 2) / (s * np.sqrt(2 * np.pi))
    peak /= special.ndtr((2 - mu) / s) - special.ndtr(-mu / s)
    return np.log(z * peak + (1 - z) * np.exp(-EVENTS / tau) / (-tau * np.expm1(-2 / tau))).sum()


def doublet(p):
    a, m, s, g, b, n, c = p
    model = a * special.voigt_profile(X - m, s, g) + b * special.voigt_profile(X - n, s, g) + c
    return -0.5 * np.sum(((LINES - model) / 0.05) ** 2) if min(s, g) > 0 else -np.inf


RACES = {
    "a decay, 100 points": (kf.LeastSquares("a*exp(-x/tau) + c", X, Y, 0.1), decay),
    "a mixture, 1,000 events": (kf.Unbinned("z*normal(mu, s) + (1-z)*exponential(tau)", EVENTS, range=(0, 2)), mixture),
    "two Voigt lines, 100 points": (
        kf.LeastSquares("a*voigt(m, s, g) + b*voigt(n, s, g) + c", X, LINES, 0.05),
        doublet,
    ),
}

if __name__ == "__main__":
    for name, (cost, likelihood) in RACES.items():
        kf.fit(cost).posterior(100, rng=0)
        began = time.perf_counter()
        result = kf.fit(cost)
        ours = min(result.posterior(rng=1).ess.values()) / (took := time.perf_counter() - began)
        sampler = emcee.EnsembleSampler(32, len(result.names), likelihood)
        began = time.perf_counter()
        sampler.run_mcmc(rng.multivariate_normal(list(result.values.values()), result.covariance, 32), 3000)
        theirs = 32 * 2700 / sampler.get_autocorr_time(discard=300, tol=0).max() / (time.perf_counter() - began)
        print(f"{name}: {ours:,.0f} in a second ({took:.2f} s), against {theirs:,.0f}: {ours / theirs:.0f}×")
