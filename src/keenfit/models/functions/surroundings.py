"""This module remembers the settings that a function reads besides its arguments, so that a change is noticed.

A compiled function shows a change by its trace. This serves the functions that are called.
"""

from __future__ import annotations

import inspect
import numbers
import operator
import sys
import sysconfig
from collections.abc import Callable, Iterable
from functools import partial
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, NamedTuple

import numpy as np

from keenfit.models.functions.bytecode import facts_of
from keenfit.models.functions.reach import NO_VALUE, SIMPLE_TYPES, variables_of
from keenfit.models.functions.signatures import Adapter

INSTALLED = tuple(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib"))
# A model has a few helpers and settings. These limits keep a long list of data from being surveyed.
_MOST_FUNCTIONS = 100
_MOST_SETTINGS = 2000
_MOST_ELEMENTS = 4096  # of an array; a larger one is remembered by an even sample
# The attributes by which each kind of wrapper refers to what it wraps.
_WRAPPED = {
    MethodType: ("__func__", "__self__"),
    partial: ("func",),
    Adapter: ("func",),
    property: ("fget",),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    np.vectorize: ("pyfunc",),
}


class _Setting(NamedTuple):
    """A setting is one value that a function reads. ``names`` are the variable and the attributes that lead to it."""

    label: str
    names: frozenset[str]
    read: Callable[[], Any]
    value: Any

    def has_changed(self) -> bool:
        """Return whether reading the setting now gives another value."""
        try:
            now = _remembered(self.read())
        except LookupError:
            return False  # the function will raise, and that names the cause better
        if now is self.value or now is NO_VALUE or self.value is NO_VALUE:
            return False
        if isinstance(now, np.ndarray) and isinstance(self.value, np.ndarray):
            return now.tobytes() != self.value.tobytes()
        are_plain = all(isinstance(one, numbers.Number | str) for one in (now, self.value))
        return not (are_plain and now == self.value)


def _remembered(value: Any) -> Any:
    """Return the value, or a copy of its elements if it is an array, since an array can be changed in place."""
    if not isinstance(value, np.ndarray):
        return value
    step = 1 + value.size // _MOST_ELEMENTS
    return np.asarray(value).flat[::step]


class Surroundings:
    """These are the settings of one function, as they stood when this object was made."""

    def __init__(self, function: Any) -> None:
        self._settings = _Survey(function).settings()

    def __reduce__(self) -> tuple[Any, ...]:
        return Surroundings, (None,)  # another process has globals of its own

    def first_change(self) -> str | None:
        """Return the name of a setting that has another value now, if there is one."""
        return next((setting.label for setting in self._settings if setting.has_changed()), None)

    def forget_scratch(self) -> None:
        """Drop the settings that have changed in a fit. The function itself has written those."""
        self._settings = [setting for setting in self._settings if not setting.has_changed()]


def _is_users(module_name: str | None) -> bool:
    """Return whether the module is the user's own: a script, a notebook, or a file that is not installed."""
    package = (module_name or "").partition(".")[0]
    if package == "__main__":
        return True
    if package == "keenfit" or package in sys.stdlib_module_names:
        return False
    path = getattr(sys.modules.get(package), "__file__", None) or ""
    return not path.startswith(INSTALLED)


class _Holder(NamedTuple):
    """A holder is an object or a container that may hold settings. ``surveyed`` labels those that were looked at."""

    label: str
    names: frozenset[str]
    value: Any
    surveyed: set[str]


class _Survey:
    """A survey walks through the user's own functions and objects, and lists the settings that their code reads."""

    def __init__(self, function: Any) -> None:
        self._settings: list[_Setting] = []
        self._holders: list[_Holder] = []
        self._seen: set[int] = set()
        self._functions = 0
        self._attributes = {"__call__"}
        self._keys: set[str] = set()
        self._written: set[str] = set()
        self._look_into("self", frozenset(), function)
        # A method that is met late may read more attributes of an object that was met early.
        known = None
        while known != (self._functions, len(self._settings)):
            known = self._functions, len(self._settings)
            for holder in list(self._holders):
                self._survey_contents(holder)

    def settings(self) -> list[_Setting]:
        """Return the settings, without those that the functions themselves assign to."""
        return [setting for setting in self._settings if self._written.isdisjoint(setting.names)]

    def _remember_setting(self, label: str, names: frozenset[str], read: Callable[[], Any]) -> None:
        """Keep the present value of a setting, with the way to read it again, and look for further settings in it."""
        if len(self._settings) >= _MOST_SETTINGS:
            return
        value = read()
        self._settings.append(_Setting(label, names, read, _remembered(value)))
        self._look_into(label, names, value)

    def _look_into(self, label: str, names: frozenset[str], value: Any) -> None:
        """Look for settings behind a value: in a function's code, in what a wrapper wraps, or in an object."""
        if type(value) in SIMPLE_TYPES or id(value) in self._seen:
            return
        self._seen.add(id(value))
        if isinstance(value, FunctionType):
            self._survey_function(value)
            return
        for kind, attributes in _WRAPPED.items():
            if isinstance(value, kind):
                for attribute in attributes:
                    self._look_into(label, names, getattr(value, attribute))
                return
        module_name = value.__name__ if isinstance(value, ModuleType) else _class_of(value).__module__
        if isinstance(value, dict | list | tuple | SimpleNamespace) or _is_users(module_name):
            self._holders.append(_Holder(label, names, value, set()))

    def _survey_function(self, function: FunctionType) -> None:
        """Add what one of the user's functions reads and writes."""
        if not _is_users(function.__globals__.get("__name__")) or self._functions >= _MOST_FUNCTIONS:
            return
        self._functions += 1
        facts = facts_of(function.__code__)
        self._attributes |= facts.attributes_read
        self._keys |= facts.words
        self._written |= facts.names_written
        for name, read in variables_of(function):
            self._remember_setting(name, frozenset([name]), read)

    def _survey_contents(self, holder: _Holder) -> None:
        """Add those items and attributes of the holder that the code may read, and follow the methods it may call."""
        value = holder.value
        for key in self._keys_of(value):
            label = f"{holder.label}[{key!r}]"
            if label not in holder.surveyed:
                holder.surveyed.add(label)
                self._remember_setting(label, holder.names, partial(operator.getitem, value, key))
        for name in self._attributes - holder.surveyed:
            holder.surveyed.add(name)
            self._survey_attribute(holder, name)

    def _keys_of(self, value: Any) -> Iterable[Any]:
        """Return the keys of a dict that occur in the code, or the indices of a sequence."""
        if isinstance(value, dict):
            return [key for key in self._keys if key in value]
        return range(min(len(value), _MOST_SETTINGS)) if isinstance(value, list | tuple) else ()

    def _survey_attribute(self, holder: _Holder, name: str) -> None:
        """Remember one attribute as a setting; or if it is a method or a property, survey what its code reads."""
        member = inspect.getattr_static(holder.value, name, NO_VALUE)
        if member is NO_VALUE:
            return
        definitions = [vars(base)[name] for base in _class_of(holder.value).__mro__ if name in vars(base)]
        is_code = any(member is one for one in definitions) and hasattr(member, "__get__")
        is_slot = inspect.ismemberdescriptor(member)
        if is_code and not is_slot:
            for definition in definitions:  # those of the base classes may be reached through super()
                self._look_into(holder.label, holder.names, definition)
            return
        # An ordinary read may run a descriptor, which can make a new object each time.
        read: Callable[..., Any] = getattr if is_slot else inspect.getattr_static
        self._remember_setting(
            f"{holder.label}.{name}", holder.names | {name}, partial(read, holder.value, name, NO_VALUE)
        )


def _class_of(value: Any) -> type:
    """Return the class whose members the value has: itself, if it is a class."""
    return value if isinstance(value, type) else type(value)
