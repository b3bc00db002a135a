"""A function keeps its meaning on every route: away from the data, after a change, and with state of its own."""

import collections
import dataclasses
import enum
import math
import types

import numpy as np
import pandas as pd
import pytest
from astropy import units
from astropy.modeling import fitting, models
from scipy import integrate, optimize, special, stats

import keenfit as kf
from keenfit.engine.trace.tracing import Expression

pytestmark = pytest.mark.filterwarnings("ignore::keenfit.FitWarning")
T = np.linspace(0.5, 8, 40)
NOISE = np.random.default_rng(5).normal(0, 0.02, T.size)


def is_compiled(result):
    return "not-compiled" not in {finding.code for finding in result.findings}


def fitted(function, truth, x=T, **options):
    y = function(x, **truth) + NOISE[: len(x)]
    return kf.fit(kf.LeastSquares(function, x, y, 0.02), start=truth, **options)


# NaN


def test_a_trace_with_a_value_where_its_function_has_none_is_dropped():
    def hidden(x, a, b):
        return a * x + b + 0 * np.sqrt(b)  # a graph drops the product with 0

    result = kf.fit(kf.LeastSquares(hidden, T, 2 * T - 1, 0.1), start={"a": 1, "b": 1}, check=False)
    assert not result.valid or np.isfinite(hidden(T, **result.values)).all()
    assert kf.LeastSquares(hidden, T, T, 0.1)({"a": 1, "b": [1, -1]}) == pytest.approx([4000, np.inf])


@pytest.mark.filterwarnings("ignore:invalid value")
def test_derive_has_the_nan_of_its_function():
    result = kf.fit_line(T, 1 - T + NOISE, 0.02)
    with pytest.raises(kf.InputError, match="returns"):
        result.derive(lambda slope: slope + 0 * np.sqrt(slope))
    assert result.derive(lambda slope: math.exp(slope))[1] == pytest.approx(
        math.exp(result.values["slope"]) * result.errors["slope"], rel=1e-12
    )


# Away from the data


def beyond_the_branch(x, a, b):
    return a * special.lambertw(b * x).real  # it is compiled for real values alone


def test_a_prediction_is_the_function_also_where_its_trace_is_not():
    result = fitted(beyond_the_branch, {"a": 2, "b": 0.7})
    x = np.array([-5.0, -0.1, 3.0])
    assert result.predict(x) == pytest.approx(beyond_the_branch(x, **result.values))
    assert np.isfinite(result.band(x)).all() and is_compiled(result)
    many = np.linspace(-0.53, 8, 50_000)
    assert result.predict(many) == pytest.approx(beyond_the_branch(many, **result.values))


def test_so_is_that_of_a_density():
    def falling(x, tau):
        return np.exp(-x / tau) + special.lambertw(x).real

    result = kf.fit(kf.Unbinned(falling, np.random.default_rng(0).exponential(1, 300) % 4, range=(0, 4)))
    whole = integrate.quad(falling, 0, 4, args=(result.values["tau"],))[0]
    assert result.predict([-1.0, 2.0]) == pytest.approx(falling(np.array([-1.0, 2.0]), **result.values) / whole, 1e-6)


def test_where_a_function_raises_a_prediction_has_nan_for_that_point_alone():
    function = np.vectorize(lambda x, a: a * math.sqrt(x))
    result = fitted(function, {"a": 2})
    assert result.predict([-1, 4]) == pytest.approx([math.nan, 2 * result.values["a"]], nan_ok=True)


@pytest.mark.parametrize(
    "function",
    [
        lambda x, a, s: a * stats.chi2.pdf(x, 2, scale=s),
        lambda x, a, s: a * stats.weibull_min.pdf(x, 1, scale=s),
        lambda x, a, s: a * stats.chi(1, scale=s).pdf(x),
    ],
)
def test_a_saved_result_has_the_value_at_the_start_of_the_support(function, tmp_path):
    result = fitted(function, {"a": 3, "s": 2})
    result.save(tmp_path / "fit.json")
    assert kf.load(tmp_path / "fit.json").predict(0.0) == pytest.approx(function(0.0, **result.values))


