"""Likelihoods of points about a curve that are no plain χ².

The search, the diagnostics and the plots see the χ² of the same points, with errors that stand still.
"""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from keenfit.costs.least_squares.term import SquaresTerm
from keenfit.costs.search_data import Leftovers
from keenfit.engine.ir.graph import Array, Node, column, scalar, where
from keenfit.engine.runtime.caches import lazy
from keenfit.errors import Finding
from keenfit.solve.estimate import Estimate

if TYPE_CHECKING:
    from keenfit.costs.panels.records import Image, Panel

_OWN = ("up", "relative", "side", "uses", "spread")  # the inputs that mean nothing to a χ²


def counted(node: Node, columns: frozenset[str]) -> Node:
    """Times how often each point counts: never if a batch has masked it, and any number of times in a replica."""
    node = column("uses") * node if "uses" in columns else node
    return scalar("gain") * (where(column("yerr") < np.inf, node, 0) if "yerr" in columns else node)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LikelihoodTerm(SquaresTerm):
    @abstractmethod
    def deviations(self, values: Array) -> Array:
        """The standard deviation of each point about the curve, for one set of parameters."""

    @abstractmethod
    def guessed(self) -> SquaresTerm:
        """With errors that the data alone sets."""

    def as_squares(self, errors: Any, **changes: Any) -> SquaresTerm:
        columns, scalars = ({key: one for key, one in own.items() if key not in _OWN} for own in self.inputs[:2])
        errors = np.where(np.isfinite(self.errors()), errors, np.inf)
        columns["yerr"] = np.ascontiguousarray(errors * np.ones(self.inputs.length))
        data = self.data._replace(inputs=self.inputs._replace(columns=columns, scalars=scalars), partitions=None)
        own: dict[str, Any] = {field.name: getattr(self, field.name) for field in fields(SquaresTerm)}
        own.update(data=data, image=None, growth=None, **changes)
        return SquaresTerm(**own)

    def at(self, values: Array) -> SquaresTerm:
        """With the errors that it has at these parameters."""
        return self.as_squares(np.maximum(self.deviations(values), 1e-150))

    @lazy
    def _guessed(self) -> SquaresTerm:
        return self.sample().guessed()

    def linear(self, free: tuple[int, ...]) -> tuple[int, ...]:
        return ()

    def simplified(self, size: int) -> SquaresTerm:
        return self._guessed.simplified(size)

    def leftovers(self, axes: tuple[int, ...]) -> Leftovers:
        return self._guessed.leftovers(axes)

    def merged(self) -> Any:
        return None if self.parameters.noise else self._guessed.merged()

    def handicap(self, values: Array) -> float:
        return 0.0

    def resample(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        self.require_memory("A bootstrap")
        uses = rng.multinomial(self.size, np.full(self.size, 1 / self.size), count).astype(np.float64)
        return self.with_inputs(self.inputs.updated({"uses": uses}), count)

    def remarks(self, values: Array, free: Array, valid: bool) -> list[Finding]:
        in_model = np.array([name not in self.parameters.noise for name in self.model.names])
        return self.sample().at(values).remarks(values, free & in_model, valid) if valid else []

    def panels(self, estimate: Estimate, findings: Sequence[Finding], bins: Any, logx: bool) -> Sequence[Panel | Image]:
        from keenfit.costs.panels.records import Panel

        term = self.sample()
        found = term.at(estimate.values).panels(estimate, findings, bins, logx)
        if len(found) > 1 or not isinstance(panel := found[0], Panel):
            return found
        label = panel.data_label if term is self else f"{term.size:,} of {self.size:,} points"
        return [term.shown(replace(panel, pulls=np.asarray(term.pulls(estimate.values)), data_label=label))]

    @abstractmethod
    def shown(self, panel: Panel) -> Panel:
        """With the bars that belong to its data."""
