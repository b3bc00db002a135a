"""What every cost can do."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Any, Literal, NamedTuple, Self

import numpy as np

from keenfit.costs.search_data import SearchData as SearchData
from keenfit.engine.ir.graph import Array
from keenfit.errors import Finding, InputError
from keenfit.objective.base import Objective, ParameterSpace

IMPOSSIBLE = 100.0  # the misfit of a model that cannot give the data
Resample = Literal["data", "templates", "both"]


class Agreement(NamedTuple):
    """How a fit's χ² or deviance compares with what chance gives. ``mean`` and ``variance`` are those expected at the
    true parameters, from ``count`` independent measurements; they are None where no p-value has a meaning. ``third`` is
    the third cumulant, if it is not that of a scaled χ²."""

    chi2: Any
    count: Any
    mean: Any = None
    variance: Any = None
    third: Any = None

    def completed(self) -> Agreement:
        if self.mean is None or self.third is not None:
            return self
        return self._replace(third=2 * self.variance**2 / np.maximum(self.mean, 1e-300))


class Cost(ABC):
    """A model joined to data. Add costs to fit them together: equal names are then one parameter."""

    names: tuple[str, ...]
    batch: int | None = None  # the number of rows, for fit_many
    size = 1  # how many points one evaluation visits
    scatter = False  # the errors are to be estimated from the residuals
    weighted = False  # it is no true likelihood, so its errors need the sandwich
    of_events = False  # it is an unbinned likelihood
    is_squares = False  # it is a sum of squares
    has_model = False  # of the user's, for which starts can be searched
    traced = True
    smooth = True
    rounding = 0.0  # the cost of one residual that is nothing but rounding
    bad_rows: Array | None = None
    notes: tuple[Finding, ...] = ()
    nuisances: tuple[str, ...] = ()  # parameters that need a unit Gaussian constraint, once in the whole sum

    def __add__(self, other: Cost) -> Cost:
        from keenfit.costs.sums import Sum

        return Sum([self, other]) if isinstance(other, Cost) else NotImplemented

    def __radd__(self, other: int) -> Cost:
        return self if isinstance(other, int) and not other else NotImplemented  # so that sum(costs) works

    def __repr__(self) -> str:
        return f"<{self.title()}>"

    def changed(self, **attributes: Any) -> Self:
        twin = object.__new__(type(self))
        twin.__dict__ = self.__dict__ | attributes
        return twin

    @abstractmethod
    def title(self) -> str:
        """One line on what is fitted to what, and how."""

    @abstractmethod
    def objective(self, space: ParameterSpace, rough: bool = False) -> Objective:
        """With ``rough``, one that is cheaper and leads to nearly the same minimum."""

    @property
    def parts(self) -> list[tuple[Cost, Array]]:
        """Each cost in this one, with the places of its parameters."""
        return [(self, np.arange(len(self.names)))]

    @property
    def effective_count(self) -> float:
        """How many points its value stands for: more than it visits, if it was thinned."""
        return self.size

    @property
    def has_free_scale(self) -> bool:
        """Whether it is plain least squares without errors, whose scale a sum of costs profiles."""
        return self.scatter and not self.weighted

    @property
    def robust_scale(self) -> bool:
        """Whether some part has a robust loss but no errors, so that each fit finds a scale of its own."""
        return any(part.scatter and part.weighted for part, _ in self.parts)

    def completed(self) -> Cost:
        """With the constraints that it implies, as it is to be fitted."""
        return self

    def single(self) -> Cost:
        if self.batch is not None:
            raise InputError(
                f"The data has a spare axis, of length {self.batch}. To fit each row by itself use fit_many; "
                "to fit it as a whole, flatten it or give the edges of each axis."
            )
        return self

    def verify(self) -> None:  # noqa: B027
        """Refuse to go on if data that was not copied has changed."""

    def checked(self, values: Array, errors: Array, row: int = 0) -> Cost:
        """Refuses a minimum at which the cost is not what the user asked for, or returns one that is, to be refitted.

        It is this same object if all is well.
        """
        return self

    def fingerprint(self, values: Array) -> Array:
        """Values that change if a function that the cost calls does."""
        return np.empty(0)

    # What the model's form says.

    def natural_limits(self) -> dict[str, tuple[float, float]]:
        return {}

    def reciprocals(self) -> frozenset[str]:
        return frozenset()

    def hints(self) -> Mapping[str, float]:
        return {}

    def widths(self) -> frozenset[str]:
        return frozenset()

    def sided(self) -> frozenset[str]:
        """The parameters whose natural limits hold as well with the other sign."""
        return frozenset()

    def linear(self, free: tuple[int, ...]) -> tuple[int, ...]:
        """Those of the free parameters in which the cost has one minimum when the others are held."""
        return ()

    def is_parabola(self, free: tuple[int, ...]) -> bool:
        """Whether it is exactly quadratic in these parameters."""
        return False

    def search_data(self, values: Array | None) -> SearchData | None:
        return None

    # Other versions of the same cost.

    def adapted(self, values: Array) -> Cost:
        """With its numerical integrals fit for these parameters. It is this same object if they already are."""
        return self

    def stricter(self) -> Cost | None:
        """With finer numerical integrals, if it has any."""
        return None

    def for_search(self, example: Callable[[], Array]) -> Cost:
        """With numerical integrals that serve for parameters like the example, and that a search can afford."""
        return self

    def with_other_nodes(self) -> Cost | None:
        """If its numerical integrals could not be refined to the end: with others that are as good."""
        return None

    def thinned(self, size: int) -> Cost:
        """An estimate of this cost from about ``size`` of its points."""
        return self

    def rows(self, begin: int, end: int) -> Cost:
        return self

    def row(self, index: int) -> Cost:
        return self

    def simulated(self, values: Array, count: int, rng: np.random.Generator) -> Cost:
        """A batch of experiments drawn from the model."""
        raise InputError(f"{self.title()} cannot be simulated.")

    def resampled(self, values: Array, count: int, rng: np.random.Generator, what: Resample) -> Cost:
        """A batch of replicas drawn from the data."""
        raise InputError(f"{self.title()} has no data to resample.")

    def expected(self, values: Array) -> Cost:
        """With the data that the model expects in place of the real data (the Asimov data)."""
        raise InputError(f"{self.title()} has no model to say what data it expects.")

    # The quality of a fit. ``values`` has one row for each row of the data, and ``fmin`` one entry.

    def agreement(self, values: Array, fmin: Array, free: Array | None = None) -> Agreement | None:
        """With ``free``, the variance allows for fitting those parameters, where counting them is not enough."""
        return None

    def chi2(self, values: Array, fmin: Array) -> Array | None:
        """The first entry of ``agreement``, without the work of the others."""
        agreement = self.agreement(values, fmin) if self.weighted else Agreement(fmin, None)
        return None if agreement is None else agreement.chi2

    def part_values(self, values: Array, fmin: Array) -> list[Array]:
        """Each part's own value, where the whole has ``fmin``."""
        return [fmin]

    def fault(self, values: Array) -> str:
        """Why the cost has no value at these parameters, as the end of a sentence; or nothing if that is not known."""
        return ""

    def misfit(self, values: Array, fmin: Array, fitted: int) -> Array:
        """A quick measure, in standard deviations, of how much worse than chance each row fits."""
        agreement = self.agreement(values, fmin)
        if agreement is None or agreement.mean is None:
            return np.zeros(len(fmin))
        return excess(agreement.chi2, agreement.mean - fitted, agreement.variance - 2 * fitted)

    def spike(self, values: Array) -> int | None:
        """The event on which the density has collapsed, if there is one."""
        return None

    def negative_at(self, values: Array) -> str:
        """Where the density is below 0 by enough to distort the fit; or nothing."""
        return ""

    def objections(self, values: Array, free: Array) -> list[Finding]:
        """What makes a fit invalid although it has reached a minimum."""
        return []

    def needs_bootstrap(self, values: Array) -> Array:
        """The rows whose curvature is known to understate their errors."""
        return np.zeros(len(values), dtype=bool)

    def total_variances(self, values: Array) -> Array | None:
        """(rows, yields): what the templates' totals add to the variance of each yield, if the cost counts them."""
        return None

    def findings(self, values: Array) -> list[Finding]:
        return list(self.notes)

    def shares(self, values: Array) -> dict[str, Array]:
        """Each yield's share of the total, followed by its gradient."""
        return {}

    def pulls(self, values: Array) -> Array | None:
        return None


def excess(chi2: Any, mean: Any, variance: Any) -> Array:
    """Standard deviations by which a χ²-like number exceeds its mean (Wilson and Hilferty's cube root)."""
    with np.errstate(all="ignore"):
        spread = np.divide(variance, 9 * mean * mean)
        score = (np.cbrt(np.divide(chi2, mean)) - 1 + spread) / np.sqrt(spread)
        return np.where(np.minimum(mean, variance) > 0, score, 0.0)
