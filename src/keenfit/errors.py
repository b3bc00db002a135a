"""What keenfit raises and warns, and the wording that those messages share."""

from __future__ import annotations

import difflib
import importlib
import sys
import traceback
import warnings
from collections.abc import Iterable
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from keenfit.results.result import Result


_IN_ASCII = str.maketrans({"χ": "chi", "²": "2", "σ": "sigma", "−": "-", "±": "+/-", "×": "x", "√": "sqrt ", "₀": "0"})
_MOST_CHOICES = 40  # names that a message lists


def encodable(text: str) -> str:
    """Return the text in a form that standard output can take. On Windows a pipe or a file has no Greek letters."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    try:
        text.encode(encoding)
    except UnicodeError:
        return text.translate(_IN_ASCII).encode(encoding, "backslashreplace").decode(encoding)
    return text


class Message(str):
    """A message is text that prints on any terminal."""

    __slots__ = ()

    def __str__(self) -> str:
        return encodable(super().__str__())

    def __repr__(self) -> str:
        return encodable(super().__repr__())


class _Printable(Exception):
    """An exception whose message prints on any terminal."""

    def __str__(self) -> str:
        return encodable(Exception.__str__(self))  # not that of a KeyError, which adds quotes


class InputError(_Printable, ValueError):
    """Input that cannot be fitted. The message names the argument, the index and the cause."""

    argument: str | None = None
    index: int | None = None


class FitError(_Printable, RuntimeError):
    """A fit whose numbers cannot be trusted. ``result`` holds it as it ended."""

    def __init__(self, message: str, result: Result | None = None) -> None:
        super().__init__(message)
        self.result = result


class FitWarning(_Printable, UserWarning):
    """A valid fit that describes its data badly, or a better minimum found by a later scan."""


class Finding(NamedTuple):
    """Something to know about a fit. The message gives the cause and a next step.

    ``parameters`` and ``points`` (indices into the data as it was given) are those that it concerns. In a
    simultaneous fit, ``part`` is the cost that it concerns, from 0.
    """

    code: str
    message: str
    parameters: tuple[str, ...] = ()
    points: tuple[int, ...] = ()
    part: int | None = None

    def in_part(self, part: int, name: str = "") -> Finding:
        """Return the same finding, about this part of a simultaneous fit."""
        label = name or f"Part {part}"
        return self._replace(message=f"{label}: {self.message}", part=part)


CHANGED = (
    "The model's function has changed since the fit: it reads a global or outer variable that now has another value."
    " Fit again, or bind that value to the function: lambda x, a, *, offset=offset: ..."
)


def warn(message: str, category: type[Warning] = FitWarning) -> None:
    """Give a warning that points at the user's own call of keenfit, however deep in the package it arises."""
    modules = [frame.f_globals.get("__name__") for frame, _ in traceback.walk_stack(sys._getframe())]
    own_levels = [level for level, module in enumerate(modules, 1) if str(module).startswith("keenfit.")]
    warnings.warn(message, category, stacklevel=own_levels[-1] + 1)


def plural(count: int, noun: str) -> str:
    """Return a count with its noun, such as '1 fit' or '2,000 fits'."""
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def listed(items: Iterable[object], most: int = 8) -> str:
    """Return the items as words: 'a', 'a and b', 'a, b and c', or the first few and a count of the rest."""
    words = [str(item) for item in items]
    if len(words) > most:
        words[most:] = [f"{len(words) - most} more"]
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def stated(names: Iterable[str], values: Iterable[float]) -> str:
    """Return the parameters with their values, such as 'a = 1 and b = 2.5'."""
    return listed(f"{name} = {value:.6g}" for name, value in zip(names, values, strict=True))


def suggest(name: object, known: Iterable[str]) -> str:
    """Return the end of a message about an unknown name: the likeliest intention, and the choices."""
    choices = list(known)
    if not choices:
        return "There are none."
    by_case = {choice.lower(): choice for choice in choices}
    close = difflib.get_close_matches(str(name).lower(), by_case, n=1)
    hint = f"Did you mean {by_case[close[0]]!r}? " if close else ""
    if len(choices) > _MOST_CHOICES:
        choices[_MOST_CHOICES:] = ["..."]
    return f"{hint}The choices are: {', '.join(choices)}."


def optional_module(name: str, purpose: str, requirement: str) -> ModuleType:
    """Import a package that keenfit does not install by default, or say how to get it."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(f"{purpose} needs {name}. Install it with: pip install '{requirement}'") from error
