"""A graph is an expression made of nodes. Equal expressions are one object, so identity is structure."""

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
_HIGHEST_PRODUCT = 16  # a whole power up to this is multiplied out, which is quicker than pow
_NO_AXES: frozenset[str] = frozenset()
_living: weakref.WeakValueDictionary[tuple[Any, ...], Node] = weakref.WeakValueDictionary()


class Node:
    """A node is one operation on its ``args``.

    ``axes`` are the axes that it runs along, and bit i of ``varies`` says that it depends on parameter i. The
    ``payload`` is what else the operation needs. For the common operations it has a second name, which says what it is.
    """

    __slots__ = ("__weakref__", "args", "axes", "op", "payload", "varies")
    __array_ufunc__ = None
    op: Op
    args: tuple[Node, ...]
    payload: Any  # of the type that the operation's definition names
    axes: frozenset[str]
    varies: int

    number: float  # of a constant
    name: str  # of a symbol or a scalar
    index: int  # of a parameter
    column: ColumnName
    table: TableValues
    reduced_axis: str  # of a sum or another reduction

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


# Each is the slot of the payload itself, so it is read as quickly.
for _name in ("number", "name", "index", "column", "table", "reduced_axis"):
    setattr(Node, _name, vars(Node)["payload"])


def _restore(steps: list[tuple[Op, list[int], Any]]) -> Node:
    nodes: list[Node] = []
    for op, args, payload in steps:
        nodes.append(make(op, tuple(nodes[i] for i in args), payload))
    return nodes[-1]


class ColumnName(NamedTuple):
    """This is the payload of a column, whose values are given by name at run time."""

    axis: str
    name: str


class TableValues(NamedTuple):
    """This is the payload of a table, whose values are part of the graph."""

    axis: str
    values: tuple[float, ...]


class StepFunction(NamedTuple):
    """This is the payload of a lookup. It has one more value than edges."""

    edges: tuple[float, ...]
    values: tuple[float, ...]


def make(op: Op, args: tuple[Node, ...] = (), payload: Any = None) -> Node:
    """Return the one node with this operation, these arguments and this payload."""
    key = (op, payload.hex() if op is _CONST else payload, args)  # as text, -0 differs from 0 and NaN equals NaN
    node = _living.get(key)
    if node is not None:
        return node
    node = make_unshared(op, args, payload)
    with caches.interning:
        return _living.setdefault(key, node)  # only now, since another thread or a forked child may look at any moment


def make_unshared(op: Op, args: tuple[Node, ...], payload: Any) -> Node:
    """Return a node without looking for an equal one. The payload must be new, so that none can exist."""
    axes = _NO_AXES
    varies = 0
    for arg in args:
        varies |= arg.varies
        if not arg.axes <= axes:
            axes = axes | arg.axes
    if op is not _CONST:  # the first constants are made before any operation is defined
        operation = OPERATIONS[op]
        axes = operation.axes(payload, axes) if operation.axes else axes
        varies = operation.varies(payload) if operation.varies else varies
    node = Node()
    node.op = op
    node.args = args
    node.payload = payload
    node.axes = axes
    node.varies = varies
    return node


def const(value: float) -> Node:
    return make(_CONST, (), float(value))


def wrap(value: Operand) -> Node:
    return value if isinstance(value, Node) else const(value)


ZERO = const(0)
ONE = const(1)
MINUS_ONE = const(-1)


def symbol(name: str) -> Node:
    """Return a name whose role, variable or parameter, is not yet known."""
    return make(Op.SYMBOL, (), name)


def parameter(index: int) -> Node:
    return make(Op.PARAMETER, (), index)


def scalar(name: str) -> Node:
    """Return a number that is given at run time, one for all problems or one for each row."""
    return make(Op.SCALAR, (), name)


def column(name: str, axis: str = DATA) -> Node:
    """Return an array that is given at run time."""
    return make(Op.COLUMN, (), ColumnName(axis, name))


def table(values: Iterable[float], axis: str) -> Node:
    """Return a constant array, such as the nodes of a quadrature rule."""
    return make(Op.TABLE, (), TableValues(axis, tuple(map(float, values))))


def lookup(x: Node, edges: Iterable[float], values: Iterable[float]) -> Node:
    """Return ``values[searchsorted(edges, x, "right")]``. There is one more value than there are edges."""
    return make(Op.LOOKUP, (x,), StepFunction(tuple(map(float, edges)), tuple(map(float, values))))


def add(a: Node, b: Node) -> Node:
    if a.op is b.op is _CONST:
        return const(a.number + b.number)
    if a is ZERO or b is ZERO:
        return b if a is ZERO else a
    return make(Op.ADD, (a, b))


def sub(a: Node, b: Node) -> Node:
    if a.op is b.op is _CONST:
        return const(a.number - b.number)
    if a is ZERO or b is ZERO:
        return neg(b) if a is ZERO else a
    return make(Op.SUB, (a, b))


def neg(a: Node) -> Node:
    if a.op is _CONST:
        return const(0.0 - a.number)
    return a.args[0] if a.op is Op.NEG else make(Op.NEG, (a,))


def mul(a: Node, b: Node) -> Node:
    if a.op is b.op is _CONST:
        return const(a.number * b.number + 0.0)  # adding 0 turns -0 into 0
    for factor, other in ((a, b), (b, a)):
        if factor is ZERO:
            return ZERO
        if factor is ONE:
            return other
        if factor is MINUS_ONE:
            return neg(other)
    return make(Op.SQUARE, (a,)) if a is b else make(Op.MUL, (a, b))


