"""The form of a model says what some of its parameters do. The search for the minimum is guided by that."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

from keenfit.engine.ir.graph import Array


class Structure(NamedTuple):
    """These are the parameters with a known part to play in the models of a term or of a cost."""

    amplitudes: tuple[int, ...] = ()  # the places of those that scale a feature
    # The place of each parameter that shows a feature to be there, with the places of those that move the feature.
    witnesses: tuple[tuple[int, tuple[int, ...]], ...] = ()
    widths: frozenset[str] = frozenset()  # of built-in shapes
    peak_widths: frozenset[str] = frozenset()  # also of peaks that are written out
    yields: frozenset[str] = frozenset()
    complements: frozenset[str] = frozenset()  # each stands in a yield as 1 − itself


def joined_structure(parts: Sequence[tuple[Structure, Array]]) -> Structure:
    """Return the structure of a sum, from that of each term and the places of its parameters."""
    amplitudes: set[int] = set()
    witnesses = []
    for part, places in parts:
        amplitudes.update(places[list(part.amplitudes)].tolist())
        for witness, movers in part.witnesses:
            witnesses.append((int(places[witness]), tuple(places[list(movers)].tolist())))
    return Structure(
        amplitudes=tuple(sorted(amplitudes)),
        witnesses=tuple(witnesses),
        widths=frozenset().union(*(part.widths for part, _ in parts)),
        peak_widths=frozenset().union(*(part.peak_widths for part, _ in parts)),
        yields=frozenset().union(*(part.yields for part, _ in parts)),
        complements=frozenset().union(*(part.complements for part, _ in parts)),
    )
