"""This module gives a model's components as users think of them, each named after its yield or amplitude."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence

from keenfit.engine.ir.graph import (
    ONE,
    ZERO,
    Node,
    factors_of,
    parameter,
    product_of,
    substitute,
    sum_of,
    terms_of,
    walk,
)
from keenfit.engine.ir.operation import Op
from keenfit.models.features import features_of
from keenfit.models.model import Model
from keenfit.models.normalisation.passes import outer_shapes
from keenfit.models.normalisation.pieces import Summand, Treatment, at_columns
from keenfit.models.prediction import Prediction
from keenfit.models.roles import is_background, roles_of
from keenfit.models.shapes.spectra import BASELINE, STEP, is_named


def part_of_curve(prediction: Prediction, node: Node, replaced: Mapping[Node, Node]) -> Node:
    """Return a part of the model at the points, with other nodes in place of some of its shapes."""
    shapes = {one: replaced[one] if one in replaced else prediction.lowering.plain(one) for one in outer_shapes(node)}
    return at_columns(substitute(node, shapes), len(prediction.intervals))


def components_of(prediction: Prediction, how: tuple[Treatment, ...] = ()) -> dict[str, Node]:
    """Return the graph of each component, if the model has several summands.

    Summands with one yield, such as the two Gaussians of a signal, are one component.
    """
    if prediction.kind == "cdf":
        return {}
    summands = _of_curve(prediction) if prediction.kind == "curve" else _of_density(prediction, how)
    components: dict[str, Node] = {}
    for name, graph in summands:
        components[name] = components.get(name, ZERO) + graph
    return components if len(summands) > 1 else {}


def _of_curve(prediction: Prediction) -> list[tuple[str, Node]]:
    """Return the name and the graph of each summand of a curve. All that belongs to a baseline comes last, as one."""
    model = prediction.model
    no_baseline = {node: ZERO for node in walk([model.root]) if is_named(node, BASELINE, STEP)}
    summands = [(sign, one) for sign, one in terms_of(model.root) if substitute(one, no_baseline) is not ZERO]
    graphs = [sign * part_of_curve(prediction, summand, no_baseline) for sign, summand in summands]
    names = _distinct([_amplitude(model, summand) for _, summand in summands])
    found = list(zip(names, graphs, strict=True))
    if no_baseline:
        found.append(("baseline", prediction.graph() - sum_of(graphs)))
    return found


def _of_density(prediction: Prediction, how: tuple[Treatment, ...]) -> list[tuple[str, Node]]:
    """Return the name and the graph of each summand of a density."""
    lowering = prediction.lowering
    scale = ONE if prediction.extended else prediction.total()
    yields = _names_of_yields(prediction)
    pairs = zip(yields, lowering.terms, strict=True)
    numbered = _distinct([name or _name_without_yield(prediction.model, summand) for name, summand in pairs])
    found = []
    for summand, of_yield, other in zip(lowering.terms, yields, numbered, strict=True):
        name = "baseline" if is_named(summand.source, BASELINE) else of_yield or other
        found.append((name, lowering.term(summand, how or lowering.everywhere("point")) / scale))
    return found


def _names_of_yields(prediction: Prediction) -> list[str]:
    """Return for each summand the name of its least shared yield, or nothing. A yield of them all names none."""
    lowering = prediction.lowering
    yields = [parameter(k) for k in roles_of(lowering, True).yields]
    of_summands = [[one for one in yields if (1, one) in factors_of(summand.coefficient)] for summand in lowering.terms]
    uses = Counter(one for own in of_summands for one in own)
    names = [prediction.model.written(min(own, key=uses.__getitem__)) if own else "" for own in of_summands]
    return [""] * len(names) if len(set(names)) == 1 else names


def _name_without_yield(model: Model, summand: Summand) -> str:
    if summand.normalised:
        return _weight(model, summand.coefficient)
    return _amplitude(model, summand.coefficient * summand.source)


def backgrounds_of(prediction: Prediction) -> list[str]:
    """Return the names of the components that a curve's peaks stand on, if it has both kinds."""
    names = list(components_of(prediction))
    summands = [summand for _, summand in terms_of(prediction.model.root) if not _is_part_of_baseline(summand)]
    summands.append(ZERO)  # this takes the place of the baseline, which is the last component if there is one
    backgrounds = [
        name
        for name, summand in zip(names, summands, strict=False)
        if is_background(summand) and not features_of(summand, 1).peaks
    ]
    return backgrounds if len(backgrounds) < len(names) else []


def _is_part_of_baseline(summand: Node) -> bool:
    return any(is_named(factor, BASELINE) for _, factor in factors_of(summand))


def _amplitude(model: Model, summand: Node) -> str:
    """Return the text of the parameters that multiply a summand, or nothing."""
    bare = product_of(factor for power, factor in factors_of(summand) if power > 0 and factor.op is Op.PARAMETER)
    return "" if bare is ONE else model.written(bare)


def _weight(model: Model, coefficient: Node) -> str:
    """Return the text of a coefficient such as 1 - f, without its numbers and categories."""
    factors = (factor**power for power, factor in factors_of(coefficient) if factor.varies)
    weight = product_of(one for one in factors if not any(node.op is Op.SYMBOL for node in walk([one])))
    return "" if weight is ONE else model.written(weight)


def _distinct(names: Sequence[str]) -> list[str]:
    """Return the names, with a number for each that is empty or repeated."""
    uses = Counter(names)
    seen = Counter[str]()
    numbered = []
    for place, name in enumerate(names, 1):
        seen[name] += 1
        if not name:
            numbered.append(f"term {place}")
        elif uses[name] > 1:
            numbered.append(f"{name} ({seen[name]})")
        else:
            numbered.append(name)
    return numbered
