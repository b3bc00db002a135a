"""A prediction is a model on its range: everything that is needed to say what it expects, with no data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import field, replace
from math import isfinite
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np

from keenfit.engine.derivatives.differences import opaque
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import DATA, Array, Node, column, substitute, sum_of, where
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.scaling import split_exponent
from keenfit.engine.ir.structure import nested_extents
from keenfit.engine.math.functions import maximum, minimum
from keenfit.engine.runtime.caches import LARGE, MODELS, PARTS, FrozenDict, cached, lazy
from keenfit.engine.runtime.kernel import Inputs, Run, compile_kernel
from keenfit.engine.runtime.unchanging import unchanging
from keenfit.engine.targets import twin
from keenfit.models.convolution.profiles import NODES
from keenfit.models.convolution.rules import ConvolutionRule, NarrowPeak, peak_scalars
from keenfit.models.functions.calls import faithful_away_from_data
from keenfit.models.functions.grids import PLACE, DataGrid, locate
from keenfit.models.model import Model, variable
from keenfit.models.normalisation.categories import categories_among, refuse_many_combinations
from keenfit.models.normalisation.lowering import Lowering, lower
from keenfit.models.normalisation.masses import MOST_JOINT
from keenfit.models.normalisation.meshes import OnMesh, first_mesh, grids_of
from keenfit.models.normalisation.numerical import Fineness, grids_along, grids_for_edges
from keenfit.models.normalisation.pieces import Slice, Treatment, at_columns, bin_edges
from keenfit.models.normalisation.quadrature import ORDER, Intervals, Panels, first_panels, is_discrete

if TYPE_CHECKING:
    from keenfit.models.normalisation.simulated import Simulation

NODES_IN_A_BIN = 6  # where one variable is integrated numerically
_NODES_IN_A_CELL = 4  # along each of several such variables, since their nodes multiply
_FIRST_PANELS = {1: 32, 2: 8, 3: 4}  # by the number of variables whose nodes multiply
_FEWER_ANCHORS = 4  # each further variable in an integral leaves one in so many of the data's anchors as cuts
_FIRST_MESH = 16  # panels along a fitted variable
_FIRST_GIVEN_MESH = 2  # panels along a given one, on which an integral usually depends very smoothly
_CELLS_AT_ONCE = 1 << 16  # in one array of the twin, so that it stays in the processor's cache
_SLOPE_STEP = 1e-6  # of the range, for a density from a distribution; rounding and curvature then both cost 1e-10
_WORTH_COMPILING = 5e7  # operations; NumPy takes longer for them than LLVM does for a kernel
_WORTH_COMPILING_AGAIN = 2e5  # the same, for what every fit or toy of the model asks for


@unchanging()
class Prediction:
    """A prediction reads its model as a curve, a density or a cumulative distribution, as ``kind`` says.

    A density or distribution that is not ``extended`` is divided by its total on the range. ``anchors`` are a few
    typical values of each variable, and the fields after them are the present state of the numerical integrals. With
    ``meshes`` the prediction holds only where they lie. With a ``simulation`` it is a density relative to that one's.
    """

    model: Model
    kind: Literal["curve", "density", "cdf"]
    intervals: tuple[Intervals, ...]
    extended: bool = False
    anchors: tuple[Array, ...] = ()
    panels: Mapping[int, Panels] = field(default_factory=dict)
    bin_panels: int = 1
    order: int = ORDER
    convolution_nodes: int = NODES
    peaks: Mapping[Node, Sequence[NarrowPeak]] = field(default_factory=dict)
    meshes: Mapping[int, Panels] = field(default_factory=dict)
    simulation: Simulation | None = None
    bin_rungs: int = 0

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("lowering", "scalars")}

    @lazy
    def lowering(self) -> Lowering:
        peaks = tuple([(formula, len(own)) for formula, own in self.peaks.items()]) if self.peaks else ()
        return _lowering(
            self.model.root,
            self.intervals,
            self.convolution_nodes,
            peaks,
            frozenset(self.meshes),
            self.simulation is not None,
        )

    @lazy
    def scalars(self) -> Mapping[str, float]:
        """Return the single numbers that the prediction's graphs read at run time."""
        scalars = {**self.model.constants, **_scalars_of_ends(self.intervals)}
        if self.peaks:
            scalars |= peak_scalars(self.peaks)
        if self.simulation is not None:
            scalars |= self.simulation.scalars(self.lowering, scalars)  # type: ignore[arg-type]
        elif len(self.panels) > 1 and self.kind == "density":
            scalars |= self._constant_integrals(scalars)
        return scalars

    def _constant_integrals(self, scalars: Mapping[str, float]) -> dict[str, float]:
        integrals = self.lowering.constant_integrals
        if not integrals:
            return {}
        kernel = compile_kernel(tuple(integrals.values()))
        run = Run(kernel, Inputs({}, scalars, self.grids), 1, self.model.callers())
        answers, _ = run(np.zeros((1, 1)), np.zeros(1, np.int64))
        return dict(zip(integrals, answers[0].tolist(), strict=True))

    @property
    def grids(self) -> dict[str, Array]:
        """Return the arrays, other than the data's, that the prediction's graphs read at run time."""
        grids = {**self.lowering.contents.grids}
        for k, panels in self.panels.items():
            bin_order = NODES_IN_A_BIN if len(self.panels) == 1 else min(self.order, _NODES_IN_A_CELL)
            fineness = Fineness(panels, self.order, self.bin_panels, bin_order, self.bin_rungs)
            grids |= grids_along(k, fineness, self.singular_ends(k))
            if self.lowering.edges.get(k):
                grids |= grids_for_edges(k, fineness)
        for k, mesh in self.meshes.items():
            grids |= grids_of(k, mesh)
        return grids if self.simulation is None else grids | self.simulation.grids

    def ends(self, k: int) -> tuple[float, float]:
        """Return the lowest and the highest point of a variable's range."""
        return self.intervals[k][0][0], self.intervals[k][-1][1]

    def singular_ends(self, k: int) -> tuple[float, float] | None:
        """Return the ends of a variable's range, if the rules along it are bent towards them."""
        return self.ends(k) if k in self.lowering.singular else None

    @property
    def on_meshes(self) -> tuple[OnMesh, ...]:
        return self.lowering.numerics(self.kind == "density").on_meshes if self.meshes else ()

    @property
    def integrands(self) -> Mapping[Node, frozenset[int]]:
        """Return what is integrated numerically, and in which variables."""
        return self.lowering.numerics(self.kind == "density").integrands

    def joint(self, k: int) -> int:
        """Return the most variables that one numerical integral over variable k has."""
        return max([len(used) for used in self.integrands.values() if k in used], default=1)

    def total(self) -> Node:
        """Return the model's own integral over the range."""
        return _total(self.lowering, self.kind)

    def graph(self, *how: Treatment) -> Node:
        """Return what is expected: at points by default, or integrated in some variables."""
        if self.model.grid:
            return opaque(0, [column(PLACE)], self.model.root.args[len(self.intervals) :])
        return _graph(self.lowering, self.kind, self.extended, how or self.lowering.everywhere("point"))

    def in_bins(self) -> Node:
        return self.graph(*self.lowering.everywhere("bin"))

    def stable(self, node: Node) -> Node:
        """Return a graph that has the same value, even where a density and its integral both underflow."""
        return _stable(node) if self.kind == "density" else node

    def locate(self, theta: Array, columns: Mapping[str, Array]) -> tuple[Prediction, Mapping[str, Array]]:
        """Return the prediction and the columns that give the fitted model at points other than the data's."""
        keys = [f"x{k}" for k in range(len(self.intervals))]
        if self.model.source is None or not all(key in columns for key in keys):
            return self, columns
        points = [columns[key] for key in keys]
        if not len(points[0]):
            return self._with_grid(None), columns
        prediction = self._held_to_its_functions(theta, points)
        model = prediction.model
        if model.grid is None:
            return prediction, columns
        numbers = theta.tolist()[: len(model.functions[0].parameters)]
        found = locate(model.functions[0], model.grid, points, numbers)
        if found is None:
            return prediction._with_grid(None), columns
        grid, places = found
        return prediction._with_grid(grid), {PLACE: places}

    def _with_grid(self, grid: DataGrid | None) -> Prediction:
        return replace(self, model=replace(self.model, grid=grid))

    def _held_to_its_functions(self, theta: Array, points: Sequence[Array]) -> Prediction:
        """Return the same prediction, or one that calls the functions whose traces differ from them at these points."""
        model = faithful_away_from_data(self.model, theta, points)
        if model is self.model:
            return self
        called = replace(self, model=model, meshes={}, peaks={}).with_panels()
        fitted_on = model.functions[0].grid if model.root.op is Op.OPAQUE else None
        return called._with_grid(DataGrid(tuple(fitted_on), fitted_on[0].shape)) if fitted_on else called

    def evaluate(
        self, nodes: Sequence[Node], theta: Array, columns: Mapping[str, Array] | None = None, often: bool = False
    ) -> Array:
        """Return (nodes, points). NumPy works them out, unless there is much to do or it is asked for ``often``."""
        return self.as_they_are([self.stable(node) for node in nodes], theta, columns, often)

    def with_gradient(
        self, node: Node, theta: Array, columns: Mapping[str, Array] | None = None, often: bool = False
    ) -> Array:
        """Return the node's values, and then their derivatives by each parameter."""
        return self.as_they_are(_with_gradient(self.stable(node), len(theta)), theta, columns, often)

    def as_they_are(
        self, nodes: Sequence[Node], theta: Array, columns: Mapping[str, Array] | None, often: bool = False
    ) -> Array:
        """Return the same as ``evaluate``, without rearranging the nodes against underflow."""
        inputs = Inputs(columns or {}, self.scalars, self.grids)
        length = max(map(len, inputs.columns.values()), default=1)
        axes = tuple([(name.partition(" ")[0], len(values)) for name, values in inputs.grids.items()])
        work = _work(tuple(nodes), axes)
        if columns and not self.model.functions and self._is_worth_compiling(work, length, often):
            return _by_kernel(nodes, theta, inputs)
        # A called curve may look along x, so it gets all the points at once.
        is_one_call = self.kind == "curve" and self.model.root.op is Op.OPAQUE
        step = length if is_one_call else _CELLS_AT_ONCE // work.most_values
        return self._by_numpy(nodes, theta, inputs, length, max(step, 1))

    def _is_worth_compiling(self, work: _Work, length: int, often: bool) -> bool:
        operations = length * work.for_each_point + work.once
        if often and operations > _WORTH_COMPILING_AGAIN:
            return True
        return operations > _WORTH_COMPILING and (work.most_values > 1 or self.simulation is not None)

    def _by_numpy(self, nodes: Sequence[Node], theta: Array, inputs: Inputs, length: int, step: int) -> Array:
        """Return (nodes, points), worked out for ``step`` points at a time so that the arrays stay small."""
        answers = np.empty((len(nodes), length))
        shared = {**inputs.scalars, **inputs.grids}
        callers = self.model.callers()
        for begin in range(0, length, step):
            part = slice(begin, begin + step)
            named = shared | {name: values[part] for name, values in inputs.columns.items()}
            for k, values in enumerate(twin.evaluate(nodes, theta, named, callers)):
                answers[k, part] = values
        return answers

    def with_panels(self, variables: Sequence[int] | None = None, count: int | None = None) -> Prediction:
        """Return the prediction with first panels for these variables, or for those that have numerical integrals.

        A variable that stands by itself gets ``count`` even ones, if that is given.
        """
        if variables is None:
            if not self.integrands:
                return self
            variables = sorted(frozenset().union(*self.integrands.values()))
        if all(k in self.panels for k in variables):
            return self
        return replace(self, panels={k: self._first_panels(k, count) for k in variables} | dict(self.panels))

    def _first_panels(self, k: int, count: int | None) -> Panels:
        together = min(self.lowering.numerics(self.kind == "density").together.get(k, 1), MOST_JOINT)
        if together > 1 or not count:
            # With a given column each event may have an integral of its own, which costs as a further variable does.
            multiplying = together + 1 if self.lowering.given else together
            count = _FIRST_PANELS[min(multiplying, MOST_JOINT)]
        anchors = self.anchors[k] if self.anchors else np.empty(0)
        cuts = np.append(anchors[:: _FEWER_ANCHORS ** (together - 1)], anchors[-1:])
        return first_panels(self.intervals[k], cuts, count, together)

    def with_meshes(self, extents: Mapping[int, tuple[float, float]]) -> Prediction:
        """Return the prediction with first meshes where they save work.

        They can lie on a finite range, and along given columns within these extents.
        """
        lowering = self.lowering
        if not (lowering.convolutions or (extents and self.panels)) or self.simulation is not None:
            return self
        ends = {k: self.ends(k) for k, _ in lowering.convolutions} | dict(extents)
        meshes = {
            k: first_mesh(low, high, _FIRST_MESH if k in lowering.fitted else _FIRST_GIVEN_MESH)
            for k, (low, high) in ends.items()
            if 0 < high - low < np.inf
        }
        used = {one.k for one in replace(self, meshes=meshes).on_meshes}
        return replace(self, meshes={k: meshes[k] for k in sorted(used)}) if used else self

    def slice_of(self, k: int, intervals: Intervals) -> Slice:
        """Return the part of a fitted variable's range that lies in these intervals."""
        overlaps = [(max(a, c), min(b, d)) for a, b in self.intervals[k] for c, d in intervals]
        is_category = k in self.lowering.categories
        common = tuple((low, high) for low, high in overlaps if low < high or (is_category and low == high))
        if k not in self.panels or not common:
            return Slice(common)
        lows, highs = self.panels[k].cut_at(np.ravel(common))
        is_inside = np.any([(lows >= low) & (highs <= high) for low, high in common], axis=0)
        panels = Panels(lows[is_inside], highs[is_inside])
        nodes, weights = panels.rule(self.order, self.singular_ends(k))
        pairs = zip(panels.lows.tolist(), panels.highs.tolist(), strict=True)
        return Slice(common, tuple(pairs), tuple(nodes.tolist()), tuple(weights.tolist()))


