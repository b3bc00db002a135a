"""A gate stands between a result and the fit behind it."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, Generic, Protocol, TypeVar

from keenfit.data.blind_numbers import marked
from keenfit.errors import InputError
from keenfit.inference.blinding.offsets import NOT_BLIND, Blinding


class Holdable(Protocol):
    """What a gate can hold: the record of one fit, or a study of many."""

    @property
    def blind_names(self) -> Collection[str]:
        """The parameters whose values are already shifted, because they were read from a file."""


Held = TypeVar("Held", bound=Holdable)
Other = TypeVar("Other", bound=Holdable)
T = TypeVar("T")
# A rule takes the gate and a true answer, and returns the answer as it may be shown. See ``rules.py``.
Rule = Callable[["Gate[Any]", T], T]


class Gate(Generic[Held]):
    """A gate holds a fit with its true values, and a result holds nothing but a gate.

    So whatever a result gives, it must ``ask`` for. If a parameter is blind, the answer comes out only through a rule
    that shifts it or screens it, and a question that names no rule is refused. Exceptions and warnings are censored.
    """

    __slots__ = ("__held", "blind_names", "blinding")

    def __init__(self, held: Held, blinding: Blinding = NOT_BLIND) -> None:
        self.__held = held
        self.blinding = blinding
        self.blind_names: Collection[str] = blinding.offsets.keys() or held.blind_names

    def __reduce__(self) -> tuple[Any, ...]:
        if self.blinding.offsets:
            raise InputError("A pickle would show what is blind.")
        return Gate, (self.__held,)

    def ask(self, what: str, job: Callable[[Held], T], rule: Rule[T] | None = None) -> T:
        """Return what the job finds out about the fit, as it may be shown. ``what`` names the job in a refusal."""
        if rule is None and self.blind_names:
            raise InputError(f"{what} would show what is blind.")
        if rule is None or not self.blinding.offsets:
            return job(self.__held)
        return self.blinding.censor.run(lambda: rule(self, job(self.__held)))

    def around(self, other: Other) -> Gate[Other]:
        """Return a gate with the same offsets around something that a job has made, such as another fit."""
        return Gate(other, self.blinding)

    def marked(self, name: str, values: Any) -> Any:
        """Return shown values of a parameter, with a mark if it is blind, so that none is taken for a true one."""
        return marked(values) if name in self.blind_names else values
