"""Tables of correlations."""

from __future__ import annotations

import itertools
from collections.abc import Mapping, Sequence

from keenfit.engine.ir.graph import Array
from keenfit.report.document import Block, Cell, Grid, Paragraph
from keenfit.report.rounding import Rounded, decimals
from keenfit.report.sizes import LARGEST_TRIANGLE, MOST_PAIRS, STRONG_CORRELATION

_DECIMALS = range(2, 7)  # of which the fewest are taken that tell a correlation from ±1


def correlations(names: Sequence[str], varied: Sequence[int], matrices: Mapping[str, Array]) -> list[Block]:
    """Return the correlations among the ``varied`` parameters, from one matrix or from several side by side."""
    if len(varied) < 2:
        return []
    if len(matrices) == 1 and len(varied) <= LARGEST_TRIANGLE:
        [matrix] = matrices.values()
        return [_triangle(names, varied, matrix)]
    pairs = list(itertools.combinations(varied, 2))
    if len(pairs) <= MOST_PAIRS:
        return [_pairs("Correlations", names, pairs, matrices)]
    strong = _strongest_first(pairs, matrices)
    if not strong:
        return [Paragraph(f"No correlation reaches ±{STRONG_CORRELATION}.")]
    caption = f"Correlations beyond ±{STRONG_CORRELATION}"
    if len(strong) > MOST_PAIRS:
        caption += f" (the strongest {MOST_PAIRS} of {len(strong)})"
    return [_pairs(caption, names, strong[:MOST_PAIRS], matrices)]


def _triangle(names: Sequence[str], varied: Sequence[int], matrix: Array) -> Grid:
    columns = varied[:-1]
    rows: list[list[Cell]] = []
    for row in varied[1:]:
        cells: list[Cell] = [_correlation(matrix[row, column]) if column < row else "" for column in columns]
        rows.append([names[row], *cells])
    return Grid("Correlations", ["", *(names[column] for column in columns)], rows)


def _strongest_first(pairs: Sequence[tuple[int, int]], matrices: Mapping[str, Array]) -> list[tuple[int, int]]:
    """Return the pairs that are strongly correlated in any of the matrices."""
    strengths = {pair: max(abs(matrix[pair]) for matrix in matrices.values()) for pair in pairs}
    strong = [pair for pair in pairs if strengths[pair] >= STRONG_CORRELATION]
    return sorted(strong, key=lambda pair: -strengths[pair])


def _pairs(caption: str, names: Sequence[str], pairs: Sequence[tuple[int, int]], matrices: Mapping[str, Array]) -> Grid:
    rows: list[list[Cell]] = []
    for first, second in pairs:
        cells = [_correlation(matrix[first, second]) for matrix in matrices.values()]
        rows.append([names[first], names[second], *cells])
    return Grid(caption, ["between", "and", *matrices], rows)


def _correlation(value: float) -> Rounded:
    enough = [places for places in _DECIMALS if round(abs(value), places) < 1]
    return decimals(value, min(enough or _DECIMALS), signed=True)
