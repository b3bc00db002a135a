"""These records say what a saved result holds, and the type of each entry."""

from __future__ import annotations

from typing import Annotated, Literal

import numpy as np
from msgspec import Meta, Struct

from keenfit.engine.ir.graph import Array

Real = float | Literal["inf", "-inf", "nan"]
Pair = tuple[Real, Real]
Matrix = list[list[Real]]
Place = Annotated[int, Meta(ge=0)]


class SavedFinding(Struct):
    """A `Finding` as it is saved."""

    code: str
    message: str
    parameters: tuple[str, ...]
    points: tuple[int, ...]
    part: int | None


class SavedModel(Struct):
    """A model on its range, as it is saved.

    The user's names need not be valid in a formula, so `formula` has p0, p1, ... and x0, x1, ... in their place.
    """

    text: str
    formula: str
    parameters: list[Place]
    variables: Annotated[tuple[str, ...], Meta(min_length=1)]
    units: list[tuple[str, str] | None]
    constants: list[Real]
    kind: Literal["curve", "density", "cdf"]
    extended: bool
    ranges: list[list[Pair]]
    anchors: Matrix
    panels: dict[str, tuple[Annotated[list[Real], Meta(min_length=1)], list[Real]]]
    bin_panels: Annotated[int, Meta(gt=0, le=1 << 14)]
    y_unit: tuple[str, str] | None = None


class SavedResult(Struct):
    """A result as it is saved. Entries with defaults may be absent, and the last four are those of a global fit."""

    version: Annotated[int, Meta(ge=1)]
    title: str
    data: str
    valid: bool
    names: tuple[str, ...]
    values: list[Real]
    covariance_root: Matrix
    unknown_errors: list[Real]
    states: dict[str, str]
    fractions: dict[str, Pair]
    intervals: dict[str, Pair]
    intervals_shown: list[str]
    statistic: str
    fmin: Real
    chi2: Real | None
    ndof: Annotated[int, Meta(ge=-(10**18), le=10**18)] | None
    pvalue: Real | None
    findings: list[SavedFinding]
    models: list[SavedModel | None]
    pulls: list[Real] | None
    pulls_left_out: bool
    priors: dict[str, tuple[Real, Annotated[float, Meta(gt=0)]]] = {}
    pieces: dict[str, list[Pair]] = {}  # of the intervals that have several
    part_names: list[str] | None = None
    own_roots: Matrix | None = None
    blocks: list[int] | None = None
    ties: Matrix | None = None
    models_repeated: Annotated[int, Meta(gt=0)] | None = None


def reals(values: list[Real] | Matrix, length: int | None = None) -> Array:
    """Return saved numbers as an array. Raise ValueError if there are not `length` of them."""
    if length is not None and len(values) != length:
        raise ValueError(f"a list has {len(values)} entries in place of {length}")
    return np.array(values, dtype=np.float64)


def pair(ends: Pair) -> tuple[float, float]:
    low, high = ends
    return float(low), float(high)
