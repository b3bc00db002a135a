"""A command's data: its file, and which column plays which role."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np

from keenfit.cli.expressions import Computed, computed, looks_like_a_formula
from keenfit.cli.options import Shared
from keenfit.cli.parsing import refuse_idle
from keenfit.containers.unit_names import error_factor
from keenfit.errors import InputError, listed
from keenfit.files.formats.parquet_folders import is_pattern
from keenfit.files.formats.parquet_sets import ParquetSet
from keenfit.files.missing import Missing
from keenfit.files.reading import read
from keenfit.files.table import Table, UnknownColumnError, restart_notes

# A message lists so many of the columns that some words could mean, and so many of all the columns.
_MOST_CHOICES = 20
_MOST_COLUMNS_LISTED = 60


def variances_role(role: str) -> str:
    """Return the role of the column that has the variances of the counts in this role."""
    return "variances" if role == "counts" else f"the variances of {role}"


def _reading_options(shared: Shared) -> dict[str, str]:
    """Return the options for reading that were given, each by its name in Python and as it was typed."""
    words = {"sheet": "--sheet", "decimal": "--decimal", "separator": "--separator"}
    words["dayfirst"] = "--dayfirst" if shared.dayfirst else "--monthfirst"
    return {name: word for name, word in words.items() if getattr(shared, name) is not None}


class Source:
    """A source is one file, from which columns are taken for their roles, such as x and yerr.

    ``used`` records each role's column as it is taken. ``guessed`` says that the user named none of the needed ones.
    ``streamed`` data is a set of Parquet files, which is not read into memory.
    """

    def __init__(self, path: str, shared: Shared, is_alone: bool = True) -> None:
        self.path = path
        self.used: dict[str, str] = {}
        self.guessed = False
        # Roles and columns, without the errors that come in the cells of their values.
        self._taken: list[tuple[str, str]] = []
        self._computed: dict[str, Computed] = {}
        self._notes_on_units: list[str] = []
        self.streamed = is_pattern(path) or shared.scheduler is not None
        options: Any = {key: getattr(shared, key) for key in ("sheet", "decimal", "separator", "dayfirst")}
        # Among several files, an option may be meant for another.
        given = _reading_options(shared) if is_alone else {}
        if self.streamed:
            refuse_idle(dict.fromkeys(given.values(), True), "on Parquet files that are read as one data set")
            self.contents: Any = ParquetSet(path, Missing.of(shared.missing))
        else:
            self.contents = read(path, missing=shared.missing, **options)
            heeded = ["sheet"] if self.is_histogram else ["sheet", *self.table.reading_options]
            refuse_idle({word: name not in heeded for name, word in given.items()}, f"on the format of {path}")

    @property
    def is_histogram(self) -> bool:
        """Whether the file holds a histogram, and no table."""
        return not isinstance(self.contents, Table)

    @property
    def is_spectrum(self) -> bool:
        """Whether the file holds counts in channels."""
        return (self.heading("x"), self.heading("y")) == ("channel", "counts")

    @property
    def is_efficiency(self) -> bool:
        """Whether the file declares counts of trials and of those that passed, as a TEfficiency does."""
        return "passed" in self.table.roles

    @property
    def table(self) -> Table:
        """The table in the file. A histogram is refused."""
        if not isinstance(self.contents, Table):
            raise InputError(f"{self.path} is a histogram. Fit it with: keenfit binned FILE FORMULA")
        return self.contents

    def resolve(self, column: str) -> str:
        """Return the full name of a column, or refuse if the words could mean another as well."""
        name = self.table.resolve(column)
        others = [other for other in self.table.headed(column) if other != name]
        if not others:
            return name
        choices = [f"'{self._by_position(choice)}' for {choice!r}" for choice in (name, *others)]
        raise InputError(
            f"{self.table.source}: {column.strip()!r} could mean more than one column, by heading or by position. "
            f"Give {' or '.join(choices[:_MOST_CHOICES])}."
        )

    def _by_position(self, name: str) -> str:
        return f"column {self.table.names.index(name) + 1}"

    def check_roles(self) -> None:
        """Refuse a column that has two roles, except where it can honestly have both."""
        for (role, name), (other, other_name) in combinations(self._taken, 2):
            if name == other_name and {role, other} != {"xerr", "yerr"} and other != variances_role(role):
                raise InputError(
                    f"{self.table.source}: the column {name!r} is used twice, as {role} and as {other}. "
                    f"Give each its own column. The file has: {self._columns()}."
                )

    def take(self, role: str, column: str | None) -> Any:
        """Return the values of a column or of a formula of columns, and record its role. None gives None."""
        if column is None:
            return None
        try:
            self.used[role] = self.resolve(column)
        except UnknownColumnError as unknown:
            if self.streamed or not looks_like_a_formula(column):
                raise
            return self._take_formula(role, column, unknown)
        self._taken.append((role, self.used[role]))
        values = self.table[self.used[role]]
        if np.ma.is_masked(values) and np.ma.getmaskarray(values).all():
            raise InputError(f"{self.table.source}: the column {self.used[role]!r} is empty.")
        return values

    def _take_formula(self, role: str, text: str, unknown: UnknownColumnError) -> Any:
        """Return the values of a formula of columns. If it may as well be a misspelt heading, ``unknown`` is raised."""
        try:
            self._computed[role] = computed(self.table, text, self.resolve)
        except InputError as error:
            is_surely_a_formula = isinstance(error, UnknownColumnError) or "^" in text or "*" in text
            raise (error if is_surely_a_formula else unknown) from None
        self.used[role] = " ".join(text.split())
        return self._computed[role].values

    def errors(self, role: str, of: str) -> Any:
        """Return the errors of the column in the role ``of``: those in its cells, or those that the file declares."""
        if of in self._computed:
            errors: Any = self._computed[of].errors
            columns: Sequence[str] = ()
        else:
            errors = self.table.errors(self.used[of])
            columns = self.table.error_columns.get(self.used[of], ())
        if errors is not None:
            self.used[role] = " and ".join(columns) or self.used[of]
        return errors

    def unit(self, role: str) -> str:
        """Return the unit that the file gives to the column in this role. A formula of columns has none."""
        return "" if role in self._computed or self.streamed else self.table.unit(self.used[role])

    def take_errors(self, role: str, column: str, of: str) -> Any:
        """Return a column of errors in the unit of the column in the role ``of``, or refuse one in another unit."""
        errors = self.take(role, column)
        own = self.unit(role)
        wanted = self.unit(of)
        factor = error_factor(own, wanted)
        if own == "%" and wanted != "%":
            raise InputError(
                f"The errors {self.used[role]!r} are in %. If that is a share of each value, give them as a formula of"
                f" the two columns, such as --{of}err 'col3*col2/100'; if not, as one of their own, such as 'col3*1'."
            )
        if factor == 1:
            return errors
        if factor is None:
            self._notes_on_units.append(f"The errors {self.used[role]!r} ({own}) are taken to be in {wanted}.")
            return errors
        self._notes_on_units.append(f"The errors {self.used[role]!r} are converted from {own} to {wanted}.")
        return errors * factor

    def label(self, role: str) -> str:
        """Return the label of an axis for the column in this role."""
        return self.used[role] if role in self._computed else self.table.label(self.used[role])

    def heading(self, role: str) -> str | None:
        """Return the column that the file declares to have this role, or else the one whose header says it."""
        if role in self.table.roles:
            return self.table.roles[role]
        try:
            return self.table.resolve(role)
        except UnknownColumnError:
            return None

    def needed(self, given: Mapping[str, str | None], others: Sequence[str | None] = ()) -> list[str]:
        """Return the columns for these roles: those given or declared; or else by their headers, or the only ones
        apart from ``others``."""
        self.guessed = not any(given.values())
        if self.guessed:
            columns = self._guessed_columns(list(given), others)
        else:
            columns = [column or self.table.roles.get(role) for role, column in given.items()]
        if None in columns:
            raise self._unsettled([role for role, column in given.items() if not column])
        return [column for column in columns if column is not None]

    def _guessed_columns(self, roles: Sequence[str], others: Sequence[str | None]) -> list[str | None]:
        """Return the column for each role by its heading, or else by its position, or None where neither tells."""
        headed = [self.heading(role) for role in roles]
        taken = {self.heading(one) for one in others if one}
        for errors in self.table.error_columns.values():
            taken.update(errors)
        spare = [name for name in self.table.names if name not in taken]
        if len(spare) != len(roles) or self._is_order_in_doubt(spare, headed):
            return headed
        unnamed = (self._unmistakable(name) for name in spare if name not in headed)
        return [column or next(unnamed) for column in headed]

    def _unsettled(self, roles: Sequence[str]) -> InputError:
        """Return the error that asks for these roles. Once one is given, headings no longer choose the others."""
        options = [f"--{role}" for role in roles if role not in self.table.roles]
        which = "columns" if len(options) > 1 else "column"
        message = f"Say which {which} to use, with {listed(options)}. {self.table.source} has: {self._columns()}."
        if self.table.lacks_times:
            message += " If x is only given as a step above the table, add a column for it."
        return InputError(message)

    def _is_order_in_doubt(self, names: Sequence[str], headed: Sequence[str | None]) -> bool:
        """Return whether these columns may not be in the order of their roles.

        `headed` has, for each role, the column that its heading or the file gives to it, if there is one.
        """
        has_declared_x = "x" in self.table.roles and self.table.roles["x"] in headed
        if len(names) < 2 or (len(names) == 2 and has_declared_x):
            return False  # nothing is left to choose by position
        is_contradicted = any(column not in (None, name) for name, column in zip(names, headed, strict=True))
        has_errors = any(self.heading(role) in names for role in ("xerr", "yerr"))
        if is_contradicted or has_errors or not self.table.is_ordered:
            return True
        # Times are nearly always x, so they are out of place in the second column.
        first_is_time, second_is_time = (" / s since " in self.table.label(name) for name in names[:2])
        return second_is_time and not first_is_time

    def _unmistakable(self, name: str) -> str:
        """Return words for a column that can mean no other."""
        return self._by_position(name) if len(self.table.headed(name)) > 1 else name

    def _columns(self) -> str:
        """Return the positions and names of the columns, for a message."""
        columns = [f"{position} {name!r}" for position, name in enumerate(self.table.names, 1)]
        if len(columns) > _MOST_COLUMNS_LISTED:
            columns[_MOST_COLUMNS_LISTED:] = ["..."]
        return ", ".join(columns)

    @property
    def notes(self) -> list[str]:
        """What the user should know of how the file was read and used."""
        if self.is_histogram:
            return []
        notes = [*self.table.notes, *self._notes_on_errors("x"), *self._notes_on_errors("y"), *self._notes_on_units]
        if "x" in self.used and "x" not in self._computed and not self.streamed:
            notes += restart_notes(self.table, self.used["x"])
        unused = self._unused()
        if unused:
            notes.append(f"Not used: {listed(unused)}.")
        return list(dict.fromkeys(notes))

    def _notes_on_errors(self, role: str) -> list[str]:
        """Return a note if a formula has a plain column as its errors, which may be those of its argument."""
        errors = role + "err"
        if role not in self._computed or errors not in self.used or errors in self._computed:
            return []
        if self.used[errors] == self.used[role]:
            return []  # they were carried through the formula from its cells
        return [
            f"{self.used[errors]} is taken as the error of {self.used[role]} itself. If it is not, give --{errors} a"
            " formula too."
        ]

    def _unused(self) -> list[str]:
        """Return the quoted names of the columns that the user may have expected to be used."""
        offered: Sequence[str | None] = self.table.names
        if self.is_efficiency:
            offered = []
        elif self.table.roles or not self.guessed:
            # Where the user or the file chose, errors are worth a word: without them the fit weighs all points alike.
            offered = [self.table.roles.get("y"), self.heading("yerr"), self.heading("xerr")]
        used = {*self.used.values(), *(name for own in self._computed.values() for name in own.columns)}
        return [repr(name) for name in offered if name and name not in used]

    def description(self) -> str:
        """Return what a summary says of the data: the file, the roles of its columns, and the notes."""
        if self.is_histogram:
            return self.path
        roles = ", ".join(f"{role} = {name}" if role != name else name for role, name in self.used.items())
        return "\n".join([f"{self.table.source}, {self.table.rows:,} rows; {roles}", *self.notes])

    @contextlib.contextmanager
    def with_places(self) -> Iterator[None]:
        """Turn an error about an index into one about the line and the column of the file."""
        try:
            yield
        except InputError as error:
            if error.index is None or error.argument not in self.used:
                raise
            place = f"{self.table.source}, {self.table.place(error.index)}, column {self.used[error.argument]!r}"
            raise InputError(f"{place}: {str(error).replace(f' at index {error.index}', '', 1)}") from None
