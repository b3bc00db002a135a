"""This module finds the features in a model's graph: the peaks and waves that could as well be somewhere else.

No formula is known here. A peak lies where a difference of x and parameters vanishes, and its width is the distance
from there at which the function or the sum around that difference takes notice. A wave is the argument of a periodic
function, or a remainder. The search reads these features to know where else a minimum may lie.
"""

from __future__ import annotations

import math
from collections.abc import Container, Iterable
from typing import NamedTuple

from keenfit.engine.ir.graph import IN_PRODUCTS, IN_SUMS, Node, factors_of, sum_of, terms_of, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import depending_on
from keenfit.engine.runtime.caches import MODELS, cached, lazy
from keenfit.models.model import variable
from keenfit.models.shape import shape_of

PERIODIC = frozenset([Op.SIN, Op.COS, Op.TAN])
_SUMS = frozenset([Op.ADD, Op.SUB])
_PRODUCTS = frozenset(IN_PRODUCTS)
_SIZE_KEEPING = frozenset([*_PRODUCTS, Op.ABS, Op.SQRT, Op.POWER])  # they turn a 0 into 0 or infinity
_ALGEBRAIC = frozenset([*_SIZE_KEEPING, *_SUMS, Op.SYMBOL, Op.LOG])
_PLAIN = frozenset([*_SUMS, Op.NEG, Op.MUL, Op.DIV, Op.SQUARE, Op.WHERE, Op.DENSITY])  # a sine stays a sum of sines
_HIDDEN = frozenset([Op.SHAPE, Op.DENSITY, Op.OPAQUE])  # they have no value until they are lowered or called

Places = tuple[int, ...]  # the indices of some parameters


class Locus(NamedTuple):
    """``zero`` vanishes at a peak's position along one variable, and each of the ``scales`` is ±1 a width away."""

    axis: int
    zero: Node
    scales: tuple[Node, ...]


class Peak(NamedTuple):
    """A peak may also be a dip or an edge.

    It is absent where one of its ``amplitudes`` is 0, and surely there if its ``witnesses`` are well known. A factor of
    the whole model is no such witness by itself, since it may be known from the baseline.
    """

    loci: tuple[Locus, ...]
    amplitudes: Places
    witnesses: Places = ()


class Wave(NamedTuple):
    """A wave repeats itself each time that its phase grows by 2π."""

    axis: int
    phase: Node
    amplitudes: Places
    is_folded: bool = False  # it is a function of a remainder
    is_distorted: bool = False  # it is no plain sine, as in exp(cos)


class Features(NamedTuple):
    """These are all the features of one model."""

    peaks: tuple[Peak, ...] = ()
    waves: tuple[Wave, ...] = ()
    fringes: tuple[Node, ...] = ()  # the phases of waves in both of two variables

    @property
    def amplitudes(self) -> list[int]:
        features: list[Peak | Wave] = [*self.peaks, *self.waves]
        return sorted({k for feature in features for k in feature.amplitudes})

    @property
    def widths(self) -> list[int]:
        """Return the parameters that a peak's width grows with."""
        scales = [scale for peak in self.peaks for locus in peak.loci for scale in locus.scales]
        divisors = [factor for scale in scales for power, factor in factors_of(scale) if power < 0]
        return sorted({divisor.payload for divisor in divisors if divisor.op is Op.PARAMETER})

    def witnesses(self) -> tuple[tuple[int, Places], ...]:
        """Return each parameter that shows a feature to be there, with the parameters that move this feature."""
        pairs = []
        for peak in self.peaks:
            movers = tuple(k for locus in peak.loci for k in places_of(locus.zero.varies))
            pairs += [(witness, movers) for witness in peak.witnesses]
        for wave in self.waves:
            pairs += [(amplitude, tuple(places_of(wave.phase.varies))) for amplitude in wave.amplitudes]
        return tuple(dict.fromkeys(pairs))


def places_of(mask: int) -> list[int]:
    """Return the numbers of the parameters in a node's ``varies``."""
    return [k for k in range(mask.bit_length()) if mask >> k & 1]


