"""Candidate starts, drawn from what the model's graph says about each parameter.

Nothing here knows a formula. Parameters are chosen from the outside in, so that the terms of a sum are comparable, the
argument of a function changes by a sensible amount across the data, and something added to x puts a feature where the
data stands out. That makes the draws independent of units.
"""

from __future__ import annotations

import math
from typing import Any, Literal, NamedTuple

import numpy as np

from keenfit.costs.search_data import SearchData
from keenfit.engine.ir.graph import (
    IN_PRODUCTS,
    ONE,
    Array,
    Node,
    factors_of,
    parameter,
    product_of,
    sum_of,
    terms_of,
    walk,
)
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import depending_on
from keenfit.engine.runtime.caches import lazy
from keenfit.engine.targets import twin
from keenfit.models.features import PERIODIC
from keenfit.models.shape import shape_of

_PROBES = 25
_LOGARITHMS = (Op.LOG, Op.LOG1P)
_DEEPEST = 60
_FAR_IN_SIZE = 1e3


class Target(NamedTuple):
    """What a node should come to. ``size`` is its signed value where that is largest (``amplitude``, ``magnitude``) or
    its change across the data (``change``). A sum with a free constant term takes the value ``level`` at some point."""

    size: Any = None
    kind: Literal["amplitude", "magnitude", "change"] = "magnitude"
    level: Any = None


