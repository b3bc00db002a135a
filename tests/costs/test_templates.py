"""Template fits and their bootstrap."""

import numpy as np
import pytest
from scipy import optimize, special, stats

import keenfit as kf
from keenfit.solve.objective import ONLY_ROW
from keenfit.solve.space import ParameterSpace

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::keenfit.FitWarning")
EDGES = np.linspace(0, 6, 16)
SHAPES = np.diff([stats.norm.cdf(EDGES, 3, 0.8), stats.expon.cdf(EDGES, 0, 1.5)])
SHAPES /= SHAPES.sum(axis=1, keepdims=True)


def experiment(seed, yields=(300, 500), simulated=600, rows=()):
    rng = np.random.default_rng(seed)
    made = rng.poisson(simulated * SHAPES, (*rows, 2, 15))
    return rng.poisson(np.array(yields) @ SHAPES, (*rows, 15)), {"s": made[..., 0, :], "b": made[..., 1, :]}


def codes(result):
    return {finding.code for finding in result.findings}


def test_the_default_is_the_joint_likelihood_with_free_shapes():
    counts, made = np.array([40, 61, 35, 12]), np.array([[9, 50, 33, 4], [52, 30, 18, 9]])

    def cost(free):
        shapes = special.softmax(np.column_stack([np.zeros(2), free[2:].reshape(2, 3)]), axis=1)
        means = free[:2] @ shapes
        return 2 * (means - counts * np.log(means)).sum() - 2 * (made * np.log(shapes)).sum()

    best = optimize.minimize(
        cost, [70, 70, *np.log(made[:, 1:] / made[:, :1]).ravel()], method="BFGS", jac="3-point", tol=1e-10
    )
    result = kf.fit(kf.Templates(counts, dict(zip("sb", made, strict=True))))
    assert list(result.values.values()) == pytest.approx(best.x[:2], abs=0.01)


@pytest.mark.parametrize("systematics", [None, {"rate": {"s": 0.1, "b": (0.95, 1.1)}}])
@pytest.mark.parametrize("simulated", [15, 5000])
def test_derivatives_follow_the_values(simulated, systematics):
    cost = kf.Templates(*experiment(1, simulated=simulated), systematics=systematics)
    size = len(cost.names)
    objective = cost.objective(ParameterSpace(np.full(size, -np.inf), np.full(size, np.inf)))
    theta, steps = np.array([280, 530, 0.4][:size], dtype=float), np.diag([0.01, 0.01, 1e-4][:size])
    whole = objective.quadratics(theta[None], ONLY_ROW)
    [gradient], [hessian] = whole.gradient, whole.hessian
    above, below = (
        objective.quadratics(theta + sign * steps, np.zeros(size, dtype=np.int64)).packed for sign in (1, -1)
    )
    slopes = (above - below) / (2 * steps.diagonal()[:, None])
    assert slopes[:, 0] == pytest.approx(gradient, rel=1e-4)
    assert slopes[:, 1 : 1 + size] == pytest.approx(hessian, rel=1e-3)


def test_huge_templates_are_as_good_as_exact():
    counts, made = experiment(2, simulated=1e10)
    default, exact = (kf.fit(kf.Templates(counts, made, method=method)) for method in ("barlow-beeston", "fixed"))
    assert dict(default.values) == pytest.approx(dict(exact.values), rel=1e-5)
    assert default.covariance == pytest.approx(exact.covariance, rel=1e-3)
    assert default.pvalue == pytest.approx(exact.pvalue, abs=0.01)


def test_one_weight_for_a_whole_template_changes_nothing():
    counts, made = experiment(3)
    plain = kf.fit(kf.Templates(counts, made))
    scaled = kf.fit(kf.Templates(counts, made | {"s": 0.37 * made["s"]}, variances={"s": 0.37**2 * made["s"]}))
    assert scaled.derive("s") == pytest.approx(plain.derive("s"), rel=1e-5)
    with pytest.raises(kf.InputError, match="variances"):
        kf.Templates(counts, made | {"s": 0.37 * made["s"]})


@pytest.mark.parametrize("method", ["barlow-beeston", "fixed"])
def test_data_that_no_template_covers_is_not_lost(method):
    result = kf.fit(kf.Templates([30, 50, 20, 7], {"a": [500, 400, 0, 0], "b": [0, 300, 400, 0]}, method=method))
    assert sum(result.values.values()) == pytest.approx(107)
    assert [f.points for f in result.findings if f.code == "empty-templates"] == [(3,)]


@pytest.mark.parametrize("simulated", [80, 2000])
@pytest.mark.long
def test_errors_cover_and_p_values_are_calibrated(simulated):
    counts, made = experiment(4, simulated=simulated, rows=(250,))
    results = [kf.fit(kf.Templates(counts[k], {name: rows[k] for name, rows in made.items()})) for k in range(250)]
    assert np.mean([abs(r.values["s"] - 300) < r.errors["s"] for r in results]) == pytest.approx(0.68, abs=0.09)
    assert np.mean([r.pvalue < 0.1 for r in results]) == pytest.approx(0.1, abs=0.07)
    assert ("sparse-template" in codes(results[0])) == (simulated < 100)
    many = kf.fit_many(kf.Templates(counts[:5], {name: rows[:5] for name, rows in made.items()}))
    assert many.errors["s"] == pytest.approx([r.errors["s"] for r in results[:5]], rel=0.01)


def test_a_bootstrap_counts_each_source_once():
    counts, made = experiment(5)
    exact, default = (kf.fit(kf.Templates(counts, made, method=method)) for method in ("fixed", "barlow-beeston"))
    of_templates, of_both = (exact.bootstrap(3000, what, rng=1) for what in ("templates", "both"))
    assert of_templates.total_covariance == pytest.approx(exact.covariance + of_templates.spread)
    assert exact.bootstrap(3000, rng=1).spread[0, 0] == pytest.approx(exact.covariance[0, 0], rel=0.1)
    for replicas in (
        of_templates,
        of_both,
        *(default.bootstrap(2000, what, rng=1) for what in ("data", "templates", "both")),
    ):
        assert replicas.total_covariance[0, 0] == pytest.approx(default.covariance[0, 0], rel=0.17)
    assert all(word in str(of_templates) for word in ("fit error", "bootstrap error", "total error"))


def test_two_dimensions_are_their_flat_bins():
    counts, made = experiment(6)
    flat = kf.fit(kf.Templates(counts, made))
    edges = [np.arange(4.0), np.arange(6.0)]
    square = kf.fit(
        kf.Templates(counts.reshape(3, 5), {name: h.reshape(3, 5) for name, h in made.items()}, edges=edges)
    )
    assert dict(square.values) == dict(flat.values)
    assert square.plot()[1].lines[0].get_ydata().astype(float) == pytest.approx(counts.reshape(3, 5).sum(axis=0))


def test_toys_with_a_shape_systematic_have_unit_pulls():
    counts, made = experiment(7, simulated=5000)
    tilt = np.linspace(-0.1, 0.1, 15)
    sources = {"tilt": {"b": (made["b"] * (1 - tilt), made["b"] * (1 + tilt))}}
    for pulls in kf.fit(kf.Templates(counts, made, systematics=sources)).toys(600, rng=1).pulls.values():
        assert (np.mean(pulls), np.std(pulls)) == pytest.approx((0, 1), abs=0.15)
