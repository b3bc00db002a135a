"""What is cached changes no answer, cannot be changed, and keeps nothing of the user's alive."""

import functools
import gc
import itertools
import pickle
import weakref

import numpy as np
import pytest

import keenfit as kf
from keenfit.engine.runtime.caches import PARTS, BoundedSet
from keenfit.models.components import components_of
from keenfit.models.functions.called import arguments_of
from keenfit.models.functions.calls import calls_at, faithful
from keenfit.models.model import model_of
from keenfit.models.normalisation.lowering import lower
from keenfit.models.normalisation.quadrature import unit_rule
from keenfit.models.prediction import Prediction
from keenfit.models.roles import roles_of

X = np.linspace(0.1, 2, 30)


@pytest.mark.parametrize(
    "formula",
    [
        "n*student_t(m, s, 4) + k*density(exp(-x^2/t)) + a*x",
        "normal(m, s)*exponential(t)*(1 + a*x)",
        "convolve(density(exp(-abs(x - m)/t)), normal(0, s)) + b*uniform() + a*sqrt(x)",
    ],
)
def test_a_model_gives_the_same_graphs_whatever_was_asked_before(formula):
    def ask(kind):
        one = Prediction(model_of(formula, None), kind, (((0.0, 3.0),),))
        graphs = [one.graph(), *([one.in_bins(), one.total()] if kind == "density" else [])]
        return graphs, components_of(one), list(one.integrands.items()), list(one.lowering.formulas.items())

    answers = []
    for kinds in itertools.permutations(["curve", "density", "cdf"]):
        lower.cache_clear()
        answers.append({kind: ask(kind) for kind in kinds})
        assert answers[-1] == {kind: ask(kind) for kind in kinds} == answers[0]
    assert answers[0]["curve"][2] != answers[0]["density"][2]


def test_what_is_shared_cannot_be_changed():
    model = model_of("z*normal(m, 0.3) + (1-z)*density(exp(-x/t))", None)
    one = Prediction(model, "density", (((0.0, 3.0),),))
    for mapping in (model.constants, model.hints, one.integrands, roles_of(one.lowering, True).limits):
        with pytest.raises(TypeError, match="cannot be changed"):
            mapping[0] = 1
    with pytest.raises(AttributeError):
        one.lowering.root = None
    with pytest.raises(ValueError, match="read-only"):
        unit_rule()[0][0] = 1
    assert pickle.loads(pickle.dumps(model)) == model


@pytest.mark.parametrize("kind", ["traced", "called", "density"])
@pytest.mark.usefixtures("both_ways")
def test_no_function_or_data_is_kept_alive(kind):
    def fit():
        x, scale = X.copy(), np.array(2.0)

        def f(x, t, *, scale=scale):
            return scale * np.exp(-(np.asarray(x) if kind == "called" else x) / t)

        def plain(x, t):
            return f(x, t)

        if kind == "density":
            kf.fit(kf.Unbinned(lambda x, t: kf.density(plain), x, range=(0, 9)), start={"t": 1}, check=False)
        else:
            kf.fit(kf.LeastSquares(plain, x, f(x, 1.0), 0.1), start={"t": 1})
        return [weakref.ref(one) for one in (f, plain, x, scale)]

    references = fit()
    gc.collect()
    assert [reference() for reference in references] == [None] * 4


def test_the_first_check_runs_once_for_each_graph_and_the_last_always():
    power, asked = 3, []

    def f(x, a):
        return a * x**power + (wrong if x.__class__ is np.ndarray else 0)

    def model():
        return model_of(f, None, lambda name: asked.append(name) or X[:5])

    wrong = 0
    assert model().root is model().root and asked == ["x"]
    power = 4
    traced = model()
    assert asked == ["x", "x"] and faithful(traced, calls_at(traced, np.ones(1), [X])) is traced
    wrong = 1e-6
    assert faithful(traced, calls_at(traced, np.ones(1), [X])).functions
    power = 5
    assert model().functions and model().functions


def test_arguments_are_read_afresh_and_as_inspect_reads_them():
    def f(x, a, b=2, mode="linear", c=0.5, flag=True, **options):
        return a * x

    wanted = ("x", "a", "b", "c"), {"b": 2, "c": 0.5}, {3: "linear", 5: True}, ("mode", "flag")
    assert arguments_of(f) == arguments_of(functools.wraps(f)(lambda *args: f(*args))) == wanted
    f.__defaults__ = (3, None, 0.5, True)
    assert arguments_of(f).hints == {"b": 3, "c": 0.5}


def test_a_bounded_set_stays_bounded():
    seen = BoundedSet()
    for k in range(3 * PARTS + 1):
        seen.add(k)
    assert 3 * PARTS in seen and len(seen) <= PARTS
