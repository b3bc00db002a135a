"""This module lets a kernel read a model's tables at run time, so that other contents need no other kernel.

Shapes and formulas read their tables through ``lookup`` and ``Table``, whose nodes hold the numbers. So two models with
different contents have different graphs, and nothing that is cached for one can serve the other. Only in a graph that
is ready to run does ``Contents`` put one array in the place of all those numbers.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from keenfit.engine.ir.graph import ZERO, Array, Node, Operand, column, pick, store, table, transform, walk, where, wrap
from keenfit.engine.ir.operation import Op
from keenfit.engine.runtime.caches import PARTS, FrozenDict, cached, read_only

MOST_BINS = 10_000  # of one table; a kernel copies the contents once in each pass, which must stay cheap
_AXIS = "contents"


class Table:
    """A table holds numbers that a graph reads by their index."""

    def __init__(self, values: Iterable[float]) -> None:
        numbers = tuple(values)
        axis = f"{len(numbers)} entries"
        self._stored = store(table(numbers, axis), axis)

    def at(self, index: Operand) -> Node:
        return pick(self._stored, wrap(index))


def last_passed(size: int, has_passed: Callable[[Node], Node]) -> Node:
    """Return the last index at which ``has_passed`` holds, or else 0, by bisection. The size is a power of 2."""
    index = ZERO
    step = size // 2
    while step:
        index = where(has_passed(index + step), index + step, index)
        step //= 2
    return index


class Contents:
    """The contents are the numbers in the tables of some graphs, laid out in one array.

    The layout depends only on the order and the sizes of the tables. A table that is not among them stays in the graph,
    which is as right but is compiled for itself.
    """

    def __init__(self, graphs: Sequence[Node]) -> None:
        self._numbers: list[float] = []
        self._begins: dict[Any, int] = {}
        for node in walk(graphs):
            if node.op is Op.LOOKUP and len(node.payload.edges) <= MOST_BINS + 1:
                self._add_step_function(node)
            elif node.op is Op.STORE and node.args[0].op is Op.TABLE:
                self._add(node, node.args[0].payload.values)
        self.grids: Mapping[str, Array] = FrozenDict(
            {f"{_AXIS} values": read_only(np.array(self._numbers))} if self._numbers else {}
        )

    def _add(self, key: Any, numbers: Iterable[float]) -> None:
        if key not in self._begins:
            self._begins[key] = len(self._numbers)
            self._numbers += numbers

    def _add_step_function(self, node: Node) -> None:
        """Add its edges and its values, each filled up to a power of 2, so that similar sizes share a layout."""
        edges, values = node.payload
        spare = _capacity(node) - len(values)
        self._add(edges, [-np.inf, *edges, *[np.inf] * spare])
        self._add(node.payload, [*values, *[values[-1]] * spare])

    def at_run_time(self, graph: Node) -> Node:
        """Return the same graph, which reads its tables from ``grids``."""
        return self._rewritten(graph) if self._numbers else graph

    @cached(PARTS)
    def _rewritten(self, graph: Node) -> Node:
        return transform([graph], self._read_from_array)[0]

    def _read_from_array(self, node: Node) -> Node:
        if node.op is Op.PICK and node.args[0] in self._begins:
            stored, index = node.args
            return self._entry(stored, index)
        if node.op is Op.LOOKUP and node.payload in self._begins:
            return self._entry(node.payload, self._step_of(node))
        return node

    def _step_of(self, node: Node) -> Node:
        """Return the index of the step that a lookup's argument lies on. As in a lookup, NaN lies on the last."""
        [x] = node.args
        begin = self._begins[node.payload.edges]
        return last_passed(_capacity(node), lambda index: where(x < _number(index + begin), 0, 1))

    def _entry(self, key: Any, index: Node) -> Node:
        return _number(index + self._begins[key])


def _capacity(lookup: Node) -> int:
    """Return the least power of 2 that has room for the values of a lookup."""
    return 1 << len(lookup.payload.edges).bit_length()


def _number(index: Node) -> Node:
    return pick(store(column(f"{_AXIS} values", _AXIS), _AXIS), index)
