"""A data file is read into a table, whose columns are parsed on first use."""

from __future__ import annotations

import operator
import re
from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from keenfit.containers.unit_names import error_factor
from keenfit.errors import InputError, encodable, listed, suggest
from keenfit.files.fields import BadCellError, Field, Floats, ParsedColumn
from keenfit.files.missing import Missing
from keenfit.files.names import NameIndex, distinct_names, tidy
from keenfit.files.patterns import restarts_in

# Up to this many rows, the first column is loaded just to see whether it starts again.
_ROWS_CHECKED_UNASKED = 1 << 20
_SHOWN_NAMES = 20
_SHOWN_RESTARTS = 3
_match_position = re.compile(r"\d{1,9}").fullmatch
# The unit at the end of "U (mV)", "U [mV]" or "U / mV", but not the "(column 3)" that tells two names apart.
_UNIT_IN_HEADING = re.compile(r"(?:[(\[]|\s/\s)(?!column \d)([^()\[\]]+)[)\]]?\s*$")


class UnknownColumnError(InputError, KeyError):
    """The error for a column that a table lacks. It is also a KeyError, as `Mapping.get` expects."""


class Table(Mapping[str, Floats]):
    """The columns of a data file, by name, as read-only float64 arrays. Made by `read`.

    A column is parsed when it is first asked for, so a bad cell in an unused column is no error.
    A column with empty cells is a masked array. Dates and times are seconds since the first row.

    Attributes
    ----------
    names : tuple of str
        The columns, in the file's order. One without a heading is called ``"column 3"``.
    source : str
        The file, with its sheet or tree.
    rows : int
        The number of data rows.
    lacks_times : bool
        Whether the settings above the table give a step, but no column is a time or runs in even steps.
    is_ordered : bool
        Whether the order of the columns may be taken to say which is x. It may not where the format sorts them.
    reading_options : tuple of str
        Which of ``separator``, ``decimal`` and ``dayfirst`` can have an effect on the file's format.
    roles : dict of str to str
        The columns that the file itself declares to be ``"x"``, ``"y"`` and so on, as NeXus and ROOT do.
    error_columns : dict of str to tuple of str
        Likewise for the errors of a column: the column that holds them, or the two for down and up.
    """

    def __init__(
        self,
        source: str,
        fields: Sequence[Field],
        lines: Sequence[int] | NDArray[np.int64],
        *,
        line_word: str = "row",
        notes: Sequence[str] = (),
        lacks_times: bool = False,
        is_ordered: bool = True,
    ) -> None:
        if not len(lines) or not fields:
            raise InputError(f"{source} has no rows of data.")
        self.source = source
        self.rows = len(lines)
        self.lacks_times = lacks_times
        self.is_ordered = is_ordered
        self.reading_options: tuple[str, ...] = ()
        self.names = distinct_names([each.name for each in fields])
        self._fields = dict(zip(self.names, fields, strict=True))
        self._index = NameIndex(self._fields)
        self.roles = {field.role: name for name, field in self._fields.items() if field.role}
        self.error_columns = {name: field.errors for name, field in self._fields.items() if field.errors}
        self._lines = lines
        self._line_word = line_word
        self._notes = (*notes, *self._notes_on_names())
        self._parsed: dict[str, ParsedColumn] = {}
        self._missing = Missing()
        self._restarts: dict[str, tuple[str, ...]] = {}

    @property
    def notes(self) -> tuple[str, ...]:
        """What the user should be told. Parsing a column may add to these, so look after taking the columns."""
        of_columns = (f"Column {name!r}: {note}" for name, column in self._parsed.items() for note in column.notes)
        abscissa = self.roles.get("x", "x" if "x" in self else self.names[0])
        return (*self._notes, *restart_notes(self, abscissa), *of_columns)

    def resolve(self, column: str | int) -> str:
        """Return the name of a column.

        Parameters
        ----------
        column : str or int
            A name, or a position from 1, which may be given as digits or as ``"column 3"``.
            Letter case and a unit in the heading may be left out where only one column then matches.

        Raises
        ------
        InputError
            If there is no such column.
        """
        if not isinstance(column, str):
            return self._name_at(operator.index(column))
        if column in self._fields:
            return column
        words = tidy(column)
        name = None if _match_position(words) else self._index.spelled(words)
        if name is not None:
            return name
        position = words.removeprefix("column ")
        if _match_position(position):
            return self._name_at(int(position))
        raise self._unknown(column)

    def headed(self, heading: str) -> list[str]:
        """Return the names of the columns that have this heading in the file."""
        return self._index.headed(heading)

    def errors(self, column: str | int) -> Floats | tuple[Floats, Floats] | None:
        """Return a column's errors, from cells like ``189+-13`` or as the file declares them; None if it has none.

        The asymmetric errors of a ROOT graph are the pair ``(down, up)``, which ``yerr`` takes as it is.
        Declared errors are given as standard errors in the unit of their values, however the file stores them.
        """
        name = self.resolve(column)
        sides = [self._declared_errors(each, name) for each in self._fields[name].errors]
        if sides:
            return sides[0] if len(sides) == 1 else (sides[0], sides[1])
        parsed = self._column(name)
        if parsed.errors is None:
            return None
        lacking = np.isnan(parsed.errors) & ~np.isnan(parsed.values)
        if lacking.any():
            problem = "the value has no error, though others in its column do. Write it like 189+-13."
            raise InputError(f"{self._cell(int(lacking.argmax()), name)}: {problem}")
        return _masked(parsed.errors)

    def label(self, column: str | int) -> str:
        """Return a column's name with its unit, for an axis: ``"time / s"``."""
        name = self.resolve(column)
        unit = self._declared_unit(name)
        return f"{name} / {unit}" if unit else name

    def unit(self, column: str | int) -> str:
        """Return a column's unit, as the file declares it or as its heading ends, like ``U (mV)``; or ``""``."""
        name = self.resolve(column)
        in_heading = _UNIT_IN_HEADING.search(name)
        return self._declared_unit(name) or (in_heading[1].strip() if in_heading else "")

    def line(self, row: int) -> int:
        """Return the line or sheet row, from 1, that holds the data row with this index."""
        return int(self._lines[row])

    def place(self, row: int) -> str:
        """Return `line` in words, for a message: ``"line 7"`` in a text file, ``"row 7"`` in any other."""
        return f"{self._line_word} {self.line(row)}"

    def __getitem__(self, column: str | int) -> Floats:
        return _masked(self._column(self.resolve(column)).values)

    def __contains__(self, name: object) -> bool:
        return name in self._fields

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __len__(self) -> int:
        return len(self.names)

    # Mapping would compare by parsing every column, and arrays have no single truth value.
    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __repr__(self) -> str:
        shown = ", ".join(map(repr, self.names[:_SHOWN_NAMES]))
        if len(self) > _SHOWN_NAMES:
            shown += ", ..."
        return encodable("\n".join([f"<Table {self.source}: {self.rows} rows of {shown}>", *self.notes]))

    def _repr_html_(self) -> str:
        from keenfit.files.notebook import as_html

        return as_html(self)

    def _unknown(self, column: str) -> UnknownColumnError:
        headed = self.headed(column)
        if len(headed) > 1:
            return UnknownColumnError(
                f"{self.source} has several columns headed {column!r}, as tables side by side do. "
                f"Give the full name of one: {', '.join(map(repr, headed[:_SHOWN_NAMES]))}."
            )
        return UnknownColumnError(f"{self.source} has no column {column!r}. {suggest(column, self.names)}")

    def _declared_unit(self, name: str) -> str:
        return self._column(name).unit or self._fields[name].unit

    def _declared_errors(self, stored: str, name: str) -> Floats:
        """Return the column `stored` as the standard errors of the column `name`."""
        field = self._fields[self.resolve(stored)]
        unit = self._fields[name].unit
        factor = error_factor(field.unit, unit)
        if factor is None:
            raise InputError(
                f"{self.source}: {name!r} is in {unit!r}, but its errors {stored!r} are in {field.unit!r}. "
                f"Give the errors yourself, with the factor between these units, as in --yerr '{stored}*1.0'."
            )
        factor *= field.to_standard_error
        if factor == 1:
            return self[stored]
        note = f"The standard errors of {name!r} are {stored!r} times {factor:g}, as the file declares."
        if note not in self._notes:
            self._notes += (note,)
        return _masked(self._column(self.resolve(stored)).values * factor)

    def _notes_on_names(self) -> list[str]:
        """Return a note on the headings that had to be told apart."""
        renamed = [
            name
            for position, (name, field) in enumerate(self._fields.items(), 1)
            if name.endswith(f" (column {position})") and name != field.name
        ]
        if not renamed:
            return []
        return [f"Headings that repeat, or that are another column's position, became {listed(map(repr, renamed))}."]

    def _name_at(self, position: int) -> str:
        if not 1 <= position <= len(self):
            raise UnknownColumnError(
                f"{self.source} has no column {position}: positions run from 1 to {len(self)}. "
                + suggest("", self.names)
            )
        return self.names[position - 1]

    def _column(self, name: str) -> ParsedColumn:
        if name not in self._parsed:
            try:
                self._parsed[name] = self._fields[name].checked(self._missing)
            except BadCellError as error:
                raise InputError(f"{self._cell(error.row, name)}: {error}") from None
        return self._parsed[name]

    def _cell(self, row: int, name: str) -> str:
        """Return the place of a cell, for a message."""
        position = f"column {self.names.index(name) + 1}"
        column = position if name == position else f"{position} ({name})"
        return f"{self.source}, {self.place(row)}, {column}"


