"""This module normalises a density on simulated events, whose mean takes the place of its integral."""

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
from keenfit.models.normalisation.lowering import Lowering, Numerics, numerics_of
from keenfit.models.normalisation.passes import Pass
from keenfit.models.normalisation.pieces import Summand, Treatment
from keenfit.models.normalisation.separation import separate, with_parameters
from keenfit.models.normalisation.summands import summands_of

AXIS = "simulated"
_MOST_MOMENTS = 1000  # some 15 complex amplitudes


@dataclass(frozen=True, eq=False)
class Simulation:
    """A simulation has the columns x0, x1, ... of its events, and weights that add up to 1."""

    columns: Mapping[str, Array]
    weights: Array
    _means: dict[Any, dict[str, float]] = field(default_factory=dict)

    @lazy
    def grids(self) -> dict[str, Array]:
        return {f"{AXIS} {name}": values for name, values in {**self.columns, "weights": self.weights}.items()}

    def thin(self, size: int) -> Simulation:
        """Return about so many of the events, chosen at random since they may be sorted or lie on a grid."""
        if len(self.weights) < 2 * size:
            return self
        chosen = np.sort(np.random.default_rng(0).choice(len(self.weights), size, replace=False))
        weights = self.weights[chosen]
        return Simulation({name: values[chosen] for name, values in self.columns.items()}, weights / weights.sum())

    def scalars(self, lowering: SimulatedLowering, others: Mapping[str, float]) -> dict[str, float]:
        """Return the further scalars that the graphs of this lowering read: its moments, and its tilts."""
        return self._moments(lowering, others) | dict.fromkeys(map(lowering.tilt_of, lowering.terms), 1.0)

    def _moments(self, lowering: SimulatedLowering, scalars: Mapping[str, float]) -> dict[str, float]:
        """Return the means of the graphs without parameters, which a fit needs only once."""
        if not lowering.moments:
            return {}
        key = (lowering.moments, tuple(scalars.items()))
        if key not in self._means:
            sums = tuple(total(column("weights") * lowering.ready_to_run(part)) for part in lowering.moments)
            inputs = Inputs({**self.columns, "weights": self.weights}, scalars, lowering.contents.grids)
            answers, _ = Run(compile_kernel(sums), inputs, 1)(np.zeros((1, 1)), np.zeros(1, np.int64))
            self._means[key] = {f"moment {j}": mean for j, mean in enumerate(answers[0].tolist())}
        return self._means[key]


def form_of(summand: Summand) -> Node:
    return product_of(piece.form for piece in summand.pieces)


class SimulatedLowering(Lowering):
    """This lowering multiplies each mean by a *tilt* of 1, which shows how the fit responds to an error in the mean."""

    @property
    @cached(MODELS)
    def expansions(self) -> Mapping[Node, Sequence[tuple[Node, Node]]]:
        """Return the forms that are sums of parameters times fixed functions, as amplitudes with fixed shapes are."""
        found = {}
        for form in map(form_of, self.terms):
            if any(node.op in (Op.OPAQUE, Op.COLUMN) for node in walk([form])):
                continue
            inner = depending_on(form, map(variable, self.fitted))
            pairs = separate(form, inner, with_parameters([form]).__contains__, _MOST_MOMENTS)
            if pairs and not with_parameters(part for _, part in pairs):
                found[form] = pairs
        return FrozenDict(found)

    @property
    @cached(MODELS)
    def moments(self) -> tuple[Node, ...]:
        """Return the fixed functions of all the expansions."""
        return tuple(dict.fromkeys(part for pairs in self.expansions.values() for _, part in pairs))

    @property
    def needs_events(self) -> bool:
        """Return whether each pass runs over the simulated events."""
        return any(form_of(summand) not in self.expansions for summand in self.terms)

    def mean(self, form: Node) -> Node:
        """Return the mean of a form over the simulated events."""
        if form in self.expansions:
            place = {part: j for j, part in enumerate(self.moments)}
            return sum_of(factor * scalar(f"moment {place[part]}") for factor, part in self.expansions[form])
        events = {variable(k): column(f"{AXIS} x{k}", AXIS) for k in self.fitted}
        return integral(substitute(form, events), column(f"{AXIS} weights", AXIS), AXIS)

    def tilt_of(self, summand: Summand) -> str:
        """Return the name of a summand's tilt. Summands that are not normalised one by one share theirs."""
        number = self.terms.index(summand) + 1 if summand.normalised else 0
        return f"tilt {number}"

    @cached(PARTS)
    def term(self, summand: Summand, how: tuple[Treatment, ...]) -> Node:
        form = form_of(summand)
        mean = self.mean(form) * scalar(self.tilt_of(summand))
        if how == self.everywhere("point"):
            value = form / mean if summand.normalised else form
        elif how == self.everywhere("range"):
            value = ONE if summand.normalised else mean
        else:
            raise InputError(
                "A density that is normalised on simulated events has no integral over a part of its range."
            )
        return self.ready_to_run(summand.coefficient * value)

    @cached(MODELS)
    def numerics(self, as_density: bool) -> Numerics:
        """Return the numerical work for the shapes inside other shapes, which are the only ones to be integrated."""
        work = Pass(self)
        summands_of(work)
        return numerics_of(work)
