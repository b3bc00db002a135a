"""What every term of a cost is. All else that one can do is a small protocol of its own, beside this module."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import Enum
from typing import Any, NamedTuple, Self

from keenfit.data.cubes import Cube
from keenfit.engine.ir.graph import Array
from keenfit.errors import Finding
from keenfit.solve.objective import Objective
from keenfit.solve.space import ParameterSpace


class Parameters(NamedTuple):
    """Their names, and what the model's form says about them.

    The fit works in the reciprocals of the ``reciprocals``. The ``limits`` of those that are ``sided`` hold as well
    with the other sign. The ``nuisances`` need a unit Gaussian constraint, once in the whole cost.
    """

    names: tuple[str, ...]
    limits: Mapping[str, tuple[float, float]] = {}
    hints: Mapping[str, float] = {}
    reciprocals: frozenset[str] = frozenset()
    widths: frozenset[str] = frozenset()
    sided: frozenset[str] = frozenset()
    nuisances: tuple[str, ...] = ()
    morphs: frozenset[str] = frozenset()  # nuisances that change a shape, and so may have a minimum on each side of 0
    # By their places: the amplitudes of features; and each parameter that shows one to be there, with those
    # that move it.
    amplitudes: tuple[int, ...] = ()
    witnesses: tuple[tuple[int, tuple[int, ...]], ...] = ()
    peak_widths: frozenset[str] = frozenset()  # also of those that are written out
    fixed: Mapping[str, float] = {}  # unless the user says otherwise
    # One that is among both, as an efficiency is in the fits of what passes and what fails, is a fraction.
    yields: frozenset[str] = frozenset()
    complements: frozenset[str] = frozenset()
    phases: frozenset[str] = frozenset()  # a whole turn changes nothing
    noise: frozenset[str] = frozenset()  # they set the errors of the data, and are in no model


class Family(Enum):
    """Each with the name of its minimum."""

    SQUARES = "χ²"
    COUNTS = "deviance"
    EVENTS = "−2 ln L"
    OTHER = "minimum"


class Likelihood(NamedTuple):
    """What kind of function of the parameters a term is."""

    family: Family
    weighted: bool = False  # its data has weights, so its errors need the sandwich
    robust: bool = False  # it takes weight from outliers, so they need Huber's correction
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
        """Whether it is plain least squares without errors, whose scale a sum profiles."""
        return self.scatter and not self.robust

    @property
    def is_squares(self) -> bool:
        return self.family is Family.SQUARES


class Extent(NamedTuple):
    """How much data a term has."""

    size: int  # the points that one evaluation visits
    batch: int | None = None  # the number of rows, for fit_many
    bad_rows: Array | None = None
    count: Any = None  # the points that are not masked, in all rows or in each; by default the size
    gain: float = 1.0  # how many points each stands for, if the data was thinned
    apart: Array | None = None  # the rows whose likelihood by themselves has another form than the batch's
    least_rows: int = 1  # with fewer toys at once, its time goes on overhead


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Term(ABC):
    """A model, its data and their likelihood. It never changes. ``notes`` say what happened to its input.

    One that holds no data can only be a part of a sum. ``why_empty`` is then the message for fitting it alone.
    ``sources`` are those of the errors that came with its data, which no other part of a sum may share.
    ``common_to_rows`` names an input whose errors are the same ones in every row of a batch, if there is such.
    """

    label: str = ""
    notes: tuple[Finding, ...] = ()
    cube: Cube | None = None
    why_empty: str = ""
    sources: frozenset[Any] = frozenset()
    common_to_rows: str = ""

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
        """One line on what is fitted to what, and how."""

    @abstractmethod
    def objective(self, space: ParameterSpace, rough: bool = False) -> Objective:
        """With ``rough``, one that is cheaper and leads to nearly the same minimum."""

    def rows(self, which: slice | int) -> Self:
        """Of a batch: a part of it, or one row as a single data set."""
        return self

    def linear(self, free: tuple[int, ...]) -> tuple[int, ...]:
        """Those of the free parameters in which it has one minimum when the others are held."""
        return ()


class Measured(NamedTuple):
    """A formula of parameters: what is known of it, and its value and gradient at some parameters."""

    text: str
    prior: tuple[float, float]
    value: float
    gradient: Array


class Measures:
    @abstractmethod
    def measurements(self) -> Mapping[str, tuple[float, float]]:
        """The value and error of each parameter that it measures directly."""


class OwnsConstraints(Measures):
    """A term with data, and with the measurements of its nuisances inside it."""

    @abstractmethod
    def without_measurements(self, names: Collection[str]) -> Term: ...


class Prior(Measures):
    """A term with no data of its own, which says what is known about the parameters of others."""

    @abstractmethod
    def among(self, names: Collection[str], squares: bool) -> Term:
        """As it is meant beside terms with these parameters, which may all be sums of ``squares``."""

    def formulas(self, values: Array) -> list[Measured]:
        """The other quantities that it measures."""
        return []

    def pushed(self, text: str, forces: Array) -> Term:
        """A batch, in each row of which −2 × force × this one of its ``formulas`` is added to it."""
        raise KeyError(text)


class TakesPhases:
    """A term with formulas of its parameters, which other terms may make angles in degrees or another unit."""

    @abstractmethod
    def with_phases(self, sizes: Mapping[str, float]) -> Term:
        """Return the term as it is meant if these parameters are angles, in units of so many radians."""


class Borrows:
    """A term that uses large arrays of the user's where they lie."""

    @abstractmethod
    def verify(self) -> None:
        """Refuses to go on if one has changed."""


class HasImage:
    """A term whose two axes may be a batch of rows, or one image."""

    @abstractmethod
    def as_one(self) -> Term: ...
