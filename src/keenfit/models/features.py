"""What a model's graph says about its features: the parts that could as well be somewhere else.

No formula is known here. A peak lies where a difference of x and parameters vanishes, and its width is the distance
from there at which the function or the sum around that difference takes notice. A wave is the argument of a periodic
function, or a remainder.
"""

from __future__ import annotations

import math
from typing import NamedTuple

from keenfit.engine.derivatives.forward import Derivatives
from keenfit.engine.ir.graph import IN_PRODUCTS, IN_SUMS, Node, factors_of, sum_of, terms_of, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import depending_on
from keenfit.engine.runtime.caches import MODELS, cached, lazy
from keenfit.models.model import variable
from keenfit.models.shape import shape_of

PERIODIC = frozenset([Op.SIN, Op.COS, Op.TAN])
_SUMS, _PRODUCTS = frozenset([Op.ADD, Op.SUB]), frozenset(IN_PRODUCTS)
_SIZE_KEEPING = frozenset([*_PRODUCTS, Op.ABS, Op.SQRT, Op.POWER])  # they turn a 0 into 0 or infinity
_ALGEBRAIC = frozenset([*_SIZE_KEEPING, *_SUMS, Op.SYMBOL, Op.LOG])
_PLAIN = frozenset([*_SUMS, Op.NEG, Op.MUL, Op.DIV, Op.SQUARE, Op.WHERE, Op.DENSITY])
_HIDDEN = frozenset([Op.SHAPE, Op.DENSITY, Op.OPAQUE])  # they have no value until they are lowered or called


class Locus(NamedTuple):
    """``zero`` vanishes at a peak's place along one variable, and each of the ``scales`` is ±1 a width away."""

    axis: int
    zero: Node
    scales: tuple[Node, ...]


class Peak(NamedTuple):
    """A peak, dip or edge. It is absent where one of the parameters in ``amplitudes`` is 0, and surely there if the
    ``witnesses`` are well known. A factor of the whole model is not enough: it may be known from the baseline."""

    loci: tuple[Locus, ...]
    amplitudes: tuple[int, ...]
    witnesses: tuple[int, ...] = ()


class Wave(NamedTuple):
    """One that ``is_folded`` is a function of a remainder. One that ``is_shaped`` is no plain sine, as in exp(cos)."""

    axis: int
    phase: Node
    amplitudes: tuple[int, ...]
    is_folded: bool = False
    is_shaped: bool = False


class Features(NamedTuple):
    peaks: tuple[Peak, ...] = ()
    waves: tuple[Wave, ...] = ()
    fringes: tuple[Node, ...] = ()  # the phases of waves in both of two variables

    @property
    def amplitudes(self) -> list[int]:
        return sorted({k for part in (*self.peaks, *self.waves) for k in part.amplitudes})  # type: ignore[attr-defined]

    @property
    def widths(self) -> list[int]:
        """The parameters that a peak's width grows with."""
        scales = [scale for peak in self.peaks for locus in peak.loci for scale in locus.scales]
        return sorted(
            {
                one.payload
                for scale in scales
                for power, one in factors_of(scale)
                if power < 0 and one.op is Op.PARAMETER
            }
        )

    def witnesses(self) -> tuple[tuple[int, tuple[int, ...]], ...]:
        """Each with the parameters that move its feature."""
        parts = [(peak.witnesses, [locus.zero for locus in peak.loci]) for peak in self.peaks]
        parts += [(wave.amplitudes, [wave.phase]) for wave in self.waves]
        pairs = ((k, tuple(j for node in nodes for j in places_of(node.varies))) for own, nodes in parts for k in own)
        return tuple(dict.fromkeys(pairs))


def places_of(mask: int) -> list[int]:
    """The parameters in a node's ``varies``."""
    return [k for k in range(mask.bit_length()) if mask >> k & 1]


@cached(MODELS)
def features_of(root: Node, variables: int) -> Features:
    reader = _Reader(root, variables)
    return Features(reader.peaks(), reader.waves(), reader.fringes())


