"""The NumPy twin of the compiler: it evaluates any graph, at once and slowly."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from keenfit.engine.derivatives.differences import Opaque
from keenfit.engine.ir.graph import DATA, SUMS, Array, Node, as_array, walk
from keenfit.engine.math.functions import array_function

_OPERATIONS: dict[str, Callable[..., Any]] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "div": np.divide,
    "neg": np.negative,
    "abs": np.abs,
    "square": np.square,
    "recip": lambda a: 1.0 / a,
    "lt": lambda a, b: (a < b) * 1.0,
    "le": lambda a, b: (a <= b) * 1.0,
    "eq": lambda a, b: (a == b) * 1.0,
    "where": lambda condition, a, b: np.where(condition != 0, a, b),
    "absorb": lambda a, b: np.where((a == 0) | (b == 0), 0.0, a * b),
    "frozen": lambda a: a,
    "exp_like": lambda value, exponent: value,
    "first": lambda: np.float64(1),
}


def evaluate(
    roots: Sequence[Node],
    theta: Any = (),
    inputs: Mapping[str, Any] | None = None,
    functions: Sequence[Opaque] = (),
    known: Mapping[Node, Any] | None = None,
) -> list[Array]:
    """The value of each root for one parameter vector.

    ``inputs`` holds the scalars, symbols and columns by name. The last dimension of a result runs along the data; each
    other axis that is still open has a dimension before it. Entries of ``theta`` and ``known`` may be arrays.
    """
    values: dict[Node, Any] = dict(known or {})
    order = walk(roots, skip=values)
    named = inputs or {}
    axes = [DATA, *sorted({node.payload[0] for node in order if node.op in ("column", "table")} - {DATA})]
    lengths: dict[str, int] = {}
    last_use = {arg: node for node in order for arg in node.args}
    calls = [node for node in order if node.op == "opaque"]
    kept = {*roots, *(arg for node in calls for arg in node.args)}

    def along(axis: str, array: Any) -> Array:
        lengths[axis] = len(array)
        return as_array(array).reshape(-1, *[1] * axes.index(axis))

    for node in order:
        if node.op == "column":
            values[node] = along(node.payload[0], named[node.payload[1]])
        elif node.op == "table":
            values[node] = along(*node.payload)
    with np.errstate(all="ignore"):
        # What the opaque calls need comes first, so that one call of the user's function can serve them all.
        for node in walk([*(arg for call in calls for arg in call.args), *roots], skip=known or ()):
            if node in values:
                continue
            args = [values[arg] for arg in node.args]
            if node.op in _OPERATIONS:
                values[node] = _OPERATIONS[node.op](*args)
            elif node.op == "const":
                values[node] = np.float64(node.payload)
            elif node.op == "parameter":
                values[node] = as_array(theta[node.payload])
            elif node.op in ("scalar", "symbol"):
                values[node] = as_array(named[node.payload])
            elif node.op == "index":
                values[node] = np.arange(float(lengths[DATA]))
            elif node.op == "lookup":
                values[node] = np.take(node.payload[1], np.searchsorted(node.payload[0], args[0], "right"))
            elif node.op in SUMS:
                values[node] = _reduced(node, args[0], axes.index(node.payload), lengths[node.payload])
            elif node.op == "opaque":
                ready = [call for call in calls if call not in values and all(arg in values for arg in call.args)]
                values.update(functions[node.payload[0]].answer(node, ready, values))
            else:
                values[node] = array_function(node.op)(*args)
            for arg in () if calls else node.args:
                if last_use[arg] is node and arg not in kept:
                    values.pop(arg, None)
    return [
        _without_spare_dimensions(as_array(values[root]), root) if lengths else as_array(values[root]) for root in roots
    ]


def _reduced(node: Node, terms: Array, dimension: int, length: int) -> Any:
    if node.op == "largest":
        return np.fmax.reduce(terms, axis=-1 - dimension, keepdims=True, initial=-np.inf)
    if node.op == "sum_log":
        terms = np.log(np.where((terms >= np.finfo(float).tiny) & (terms < np.inf), terms, np.nan))
    if node.payload not in node.args[0].axes:
        return terms * length
    return terms.sum(axis=-1 - dimension, keepdims=True)


def _without_spare_dimensions(value: Array, root: Node) -> Array:
    if len(root.axes) > 1 or (not root.axes and value.size != 1):
        return value
    return value.reshape(-1 if root.axes else ())
