"""From a workspace's modifiers to parameters, auxiliary measurements and tables, by pyhf's conventions."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from keenfit.costs.tables.model import Entries, Tables
from keenfit.costs.term import Parameters
from keenfit.costs.workspace import schema
from keenfit.costs.workspace.likelihood import Auxiliary, Measured
from keenfit.costs.workspace.schema import HistoSys, Lumi, NormFactor, NormSys, ShapeFactor, ShapeSys, StatError
from keenfit.costs.workspace.term import Region, WorkspaceTerm
from keenfit.errors import InputError, listed, suggest

MOST_PARAMETERS = 5000  # their covariance takes 200 MB
MOST_SLOPES = 50_000_000  # bins times parameters
# Each kind of modifier in pyhf's order, with the start and the limits of its parameters.
_KINDS: dict[type, tuple[float, tuple[float, float]]] = {
    HistoSys: (0.0, (-5.0, 5.0)),
    Lumi: (1.0, (0.0, math.inf)),
    NormFactor: (1.0, (0.0, 10.0)),
    NormSys: (0.0, (-5.0, 5.0)),
    ShapeFactor: (1.0, (0.0, 10.0)),
    ShapeSys: (1.0, (1e-10, 10.0)),
    StatError: (1.0, (1e-10, 10.0)),
}
_BY_BIN = (ShapeFactor, ShapeSys, StatError)
_MEASURED: dict[type, tuple[str, ...]] = {
    **dict.fromkeys((HistoSys, NormSys), ("auxdata",)),
    **dict.fromkeys((Lumi, StatError), ("auxdata", "sigmas")),
    ShapeSys: ("auxdata", "factors"),
}


@dataclass
class _Use:
    """A modifier on one sample, whose ``number`` counts through all the channels."""

    channel: schema.Channel
    sample: schema.Sample
    number: int
    modifier: Any

    def refusal(self, cause: str) -> InputError:
        kind, name = type(self.modifier).__name__.lower(), self.modifier.name
        return InputError(f"The {kind} {name!r} of the sample {self.sample.name!r} in {self.channel.name!r} {cause}.")


@dataclass
class _Reader:
    """It gathers the parameters, one modifier's name after another."""

    first_cells: list[int]
    settings: dict[str, schema.Setting]
    names: list[str] = field(default_factory=list)
    starts: list[float] = field(default_factory=list)
    limits: list[tuple[float, float]] = field(default_factory=list)
    fixed: list[bool] = field(default_factory=list)
    normal: list[tuple[int, float, float]] = field(default_factory=list)
    poisson: list[tuple[int, float, float]] = field(default_factory=list)
    norms: tuple[list[Any], ...] = field(default_factory=lambda: ([], [], [], []))
    shifts: tuple[list[Any], ...] = field(default_factory=lambda: ([], [], [], []))
    factors: tuple[list[int], list[int]] = field(default_factory=lambda: ([], []))

    def add(self, name: str, uses: list[_Use]) -> None:
        kinds, first = {type(use.modifier) for use in uses}, len(self.names)
        if len(kinds) > 1 and kinds != {HistoSys, NormSys}:
            both = listed(sorted(kind.__name__.lower() for kind in kinds))
            raise InputError(
                f"{name!r} names modifiers of the types {both}. Only histosys and normsys may share a name."
            )
        kind, offsets, own = type(uses[0].modifier), dict[str, int](), dict[str, Any]()
        if kind in _BY_BIN:
            offsets, own = _by_bin(kind, uses)
        elif kind is Lumi:
            own = {"auxdata": None, "sigmas": None}
        elif kind is not NormFactor:
            own = {"auxdata": [0.0], "sigmas": [1.0]}
        count = len(own["fixed"]) if kind in _BY_BIN else 1
        own = {"inits": [_KINDS[kind][0]] * count, "bounds": [_KINDS[kind][1]] * count, "fixed": [False]} | own
        self._add_parameters(name, kind, _configured(name, kind, own, count, self.settings.get(name)))
        for use in uses:
            self._add_entries(use, first + offsets.get(use.channel.name, 0))

    def _add_parameters(self, name: str, kind: type, own: dict[str, Any]) -> None:
        places = range(len(self.names), len(self.names) + len(own["inits"]))
        if places.stop > MOST_PARAMETERS:
            raise InputError(f"The workspace has more than {MOST_PARAMETERS:,} parameters, which is the most.")
        self.names += [f"{name}[{k}]" for k in range(len(places))] if kind in _BY_BIN else [name]
        self.starts += own["inits"]
        self.limits += own["bounds"]
        self.fixed += [fixed or low == high for fixed, (low, high) in zip(own["fixed"], own["bounds"], strict=True)]
        for k in places:
            if not self.limits[k][0] <= self.starts[k] <= self.limits[k][1]:
                raise InputError(
                    f"The measurement starts {self.names[k]} at {self.starts[k]:g}, outside its bounds"
                    f" {self.limits[k]}."
                )
        if "auxdata" in own:
            constraints, widths = (self.poisson, "factors") if kind is ShapeSys else (self.normal, "sigmas")
            constraints += zip(places, own["auxdata"], own[widths], strict=True)

    def _add_entries(self, use: _Use, place: int) -> None:
        modifier, count, first = use.modifier, len(use.sample.data), self.first_cells[use.number]
        if type(modifier) is NormSys:
            if modifier.data.lo != 1 or modifier.data.hi != 1:
                for column, one in zip(
                    self.norms, (use.number, place, modifier.data.lo, modifier.data.hi), strict=True
                ):
                    column.append(one)
        elif type(modifier) is HistoSys:
            low, high = modifier.data.lo_data, modifier.data.hi_data
            if not len(low) == len(high) == count:
                raise use.refusal(f"has {len(low)} and {len(high)} bins, but the sample has {count}")
            if not low == high == use.sample.data:
                entries: tuple[Any, ...] = range(first, first + count), [place] * count, low, high
                for column, some in zip(self.shifts, entries, strict=True):
                    column.extend(some)
        else:
            self.factors[0].extend(range(first, first + count))
            self.factors[1].extend(range(place, place + count) if type(modifier) in _BY_BIN else [place] * count)


