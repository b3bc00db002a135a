"""This module says which of the sets' own parameters rest on a boundary, in a few findings however many they are."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.errors import Finding, listed
from keenfit.inference.assessment.boundaries import on_linear_limit, several_on_limits
from keenfit.inference.pooling.errors import OwnErrors
from keenfit.inference.pooling.layout import MOST_NAMED, Layout
from keenfit.solve.errors.suspects import on_limits


class Boundaries(NamedTuple):
    """``is_limited`` says which of all the parameters are own ones that a boundary holds."""

    is_limited: Array
    findings: list[Finding]


def boundaries_of(layout: Layout, of_bundles: Sequence[OwnErrors]) -> Boundaries:
    """Return the boundaries on which the minima of the sets lie."""
    is_limited = np.zeros(layout.size, dtype=bool)
    is_on_own_limit = is_limited.copy()
    is_unexplained = is_limited.copy()
    findings = []
    for own in of_bundles:
        bundle = own.minima.bundle
        theta = own.minima.theta[0]
        on_own = on_limits(bundle.limits_at(theta), theta, own.root)
        on_combination = np.zeros(theta.shape, dtype=bool)
        for finding, involved in _on_linear_limits(layout, own):
            findings.append(finding)
            on_combination |= involved
        is_on_own_limit[bundle.places] = on_own
        is_limited[bundle.places] = on_own | own.pressed
        is_unexplained[bundle.places] = (own.pressed | own.profiled) & ~on_own & ~on_combination
    findings = findings[:MOST_NAMED]
    if is_on_own_limit.any():
        findings.insert(0, several_on_limits(tuple(compress(layout.names, is_on_own_limit))))
    if is_unexplained.any():
        findings.append(_from_profiles(tuple(compress(layout.names, is_unexplained))))
    return Boundaries(is_limited, findings)


def _on_linear_limits(layout: Layout, own: OwnErrors) -> Iterator[tuple[Finding, Array]]:
    """Yield a finding for each linear limit that some sets have reached, with the own parameters that it involves."""
    bundle = own.minima.bundle
    limits = bundle.space.linear_limits
    if limits is None:
        return
    is_reached = limits.reached(own.minima.theta[0], own.root)
    for k, weights in enumerate(limits.weights):
        involved = is_reached[:, k, None] & (weights != 0) & bundle.free
        which = np.flatnonzero(involved.any(axis=1))
        if not which.size:
            continue
        first = next(group for group, span in bundle.spans() if which[0] < span.stop)
        assert first.space.linear_limits is not None
        names = tuple(compress(first.cost.names, involved[which[0]]))
        finding = on_linear_limit(first.space.linear_limits.statements[k], names)
        yield layout.in_sets(finding, bundle.numbers[which].tolist()), involved


def _from_profiles(names: tuple[str, ...]) -> Finding:
    message = (
        f"The fit is no parabola in {listed(names, MOST_NAMED)}, as happens on a boundary of the model. The errors"
        " come from the profiles, and are only a rough guide. Quote interval()."
    )
    return Finding("at-limit", message, names)
