"""Terms of one form can change places. Each goes to the name whose start is nearest, or else they go in order."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from keenfit.engine.ir.graph import Array, Node, factors_of, terms_of, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.minima.solution import Solution
from keenfit.models.features import places_of
from keenfit.search.features.placement import WavePlacer, placers_of, position_parameters
from keenfit.search.landscape import Landscape

_SAME = 1e-6  # in χ²


@cached(MODELS)
def _alike(root: Node) -> list[Array]:
    """Return an array for each set of terms with the same form, in which a row has one term's own parameters."""
    sums = {tuple(terms_of(factor)) for _, term in [(1, root), *terms_of(root)] for _, factor in factors_of(term)}
    sums.add(tuple(terms_of(root)))
    found = []
    for terms in sorted(sums, key=lambda terms: [term.varies for _, term in terms]):
        by_form: dict[object, list[Node]] = {}
        for sign, term in terms:
            form = sign, *(node.op for node in walk([term]))
            by_form.setdefault(form, []).append(term)
        for of_one_form in by_form.values():
            found += _own_parameters(of_one_form)
    return found


def _own_parameters(terms: list[Node]) -> list[Array]:
    """Return the parameters that only one of these terms has, as an array for each set of terms that have as many.

    Terms of other forms may have them too, as the last component of a mixture has the fractions of all the others.
    """
    once = 0
    shared = 0
    for term in terms:
        shared |= once & term.varies
        once |= term.varies
    by_count: dict[int, list[list[int]]] = {}
    for term in terms:
        own = [node.payload for node in walk([term]) if node.op is Op.PARAMETER and not shared >> node.payload & 1]
        by_count.setdefault(len(own), []).append(own)
    return [np.array(members) for count, members in by_count.items() if count and len(members) > 1]


def _order(keys: Array, given: Array) -> Array:
    """(problems, names): the term for each name."""
    order, known = np.argsort(keys, axis=1, kind="stable"), np.flatnonzero(~np.isnan(given))
    if len(known) == len(given):
        return np.asarray(order[:, np.argsort(np.argsort(given, kind="stable"))])
    chosen, taken, each = np.empty_like(order), np.zeros(keys.shape, dtype=bool), np.arange(len(keys))
    for name in known.tolist():
        chosen[:, name] = np.argmin(np.where(taken, np.inf, abs(keys - given[name])), axis=1)
        taken[each, chosen[:, name]] = True
    chosen[:, np.isnan(given)] = np.lexsort((keys, taken))[:, : len(given) - len(known)]
    return chosen


@np.errstate(all="ignore")
def relabelled(land: Landscape, theta: Array, rows: Array, given: Array) -> Array:
    """Where that leaves the cost as it is."""
    space, theta = land.space, theta.copy()
    for term, places in land.cost.searchable:
        positions = {k for peak in term.features.peaks for k in places_of(position_parameters(peak.loci[0].zero))}
        for own in _alike(term.model.root):
            members, values = places[own], space.to_user(theta)
            is_given = ~np.isnan(given[members]).all(axis=0) & (
                np.ptp(np.nan_to_num(given[members], nan=np.pi), axis=0) > 0
            )
            telling = [
                (is_given[j], own[0, j] in positions, members[0, j] not in land.linear) for j in range(own.shape[1])
            ]
            key = members[:, telling.index(max(telling))]
            order = _order(values[:, key], given[key] if max(telling)[0] else np.full(len(key), np.nan))
            if not (some := np.flatnonzero((order != np.arange(len(key))).any(axis=1))).size:
                continue
            other = theta[some]
            other[:, members] = theta[some[:, None, None], members[order[some]]]
            before, after = (land.objective.values(one, rows[some]) for one in (theta[some], other))
            same = abs(after - before) < _SAME * land.unit(before) + 1e-12 * abs(before)
            same &= space.contains(other)
            theta[some[same]] = other[same]
    return theta


def with_waves_swapped(one: Solution) -> Iterator[Array]:
    """One set of a global fit cannot tell which of two waves is the one that all sets share."""
    for placer in placers_of(one.cost, one.space.free):
        if isinstance(placer, WavePlacer) and len(placer.waves) == 2:
            values, own = one.values.copy(), one.values[None, placer.places]
            values[placer.places] = placer.tune(own, placer.cycles(own)[:, ::-1], np.zeros((1, 2)), np.ones((1, 2)))[0]
            yield values
