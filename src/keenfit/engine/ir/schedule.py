"""Which node is computed in which loop, and which sums share a loop. It knows no target."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from keenfit.engine.ir.graph import ARRAYS, DATA, ColumnName, Node, walk
from keenfit.engine.ir.operation import OPERATIONS, Op


class Loop(NamedTuple):
    """A turn loads the ``arrays``, runs the ``body``, adds a term to each reduction and writes what is ``stored``."""

    axis: str
    arrays: tuple[Node, ...]
    body: tuple[Node | Loop, ...]
    reductions: tuple[Node, ...]
    stored: tuple[Node, ...]


class Schedule(NamedTuple):
    """The work of one task: find the ``leaves``, run the ``body``, and write the ``totals``.

    Each node is computed in the outermost loop that binds its axes. Those in ``exact`` must round as NumPy does, since
    their last bit decides between a number and NaN, or between two branches.
    """

    leaves: tuple[Node, ...]
    body: tuple[Node | Loop, ...]
    totals: tuple[Node, ...]
    exact: frozenset[Node]

    @property
    def scalars(self) -> tuple[str, ...]:
        return tuple(node.payload for node in self.leaves if node.op is Op.SCALAR)

    @property
    def columns(self) -> tuple[ColumnName, ...]:
        return tuple(node.payload for node in self.leaves if node.op is Op.COLUMN)

    @property
    def axes(self) -> tuple[str, ...]:
        """Those whose lengths are given at run time, besides the data's."""
        return tuple(dict.fromkeys(column.axis for column in self.columns if column.axis != DATA))


def schedule_of(outputs: Sequence[Node], per_point: bool = False) -> Schedule:
    """With ``per_point`` the outputs are stored for each point; otherwise one value of each is, for each task."""
    order = walk(outputs)
    leaves = tuple(node for node in order if not node.args)
    ready = {node for node in leaves if node.op not in ARRAYS}
    body = _order_steps(outputs, frozenset(), ready)
    if per_point:
        body += (_plan_loop(DATA, (), tuple(outputs), frozenset(), ready),)
    edges = [node for node in order if OPERATIONS[node.op].is_step or OPERATIONS[node.op].has_edge]
    exact = walk([arg for node in edges for arg in node.args], keep=lambda node: OPERATIONS[node.op].rounds_exactly)
    return Schedule(leaves, body, () if per_point else tuple(outputs), frozenset(exact))


def _order_steps(targets: Sequence[Node], bound: frozenset[str], ready: set[Node]) -> tuple[Node | Loop, ...]:
    """All below ``targets`` that needs no axis but the bound ones, which is then added to ``ready``.

    A stage is the reductions that need only earlier stages, and then what follows from them. The data's come last,
    so that one pass over it serves them all.
    """
    stage: dict[Node, float] = {}
    stages: dict[float, list[Node]] = {}
    for node in walk(targets, skip=ready):
        stage[node] = max([stage.get(arg, 0) for arg in node.args], default=0)
        if node.axes <= bound:
            if OPERATIONS[node.op].is_reduction:
                stage[node] = math.inf if node.payload == DATA else stage[node] + 1
            stages.setdefault(stage[node], []).append(node)
    steps: list[Node | Loop] = []
    for _, nodes in sorted(stages.items()):
        reductions = [node for node in nodes if OPERATIONS[node.op].is_reduction]
        for axis in dict.fromkeys(node.payload for node in reductions):
            shared = tuple(node for node in reductions if node.payload == axis)
            steps.append(_plan_loop(axis, shared, (), bound, ready))
            ready.update(shared)
        steps += [node for node in nodes if node not in ready]
        ready.update(nodes)
    return tuple(steps)


def _plan_loop(
    axis: str, reductions: tuple[Node, ...], stored: tuple[Node, ...], bound: frozenset[str], ready: set[Node]
) -> Loop:
    targets = [*(node.args[0] for node in reductions), *stored]
    arrays = tuple(node for node in walk(targets, skip=ready) if node.op in ARRAYS and axis in node.axes)
    return Loop(axis, arrays, _order_steps(targets, bound | {axis}, ready.union(arrays)), reductions, stored)
