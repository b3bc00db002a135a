"""These jobs must be refused, or must end as invalid fits."""

from collections.abc import Iterator

import numpy as np

import keenfit as kf
from recording.job import Job
from recording.jobs import densities, points
from recording.jobs.points import X

COSTS = {
    "product": lambda rng: kf.LeastSquares("a*b*x", X, rng.normal(X, 0.1), 0.1),
    "sum": lambda rng: kf.LeastSquares("a*exp(b - x/tau)", X, rng.normal(np.exp(-X / 2), 0.01), 0.01),
    "runaway": lambda rng: kf.LeastSquares("a*exp(-x/tau) + c", X, 5 - 0.3 * X, 0.1),
    "no-value": lambda rng: kf.LeastSquares("sqrt(-1 - a^2)*x", X, X, 0.1),
    "no-dof": lambda rng: kf.LeastSquares("a + b*x", [1, 2], [3, 5]),
    "twin-shapes": lambda rng: densities.binned(rng, "n*exponential(tau) + m*exponential(tau)"),
    "twin-templates": lambda rng: kf.Templates([30, 20, 9], {"a": [3, 2, 1], "b": [6, 4, 2]}, method="fixed"),
    "collapsed": lambda rng: kf.Unbinned("normal(mu, s)", [1.0, 1.0, 1.0], range=(0, 3)),
    "zero-error": lambda rng: kf.LeastSquares("a*x", X, X, X - X[0]),
    "nan": lambda rng: kf.LeastSquares("a*x", [1, 2, 3], [1, np.nan, 3], 0.1),
    "lengths": lambda rng: kf.LeastSquares("a*x", [1, 2, 3], [1, 2], 0.1),
    "formula": lambda rng: kf.LeastSquares("a*(x", X, X, 0.1),
    "singular-covariance": lambda rng: kf.LeastSquares("a*x", [1, 2], [1, 2], covariance=np.ones((2, 2))),
    "fractional-counts": lambda rng: kf.Counts("a*x", X, X),
    "negative-bins": lambda rng: kf.Binned("uniform()", [3, -1], [0, 1, 2]),
    "ambiguous-mixture": lambda rng: densities.unbinned(rng, "z*normal(mu, s) + exponential(tau)"),
    "too-many-passes": lambda rng: kf.Efficiency("p", [1, 2], [3, 9], [5, 5]),
    "template-bins": lambda rng: kf.Templates([3, 4, 5], {"a": [1, 2]}),
    "workspace": lambda rng: kf.Workspace({"channels": []}),
    "constraint-error": lambda rng: points.squares(rng) + kf.Constraint("tau", 2, -1),
    "constraint-name": lambda rng: points.squares(rng) + kf.Constraint("tua", 2, 1),
}


def jobs() -> Iterator[Job]:
    for name, make in COSTS.items():
        yield Job(f"failures/{name}", make)
    yield Job("failures/unknown-name", points.squares, {"fixed": {"tua": 2}})
    yield Job("failures/crossed-limits", points.squares, {"limits": {"tau": (3, 1)}})
    yield Job("failures/unbounded-function", lambda rng: lambda a: a, {"start": {"a": 0}}, fitter=kf.minimize)
