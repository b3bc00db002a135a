"""This module refines a model's numerical integrals until they stand still, within a bound on the work."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from math import isfinite, prod

import numpy as np

from keenfit.engine.ir.graph import Array, Node
from keenfit.engine.ir.scaling import split_exponent
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.models.convolution.profiles import NODES, Profile
from keenfit.models.convolution.rules import NarrowPeak, narrow_peaks
from keenfit.models.model import variable
from keenfit.models.normalisation.categories import FEW
from keenfit.models.normalisation.landmarks import points_at_landmarks
from keenfit.models.normalisation.lowering import Lowering
from keenfit.models.normalisation.meshes import MOST_PANELS, OnMesh, is_interpolated_density, refine_mesh
from keenfit.models.normalisation.pieces import at_columns
from keenfit.models.normalisation.quadrature import ORDER, Panels
from keenfit.models.normalisation.splitting import reach_out, refine_panels
from keenfit.models.prediction import Prediction

Case = dict[str, float]  # a value for each given column and each category

_TOLERANCE = 1e-10  # of an integral
_COSTLY_TOLERANCE = 100 * _TOLERANCE  # where several variables or a convolution make each panel dear
_CONVOLUTION_TOLERANCE = 1e-6  # of the peak
# These go by the variables in one integral, or the quadratures inside each other. Each bounds a pass to about a second.
_MOST_PANELS = {1: 4096, 2: 128, 3: 24}
_MOST_NODES = {1: 16 * NODES, 2: 2 * NODES}
_MOST_CALLED_NODES = 4 * NODES  # for a function that is not compiled
_MOST_CONVOLVED_PANELS = 384  # each of their nodes costs a quadrature
_MOST_CASES = 48  # each is evaluated at all the nodes
_WHOLE_PANELS = 256  # the first panels for a whole density in one variable, which may have no landmarks
_WHOLE_PANELS_OF_SEVERAL = 16  # the same, along each of several variables
_ACROSS_A_LANDMARK = np.array([-3, -1, 0, 1, 3])  # in its widths: where a mesh is tested
_POINTS_OF_A_CONVOLUTION = 97  # across the range, where it is tested; a prime, so that no period hides between them
_POINTS_OF_A_NESTED_ONE = 13  # each of these costs hundreds of times as much
_ANCHOR_STEP = 4  # of the data's anchors, every fourth is tested too
_NODES_IN_A_SEARCH = 1 << 17  # it takes thousands of passes
_SIMULATED_IN_A_SEARCH = 1 << 14  # likewise
_ORDERS_IN_A_SEARCH = (ORDER, 6, 4, 3)  # it takes the highest that it can afford
_OTHER_RUNGS = 0.75  # what a ladder misses of a pole shows only with another depth
_OTHER_NODES = 1.25  # times the nodes of a convolution, which puts them all elsewhere


def refine(prediction: Prediction, theta: Array, whole: bool = False) -> Prediction:
    """Return the prediction with rules fine enough at ``theta``. It is this same object if nothing had to change.

    With ``whole``, every continuous variable gets panels that follow the entire density.
    """
    if whole:
        continuous = sorted(prediction.lowering.continuous)
        count = _WHOLE_PANELS if len(continuous) == 1 else _WHOLE_PANELS_OF_SEVERAL
        current = prediction.with_panels(continuous, count)
    else:
        current = prediction.with_panels()
    current = refine_convolutions(current, theta)
    current = _refine_meshes(current, theta, of_densities=True)
    for k in current.panels:
        panels = _refine_along(current, k, theta, whole)
        if panels is not current.panels[k]:
            current = replace(current, panels={**current.panels, k: panels})
    return _refine_meshes(current, theta, of_densities=False)


def stricter(prediction: Prediction) -> Prediction | None:
    """Return the prediction with twice the nodes in each numerical integral, or None if it has none."""
    if not (prediction.panels or prediction.lowering.convolutions):
        return None
    return replace(_halve(prediction), convolution_nodes=2 * prediction.convolution_nodes)


def for_search(prediction: Prediction, example: Callable[[], Array]) -> Prediction:
    """Return the prediction with rules for a search, in which peaks may lie anywhere.

    It has finer panels if it can afford them, and otherwise fewer nodes in each.
    """
    if prediction.lowering.convolutions and prediction.lowering.formulas and not prediction.peaks:
        prediction = replace(prediction, peaks=dict(_narrow_peaks(prediction, example())))
    if prediction.simulation is not None and prediction.lowering.needs_events:  # type: ignore[attr-defined]
        prediction = replace(prediction, simulation=prediction.simulation.thin(_SIMULATED_IN_A_SEARCH))
    if not prediction.panels:
        return prediction
    choices = [_halve(prediction), *(replace(prediction, order=order) for order in _ORDERS_IN_A_SEARCH)]
    return next((choice for choice in choices if _most_nodes_of_an_integral(choice) <= _NODES_IN_A_SEARCH), choices[-1])


def with_other_nodes(prediction: Prediction) -> Prediction | None:
    """Return a prediction with rules as fine as these, if refinement may have ended at its bound.

    The difference between the two shows their error.
    """
    has_most_panels = any(len(panels.lows) >= _most_panels(prediction, k) for k, panels in prediction.panels.items())
    nodes = prediction.convolution_nodes
    has_most_nodes = nodes >= _most_nodes(prediction)
    if not (has_most_panels or has_most_nodes or prediction.bin_panels > 1):
        return None
    return replace(
        prediction,
        order=prediction.order + 1 if has_most_panels else prediction.order,
        bin_panels=prediction.bin_panels + 1,
        bin_rungs=int(_OTHER_RUNGS * prediction.bin_rungs),
        convolution_nodes=int(_OTHER_NODES * nodes) if has_most_nodes else nodes,
    )


def _halve(prediction: Prediction) -> Prediction:
    panels = {k: panels.halve() for k, panels in prediction.panels.items()}
    meshes = {k: mesh.halve() if 2 * len(mesh.lows) <= MOST_PANELS else mesh for k, mesh in prediction.meshes.items()}
    return replace(prediction, panels=panels, meshes=meshes, bin_panels=2 * prediction.bin_panels)


def _most_nodes_of_an_integral(prediction: Prediction) -> int:
    sizes = {k: len(panels.lows) * prediction.order for k, panels in prediction.panels.items()}
    return max([prod(sizes[k] for k in used) for used in prediction.integrands.values()], default=0)


def _most_panels(prediction: Prediction, k: int) -> int:
    most = _MOST_PANELS[prediction.joint(k)]
    if not prediction.lowering.convolutions:
        return most
    # Panels cannot mend the noise of a convolution that has not settled.
    has_settled = prediction.convolution_nodes < _most_nodes(prediction)
    return min(most, _MOST_CONVOLVED_PANELS) if has_settled else 0


def _most_nodes(prediction: Prediction) -> int:
    """Return the most nodes that a convolution may have in each stretch."""
    depth = max([profile.depth for _, profile in prediction.lowering.convolutions], default=1)
    most = _MOST_NODES[min(depth, 2)]
    return min(most, _MOST_CALLED_NODES) if prediction.model.functions else most


def _cases(prediction: Prediction) -> list[Case]:
    """Return cases with the least, the middle and the greatest values of the given columns and of the categories."""
    lowering = prediction.lowering
    cases: list[Case] = [{}]
    if lowering.given:
        columns = {f"x{j}": _least_middle_greatest(prediction.anchors[j].tolist()) for j in sorted(lowering.given)}
        cases = [dict(zip(columns, values, strict=True)) for values in zip(*columns.values(), strict=True)]
    for j, categories in lowering.categories.items():
        values = categories.values if len(categories.values) <= FEW else _least_middle_greatest(categories.values)
        cases = [case | {f"x{j}": value} for case in cases for value in values][:_MOST_CASES]
    return cases


def _least_middle_greatest(ordered: Sequence[float]) -> tuple[float, ...]:
    return ordered[0], ordered[len(ordered) // 2], ordered[-1]


def _typical(prediction: Prediction) -> Case:
    return {f"x{k}": float(np.median(anchors)) for k, anchors in enumerate(prediction.anchors)}


def _along(k: int, points: Array, case: Case) -> dict[str, Array]:
    """Return columns in which variable k runs through the points, while the others keep the values of a case."""
    return {name: np.full(len(points), value) for name, value in case.items()} | {f"x{k}": points}


# The panels of numerical integrals


def _refine_along(prediction: Prediction, k: int, theta: Array, whole: bool) -> Panels:
    """Return the panels of variable k, refined for each integrand that has it, and with ``whole`` for the density."""
    lowering = prediction.lowering
    panels = prediction.panels[k]
    forms = [lowering.marginal(form, used, k) for form, used in prediction.integrands.items() if k in used]
    if whole:
        forms.append(prediction.graph(*lowering.along(k, "point")))
    most = _most_panels(prediction, k)
    if not forms or len(panels.lows) >= most:
        return panels
    cases = _cases(prediction)
    integrands = partial(_scaled_values, prediction, k, theta, forms, cases)
    landmarks = _landmarks(prediction, k, theta, cases)
    panels = reach_out(panels, integrands, prediction.intervals[k], prediction.joint(k))
    is_cheap = len(prediction.panels) == 1 and not lowering.convolutions
    # Those who ask for the whole density put plain nodes into its panels.
    singular_ends = None if whole else prediction.singular_ends(k)
    return refine_panels(
        panels, integrands, landmarks, _TOLERANCE if is_cheap else _COSTLY_TOLERANCE, most, singular_ends
    )


_split_exponent = cached(MODELS)(split_exponent)


@np.errstate(all="ignore")
def _scaled_values(
    prediction: Prediction, k: int, theta: Array, forms: Sequence[Node], cases: Sequence[Case], points: Array
) -> Array:
    """Return (cases × forms, points): the forms along variable k, each scaled so that it does not underflow."""
    parts = [part for form in forms for part in _split_exponent(form)]
    often = k in prediction.meshes
    values = np.concatenate([prediction.as_they_are(parts, theta, _along(k, points, case), often) for case in cases])
    factors = values[::2]
    exponents = values[1::2]
    return np.asarray(factors * np.exp(exponents - np.fmax.reduce(exponents, axis=1, keepdims=True)))


def _landmarks(prediction: Prediction, k: int, theta: Array, cases: Sequence[Case]) -> Array:
    """Return points along variable k that close in on the model's peaks, kinks and edges."""
    lowering = prediction.lowering
    if prediction.kind == "density":
        forms = [piece.form for summand in lowering.terms for piece in summand.pieces]
    else:
        forms = list(prediction.integrands)
    if k in prediction.meshes:
        forms = [form for form in forms if not is_interpolated_density(form)]
    inputs = {**prediction.scalars, **prediction.grids, **{f"x{j}": 0.0 for j in lowering.fitted}}
    inputs |= {f"x{j}": np.median(panels.lows) for j, panels in prediction.panels.items() if j != k}
    around = _bulk(prediction, k)
    return np.concatenate([points_at_landmarks(forms, variable(k), around, theta, inputs | case) for case in cases])


