"""Shapes into plain graphs: their normalisation on a range, and their integrals over it or over bins."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass

from keenfit.engine.ir.graph import (
    IN_SUMS,
    Node,
    const,
    scalar,
    substitute,
    sum_of,
    walk,
)
from keenfit.engine.ir.structure import depending_on
from keenfit.engine.runtime.caches import MODELS, PARTS, FrozenDict, cached
from keenfit.errors import InputError
from keenfit.models.convolution.profiles import (
    Factor,
)
from keenfit.models.convolution.rules import ConvolutionRule
from keenfit.models.formula import DEEPEST
from keenfit.models.model import variable
from keenfit.models.normalisation.categories import Categories
from keenfit.models.normalisation.meshes import Tabulated
from keenfit.models.normalisation.passes import Pass
from keenfit.models.normalisation.pieces import Ends, Piece, Slice, Summand, Treatment, at_columns
from keenfit.models.shape import SHAPES, Span, shape_of

# For each variable, which ends of each of its intervals are finite. A variable that is only given has no intervals.
Layout = tuple[tuple[tuple[bool, bool], ...] | Categories, ...]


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
def lower(root: Node, layout: Layout, rule: ConvolutionRule, meshed: frozenset[int], kind: type[Lowering]) -> Lowering:
    shaped = depending_on(root, [node for node in walk([root]) if node.op in SHAPES])
    _refuse_deep_nesting(root, shaped)
    moving = tuple(frozenset(depending_on(root, [variable(k)])) for k in range(len(layout)))
    fitted = frozenset(k for k, intervals in enumerate(layout) if intervals)
    categories = FrozenDict({one.k: one for one in layout if isinstance(one, Categories)})
    return kind(
        root, layout, rule, meshed, fitted, fitted.difference(categories), categories, moving, frozenset(shaped)
    )


@dataclass(frozen=True, eq=False)
class Lowering:
    """One model on one kind of range. The numbers of the range arrive at run time, so this is made once.

    ``moving`` has the nodes that depend on each variable, and ``shaped`` those with a shape in them. Each question is
    answered by a pass of its own, so no answer depends on what was asked before. What is costly in one of the
    ``meshed`` variables is interpolated.
    """

    root: Node
    layout: Layout
    rule: ConvolutionRule
    meshed: frozenset[int]
    fitted: frozenset[int]
    continuous: frozenset[int]
    categories: Mapping[int, Categories]
    moving: tuple[frozenset[Node], ...]
    shaped: frozenset[Node]

    def span(self, shape: Node) -> Span:
        """The span of a shape's variable. Of an expression, such as log(x), it is the image of the variable's span."""
        variables = [k for k in self.fitted if shape.args[0] in self.moving[k]]
        variables = [k for k in variables if k in self.continuous] or variables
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

    def intervals(self, k: int) -> Ends:
        if isinstance(own := self.layout[k], Categories):
            return [(const(own.values[0]), const(own.values[-1]))]
        return [
            (scalar(f"low{k}.{j}") if low else None, scalar(f"high{k}.{j}") if high else None)
            for j, (low, high) in enumerate(own)
        ]

    @cached(PARTS)
    def everywhere(self, treatment: Treatment) -> tuple[Treatment, ...]:
        return tuple(treatment if k in self.fitted else "point" for k in range(len(self.layout)))

    def along(self, k: int, treatment: Treatment, slices: Mapping[int, Slice] = FrozenDict()) -> tuple[Treatment, ...]:
        """This treatment of one variable, and the whole range of the others unless they have slices."""
        return tuple(treatment if j == k else slices.get(j, other) for j, other in enumerate(self.everywhere("range")))

    @cached(PARTS)
    def plain(self, node: Node) -> Node:
        """The graph as least squares reads it: a shape is its ordinary density."""
        return Pass(self).plain(node)

    @property
    @cached(MODELS)
    def terms(self) -> tuple[Summand, ...]:
        """The model as a sum. Each outermost shape or product with a shape in it is normalised on the range."""
        return Pass(self).terms()

    @cached(PARTS)
    def term(self, term: Summand, how: tuple[Treatment, ...]) -> Node:
        """One term, integrated over the range or over bins in some variables, and at the points in the others."""
        return Pass(self).term(term, how)

    @cached(PARTS)
    def integrated(self, *how: Treatment) -> Node:
        return sum_of(self.term(term, how) for term in self.terms)

    @cached(MODELS)
    def integrands(self, as_density: bool) -> Mapping[Node, frozenset[int]]:
        """What is integrated numerically, and in which variables."""
        return FrozenDict(self._whole_pass(as_density).integrands)

    @cached(MODELS)
    def tabulated(self, as_density: bool) -> tuple[Tabulated, ...]:
        """What is interpolated."""
        return tuple(self._whole_pass(as_density).tabulated)

    def inner_integrands(self) -> Mapping[Node, frozenset[int]]:
        work = Pass(self)
        work.terms()
        return work.integrands

    def _whole_pass(self, as_density: bool) -> Pass:
        work = Pass(self)
        if not as_density:
            work.plain(self.root)
        for treatment, term in itertools.product(("point", "range"), work.terms() if as_density else ()):
            work.term(term, self.everywhere(treatment))
        return work

    @cached(PARTS)
    def marginal(self, form: Node, variables: frozenset[int], k: int) -> Node:
        """An integrand, integrated over the range in all its variables but one."""
        mass = Pass(self).mass(Piece(form, variables, False), dict(enumerate(self.along(k, "point"))))
        return at_columns(mass, len(self.layout))

    @property
    @cached(MODELS)
    def convolutions(self) -> tuple[tuple[int, Factor], ...]:
        """The outermost ones that need a quadrature, each with its variable."""
        return Pass(self).convolutions()

    @property
    @cached(MODELS)
    def formulas(self) -> Mapping[Node, tuple[Node, Node]]:
        """The hand-written factors of convolutions, each with its graph and its variable."""
        work = Pass(self)
        work.convolutions()
        return FrozenDict(work.formulas)
