"""Delimited and whitespace text."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice

import charset_normalizer
import numpy as np
import pyarrow as pa

from keenfit.errors import InputError
from keenfit.files.choosing import Choice, Sheet, chosen, offer, source_of
from keenfit.files.formats.astronomy import astronomical_format, read_astronomical
from keenfit.files.formats.bulk import Block, read_as_numbers, read_as_text
from keenfit.files.formats.damage import COMPARED_ROWS, judged_last_row, without_zeros
from keenfit.files.formats.emsa import is_emsa, read_emsa
from keenfit.files.formats.foreign import binary_error, is_binary, refuse_unless_table
from keenfit.files.formats.jcamp import is_jcamp, read_jcamp
from keenfit.files.formats.spectra import is_mca, is_spe, read_mca, read_spe
from keenfit.files.formats.spice import is_ac_analysis, with_pairs_split
from keenfit.files.layout.assembly import Plan
from keenfit.files.layout.body import Body
from keenfit.files.layout.boundaries import DOUBTFUL_GAP, SeveralTablesError
from keenfit.files.layout.cells import quoted
from keenfit.files.layout.columns import SAMPLE_CELLS, TextColumn, decimal_mark, fields_of, trimmed
from keenfit.files.layout.numerals import DecimalMark, plain_numbers
from keenfit.files.layout.packed import counting_line, refuse_packed
from keenfit.files.layout.rows import HEAD_ROWS, Row, skipped_note
from keenfit.files.layout.sections import Section, choices_of, sections_of, title_lines
from keenfit.files.layout.separators import find_separator, named_separator
from keenfit.files.layout.splitting import SPACES, TABS, rows_of
from keenfit.files.layout.start import Layout, head_of
from keenfit.files.options import OF_TEXT, CellOptions
from keenfit.files.table import Table, with_notes, with_options

HEAD_BYTES = 1 << 20
"""The layout of a file over twice this size is first sought in this much of it."""

TAIL_BYTES = 1 << 16
"""This much of a file's end is always read row by row, because it may hold a footer."""

_SPECTRA = ((is_spe, read_spe), (is_mca, read_mca), (is_emsa, read_emsa))
_BATCH_ROWS = 1 << 16
_MARK_BYTES = 1 << 16  # an instrument's format shows within these
# In order of preference: a few letters in a header are too little to guess from, and a wrong guess garbles ± and µ.
_ENCODINGS = ["utf_8", "utf_16", "utf_32", "cp1252", "latin_1"]


def read_text(data: bytes, source: str, sheet: Sheet, options: CellOptions) -> Table:
    """The only table in a text file's bytes, or the chosen one."""
    may_be_clean = sheet is None and not options.missing.words and len(data) > 2 * HEAD_BYTES
    table = _read_clean(data, source, options) if may_be_clean else None
    if table is not None:
        return with_options(table, *OF_TEXT)
    text, notes = without_zeros(_decoded(data), source)
    text = _with_plain_line_ends(text)
    table = _read_instrument(text, source, sheet, options)
    if table is None:
        table = with_options(_read_general(text, source, sheet, options), *OF_TEXT)
    return with_notes(table, notes)


def _read_instrument(text: bytes, source: str, sheet: Sheet, options: CellOptions) -> Table | None:
    """Return the table of a format that has a specification, or None if the text is in no such format."""
    if is_jcamp(text, 0, _MARK_BYTES):
        return read_jcamp(text.decode(), source, sheet)
    for is_format, read_format in _SPECTRA:
        if is_format(text, 0, _MARK_BYTES):
            chosen([Choice()], sheet, source)
            return read_format(text.decode(), source)
    kind = astronomical_format(text)
    return None if kind is None else read_astronomical(text.decode(), kind, source, sheet, options)


def _has_own_reader(head: bytes) -> bool:
    is_spectrum = any(is_format(head, 0, _MARK_BYTES) for is_format, _ in _SPECTRA)
    return bool(is_spectrum or is_jcamp(head, 0, _MARK_BYTES) or is_ac_analysis(head) or astronomical_format(head))


