"""This module is for new readings that share a source of error, such as a blank, with their calibration's data."""

from __future__ import annotations

from collections import defaultdict
from typing import Any

import numpy as np

from keenfit.costs.curves import PlainSquares, plain_squares
from keenfit.costs.term import Term
from keenfit.data.arrays import Column
from keenfit.data.own_errors import sources_of
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.inference.records.record import Part, Record
from keenfit.inference.uncertainty import propagation


def shares_a_source(record: Record, readings: Column) -> bool:
    """Return whether the readings depend on a source of error that the fit's data or constraints depend on."""
    sources = sources_of([readings])
    return bool(sources) and record.has_data and bool(_terms_with(record, sources))


def _terms_with(record: Record, sources: frozenset[Any]) -> list[Term]:
    from keenfit.inference.pooling.record import PooledRecord

    whole = record.layout if isinstance(record, PooledRecord) else record.fit("invert", reads=False, calls=False)
    return [term for term in whole.cost.terms if not sources.isdisjoint(term.sources)]


def errors_of_differences(record: Record, part: Part, readings: Column, x: Array) -> Array:
    """Return the error of each reading minus the curve at its x, in which what they share may cancel."""
    assert readings.uncertainty is not None and readings.uncertainty.shifts is not None
    squares, shifts = _calibration(record, part, readings)
    curve = record.curve(part)
    estimate = record.estimate
    root = estimate.of(curve.places).root
    # How far the curve at each x moves with each point of the data, in units of that point's error and then as it is.
    at_data = root.T @ propagation.slopes(curve, estimate, squares.x)
    at_readings = root.T @ propagation.slopes(curve, estimate, x)
    if squares.whitening is not None:
        whitened = at_readings.T @ at_data @ squares.whitening.T
        responses = whitened @ squares.whitening
    else:
        whitened = at_readings.T @ at_data / squares.errors
        responses = whitened / squares.errors
    from_other_terms = np.maximum(propagation.band(curve, estimate, x) ** 2 - (whitened**2).sum(axis=1), 0)
    moves: dict[Any, Array] = defaultdict(lambda: np.zeros(len(x)))
    for response, own in zip(responses.T, shifts, strict=True):
        for source, shift in own.items():
            moves[source] -= response * shift
    untracked = readings.uncertainty.errors.ravel() ** 2
    for k, own in enumerate(readings.uncertainty.shifts.ravel()):
        for source, shift in own.items():
            moves[source][k] += shift
            untracked[k] = 0
    return np.asarray(np.sqrt(sum(move**2 for move in moves.values()) + untracked + from_other_terms))


def _calibration(record: Record, part: Part, readings: Column) -> tuple[PlainSquares, Array]:
    """Return the points of the curve and their shifts, if its response to them is that of least squares."""
    term = record.chosen_part(part)[0]
    shifts = getattr(term.sources, "shifts_of_y", None)
    is_alone = record.estimate.blocks is None and _terms_with(record, sources_of([readings])) == [term]
    squares = plain_squares(term)
    if is_alone and squares is not None and shifts is not None and shifts.ndim == 1:
        kept = shifts if squares.kept is None else shifts[squares.kept]
        if all(kept):
            return squares, kept
    raise InputError(
        "The uncertainty of y is correlated with those in the fit. invert allows for that only if it is with the y of"
        " this curve, in one plain least-squares fit. Leave what they share, such as a blank, out of both; or give a"
        " plain value and its yerr, which is then taken to be independent."
    )
