"""A loop keeps these on the stack: values on their way from stage to stage, and running sums between strips."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from keenfit.engine.ir.graph import Node
from keenfit.engine.ir.operation import Accumulator
from keenfit.engine.runtime.jit import literal
from keenfit.engine.targets.assembly import Writer

STRIP = 128  # points that pass one stage before the next; their values stay in the nearest cache


class _Offer(NamedTuple):
    """A stage has computed ``value`` for the points from ``position`` on, and can store it in this ``place``."""

    value: str
    position: str
    place: list[Any]


class Strip:
    """A strip is the ``count`` points from ``begin`` on.

    ``stack`` is the place for allocations, and ``before`` the one ahead of all strips. ``addresses`` are those of the
    strip's part of each array.
    """

    def __init__(
        self, out: Writer, stack: list[Any], before: list[Any], addresses: dict[Node, str], begin: str, count: str
    ) -> None:
        self._out = out
        self._stack = stack
        self._before = before
        self._addresses = addresses
        self.begin = begin
        self.count = count
        self._offered: dict[Node, _Offer] = {}
        self._running: dict[Node, list[tuple[str, str]]] = {}  # the type and the address of each accumulator
        lanes = "<" + ", ".join(f"double {literal(lane)}" for lane in range(out.width)) + ">"
        counts = out.spread(out.value(f"sitofp i64 {count} to double"))
        self._used = out.value(f"fcmp olt {out.vector} {lanes}, {counts}")

    def offer(self, values: Mapping[Node, str], index: str) -> None:
        """Offer a stage's values to later ones, at the end of its turn. Only those that are fetched get stored."""
        place = self._out.place()
        self._offered |= {node: _Offer(value, index, place) for node, value in values.items()}

    def fetch(self, index: str, node: Node, place: list[Any] | None) -> str | None:
        """Load a vector of an array, or of what an earlier stage computed. Return None for any other node."""
        out = self._out
        if node not in self._addresses:
            if node not in self._offered:
                return None
            offer = self._offered[node]
            room = self._addresses[node] = out.value(f"alloca [{STRIP} x double], align 64", self._stack)
            target = out.offset(room, offer.position, offer.place)
            offer.place.append(f"store {out.vector} {offer.value}, ptr {target}, align 8")
        return out.value(f"load {out.vector}, ptr {out.offset(self._addresses[node], index, place)}, align 8", place)

    def carry(self, node: Node, one: Accumulator, ahead: list[Any]) -> str:
        """Keep an accumulator for the next strip, just behind its stage. Return its value ``ahead`` of the stage."""
        out = self._out
        kind = one.kind
        cell = out.value(f"alloca {kind}", self._stack)
        self._before.append(f"store {kind} {one.initial}, ptr {cell}")
        self._running.setdefault(node, []).append((kind, cell))
        old = out.value(f"load {kind}, ptr {cell}")
        new = out.value(f"select {out.mask} {self._used}, {kind} {one.after}, {kind} {old}")
        out.line(f"store {kind} {new}, ptr {cell}")
        return out.value(f"load {kind}, ptr {cell}", ahead)

    def finals(self) -> dict[Node, list[str]]:
        """Return the accumulators of each reduction, behind the last strip."""
        return {
            node: [self._out.value(f"load {kind}, ptr {cell}") for kind, cell in cells]
            for node, cells in self._running.items()
        }