def _read_general(text: bytes, source: str, sheet: Sheet, options: CellOptions) -> Table:
    """Return the only table or the chosen one, of text whose layout must be found from its rows."""
    if is_ac_analysis(text):
        text = with_pairs_split(text)
    text, options = _without_hint(options.missing.respelled_text(text), options)
    separator, plan = _survey(text, source, options)
    refuse_packed(plan.head, text, plan.layout, source)
    is_cut, notes = _judged_ending(text, separator)
    count = counting_line(plan.head, text, plan.layout)
    if count:
        notes += skipped_note([count], "line", "which counts the rows")
        text = text[: _offset_of(text, count.line)] + text[_offset_of(text, count.line + 1) - 1 :]
        separator, plan = _survey(text, source, options)
    if is_cut:
        text = text[: text.rfind(b"\n") + 1]
    if sheet is not None:
        return with_notes(_read_section(text, _sections(text, separator, plan, options), source, sheet, options), notes)
    try:
        return with_notes(_table(text, separator, plan, source, options), notes)
    except SeveralTablesError as error:
        sections = _sections(text, separator, plan, options)
        if len(sections) < 2:
            raise
        raise SeveralTablesError(error.finding, error.if_one, offer(choices_of(sections))) from None


def _judged_ending(text: bytes, separator: str) -> tuple[bool, list[str]]:
    """Return whether the last line was surely cut short, and a note if it may have been."""
    if text[-1:].isspace():
        return False, []
    start = len(text) + 1
    for _ in range(COMPARED_ROWS):
        start = text.rfind(b"\n", 0, max(0, start - 1)) + 1
    rows = list(rows_of(text, separator, start, text.count(b"\n", 0, start) + 1))
    ends_in_row = rows and rows[-1].line == text.count(b"\n") + 1 and not rows[-1].comment
    return judged_last_row(rows) if ends_in_row else (False, [])


def _sections(text: bytes, separator: str, plan: Plan, options: CellOptions) -> list[Section]:
    lines = text.split(b"\n")

    def are_one(first: int, last: int, has_empty_line: bool) -> bool:
        span = b"\n".join(lines[first - 1 : last])
        try:
            notes = _table(span, *_survey(span, "", options), "", options).notes
        except InputError as error:
            # Any other fault is reported when its table is chosen; a cut here would hide it.
            return not isinstance(error, SeveralTablesError) and not has_empty_line
        return not (has_empty_line and any(note.endswith(DOUBTFUL_GAP) for note in notes))

    return sections_of(rows_of(text, separator), plan.layout, are_one)


def _read_section(text: bytes, sections: list[Section], source: str, sheet: Sheet, options: CellOptions) -> Table:
    choices = choices_of(sections) or [Choice()]
    index = chosen(choices, sheet, source)
    if len(choices) == 1:
        return _table(text, *_survey(text, source, options), source, options)
    source = source_of(choices, index, source)
    own, separator, plan = _surveyed_section(text, sections, index, source, options)
    layout, notes = plan.layout, [f"Table {index + 1} of {len(choices)} was read: {choices[index].extent}."]
    if index and not layout.headings:
        first = _surveyed_section(text, sections, 0, source, options)[2].layout
        if first.headings and first.shape == layout.shape:
            layout = replace(layout, headings=first.headings)
            notes.append("It has no header, so its columns have the names of the first table's.")
    plan = replace(plan, layout=replace(layout, notes=notes + layout.notes))
    return _table(own, separator, plan, source, options)


