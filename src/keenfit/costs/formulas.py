"""These are formulas of parameters alone, as constraints and the scales of templates have them, with derivatives.

There may be hundreds of formulas of hundreds of parameters, while each uses only a few. So only the derivatives that
are not 0 are ever formed, and the work grows with the length of the formulas.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import ZERO, Array, Node, parameter, symbol, transform, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import is_affine
from keenfit.engine.runtime.caches import MODELS, cached, lazy
from keenfit.engine.targets import twin


class Parsed(NamedTuple):
    """A parsed formula is a graph of symbols, with their names in the order in which it uses them."""

    root: Node
    names: Sequence[str]


def with_parameters(formulas: Sequence[Parsed]) -> tuple[tuple[str, ...], tuple[Node, ...]]:
    """Return all the names that the formulas use, and each formula as a graph of the parameters in that order."""
    names = tuple(dict.fromkeys(name for formula in formulas for name in formula.names))
    places = {symbol(name): parameter(k) for k, name in enumerate(names)}
    graphs = transform([formula.root for formula in formulas], lambda node: node, places)
    return names, tuple(graphs)


def holds_a_shape(root: Node) -> bool:
    return any(node.op in (Op.SHAPE, Op.DENSITY) for node in walk([root]))


class _Derivative(NamedTuple):
    """A derivative that is not 0 has a graph, and a position: the formula, and then each parameter that it is by."""

    position: tuple[int, ...]
    graph: Node


class _Graphs:
    """This class evaluates many graphs at once. One that is only a number or a parameter takes no step in Python."""

    def __init__(self, graphs: Sequence[Node]) -> None:
        self._numbers = np.array([graph.payload if graph.op is Op.CONST else 0.0 for graph in graphs])
        plain = {k: graph.payload for k, graph in enumerate(graphs) if graph.op is Op.PARAMETER}
        self._plain = np.array(list(plain), np.int64)
        self._their_parameters = np.array(list(plain.values()), np.int64)
        self._computed = {k: graph for k, graph in enumerate(graphs) if graph.args}

    def at(self, theta: Array) -> Array:
        """Return the values as (problems, graphs)."""
        values = np.empty((len(theta), len(self._numbers)))
        values[:] = self._numbers
        values[:, self._plain] = theta[:, self._their_parameters]
        if self._computed:
            found = twin.evaluate(list(self._computed.values()), theta.T)
            for k, value in zip(self._computed, found, strict=True):
                values[:, k] = value
        return values


class _Derivatives:
    """This class holds the derivatives of one order that are not 0."""

    def __init__(self, derivatives: Iterable[_Derivative], order: int) -> None:
        self.entries = list(derivatives)
        self.graphs = _Graphs([entry.graph for entry in self.entries])
        positions = np.array([entry.position for entry in self.entries], np.int64).reshape(-1, 1 + order)
        self.formulas, *self.parameters = positions.T


class Formulas:
    """This class evaluates formulas of ``count`` parameters. ``theta`` is always (problems, count)."""

    def __init__(self, graphs: tuple[Node, ...], count: int) -> None:
        self._graphs = graphs
        self._count = count
        self._values = _Graphs(graphs)
        self.are_the_parameters = graphs == tuple(map(parameter, range(count)))

    @lazy
    def _first(self) -> _Derivatives:
        formulas = [_Derivative((k,), graph) for k, graph in enumerate(self._graphs)]
        return _Derivatives(_differentiated(formulas), 1)

    @lazy
    def _second(self) -> _Derivatives:
        return _Derivatives(_differentiated(self._first.entries), 2)

    @property
    def are_linear(self) -> bool:
        return not self._second.entries

    def values(self, theta: Array) -> Array:
        """Return the values as (problems, formulas)."""
        return theta if self.are_the_parameters else self._values.at(theta)

    def slopes(self, theta: Array) -> Array:
        """Return the gradients as (problems, formulas, parameters)."""
        first = self._first
        slopes = np.zeros((len(theta), len(self._graphs), self._count))
        slopes[:, first.formulas, first.parameters[0]] = first.graphs.at(theta)
        return slopes

    def bends(self, theta: Array, weights: Array) -> Array:
        """Return the sum of the formulas' Hessians times their weights, which are (problems, formulas)."""
        second = self._second
        weighted = weights[:, second.formulas] * second.graphs.at(theta)
        bends = np.zeros((len(theta), self._count, self._count))
        np.add.at(bends, (slice(None), *second.parameters), weighted)  # type: ignore[arg-type]
        return bends

    def linear(self, candidates: tuple[int, ...]) -> tuple[int, ...]:
        """Return as many of the candidates as all the formulas are linear in together, when the others are held."""
        users: dict[int, list[Node]] = {}
        for graph in self._graphs:
            for place in _parameters_of(graph):
                users.setdefault(place, []).append(graph)
        found = []
        mask = 0
        for place in candidates:
            if all(is_affine(graph, mask | 1 << place) for graph in users.get(place, ())):
                found.append(place)
                mask |= 1 << place
        return tuple(found)


@cached(MODELS)
def formulas_of(graphs: tuple[Node, ...], count: int) -> Formulas:
    """Return the formulas with these graphs. Their derivatives are formed once, when they are first needed."""
    return Formulas(graphs, count)


def _differentiated(entries: Iterable[_Derivative]) -> Iterator[_Derivative]:
    """Yield the derivatives of each entry by the parameters that it depends on."""
    derivatives = Derivatives(careful=True)
    for position, graph in entries:
        for place in _parameters_of(graph):
            slope = derivatives.of(graph, place)
            if slope is not ZERO:
                yield _Derivative((*position, place), slope)


def _parameters_of(graph: Node) -> Iterator[int]:
    """Yield the place of each parameter that a graph depends on. They are the bits that are set in ``varies``."""
    remaining = graph.varies
    while remaining:
        place = remaining.bit_length() - 1
        yield place
        remaining ^= 1 << place
