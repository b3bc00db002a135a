"""What the costs with a user's model share."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Container, Mapping
from dataclasses import replace
from functools import lru_cache
from operator import methodcaller
from typing import Any, Self

import numpy as np

from keenfit.costs.base import Cost
from keenfit.costs.units.angles import in_radians, refuse_periodic_in_radians
from keenfit.data.arrays import Column, column_names, column_or_stream, is_streamed, spread_indices
from keenfit.data.guard import Guard
from keenfit.data.partitions import Partitioned, Partitions
from keenfit.data.selection import Selection
from keenfit.engine.ir.graph import Array, Node, parameter, sum_of, walk
from keenfit.engine.ir.structure import depending_on, linear_parameters
from keenfit.engine.math.functions import STEPS
from keenfit.engine.runtime.kernel import Inputs, Run, compile_kernel
from keenfit.errors import Finding, InputError
from keenfit.models.functions.called import name_of
from keenfit.models.functions.calls import Call, calls_at, faithful, refuse_rebound
from keenfit.models.functions.grids import is_pointwise
from keenfit.models.model import Model, columns_as_parameters, model_of, variable
from keenfit.models.normalisation.extension import is_extended
from keenfit.models.normalisation.recentring import recentre, without_constant_factor
from keenfit.models.normalisation.refinement import for_search, refine, stricter, with_other_nodes
from keenfit.models.prediction import Prediction
from keenfit.models.roles import Roles, roles_of
from keenfit.objective.base import Objective, ParameterSpace

# A trace is compared with its function on this many points at most, since one call on all can take longer than the fit.
_MOST_CHECKED = 1 << 14
_NODES_CHECKED = 256
_KINKS = (STEPS - {"eq"}) | {"abs"}


def model_and_columns(source: Any, data: Any, name: str, convert: Any = column_or_stream) -> tuple[Model, list[Any]]:
    """The model, and the data's column for each of its variables. Only the columns that it uses are read."""
    present = column_names(data)
    columns: dict[str, Any] = {}

    def read(key: str) -> Any:
        if key not in columns:
            if present is None:
                columns[key] = convert(name, data)
            else:
                found = convert(key, data[key])
                described = hasattr(type(data), "label")  # a table from a file knows its units
                columns[key] = found._replace(label=data.label(key) if described else found.label or key)
        return columns[key]

    def points(key: str) -> Array:
        values = np.empty(0) if is_streamed(read(key).values) else read(key).values.reshape(-1)
        return np.asarray(values[np.linspace(0, len(values) - 1, 5).astype(int)] if len(values) else np.ones(5))

    if present == []:
        raise InputError(f"{name} has no named columns.")
    model = model_of(source, present, points)
    return model, [read(key) for key in model.variables]


def refuse_columns_as_parameters(model: Model, allowed: Any = ()) -> None:
    for name, shape in columns_as_parameters(model):
        if name not in allowed:
            raise InputError(
                f"{name} is a column of the data, and stands where {shape} expects a parameter. If it is a parameter,"
                f" rename it; if it is known for each event of an unbinned fit, pass given=[{name!r}]."
            )


@lru_cache(maxsize=128)
def _is_smooth(root: Node, variables: int) -> bool:
    """False where a parameter moves a kink or a step across the data. Shapes see to their own smoothness."""
    moving = depending_on(root, map(variable, range(variables)))
    return not any(node.op in _KINKS and node.varies for node in moving)