def _surveyed_section(
    text: bytes, sections: list[Section], index: int, source: str, options: CellOptions
) -> tuple[bytes, str, Plan]:
    """The text of one table, in which empty lines keep the numbers of the others, its separator and its layout."""
    start, end = sections[index].start, sections[index + 1].start - 1 if sections[index + 1 :] else None
    lines = [b""] * (start - 1) + text.split(b"\n")[start - 1 : end]
    first_line = _survey(b"\n".join(lines), source, options)[1].layout.first_line
    for line in title_lines(sections, index):
        if line >= first_line and any(char in lines[line - 1] for char in b"0123456789"):
            lines[line - 1] = b"#" + lines[line - 1]
    own = b"\n".join(lines)
    return own, *_survey(own, source, options)


def _table(data: bytes, separator: str, plan: Plan, source: str, options: CellOptions) -> Table:
    body = plan.body(source, "line")
    blocks = list(_blocks(data, separator, body))
    if not blocks:
        raise _no_data(data, source)
    columns = [
        TextColumn(heading, pa.chunked_array([chunk for cells, _ in blocks for chunk in cells[i].chunks], pa.string()))
        for i, heading in enumerate(plan.layout.columns)
    ]
    fields = fields_of(columns, decimal_mark(columns, options.decimal, separator), options.dayfirst)
    return plan.table(body, fields, np.concatenate([lines for _, lines in blocks]))


def _without_hint(text: bytes, options: CellOptions) -> tuple[bytes, CellOptions]:
    """Excel's first line, which names the separator."""
    if declared := re.match(rb'"?sep=([\t,;|])"?(?=\n)', text):
        return text[declared.end() :], replace(options, separator=options.separator or declared[1].decode())
    return text, options


def _survey(data: bytes, source: str, options: CellOptions) -> tuple[str, Plan]:
    """The separator and the layout of normalised text."""
    refuse_unless_table(data, source)
    choice = options.separator
    separator = find_separator(data, source, options.decimal) if choice is None else named_separator(choice)
    plan = Plan.of(head_of(rows_of(data, separator)), "line", separator not in (SPACES, TABS))
    if plan is None:
        raise _no_data(data, source)
    if separator == "," and choice is None:
        _refuse_split_decimals(plan.layout, source)
    return separator, plan


def _read_clean(data: bytes, source: str, options: CellOptions) -> Table | None:
    """The same table sooner, without decoding the file, if nothing but plain rows follows its header."""
    raw_head = data[: data.rfind(b"\n", 0, HEAD_BYTES) + 1]
    head, options = _without_hint(_normalised(raw_head), options)
    if b"\0" in raw_head or _has_own_reader(head):
        return None
    try:
        separator, plan = _survey(head, source, options)
        body = plan.body(source, "line")
    except InputError:
        return None
    layout = plan.layout
    refuse_packed(plan.head, data, layout, source)
    if counting_line(plan.head, data, layout):
        return None
    width = layout.shape.width
    # A run of blanks is one separator in aligned columns, but Arrow would see an empty cell in it.
    aligned = separator in (SPACES, TABS) and width > 1
    if aligned or layout.width != width or head.count(b"\n") != raw_head.count(b"\n"):
        return None
    sample = list(islice(rows_of(head, separator, _offset_of(head, layout.first_line)), SAMPLE_CELLS))
    mark = DecimalMark.among((cell for row in sample for cell in row.cells), options.decimal, separator)
    cells, _ = _as_block(sample, width)
    numeric = [i for i in layout.shape.value_columns if plain_numbers(trimmed(cells[i]), mark) is not None]
    tail = data[-TAIL_BYTES:]
    end = len(data) - len(tail) + len(tail.rstrip(b"\r\n"))
    last_rows = list(rows_of(_normalised(data[data.rfind(b"\n", 0, end) + 1 : end]), separator))
    if not numeric or not last_rows or last_rows[-1].is_summary or not layout.shape.is_typical(last_rows[-1]):
        return None
    if _judged_ending(_normalised(tail[tail.find(b"\n") + 1 :]), separator)[1]:
        return None

    start = _offset_of(raw_head, layout.first_line)
    bulk = read_as_numbers(data, (start, end), separator[0], mark.likeliest, width, numeric)
    if bulk is None:
        return None
    columns = []
    for index, (heading, column) in enumerate(zip(layout.columns, bulk, strict=True)):
        if index not in numeric:
            columns.append(TextColumn(heading, column))
            continue
        numbers = np.asarray(column)
        if len(numbers) - np.count_nonzero(np.isfinite(numbers)) != column.null_count:
            return None  # the message about a NaN quotes its text
        columns.append(TextColumn(heading, pa.chunked_array([], pa.string()), numbers))
    lines = range(layout.first_line, layout.first_line + len(bulk[0]))
    return plan.table(body, fields_of(columns, mark, options.dayfirst), lines)


