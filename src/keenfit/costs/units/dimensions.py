"""Parts of a sum whose data is in different units. Parameters are plain numbers in the units of their part's data."""

from __future__ import annotations

import math
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from keenfit.containers.units import are_the_same
from keenfit.costs.least_squares.gaussian import GaussianTerm
from keenfit.costs.least_squares.term import SquaresTerm
from keenfit.costs.modelled import ModelTerm
from keenfit.costs.term import Term
from keenfit.costs.units.angles import TRIGONOMETRIC, linear_terms, radians_in
from keenfit.data.arrays import Column
from keenfit.engine.ir.graph import Array, Node, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.targets import twin
from keenfit.errors import InputError, listed
from keenfit.models.model import variable
from keenfit.models.shape import is_convolution, shape_of

_ALIKE = ("add", "sub", "neg", "abs", "hypot", "fmod", "lt", "le", "eq", "arctan2", "voigt_profile")
_PURE = ("lt", "le", "eq", "arctan2")


def refuse_mixed_units(parts: Sequence[Term]) -> None:
    """A shared parameter must have one unit. One that the differing units do not touch may be shared."""
    modelled = [(k, part) for k, part in enumerate(parts) if isinstance(part, ModelTerm)]
    owners: dict[str, int] = {}
    with_units = {k: part for k, part in modelled if any(column.unit is not None for column in _columns(part))}
    for k, part in with_units.items():
        for owner in dict.fromkeys(owners.setdefault(name, k) for name in part.model.names):
            if owner != k:
                _compare(
                    owner, with_units[owner], k, part, [name for name in part.model.names if owners.get(name) == owner]
                )


def _columns(part: ModelTerm) -> list[Column]:
    return [*part.axes, *([part.measured] if isinstance(part, SquaresTerm) else [])]


def _compare(first_number: int, first: ModelTerm, number: int, part: ModelTerm, shared: list[str]) -> None:
    theirs, changes, differing = _columns(first), [], []
    for k, column in enumerate(_columns(part)):
        # Its counterpart is the column in the same role, or else any that measures the same kind of thing.
        same_role = theirs[-1:] if k == len(part.axes) else theirs[k : k + 1]
        pairs = ((other, _log_ratio(column.unit, other.unit)) for other in (*same_role, *theirs))
        other, change = next(((other, ratio) for other, ratio in pairs if ratio is not None), (column, 0.0))
        changes.append(change)
        if change:
            differing.append(
                f"{other.name} is in {_name(other.unit)} in part {first_number}, but {column.name} is in"
                f" {_name(column.unit)} in part {number}"
            )
    if differing and (touched := [name for name in _rescaled(part, changes) if name in shared]):
        raise InputError(
            f"{'; '.join(differing)}. They share {listed(touched)}, which can have one unit only. Convert the data of"
            " one part to the units of the other."
        )


def _name(unit: Any) -> str:
    if isinstance(unit, str):
        return unit
    return f"{unit.units:D}" if hasattr(unit, "magnitude") else str(unit.unit)


def _log_ratio(unit: Any, other: Any) -> float | None:
    """None if one cannot be converted to the other. Another origin, as of °C and K, counts as some other scale."""
    if unit is None or other is None:
        return None
    if isinstance(unit, str) or isinstance(other, str):  # two names that differ may stand for any two scales
        return 0.0 if are_the_same(unit, other) else 1.0
    try:
        if pint := [type(one) for one in (unit, other) if hasattr(one, "magnitude")]:  # it reads astropy's names too
            zero, one = (pint[0](value, _name(unit)).to(_name(other)).magnitude for value in (0.0, 1.0))
        else:
            zero, one = unit.unit.to(other.unit, [0.0, 1.0], _temperatures())
    except (TypeError, ValueError, AttributeError):
        return None
    return 1.0 if zero else round(math.log(one), 12)


def _temperatures() -> Any:
    return sys.modules["astropy.units"].temperature()  # it is loaded, since the data has one of its units


