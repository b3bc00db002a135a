"""A model on its range as a JSON record: a formula, and the state of its numerical integrals."""

from __future__ import annotations

import contextlib
import importlib
import re
from dataclasses import replace
from typing import Any

import numpy as np

from keenfit.engine.ir.graph import Array, Node, const, parameter, scalar, substitute, symbol, walk
from keenfit.engine.ir.operation import Op
from keenfit.errors import InputError
from keenfit.files.saved.strict_json import each, pair, real, reals, typed
from keenfit.inference.estimate import Curve
from keenfit.models.formula import Parser
from keenfit.models.model import Model, variable
from keenfit.models.normalisation.quadrature import Panels
from keenfit.models.normalisation.refinement import refine_convolutions
from keenfit.models.prediction import Prediction

_MOST_BIN_PANELS = 1 << 14
# Names with plain powers. Pint would work out any arithmetic in a unit, however long that takes.
_UNIT = re.compile(r"(1|[^\W\d]\w*( \*\* -?\d{1,2}(\.\d+)?)?)( [*/] [^\W\d]\w*( \*\* -?\d{1,2}(\.\d+)?)?)*")


def curve_record(curve: Curve) -> dict[str, Any] | None:
    """None for a function that was not traced, which only its own code can evaluate; and for a density that needs its
    simulated events."""
    prediction, model = curve.prediction, curve.prediction.model
    if model.functions or prediction.simulation is not None:
        return None
    # The user's names need not be valid in a formula, so it has p0, p1, ... and x0, x1, ... in their place.
    numbered = replace(model, names=_numbered("p", len(model.names)), variables=_numbered("x", len(model.variables)))
    return {
        "text": model.text,
        "formula": numbered.written(),
        "parameters": curve.places,
        "variables": model.variables,
        "units": [_unit_record(unit) for unit in curve.units],
        "constants": list(model.constants.values()),
        "kind": prediction.kind,
        "extended": prediction.extended,
        "ranges": prediction.intervals,
        "anchors": prediction.anchors,
        "panels": {str(k): [panels.lows, panels.highs] for k, panels in prediction.panels.items()},
        "bin_panels": prediction.bin_panels,
    }


def curve_from(record: Any, names: tuple[str, ...], values: Array) -> Curve:
    """Raises ValueError or KeyError if the record is damaged."""
    places, variables = each(typed(record, dict)["parameters"], int), each(record["variables"], str)
    if not variables or not all(0 <= place < len(names) for place in places):
        raise ValueError("a model has no variable, or a parameter that the result lacks")
    constants = {f"constant{k}": real(value) for k, value in enumerate(typed(record["constants"], list))}
    root = _graph(typed(record["formula"], str), len(places), len(variables), constants)
    model = Model(root, tuple(names[k] for k in places), variables, constants, (), typed(record["text"], str))
    ranges = tuple(tuple(map(pair, one)) for one in each(record["ranges"], list))
    anchors = tuple(map(reals, typed(record["anchors"], list)))
    units = tuple(map(_unit_from, typed(record["units"], list)))
    if len(ranges) != len(variables) or {len(anchors), len(units)} - {0, len(variables)}:
        raise ValueError("a model's ranges, anchors or units do not match its variables")
    kind, bin_panels = record["kind"], typed(record["bin_panels"], int)
    if kind not in ("curve", "density", "cdf") or not 0 < bin_panels <= _MOST_BIN_PANELS:
        raise ValueError("a model's kind or bin_panels is impossible")
    panels = {int(k): _panels(ends) for k, ends in typed(record["panels"], dict).items()}
    prediction = Prediction(model, kind, ranges, typed(record["extended"], bool), anchors, panels, bin_panels)
    if not set(panels) >= frozenset().union(*prediction.integrands.values()):
        prediction = prediction.with_panels()  # it was saved by a version that had a closed form here
    prediction = refine_convolutions(prediction, values[list(places)])  # their rule follows from the values
    return Curve(prediction, np.array(places, dtype=np.int64), units)


def _numbered(letter: str, count: int) -> tuple[str, ...]:
    return tuple(f"{letter}{k}" for k in range(count))


def _graph(formula: str, parameters: int, variables: int, constants: dict[str, float]) -> Node:
    """The formula may be followed by definitions of its parts: ``part + 1; part = x0*p0``."""
    body, *definitions = formula.split(";")
    defined: dict[str, Node] = {}
    for definition in definitions:
        name, _, text = definition.partition("=")
        defined[name.strip()] = Parser(text, defined).whole()
    root = Parser(body, defined).whole()
    leaves = {symbol(name): parameter(k) for k, name in enumerate(_numbered("p", parameters))}
    leaves |= {symbol(name): variable(k) for k, name in enumerate(_numbered("x", variables))}
    if unknown := [node.payload for node in walk([root]) if node.op is Op.SYMBOL and node not in leaves]:
        raise InputError(f"a model uses {unknown[0]!r}, which is neither a parameter nor a variable")
    # Constants are inputs again, as they were in the fit, so that nothing is folded and rounded differently.
    return substitute(root, leaves | {const(value): scalar(name) for name, value in constants.items()})


def _panels(ends: Any) -> Panels:
    lows, highs = each(ends, list)
    if not lows:
        raise ValueError("a model has an integral with no panels")
    return Panels(reals(lows), reals(highs, len(lows)))


def _unit_record(unit: Any) -> list[str] | None:
    if unit is None:
        return None
    return ["pint", f"{unit.units:D}"] if hasattr(unit, "magnitude") else ["astropy", str(unit.unit)]


def _unit_from(record: Any) -> Any:
    """None if the unit cannot be rebuilt here. ``predict`` then refuses quantities, and still takes plain numbers."""
    if record is None:
        return None
    library, text = each(record, str)
    if len(text) < 200:
        with contextlib.suppress(ImportError, ValueError, AttributeError, TypeError):
            if library == "astropy":
                return 1.0 * importlib.import_module("astropy.units").Unit(text)
            if library == "pint" and _UNIT.fullmatch(text):
                return importlib.import_module("pint").Quantity(1.0, text)
    return None
