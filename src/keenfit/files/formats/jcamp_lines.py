"""The lines of a JCAMP-DX table hold plain numbers (AFFN, PAC), or digits packed into letters (SQZ, DIF, DUP)."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keenfit.files.fields import Floats
from keenfit.files.formats.text_lines import Line
from keenfit.files.layout.cells import quoted

MAX_POINTS = 1 << 23  # a few letters can repeat a value without end

# A sum of differences may miss the value that is repeated as its check by this much rounding.
_RELATIVE_ROUNDING = 1e-12
_ABSOLUTE_ROUNDING = 1e-9

_DECIMAL = r"[-+]?(?:\d++\.?\d*+|\.\d++)"
_PLAIN = re.compile(rf"{_DECIMAL}(?:[eE][-+]?\d++)?+(?![.])|\?")
# Here E is the digit 5, unless it is plainly an exponent.
_PACKED = re.compile(rf"[-+]?\d++\.\d*+[eE][-+]\d++|(?:{_DECIMAL}|[@%A-Za-s]\d*+(?:\.\d*+)?+)(?![.])|\?")
_SEPARATORS = re.compile(r"[\s,;]*")
_WORD = re.compile(r"[^\s,;]+")


def _digits(from_zero: str, from_minus_one: str) -> dict[str, str]:
    """Return the signed digit that each of these letters stands for."""
    positive = {letter: str(digit) for digit, letter in enumerate(from_zero)}
    negative = {letter: str(-digit) for digit, letter in enumerate(from_minus_one, 1)}
    return positive | negative


# A letter is the first digit of a value (SQZ), of a difference (DIF), or of a count of repeats (DUP).
_VALUE = _digits("@ABCDEFGHI", "abcdefghi")
_DIFFERENCE = _digits("%JKLMNOPQR", "jklmnopqr")
_REPEAT = {letter: str(digit) for digit, letter in enumerate("STUVWXYZs", 1)}


class DamagedLineError(Exception):
    """A fault on one line. The reader of the file adds the file's name."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


class Ordinates(NamedTuple):
    """The values of y, and the line of each. `x` is what opens each line, and `at` the index of the point it is for."""

    y: Floats
    lines: list[int]
    x: Floats
    at: list[int]


def points(rows: Sequence[Line], symbols: str) -> tuple[Floats, list[int]]:
    """Return a table like (XY..XY) with a column for each symbol, and the line of each point."""
    values: list[float] = []
    lines: list[int] = []
    for line, text in rows:
        words = _WORD.findall(text)
        count, rest = divmod(len(words), len(symbols))
        if rest:
            raise DamagedLineError(line, f"{quoted(text)} is not whole points of the form ({symbols})")
        for word, symbol in zip(words, symbols * count, strict=True):
            if symbol == "M":  # a multiplicity is a letter, such as D for a doublet
                values.append(math.nan)
            elif _PLAIN.fullmatch(word):
                values.append(_value(word))
            else:
                raise DamagedLineError(line, f"{quoted(word)} is not a number")
        lines += [line] * count
    return np.array(values).reshape(-1, len(symbols)), lines


def ordinates(rows: Sequence[Line]) -> Ordinates:
    """Return a table like (X++(Y..Y)). After a line that ends in a difference, the next repeats its last y."""
    is_plain = all(_is_made_of(_PLAIN, row.text) and len(_PLAIN.findall(row.text)) > 1 for row in rows)
    pattern = _PLAIN if is_plain else _PACKED
    y: list[float] = []
    lines: list[int] = []
    x = []
    at = []
    check_is_due = False
    for line, text in rows:
        words = pattern.findall(text)
        if not _is_made_of(pattern, text) or len(words) < 2 or not _PLAIN.fullmatch(words[0]):
            raise DamagedLineError(line, f"{quoted(text)} is not an x followed by values of y")
        values, ends_in_difference = _expanded(words[1:], line, MAX_POINTS - len(y))
        x.append(_value(words[0]))
        if check_is_due:
            _check_repeat(values.pop(0), y[-1], line)
            at.append(len(y) - 1)
        else:
            at.append(len(y))
        y += values
        lines += [line] * len(values)
        check_is_due = ends_in_difference
    return Ordinates(np.array(y), lines, np.array(x), at)


def _check_repeat(repeated: float, last: float, line: int) -> None:
    if not math.isclose(repeated, last, rel_tol=_RELATIVE_ROUNDING, abs_tol=_ABSOLUTE_ROUNDING):
        problem = f"it repeats the last y as {repeated:.12g}, but the line before ends in {last:.12g}"
        raise DamagedLineError(line, f"the check of the differences fails: {problem}")


def _is_made_of(pattern: re.Pattern[str], text: str) -> bool:
    return bool(_SEPARATORS.fullmatch(pattern.sub("", text)))


def _expanded(words: Sequence[str], line: int, most: int) -> tuple[list[float], bool]:
    """Return the values of one line, and whether the last was given as a difference."""
    values: list[float] = []
    step = None
    for word in words:
        letter = word[0]
        rest = word[1:]
        if letter not in _DIFFERENCE and letter not in _REPEAT:
            values.append(float(_VALUE[letter] + rest) if letter in _VALUE else _value(word))
            step = None
        elif not values:
            raise DamagedLineError(line, f"it opens with {quoted(word)}, which needs a value before it")
        elif letter in _DIFFERENCE:
            step = float(_DIFFERENCE[letter] + rest)
            values.append(values[-1] + step)
        else:
            count = float(_REPEAT[letter] + rest)  # which includes the value or the difference before it
            if not count.is_integer() or len(values) + count - 1 > most:
                raise DamagedLineError(line, f"{quoted(word)} is no count of repeats within {MAX_POINTS:,} points")
            last = values[-1]
            values += [last + repeat * (step or 0) for repeat in range(1, int(count))]
    return values, step is not None


def _value(word: str) -> float:
    return math.nan if word == "?" else float(word)
