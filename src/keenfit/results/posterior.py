"""Draws from a posterior."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keenfit import inference, report
from keenfit.costs.intervals import confidence
from keenfit.data.blind_numbers import is_blind, marked
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import read_only
from keenfit.errors import optional_module
from keenfit.inference.estimate import ByName, Curve
from keenfit.inference.posterior.draws import Draws
from keenfit.report.document import Cell, Document, Grid, Paragraph
from keenfit.report.rounding import Quoted, decimals, roughly
from keenfit.report.shown import Shown
from keenfit.results.result import chosen_names

_DECIMALS_OF_RHAT = 3  # chains have converged if it is within about 0.01 of 1


class Posterior(Shown):
    """The draws that ``Result.posterior`` returns. Print them for a summary.

    ``values`` has the draws of each parameter. For each free one, ``rhat`` says how well the chains agree, and ``ess``
    how many independent draws they are worth.
    """

    def __init__(self, draws: Draws, best: Mapping[str, float], curves: Sequence[Curve | None]) -> None:
        self._draws = draws
        self._blind_names = [name for name, value in best.items() if is_blind(value)]
        # The models are needed only to convert angles in derive, and may hold functions that cannot be pickled.
        has_units = any(curve and any(curve.units) for curve in curves)
        self._curves = curves if has_units else ()
        table = read_only(draws.chains.reshape(-1, len(draws.names)))
        values = {name: np.broadcast_to(value, len(table)) for name, value in best.items()}
        values.update((name, self._marked(name, column)) for name, column in zip(draws.names, table.T, strict=True))
        self.names = tuple(best)
        self.values: Mapping[str, Array] = ByName(values)
        self.rhat: Mapping[str, float] = ByName(zip(draws.names, draws.rhat.tolist(), strict=True))
        self.ess: Mapping[str, float] = ByName(zip(draws.names, draws.ess.tolist(), strict=True))

    def _marked(self, name: str, values: Any) -> Any:
        return marked(values) if name in self._blind_names else values

    def __len__(self) -> int:
        walkers, steps, _ = self._draws.chains.shape
        return int(walkers * steps)

    def interval(self, name: str, cl: float | None = None) -> tuple[float, float]:
        """Return the central credible interval; 68.3% unless ``cl`` is given."""
        tail = (1 - confidence(cl)) / 2
        low, high = np.quantile(self.values[name], [tail, 1 - tail]).tolist()
        return self._marked(name, low), self._marked(name, high)

    def derive(self, quantity: Any) -> Array:
        """Return the draws of a formula, expression or function of the parameters."""
        table = np.column_stack([*self.values.values()])
        values, _ = inference.derive_rows(self.names, table, None, self._curves, quantity, self._blind_names)
        return values

    def _median(self, name: str) -> Quoted:
        """Return the median of a parameter, with its interval and half the width of that."""
        low, high = self.interval(name)
        return Quoted(float(np.median(self.values[name])), (high - low) / 2, (low, high))

    def _row(self, name: str) -> list[Cell]:
        draws = self.values[name]
        median = self._median(name)
        mean = median.with_error_of(draws.mean(), draws.std())
        convergence = decimals(self.rhat[name], _DECIMALS_OF_RHAT), roughly(self.ess[name])
        return [name, mean, median.alone(), *median.ends(), *convergence]

    def _document(self) -> Document:
        chains = len(self._draws.chains)
        title = f"Posterior: {len(self):,} draws in {chains} chains, with a flat prior inside the limits"
        header = ["parameter", "mean ± deviation", "median", "68% from", "to", "rhat", "ess"]
        return [Paragraph(title, "title"), Grid("", header, [self._row(name) for name in self._draws.names])]

    def plot(self, *, names: Sequence[str] | None = None) -> Any:
        """Draw the corner plot of the free parameters, or of those in ``names``; return its Axes, with None above."""
        draws = {name: self.values[name] for name in chosen_names(names, self._draws.names)}
        return report.draw_corner(draws, {name: self._median(name) for name in draws})

    def to_frame(self) -> Any:
        """Return a pandas data frame with a row for each draw."""
        pandas = optional_module("pandas", "to_frame", "pandas")
        return pandas.DataFrame({name: np.array(draws) for name, draws in self.values.items()})

    def to_arviz(self) -> Any:
        """Return the chains in ArviZ's own container."""
        arviz = optional_module("arviz", "to_arviz", "arviz")
        chains = dict(zip(self._draws.names, np.moveaxis(self._draws.chains, 2, 0).copy(), strict=True))
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # it warns of more chains than steps
            is_old = arviz.__version__.startswith("0.")
            return arviz.from_dict(posterior=chains) if is_old else arviz.from_dict({"posterior": chains})
