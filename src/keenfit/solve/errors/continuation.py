"""A limit often only cuts a parabola short. The errors of that parabola then stand, as they do in other fitters.

So errors do not shrink when a minimum happens to come to rest on a limit.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.solve.errors.suspects import ON_A_WALL, TRUSTED
from keenfit.solve.minima import Minima

# If the vertex lies more errors than this behind the limit, the curvature gives under 1% of the profile's rise.
_FARTHEST_VERTEX = 5.0
_AGREEING = 2.0  # a profile confirms the parabola if its error is within this factor of the one that is expected


class Continued(NamedTuple):
    """For each pressed parameter whose parabola ``stands``, ``columns`` has its column of the covariance's root."""

    stands: Array
    columns: Array


class _Parabola(NamedTuple):
    """When the pressed parameters move by t and all follow on ``paths``, χ² rises by slopes @ t + t @ curvature @ t."""

    paths: Array
    slopes: Array
    curvature: Array


def continued_parabolas(seen: Minima, rest: Array, ranks: Array, profile_errors: Array) -> Continued:
    """Return the errors that pressed parameters would have without their limits, where their profiles allow those.

    ``rest`` is the root of the parameters that are not held. ``ranks`` are 0 for all that are not to be tried.
    """
    places = np.flatnonzero(ranks.any(axis=0))
    parabola = _parabola_in(places, seen, rest)
    is_pressed = ranks[:, places] > 0
    # The parameters of a linear limit have their profiles in common, so all of them stand or none does.
    is_all_or_none = (ranks >= ON_A_WALL).any(axis=1, keepdims=True)
    own_curvatures = np.einsum("rii->ri", parabola.curvature)
    stands = is_pressed & (parabola.slopes**2 < 4 * _FARTHEST_VERTEX**2 * own_curvatures)
    while True:
        stands &= ~(is_all_or_none & (stands != is_pressed).any(axis=1, keepdims=True))
        root = _inverse_root(parabola.curvature, stands)
        is_confirmed = stands & _agree(parabola, root, profile_errors[:, places])
        if (is_confirmed == stands).all():
            break
        stands = is_confirmed
    found = Continued(np.zeros(ranks.shape, dtype=bool), np.zeros(rest.shape))
    found.stands[:, places] = stands
    found.columns[..., places] = parabola.paths @ root
    return found


def _parabola_in(places: Array, seen: Minima, rest: Array) -> _Parabola:
    """Return the parabola in the parameters at these places, with the rest following them."""
    unit = seen.unit[:, None]
    ties = np.nan_to_num(seen.hessian[..., places], posinf=0, neginf=0) / (2 * unit[..., None])
    paths = -rest @ (rest.swapaxes(1, 2) @ ties)
    paths[:, places, np.arange(len(places))] += 1
    return _Parabola(paths, seen.gradient[:, places] / unit, ties.swapaxes(1, 2) @ paths)


def _inverse_root(curvature: Array, chosen: Array) -> Array:
    """Return a root of the inverse of the chosen part of each curvature; or zeros, where that is not to be trusted."""
    is_chosen = chosen[:, None] & chosen[..., None]
    scales = np.sqrt(np.where(chosen, np.einsum("rii->ri", curvature), 1))
    scaled = np.where(is_chosen, curvature / scales[:, None] / scales[..., None], np.eye(chosen.shape[1]))
    eigenvalues, vectors = np.linalg.eigh(np.nan_to_num(scaled))
    # The symmetric root does not mix the chosen parameters with the others.
    root = (vectors / np.sqrt(eigenvalues)[:, None]) @ vectors.swapaxes(1, 2) / scales[..., None]
    return np.where(is_chosen & (eigenvalues[:, :1, None] > TRUSTED), root, 0)


def _agree(parabola: _Parabola, root: Array, profile_errors: Array) -> Array:
    """Return which errors are about those of the profiles, or are longer by no more than the slope accounts for."""
    slopes = np.where(root.any(axis=2), parabola.slopes, 0)
    to_vertex = np.minimum(np.linalg.norm(slopes[:, None] @ root, axis=2) / 2, _FARTHEST_VERTEX)
    shortening = to_vertex + np.sqrt(1 + to_vertex**2)
    ratios = np.linalg.norm(root, axis=2) / profile_errors
    return np.asarray((ratios > 1 / _AGREEING) & (ratios < _AGREEING * shortening))