def _bulk(prediction: Prediction, k: int) -> tuple[float, float]:
    """Return the ends of a variable's range. An infinite end gives way to that of the panels' middle half."""
    panels = prediction.panels[k]
    quarter = len(panels.lows) // 4
    low, high = prediction.ends(k)
    return low if isfinite(low) else panels.lows[quarter], high if isfinite(high) else panels.highs[-1 - quarter]


# Meshes


def _refine_meshes(prediction: Prediction, theta: Array, of_densities: bool) -> Prediction:
    """Return the prediction with finer meshes for its convolutions, or else for its integrals."""
    for k, mesh in prediction.meshes.items():
        own = tuple(one for one in prediction.on_meshes if one.k == k and one.is_density == of_densities)
        if own:
            compare = partial(
                _compare_on_mesh, prediction, k, theta, _direct_and_interpolated(prediction.lowering, own)
            )
            finer = refine_mesh(mesh, compare, of_densities, _across_landmarks(prediction, k, theta))
            prediction = prediction if finer is mesh else _with_mesh(prediction, k, finer)
    return prediction


@cached(MODELS)
def _direct_and_interpolated(lowering: Lowering, on_meshes: tuple[OnMesh, ...]) -> tuple[Node, ...]:
    nodes = [one.direct for one in on_meshes] + [one.interpolated() for one in on_meshes]
    return tuple(map(lowering.ready_to_run, nodes))


