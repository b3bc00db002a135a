"""Refining a model's numerical integrals until they stand still at given parameters, within a bound on the work."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import isfinite, prod

import numpy as np

from keenfit.engine.ir.graph import Array, Node, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.scaling import split_exponent
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.models.convolution.profiles import NODES, Factor
from keenfit.models.convolution.rules import Peak, narrow_peaks
from keenfit.models.model import variable
from keenfit.models.normalisation import quadrature
from keenfit.models.normalisation.categories import FEW
from keenfit.models.normalisation.meshes import MOST_PANELS, Tabulated, refine_mesh
from keenfit.models.normalisation.pieces import at_columns
from keenfit.models.normalisation.quadrature import Panels
from keenfit.models.prediction import Prediction

_TOLERANCE = 1e-10  # of an integral
_CONVOLUTION_TOLERANCE = 1e-6  # of the peak
# By the number of variables in one integral, or of quadratures inside each other. Each bounds a pass to about a second.
_MOST_PANELS = {1: 4096, 2: 128, 3: 24}
_MOST_NODES = {1: 16 * NODES, 2: 2 * NODES}
_MOST_CALLED_NODES = 4 * NODES  # for a function that is not compiled
_MOST_CONVOLVED_PANELS = 384
_MOST_CASES = 48
_NODES_IN_A_SEARCH = 1 << 17  # it takes thousands of passes
_SIMULATED_IN_A_SEARCH = 1 << 14


def refine(prediction: Prediction, theta: Array, whole: bool = False) -> Prediction:
    """With rules fine enough for the numerical integrals at ``theta``; with ``whole``, for the entire density too.

    It is this same object if nothing had to change.
    """
    fitted = sorted(prediction.lowering.continuous)
    current = prediction.with_panels(fitted, 256 if len(fitted) == 1 else 16) if whole else prediction.with_panels()
    current = _refine_meshes(refine_convolutions(current, theta), theta, True)
    lowering = current.lowering
    for k in current.panels:
        forms = [lowering.marginal(form, used, k) for form, used in current.integrands.items() if k in used]
        if whole:
            forms.append(current.graph(*lowering.along(k, "point")))
        if forms and (panels := _refine_along(current, k, forms, theta)) is not current.panels[k]:
            current = replace(current, panels={**current.panels, k: panels})
    return _refine_meshes(current, theta, False)


def _refine_meshes(prediction: Prediction, theta: Array, of_densities: bool) -> Prediction:
    """Of convolutions, or else of integrals. Where no mesh will do, each point gets its own quadrature."""
    count = len(prediction.intervals)
    for k, mesh in prediction.meshes.items():
        if not (own := [one for one in prediction.tabulated if (one.k, one.is_density) == (k, of_densities)]):
            continue
        nodes = _direct_and_interpolated(tuple(own), count)

        def compare(
            trial: Panels, points: Array, k: int = k, nodes: Sequence[Node] = nodes, known: Prediction = prediction
        ) -> Array:
            on_trial = known if trial is known.meshes[k] else replace(known, meshes={**known.meshes, k: trial})
            return on_trial.as_they_are(nodes, theta, {f"x{k}": points}, often=True).reshape(2, -1, len(points))

        if (finer := refine_mesh(mesh, compare, of_densities, _marks(prediction, k, theta))) is mesh:
            continue
        meshes = {j: other for j, other in prediction.meshes.items() if j != k}
        prediction = replace(prediction, meshes=meshes if finer is None else {**meshes, k: finer})
        if finer is not None and k in prediction.panels:  # an interpolant does not show its landmarks
            prediction = replace(prediction, panels={**prediction.panels, k: prediction.panels[k].cut(finer.lows)[0]})
    return prediction


@cached(MODELS)
def _direct_and_interpolated(tabulated: tuple[Tabulated, ...], count: int) -> tuple[Node, ...]:
    nodes = [one.direct for one in tabulated] + [one.interpolated() for one in tabulated]
    return tuple(at_columns(node, count) for node in nodes)


def _marks(prediction: Prediction, k: int, theta: Array) -> Array:
    """Across each feature of the convolutions in this variable."""
    features = [one for j, profile in prediction.lowering.convolutions if j == k for one in profile.features]
    nodes = [at_columns(node, len(prediction.intervals)) for feature in features for node in feature]
    columns = {name: np.array([value]) for name, value in _typical(prediction).items()}
    places, widths = prediction.as_they_are(nodes, theta, columns).reshape(-1, 2).T
    return np.ravel(places[:, None] + widths[:, None] * np.array([-3, -1, 0, 1, 3]))


def _halve(prediction: Prediction) -> Prediction:
    panels = {k: panels.halve() for k, panels in prediction.panels.items()}
    meshes = {k: mesh.halve() if 2 * len(mesh.lows) <= MOST_PANELS else mesh for k, mesh in prediction.meshes.items()}
    return replace(prediction, panels=panels, meshes=meshes, bin_panels=2 * prediction.bin_panels)


def stricter(prediction: Prediction) -> Prediction | None:
    """With twice the nodes in each numerical integral, if it has any."""
    if not (prediction.panels or prediction.lowering.convolutions):
        return None
    return replace(_halve(prediction), convolution_nodes=2 * prediction.convolution_nodes)


def for_search(prediction: Prediction, example: Callable[[], Array]) -> Prediction:
    """Peaks may lie anywhere in a search, so it has finer panels if it can afford them; if not, fewer nodes in each."""
    if prediction.lowering.convolutions and prediction.lowering.formulas and not prediction.peaks:
        prediction = replace(prediction, peaks=dict(_peaks(prediction, example())))
    if prediction.simulation is not None and prediction.lowering.needs_events:  # type: ignore[attr-defined]
        prediction = replace(prediction, simulation=prediction.simulation.thin(_SIMULATED_IN_A_SEARCH))
    if not prediction.panels:
        return prediction
    for choice in (_halve(prediction), *(replace(prediction, order=order) for order in (8, 6, 4, 3))):
        sizes = {k: len(panels.lows) * choice.order for k, panels in choice.panels.items()}
        if all(prod(sizes[k] for k in used) <= _NODES_IN_A_SEARCH for used in choice.integrands.values()):
            break
    return choice


def with_other_nodes(prediction: Prediction) -> Prediction | None:
    """If refinement may have ended at its bound: as fine a rule, whose difference from this one shows the error."""
    crowded = any(len(panels.lows) >= _most_panels(prediction, k) for k, panels in prediction.panels.items())
    many = prediction.convolution_nodes >= _most_nodes(prediction)
    if not (crowded or many or prediction.bin_panels > 1):
        return None
    return replace(
        prediction,
        order=prediction.order + crowded,
        bin_panels=prediction.bin_panels + 1,
        bin_rungs=prediction.bin_rungs * 3 // 4,  # what a ladder misses of a pole shows only with another depth
        convolution_nodes=prediction.convolution_nodes * (5 if many else 4) // 4,
    )


def _most_panels(prediction: Prediction, k: int) -> int:
    if not prediction.lowering.convolutions:
        return _MOST_PANELS[prediction.joint(k)]
    # Panels cannot mend the noise of a convolution that has not settled, and each of their nodes costs a quadrature.
    settled = prediction.convolution_nodes < _most_nodes(prediction)
    return min(_MOST_PANELS[prediction.joint(k)], _MOST_CONVOLVED_PANELS) if settled else 0


def _most_nodes(prediction: Prediction) -> int:
    depth = max([profile.depth for _, profile in prediction.lowering.convolutions], default=1)
    most = _MOST_NODES[min(depth, 2)]
    return min(most, _MOST_CALLED_NODES) if prediction.model.functions else most


def _cases(prediction: Prediction) -> list[dict[str, float]]:
    """The least, middle and greatest values of the given columns and of the categories."""
    lowering, cases = prediction.lowering, list[dict[str, float]]([{}])
    if given := [j for j in range(len(prediction.intervals)) if j not in lowering.fitted]:
        anchors = prediction.anchors
        cases = [{f"x{j}": anchors[j][at] for j in given} for at in (0, len(anchors[given[0]]) // 2, -1)]
    for j, one in lowering.categories.items():
        values = (
            one.values if len(one.values) <= FEW else (one.values[0], one.values[len(one.values) // 2], one.values[-1])
        )
        cases = [case | {f"x{j}": value} for case in cases for value in values][:_MOST_CASES]
    return cases


def _along(k: int, points: Array, case: dict[str, float]) -> dict[str, Array]:
    return {name: np.full(len(points), value) for name, value in case.items()} | {f"x{k}": points}


_split = cached(MODELS)(split_exponent)


def _refine_along(prediction: Prediction, k: int, forms: list[Node], theta: Array) -> Panels:
    panels, lowering, cases, ranges = (
        prediction.panels[k],
        prediction.lowering,
        _cases(prediction),
        prediction.intervals[k],
    )
    if len(panels.lows) >= (most := _most_panels(prediction, k)):
        return panels
    parts = [part for form in forms for part in _split(form)]

    def integrands(points: Array) -> Array:
        rows = np.concatenate(
            [prediction.as_they_are(parts, theta, _along(k, points, case), k in prediction.meshes) for case in cases]
        )
        factors, exponents = rows[::2], rows[1::2]
        with np.errstate(all="ignore"):
            return np.asarray(factors * np.exp(exponents - np.fmax.reduce(exponents, axis=1, keepdims=True)))

    middles = {f"x{j}": np.median(other.lows) for j, other in prediction.panels.items() if j != k}
    quarter = len(panels.lows) // 4
    low, high = ranges[0][0], ranges[-1][1]
    around = low if isfinite(low) else panels.lows[quarter], high if isfinite(high) else panels.highs[-1 - quarter]
    pieces = (
        [piece.form for term in lowering.terms for piece in term.pieces]
        if prediction.kind == "density"
        else list(prediction.integrands)
    )
    inputs = {**prediction.scalars, **prediction.grids, **{f"x{j}": 0.0 for j in lowering.fitted}, **middles}
    pieces = [piece for piece in pieces if k not in prediction.meshes or not _is_interpolated(piece)]
    marks = np.concatenate([quadrature.landmarks(pieces, variable(k), around, theta, inputs | case) for case in cases])
    panels = quadrature.reach_out(panels, integrands, ranges, prediction.joint(k))
    tolerance = _TOLERANCE if len(prediction.panels) == 1 and not lowering.convolutions else 100 * _TOLERANCE
    return quadrature.refine_panels(panels, integrands, marks, tolerance, most)


@cached(MODELS)
def _is_interpolated(form: Node) -> bool:
    return form.op is Op.EXP and any(node.op is Op.STORE for node in walk([form]))


def refine_convolutions(prediction: Prediction, theta: Array) -> Prediction:
    """The rule is held to one with twice the nodes, which also follows every narrow peak that can be found."""
    if not prediction.lowering.convolutions:
        return prediction
    peaks = dict(_peaks(prediction, theta))
    candidate, most = replace(prediction, peaks=peaks), _most_nodes(prediction)
    places = np.array([peak.offset + np.nansum(peak.slopes * theta) for own in peaks.values() for peak in own])

    def values(one: Prediction) -> list[Array]:
        found = []
        for k, profile in one.lowering.convolutions:
            low, high = _ends(one, k)
            points = np.append(np.linspace(low, high, 97 if profile.depth == 1 else 13), np.clip(places, low, high))
            points = np.append(points, one.anchors[k][::4]) if one.anchors else points
            form = _at_its_variable(profile, k, len(one.intervals))
            found += [
                one.as_they_are([form], theta, _along(k, points, _typical(one) | case), bool(one.meshes))[0]
                for case in _cases(one)
            ]
        return found

    present = values(prediction)
    while True:
        finer = replace(candidate, convolution_nodes=2 * candidate.convolution_nodes)
        reference = values(finer)
        if present and _agree(present, reference):
            return prediction
        if candidate.convolution_nodes >= most or _agree(values(candidate), reference):
            same = candidate.convolution_nodes == prediction.convolution_nodes and not peaks and not prediction.peaks
            return prediction if same else candidate
        candidate, present = finer, []


@cached(MODELS)
def _at_its_variable(profile: Factor, k: int, count: int) -> Node:
    return at_columns(profile.at(variable(k)), count)


@np.errstate(all="ignore")
def _agree(values: Sequence[Array], references: Sequence[Array]) -> bool:
    """Also where the model has no value, which no rule can mend."""
    return not any(
        (abs(value - reference) > _CONVOLUTION_TOLERANCE * np.fmax.reduce(abs(reference))).any()
        for value, reference in zip(values, references, strict=True)
    )


def _typical(prediction: Prediction) -> dict[str, float]:
    return {f"x{k}": float(np.median(anchors)) for k, anchors in enumerate(prediction.anchors)}


def _ends(prediction: Prediction, k: int) -> tuple[float, float]:
    """Of the range, or where that is infinite, of the data."""
    known = [prediction.intervals[k][0][0], prediction.intervals[k][-1][1], *(prediction.anchors or [[]] * (k + 1))[k]]
    low, high = min(filter(isfinite, known), default=0.0), max(filter(isfinite, known), default=0.0)
    return (low, high) if low < high else (low - 1, high + 1)


def _peaks(prediction: Prediction, theta: Array) -> Iterator[tuple[Node, list[Peak]]]:
    count, typical = len(prediction.intervals), _typical(prediction)
    for factor, (form, x) in prediction.lowering.formulas.items():
        k = next(k for k in range(count) if variable(k) is x)

        def evaluate(nodes: Sequence[Node], points: Array, k: int = k) -> Array:
            return prediction.as_they_are([at_columns(n, count) for n in nodes], theta, _along(k, points, typical))

        def jet(points: Array, k: int = k, form: Node = form) -> Array:
            return prediction.with_gradient(at_columns(form, count), theta, _along(k, points, typical))

        if peaks := narrow_peaks(form, x, _ends(prediction, k), theta, evaluate, jet):
            yield factor, peaks
