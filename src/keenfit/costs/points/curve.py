"""This predictor reads a model as a curve, which is taken at each point as it stands."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from keenfit.costs.columns import Points
from keenfit.costs.modelled import AnyTerm, ModelTerm
from keenfit.costs.predictor import Predictor
from keenfit.costs.term import Family, Parameters
from keenfit.data.arrays import spread_indices
from keenfit.engine.ir.graph import Array
from keenfit.engine.ir.operation import Op
from keenfit.engine.runtime.unchanging import unchanging
from keenfit.errors import Finding, InputError
from keenfit.models.functions.calls import Call
from keenfit.models.functions.grids import DataGrid, is_pointwise, moves_alone
from keenfit.models.model import Model

if TYPE_CHECKING:
    from keenfit.costs.panels.records import Image, Panel
    from keenfit.costs.search_data import Searchable
    from keenfit.solve.estimate import Estimate


@unchanging()
class Curve(Predictor):
    """A function that cannot be traced may look along its variables. It is then called on the whole ``grid``."""

    grid: DataGrid | None = None  # the variables as they were given, with the points that are left out
    peak_limits: Mapping[str, tuple[float, float]] | None = None  # what the data says of numbered peaks

    def at(self, data: Points, values: Array, rows: Array | None = None) -> Array:
        """Return the curve at these points, with the shape (problems, points)."""
        return self.evaluate(self.prediction.graph(), values, data.inputs, rows)

    def parameters(self, term: CurveTerm) -> Parameters:
        known = super().parameters(term)
        if self.peak_limits:
            known = known._replace(limits={**known.limits, **self.peak_limits})
        if term.noise.is_counting:
            from keenfit.costs.counts.backgrounds import with_backgrounds_limited

            known = with_backgrounds_limited(known, self.model, term.data.y)
        return known

    def linear(self, term: CurveTerm, free: tuple[int, ...]) -> tuple[int, ...]:
        return super().linear(term, free) if term.noise.family is Family.SQUARES else ()

    def with_model(self, term: CurveTerm, model: Model) -> AnyTerm:
        if model.root.op is Op.OPAQUE and self.y_axis is not None:
            unit = self.y_axis.unit
            model.functions[0].unit = None if isinstance(unit, str) else unit
            if self.grid and not term.data.has_xerr:
                model = replace(model, grid=self.grid)
                places = self.grid.places[..., term.data.given_indices(slice(None))]
                term = term.with_data(term.data.changed(place=np.ascontiguousarray(places)))
        return super().with_model(term, model)

    def on_data_of(self, term: CurveTerm, other: CurveTerm, order: Sequence[int]) -> AnyTerm:
        moved = super().on_data_of(term, other, order)
        if not self.model.grid:
            return moved
        if not all(map(np.array_equal, term.data.x, moved.data.x)):
            raise InputError("A function that is not compiled must be given the same x in both costs.")
        return moved.with_data(moved.data.changed(place=term.data.place))

    def why_not_pointwise(self, term: CurveTerm, call: Call, whole: Array) -> str:
        data = term.data
        if self.model.root.op is not Op.OPAQUE:
            return super().why_not_pointwise(term, call, whole)
        if data.has_xerr and not moves_alone(call.function, call.points[0], call.numbers, whole):
            return "With xerr each point moves by itself. Let the function return np.interp(x, its own grid, values)."
        is_whole = data.partitions is None and data.selection.kept is None
        if is_whole or is_pointwise(call.function, call.points, call.numbers, whole=whole):
            return ""
        if data.partitions:
            return "This data is read in pieces, so it would never see the whole grid. Load the data into memory."
        return "It needs the whole grid, and some x are left out. Fill in x, and mask y alone; or leave out xerr."

    def thinned(self, term: CurveTerm, size: int) -> Points:
        data = term.data
        # A function that was not traced is called on the whole grid, so a sample would save nothing.
        needs_all = term.noise.covariance is not None or (self.model.functions and not data.partitions)
        if data.length <= size or needs_all:
            return data.sample()
        return data.estimated_from(spread_indices(data.length, size))

    def searchable(self, term: CurveTerm) -> Searchable:
        from keenfit.costs.points.searching import LikelihoodSearch, SquaresSearch

        return SquaresSearch(term) if term.noise.family is Family.SQUARES else LikelihoodSearch(term)

    def remarks(self, term: CurveTerm, values: Array, free: Array, valid: bool) -> list[Finding]:
        from keenfit.costs.points.diagnostics import remarks_on

        return remarks_on(term.sample(), values, free) if valid else []

    def panels(
        self, term: CurveTerm, estimate: Estimate, findings: Sequence[Finding], bins: Any, logx: bool
    ) -> Sequence[Panel | Image]:
        from keenfit.costs.points.panels import curve_panels

        return curve_panels(term, estimate, findings, logx)


CurveTerm = ModelTerm[Points, Curve, Any]
