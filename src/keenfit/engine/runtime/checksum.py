"""One compiled pass over a large array: a checksum of its bits, and whether its values are finite and in a range."""

from __future__ import annotations

import ctypes
import math
from functools import cache
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.jit import MachineCode, address, literal, register_width
from keenfit.engine.runtime.threads import in_parallel

_SHARE = 1 << 19  # values that are worth handing to another thread
_WIDEST = 8  # values in a register; the rest is cut off here, so that all processors get the same checksum
_ODD = 0x1E3779B97F4A7C15, 0x3F58476D1CE4E5B9  # any large odd numbers with mixed bits


class Checksum(NamedTuple):
    """``inside`` is False if any value is NaN."""

    checksum: int
    finite: bool
    inside: bool


def scan(values: Array, low: float = -math.inf, high: float = math.inf) -> Checksum:
    """``values`` is contiguous float64.

    Each value's bits are mixed with its place, one to one, and the results are added as whole numbers. So a change of
    one value always shows, whatever the others are, and any other change does unless by chance.
    """
    flat, call = values.reshape(-1), _kernel().call
    start, whole = address(flat), flat.size - flat.size % _WIDEST

    def scan(begin: int) -> Checksum:
        flags = (ctypes.c_bool * 2)()
        return Checksum(call(start, begin, min(begin + _SHARE, whole), low, high, flags), *flags)

    parts, rest = in_parallel(scan, range(0, whole, _SHARE)), flat[whole:].tolist()
    return Checksum(
        sum(part.checksum for part in parts) % 2**64 + (int.from_bytes(flat[whole:].tobytes()) << 64),
        all(part.finite for part in parts) and all(map(math.isfinite, rest)),
        all(part.inside for part in parts) and all(low <= value <= high for value in rest),
    )


@cache
def _kernel() -> MachineCode:
    width = register_width()
    reals, integers, truths = (f"<{width} x {kind}>" for kind in ("double", "i64", "i1"))
    lanes = ", ".join(f"i64 {key}" for key in np.arange(width) * _ODD[0])
    step = (np.array([width]) * _ODD[0])[0]

    def spread(name: str, kind: str) -> str:
        vector = f"<{width} x {kind}>"
        return f"""%{name}_first = insertelement {vector} poison, {kind} %{name}, i64 0
          %{name}s = shufflevector {vector} %{name}_first, {vector} poison, <{width} x i32> zeroinitializer"""

    text = f"""
        declare {reals} @llvm.fabs.v{width}f64({reals})
        declare i64 @llvm.vector.reduce.add.v{width}i64({integers})
        declare i1 @llvm.vector.reduce.and.v{width}i1({truths})
        define i64 @scan(ptr %data, i64 %begin, i64 %end, double %low, double %high, ptr %flags) {{
        entry:
          %offset = mul i64 %begin, {_ODD[0]}
          {spread("low", "double")}
          {spread("high", "double")}
          {spread("offset", "i64")}
          %first_keys = add {integers} %offsets, <{lanes}>
          br label %body
        body:
          %index = phi i64 [%begin, %entry], [%next_index, %body]
          %keys = phi {integers} [%first_keys, %entry], [%next_keys, %body]
          %sums = phi {integers} [zeroinitializer, %entry], [%next_sums, %body]
          %finite = phi {truths} [splat (i1 true), %entry], [%next_finite, %body]
          %inside = phi {truths} [splat (i1 true), %entry], [%next_inside, %body]
          %place = getelementptr double, ptr %data, i64 %index
          %values = load {reals}, ptr %place, align 1
          %bits = bitcast {reals} %values to {integers}
          %keyed = add {integers} %bits, %keys
          %upper = lshr {integers} %keyed, splat (i64 32)
          %folded = xor {integers} %keyed, %upper
          %product = mul {integers} %folded, splat (i64 {_ODD[1]})
          %carried = lshr {integers} %product, splat (i64 29)
          %mixed = xor {integers} %product, %carried
          %next_sums = add {integers} %sums, %mixed
          %sizes = call {reals} @llvm.fabs.v{width}f64({reals} %values)
          %is_finite = fcmp olt {reals} %sizes, splat (double {literal(math.inf)})
          %next_finite = and {truths} %finite, %is_finite
          %above = fcmp oge {reals} %values, %lows
          %below = fcmp ole {reals} %values, %highs
          %between = and {truths} %above, %below
          %next_inside = and {truths} %inside, %between
          %next_keys = add {integers} %keys, splat (i64 {step})
          %next_index = add i64 %index, {width}
          %more = icmp slt i64 %next_index, %end
          br i1 %more, label %body, label %done
        done:
          %all_finite = call i1 @llvm.vector.reduce.and.v{width}i1({truths} %next_finite)
          %all_inside = call i1 @llvm.vector.reduce.and.v{width}i1({truths} %next_inside)
          %finite_flag = zext i1 %all_finite to i8
          %inside_flag = zext i1 %all_inside to i8
          %second = getelementptr i8, ptr %flags, i64 1
          store i8 %finite_flag, ptr %flags
          store i8 %inside_flag, ptr %second
          %checksum = call i64 @llvm.vector.reduce.add.v{width}i64({integers} %next_sums)
          ret i64 %checksum
        }}"""
    pointer, integer, real = ctypes.c_void_p, ctypes.c_int64, ctypes.c_double
    return MachineCode(text, "scan", [pointer, integer, integer, real, real, pointer])
