"""These records hold the contents of one panel of a fit's plot."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from keenfit.engine.ir.graph import Array
from keenfit.models.normalisation.pieces import Slice
from keenfit.models.normalisation.quadrature import Intervals


class View(NamedTuple):
    """A panel shows this part of the other variables.

    It has ``slices`` of fitted ones, and events to average the ``given`` ones over, which are this ``share`` of
    all.
    """

    slices: Mapping[int, Slice] = {}
    given: Mapping[str, Array] = {}
    share: float = 1.0


WHOLE = View()


class Dots(NamedTuple):
    """These are the points of the data. Their bars have the shape (2, points), and say how far they reach each way."""

    x: Array
    y: Array
    ybars: Array | None = None
    xbars: Array | None = None
    sides: Array | None = None  # ±1 for upper and lower limits


class Line(NamedTuple):
    """This is the model along x, with its standard error and its components by name. NaN leaves a gap."""

    x: Array
    y: Array
    band: Array | None = None
    components: Mapping[str, Array] = {}


@dataclass(frozen=True)
class Panel:
    """A panel has the data and the model along one variable, with the pulls below them."""

    xlabel: str
    ylabel: str
    names: tuple[str, ...]  # the parameters that it depends on
    data: Dots
    model: Line
    pulls: Array
    pull_label: str = "pull"
    data_label: str = "data"
    model_label: str = "fit"
    title: str = ""
    counts: bool = False
    stacked: bool = False
    steps: Line | None = None  # the model's integrals over the bins, where they differ from the curve
    trend: Line | None = None  # it runs through curved pulls
    marks: Mapping[str, Array] = field(default_factory=dict)  # the places in the data that each finding concerns
    gaps: Intervals = ()  # between sidebands
    sections: tuple[tuple[str, float, float], ...] = ()  # named stretches of x, in place of its numbers
    is_category: bool = False  # its x has whole numbers, or a few values, to which the ticks belong
    logy: bool = False  # by default
    to_scale: bool = False  # a unit is as long on both axes
    logx: bool | None = None  # if it has a mind of its own


@dataclass(frozen=True)
class Image:
    """An image has values at points (x, y); or on a grid, if they have the shape (len(y), len(x))."""

    xlabel: str
    ylabel: str
    label: str
    x: Array
    y: Array
    values: Array
    limits: tuple[float, float]
    signed: bool = False
    names: tuple[str, ...] = ()
    title: str = ""
