"""A predictor is a user's model as a term reads it: as a curve, a chance, integrals over bins, or a density."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from keenfit.costs.columns import Columns, Data, at_places
from keenfit.costs.experiment import NO_SLICES, ExpectedEvents
from keenfit.costs.reading import Asked, read_model, without_data
from keenfit.costs.structure import Structure
from keenfit.costs.term import Parameters
from keenfit.data.arrays import Column
from keenfit.engine.derivatives.differences import Opaque
from keenfit.engine.ir.graph import DATA, Array, Node, parameter, sum_of, walk
from keenfit.engine.ir.operation import OPERATIONS
from keenfit.engine.ir.structure import linear_parameters, nested_extents
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.engine.runtime.kernel import Inputs, Run, compile_kernel
from keenfit.engine.runtime.unchanging import unchanging
from keenfit.errors import Finding, InputError
from keenfit.models.features import Features, features_of, phases_of, places_of
from keenfit.models.functions.calls import Call
from keenfit.models.functions.grids import is_pointwise
from keenfit.models.model import Model
from keenfit.models.normalisation.extension import is_extended
from keenfit.models.normalisation.lowering import Lowering
from keenfit.models.normalisation.refinement import refine
from keenfit.models.prediction import Prediction
from keenfit.models.roles import Roles, is_background, roles_of
from keenfit.models.seams import joins_smoothly, kinks_of
from keenfit.solve.objectives.compiled import CompiledObjective, Form
from keenfit.solve.space import ParameterSpace

if TYPE_CHECKING:
    from keenfit.costs.modelled import AnyTerm
    from keenfit.costs.panels.records import Image, Panel
    from keenfit.costs.search_data import Searchable
    from keenfit.solve.estimate import Estimate

MEDIAN_ANCHOR = 8  # the middle one of the 17 typical values that a prediction keeps of each variable
# These are counts of operations, measured roughly.
_WORK_OF_A_FUNCTION = 12  # such as exp, with its derivatives
_WORK_OF_A_CALL = 500_000  # of a user's function that is not compiled
_WORK_OF_A_POINT_IN_A_CALL = 300


@unchanging()
class Predictor(ABC):
    """A predictor says what the model expects of a kind of data, and how the two are searched and drawn together."""

    prediction: Prediction  # the model on its range, with the present state of its numerical integrals
    axes: Sequence[Column]  # the label and the unit of each variable
    asked: Asked
    undecided: bool = False  # whether the fit is extended will show only at parameters that suit the data
    is_seamless: bool = False  # the model's branches have been seen to join smoothly

    @classmethod
    def of(cls, asked: Asked, axes: Sequence[Column], **fields: Any) -> Self:
        """Return the predictor that reads the model as the user asked."""
        prediction, undecided = read_model(asked.prediction.model, asked, axes)
        return cls(prediction, [without_data(axis) for axis in axes], asked, undecided, **fields)

    # The model

    @property
    def model(self) -> Model:
        return self.prediction.model

    @property
    def y_axis(self) -> Column | None:
        """Return the label and the unit of the readings, if the model is a curve through them."""
        return self.asked.y

    @property
    def roles(self) -> Roles:
        return roles_of(self.prediction.lowering, self.prediction.kind == "density")

    @property
    def features(self) -> Features:
        return features_of(self.model.root, len(self.axes))

    @property
    def structure(self) -> Structure:
        prediction = self.prediction
        return _structure_of(prediction.lowering, prediction.kind == "density", prediction.model.names)

    @property
    def smooth(self) -> bool:
        """Return whether no parameter moves a kink or a step across the data."""
        return self.is_seamless or not kinks_of(self.prediction.model.root, len(self.axes))

    @property
    def _has_seams(self) -> bool:
        """Return whether the model has branches that matter. The errors of a curve need no second derivatives."""
        return self.prediction.kind != "curve" and bool(kinks_of(self.prediction.model.root, len(self.axes)))

    @property
    def is_exact(self) -> bool:
        """Return whether nothing is left to refine once the parameters are known."""
        prediction = self.prediction
        return not (self.undecided or prediction.panels or prediction.lowering.convolutions or self._has_seams)

    def parameters(self, term: AnyTerm) -> Parameters:
        """Return the model's parameters, with what its form says of their ranges."""
        prediction = self.prediction
        model = prediction.model
        known = _parameters_of(prediction.lowering, prediction.kind == "density", model.names)
        sums = self.roles.sums_of_fractions
        if sums:
            wholes = {tuple(model.names[k] for k in one.places): one.bound(model.constants) for one in sums}
            known = known._replace(wholes=wholes)
        if not model.hints:
            return known
        return known._replace(hints=model.hints, limits={**known.limits, **model.limits}, fixed=model.fixed)

    def linear(self, term: AnyTerm, free: tuple[int, ...]) -> tuple[int, ...]:
        """Return those of the free parameters in which the term has one minimum when the others are held."""
        return linear_parameters(self.prediction.model.root, free)

    def with_model(self, term: AnyTerm, model: Model) -> AnyTerm:
        """Return the term with another model, which is read in the same way."""
        prediction, undecided = read_model(model, self.asked, self.axes)
        return replace(term, predictor=replace(self, prediction=prediction, undecided=undecided))

    def on_data_of(self, term: AnyTerm, other: AnyTerm, order: Sequence[int]) -> AnyTerm:
        """Return the term with the data of another, in which its variables have these numbers."""
        prediction = self.prediction
        theirs = other.predictor.prediction
        if prediction.kind != "curve" and prediction.intervals != tuple(theirs.intervals[k] for k in order):
            raise InputError(f"These have different ranges: {term.title()}; and {other.title()}.")
        extents = self.asked.extents
        if any(extent != other.predictor.asked.extents.get(order[k]) for k, extent in extents.items()):
            # A mesh along a given column holds only where this term's own data lies.
            prediction = replace(
                prediction, meshes={k: one for k, one in prediction.meshes.items() if k not in extents}
            )
        return replace(term, predictor=replace(self, prediction=prediction), data=other.data.with_variables_in(order))

    # What it expects

    def graph(self) -> Node:
        """Return the graph of the model at each place of the data."""
        return self.prediction.graph()

    def mean(self) -> Node:
        """Return the graph of what is expected at each place of the data."""
        return self.graph()

    @property
    def fixes_total(self) -> bool:
        """Return whether the model is scaled to the number of events in the data, and does not predict it."""
        return self.prediction.kind != "curve" and not self.prediction.extended

    def bound(self, inputs: Inputs) -> Inputs:
        """Return the inputs of a kernel: these, and the model's own numbers."""
        prediction = self.prediction
        return Inputs(inputs.columns, {**inputs.scalars, **prediction.scalars}, prediction.grids, inputs.offsets)

    def evaluate(self, node: Node, values: Array, inputs: Inputs, rows: Array | None = None) -> Array:
        """Return a graph of the model with the shape (problems, points). By default problem k has row k of the data."""
        run = self.run_of(node, inputs)
        answers, _ = run(np.ascontiguousarray(values), np.arange(len(values)) if rows is None else rows)
        return answers[:, 0]

    def run_of(self, node: Node, inputs: Inputs) -> Run:
        """Return the kernel of a graph of the model at each point. It reads the columns anew in each call."""
        kernel = compile_kernel((self.prediction.stable(node),), per_point=True)
        return Run(kernel, self.bound(inputs), len(self.model.names), self.model.callers())

    def objective(
        self, form: Form, inputs: Inputs, space: ParameterSpace, rough: bool, scores: Form | None = None
    ) -> CompiledObjective:
        """Return the compiled objective of a loss of this model. ``scores`` gives the variance of its gradient."""
        model = self.prediction.model
        functions: Sequence[Opaque] = model.callers((space.lower, space.upper), rough) if model.functions else ()
        return CompiledObjective(form, self.bound(inputs), space, functions, scores)

    def work(self, data: Data) -> float:
        """Return roughly how many operations the model's value and derivatives take on this data."""
        grids = tuple((name.partition(" ")[0], len(nodes)) for name, nodes in self.prediction.grids.items())
        each, once = _operations(self.graph(), grids)
        count = len(self.model.names)
        one_call = _WORK_OF_A_CALL + _WORK_OF_A_POINT_IN_A_CALL * data.size
        calls = len(self.model.functions) * (count + 1) * one_call
        return float(data.size * (each + count * count / 2) + once + calls)

    def _typical_point(self) -> Columns:
        anchors = self.prediction.anchors
        return at_places([typical[MEDIAN_ANCHOR : MEDIAN_ANCHOR + 1] for typical in anchors])

    def idle_parameters(self, values: Array) -> Array:
        """Return for each parameter whether it only shapes backgrounds whose yield is 0 at these values."""
        prediction = self.prediction
        if prediction.kind != "density":
            return np.zeros(len(values), dtype=bool)
        lowering = prediction.lowering
        needed = 0
        for component in lowering.terms:
            events = lowering.term(component, lowering.everywhere("range"))
            if (
                not is_background(component.source)
                or prediction.evaluate([events], values, self._typical_point()).any()
            ):
                needed |= component.coefficient.varies | component.source.varies
        if not needed:  # a model that is nothing but backgrounds, none of which has events, has failed
            return np.zeros(len(values), dtype=bool)
        return np.array([not needed >> k & 1 for k in range(len(values))])

    def expected_events(self, values: Array) -> ExpectedEvents | None:
        """Return the events that an extended density expects, in all and for each yield, with their gradients."""
        prediction = self.prediction
        if prediction.kind != "density" or not prediction.extended or not self.roles.yields:
            return None
        lowering = prediction.lowering
        typical = self._typical_point()
        all_yields = sum(1 << k for k in self.roles.yields)
        by_yield = {}
        factors = set()
        for k in self.roles.yields:
            name = self.model.names[k]
            components = [one for one in lowering.terms if parameter(k) in walk([one.coefficient])]
            events = sum_of(lowering.term(one, lowering.everywhere("range")) for one in components)
            by_yield[name] = prediction.with_gradient(events, values, typical)[:, 0]
            if any(places_of(one.coefficient.varies & all_yields) != [k] for one in components):
                factors.add(name)
        total = prediction.with_gradient(prediction.total(), values, typical)[:, 0]
        return ExpectedEvents(total, by_yield, frozenset(factors))

    def bin_means(self, term: AnyTerm, values: Array) -> Array | None:
        """Return the counts that the model expects in each row, if the data is a histogram."""
        return None

    # Numerical integrals

    def refine(self, data: Any, values: Array) -> Self:
        """Return the predictor that is accurate at these parameters. It is this same object if it already is."""
        refined = self._with_integrals_refined(values)
        is_seamless = refined._has_seams and joins_smoothly(refined.prediction, values)
        return refined if is_seamless == refined.is_seamless else replace(refined, is_seamless=is_seamless)

    def _with_integrals_refined(self, values: Array) -> Self:
        prediction = self.prediction
        if prediction.panels or prediction.lowering.convolutions:
            prediction = refine(prediction, values)
        extended = is_extended(prediction, values) if self.undecided else None
        if extended is False and not prediction.extended:
            # That is final, since a model that can be rescaled shows it at any parameters. The reverse may be chance.
            return replace(self, prediction=prediction, undecided=False)
        if extended not in (None, prediction.extended):
            prediction = replace(prediction, extended=bool(extended))
        return self if prediction is self.prediction else replace(self, prediction=prediction)

    def with_rule(self, rule: Callable[[Prediction], Prediction | None]) -> Self:
        """Return the predictor with the numerical integrals that the rule makes of its own, if that gives any."""
        own = self.prediction
        has_integrals = own.panels or own.lowering.convolutions or own.simulation
        other = rule(own) if has_integrals else None
        return self if other is None or other is own else replace(self, prediction=other)

    # The search and the plots

    def thinned(self, term: AnyTerm, size: int) -> Any:
        """Return an estimate of the data from about so many of its points, or the data itself if that saves nothing."""
        return term.data

    @abstractmethod
    def searchable(self, term: AnyTerm) -> Searchable:
        """Return the term as the search for starts sees it."""

    @abstractmethod
    def panels(
        self, term: AnyTerm, estimate: Estimate, findings: Sequence[Finding], bins: Any, logx: bool
    ) -> Sequence[Panel | Image]:
        """Return the contents of the term's plot."""

    def sliced_panels(
        self, term: AnyTerm, estimate: Estimate, bins: Any, logx: bool, where: Mapping[str, Any], asymmetry: str | None
    ) -> Sequence[Panel]:
        """Return the plot of a part of the data, or of an asymmetry."""
        raise InputError(NO_SLICES)

    # What to say of a fit. ``Experiment`` describes the methods that have no description here.

    def why_not_pointwise(self, term: AnyTerm, call: Call, whole: Array) -> str:
        """Return why a function cannot have the whole grid here, if it looks along its variable."""
        # Events and nodes go to the function in one call, so a factor that it draws from them all cancels.
        normalised = call.node is not self.model.source or not self.prediction.extended
        if is_pointwise(call.function, call.points, call.numbers, whole=whole, any_factor=normalised):
            return ""
        return (
            "A density is called on events and on the nodes of its integrals, in no order. Let it work on a grid of its"
            " own and return np.interp(x, grid, values), or use convolve."
        )

    def refuse_at(self, term: AnyTerm, values: Array, errors: Callable[[], Array], row: int) -> None:  # noqa: B027
        """Refuse a minimum at which the model turns out to be one that this data cannot be fitted with."""

    def impossible(self, term: AnyTerm, values: Array) -> Array:
        return np.zeros(len(values), dtype=bool)

    def rows_in_doubt(self, rows: Array, misfit: Callable[[], Array]) -> Array:
        return rows[:0]

    def objections(
        self, term: AnyTerm, values: Array, free: Array, rows: Array, misfit: Array
    ) -> list[tuple[int, Finding]]:
        return []

    def collapse(self, term: AnyTerm, values: Array, free: Array) -> Finding | None:
        return None

    def remarks(self, term: AnyTerm, values: Array, free: Array, valid: bool) -> list[Finding]:
        return []


