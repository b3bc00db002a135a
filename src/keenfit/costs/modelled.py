"""A term with a user's model is made of three parts: its data, a predictor and a noise model."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import field, replace
from functools import partial
from operator import methodcaller
from typing import TYPE_CHECKING, Any, Generic, Self, TypeVar

import numpy as np

from keenfit.costs import function_checks
from keenfit.costs.columns import Data
from keenfit.costs.experiment import Distances, ExpectedEvents, Experiment
from keenfit.costs.noise.base import Noise
from keenfit.costs.predictor import Predictor
from keenfit.costs.term import Agreement, Extent, Family, Likelihood, Parameters, Term
from keenfit.data.selection import Rows, is_one_row
from keenfit.engine.ir.graph import Array, Node
from keenfit.engine.runtime.caches import lazy
from keenfit.engine.runtime.kernel import Inputs
from keenfit.engine.runtime.unchanging import unchanging
from keenfit.errors import Finding, InputError
from keenfit.models.model import Model
from keenfit.models.prediction import Prediction
from keenfit.solve.objective import Objective
from keenfit.solve.objectives.pieces import InPieces
from keenfit.solve.space import ParameterSpace

if TYPE_CHECKING:
    from keenfit.costs.panels.records import Image, Panel
    from keenfit.costs.search_data import Searchable
    from keenfit.solve.estimate import Estimate

D = TypeVar("D", bound=Data)
P = TypeVar("P", bound=Predictor)
N = TypeVar("N", bound=Noise)
T = TypeVar("T")


@unchanging(kw_only=True)
class ModelTerm(Experiment, Generic[D, P, N]):
    """The predictor says what the model expects where the data lies, and the noise how the data scatters about that.

    This class only joins the three, and hands each question to the part that can answer it. It has no subclasses.
    """

    data: D
    predictor: P = field()
    noise: N

    # What the parts use

    @property
    def prediction(self) -> Prediction:
        return self.predictor.prediction

    @property
    def model(self) -> Model:
        return self.predictor.prediction.model

    def with_data(self, data: D) -> Self:
        """Return the term on other data of the same kind. It is this same object if the data is."""
        return self if data is self.data else replace(self, data=data)

    def with_predictor(self, predictor: P) -> Self:
        """Return the term with another predictor. It is this same object if the predictor is."""
        return self if predictor is self.predictor else replace(self, predictor=predictor)

    def at_data(self, node: Node, values: Array, rows: Array | None = None) -> Array:
        """Return a graph of the model at each place of the data, with the shape (problems, places)."""
        return self.predictor.evaluate(node, values, self.data.inputs, rows)

    def means(self, values: Array, rows: Array | None = None) -> Array:
        """Return what the model expects at each place of the data, with the shape (problems, places)."""
        return self.at_data(self.predictor.mean(), values, rows)

    def one_row(self, row: int) -> Self:
        """Return a row of a batch as a single data set, or this term if it is one."""
        return self if self.data.batch is None else self.rows(row)

    def sample(self) -> Self:
        """Return an estimate of the term from the points in memory: all of them, unless it is read in pieces."""
        return self.with_data(self.data.sample())

    def thin(self, size: int) -> Self:
        """Return an estimate of the term from about so many of its points."""
        return self.with_data(self.predictor.thinned(self, size))

    @lazy
    def guessed(self) -> AnyTerm:
        """Return the χ² that a search uses in place of another likelihood. Its errors are set by the data alone."""
        return self.noise.guessed(self.sample())

    def in_pieces(self, job: Callable[[Self], T]) -> list[T]:
        """Return the answers of a job on the term of each piece of the data, which runs where that piece lies."""
        assert self.data.partitions is not None
        return self.data.partitions.map(partial(_on_piece, self.with_data(self.data.without_points()), job))

    def objective_in_pieces(self, build: Callable[[Self], Objective]) -> Objective:
        """Return the sum of the objectives that ``build`` makes of the pieces of the data."""
        example = build(self.with_data(self.data.made_up(None)))
        return InPieces(lambda question: self.in_pieces(partial(_ask, build, question)), example)

    # What it is

    @lazy
    def parameters(self) -> Parameters:
        known = self.predictor.parameters(self)
        noise = self.noise
        if not noise.names:
            return known
        return known._replace(
            limits={**known.limits, **dict(zip(noise.names, noise.limits, strict=True))},
            hints={**known.hints, **dict(zip(noise.names, noise.starts(self), strict=True))},
            noise=frozenset(noise.names),
        )

    @lazy
    def likelihood(self) -> Likelihood:
        return self.noise.likelihood(self)

    @property
    def extent(self) -> Extent:
        return self.data.extent

    def title(self) -> str:
        return self.noise.title(self)

    def objective(self, space: ParameterSpace, rough: bool = False) -> Objective:
        if self.data.selection.partitions is None:
            return self.noise.objective(self, space, rough)
        return self.objective_in_pieces(methodcaller("objective", space, rough))

    def linear(self, free: tuple[int, ...]) -> tuple[int, ...]:
        return self.predictor.linear(self, free)

    @property
    def searchable(self) -> Searchable:
        return self.predictor.searchable(self)

    # Other terms like it

    def rows(self, which: Rows) -> Self:
        data = self.data.rows(which)
        if self.data.has_masked_points and is_one_row(which):
            return self.noise.without_masked_points(replace(self, data=data, notes=data.notes()))
        # Each row of events has lost its own events to the range, whereas rows of points have all lost the same.
        return replace(self, data=data, notes=self.notes if self.data.inputs.offsets is None else data.notes())

    def with_phases(self, sizes: Mapping[str, float]) -> Self:
        asked = self.predictor.asked
        phases = {name: sizes[name] for name in self.model.names if name in sizes}
        if phases == asked.phases:
            return self
        predictor = replace(self.predictor, asked=asked._replace(phases=phases))
        return self.with_predictor(predictor).with_model(asked.prediction.model)

    def with_model(self, model: Model) -> Self:
        """Return the term with another model, which is read in the same way."""
        return self.predictor.with_model(self, model)  # type: ignore[return-value]

    def with_data_of(self, other: Term) -> AnyTerm:
        """Return this model on the data of another term, which was taken in the same way."""
        variables = self.model.variables
        is_alike = (
            isinstance(other, ModelTerm)
            and type(other.predictor) is type(self.predictor)
            and other.noise.kind == self.noise.kind
            and sorted(other.model.variables) == sorted(variables)
        )
        if not is_alike:
            raise InputError(
                f"These are not of one kind, with the same variables: {self.title()}; and {other.title()}."
            )
        assert isinstance(other, ModelTerm)
        order = [other.model.variables.index(name) for name in variables]
        return replace(self.predictor.on_data_of(self, other, order), noise=self.noise.for_data_of(other.noise))

    def refine(self, values: Array) -> Self:
        """Return the term that is accurate at these parameters. It is this same object if it already is."""
        return self.noise.refine(self.with_predictor(self.predictor.refine(self.data, values)), values)

    def simulate(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        self.data.require_memory("A toy")
        return self.with_data(self.noise.simulate(self, values, count, rng))

    def resample(self, values: Array, count: int, rng: np.random.Generator) -> Self:
        self.data.require_memory("A bootstrap")
        return self.with_data(self.noise.resample(self, values, count, rng))

    def expect(self, values: Array) -> Self:
        return self.noise.expect(self.sample(), values)  # type: ignore[return-value]

    # Questions for the noise model

    def is_chance_of_its_toys(self) -> bool:
        return self.noise.is_chance_of_its_toys(self)

    def expectations(self, null: Array, other: Array) -> tuple[Array, Array] | None:
        return self.noise.expectations(self, null, other)

    @property
    def has_chi2(self) -> bool:
        return self.noise.family is not Family.EVENTS

    def agreement(self, values: Array, fmin: Array, free: Array | None = None) -> Agreement | None:
        return self.noise.agreement(self, values, fmin, free)

    def misfit(self, values: Array) -> Array | None:
        return self.noise.misfit(self, values)

    def pulls(self, values: Array) -> Array | None:
        return self.noise.pulls(self, values) if self.has_chi2 and self.data.partitions is None else None

    def misses(self, values: Array) -> Array | None:
        return self.noise.misses(self, values) if self.has_chi2 and self.data.partitions is None else None

    def distances(self, toys: Self) -> Distances:
        return self.noise.distances(self, toys)

    def fault(self, values: Array) -> str:
        return self.noise.fault(self, values)

    # Questions for the data and the predictor

    def verify(self) -> None:
        self.data.selection.guard.verify()

    def fingerprint(self, values: Array) -> Array:
        return function_checks.fingerprint(self, values)

    def bin_means(self, values: Array) -> Array | None:
        return self.predictor.bin_means(self, values)

    def expected_events(self, values: Array) -> ExpectedEvents | None:
        return self.predictor.expected_events(values)

    def impossible(self, values: Array) -> Array:
        return self.predictor.impossible(self, values)

    def rows_in_doubt(self, rows: Array, misfit: Callable[[], Array]) -> Array:
        return self.predictor.rows_in_doubt(rows, misfit)

    def objections(self, values: Array, free: Array, rows: Array, misfit: Array) -> list[tuple[int, Finding]]:
        return self.predictor.objections(self, values, free, rows, misfit)

    def collapse(self, values: Array, free: Array) -> Finding | None:
        return self.predictor.collapse(self, values, free)

    def remarks(self, values: Array, free: Array, valid: bool) -> list[Finding]:
        return self.predictor.remarks(self, values, free, valid)

    def panels(self, estimate: Estimate, findings: Sequence[Finding], bins: Any, logx: bool) -> Sequence[Panel | Image]:
        return self.predictor.panels(self, estimate, findings, bins, logx)

    def sliced_panels(
        self, estimate: Estimate, bins: Any, logx: bool, where: Mapping[str, Any], asymmetry: str | None
    ) -> Sequence[Panel]:
        return self.predictor.sliced_panels(self, estimate, bins, logx, where, asymmetry)


AnyTerm = ModelTerm[Any, Any, Any]


def _on_piece(term: AnyTerm, job: Callable[[Any], T], inputs: Inputs) -> T:
    return job(term.with_data(term.data.piece(inputs)))


def _ask(build: Callable[[Any], Objective], question: Callable[[Objective], T], term: AnyTerm) -> T:
    return question(build(term))
