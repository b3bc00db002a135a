"""What terms can say about a fit of theirs: why it failed, what to know of it, and how to show it."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

from keenfit.engine.ir.graph import Array
from keenfit.errors import Finding

if TYPE_CHECKING:
    from keenfit.costs.panels.records import Image, Panel
    from keenfit.solve.estimate import Estimate


class Explains:
    @abstractmethod
    def fault(self, values: Array) -> str:
        """Why it has no value at these parameters, as the end of a sentence; or nothing if that is not known."""

    def collapse(self, values: Array, free: Array) -> Finding | None:
        """If the fit has failed because the model has shrunk to a spike."""
        return None


class Objects:
    @abstractmethod
    def impossible(self, values: Array) -> Array:
        """For each of any number of parameter vectors: whether it is no likelihood there, although it has a value."""

    @abstractmethod
    def rows_in_doubt(self, rows: Array, misfit: Array) -> Array:
        """Those of these rows that it may object to."""

    @abstractmethod
    def objections(self, values: Array, free: Array, rows: Array, misfit: Array) -> list[tuple[int, Finding]]:
        """What makes any of these rows invalid although it has reached a minimum."""


class Remarks:
    @abstractmethod
    def remarks(self, values: Array, free: Array, valid: bool) -> list[Finding]:
        """The findings that leave a fit valid."""


class ExpectedEvents(NamedTuple):
    """The events that a term expects in all, and in proportion to each yield. Each is followed by its gradient.

    ``factors`` are the yields that multiply another one, as an efficiency does.
    """

    total: Array
    by_yield: dict[str, Array]
    factors: frozenset[str] = frozenset()


class HasYields:
    @abstractmethod
    def expected_events(self, values: Array) -> ExpectedEvents | None:
        """Return the events that its yields stand for, or None if it has no yields."""


class HasBackgrounds:
    @abstractmethod
    def idle_parameters(self, values: Array) -> Array:
        """Which parameters only shape backgrounds whose yield is 0 here."""


class HasBins:
    @abstractmethod
    def bin_means(self, values: Array) -> Array:
        """(rows, bins): the counts that the model expects."""


class HasSamples:
    @abstractmethod
    def sample_totals(self, values: Array) -> dict[str, Array]:
        """For each row of the values, the events that each sample is expected to have."""


class HasNominal:
    @abstractmethod
    def nominal_values(self) -> Mapping[str, float]:
        """Its parameters as they are predicted, before any fit."""


class HasRegions:
    """One term that users see as several parts."""

    @abstractmethod
    def region_names(self) -> Sequence[str]: ...

    @abstractmethod
    def in_region(self, name: str) -> Any:
        """The same term, whose bins and plots are those of one region."""


class Plots:
    @abstractmethod
    def panels(self, estimate: Estimate, findings: Sequence[Finding], bins: Any, logx: bool) -> Sequence[Panel | Image]:
        """``bins`` is how the user wants events shown, or None."""


class PlotsSlices(Plots):
    @abstractmethod
    def sliced_panels(
        self, estimate: Estimate, bins: Any, logx: bool, where: Mapping[str, Any], asymmetry: str | None
    ) -> Sequence[Panel]:
        """As ``Result.plot`` describes the last two."""
