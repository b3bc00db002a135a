"""This predictor reads a model as the chance to pass at each point."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from keenfit.costs.columns import Points
from keenfit.costs.efficiency.plateau import plateau_of
from keenfit.costs.modelled import ModelTerm
from keenfit.costs.predictor import Predictor
from keenfit.costs.search_data import Leftovers, Searchable, SearchData
from keenfit.costs.term import Parameters, Term
from keenfit.data.arrays import spread_indices
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.unchanging import unchanging
from keenfit.errors import Finding

if TYPE_CHECKING:
    from keenfit.costs.panels.records import Panel
    from keenfit.solve.estimate import Estimate


@unchanging()
class Chance(Predictor):
    """The model is taken at each point, where it must lie between 0 and 1."""

    def parameters(self, term: ChanceTerm) -> Parameters:
        known = super().parameters(term)
        plateau = plateau_of(self.model.root, tuple(self.model.constants.items()))
        if plateau is None:
            return known
        return known._replace(limits={**known.limits, known.names[plateau.place]: (0.0, plateau.highest)})

    def linear(self, term: ChanceTerm, free: tuple[int, ...]) -> tuple[int, ...]:
        return ()  # most values of a linear parameter give no chances at all

    def thinned(self, term: ChanceTerm, size: int) -> Points:
        data = term.data
        return data if data.size < 2 * size else data.estimated_from(spread_indices(data.size, size))

    def searchable(self, term: ChanceTerm) -> Searchable:
        return _ChanceSearch(term)

    def panels(
        self, term: ChanceTerm, estimate: Estimate, findings: Sequence[Finding], bins: Any, logx: bool
    ) -> Sequence[Panel]:
        from keenfit.costs.efficiency.panels import efficiency_panels

        return efficiency_panels(term, estimate, bins, logx)


ChanceTerm = ModelTerm[Points, Chance, Any]


class _ChanceSearch(Searchable):
    """The search works on the χ² of the shares that pass."""

    def search_data(self, values: Array | None) -> SearchData | None:
        return self.term.guessed.searchable.search_data(values)

    def coordinates(self, axis: int) -> Array:
        return self.term.guessed.searchable.coordinates(axis)

    def leftovers(self, axes: tuple[int, ...]) -> Leftovers:
        return self.term.guessed.searchable.leftovers(axes)

    def simplified(self, size: int) -> Term:
        return self.term.guessed.thin(size)
