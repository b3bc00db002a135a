"""This module defines the operations that run along an axis, and give one value or keep them all."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from keenfit.engine.ir.graph import Array, Node, pick, store
from keenfit.engine.ir.operation import Accumulator, Kept, Op, Reduction, define
from keenfit.engine.runtime.jit import literal
from keenfit.engine.targets.assembly import Writer

if TYPE_CHECKING:
    from keenfit.engine.targets.codegen import Site
    from keenfit.engine.targets.twin import Frame

_define = partial(define, arity=1, payload=str, reads_frame=True, axes=lambda axis, axes: axes - {axis})


def _sum(node: Node, frame: Frame, summands: Array) -> Any:
    if node.reduced_axis not in node.args[0].axes:
        return summands * frame.lengths[node.reduced_axis]
    return summands.sum(axis=frame.dimension(node.reduced_axis), keepdims=True)


def _add(out: Writer, kind: str, operand: str) -> list[Accumulator]:
    old = out.name()
    return [Accumulator(kind, "zeroinitializer", old, out.value(f"fadd contract {kind} {old}, {operand}"))]


_define(
    Op.SUM,
    value=_sum,
    derivative=lambda d, node, slope: d.total(slope, node.reduced_axis),
    code=Reduction(_add, lambda out, finals, length: out.across("fadd", "double", finals[0], "-0.0")),
    is_affine=lambda moving: True,
)


def _keep_larger(out: Writer, kind: str, operand: str) -> list[Accumulator]:
    old = out.name()
    mask = "i1" if kind == "double" else out.mask
    lowest = literal(-math.inf) if kind == "double" else out.splat(-math.inf)
    greater = out.value(f"fcmp ogt {kind} {operand}, {old}")
    new = out.value(f"select {mask} {greater}, {kind} {operand}, {kind} {old}")
    return [Accumulator(kind, lowest, old, new)]


_define(
    Op.LARGEST,
    value=lambda node, frame, a: np.fmax.reduce(a, frame.dimension(node.reduced_axis), keepdims=True, initial=-np.inf),
    code=Reduction(_keep_larger, lambda out, finals, length: out.across("fmax", "double", finals[0])),
)


def _sum_logarithms(node: Node, frame: Frame, summands: Array) -> Any:
    is_normal = (summands >= np.finfo(float).tiny) & (summands < np.inf)
    return _sum(node, frame, np.log(np.where(is_normal, summands, np.nan)))


def _multiply(out: Writer, vector: str, operand: str) -> list[Accumulator]:
    """Multiply a running product by a value, and move the product's exponent into a whole number.

    An exponent field of 0, or of 2047 and more (infinite, NaN or negative), sets a high bit in the third accumulator.
    """
    value = out.value
    integers = out.integers
    product = out.name()
    exponents = out.name()
    strays = out.name()
    multiplied = value(f"fmul {vector} {product}, {operand}")
    bits = value(f"bitcast {vector} {multiplied} to {integers}")
    exponent = value(f"lshr {integers} {bits}, splat (i64 52)")
    fraction = value(f"and {integers} {bits}, splat (i64 {2**52 - 1})")
    mantissa = value(f"or {integers} {fraction}, splat (i64 {1023 << 52})")
    below = value(f"add {integers} {exponent}, splat (i64 -1)")
    above = value(f"add {integers} {exponent}, splat (i64 1)")
    new_product = value(f"bitcast {integers} {mantissa} to {vector}")
    new_exponents = value(f"add {integers} {exponents}, {exponent}")
    neighbours = value(f"or {integers} {below}, {above}")
    new_strays = value(f"or {integers} {strays}, {neighbours}")
    return [
        Accumulator(vector, out.splat(1.0), product, new_product),
        Accumulator(integers, "zeroinitializer", exponents, new_exponents),
        Accumulator(integers, "zeroinitializer", strays, new_strays),
    ]


def _take_logarithm(out: Writer, finals: Sequence[str], length: str) -> str:
    """Return the logarithm of the whole product, or NaN if it strayed. Each exponent had 1023 added to it."""
    value = out.value
    products, exponents, strays = finals
    biased = out.across("add", "i64", exponents)
    bias = value(f"mul i64 {length}, 1023")
    whole_exponent = value(f"sub i64 {biased}, {bias}")
    exponent = value(f"sitofp i64 {whole_exponent} to double")
    scaled = value(f"fmul double {exponent}, {literal(math.log(2))}")
    rest = out.intrinsic("log", "double", out.across("fmul", "double", products, "1.0"))
    logarithm = value(f"fadd double {scaled}, {rest}")
    sound = value(f"icmp ult i64 {out.across('or', 'i64', strays)}, 2048")
    return value(f"select i1 {sound}, double {logarithm}, double {literal(math.nan)}")


_define(
    Op.SUM_LOG,
    value=_sum_logarithms,
    derivative=lambda d, node, slope: d.total(d.times(slope, 1 / node.args[0]), node.reduced_axis),
    code=Reduction(_multiply, _take_logarithm),
)


def _write_pick(at: Site) -> str:
    out = at.out
    values = at.address(0)
    if at.kind == "double":
        return out.load("double", values, out.value(f"fptosi double {at.arg(1)} to i64"))
    whole = f"<{out.width} x i32>"
    pointers = f"<{out.width} x ptr>"
    index = out.value(f"fptosi {out.vector} {at.arg(1)} to {whole}")
    places = out.value(f"getelementptr double, ptr {values}, {whole} {index}")
    name = f"@llvm.masked.gather.v{out.width}f64.v{out.width}p0"
    out.definitions[name] = f"declare {out.vector} {name}({pointers}, i32, {out.mask}, {out.vector})"
    return out.value(
        f"call {out.vector} {name}({pointers} {places}, i32 8, {out.mask} splat (i1 true), {out.vector} poison)"
    )


_define(
    Op.STORE,
    value=lambda node, frame, a: np.broadcast_to(np.ravel(a), frame.lengths[node.reduced_axis]),
    derivative=lambda d, node, slope: store(slope, node.reduced_axis),
    code=Kept(),
)
define(
    Op.PICK,
    arity=2,
    value=lambda stored, index: stored[np.asarray(index, np.intp)],
    derivative=lambda d, node, slope, _: pick(slope, node.args[1]),
    code=_write_pick,
    simplify=pick,
)
