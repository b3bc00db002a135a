"""This module turns a user's phrases into the hidden offsets of blind parameters."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, listed, suggest
from keenfit.inference.blinding.censorship import Censor

# Between these errors an offset has the size 1. They lie so far apart that the variants of one analysis share it.
_LEAST_USUAL_ERROR = 1e-7
_GREATEST_USUAL_ERROR = 0.5
# Other sizes are powers of this number, for the same reason.
_STEP_OF_SIZES = 1000.0
# So much of a phrase's hash makes its offset. It is more than a double holds.
_BYTES_USED = 8
_NUMBERS_POSSIBLE: int = 256**_BYTES_USED


class Secret(NamedTuple):
    """What a user gives to blind one parameter: a phrase, and perhaps the greatest size of the offset."""

    phrase: str
    size: float | None


class Blinding(NamedTuple):
    """The offset of each blind parameter, and the greatest size that it could have had, which is no secret."""

    offsets: Mapping[str, float]
    sizes: Mapping[str, float]
    censor: Censor

    def __repr__(self) -> str:
        return f"<blinding of {listed(self.sizes)}>"

    def offset_of(self, name: str) -> float:
        """Return what is added to this parameter wherever it is shown."""
        return self.offsets.get(name, 0.0)

    def offsets_of(self, names: Sequence[str]) -> Array:
        """Return what is added to each of these parameters."""
        return np.array([self.offset_of(name) for name in names])

    def without(self, names: Collection[str]) -> Blinding:
        """Return the blinding of the other parameters alone."""
        offsets = {name: offset for name, offset in self.offsets.items() if name not in names}
        sizes = {name: size for name, size in self.sizes.items() if name not in names}
        return Blinding(offsets, sizes, self.censor)


NOT_BLIND = Blinding({}, {}, Censor((), ()))


def secrets_of(blind: Any, names: Sequence[str], fixed: Any) -> dict[str, Secret]:
    """Check the ``blind`` argument of a fit, and return the secret of each parameter that it names."""
    if not isinstance(blind, Mapping):
        raise InputError("blind maps each parameter to a phrase, such as {'A': 'any words that you keep to yourself'}.")
    secrets = {}
    for name, given in blind.items():
        if name not in names:
            raise InputError(f"blind names {name!r}, which is not a parameter. {suggest(name, names)}")
        if isinstance(fixed, Mapping) and fixed.get(name) is not None:
            raise InputError(f"{name} is fixed, so its blind value would give the offset away. Leave it out of blind.")
        secrets[name] = _secret_of(name, given)
    return secrets


def _secret_of(name: str, given: Any) -> Secret:
    is_pair = isinstance(given, tuple | list) and len(given) == 2
    phrase, size = given if is_pair else (given, None)
    is_phrase = isinstance(phrase, str) and phrase != ""
    is_size = isinstance(size, int | float) and 0 < size < math.inf
    if not is_phrase or not (size is None or is_size):
        raise InputError(f"blind needs a phrase for {name}, or (phrase, size) with the greatest size of the offset.")
    return Secret(phrase, size)


def blinding_of(secrets: Mapping[str, Secret], names: Sequence[str], errors: Array) -> Blinding:
    """Return the offsets that these secrets give, for a fit with these errors.

    ``errors`` may have a row for each of many fits. In a global fit, ``a[0]``, ``a[1]`` and so on share one offset.
    """
    offsets: dict[str, float] = {}
    sizes: dict[str, float] = {}
    families = np.array([name if name in secrets else name.rpartition("[")[0] for name in names])
    for name, secret in secrets.items():
        members = np.flatnonzero(families == name)
        sizes[name] = secret.size or _size_for(errors[..., members])
        offset = _offset_for(secret.phrase, sizes[name])
        offsets.update((names[place], offset) for place in members.tolist())
    return Blinding(offsets, sizes, Censor(names, offsets))


def _size_for(errors: Array) -> float:
    """Return a size of the offset that is at least twice the typical one of these errors."""
    finite = errors[np.isfinite(errors)]
    error = float(np.median(finite)) if finite.size else 0.0
    if error == 0 or _LEAST_USUAL_ERROR <= error <= _GREATEST_USUAL_ERROR:
        return 1.0
    power = math.ceil(math.log(error / _GREATEST_USUAL_ERROR, _STEP_OF_SIZES))
    return float(_STEP_OF_SIZES**power)


def _offset_for(phrase: str, size: float) -> float:
    """Return the number between −size and size that the phrase stands for."""
    import hashlib  # it loads OpenSSL, which a fit that is not blind should not wait for

    # An offset far larger than its parameter can be read off, so it must say nothing of those of other sizes.
    seed = phrase if size == 1 else f"{phrase}, up to {size:g}"
    digest = hashlib.sha256(seed.encode(errors="surrogatepass")).digest()
    whole_number = int.from_bytes(digest[:_BYTES_USED])
    return (2 * whole_number / _NUMBERS_POSSIBLE - 1) * size
