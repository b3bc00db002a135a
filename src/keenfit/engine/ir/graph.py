"""Expression graphs. Equal expressions are one object, so identity is structure."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from keenfit.engine.ir.operation import OPERATIONS, Op
from keenfit.engine.runtime import caches

Array: TypeAlias = NDArray[Any]
Operand: TypeAlias = "Node | float"

DATA = "data"  # the axis that is split into blocks, threads and partitions
ARRAYS = frozenset([Op.COLUMN, Op.TABLE])
_CONST = Op.CONST  # looking up a member of an enum is slow, and the builders do it for every node
_NO_AXES: frozenset[str] = frozenset()
_living: weakref.WeakValueDictionary[tuple[Any, ...], Node] = weakref.WeakValueDictionary()


class Node:
    """One operation. ``axes`` are the axes it runs along; bit i of ``varies`` says that it depends on parameter i."""

    __slots__ = ("__weakref__", "args", "axes", "op", "payload", "varies")
    __array_ufunc__ = None
    op: Op
    args: tuple[Node, ...]
    payload: Any  # of the type that the operation's definition names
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
        return make(Op.ABS, (self,))

    def __lt__(self, other: Operand) -> Node:
        return make(Op.LT, (self, wrap(other)))

    def __le__(self, other: Operand) -> Node:
        return make(Op.LE, (self, wrap(other)))

    def __gt__(self, other: Operand) -> Node:
        return make(Op.LT, (wrap(other), self))

    def __ge__(self, other: Operand) -> Node:
        return make(Op.LE, (wrap(other), self))

    def __bool__(self) -> bool:
        raise TypeError("A node has no truth value.")

    def __reduce__(self) -> tuple[Any, ...]:
        # Flat, so that a long sum does not overflow the stack on its way to a worker.
        order = walk([self])
        place = {node: i for i, node in enumerate(order)}
        return _restore, ([(node.op, [place[arg] for arg in node.args], node.payload) for node in order],)


def _restore(steps: list[tuple[Op, list[int], Any]]) -> Node:
    nodes: list[Node] = []
    for op, args, payload in steps:
        nodes.append(make(op, tuple(nodes[i] for i in args), payload))
    return nodes[-1]


class ColumnName(NamedTuple):
    axis: str
    name: str


class TableValues(NamedTuple):
    axis: str
    values: tuple[float, ...]


class StepFunction(NamedTuple):
    edges: tuple[float, ...]
    values: tuple[float, ...]


def make(op: Op, args: tuple[Node, ...] = (), payload: Any = None) -> Node:
    """The one node with this operation, these arguments and this payload."""
    key = (op, payload.hex() if op is _CONST else payload, args)
    if (node := _living.get(key)) is not None:
        return node
    node = make_unshared(op, args, payload)
    with caches.interning:
        return _living.setdefault(key, node)  # only now, since another thread or a forked child may look at any moment


def make_unshared(op: Op, args: tuple[Node, ...], payload: Any) -> Node:
    """For a payload that is new, so that no equal node can exist."""
    node, axes, varies = Node(), _NO_AXES, 0
    for arg in args:
        varies |= arg.varies
        if not arg.axes <= axes:
            axes = axes | arg.axes
    if op is not _CONST:  # the first constants are made before any operation is defined
        operation = OPERATIONS[op]
        axes = operation.axes(payload, axes) if operation.axes else axes
        varies = operation.varies(payload) if operation.varies else varies
    node.op, node.args, node.payload, node.axes, node.varies = op, args, payload, axes, varies
    return node


def const(value: float) -> Node:
    return make(_CONST, (), float(value))


def wrap(value: Operand) -> Node:
    return value if isinstance(value, Node) else const(value)


ZERO, ONE, MINUS_ONE = const(0), const(1), const(-1)


def symbol(name: str) -> Node:
    """A name whose role, variable or parameter, is not yet known."""
    return make(Op.SYMBOL, (), name)


def parameter(index: int) -> Node:
    return make(Op.PARAMETER, (), index)


def scalar(name: str) -> Node:
    """A number given at run time, one for all problems or one for each row."""
    return make(Op.SCALAR, (), name)


def column(name: str, axis: str = DATA) -> Node:
    """An array given at run time."""
    return make(Op.COLUMN, (), ColumnName(axis, name))


def table(values: Iterable[float], axis: str) -> Node:
    """A constant array, such as the nodes of a quadrature rule."""
    return make(Op.TABLE, (), TableValues(axis, tuple(map(float, values))))


def lookup(x: Node, edges: Iterable[float], values: Iterable[float]) -> Node:
    """``values[searchsorted(edges, x, "right")]``: there is one more value than there are edges."""
    return make(Op.LOOKUP, (x,), StepFunction(tuple(map(float, edges)), tuple(map(float, values))))


def add(a: Node, b: Node) -> Node:
    if a.op is b.op is _CONST:
        return const(a.payload + b.payload)
    if a is ZERO or b is ZERO:
        return b if a is ZERO else a
    return make(Op.ADD, (a, b))


def sub(a: Node, b: Node) -> Node:
    if a.op is b.op is _CONST:
        return const(a.payload - b.payload)
    if a is ZERO or b is ZERO:
        return neg(b) if a is ZERO else a
    return make(Op.SUB, (a, b))


def neg(a: Node) -> Node:
    if a.op is _CONST:
        return const(0.0 - a.payload)
    return a.args[0] if a.op is Op.NEG else make(Op.NEG, (a,))


def mul(a: Node, b: Node) -> Node:
    if a.op is b.op is _CONST:
        return const(a.payload * b.payload + 0.0)
    for factor, other in ((a, b), (b, a)):
        if factor is ZERO:
            return ZERO
        if factor is ONE:
            return other
        if factor is MINUS_ONE:
            return neg(other)
    return make(Op.SQUARE, (a,)) if a is b else make(Op.MUL, (a, b))


def div(a: Node, b: Node) -> Node:
    if a.op is b.op is _CONST and b.payload:
        return const(a.payload / b.payload + 0.0)
    if b is ONE or (a is ZERO and b is not ZERO):
        return a
    if b.op is Op.RECIP:
        return mul(a, b.args[0])
    return make(Op.RECIP, (b,)) if a is ONE else make(Op.DIV, (a, b))


def power(base: Node, exponent: Node) -> Node:
    if exponent.op is _CONST:
        value = exponent.payload
        if value == 0.5:
            return make(Op.SQRT, (base,))
        if -16 <= value < 0 and (2 * value).is_integer():
            return div(ONE, power(base, const(-value)))
        if value.is_integer() and 0 <= value <= 16:
            if value < 2:
                return base if value else ONE
            half = power(base, const(value // 2))
            return half * half * base if value % 2 else half * half
    return make(Op.POWER, (base, exponent))


def where(condition: Node, a: Operand, b: Operand) -> Node:
    """``a`` where the condition is not 0, else ``b``. The unused side may be NaN."""
    a, b = wrap(a), wrap(b)
    if condition.op is _CONST:
        return a if condition.payload else b
    return a if a is b else make(Op.WHERE, (condition, a, b))


def equal(a: Operand, b: Operand) -> Node:
    return make(Op.EQ, (wrap(a), wrap(b)))


def frozen(a: Node) -> Node:
    """The value of ``a``, with no derivative."""
    return make(Op.FROZEN, (a,)) if a.varies else a


def held(a: Node) -> Node:
    """Like ``frozen``, for a graph whose symbols have yet to become parameters."""
    return a if a.op is _CONST or (a.axes and not a.varies) else make(Op.HELD, (a,))


def exp_like(value: Node, exponent: Node) -> Node:
    """A multiple of exp(exponent) whose value is already known."""
    return make(Op.EXP_LIKE, (frozen(value), exponent)) if exponent.varies else frozen(value)


def total(a: Node, axis: str = DATA) -> Node:
    return ZERO if a is ZERO else make(Op.SUM, (a,), axis)


def total_log(a: Node) -> Node:
    """The sum of logarithms over the data, by one logarithm of a product. NaN unless all terms are normal and > 0."""
    return make(Op.SUM_LOG, (a,), DATA)


def largest(a: Node, axis: str) -> Node:
    """The greatest value along an axis other than the data's, with no derivative. NaN is passed over."""
    return make(Op.LARGEST, (frozen(a),), axis) if axis in a.axes else frozen(a)