class StartSampler:
    def __init__(self, search_data: SearchData, lower: Array, upper: Array, rng: np.random.Generator) -> None:
        self.search_data, self._lower, self._upper, self._rng = search_data, lower, upper, rng
        self._order = walk([search_data.root])
        self._moving = depending_on(search_data.root, search_data.columns)
        self._shaped = depending_on(
            search_data.root, [node for node in self._order if node.op in (Op.SHAPE, Op.DENSITY, Op.OPAQUE)]
        )
        self._x = x = next(iter(search_data.columns.values()))
        ordered = np.argsort(x, kind="stable")
        self._probes = ordered[np.linspace(0, len(x) - 1, _PROBES).astype(int)]
        gaps = np.diff(np.unique(x))
        self.span = float(gaps.sum()) or 1.0
        # How many of the finest features that the data could show fit across it.
        self._reach = (
            300.0
            if search_data.mixture and len(x) > 300
            else float(np.clip(self.span / np.quantile(gaps, 0.1) if gaps.size else 1, 10, 1e6))
        )
        self._nyquist = float(min(self._reach if gaps.size > 9 else max(gaps.size, 1), 4 * len(x))) / 2
        self._relief = (
            search_data.size
            if search_data.mixture
            else float(search_data.heights[np.argmax(abs(search_data.heights))]) or search_data.size
        )
        weights = (abs(search_data.heights) / (abs(search_data.heights).max() or 1.0)) ** 2
        self._by_rank, self._chances = (
            ordered,
            np.cumsum(0.7 * weights[ordered] / (weights.sum() or 1.0) + 0.3 / len(x)),
        )

    def draw(self, count: int, given: Array) -> Array:
        """(count, p). The entries of ``given`` that are not NaN are kept; it may have one row or ``count``."""
        self._count = count
        self._theta = np.array(np.broadcast_to(given, (count, given.shape[-1])).T)[..., None]
        self._open = sum(1 << k for k in np.flatnonzero(np.isnan(self._theta[:, 0, 0])).tolist())
        self._known: dict[Node, Any] = self._at(self._probes[None])
        self._refocus()
        with np.errstate(all="ignore"):
            for k in np.flatnonzero((self._lower >= 0) & (self._upper <= 1)).tolist():
                self._draw(
                    parameter(k), Target(self._uniform(0.02, 0.98) * (self._upper[k] - self._lower[k]) + self._lower[k])
                )
            for exponent in self._complex_exponents():
                self._draw(exponent, Target(self._uniform(0.3, 1.1)))
            self._draw(self.search_data.root, Target(np.full((count, 1), self.search_data.size), "amplitude"))
            for k in range(len(self._theta)):
                self._draw(parameter(k), Target())
        return np.ascontiguousarray(self._theta[..., 0].T)

    def groups(self) -> list[list[int]]:
        """The parameters of each term and factor: what it makes sense to draw afresh together."""
        parts = [term for _, factor in factors_of(self.search_data.root) for _, term in terms_of(factor)]
        parts += [factor for part in parts for _, factor in factors_of(part)]
        masks = dict.fromkeys(part.varies for part in parts)
        return [[k for k in range(mask.bit_length()) if mask >> k & 1] for mask in masks]

    def _complex_exponents(self) -> list[Node]:
        """In the graph, (1j*x)**n is a sine of n times an angle, which would pass for a wave."""
        phases = [factors_of(node.args[0]) for node in self._order if node.op in PERIODIC]
        powers = [own for own in phases if any(one.op is Op.ARCTAN2 and one in self._moving for _, one in own)]
        return [one for own in powers for _, one in own if one not in self._moving]

    def _at(self, points: Array) -> dict[Node, Any]:
        known: dict[Node, Any] = {node: values[points] for node, values in self.search_data.columns.items()}
        height = np.float64(1.0 if self.search_data.mixture else 1 / self.span)
        return known | {node: height for node in self._order if node.op in (Op.SHAPE, Op.DENSITY, Op.OPAQUE)}

    def _uniform(self, low: Any, high: Any) -> Array:
        return np.asarray(low + (high - low) * self._rng.random((self._count, 1)))

    def _spread(self, low: Any, high: Any) -> Array:
        return np.asarray(np.exp(self._uniform(np.log(low), np.log(high))))

    def _either(self, chance: float, a: Any, b: Any) -> Array:
        return np.asarray(np.where(self._uniform(0, 1) < chance, a, b))

    def _refocus(self) -> None:
        self._focus = self._by_rank[
            np.minimum(np.searchsorted(self._chances, self._uniform(0, self._chances[-1])), len(self._x) - 1)
        ]

    def _value(self, node: Node) -> Array:
        if node not in self._known:
            self._known[node] = twin.evaluate([node], self._theta, self.search_data.inputs, known=self._known)[0]
        return np.atleast_2d(self._known[node])

    def _at_focus(self, node: Node) -> Array:
        value = twin.evaluate([node], self._theta, self.search_data.inputs, known=self._at(self._focus))[0]
        # Off the sampled points, so that nothing is divided by exactly 0.
        return np.asarray(
            value
            + np.ptp(np.nan_to_num(self._value(node)), axis=1, keepdims=True) / self._reach * self._uniform(-0.5, 0.5)
        )

    def _measure(self, node: Node, kind: str) -> Array:
        value = np.nan_to_num(self._value(node), nan=0, posinf=0, neginf=0)
        largest = np.take_along_axis(value, np.argmax(abs(value), axis=1)[:, None], axis=1)
        size = (
            np.sign(largest) * np.ptp(value, axis=1, keepdims=True)
            if kind == "change" and node in self._moving
            else largest
        )
        return np.where(size != 0, size, 1.0)

    def _degree(self, node: Node, depth: int = 0) -> int:
        if node not in self._moving or depth > 4:
            return int(node in self._moving)
        if node.op in (Op.ADD, Op.SUB):
            return max(self._degree(term, depth + 1) for _, term in terms_of(node))
        if node.op in IN_PRODUCTS:
            return sum(power * self._degree(factor, depth + 1) for power, factor in factors_of(node))
        return 1

    def _draw(self, node: Node, target: Target, depth: int = 0) -> None:
        """Choose the parameters below ``node`` that are still open."""
        if not node.varies & self._open or depth > _DEEPEST:
            return
        size, op, args = target.size, node.op, node.args
        if op is Op.PARAMETER:
            self._assign(node.payload, self._either(0.8, 1, -1) * self._spread(0.1, 10) if size is None else size)
        elif op in (Op.ADD, Op.SUB):
            self._draw_sum(node, target, depth + 1)
        elif op in IN_PRODUCTS:
            self._draw_product(node, target, depth + 1)
        elif op in (Op.LT, Op.LE, Op.EQ):
            self._draw(args[0] - args[1], Target(level=0.0), depth + 1)
        elif op in (Op.WHERE, Op.ABS, Op.DENSITY, Op.LOOKUP):
            for k, arg in enumerate(args):
                self._draw(arg, Target() if op is Op.DENSITY or (op is Op.WHERE and not k) else target, depth + 1)
        elif op is Op.SQRT:
            self._draw(args[0], Target(None if size is None else size * size), depth + 1)
        elif op is Op.SHAPE:
            self._draw_shape(node, depth + 1)
        elif op is Op.OPAQUE:
            for arg in args:
                self._draw(arg, Target(self._anything()), depth + 1)
        elif op is Op.POWER and args[0] in self._moving:
            self._draw(args[1], Target(self._either(0.6, 1, -1) * self._spread(0.2, 6)), depth + 1)
            self._draw(args[0], Target(self._spread(0.5, min(self._reach, 100))), depth + 1)
        else:
            for arg in reversed(args):
                self._draw(arg, self._argument(node, arg, target), depth + 1)

    def _argument(self, node: Node, arg: Node, target: Target) -> Target:
        if arg not in self._moving:
            if node.op is Op.EXP and target.size is not None:
                return Target(np.log(abs(target.size)))
            return Target(self._uniform(0, 2 * math.pi) if node.op in PERIODIC else self._spread(0.1, 5))
        if node.op in PERIODIC:
            return Target(2 * math.pi * self._cycles(), "change", self._uniform(0, 2 * math.pi))
        degree = min(max(abs(self._degree(arg)), 1), 4)
        change = self._either(0.6, self._spread(0.3, min(self._reach, 30)), self._spread(0.3, self._reach)) ** degree
        if node.op is Op.EXP:
            level = np.log(abs(target.size)) if target.size is not None and target.kind == "amplitude" else 0.0
            return Target(change * self._either(0.7 if degree % 2 else 0.95, -1, 1), "change", level)
        return Target(
            change * self._either(1.0 if node.op in _LOGARITHMS else 0.7, 1, -1),
            "change",
            None if node.op in _LOGARITHMS else 0.0,
        )

    def _assign(self, k: int, values: Any) -> None:
        low, high = self._lower[k], self._upper[k]
        values = np.broadcast_to(np.nan_to_num(values, nan=1.0, posinf=1.0, neginf=-1.0), (self._count, 1))
        values = np.where((values < low) | (values > high), -values, values)
        if math.isfinite(high - low):
            inside = self._either(0.5 * (low > 0), self._spread(low, high), self._uniform(low, high))
        else:
            inside = low + abs(values) if math.isfinite(low) else high - abs(values)
        self._theta[k] = np.where((values < low) | (values > high), inside, values)
        self._open &= ~(1 << k)

    def _draw_product(self, node: Node, target: Target, depth: int) -> None:
        def scales(factor: Node) -> bool:
            return factor not in self._moving or factor.op in (Op.ADD, Op.SUB, Op.SQRT, Op.ABS, Op.WHERE)

        # What depends on x comes first, so that a plain factor is left to set the size.
        factors = sorted(
            factors_of(node),
            key=lambda pair: (
                pair[1] not in self._moving,
                scales(pair[1]),
                -pair[0],
                self.search_data.mixture and pair[1].op is Op.PARAMETER,
            ),
        )
        for k, (power, factor) in enumerate(factors):
            if not factor.varies & self._open:
                continue
            others = [pair for j, pair in enumerate(factors) if j != k]
            if target.size is None or any(other.varies & self._open for _, other in others):
                level = 0.0 if target.kind == "change" and power > 0 else None
                self._draw(factor, Target(level=level), depth)
                continue
            rest = self._measure(math.prod((other**exponent for exponent, other in others), start=node**0), target.kind)
            size = target.size / rest
            if (
                target.kind == "amplitude"
                and self.search_data.mixture
                and node not in self._shaped
                and node in self._moving
            ):
                size = size / self.span
            size = abs(size) ** (1 / power) * (np.sign(size) if power % 2 else 1)
            kind = target.kind if power > 0 else "magnitude"
            self._draw(
                factor,
                Target(size * (self._spread(1, 30) if power < 0 and factor in self._moving else 1), kind, target.level),
                depth,
            )

    def _draw_sum(self, node: Node, target: Target, depth: int) -> None:
        terms = sorted(
            terms_of(node),
            key=lambda pair: (
                bool(pair[1].varies & self._open),
                pair[1] not in self._moving and pair[1] not in self._shaped,
            ),
        )
        if self.search_data.mixture and terms[0] == (1, ONE) and node not in self._moving and node not in self._shaped:
            target = Target()  # such as 1 - p, which is a chance whatever size is wanted
        if target.kind == "amplitude" and self.search_data.mixture:
            target = self._beside_unscalable([term for _, term in terms], target)
        for k, (sign, term) in enumerate(terms):
            if not term.varies & self._open:
                continue
            if target.kind == "amplitude":
                self._refocus()
                flat = self.search_data.mixture and term not in self._shaped and term.op is Op.PARAMETER
                self._draw(
                    term,
                    target._replace(
                        size=sign * target.size * self._uniform(0.1, 1) / len(terms) ** 0.5 / (self.span if flat else 1)
                    ),
                    depth,
                )
            elif not k or (
                target.kind == "change" and term in self._moving and not any(t in self._moving for _, t in terms[:k])
            ):
                self._draw(term, target._replace(size=None if target.size is None else sign * target.size), depth)
            else:
                before = sum_of(s * t for s, t in terms[:k])
                self._draw(term, Target(sign * self._beside(before, term, target)), depth)

    def _beside_unscalable(self, terms: list[Node], target: Target) -> Target:
        """A density has no size of its own. A term whose constant factor is far from the wanted size sets it."""
        for term in terms:
            factors = [factor for _, factor in factors_of(term)]
            if any(f.varies & self._open and (f not in self._moving or f.op in (Op.ADD, Op.SUB)) for f in factors):
                continue
            numbers = [factor**power for power, factor in factors_of(term) if factor not in self._moving]
            size = abs(self._measure(product_of(numbers), "magnitude"))
            if self.search_data.size == 1 and not 1 / _FAR_IN_SIZE < np.median(size / abs(target.size)) < _FAR_IN_SIZE:
                return target._replace(size=size)
        return target

    def _beside(self, before: Node, term: Node, target: Target) -> Array:
        """The size of a term that is added to those before it."""
        if self.search_data.mixture and before is ONE and term not in self._moving and term not in self._shaped:
            return self._uniform(-0.9, 0.9)  # an asymmetry or a correction, which must leave the density positive
        known = max((self._degree(part) for _, part in terms_of(before)), default=0)
        gap = int(np.clip(self._degree(term) - known, -4, 4))
        reach = self._either(0.6, min(self._reach, 30), self._reach)
        ratio = self._spread(0.1 * reach ** min(gap, 0), 10 if gap <= 0 else reach**gap)
        comparable: Array = self._either(0.75, 1, -1) * ratio * self._measure(before, "magnitude")
        if term in self._moving or before not in self._moving:
            return comparable
        position = (target.level if target.level is not None else 0.0) - self._at_focus(before)
        # A width added to a square is not a position, and a position may lie just outside the data.
        outside = self._either(
            0.5, -self._value(before).min(axis=1, keepdims=True), -self._value(before).max(axis=1, keepdims=True)
        )
        outside = outside + self._either(0.5, 1, -1) * abs(self._measure(before, "change")) * self._spread(0.01, 10)
        return self._either(
            0.9 if target.level is not None else 0.45 if known == 1 or term.op is Op.SQUARE else 0.1,
            position,
            self._either(0.4, outside, comparable),
        )

    def _draw_shape(self, node: Node, depth: int) -> None:
        self._draw(node.args[0], Target(), depth)
        values = self._value(node.args[0])
        span, reach = abs(self._measure(node.args[0], "change")), min(self._reach, 300)
        for role, arg in zip(shape_of(node).roles, node.args[1:], strict=True):
            if not arg.varies & self._open:
                continue
            if role.kind == "position":
                size = self._at_focus(node.args[0])
            elif role.kind == "width":
                size = span * self._either(0.7, self._spread(0.02, 0.4), self._spread(1 / reach, 1))
            elif role.kind == "slope":
                size = span * self._either(0.85, self._spread(0.05, 5), -self._spread(0.3, 5))
            elif role.kind == "scale":
                size = abs(self._at_focus(node.args[0])) * self._spread(0.1, 2)
            elif role.kind == "frequency":
                size = 2 * math.pi / span * self._spread(0.2, reach)
            elif role.kind == "rate":
                size = self._uniform(-1, 1) / span
            elif role.kind == "endpoint":
                size = values.max(axis=1, keepdims=True) + span * self._spread(1e-3, 0.3)
            else:
                size = self._spread(*role.guess) if role.guess[0] > 0 else self._uniform(*role.guess)
            self._draw(arg, Target(size), depth)

    def _anything(self) -> Array:
        """For a function whose inside is hidden: each of the kinds of quantity that parameters usually are."""
        length = self.span * self._spread(1 / min(self._reach, 100), 2)
        columns = list(self.search_data.columns.values())
        height = self._either(0.6, self.search_data.size, self._relief) * self._uniform(0.1, 1.2)
        kinds = [
            np.choose(self._rng.integers(len(columns), size=(self._count, 1)), [x[self._focus] for x in columns]),
            length,
            length,
            self._either(0.7, 1, -1) / length,
            self._either(0.5, 2 * math.pi, 1) * self._cycles() / self.span,
            self._either(0.6, height, height * length ** self._either(0.5, 1, -1)),
            self._either(0.5, self._uniform(0, 1), self._spread(0.3, 10)),
        ]
        return np.asarray(np.choose(self._rng.integers(len(kinds), size=(self._count, 1)), kinds))

    @lazy
    def _spectrum(self) -> tuple[Array, Array]:
        """Numbers of cycles across the data, and the cumulative chance to draw each: the periodogram, sharpened."""
        x, heights = (
            (self._x - self._x.min()) / self.span,
            self.search_data.heights / (abs(self.search_data.heights).max() or 1.0),
        )
        heights = heights - np.polyval(np.polyfit(x, heights, 1), x) if np.ptp(x) else heights
        cells = int(min(8 * self._nyquist, 1 << 16)) + 1
        length = 1 << (4 * cells).bit_length()
        power = abs(np.fft.rfft(np.bincount(np.rint(x * cells).astype(int), heights), length))
        power = power[: int(length / cells * min(self._nyquist, cells / 2)) + 1]
        return np.arange(len(power)) * cells / length, np.cumsum((power / (power.max() or 1.0)) ** 4 + 1e-12)

    def _cycles(self) -> Array:
        cycles, chances = self._spectrum
        seen = cycles[np.searchsorted(chances[:-1], self._uniform(0, chances[-1]))] + self._uniform(0, 1 / 6)
        return self._either(
            0.6, seen, self._either(0.5, self._uniform(0, self._nyquist), self._spread(0.1, self._nyquist))
        )
