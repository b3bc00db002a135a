"""A text file is decoded here, and handed to the reader of its format or to the stages of `files.layout`."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from keenfit.files.choosing import Sheet, require_only_table
from keenfit.files.formats import bulk
from keenfit.files.formats.astronomy import astronomical_format, read_astronomical
from keenfit.files.formats.clean_text import read_clean
from keenfit.files.formats.damage import judged_ending, without_zeros
from keenfit.files.formats.decoding import as_utf8, normalised, with_plain_line_ends
from keenfit.files.formats.emsa import is_emsa, read_emsa
from keenfit.files.formats.jcamp import is_jcamp, read_jcamp
from keenfit.files.formats.spectra import is_mca, is_spe, read_mca, read_spe
from keenfit.files.formats.spice import is_ac_analysis, with_pairs_split
from keenfit.files.formats.stacked import read_chosen_table, read_only_table
from keenfit.files.formats.survey import surveyed, without_hint
from keenfit.files.layout.packed import counting_line, refuse_packed
from keenfit.files.layout.splitting import offset_of
from keenfit.files.options import OF_TEXT, CellOptions
from keenfit.files.table import Table, with_notes, with_options

_MARK_BYTES = 1 << 16  # an instrument's format shows within these


class _SpectrumFormat(NamedTuple):
    """A format with one spectrum in a file. `shows_in` searches a text between two offsets."""

    shows_in: Callable[[bytes, int, int], object]
    read: Callable[[str, str], Table]


_SPECTRA = (_SpectrumFormat(is_spe, read_spe), _SpectrumFormat(is_mca, read_mca), _SpectrumFormat(is_emsa, read_emsa))


def read_text(data: bytes, source: str, sheet: Sheet, options: CellOptions) -> Table:
    """Return the only table in a text file's bytes, or the chosen one."""
    table = _read_large(data, source, options) if sheet is None else None
    if table is not None:
        return with_options(table, *OF_TEXT)
    text, notes = without_zeros(as_utf8(data), source)
    text = with_plain_line_ends(text)
    table = _read_specified(text, source, sheet, options)
    if table is None:
        table = with_options(_read_unspecified(text, source, sheet, options), *OF_TEXT)
    return with_notes(table, notes)


def _read_large(data: bytes, source: str, options: CellOptions) -> Table | None:
    """Return the table of a large file of plain rows without decoding all of it, or None for any other file."""
    raw_head = bulk.head_of_large_file(data)
    if raw_head is None or b"\0" in raw_head or options.missing.words:
        return None
    head = normalised(raw_head)
    return None if _has_own_reader(head) else read_clean(data, raw_head, head, source, options)


def _has_own_reader(head: bytes) -> bool:
    is_spectrum = any(spectrum.shows_in(head, 0, _MARK_BYTES) for spectrum in _SPECTRA)
    return bool(is_spectrum or is_jcamp(head, 0, _MARK_BYTES) or is_ac_analysis(head) or astronomical_format(head))


def _read_specified(text: bytes, source: str, sheet: Sheet, options: CellOptions) -> Table | None:
    """Return the table of a format that has a specification, or None if the text is in no such format."""
    if is_jcamp(text, 0, _MARK_BYTES):
        return read_jcamp(text.decode(), source, sheet)
    for spectrum in _SPECTRA:
        if spectrum.shows_in(text, 0, _MARK_BYTES):
            require_only_table(sheet, source)
            return spectrum.read(text.decode(), source)
    kind = astronomical_format(text)
    return None if kind is None else read_astronomical(text.decode(), kind, source, sheet, options)


def _read_unspecified(text: bytes, source: str, sheet: Sheet, options: CellOptions) -> Table:
    """Return the only table or the chosen one, of text whose layout must be found from its rows."""
    if is_ac_analysis(text):
        text = with_pairs_split(text)
    text, options = without_hint(options.missing.respelled_text(text), options)
    survey = surveyed(text, source, options)
    refuse_packed(survey.plan, text)
    ending = judged_ending(text, survey.separator)
    notes = ending.notes
    count = counting_line(survey.plan, text)
    if count:
        notes += survey.layout.origin.skipped_note([count], "which counts the rows")
        survey = surveyed(_with_line_emptied(text, count.line), source, options)
    if ending.is_cut:
        survey = survey.without_last_line()
    table = read_only_table(survey) if sheet is None else read_chosen_table(survey, sheet)
    return with_notes(table, notes)


def _with_line_emptied(text: bytes, line: int) -> bytes:
    """Return a text with one line empty, so that the others keep their numbers."""
    start = offset_of(text, line)
    return text[:start] + text[text.index(b"\n", start) :]
