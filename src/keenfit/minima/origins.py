"""This module finds parameters that are hard to tell apart only because a variable, such as a date, lies far from 0."""

from __future__ import annotations

import itertools
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.costs.search_data import Searchable
from keenfit.data.arrays import strided
from keenfit.engine.ir.graph import Array
from keenfit.errors import listed

_POINTS = 256  # of each term, which are enough to show the rank of a model
_FAR = 3.0  # half widths of the data; a centre nearer to 0 costs a polynomial few digits
WEAK = 1e-5  # a relative singular value whose square normal equations cannot hold to six digits
LOST = 1e-6  # and one whose square they hardly hold at all
_INVOLVED = 1e-5  # the squared share of a parameter in the weak directions
_RESOLVED = 1e-11  # a relative singular value that is well above rounding
_GAIN = 1e3  # by which a new origin must raise the least singular value to be worth the advice
_SAME_CURVES = 1e-5  # what two sets of slopes may differ by, which allows for numerical derivatives


class HasSets:
    """This is a term that stands for many data sets of one model."""

    @abstractmethod
    def first_set(self, values: Array, free: Array) -> tuple[Cost, Array, Array]:
        """Return the cost of the first set, the values of all its parameters, and which of those are free."""


class FarOrigin(NamedTuple):
    """This is a variable whose data lies about ``middle``, and the parameters that this entangles."""

    variable: str
    middle: float
    names: tuple[str, ...]

    def advice(self) -> str:
        """Return the cause and the cure, in words."""
        x = self.variable
        shifted = f"{x} {'-' if self.middle > 0 else '+'} {abs(self.middle):.15g}"
        return (
            f"The data lies so far from {x} = 0 that the terms with {listed(self.names)} cancel, and rounding hides"
            f" what is left. Measure {x} from the middle of the data: write ({shifted}) in its place."
        )


class _Part(NamedTuple):
    """This is one term with some of its points, by the names of its variables."""

    term: Searchable
    places: Array
    points: dict[str, Array]


@np.errstate(all="ignore")
def far_origin(cost: Cost, values: Array, free: Array, weak: float = WEAK) -> FarOrigin | None:
    """Return the variable that, measured from the middle of its data, gives the same curves with sound parameters.

    Parameters count as entangled in the directions whose relative singular value is below ``weak``.
    """
    for term, places in cost.having(HasSets):
        return far_origin(*term.first_set(values[places], free[places]), weak)
    parts = [_Part(term, places, _points_of(term)) for term, places in cost.searchable if _has_a_scale(term)]
    variables = dict.fromkeys(name for part in parts for name in part.points)
    # Numerical derivatives drown in the huge terms that cancel, but those of a linear model are the same at 0.
    trials = [values] if cost.likelihood.compiled else [values, np.where(free, 0, values)]
    for variable, at in itertools.product(variables, trials):
        x = np.concatenate([part.points[variable] for part in parts if variable in part.points])
        middle = (x.max() + x.min()) / 2
        half_width = np.ptp(x) / 2
        if not abs(middle) > _FAR * half_width > 0:
            continue
        entangled = _entangled(parts, at, free, variable, middle, half_width, weak)
        if entangled.any():
            rounded = round(float(middle), -int(np.floor(np.log10(half_width))))
            return FarOrigin(variable, rounded, tuple(itertools.compress(cost.names, entangled)))
    return None


def _has_a_scale(term: Searchable) -> bool:
    """Return whether the model's own values are what is fitted. Normalising takes away a parameter in any origin."""
    prediction = term.prediction
    return prediction.kind == "curve" or (prediction.kind == "density" and prediction.extended)


def _points_of(term: Searchable) -> dict[str, Array]:
    """Return some points of a curve, or points across the data of a density."""
    prediction = term.prediction
    if prediction.kind == "curve":
        columns = np.broadcast_arrays(*term.x)
        points = [strided(np.ravel(column), _POINTS) for column in columns]
    else:
        rng = np.random.default_rng(0)
        points = [rng.uniform(np.min(typical), np.max(typical), _POINTS) for typical in prediction.anchors]
    return dict(zip(term.model.variables, points, strict=False))


def _entangled(
    parts: Sequence[_Part], values: Array, free: Array, variable: str, middle: float, half_width: float, weak: float
) -> Array:
    """Return which parameters the origin of this variable entangles: none, unless moving it would part them."""
    none = np.zeros(len(values), dtype=bool)
    actual = _slopes(parts, values, variable, 0.0)
    usable = free & actual.any(axis=0)
    if usable.sum() < 2 or len(actual) < usable.sum():
        return none
    _, sizes, directions = np.linalg.svd(actual[:, usable], full_matrices=False)
    entangled = none.copy()
    entangled[usable] = (directions[sizes < weak] ** 2).sum(axis=0) > _INVOLVED
    if not entangled.any():
        return none
    centred = _slopes(parts, values, variable, middle)
    beside = _slopes(parts, values, variable, middle - half_width)
    # A constant term may have too small a share to show among the entangled ones, and still be one too many.
    judged = entangled | (usable & (abs(centred - actual).max(axis=0) < _SAME_CURVES))
    least = [np.linalg.svd(slopes[:, judged], compute_uv=False)[-1] for slopes in (centred, beside)]
    if least[0] < _GAIN * sizes[-1] or min(least) < _RESOLVED:
        return none
    # With another origin, a*abs(x) or a polynomial that lacks a power is another model.
    mixed = centred[:, free] @ np.linalg.lstsq(centred[:, free], beside[:, entangled], rcond=None)[0]
    return entangled if abs(mixed - beside[:, entangled]).max() < _SAME_CURVES else none


def _slopes(parts: Sequence[_Part], values: Array, variable: str, origin: float) -> Array:
    """Return the derivatives by each parameter as unit columns, or 0 where none exist, with this origin."""
    blocks = []
    for term, places, points in parts:
        columns = {f"x{k}": x - origin if name == variable else x for k, (name, x) in enumerate(points.items())}
        curve = replace(term.prediction, kind="curve", model=replace(term.model, grid=None))
        own = curve.with_gradient(curve.graph(), values[places], columns)[1:]
        block = np.zeros((own.shape[1], len(values)))
        block[:, places] = own.T
        blocks.append(block)
    slopes = np.vstack(blocks)
    units = slopes / np.hypot.reduce(slopes, axis=0)
    return np.where(np.isfinite(units).all(axis=0), units, 0)