def test_toys_at_other_values_are_drawn_from_the_function():
    def model(x, a, b):
        return a * x + special.lambertw(b + 0 * x).real

    toys = fitted(model, {"a": 1, "b": 2}, fixed={"b": 2}).toys(20, values={"a": 3}, rng=1)
    assert np.mean(toys.values["a"]) == pytest.approx(3, abs=0.001)


# Changes


def defined(body, **known):
    scope = {"np": np, **known}
    exec(f"def f(x, a):\n    return {body}", scope)
    return scope["f"], scope


ROUTES = {
    "fit": lambda cost, rows: kf.fit(cost),
    "a call": lambda cost, rows: cost({"a": 1}),
    "a sum": lambda cost, rows: kf.fit(cost + kf.Constraint("a", 1, 5)),
    "fit_many": lambda cost, rows: kf.fit_many(rows),
    "a global fit": lambda cost, rows: kf.fit(rows, shared=["a"]),
    "the toys of another fit": lambda cost, rows: kf.fit(kf.LeastSquares("a*x", T, T, 1)).toys(3, fit_with=cost),
}


@pytest.mark.parametrize("route", ROUTES)
@pytest.mark.parametrize(
    ("body", "before", "after"),
    [
        ("a * k(x)", np.exp, np.log),
        ("a * x**k", 1.0, 2.0),
        ("a * k(x)", stats.norm.cdf, stats.norm.sf),
        ("np.cumsum(a * x**k)", 1.0, 2.0),
    ],
)
def test_a_global_that_changed_before_the_fit_is_refused(route, body, before, after):
    function, scope = defined(body, k=before)
    y = function(T, 1.0) + NOISE
    costs = kf.LeastSquares(function, T, y, 1), kf.LeastSquares(function, T, [y, y], 1)
    scope["k"] = after
    with pytest.raises(kf.InputError, match="changed since the cost"):
        ROUTES[route](*costs)


def test_formulas_that_were_made_in_a_loop_keep_their_own_functions():
    function, scope = defined("a * wave(x)", wave=None)
    costs = []
    for scope["wave"] in (np.sin, np.cos):
        costs.append(kf.LeastSquares(function, T, function(T, 3), 1))
    assert kf.fit(sum(costs)).values["a"] == pytest.approx(3)


@dataclasses.dataclass
class Filter:
    gain: float = 1.0
    note: str = ""

    def set_gain(self, gain):
        self.gain = gain

    def response(self, t):
        return self.gain * t

    def __call__(self, t, a):
        return np.cumsum(a * self.response(t))


def changed_in_place():
    table, array, namespace, own = {"gain": 1.0}, np.ones(3), types.SimpleNamespace(gain=1.0), Filter()
    yield (lambda t, a: np.cumsum(a * t) * table["gain"]), lambda: table.update(gain=2.0), r"table\['gain'\]"
    yield (lambda t, a: np.cumsum(a * t) * array.sum()), lambda: array.fill(2), "array"
    yield (lambda t, a: np.cumsum(a * t) * namespace.gain), lambda: setattr(namespace, "gain", 2), "namespace.gain"
    yield own, lambda: own.set_gain(2.0), "self.gain"


@pytest.mark.parametrize(("function", "change", "name"), list(changed_in_place()))
def test_a_setting_of_a_called_function_that_changed_in_place_is_refused(function, change, name):
    cost = kf.LeastSquares(function, T, function(T, 3), 1)
    assert kf.fit(cost, start={"a": 1}).values["a"] == pytest.approx(3)
    change()
    with pytest.raises(kf.InputError, match=f"it reads {name},"):
        kf.fit(cost, start={"a": 1})


def test_what_a_called_function_writes_itself_or_never_reads_is_no_change():
    calls, scratch, own = {"count": 0, "unread": 0}, np.zeros(T.size), Filter()

    def counted(t, a):
        calls["count"] += 1
        return np.multiply(own(t, a), 1, out=scratch) if t.size == T.size else own(t, a)

    costs = [kf.LeastSquares(counted, T, own(T, 3), 1)]
    counted(T[:3], 1.0)
    calls["unread"], own.note = 1, "calibrated"
    for cost in costs * 2:
        assert kf.fit(cost, start={"a": 1}).values["a"] == pytest.approx(3)


