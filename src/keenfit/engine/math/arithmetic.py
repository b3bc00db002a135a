"""This module defines the operations of arithmetic, comparison and choice."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from keenfit.engine.ir import graph
from keenfit.engine.ir.graph import ZERO, StepFunction, make, sum_of, where
from keenfit.engine.ir.operation import Op, define
from keenfit.engine.ir.printing import Rank, Text, infix, numbers
from keenfit.engine.targets.library import LibraryCall

if TYPE_CHECKING:
    from keenfit.engine.targets.codegen import Site

_exact = partial(define, rounds_exactly=True)
_linear = partial(_exact, is_affine=lambda moving: True)

_linear(
    Op.ADD,
    arity=2,
    value=np.add,
    derivative=lambda d, node, da, db: da + db,
    code=lambda at: at.arithmetic("fadd", *at.args()),
    text=infix(" + ", Rank.SUM),
    simplify=graph.add,
)
_linear(
    Op.SUB,
    arity=2,
    value=np.subtract,
    derivative=lambda d, node, da, db: da - db,
    code=lambda at: at.arithmetic("fsub", *at.args()),
    text=infix(" - ", Rank.SUM),
    simplify=graph.sub,
)
_linear(
    Op.NEG,
    arity=1,
    value=np.negative,
    derivative=lambda d, node, da: -da,
    code=lambda at: at.instruction("fneg", at.arg(0)),
    text=lambda node, args: Text("-" + args[0].within(Rank.POWER), Rank.SIGN),
    simplify=graph.neg,
)
_exact(
    Op.MUL,
    arity=2,
    value=np.multiply,
    derivative=lambda d, node, da, db: d.times(da, node.args[1]) + d.times(node.args[0], db),
    code=lambda at: at.arithmetic("fmul", *at.args()),
    text=infix("*", Rank.PRODUCT),
    simplify=graph.mul,
    is_affine=lambda moving: not all(moving),
)
_exact(
    Op.DIV,
    arity=2,
    value=np.divide,
    derivative=lambda d, node, da, db: d.times(da - d.times(node, db), 1 / node.args[1]),
    code=lambda at: at.times_reciprocal() or at.arithmetic("fdiv", *at.args()),
    text=infix("/", Rank.PRODUCT),
    simplify=graph.div,
    is_affine=lambda moving: not moving[1],
)
define(
    Op.RECIP,
    arity=1,
    value=partial(np.divide, 1.0),
    derivative=lambda d, node, da: -d.times(d.times(node, da), node),
    code=lambda at: at.instruction("fdiv", at.literal(1), at.arg(0)),
    text=lambda node, args: Text("1/" + args[0].within(Rank.SIGN), Rank.PRODUCT),
    simplify=lambda a: 1 / a,
)
_exact(
    Op.SQUARE,
    arity=1,
    value=np.square,
    derivative=lambda d, node, da: d.times(2 * da, node.args[0]),
    code=lambda at: at.arithmetic("fmul", at.arg(0), at.arg(0)),
    text=lambda node, args: Text(args[0].within(Rank.ATOM) + "^2", Rank.POWER),
    simplify=lambda a: a * a,
)
_exact(
    Op.ABS,
    arity=1,
    value=np.abs,
    derivative=lambda d, node, da: d.times(where(node.args[0] < 0, -1, 1), da),
    code=lambda at: at.intrinsic("fabs"),
)


def _define_comparison(op: Op, sign: str, holds: Callable[[Any, Any], Any], predicate: str) -> None:
    define(
        op,
        arity=2,
        value=lambda a, b: holds(a, b) * 1.0,
        code=lambda at: at.compare(predicate),
        text=infix(sign, Rank.COMPARISON),
        is_step=True,
    )


_define_comparison(Op.LT, " < ", np.less, "olt")
_define_comparison(Op.LE, " <= ", np.less_equal, "ole")
_define_comparison(Op.EQ, " == ", np.equal, "oeq")
_exact(
    Op.WHERE,
    arity=3,
    value=lambda condition, a, b: np.where(condition != 0, a, b),
    derivative=lambda d, node, _, da, db: where(node.args[0], da, db),
    code=lambda at: at.select(at.truth(0), at.arg(1), at.arg(2)),
    simplify=where,
    is_affine=lambda moving: not moving[0],
)
define(
    Op.LOOKUP,
    arity=1,
    payload=StepFunction,
    reads_frame=True,
    value=lambda node, frame, x: np.take(node.payload.values, np.searchsorted(node.payload.edges, x, "right")),
    code=LibraryCall(lambda library, node: library.lookup(*node.payload)),
    text=lambda node, args: Text(f"lookup({args[0].words}, {', '.join(map(numbers, node.payload))})"),
    is_step=True,
)


def _write_absorb(at: Site) -> str:
    a, b = (at.instruction("fcmp oeq", arg, at.literal(0)) for arg in at.args())
    product = at.instruction("fmul", *at.args())
    return at.select(at.out.value(f"or {at.mask} {a}, {b}"), at.literal(0), product)


# This is a product in which 0 times anything, even infinity or NaN, is 0.
define(
    Op.ABSORB,
    arity=2,
    value=lambda a, b: np.where((a == 0) | (b == 0), 0.0, a * b),
    derivative=lambda d, node, da, db: sum_of(
        make(Op.ABSORB, pair) for pair in ((da, node.args[1]), (node.args[0], db)) if ZERO not in pair
    ),
    code=_write_absorb,
    is_named=True,
)
# These have the value of their first argument, and another derivative.
define_carrier = partial(define, value=lambda value, *others: value, code=lambda at: at.arg(0))
define_carrier(Op.FROZEN, arity=1, simplify=graph.frozen, varies=lambda payload: 0)
define_carrier(Op.HELD, arity=1, simplify=graph.held, text=lambda node, args: args[0], varies=lambda payload: 0)
define_carrier(Op.EXP_LIKE, arity=2, derivative=lambda d, node, _, slope: d.times(node, slope))
