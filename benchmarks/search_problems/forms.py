"""A form is one way to state a problem. None of these ways should change which minimum a fit finds.

Each form is a function of a ``Draw``. It returns a ``Statement``, or None if the problem cannot be stated in that way.
"""

import warnings
import zlib
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

import keenfit as kf

from .data import Units, draw_values
from .families import FAMILIES
from .rewriting import with_number, with_origin, with_terms_reversed

ROWS_OF_A_BATCH = 4


class Statement(NamedTuple):
    """This is a cost, the keywords of its fit, and the value of the cost that the fit should reach.

    ``chi2_unit`` is the change of the cost that stands for 1 in χ². In a ``batch`` the problem is the first row.
    """

    cost: Any
    keywords: dict
    reference: float
    chi2_unit: float = 1.0
    batch: bool = False


def _without(mapping, name):
    return {key: value for key, value in mapping.items() if key != name}


def _descent(cost, values, keywords):
    """Return the fit that goes downhill from these values, or None if it is invalid."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        result = kf.fit(cost, **keywords | {"start": values}, search=False, check=False)
    return result if result.valid else None


class Draw:
    """This is one problem: the true values, the data and the rough start that a family and a seed give."""

    def __init__(self, family, seed, rough=False):
        self.family = family
        self.seed = seed
        self.rough = rough
        self._rng = np.random.default_rng([zlib.crc32(family.name.encode()), seed])
        self._drawn_truth = draw_values(family.truth, self._rng)
        self.size = round(np.exp(self._rng.uniform(*np.log(family.sizes))))

    @cached_property
    def _data_and_units(self):
        # The data is drawn late, so that a problem that is too large costs nothing to skip.
        return self.family.kind.draw(self.family, self._drawn_truth, self.size, self._rng)

    @property
    def data(self):
        return self._data_and_units[0]

    @property
    def units(self):
        return self._data_and_units[1]

    @cached_property
    def yields(self):
        return self.data.yields(self.family.model)

    @cached_property
    def truth(self):
        """Return the true values, with the yields as numbers of events; a family writes them as shares."""
        shares = {name: self._drawn_truth[name] for name in self.yields}
        total = sum(shares.values())
        return self._drawn_truth | {name: share * self.size / total for name, share in shares.items()}

    @cached_property
    def start(self):
        """Return another draw of the family, which has the right sizes in the wrong places."""
        truth = self.truth  # The data must take its random numbers first.
        values = draw_values(self.family.truth, self._rng)
        return values | {name: truth[name] * self._rng.uniform(0.7, 1.4) for name in self.yields}

    @cached_property
    def known(self):
        """Return the descent from the truth in the plain form, or None if it is invalid."""
        return _descent(self.cost(self.data, self.family.model), self.truth, self.keywords())

    def rng_for(self, choice):
        """Return a generator for one choice, which does not depend on what other forms are run."""
        return np.random.default_rng([zlib.crc32(self.family.name.encode()), self.seed, zlib.crc32(choice.encode())])

    def cost(self, data, model, *, held=None):
        """Return the cost of this data and model, with the family's priors on all parameters but a held one."""
        cost = data.cost(model)
        for name, (value, error) in _without(self.family.priors or {}, held).items():
            cost = cost + kf.Constraint(name, value, error)
        return cost

    def keywords(self, *, held=None):
        """Return the start and the limits, as far as there are any, of all parameters but a held one."""
        keywords = {}
        if self.rough:
            keywords["start"] = _without(self.start, held)
        if self.family.limits:
            keywords["limits"] = _without(self.family.limits, held)
        return keywords


def _with_own_reference(cost, keywords, values):
    """Return a statement whose cost differs from the plain one, and so needs a descent of its own."""
    known = _descent(cost, values, keywords)
    return None if known is None else Statement(cost, keywords, known.fmin)


def plain(draw):
    """State the problem in the family's own units."""
    return Statement(draw.cost(draw.data, draw.family.model), draw.keywords(), draw.known.fmin)


def units(draw):
    """State the problem in other units of x and y, with or without its errors."""
    if draw.rough and draw.units != Units(errors_given=draw.units.errors_given):
        # A family does not say what units its parameters have, so a start cannot be converted.
        return None
    cost = draw.cost(draw.data.in_units(draw.units), draw.family.model)
    factor, shift = draw.data.conversion(draw.units)
    return Statement(cost, draw.keywords(), factor * draw.known.fmin + shift, chi2_unit=factor)


