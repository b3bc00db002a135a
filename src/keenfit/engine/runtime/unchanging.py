"""Every fit makes a few objects that never change, and a frozen dataclass would take three times as long to make."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TypeVar, dataclass_transform

T = TypeVar("T")


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(field,))
def unchanging(*, kw_only: bool = False) -> Callable[[type[T]], type[T]]:
    """Return a decorator for a dataclass that is equal only to itself, and to whose fields mypy forbids assigning."""
    return dataclass(eq=False, repr=False, kw_only=kw_only)