def _compare_on_mesh(
    prediction: Prediction, k: int, theta: Array, nodes: Sequence[Node], mesh: Panels, points: Array
) -> Array:
    if mesh is not prediction.meshes[k]:
        prediction = replace(prediction, meshes={**prediction.meshes, k: mesh})
    return prediction.as_they_are(nodes, theta, {f"x{k}": points}, often=True).reshape(2, -1, len(points))


def _with_mesh(prediction: Prediction, k: int, mesh: Panels | None) -> Prediction:
    """Return the prediction with this mesh for variable k. Without one, each point gets its own quadrature."""
    others = {j: other for j, other in prediction.meshes.items() if j != k}
    if mesh is None:
        return replace(prediction, meshes=others)
    panels = dict(prediction.panels)
    if k in panels:  # an interpolant does not show its landmarks
        panels[k] = panels[k].cut_at(mesh.lows)
    return replace(prediction, meshes={**others, k: mesh}, panels=panels)


def _across_landmarks(prediction: Prediction, k: int, theta: Array) -> Array:
    """Return points across each landmark of the convolutions in variable k."""
    lowering = prediction.lowering
    landmarks = [landmark for j, profile in lowering.convolutions if j == k for landmark in profile.landmarks]
    nodes = [lowering.ready_to_run(node) for landmark in landmarks for node in landmark]
    columns = {name: np.array([value]) for name, value in _typical(prediction).items()}
    places, widths = prediction.as_they_are(nodes, theta, columns).reshape(-1, 2).T
    return np.ravel(places[:, None] + widths[:, None] * _ACROSS_A_LANDMARK)