def _offset_of(data: bytes, line: int) -> int:
    offset = 0
    for _ in range(line - 1):
        offset = data.index(b"\n", offset) + 1
    return offset


def _normalised(data: bytes) -> bytes:
    return _with_plain_line_ends(_decoded(data))


def _decoded(data: bytes) -> bytes:
    """Return text as UTF-8. A Ctrl-Z is how DOS programs end a file."""
    valid = charset_normalizer.from_bytes(data, cp_isolation=_ENCODINGS, threshold=math.inf, preemptive_behaviour=False)
    data = str(min(valid, key=lambda text: _ENCODINGS.index(text.encoding))).encode()
    for stray in (b"\x1a", "\ufeff".encode()):
        data = data.replace(stray, b"") if stray[:1] in data else data
    return data


def _with_plain_line_ends(text: bytes) -> bytes:
    if b"\r" not in text:
        return text
    return text.replace(b"\r\r\n", b"\n").replace(b"\r\n", b"\n").replace(b"\r", b"\n")


def _blocks(data: bytes, separator: str, body: Body) -> Iterator[Block]:
    line = body.layout.first_line
    start = _offset_of(data, line)
    end = data.rfind(b"\n", 0, max(0, _end_of_content(data) - TAIL_BYTES)) + 1
    if end > start and (bulk := read_as_text(data[start:end], separator, body.layout)):
        columns, filled = bulk
        yield columns, line + filled
        line, start = line + data.count(b"\n", start, end), end
    rows = body.data_rows(rows_of(data, separator, start, line))
    while batch := list(islice(rows, _BATCH_ROWS)):
        yield _as_block(batch, body.layout.width)


def _end_of_content(data: bytes) -> int:
    end = len(data)
    while end and not data[max(0, end - 4096) : end].strip(b' \t\n,;|"'):
        end = max(0, end - 4096)
    return end


def _as_block(rows: list[Row], width: int) -> Block:
    columns = ([row.cells[i] if i < len(row.cells) else "" for row in rows] for i in range(width))
    return [pa.chunked_array([cells], pa.string()) for cells in columns], np.array([row.line for row in rows])


def _refuse_split_decimals(layout: Layout, source: str) -> None:
    """Under "x,y", the line "1,5,2,5" is not four columns."""
    row = layout.example
    names = layout.titles[-1].cells if layout.titles and not layout.headings else []
    if 1 < len(names) < len(row.cells) and all(cell.lstrip("+-").isdigit() for cell in row.cells):
        raise InputError(
            f"{source}, line {row.line}: {quoted(row.text)} has {len(row.cells)} cells under {len(names)} names. "
            'If its commas are also decimal marks, save the file with semicolons; if not, give separator="," '
            "(--separator ,)."
        )


def _no_data(data: bytes, source: str) -> InputError:
    if is_binary(data):
        return binary_error(data, source)
    first = data[:1000].decode(errors="ignore").strip().partition("\n")[0]
    if not first:
        return InputError(f"{source} is empty.")
    where = f" in its first {HEAD_ROWS} lines" if data.count(b"\n") > HEAD_ROWS else ""
    return InputError(
        f"{source} has no rows of numbers{where}. It begins with {quoted(first)}. "
        "If its cells are separated by something unusual, give separator= (--separator)."
    )
