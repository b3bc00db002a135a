"""This module writes a density as a sum, in which each outermost shape or product is normalised by itself."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING

from keenfit.engine.ir.graph import IN_SUMS, ONE, ZERO, Node, factors_of, product_of, terms_of, where
from keenfit.engine.ir.operation import Op
from keenfit.errors import InputError
from keenfit.models.normalisation.pieces import Piece, Summand
from keenfit.models.normalisation.separation import Factor, gathered
from keenfit.models.shape import SHAPES

if TYPE_CHECKING:
    from keenfit.models.normalisation.passes import Pass

_MOST_SUMMANDS = 512  # a product of sums multiplies out to exponentially many


def summands_of(work: Pass) -> tuple[Summand, ...]:
    """Return the summands of the model. Each is flat in the continuous variables that it does not mention."""
    summands = []
    for summand in _Expander(work).expand(work.lowering.root):
        missing = work.lowering.continuous.difference(*(piece.variables for piece in summand.pieces))
        flat = tuple(Piece(ONE, frozenset([k]), summand.normalised) for k in sorted(missing))
        summands.append(summand._replace(pieces=summand.pieces + flat))
    return tuple(summands)


class _Expander:
    def __init__(self, work: Pass) -> None:
        self._work = work
        self._dependence = work.dependence

    def expand(self, node: Node) -> list[Summand]:
        """Return summands that add up to the node."""
        has_shapes = node in self._dependence.shaped
        if node.op in SHAPES:
            return [Summand(ONE, (self._work.piece(node),), node)]
        if not has_shapes and not self._dependence.continuous(node):
            return [Summand(node, (), ONE)]
        if has_shapes and self._is_choice_by_category(node):
            test, if_true, if_false = node.args
            return self._weighted([(where(test, 1, 0), if_true), (where(test, 0, 1), if_false)])
        if node.op in IN_SUMS:
            return self._weighted(terms_of(node))
        return self._of_product(node) if has_shapes else [self._written_out(node)]

    def _is_choice_by_category(self, node: Node) -> bool:
        if node.op is not Op.WHERE:
            return False
        test = node.args[0]
        return bool(self._dependence.variables(test)) and not self._dependence.continuous(test)

    def _weighted(self, parts: Sequence[tuple[Node | int, Node]]) -> list[Summand]:
        """Return the summands of several nodes, each of which comes after its weight."""
        summands = []
        for weight, part in parts:
            if part is not ZERO:
                summands += [one._replace(coefficient=weight * one.coefficient) for one in self.expand(part)]
        return summands

    def _written_out(self, node: Node) -> Summand:
        piece = self._work.integrator.written_out(node, self._dependence.variables(node), normalised=False)
        return Summand(ONE, (piece,), node)

    def _of_product(self, node: Node) -> list[Summand]:
        """Return the summands of a product with shapes in it. Factors in different variables are multiplied out."""
        factors = self._independent_factors(node)
        if len(factors) == 1:
            form = self._work.without_shapes(node, normalise_all=True)
            return [Summand(ONE, (Piece(form, self._dependence.variables(node), True),), node)]
        for factor in factors:
            self._dependence.learn(*factor)
        sums = [self._of_factor(factor.form) for factor in factors]
        if math.prod(map(len, sums)) > _MOST_SUMMANDS:
            raise InputError(f"The model multiplies out to more than {_MOST_SUMMANDS} products of shapes.")
        return [_multiplied(chosen) for chosen in itertools.product(*sums)]

    def _of_factor(self, node: Node) -> list[Summand]:
        # A sum with no shape in it is one factor of a density, and its terms are no components.
        is_written_out = node not in self._dependence.shaped and self._dependence.continuous(node)
        return [self._written_out(node)] if is_written_out else self.expand(node)

    def _independent_factors(self, node: Node) -> list[Factor]:
        """Return a product's factors, gathered so that no two share a variable."""
        factors = factors_of(node)
        joining = [self._dependence.variables(factor) for _, factor in factors if self._joins_its_categories(factor)]
        apart = frozenset(self._work.lowering.categories).difference(*joining)
        return gathered(Factor(factor**power, self._dependence.variables(factor) - apart) for power, factor in factors)

    def _joins_its_categories(self, factor: Node) -> bool:
        """Return whether a factor must be normalised together with the others that have the same categories.

        A mixture need not be. Its categories are in the coefficients of its summands, which keep their normalisation.
        """
        if factor in self._dependence.shaped:
            return factor.op not in (*IN_SUMS, Op.WHERE)
        return bool(self._dependence.continuous(factor))


def _multiplied(summands: Sequence[Summand]) -> Summand:
    """Return the product of summands in different variables. If one of its pieces is normalised, all are."""
    pieces = tuple(piece for summand in summands for piece in summand.pieces)
    if any(piece.normalised for piece in pieces):
        pieces = tuple(piece._replace(normalised=True) for piece in pieces)
    coefficient = product_of(summand.coefficient for summand in summands)
    return Summand(coefficient, pieces, product_of(summand.source for summand in summands))