class Order(enum.Enum):
    FIRST = 1


@dataclasses.dataclass(slots=True)
class Slotted:
    gain: float = 1.0
    order: Order = Order.FIRST

    @classmethod
    def unit(cls):
        return 1.0

    def __call__(self, t, a):
        return np.cumsum(a * self.gain * Slotted.unit() * t**self.order.value) * (self.order is Order.FIRST)


def test_classes_enumerations_and_slots_change_only_when_they_are_changed():
    own = Slotted()
    cost = kf.LeastSquares(own, T, own(T, 3), 1)
    assert kf.fit(cost, start={"a": 1}).values["a"] == pytest.approx(3)
    own.gain = 2.0
    with pytest.raises(kf.InputError, match=r"self\.gain"):
        kf.fit(cost, start={"a": 1})


def test_a_change_after_the_fit_that_shows_only_beyond_the_data_is_refused():
    end = 20.0
    result = fitted(lambda t, a: np.roll(a * np.minimum(t, end), 0), {"a": 2})
    end = 10.0
    with pytest.raises(kf.InputError, match="changed since the fit"):
        result.predict(18.0)


# Arguments and normalisation


def test_an_argument_whose_default_is_none_is_fitted_if_it_is_named():
    def line(x, slope=1.0, level=None):
        return slope * x + (slope if level is None else level)

    y = 2 * T + 5
    assert dict(kf.fit(kf.LeastSquares(kf.model(line, "a b"), T, y, 1)).values) == pytest.approx({"a": 2, "b": 5})
    with pytest.raises(kf.InputError, match="its default is no number"):
        kf.fit(kf.LeastSquares(line, T, y, 1), start={"slope": 1, "level": 4})


@pytest.mark.parametrize("ends", [(-8, 8), (-5, 3), (5100, 5500), (2.9, 3.3), (60, math.inf)])
def test_a_branch_that_made_up_parameters_miss_does_not_make_a_density_extended(ends):
    def peak(x, beta, m, loc, scale):
        return stats.crystalball.pdf(x, beta, m, loc, scale)

    events = np.linspace(ends[0], min(ends[1], ends[0] + 400), 9)
    assert not kf.Unbinned(peak, events, range=ends).terms[0].prediction.extended
    counted = kf.Unbinned(lambda x, k, m, s: np.exp(k) * peak(x, 1, 3, m, s), events, range=ends)
    assert counted.terms[0].prediction.extended


@pytest.mark.parametrize(("shape", "events", "must_be_valid"), [(0.5, 1e6, True), (0.3, 1e5, True), (0.08, 1e4, False)])
def test_bins_beside_a_pole_are_right_or_invalid(shape, events, must_be_valid):
    edges = np.linspace(0, 10, 21)
    counts = np.round(events * np.diff(stats.gamma.cdf(edges, shape, scale=2)))
    start = {"k": shape, "s": 2}
    exact = kf.fit(kf.Binned("gamma_dist(k, s)", counts, edges), start=start)
    result = kf.fit(kf.Binned("x^(k - 1)*exp(-x/s)", counts, edges), start=start, search=False, check=False)
    assert result.valid or not must_be_valid
    assert not result.valid or abs(result.values["k"] - exact.values["k"]) < 0.2 * exact.errors["k"]


def test_a_pole_at_the_upper_end_of_the_range():
    def density(x, a, b):
        return stats.beta.pdf(x, a, b)

    events = kf.sample(density, 3000, {"a": 2, "b": 0.3}, range=(0, 1), rng=1)
    assert stats.kstest(events, stats.beta(2, 0.3).cdf).pvalue > 0.01
    result = kf.fit(kf.Unbinned(density, events, range=(0, 1)), start={"a": 2, "b": 0.3})
    assert result.integral((0.9, 1))[0] == pytest.approx(stats.beta.sf(0.9, **result.values), rel=1e-4)


# State


