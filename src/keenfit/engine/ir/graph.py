"""Expression graphs. Equal expressions are one object, so identity is structure."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from keenfit.engine.runtime import caches

Array: TypeAlias = NDArray[Any]
Operand: TypeAlias = "Node | float"

DATA = "data"  # the axis that is split into blocks, threads and partitions
SUMS = ("sum", "sum_log", "largest")
_NO_AXES: frozenset[str] = frozenset()
_living: weakref.WeakValueDictionary[tuple[Any, ...], Node] = weakref.WeakValueDictionary()


class Node:
    """One operation. ``axes`` are the axes it runs along; bit i of ``varies`` says that it depends on parameter i."""

    __slots__ = ("__weakref__", "args", "axes", "op", "payload", "varies")
    __array_ufunc__ = None
    op: str
    args: tuple[Node, ...]
    payload: Any
    axes: frozenset[str]
    varies: int

    def __add__(self, other: Operand) -> Node:
        return add(self, wrap(other))

    def __radd__(self, other: float) -> Node:
        return add(wrap(other), self)

    def __sub__(self, other: Operand) -> Node:
        return sub(self, wrap(other))

    def __rsub__(self, other: float) -> Node:
        return sub(wrap(other), self)

    def __mul__(self, other: Operand) -> Node:
        return mul(self, wrap(other))

    def __rmul__(self, other: float) -> Node:
        return mul(wrap(other), self)

    def __truediv__(self, other: Operand) -> Node:
        return div(self, wrap(other))

    def __rtruediv__(self, other: float) -> Node:
        return div(wrap(other), self)

    def __pow__(self, other: Operand) -> Node:
        return power(self, wrap(other))

    def __neg__(self) -> Node:
        return neg(self)

    def __abs__(self) -> Node:
        return make("abs", (self,))

    def __lt__(self, other: Operand) -> Node:
        return make("lt", (self, wrap(other)))

    def __le__(self, other: Operand) -> Node:
        return make("le", (self, wrap(other)))

    def __gt__(self, other: Operand) -> Node:
        return make("lt", (wrap(other), self))

    def __ge__(self, other: Operand) -> Node:
        return make("le", (wrap(other), self))

    def __bool__(self) -> bool:
        raise TypeError("A node has no truth value.")

    def __reduce__(self) -> tuple[Any, ...]:
        # Flat, so that a long sum does not overflow the stack on its way to a worker.
        order = walk([self])
        place = {node: i for i, node in enumerate(order)}
        return _restore, ([(node.op, [place[arg] for arg in node.args], node.payload) for node in order],)


def _restore(steps: list[tuple[str, list[int], Any]]) -> Node:
    nodes: list[Node] = []
    for op, args, payload in steps:
        nodes.append(make(op, tuple(nodes[i] for i in args), payload))
    return nodes[-1]


def make(op: str, args: tuple[Node, ...] = (), payload: Any = None) -> Node:
    """The one node with this operation, these arguments and this payload."""
    key = (op, payload.hex() if op == "const" else payload, args)
    with caches.interning:
        node = _living.get(key)
        if node is None:
            node = Node()
            axes, varies = _NO_AXES, 0
            for arg in args:
                varies |= arg.varies
                if not arg.axes <= axes:
                    axes = axes | arg.axes
            if op in ("column", "table"):
                axes = frozenset([payload[0]])
            elif op == "index":
                axes = frozenset([DATA])
            elif op in SUMS:
                axes = axes - {payload}
            elif op == "parameter":
                varies = 1 << payload
            elif op == "frozen":
                varies = 0
            node.op, node.args, node.payload, node.axes, node.varies = op, args, payload, axes, varies
            _living[key] = node  # only now, since a forked child may look at any moment
        return node


def const(value: float) -> Node:
    return make("const", (), float(value))


def wrap(value: Operand) -> Node:
    return value if isinstance(value, Node) else const(value)


ZERO, ONE, MINUS_ONE = const(0), const(1), const(-1)


def symbol(name: str) -> Node:
    """A name whose role, variable or parameter, is not yet known."""
    return make("symbol", (), name)


def parameter(index: int) -> Node:
    return make("parameter", (), index)


def scalar(name: str) -> Node:
    """A number given at run time, one for all problems or one for each row."""
    return make("scalar", (), name)


def column(name: str, axis: str = DATA) -> Node:
    """An array given at run time."""
    return make("column", (), (axis, name))


def table(values: Iterable[float], axis: str) -> Node:
    """A constant array, such as the nodes of a quadrature rule."""
    return make("table", (), (axis, tuple(map(float, values))))


def lookup(x: Node, edges: Iterable[float], values: Iterable[float]) -> Node:
    """``values[searchsorted(edges, x, "right")]``: there is one more value than there are edges."""
    return make("lookup", (x,), (tuple(map(float, edges)), tuple(map(float, values))))


def add(a: Node, b: Node) -> Node:
    if a.op == b.op == "const":
        return const(a.payload + b.payload)
    if a is ZERO or b is ZERO:
        return b if a is ZERO else a
    return make("add", (a, b))


def sub(a: Node, b: Node) -> Node:
    if a.op == b.op == "const":
        return const(a.payload - b.payload)
    if a is ZERO or b is ZERO:
        return neg(b) if a is ZERO else a
    return make("sub", (a, b))


def neg(a: Node) -> Node:
    if a.op == "const":
        return const(0.0 - a.payload)
    return a.args[0] if a.op == "neg" else make("neg", (a,))


def mul(a: Node, b: Node) -> Node:
    if a.op == b.op == "const":
        return const(a.payload * b.payload + 0.0)
    for factor, other in ((a, b), (b, a)):
        if factor is ZERO:
            return ZERO
        if factor is ONE:
            return other
        if factor is MINUS_ONE:
            return neg(other)
    return make("square", (a,)) if a is b else make("mul", (a, b))


def div(a: Node, b: Node) -> Node:
    if a.op == b.op == "const" and b.payload:
        return const(a.payload / b.payload + 0.0)
    if b is ONE or (a is ZERO and b is not ZERO):
        return a
    if b.op == "recip":
        return mul(a, b.args[0])
    return make("recip", (b,)) if a is ONE else make("div", (a, b))


def power(base: Node, exponent: Node) -> Node:
    if exponent.op == "const":
        value = exponent.payload
        if value == 0.5:
            return make("sqrt", (base,))
        if -16 <= value < 0 and (2 * value).is_integer():
            return div(ONE, power(base, const(-value)))
        if value.is_integer() and 0 <= value <= 16:
            if value < 2:
                return base if value else ONE
            half = power(base, const(value // 2))
            return half * half * base if value % 2 else half * half
    return make("power", (base, exponent))


def where(condition: Node, a: Operand, b: Operand) -> Node:
    """``a`` where the condition is not 0, else ``b``. The unused side may be NaN."""
    a, b = wrap(a), wrap(b)
    if condition.op == "const":
        return a if condition.payload else b
    return a if a is b else make("where", (condition, a, b))


def equal(a: Operand, b: Operand) -> Node:
    return make("eq", (wrap(a), wrap(b)))


def frozen(a: Node) -> Node:
    """The value of ``a``, with no derivative."""
    return make("frozen", (a,)) if a.varies else a


def exp_like(value: Node, exponent: Node) -> Node:
    """A multiple of exp(exponent) whose value is already known."""
    return make("exp_like", (frozen(value), exponent)) if exponent.varies else frozen(value)


def total(a: Node, axis: str = DATA) -> Node:
    return ZERO if a is ZERO else make("sum", (a,), axis)


def total_log(a: Node) -> Node:
    """The sum of logarithms over the data, by one logarithm of a product. NaN unless all terms are normal and > 0."""
    return make("sum_log", (a,), DATA)


def largest(a: Node, axis: str) -> Node:
    """The greatest value along an axis other than the data's, with no derivative. NaN is passed over."""
    return make("largest", (frozen(a),), axis) if axis in a.axes else frozen(a)


