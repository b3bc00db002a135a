"""A text may hold several tables, one under another. They are offered here, and the chosen one is read."""

from __future__ import annotations

import re
from dataclasses import replace

from keenfit.errors import InputError
from keenfit.files.choosing import Choice, Sheet, chosen, offer
from keenfit.files.formats.survey import Survey, surveyed, table_of
from keenfit.files.layout.gaps import DOUBTFUL_GAP
from keenfit.files.layout.sections import Section, choices_of, sections_of, title_lines
from keenfit.files.layout.several import SeveralTablesError
from keenfit.files.layout.splitting import rows_of
from keenfit.files.table import Table


def read_only_table(survey: Survey) -> Table:
    """Return the table in a text. If there are several, the error lists them."""
    try:
        return table_of(survey)
    except SeveralTablesError as error:
        sections = _sections(survey)
        if len(sections) < 2:
            raise
        advice = offer(choices_of(sections, survey.layout.origin))
        raise SeveralTablesError(error.finding, error.if_one, advice) from None


def read_chosen_table(survey: Survey, sheet: Sheet) -> Table:
    """Return the table that `sheet` means."""
    sections = _sections(survey)
    choices = choices_of(sections, survey.layout.origin) or [Choice()]
    index, source = chosen(choices, sheet, survey.source)
    if len(choices) == 1:
        return table_of(surveyed(survey.text, source, survey.options))
    own = _surveyed_section(survey, sections, index, source)
    notes = [f"Table {index + 1} of {len(choices)} was read: {choices[index].extent}."]
    headings = own.layout.headings
    if index > 0 and not headings:
        first = _surveyed_section(survey, sections, 0, source).layout
        if first.headings and first.shape == own.layout.shape:
            headings = first.headings
            notes.append("It has no header, so its columns have the names of the first table's.")
    return table_of(own.with_layout(replace(own.layout, headings=headings, notes=notes + own.layout.notes)))


def _sections(survey: Survey) -> list[Section]:
    """Return the tables in a text. Two runs of rows are one table if they can be read as one without a doubt."""
    lines = survey.text.split(b"\n")

    def are_one(first: int, last: int, has_empty_line: bool) -> bool:
        span = b"\n".join(lines[first - 1 : last])
        try:
            notes = table_of(surveyed(span, "", survey.options)).notes
        except InputError as error:
            # Any other fault is reported when its table is chosen; a cut here would hide it.
            return not isinstance(error, SeveralTablesError) and not has_empty_line
        return not (has_empty_line and any(note.endswith(DOUBTFUL_GAP) for note in notes))

    return sections_of(rows_of(survey.text, survey.separator), survey.layout, are_one)


def _surveyed_section(whole: Survey, sections: list[Section], index: int, source: str) -> Survey:
    """Return the survey of one table by itself. Empty lines above it let its own keep their numbers."""
    skipped = sections[index].start - 1
    end = sections[index + 1].start - 1 if index + 1 < len(sections) else None
    lines = [b""] * skipped + whole.text.split(b"\n")[skipped:end]
    first_line = surveyed(b"\n".join(lines), source, whole.options).layout.first_line
    for line in title_lines(sections, index):
        is_taken_for_data = line >= first_line and re.search(rb"\d", lines[line - 1])
        if is_taken_for_data:
            lines[line - 1] = b"#" + lines[line - 1]
    return surveyed(b"\n".join(lines), source, whole.options)
