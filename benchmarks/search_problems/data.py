"""Each class here is one kind of data. It draws itself for a family, makes its cost, and rearranges itself.

The order in which random numbers are taken decides what a seed means, so recorded figures depend on it.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

import keenfit as kf

from .rewriting import yields_of


class Units(NamedTuple):
    """These factors turn x and y into other units, in which the errors may be withheld."""

    x: float = 1.0
    y: float = 1.0
    errors_given: bool = True


def draw_values(text, rng):
    """Return a value for each entry of a text such as ``a=1:2 b=1~100 c=3``."""
    values = {}
    for entry in text.split():
        name, ends = entry.split("=")
        if "~" in ends:
            logarithms = np.log([float(end) for end in ends.split("~")])
            values[name] = float(np.exp(rng.uniform(*logarithms)))
        elif ":" in ends:
            values[name] = float(rng.uniform(*map(float, ends.split(":"))))
        else:
            values[name] = float(ends)
    return values


def _draw_unit(family, rng):
    return 10 ** rng.uniform(-9, 9) if family.units else 1


def _draw_grid(family, size, rng):
    low, high = family.span
    if family.grid == "image":
        side = np.linspace(low, high, round(size**0.5))
        x, y = np.meshgrid(side, side)
        return {"x": x.ravel(), "y": y.ravel()}
    if family.grid == "steps":
        return {"x": low + np.arange(size, dtype=float)}
    spacing = {"even": np.linspace, "log": np.geomspace, "random": rng.uniform}[family.grid]
    return {"x": spacing(low, high, size)}


def _source(family, truth, rng):
    """Return the model that the data really comes from, and its values."""
    values = {name: value for name, value in truth.items() if name != family.scatter}
    if family.extra is None:
        return family.model, values
    term, ranges = family.extra
    return f"{family.model} + {term}", values | draw_values(ranges, rng)


def _curve(model, x, values):
    return kf.simulate(model, x, values, 0.0, rng=0)


@dataclass(frozen=True)
class Columns:
    """This is what the kinds of data share that have a reading y at each point x."""

    x: dict
    y: np.ndarray

    def yields(self, model):
        return []

    def nonlinear(self, model, values):
        """Return the parameters along which the curve has a second difference."""
        middle = _curve(model, self.x, values)
        names = []
        for name, value in values.items():
            below = _curve(model, self.x, values | {name: 0.9 * value})
            above = _curve(model, self.x, values | {name: 1.1 * value})
            if np.abs(below + above - 2 * middle).max() > 1e-11 * np.abs(middle).max():
                names.append(name)
        return names

    def taken(self, indices):
        x = {name: column[indices] for name, column in self.x.items()}
        return replace(self, x=x, y=self.y[indices])

    def reordered(self, rng):
        """Return the points shuffled if they were in order, and sorted if they were not."""
        first = next(iter(self.x.values()))
        steps = np.diff(first)
        in_order = np.all(steps >= 0) or np.all(steps <= 0)
        return self.taken(rng.permutation(len(first)) if in_order else np.argsort(first))

    def halves(self, rng):
        """Return two parts of the points, which are interleaved or adjoin."""
        order = np.argsort(next(iter(self.x.values())), kind="stable")
        interleaved = rng.random() < 0.5
        parts = (order[::2], order[1::2]) if interleaved else np.array_split(order, 2)
        return [self.taken(part) for part in parts]

    def moved(self, origin):
        return replace(self, x=self.x | {"x": self.x["x"] + origin})

    def in_units(self, units):
        return replace(self, x={name: units.x * column for name, column in self.x.items()})

    def conversion(self, units):
        """Return the factor and the shift that turn a value of the cost into its value in other units."""
        return 1.0, 0.0

    def stacked(self, others):
        return replace(self, y=np.array([one.y for one in (self, *others)]))


@dataclass(frozen=True)
class Points(Columns):
    """These are readings with Gaussian errors: one for all, or one for each."""

    errors: float | np.ndarray | None = None
    scatter: str | None = None

    @classmethod
    def draw(cls, family, truth, size, rng):
        """Return the data, and other units for it."""
        x = _draw_grid(family, size, rng)
        errors_given = rng.random() < 0.7
        points = cls._measured(family, truth, x, size, rng)
        if family.errors or family.priors or family.scatter:
            # A fit without errors would be another fit, since the sizes of these errors matter.
            errors_given = True
        return points, Units(_draw_unit(family, rng), _draw_unit(family, rng), errors_given)

    @classmethod
    def _measured(cls, family, truth, x, size, rng):
        model, values = _source(family, truth, rng)
        errors = family.noise * (size / 200) ** 0.5
        if family.errors:
            errors = errors * family.errors(x["x"], _curve(model, x, values))
        spread = family.understated * errors
        if family.scatter:
            spread = np.hypot(spread, truth[family.scatter])
        return cls(x, kf.simulate(model, x, values, spread, rng=rng), errors, family.scatter)

    def another(self, family, truth, size, rng):
        """Return the data of other true values, on the same x."""
        return self._measured(family, truth, self.x, size, rng)

    def cost(self, model):
        return kf.LeastSquares(model, self.x, self.y, self.errors, scatter=self.scatter)

    def taken(self, indices):
        errors = self.errors[indices] if np.ndim(self.errors) else self.errors
        return replace(super().taken(indices), errors=errors)

    def in_units(self, units):
        errors = units.y * self.errors if units.errors_given else None
        return replace(super().in_units(units), y=units.y * self.y, errors=errors)

    def conversion(self, units):
        # Without errors the cost is the plain sum of squares.
        factor = 1.0 if units.errors_given else (units.y * self.errors) ** 2
        return factor, 0.0

    def stacked(self, others):
        errors = np.array([one.errors for one in (self, *others)]) if np.ndim(self.errors) else self.errors
        return replace(super().stacked(others), errors=errors)


@dataclass(frozen=True)
class Channels(Columns):
    """These are Poisson counts whose mean is the model at each x."""

    @classmethod
    def draw(cls, family, truth, size, rng):
        empty = cls(_draw_grid(family, size, rng), np.zeros(size))
        return empty.another(family, truth, size, rng), Units(_draw_unit(family, rng))

    def another(self, family, truth, size, rng):
        model, values = _source(family, truth, rng)
        return replace(self, y=rng.poisson(_curve(model, self.x, values)))

    def cost(self, model):
        return kf.Counts(model, self.x, self.y)


@dataclass(frozen=True)
class TemplateBins(Columns):
    """These are Poisson counts whose mean is a sum of scaled templates. The templates take the place of x."""

    @classmethod
    def draw(cls, family, truth, size, rng):
        centres = _draw_grid(family, size, rng)["x"]
        empty = cls(family.templates(centres), np.zeros(size))
        return empty.another(family, truth, size, rng), Units()

    def _formula(self, scales):
        return " + ".join(f"({scales.get(name, 1)})*{name}" for name in self.x)

    def another(self, family, truth, size, rng):
        return replace(self, y=rng.poisson(_curve(self._formula(family.model), self.x, truth)))

    def cost(self, model):
        return kf.Templates(self.y, self.x, scale=model, method="fixed")

    def nonlinear(self, model, values):
        return super().nonlinear(self._formula(model), values)

    def reordered(self, rng):
        shuffled = self.taken(rng.permutation(len(self.y)))
        return replace(shuffled, x=dict(reversed(shuffled.x.items())))

    def moved(self, origin):
        """Return None, since templates have no x to move."""
        return None


class Sample:
    """This is what the kinds of data share that are drawn from a density."""

    @staticmethod
    def draw(family, truth, size, rng):
        """Return events, or at times their histogram; and another unit for them."""
        events = Sample._sampled(family, truth, size, rng)
        units = Units(_draw_unit(family, rng))
        if rng.random() < 0.3 and size > 1000:
            bins = int(np.clip(size // 40, 200, 8000))
            return Histogram(*np.histogram(events, bins, family.span)), units
        return Events(events, np.array(family.span)), units

    @staticmethod
    def _sampled(family, truth, size, rng):
        model, values = _source(family, truth, rng)
        return kf.sample(model, size, values, range=family.span, rng=rng)

    def yields(self, model):
        return yields_of(model)

    def nonlinear(self, model, values):
        """Return all but the yields, since a density is divided by an integral that depends on the others."""
        yields = self.yields(model)
        return [name for name in values if name not in yields]


@dataclass(frozen=True)
class Events(Sample):
    """These are single events in a range."""

    events: np.ndarray | list
    span: np.ndarray

    def another(self, family, truth, size, rng):
        return replace(self, events=self._sampled(family, truth, size, rng))

    def cost(self, model):
        return kf.Unbinned(model, self.events, range=tuple(self.span))

    def reordered(self, rng):
        return replace(self, events=np.sort(self.events))

    def halves(self, rng):
        # Adjoining ranges would each normalise the shapes anew, which changes what the yields and fractions mean.
        return [replace(self, events=self.events[first::2]) for first in (0, 1)]

    def moved(self, origin):
        return Events(self.events + origin, self.span + origin)

    def in_units(self, units):
        return Events(units.x * self.events, units.x * self.span)

    def conversion(self, units):
        # The density at each event is divided by the unit.
        return 1.0, 2 * len(self.events) * np.log(units.x)

    def stacked(self, others):
        return replace(self, events=[one.events for one in (self, *others)])


@dataclass(frozen=True)
class Histogram(Sample):
    """These are events that were counted in bins."""

    counts: np.ndarray
    edges: np.ndarray

    def another(self, family, truth, size, rng):
        counts, _ = np.histogram(self._sampled(family, truth, size, rng), self.edges)
        return replace(self, counts=counts)

    def cost(self, model):
        return kf.Binned(model, self.counts, self.edges)

    def reordered(self, rng):
        """Return the histogram itself, since bins have only one order."""
        return self

    def halves(self, rng):
        """Return two histograms, between which the events are shared at random."""
        first = rng.binomial(self.counts, 0.5)
        return [replace(self, counts=first), replace(self, counts=self.counts - first)]

    def moved(self, origin):
        return replace(self, edges=self.edges + origin)

    def in_units(self, units):
        return replace(self, edges=units.x * self.edges)

    def conversion(self, units):
        return 1.0, 0.0

    def stacked(self, others):
        return replace(self, counts=np.array([one.counts for one in (self, *others)]))
