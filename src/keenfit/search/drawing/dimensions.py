"""Starts from dimensional analysis need no reading of the model's arithmetic, and so serve a complex fraction too."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.random import Generator

from keenfit.costs.search_data import Searchable, SearchData
from keenfit.engine.ir.graph import Array, Node, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.engine.targets import twin
from keenfit.models.model import variable

_STEP = 1e-5  # in the logarithm of a number, for the model's slopes
_EXACT = 1e-6
_DIGITS = 4  # of a power
_PLAIN = (0.3, 1.1)  # the range of a number without a dimension, such as an exponent or a fraction
_PLAIN_DRAWS = 8  # the dimension of a constant phase element depends on its exponent, so several are tried
_OFTEN = 0.4  # the chance that a length is a place, where the model does not tell
_DECADES = 30.0  # the ratio of its ends, from which x is a scale and not a place
_FAR_FROM_ZERO = 10.0  # spans of the data
# A width lies between these shares of the span.
_NARROWEST = 0.003
_WIDEST = 0.5
_LONGER_FOR_A_RATE = 100.0  # times

Numbers = tuple[tuple[str, float], ...]  # those that are written in a model, by their names in its graph


class Dimensions(NamedTuple):
    """These have an entry for each parameter, in a row for each set of ``plain`` values that they were found at."""

    plain: Array
    of_y: Array  # the power
    of_x: Array
    chance_of_a_place: Array


@cached(MODELS)
def _dimensions_of(root: Node, variables: int, numbers: Numbers) -> Dimensions | None:
    """Return the dimensions of a model's parameters, or None if they cannot make up for other units of x and y."""
    if any(node.op in (Op.SHAPE, Op.DENSITY, Op.OPAQUE) for node in walk([root])):
        return None
    plain = np.random.default_rng(0).uniform(*_PLAIN, (_PLAIN_DRAWS, root.varies.bit_length()))
    # A number such as 2 has no dimension, and is left as it is. Only if that fails may the numbers have some.
    for dimensioned in ((), tuple(name for name, _ in numbers)):
        found = [_powers_at(root, variables, dict(numbers), dimensioned, theta) for theta in plain]
        known = [powers for powers in found if powers is not None]
        if len(known) == len(found):
            return Dimensions(plain, *np.stack(known, axis=1))
    return None


@np.errstate(all="ignore")
def _powers_at(
    root: Node, variables: int, numbers: dict[str, float], dimensioned: tuple[str, ...], theta: Array
) -> Array | None:
    """Return three rows: the powers of y and of x in each parameter, and the chance that it is a place.

    They are those changes of the parameters, and of the ``dimensioned`` numbers, that undo a change of the unit of y,
    of the unit of x, and of the origin of x.
    """
    size = len(theta)
    # The dimensioned numbers get plain values too, so that no term is lost in the rounding of another.
    point = np.append(theta, np.linspace(*_PLAIN, len(dimensioned)))
    x = np.geomspace(0.1, 2, 4 * len(point)).repeat(2)
    factors = np.exp(_STEP * np.vstack([np.eye(len(point) + 1), -np.eye(len(point) + 1)]))
    moved = (point * factors[:, :-1]).T[..., None]
    known: dict[Node, Array] = dict.fromkeys(
        map(variable, range(1, variables)), np.arange(len(x)) % 2.0
    )  # real or imaginary
    known[variable(0)] = factors[:, -1:] * x
    inputs = numbers | dict(zip(dimensioned, moved[size:], strict=True))
    [values] = twin.evaluate([root], moved[:size], inputs, known=known)
    up, down = np.split(np.broadcast_to(values, (len(factors), len(x))), 2)
    slopes = (up - down) / (2 * _STEP)
    level = (up[0] + down[0]) / 2
    if not (np.isfinite(slopes).all() and level.any()):
        return None
    wanted = np.stack([level, -slopes[-1], -slopes[-1] / x], axis=1)
    powers = np.linalg.lstsq(slopes[:-1].T, wanted, rcond=_EXACT)[0]
    undoes_y, undoes_x, undoes_origin = abs(slopes[:-1].T @ powers - wanted).max(axis=0) < _EXACT * abs(wanted).max()
    if not (undoes_y and undoes_x):
        return None
    of_y, of_x, shifts = powers[:size].T
    chances = shifts * theta if undoes_origin else _OFTEN * (of_x.round(_DIGITS) == 1)
    return np.array([of_y, of_x, chances]).round(_DIGITS)


def dimensions_of(view: Searchable) -> Dimensions | None:
    """Return the dimensions of a term's parameters, or None unless it is a curve of one variable that has them."""
    prediction = view.prediction
    scalars = prediction.scalars
    is_a_plain_curve = prediction.kind == "curve" and len(view.axes) <= 1 + view.model.is_complex
    if not (is_a_plain_curve and all(isinstance(number, float) for number in scalars.values())):
        return None
    return _dimensions_of(view.model.root, len(view.axes), tuple(scalars.items()))


def draw_by_dimensions(dimensions: Dimensions, data: SearchData, y: Array, count: int, rng: Generator) -> Array:
    """Return so many starts, made of the sizes of ``y`` and x at some point and of shares of x's span.

    All parameters but places are positive.
    """
    plain, of_y, of_x, chance_of_a_place = np.take(dimensions, np.arange(count) % _PLAIN_DRAWS, axis=1)
    x = next(iter(data.columns.values()))
    lowest = float(x.min())
    highest = float(x.max())
    is_a_scale = 0 < _DECADES * lowest < highest
    for_points, for_widths, for_places, for_numbers = rng.random((4, *plain.shape))
    # A place is drawn where the data stands out.
    chances = np.cumsum(data.heights**2 if data.heights.any() and not is_a_scale else np.ones(len(x)))
    at = chances[:-1].searchsorted(for_points * chances[-1])
    narrowest = min(max(_NARROWEST, 1 / len(x)), _WIDEST)  # the data cannot show a width below its own spacing
    widths = (highest - lowest or abs(highest) or 1.0) * narrowest * (_WIDEST / narrowest) ** for_widths
    widths[of_x < 0] *= _LONGER_FOR_A_RATE
    lengths = x[at] if is_a_scale else np.where(for_places < chance_of_a_place, x[at], widths)
    if lowest > _FAR_FROM_ZERO * (highest - lowest):  # a plain number may then be a quality factor
        plain = np.where(for_numbers < 0.5, x[at] / widths, plain)
    values = np.where((of_y != 0) | (of_x != 0), y[at] ** of_y * lengths**of_x, plain)
    return np.where(np.isfinite(values), values, 1.0)
