"""Draws from a posterior, as users get them."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from keenfit.costs.intervals import confidence
from keenfit.data.blind_numbers import is_blind, marked
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.caches import read_only
from keenfit.errors import optional_module
from keenfit.inference.estimate import ByName, Curve
from keenfit.inference.posterior import Draws
from keenfit.report.document import Cell, Document, Grid, Paragraph
from keenfit.report.rounding import decimals, measured, number, to_error
from keenfit.report.shown import Shown


class Posterior(Shown):
    """From ``Result.posterior``. Print it for a summary.

    ``values`` has the draws of each parameter. For each free one, ``rhat`` says how well the chains agree, and ``ess``
    how many independent draws they are worth.
    """

    def __init__(self, draws: Draws, best: Mapping[str, float], curves: Sequence[Curve | None]) -> None:
        self._blind = [name for name, value in best.items() if is_blind(value)]
        self._draws, self._curves = draws, curves if any(curve and any(curve.units) for curve in curves) else ()
        flat = dict(zip(draws.names, read_only(draws.chains.reshape(-1, len(draws.names))).T, strict=True))
        self.names = tuple(best)
        self.values: Mapping[str, Array] = ByName(
            {
                name: self._shown(name, flat[name]) if name in flat else np.broadcast_to(value, len(self))
                for name, value in best.items()
            }
        )
        self.rhat: Mapping[str, float] = ByName(zip(draws.names, draws.rhat.tolist(), strict=True))
        self.ess: Mapping[str, float] = ByName(zip(draws.names, draws.ess.tolist(), strict=True))

    def _shown(self, name: str, values: Any) -> Any:
        return marked(values) if name in self._blind else values

    def __len__(self) -> int:
        return int(self._draws.chains[..., 0].size)

    def interval(self, name: str, cl: float | None = None) -> tuple[float, float]:
        """The central credible interval; 68.3% unless ``cl`` is given."""
        tail = (1 - confidence(cl)) / 2
        low, high = np.quantile(self.values[name], [tail, 1 - tail]).tolist()
        return self._shown(name, low), self._shown(name, high)

    def derive(self, quantity: Any) -> Array:
        """The draws of a formula, expression or function of the parameters."""
        from keenfit.inference.uncertainty.derived import derive_rows

        table = np.column_stack([*self.values.values()])
        return derive_rows(self.names, table, None, self._curves, quantity, self._blind)[0]

    def _document(self) -> Document:
        rows: list[list[Cell]] = []
        for name in self._draws.names:
            values, (low, high) = self.values[name], self.interval(name)
            ends = (to_error(float(one), (high - low) / 2) for one in (np.median(values), low, high))
            sizes = decimals(self.rhat[name], 3), number(float(f"{self.ess[name]:.2g}"), 8)
            rows.append([name, measured(values.mean(), values.std()), *ends, *sizes])
        title = (
            f"Posterior: {len(self):,} draws in {len(self._draws.chains)} chains, with a flat prior inside the limits"
        )
        header = ["parameter", "mean ± deviation", "median", "68% from", "to", "rhat", "ess"]
        return [Paragraph(title, "title"), Grid("", header, rows)]

    def plot(self, *, names: Sequence[str] | None = None) -> Any:
        """Draw the corner plot of the free parameters, or of those in ``names``; return its Axes, with None above."""
        from keenfit.report.plots.corners import draw_corner

        chosen = self._draws.names if names is None else [names] if isinstance(names, str) else names
        return draw_corner({name: self.values[name] for name in chosen})

    def to_frame(self) -> Any:
        """A pandas data frame with a row for each draw."""
        return optional_module("pandas", "to_frame", "pandas").DataFrame(
            {name: np.array(own) for name, own in self.values.items()}
        )

    def to_arviz(self) -> Any:
        """The chains in ArviZ's own container."""
        arviz = optional_module("arviz", "to_arviz", "arviz")
        chains = dict(zip(self._draws.names, np.moveaxis(self._draws.chains, 2, 0).copy(), strict=True))
        with warnings.catch_warnings(action="ignore", category=UserWarning):  # of more chains than steps
            is_old = arviz.__version__.startswith("0.")
            return arviz.from_dict(posterior=chains) if is_old else arviz.from_dict({"posterior": chains})
