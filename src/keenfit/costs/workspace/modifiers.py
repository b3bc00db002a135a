"""This module turns a workspace's samples and their modifiers into the tables and the parameters of one term."""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from keenfit.costs.tables.model import Entries, Spans, Tables
from keenfit.costs.term import Parameters
from keenfit.costs.workspace import schema
from keenfit.costs.workspace.auxiliary import Auxiliary, Measurements
from keenfit.costs.workspace.parameters import KINDS, ParameterSet, Use, parameter_set
from keenfit.costs.workspace.schema import HistoSys, NormSys, StatError
from keenfit.costs.workspace.term import Region, WorkspaceTerm
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, suggest

MOST_PARAMETERS = 5000  # their covariance takes 200 MB
MOST_SLOPES = 50_000_000  # there is one for each bin and parameter, and so many take 400 MB


def term_of(whole: schema.Specification, measurement: str | None) -> WorkspaceTerm:
    """Return the term of a workspace, with the settings of the named measurement or else of the first."""
    chosen = _measurement(whole, measurement)
    regions, counts = _regions(whole)
    settings = _by_name("parameters", chosen.config.parameters, may_repeat=True)
    uses = _uses_by_name(whole.channels)
    spans = _spans_of(regions)
    gathered = _Gathered([0, *itertools.accumulate(spans.lengths.tolist())])
    for name, own in uses.items():
        gathered.add(parameter_set(name, own, settings.get(name)), own)
    _check_names(gathered.names, len(counts))
    nominal = np.array([value for channel in whole.channels for sample in channel.samples for value in sample.data])
    norms = gathered.norms.entries()
    shifts = gathered.shifts.entries()
    shifts.numbers[:] -= nominal[shifts.owners, None]  # a workspace gives the varied contents, and not their changes
    factors = Entries.of(gathered.factors.owners, gathered.factors.parameters)
    return WorkspaceTerm(
        measurement=chosen.name,
        poi=_parameter_of_interest(chosen.config.poi, gathered.names),
        signals=frozenset(use.sample.name for use in uses.get(chosen.config.poi, ())),
        described=gathered.parameters(),
        regions=tuple(regions),
        tables=Tables(len(gathered.names), spans, norms, shifts, factors, blocks=True),
        nominal=nominal,
        counts=np.array(counts),
        auxiliary=Auxiliary(gathered.normal.measurements(), gathered.counted.measurements()),
    )


@dataclass
class _EntryLists:
    """These lists grow into the fields of ``Entries``."""

    owners: list[int] = field(default_factory=list)
    parameters: list[int] = field(default_factory=list)
    downs: list[float] = field(default_factory=list)
    ups: list[float] = field(default_factory=list)

    def add(
        self, owners: Iterable[int], parameters: Iterable[int], downs: Iterable[float] = (), ups: Iterable[float] = ()
    ) -> None:
        self.owners += owners
        self.parameters += parameters
        self.downs += downs
        self.ups += ups

    def entries(self) -> Entries:
        return Entries.of(self.owners, self.parameters, self.downs, self.ups)


@dataclass
class _MeasurementLists:
    """These lists grow into the fields of ``Measurements``."""

    places: list[int] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    widths: list[float] = field(default_factory=list)

    def add(self, places: range, values: list[float], widths: list[float]) -> None:
        self.places += places
        self.values += values
        self.widths += widths

    def measurements(self) -> Measurements:
        return Measurements(np.array(self.places, np.int64), np.array(self.values), np.array(self.widths))


@dataclass
class _Gathered:
    """This class gathers the parameters and their effects, one modifier's name after another."""

    first_cells: list[int]  # of each sample
    names: list[str] = field(default_factory=list)
    starts: list[float] = field(default_factory=list)
    limits: list[tuple[float, float]] = field(default_factory=list)
    fixed: list[bool] = field(default_factory=list)
    normal: _MeasurementLists = field(default_factory=_MeasurementLists)
    counted: _MeasurementLists = field(default_factory=_MeasurementLists)
    norms: _EntryLists = field(default_factory=_EntryLists)
    shifts: _EntryLists = field(default_factory=_EntryLists)
    factors: _EntryLists = field(default_factory=_EntryLists)

    def add(self, parameters: ParameterSet, uses: Sequence[Use]) -> None:
        """Add a set of parameters, and the modifiers that use it."""
        places = range(len(self.names), len(self.names) + len(parameters.inits))
        if places.stop > MOST_PARAMETERS:
            raise InputError(f"The workspace has more than {MOST_PARAMETERS:,} parameters, which is the most.")
        self.names += parameters.names
        self.starts += parameters.inits
        self.limits += parameters.bounds
        self.fixed += parameters.fixed
        if parameters.auxdata and parameters.sigmas:
            self.normal.add(places, parameters.auxdata, parameters.sigmas)
        if parameters.auxdata and parameters.factors:
            self.counted.add(places, parameters.auxdata, parameters.factors)
        for use in uses:
            self._add_effects(use, places.start + parameters.offsets.get(use.channel.name, 0))

    def _add_effects(self, use: Use, place: int) -> None:
        """Add what a modifier does, whose first or only parameter has this place. Many in real files do nothing."""
        kind = type(use.modifier)
        data = use.modifier.data
        if kind is NormSys:
            if data.lo != 1 or data.hi != 1:
                self.norms.add([use.number], [place], [data.lo], [data.hi])
            return
        bins = len(use.sample.data)
        cells = range(self.first_cells[use.number], self.first_cells[use.number + 1])
        if kind is HistoSys:
            if not len(data.lo_data) == len(data.hi_data) == bins:
                raise use.refusal(f"has {len(data.lo_data)} and {len(data.hi_data)} bins, but the sample has {bins}")
            if not data.lo_data == data.hi_data == use.sample.data:
                self.shifts.add(cells, [place] * bins, data.lo_data, data.hi_data)
        elif KINDS[kind].is_by_bin:
            self.factors.add(cells, range(place, place + bins))
        else:
            self.factors.add(cells, [place] * bins)

    def parameters(self) -> Parameters:
        """Return the description of all the parameters. One whose limits coincide is fixed."""
        rows = zip(self.names, self.starts, self.limits, self.fixed, strict=True)
        interpolated = {*self.norms.parameters, *self.shifts.parameters}
        return Parameters(
            tuple(self.names),
            limits=dict(zip(self.names, self.limits, strict=True)),
            hints=dict(zip(self.names, self.starts, strict=True)),
            fixed={name: start for name, start, (low, high), is_fixed in rows if is_fixed or low == high},
            morphs=frozenset(self.names[k] for k in interpolated),
        )


