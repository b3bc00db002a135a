"""A schedule says which node is computed in which loop, and which sums share a loop. It knows no target."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from keenfit.engine.ir.graph import ARRAYS, DATA, ColumnName, Node, walk
from keenfit.engine.ir.operation import OPERATIONS, Op


class Loop(NamedTuple):
    """In each turn a loop loads ``arrays``, runs its ``body``, feeds ``reductions`` and writes what is ``stored``."""

    axis: str
    arrays: tuple[Node, ...]
    body: tuple[Node | Loop, ...]
    reductions: tuple[Node, ...]
    stored: tuple[Node, ...]


class Schedule(NamedTuple):
    """A schedule is the work of one task: find the ``leaves``, run the ``body``, and write the ``totals``.

    Each node is computed in the outermost loop that binds its axes. Those in ``exact`` must round as NumPy does, since
    their last bit decides between a number and NaN, or between two branches.
    """

    leaves: tuple[Node, ...]
    body: tuple[Node | Loop, ...]
    totals: tuple[Node, ...]
    exact: frozenset[Node]

    @property
    def scalars(self) -> tuple[str, ...]:
        return tuple(node.name for node in self.leaves if node.op is Op.SCALAR)

    @property
    def columns(self) -> tuple[ColumnName, ...]:
        return tuple(node.column for node in self.leaves if node.op is Op.COLUMN)

    @property
    def axes(self) -> tuple[str, ...]:
        """Return the axes whose lengths are given at run time, besides the data's."""
        return tuple(dict.fromkeys(column.axis for column in self.columns if column.axis != DATA))


def schedule_of(outputs: Sequence[Node], per_point: bool = False) -> Schedule:
    """Return the schedule that stores the outputs for each point if ``per_point``, and else once for each task."""
    order = walk(outputs)
    leaves = tuple(node for node in order if not node.args)
    ready = {node for node in leaves if node.op not in ARRAYS}
    body = _order_steps(outputs, frozenset(), ready)
    if per_point:
        body += (_plan_loop(DATA, (), tuple(outputs), frozenset(), ready),)
    return Schedule(leaves, body, () if per_point else tuple(outputs), _needing_exact_rounding(order))


def _needing_exact_rounding(order: Sequence[Node]) -> frozenset[Node]:
    """Return the arithmetic that leads up to a step, or to the edge of a function's domain."""
    edges = [node for node in order if OPERATIONS[node.op].is_step or OPERATIONS[node.op].has_edge]
    arguments = [arg for node in edges for arg in node.args]
    return frozenset(walk(arguments, keep=lambda node: OPERATIONS[node.op].rounds_exactly))


def _order_steps(targets: Sequence[Node], bound: frozenset[str], ready: set[Node]) -> tuple[Node | Loop, ...]:
    """Return the steps for all below ``targets`` that needs no axis but the bound ones, and add it to ``ready``."""
    steps: list[Node | Loop] = []
    for nodes in _rounds(targets, bound, ready):
        reductions = [node for node in nodes if OPERATIONS[node.op].is_reduction]
        for axis in dict.fromkeys(node.reduced_axis for node in reductions):
            shared = tuple(node for node in reductions if node.reduced_axis == axis)
            steps.append(_plan_loop(axis, shared, (), bound, ready))
            ready.update(shared)
        steps += [node for node in nodes if node not in ready]
        ready.update(nodes)
    return tuple(steps)


def _rounds(targets: Sequence[Node], bound: frozenset[str], ready: set[Node]) -> list[list[Node]]:
    """Return the nodes in rounds. A round has the reductions that need only earlier ones, and what follows from them.

    The reductions over the data come last, so that one pass over it serves them all.
    """
    round_of: dict[Node, float] = {}
    rounds: dict[float, list[Node]] = {}
    for node in walk(targets, skip=ready):
        round_of[node] = max([round_of.get(arg, 0) for arg in node.args], default=0)
        if not node.axes <= bound:
            continue
        if OPERATIONS[node.op].is_reduction:
            round_of[node] = math.inf if node.reduced_axis == DATA else round_of[node] + 1
        rounds.setdefault(round_of[node], []).append(node)
    return [rounds[number] for number in sorted(rounds)]


def _plan_loop(
    axis: str, reductions: tuple[Node, ...], stored: tuple[Node, ...], bound: frozenset[str], ready: set[Node]
) -> Loop:
    """Return the loop along an axis that serves these reductions and stores these nodes."""
    targets = [*(node.args[0] for node in reductions), *stored]
    arrays = tuple(node for node in walk(targets, skip=ready) if node.op in ARRAYS and axis in node.axes)
    return Loop(axis, arrays, _order_steps(targets, bound | {axis}, ready.union(arrays)), reductions, stored)
