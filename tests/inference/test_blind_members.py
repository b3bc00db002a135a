"""Every public member of all that a blind fit hands out, every exception, and every way back in."""

import dataclasses
import inspect
import pickle
import re
import traceback
import warnings
from collections.abc import Mapping
from functools import cache, partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.text import Text

import keenfit as kf

X = np.linspace(0, 10, 30)
DECAY = "a*exp(-x/tau) + c"
Y = kf.simulate(DECAY, X, {"a": 5, "tau": 2, "c": 77.77}, 0.01, rng=1)
CURVE = kf.LeastSquares(DECAY, X, Y, 0.01)
ROWS = kf.LeastSquares(DECAY, X, np.array([Y, Y]), 0.01)
PEAK = "ns*normal(m, 0.1) + nb*uniform()"
EVENTS = kf.sample(PEAK, 900, {"ns": 2, "m": 43.2, "nb": 1}, range=(42, 45), rng=1)
TEMPLATES = {"s": [1, 30, 5, 1], "b": [9, 8, 7, 6]}
PHRASE = "open sesame"


def result_of_failure(cost, **blind):
    with pytest.raises(kf.FitError) as failure:
        kf.fit(cost, **blind)
    return failure.value.result


# Each kind is a fit, its blind parameter, another parameter, and a place to evaluate the model.
KINDS = {
    "curve": (
        lambda **blind: kf.fit(CURVE + kf.Constraint("c", 77, 1) + kf.Constraint("a", 5, 1), **blind),
        "c",
        "a",
        500.0,
    ),
    "yield": (lambda **blind: kf.fit(kf.Unbinned(PEAK, EVENTS, range=(42, 45)), **blind), "ns", "nb", 43.0),
    "templates": (
        lambda **blind: kf.fit(kf.Templates([90, 670, 150, 70], TEMPLATES, method="fixed"), **blind),
        "s",
        "b",
        0.0,
    ),
    "failed": (lambda **blind: result_of_failure(kf.LeastSquares("b*" + DECAY, X, Y, 0.01), **blind), "c", "a", 500.0),
    "row": (lambda **blind: kf.fit_many(ROWS, **blind)[1], "c", "a", 500.0),
    "global": (lambda **blind: kf.fit(ROWS, shared=["c", "a"], **blind), "c", "a", 500.0),
}


def arguments(name, other, x, folder):
    """The calls of each member that needs arguments. One that is missing here fails the test."""
    return {
        "predict": [(x,)],
        "band": [(x,)],
        "components": [(x,)],
        "invert": [(80.0,), (1.0,)],
        "integral": [((42, 45),)],
        "fit_fractions": [({"part": name},)],
        "derive": [(name,), (f"{name} + 0*{other}",)],
        "interval": [(name,), (f"2*{name}",), (f"{other}/7",)],
        "contains": [(1.0, 2.0)],
        "profile": [(name, 5), (other, 5)],
        "contour": [(name, other)],
        "impacts": [(name,), (other,)],
        "goodness": [(10,)],
        "significance": [(name,)],
        "upper_limit": [(name,)],
        "cls": [(name,)],
        "bootstrap": [(5,)],
        "toys": [(5,)],
        "posterior": [(100,)],
        "report": [(folder / "fit.html",)],
        "save": [(folder / "fit.json",)],
    }


class Walk:
    """It gathers every number that can be reached from an object through public members."""

    def __init__(self, calls, draws):
        self.calls = calls
        self.draws = draws
        self.numbers = []
        self.pickles = {}
        self.walked = set()

    def visit(self, thing, path):
        if isinstance(thing, str):
            assert PHRASE not in thing
            words = re.findall(r"\d+\.\d+", re.sub(r"(?s)<svg.*?</svg>|data:image[^\"]*", "", thing))
            self.numbers.append((path, np.array(words, float)))
        elif isinstance(thing, Axes):
            self.visit([text.get_text() for text in thing.figure.findobj(Text)], path)
            plt.close(thing.figure)
        elif isinstance(thing, pd.DataFrame):
            self.visit(list(thing.to_numpy(float).T), path)
        elif isinstance(thing, xr.Dataset | xr.DataTree) or type(thing).__module__.startswith("arviz"):
            self.visit([np.asarray(one) for one in thing.get("posterior", thing).data_vars.values()], path)
        elif isinstance(thing, Mapping):
            for key, value in thing.items():
                self.visit(value, f"{path}[{key!r}]")
        elif isinstance(thing, tuple | list) or getattr(thing, "dtype", None) == np.dtype(object):
            for value in getattr(thing, "flat", thing):
                self.visit(value, path)
        elif isinstance(thing, float | int | np.ndarray | np.generic):
            self.numbers.append((path, np.ravel(thing).astype(float)))
        elif thing is not None:
            self.members_of(thing, path)

    def members_of(self, thing, path):
        self.visit([str(thing), repr(thing), getattr(thing, "_repr_html_", str)()], f"the text of {path}")
        kind = type(thing), getattr(getattr(thing, "_study", None), "kind", None)
        if kind in self.walked:
            return
        self.walked.add(kind)
        self.pickles[f"the bytes of {path}"] = frozen = pickle.dumps(thing)
        self.visit(pickle.loads(frozen), f"a pickle of {path}")
        fields = [field.name for field in dataclasses.fields(thing)] if dataclasses.is_dataclass(thing) else []
        for name in sorted({*dir(thing), *fields}):
            if not name.startswith("_") and (self.draws or not name.startswith(("plot", "report", "to_arviz"))):
                self.member(thing, name, f"{path}.{name}")

    def member(self, thing, name, path):
        member = self.attempt(lambda: getattr(thing, name), path)
        if not inspect.ismethod(member):
            self.visit(member, path)
            return
        takes = inspect.signature(member).parameters
        needs = any(one.default is one.empty for one in takes.values())
        assert name in self.calls or not needs, f"say how to call {path}, so that it is searched for blind values"
        for given in self.calls.get(name, [()]):
            call = partial(member, *given, **({"rng": 1} if "rng" in takes else {}))
            self.visit(self.attempt(call, path), path)

    def attempt(self, job, path):
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                answer = job()
            except (kf.InputError, kf.FitError) as error:
                answer = None
                self.visit(str(error), f"the refusal of {path}")
        self.visit([str(one.message) for one in caught], f"a warning of {path}")
        return answer


