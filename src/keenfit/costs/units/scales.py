"""Dimensional analysis says how each part of a model must change when its variables change their units."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence

import numpy as np

from keenfit.costs.units.angles import TRIGONOMETRIC
from keenfit.costs.units.factors import is_number, may_convert, summands_of, value_of, whole_sums
from keenfit.engine.ir.graph import ZERO, Array, Node, factors_of, terms_of, walk
from keenfit.engine.ir.operation import Op
from keenfit.models.model import Model, variable
from keenfit.models.shape import is_convolution, shape_of

# The arguments of these operations must have one unit. Each comes with the power of that unit which its result has.
_OF_LIKE_ARGUMENTS = {
    **dict.fromkeys([Op.ADD, Op.SUB, Op.NEG, Op.ABS, Op.HYPOT, Op.FMOD], 1),
    **dict.fromkeys([Op.LT, Op.LE, Op.EQ, Op.ARCTAN2], 0),
    Op.VOIGT_PROFILE: -1,
}
_POWERS = {Op.RECIP: -1.0, Op.SQUARE: 2.0, Op.SQRT: 0.5, Op.CBRT: 1 / 3}


class Scales:
    """This class finds the scale of each node of a model, and the linear equations that the scales must meet.

    A scale is the change in a node's logarithm, as a vector of coefficients. The first coefficients are those of the
    parameters' changes. The caller gives meaning to the others, through the scales of the ``variables``. A number is a
    pure one where it multiplies, and has any unit where it is added. ``angles`` are the variables that a sine or
    cosine takes in any unit.

    An equation is a scale that must be 0. Those in ``of_sums`` say that summands change alike, and those in
    ``of_arguments`` that the argument of a function such as exp does not change.
    """

    def __init__(self, model: Model, variables: Sequence[Array], angles: Collection[Node]) -> None:
        self._model = model
        self._variables = variables
        self._angles = frozenset(angles)
        self._none = np.zeros(len(variables[0]))
        self._known = {variable(k): scale for k, scale in enumerate(variables)}
        self.of_sums: list[Array] = []
        self.of_arguments: list[Array] = []
        for node in walk([model.root], skip=set(self._known)):
            if node.op is Op.PARAMETER:
                self._known[node] = self._only(node.payload)
            elif any(arg in self._known for arg in node.args):
                self._known[node] = self._of_operation(node)

    def of(self, node: Node) -> Array:
        """Return the change of a node, which is none for a number."""
        return self._known.get(node, self._none)

    def _only(self, place: int) -> Array:
        """Return the scale in which this one coefficient is 1."""
        scale = self._none.copy()
        scale[place] = 1
        return scale

    def _of_operation(self, node: Node) -> Array:
        """Return the scale of an operation's result, and note what the scales of its arguments must satisfy."""
        if node.op in _OF_LIKE_ARGUMENTS:
            return _OF_LIKE_ARGUMENTS[node.op] * self._alike(node.args)
        if node.op is Op.WHERE:
            return self._alike(node.args[1:])
        if node.op in (Op.MUL, Op.DIV):
            return self._of_product(node)
        power = self._power(node)
        if power is not None:
            return power * self.of(node.args[0])
        if node.op is Op.SHAPE:
            return self._of_shape(node)
        if node.op is Op.DENSITY:
            return self._of_density(node)
        if not self._takes_any_unit(node):
            self.of_arguments += map(self.of, node.args)
        return self._none

    def _alike(self, nodes: Sequence[Node]) -> Array:
        """Return the scale of nodes that must all have the same one, and note that they must."""
        known = [self._known[node] for node in nodes if node in self._known] or [self._none]
        self.of_sums += [scale - known[0] for scale in known[1:]]
        return known[0]

    def _of_product(self, node: Node) -> Array:
        first, second = map(self.of, node.args)
        return first + second if node.op is Op.MUL else first - second

    def _power(self, node: Node) -> float | None:
        """Return the exponent if this node is a power of its first argument, and else None."""
        if node.op is Op.POWER and node.args[1] not in self._known:
            return value_of(node.args[1], self._model.constants)
        return _POWERS.get(node.op)

    def _of_shape(self, node: Node) -> Array:
        """Return the scale of a shape, which is one over its variable's, and note what its arguments must satisfy."""
        like_x = [node.args[0]]
        for role, arg in zip(shape_of(node).roles, node.args[1:], strict=True):
            if role.kind == "number":
                self.of_arguments.append(self.of(arg))
            elif role.kind in ("frequency", "rate"):
                self.of_arguments.append(self.of(arg) + self.of(node.args[0]))
            else:
                like_x.append(arg)
        return -self._alike(like_x)

    def _of_density(self, node: Node) -> Array:
        return -self.of(node.args[2]) if is_convolution(node) else -np.sum(self._variables, axis=0)

    def _takes_any_unit(self, node: Node) -> bool:
        """Return whether this is a function of an angle, which has been converted."""
        if node.op not in TRIGONOMETRIC:
            return False
        return any(rest in self._angles for _, rest in summands_of(node.args[0], self._model.constants))