def overall_factors(root: Node) -> set[int]:
    """Return the parameters that multiply or divide the whole model."""
    return {factor.payload for _, factor in factors_of(root) if factor.op is Op.PARAMETER}


def _absent_from(places: Iterable[int], *nodes: Node) -> Places:
    """Return those of the parameters that none of the nodes depends on."""
    return tuple(k for k in places if not any(node.varies >> k & 1 for node in nodes))


def _multipliers(product: Node) -> Places:
    """Return the parameters that are plain factors of a product."""
    return tuple(factor.payload for power, factor in factors_of(product) if power == 1 and factor.op is Op.PARAMETER)


def _in_both(first: Places, second: Places) -> Places:
    """Return the parameters that are in both; or, if there are none, the first ones."""
    return first if first == second else tuple(k for k in first if k in second) or first


@cached(MODELS)
def features_of(root: Node, variables: int) -> Features:
    """Return the features of a model with this many variables."""
    outline = _Outline(root, variables)
    waves = _WaveFinder(outline)
    return Features(_PeakFinder(outline).peaks(), waves.waves(), waves.fringes())


class _Outline:
    """An outline knows for each node of a model what uses it, what multiplies it, and what it depends on."""

    def __init__(self, root: Node, variables: int) -> None:
        self.root = root
        self.nodes = walk([root])
        self.along = [depending_on(root, [variable(k)]) for k in range(variables)]
        self.moving = set[Node]().union(*self.along)
        self.hidden = depending_on(root, [node for node in self.nodes if node.op in _HIDDEN])
        self.users: dict[Node, list[Node]] = {node: [] for node in self.nodes}
        self.multipliers: dict[Node, Places] = {root: ()}  # the nearest come first
        for node in reversed(self.nodes):
            outer = self.multipliers[node]
            if node.op in _PRODUCTS and not self.is_inside(node, _PRODUCTS):
                outer = (*_multipliers(node), *outer)
            for arg in node.args:
                self.users[arg].append(node)
                self.multipliers[arg] = _in_both(self.multipliers.get(arg, outer), outer)

    def is_inside(self, node: Node, operations: frozenset[Op]) -> bool:
        """Return whether the node is used, and by these operations only."""
        return bool(self.users[node]) and all(user.op in operations for user in self.users[node])

    def axes(self, node: Node) -> list[int]:
        return [k for k, moving in enumerate(self.along) if node in moving]

    def axis(self, node: Node) -> int | None:
        """Return the node's one variable, if it has parameters too and can be evaluated by itself."""
        axes = self.axes(node)
        return axes[0] if len(axes) == 1 and node.varies and node not in self.hidden else None


