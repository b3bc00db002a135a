"""This module turns a model into plain graphs: its values, and its integrals over a range or over bins."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from keenfit.engine.ir.graph import IN_SUMS, Node, const, scalar, substitute, sum_of, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import depending_on
from keenfit.engine.runtime.caches import MODELS, PARTS, FrozenDict, cached
from keenfit.errors import InputError
from keenfit.models.convolution.profiles import Profile
from keenfit.models.convolution.rules import ConvolutionRule
from keenfit.models.formula import DEEPEST
from keenfit.models.model import variable
from keenfit.models.normalisation.categories import Categories
from keenfit.models.normalisation.dependence import with_shapes
from keenfit.models.normalisation.edges import may_have_singular_ends, moving_edges
from keenfit.models.normalisation.meshes import OnMesh
from keenfit.models.normalisation.numerical import is_over_a_range
from keenfit.models.normalisation.passes import Pass
from keenfit.models.normalisation.pieces import Piece, Slice, Summand, Treatment, at_columns
from keenfit.models.normalisation.separation import with_parameters
from keenfit.models.normalisation.summands import summands_of
from keenfit.models.shape import SHAPES, WHOLE_LINE, Ends, Span, shape_of
from keenfit.models.shapes.two_way import Histogram2D
from keenfit.models.tables import Contents

# A layout says for each variable which ends of its intervals are finite. A given variable has no intervals.
Layout = tuple[tuple[tuple[bool, bool], ...] | Categories, ...]


@cached(MODELS)
def lower(root: Node, layout: Layout, rule: ConvolutionRule, meshed: frozenset[int], kind: type[Lowering]) -> Lowering:
    """Return the one lowering of this kind for a model on a range with this layout."""
    shaped = with_shapes(root)
    _refuse_deep_nesting(root, shaped)
    fitted = frozenset(k for k, intervals in enumerate(layout) if intervals)
    categories = FrozenDict({one.k: one for one in layout if isinstance(one, Categories)})
    return kind(
        root,
        layout,
        rule,
        meshed,
        fitted,
        continuous=fitted.difference(categories),
        categories=categories,
        moving=tuple(frozenset(depending_on(root, [variable(k)])) for k in range(len(layout))),
        shaped=frozenset(shaped),
        contents=Contents([root, *_tables_of_shapes(root)]),
    )


def _refuse_deep_nesting(root: Node, shaped: set[Node]) -> None:
    """Refuse a model that would overflow the stack. A level is a shape inside a shape, or a sum inside a product."""
    depths: dict[Node, int] = {}
    for node in walk([root], keep=shaped.__contains__):
        depth = 0
        for arg in shaped.intersection(node.args):
            is_sum_in_product = arg.op in IN_SUMS and node.op not in IN_SUMS
            depth = max(depth, depths[arg] + int(is_sum_in_product))
        depths[node] = depth + int(node.op in SHAPES)
        if depths[node] > DEEPEST:
            raise InputError(f"The shapes of the model are nested more than {DEEPEST} deep.")


def _tables_of_shapes(root: Node) -> list[Node]:
    tables: list[Node] = []
    for node in walk([root]):
        if node.op is Op.SHAPE:
            tables += shape_of(node).tables
        elif isinstance(node.payload, Histogram2D):
            tables += node.payload.tables
    return tables


class Numerics(NamedTuple):
    """This is the numerical work that a model needs."""

    integrands: Mapping[Node, frozenset[int]]  # what is integrated numerically, and in which variables
    on_meshes: tuple[OnMesh, ...]  # what is interpolated
    together: Mapping[int, int]  # for a variable, the most variables of a formula that it is in, if that has several


@dataclass(frozen=True, eq=False)
class Lowering:
    """A lowering is one model on one kind of range. The numbers of the range arrive at run time, so it is made once.

    Each question is answered by a pass of its own, so no answer depends on what was asked before.
    """

    root: Node
    layout: Layout
    rule: ConvolutionRule
    meshed: frozenset[int]  # the variables in which what is costly is interpolated
    fitted: frozenset[int]  # the variables that have a range
    continuous: frozenset[int]  # the fitted variables that are no categories
    categories: Mapping[int, Categories]
    moving: tuple[frozenset[Node], ...]  # for each variable, the nodes that depend on it
    shaped: frozenset[Node]  # the nodes with a shape in them
    contents: Contents

    @property
    def given(self) -> frozenset[int]:
        """Return the variables that are known for each event, and have no range."""
        return frozenset(range(len(self.layout))) - self.fitted

    def intervals(self, k: int) -> Ends:
        """Return the ends of each interval of a variable's range, as graphs."""
        own = self.layout[k]
        if isinstance(own, Categories):
            return [(const(own.values[0]), const(own.values[-1]))]
        return [
            (scalar(f"low{k}.{j}") if has_low else None, scalar(f"high{k}.{j}") if has_high else None)
            for j, (has_low, has_high) in enumerate(own)
        ]

    def ends(self, k: int) -> Span:
        intervals = self.intervals(k)
        return Span(intervals[0][0], intervals[-1][1])

    def is_finite(self, k: int) -> bool:
        return None not in self.ends(k)

    def span(self, shape: Node) -> Span:
        """Return the span of a shape's variable. That of an expression, such as log(x), is the image of the span."""
        argument = shape.args[0]
        fitted = [k for k in self.fitted if argument in self.moving[k]]
        variables = [k for k in fitted if k in self.continuous] or fitted
        if len(variables) == 1:
            [k] = variables
            return Span(*(None if end is None else substitute(argument, {variable(k): end}) for end in self.ends(k)))
        if shape_of(shape).needs_range or not any(argument in moving for moving in self.moving):
            raise InputError(f"of= in {shape_of(shape).name} must be a variable of the fit, or an expression of one.")
        return WHOLE_LINE

    @property
    @cached(MODELS)
    def edges(self) -> Mapping[int, tuple[Node, ...]]:
        """Return for each continuous variable the places of the edges that move along it."""
        return FrozenDict({k: moving_edges(self.root, k, self.given) for k in self.continuous})

    @property
    @cached(MODELS)
    def singular(self) -> frozenset[int]:
        """Return the variables whose rules are bent towards the ends of the range.

        A single variable needs no bending, since it can afford ladders of panels. Moving edges bend the rules anyway.
        """
        if len(self.continuous) < 2:
            return frozenset()
        return frozenset(k for k in self.continuous if not self.edges[k] and may_have_singular_ends(self.root, k))

    @cached(PARTS)
    def everywhere(self, treatment: Treatment) -> tuple[Treatment, ...]:
        """Return this treatment for each fitted variable, and a point for each given one."""
        return tuple(treatment if k in self.fitted else "point" for k in range(len(self.layout)))

    def along(self, k: int, treatment: Treatment, slices: Mapping[int, Slice] = FrozenDict()) -> tuple[Treatment, ...]:
        """Return this treatment for one variable, and the whole range for the others unless they have slices."""
        return tuple(treatment if j == k else slices.get(j, other) for j, other in enumerate(self.everywhere("range")))

    @cached(PARTS)
    def plain(self, node: Node) -> Node:
        """Return the graph as least squares reads it, in which a shape is its ordinary density."""
        return self.contents.at_run_time(Pass(self).plain(node))

    @property
    @cached(MODELS)
    def terms(self) -> tuple[Summand, ...]:
        """Return the model as a sum. Each outermost shape, or product with a shape, is normalised on the range."""
        return summands_of(Pass(self))

    @cached(PARTS)
    def term(self, summand: Summand, how: tuple[Treatment, ...]) -> Node:
        """Return one summand, integrated over the range or over bins in some variables, and at points in the others."""
        known = {node: scalar(name) for name, node in self.constant_integrals.items()}
        return substitute(self._in_full(summand, how), known)

    def _in_full(self, summand: Summand, how: tuple[Treatment, ...]) -> Node:
        return self.ready_to_run(Pass(self).integrator.of_summand(summand, how))

    def ready_to_run(self, graph: Node) -> Node:
        """Return the graph with columns for its variables, and with its tables read at run time."""
        return self.contents.at_run_time(at_columns(graph, len(self.layout)))

    @cached(PARTS)
    def integrated(self, *how: Treatment) -> Node:
        """Return the whole density, with each variable treated as ``how`` says."""
        return sum_of(self.term(summand, how) for summand in self.terms)

    @property
    @cached(MODELS)
    def constant_integrals(self) -> Mapping[str, Node]:
        """Return the density's joint integrals over the range that no parameter enters, under the names of scalars.

        A prediction works them out once, so that a pass over the data does not.
        """
        if len(self.continuous) < 2:
            return FrozenDict()
        treatments = [self.everywhere("point"), self.everywhere("range")]
        graphs = [self._in_full(summand, how) for summand in self.terms for how in treatments]
        fitted = with_parameters(graphs)
        sums = [node for node in walk(graphs) if node.op in (Op.SUM, Op.LARGEST) and not node.axes]
        constant = [node for node in sums if node not in fitted and _is_joint(node)]
        return FrozenDict({f"integral {j}": node for j, node in enumerate(constant)})

    @cached(MODELS)
    def numerics(self, as_density: bool) -> Numerics:
        """Return the numerical work that the model needs as a density, or else as a curve."""
        work = Pass(self)
        if as_density:
            for treatment, summand in itertools.product(("point", "range"), summands_of(work)):
                work.integrator.of_summand(summand, self.everywhere(treatment))
        else:
            work.plain(self.root)
        return numerics_of(work)

    @cached(PARTS)
    def marginal(self, form: Node, variables: frozenset[int], k: int) -> Node:
        """Return an integrand, integrated over the range in all its variables but one."""
        how = dict(enumerate(self.along(k, "point")))
        return self.ready_to_run(Pass(self).integrator.mass(Piece(form, variables, False), how))

    @property
    @cached(MODELS)
    def convolutions(self) -> tuple[tuple[int, Profile], ...]:
        """Return the outermost convolutions that need a quadrature, each after its variable."""
        return Pass(self).convolutions()

    @property
    @cached(MODELS)
    def formulas(self) -> Mapping[Node, tuple[Node, Node]]:
        """Return the hand-written arguments of convolutions, each with its graph and its variable."""
        work = Pass(self)
        work.convolutions()
        return FrozenDict(work.formulas)


def numerics_of(work: Pass) -> Numerics:
    """Return the numerical work that a pass has met so far."""
    integrator = work.integrator
    return Numerics(FrozenDict(integrator.integrands), tuple(integrator.on_meshes), FrozenDict(integrator.together))


def _is_joint(reduction: Node) -> bool:
    """Return whether a sum, or the largest value that scales it, runs over the ranges of several variables."""
    axes = {axis for node in walk([reduction]) for axis in node.axes}
    return sum(map(is_over_a_range, axes)) > 1
