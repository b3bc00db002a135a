"""A model on its range is saved as a formula, with the state of its numerical integrals."""

from __future__ import annotations

import contextlib
import importlib
import re
from dataclasses import replace
from typing import Any

import numpy as np

from keenfit.containers.quantities import full_name_of_unit, is_pint
from keenfit.engine.ir.graph import Array, Node, const, parameter, scalar, substitute, symbol, walk
from keenfit.engine.ir.operation import Op
from keenfit.errors import InputError
from keenfit.files.saved.schema import SavedModel, pair, reals
from keenfit.inference.estimate import Curve
from keenfit.models.formula import Parser
from keenfit.models.model import Model, variable
from keenfit.models.normalisation.quadrature import Panels
from keenfit.models.normalisation.refinement import refine_convolutions
from keenfit.models.prediction import Prediction

_TOO_LONG_FOR_A_UNIT = 200  # characters
# Names with plain powers. Pint would work out any arithmetic in a unit, however long that takes.
_UNIT = re.compile(r"(1|[^\W\d]\w*( \*\* -?\d{1,2}(\.\d+)?)?)( [*/] [^\W\d]\w*( \*\* -?\d{1,2}(\.\d+)?)?)*")


def curve_record(curve: Curve) -> dict[str, Any] | None:
    """Return the record of a model, or None if only its own code or its simulated events can evaluate it."""
    prediction = curve.prediction
    model = prediction.model
    if model.functions or prediction.simulation is not None:
        return None
    numbered = replace(model, names=_numbered("p", len(model.names)), variables=_numbered("x", len(model.variables)))
    return {
        "text": model.text,
        "formula": numbered.written(),
        "parameters": curve.places,
        "variables": model.variables,
        "units": [_unit_record(unit) for unit in curve.units],
        "y_unit": _unit_record(curve.y_unit),
        "constants": list(model.constants.values()),
        "kind": prediction.kind,
        "extended": prediction.extended,
        "ranges": prediction.intervals,
        "anchors": prediction.anchors,
        "panels": {str(k): [panels.lows, panels.highs] for k, panels in prediction.panels.items()},
        "bin_panels": prediction.bin_panels,
    }


def curve_from(record: SavedModel, names: tuple[str, ...], values: Array) -> Curve:
    """Return a saved model, for a result with these parameters. Raise ValueError if the record is damaged."""
    places = record.parameters
    model = _model_from(record, names)
    ranges = tuple(tuple(map(pair, intervals)) for intervals in record.ranges)
    anchors = tuple(map(reals, record.anchors))
    units = tuple(map(_unit_from, record.units))
    count = len(record.variables)
    if len(ranges) != count or len(anchors) not in (0, count) or len(units) not in (0, count):
        raise ValueError("a model's ranges, anchors or units do not match its variables")
    panels = {int(k): Panels(reals(lows), reals(highs, len(lows))) for k, (lows, highs) in record.panels.items()}
    prediction = Prediction(model, record.kind, ranges, record.extended, anchors, panels, record.bin_panels)
    if not set(panels) >= frozenset().union(*prediction.integrands.values()):
        prediction = prediction.with_panels()  # it was saved by a version that had a closed form here
    prediction = refine_convolutions(prediction, values[places])  # their rule follows from the values
    return Curve(prediction, np.array(places, dtype=np.int64), units, _unit_from(record.y_unit))


def _model_from(record: SavedModel, names: tuple[str, ...]) -> Model:
    if max(record.parameters, default=0) >= len(names):
        raise ValueError("a model has a parameter that the result lacks")
    own_names = tuple(names[place] for place in record.parameters)
    constants = {f"constant{k}": float(value) for k, value in enumerate(record.constants)}
    root = _graph(record.formula, len(own_names), len(record.variables), constants)
    return Model(root, own_names, record.variables, constants, (), record.text)


def _numbered(letter: str, count: int) -> tuple[str, ...]:
    return tuple(f"{letter}{k}" for k in range(count))


def _graph(formula: str, parameters: int, variables: int, constants: dict[str, float]) -> Node:
    """Return the graph of a formula, which may be followed by definitions of its parts: ``part + 1; part = x0*p0``."""
    body, *definitions = formula.split(";")
    defined: dict[str, Node] = {}
    for definition in definitions:
        name, _, text = definition.partition("=")
        defined[name.strip()] = Parser(text, defined).whole()
    root = Parser(body, defined).whole()
    leaves = {symbol(name): parameter(k) for k, name in enumerate(_numbered("p", parameters))}
    leaves |= {symbol(name): variable(k) for k, name in enumerate(_numbered("x", variables))}
    unknown = [node.payload for node in walk([root]) if node.op is Op.SYMBOL and node not in leaves]
    if unknown:
        raise InputError(f"a model uses {unknown[0]!r}, which is neither a parameter nor a variable")
    # Constants are inputs again, as they were in the fit, so that nothing is folded and rounded differently.
    return substitute(root, leaves | {const(value): scalar(name) for name, value in constants.items()})


def _unit_record(unit: Any) -> list[str] | None:
    """Return a unit as the library that it belongs to, and its text."""
    if unit is None:
        return None
    if isinstance(unit, str):
        return ["name", unit]
    return ["pint" if is_pint(unit) else "astropy", full_name_of_unit(unit)]


def _unit_from(record: tuple[str, str] | None) -> Any:
    """Return a saved unit, or None if it cannot be rebuilt here. ``predict`` then takes only plain numbers."""
    if record is None:
        return None
    library, text = record
    if library == "name":
        return text
    if len(text) < _TOO_LONG_FOR_A_UNIT:
        with contextlib.suppress(ImportError, ValueError, AttributeError, TypeError):
            if library == "astropy":
                return 1.0 * importlib.import_module("astropy.units").Unit(text)
            if library == "pint" and _UNIT.fullmatch(text):
                return importlib.import_module("pint").Quantity(1.0, text)
    return None