class _WaveFinder:
    def __init__(self, outline: _Outline) -> None:
        self._outline = outline
        self._periodic = [node for node in outline.nodes if node.op in PERIODIC]

    def waves(self) -> tuple[Wave, ...]:
        inside = (
            self._of_shape(node) if node.op is Op.SHAPE else self._wave_of_fold(node) for node in self._outline.nodes
        )
        amplitudes: dict[Node, Places] = {}
        for node in self._periodic:
            phase = node.args[0]
            amplitudes[phase] = amplitudes.get(phase, ()) + self._outline.multipliers[node][:1]
        for phase in list(amplitudes):
            source = self._source_of(phase)
            if source in amplitudes:
                amplitudes[source] = amplitudes.pop(phase)  # the outermost phase comes last, and has the true amplitude
        written = (self._wave_of_phase(phase, own) for phase, own in amplitudes.items())
        return (*dict.fromkeys(filter(None, inside)), *filter(None, written))

    def fringes(self) -> tuple[Node, ...]:
        outline = self._outline
        if len(outline.along) != 2:
            return ()
        phases = dict.fromkeys(node.args[0] for node in self._periodic)
        return tuple(phase for phase in phases if len(outline.axes(phase)) == 2 and phase not in outline.hidden)

    def _source_of(self, phase: Node) -> Node | None:
        """Return the phase of a wave inside this one, if this phase depends on the variables only by way of it.

        So it is with the anomalies of an orbit, which only give one wave its form. A modulated carrier has no source.
        """
        periodic = (node for node in walk([phase]) if node.op in PERIODIC and node.varies)
        inner = [node.args[0] for node in periodic if node in self._outline.moving]
        if not inner:
            return None
        variables = {variable(k) for k in range(len(self._outline.along))}
        return inner[0] if variables.isdisjoint(walk([phase], skip={inner[0]})) else None

    def _wave_of_phase(self, phase: Node, amplitudes: Places) -> Wave | None:
        """Return the wave with this argument of a periodic function, unless it is no oscillation along one variable."""
        outline = self._outline
        axis = outline.axis(phase)
        users = outline.users[phase]
        # The graph of sinc(u) tests |u| to avoid 0/0. Such a sine is the flank of one peak at u = 0.
        belongs_to_a_peak = any(user.op is Op.ABS for user in users)
        if axis is None or belongs_to_a_peak or self._is_angle_of_power(phase):
            return None
        is_distorted = any(user in self._distorted for user in users if user.op in PERIODIC)
        outside_the_phase = _absent_from(dict.fromkeys(amplitudes), phase)
        return Wave(axis, phase, outside_the_phase, is_distorted=is_distorted)

    @lazy
    def _distorted(self) -> set[Node]:
        """Return the nodes that go through more than sums and products on some way to the root."""
        found: set[Node] = set()
        for node in reversed(self._outline.nodes):
            if node in found or node.op not in _PLAIN:
                found.update(node.args)
            elif node.op is Op.DIV:
                found.add(node.args[1])
        return found

    def _is_angle_of_power(self, phase: Node) -> bool:
        """Return whether the phase is that of a power such as (1j*x)**n, which does not oscillate."""
        return any(factor.op is Op.ARCTAN2 and factor in self._outline.moving for _, factor in factors_of(phase))

    def _wave_of_fold(self, node: Node) -> Wave | None:
        """Return the wave of a remainder."""
        if node.op is Op.FMOD and node.args[1] not in self._outline.moving:
            cycles = node.args[0] / node.args[1]
        elif node.op in (Op.FLOOR, Op.RINT) and self._is_subtracted(node):
            cycles = node.args[0]
        else:
            return None
        axis = self._outline.axis(node)
        if axis is None:
            return None
        amplitudes = _absent_from(self._outline.multipliers[node], node)
        return Wave(axis, math.tau * cycles, amplitudes[:1], is_folded=True, is_distorted=True)

    def _is_subtracted(self, whole_part: Node) -> bool:
        """Return whether a rounded number makes a remainder, as in u − floor(u) or a − b*round(a/b)."""
        users = self._outline.users
        above = [top for user in users[whole_part] for top in (users[user] if user.op is Op.MUL else [user])]
        return any(node.op is Op.SUB and node.args[0] in self._outline.moving for node in above)

    def _of_shape(self, node: Node) -> Wave | None:
        """Return the wave of a shape with a frequency. Its amplitudes are the two arguments after that."""
        x, *args = node.args
        axes = self._outline.axes(x)
        for j, role in enumerate(shape_of(node).roles):
            frequency = args[j]
            if role.kind == "frequency" and frequency.varies and frequency not in self._outline.moving:
                amplitudes = tuple(k for arg in args[j + 1 :][:2] for k in _multipliers(arg))
                return Wave(axes[0], frequency * x, amplitudes) if len(axes) == 1 else None
        return None


class _Sighting(NamedTuple):
    """A sighting is a locus, with the parameters that multiply it wherever it was met."""

    locus: Locus
    multipliers: Places

    def merged(self, later: _Sighting) -> _Sighting:
        """Return both sightings as one. Of scales with the same parameters, the earliest is kept."""
        scales = self.locus.scales + later.locus.scales
        distinct = {scale.varies: scale for scale in reversed(scales)}
        locus = later.locus._replace(scales=tuple(reversed(distinct.values())))
        return _Sighting(locus, _in_both(self.multipliers, later.multipliers))


class _Surroundings(NamedTuple):
    """These are the nodes that vanish together with a difference, and the numbers without a unit that it is part of."""

    vanishing: list[Node]
    scales: list[Node]


