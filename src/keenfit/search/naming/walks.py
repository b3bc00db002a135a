"""A walk leads from each minimum through its copies to the most natural one.

A symmetry belongs to the model. So each change is tried once, on one problem that needs it, and only those that hold
are offered to all the problems. Every step is checked against the problem's own cost.
"""

from __future__ import annotations

from itertools import compress, islice

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.search.naming.changes import Change, Proposals, changed, operations_on
from keenfit.search.naming.hints import groups_of
from keenfit.search.naming.levels import EQUAL, Levels
from keenfit.search.naming.preferences import Preferences

_MOST_ROUNDS = 8  # a round takes all the steps that it finds, so two or three are usual
_MOST_PROPOSALS = 2048  # for one problem in one round
_TRIALS_PER_PAIR = 4  # of parameters, in one round: a few times what the differences of one Hessian take


def natural_copies(levels: Levels, preferences: Preferences) -> Array:
    """Return the most natural copy of each minimum."""
    walk = _Walk(levels, preferences)
    walk.go_home()
    for _ in range(_MOST_ROUNDS):
        walk.find_symmetries()
        if not walk.use_symmetries():
            break
    return walk.theta


class _Walk:
    def __init__(self, levels: Levels, preferences: Preferences) -> None:
        self.theta = levels.theta.copy()
        self._levels = levels
        self._preferences = preferences
        self._problems = np.arange(len(self.theta))
        self._operations = operations_on(preferences)
        self._groups = groups_of(levels.cost)
        self._linear = set(levels.cost.linear(levels.space.free_places))
        self._tried: set[Change] = set()
        self._symmetries: list[Change] = []

    def go_home(self) -> None:
        """Move each periodic parameter by whole periods. They go one by one, since a limit may hold any of them."""
        at_home = self._preferences.brought_home(self.theta, self._problems)
        for k in np.flatnonzero(self._preferences.is_periodic).tolist():
            points = self.theta.copy()
            points[:, k] = at_home[:, k]
            self._step(points, points[:, k] != self.theta[:, k])

    def use_symmetries(self) -> bool:
        """Make each known change wherever it leads to a more natural copy, and return whether any did."""
        has_moved = False
        for change in self._symmetries:
            points = changed(self.theta, self._problems, [change], self._preferences)
            has_moved |= self._step(points, self._preferences.are_better(points, self.theta, self._problems))
        return has_moved

    def _step(self, points: Array, is_wanted: Array) -> bool:
        """Move to the wanted points that are copies within the limits, and return whether there were any."""
        allowed = np.flatnonzero(is_wanted & self._levels.space.contains(points))
        copies = allowed[self._levels.are_kept(points[allowed], allowed)]
        self.theta[copies] = points[copies]
        return bool(copies.size)

    def find_symmetries(self) -> None:
        """Try the changes that some problem needs, and that have not been tried."""
        is_possible, is_a_gain = self._effects()
        possible = list(compress(self._operations, np.asarray(is_possible.any(axis=0))))
        for probe in _probes(is_a_gain):
            leaders = list(compress(self._operations, is_a_gain[probe]))
            wrong = self._preferences.wrong_signs(self.theta[probe])
            proposals = Proposals(leaders, possible, wrong, self._groups, self._preferences)
            distinct = dict.fromkeys(islice(proposals, _MOST_PROPOSALS))
            self._try([change for change in distinct if self._is_open(change)], probe)

    def _effects(self) -> tuple[Array, Array]:
        """Return for each problem which operations stay within the limits, and which of those are a gain alone."""
        space = self._levels.space
        is_possible = np.empty((len(self.theta), len(self._operations)), dtype=bool)
        is_a_gain = np.empty_like(is_possible)
        for index, operation in enumerate(self._operations):
            points = changed(self.theta, self._problems, [frozenset([operation])], self._preferences)
            k = operation.place
            is_possible[:, index] = (space.lower[k] <= points[:, k]) & (points[:, k] <= space.upper[k])
            is_a_gain[:, index] = self._preferences.are_better(points, self.theta, self._problems)
        return is_possible, is_a_gain & is_possible

    def _is_open(self, change: Change) -> bool:
        """Return whether a change may yet prove a symmetry. Linear parameters alone have only one minimum."""
        return change not in self._tried and not self._linear.issuperset(one.place for one in change)

    def _try(self, changes: list[Change], probe: int) -> None:
        """Evaluate in one batch the changes that spoil no signs of this problem, and keep those that are symmetries."""
        problems = np.full(len(changes), probe)
        points = changed(self.theta[probe, None], problems, changes, self._preferences)
        is_no_worse = self._preferences.faults(points) <= self._preferences.faults(self.theta[probe])
        chosen = np.flatnonzero(is_no_worse)[: _TRIALS_PER_PAIR * len(self._levels.space.free_places) ** 2]
        rises = self._levels.rises(points[chosen], problems[chosen])
        # A change without a value here may lie within the limits for another problem.
        self._tried.update(changes[index] for index in chosen[~np.isnan(rises)])
        self._symmetries += [changes[index] for index in chosen[abs(rises) < EQUAL]]


def _probes(is_a_gain: Array) -> list[int]:
    """Return for each operation two problems that gain by it: the first, and the one that has most to gain besides."""
    wanted = is_a_gain[:, is_a_gain.any(axis=0)]
    first = wanted.argmax(axis=0)
    neediest = (wanted * wanted.sum(axis=1, keepdims=True)).argmax(axis=0)
    return sorted({*first.tolist(), *neediest.tolist()})