def _by_bin(kind: type, uses: list[_Use]) -> tuple[dict[str, int], dict[str, Any]]:
    """Where each channel's parameters begin among those of this name, and what the modifiers say about them."""
    if kind is ShapeFactor:
        # Channels share these bin by bin, from the first, and the longest has the further ones to itself.
        return {}, {"fixed": [False] * max(len(use.sample.data) for use in uses)}
    for use in uses:
        if len(use.modifier.data) != len(use.sample.data):
            raise use.refusal(f"has {len(use.modifier.data)} bins, but the sample has {len(use.sample.data)}")
    if kind is ShapeSys:
        if uses[1:]:
            raise uses[1].refusal(
                f"is also on {uses[0].sample.name!r} in {uses[0].channel.name!r}, but cannot be shared"
            )
        pairs = list(zip(uses[0].sample.data, uses[0].modifier.data, strict=True))
        events = [min(nominal / error, 1e100) ** 2 if nominal > 0 and error > 0 else 1.0 for nominal, error in pairs]
        return {}, {"fixed": [not min(pair) > 0 for pair in pairs], "auxdata": events, "factors": events}
    offsets, sigmas = {}, list[float]()
    for name in sorted({use.channel.name for use in uses}):
        own, offsets[name] = [use for use in uses if use.channel.name == name], len(sigmas)
        totals = map(sum, zip(*(use.sample.data for use in own), strict=True))
        errors = zip(*(use.modifier.data for use in own), strict=True)
        sigmas += [math.hypot(*some) / total if total > 0 else 0.0 for some, total in zip(errors, totals, strict=True)]
    fixed = [not sigma for sigma in sigmas]
    return offsets, {"fixed": fixed, "auxdata": [1.0] * len(sigmas), "sigmas": [sigma or 1.0 for sigma in sigmas]}


def _configured(
    name: str, kind: type, own: dict[str, Any], count: int, setting: schema.Setting | None
) -> dict[str, Any]:
    for key in ("inits", "bounds", "auxdata", "sigmas", "factors", "fixed"):
        if (given := getattr(setting, key, None)) is None:
            if own.get(key, ()) is None:
                raise InputError(f"The measurement must give the {key} of {name!r} among its parameters.")
        elif key in ("auxdata", "sigmas", "factors") and key not in _MEASURED.get(kind, ()):
            raise InputError(f"The measurement gives {key} for {name!r}, but a {kind.__name__.lower()} has none.")
        elif key != "fixed" and len(given) != count:
            raise InputError(f"The measurement gives {len(given)} {key} for {name!r}, which has {count} parameters.")
        elif kind is ShapeSys and key == "auxdata" and min(given) < 0:
            raise InputError(f"The auxdata of {name!r} are counts, so they cannot be negative.")
        elif key in ("sigmas", "factors") and min(given) <= 0:
            raise InputError(f"The measurement gives {name!r} the {key} {given}, but they must be above 0.")
        else:
            own[key] = [given] * count if key == "fixed" else given
    if setting is not None and setting.inits is None and not setting.fixed:
        # The usual start is nobody's choice, so it gives way to the bounds.
        own["inits"] = [
            min(max(start, low), high) for start, (low, high) in zip(own["inits"], own["bounds"], strict=True)
        ]
    return own


