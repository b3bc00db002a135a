"""A model's graph hints at where to look for symmetries, so that few trials are needed. It decides nothing."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import ONE, Array, Node, parameter, terms_of, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import is_affine
from keenfit.engine.runtime.caches import MODELS, PARTS, cached, read_only
from keenfit.models.features import PERIODIC, places_of
from keenfit.models.model import variable

_WHOLE_PARTS = frozenset([Op.FLOOR, Op.CEIL, Op.RINT])
_NO_VALUE_ALONE = frozenset([Op.SHAPE, Op.DENSITY, Op.OPAQUE, Op.COLUMN, Op.TABLE])  # they need more than numbers


class Hints(NamedTuple):
    """This is what a graph says of one parameter.

    Each of the ``periods`` takes the argument of a periodic function or a remainder once round. If the parameter is
    subtracted from a variable, ``offset`` is that difference, as in x − m.
    """

    periods: tuple[Node, ...]
    offset: Node | None
    is_in_a_call: bool


def may_repeat(cost: Cost) -> Array:
    """Return the mask of the parameters that may have a period, since nothing in the models rules that out."""
    mask = np.ones(len(cost.names), dtype=bool)
    for predictor, places in cost.predictors:
        prediction = predictor.prediction
        mask[places[_never_repeating(prediction.lowering.root, len(places))]] = False
    return mask


def may_be_periodic(cost: Cost) -> Array:
    """Return the same without the frequencies, which repeat only because the points happen to be evenly spaced."""
    mask = np.ones(len(cost.names), dtype=bool)
    for predictor, places in cost.predictors:
        mask[places[_without_a_period(predictor.prediction.lowering.root, len(places))]] = False
    return mask


@cached(MODELS)
def _without_a_period(root: Node, size: int) -> Array:
    """Return the parameters for which the graph gives no period, and that are in no call."""
    repeating = set(range(size)).difference(_never_repeating(root, size).tolist())
    periodic = {k for k in repeating if hints_of(root, k).periods or hints_of(root, k).is_in_a_call}
    return read_only(np.array([k for k in range(size) if k not in periodic], np.int64))


@cached(MODELS)
def _never_repeating(root: Node, size: int) -> Array:
    """Return the parameters that are in no periodic function, no remainder and no call."""
    inside = _in_calls(root)
    for cycles in _cycles_in(root):
        inside |= cycles.varies
    return read_only(np.array([k for k in range(size) if not inside >> k & 1], np.int64))


def _in_calls(root: Node) -> int:
    """Return a bit for each parameter on which a function that is not compiled depends."""
    inside = 0
    for node in walk([root]):
        if node.op is Op.OPAQUE:
            inside |= node.varies
    return inside


def _cycles_in(root: Node) -> Iterator[Node]:
    """Yield the argument of each function that repeats itself, scaled so that it repeats at each whole number."""
    for node in walk([root]):
        if node.op in PERIODIC:
            yield node.args[0] / math.tau
        elif node.op is Op.FMOD:
            yield node.args[0] / node.args[1]
        elif node.op in _WHOLE_PARTS:
            yield node.args[0]


@cached(PARTS)
def hints_of(root: Node, k: int) -> Hints:
    """Return what a model's graph says of its parameter k."""
    derivatives = Derivatives(careful=True)
    even = [cycles for cycles in _cycles_in(root) if cycles.varies >> k & 1 and is_affine(cycles, 1 << k)]
    rates = dict.fromkeys(derivatives.of(cycles, k) for cycles in even)
    periods = tuple(ONE / rate for rate in rates if _needs_only_numbers(rate) and not _has_a_variable(rate))
    is_in_a_call = bool(_in_calls(root) >> k & 1)
    offset = _offset_from(root, k)
    if offset is None and is_in_a_call:
        offset = variable(0) - parameter(k)  # nothing can be seen, so we assume what is usual
    return Hints(periods, offset, is_in_a_call)


def _offset_from(root: Node, k: int) -> Node | None:
    """Return the innermost sum of a variable and parameter k, with the sign that subtracts the parameter."""
    for node in walk([root]):
        if node.op not in (Op.ADD, Op.SUB) or not node.varies >> k & 1:
            continue
        weights = {term: weight for weight, term in terms_of(node)}
        if parameter(k) in weights and _has_a_variable(node) and _needs_only_numbers(node):
            return node / -weights[parameter(k)]
    return None


def _needs_only_numbers(root: Node) -> bool:
    return not any(node.op in _NO_VALUE_ALONE for node in walk([root]))


def _has_a_variable(root: Node) -> bool:
    return any(node.op is Op.SYMBOL for node in walk([root]))


def groups_of(cost: Cost) -> Array:
    """Return a label for each parameter. Those with one label may make up for each other's changes.

    They are the ones that share a summand of a model, directly or by way of others. All that are in no model share one
    label too.
    """
    labels = np.full(len(cost.names), -1)
    summands: list[Array] = []
    for predictor, places in cost.predictors:
        summands += [places[own] for own in _summands(predictor.prediction.model.root)]
    for label, members in enumerate(summands):
        earlier = labels[members]
        for joined in set(earlier[earlier >= 0].tolist()):
            labels[labels == joined] = label
        labels[members] = label
    return labels


@cached(MODELS)
def _summands(root: Node) -> tuple[Array, ...]:
    """Return the parameters of each summand of a model."""
    return tuple(read_only(np.array(places_of(term.varies), np.int64)) for _, term in terms_of(root))
