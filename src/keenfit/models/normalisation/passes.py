"""This module replaces the shapes of a model by arithmetic. Each question about a model gets a pass of its own."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING

from keenfit.engine.ir.graph import ONE, Node, substitute, walk, where
from keenfit.engine.ir.operation import Op
from keenfit.engine.ir.structure import depending_on
from keenfit.errors import InputError
from keenfit.models.convolution.profiles import (
    Profile,
    convolve_profiles,
    mix,
    profile_of_formula,
    profile_of_shape,
    refuse_hidden_edges,
    with_unit_area,
)
from keenfit.models.model import variable
from keenfit.models.normalisation.dependence import Dependence
from keenfit.models.normalisation.masses import Integrator
from keenfit.models.normalisation.pieces import Piece
from keenfit.models.normalisation.separation import coefficients_in
from keenfit.models.shape import SHAPES, End, Ends, is_convolution, shape_of
from keenfit.models.shapes.convolved import mixture_of
from keenfit.models.shapes.two_way import Histogram2D

if TYPE_CHECKING:
    from keenfit.models.normalisation.lowering import Lowering

Mass = Callable[[End, End], Node]


def outermost(root: Node, is_wanted: Callable[[Node], bool]) -> list[Node]:
    """Return the wanted nodes that lie in no other wanted node."""
    around = walk([root], keep=lambda node: not is_wanted(node))
    candidates = dict.fromkeys([root, *(arg for node in around for arg in node.args)])
    return [node for node in candidates if is_wanted(node)]


def outer_shapes(root: Node) -> list[Node]:
    return outermost(root, lambda node: node.op in SHAPES)


def _needs_range(node: Node) -> bool:
    """Return whether a shape or density is normalised on the span even in least squares."""
    if is_convolution(node):
        return _needs_range(node.args[0])
    if node.op is Op.DENSITY:
        return not isinstance(node.payload, Histogram2D)
    return shape_of(node).needs_range


class Pass:
    """A pass lowers the shapes that one question needs. It notes the formulas that it meets in convolutions."""

    def __init__(self, lowering: Lowering) -> None:
        self.lowering = lowering
        self.dependence = Dependence(lowering)
        self.integrator = Integrator(lowering, self.dependence)
        self.formulas: dict[Node, tuple[Node, Node]] = {}
        self._pieces: dict[tuple[Node, bool], Piece] = {}

    def plain(self, node: Node) -> Node:
        """Return the graph as least squares reads it, in which a shape is its ordinary density."""
        return self.without_shapes(node, normalise_all=False)

    def without_shapes(self, node: Node, normalise_all: bool) -> Node:
        """Return the graph with arithmetic for its shapes. With ``normalise_all`` each is normalised on the range."""
        if node not in self.dependence.shaped and node.op not in SHAPES:
            return node
        return substitute(node, {shape: self._value(shape, normalise_all) for shape in outer_shapes(node)})

    def _value(self, node: Node, normalise_all: bool) -> Node:
        piece = self.piece(node, normalise_all)
        if normalise_all or _needs_range(node):
            return piece.form / self.integrator.norm(piece)
        area = shape_of(node).area(*map(self.plain, node.args[1:])) if node.op is Op.SHAPE else None
        return piece.form if area is None else piece.form / area

    def piece(self, node: Node, normalise_all: bool = False) -> Piece:
        """Return the piece of a shape or a density. ``normalise_all`` is for the shapes inside it."""
        key = (node, normalise_all)
        if key not in self._pieces:
            self._pieces[key] = self._new_piece(node, normalise_all)
        return self._pieces[key]

    def _new_piece(self, node: Node, normalise_all: bool) -> Piece:
        if is_convolution(node):
            return self._of_convolution(node)
        if isinstance(node.payload, Histogram2D):
            return self._of_two_way_histogram(node)
        if node.op is Op.SHAPE:
            return self._of_shape(node, normalise_all)
        form = self.without_shapes(node.args[0], normalise_all)
        variables = self.dependence.variables(node) or self.lowering.fitted
        return self.integrator.written_out(form, variables, normalised=True)

    def _of_shape(self, node: Node, normalise_all: bool) -> Piece:
        x, *args = (self.without_shapes(arg, normalise_all) for arg in node.args)
        shape = shape_of(node)
        span = self.lowering.span(node)
        piece = Piece(shape.density(x, span, *args), self.dependence.variables(node), True)
        continuous = self.dependence.continuous(node.args[0])
        if len(continuous) != 1 or any(map(self.dependence.continuous, node.args[1:])):
            return piece
        closed = shape.mass
        if closed is None:
            return piece._replace(unit_area=shape.unit_area and x.op is Op.SYMBOL)
        return piece._replace(mass=self._by_substitution(lambda a, b: closed(a, b, span, *args), x, min(continuous)))

    def _by_substitution(self, mass: Mass, argument: Node, k: int) -> Mass | None:
        """Return a shape's mass in variable k from that in its own argument, if this is linear, as x - x0 is."""
        x = variable(k)
        coefficients = coefficients_in(argument, x)
        if coefficients is None or len(coefficients) != 2:
            return None
        slope = coefficients[1]

        def image(end: End) -> End:
            return None if end is None else substitute(argument, {x: end})

        def with_either_sign(a: End, b: End) -> Node:
            assert a is not None and b is not None
            return mass(image(where(slope < 0, b, a)), image(where(slope < 0, a, b))) / abs(slope)

        if slope.op is Op.CONST and slope.payload > 0:
            return lambda a, b: mass(image(a), image(b)) / slope
        return with_either_sign if self.lowering.is_finite(k) else None

    def _of_two_way_histogram(self, node: Node) -> Piece:
        if any(arg.op is not Op.SYMBOL for arg in node.args) or node.args[0] is node.args[1]:
            raise InputError("of= in a histogram of two variables must name two columns of the data.")
        histogram: Histogram2D = node.payload
        axes = [self.dependence.columns(arg)[0] for arg in node.args]

        def masses(ends: Mapping[int, Ends]) -> Node:
            return histogram.mass([ends.get(k, variable(k)) for k in axes])

        return Piece(masses({}), self.dependence.variables(node), True, masses=masses)

    def _of_convolution(self, node: Node) -> Piece:
        x = node.args[2]
        profile = self._profile(node, x)
        form = profile.at(x)
        if profile.depth and min(self.dependence.variables(x)) in self.lowering.meshed:
            form = self.integrator.once_a_pass(form, is_density=True)
        is_in_x_alone = self.dependence.continuous(node) == self.dependence.continuous(x)
        return Piece(form, self.dependence.variables(node), True, profile.mass if is_in_x_alone else None)

    def _profile(self, node: Node, x: Node) -> Profile:
        """Return a convolution, or an argument of one, as a function of its variable."""
        if len(self.dependence.continuous(x)) != 1:
            raise InputError("convolve must be of a continuous variable of the fit.")
        if is_convolution(node):
            return self._convolved(node, x)
        is_plain_shape = node.op is Op.SHAPE and node.args[0] is x and depending_on(node, [x]).isdisjoint(node.args[1:])
        if is_plain_shape:
            args = [self.plain(arg) for arg in node.args[1:]]
            return profile_of_shape(shape_of(node), self.lowering.span(node), args)
        refuse_hidden_edges(node, x)
        form = self.plain(node.args[0] if node.op is Op.DENSITY else node)
        self.formulas[node] = (form, x)
        low, high = self.lowering.ends(*self.dependence.continuous(x))
        size = ONE if low is None or high is None else high - low
        return profile_of_formula(form, x, size, self.lowering.rule.landmarks(node))

    def _convolved(self, node: Node, x: Node) -> Profile:
        nodes = self.lowering.rule.nodes
        truth = self._profile(node.args[0], x)
        parts = []
        for weight, part in mixture_of(node.args[1], x):
            resolution = self._profile(part, x)
            if part.op is Op.DENSITY and not is_convolution(part):
                resolution = with_unit_area(resolution, nodes)
            parts.append((weight, convolve_profiles(truth, resolution, nodes)))
        return mix(parts)

    def convolutions(self) -> tuple[tuple[int, Profile], ...]:
        """Return the outermost convolutions that need a quadrature, each after its variable."""
        found = []
        for node in outermost(self.lowering.root, is_convolution):
            x = node.args[2]
            profile = self._profile(node, x)
            if profile.depth:
                found.append((min(self.dependence.variables(x)), profile))
        return tuple(found)
