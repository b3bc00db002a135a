"""The gate that every exception and warning passes on its way out of a blind fit."""

from __future__ import annotations

import functools
import inspect
import re
import traceback
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from types import MethodType
from typing import Any

from keenfit.errors import InputError

_PRIVATE_DOORS = ("_document", "_row")  # which repr and indexing go through
_HIDDEN = "(blind)"
_NUMBER = r"[-−+]?(?:(?:\d[\d,]*\d|\d)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
# Names are matched too, so that the digits in c2 or a[3] are not taken for numbers.
_NAME_OR_NUMBER = re.compile(rf"(?P<name>[^\W\d]\w*(?:\[\d+\])?)(?: = (?P<value>{_NUMBER}))?|{_NUMBER}")
# A message that quotes an exception of the user's function may hold anything.
_QUOTES_AN_EXCEPTION = re.compile(r"\braise[ds]\b|\w(?:Error|Exception|Warning)\b")


class Censor:
    """It takes the numbers out of messages. Any number may give a value away, as the place of a peak does."""

    def __init__(self, names: Sequence[str], blind: Collection[str]) -> None:
        self._open = frozenset(names).difference(blind)

    def text(self, message: str, keeps_counts: bool = False) -> str:
        """Return the message with no numbers but the values of the other parameters, and perhaps plain counts."""

        def masked(match: re.Match[str]) -> str:
            name = match["name"]
            if name is None:
                is_count = match[0].lstrip("-").replace(",", "").isdecimal()
                return match[0] if keeps_counts and is_count else _HIDDEN
            if match["value"] is None or name in self._open:
                return match[0]
            return f"{name} = {_HIDDEN}"

        return _NAME_OR_NUMBER.sub(masked, message)

    @contextmanager
    def gate(self, stacklevel: int) -> Iterator[None]:
        """Censor what is raised or warned within, whoever does it. ``stacklevel`` counts from the ``with``."""
        caught: list[warnings.WarningMessage] = []
        try:
            with warnings.catch_warnings(record=True) as caught:
                yield
        except BaseException as error:
            if self._rewrite(error, set()):
                raise
            raise RuntimeError(f"{type(error).__name__}: {self.text(str(error))}") from None
        finally:
            for one in caught:
                # This generator and contextlib each add a frame.
                warnings.warn(self.text(str(one.message)), _plain(one.category), stacklevel=stacklevel + 2)

    def _rewrite(self, error: BaseException | None, seen: set[int]) -> bool:
        """Censor an exception and those behind it in place, and return whether all their texts could be changed."""
        if error is None or id(error) in seen:
            return True
        seen.add(id(error))
        traceback.clear_frames(error.__traceback__)  # some consoles print the variables of each frame
        message = str(error)
        is_about_input = isinstance(error, InputError) and not _QUOTES_AN_EXCEPTION.search(message)
        censored = self.text(message, is_about_input)
        if censored != message:
            error.args = (censored,)
        if hasattr(error, "__notes__"):
            error.__notes__ = [self.text(note) for note in error.__notes__]
        behind = [error.__cause__, error.__context__, *getattr(error, "exceptions", ())]
        are_clean = [self._rewrite(other, seen) for other in behind]
        return all(are_clean) and self.text(str(error), is_about_input) == str(error)


class Gated:
    """A base that sends every public member of a class through the gate, so that a new one needs no thought."""

    __slots__ = ()

    def _censor(self) -> Censor:
        raise NotImplementedError

    def __getattribute__(self, name: str) -> Any:
        if name.startswith("_") and name not in _PRIVATE_DOORS:
            return super().__getattribute__(name)
        censor = self._censor()
        method = getattr(type(self), name, None)
        if not inspect.isfunction(method):
            with censor.gate(stacklevel=2):
                return super().__getattribute__(name)

        @functools.wraps(method)
        def gated(*args: Any, **options: Any) -> Any:
            with censor.gate(stacklevel=2):
                return method(*args, **options)

        return MethodType(gated, self)


def _plain(category: type[Warning]) -> type[Warning]:
    """Return the nearest class of warning that is made from a message alone."""
    return next(one for one in category.__mro__ if not hasattr(one.__init__, "__code__") and issubclass(one, Warning))  # type: ignore[misc]
