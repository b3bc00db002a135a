"""A question takes a result and returns named answers, each with the unit in which a change of it is measured."""

from collections.abc import Callable
from typing import Any, TypedDict

import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

import keenfit as kf

# A fixed parameter has no error, so its value is held to rounding: this share of it is its unit.
ROUNDING = 1e-9


class Answer(TypedDict):
    """An answer is a list of numbers with their units, or any other JSON value, which must stay equal."""

    value: Any
    unit: list[float] | None
    is_judged: bool  # if False, only a bit-for-bit comparison looks at it


Answers = dict[str, Answer]
Question = Callable[[Any], Answers]


def exactly(value: Any) -> Answer:
    return Answer(value=value, unit=None, is_judged=True)


def unjudged(value: Any) -> Answer:
    return Answer(value=value, unit=None, is_judged=False)


def within(value: ArrayLike | None, unit: ArrayLike) -> Answer:
    """Return an answer whose numbers may move by the tolerance times ``unit``."""
    if value is None:
        return exactly(None)
    numbers = np.asarray(value, dtype=float)
    units = np.fmax(np.abs(unit), ROUNDING * np.abs(np.nan_to_num(numbers, posinf=0, neginf=0)))
    return Answer(value=numbers.ravel().tolist(), unit=units.ravel().tolist(), is_judged=True)


def relative(value: ArrayLike) -> Answer:
    """Return an answer whose numbers may each move by the tolerance times their own size."""
    return within(value, np.nan_to_num(value, posinf=0, neginf=0))


def describe(result: Any) -> Answers:
    """Return the answers that every job records, for a single fit or an ensemble."""
    if isinstance(result, kf.Ensemble):
        return _describe_ensemble(result)
    return _describe_fit(result)


def _estimates(result: Any) -> Answers:
    answers = {"names": exactly(list(result.names))}
    for name in result.values:
        answers[f"value of {name}"] = within(result.values[name], result.errors[name])
        answers[f"error of {name}"] = relative(result.errors[name])
    answers["fmin"] = within(result.fmin, 1)
    answers["chi2"] = within(result.chi2, 1)
    return answers


def _describe_ensemble(ensemble: kf.Ensemble) -> Answers:
    return _estimates(ensemble) | {"valid": within(ensemble.valid, 1)}


def _describe_fit(result: kf.Result) -> Answers:
    return _estimates(result) | {
        "valid": exactly(bool(result.valid)),
        "ndof": within(result.ndof, 1),
        "pvalue": within(result.pvalue, 1),
        "findings": exactly(sorted(finding.code for finding in result.findings)),
    }


def text(result: Any) -> Answers:
    return {"text": exactly(str(result))}


def correlation(result: kf.Result) -> Answers:
    return {"correlation": within(result.correlation, 1)}


def pulls(result: kf.Result) -> Answers:
    return {"pulls": within(result.pulls, 1)}


def goodness(result: kf.Result) -> Answers:
    return {"goodness": within(result.goodness(toys=40, rng=1), 1)}


def nuisances(result: kf.Result) -> Answers:
    return {"nuisances": exactly(str(result.nuisances()))}


def yields(result: kf.Result) -> Answers:
    answers = {}
    for name, (value, error) in result.yields().items():
        answers[f"yield of {name}"] = within([value, error], error)
    return answers


def sweights(result: kf.Result) -> Answers:
    return {f"sweights of {name}": within(weights[:20], 1) for name, weights in result.sweights().items()}


def toys(result: kf.Result) -> Answers:
    return {f"toys: {key}": answer for key, answer in describe(result.toys(12, rng=1)).items()}


def bootstrap(result: kf.Result) -> Answers:
    return {f"bootstrap: {key}": answer for key, answer in describe(result.bootstrap(12, rng=1)).items()}


def plot(result: kf.Result) -> Answers:
    """Return a sample of the points of each line that the plot draws, in units of its panel's height or width."""
    figure = Figure()
    result.plot(ax=figure.add_subplot(), box=False, legend=False)
    answers = {}
    for panel, axes in enumerate(figure.axes):
        spans = np.ptp(axes.get_xlim()), np.ptp(axes.get_ylim())
        for position, line in enumerate(axes.lines):
            points = line.get_xydata()
            answers[f"plot: panel {panel}, line {position}"] = within(points[:: len(points) // 20 + 1], spans)
    return answers


def interval(name: str) -> Question:
    return lambda result: {f"interval of {name}": within(result.interval(name), result.errors[name])}


def contour(first: str, second: str) -> Question:
    def question(result: kf.Result) -> Answers:
        points = result.contour(first, second, points=12).points
        return {"contour": within(points, [result.errors[first], result.errors[second]])}

    return question


def significance(name: str) -> Question:
    return lambda result: {f"significance of {name}": within(result.significance(name, toys=0), 1)}


def upper_limit(name: str, toys: int = 0) -> Question:
    def question(result: kf.Result) -> Answers:
        limit = result.upper_limit(name, toys=toys, rng=1)
        return {f"upper limit of {name}": relative(limit.observed), "expected upper limits": relative(limit.expected)}

    return question


def cls(name: str, value: float, toys: int = 0) -> Question:
    return lambda result: {f"CLs of {name}": within(result.cls(name, value, toys=toys, rng=1).observed, 1)}


def impacts(name: str) -> Question:
    return lambda result: {f"impacts on {name}": exactly(str(result.impacts(name)))}


def derive(formula: str) -> Question:
    def question(result: Any) -> Answers:
        value, error = result.derive(formula)
        return {f"derived {formula}": within(value, error), f"error of derived {formula}": relative(error)}

    return question


def row(index: int, question: Question) -> Question:
    """Return a question that asks ``question`` of one row of a batch."""
    return lambda fits: {f"row {index}: {key}": answer for key, answer in question(fits[index]).items()}
