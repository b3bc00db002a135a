"""An experiment is a term whose data could have come out otherwise. It can be repeated, judged and drawn."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from keenfit.costs.term import Term
from keenfit.engine.ir.graph import Array
from keenfit.errors import Finding, InputError

if TYPE_CHECKING:
    from keenfit.costs.panels.records import Image, Panel
    from keenfit.solve.estimate import Estimate

Distances = Callable[[Any, Array], list[Array]]  # from a term and the values of its rows, some statistics of each row
NO_SLICES = "where and asymmetry apply to an unbinned fit in several variables. Choose one with part=."


class ExpectedEvents(NamedTuple):
    """These are the events that a term expects in all, and in proportion to each yield, each followed by its gradient.

    ``factors`` are the yields that multiply another one, as an efficiency does.
    """

    total: Array
    by_yield: dict[str, Array]
    factors: frozenset[str] = frozenset()


class Measured(NamedTuple):
    """A constraint measures this formula of parameters, which has this value and gradient at some parameters."""

    text: str
    prior: tuple[float, float]
    value: float
    gradient: Array


class Experiment(Term):
    """An experiment can make up other data, which gives it toys, the bootstrap and upper limits.

    Its other methods have answers that say "nothing of that kind here", so callers ask without testing its class.
    """

    # Other data

    @abstractmethod
    def simulate(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        """Return a batch of toys that are drawn from the model."""

    @abstractmethod
    def expect(self, values: Array) -> Self:
        """Return the term with the data that the model expects in place of the real data (the Asimov data)."""

    @abstractmethod
    def resample(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        """Return a batch of replicas that are drawn from the data."""

    def is_chance_of_its_toys(self) -> bool:
        """Return whether the term is −2 ln of the chance of its toys, with nothing profiled inside it."""
        return True

    # What the model expects

    def expectations(self, null: Array, other: Array) -> tuple[Array, Array] | None:
        """Return the effective events in each place at two sets of parameters, if the data is counts or events.

        The term holds the Asimov data of ``null``.
        """
        return None

    def bin_means(self, values: Array) -> Array | None:
        """Return the counts that the model expects, with the shape (rows, bins), if the data is a histogram."""
        return None

    def expected_events(self, values: Array) -> ExpectedEvents | None:
        """Return the events that the term's yields stand for, or None if it has no yields."""
        return None

    # How well it fits

    @property
    def has_chi2(self) -> bool:
        return True

    def pulls(self, values: Array) -> Array | None:
        """Return each measurement's distance from the model, in standard deviations."""
        return None

    def misses(self, values: Array) -> Array | None:
        """Return the data minus the model."""
        return None

    def distances(self, toys: Self) -> Distances:
        """Return the statistics that test a term without a χ². ``toys`` show where its data tends to lie."""
        raise NotImplementedError

    # What to say of a fit

    def impossible(self, values: Array) -> Array:
        """Return for each parameter vector whether the term is no likelihood there, although it has a value."""
        return np.zeros(len(values), dtype=bool)

    def objections(self, values: Array, free: Array, rows: Array, misfit: Array) -> list[tuple[int, Finding]]:
        """Return what makes any of these rows invalid although it has reached a minimum."""
        return []

    def collapse(self, values: Array, free: Array) -> Finding | None:
        """Return the finding for a fit that has failed because the model has shrunk to a spike, if it has."""
        return None

    def remarks(self, values: Array, free: Array, valid: bool) -> list[Finding]:
        """Return the findings that leave a fit valid."""
        return []

    def panels(self, estimate: Estimate, findings: Sequence[Finding], bins: Any, logx: bool) -> Sequence[Panel | Image]:
        """Return the contents of the term's plot. ``bins`` is how the user wants events shown, or None."""
        return ()

    def sliced_panels(
        self, estimate: Estimate, bins: Any, logx: bool, where: Mapping[str, Any], asymmetry: str | None
    ) -> Sequence[Panel]:
        """Return the plot of a part of the events, or of an asymmetry, as ``Result.plot`` describes them."""
        raise InputError(NO_SLICES)


class Prior(Experiment):
    """A prior has no data of its own. It says what earlier experiments found for the parameters of other terms."""

    @abstractmethod
    def measurements(self) -> Mapping[str, tuple[float, float]]: ...

    def among(self, names: Collection[str], squares: bool) -> Self:
        """Return the prior as it is meant beside terms with these parameters, which may all be sums of ``squares``."""
        return self

    def formulas(self, values: Array) -> list[Measured]:
        """Return the quantities other than parameters that the prior measures."""
        return []

    def pushed(self, text: str, forces: Array) -> Self:
        """Return a batch, in each row of which −2 × force × this one of the ``formulas`` is added to the prior."""
        raise KeyError(text)


class Stacked(Experiment):
    """A stacked term predicts its bins as a sum of samples that are tables of numbers, as templates and workspaces do.

    With ``has_templates`` it holds the simulated counts of its samples, and the methods on templates apply.
    """

    has_templates = False

    @abstractmethod
    def bin_means(self, values: Array) -> Array: ...

    @abstractmethod
    def sample_totals(self, values: Array) -> dict[str, Array]:
        """Return the events that each sample is expected to have, for each row of the values."""

    @abstractmethod
    def nominal_values(self) -> Mapping[str, float]:
        """Return the parameters as they are predicted, before any fit."""

    def region_names(self) -> Sequence[str]:
        """Return the names of the regions, if users see the term as several parts."""
        return ()

    def in_region(self, name: str) -> Self:
        """Return the same term, whose bins and plots are those of one region."""
        raise KeyError(name)

    def without_measurements(self, names: Collection[str]) -> Self:
        """Return the term without its auxiliary measurements of these parameters, which another term has too."""
        return self

    # Templates

    @property
    def templates_are_exact(self) -> bool:
        """Return whether the fit leaves out the statistics of the templates."""
        return True

    @property
    def templates_are_counted(self) -> bool:
        """Return whether all templates say how many simulated events stand behind them."""
        return False

    def redraw_templates(self, count: int, rng: np.random.Generator) -> Self:
        """Return a batch with a replica of the templates in each row."""
        return self

    def needs_bootstrap(self, values: Array) -> Array:
        """Return for each row whether its curvature is known to understate its errors."""
        return np.zeros(len(values), dtype=bool)

    def templates_common_to_rows(self, values: Array) -> list[str]:
        """Return the templates that all rows use, and whose errors are too large to be taken as each row's own."""
        return []

    def total_variances(self, values: Array) -> Array | None:
        """Return what the templates' totals add to the variance of each yield in each row, if the term counts them."""
        return None