def _by_name(what: str, items: Iterable[Any]) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for item in items:
        first = found.setdefault(item.name, item)
        may_be_repeated = what in ("parameters", "observations")
        if first is not item and (first != item or not may_be_repeated):
            raise InputError(f"Two {what} are named {item.name!r}.")
    return found


def _regions(whole: schema.Specification) -> tuple[list[Region], list[float]]:
    observations, regions, counts = _by_name("observations", whole.observations), list[Region](), list[float]()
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
        regions.append(Region(name, len(counts), len(seen), tuple(_by_name(f"samples in {name!r}", channel.samples))))
        counts += seen
    return regions, counts


def _uses(samples: Sequence[tuple[schema.Channel, schema.Sample]]) -> dict[str, list[_Use]]:
    """By name, in pyhf's order. A modifier that is merely repeated counts once."""
    found: dict[type, dict[str, list[_Use]]] = {kind: {} for kind in _KINDS}
    for number, (channel, sample) in enumerate(samples):
        for modifier in sample.modifiers:
            uses = found[type(modifier)].setdefault(modifier.name, [])
            if not uses or uses[-1].number != number:
                uses.append(_Use(channel, sample, number, modifier))
            elif uses[-1].modifier != modifier:
                raise uses[-1].refusal("is there twice, with different data")
    merged: dict[str, list[_Use]] = {}
    for kind, by_name in found.items():
        firsts = {name: min((use.channel.name, use.sample.name) for use in uses) for name, uses in by_name.items()}
        for name in sorted(sorted(by_name), key=None if kind is StatError else firsts.__getitem__):
            merged.setdefault(name, []).extend(by_name[name])
    return merged


def _measurement(whole: schema.Specification, name: str | None) -> schema.Measurement:
    by_name = {one.name: one for one in reversed(whole.measurements)}
    if name is not None and name not in by_name:
        raise InputError(f"The workspace has no measurement {name!r}. {suggest(name, by_name)}")
    return whole.measurements[0] if name is None else by_name[name]


def _measured(rows: list[tuple[int, float, float]]) -> Measured:
    places, values, widths = np.reshape(rows, (-1, 3)).T
    return Measured(places.astype(np.int64), values.copy(), widths.copy())


def _parameter_of_interest(name: str, names: Sequence[str]) -> str | None:
    """Return the parameter that a measurement means, which may be the only one of a modifier by bin."""
    if f"{name}[1]" in names:
        raise InputError(
            f"The parameter of interest, {name!r}, has a parameter for each bin. Name one, as '{name}[0]'."
        )
    return next((each for each in (name, f"{name}[0]") if each in names), None)


def term_of(whole: schema.Specification, measurement: str | None) -> WorkspaceTerm:
    chosen, (regions, counts) = _measurement(whole, measurement), _regions(whole)
    samples = [(channel, sample) for channel in whole.channels for sample in channel.samples]
    spans = np.array([(region.first, region.bins) for region in regions for _ in region.samples])
    reader = _Reader(np.cumsum([0, *spans[:, 1]]).tolist(), _by_name("parameters", chosen.config.parameters))
    for name, uses in (by_name := _uses(samples)).items():
        reader.add(name, uses)
    names, nominal = tuple(reader.names), np.array([value for _, sample in samples for value in sample.data])
    if twice := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(f"{twice[0]!r} names a modifier, and also one bin's parameter of another.")
    if len(counts) * len(names) > MOST_SLOPES:
        raise InputError(
            f"The workspace has {len(counts):,} bins and {len(names):,} parameters; the most is"
            f" {MOST_SLOPES:,} for their product."
        )
    shifts = Entries.of(*reader.shifts)
    shifts.numbers[:] -= nominal[shifts.owners, None]
    norms = Entries.of(*reader.norms)
    parameters = Parameters(
        names,
        dict(zip(names, reader.limits, strict=True)),
        dict(zip(names, reader.starts, strict=True)),
        morphs=frozenset(names[k] for k in {*shifts.parameters.tolist(), *norms.parameters.tolist()}),
        fixed={name: start for name, start, fixed in zip(names, reader.starts, reader.fixed, strict=True) if fixed},
    )
    return WorkspaceTerm(
        measurement=chosen.name,
        poi=_parameter_of_interest(chosen.config.poi, names),
        signals=frozenset(use.sample.name for use in by_name.get(chosen.config.poi, ())),
        described=parameters,
        regions=tuple(regions),
        tables=Tables(len(names), len(counts), spans, norms, shifts, Entries.of(*reader.factors), blocks=True),
        nominal=nominal,
        counts=np.array(counts),
        auxiliary=Auxiliary(_measured(reader.normal), _measured(reader.poisson)),
    )