def _measurement(whole: schema.Specification, name: str | None) -> schema.Measurement:
    """Return the first measurement with this name, or the first of all."""
    if name is None:
        return whole.measurements[0]
    by_name = {one.name: one for one in reversed(whole.measurements)}
    if name not in by_name:
        raise InputError(f"The workspace has no measurement {name!r}. {suggest(name, by_name)}")
    return by_name[name]


def _by_name(what: str, items: Iterable[Any], *, may_repeat: bool = False) -> dict[str, Any]:
    """Return the items by their names, which must differ, unless an item ``may_repeat`` an equal one."""
    found: dict[str, Any] = {}
    for item in items:
        first = found.setdefault(item.name, item)
        if first is not item and not (may_repeat and first == item):
            raise InputError(f"Two {what} are named {item.name!r}.")
    return found


def _regions(whole: schema.Specification) -> tuple[list[Region], list[float]]:
    """Return a region for each channel, and the observed counts of all their bins."""
    observations = _by_name("observations", whole.observations, may_repeat=True)
    regions = []
    counts: list[float] = []
    for name, channel in _by_name("channels", whole.channels).items():
        if name not in observations:
            raise InputError(f"The channel {name!r} has no observation. {suggest(name, observations)}")
        seen = observations[name].data
        for sample in channel.samples:
            if len(sample.data) != len(seen):
                raise InputError(
                    f"The sample {sample.name!r} in {name!r} has {len(sample.data)} bins, but the observation has"
                    f" {len(seen)}."
                )
        samples = _by_name(f"samples in {name!r}", channel.samples)
        regions.append(Region(name, first=len(counts), bins=len(seen), samples=tuple(samples)))
        counts += seen
    return regions, counts


def _spans_of(regions: Sequence[Region]) -> Spans:
    """Return the bins that each sample covers, which are those of its region."""
    samples = [len(region.samples) for region in regions]
    first_bins: Array = np.repeat([region.first for region in regions], samples)
    return Spans(first_bins, np.repeat([region.bins for region in regions], samples))


def _uses_by_name(channels: Sequence[schema.Channel]) -> dict[str, list[Use]]:
    """Return the uses of each modifier's name, in pyhf's order of the parameters."""
    merged: dict[str, list[Use]] = {}
    for kind, by_name in _uses_by_kind(channels).items():
        names = sorted(by_name)
        if kind is not StatError:
            names.sort(key=lambda name: _first_place(by_name[name]))
        for name in names:
            merged.setdefault(name, []).extend(by_name[name])
    return merged


def _first_place(uses: Sequence[Use]) -> tuple[str, str]:
    """Return the channel and the sample in which pyhf, which sorts both by name, first meets a modifier."""
    return min((use.channel.name, use.sample.name) for use in uses)


def _uses_by_kind(channels: Sequence[schema.Channel]) -> dict[type, dict[str, list[Use]]]:
    """Return the uses by the kind of their modifier, and by its name. One that is merely repeated counts once."""
    found: dict[type, dict[str, list[Use]]] = {kind: {} for kind in KINDS}
    samples = ((channel, sample) for channel in channels for sample in channel.samples)
    for number, (channel, sample) in enumerate(samples):
        for modifier in sample.modifiers:
            uses = found[type(modifier)].setdefault(modifier.name, [])
            if not uses or uses[-1].number != number:
                uses.append(Use(channel, sample, number, modifier))
            elif uses[-1].modifier != modifier:
                raise uses[-1].refusal("is there twice, with different data")
    return found


def _check_names(names: Sequence[str], bins: int) -> None:
    """Refuse parameters that share a name, or that are too many for so many bins."""
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{name!r} names a modifier, and also one bin's parameter of another.")
    if bins * len(names) > MOST_SLOPES:
        raise InputError(
            f"The workspace has {bins:,} bins and {len(names):,} parameters; the most is"
            f" {MOST_SLOPES:,} for their product."
        )


def _parameter_of_interest(name: str, names: Sequence[str]) -> str | None:
    """Return the parameter that a measurement means, which may be the only one of a modifier by bin."""
    if f"{name}[1]" in names:
        raise InputError(
            f"The parameter of interest, {name!r}, has a parameter for each bin. Name one, as '{name}[0]'."
        )
    return next((each for each in (name, f"{name}[0]") if each in names), None)
