"""Shapes into plain graphs: their normalisation on a range, and their integrals over it or over bins."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from keenfit.engine.ir.graph import (
    IN_SUMS,
    ONE,
    Node,
    column,
    factors_of,
    product_of,
    scalar,
    substitute,
    sum_of,
    terms_of,
    transform,
    walk,
)
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.scaling import integral
from keenfit.engine.ir.structure import depending_on
from keenfit.engine.math.special import vectorise
from keenfit.engine.runtime.caches import MODELS, PARTS, FrozenDict, cached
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
from keenfit.models.convolution.rules import ConvolutionRule
from keenfit.models.formula import DEEPEST
from keenfit.models.model import variable
from keenfit.models.shape import SHAPES, Span, is_convolution, shape_of
from keenfit.models.shapes.convolved import mixture_of

# For each variable, which ends of each of its intervals are finite. A variable that is only given has no intervals.
Layout = tuple[tuple[tuple[bool, bool], ...], ...]
Treatment = Literal["point", "range", "bin"]
_MOST_TERMS = 512  # a product of sums multiplies out to exponentially many
MOST_JOINT = 3  # variables of one numerical integral; its nodes grow with that power


class Piece(NamedTuple):
    """A factor in some variables. ``mass(a, b)`` is its integral, if that is closed."""

    form: Node
    variables: frozenset[int]
    normalised: bool
    mass: Callable[[Node | None, Node | None], Node] | None = None
    unit_area: bool = False


class Summand(NamedTuple):
    """A coefficient times pieces in different variables. ``source`` is what the user wrote for the pieces."""

    coefficient: Node
    pieces: tuple[Piece, ...]
    source: Node

    @property
    def normalised(self) -> bool:
        return bool(self.pieces) and all(piece.normalised for piece in self.pieces)


def at_columns(node: Node, count: int) -> Node:
    return transform([node], vectorise, {variable(k): column(f"x{k}") for k in range(count)})[0]


@cached(PARTS)
def _closed_mass(form: Node, k: int) -> Any:
    from keenfit.models.normalisation.closed_forms import closed_mass

    return closed_mass(form, variable(k))


def _needs_range(node: Node) -> bool:
    if is_convolution(node):
        return _needs_range(node.args[0])
    return node.op is Op.DENSITY or shape_of(node).needs_range


def _refuse_deep_nesting(root: Node, shaped: set[Node]) -> None:
    """A level is a shape inside a shape, or a sum inside a product."""
    depths: dict[Node, int] = {}
    for node in walk([root], keep=shaped.__contains__):
        is_sum, is_shape = node.op in IN_SUMS, node.op in SHAPES
        depths[node] = is_shape + max(
            [depths[arg] + (not is_sum and arg.op in IN_SUMS) for arg in node.args if arg in shaped],
            default=0,
        )
        if depths[node] > DEEPEST:
            raise InputError(f"The shapes of the model are nested more than {DEEPEST} deep.")


@cached(MODELS)
def lower(root: Node, layout: Layout, rule: ConvolutionRule) -> Lowering:
    shaped = depending_on(root, [node for node in walk([root]) if node.op in SHAPES])
    _refuse_deep_nesting(root, shaped)
    moving = tuple(frozenset(depending_on(root, [variable(k)])) for k in range(len(layout)))
    fitted = frozenset(k for k, intervals in enumerate(layout) if intervals)
    return Lowering(root, layout, rule, fitted, moving, frozenset(shaped))


@dataclass(frozen=True, eq=False)
class Lowering:
    """One model on one kind of range. The numbers of the range arrive at run time, so this is made once.

    ``moving`` has the nodes that depend on each variable, and ``shaped`` those with a shape in them. Each question is
    answered by a pass of its own, so no answer depends on what was asked before.
    """

    root: Node
    layout: Layout
    rule: ConvolutionRule
    fitted: frozenset[int]
    moving: tuple[frozenset[Node], ...]
    shaped: frozenset[Node]

    def span(self, shape: Node) -> Span:
        """The span of a shape's variable. Of an expression, such as log(x), it is the image of the variable's span."""
        variables = [k for k, moving in enumerate(self.moving) if shape.args[0] in moving and k in self.fitted]
        if len(variables) != 1:
            if shape_of(shape).needs_range or not any(shape.args[0] in moving for moving in self.moving):
                raise InputError(
                    f"of= in {shape_of(shape).name} must be a variable of the fit, or an expression of one."
                )
            return Span(None, None)
        ends = self.intervals(variables[0])
        return Span(
            *(
                None if end is None else substitute(shape.args[0], {variable(variables[0]): end})
                for end in (ends[0][0], ends[-1][1])
            )
        )

    def intervals(self, k: int) -> list[tuple[Node | None, Node | None]]:
        return [
            (scalar(f"low{k}.{j}") if low else None, scalar(f"high{k}.{j}") if high else None)
            for j, (low, high) in enumerate(self.layout[k])
        ]

    @cached(PARTS)
    def everywhere(self, treatment: Treatment) -> tuple[Treatment, ...]:
        return tuple(treatment if k in self.fitted else "point" for k in range(len(self.layout)))

    def along(self, k: int, treatment: Treatment) -> tuple[Treatment, ...]:
        """This treatment of one variable, and the whole range of the others."""
        return tuple(treatment if j == k else other for j, other in enumerate(self.everywhere("range")))

    @cached(PARTS)
    def plain(self, node: Node) -> Node:
        """The graph as least squares reads it: a shape is its ordinary density."""
        return _Pass(self).plain(node)

    @property
    @cached(MODELS)
    def terms(self) -> tuple[Summand, ...]:
        """The model as a sum. Each outermost shape or product with a shape in it is normalised on the range."""
        return _Pass(self).terms()

    def term(self, term: Summand, how: Sequence[Treatment]) -> Node:
        """One term, integrated over the range or over bins in some variables, and at the points in the others."""
        return _Pass(self).term(term, how)

    @cached(PARTS)
    def integrated(self, *how: Treatment) -> Node:
        return sum_of(self.term(term, how) for term in self.terms)

    @cached(MODELS)
    def integrands(self, as_density: bool) -> Mapping[Node, frozenset[int]]:
        """What is integrated numerically, and in which variables."""
        work = _Pass(self)
        if not as_density:
            work.plain(self.root)
            return FrozenDict(work.integrands)
        for treatment, term in itertools.product(("point", "range"), work.terms()):
            work.term(term, self.everywhere(treatment))
        return FrozenDict(work.integrands)

    def marginal(self, form: Node, variables: frozenset[int], k: int) -> Node:
        """An integrand, integrated over the range in all its variables but one."""
        return _Pass(self).mass(Piece(form, variables, False), dict(enumerate(self.along(k, "point"))))

    @property
    @cached(MODELS)
    def convolutions(self) -> tuple[tuple[int, Factor], ...]:
        """The outermost ones that need a quadrature, each with its variable."""
        return _Pass(self).convolutions()

    @property
    @cached(MODELS)
    def formulas(self) -> Mapping[Node, tuple[Node, Node]]:
        """The hand-written factors of convolutions, each with its graph and its variable."""
        work = _Pass(self)
        work.convolutions()
        return FrozenDict(work.formulas)


class _Pass:
    """Lowers what one question needs, and notes the integrands and hand-written factors that it meets on the way."""

    def __init__(self, lowering: Lowering) -> None:
        self._lowering, self._moving, self._shaped = lowering, list(lowering.moving), lowering.shaped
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
                new[part] = piece.form / self.mass(piece, dict.fromkeys(piece.variables, "range"))
            elif part.op is Op.SHAPE and not (shape := shape_of(part)).unit_area and shape.mass:
                new[part] = piece.form / shape.mass(None, None, Span(None, None), *map(self.plain, part.args[1:]))
            else:
                new[part] = piece.form
        return substitute(node, new)

    def _variables(self, node: Node) -> frozenset[int]:
        return frozenset(k for k in self._lowering.fitted if node in self._moving[k])

    def _piece(self, node: Node, normalise_all: bool = False) -> Piece:
        if (node, normalise_all) not in self._pieces:
            self._pieces[node, normalise_all] = self._new_piece(node, normalise_all)
        return self._pieces[node, normalise_all]

    def _new_piece(self, node: Node, normalise_all: bool) -> Piece:
        if is_convolution(node):
            x, profile = node.args[2], self._profile(node, node.args[2])
            closed = self._variables(node) == self._variables(x)
            return Piece(profile.at(x), self._variables(node), True, profile.mass if closed else None)
        x, *args = (self._without_shapes(arg, normalise_all) for arg in node.args)
        if node.op is Op.DENSITY:
            return self._written_out(x, self._variables(node) or self._lowering.fitted, True)
        shape, span = shape_of(node), self._lowering.span(node)
        piece = Piece(shape.density(x, span, *args), self._variables(node), True)
        if x.op is not Op.SYMBOL or not piece.variables or any(map(self._variables, node.args[1:])):
            return piece
        if mass := shape.mass:
            return piece._replace(mass=lambda a, b: mass(a, b, span, *args))
        return piece._replace(unit_area=shape.unit_area)

    def _written_out(self, form: Node, variables: frozenset[int], normalised: bool) -> Piece:
        is_finite = len(variables) == 1 and all(map(all, self._lowering.layout[min(variables)]))
        return Piece(form, variables, normalised, _closed_mass(form, min(variables)) if is_finite else None)

    def _profile(self, node: Node, x: Node) -> Factor:
        """An argument of a convolution, or a whole one, as a function of its variable."""
        if len(variables := self._variables(x)) != 1:
            raise InputError("convolve must be of a variable of the fit.")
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

    def mass(self, piece: Piece, how: Mapping[int, Treatment]) -> Node:
        value = piece.form
        for k in sorted(piece.variables, reverse=True):
            if how[k] == "point":
                continue
            ends = self._lowering.intervals(k) if how[k] == "range" else [(column(f"low{k}"), column(f"high{k}"))]
            if piece.mass:
                return sum_of(piece.mass(a, b) for a, b in ends)
            if piece.unit_area and ends == [(None, None)]:
                return ONE
            if piece.form is ONE and all(end is not None for pair in ends for end in pair):
                value = value * sum_of(b - a for a, b in ends if a is not None and b is not None)
                continue
            if len(piece.variables) > MOST_JOINT:
                raise InputError(
                    f"A factor of the model has {len(piece.variables)} variables together, and numerical integrals go"
                    f" up to {MOST_JOINT}. Write it as a product of densities in fewer, or name some of them in given=."
                )
            self.integrands[piece.form] = piece.variables
            axis = f"{how[k]}{k}"
            nodes, weights = column(f"{axis} nodes", axis), column(f"{axis} weights", axis)
            if how[k] == "bin":
                size = column(f"high{k}") - column(f"low{k}")
                nodes, weights = column(f"low{k}") + size * nodes, size * weights
            value = integral(substitute(value, {variable(k): nodes}), weights, axis)
        return value

    def terms(self) -> tuple[Summand, ...]:
        terms = []
        for term in self._terms(self._lowering.root):
            missing = self._lowering.fitted.difference(*(piece.variables for piece in term.pieces))
            flat = tuple(Piece(ONE, frozenset([k]), term.normalised) for k in sorted(missing))
            terms.append(term._replace(pieces=term.pieces + flat))
        return tuple(terms)

    def _terms(self, node: Node) -> list[Summand]:
        variables = self._variables(node)
        if node.op in SHAPES:
            return [Summand(ONE, (self._piece(node),), node)]
        if not variables and node not in self._shaped:
            return [Summand(node, (), ONE)]
        if node.op in IN_SUMS:
            return [
                t._replace(coefficient=sign * t.coefficient) for sign, part in terms_of(node) for t in self._terms(part)
            ]
        if node not in self._shaped:
            return [Summand(ONE, (self._written_out(node, variables, False),), node)]
        groups = self._independent_factors(node)
        if len(groups) == 1:
            return [Summand(ONE, (Piece(self._without_shapes(node, normalise_all=True), variables, True),), node)]
        sums = [self._terms(group) for group in groups]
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
        for power, factor in factors_of(node):
            variables, product = self._variables(factor), factor**power
            for other in [group for group in groups if group[0] & variables]:
                groups.remove(other)
                variables, product = variables | other[0], other[1] * product
            groups.append((variables, product))
        if len(groups) > 1:
            for variables, product in groups:  # these nodes are new, so what they depend on is not yet known
                for k in variables:
                    self._moving[k] |= depending_on(product, [variable(k)])
                self._shaped |= depending_on(product, [part for part in walk([product]) if part.op in SHAPES])
        return [product for _, product in groups]

    def term(self, term: Summand, how: Sequence[Treatment]) -> Node:
        factors, chosen, whole = [term.coefficient], dict(enumerate(how)), dict.fromkeys(self._lowering.fitted, "range")
        for piece in term.pieces:
            if not piece.normalised:
                factors.append(self.mass(piece, chosen))
            elif any(how[k] != "range" for k in piece.variables):
                factors.append(self.mass(piece, chosen) / self.mass(piece, whole))  # type: ignore[arg-type]
        return at_columns(product_of(factors), len(self._lowering.layout))
