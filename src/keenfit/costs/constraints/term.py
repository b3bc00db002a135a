"""A constraint is a Gaussian measurement of some quantities, each of which is a parameter or a formula of them."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np

from keenfit.costs.experiment import Measured, Prior
from keenfit.costs.formulas import Formulas, Parsed, formulas_of, holds_a_shape, with_parameters
from keenfit.costs.term import Agreement, Extent, Family, Likelihood, Parameters
from keenfit.costs.units.angles import formulas_in_radians
from keenfit.data.arrays import rows_of
from keenfit.data.covariances import inverse_of_root
from keenfit.data.selection import Rows
from keenfit.engine.ir.graph import Array, Node, symbol
from keenfit.engine.ir.operation import Op
from keenfit.engine.runtime.caches import MODELS, cached, lazy
from keenfit.engine.runtime.unchanging import unchanging
from keenfit.errors import InputError, listed
from keenfit.models.formula import parse
from keenfit.solve.curvature.jacobian import triangle_of
from keenfit.solve.curvature.quadratics import Quadratics
from keenfit.solve.objective import Objective
from keenfit.solve.space import ParameterSpace


class _Quantities(NamedTuple):
    """Each quantity that a constraint measures is a graph of the parameters with these names."""

    names: tuple[str, ...]
    graphs: tuple[Node, ...]


@cached(MODELS)
def _quantities(texts: tuple[str, ...], literal: frozenset[str]) -> _Quantities:
    return _Quantities(*with_parameters([_parsed(text, text in literal) for text in texts]))


def _parsed(text: str, is_literal: bool) -> Parsed:
    """Return the text as a formula of parameters. One that is no such formula is the name of one parameter."""
    as_name = Parsed(symbol(text), [text])
    if is_literal or text.isidentifier():
        return as_name
    try:
        formula = Parsed(*parse(text))
    except InputError:
        return as_name
    return formula if formula.names and not holds_a_shape(formula.root) else as_name


@unchanging(kw_only=True)
class ConstraintTerm(Prior):
    """This term is the χ² between some quantities and their measured values, which may be correlated."""

    texts: tuple[str, ...]  # the quantities, as the user wrote them
    measured: Array  # (quantities,) or (rows, quantities)
    covariance_root: Array  # the lower Cholesky root
    literal: frozenset[str] = frozenset()  # texts that name a parameter although they read as a formula, as "Z+jets"
    # Among sums of squares the second derivatives of a formula are left out, as those of the models are.
    is_among_squares: bool = True
    in_radians: tuple[Node, ...] = ()  # the graphs with their phases converted, if a model makes a parameter an angle

    @lazy
    def _as_written(self) -> _Quantities:
        return _quantities(self.texts, self.literal)

    @property
    def _graphs(self) -> tuple[Node, ...]:
        return self.in_radians or self._as_written.graphs

    @lazy
    def _formulas(self) -> Formulas:
        return formulas_of(self._graphs, len(self._as_written.names))

    @lazy
    def _errors(self) -> Array:
        return np.asarray(np.sqrt((self.covariance_root**2).sum(axis=1)))

    @lazy
    def _whitening(self) -> Array:
        """Return the matrix that turns the quantities' misses into independent ones with an error of 1."""
        return inverse_of_root(self.covariance_root)

    def _at(self, values: Array) -> Array:
        """Return the quantities at one set of parameters."""
        return np.array(self._formulas.values(values[None])[0])

    # What the term is

    @lazy
    def parameters(self) -> Parameters:
        hints = {name: value for name, (value, _) in self.measurements().items()}
        return Parameters(self._as_written.names, hints=hints)

    @property
    def likelihood(self) -> Likelihood:
        return Likelihood(Family.SQUARES, quadratic=True)

    @property
    def extent(self) -> Extent:
        return Extent(len(self.texts), len(self.measured) if self.measured.ndim == 2 else None)

    def title(self) -> str:
        if self.measured.ndim == 2:
            return f"Constraint on {listed(self.texts)}"
        rows = zip(self.texts, self.measured, self._errors, strict=True)
        return "Constraint: " + ", ".join(f"{text} = {value:.10g} ± {error:.3g}" for text, value, error in rows)

    def measurements(self) -> Mapping[str, tuple[float, float]]:
        names = self._as_written.names
        first_row = np.atleast_2d(self.measured)[0]
        rows = zip(self._graphs, first_row.tolist(), self._errors.tolist(), strict=True)
        return {names[graph.payload]: (value, error) for graph, value, error in rows if graph.op is Op.PARAMETER}

    def formulas(self, values: Array) -> list[Measured]:
        places = [k for k, graph in enumerate(self._graphs) if graph.op is not Op.PARAMETER]
        if not places:
            return []
        fitted = self._at(values)
        [gradients] = self._formulas.slopes(values[None])
        return [
            Measured(self.texts[k], (self.measured.item(k), self._errors.item(k)), fitted.item(k), gradients[k])
            for k in places
        ]

    # The term in a sum

    def among(self, names: Collection[str], squares: bool) -> Self:
        if all(text.isidentifier() for text in self.texts):
            return self
        literal = frozenset(text for text in self.texts if text in names)
        return replace(self, literal=literal, is_among_squares=squares)

    def with_phases(self, sizes: Mapping[str, float]) -> Self:
        names, graphs = self._as_written
        return replace(self, in_radians=formulas_in_radians(graphs, names, sizes))

    # Fitting

    def objective(self, space: ParameterSpace, rough: bool = False) -> Objective:
        formulas = self._formulas
        if space.transform.places:
            formulas = formulas_of(tuple(space.transform.in_graphs(self._graphs)), len(self._as_written.names))
        return _Gaussian(formulas, self.measured, self._whitening, has_bends=not self.is_among_squares)

    def linear(self, free: tuple[int, ...]) -> tuple[int, ...]:
        return free if self._formulas.are_the_parameters else self._formulas.linear(free)

    def agreement(self, values: Array, fmin: Array, free: Array | None = None) -> Agreement:
        return Agreement(fmin, len(self.texts), len(self.texts), 2 * len(self.texts))

    def pulls(self, values: Array) -> Array:
        return np.asarray((self.measured - self._at(values)) / self._errors)

    # Other data

    def rows(self, which: Rows) -> Self:
        return replace(self, measured=self.measured[which])

    def pushed(self, text: str, forces: Array) -> Self:
        covariances = self.covariance_root @ self.covariance_root[self.texts.index(text)]
        return replace(self, measured=self.measured + np.outer(forces, covariances))

    def simulate(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        return self._scattered(self._at(values), count, rng)

    def resample(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        return self._scattered(self.measured, count, rng)

    def expect(self, values: Array) -> Self:
        return replace(self, measured=self._at(values))

    def _scattered(self, centre: Array, count: int, rng: np.random.Generator) -> Self:
        misses = rng.standard_normal((count, len(self.texts))) @ self.covariance_root.T
        return replace(self, measured=centre + misses)


class _Gaussian(Objective):
    """This objective is a constraint's χ². With ``has_bends``, its Hessian has the formulas' second derivatives."""

    def __init__(self, formulas: Formulas, measured: Array, whitening: Array, *, has_bends: bool) -> None:
        self._formulas = formulas
        self._measured = measured
        self._whitening = whitening
        self._has_bends = has_bends
        self.newton = has_bends or formulas.are_the_parameters

    def _residuals(self, theta: Array, rows: Array) -> Array:
        """Return the independent residuals, as (problems, quantities)."""
        return np.asarray((self._formulas.values(theta) - rows_of(self._measured, rows)) @ self._whitening.T)

    def _slopes(self, theta: Array) -> Array:
        """Return the gradients of the residuals, as (problems, quantities, parameters); or one for all problems."""
        if self._formulas.are_the_parameters:
            return self._whitening[None]
        return np.asarray(self._whitening @ self._formulas.slopes(theta))

    @np.errstate(all="ignore")
    def values(self, theta: Array, rows: Array) -> Array:
        return np.asarray((self._residuals(theta, rows) ** 2).sum(axis=1))

    @np.errstate(all="ignore")
    def quadratics(self, theta: Array, rows: Array) -> Quadratics:
        residuals = self._residuals(theta, rows)
        slopes = self._slopes(theta)
        whole = Quadratics.zeros(*theta.shape)
        whole.value[:] = (residuals**2).sum(axis=1)
        whole.gradient[:] = 2 * (residuals[:, None] @ slopes)[:, 0]
        whole.hessian[:] = 2 * (slopes.swapaxes(1, 2) @ slopes)
        if self._has_bends:
            whole.hessian[:] += 2 * self._formulas.bends(theta, residuals @ self._whitening)
        return whole

    @np.errstate(all="ignore")
    def gradient_variance(self, theta: Array, rows: Array) -> Array:
        slopes = self._slopes(theta)
        variances = np.empty((*theta.shape, theta.shape[1]))
        variances[:] = 4 * (slopes.swapaxes(1, 2) @ slopes)
        return variances

    @np.errstate(all="ignore")
    def triangles(self, theta: Array, rows: Array) -> Array:
        residuals = self._residuals(theta, rows)
        slopes = np.broadcast_to(self._slopes(theta), (*residuals.shape, theta.shape[1]))
        return triangle_of(np.concatenate([slopes, residuals[..., None]], axis=2))
