"""These records give the form of a workspace and of a patch set, and parsed JSON is checked against them.

Their fields have the names that pyhf's specification gives them.
"""

from __future__ import annotations

from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from keenfit.errors import InputError

T = TypeVar("T")
_LARGEST = 1e100  # the product of three such numbers is still finite; a bound refuses NaN too
Number = Annotated[float, Meta(ge=-_LARGEST, le=_LARGEST)]
Numbers = Annotated[list[Number], Meta(min_length=1)]
Factor = Annotated[float, Meta(gt=0, le=_LARGEST)]


class _Record(Struct, forbid_unknown_fields=True, gc=False):
    """A record refuses a field that it does not know, so that nothing in a file is silently skipped."""


class Variations(_Record):
    lo_data: Numbers
    hi_data: Numbers


class Factors(_Record):
    lo: Factor
    hi: Factor


class _Modifier(_Record, tag_field="type", tag=str.lower):
    name: str


class HistoSys(_Modifier):
    """A histosys moves a sample between two varied histograms."""

    data: Variations


class NormSys(_Modifier):
    """A normsys moves the normalisation of a sample between two factors."""

    data: Factors


class Lumi(_Modifier):
    """The luminosity is a factor whose Gaussian measurement is among the settings."""

    data: None = None


class NormFactor(_Modifier):
    """A normfactor is a free factor of a whole sample."""

    data: None = None


class ShapeFactor(_Modifier):
    """A shapefactor is a free factor for each bin."""

    data: None = None


class ShapeSys(_Modifier):
    """A shapesys has the error of each bin of one sample, which a Poisson count constrains."""

    data: Numbers


class StatError(_Modifier):
    """A staterror has the error of each bin of a sample. The samples that share it share a Gaussian factor."""

    data: Numbers


Modifier = HistoSys | Lumi | NormFactor | NormSys | ShapeFactor | ShapeSys | StatError


class Sample(_Record):
    name: str
    data: Numbers
    modifiers: list[Modifier]


class Channel(_Record):
    name: str
    samples: Annotated[list[Sample], Meta(min_length=1)]


class Observation(_Record):
    name: str
    data: list[Annotated[float, Meta(ge=0, le=_LARGEST)]]


class Setting(_Record):
    """A setting replaces the defaults of the parameters that the modifiers of one name have."""

    name: str
    inits: Numbers | None = None
    bounds: list[tuple[float, float]] | None = None
    auxdata: Numbers | None = None
    factors: Numbers | None = None
    sigmas: Numbers | None = None
    fixed: bool | None = None


class Config(_Record):
    poi: str
    parameters: list[Setting]


class Measurement(_Record):
    name: str
    config: Config


class Specification(_Record):
    """A specification is a whole workspace."""

    channels: Annotated[list[Channel], Meta(min_length=1)]
    observations: list[Observation]
    measurements: Annotated[list[Measurement], Meta(min_length=1)]
    version: Literal["1.0.0"] = "1.0.0"


class Signal(Struct):
    """A signal is the name of a patch, and its coordinates in a scan."""

    name: str
    values: list[float | int | str] = []


class Patch(Struct):
    metadata: Signal
    patch: list[Any]


class About(Struct):
    """This says what the coordinates of a patch set are called, and which workspace it belongs to."""

    labels: list[str] = []
    digests: dict[str, str] = {}


class PatchSet(Struct):
    metadata: About
    patches: Annotated[list[Patch], Meta(min_length=1)]


def checked(parsed: Any, kind: type[T], what: str) -> T:
    """Return parsed JSON as a record of this kind, or refuse it with the place and the cause."""
    try:
        return msgspec.convert(parsed, kind)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).replace("`", "").partition(" - at $")
        where = f" at {_named(parsed, place)}" if place else ""
        raise InputError(f"{what} is not valid{where}: {cause}.") from None


def _named(parsed: Any, place: str) -> str:
    """Return a place such as .channels[0].samples[1], with the names of what lies on the way to it."""
    names = []
    for key in place.replace("]", "").replace("[", ".").split(".")[1:]:
        try:
            parsed = parsed[int(key) if key.isdigit() else key]
        except (LookupError, TypeError):
            break
        if isinstance(parsed, dict) and "name" in parsed:
            names.append(repr(parsed["name"]))
    path = place.lstrip(".")
    return f"{path} ({', '.join(names)})" if names else path