def origin(draw):
    """State the problem with x moved 100 to 10,000 times as far from 0, and that distance subtracted in the model."""
    distance = round(draw.family.span[1] * 10 ** draw.rng_for("origin").uniform(2, 4))
    data = draw.data.moved(distance)
    if data is None:
        return None
    return Statement(draw.cost(data, with_origin(draw.family.model, distance)), draw.keywords(), draw.known.fmin)


def reordered(draw):
    """State the problem with its data in another order, and the terms of its formula reversed."""
    data = draw.data.reordered(draw.rng_for("reordered"))
    return Statement(draw.cost(data, with_terms_reversed(draw.family.model)), draw.keywords(), draw.known.fmin)


def split(draw):
    """State the problem as a sum of two costs with the same parameters, each of which has half of the data."""
    first, second = draw.data.halves(draw.rng_for("split"))
    cost = first.cost(draw.family.model) + draw.cost(second, draw.family.model)

    def halved(values):
        return {name: value / 2 if name in draw.yields else value for name, value in values.items()}

    keywords = draw.keywords()
    if draw.rough:
        keywords["start"] = halved(keywords["start"])
    return _with_own_reference(cost, keywords, halved(draw.known.values))


def _parameter_to_hold(draw):
    """Return a nonlinear parameter of the model, or None if there is none or no other would be left to fit."""
    values = _without(draw.truth, draw.family.scatter)
    names = draw.data.nonlinear(draw.family.model, values)
    if not names or len(values) == 1:
        return None
    return str(draw.rng_for("held").choice(names))


def fixed(draw):
    """State the problem with one nonlinear parameter fixed at its true value."""
    name = _parameter_to_hold(draw)
    if name is None:
        return None
    cost = draw.cost(draw.data, draw.family.model, held=name)
    keywords = draw.keywords(held=name) | {"fixed": {name: draw.truth[name]}}
    return _with_own_reference(cost, keywords, _without(draw.truth, name))


def number(draw):
    """State the problem with the parameter that ``fixed`` holds written as a number in the model."""
    twin = fixed(draw)
    if twin is None:
        return None
    [(name, value)] = twin.keywords["fixed"].items()
    cost = draw.cost(draw.data, with_number(draw.family.model, name, value), held=name)
    return Statement(cost, draw.keywords(held=name), twin.reference)


def constraint(draw):
    """State the problem with a constraint on one parameter, whose centre and whose error are its true value."""
    name = str(draw.rng_for("constraint").choice(list(draw.truth)))
    value = draw.truth[name]
    cost = draw.cost(draw.data, draw.family.model) + kf.Constraint(name, value, abs(value))
    return _with_own_reference(cost, draw.keywords(), draw.truth)


def batch(draw):
    """State the problem as the first row of a batch, whose other rows are other draws on the same x."""
    rng = draw.rng_for("batch")
    truths = [draw_values(draw.family.truth, rng) for _ in range(ROWS_OF_A_BATCH - 1)]
    others = [draw.data.another(draw.family, truth, draw.size, rng) for truth in truths]
    cost = draw.cost(draw.data.stacked(others), draw.family.model)
    return Statement(cost, draw.keywords(), draw.known.fmin, batch=True)


FORMS = {form.__name__: form for form in (plain, units, origin, reordered, split, fixed, number, constraint, batch)}

# The forms of a group have the same minima. A constraint changes each minimum by another amount, so it is in no group.
COMPARABLE = [("plain", "units", "origin", "reordered", "split", "batch"), ("fixed", "number")]


def state(draw, form):
    """Return a problem in the form of this name; or None if it has no such form, or no valid reference."""
    return None if draw.known is None else FORMS[form](draw)


def problem(family, seed, form="plain", rough=False):
    """Return the cost, the keywords of its fit and the reference minimum, for the family of this name.

    The fit is ``kf.fit(cost, **keywords)``. In the form "batch" it is ``kf.fit_many(cost, **keywords)[0]``.
    """
    statement = state(Draw(FAMILIES[family], seed, rough), form)
    if statement is None:
        raise ValueError(f"{family}:{seed} has no form {form}, or the descent from its truth is invalid.")
    return statement.cost, statement.keywords, statement.reference
