"""A sum of terms is described by joining the descriptions of its terms."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import attrgetter

import numpy as np

from keenfit.costs.term import Extent, Family, Likelihood, Parameters, Term
from keenfit.engine.ir.graph import Array

# The minimum of a sum has the name of the first of these families that one of its terms belongs to.
_PRECEDENCE = (Family.OTHER, Family.EVENTS, Family.COUNTS, Family.SQUARES)


def joined_parameters(terms: Sequence[Term]) -> Parameters:
    """Return the parameters of a sum, in which equal names are one parameter."""
    parts = [term.parameters for term in terms]
    names = tuple(dict.fromkeys(name for part in parts for name in part.names))

    def in_all_that_have_it(chosen: Callable[[Parameters], frozenset[str]]) -> frozenset[str]:
        return frozenset(names).difference(*(set(part.names) - chosen(part) for part in parts))

    limits = _common_limits(parts)
    for name in _fractions(terms):
        low, high = limits[name]
        limits[name] = low, min(high, 1)
    return Parameters(
        names,
        limits,
        wholes={fractions: whole for part in parts for fractions, whole in part.wholes.items()},
        hints={name: value for part in parts for name, value in part.hints.items()},
        fixed=_common_fixed(parts),
        reciprocals=in_all_that_have_it(attrgetter("reciprocals")),
        sided=frozenset().union(*(part.sided for part in parts)),
        phases=in_all_that_have_it(attrgetter("phases")),
        nuisances=tuple(dict.fromkeys(name for part in parts for name in part.nuisances)),
        morphs=frozenset().union(*(part.morphs for part in parts)),
        noise=in_all_that_have_it(attrgetter("noise")),
    )


def _common_limits(parts: list[Parameters]) -> dict[str, tuple[float, float]]:
    """Return the range of each parameter that all parts allow."""
    limits: dict[str, tuple[float, float]] = {}
    for part in parts:
        for name, (low, high) in part.limits.items():
            other_low, other_high = limits.get(name, (low, high))
            limits[name] = max(low, other_low), min(high, other_high)
    return limits


def _fractions(terms: Sequence[Term]) -> set[str]:
    """Return the yields whose complement is a yield too, as an efficiency is in the fits of what passes and fails."""
    yields: set[str] = set()
    complements: set[str] = set()
    for term in terms:
        if term.predictor is not None:
            yields |= term.predictor.structure.yields
            complements |= term.predictor.structure.complements
    return yields & complements


def _common_fixed(parts: list[Parameters]) -> dict[str, float]:
    """Return the values at which the parts fix their parameters, with NaN where two of them disagree."""
    fixed: dict[str, float] = {}
    for part in parts:
        for name, value in part.fixed.items():
            fixed[name] = value if fixed.get(name, value) == value else np.nan
    return fixed


def joined_likelihood(terms: Sequence[Term]) -> Likelihood:
    """Return what kind of function a sum is. It has no ``scatter``, because each term's own scale is profiled."""
    parts = [term.likelihood for term in terms]
    return Likelihood(
        min((part.family for part in parts), key=_PRECEDENCE.index),
        weighted=any(part.weighted for part in parts),
        robust=any(part.robust for part in parts),
        quadratic=all(part.quadratic and not part.scatter for part in parts),
        compiled=all(part.compiled for part in parts),
        exact=all(part.exact for part in parts),
        smooth=all(part.smooth for part in parts),
        noisy=any(part.noisy for part in parts),
        constants=any(part.constants for part in parts),
        determinant=any(part.determinant for part in parts),
    )


def joined_extent(terms: Sequence[Term]) -> Extent:
    """Return how much data a sum has. Batches with different numbers of rows are refused later, when it is fitted."""
    parts = [term.extent for term in terms]
    batches = {part.batch for part in parts if part.batch is not None}

    def in_any_part(masks: list[Array | None]) -> Array | None:
        known = [mask for mask in masks if mask is not None]
        return np.asarray(np.any(known, axis=0)) if known and len(batches) == 1 else None

    return Extent(
        size=sum(part.size for part in parts),
        batch=max(batches, default=None),
        bad_rows=in_any_part([part.bad_rows for part in parts]),
        apart=in_any_part([part.apart for part in parts]),
        least_rows=max(part.least_rows for part in parts),
        lengths=_summed_lengths(parts) if len(batches) == 1 else None,
    )


def _summed_lengths(parts: Sequence[Extent]) -> Array | None:
    """Return the points in each row of a sum, or None if no part has rows that may differ in length."""
    if all(part.lengths is None for part in parts):
        return None
    return np.asarray(sum(part.size if part.lengths is None else part.lengths for part in parts))