@cached(MODELS)
def _parameters_of(lowering: Lowering, mixture: bool, names: tuple[str, ...]) -> Parameters:
    roles = roles_of(lowering, mixture)
    return Parameters(
        names,
        limits={names[k]: ends for k, ends in roles.limits.items()},
        reciprocals=frozenset(names[k] for k in roles.reciprocal),
        sided=frozenset(names[k] for k in roles.sided),
        phases=frozenset(names[k] for k in phases_of(lowering.root)),
    )


@cached(MODELS)
def _structure_of(lowering: Lowering, mixture: bool, names: tuple[str, ...]) -> Structure:
    roles = roles_of(lowering, mixture)
    features = features_of(lowering.root, len(lowering.layout))
    return Structure(
        amplitudes=tuple(features.amplitudes),
        witnesses=features.witnesses(),
        widths=frozenset(names[k] for k in roles.widths),
        peak_widths=frozenset(names[k] for k in features.widths),
        yields=frozenset(names[k] for k in roles.yields),
        complements=frozenset(names[k] for k in roles.complements),
    )


@cached(MODELS)
def _operations(graph: Node, grids: tuple[tuple[str, int], ...]) -> tuple[float, float]:
    """Return the operations that a graph takes for each point, and those that it takes once for all of them."""
    each = once = 0.0
    for node, size in nested_extents([graph], dict(grids)).items():
        work = size * _WORK_OF_A_FUNCTION if OPERATIONS[node.op].is_named else size
        if DATA in node.axes:
            each += work
        else:
            once += work
    return each, once
