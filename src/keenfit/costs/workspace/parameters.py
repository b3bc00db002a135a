"""The modifiers of a workspace give its parameters their names, starts, limits and auxiliary measurements.

The conventions are pyhf's, so that a fit can be compared with it name by name.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import msgspec

from keenfit.costs.workspace import schema
from keenfit.costs.workspace.schema import HistoSys, Lumi, NormFactor, NormSys, ShapeFactor, ShapeSys, StatError
from keenfit.errors import InputError, listed

_MOST_PRECISE = 1e100  # a content is taken to be at most so many times its error, so that the square stays finite


class Kind(NamedTuple):
    """A kind of modifier has these defaults, and may be given these settings of an auxiliary measurement."""

    start: float
    limits: tuple[float, float]
    measured: tuple[str, ...] = ()
    is_by_bin: bool = False  # it has a parameter for each bin


# They stand in the order in which pyhf numbers their parameters.
KINDS: dict[type, Kind] = {
    HistoSys: Kind(0.0, (-5.0, 5.0), ("auxdata",)),
    Lumi: Kind(1.0, (0.0, math.inf), ("auxdata", "sigmas")),
    NormFactor: Kind(1.0, (0.0, 10.0)),
    NormSys: Kind(0.0, (-5.0, 5.0), ("auxdata",)),
    ShapeFactor: Kind(1.0, (0.0, 10.0), is_by_bin=True),
    ShapeSys: Kind(1.0, (1e-10, 10.0), ("auxdata", "factors"), is_by_bin=True),
    StatError: Kind(1.0, (1e-10, 10.0), ("auxdata", "sigmas"), is_by_bin=True),
}
_OF_MEASUREMENTS = ("auxdata", "sigmas", "factors")


class Use(msgspec.Struct, frozen=True, gc=False):
    """A use is one modifier on one sample, whose ``number`` counts through all the channels.

    A workspace has tens of thousands, and a struct is made several times faster than a named tuple.
    """

    channel: schema.Channel
    sample: schema.Sample
    number: int
    modifier: Any

    def refusal(self, cause: str) -> InputError:
        """Return the error that says what is wrong with this modifier, and where it is."""
        what = f"{_word_for(type(self.modifier))} {self.modifier.name!r}"
        return InputError(f"The {what} of the sample {self.sample.name!r} in {self.channel.name!r} {cause}.")


@dataclass
class ParameterSet:
    """A set holds the parameters that the modifiers of one name share: one, or one for each bin.

    Its lists have an entry for each parameter, and are called as in the settings of a measurement.
    """

    name: str
    kind: type
    inits: list[float]
    bounds: list[tuple[float, float]]
    fixed: list[bool]
    auxdata: list[float] | None = None  # the auxiliary measurements, if there are any
    sigmas: list[float] | None = None  # their errors, if they are Gaussian
    factors: list[float] | None = None  # their events for each unit of the parameter, if they are counts
    offsets: dict[str, int] = field(default_factory=dict)  # where each channel's own parameters begin

    @property
    def names(self) -> list[str]:
        if KINDS[self.kind].is_by_bin:
            return [f"{self.name}[{k}]" for k in range(len(self.inits))]
        return [self.name]


def parameter_set(name: str, uses: Sequence[Use], setting: schema.Setting | None) -> ParameterSet:
    """Return the parameters of the modifiers with this name, as the measurement's setting for it changes them."""
    kinds = {type(use.modifier) for use in uses}
    if len(kinds) > 1 and kinds != {HistoSys, NormSys}:
        both = listed(sorted(map(_word_for, kinds)))
        raise InputError(f"{name!r} names modifiers of the types {both}. Only histosys and normsys may share a name.")
    parameters = _by_default(name, uses)
    if setting is not None:
        parameters = _configured(parameters, setting)
    for key in KINDS[parameters.kind].measured:
        if getattr(parameters, key) is None:
            raise InputError(f"The measurement must give the {key} of {name!r} among its parameters.")
    for own, start, (low, high) in zip(parameters.names, parameters.inits, parameters.bounds, strict=True):
        if not low <= start <= high:
            raise InputError(f"The measurement starts {own} at {start:g}, outside its bounds {(low, high)}.")
    return parameters


def _word_for(kind: type) -> str:
    return kind.__name__.lower()


def _plain_set(name: str, kind: type, count: int) -> ParameterSet:
    """Return so many free parameters with the start and the limits of their kind, and no auxiliary measurement."""
    return ParameterSet(name, kind, [KINDS[kind].start] * count, [KINDS[kind].limits] * count, [False] * count)