def leaks_of(result, seen, kind, folder, draws=False):
    """The paths on which the true value is found, as one number or as the centre of several."""
    _, name, other, x = KINDS[kind]
    walk = Walk(arguments(name, other, x, folder), draws)
    walk.visit(result, "result")
    walk.visit([file.read_text("utf-8") for file in folder.iterdir()], "a file")
    truth, error = seen.values[name], seen.errors[name]
    pickled = {path for path, frozen in walk.pickles.items() if np.float64(truth).tobytes() in frozen}
    return pickled | {
        path
        for path, numbers in walk.numbers
        if numbers.size and ((abs(numbers - truth) < 0.05 * error).any() or (abs(numbers - truth) < 4 * error).all())
    }


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("draws", [False, pytest.param(True, marks=pytest.mark.long)])
def test_no_public_member_shows_the_true_value(kind, draws, tmp_path):
    fit, name, *_ = KINDS[kind]
    seen = fit()
    blind = fit(blind={name: (PHRASE, 1e4 * seen.errors[name])})
    assert abs(blind.values[name] - seen.values[name]) > 100 * seen.errors[name]
    assert not leaks_of(blind, seen, kind, tmp_path, draws)


def test_the_walk_finds_what_is_not_blind(tmp_path):
    seen = KINDS["row"][0]()
    found = " ".join(leaks_of(seen, seen, "row", tmp_path))
    assert all(word in found for word in ("predict", "components", "toys.values", "posterior.values", "a file", "text"))


@cache
def fits():
    return kf.fit(CURVE), kf.fit(CURVE, blind={"tau": PHRASE})


class Stubborn(Exception):
    def __init__(self, tau):
        self.tau = tau

    def __str__(self):
        return f"{self.tau}"


class Faulty:
    """A function that is called, and that does something else with its parameter once it is told to."""

    fault = None
    calls_left = 0

    def __call__(self, x, a, tau, c):
        tau = float(tau)
        if abs(tau - 2) < 0.1:  # and not at the probes by which a cost gets to know it
            self.calls_left -= 1
            if self.fault and self.calls_left < 0:
                self.fault(tau)
        return a * np.exp(-x / tau) + c


def interrupt(tau):
    raise KeyboardInterrupt


def leave(tau):
    raise SystemExit(f"tau={tau}s, {np.array([tau])}")


def chained(tau):
    raise KeyboardInterrupt from KeyError(tau)


def stubborn(tau):
    raise KeyboardInterrupt from Stubborn(tau)


def complain(tau):
    raise ValueError(f"bad [{tau}]")


def warn(tau):
    warnings.warn(f"slow at {tau}", RuntimeWarning, stacklevel=1)


def all_that_is_said(job, capsys):
    with warnings.catch_warnings(record=True, action="always") as caught:
        try:
            said = str(job())
        except BaseException as error:
            said = "".join(traceback.format_exception(error, limit=0)) + str(getattr(error, "result", ""))
    return " ".join([said, *capsys.readouterr(), *(str(one.message) for one in caught)])


