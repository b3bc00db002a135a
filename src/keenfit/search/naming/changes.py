"""This module lists the changes that may lead from a minimum to a more natural copy of it.

A change is a few operations on different parameters. One of them leads: it makes its own parameter more natural. The
others follow, to make up for it. So an eccentricity turns its sign, and the epoch and the angle move by half a period.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple, TypeAlias

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.search.naming.preferences import Preferences


class Operation(NamedTuple):
    """An operation multiplies the parameter at this ``place`` by a ``sign``, and adds a ``share`` of its period."""

    place: int
    sign: int
    share: float


Change: TypeAlias = frozenset[Operation]


def turn(place: int) -> Operation:
    """Return the operation that turns a parameter's sign."""
    return Operation(place, -1, 0.0)


def operations_on(preferences: Preferences) -> list[Operation]:
    """Return all operations: a parameter may turn its sign, and a periodic one move by half its period, or both."""
    operations = [turn(k) for k in np.flatnonzero(preferences.has_a_sign | preferences.is_periodic).tolist()]
    for k in np.flatnonzero(preferences.is_periodic).tolist():
        operations += [Operation(k, 1, 0.5), Operation(k, -1, 0.5)]
    return operations


def changed(points: Array, problems: Array, changes: Sequence[Change], preferences: Preferences) -> Array:
    """Return the points with the changes made, and all that has changed brought home by whole periods.

    There is one change for all the points, or there is one point for all the changes.
    """
    signs = np.ones((len(changes), points.shape[1]))
    shares = np.zeros(signs.shape)
    for index, change in enumerate(changes):
        for place, sign, share in change:
            signs[index, place] = sign
            shares[index, place] = share
    moved = signs * points + shares * preferences.periods[problems]
    return np.where((signs < 0) | (shares > 0), preferences.brought_home(moved, problems), points)


class Proposals:
    """These are the changes for one point, whose mask of ``wrong`` signs is given.

    The ``leaders`` are the operations that make a parameter of this point more natural, and the ``possible`` ones are
    all that the limits allow. Parameters follow only a leader that has their label among the ``groups``.
    """

    def __init__(
        self, leaders: list[Operation], possible: list[Operation], wrong: Array, groups: Array, preferences: Preferences
    ) -> None:
        self._leaders = leaders
        self._groups = groups
        self._is_amplitude = preferences.is_amplitude
        self._turned = [one for one in leaders if wrong[one.place] and one == turn(one.place)]
        # A nonlinear parameter never gives up a sign that is right.
        may_follow = wrong | preferences.is_amplitude | ~preferences.has_a_sign
        self._followers = [one for one in possible if may_follow[one.place]]
        self._angles = [one for one in possible if not preferences.has_a_sign[one.place]]

    def __iter__(self) -> Iterator[Change]:
        """Yield the changes, the likeliest first. Some may come twice."""
        for leader in self._leaders:
            yield frozenset([leader])
        for together in self._signs_together():
            yield frozenset(together)
            yield from self._followed(together, self._angles, 1)
        for leader in self._turned:
            yield from self._followed([leader], self._followers, 1)
        for leader in self._leaders:
            yield from self._followed([leader], self._angles, 1)
        for leader in self._turned:
            yield from self._followed([leader], self._followers, 2)

    def _signs_together(self) -> list[list[Operation]]:
        """Return the turns of many wrong signs at once: all of them, those of a group, and those of its amplitudes."""
        by_group: dict[int, list[Operation]] = {}
        for one in self._turned:
            by_group.setdefault(self._groups[one.place], []).append(one)
        amplitudes = [[one for one in group if self._is_amplitude[one.place]] for group in by_group.values()]
        return [together for together in (self._turned, *by_group.values(), *amplitudes) if len(together) > 1]

    def _followed(self, leading: list[Operation], followers: list[Operation], count: int) -> Iterator[Change]:
        """Yield the leading operations together with each choice of so many followers."""
        taken = {one.place for one in leading}
        groups = {self._groups[place] for place in taken}
        near = [one for one in followers if self._groups[one.place] in groups and one.place not in taken]
        for chosen in combinations(near, count):
            if len({one.place for one in chosen}) == count:
                yield frozenset([*leading, *chosen])