def once(a: Node) -> Node:
    """A term that belongs to the whole data: it counts in the first block only."""
    return where(make("first"), a, ZERO)


def sum_of(terms: Iterable[Node]) -> Node:
    return sum(terms, ZERO)


def product_of(factors: Iterable[Node]) -> Node:
    """A product, with the factors that are the same at every point gathered in front."""
    fixed = running = ONE
    for factor in factors:
        if factor.axes:
            running = running * factor
        else:
            fixed = fixed * factor
    return fixed * running


_SIMPLIFYING: dict[str, Callable[..., Node]] = {
    "add": add,
    "sub": sub,
    "neg": neg,
    "mul": mul,
    "div": div,
    "power": power,
    "where": where,
    "frozen": frozen,
    "recip": lambda a: div(ONE, a),
    "square": lambda a: mul(a, a),
}


def rebuild(node: Node, args: tuple[Node, ...]) -> Node:
    """The same operation on other arguments."""
    if args == node.args:
        return node
    simplify = _SIMPLIFYING.get(node.op)
    return simplify(*args) if simplify else make(node.op, args, node.payload)


def walk(roots: Iterable[Node], skip: Container[Node] = (), keep: Callable[[Node], object] | None = None) -> list[Node]:
    """The nodes below ``roots``, arguments first and from the left, without entering those in ``skip`` or not kept."""
    order: list[Node] = []
    seen: set[Node] = set()
    stack = [(root, False) for root in reversed(list(roots))]
    while stack:
        node, finished = stack.pop()
        if finished:
            order.append(node)
        elif node not in seen and node not in skip and (keep is None or keep(node)):
            seen.add(node)
            stack.append((node, True))
            stack.extend([(arg, False) for arg in reversed(node.args)])
    return order