class _Work(NamedTuple):
    """This counts the operations that some graphs take."""

    most_values: int  # that a node has for one point
    for_each_point: int
    once: int


@cached(PARTS)
def _work(nodes: tuple[Node, ...], lengths: tuple[tuple[str, int], ...]) -> _Work:
    extents = nested_extents(nodes, dict(lengths))
    along_data = [size for node, size in extents.items() if DATA in node.axes]
    return _Work(max(along_data, default=1), sum(along_data), sum(extents.values()) - sum(along_data))


def _by_kernel(nodes: Sequence[Node], theta: Array, inputs: Inputs) -> Array:
    columns = {name: np.ascontiguousarray(values, np.float64) for name, values in inputs.columns.items()}
    run = Run(compile_kernel(tuple(nodes), per_point=True), inputs._replace(columns=columns), len(theta))
    answers, _ = run(np.array([theta], np.float64), np.zeros(1, np.int64))
    return np.asarray(answers[0])


@cached(PARTS)
def _stable(node: Node) -> Node:
    return split_exponent(node).plain()


@cached(LARGE)
def _with_gradient(node: Node, count: int) -> tuple[Node, ...]:
    return node, *Derivatives(careful=True).gradient(node, count)


@cached(MODELS)
def _total(lowering: Lowering, kind: str) -> Node:
    if kind == "density":
        return lowering.integrated(*lowering.everywhere("range"))
    return sum_of(_rise(lowering, a, b) for a, b in lowering.intervals(0) if a is not None and b is not None)