def store(a: Node, axis: str) -> Node:
    """The values along an axis, for ``pick``. They may run along no other."""
    return ZERO if a is ZERO else make(Op.STORE, (a,), axis)


def pick(stored: Node, index: Node) -> Node:
    """One of the stored values. The caller sees to it that the index is a whole number within them, even for NaN."""
    return ZERO if stored is ZERO else make(Op.PICK, (stored, frozen(index)))


def once(a: Node) -> Node:
    """A term that belongs to the whole data: it counts in the first block only."""
    return where(make(Op.FIRST), a, ZERO)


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


def rebuild(node: Node, args: tuple[Node, ...]) -> Node:
    """The same operation on other arguments."""
    if args == node.args:
        return node
    simplify = OPERATIONS[node.op].simplify
    return simplify(*args) if simplify else make(node.op, args, node.payload)


def walk(roots: Iterable[Node], skip: Container[Node] = (), keep: Callable[[Node], object] | None = None) -> list[Node]:
    """Return the nodes below ``roots``, arguments first and from the left.

    The walk does not enter a node that is in ``skip``, or for which ``keep`` is false.
    """
    order: list[Node] = []
    seen: set[Node] = set()
    entered: list[Node] = []  # these nodes wait for their arguments; recursion would overflow on a long sum
    unvisited = [iter(roots)]
    while unvisited:
        for node in unvisited[-1]:
            if node in seen or node in skip or (keep is not None and not keep(node)):
                continue
            seen.add(node)
            if node.args:
                entered.append(node)
                unvisited.append(iter(node.args))
                break
            order.append(node)
        else:
            unvisited.pop()
            if entered:
                order.append(entered.pop())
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
    weights = _count_parts(root, IN_SUMS)
    return [(weight, node) for node, weight in weights.items() if weight and node.op not in IN_SUMS]


def factors_of(root: Node) -> list[tuple[int, Node]]:
    """A product taken apart, as (whole power, factor); a minus sign is the factor -1."""
    weights = _count_parts(root, IN_PRODUCTS)
    return [
        (weight, MINUS_ONE if node.op is Op.NEG else node)
        for node, weight in weights.items()
        if weight and (node.op is Op.NEG or node.op not in IN_PRODUCTS)
    ]


# The operations of sums and of products, with the sign or the power that each gives its arguments.
IN_SUMS = {Op.ADD: (1, 1), Op.SUB: (1, -1), Op.NEG: (-1,)}
IN_PRODUCTS = {Op.MUL: (1, 1), Op.DIV: (1, -1), Op.RECIP: (-1,), Op.SQUARE: (2,), Op.NEG: (1,)}


def _count_parts(root: Node, shares: Mapping[Op, tuple[int, ...]]) -> dict[Node, int]:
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