class ModelCost(Cost):
    """``prediction`` is the model on its range, ``inputs`` the data; ``axes`` keep each variable's label and unit."""

    prediction: Prediction
    inputs: Inputs
    axes: list[Column]
    guard: Guard
    kept: Array | None = None  # the indices of the points as given that are in the fit
    offered = 0  # how many points were given, with those that were left out
    partitions: Partitions | None = None  # with them, ``inputs`` holds the totals but only a sample of the points
    has_model = True
    undecided = False  # whether the fit is extended will show only at parameters that suit the data

    def _adopt(self, prediction: Prediction, selection: Selection, axes: list[Column], extended: bool | None) -> None:
        if not isinstance(extended, bool | np.bool_ | None):
            raise InputError(f"extended must be True, False or None, not {extended!r}.")
        self.inputs, self.guard, self.offered, self.kept, _, _, self.batch, self.bad_rows, self.partitions = selection
        self.names, self.size = prediction.model.names, self.partitions.size if self.partitions else self.inputs.length
        self.axes = [axis._replace(values=_NOTHING, mask=None, labels=()) for axis in axes]
        self._asked = prediction, extended
        self._take_model(prediction.model)

    def _take_model(self, model: Model) -> None:
        prediction, extended = self._asked
        model = in_radians(model, self.axes)
        prediction = (prediction if model is prediction.model else replace(prediction, model=model)).with_panels()
        if extended is None:
            extended = is_extended(prediction)
            self.undecided = extended is None
        if extended:
            prediction = replace(prediction, extended=True)
        elif extended is not None and prediction.kind == "density":
            plain = without_constant_factor(model)
            plain = recentre(plain, prediction.anchors) if prediction.panels else plain
            prediction = prediction if plain is model else replace(prediction, model=plain).with_panels()
        self.prediction = prediction
        self.traced, self.smooth = not model.functions, _is_smooth(model.root, len(model.variables))
        for function in model.functions:
            message = f"The model runs in NumPy with numerical derivatives, which is slower, because {function.reason}."
            if (note := Finding("not-compiled", message)) not in self.notes:
                self.notes += (note,)

    @property
    def model(self) -> Model:
        return self.prediction.model

    @property
    def roles(self) -> Roles:
        return roles_of(self.prediction.lowering, self.prediction.kind == "density")

    def bound(self, inputs: Inputs | None = None) -> Inputs:
        """The data together with the model's own numbers."""
        inputs = inputs or self.inputs
        return Inputs(
            inputs.columns, {**inputs.scalars, **self.prediction.scalars}, self.prediction.grids, inputs.offsets
        )

    def at_points(self, node: Node, values: Array, inputs: Inputs | None = None, rows: Array | None = None) -> Array:
        """(rows, points), by a compiled kernel."""
        node = self.prediction.stable(node)
        run = Run(compile_kernel((node,), per_point=True), self.bound(inputs), len(self.names), self.model.callers())
        return run(np.ascontiguousarray(values), np.arange(len(values)) if rows is None else rows)[0][:, 0]

    def objective(self, space: ParameterSpace, rough: bool = False) -> Objective:
        if self.partitions is None:
            return self.local_objective(space, rough)
        return Partitioned(self, methodcaller("local_objective", space, rough))

    @abstractmethod
    def local_objective(self, space: ParameterSpace, rough: bool) -> Objective:
        """The objective of the points in ``inputs``."""

    def require_memory(self, what: str) -> None:
        if self.partitions is not None:
            raise InputError(f"{what} needs the data in memory, and this data is read in pieces. Use a part of it.")

    def completed(self) -> Cost:
        for function in self.model.functions:
            refuse_rebound(function)
        return self

    def verify(self) -> None:
        self.guard.verify()

    def checked(self, values: Array, errors: Array, row: int = 0, remembered: Container[Any] = ()) -> Cost:
        """``remembered`` has the code of functions whose version at the time of tracing is the one that is meant."""
        model = self.model
        if model.source is None:
            return self
        one = self.row(row)
        calls = one._calls_at(values)
        if (other := faithful(model, calls, remembered)) is not model:
            cost = self.changed()
            cost._take_model(other)
            return cost
        for function in model.functions:
            if isinstance(function.last_error, InputError) and np.isnan(one.fingerprint(values)).any():
                raise function.last_error
        self._refuse_misread(calls)
        return self

    def refuse_misread_functions(self, values: Array) -> None:
        """As ``checked`` would at the minimum, but without the long search that such a function sends astray."""
        self._refuse_misread(self._calls_at(values))

    def _calls_at(self, values: Array) -> list[Call]:
        columns = self._points_to_check(_MOST_CHECKED)
        return calls_at(self.model, values, [columns[f"x{k}"] for k in range(len(self.axes))])

    def _refuse_misread(self, calls: list[Call]) -> None:
        for call in (call for call in calls if call.trace is None):
            refuse_periodic_in_radians(call, self.axes)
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

    def _points_to_check(self, most: int) -> dict[str, Array]:
        """The data, or a sample of it; and for a density, places where it is integrated."""
        inputs, prediction = self.inputs, self.prediction
        if inputs.length > most:
            inputs = inputs.points(spread_indices(inputs.length, most))
        if prediction.kind == "curve":
            return dict(inputs.columns)
        rng, columns = np.random.default_rng(0), {}
        for k, anchors in enumerate(prediction.anchors):
            data = inputs.columns[f"x{k}" if f"x{k}" in inputs.columns else f"low{k}"]
            nodes = prediction.panels[k].rule()[0] if k in prediction.panels else anchors
            columns[f"x{k}"] = np.append(data, rng.choice(nodes, _NODES_CHECKED))
        return columns

    def fingerprint(self, values: Array) -> Array:
        if self.traced:
            return _NOTHING
        most = _MOST_CHECKED if self.prediction.kind == "curve" else _NODES_CHECKED
        return np.asarray(self.prediction.evaluate([self.prediction.graph()], values, self._points_to_check(most))[0])

    def natural_limits(self) -> dict[str, tuple[float, float]]:
        return {self.names[k]: ends for k, ends in self.roles.limits.items()}

    def reciprocals(self) -> frozenset[str]:
        return frozenset([self.names[k] for k in self.roles.reciprocal])

    def widths(self) -> frozenset[str]:
        return frozenset(self.names[k] for k in self.roles.widths)

    def sided(self) -> frozenset[str]:
        return frozenset(self.names[k] for k in self.roles.sided)

    def hints(self) -> Mapping[str, float]:
        return self.model.hints

    def linear(self, free: tuple[int, ...]) -> tuple[int, ...]:
        return linear_parameters(self.model.root, free)

    def adapted(self, values: Array) -> Cost:
        prediction = self.prediction
        if prediction.panels or prediction.lowering.convolutions:
            prediction = refine(prediction, values)
        extended = is_extended(prediction, values) if self.undecided else None
        if extended is False and not prediction.extended:
            # That is final, since a model that can be rescaled shows it at any parameters. The reverse may be chance.
            return self.changed(prediction=prediction, undecided=False)
        if extended not in (None, prediction.extended):
            prediction = replace(prediction, extended=bool(extended))
        return self if prediction is self.prediction else self.changed(prediction=prediction)

    def stricter(self) -> Cost | None:
        finer = stricter(self.prediction)
        return None if finer is None else self.changed(prediction=finer)

    def for_search(self, example: Callable[[], Array]) -> Cost:
        prediction = for_search(self.prediction, example)
        return self if prediction is self.prediction else self.changed(prediction=prediction)

    def with_other_nodes(self) -> Cost | None:
        other = with_other_nodes(self.prediction)
        return None if other is None else self.changed(prediction=other)

    def with_inputs(self, inputs: Inputs, batch: int | None) -> Self:
        return self.changed(inputs=inputs, batch=batch, size=inputs.length, bad_rows=None, partitions=None)

    def rows(self, begin: int, end: int) -> Self:
        if self.batch is None:
            return self
        part = self.with_inputs(self.inputs.rows(begin, end), end - begin)
        part.guard = Guard()  # or the whole batch would travel to a worker with each part
        part.bad_rows = None if self.bad_rows is None else self.bad_rows[begin:end]
        return part

    def row(self, index: int) -> Self:
        return self if self.batch is None else self.with_inputs(self.inputs.row(index), None)

    def _fault_among(self, answers: Array, column: str, what: str) -> str:
        if error := next(filter(None, (function.last_error for function in self.model.functions)), None):
            return f": the model raised {type(error).__name__}: {error}"
        if not (bad := np.flatnonzero(~np.isfinite(answers))).size:
            return ""
        index = bad[0] if self.kept is None else self.kept[bad[0]]
        others = f" and {bad.size - 1:,} more" * (bad.size > 1)
        return (
            f": the model is {what} with index {index} ({self.model.variables[0]} ="
            f" {self.inputs.columns[column][bad[0]]:.6g}){others}"
        )

    def shares(self, values: Array) -> dict[str, Array]:
        prediction = self.prediction
        if prediction.kind != "density" or not prediction.extended:
            return {}
        lowering, shares = prediction.lowering, {}
        typical = {f"x{k}": anchors[8:9] for k, anchors in enumerate(prediction.anchors)}
        for k in self.roles.yields:
            terms = [term for term in lowering.terms if parameter(k) in walk([term.coefficient])]
            share = sum_of(lowering.term(term, lowering.everywhere("range")) for term in terms) / prediction.total()
            shares[self.names[k]] = prediction.with_gradient(share, values, typical)[:, 0]
        return shares


_NOTHING = np.empty(0)
