"""One pass over a model, which lowers the shapes and integrals that one question needs."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from keenfit.engine.ir.graph import (
    IN_SUMS,
    ONE,
    ZERO,
    Node,
    column,
    const,
    factors_of,
    product_of,
    substitute,
    sum_of,
    table,
    terms_of,
    walk,
    where,
)
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.scaling import integral
from keenfit.engine.ir.structure import depending_on
from keenfit.engine.runtime.caches import PARTS, cached
from keenfit.errors import InputError
from keenfit.models.convolution.profiles import (
    Factor,
    convolve_factors,
    factor_of,
    factor_of_formula,
    mix,
    refuse_hidden_edges,
    with_unit_area,
)
from keenfit.models.model import variable
from keenfit.models.normalisation.meshes import Tabulated
from keenfit.models.normalisation.pieces import Ends, Piece, Slice, Summand, Treatment, at_columns
from keenfit.models.normalisation.separation import separate
from keenfit.models.shape import SHAPES, Span, is_convolution, shape_of
from keenfit.models.shapes.convolved import mixture_of
from keenfit.models.shapes.two_way import Histogram2D

if TYPE_CHECKING:
    from keenfit.models.normalisation.lowering import Lowering

_MOST_SEPARATED = 16  # integrals that one with given columns is taken apart into

_MOST_TERMS = 512  # a product of sums multiplies out to exponentially many

MOST_JOINT = 3  # variables of one numerical integral; its nodes grow with that power


@cached(PARTS)
def _closed_mass(form: Node, k: int) -> Any:
    from keenfit.models.normalisation.closed_forms import closed_mass

    return closed_mass(form, variable(k))


def _needs_range(node: Node) -> bool:
    if is_convolution(node):
        return _needs_range(node.args[0])
    if node.op is Op.DENSITY:
        return not isinstance(node.payload, Histogram2D)
    return shape_of(node).needs_range


class Pass:
    """Lowers what one question needs, and notes the integrands and hand-written factors that it meets on the way."""

    def __init__(self, lowering: Lowering) -> None:
        self._lowering, self._shaped = lowering, lowering.shaped
        self._moving = [
            lowering.categories[k].weighed(lowering.root) if k in lowering.categories else moving
            for k, moving in enumerate(lowering.moving)
        ]
        self.tabulated: dict[Tabulated, None] = {}
        self._pieces: dict[tuple[Node, bool], Piece] = {}
        self.integrands: dict[Node, frozenset[int]] = {}
        self.formulas: dict[Node, tuple[Node, Node]] = {}

    def plain(self, node: Node) -> Node:
        return self._without_shapes(node, normalise_all=False)

    def _without_shapes(self, node: Node, normalise_all: bool) -> Node:
        around = walk([node], keep=lambda part: part in self._shaped and part.op not in SHAPES)
        new: dict[Node, Node] = {}
        parts = [node, *(arg for outer in around for arg in outer.args)]
        for part in dict.fromkeys(part for part in parts if part.op in SHAPES):
            piece = self._piece(part, normalise_all)
            if normalise_all or _needs_range(part):
                new[part] = piece.form / self._norm(piece)
            elif part.op is Op.SHAPE and not (shape := shape_of(part)).unit_area and shape.mass:
                new[part] = piece.form / shape.mass(None, None, Span(None, None), *map(self.plain, part.args[1:]))
            else:
                new[part] = piece.form
        return substitute(node, new)

    def _variables(self, node: Node) -> frozenset[int]:
        return frozenset(k for k in self._lowering.fitted if node in self._moving[k])

    def _continuous(self, node: Node) -> frozenset[int]:
        return self._variables(node) & self._lowering.continuous

    def _columns(self, node: Node) -> list[int]:
        """Of any graph: the variables in it."""
        nodes = set(walk([node]))
        return [k for k in range(len(self._lowering.layout)) if variable(k) in nodes]

    def _once_a_pass(self, node: Node, is_density: bool) -> Node:
        """The same value, from a table for each category and a mesh in the one variable that may be left."""

        def on_mesh(direct: Node) -> Node:
            if len(used := self._columns(direct)) != 1 or used[0] not in self._lowering.meshed:
                return direct
            self.tabulated[tabulated := Tabulated(direct, used[0], is_density)] = None
            return tabulated.interpolated()

        build = (
            on_mesh if self._lowering.meshed and any(one.op is Op.SUM for one in walk([node])) else lambda same: same
        )
        for categories in self._lowering.categories.values():
            build = partial(categories.in_each, build=build)
        return build(node)

    def _piece(self, node: Node, normalise_all: bool = False) -> Piece:
        if (node, normalise_all) not in self._pieces:
            self._pieces[node, normalise_all] = self._new_piece(node, normalise_all)
        return self._pieces[node, normalise_all]

    def _new_piece(self, node: Node, normalise_all: bool) -> Piece:
        if is_convolution(node):
            x, profile = node.args[2], self._profile(node, node.args[2])
            closed, form = self._continuous(node) == self._continuous(x), profile.at(x)
            form = (
                self._once_a_pass(form, True)
                if profile.depth and min(self._variables(x)) in self._lowering.meshed
                else form
            )
            return Piece(form, self._variables(node), True, profile.mass if closed else None)
        if isinstance(node.payload, Histogram2D):
            return self._table_piece(node)
        x, *args = (self._without_shapes(arg, normalise_all) for arg in node.args)
        if node.op is Op.DENSITY:
            return self._written_out(x, self._variables(node) or self._lowering.fitted, True)
        shape, span = shape_of(node), self._lowering.span(node)
        piece = Piece(shape.density(x, span, *args), self._variables(node), True)
        if x.op is not Op.SYMBOL or not self._continuous(x) or any(map(self._continuous, node.args[1:])):
            return piece
        if mass := shape.mass:
            return piece._replace(mass=lambda a, b: mass(a, b, span, *args))
        return piece._replace(unit_area=shape.unit_area)

    def _written_out(self, form: Node, variables: frozenset[int], normalised: bool) -> Piece:
        own = variables & self._lowering.continuous
        is_finite = len(own) == 1 and all(None not in ends for ends in self._lowering.intervals(min(own)))
        return Piece(form, variables, normalised, _closed_mass(form, min(own)) if is_finite else None)

    def _table_piece(self, node: Node) -> Piece:
        if any(arg.op is not Op.SYMBOL for arg in node.args) or node.args[0] is node.args[1]:
            raise InputError("of= in a histogram of two variables must name two columns of the data.")
        axes = [self._columns(arg)[0] for arg in node.args]

        def masses(ends: Mapping[int, Ends]) -> Node:
            return node.payload.mass([ends.get(k, variable(k)) for k in axes])  # type: ignore[no-any-return]

        return Piece(masses({}), self._variables(node), True, masses=masses)

    def _profile(self, node: Node, x: Node) -> Factor:
        """An argument of a convolution, or a whole one, as a function of its variable."""
        if len(variables := self._continuous(x)) != 1:
            raise InputError("convolve must be of a continuous variable of the fit.")
        if is_convolution(node):
            truth, parts = self._profile(node.args[0], x), []
            for weight, part in mixture_of(node.args[1], x):
                resolution = self._profile(part, x)
                if part.op is Op.DENSITY and not is_convolution(part):
                    resolution = with_unit_area(resolution, self._lowering.rule.nodes)
                parts.append((weight, convolve_factors(truth, resolution, self._lowering.rule.nodes)))
            return mix(parts)
        if node.op is Op.SHAPE and node.args[0] is x and not depending_on(node, [x]) & set(node.args[1:]):
            return factor_of(shape_of(node), self._lowering.span(node), [self.plain(arg) for arg in node.args[1:]])
        refuse_hidden_edges(node, x)
        form = self.plain(node.args[0] if node.op is Op.DENSITY else node)
        ends = self._lowering.intervals(*variables)
        low, high = ends[0][0], ends[-1][1]
        self.formulas[node] = form, x
        size = ONE if low is None or high is None else high - low
        return factor_of_formula(form, x, size, self._lowering.rule.features(node))

    def convolutions(self) -> tuple[tuple[int, Factor], ...]:
        outside = walk([self._lowering.root], keep=lambda node: not is_convolution(node))
        nodes = filter(
            is_convolution, dict.fromkeys([self._lowering.root, *(arg for node in outside for arg in node.args)])
        )
        profiles = [(node.args[2], self._profile(node, node.args[2])) for node in nodes]
        return tuple((min(self._variables(x)), profile) for x, profile in profiles if profile.depth)

    def _ends(self, k: int, how: Treatment) -> Ends:
        if isinstance(how, Slice):
            return [(const(a) if a > -math.inf else None, const(b) if b < math.inf else None) for a, b in how.intervals]
        return self._lowering.intervals(k) if how == "range" else [(column(f"low{k}"), column(f"high{k}"))]

    def mass(self, piece: Piece, how: Mapping[int, Treatment]) -> Node:
        """In its continuous variables."""
        value, variables = piece.form, piece.variables & self._lowering.continuous
        integrated = [k for k in sorted(variables, reverse=True) if how[k] != "point"]
        if piece.masses:
            return piece.masses({k: self._ends(k, how[k]) for k in integrated})
        for k in integrated:
            ends = self._ends(k, treatment := how[k])
            if piece.mass:
                return sum_of(piece.mass(a, b) for a, b in ends)
            if piece.unit_area and ends == [(None, None)]:
                return ONE
            if piece.form is ONE and all(end is not None for pair in ends for end in pair):
                value = value * sum_of(b - a for a, b in ends if a is not None and b is not None)
                continue
            if len(variables) > MOST_JOINT:
                raise InputError(
                    f"A factor of the model has {len(variables)} variables together, and numerical integrals go up to"
                    f" {MOST_JOINT}. Normalise it on simulated events with normalise=, write it as a product of"
                    " densities in fewer variables, or name some of them in given=."
                )
            self.integrands[piece.form] = variables
            if treatment == "range" and len(variables) == 1:
                return sum_of(
                    factor * self._once_a_pass(_numerical(part, k, treatment), False)
                    for factor, part in self._apart(value, k)
                )
            value = _numerical(value, k, treatment)
        return value

    def _apart(self, form: Node, k: int) -> list[tuple[Node, Node]]:
        """An integrand with given columns in it, as factors and parts that each have fewer, if it has such."""
        given = {j for j in range(len(self._lowering.layout)) if j not in self._lowering.fitted}
        if not given or not (present := given.intersection(self._columns(form))):
            return [(ONE, form)]
        outer = depending_on(form, map(variable, present))
        parts = separate(form, depending_on(form, [variable(k)]), outer.__contains__, _MOST_SEPARATED)
        is_better = parts and all(
            len(given.intersection(self._columns(part))) < min(len(present), 2) for _, part in parts
        )
        return parts if parts and is_better else [(ONE, form)]

    def _norm(self, piece: Piece) -> Node:
        whole = self.mass(piece, dict.fromkeys(piece.variables, "range"))
        for k, categories in self._lowering.categories.items():
            whole = categories.total(whole) if k in piece.variables else categories.in_each(whole, lambda same: same)
        return whole

    def terms(self) -> tuple[Summand, ...]:
        terms = []
        for term in self._terms(self._lowering.root):
            missing = self._lowering.continuous.difference(*(piece.variables for piece in term.pieces))
            flat = tuple(Piece(ONE, frozenset([k]), term.normalised) for k in sorted(missing))
            terms.append(term._replace(pieces=term.pieces + flat))
        return tuple(terms)

    def _terms(self, node: Node) -> list[Summand]:
        variables = self._variables(node)
        if node.op in SHAPES:
            return [Summand(ONE, (self._piece(node),), node)]
        if not self._continuous(node) and node not in self._shaped:
            return [Summand(node, (), ONE)]
        if (
            node.op is Op.WHERE
            and node in self._shaped
            and self._variables(test := node.args[0])
            and not self._continuous(test)
        ):
            sides = zip((where(test, 1, 0), where(test, 0, 1)), node.args[1:], strict=True)
            return [
                t._replace(coefficient=side * t.coefficient)
                for side, part in sides
                if part is not ZERO
                for t in self._terms(part)
            ]
        if node.op in IN_SUMS:
            return [
                t._replace(coefficient=sign * t.coefficient) for sign, part in terms_of(node) for t in self._terms(part)
            ]
        if node not in self._shaped:
            return [Summand(ONE, (self._written_out(node, variables, False),), node)]
        groups = self._independent_factors(node)
        if len(groups) == 1:
            return [Summand(ONE, (Piece(self._without_shapes(node, normalise_all=True), variables, True),), node)]
        # A sum with no shape in it is one factor of a density, and its terms are no components.
        sums = [
            self._terms(group)
            if group in self._shaped or not self._continuous(group)
            else [Summand(ONE, (self._written_out(group, self._variables(group), False),), group)]
            for group in groups
        ]
        if math.prod(map(len, sums)) > _MOST_TERMS:
            raise InputError(f"The model multiplies out to more than {_MOST_TERMS} products of shapes.")
        products = []
        for chosen in itertools.product(*sums):
            pieces = tuple(piece for term in chosen for piece in term.pieces)
            if any(piece.normalised for piece in pieces):
                pieces = tuple(piece._replace(normalised=True) for piece in pieces)
            products.append(
                Summand(product_of(t.coefficient for t in chosen), pieces, product_of(t.source for t in chosen))
            )
        return products

    def _independent_factors(self, node: Node) -> list[Node]:
        """A product's factors, gathered so that no two share a variable."""
        groups: list[tuple[frozenset[int], Node]] = []
        factors = factors_of(node)
        # A mixture has categories in the coefficients of its terms, which keep their own normalisation.
        joint = [
            self._variables(one)
            for _, one in factors
            if not (one in self._shaped and one.op in (*IN_SUMS, Op.WHERE))
            and (self._continuous(one) or one in self._shaped)
        ]
        apart = frozenset(self._lowering.categories).difference(*joint)
        for power, factor in factors:
            variables, product = self._variables(factor) - apart, factor**power
            for other in [group for group in groups if group[0] & variables]:
                groups.remove(other)
                variables, product = variables | other[0], other[1] * product
            groups.append((variables, product))
        if len(groups) > 1:
            for variables, product in groups:  # these nodes are new, so what they depend on is not yet known
                for k in variables:
                    self._moving[k] |= depending_on(product, [variable(k)])
                for k, categories in self._lowering.categories.items():
                    self._moving[k] |= categories.weighed(product) if k not in variables else set()
                self._shaped |= depending_on(product, [part for part in walk([product]) if part.op in SHAPES])
        return [product for _, product in groups]

    def term(self, term: Summand, how: Sequence[Treatment]) -> Node:
        factors, chosen = [term.coefficient], dict(enumerate(how))
        categories = {k: one for k, one in self._lowering.categories.items() if how[k] != "point"}
        for piece in term.pieces:
            own = piece.variables - self._lowering.continuous
            if not piece.normalised:
                factors.append(self.mass(piece, chosen))
            elif any(how[k] != "range" for k in piece.variables) or (own and self._shares_categories(term, piece)):
                factors.append(self.mass(piece, chosen) / self._norm(piece))
            else:
                categories = {k: one for k, one in categories.items() if k not in own}
        value = product_of(factors)
        for k, one in categories.items():
            value = one.total(
                value,
                None
                if (treatment := how[k]) == "range"
                else treatment.holds
                if isinstance(treatment, Slice)
                else partial(_in_bin, k),
            )
        return at_columns(value, len(self._lowering.layout))

    def _shares_categories(self, term: Summand, piece: Piece) -> bool:
        others = [term.coefficient, *(other.form for other in term.pieces if other is not piece)]
        return any(k in piece.variables for node in others for k in self._columns(node))


def _in_bin(k: int, x: Node) -> Node:
    return (column(f"low{k}") <= x) * (x < column(f"high{k}"))


def _numerical(value: Node, k: int, how: Treatment) -> Node:
    if isinstance(how, Slice):
        axis = f"{len(how.nodes)} in a slice of {k}"
        nodes, weights = table(how.nodes, axis), table(how.weights, axis)
    else:
        axis = f"{how}{k}"
        nodes, weights = column(f"{axis} nodes", axis), column(f"{axis} weights", axis)
    if how == "bin":
        size = column(f"high{k}") - column(f"low{k}")
        nodes, weights = column(f"low{k}") + size * nodes, size * weights
    return integral(substitute(value, {variable(k): nodes}), weights, axis)
