"""This module integrates the pieces and the summands of a model, by the cheapest way that their form allows."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

from keenfit.engine.ir.graph import ONE, ZERO, Node, const, product_of, sum_of
from keenfit.engine.ir.structure import depending_on
from keenfit.engine.runtime.caches import PARTS, cached
from keenfit.errors import InputError
from keenfit.models.model import variable
from keenfit.models.normalisation.dependence import Dependence
from keenfit.models.normalisation.meshes import OnMesh
from keenfit.models.normalisation.numerical import axes_of, on_fixed_nodes, on_moving_nodes
from keenfit.models.normalisation.pieces import Piece, Slice, Summand, Treatment, bin_edges
from keenfit.models.normalisation.separation import by_variable, separate, without_parameters_inside
from keenfit.models.shape import Ends

if TYPE_CHECKING:
    from keenfit.models.normalisation.lowering import Lowering

MOST_JOINT = 3  # variables of one numerical integral; its nodes grow with that power
_MOST_SEPARATED = 16  # integrals that one with given columns is taken apart into
_MOST_EDGES = 8  # that one integral follows; each adds four times the work of fixed nodes

Treatments = Mapping[int, Treatment]


@cached(PARTS)
def _closed_mass(form: Node, k: int) -> Any:
    from keenfit.models.normalisation.closed_forms import closed_mass

    return closed_mass(form, variable(k))


class Integrator:
    """An integrator notes what it has had to integrate numerically, and what it has put on a mesh."""

    def __init__(self, lowering: Lowering, dependence: Dependence) -> None:
        self._lowering = lowering
        self._dependence = dependence
        self.integrands: dict[Node, frozenset[int]] = {}
        self.on_meshes: dict[OnMesh, None] = {}
        self.together: dict[int, int] = {}  # for each variable, the most variables of a formula that it is in

    def written_out(self, form: Node, variables: frozenset[int], normalised: bool) -> Piece:
        """Return the piece of a formula, with its closed integral if it has one."""
        continuous = variables & self._lowering.continuous
        if len(continuous) != 1 or not self._lowering.is_finite(min(continuous)):
            return Piece(form, variables, normalised)
        return Piece(form, variables, normalised, _closed_mass(form, min(continuous)))

    def of_summand(self, summand: Summand, how: Sequence[Treatment]) -> Node:
        """Return the graph of a summand, with its pieces normalised.

        ``how[k]`` says whether variable k is taken at a point, or integrated over a bin, a slice or its range. A
        category is summed over in place of an integral.
        """
        factors = [summand.coefficient]
        to_sum = [k for k in self._lowering.categories if how[k] != "point"]
        for piece in summand.pieces:
            if piece.normalised and self._comes_to_one(piece, summand, how):
                to_sum = [k for k in to_sum if k not in piece.variables]
                continue
            value_or_integral = self.mass(piece, dict(enumerate(how)))
            factors.append(value_or_integral / self.norm(piece) if piece.normalised else value_or_integral)
        value = product_of(factors)
        for k in to_sum:
            value = self._lowering.categories[k].total(value, _condition_on_category(k, how[k]))
        return value

    def _comes_to_one(self, piece: Piece, summand: Summand, how: Sequence[Treatment]) -> bool:
        """Return whether a normalised piece is integrated over its whole range, with no other factor to weigh it."""
        if any(how[k] != "range" for k in piece.variables):
            return False
        if piece.variables <= self._lowering.continuous:
            return True
        others = [summand.coefficient, *(other.form for other in summand.pieces if other is not piece)]
        return all(piece.variables.isdisjoint(self._dependence.columns(node)) for node in others)

    def norm(self, piece: Piece) -> Node:
        """Return a piece's integral over the range, summed over the categories that it is a density in."""
        whole = self.mass(piece, dict.fromkeys(piece.variables, "range"))
        for k, categories in self._lowering.categories.items():
            whole = categories.total(whole) if k in piece.variables else categories.in_each(whole, lambda same: same)
        return whole

    def mass(self, piece: Piece, how: Treatments) -> Node:
        """Return a piece integrated in those of its continuous variables that are not taken at a point."""
        variables = piece.variables & self._lowering.continuous
        ends = {k: self._ends(k, how[k]) for k in sorted(variables, reverse=True) if how[k] != "point"}
        if piece.masses:
            return piece.masses(ends)
        if not ends:
            return piece.form
        if len(variables) > 1:
            return self._in_several_variables(piece.form, variables, how)
        [(k, intervals)] = ends.items()
        if piece.mass:
            return sum_of(piece.mass(a, b) for a, b in intervals)
        if piece.unit_area and intervals == [(None, None)]:
            return ONE
        sizes = [b - a for a, b in intervals if a is not None and b is not None]
        if piece.form is ONE and len(sizes) == len(intervals):
            return sum_of(sizes)
        return self._in_one_variable(piece.form, k, how[k])

    def _ends(self, k: int, how: Treatment) -> Ends:
        if isinstance(how, Slice):
            return [(const(a) if a > -math.inf else None, const(b) if b < math.inf else None) for a, b in how.intervals]
        return self._lowering.intervals(k) if how == "range" else [bin_edges(k)]

    def _in_one_variable(self, form: Node, k: int, how: Treatment) -> Node:
        self.integrands[form] = frozenset([k])
        if how != "range":
            return self._numerical(form, k, how)
        return sum_of(
            factor * self.once_a_pass(self._numerical(part, k, how), is_density=False)
            for factor, part in self._apart_from_given_columns(form, k)
        )

    def _apart_from_given_columns(self, form: Node, k: int) -> list[tuple[Node, Node]]:
        """Return an integrand as pairs of a factor and a part that has fewer given columns, if it is such a sum."""
        given = self._lowering.given
        present = given.intersection(self._dependence.columns(form)) if given else given
        if present:
            outer = depending_on(form, map(variable, present))
            pairs = separate(form, depending_on(form, [variable(k)]), outer.__contains__, _MOST_SEPARATED)
            # A part with no given column is integrated once, and a part with one can go on a mesh.
            most = min(len(present) - 1, 1)
            if pairs and all(len(given.intersection(self._dependence.columns(part))) <= most for _, part in pairs):
                return pairs
        return [(ONE, form)]

    def _in_several_variables(self, form: Node, variables: frozenset[int], how: Treatments) -> Node:
        """Return the integral as a sum of smaller integrals, or else of fixed ones, or else as a whole."""
        for k in variables:
            self.together[k] = max(self.together.get(k, 1), len(variables))
        products = by_variable(form, variables)
        if products is not None:
            # Products with the same coefficient are added first, which keeps the graphs of derivatives small.
            sums: dict[Node, Node] = {}
            for coefficient, factors in products:
                masses = (self.mass(self.written_out(*factor, normalised=False), how) for factor in factors)
                sums[coefficient] = sums.get(coefficient, ZERO) + product_of(masses)
            return sum_of(coefficient * mass for coefficient, mass in sums.items())
        pairs = without_parameters_inside(form, variables)
        if pairs is not None:
            return sum_of(factor * self._in_several_variables(part, variables, how) for factor, part in pairs)
        return self._jointly(form, variables, how)

    def _jointly(self, form: Node, variables: frozenset[int], how: Treatments) -> Node:
        """Return the integral by one rule inside another, with the last variable innermost."""
        if len(variables) > MOST_JOINT:
            raise InputError(
                f"A factor of the model has {len(variables)} variables together, and numerical integrals go up to"
                f" {MOST_JOINT}. Normalise it on simulated events with normalise=, write it as a product of"
                " densities in fewer variables, or name some of them in given=."
            )
        self.integrands[form] = variables
        value = form
        for k in sorted(variables, reverse=True):
            if how[k] != "point":
                value = self._numerical(value, k, how[k])
        return value

    def _edges(self, form: Node, k: int) -> list[Node]:
        """Return the model's moving edges along variable k that are made of this form's parameters and variables."""
        edges = [edge for edge in self._lowering.edges[k] if not edge.varies & ~form.varies]
        if edges:
            columns = set(self._dependence.columns(form))
            edges = [edge for edge in edges if columns.issuperset(self._dependence.columns(edge))]
        return edges if len(edges) <= _MOST_EDGES else []

    def _numerical(self, form: Node, k: int, how: Treatment) -> Node:
        edges = self._edges(form, k)
        if edges:
            return on_moving_nodes(form, k, how, edges)
        return on_fixed_nodes(form, k, how, self._lowering.ends(k) if k in self._lowering.singular else None)

    def once_a_pass(self, node: Node, is_density: bool) -> Node:
        """Return the same value, from a table for each category and a mesh in the one variable that may be left."""
        is_costly = bool(self._lowering.meshed and axes_of(node))

        def on_mesh(direct: Node) -> Node:
            used = self._dependence.columns(direct) if is_costly else []
            if len(used) != 1 or used[0] not in self._lowering.meshed:
                return direct
            meshed = OnMesh(direct, used[0], is_density)
            self.on_meshes[meshed] = None
            return meshed.interpolated()

        build: Callable[[Node], Node] = on_mesh
        for categories in self._lowering.categories.values():
            build = partial(categories.in_each, build=build)
        return build(node)


def _condition_on_category(k: int, how: Treatment) -> Callable[[Node], Node] | None:
    """Return the test of which categories of variable k count, or None if all do."""
    if isinstance(how, Slice):
        return how.holds
    if how == "range":
        return None
    low, high = bin_edges(k)
    return lambda x: (low <= x) * (x < high)
