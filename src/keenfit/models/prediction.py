"""A model on its range: everything needed to say what it expects, with no data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from math import isfinite
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

from keenfit.engine.derivatives.differences import opaque
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import DATA, ZERO, Array, Node, column, substitute, where
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.scaling import split_exponent
from keenfit.engine.ir.structure import nested_extents
from keenfit.engine.math.functions import maximum, minimum
from keenfit.engine.runtime.caches import LARGE, MODELS, PARTS, FrozenDict, cached, lazy
from keenfit.engine.runtime.kernel import Inputs, Run, compile_kernel
from keenfit.engine.targets import twin
from keenfit.models.convolution.profiles import NODES
from keenfit.models.convolution.rules import ConvolutionRule, Peak, peak_scalars
from keenfit.models.functions.calls import faithful_away_from_data
from keenfit.models.functions.grids import PLACE, DataGrid, locate
from keenfit.models.model import Model, variable
from keenfit.models.normalisation.categories import categories_among, refuse_many_combinations
from keenfit.models.normalisation.lowering import Lowering, lower
from keenfit.models.normalisation.meshes import Tabulated, first_mesh, grids_of
from keenfit.models.normalisation.pieces import Slice, Treatment, at_columns
from keenfit.models.normalisation.quadrature import ORDER, Intervals, Panels, first_panels, graded_rule, is_discrete

if TYPE_CHECKING:
    from keenfit.models.normalisation.simulated import Simulation

NODES_IN_A_BIN = 6  # along one variable
_CELLS_AT_ONCE = 1 << 16  # in one array of the twin, so that it stays in the processor's cache
_SLOPE_STEP = 1e-6  # of the range, for a density from a distribution; rounding and curvature then both cost 1e-10
_FIRST_MESH = {True: 16, False: 2}  # panels along a fitted variable, and along a given one
_WORTH_COMPILING = 5e7  # operations; NumPy takes longer for them than LLVM does for a kernel
_WORTH_COMPILING_AGAIN = 2e5  # the same, for what every fit or toy of the model asks for


@dataclass(frozen=True)
class Prediction:
    """``kind`` says how to read the model: as a curve, a density, or a cumulative distribution.

    A density or distribution that is not ``extended`` is divided by its total on the range. ``anchors`` are a few
    typical values of each variable; the fields after them are the present state of the numerical integrals. With
    ``meshes`` it holds only where they lie. With a ``simulation``, it is a density relative to that one's.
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
    peaks: Mapping[Node, Sequence[Peak]] = field(default_factory=dict)
    meshes: Mapping[int, Panels] = field(default_factory=dict)
    simulation: Simulation | None = None
    bin_rungs: int = 0

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name not in ("lowering", "scalars")}

    @lazy
    def lowering(self) -> Lowering:
        peaks = tuple([(factor, len(own)) for factor, own in self.peaks.items()]) if self.peaks else ()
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
        scalars = {**self.model.constants, **_ends(self.intervals)}
        scalars = scalars | peak_scalars(self.peaks) if self.peaks else scalars
        if self.simulation is None:
            return scalars
        lowering: Any = self.lowering
        return (
            scalars
            | self.simulation.moments(lowering.moments, scalars)
            | dict.fromkeys(map(lowering.tilt_of, lowering.terms), 1.0)
        )

    @property
    def grids(self) -> dict[str, Array]:
        grids = {}
        for k, panels in self.panels.items():
            grids[f"range{k} nodes"], grids[f"range{k} weights"] = panels.rule(self.order)
            grids[f"bin{k} nodes"], grids[f"bin{k} weights"] = graded_rule(
                self.bin_panels, NODES_IN_A_BIN if len(self.panels) == 1 else min(self.order, 4), self.bin_rungs
            )
        for k, mesh in self.meshes.items():
            grids |= grids_of(k, mesh)
        return grids if self.simulation is None else grids | self.simulation.grids

    @property
    def tabulated(self) -> tuple[Tabulated, ...]:
        return self.lowering.tabulated(self.kind == "density") if self.meshes else ()

    @property
    def integrands(self) -> Mapping[Node, frozenset[int]]:
        return self.lowering.integrands(self.kind == "density")

    def total(self) -> Node:
        """The model's own integral over the range."""
        return _total(self.lowering, self.kind)

    def graph(self, *how: Treatment) -> Node:
        """What is expected: at points by default, or integrated in some variables."""
        if self.model.grid:
            return opaque(0, [column(PLACE)], self.model.root.args[len(self.intervals) :])
        return _graph(self.lowering, self.kind, self.extended, how or self.lowering.everywhere("point"))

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

    def in_bins(self) -> Node:
        return self.graph(*self.lowering.everywhere("bin"))

    def stable(self, node: Node) -> Node:
        """The same value, even where a density and its integral both underflow."""
        return _stable(node) if self.kind == "density" else node

    def evaluate(
        self, nodes: Sequence[Node], theta: Array, columns: Mapping[str, Array] | None = None, often: bool = False
    ) -> Array:
        """(nodes, points): by the NumPy twin, unless there is much to do or it is done ``often``."""
        return self.as_they_are([self.stable(node) for node in nodes], theta, columns, often)

    def as_they_are(
        self, nodes: Sequence[Node], theta: Array, columns: Mapping[str, Array] | None, often: bool = False
    ) -> Array:
        """Like ``evaluate``, but not rearranged against underflow. It works in pieces that keep its arrays small."""
        columns, grids = columns or {}, self.grids
        length = max(map(len, columns.values()), default=1)
        lengths = tuple([(name.partition(" ")[0], len(values)) for name, values in grids.items()])
        inner, each, once = _work(tuple(nodes), lengths)
        work = length * each + once
        is_long = work > _WORTH_COMPILING and (inner > 1 or self.simulation is not None)
        if (is_long or (often and work > _WORTH_COMPILING_AGAIN)) and columns and not self.model.functions:
            data = Inputs({k: np.ascontiguousarray(v, np.float64) for k, v in columns.items()}, self.scalars, grids)
            run = Run(compile_kernel(tuple(nodes), per_point=True), data, len(theta))
            return np.asarray(run(np.array([theta], np.float64), np.zeros(1, np.int64))[0][0])
        step = length if self.kind == "curve" and self.model.root.op is Op.OPAQUE else max(1, _CELLS_AT_ONCE // inner)
        out, shared, callers = np.empty((len(nodes), length)), {**self.scalars, **grids}, self.model.callers()
        for begin in range(0, length, max(step, 1)):
            inputs = shared | {name: values[begin : begin + step] for name, values in columns.items()}
            for k, values in enumerate(twin.evaluate(nodes, theta, inputs, callers)):
                out[k, begin : begin + step] = values
        return out

    def with_gradient(
        self, node: Node, theta: Array, columns: Mapping[str, Array] | None = None, often: bool = False
    ) -> Array:
        """The value and then its derivative by each parameter."""
        return self.as_they_are(_with_gradient(self.stable(node), len(theta)), theta, columns, often)

    def joint(self, k: int) -> int:
        """The most variables that one numerical integral over this one has."""
        return max([len(used) for used in self.integrands.values() if k in used], default=1)

    def with_panels(self, variables: Sequence[int] | None = None, count: int | None = None) -> Prediction:
        """With first panels for these variables: by default, for those that have numerical integrals."""
        if variables is None and not self.integrands:
            return self
        wanted = sorted(frozenset().union(*self.integrands.values())) if variables is None else variables
        if all(k in self.panels for k in wanted):
            return self
        per_event = len(self.lowering.fitted) < len(self.intervals)
        anchors, made = self.anchors or [np.empty(0)] * len(self.intervals), {}
        for k in wanted:
            joint = self.joint(k)
            even = count if count and joint == 1 else (32, 8, 4)[min(joint + per_event, 3) - 1]
            cuts = np.append(anchors[k][:: 4 ** (joint - 1)], anchors[k][-1:])
            made[k] = first_panels(self.intervals[k], cuts, even, joint)
        return replace(self, panels=made | dict(self.panels))

    def with_meshes(self, extents: Mapping[int, tuple[float, float]]) -> Prediction:
        """With first meshes where they save work: on a finite range, and for given columns within these extents."""
        lowering = self.lowering
        if not (lowering.convolutions or (extents and self.panels)) or self.simulation is not None:
            return self
        ends = {k: (self.intervals[k][0][0], self.intervals[k][-1][1]) for k, _ in lowering.convolutions} | dict(
            extents
        )
        meshes = {
            k: first_mesh(a, b, _FIRST_MESH[k in lowering.fitted]) for k, (a, b) in ends.items() if 0 < b - a < np.inf
        }
        used = {one.k for one in replace(self, meshes=meshes).tabulated}
        return replace(self, meshes={k: meshes[k] for k in sorted(used)}) if used else self

    def slice_of(self, k: int, intervals: Intervals) -> Slice:
        """The part of a fitted variable's range that lies in these intervals."""
        both = ((max(a, c), min(b, d)) for a, b in self.intervals[k] for c, d in intervals)
        common = tuple((a, b) for a, b in both if a < b or (a == b and k in self.lowering.categories))
        if k not in self.panels or not common:
            return Slice(common)
        lows, highs = self.panels[k].cut(np.ravel(common))[0]
        inside = np.any([(lows >= a) & (highs <= b) for a, b in common], axis=0)
        nodes, weights = Panels(lows[inside], highs[inside]).rule(self.order)
        return Slice(common, tuple(nodes.tolist()), tuple(weights.tolist()))


@cached(PARTS)
def _work(nodes: tuple[Node, ...], lengths: tuple[tuple[str, int], ...]) -> tuple[int, int, int]:
    """The most values that a node has for one point; and the operations for each point, and for all together."""
    extents = nested_extents(nodes, dict(lengths))
    along = [size for node, size in extents.items() if DATA in node.axes]
    return max(along, default=1), sum(along), sum(extents.values()) - sum(along)


@cached(PARTS)
def _stable(node: Node) -> Node:
    return split_exponent(node).plain()


def _cumulative(lowering: Lowering, low: Node, high: Node) -> Node:
    plain = lowering.plain(lowering.root)
    return substitute(plain, {variable(0): high}) - substitute(plain, {variable(0): low})


@cached(MODELS)
def _total(lowering: Lowering, kind: str) -> Node:
    if kind == "density":
        return lowering.integrated(*lowering.everywhere("range"))
    return sum((_cumulative(lowering, a, b) for a, b in lowering.intervals(0) if a is not None and b is not None), ZERO)


@cached(MODELS)
def _graph(lowering: Lowering, kind: str, extended: bool, how: tuple[Treatment, ...]) -> Node:
    if kind == "density":
        value = lowering.integrated(*how)
    elif kind == "cdf" and how != ("point",):
        value = _cumulative(lowering, column("low0"), column("high0")) if how == ("bin",) else _total(lowering, kind)
    elif kind == "cdf":
        ends: Any = lowering.intervals(0)
        low, high, x = ends[0][0], ends[-1][1], column("x0")
        step = _SLOPE_STEP * (high - low)
        # The function may be flat beyond the range.
        a, b = where(x < low, x - step, maximum(x - step, low)), where(x > high, x + step, minimum(x + step, high))
        value = _cumulative(lowering, a, b) / (b - a)
    else:
        return at_columns(lowering.plain(lowering.root), len(how))
    return value if extended else value / _total(lowering, kind)


@cached(LARGE)
def _with_gradient(node: Node, count: int) -> tuple[Node, ...]:
    return node, *Derivatives(careful=True).gradient(node, count)


@cached(MODELS)
def _lowering(
    root: Node,
    intervals: tuple[Intervals, ...],
    nodes: int,
    peaks: tuple[tuple[Node, int], ...],
    meshed: frozenset[int],
    is_simulated: bool,
) -> Lowering:
    discrete = {k: tuple(low for low, _ in ranges) for k, ranges in enumerate(intervals) if is_discrete(ranges)}
    categories = categories_among(discrete)
    layout = tuple(
        categories[k] if k in categories else tuple((isfinite(low), isfinite(high)) for low, high in ranges)
        for k, ranges in enumerate(intervals)
    )
    kind = Lowering
    if is_simulated:
        from keenfit.models.normalisation.simulated import SimulatedLowering

        kind = SimulatedLowering
    else:
        refuse_many_combinations(categories.values())
    return lower(root, layout, ConvolutionRule(nodes, peaks), meshed, kind)


@cached(MODELS)
def _ends(intervals: tuple[Intervals, ...]) -> Mapping[str, float]:
    ends = {}
    for k, ranges in enumerate(intervals):
        for j, (low, high) in enumerate(() if is_discrete(ranges) else ranges):
            ends[f"low{k}.{j}"], ends[f"high{k}.{j}"] = low, high
    return FrozenDict(ends)