class AbsorbingScales(Scales):
    """This class lets anything that can make up for a unit do so, and not the parameters alone.

    That is a factor which may be the user's own conversion between two units with this ``log_ratio``, and a function
    that is not traced. Each gets one of the ``spare`` coefficients, of which there must be one for each node.
    """

    def __init__(
        self, model: Model, variables: Sequence[Array], angles: Collection[Node], spare: range, log_ratio: float
    ) -> None:
        self._spare = iter(spare)
        self._log_ratio = log_ratio
        self._exponents: dict[Node, float] = {}
        self._offset_logarithms = _logarithms_beside_offsets(model.root)
        super().__init__(model, variables, angles)

    def _of_operation(self, node: Node) -> Array:
        """Return the scale of an operation's result, and note what the scales of its arguments must satisfy."""
        return self._only(next(self._spare)) if node.op is Op.OPAQUE else super()._of_operation(node)

    def _alike(self, nodes: Sequence[Node]) -> Array:
        scale = super()._alike(nodes)
        if any(node not in self._known and node is not ZERO for node in nodes):
            self.of_arguments.append(scale)  # as in 1 + p/q
        return scale

    def _of_product(self, node: Node) -> Array:
        numbers = [value_of(arg, self._model.constants) for arg in node.args if arg not in self._known]
        if any(may_convert(number, self._log_ratio) for number in numbers):
            return self._only(next(self._spare))
        return super()._of_product(node)

    def _power(self, node: Node) -> float | None:
        if node.op is Op.POWER and _is_fitted_number(node.args[1]):
            # Any value will do that has no simple relation to the other exponents.
            return self._exponents.setdefault(node.args[1], math.log(math.pi + len(self._exponents)))
        return super()._power(node)

    def _of_shape(self, node: Node) -> Array:
        """Return the scale of a shape, which is one over its variable's, and note what its arguments must satisfy."""
        super()._of_shape(node)
        return self._only(next(self._spare))  # whether it is normalised depends on the cost

    def _of_density(self, node: Node) -> Array:
        return self._only(next(self._spare))

    def _takes_any_unit(self, node: Node) -> bool:
        return node in self._offset_logarithms or super()._takes_any_unit(node)


def _is_fitted_number(node: Node) -> bool:
    """Return whether this part of a model has a parameter in it, and no variable."""
    return not is_number(node) and not any(part.op is Op.SYMBOL for part in walk([node]))


def _logarithms_beside_offsets(root: Node) -> set[Node]:
    """Return the logarithms that a fitted offset is added to, which makes up for the unit of their argument."""
    found: set[Node] = set()
    for whole in whole_sums(root):
        summands = [summand for _, summand in terms_of(whole)]
        if not any(map(_is_fitted_number, summands)):
            continue
        for summand in summands:
            found.update(factor for _, factor in factors_of(summand) if factor.op is Op.LOG)
    return found
