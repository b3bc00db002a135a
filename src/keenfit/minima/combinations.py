"""This module reads limits on linear combinations of parameters, such as ``limits={"a - b": (0, None)}``."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array, parameter, substitute, symbol, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import is_affine
from keenfit.engine.targets import twin
from keenfit.errors import InputError, suggest
from keenfit.models.formula import parse
from keenfit.solve.space import LinearLimits


class Combination(NamedTuple):
    """The quantity ``text`` is ``weights @ values + offset``, and must lie from ``low`` to ``high``."""

    text: str
    weights: Array
    offset: float
    low: float
    high: float
    is_inferred: bool = False

    def check(self, given: Array) -> None:
        """Refuse the user's values if they are all known and lie beyond the limits."""
        involved = self.weights != 0
        value = float(self.weights[involved] @ given[involved]) + self.offset
        rounding = np.finfo(float).eps * float(abs(self.weights[involved]) @ abs(given[involved]))
        if value < self.low - rounding or value > self.high + rounding:
            raise InputError(
                f"The starts and fixed values make {self.text} = {value:g}, which is outside its limits ({self.low:g},"
                f" {self.high:g}). Change one of them."
            )


def combination_of(text: str, ends: tuple[float, float], names: tuple[str, ...]) -> Combination:
    """Return the limits on this formula of the parameters, which must be linear in them."""
    try:
        root, used = parse(text)
    except InputError as error:
        raise InputError(
            f"limits names {text!r}, which is neither a parameter nor a formula of them. {error}"
        ) from None
    for name in used:
        if name not in names:
            raise InputError(f"limits names {text!r}, in which {name!r} is not a parameter. {suggest(name, names)}")
    root = substitute(root, {symbol(name): parameter(k) for k, name in enumerate(used)})
    has_shapes = any(node.op in (Op.SHAPE, Op.DENSITY) for node in walk([root]))
    if has_shapes or not is_affine(root, (1 << len(used)) - 1):
        raise InputError(
            f"limits names {text!r}, which is not linear in the parameters. Limit a sum of multiples of them, such as"
            " 'a - 2*b'; or write the model with this quantity as a parameter."
        )
    offset, *at_units = (twin.evaluate([root], point)[0].item() for point in np.eye(len(used) + 1)[:, 1:])
    weights = np.zeros(len(names))
    weights[[names.index(name) for name in used]] = np.array(at_units) - offset
    if not (weights.any() and np.isfinite(weights).all()):
        raise InputError(f"limits names {text!r}, which depends on no parameter, or has no finite value.")
    return Combination(" ".join(text.split()), weights, offset, *ends)


def sums_of_fractions(
    wholes: Mapping[tuple[str, ...], float], names: tuple[str, ...], lifted: Collection[str], stated: list[Combination]
) -> list[Combination]:
    """Return the limit on each sum of a mixture's fractions, unless the user's own limits replace it.

    They do if they name that sum, or have ``lifted`` the natural limits of one of its fractions.
    """
    found = []
    for fractions, whole in wholes.items():
        weights = np.isin(names, fractions).astype(np.float64)
        is_stated = any(np.linalg.matrix_rank([weights, one.weights]) == 1 for one in stated)
        if not is_stated and not any(name in lifted for name in fractions):
            found.append(Combination(" + ".join(fractions), weights, 0.0, -math.inf, whole, is_inferred=True))
    return found


def linear_limits_of(combinations: list[Combination]) -> LinearLimits | None:
    """Return the finite ends of these combinations as the solver takes them, if there are any."""
    weights = []
    least = []
    statements = []
    for one in combinations:
        for sign, end in ((1, one.low), (-1, one.high)):
            if math.isinf(end):
                continue
            weights.append(sign * one.weights)
            least.append(sign * (end - one.offset))
            statements.append(f"{one.text} is on its limit, {end:.6g}.")
            if one.is_inferred:
                statements[-1] += (
                    " That limit was inferred from the model, since the last fraction cannot be negative;"
                    f" limits={{{one.text!r}: (None, None)}} lifts it."
                )
    return LinearLimits(np.array(weights), np.array(least), tuple(statements)) if weights else None
