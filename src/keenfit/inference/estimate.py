"""The numbers of a result, which need no data: what is saved, printed and propagated."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import FrozenDict
from keenfit.errors import Finding, suggest
from keenfit.models.prediction import Prediction
from keenfit.objective.estimate import Estimate, UnknownName


class ByName(FrozenDict[str, Any]):
    """A dictionary that cannot be changed, and that suggests what a wrong key may have meant."""

    def __missing__(self, name: str) -> Any:
        raise UnknownName(f"There is no {name!r} here. {suggest(name, self)}")


class Curve(NamedTuple):
    """One part's model, with the places of its parameters, and 1 of each variable's unit if the data had units."""

    prediction: Prediction
    places: Array
    units: tuple[Any, ...] = ()


class Quality(NamedTuple):
    chi2: float | None = None
    ndof: int | None = None
    pvalue: float | None = None


@dataclass(frozen=True)
class Summary:
    """All that is shown of a result.

    ``title`` has a line for each part of the fit, and ``data`` names its columns. ``statistic`` is what ``fmin`` is
    called. ``states`` marks the parameters that are "fixed", "at limit" or "undetermined"; ``intervals`` holds the
    one-sigma profile intervals, if they were asked for.
    """

    title: str
    data: str
    estimate: Estimate
    valid: bool
    fmin: float
    statistic: str
    quality: Quality
    findings: tuple[Finding, ...]
    states: Mapping[str, str]
    fractions: Mapping[str, tuple[float, float]]
    intervals: Mapping[str, tuple[float, float]] = field(default_factory=dict)