def _by_default(name: str, uses: Sequence[Use]) -> ParameterSet:
    """Return what the modifiers alone say of their parameters."""
    kind = type(uses[0].modifier)
    if kind is ShapeSys:
        return _of_shapesys(name, uses)
    if kind is StatError:
        return _of_staterror(name, uses)
    if kind is ShapeFactor:
        # Channels share these bin by bin, from the first, and the longest has the further ones to itself.
        return _plain_set(name, kind, max(len(use.sample.data) for use in uses))
    parameters = _plain_set(name, kind, 1)
    if kind in (HistoSys, NormSys):
        parameters.auxdata = [0.0]
        parameters.sigmas = [1.0]
    return parameters


def _require_an_error_for_each_bin(uses: Sequence[Use]) -> None:
    for use in uses:
        if len(use.modifier.data) != len(use.sample.data):
            raise use.refusal(f"has {len(use.modifier.data)} bins, but the sample has {len(use.sample.data)}")


def _of_shapesys(name: str, uses: Sequence[Use]) -> ParameterSet:
    """Return a parameter for each bin, measured by the count that has the bin's relative error."""
    _require_an_error_for_each_bin(uses)
    use, *others = uses
    if others:
        raise others[0].refusal(f"is also on {use.sample.name!r} in {use.channel.name!r}, but cannot be shared")
    events = []
    fixed = []
    for nominal, error in zip(use.sample.data, use.modifier.data, strict=True):
        is_uncertain = nominal > 0 and error > 0
        events.append(min(nominal / error, _MOST_PRECISE) ** 2 if is_uncertain else 1.0)
        fixed.append(not is_uncertain)
    return replace(_plain_set(name, ShapeSys, len(events)), fixed=fixed, auxdata=events, factors=events)


def _of_staterror(name: str, uses: Sequence[Use]) -> ParameterSet:
    """Return a parameter for each bin of each channel, measured with the relative error of the samples' sum."""
    _require_an_error_for_each_bin(uses)
    by_channel: dict[str, list[Use]] = {}
    for use in uses:
        by_channel.setdefault(use.channel.name, []).append(use)
    offsets = {}
    errors: list[float] = []
    for channel in sorted(by_channel):
        offsets[channel] = len(errors)
        errors += _relative_errors(by_channel[channel])
    return replace(
        _plain_set(name, StatError, len(errors)),
        fixed=[not error for error in errors],
        auxdata=[1.0] * len(errors),
        sigmas=[error or 1.0 for error in errors],
        offsets=offsets,
    )


def _relative_errors(uses: Sequence[Use]) -> list[float]:
    """Return the relative error of the sum of some samples in each bin, which is 0 where they are empty."""
    totals = map(sum, zip(*(use.sample.data for use in uses), strict=True))
    errors = zip(*(use.modifier.data for use in uses), strict=True)
    return [math.hypot(*own) / total if total > 0 else 0.0 for own, total in zip(errors, totals, strict=True)]


def _configured(parameters: ParameterSet, setting: schema.Setting) -> ParameterSet:
    """Return the parameters with what the setting gives in place of their defaults."""
    changes: dict[str, Any] = {}
    for key in ("inits", "bounds", *_OF_MEASUREMENTS):
        given = getattr(setting, key)
        if given is not None:
            _check_setting(parameters, key, given)
            changes[key] = given
    if setting.fixed is not None:
        changes["fixed"] = [setting.fixed] * len(parameters.inits)
    changed = replace(parameters, **changes)
    if setting.inits is None and not setting.fixed:
        # The usual start is nobody's choice, so it gives way to the bounds.
        pairs = zip(changed.inits, changed.bounds, strict=True)
        changed.inits = [min(max(start, low), high) for start, (low, high) in pairs]
    return changed


def _check_setting(parameters: ParameterSet, key: str, given: list[Any]) -> None:
    """Refuse a list in a setting that does not suit the parameters."""
    name = parameters.name
    kind = parameters.kind
    count = len(parameters.inits)
    if key in _OF_MEASUREMENTS and key not in KINDS[kind].measured:
        raise InputError(f"The measurement gives {key} for {name!r}, but a {_word_for(kind)} has none.")
    if len(given) != count:
        raise InputError(f"The measurement gives {len(given)} {key} for {name!r}, which has {count} parameters.")
    if kind is ShapeSys and key == "auxdata" and min(given) < 0:
        raise InputError(f"The auxdata of {name!r} are counts, so they cannot be negative.")
    if key in ("sigmas", "factors") and min(given) <= 0:
        raise InputError(f"The measurement gives {name!r} the {key} {given}, but they must be above 0.")