@cached(MODELS)
def _graph(lowering: Lowering, kind: str, extended: bool, how: tuple[Treatment, ...]) -> Node:
    if kind == "curve":
        return at_columns(lowering.plain(lowering.root), len(how))
    if kind == "density":
        value = lowering.integrated(*how)
    elif how == ("point",):
        value = _slope_of_distribution(lowering)
    elif how == ("bin",):
        value = _rise(lowering, *bin_edges(0))
    else:
        value = _total(lowering, kind)
    return value if extended else value / _total(lowering, kind)


def _rise(lowering: Lowering, low: Node, high: Node) -> Node:
    """Return how much a cumulative distribution rises from one point to another."""
    plain = lowering.plain(lowering.root)
    return substitute(plain, {variable(0): high}) - substitute(plain, {variable(0): low})


def _slope_of_distribution(lowering: Lowering) -> Node:
    """Return the density of a cumulative distribution, by a difference.

    The difference does not reach across an end of the range, since the function may be flat beyond it.
    """
    low, high = lowering.ends(0)
    assert low is not None and high is not None
    x = column("x0")
    step = _SLOPE_STEP * (high - low)
    before = where(x < low, x - step, maximum(x - step, low))
    after = where(x > high, x + step, minimum(x + step, high))
    return _rise(lowering, before, after) / (after - before)


