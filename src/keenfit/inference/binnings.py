"""This module measures what binning does to each parameter, against the unbinned fit."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.inference.estimate import Summary

NOT_VALID = "not valid"
_CODES_THAT_EXPLAIN_A_SHIFT = ("coarse-bins", "at-limit", "poor-fit")


class InEachBinning(NamedTuple):
    """This is one parameter in each fit. ``shifts`` and ``ratios`` are in errors of the first, unbinned, one."""

    name: str
    labels: list[str]
    values: Array
    errors: Array
    shifts: Array
    ratios: Array
    notes: list[str]


def compare_to_unbinned(summaries: Mapping[str, Summary]) -> list[InEachBinning]:
    """Return each free parameter across these fits, of which the first is the unbinned one."""
    unbinned = next(iter(summaries.values()))
    compared = []
    for place, name in enumerate(unbinned.estimate.names):
        if unbinned.states.get(name) == "fixed":
            continue
        values = np.array([summary.estimate.values[place] for summary in summaries.values()])
        errors = np.array([summary.estimate.errors[place] for summary in summaries.values()])
        with np.errstate(all="ignore"):
            shifts = (values - values[0]) / errors[0]
            ratios = errors / errors[0]
        notes = [_note(summary, name) for summary in summaries.values()]
        compared.append(InEachBinning(name, list(summaries), values, errors, shifts, ratios, notes))
    return compared


def _note(summary: Summary, name: str) -> str:
    """Return what a fit's findings say of one parameter, in a word or two."""
    if not summary.valid:
        return NOT_VALID
    codes = [finding.code for finding in summary.findings if name in finding.parameters]
    return ", ".join(code for code in codes if code in _CODES_THAT_EXPLAIN_A_SHIFT)