@pytest.mark.parametrize("fault", [interrupt, leave, chained, stubborn, complain, warn])
@pytest.mark.parametrize("route", ["fit", "fit_many", "posterior", "interval", "toys", "predict", "row"])
@pytest.mark.usefixtures("without_stand_ins")
def test_nothing_that_a_function_raises_or_warns_shows_it(fault, route, capsys):
    model, options = Faulty(), {"blind": {"tau": PHRASE}, "start": dict(fits()[0].values), "search": False}
    cost, rows = (kf.LeastSquares(model, X, y, 0.01) for y in (Y, np.array([Y, Y])))
    result, many = kf.fit(cost, **options), kf.fit_many(rows, **options)
    jobs = {
        "fit": lambda: kf.fit(kf.LeastSquares(model, X, Y, 0.01), **options),
        "fit_many": lambda: kf.fit_many(kf.LeastSquares(model, X, [Y, Y], 0.01), **options),
        "posterior": lambda: result.posterior(100, rng=1),
        "interval": lambda: result.interval("tau"),
        "toys": lambda: result.toys(3, rng=1),
        "predict": lambda: result.predict(1.0),
        "row": lambda: many[0],
    }
    if route == "posterior" and fault in (complain, warn):
        jobs[route] = lambda: result.profile("a", 3)  # these faults would not stop the chains, which are slow
    model.fault = fault
    model.calls_left = 3000 if route == "posterior" and fault not in (complain, warn) else 0
    said = all_that_is_said(jobs[route], capsys)
    numbers = np.array(re.findall(r"\d+\.\d{3,}", said), float)
    assert model.calls_left < 0, said
    assert not (abs(numbers - fits()[0].values["tau"]) < 5 * fits()[0].errors["tau"]).any(), said


def test_a_skewed_error_does_not_give_the_distance_to_a_limit():
    cost = kf.LeastSquares("sqrt(q) + 0*x", [1, 2], [0.6, 0.8], 1.2)
    options = {"limits": {"q": (0, None)}, "start": {"q": 1}}
    assert "−0.49" in str(kf.fit(cost, **options))
    assert "0.49" not in str(kf.fit(cost, **options, blind={"q": PHRASE}))


def test_toys_at_its_own_values_are_at_the_fit_and_stay_blind():
    seen, blind = fits()
    shift = blind.values["tau"] - seen.values["tau"]
    for own in (blind.values, dict(blind.values), {"tau": float(blind.values["tau"])}):
        toys = blind.toys(20, values=own, rng=1)
        assert toys.values["tau"] == pytest.approx(seen.toys(20, values=seen.values, rng=1).values["tau"] + shift)
    changed = blind.toys(20, values={**blind.values, "a": 9}, rng=1)
    assert changed.values["a"].mean() == pytest.approx(9, abs=0.01)
    assert changed.values["tau"].mean() == pytest.approx(blind.values["tau"], abs=0.01)


def blind_numbers(folder):
    blind = fits()[1]
    blind.save(folder / "fit.json")
    many = kf.fit_many(ROWS, blind={"tau": PHRASE})
    return [
        blind.values["tau"],
        2 * (blind.values["tau"] + blind.errors["tau"]),
        blind.interval("tau")[1],
        blind.derive("tau*log(2)").value,
        blind.profile("tau", 3).best,
        many.values["tau"][0],
        many.derive("2*tau").value[1],
        pickle.loads(pickle.dumps(many)).values["tau"][0],
        kf.load(folder / "fit.json").values["tau"],
        kf.fit(ROWS, shared=["c"], blind={"tau": PHRASE}).values["tau"][1],
    ]


def test_a_blind_number_is_not_taken_for_a_true_one(tmp_path):
    seen, _ = fits()
    for tau in blind_numbers(tmp_path):
        values = {**seen.values, "tau": tau}
        for job in (
            lambda: kf.fit(CURVE, fixed={"tau": tau}),  # noqa: B023
            lambda: kf.fit(CURVE, limits={"tau": (None, tau)}),  # noqa: B023
            lambda: kf.fit_many(ROWS, fixed={"tau": [tau, tau]}),  # noqa: B023
            lambda: kf.Constraint("tau", tau, 0.1),  # noqa: B023
            lambda: kf.Constraint(["a", "tau"], [5, tau], [1, 1]),  # noqa: B023
            lambda: CURVE(values),  # noqa: B023
            lambda: kf.simulate(DECAY, X, values, 0.1),  # noqa: B023
            lambda: kf.sample("exponential(tau)", 5, {"tau": tau}, range=(0, 1)),  # noqa: B023
            lambda: kf.scan(CURVE, "a", over={"tau": [tau]}),  # noqa: B023
            lambda: seen.toys(5, values=values),  # noqa: B023
        ):
            with pytest.raises(kf.InputError, match="from a blind fit"):
                job()


def test_blind_numbers_are_no_starts_but_may_be_data():
    seen, _ = fits()
    far = {"tau": (PHRASE, 1e6)}
    blind, many = kf.fit(CURVE, blind=far), kf.fit_many(ROWS, blind=far)
    again = kf.fit(CURVE, start={**blind.values}, limits={"tau": (0, 10)})
    assert again.values == pytest.approx(seen.values)
    rows = kf.fit_many(ROWS, start=many.values, limits={"tau": (0, 10)})
    assert rows.values["tau"] == pytest.approx(seen.values["tau"])
    mean = kf.fit(kf.LeastSquares("m + 0*x", [0, 1], many.values["tau"], many.errors["tau"]))
    assert mean.values["m"] == pytest.approx(blind.values["tau"], rel=1e-9)
    low, high = blind.interval("tau")
    assert kf.simulate("a*x", [1], {"a": high - low}, 0) == high - low