class _Reader:
    def __init__(self, root: Node, variables: int) -> None:
        self._order = walk([root])
        self._moving = [depending_on(root, [variable(k)]) for k in range(variables)]
        self._moves = set[Node]().union(*self._moving)
        self._hidden = depending_on(root, [node for node in self._order if node.op in _HIDDEN])
        self._users: dict[Node, list[Node]] = {node: [] for node in self._order}
        # The parameters that multiply each node, the nearest first.
        self._factors: dict[Node, tuple[int, ...]] = {root: ()}
        for node in reversed(self._order):
            outer = self._factors[node]
            if node.op in IN_PRODUCTS and not self._is_inside(node, _PRODUCTS):
                outer = (
                    *(one.payload for power, one in factors_of(node) if (power, one.op) == (1, Op.PARAMETER)),
                    *outer,
                )
            for arg in node.args:
                self._users[arg].append(node)
                self._factors[arg] = _in_both(self._factors.get(arg, outer), outer)

    def _is_inside(self, node: Node, operations: frozenset[Op]) -> bool:
        return bool(self._users[node]) and all(user.op in operations for user in self._users[node])

    def _axis(self, node: Node) -> int | None:
        """Its one variable, if it has parameters too and can be evaluated by itself."""
        axes = [k for k, moving in enumerate(self._moving) if node in moving]
        return axes[0] if len(axes) == 1 and node.varies and node not in self._hidden else None

    def waves(self) -> tuple[Wave, ...]:
        factors: dict[Node, tuple[int, ...]] = {}
        for node in (node for node in self._order if node.op in PERIODIC):
            factors[node.args[0]] = factors.get(node.args[0], ()) + self._factors[node][:1]
        inside = (self._wave_of_shape(one) if one.op is Op.SHAPE else self._wave_of_fold(one) for one in self._order)
        return tuple(dict.fromkeys(filter(None, inside))) + tuple(
            Wave(
                axis,
                phase,
                tuple(k for k in dict.fromkeys(own) if not phase.varies >> k & 1),
                False,
                self._is_shaped(phase),
            )
            for phase, own in factors.items()
            # In sin(u)/u it only shapes a peak.
            if (axis := self._axis(phase)) is not None
            and not self._is_angle_of_power(phase)
            and not any(user.op is Op.ABS for user in self._users[phase])
        )

    def fringes(self) -> tuple[Node, ...]:
        phases = dict.fromkeys(node.args[0] for node in self._order if node.op in PERIODIC and len(self._moving) == 2)
        return tuple(one for one in phases if all(one in moving for moving in self._moving) and one not in self._hidden)

    def _is_shaped(self, phase: Node) -> bool:
        return any(user in self._reshaped for user in self._users[phase] if user.op in PERIODIC)

    @lazy
    def _reshaped(self) -> set[Node]:
        """The nodes that go through more than sums and products on some way to the root."""
        found: set[Node] = set()
        for node in reversed(self._order):
            if node in found or node.op not in _PLAIN:
                found.update(node.args)
            elif node.op is Op.DIV:
                found.add(node.args[1])
        return found

    def _is_angle_of_power(self, phase: Node) -> bool:
        """As in (1j*x)**n, which does not oscillate."""
        return any(factor.op is Op.ARCTAN2 and factor in self._moves for _, factor in factors_of(phase))

    def _wave_of_fold(self, node: Node) -> Wave | None:
        """Of a remainder, also where it is written as u − floor(u) or a − b*round(a/b)."""
        if node.op is Op.FMOD and node.args[1] not in self._moves:
            cycles = node.args[0] / node.args[1]
        elif node.op in (Op.FLOOR, Op.RINT):
            above = [top for user in self._users[node] for top in (self._users[user] if user.op is Op.MUL else [user])]
            if not any(one.op is Op.SUB and one.args[0] in self._moves for one in above):
                return None
            cycles = node.args[0]
        else:
            return None
        if (axis := self._axis(node)) is None:
            return None
        amplitudes = [k for k in self._factors[node] if not node.varies >> k & 1]
        return Wave(axis, math.tau * cycles, tuple(amplitudes[:1]), is_folded=True, is_shaped=True)

    def _wave_of_shape(self, node: Node) -> Wave | None:
        """Its amplitudes are the two arguments after the frequency."""
        for j, role in enumerate(shape_of(node).roles, 1):
            axes = [k for k, moving in enumerate(self._moving) if node.args[0] in moving]
            if role.kind == "frequency" and node.args[j].varies and node.args[j] not in self._moves and len(axes) == 1:
                factors = (one for arg in node.args[j + 1 : j + 3] for power, one in factors_of(arg) if power == 1)
                return Wave(
                    axes[0],
                    node.args[j] * node.args[0],
                    tuple(one.payload for one in factors if one.op is Op.PARAMETER),
                )
        return None

    def peaks(self) -> tuple[Peak, ...]:
        found: dict[Node, tuple[Locus, tuple[int, ...]]] = {}
        inner: set[Node] = set()  # the nodes that are no plain algebra of x, or have a locus in them
        for node in (node for node in self._order if node in self._moves):
            # The sum x - m + d is a locus of its own, even where x - m is one too.
            is_algebra = all(
                arg not in inner or (node.op in _SUMS and arg.op in _SUMS and arg in found) for arg in node.args
            )
            if locus := self._of_shape(node) if node.op is Op.SHAPE else is_algebra and self._of_difference(node):
                before, factors = found.get(locus.zero, (locus, self._factors[node]))
                scales = tuple({scale.varies: scale for scale in reversed(before.scales + locus.scales)}.values())[::-1]
                found[locus.zero] = locus._replace(scales=scales), _in_both(factors, self._factors[node])
            if locus or not is_algebra or node.op not in _ALGEBRAIC:
                inner.add(node)
        overall = {factor.payload for _, factor in factors_of(self._order[-1]) if factor.op is Op.PARAMETER}
        return tuple(_with_witnesses(peak, overall) for peak in _grouped(list(found.values())))

    def _of_shape(self, node: Node) -> Locus | None:
        x, pairs = node.args[0], list(zip(shape_of(node).roles, node.args[1:], strict=True))
        axes = [k for k, moving in enumerate(self._moving) if x in moving]
        if len(axes) != 1 or not self._hidden.isdisjoint(node.args):
            return None
        for zero in (x - arg for role, arg in pairs if role.kind == "position" and arg not in self._moving[axes[0]]):
            if zero.varies:
                return Locus(axes[0], zero, tuple(zero / arg for role, arg in pairs if role.kind == "width"))
        return None

    def _of_difference(self, node: Node) -> Locus | None:
        if (axis := self._axis(node)) is None:
            return None
        if node.op in (Op.LT, Op.LE):
            return Locus(axis, node.args[0] - node.args[1], ())
        if node.op is Op.LOG:
            vanishes = any(user.op is Op.SQUARE for user in walk(self._above(node)[0], keep=self._moves.__contains__))
        elif node.op in _SUMS and not self._is_inside(node, _SUMS):
            terms = terms_of(node)
            shifts_x = all(term.op is Op.SYMBOL for _, term in terms if term in self._moves)
            vanishes = shifts_x or len({sign > 0 for sign, _ in terms}) > 1
        else:
            return None
        scales = tuple(self._above(node)[1]) if vanishes else ()
        return Locus(axis, node, scales) if scales else None

    def _above(self, zero: Node) -> tuple[list[Node], list[Node]]:
        """The nodes that vanish with this one; and the numbers without a unit that they are part of."""
        vanishing, scales = [zero], []
        for node in vanishing:
            for user in self._users[node]:
                if user in vanishing or user in self._hidden or user.op in PERIODIC:
                    continue
                if user.op in _SIZE_KEEPING and (user.op is not Op.POWER or user.args[0] is node):
                    vanishing.append(user)
                elif user.op in (Op.ARCTAN2, Op.HYPOT) or (user.op is Op.VOIGT_PROFILE and user.args[0] is zero):
                    scales += [node / other for other in user.args if other is not node]
                elif user.op not in _SUMS:
                    scales += [node] if node is not zero and user.op is not Op.WHERE else []
                elif len(self._moving) > 1 and self._is_other_axis(user, zero):
                    vanishing.append(user)
                elif node is not zero and (rest := self._beside_square(user, node)) is not None:
                    scales.append(node / rest)
        return vanishing, scales

    def _is_other_axis(self, whole: Node, zero: Node) -> bool:
        return any(whole in moving and zero not in moving for moving in self._moving)

    def _beside_square(self, whole: Node, term: Node) -> Node | None:
        """The other terms of a sum that is divided by, or that a function is taken of, if this one is an even power."""
        moving = [(power, factor) for power, factor in factors_of(term) if factor in self._moves]
        is_even = all(factor.op in (Op.ABS, Op.POWER) or (power > 0 and power % 2 == 0) for power, factor in moving)
        whole = self._outermost_sums[whole]
        if not is_even or not self._users[whole] or whole in self._hidden:
            return None
        rest = [sign * other for sign, other in terms_of(whole) if other is not term]
        return sum_of(rest) if rest else None

    @lazy
    def _outermost_sums(self) -> dict[Node, Node]:
        """For each node, the whole sum that it is only a part of; or else the node itself."""
        found: dict[Node, Node] = {}
        for node in reversed(self._order):
            found[node] = found[self._users[node][0]] if self._is_inside(node, _SUMS) else node
        return found


