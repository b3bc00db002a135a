"""The terms of a model as its users think of them: each under the name of its yield or amplitude."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from keenfit.engine.ir.graph import ONE, ZERO, Node, factors_of, parameter, product_of, terms_of, walk
from keenfit.engine.ir.operation import Op
from keenfit.models.model import Model
from keenfit.models.normalisation.lowering import Treatment, at_columns
from keenfit.models.prediction import Prediction
from keenfit.models.roles import roles_of


def components_of(prediction: Prediction, how: tuple[Treatment, ...] = ()) -> dict[str, Node]:
    """Terms with one yield, such as the two Gaussians of a signal, are one component. A lone term is none."""
    lowering, model = prediction.lowering, prediction.model
    if prediction.kind == "cdf":
        return {}
    if prediction.kind == "curve":
        terms = terms_of(model.root)
        graphs = [sign * at_columns(lowering.plain(term), len(prediction.intervals)) for sign, term in terms]
        names = _distinct([_amplitude(model, term) for _, term in terms])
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
    found: dict[str, Node] = {}
    for name, graph in zip(names, graphs, strict=True):
        found[name] = found.get(name, ZERO) + graph
    return found if len(graphs) > 1 else {}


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