def transform(
    roots: Sequence[Node], rule: Callable[[Node], Node], given: Mapping[Node, Node] | None = None
) -> list[Node]:
    """Rebuild from the leaves up, passing each node, with its new arguments, through ``rule``."""
    new = dict(given or {})
    for node in walk(roots, skip=new):
        new[node] = rule(rebuild(node, tuple([new[arg] for arg in node.args])))
    return [new[root] for root in roots]


def substitute(root: Node, replacements: Mapping[Node, Node]) -> Node:
    return transform([root], lambda node: node, replacements)[0] if replacements else root


def terms_of(root: Node) -> list[tuple[int, Node]]:
    """A sum taken apart, as (sign, term)."""
    weights = _flattened(root, _IN_SUMS)
    return [(weight, node) for node, weight in weights.items() if weight and node.op not in _IN_SUMS]


def factors_of(root: Node) -> list[tuple[int, Node]]:
    """A product taken apart, as (whole power, factor); a minus sign is the factor -1."""
    weights = _flattened(root, _IN_PRODUCTS)
    return [
        (weight, MINUS_ONE if node.op == "neg" else node)
        for node, weight in weights.items()
        if weight and (node.op == "neg" or node.op not in _IN_PRODUCTS)
    ]


_IN_SUMS = {"add": (1, 1), "sub": (1, -1), "neg": (-1,)}
_IN_PRODUCTS = {"mul": (1, 1), "div": (1, -1), "recip": (-1,), "square": (2,), "neg": (1,)}


def _flattened(root: Node, shares: Mapping[str, tuple[int, ...]]) -> dict[Node, int]:
    """How often each node counts, down to the first whose operation is not in ``shares``."""
    # Weights flow down through shared nodes once, so a = a + a repeated takes linear time.
    inner = walk([root], keep=lambda node: node.op in shares)
    weights = dict.fromkeys([arg for node in inner for arg in node.args], 0) | {root: 1}
    for node in reversed(inner):
        for arg, share in zip(node.args, shares[node.op], strict=True):
            weights[arg] += share * weights[node]
    return weights


def as_array(values: Any) -> Array:
    return np.asarray(values, dtype=np.float64)