class _PeakFinder:
    def __init__(self, outline: _Outline) -> None:
        self._outline = outline

    def peaks(self) -> tuple[Peak, ...]:
        overall = overall_factors(self._outline.root)
        return tuple(_with_witnesses(peak, overall) for peak in _grouped(self._sightings()))

    def _sightings(self) -> list[_Sighting]:
        """Return the loci in the model, each once. They are looked for from x outwards."""
        outline = self._outline
        found: dict[Node, _Sighting] = {}
        finished: set[Node] = set()  # the nodes that are no plain algebra of x, or have a locus in them
        for node in filter(outline.moving.__contains__, outline.nodes):
            is_algebra = _has_plain_arguments(node, finished, found)
            locus = self._locus_of(node, is_algebra)
            if locus:
                sighting = _Sighting(locus, outline.multipliers[node])
                found[locus.zero] = found.get(locus.zero, sighting).merged(sighting)
            if locus or not is_algebra or node.op not in _ALGEBRAIC:
                finished.add(node)
        return list(found.values())

    def _locus_of(self, node: Node, is_algebra: bool) -> Locus | None:
        """Return the locus that a node marks, if it is a shape or is made of plain algebra of x."""
        if node.op is Op.SHAPE:
            return self._of_shape(node)
        return self._of_difference(node) if is_algebra else None

    def _of_shape(self, node: Node) -> Locus | None:
        """Return the locus of a built-in shape that has a position."""
        x, *args = node.args
        axes = self._outline.axes(x)
        if len(axes) != 1 or not self._outline.hidden.isdisjoint(node.args):
            return None
        [axis] = axes
        shape = shape_of(node)
        for position in shape.arguments_of_kind("position", args):
            zero = x - position
            if zero.varies and position not in self._outline.along[axis]:
                return Locus(axis, zero, tuple(zero / width for width in shape.arguments_of_kind("width", args)))
        return None

    def _of_difference(self, node: Node) -> Locus | None:
        """Return the locus of a comparison, or of a difference that vanishes somewhere and has a width."""
        axis = self._outline.axis(node)
        if axis is None:
            return None
        if node.op in (Op.LT, Op.LE):
            return Locus(axis, node.args[0] - node.args[1], ())
        scales = tuple(self._surroundings(node).scales) if self._marks_a_place(node) else ()
        return Locus(axis, node, scales) if scales else None

    def _marks_a_place(self, node: Node) -> bool:
        """Return whether the node is a whole sum that can vanish, or a logarithm that is squared."""
        moving = self._outline.moving
        if node.op is Op.LOG:
            around = walk(self._surroundings(node).vanishing, keep=moving.__contains__)
            return any(one.op is Op.SQUARE for one in around)
        if node.op not in _SUMS or self._outline.is_inside(node, _SUMS):
            return False
        terms = terms_of(node)
        shifts_x = all(term.op is Op.SYMBOL for _, term in terms if term in moving)
        has_both_signs = len({sign > 0 for sign, _ in terms}) > 1
        return shifts_x or has_both_signs

    def _surroundings(self, zero: Node) -> _Surroundings:
        """Return what vanishes together with a difference, and the scales that those nodes are part of."""
        found = _Surroundings([zero], [])
        for node in found.vanishing:  # the list grows as it is read
            for user in self._outline.users[node]:
                if user in found.vanishing or user in self._outline.hidden or user.op in PERIODIC:
                    continue
                if self._vanishes_too(user, node, zero):
                    found.vanishing.append(user)
                else:
                    found.scales.extend(self._scales_in(user, node, zero))
        return found

    def _vanishes_too(self, user: Node, node: Node, zero: Node) -> bool:
        """Return whether the user of a vanishing node vanishes with it. A sum with another variable can, as r² does."""
        if user.op in _SUMS:
            return any(user in moving and zero not in moving for moving in self._outline.along)
        return user.op in _SIZE_KEEPING and (user.op is not Op.POWER or user.args[0] is node)

    def _scales_in(self, user: Node, node: Node, zero: Node) -> list[Node]:
        """Return the ratios by which a user shows when a vanishing node has grown large."""
        if user.op in (Op.ARCTAN2, Op.HYPOT) or (user.op is Op.VOIGT_PROFILE and user.args[0] is zero):
            return [node / other for other in user.args if other is not node]
        if node is zero or user.op is Op.WHERE:
            return []
        if user.op not in _SUMS:
            return [node]
        rest = self._beside_square(user, node)
        return [] if rest is None else [node / rest]

    def _beside_square(self, user: Node, term: Node) -> Node | None:
        """Return the rest of a sum that is divided by or that a function is taken of, if this term is an even power."""
        outline = self._outline
        whole = self._outermost_sums[user]
        if not self._is_even(term) or not outline.users[whole] or whole in outline.hidden:
            return None
        rest = [sign * other for sign, other in terms_of(whole) if other is not term]
        return sum_of(rest) if rest else None

    def _is_even(self, term: Node) -> bool:
        """Return whether a term keeps its sign where its factors that depend on x pass through 0."""
        moving = [(power, factor) for power, factor in factors_of(term) if factor in self._outline.moving]
        return all(factor.op in (Op.ABS, Op.POWER) or (power > 0 and power % 2 == 0) for power, factor in moving)

    @lazy
    def _outermost_sums(self) -> dict[Node, Node]:
        """Return for each node the whole sum that it is only a part of, or else the node itself."""
        outline = self._outline
        found: dict[Node, Node] = {}
        for node in reversed(outline.nodes):
            found[node] = found[outline.users[node][0]] if outline.is_inside(node, _SUMS) else node
        return found