def holds_symbols(value, depth=5):
    if isinstance(value, Expression):
        return True
    if isinstance(value, dict | pd.DataFrame):
        items = [item for _, item in value.items()]
    elif isinstance(value, list | tuple | collections.deque | pd.Series | np.ndarray):
        items = list(value)
    else:
        items = list(getattr(value, "__dict__", {}).values())
    return depth > 0 and any(holds_symbols(item, depth - 1) for item in items)


Pair = collections.namedtuple("Pair", "table")
STORES = {
    "a dict": ({}, "store['y'] = y"),
    "a list": ([], "store.append(y)"),
    "a deque": (collections.deque(), "store.append(y)"),
    "a defaultdict": (collections.defaultdict(list), "store['y'].append(y)"),
    "a namespace": (types.SimpleNamespace(), "store.y = y"),
    "an object": (Filter(), "store.note = y"),
    "an object's dict": (Filter(), "store.__dict__['note'] = y"),
    "an object's method": (Filter(), "store.set_gain(y)"),
    "a list in a named tuple": (Pair([]), "store.table.append(y)"),
    "an array of objects": (np.empty(2, object), "store[0] = a"),
    "a data frame": (pd.DataFrame({"x": [1.0]}), "store['a'] = [a]"),
    "a global": (None, "global store; store = y"),
    "the function": (None, "f.y = y"),
    "a class": (type("Own", (), {})(), "type(store).y = store.__class__.z = y"),
    "a method of a list": ([].append, "store(y)"),
}


@pytest.mark.parametrize("name", STORES)
def test_tracing_leaves_nothing_in_what_a_function_can_reach(name):
    store, statement = STORES[name]
    scope = {"np": np, "store": store}
    exec(f"def f(x, a):\n    y = a * np.exp(-x)\n    {statement}\n    return y", scope)
    result = kf.fit(kf.LeastSquares(scope["f"], T, 3 * np.exp(-T), 0.1))
    assert result.values["a"] == pytest.approx(3)
    kept = [scope["store"], scope["f"], getattr(store, "__self__", None), dict(vars(type(store)))]
    assert not holds_symbols(kept)


def test_nor_does_derive():
    seen = []

    def doubled(slope):
        seen.append(slope)
        return 2 * slope

    assert kf.fit_line(T, 3 * T + NOISE).derive(doubled)[0] == pytest.approx(6, abs=0.01)
    assert not holds_symbols(seen)


class Windowed:
    """It works out its window from the first points that it is given."""

    window = None

    def __call__(self, t, a, tau):
        if self.window is None:
            self.window = 1 - np.exp(-(t**2))
        return a * self.window * np.exp(-t / tau)


@pytest.mark.parametrize("masked", [False, True])
def test_a_model_that_caches_gets_the_data_first(masked):
    y = np.ma.array(Windowed()(T, 3, 2) + NOISE, mask=masked & (T < 1))
    kept = ~np.ma.getmaskarray(y)
    wanted = optimize.least_squares(lambda p: (Windowed()(T, *p) - y.data)[kept], [3, 2]).x
    model = Windowed()
    result = kf.fit(kf.LeastSquares(model, T, y, 0.02), start={"a": 1, "tau": 1})
    assert list(result.values.values()) == pytest.approx(wanted, rel=1e-6)
    assert model.window == pytest.approx(1 - np.exp(-(T**2)))
    with pytest.raises(kf.InputError, match="looks along"):
        result.predict(T + 0.05)


class Base:
    def __call__(self, t, a, tau):
        return a * math.exp(-t * self.rate)

    @property
    def rate(self):
        return 1 / self.tau

    def __rmul__(self, factor):
        return lambda *args: factor * self(*args)


class Derived(Base):
    def __call__(self, t, a, tau):
        self.tau = tau
        return super().__call__(t, a, tau) + 1


def test_a_model_that_stores_its_parameters_compiles():
    own = Derived()
    result = kf.fit(kf.LeastSquares(lambda t, a, tau: (2 * own)(t, a, tau), T, 2 * (3 * np.exp(-T / 2) + 1), 0.1))
    assert dict(result.values) == pytest.approx({"a": 3, "tau": 2}) and is_compiled(result)


