"""These functions make up events from a density: toys, with or without weights, and the events that it expects."""

from __future__ import annotations

import math
import weakref
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from keenfit.costs.columns import Columns, at_places
from keenfit.costs.unbinned.events import Events
from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError
from keenfit.models.normalisation.quadrature import Panels, is_discrete
from keenfit.models.normalisation.refinement import refine
from keenfit.models.prediction import Prediction
from keenfit.models.sampling import Sampler

if TYPE_CHECKING:
    from keenfit.costs.unbinned.density import EventsTerm

_MOST_DRAWN = 10**8  # events in all toys at once, which still fit in memory
_MOST_OVER_DATA = 100  # but a toy may always have so many times the data's events
_EVENTS_IN_A_STRETCH = 40  # they show the typical weight there
_MOST_CUTS = 32  # between such stretches
_WEIGHT_SPAN = 20.0  # how far a toy's weights may lie from the typical one; lighter ones add work but no variance
_TINY = 1e-300  # it keeps a division by a mean of 0 finite
_MOST_NODES = 1 << 21  # weighted points that stand for the data that a model expects
_DRAWN_FOR_NODES = 1 << 19  # events, which do better than a grid in many variables
_NEGLIGIBLE = 1e-14  # of all events; a node with less is lost in the rounding of their sum


def offsets_of_toys(term: EventsTerm, mean: float, count: int, rng: np.random.Generator) -> Array:
    """Return where each toy with this mean number of events begins, and where the last ends."""
    if mean > max(_MOST_DRAWN / count, _MOST_OVER_DATA * term.data.size):
        raise InputError(
            f"At these parameters the model expects {mean:.3g} events, where the data has {term.data.size:,}."
            " That is too many to draw toys of. Give limits, or use toys=0."
        )
    sizes = rng.poisson(mean, count) if term.prediction.extended else np.full(count, round(mean))
    return np.append(0, np.cumsum(sizes))


def toys_of(term: EventsTerm, values: Array, count: int, rng: np.random.Generator) -> Events:
    """Return a batch of toys, which have weights if the data has."""
    data = term.data
    mean = term.predictor.mean_count(data, values)
    if not data.size and (data.weighted or data.lacks_weights):
        # The sample has no weights of its own to imitate, so all get the typical one.
        gain = float(data.gain)
        offsets = offsets_of_toys(term, mean * gain, count, rng)
        toys = data.with_events(_drawn(term, values, offsets[-1], rng), offsets, np.full(offsets[-1], 1 / gain))
        return toys.changed(gain=np.full(count, gain))
    if data.weighted:
        return _weighted_toys(term, values, mean, count, rng)
    offsets = offsets_of_toys(term, mean, count, rng)
    return data.with_events(_drawn(term, values, offsets[-1], rng), offsets)


def _drawn(term: EventsTerm, values: Array, size: int, rng: np.random.Generator) -> Columns:
    """Return so many events from the density, whose given variables are drawn from the data."""
    data = term.data
    if not size:
        return at_places([np.empty(0) for _ in term.predictor.axes])
    given = {}
    if term.predictor.given:
        chosen = rng.integers(data.size, size=size)
        if data.weighted:  # such as sWeights, which make these columns the signal's
            chances = np.maximum(data.weights_or_ones, 0)
            chosen = rng.choice(data.size, size, p=chances / chances.sum())
        given = at_places({k: data.x[k][chosen] for k in term.predictor.given})
    return _sampler(term.prediction, values).draw(int(size), rng, given)


def _weighted_toys(term: EventsTerm, values: Array, mean: float, count: int, rng: np.random.Generator) -> Events:
    """Return toys in which each stretch of one variable has the weight for the model's mean and the data's variance."""
    data = term.data
    lowering = term.prediction.lowering
    k = min(lowering.continuous or lowering.fitted)
    shares = np.linspace(0, 1, min(data.size // _EVENTS_IN_A_STRETCH, _MOST_CUTS) + 2)[1:-1]
    stretches, _ = Panels(*np.array(term.predictor.span(k)).T).cut(np.quantile(data.x[k], shares))
    [squares] = data.histogram(k, stretches).squares
    means = term.predictor.projection(data, values, k, stretches).sum(axis=0)
    typical = squares.sum() / means.sum()
    of_stretches = np.clip(squares / np.maximum(means, _TINY), typical / _WEIGHT_SPAN, typical * _WEIGHT_SPAN)
    # Events are drawn as often as the lightest weight needs, and thinned out where the weights are heavier.
    lightest = of_stretches.min()
    offsets = offsets_of_toys(term, mean / lightest, count, rng)
    columns = _drawn(term, values, offsets[-1], rng)
    weights = of_stretches[np.searchsorted(stretches.lows[1:], Events.x.among(columns)[k], "right")]
    kept = np.flatnonzero(rng.random(offsets[-1]) * weights < lightest)
    thinned = {key: column[kept] for key, column in columns.items()}
    return data.with_events(thinned, np.searchsorted(kept, offsets), weights[kept])


def expected_events(term: EventsTerm, values: Array) -> Events:
    """Return weighted nodes that stand for the events which the model expects."""
    prediction = refine(term.prediction, values, whole=True)
    total = term.predictor.mean_count(term.data, values)
    rules = [_rule_along(prediction, k) for k in range(len(prediction.intervals))]
    if math.prod(len(nodes) for nodes, _ in rules) > _MOST_NODES:
        columns = _drawn(term, values, _DRAWN_FOR_NODES, np.random.default_rng(0))
        mass = np.ones(_DRAWN_FOR_NODES)
    else:
        grids = np.meshgrid(*(nodes for nodes, _ in rules), indexing="ij")
        weights = np.prod(np.meshgrid(*(own for _, own in rules), indexing="ij"), axis=0).ravel()
        columns = at_places([grid.ravel() for grid in grids])
        mass = prediction.evaluate([prediction.graph()], values, columns)[0] * weights
    used = mass > _NEGLIGIBLE * mass.sum()
    kept = {key: column[used] for key, column in columns.items()}
    return term.data.on_nodes(kept, mass[used] * total / mass.sum(), total)


def _rule_along(prediction: Prediction, k: int) -> tuple[Array, Array]:
    """Return the nodes and the weights that sum over a category, integrate over a range, or average a given column."""
    ranges = prediction.intervals[k]
    if is_discrete(ranges):
        return np.array(ranges)[:, 0], np.ones(len(ranges))
    if ranges:
        return prediction.panels[k].rule()
    middles = prediction.anchors[k][1::2]  # of equal shares of the events
    return middles, np.full(len(middles), 1 / len(middles))


_samplers: dict[int, tuple[bytes, Sampler]] = {}


def _sampler(prediction: Prediction, values: Array) -> Sampler:
    """Return a sampler. The last one is kept while its prediction lives, since each chunk of toys asks for the same."""
    key = id(prediction)
    if key not in _samplers:
        weakref.finalize(prediction, _samplers.pop, key, None)
    known_values, sampler = _samplers.get(key, (b"", None))
    if sampler is None or known_values != values.tobytes():
        sampler = Sampler(replace(prediction), values)  # a copy, or the sampler would keep the prediction alive
        _samplers[key] = values.tobytes(), sampler
    return sampler
