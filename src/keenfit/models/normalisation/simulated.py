"""Densities normalised on simulated events: the mean over them stands for the integral."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from keenfit.engine.ir.graph import ONE, Array, Node, column, product_of, scalar, substitute, sum_of, total, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.scaling import integral
from keenfit.engine.ir.structure import depending_on
from keenfit.engine.runtime.caches import MODELS, PARTS, FrozenDict, cached, lazy
from keenfit.engine.runtime.kernel import Inputs, Run, compile_kernel
from keenfit.errors import InputError
from keenfit.models.model import variable
from keenfit.models.normalisation.lowering import Lowering
from keenfit.models.normalisation.pieces import Summand, Treatment, at_columns
from keenfit.models.normalisation.separation import separate

AXIS = "simulated"
_MOST_MOMENTS = 1000  # some 15 complex amplitudes


@dataclass(frozen=True, eq=False)
class Simulation:
    """The columns x0, x1, ..., and weights that add up to 1."""

    columns: Mapping[str, Array]
    weights: Array
    _means: dict[Any, dict[str, float]] = field(default_factory=dict)

    @lazy
    def grids(self) -> dict[str, Array]:
        return {f"{AXIS} {name}": values for name, values in {**self.columns, "weights": self.weights}.items()}

    def thin(self, size: int) -> Simulation:
        """About so many, chosen at random since they may be sorted or lie on a grid."""
        if len(self.weights) < 2 * size:
            return self
        chosen = np.sort(np.random.default_rng(0).choice(len(self.weights), size, replace=False))
        weights = self.weights[chosen]
        return Simulation({name: values[chosen] for name, values in self.columns.items()}, weights / weights.sum())

    def moments(self, parts: tuple[Node, ...], scalars: Mapping[str, float]) -> dict[str, float]:
        """The means of graphs without parameters, which a fit needs only once."""
        key = parts, tuple(scalars.items())
        if parts and key not in self._means:
            sums = tuple(total(column("weights") * at_columns(part, len(self.columns))) for part in parts)
            run = Run(compile_kernel(sums), Inputs({**self.columns, "weights": self.weights}, scalars), 1)
            means = run(np.zeros((1, 1)), np.zeros(1, np.int64))[0][0].tolist()
            self._means[key] = {f"moment {j}": mean for j, mean in enumerate(means)}
        return self._means.get(key, {})


def form_of(term: Summand) -> Node:
    return product_of(piece.form for piece in term.pieces)


class SimulatedLowering(Lowering):
    """Each mean is multiplied by a tilt of 1, which shows how the fit responds to an error in it."""

    @property
    @cached(MODELS)
    def expansions(self) -> Mapping[Node, Sequence[tuple[Node, Node]]]:
        """The terms that are sums of parameters times fixed functions, as amplitudes with fixed shapes are."""
        found = {}
        for form in map(form_of, self.terms):
            inner = depending_on(form, map(variable, self.fitted))
            parts = separate(form, inner, lambda node: node.varies, _MOST_MOMENTS)
            is_plain = not any(node.op in (Op.OPAQUE, Op.COLUMN) for node in walk([form]))
            if parts and is_plain and not any(part.varies for _, part in parts):
                found[form] = parts
        return FrozenDict(found)

    @property
    @cached(MODELS)
    def moments(self) -> tuple[Node, ...]:
        return tuple(dict.fromkeys(part for parts in self.expansions.values() for _, part in parts))

    @property
    def needs_events(self) -> bool:
        """Whether each pass runs over the simulated events."""
        return any(form_of(term) not in self.expansions for term in self.terms)

    def mean(self, form: Node) -> Node:
        if form in self.expansions:
            place = {part: j for j, part in enumerate(self.moments)}
            return sum_of(factor * scalar(f"moment {place[part]}") for factor, part in self.expansions[form])
        events = {variable(k): column(f"{AXIS} x{k}", AXIS) for k in self.fitted}
        return integral(substitute(form, events), column(f"{AXIS} weights", AXIS), AXIS)

    def tilt_of(self, term: Summand) -> str:
        """Terms that are not normalised one by one have their mean in common."""
        return f"tilt {self.terms.index(term) + 1 if term.normalised else 0}"

    @cached(PARTS)
    def term(self, term: Summand, how: tuple[Treatment, ...]) -> Node:
        form = form_of(term)
        mean = self.mean(form) * scalar(self.tilt_of(term))
        if how == self.everywhere("point"):
            value = form / mean if term.normalised else form
        elif how == self.everywhere("range"):
            value = ONE if term.normalised else mean
        else:
            raise InputError(
                "A density that is normalised on simulated events has no integral over a part of its range."
            )
        return at_columns(term.coefficient * value, len(self.layout))

    @cached(MODELS)
    def integrands(self, as_density: bool) -> Mapping[Node, frozenset[int]]:
        """Only those of shapes inside other shapes."""
        return FrozenDict(self.inner_integrands())
