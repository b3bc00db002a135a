"""Refining a model's numerical integrals until they stand still at given parameters, within a bound on the work."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from math import isfinite, prod

import numpy as np

from keenfit.engine.ir.graph import Array, Node
from keenfit.engine.ir.scaling import split_exponent
from keenfit.models.convolution.profiles import NODES
from keenfit.models.convolution.rules import Peak, narrow_peaks
from keenfit.models.model import variable
from keenfit.models.normalisation import quadrature
from keenfit.models.normalisation.lowering import at_columns
from keenfit.models.normalisation.quadrature import Panels
from keenfit.models.prediction import Prediction

_TOLERANCE = 1e-10  # of an integral
_CONVOLUTION_TOLERANCE = 1e-6  # of the peak
# By the number of variables in one integral, or of quadratures inside each other. Each bounds a pass to about a second.
_MOST_PANELS = {1: 4096, 2: 128, 3: 24}
_MOST_NODES = {1: 16 * NODES, 2: 2 * NODES}
_MOST_CALLED_NODES = 4 * NODES  # for a function that is not compiled
_MOST_CONVOLVED_PANELS = 384
_NODES_IN_A_SEARCH = 1 << 17  # it takes thousands of passes


def refine(prediction: Prediction, theta: Array, whole: bool = False) -> Prediction:
    """With rules fine enough for the numerical integrals at ``theta``; with ``whole``, for the entire density too.

    It is this same object if nothing had to change.
    """
    fitted = sorted(prediction.lowering.fitted)
    current = prediction.with_panels(fitted, 256 if len(fitted) == 1 else 16) if whole else prediction.with_panels()
    current = refine_convolutions(current, theta)
    lowering = current.lowering
    for k in current.panels:
        forms = [
            at_columns(lowering.marginal(form, used, k), len(current.intervals))
            for form, used in current.integrands.items()
            if k in used
        ]
        if whole:
            forms.append(current.graph(*lowering.along(k, "point")))
        if forms and (panels := _refine_along(current, k, forms, theta)) is not current.panels[k]:
            current = replace(current, panels={**current.panels, k: panels})
    return current


def _halve(prediction: Prediction) -> Prediction:
    panels = {k: panels.halve() for k, panels in prediction.panels.items()}
    return replace(prediction, panels=panels, bin_panels=2 * prediction.bin_panels)


def stricter(prediction: Prediction) -> Prediction | None:
    """With twice the nodes in each numerical integral, if it has any."""
    if not (prediction.panels or prediction.lowering.convolutions):
        return None
    return replace(_halve(prediction), convolution_nodes=2 * prediction.convolution_nodes)


def for_search(prediction: Prediction, example: Callable[[], Array]) -> Prediction:
    """Peaks may lie anywhere in a search, so it has finer panels if it can afford them; if not, fewer nodes in each."""
    if prediction.lowering.convolutions and prediction.lowering.formulas and not prediction.peaks:
        prediction = replace(prediction, peaks=dict(_peaks(prediction, example())))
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
    """The least, middle and greatest values of the given columns."""
    given = [j for j in range(len(prediction.intervals)) if j not in prediction.lowering.fitted]
    if not given:
        return [{}]
    anchors = prediction.anchors
    return [{f"x{j}": anchors[j][at] for j in given} for at in (0, len(anchors[given[0]]) // 2, -1)]


def _along(k: int, points: Array, case: dict[str, float]) -> dict[str, Array]:
    return {name: np.full(len(points), value) for name, value in case.items()} | {f"x{k}": points}


def _refine_along(prediction: Prediction, k: int, forms: list[Node], theta: Array) -> Panels:
    panels, lowering, cases, ranges = (
        prediction.panels[k],
        prediction.lowering,
        _cases(prediction),
        prediction.intervals[k],
    )
    if len(panels.lows) >= (most := _most_panels(prediction, k)):
        return panels
    parts = [part for form in forms for part in split_exponent(form)]

    def integrands(points: Array) -> Array:
        rows = np.concatenate([prediction.as_they_are(parts, theta, _along(k, points, case)) for case in cases])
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
    marks = np.concatenate([quadrature.landmarks(pieces, variable(k), around, theta, inputs | case) for case in cases])
    panels = quadrature.reach_out(panels, integrands, ranges, prediction.joint(k))
    tolerance = _TOLERANCE if len(prediction.panels) == 1 and not lowering.convolutions else 100 * _TOLERANCE
    return quadrature.refine_panels(panels, integrands, marks, tolerance, most)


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
            form = at_columns(profile.at(variable(k)), len(one.intervals))
            found += [
                one.as_they_are([form], theta, _along(k, points, _typical(one) | case))[0] for case in _cases(one)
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
