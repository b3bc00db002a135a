"""What a loop keeps on the stack: values on their way from stage to stage, and running sums between strips."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from keenfit.engine.ir.graph import Node
from keenfit.engine.ir.operation import Accumulator
from keenfit.engine.runtime.jit import literal
from keenfit.engine.targets.assembly import Writer

STRIP = 128  # points that pass one stage before the next; their values stay in the nearest cache


class Strip:
    """``count`` points from ``begin`` on. ``stack`` is the place for allocations, and ``before`` the one ahead of all
    strips. ``addresses`` are those of the strip's part of each array."""

    def __init__(
        self, out: Writer, stack: list[Any], before: list[Any], addresses: dict[Node, str], begin: str, count: str
    ) -> None:
        self._out, self._stack, self._before, self._addresses = out, stack, before, addresses
        self.begin, self.count = begin, count
        self._offered: dict[Node, tuple[str, str, list[Any]]] = {}
        self._running: dict[Node, list[tuple[str, str]]] = {}
        lanes = "<" + ", ".join(f"double {literal(lane)}" for lane in range(out.width)) + ">"
        counts = out.spread(out.value(f"sitofp i64 {count} to double"))
        self._used = out.value(f"fcmp olt {out.vector} {lanes}, {counts}")

    def offer(self, values: Mapping[Node, str], index: str) -> None:
        """At the end of a stage's turn. Only those that a later stage fetches are stored."""
        place = self._out.place()
        self._offered |= {node: (value, index, place) for node, value in values.items()}

    def fetch(self, index: str, node: Node, place: list[Any] | None) -> str | None:
        """None for a node that is no array, and that no earlier stage computed."""
        out = self._out
        if node not in self._addresses:
            if node not in self._offered:
                return None
            value, at, end = self._offered[node]
            room = self._addresses[node] = out.value(f"alloca [{STRIP} x double], align 64", self._stack)
            end.append(f"store {out.vector} {value}, ptr {out.offset(room, at, end)}, align 8")
        return out.value(f"load {out.vector}, ptr {out.offset(self._addresses[node], index, place)}, align 8", place)

    def carry(self, node: Node, one: Accumulator, ahead: list[Any]) -> str:
        """Just behind a stage: keep this accumulator for the next strip. Returns its value ``ahead`` of the stage."""
        out, kind = self._out, one.kind
        cell = out.value(f"alloca {kind}", self._stack)
        self._before.append(f"store {kind} {one.initial}, ptr {cell}")
        self._running.setdefault(node, []).append((kind, cell))
        old = out.value(f"load {kind}, ptr {cell}")
        new = out.value(f"select {out.mask} {self._used}, {kind} {one.after}, {kind} {old}")
        out.line(f"store {kind} {new}, ptr {cell}")
        return out.value(f"load {kind}, ptr {cell}", ahead)

    def finals(self) -> dict[Node, list[str]]:
        """Behind the last strip: the accumulators of each reduction."""
        return {
            node: [self._out.value(f"load {kind}, ptr {cell}") for kind, cell in cells]
            for node, cells in self._running.items()
        }
