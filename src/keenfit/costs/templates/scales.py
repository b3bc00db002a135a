"""A scale is the formula that multiplies a template which keeps its own normalisation."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from keenfit.costs.formulas import Formulas, Parsed, formulas_of, holds_a_shape, with_parameters
from keenfit.data.arrays import number_of
from keenfit.engine.ir.graph import Node, const, factors_of, walk
from keenfit.engine.ir.operation import Op
from keenfit.errors import InputError, suggest
from keenfit.models.formula import parse


class Scales(NamedTuple):
    """The scales have a graph for each template, of the parameters with these names."""

    names: tuple[str, ...]
    graphs: tuple[Node, ...]
    plain: frozenset[str]  # the parameters that are only ever factors, in one power, as a signal strength is

    def formulas(self) -> Formulas:
        return formulas_of(self.graphs, len(self.names))


def check_scales(given: Any, templates: Sequence[str]) -> None:
    """Refuse an argument ``scale`` that is no mapping from some of these templates."""
    if not isinstance(given, Mapping):
        raise InputError("scale maps templates to formulas: {'signal': 'mu', 'top': 'k'}.")
    for name in given:
        if name not in templates:
            raise InputError(f"scale names {name!r}, which is no template. {suggest(name, templates)}")


def scales_of(given: Mapping[str, Any], templates: Sequence[str]) -> Scales:
    """Return the scales of these templates. One that is not in ``given`` is taken once."""
    formulas = [_parsed(template, given.get(template, 1)) for template in templates]
    names, graphs = with_parameters(formulas)
    factors = {pair for formula in formulas for pair in factors_of(formula.root)}
    compound = [factor for _, factor in factors if factor.op is not Op.SYMBOL]
    not_plain = {node.payload for node in walk(compound) if node.op is Op.SYMBOL}
    # A coupling that comes in two powers interferes, and its sign matters.
    powers = Counter(factor.payload for _, factor in factors if factor.op is Op.SYMBOL)
    not_plain |= {name for name, count in powers.items() if count > 1}
    return Scales(names, graphs, frozenset(names) - not_plain)


def _parsed(template: str, scale: Any) -> Parsed:
    """Return the scale of one template, which is a formula or a number."""
    if not isinstance(scale, str):
        return Parsed(const(number_of(f"The scale of {template}", scale)), ())
    formula = Parsed(*parse(scale))
    if holds_a_shape(formula.root):
        raise InputError(f"The scale of {template} is one number for all its bins, so it cannot hold a shape.")
    return formula