# The functions below are for the readers and the command. They are no methods, so that users do not meet them.


def with_missing(table: Table, missing: Missing) -> Table:
    """Return a table whose columns are yet to be parsed, now set to read these numbers as empty cells."""
    table._missing = missing
    return table


def with_notes(table: Table, notes: Sequence[str]) -> Table:
    """Return a table that has just been read, now with these notes on its file too."""
    table._notes = (*table._notes, *notes)
    return table


def with_options(table: Table, *options: str) -> Table:
    """Return a table that has just been read, now with the names of the reading options that its format heeds."""
    table.reading_options = options
    return table


def restart_notes(table: Table, name: str) -> tuple[str, ...]:
    """Return a note if this column starts again, as x does where several runs were joined."""
    is_at_hand = name in table._parsed or table.rows <= _ROWS_CHECKED_UNASKED
    if name not in table._restarts and is_at_hand and len(table) > 1:
        table._restarts[name] = _found_restarts(table, name)
    return table._restarts.get(name, ())


def _found_restarts(table: Table, name: str) -> tuple[str, ...]:
    """Return the note of `restart_notes`, without counting the column among those that were used."""
    try:
        column = table._parsed.get(name) or table._fields[name].checked(table._missing)
    except (BadCellError, InputError):  # a fault in the column is reported if it is used
        return ()
    rows = restarts_in(column.values)
    if not len(rows):
        return ()
    places = listed([table.place(row) for row in rows], most=_SHOWN_RESTARTS)
    finding = f"Column {name!r} starts again on {places}, so the table may hold {len(rows) + 1} runs."
    return (f"{finding} They were read as one.",)


def _masked(values: Floats) -> Floats:
    """Return values read-only, and masked if any is NaN."""
    values.flags.writeable = False
    empty = np.isnan(values)
    return np.ma.MaskedArray(values, mask=empty) if empty.any() else values