def _has_plain_arguments(node: Node, finished: set[Node], zeros: Container[Node]) -> bool:
    """Return whether none of a node's arguments is ``finished``, unless it is a locus's zero that the node adds to."""
    # The sum x - m + d is a locus of its own, even where x - m is one too.
    continued = [arg for arg in node.args if node.op in _SUMS and arg.op in _SUMS and arg in zeros]
    return finished.intersection(node.args).issubset(continued)


def _grouped(sightings: list[_Sighting]) -> list[Peak]:
    """Return the peaks of these loci. Two with the same multipliers are one peak if they lie along different variables.

    A locus without a width only shapes another's peak, if that has a width and is moved by the same parameters.
    """
    with_width = {locus.zero.varies for locus, _ in sightings if locus.scales}
    groups: dict[Places, list[Locus]] = {}
    for locus, multipliers in sightings:
        group = groups.setdefault(_absent_from(multipliers, locus.zero, *locus.scales), [])
        if locus.scales or locus.zero.varies not in with_width:
            group.append(locus)
    peaks = []
    for amplitudes, loci in groups.items():
        if len({locus.axis for locus in loci}) == len(loci) == 2:
            peaks.append(Peak(tuple(sorted(loci, key=lambda locus: locus.axis)), amplitudes[:1]))
        else:
            peaks += [Peak((locus,), amplitudes[:1]) for locus in loci]
    return peaks


def _with_witnesses(peak: Peak, overall: set[int]) -> Peak:
    """Return the peak with its amplitudes as witnesses, and a width too unless one of them is its very own."""
    widths = [places_of(scale.varies & ~locus.zero.varies) for locus in peak.loci for scale in locus.scales]
    has_own_amplitude = bool(peak.amplitudes) and overall.isdisjoint(peak.amplitudes)
    if has_own_amplitude or not widths:
        return peak._replace(witnesses=peak.amplitudes)
    simplest = min(widths, key=len)
    return peak._replace(witnesses=(*peak.amplitudes, *simplest[:1]))


@cached(MODELS)
def phases_of(root: Node) -> frozenset[int]:
    """Return the parameters that are only ever added to the argument of a periodic function."""
    nodes = walk([root])
    angles = {node.args[0] for node in nodes if node.op in PERIODIC}
    others = [node for node in nodes if node.op not in PERIODIC and node.op not in IN_SUMS]
    other_sums = {root}.union(*(node.args for node in others))
    only_in_angles = _terms_in(angles) - _terms_in(other_sums)
    return frozenset(node.payload for node in only_in_angles if node.op is Op.PARAMETER)


def _terms_in(sums: Iterable[Node]) -> set[Node]:
    """Return the terms of all these sums."""
    return {term for node in sums for _, term in terms_of(node)}