@cached(MODELS)
def _lowering(
    root: Node,
    intervals: tuple[Intervals, ...],
    nodes: int,
    peaks: tuple[tuple[Node, int], ...],
    meshed: frozenset[int],
    is_simulated: bool,
) -> Lowering:
    """Return the lowering for these intervals, which is shared by all ranges that have the same layout."""
    discrete = {k: tuple(low for low, _ in ranges) for k, ranges in enumerate(intervals) if is_discrete(ranges)}
    categories = categories_among(discrete)
    layout = tuple(categories.get(k) or _finite_ends(ranges) for k, ranges in enumerate(intervals))
    kind = Lowering
    if is_simulated:
        from keenfit.models.normalisation.simulated import SimulatedLowering

        kind = SimulatedLowering
    else:
        refuse_many_combinations(categories.values())
    return lower(root, layout, ConvolutionRule(nodes, peaks), meshed, kind)


def _finite_ends(ranges: Intervals) -> tuple[tuple[bool, bool], ...]:
    return tuple((isfinite(low), isfinite(high)) for low, high in ranges)


@cached(MODELS)
def _scalars_of_ends(intervals: tuple[Intervals, ...]) -> Mapping[str, float]:
    ends = {}
    for k, ranges in enumerate(intervals):
        for j, (low, high) in enumerate(() if is_discrete(ranges) else ranges):
            ends[f"low{k}.{j}"] = low
            ends[f"high{k}.{j}"] = high
    return FrozenDict(ends)