# Looking along x


def cooling(t, start, rate):
    return integrate.odeint(lambda y, _: -rate * y**1.25, start, t, rtol=1e-11, atol=1e-12)[:, 0]


@pytest.mark.parametrize("distinct", [2, 3, 4, 7])
@pytest.mark.parametrize("repeats", [2, 3, 5])
def test_a_solver_is_known_for_one_where_times_repeat(distinct, repeats):
    result = fitted(cooling, {"start": 5, "rate": 0.2}, np.repeat(np.arange(float(distinct)), repeats))
    start, rate = result.values.values()
    assert result.predict(0.6) == pytest.approx((start**-0.25 + rate * 0.6 / 4) ** -4)


def test_the_error_for_the_data_is_named_and_not_that_for_one_point():
    def model(t, rate):
        return integrate.solve_ivp(lambda _, y: -rate * y, (0, 9), [1.0], t_eval=t).y[0]

    with pytest.raises(kf.FitError, match="not properly sorted"):
        kf.fit(kf.LeastSquares(model, T[[0, 5, 3, 9]], np.ones(4), 0.1), start={"rate": 1})


# Astropy


def by_astropy(model, *data):
    fitter = fitting.TRFLSQFitter(calc_uncertainties=True)
    return fitter(model, *data, weights=np.full(data[-1].shape, 50), acc=1e-13, maxiter=500, estimate_jacobian=True)


def constrained():
    model = models.Gaussian1D(2, 3, 0.5) + models.Gaussian1D(1, 5, 0.5) + models.Const1D(0.25)
    model.stddev_1.tied = lambda m: m.stddev_0
    model.mean_0.fixed = True
    model.amplitude_2.bounds = (0.25, None)
    return model


def tied_by_value():
    model = models.Lorentz1D(2, 3, 1) + models.Lorentz1D(1, 6, 1)
    model.x_0_1.tied = lambda m: 2 * m[0].x_0.value
    return model


@pytest.mark.filterwarnings("ignore:Model is linear")
@pytest.mark.parametrize(
    ("model", "compiles"),
    [
        (models.Gaussian1D(2, 3, 0.5), True),
        (models.Polynomial1D(2, c0=1, c1=2, c2=0.1), True),
        (
            models.Shift(-4, fixed={"offset": True})
            | models.Moffat1D(2, 0, 1, 2) * models.Const1D(1, fixed={"amplitude": True}),
            True,
        ),
        (constrained(), True),
        pytest.param(tied_by_value(), False, marks=pytest.mark.long),
    ],
)
def test_an_astropy_model_is_fitted_as_astropy_fits_it(model, compiles):
    y = model(T) + NOISE
    before, wanted = model.parameters.copy(), by_astropy(model, T, y)
    result = kf.fit(kf.LeastSquares(model, T, y, 0.02))
    assert dict(result.values) == pytest.approx({name: getattr(wanted, name).value for name in result.names}, abs=2e-4)
    assert result.predict(T + 0.1) == pytest.approx(wanted(T + 0.1), abs=2e-4)
    assert (model.parameters == before).all() and is_compiled(result) == compiles


def test_the_parameters_of_an_astropy_model_are_put_in_the_units_of_the_data():
    wavelength, flux = (T * units.um).to(units.nm), (2500 * np.exp(-((T - 3.2) ** 2)) + 100) * units.mJy
    line = models.Gaussian1D(2 * units.Jy, 3 * units.um, 5000 * units.AA, bounds={"mean": (2, 4)})
    model = line + models.Const1D(0.1 * units.Jy, fixed={"amplitude": True})
    result = kf.fit(kf.LeastSquares(model, wavelength, flux, 20 * units.mJy))
    assert list(result.values.values()) == pytest.approx([2500, 3200, 1000 * 0.5**0.5, 100]) and is_compiled(result)
    assert result.predict(3.2 * units.um) == pytest.approx(2600)
    with pytest.raises(kf.InputError, match="not convertible"):
        kf.LeastSquares(model, wavelength, T * units.kg)
    with pytest.raises(kf.InputError, match="converts its inputs"):
        kf.LeastSquares(models.BlackBody(5000 * units.K), T * units.um, T)


