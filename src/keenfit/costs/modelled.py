"""What the terms with a user's model share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller
from typing import Any, ClassVar, Self, TypeVar

import numpy as np

from keenfit.costs.experiment import ExpectedEvents, Experiment
from keenfit.costs.predictor import Predictor
from keenfit.costs.reading import (
    Reading,
    read_model,
    without_data,
)
from keenfit.costs.search_data import Searchable
from keenfit.costs.structure import Structure
from keenfit.costs.term import Extent, Family, Parameters, Term
from keenfit.costs.units.angles import refuse_periodic_in_radians
from keenfit.data.arrays import Column, spread_indices
from keenfit.data.guard import Guard
from keenfit.data.selection import Selection
from keenfit.engine.ir.graph import DATA, Array, Node, parameter, sum_of, walk
from keenfit.engine.ir.operation import OPERATIONS
from keenfit.engine.ir.structure import linear_parameters, nested_extents
from keenfit.engine.runtime.caches import LARGE, MODELS, PARTS, cached, lazy, read_only
from keenfit.engine.runtime.kernel import Inputs, Run, compile_kernel
from keenfit.errors import InputError
from keenfit.models.features import Features, features_of, phases_of, places_of
from keenfit.models.functions.called import name_of
from keenfit.models.functions.calls import MOST_CHECKED, Call, calls_at, faithful, refuse_changed_formula
from keenfit.models.functions.grids import is_pointwise
from keenfit.models.model import Model
from keenfit.models.normalisation.extension import is_extended
from keenfit.models.normalisation.lowering import Lowering
from keenfit.models.normalisation.refinement import refine
from keenfit.models.prediction import Prediction
from keenfit.models.roles import Roles, is_background, roles_of
from keenfit.models.seams import joins_smoothly, kinks_of
from keenfit.solve.objective import Objective
from keenfit.solve.objectives.pieces import InPieces
from keenfit.solve.space import ParameterSpace

T = TypeVar("T")
_NODES_CHECKED = 256
_NUDGE = 1e-8
# In operations: a function such as exp with its derivatives; a call of a user's function, and each point in it.
_FUNCTION, _CALL, _POINT_IN_A_CALL = 12, 500_000, 300


@cached(MODELS)
def _operations(graph: Node, grids: tuple[tuple[str, int], ...]) -> tuple[float, float]:
    """For each point, and for all of them together."""
    counts = [0.0, 0.0]
    for node, size in nested_extents([graph], dict(grids)).items():
        counts[DATA not in node.axes] += size * (_FUNCTION if OPERATIONS[node.op].is_named else 1)
    return counts[0], counts[1]


@cached(MODELS)
def _parameters_of(lowering: Lowering, mixture: bool, names: tuple[str, ...]) -> Parameters:
    roles = roles_of(lowering, mixture)
    return Parameters(
        names,
        {names[k]: ends for k, ends in roles.limits.items()},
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


def _on_piece(term: ModelTerm, job: Callable[[Any], T], inputs: Inputs) -> T:
    return job(term.on_piece(inputs))


def _ask(build: Callable[[Any], Objective], question: Callable[[Objective], T], term: ModelTerm) -> T:
    return question(build(term))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelTerm(Experiment, Predictor, Searchable):
    """``prediction`` is the model on its range; ``axes`` keep each variable's label and unit."""

    predictor: ClassVar[Any] = property(lambda self: self)  # type: ignore[misc]
    prediction: Prediction
    data: Selection
    axes: Sequence[Column]
    asked: Reading
    undecided: bool = False  # whether the fit is extended will show only at parameters that suit the data
    is_seamless: bool = False  # its branches have been seen to join smoothly

    @classmethod
    def of(cls, asked: Reading, data: Selection, axes: Sequence[Column], **fields: Any) -> Self:
        prediction, undecided = read_model(asked.prediction.model, asked, axes)
        axes = [without_data(axis) for axis in axes]
        return cls(prediction=prediction, data=data, axes=axes, asked=asked, undecided=undecided, **fields)

    def with_model(self, model: Model) -> Self:
        prediction, undecided = read_model(model, self.asked, self.axes)
        return replace(self, prediction=prediction, undecided=undecided)

    def with_phases(self, sizes: Mapping[str, float]) -> Self:
        phases = {name: sizes[name] for name in self.model.names if name in sizes}
        if phases == self.asked.phases:
            return self
        return replace(self, asked=self.asked._replace(phases=phases)).with_model(self.asked.prediction.model)

    def with_inputs(self, inputs: Inputs, batch: int | None) -> Self:
        return replace(self, data=self.data.with_inputs(inputs, batch))

    def with_data_of(self, other: Term) -> Self:
        """This model on the data of another term, which was taken in the same way."""
        if type(other) is not type(self) or sorted(other.model.variables) != sorted(self.model.variables):
            raise InputError(
                f"These are not of one kind, with the same variables: {self.title()}; and {other.title()}."
            )
        order = [other.model.variables.index(name) for name in self.model.variables]
        if self.prediction.kind != "curve" and self.prediction.intervals != tuple(
            other.prediction.intervals[j] for j in order
        ):
            raise InputError(f"These have different ranges: {self.title()}; and {other.title()}.")
        keys = {f"{side}{j}": f"{side}{k}" for k, j in enumerate(order) for side in ("x", "low", "high")}
        columns = {keys.get(key, key): values for key, values in other.inputs.columns.items()}
        prediction, data = self.prediction, other.data._replace(inputs=other.inputs._replace(columns=columns))
        if any(self.asked.extents[k] != other.asked.extents.get(order[k]) for k in self.asked.extents):
            prediction = replace(
                prediction, meshes={k: one for k, one in prediction.meshes.items() if k not in self.asked.extents}
            )
        return replace(self, prediction=prediction, data=data)

    @property
    def model(self) -> Model:
        return self.prediction.model

    @property
    def searchable(self) -> Searchable:
        return self

    @property
    def term(self) -> Term:
        return self

    @property
    def has_chi2(self) -> bool:
        return self.likelihood.family is not Family.EVENTS

    @property
    def y_axis(self) -> Column | None:
        return getattr(self, "measured", None)

    @property
    def x(self) -> tuple[Array, ...]:
        return tuple(self.inputs.columns[f"x{k}"] for k in range(len(self.axes)))

    @property
    def has_unknown_errors(self) -> bool:
        return bool(self.likelihood.scatter or self.parameters.noise)

    @property
    def structure(self) -> Structure:
        return _structure_of(self.prediction.lowering, self.prediction.kind == "density", self.model.names)

    @property
    def inputs(self) -> Inputs:
        """With partitions, it holds the totals but only a sample of the points."""
        return self.data.inputs

    @property
    def smooth(self) -> bool:
        return self.is_seamless or not kinks_of(self.prediction.model.root, len(self.axes))

    @property
    def _has_seams(self) -> bool:
        """A curve needs no second derivatives, so to its errors they do not matter."""
        return self.prediction.kind != "curve" and bool(kinks_of(self.prediction.model.root, len(self.axes)))

    @property
    def is_exact(self) -> bool:
        return not (
            self.undecided or self.prediction.panels or self.prediction.lowering.convolutions or self._has_seams
        )

    @lazy
    def size(self) -> int:
        return self.data.partitions.size if self.data.partitions else self.data.inputs.length

    @property
    def roles(self) -> Roles:
        return roles_of(self.prediction.lowering, self.prediction.kind == "density")

    @property
    def parameters(self) -> Parameters:
        prediction = self.prediction
        known = _parameters_of(prediction.lowering, prediction.kind == "density", prediction.model.names)
        model = prediction.model
        sums = roles_of(prediction.lowering, prediction.kind == "density").sums_of_fractions
        if sums:
            wholes = {tuple(model.names[k] for k in one.places): one.bound(model.constants) for one in sums}
            known = known._replace(wholes=wholes)
        if not model.hints:
            return known
        return known._replace(hints=model.hints, limits={**known.limits, **model.limits}, fixed=model.fixed)

    @property
    def extent(self) -> Extent:
        return Extent(self.size, self.data.batch, self.data.bad_rows)

    def rows(self, which: slice | int) -> Self:
        data = self.data.rows(which)
        return replace(self, data=data, notes=self.notes if self.inputs.offsets is None else data.notes("events"))

    def linear(self, free: tuple[int, ...]) -> tuple[int, ...]:
        return linear_parameters(self.prediction.model.root, free)

    def verify(self) -> None:
        self.data.guard.verify()

    def bound(self, inputs: Inputs | None = None) -> Inputs:
        """The data together with the model's own numbers."""
        inputs = inputs or self.inputs
        prediction = self.prediction
        return Inputs(inputs.columns, {**inputs.scalars, **prediction.scalars}, prediction.grids, inputs.offsets)

    def at_points(self, node: Node, values: Array, inputs: Inputs | None = None, rows: Array | None = None) -> Array:
        """(rows, points), by a compiled kernel."""
        node = self.prediction.stable(node)
        run = Run(
            compile_kernel((node,), per_point=True), self.bound(inputs), len(self.model.names), self.model.callers()
        )
        return run(np.ascontiguousarray(values), np.arange(len(values)) if rows is None else rows)[0][:, 0]

    def objective(self, space: ParameterSpace, rough: bool = False) -> Objective:
        if self.data.partitions is None:
            return self.local_objective(space, rough)
        return self.objective_in_pieces(methodcaller("local_objective", space, rough))

    @abstractmethod
    def local_objective(self, space: ParameterSpace, rough: bool) -> Objective:
        """The objective of the points in ``inputs``."""

    def objective_in_pieces(self, build: Callable[[Any], Objective]) -> Objective:
        example = build(self.with_inputs(self.inputs, None))
        return InPieces(lambda question: self.in_pieces(partial(_ask, build, question)), example)

    def in_pieces(self, job: Callable[[Self], T]) -> list[T]:
        """``job`` on the term of each partition, where that lies."""
        assert self.data.partitions is not None
        bare = replace(self, data=Selection(self.inputs.points(slice(0)), Guard(), 0))
        return self.data.partitions.map(partial(_on_piece, bare, job))

    def on_piece(self, inputs: Inputs) -> Self:
        return self.with_inputs(inputs, None)

    def require_memory(self, what: str) -> None:
        if self.data.partitions is not None:
            raise InputError(f"{what} needs the data in memory, and this data is read in pieces. Use a part of it.")

    def thin(self, size: int) -> Self:
        return self

    @property
    def features(self) -> Features:
        return features_of(self.prediction.model.root, len(self.axes))

    def work(self) -> float:
        """Roughly, the operations of its value and derivatives."""
        prediction = self.prediction
        graph = prediction.in_bins() if "low0" in self.inputs.columns else prediction.graph()
        grids = tuple([(name.partition(" ")[0], len(values)) for name, values in prediction.grids.items()])
        (each, once), count = _operations(graph, grids), len(self.model.names)
        calls = len(self.model.functions) * (count + 1) * (_CALL + _POINT_IN_A_CALL * self.size)
        return float(self.size * (each + count * count / 2) + once + calls)

    def refine(self, values: Array) -> Self:
        term = self._with_integrals_refined(values)
        is_seamless = term._has_seams and joins_smoothly(term.prediction, values)
        return term if is_seamless == term.is_seamless else replace(term, is_seamless=is_seamless)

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
        own = self.prediction
        other = rule(own) if own.panels or own.lowering.convolutions or own.simulation else None
        return self if other is None or other is own else replace(self, prediction=other)

    def check(self, values: Array, errors: Callable[[], Array], row: int, remembered: Container[Any]) -> Self:
        model = self.prediction.model
        if model.source is None:
            if model.read_as_formula:
                refuse_changed_formula(model.read_as_formula, remembered)
            return self
        one = self if self.data.batch is None else self.rows(row)
        calls = one._calls_at(values)
        if (other := faithful(model, calls, remembered)) is not model:
            return self.with_model(other)
        for function in model.functions:
            if function.surroundings:
                function.surroundings.forget_scratch()
            # Of a mistake in the function, rather than in the numbers that it was given, the traceback says most.
            error = function.last_error
            is_mistake = isinstance(error, InputError) or not isinstance(error, ArithmeticError | ValueError | None)
            if error and is_mistake and not one._has_values_around(values):
                if isinstance(error, IndexError | TypeError):
                    error.add_note(
                        "keenfit gives the function its variable as floats. For whole numbers: x.astype(int)."
                    )
                raise error
        if model.functions:
            self._refuse_misread(calls)
        return self

    def _has_values_around(self, values: Array) -> bool:
        """A complex function is real where a parameter is exactly 0, and a search will find that."""
        step = _NUDGE * np.where(values == 0, 1, abs(values))
        here, *beside = (not np.isnan(self.fingerprint(values + side * step)).any() for side in (0, -1, 1))
        return here and any(beside)

    def check_early(self, values: Array) -> None:
        if self.model.functions and not self.model.grid:
            self._refuse_misread(self._calls_at(values))

    def _calls_at(self, values: Array) -> list[Call]:
        columns = self._points_to_check(MOST_CHECKED)
        return calls_at(self.prediction.model, values, [columns[f"x{k}"] for k in range(len(self.axes))])

    def _refuse_misread(self, calls: list[Call]) -> None:
        for call in (call for call in calls if call.trace is None):
            refuse_periodic_in_radians(call, self.axes, self.asked.phases)
            whole = None if self.model.grid else call.function.attempt(*call.points, *call.numbers)
            if whole is not None and (cause := self._why_not_pointwise(call, whole)):
                raise InputError(
                    f"{name_of(call.function.function)} looks along its variable: its value at a point depends on the"
                    f" other points that it is given. {cause}"
                )

    def _why_not_pointwise(self, call: Call, whole: Array) -> str:
        """If the function looks along its variable, why it cannot have the whole grid here."""
        # Events and nodes go to the function in one call, so a factor that it draws from them all cancels.
        normalised = call.node is not self.model.source or not self.prediction.extended
        if is_pointwise(call.function, call.points, call.numbers, whole=whole, any_factor=normalised):
            return ""
        return (
            "A density is called on events and on the nodes of its integrals, in no order. Let it work on a grid of its"
            " own and return np.interp(x, grid, values), or use convolve."
        )

    def _points_to_check(self, most: int) -> Mapping[str, Array]:
        """The data, or a sample of it; and for a density, places where it is integrated."""
        inputs, prediction = self.data.inputs, self.prediction
        if self.size > most and inputs.length > most:
            inputs = inputs.points(_checked_indices(inputs.length, most))
        if prediction.kind == "curve":
            return inputs.columns
        columns = {}
        for k, anchors in enumerate(prediction.anchors):
            data = inputs.columns[f"x{k}" if f"x{k}" in inputs.columns else f"low{k}"]
            nodes = prediction.panels[k].rule()[0] if k in prediction.panels else anchors
            columns[f"x{k}"] = np.concatenate([data.ravel(), nodes.take(_checked_nodes(len(nodes), k))])
        return columns

    def fingerprint(self, values: Array) -> Array:
        if not self.model.functions:
            return np.empty(0)
        most = MOST_CHECKED if self.prediction.kind == "curve" else _NODES_CHECKED
        return np.asarray(self.prediction.evaluate([self.prediction.graph()], values, self._points_to_check(most))[0])

    def _fault_among(self, answers: Array, column: str, what: str) -> str:
        if error := next(filter(None, (function.last_error for function in self.model.functions)), None):
            return f": the model raised {type(error).__name__}: {error}"
        if not (bad := np.flatnonzero(~np.isfinite(answers))).size:
            return ""
        index = bad[0] if self.data.kept is None else self.data.kept[bad[0]]
        others = f" and {bad.size - 1:,} more" * (bad.size > 1)
        return (
            f": the model is {what} with index {index} ({self.model.variables[0]} ="
            f" {self.inputs.columns[column][bad[0]]:.6g}){others}"
        )

    def idle_parameters(self, values: Array) -> Array:
        prediction, needed = self.prediction, 0
        for term in prediction.lowering.terms if prediction.kind == "density" else ():
            whole = prediction.lowering.term(term, prediction.lowering.everywhere("range"))
            typical = {f"x{k}": anchors[8:9] for k, anchors in enumerate(prediction.anchors)}
            if not is_background(term.source) or prediction.evaluate([whole], values, typical).any():
                needed |= term.coefficient.varies | term.source.varies
        return np.array([prediction.kind == "density" and not needed >> k & 1 for k in range(len(values))])

    def expected_events(self, values: Array) -> ExpectedEvents | None:
        """Return the events that an extended density expects, in all and for each yield, with their gradients."""
        prediction = self.prediction
        if prediction.kind != "density" or not prediction.extended or not self.roles.yields:
            return None
        lowering = prediction.lowering
        typical = {f"x{k}": anchors[8:9] for k, anchors in enumerate(prediction.anchors)}
        all_yields = sum(1 << k for k in self.roles.yields)
        by_yield = {}
        factors = set()
        for k in self.roles.yields:
            name = self.model.names[k]
            terms = [term for term in lowering.terms if parameter(k) in walk([term.coefficient])]
            events = sum_of(lowering.term(term, lowering.everywhere("range")) for term in terms)
            by_yield[name] = prediction.with_gradient(events, values, typical)[:, 0]
            if any(places_of(term.coefficient.varies & all_yields) != [k] for term in terms):
                factors.add(name)
        total = prediction.with_gradient(prediction.total(), values, typical)[:, 0]
        return ExpectedEvents(total, by_yield, frozenset(factors))


@cached(PARTS)
def _checked_nodes(count: int, variable: int) -> Array:
    return read_only(np.random.default_rng(variable).integers(count, size=_NODES_CHECKED))


_checked_indices = cached(LARGE)(spread_indices)
