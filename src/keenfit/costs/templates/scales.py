"""The formulas by which templates with a normalisation of their own are multiplied."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from keenfit.data.arrays import number_of
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import Array, Node, const, factors_of, parameter, substitute, symbol, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.engine.targets import twin
from keenfit.errors import InputError, suggest
from keenfit.models.formula import parse


class Scales(NamedTuple):
    """One graph for each template. The ``plain`` parameters are only ever factors, as a signal strength is."""

    names: tuple[str, ...]
    graphs: tuple[Node, ...]
    plain: frozenset[str]

    def jets(self, theta: Array) -> tuple[Array, Array, Array]:
        """(problems, templates), with one and with two more axes for the derivatives."""
        size, count = len(self.names), len(self.graphs)
        found = twin.evaluate(_with_derivatives(self.graphs, size), list(theta.T))
        table = np.array(np.broadcast_arrays(np.zeros(len(theta)), *found)[1:]).T
        values, first, second = np.split(table, [count, count + count * size], axis=1)
        return values, first.reshape(len(theta), count, size), second.reshape(len(theta), count, size, size)


@cached(MODELS)
def _with_derivatives(graphs: tuple[Node, ...], size: int) -> tuple[Node, ...]:
    d = Derivatives(careful=True)
    first = [slope for graph in graphs for slope in d.gradient(graph, size)]
    return *graphs, *first, *(bend for slope in first for bend in d.gradient(slope, size))


def check_scales(given: Any, templates: Sequence[str]) -> None:
    if not isinstance(given, Mapping):
        raise InputError("scale maps templates to formulas: {'signal': 'mu', 'top': 'k'}.")
    if unknown := [name for name in given if name not in templates]:
        raise InputError(f"scale names {unknown[0]!r}, which is no template. {suggest(unknown[0], templates)}")


def scales_of(given: Mapping[str, Any], templates: Sequence[str]) -> Scales:
    roots, names = [], dict[str, None]()
    for template in templates:
        formula = given.get(template, 1)
        root, used = (
            parse(formula) if isinstance(formula, str) else (const(number_of(f"The scale of {template}", formula)), ())
        )
        if any(node.op in (Op.SHAPE, Op.DENSITY) for node in walk([root])):
            raise InputError(f"The scale of {template} is one number for all its bins, so it cannot hold a shape.")
        roots.append(root)
        names |= dict.fromkeys(used)
    inner = [factor for root in roots for _, factor in factors_of(root) if factor.op is not Op.SYMBOL]
    places = {symbol(name): parameter(k) for k, name in enumerate(names)}
    plain = frozenset(names) - {node.payload for node in walk(inner) if node.op is Op.SYMBOL}
    return Scales(tuple(names), tuple(substitute(root, places) for root in roots), plain)
