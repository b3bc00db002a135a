"""How often intervals hold the truth, and how often sound fits are questioned: python benchmarks/calibration.py"""

import warnings

import numpy as np
from scipy import stats

import keenfit as kf

EXPERIMENTS = 2000
MIXTURE = "z*normal(mu, sigma) + (1-z)*exponential(tau)"
TRUTH = {"z": 0.5, "mu": 1.0, "sigma": 0.1, "tau": 1.0}
DECAY, DECAY_TRUTH, X = "a*exp(-x/tau)", {"a": 5.0, "tau": 1.0}, np.linspace(0, 3, 30)
ALARMS = {"poor-fit", "too-good", "curvature", "outlier", "leverage"}
rng = np.random.default_rng(0)


def row(label, draw, name, truth, start=None):
    results = [kf.fit(draw(), start=start, check=False) for _ in range(EXPERIMENTS)]
    valid, profiled = [result for result in results if result.valid], []
    for result in valid:
        try:
            low, high = result.interval(name)
        except kf.FitError as better:
            low, high = better.result.interval(name)
        profiled.append(low <= truth <= high)
    symmetric = np.mean([abs(result.values[name] - truth) <= result.errors[name] for result in valid])
    chances = [result.pvalue for result in valid if result.pvalue is not None]
    small = f"{np.mean(np.array(chances) < 0.05):.1%}" if chances else ""
    questioned = np.mean([bool(ALARMS & {finding.code for finding in result.findings}) for result in valid])
    failed = 1 - len(valid) / EXPERIMENTS
    print(
        f"| {label} | {symmetric:.0%} | {np.mean(profiled):.0%} | {small} | {questioned:.1%} | {failed:.1%} |",
        flush=True,
    )


def curve(x=X, noise=0.1):
    return rng.normal(5 * np.exp(-x), noise)


def events(count):
    peak = rng.binomial(count, 0.5)
    return np.append(rng.normal(1, 0.1, peak), stats.truncexpon.ppf(rng.random(count - peak), 2))


def weighted():
    x = stats.truncexpon.ppf(rng.random(600), 2, scale=2)
    return kf.Unbinned(
        "exponential(tau)", x, range=(0, 4), weights=np.exp(-x / 2) * rng.choice([-1, 1], 600, p=[0.15, 0.85])
    )


def templates(simulated, yields):
    edges = np.linspace(0, 6, 21)
    shapes = np.diff([stats.norm.cdf(edges, 3), stats.expon.cdf(edges)])
    shapes /= shapes.sum(axis=1, keepdims=True)
    return kf.Templates(rng.poisson(yields @ shapes), dict(zip("sb", rng.poisson(simulated * shapes), strict=True)))


def main():
    print("| Fit | Within the error | In the interval | p < 0.05 | Questioned | Invalid |\n|---|---|---|---|---|---|")
    curves = {
        "decay, 30 points": lambda: kf.LeastSquares(DECAY, X, curve(), 0.1),
        "decay, 6 points without `yerr`": lambda: kf.LeastSquares(DECAY, X[::5], curve(X[::5])),
        "decay with `xerr`": lambda: kf.LeastSquares(DECAY, rng.normal(X, 0.03), curve(), 0.1, xerr=0.03),
        "decay, 10% outliers, Huber": lambda: kf.LeastSquares(
            DECAY, X, curve(noise=np.where(rng.random(30) < 0.1, 1, 0.1)), 0.1, loss="huber"
        ),
    }
    for label, draw in curves.items():
        row(label, draw, "tau", 1, DECAY_TRUTH)
    for count in (100, 2000):
        row(
            f"width of a peak, {count:,} events",
            lambda n=count: kf.Unbinned(MIXTURE, events(n), range=(0, 2)),
            "sigma",
            0.1,
            TRUTH,
        )
    row(
        "the same, 100 events in 500 bins",
        lambda: kf.Binned(MIXTURE, np.histogram(events(100), 500, (0, 2))),
        "sigma",
        0.1,
        TRUTH,
    )
    row("lifetime, 600 weights of either sign", weighted, "tau", 1, {"tau": 1})
    for simulated, yields in (
        (500, (100, 100)),
        (200, (1000, 1000)),
        (50, (100, 100)),
        (50, (1000, 1000)),
        (100, (30, 300)),
    ):
        label = f"templates of {simulated} events, yields {yields[0]} + {yields[1]}"
        row(label, lambda n=simulated, y=yields: templates(n, np.array(y)), "s", yields[0])


if __name__ == "__main__":
    warnings.simplefilter("ignore", kf.FitWarning)
    main()