def _rescaled(part: ModelTerm, changes: Sequence[float]) -> list[str]:
    """The parameters that are not known to stay as they are when the columns' logarithms change by so much.

    Each node's own change is linear in those of the parameters. Terms of a sum must change alike, and the argument of
    a function not at all. A number is a pure one where it multiplies, and has any unit where it is added.
    """
    model, count = part.model, len(part.model.names)
    basis, equations = np.eye(count + 1), [np.zeros(count + 1)]
    none, scales = np.zeros(count + 1), {variable(k): changes[k] * basis[-1] for k in range(len(part.axes))}

    angles = {variable(k) for k, axis in enumerate(part.axes) if radians_in(axis.unit)}

    def alike(nodes: Sequence[Node]) -> Array:
        known = [scales[node] for node in nodes if node in scales] or [none]
        equations.extend(scale - known[0] for scale in known[1:])
        return np.asarray(known[0])

    for node in walk([model.root], skip=dict(scales)):
        args = [scales.get(arg, none) for arg in node.args]
        if node.op is Op.PARAMETER:
            scales[node] = basis[node.payload]
        elif node.op is Op.OPAQUE:
            return list(part.model.names)
        elif not any(arg in scales for arg in node.args):
            continue
        elif node.op in _ALIKE:
            scale = alike(node.args)
            scales[node] = none if node.op in _PURE else -scale if node.op is Op.VOIGT_PROFILE else scale
        elif node.op is Op.WHERE:
            scales[node] = alike(node.args[1:])
        elif node.op in ("mul", "div"):
            scales[node] = args[0] + (args[1] if node.op is Op.MUL else -args[1])
        elif (power := _power(node, scales, model.constants)) is not None:
            scales[node] = power * args[0]
        elif node.op is Op.SHAPE:
            roles = list(zip(shape_of(node).roles, node.args[1:], strict=True))
            scales[node] = -alike(
                [node.args[0], *(arg for role, arg in roles if role.kind not in ("number", "frequency", "rate"))]
            )
            equations += [
                scales.get(arg, none) - scales[node] for role, arg in roles if role.kind in ("frequency", "rate")
            ]
            equations += [scales.get(arg, none) for role, arg in roles if role.kind == "number"]
        elif node.op is Op.DENSITY:
            scales[node] = -args[2] if is_convolution(node) else -sum(changes[: len(part.axes)]) * basis[-1]
        elif node.op in TRIGONOMETRIC and not angles.isdisjoint(
            r for _, r in linear_terms(node.args[0], model.constants)
        ):
            scales[node] = none  # each part has converted its angle
        else:
            equations += args
            scales[node] = none
    if isinstance(part, SquaresTerm):
        equations.append(scales.get(model.root, none) - changes[-1] * basis[-1])
        if isinstance(part, GaussianTerm) and part.errors_of.scatter:
            equations.append(basis[part.model.names.index(part.errors_of.scatter)] - changes[-1] * basis[-1])
    elif part.prediction.extended:
        per_unit = sum(changes[k] for k in part.prediction.lowering.fitted) * (part.prediction.kind == "density")
        equations.append(scales.get(model.root, none) + per_unit * basis[-1])
    matrix, right = np.array(equations)[:, :-1], -np.array(equations)[:, -1]
    solution = np.linalg.lstsq(matrix, right)[0]
    if not np.allclose(matrix @ solution, right, 0, 1e-9):
        return list(part.model.names)
    return [name for name, change in zip(part.model.names, solution, strict=True) if abs(change) > 1e-9]


def _power(node: Node, scales: dict[Node, Array], constants: Any) -> float | None:
    if node.op is Op.POWER and node.args[1] not in scales:
        return float(twin.evaluate(node.args[1:], (), constants)[0])
    return {"recip": -1.0, "square": 2.0, "sqrt": 0.5, "cbrt": 1 / 3}.get(node.op)