def _with_witnesses(peak: Peak, overall: set[int]) -> Peak:
    widths = [places_of(scale.varies & ~locus.zero.varies) for locus in peak.loci for scale in locus.scales]
    is_enough = peak.amplitudes and overall.isdisjoint(peak.amplitudes)
    return peak._replace(
        witnesses=peak.amplitudes + (() if is_enough or not widths else tuple(min(widths, key=len)[:1]))
    )


def _in_both(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...]:
    return first if first == second else tuple(k for k in first if k in second) or first


def _grouped(found: list[tuple[Locus, tuple[int, ...]]]) -> tuple[Peak, ...]:
    """Loci with the same factors are one peak if they lie along different variables. Along the same one, those with
    no width or whose parameters include another's only shape that other's peak."""
    groups: dict[tuple[int, ...], list[Locus]] = {}
    for locus, factors in found:
        own = sum({1 << k for node in (locus.zero, *locus.scales) for k in places_of(node.varies)})
        groups.setdefault(tuple(k for k in factors if not own >> k & 1), []).append(locus)
    peaks, with_width = [], {locus.zero.varies for locus, _ in found if locus.scales}
    for factors, loci in groups.items():
        loci = [locus for locus in loci if locus.scales or locus.zero.varies not in with_width]
        if len({locus.axis for locus in loci}) == len(loci) == 2:
            peaks.append(Peak(tuple(sorted(loci, key=lambda locus: locus.axis)), factors[:1]))
        else:
            peaks += [Peak((locus,), factors[:1]) for locus in loci]
    return tuple(peaks)


