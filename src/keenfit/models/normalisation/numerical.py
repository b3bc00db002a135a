"""This module makes the graph of a numerical integral in one variable, and the arrays that it reads at run time."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import ZERO, Array, Node, column, largest, substitute, table, total, walk, where
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.scaling import integral, split_exponent
from keenfit.engine.math.functions import call, exp
from keenfit.models.model import variable
from keenfit.models.normalisation.pieces import Slice, Treatment, bin_edges
from keenfit.models.normalisation.quadrature import ORDER, Panels, bend, graded_rule, lean_towards, unit_rule
from keenfit.models.normalisation.stretches import Cell, moving_rule
from keenfit.models.shape import Span

# Bending a rule halves the degree up to which it is exact, so a rule that follows edges has this many times the nodes.
_MORE_AT_EDGES = 2


class Fineness(NamedTuple):
    """This says how finely one variable is integrated: over the range, and over each bin."""

    panels: Panels
    order: int
    bin_panels: int
    bin_order: int
    bin_rungs: int


def grids_along(k: int, fineness: Fineness, singular_ends: tuple[float, float] | None) -> dict[str, Array]:
    """Return the arrays that the numerical integrals in variable k read. The first word of a name is its axis."""
    # Bending a ladder's rule takes it as near to an end as twice the rungs would.
    rungs = fineness.bin_rungs if singular_ends is None else fineness.bin_rungs // 2
    in_range = _named(f"range{k}", fineness.panels.rule(fineness.order, singular_ends))
    return in_range | _named(f"bin{k}", graded_rule(fineness.bin_panels, fineness.bin_order, rungs))


def grids_for_edges(k: int, fineness: Fineness) -> dict[str, Array]:
    """Return the further arrays that are read by the integrals in variable k that follow moving edges."""
    cells = {f"cells{k} {name}": values for name, values in _cells(fineness.panels).items()}
    in_panel = unit_rule(1, _MORE_AT_EDGES * fineness.order)
    in_bin = graded_rule(fineness.bin_panels, _MORE_AT_EDGES * fineness.bin_order, fineness.bin_rungs)
    return cells | _named(f"range{k}-at-edges", in_panel) | _named(f"bin{k}-at-edges", in_bin)


def _named(axis: str, rule: tuple[Array, Array]) -> dict[str, Array]:
    nodes, weights = rule
    return {f"{axis} nodes": nodes, f"{axis} weights": weights}


def _columns(axis: str) -> tuple[Node, Node]:
    return column(f"{axis} nodes", axis), column(f"{axis} weights", axis)


def _cells(panels: Panels) -> dict[str, Array]:
    """Return the fields of a ``Cell`` for each panel."""
    rows = panels.joined()
    row = np.searchsorted(rows.lows, panels.lows, "right") - 1
    fields = (panels.lows, panels.highs, rows.lows[row], rows.highs[row])
    return dict(zip(Cell._fields, map(np.ascontiguousarray, fields), strict=True))


def axes_of(graph: Node) -> set[str]:
    """Return the axes that the graph has sums along."""
    return {node.payload for node in walk([graph]) if node.op is Op.SUM}


def is_over_a_range(axis: str) -> bool:
    return axis.startswith("range")


def on_fixed_nodes(form: Node, k: int, how: Treatment, singular_ends: Span | None) -> Node:
    """Return the integral of a form over the range, a slice or a bin of variable k."""
    if isinstance(how, Slice):
        axis = f"{len(how.nodes)} in a slice of {k}"
        nodes = table(how.nodes, axis)
        weights = table(how.weights, axis)
    else:
        axis = f"{how}{k}"
        nodes, weights = _columns(axis)
    if how == "bin":
        low, high = bin_edges(k)
        if singular_ends is not None:
            nodes, weights = bend(nodes, weights, _lean_of_bin(low, high, singular_ends))
        nodes = low + (high - low) * nodes
        weights = (high - low) * weights
    return integral(substitute(form, {variable(k): nodes}), weights, axis)


def _lean_of_bin(low: Node, high: Node, ends: Span) -> Node:
    """Return the lean of a bin towards the nearer finite end of the range, as ``Panels.rule`` has it for a panel."""
    size = high - low
    if ends.low is None:
        return ZERO if ends.high is None else -lean_towards(abs(ends.high - high), size)
    above_low = abs(low - ends.low)
    towards_low: Node = lean_towards(above_low, size)
    if ends.high is None:
        return towards_low
    below_high = abs(ends.high - high)
    return where(above_low <= below_high, towards_low, -lean_towards(below_high, size))


def on_moving_nodes(form: Node, k: int, how: Treatment, edges: Sequence[Node]) -> Node:
    """Return the same integral as ``on_fixed_nodes``, of a form with edges that move."""
    if isinstance(how, Slice):
        outer_axes = [f"{len(how.panels)} cells in a slice of {k}"]
        fields = _cells(Panels(*np.array(how.panels).T))
        cell = Cell(*(table(values, outer_axes[0]) for values in fields.values()))
        axis = f"nodes in a cell of {k}"
        nodes, weights = (table(values, axis) for values in unit_rule(1, _MORE_AT_EDGES * ORDER))
    else:
        outer_axes = [f"cells{k}"] if how == "range" else []
        in_range = [column(f"cells{k} {name}", f"cells{k}") for name in Cell._fields]
        cell = Cell(*in_range) if how == "range" else Cell(*bin_edges(k), *bin_edges(k))
        axis = f"{how}{k}-at-edges"
        nodes, weights = _columns(axis)
    rule = moving_rule(edges, cell, nodes, weights, str(k))
    integrand = where(rule.is_used, substitute(form, {variable(k): rule.nodes}), 0)
    return _nested_sum(integrand, rule.weights, [axis, rule.axis, *outer_axes])


def _nested_sum(integrand: Node, weights: Node, axes: Sequence[str]) -> Node:
    """Return the weighted sum along several axes, the innermost first, with the largest exponent taken out in front."""
    factor, exponent = split_exponent(integrand)
    top = exponent
    for axis in axes:
        top = largest(top, axis)
    result = weights * factor if exponent is ZERO else call(Op.ABSORB, weights * factor, exp(exponent - top))
    for axis in axes:
        result = total(result, axis)
    return result if exponent is ZERO else result * exp(top)