# Convolutions


def refine_convolutions(prediction: Prediction, theta: Array) -> Prediction:
    """Return the prediction with enough nodes in its convolutions.

    A rule is held to one with twice the nodes, which also follows every narrow peak that can be found.
    """
    if not prediction.lowering.convolutions:
        return prediction
    peaks = dict(_narrow_peaks(prediction, theta))
    places = np.array([peak.offset + np.nansum(peak.slopes * theta) for own in peaks.values() for peak in own])
    values_of = partial(_convolved_values, theta=theta, places=places)

    def doubled(one: Prediction) -> Prediction:
        return replace(one, convolution_nodes=2 * one.convolution_nodes)

    candidate = replace(prediction, peaks=peaks)
    reference = values_of(doubled(candidate))
    if _agree(values_of(prediction), reference):
        return prediction
    most = _most_nodes(prediction)
    while candidate.convolution_nodes < most and not _agree(values_of(candidate), reference):
        candidate = doubled(candidate)
        if candidate.convolution_nodes < most:
            reference = values_of(doubled(candidate))
    is_same = candidate.convolution_nodes == prediction.convolution_nodes and not peaks and not prediction.peaks
    return prediction if is_same else candidate


def _convolved_values(prediction: Prediction, theta: Array, places: Array) -> list[Array]:
    """Return each convolution in each case: across the range, at these places, and among the data."""
    found = []
    often = bool(prediction.meshes)
    for k, profile in prediction.lowering.convolutions:
        low, high = _finite_ends(prediction, k)
        count = _POINTS_OF_A_CONVOLUTION if profile.depth == 1 else _POINTS_OF_A_NESTED_ONE
        points = np.append(np.linspace(low, high, count), np.clip(places, low, high))
        if prediction.anchors:
            points = np.append(points, prediction.anchors[k][::_ANCHOR_STEP])
        form = _at_its_variable(prediction.lowering, profile, k)
        for case in _cases(prediction):
            columns = _along(k, points, _typical(prediction) | case)
            found.append(prediction.as_they_are([form], theta, columns, often)[0])
    return found


@cached(MODELS)
def _at_its_variable(lowering: Lowering, profile: Profile, k: int) -> Node:
    return lowering.ready_to_run(profile.at(variable(k)))


@np.errstate(all="ignore")
def _agree(values: Sequence[Array], references: Sequence[Array]) -> bool:
    """Return whether no value is off its reference. NaN passes, since no rule can mend a model that has no value."""
    return not any(
        (abs(value - reference) > _CONVOLUTION_TOLERANCE * np.fmax.reduce(abs(reference))).any()
        for value, reference in zip(values, references, strict=True)
    )


def _finite_ends(prediction: Prediction, k: int) -> tuple[float, float]:
    """Return the ends of a variable's range, or where that is infinite, of the data."""
    anchors = prediction.anchors[k].tolist() if prediction.anchors else []
    known = [value for value in (*prediction.ends(k), *anchors) if isfinite(value)]
    low = min(known, default=0.0)
    high = max(known, default=0.0)
    return (low, high) if low < high else (low - 1, high + 1)


def _narrow_peaks(prediction: Prediction, theta: Array) -> Iterator[tuple[Node, list[NarrowPeak]]]:
    """Yield each hand-written argument of a convolution that has narrow peaks, with those."""
    variables = [variable(k) for k in range(len(prediction.intervals))]
    for node, (form, x) in prediction.lowering.formulas.items():
        peaks = _narrow_peaks_of(prediction, theta, form, variables.index(x))
        if peaks:
            yield node, peaks


def _narrow_peaks_of(prediction: Prediction, theta: Array, form: Node, k: int) -> list[NarrowPeak]:
    count = len(prediction.intervals)
    typical = _typical(prediction)

    def evaluate(nodes: Sequence[Node], points: Array) -> Array:
        return prediction.as_they_are([at_columns(node, count) for node in nodes], theta, _along(k, points, typical))

    def jet(points: Array) -> Array:
        return prediction.with_gradient(at_columns(form, count), theta, _along(k, points, typical))

    return narrow_peaks(form, variable(k), _finite_ends(prediction, k), theta, evaluate, jet)
