"""A noise model says how data scatters about its prediction. This module has the interface that all of them share."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

import numpy as np

from keenfit.costs.experiment import Distances
from keenfit.costs.term import Agreement, Family, Likelihood
from keenfit.engine.ir.graph import Array
from keenfit.solve.objective import Objective
from keenfit.solve.space import ParameterSpace

if TYPE_CHECKING:
    from keenfit.costs.modelled import AnyTerm
    from keenfit.costs.noise.gaussian.covariance import Covariance
    from keenfit.costs.panels.records import Panel

T = TypeVar("T", bound="AnyTerm")


class Noise(ABC):
    """A noise model owns a term's loss, its toys, its expected data, its pulls and its goodness. It never changes.

    Each method is given the term, whose data and predictor it uses. ``Term`` and ``Experiment`` describe the methods
    that have no description here. A new noise model for readings needs far less: see ``Distribution``.
    """

    name: ClassVar[str]  # of its distribution
    family: ClassVar[Family]
    is_counting: ClassVar[bool] = False  # the data is numbers of events
    covariance: Covariance | None = None  # of readings that are correlated

    @property
    def kind(self) -> object:
        """Return what two noise models must have in common for one to take the data of the other."""
        return type(self)

    @property
    def compared_as(self) -> str:
        """Return what two noise models must have in common for the minima of their costs to be compared.

        One that holds another, with the same loss where its own parameters are 0, returns that one's name. One with a
        fixed setting adds that, since fits with different settings are not nested.
        """
        return self.name

    # Parameters of its own

    @property
    def names(self) -> tuple[str, ...]:
        """Return the names of the parameters that belong to the noise. They follow the model's own."""
        return ()

    @property
    def limits(self) -> tuple[tuple[float, float], ...]:
        """Return the range of each of those parameters."""
        return ((0.0, math.inf),) * len(self.names)

    @property
    def fits_relative_error(self) -> bool:
        """Return whether one of those parameters is an error that is a share of the model's value."""
        return False

    @property
    def in_units_of_y(self) -> tuple[str, ...]:
        """Return those of the parameters that have the unit of the readings. The others are pure numbers."""
        return ()

    def starts(self, term: AnyTerm) -> tuple[float, ...]:
        """Return a start for each of those parameters."""
        return (1.0,) * len(self.names)

    # The loss

    def likelihood(self, term: AnyTerm) -> Likelihood:
        predictor = term.predictor
        return Likelihood(
            self.family,
            weighted=term.data.weighted,
            compiled=not predictor.prediction.model.functions,
            exact=predictor.is_exact,
            smooth=predictor.smooth,
        )

    @abstractmethod
    def title(self, term: AnyTerm) -> str: ...

    @abstractmethod
    def objective(self, term: AnyTerm, space: ParameterSpace, rough: bool) -> Objective:
        """Return the objective of the data that is in memory."""

    @abstractmethod
    def fault(self, term: AnyTerm, values: Array) -> str: ...

    def refine(self, term: T, values: Array) -> T:
        """Return the term with whatever the noise takes from a first fit, such as the scale of a robust loss."""
        return term

    def without_masked_points(self, term: T) -> T:
        """Return the term of one row of a batch, whose data has just lost the points that the row masks."""
        return term

    def for_data_of(self, other: Any) -> Noise:
        """Return the noise model for fitting the data that another one of the same kind belongs to."""
        return self

    # Other data

    @abstractmethod
    def simulate(self, term: AnyTerm, values: Array, count: int, rng: np.random.Generator) -> Any:
        """Return the data of a batch of toys."""

    @abstractmethod
    def resample(self, term: AnyTerm, values: Array, count: int, rng: np.random.Generator) -> Any:
        """Return the data of a batch of bootstrap replicas."""

    @abstractmethod
    def expect(self, term: AnyTerm, values: Array) -> AnyTerm: ...

    def is_chance_of_its_toys(self, term: AnyTerm) -> bool:
        return True

    def expectations(self, term: AnyTerm, null: Array, other: Array) -> tuple[Array, Array] | None:
        return None

    # How well it fits. A noise model has either residuals and an agreement, or a misfit and distances.

    def residuals(self, term: AnyTerm, values: Array, rows: Array | None = None) -> Array:
        """Return the readings' uncorrelated distances from the model, with the shape (problems, readings)."""
        raise NotImplementedError

    def pulls(self, term: AnyTerm, values: Array) -> Array:
        return np.asarray(self.residuals(term, values[None])[0])

    def misses(self, term: AnyTerm, values: Array) -> Array:
        misses = np.asarray(term.data.y - term.means(values[None])[0])
        if not term.model.is_complex:
            return misses
        real, imaginary = np.split(misses, 2)
        return np.asarray(real + 1j * imaginary)

    def agreement(self, term: AnyTerm, values: Array, fmin: Array, free: Array | None) -> Agreement | None:
        return None

    def misfit(self, term: AnyTerm, values: Array) -> Array | None:
        return None

    def distances(self, term: AnyTerm, toys: AnyTerm) -> Distances:
        raise NotImplementedError

    # The corrections of errors that its ``likelihood`` announces

    def robust_factors(self, term: AnyTerm, values: Array, rows: Array, count: Array, fitted: Array) -> Any:
        """Return a robust loss's true curvature and the variance of its gradient, over the solver's curvature."""
        raise NotImplementedError

    def gradient_noise(self, term: AnyTerm, space: ParameterSpace, theta: Array, rows: Array) -> Array:
        """Return how the gradient would scatter from one simulation to another, with the shape (problems, p, p)."""
        raise NotImplementedError

    # The search, the diagnostics and the plots of points all work on a χ². These methods give them one.

    def guessed(self, term: AnyTerm) -> AnyTerm:
        """Return the χ² of the same points, with errors that the data alone sets."""
        return term

    def held(self, term: AnyTerm, values: Array) -> AnyTerm:
        """Return the χ² of the same points, with the errors that they have at these parameters."""
        return term

    def for_diagnostics(self, term: AnyTerm, values: Array) -> AnyTerm | None:
        """Return a χ² whose residuals are Gaussian if the model is right, or None if there is none."""
        return self.held(term, values)

    def shown(self, term: AnyTerm, panel: Panel) -> Panel:
        """Return the panel of the ``held`` χ², with the bars that belong to the data."""
        return panel

    def reading_variances(self, term: AnyTerm, values: Array, x: Array, y: Array) -> Array:
        """Return the variances of new readings y at these values of the first variable, if they are like the data."""
        raise NotImplementedError


def summed_squares(term: AnyTerm, values: Array) -> Array:
    """Return the sum of the squared residuals of each row, over all of the data."""
    if term.data.partitions is not None:
        return np.asarray(np.sum(term.in_pieces(partial(summed_squares, values=values)), axis=0))
    return np.asarray((term.noise.residuals(term, values) ** 2).sum(axis=1))


def first_fault(term: AnyTerm, answers: Array, what: str) -> str:
    """Return the end of a sentence on the model's last error; or on the first place whose answer is not finite."""
    for function in term.model.functions:
        if function.last_error:
            return f": the model raised {type(function.last_error).__name__}: {function.last_error}"
    bad = np.flatnonzero(~np.isfinite(answers))
    if not bad.size:
        return ""
    index = term.data.given_indices(bad[0])
    place = term.data.places_along(0)[0][bad[0]]
    others = f" and {bad.size - 1:,} more" if bad.size > 1 else ""
    return f": the model is {what} with index {index} ({term.model.variables[0]} = {place:.6g}){others}"


def number_of_points(term: AnyTerm) -> str:
    """Return how many points a term has, in words for its title."""
    size = term.data.size
    return f"{size // 2:,} complex points" if term.model.is_complex else f"{size:,} points"
