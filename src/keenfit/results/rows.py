"""The base of the results that are tables with a name for each row."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, Generic, TypeVar

from keenfit.inference.estimate import ByName
from keenfit.report.shown import Shown

Row = TypeVar("Row", bound=tuple[Any, ...])


class NamedRows(Shown, Generic[Row]):
    """A table gives its ``rows`` in order, or one of them by its name, which is the row's first field."""

    rows: tuple[Row, ...]

    def __iter__(self) -> Iterator[Row]:
        return iter(self.rows)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, name: str) -> Row:
        found: Row = ByName({row[0]: row for row in self.rows})[name]
        return found
