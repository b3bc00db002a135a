"""This module takes the numbers out of the findings, exceptions and warnings of a blind fit."""

from __future__ import annotations

import inspect
import re
import traceback
import warnings
from collections.abc import Callable, Collection, Sequence
from typing import TypeVar

from keenfit.errors import InputError, warn

T = TypeVar("T")

_HIDDEN = "(blind)"
_NUMBER = r"[-−+]?(?:(?:\d[\d,]*\d|\d)(?:\.\d+)?|\.\d+)(?:[eE][-+]?\d+)?"
# Names are matched too, so that the digits in c2 or a[3] are not taken for numbers.
_NAME_OR_NUMBER = rf"(?P<name>[^\W\d]\w*(?:\[\d+\])?)(?: = (?P<value>{_NUMBER}))?|{_NUMBER}"
# A message that quotes an exception of the user's function may hold anything.
_QUOTES_AN_EXCEPTION = r"\braise[ds]\b|\w(?:Error|Exception|Warning)\b"


class Censor:
    """A censor takes the numbers out of messages. Any number may give a value away, as the place of a peak does."""

    def __init__(self, names: Sequence[str], blind: Collection[str]) -> None:
        self._open_names = frozenset(names).difference(blind)

    def text(self, message: str, keeps_counts: bool = False) -> str:
        """Return the message with no numbers but the values of the other parameters, and perhaps plain counts."""

        def masked(match: re.Match[str]) -> str:
            name = match["name"]
            if name is None:
                is_count = match[0].lstrip("-").replace(",", "").isdecimal()
                return match[0] if keeps_counts and is_count else _HIDDEN
            if match["value"] is None or name in self._open_names:
                return match[0]
            return f"{name} = {_HIDDEN}"

        return re.sub(_NAME_OR_NUMBER, masked, message)

    def run(self, job: Callable[[], T]) -> T:
        """Return what the job returns, and censor whatever is raised or warned on the way, whoever does it."""
        caught: list[warnings.WarningMessage] = []
        try:
            with warnings.catch_warnings(record=True) as caught:
                return job()
        except BaseException as error:
            if self._rewrite(error, set()):
                raise
            raise RuntimeError(f"{type(error).__name__}: {self.text(str(error))}") from None
        finally:
            for warning in caught:
                warn(self.text(str(warning.message)), _plain_category(warning.category))

    def _rewrite(self, error: BaseException | None, seen: set[int]) -> bool:
        """Censor an exception and those behind it in place, and return whether all their texts could be changed."""
        if error is None or id(error) in seen:
            return True
        seen.add(id(error))
        traceback.clear_frames(error.__traceback__)  # some consoles print the variables of each frame
        message = str(error)
        is_about_input = isinstance(error, InputError) and not re.search(_QUOTES_AN_EXCEPTION, message)
        censored = self.text(message, is_about_input)
        if censored != message:
            error.args = (censored,)
        if hasattr(error, "__notes__"):
            error.__notes__ = [self.text(note) for note in error.__notes__]
        behind = [error.__cause__, error.__context__, *getattr(error, "exceptions", ())]
        are_clean = [self._rewrite(other, seen) for other in behind]
        return all(are_clean) and self.text(str(error), is_about_input) == str(error)


def _plain_category(category: type[Warning]) -> type[Warning]:
    """Return the nearest class of warning that has no constructor of its own, and so is made from a message alone."""
    bases = [base for base in category.__mro__ if issubclass(base, Warning)]
    return next(base for base in bases if not inspect.isfunction(base.__init__))