def test_an_astropy_model_of_two_variables():
    x, y = np.meshgrid(T[::2], T[::3])
    truth = models.Gaussian2D(3, 4, 5, 1.5, 0.8, 0.4)
    for variables in ((x, y), {"x": x, "y": y}):
        result = kf.fit(kf.LeastSquares(models.Gaussian2D(2, 3.5, 4.5, 1.2, 1, 0.3), variables, truth(x, y), 0.1))
        assert result.predict(variables) == pytest.approx(truth(x, y), abs=1e-6)
    with pytest.raises(kf.InputError, match="has the variables x, y"):
        kf.LeastSquares(truth, T, T)


def test_an_astropy_model_with_other_names_keeps_what_it_fixes():
    renamed = kf.model(models.Gaussian1D(1, 3, 0.5, fixed={"stddev": True}), "height place width")
    result = kf.fit(kf.LeastSquares(renamed, T, models.Gaussian1D(2, 3, 0.6)(T), 1))
    assert result.values["width"] == 0.5 and is_compiled(result)


def test_ties_and_angles_of_an_astropy_model_with_units():
    def doublet(tie):
        model = models.Gaussian1D(2, 3 * units.um, 0.5 * units.um) + models.Gaussian1D(1, 6 * units.um, 0.5 * units.um)
        model.mean_1.tied = tie
        return model

    y = doublet(False)(T * units.um)
    result = kf.fit(kf.LeastSquares(doublet(lambda m: 2 * m.mean_0.value), 1000 * T * units.nm, y, 0.1))
    assert result.values["mean_0"] == pytest.approx(3000) and result.chi2 < 1e-9 and is_compiled(result)
    with pytest.raises(kf.InputError, match="the tie of mean_1"):
        kf.LeastSquares(doublet(lambda m: m.mean_0.value + 3), 1000 * T * units.nm, y, 0.1)
    x, y = np.meshgrid(T[::4], T[::4])
    tilted = models.Gaussian2D(3, 4, 5, 1.5, 0.8, 30 * units.deg)
    result = kf.fit(kf.LeastSquares(tilted, (x, y), tilted(x, y), 0.1), search=False)
    assert result.values["theta"] == pytest.approx(math.pi / 6)


def test_parts_that_fix_one_name_at_two_values_are_refused():
    lines = [models.Linear1D(2, level, fixed={"intercept": True}) for level in (1, 1.5)]
    cost = sum(kf.LeastSquares(line, T, line(T), 0.1) for line in lines)
    with pytest.raises(kf.InputError, match="fix intercept at different values"):
        kf.fit(cost)
    assert kf.fit(cost, fixed={"intercept": None}).values["intercept"] == pytest.approx(1.25)


def test_an_astropy_model_in_rows_and_as_a_density():
    rows = [models.Gaussian1D(2, mean, 0.5)(T) for mean in (3, 4)]
    fits = kf.fit_many(kf.LeastSquares(models.Gaussian1D(1, 3, 0.5, fixed={"stddev": True}), T, rows, 0.1))
    assert fits.values["mean"] == pytest.approx([3, 4]) and fits.errors["stddev"] == pytest.approx([0, 0])
    events = np.random.default_rng(0).normal(4, 0.5, 500)
    result = kf.fit(kf.Unbinned(models.Gaussian1D(), events, range=(0, 8)))
    assert [result.values["mean"], result.values["stddev"]] == pytest.approx([events.mean(), events.std()], rel=1e-5)


@pytest.mark.parametrize(
    ("model", "cause"),
    [
        (models.Gaussian1D(1 * units.Jy, 5 * units.um, 1 * units.um), "could not be converted"),
        (models.Linear1D([1, 2], [0, 0], n_models=2), "a set of models"),
        (models.Rotation2D(10), "several outputs"),
    ],
)
def test_an_astropy_model_that_is_no_plain_function_is_refused(model, cause):
    with pytest.raises(kf.InputError, match=cause):
        kf.LeastSquares(model, T, T)
