"""The lines of a JCAMP-DX table: plain numbers (AFFN, PAC), or digits packed into letters (SQZ, DIF, DUP)."""

from __future__ import annotations

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keenfit.files.layout.cells import quoted
from keenfit.files.table import Floats

MAX_POINTS = 1 << 23  # a few letters can repeat a value without end

_DECIMAL = r"[-+]?(?:\d++\.?\d*+|\.\d++)"
_PLAIN = re.compile(rf"{_DECIMAL}(?:[eE][-+]?\d++)?+(?![.])|\?")
# Here E is the digit 5, unless it is plainly an exponent.
_PACKED = re.compile(rf"[-+]?\d++\.\d*+[eE][-+]\d++|(?:{_DECIMAL}|[@%A-Za-s]\d*+(?:\.\d*+)?+)(?![.])|\?")
_SEPARATORS = re.compile(r"[\s,;]*")


def _digits(positive: str, negative: str) -> dict[str, str]:
    return {letter: str(digit) for digit, letter in enumerate(positive)} | {
        letter: str(-digit) for digit, letter in enumerate(negative, 1)
    }


_VALUE = _digits("@ABCDEFGHI", "abcdefghi")
_DIFFERENCE = _digits("%JKLMNOPQR", "jklmnopqr")
_REPEAT = {letter: str(digit) for digit, letter in enumerate("STUVWXYZs", 1)}


class DamagedLineError(Exception):
    """The reader of the file adds its name."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")


class Ordinates(NamedTuple):
    """`lines` has the line of each y. `x` is what opens each line, and belongs to the point with the index `at`."""

    y: Floats
    lines: list[int]
    x: Floats
    at: list[int]


def points(rows: Sequence[tuple[int, str]], symbols: str) -> tuple[Floats, list[int]]:
    """A table like (XY..XY), with a column for each symbol, and the line of each point."""
    values: list[float] = []
    lines: list[int] = []
    for line, text in rows:
        words = [word for word in re.split(r"[\s,;]+", text) if word]
        if len(words) % len(symbols):
            raise DamagedLineError(line, f"{quoted(text)} is not whole points of the form ({symbols})")
        for index, word in enumerate(words):
            is_multiplicity = symbols[index % len(symbols)] == "M"  # a letter, such as D for a doublet
            if not is_multiplicity and not _PLAIN.fullmatch(word):
                raise DamagedLineError(line, f"{quoted(word)} is not a number")
            values.append(math.nan if is_multiplicity else _value(word))
        lines += [line] * (len(words) // len(symbols))
    return np.array(values).reshape(-1, len(symbols)), lines


def ordinates(rows: Sequence[tuple[int, str]]) -> Ordinates:
    """A table like (X++(Y..Y)). After a line that ends in a difference, the next repeats its last y as a check."""
    is_plain = all(_is_made_of(_PLAIN, text) and len(_PLAIN.findall(text)) > 1 for _, text in rows)
    pattern = _PLAIN if is_plain else _PACKED
    y: list[float] = []
    lines, x, at, check_is_due = list[int](), [], [], False
    for line, text in rows:
        words = pattern.findall(text)
        if not _is_made_of(pattern, text) or len(words) < 2 or not _PLAIN.fullmatch(words[0]):
            raise DamagedLineError(line, f"{quoted(text)} is not an x followed by values of y")
        values, ends_in_difference = _expanded(words[1:], line, MAX_POINTS - len(y))
        if check_is_due:
            if not math.isclose(values[0], y[-1], rel_tol=1e-12, abs_tol=1e-9):
                problem = f"it repeats the last y as {values[0]:.12g}, but the line before ends in {y[-1]:.12g}"
                raise DamagedLineError(line, f"the check of the differences fails: {problem}")
            del values[0]
        x.append(_value(words[0]))
        at.append(len(y) - check_is_due)
        y += values
        lines += [line] * len(values)
        check_is_due = ends_in_difference
    return Ordinates(np.array(y), lines, np.array(x), at)


def _is_made_of(pattern: re.Pattern[str], text: str) -> bool:
    return bool(_SEPARATORS.fullmatch(pattern.sub("", text)))


def _expanded(words: Sequence[str], line: int, most: int) -> tuple[list[float], bool]:
    """The values of one line, and whether the last was given as a difference."""
    values: list[float] = []
    step = None
    for word in words:
        letter, rest = word[0], word[1:]
        if letter not in _DIFFERENCE and letter not in _REPEAT:
            values.append(float(_VALUE[letter] + rest) if letter in _VALUE else _value(word))
            step = None
        elif not values:
            raise DamagedLineError(line, f"it opens with {quoted(word)}, which needs a value before it")
        elif letter in _DIFFERENCE:
            step = float(_DIFFERENCE[letter] + rest)
            values.append(values[-1] + step)
        else:
            count, last = float(_REPEAT[letter] + rest), values[-1]
            if not count.is_integer() or len(values) + count - 1 > most:
                raise DamagedLineError(line, f"{quoted(word)} is no count of repeats within {MAX_POINTS:,} points")
            values += [last + repeat * (step or 0) for repeat in range(1, int(count))]
    return values, step is not None


def _value(word: str) -> float:
    return math.nan if word == "?" else float(word)
