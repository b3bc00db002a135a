"""Terms of one form can change places. Each goes to the name whose start is nearest, or else they go in order."""

from __future__ import annotations

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from keenfit.costs.cost import Cost
from keenfit.engine.ir.graph import Array, Node, factors_of, terms_of, walk
from keenfit.engine.ir.operation import Op
from keenfit.engine.runtime.caches import MODELS, cached
from keenfit.minima.solution import Solution
from keenfit.models.features import places_of
from keenfit.search.features.placement import WavePlacer, placers_of, position_parameters
from keenfit.search.landscape import Landscape

_SAME = 1e-6  # in χ²: an exchange of terms changes only the order of a sum
_MOST_OPPOSED = 6  # terms of one form, among which each two are tried with their signs turned
_ROUNDING = 1e-12  # of the cost's value


@cached(MODELS)
def _alike(root: Node, with_any_sign: bool = False) -> list[Array]:
    """Return an array for each set of terms with the same form, in which a row has one term's own parameters."""
    sums = {tuple(terms_of(factor)) for _, term in [(1, root), *terms_of(root)] for _, factor in factors_of(term)}
    sums.add(tuple(terms_of(root)))
    found = []
    for terms in sorted(sums, key=lambda terms: [term.varies for _, term in terms]):
        by_form: dict[object, list[Node]] = {}
        for sign, term in terms:
            form = with_any_sign or sign, *(node.op for node in walk([term]))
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


def _terms_for_names(keys: Array, starts: Array) -> Array:
    """Return which term goes to each name, in each problem.

    ``keys`` has a row for each problem, with the value that tells each term apart. ``starts`` has the user's start of
    that value for each name, or NaN.
    """
    has_start = ~np.isnan(starts)
    if has_start.all():
        # Along one line, the pairing in order is the nearest of all.
        ranks = np.argsort(np.argsort(starts, kind="stable"))
        return np.asarray(np.argsort(keys, axis=1, kind="stable")[:, ranks])
    terms = np.empty(keys.shape, np.int64)
    is_taken = np.zeros(keys.shape, dtype=bool)
    for name in np.flatnonzero(has_start).tolist():
        distances = np.where(is_taken, np.inf, abs(keys - starts[name]))
        terms[:, name] = distances.argmin(axis=1)
        is_taken[np.arange(len(keys)), terms[:, name]] = True
    untaken_first = np.lexsort((keys, is_taken))
    terms[:, ~has_start] = untaken_first[:, : np.count_nonzero(~has_start)]
    return terms


def _starts_differ(starts: Array) -> bool:
    """Return whether these starts of one parameter in each term tell any terms apart. A missing one differs too."""
    return len(np.unique(starts, equal_nan=True)) > 1


def _telling_places(members: Array, given: Array, positions: set[int], linear: list[int]) -> Array:
    """Return the place in each term of the parameter by which the terms are told apart.

    It is one whose starts differ, if there is any. Among equals it is a position, or else one that is not linear.
    """

    def merit(places: Array) -> tuple[bool, bool, bool]:
        return _starts_differ(given[places]), places[0] in positions, places[0] not in linear

    return np.asarray(max(members.T, key=merit))


def _exchanged(land: Landscape, theta: Array, rows: Array, members: Array, terms: Array) -> Array:
    """Return theta with these terms under the names of ``members``, in each problem where the cost stays as it is."""
    problems = np.flatnonzero((terms != np.arange(len(members))).any(axis=1))
    if not problems.size:
        return theta
    others = theta[problems]
    others[:, members] = theta[problems[:, None, None], members[terms[problems]]]
    return _where_equal(land, theta, rows, problems, others)


def _with_opposite_terms_exchanged(land: Landscape, theta: Array, rows: Array, pair: Array, given: Array) -> Array:
    """Return theta with two terms exchanged where both have an amplitude of the wrong sign, as −b·g + a·f can.

    The user's starts of their other parameters say which term is which, and are not overruled.
    """
    is_amplitude = np.isin(pair[0], land.linear)
    amplitudes = pair[:, is_amplitude].ravel()
    shapes = pair[:, ~is_amplitude].ravel()
    others = theta.copy()
    others[:, pair] = theta[:, pair[::-1]]
    others[:, amplitudes] *= -1
    have_wrong_signs = (theta[:, amplitudes] * np.where(given[amplitudes] < 0, -1, 1) < 0).all(axis=1)
    start = land.space.to_solver(given)[shapes]
    is_no_farther = ~(abs(others[:, shapes] - start) > abs(theta[:, shapes] - start)).any(axis=1)
    problems = np.flatnonzero(have_wrong_signs & is_no_farther & is_amplitude.any())
    return _where_equal(land, theta, rows, problems, others[problems]) if problems.size else theta


def _where_equal(land: Landscape, theta: Array, rows: Array, problems: Array, others: Array) -> Array:
    """Return theta with these others in the place of their problems' rows, where the cost is the same."""
    before = land.objective.values(theta[problems], rows[problems])
    after = land.objective.values(others, rows[problems])
    is_same = abs(after - before) < _SAME * land.unit(before) + _ROUNDING * abs(before)
    is_a_copy = is_same & land.space.contains(others)
    exchanged = theta.copy()
    exchanged[problems[is_a_copy]] = others[is_a_copy]
    return exchanged


def has_terms_of_one_form(cost: Cost) -> bool:
    """Return whether any model has two terms that could change places."""
    return any(_alike(predictor.model.root, True) for predictor, _ in cost.predictors)


@np.errstate(all="ignore")
def relabelled(land: Landscape, theta: Array, rows: Array, given: Array) -> Array:
    """Return each row of theta with its terms of one form under their natural names, where the cost allows that."""
    theta = theta.copy()
    for term, places in land.cost.searchable:
        own_positions = [k for peak in term.features.peaks for k in places_of(position_parameters(peak.loci[0].zero))]
        positions = set(places[own_positions].tolist())
        for own in _alike(term.model.root, True):
            for pair in combinations(places[own][:_MOST_OPPOSED], 2):
                theta = _with_opposite_terms_exchanged(land, theta, rows, np.array(pair), given)
        for own in _alike(term.model.root):
            members = places[own]
            telling = _telling_places(members, given, positions, land.linear)
            starts = given[telling] if _starts_differ(given[telling]) else np.full(len(telling), np.nan)
            terms = _terms_for_names(land.space.to_user(theta)[:, telling], starts)
            theta = _exchanged(land, theta, rows, members, terms)
    return theta


def with_waves_swapped(one: Solution) -> Iterator[Array]:
    """Yield the values with the frequencies exchanged, for each model that has two waves.

    One set of a global fit cannot tell which of two waves is the one that all sets share.
    """
    for placer in placers_of(one.cost, one.space.free):
        if not isinstance(placer, WavePlacer) or len(placer.waves) != 2:
            continue
        own = one.values[None, placer.places]
        swapped_cycles = placer.cycles(own)[:, ::-1]
        values = one.values.copy()
        values[placer.places] = placer.tune(own, swapped_cycles, np.zeros((1, 2)), np.ones((1, 2)))[0]
        yield values