@cached(MODELS)
def phases_of(root: Node) -> frozenset[int]:
    """The parameters that are only ever added to the argument of a periodic function."""
    order = walk([root])
    angles = {node.args[0] for node in order if node.op in PERIODIC}
    whole_turns = {term for angle in angles for size, term in terms_of(angle) if size == round(size)}
    outside = {root} | {
        arg for node in order if node.op not in PERIODIC and node.op not in IN_SUMS for arg in node.args
    }
    elsewhere = {term for node in outside for _, term in terms_of(node)}
    return frozenset(node.payload for node in whole_turns - elsewhere if node.op is Op.PARAMETER)


class Turn(NamedTuple):
    """Of a parameter that adds to an angle, at this ``rate``. If the angle has no variable in it, it ``is_angle``."""

    place: int
    rate: Node
    is_angle: bool


@cached(MODELS)
def turns_of(root: Node) -> tuple[Turn, ...]:
    def is_constant(node: Node) -> bool:
        return all(one.args or one.op in (Op.PARAMETER, Op.CONST, Op.SCALAR) for one in walk([node]))

    derivatives, found = Derivatives(careful=True), list[Turn]()
    for angle in dict.fromkeys(node.args[0] for node in walk([root]) if node.op in PERIODIC):
        if all(node.op not in _HIDDEN for node in walk([angle])):
            rates = ((k, derivatives.of(angle, k)) for k in places_of(angle.varies))
            found += [Turn(k, r, is_constant(angle)) for k, r in rates if is_constant(r) and not r.varies >> k & 1]
    return tuple(dict.fromkeys(found))
