"""A term is one summand of a cost. This module says what each must supply, and how it describes itself."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from enum import Enum
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from keenfit.data.cubes import Cube
from keenfit.data.selection import Rows
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.unchanging import unchanging
from keenfit.errors import Finding
from keenfit.solve.objective import Objective
from keenfit.solve.space import ParameterSpace

if TYPE_CHECKING:
    from keenfit.costs.predictor import Predictor
    from keenfit.costs.search_data import Searchable

_SMALLEST_MEAN = 1e-300  # of a χ²; it keeps a division by a mean of 0 finite


class Parameters(NamedTuple):
    """These are the names of a term's parameters, and what the term knows of their ranges."""

    names: tuple[str, ...]
    limits: Mapping[str, tuple[float, float]] = {}
    hints: Mapping[str, float] = {}  # starts, for a user who gives none
    fixed: Mapping[str, float] = {}  # unless the user says otherwise
    reciprocals: frozenset[str] = frozenset()  # the solver works in their reciprocals
    sided: frozenset[str] = frozenset()  # their limits hold as well with the other sign
    phases: frozenset[str] = frozenset()  # a whole turn changes nothing
    nuisances: tuple[str, ...] = ()  # each needs a unit Gaussian constraint, once in the whole cost
    morphs: frozenset[str] = frozenset()  # nuisances that change a shape, and so may have a minimum on each side of 0
    noise: frozenset[str] = frozenset()  # they belong to the noise model, and are in no prediction
    wholes: Mapping[tuple[str, ...], float] = {}  # the most that each set of fractions may add up to


class Family(Enum):
    """A family of likelihoods has the name of its minimum as its value."""

    SQUARES = "χ²"
    COUNTS = "deviance"
    EVENTS = "−2 ln L"
    OTHER = "minimum"


class Likelihood(NamedTuple):
    """This says what kind of function of the parameters a term is."""

    family: Family
    weighted: bool = False  # its data has weights, so its errors need the sandwich
    robust: bool = False  # it takes weight from outliers, so its errors need Huber's correction
    scatter: bool = False  # the errors of its data are to be estimated from the residuals
    rounding: float = 0.0  # with that, the square of a residual that is nothing but rounding
    quadratic: bool = False  # it is an exact parabola in its linear parameters
    compiled: bool = True  # it calls no function of the user's
    exact: bool = True  # it has nothing to refine once the parameters are known
    smooth: bool = True  # no parameter moves a kink or a step across the data
    noisy: bool = False  # it is normalised on simulated events, whose scatter adds to its errors
    constants: bool = False  # it keeps those of −2 ln L, so its minimum is not its deviance
    determinant: bool = False  # its errors depend on the parameters, so its minimum is −2 ln L and not its χ²
    stiffness: float = 1.0  # of a global fit's robust loss: its true curvature, over the one that the solver sees

    @property
    def has_free_scale(self) -> bool:
        """Return whether the term is plain least squares without errors, whose scale a sum profiles."""
        return self.scatter and not self.robust

    @property
    def is_squares(self) -> bool:
        return self.family is Family.SQUARES


class Extent(NamedTuple):
    """This says how much data a term has."""

    size: int  # the points that one evaluation visits
    batch: int | None = None  # the number of rows, for fit_many
    bad_rows: Array | None = None
    count: Any = None  # the points that are not masked, in all rows or in each; by default the size
    gain: float = 1.0  # how many points each stands for, if the data was thinned
    apart: Array | None = None  # the rows whose likelihood by themselves has another form than the batch's
    least_rows: int = 1  # with fewer toys at once, its time goes on overhead
    lengths: Array | None = None  # the points in each row, if rows may differ in that; the size is then the most


class Agreement(NamedTuple):
    """This compares a fit's χ² or deviance with what chance gives.

    ``mean`` and ``variance`` are those expected at the true parameters, from ``count`` independent measurements. They
    are None where no p-value has a meaning. ``third`` is the third cumulant, if it is not that of a scaled χ².
    """

    chi2: Any
    count: Any
    mean: Any = None
    variance: Any = None
    third: Any = None

    def completed(self) -> Agreement:
        """Return the agreement with the third cumulant of a scaled χ², unless it has its own."""
        if self.mean is None or self.third is not None:
            return self
        return self._replace(third=2 * self.variance**2 / np.maximum(self.mean, _SMALLEST_MEAN))


@unchanging(kw_only=True)
class Term(ABC):
    """A term is a function of named parameters, on the scale of χ². It never changes.

    A new one supplies the five abstract members, which is enough for fits, sums, intervals and saving.
    """

    label: str = ""
    notes: tuple[Finding, ...] = ()  # what happened to its input
    cube: Cube | None = None  # the shape and the labels of its rows
    why_empty: str = ""  # a term without data can only be a part of a sum; this is the message for fitting it alone
    sources: frozenset[Any] = frozenset()  # of the errors that came with its data, which no other term may share
    common_to_rows: str = ""  # names an input whose errors are the same ones in every row of a batch
    predictor: Predictor | None = None  # its model, if that is a function or a formula of the user's

    @property
    @abstractmethod
    def parameters(self) -> Parameters: ...

    @property
    @abstractmethod
    def likelihood(self) -> Likelihood: ...

    @property
    @abstractmethod
    def extent(self) -> Extent: ...

    @abstractmethod
    def title(self) -> str:
        """Return one line on what is fitted to what, and how."""

    @abstractmethod
    def objective(self, space: ParameterSpace, rough: bool = False) -> Objective:
        """Return the term as the solver sees it. A ``rough`` one is cheaper, and leads to nearly the same minimum."""

    def rows(self, which: Rows) -> Self:
        """Return some rows of a batch, or one row as a single data set."""
        return self

    def linear(self, free: tuple[int, ...]) -> tuple[int, ...]:
        """Return those of the free parameters in which the term has one minimum when the others are held."""
        return ()

    @property
    def searchable(self) -> Searchable | None:
        """Return the term as the search for starts sees it, or None if it has no model to search with."""
        return None

    @property
    def has_chi2(self) -> bool:
        """Return whether the term has a χ² or a deviance."""
        return False

    def agreement(self, values: Array, fmin: Array, free: Array | None = None) -> Agreement | None:
        """Return the χ² of each row of the data, and what chance gives. ``values`` and ``fmin`` have a row for each.

        With ``free``, the variance of one row allows for fitting those parameters, where counting them is not enough.
        """
        return None

    def misfit(self, values: Array) -> Array | None:
        """Return how many standard deviations worse than chance each row fits, or None if its χ² says that."""
        return None

    def rows_in_doubt(self, rows: Array, misfit: Callable[[], Array]) -> Array:
        """Return those of these rows to which the term may object, although they have reached a minimum.

        It must be quick, as every fit asks. So the misfit of the rows is worked out only if it is called for.
        """
        return rows[:0]

    def measurements(self) -> Mapping[str, tuple[float, float]] | None:
        """Return the value and error of each parameter that the term measures directly, if it is one that can."""
        return None

    def with_phases(self, sizes: Mapping[str, float]) -> Self:
        """Return the term as it is meant if other terms make these parameters angles, in units of so many radians."""
        return self

    def verify(self) -> None:  # noqa: B027 (most terms borrow no array)
        """Refuse to go on if a large array of the user's, which the term uses where it lies, has changed."""

    def fingerprint(self, values: Array) -> Array:
        """Return numbers that change if a function of the user's does, which the term calls."""
        return np.empty(0)

    def fault(self, values: Array) -> str:
        """Return why the term has no value at these parameters, as the end of a sentence, if that is known."""
        return ""