def div(a: Node, b: Node) -> Node:
    if a.op is b.op is _CONST and b.number:
        return const(a.number / b.number + 0.0)
    if b is ONE or (a is ZERO and b is not ZERO):
        return a
    if b.op is Op.RECIP:
        return mul(a, b.args[0])
    return make(Op.RECIP, (b,)) if a is ONE else make(Op.DIV, (a, b))


def power(base: Node, exponent: Node) -> Node:
    """Return a power, as a root, a product or the reciprocal of one where the exponent allows."""
    if exponent.op is _CONST:
        value = exponent.number
        if value == 0.5:
            return make(Op.SQRT, (base,))
        if -_HIGHEST_PRODUCT <= value < 0 and (2 * value).is_integer():
            return div(ONE, power(base, const(-value)))
        if value.is_integer() and 0 <= value <= _HIGHEST_PRODUCT:
            return _multiplied_out(base, int(value))
    return make(Op.POWER, (base, exponent))


def _multiplied_out(base: Node, exponent: int) -> Node:
    if exponent < 2:
        return base if exponent else ONE
    half = _multiplied_out(base, exponent // 2)
    return half * half * base if exponent % 2 else half * half


def where(condition: Node, a: Operand, b: Operand) -> Node:
    """Return ``a`` where the condition is not 0, and else ``b``. The unused side may be NaN."""
    a = wrap(a)
    b = wrap(b)
    if condition.op is _CONST:
        return a if condition.number else b
    return a if a is b else make(Op.WHERE, (condition, a, b))


def equal(a: Operand, b: Operand) -> Node:
    return make(Op.EQ, (wrap(a), wrap(b)))


def frozen(a: Node) -> Node:
    """Return the value of ``a``, with no derivative."""
    return make(Op.FROZEN, (a,)) if a.varies else a


def held(a: Node) -> Node:
    """Return ``frozen(a)`` for a graph whose symbols have yet to become parameters."""
    return a if a.op is _CONST or (a.axes and not a.varies) else make(Op.HELD, (a,))


def exp_like(value: Node, exponent: Node) -> Node:
    """Return a multiple of exp(exponent) whose value is already known."""
    return make(Op.EXP_LIKE, (frozen(value), exponent)) if exponent.varies else frozen(value)


def total(a: Node, axis: str = DATA) -> Node:
    """Return the sum along an axis."""
    return ZERO if a is ZERO else make(Op.SUM, (a,), axis)


def total_log(a: Node) -> Node:
    """Return Σ log(a) over the data, as the logarithm of a product. It is NaN unless all are normal and above 0."""
    return make(Op.SUM_LOG, (a,), DATA)


def largest(a: Node, axis: str) -> Node:
    """Return the greatest value along an axis other than the data's, with no derivative. NaN is passed over."""
    return make(Op.LARGEST, (frozen(a),), axis) if axis in a.axes else frozen(a)


def store(a: Node, axis: str) -> Node:
    """Return the values along an axis, kept for ``pick``. They may run along no other."""
    return ZERO if a is ZERO else make(Op.STORE, (a,), axis)


def pick(stored: Node, index: Node) -> Node:
    """Return one of the stored values. The index must be a whole number within them, even where its source is NaN."""
    return ZERO if stored is ZERO else make(Op.PICK, (stored, frozen(index)))


def once(a: Node) -> Node:
    """Return a summand that belongs to the whole data, and so counts in the first block only."""
    return where(make(Op.FIRST), a, ZERO)


def sum_of(terms: Iterable[Node]) -> Node:
    return sum(terms, ZERO)


def product_of(factors: Iterable[Node]) -> Node:
    """Return a product, with the factors that are the same at every point gathered in front."""
    fixed = running = ONE
    for factor in factors:
        if factor.axes:
            running = running * factor
        else:
            fixed = fixed * factor
    return fixed * running


def rebuild(node: Node, args: tuple[Node, ...]) -> Node:
    """Return the same operation on other arguments."""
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
    """Return the graph with some of its nodes replaced."""
    return transform([root], lambda node: node, replacements)[0] if replacements else root


def terms_of(root: Node) -> list[tuple[int, Node]]:
    """Return the summands of a sum, each after the whole number that multiplies it."""
    weights = _count_parts(root, IN_SUMS)
    return [(weight, node) for node, weight in weights.items() if weight and node.op not in IN_SUMS]


def factors_of(root: Node) -> list[tuple[int, Node]]:
    """Return the factors of a product, each after its whole power. A minus sign is the factor -1."""
    weights = _count_parts(root, IN_PRODUCTS)
    return [
        (weight, MINUS_ONE if node.op is Op.NEG else node)
        for node, weight in weights.items()
        if weight and (node.op is Op.NEG or node.op not in IN_PRODUCTS)
    ]


# These are the operations of sums and of products, with the sign or the power that each gives its arguments.
IN_SUMS = {Op.ADD: (1, 1), Op.SUB: (1, -1), Op.NEG: (-1,)}
IN_PRODUCTS = {Op.MUL: (1, 1), Op.DIV: (1, -1), Op.RECIP: (-1,), Op.SQUARE: (2,), Op.NEG: (1,)}


def _count_parts(root: Node, shares: Mapping[Op, tuple[int, ...]]) -> dict[Node, int]:
    """Return how often each node counts, down to the first whose operation is not in ``shares``."""
    # Weights flow down through shared nodes once, so a = a + a repeated takes linear time.
    inner = walk([root], keep=lambda node: node.op in shares)
    weights = dict.fromkeys([arg for node in inner for arg in node.args], 0) | {root: 1}
    for node in reversed(inner):
        for arg, share in zip(node.args, shares[node.op], strict=True):
            weights[arg] += share * weights[node]
    return weights


def as_array(values: Any) -> Array:
    return np.asarray(values, dtype=np.float64)
