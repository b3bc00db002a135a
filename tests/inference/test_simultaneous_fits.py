"""Sums of costs and constraints."""

import numpy as np
import pytest
from scipy import stats

import keenfit as kf

X = np.linspace(0, 1, 6)


def test_degrees_of_freedom_count_every_part_and_constraint():
    rng = np.random.default_rng(0)
    line = kf.LeastSquares("a + b*x", X, rng.normal(1 + X, 0.1), 0.1)
    counts = kf.Binned("normal(a, s)", *np.histogram(rng.normal(1, 1, 50_000), 10, (-1, 3)))
    result = kf.fit(line + counts + kf.Constraint(["a", "b"], [1, 1], [0.1, 0.1]))
    assert result.ndof == 6 + (10 - 1) + 2 - 3
    assert result.pvalue == pytest.approx(stats.chi2.sf(result.chi2, result.ndof), abs=2e-3)


@pytest.mark.parametrize("loss", ["linear", "huber"])
def test_parts_without_errors_that_share_nothing_keep_their_own_results(loss):
    rng, long = np.random.default_rng(1), np.linspace(0, 1, 40)
    first = kf.LeastSquares("a + b*x", X, rng.normal(X, 0.1), loss=loss)
    others = [kf.LeastSquares("c + d*x", long, rng.normal(long, 30), yerr) for yerr in (None, 30)]
    alone = kf.fit(first)
    for other in others:
        joint = kf.fit(first + other)
        assert joint.derive("b") == pytest.approx(alone.derive("b"), rel=2e-3)
        assert joint.interval("b", 0.95) == pytest.approx(alone.interval("b", 0.95), rel=3e-3)
        assert joint.interval("d", 0.95) == pytest.approx(kf.fit(other).interval("d", 0.95), rel=3e-3)
        assert joint.significance("b") == pytest.approx(alone.significance("b"), rel=3e-3)


def test_a_part_with_no_scatter_left_is_invalid():
    cost = kf.LeastSquares("a + b*x", [0, 1], [1, 2.5]) + kf.LeastSquares("c", X, X, 1.0)
    assert "no-dof" in {finding.code for finding in kf.fit(cost, check=False).findings}


@pytest.mark.parametrize("known", [False, True])
@pytest.mark.long
def test_a_parameter_shared_by_parts_without_errors_is_covered(known):
    rng, inside = np.random.default_rng(2), []
    for _ in range(400):
        first = kf.LeastSquares("a + b*x", X, rng.normal(X, 0.1))
        result = kf.fit(first + kf.LeastSquares("c + b*x", X, rng.normal(X, 0.15), 0.15 if known else None))
        low, high = result.interval("b", 0.9)
        inside.append(low < 1 < high)
    assert np.mean(inside) == pytest.approx(0.9, abs=0.04)


def test_a_batch_of_sums_matches_single_fits():
    rng = np.random.default_rng(3)
    first, second, known = rng.normal(X, 0.1, (3, 6)), rng.normal(X, 0.3, (3, 6)), rng.normal(1, 0.2, 3)

    def cost(rows):
        parts = kf.LeastSquares("a + b*x", X, first[rows]) + kf.LeastSquares("b*x", X, second[rows], 0.3, loss="huber")
        return parts + kf.Constraint("b", known[rows], 0.2)

    fits, alone = kf.fit_many(cost(slice(None))), kf.fit(cost(2))
    assert fits.values["b"][2] == pytest.approx(alone.values["b"], rel=1e-4)
    assert fits.covariance[2] == pytest.approx(alone.covariance, rel=1e-3)


def test_toys_and_bootstraps_of_a_sum_move_its_constraint_too():
    rng = np.random.default_rng(4)
    events = kf.Unbinned("normal(mu, sigma)", rng.normal(1, 1, 100), range=(-9, 9))
    x = np.linspace(0, 1, 100)
    result = kf.fit(events + kf.LeastSquares("mu*x", x, rng.normal(x, 1), 1.0) + kf.Constraint("mu", 1, 0.05))
    assert result.toys(800, rng=1).pulls["mu"].std() == pytest.approx(1, abs=0.08)
    assert result.bootstrap(800, rng=1).values["mu"].std() == pytest.approx(result.errors["mu"], rel=0.1)


def test_a_systematic_that_parts_share_is_constrained_once():
    def channel(name):
        return kf.Templates([50, 50], {name: [1, 1]}, method="fixed", systematics={"lumi": {name: 0.1}})

    result = kf.fit(channel("a") + channel("b") + channel("c"))
    assert result.errors["lumi"] == pytest.approx(1, rel=1e-4)
    assert result.ndof == 6 + 1 - 4
    assert result.toys(500, rng=0).values["lumi"].std() == pytest.approx(1, abs=0.1)
