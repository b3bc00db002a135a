"""The terms of a model as its users think of them: each under the name of its yield or amplitude."""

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
from keenfit.models.normalisation.pieces import Treatment, at_columns
from keenfit.models.prediction import Prediction
from keenfit.models.roles import is_background, roles_of
from keenfit.models.shape import SHAPES
from keenfit.models.shapes.spectra import BASELINE, STEP, is_named


def outer_shapes(root: Node) -> list[Node]:
    around = walk([root], keep=lambda node: node.op not in SHAPES)
    return [node for node in dict.fromkeys([root, *(arg for one in around for arg in one.args)]) if node.op in SHAPES]


def part_of_curve(prediction: Prediction, node: Node, replaced: Mapping[Node, Node]) -> Node:
    """A part of the model at the points, with something else in place of some of its shapes."""
    shapes = {one: replaced[one] if one in replaced else prediction.lowering.plain(one) for one in outer_shapes(node)}
    return at_columns(substitute(node, shapes), len(prediction.intervals))


def components_of(prediction: Prediction, how: tuple[Treatment, ...] = ()) -> dict[str, Node]:
    """Terms with one yield, such as the two Gaussians of a signal, are one component. A lone term is none."""
    lowering, model = prediction.lowering, prediction.model
    if prediction.kind == "cdf":
        return {}
    if prediction.kind == "curve":
        under = dict.fromkeys((node for node in walk([model.root]) if is_named(node, BASELINE, STEP)), ZERO)
        terms = [(sign, term) for sign, term in terms_of(model.root) if substitute(term, under) is not ZERO]
        graphs = [sign * part_of_curve(prediction, term, under) for sign, term in terms]
        names = _distinct([_amplitude(model, term) for _, term in terms])
        if under:
            graphs, names = [*graphs, prediction.graph() - sum_of(graphs)], [*names, "baseline"]
    else:
        scale = ONE if prediction.extended else prediction.total()
        graphs = [lowering.term(term, how or lowering.everywhere("point")) / scale for term in lowering.terms]
        yields = [parameter(k) for k in roles_of(lowering, True).yields]
        own = [[one for one in yields if (1, one) in factors_of(term.coefficient)] for term in lowering.terms]
        uses = Counter(one for found in own for one in found)
        names = [model.written(min(found, key=uses.__getitem__)) if found else "" for found in own]
        names = [""] * len(names) if len(set(names)) == 1 else names
        others = _distinct(
            [
                name
                or (
                    _weight(model, term.coefficient)
                    if term.normalised
                    else _amplitude(model, term.coefficient * term.source)
                )
                for name, term in zip(names, lowering.terms, strict=True)
            ]
        )
        names = [name or other for name, other in zip(names, others, strict=True)]
        names = [
            "baseline" if is_named(term.source, BASELINE) else name
            for name, term in zip(names, lowering.terms, strict=True)
        ]
    found: dict[str, Node] = {}
    for name, graph in zip(names, graphs, strict=True):
        found[name] = found.get(name, ZERO) + graph
    return found if len(graphs) > 1 else {}


def backgrounds_of(prediction: Prediction) -> list[str]:
    """The components of a curve that its peaks stand on, if it has both kinds."""
    model, names = prediction.model, [*components_of(prediction)]
    terms = [
        term for _, term in terms_of(model.root) if not any(is_named(one, BASELINE) for _, one in factors_of(term))
    ]
    flat = [
        name
        for name, term in zip(names, [*terms, ZERO], strict=False)
        if is_background(term) and not features_of(term, 1).peaks
    ]
    return flat if len(flat) < len(names) else []


def _amplitude(model: Model, term: Node) -> str:
    bare = product_of(factor for power, factor in factors_of(term) if power > 0 and factor.op is Op.PARAMETER)
    return "" if bare is ONE else model.written(bare)


def _weight(model: Model, coefficient: Node) -> str:
    """Such as 1 - f, without numbers and categories."""
    factors = (factor**power for power, factor in factors_of(coefficient) if factor.varies)
    weight = product_of(one for one in factors if not any(node.op is Op.SYMBOL for node in walk([one])))
    return "" if weight is ONE else model.written(weight)


def _distinct(names: Sequence[str]) -> list[str]:
    uses, seen = Counter(names), Counter[str]()
    numbered = []
    for place, name in enumerate(names, 1):
        seen[name] += 1
        numbered.append(f"term {place}" if not name else name if uses[name] == 1 else f"{name} ({seen[name]})")
    return numbered
