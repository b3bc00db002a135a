"""The form of a workspace and of a patch set, and checking parsed JSON against it."""

from __future__ import annotations

from typing import Annotated, Any, Literal, TypeVar

import msgspec
from msgspec import Meta, Struct

from keenfit.errors import InputError

T = TypeVar("T")
Number = Annotated[float, Meta(ge=-1e100, le=1e100)]  # which refuses NaN too
Numbers = Annotated[list[Number], Meta(min_length=1)]
Factor = Annotated[float, Meta(gt=0, le=1e100)]


class _Record(Struct, forbid_unknown_fields=True, gc=False):
    pass


class Variations(_Record):
    lo_data: Numbers
    hi_data: Numbers


class Factors(_Record):
    lo: Factor
    hi: Factor


class _Modifier(_Record, tag_field="type", tag=str.lower):
    name: str


class HistoSys(_Modifier):
    data: Variations


class NormSys(_Modifier):
    data: Factors


class Lumi(_Modifier):
    data: None = None


class NormFactor(_Modifier):
    data: None = None


class ShapeFactor(_Modifier):
    data: None = None


class ShapeSys(_Modifier):
    data: Numbers


class StatError(_Modifier):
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
    data: list[Annotated[float, Meta(ge=0, le=1e100)]]


class Setting(_Record):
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
    channels: Annotated[list[Channel], Meta(min_length=1)]
    observations: list[Observation]
    measurements: Annotated[list[Measurement], Meta(min_length=1)]
    version: Literal["1.0.0"] = "1.0.0"


class Signal(Struct):
    name: str
    values: list[float | int | str] = []


class Patch(Struct):
    metadata: Signal
    patch: list[Any]


class About(Struct):
    labels: list[str] = []
    digests: dict[str, str] = {}


class PatchSet(Struct):
    metadata: About
    patches: Annotated[list[Patch], Meta(min_length=1)]


def checked(parsed: Any, kind: type[T], what: str) -> T:
    try:
        return msgspec.convert(parsed, kind)
    except msgspec.ValidationError as error:
        cause, _, place = str(error).replace("`", "").partition(" - at $")
        raise InputError(f"{what} is not valid{f' at {_named(parsed, place)}' if place else ''}: {cause}.") from None


def _named(parsed: Any, place: str) -> str:
    """The place, and the names of what lies on the way to it."""
    names = []
    for key in place.replace("]", "").replace("[", ".").split(".")[1:]:
        try:
            parsed = parsed[int(key) if key.isdigit() else key]
        except (LookupError, TypeError):
            break
        names += [repr(parsed["name"])] if isinstance(parsed, dict) and "name" in parsed else []
    return place.lstrip(".") + f" ({', '.join(names)})" * bool(names)
