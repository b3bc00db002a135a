"""This module draws from the posterior of a fit, or says why there is none."""

from __future__ import annotations

import math
from itertools import compress
from typing import NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.errors import InputError, listed, optional_module
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.ensembles.batches import entropy_of
from keenfit.inference.posterior.chains import run_chains
from keenfit.inference.posterior.density import Coordinates, LogDensity, log_posterior
from keenfit.inference.posterior.modes import Modes
from keenfit.inference.uncertainty.intervals import intervals

MOST_PARAMETERS = 60  # with more, an ensemble of walkers mixes too slowly
_FEWEST_WALKERS = 32
_MOST_WALKERS = 256
_WALKERS_FOR_A_PARAMETER = 4  # emcee needs two
_WORK_OF_A_STEP = 2e6  # in points; beyond it more walkers save nothing
# No more than this share of the posterior may lie about so many standard deviations out.
_NEGLIGIBLE = 0.02
_FAR = 5.0
# So many values, spread over so many errors, show whether a density can be negative.
_TRIED = 256
_SPREAD_OF_TRIED = 2.0
_WIDEST_GAP = 16.0  # in χ²: a minimum that is higher by more has a three-thousandth of the density
_MOST_MODES = 30  # beside the fit's own
_SPREADS_OF_STARTS = (1, 0.3, 0.01)  # in errors; the narrower ones make up for starts where there is no likelihood


class NoPosterior(Exception):
    """The draws would not be from a posterior."""


class Draws(NamedTuple):
    """``chains`` is (walkers, steps, free parameters). Each parameter has its R̂ and its effective sample size."""

    names: tuple[str, ...]
    chains: Array
    rhat: Array
    ess: Array


def draw(fit: Fit, count: int, rng: np.random.Generator) -> Draws:
    """Return at least so many draws of the free parameters."""
    _refuse_unsuitable(fit)
    emcee = optional_module("emcee", "A posterior", "keenfit[posterior]")
    names = tuple(compress(fit.cost.names, fit.space.free))
    _refuse_improper(fit, names)
    coordinates = Coordinates(*fit.space.user_limits()[:, fit.space.free])
    density = log_posterior(fit, coordinates, _values_nearby(fit, _own_mode(fit), _TRIED, rng, _SPREAD_OF_TRIED))
    clouds = _clouds(fit, coordinates, density, rng)
    # Each mode gets its turn among the walkers. They then move between the modes until those have their weights.
    walkers = _walkers_for(fit)
    starts = np.array([clouds[k % len(clouds)][k] for k in range(walkers)])
    chains = run_chains(emcee, density, starts, Modes.of(clouds), count, entropy_of(rng))
    walkers, steps, size = chains.points.shape
    if chains.unconverged.any():
        raise NoPosterior(
            f"The chains of {listed(compress(names, chains.unconverged))} have not converged in {steps:,} steps (R̂ ="
            f" {chains.rhat.max():.3g}). The posterior may have several modes or a long ridge. Give limits or a"
            " Constraint, or choose parameters that are less correlated."
        )
    values, _ = coordinates.values_of(chains.points.reshape(-1, size))
    effective_sizes = walkers * steps / np.maximum(chains.times, 1)
    return Draws(names, values.reshape(walkers, steps, size), chains.rhat, effective_sizes)


def _refuse_unsuitable(fit: Fit) -> None:
    kind = fit.cost.likelihood
    if kind.weighted or kind.robust or kind.noisy:
        raise InputError(
            "A fit with weights, a robust loss or normalise= has no true likelihood, and so no posterior."
            " Use bootstrap()."
        )
    if not 0 < fit.fitted <= MOST_PARAMETERS:
        raise InputError(f"A posterior takes 1 to {MOST_PARAMETERS} free parameters.")


def _refuse_improper(fit: Fit, names: tuple[str, ...]) -> None:
    """Refuse a posterior in which, far out on an open side, the room that there is outweighs the likelihood's fall."""
    free = list(fit.space.free_places)
    is_unknown = ~np.isfinite(fit.estimate.errors[free])
    if is_unknown.any():
        raise NoPosterior(
            f"The posterior cannot be normalised: nothing bounds {listed(compress(names, is_unknown))}. Give limits."
        )
    widths = np.diff(intervals(fit, free, 1.0))
    far_ends = np.array(intervals(fit, free, _FAR))
    is_closed = np.isfinite(fit.space.user_limits()[:, free]).T
    with np.errstate(all="ignore"):
        rooms = np.where(is_closed, 0, abs(far_ends - fit.values[free, None])) / widths
        is_open = np.asarray(~(rooms * math.exp(-(_FAR**2) / 2) < _NEGLIGIBLE).all(axis=1))
    if is_open.any():
        raise NoPosterior(
            "The posterior cannot be normalised: the likelihood does not fall off along"
            f" {listed(compress(names, is_open))}. Give limits, which are the ends of the flat prior, or a Constraint."
        )


def _walkers_for(fit: Fit) -> int:
    """Return the number of walkers. A compiled cost takes many at once in hardly more time than a few."""
    walkers = _FEWEST_WALKERS
    if fit.cost.likelihood.compiled:
        walkers = int(np.clip(_WORK_OF_A_STEP / (fit.cost.extent.size + 1), _FEWEST_WALKERS, _MOST_WALKERS))
    return max(walkers, _WALKERS_FOR_A_PARAMETER * fit.fitted)


class _Mode(NamedTuple):
    """These are the user's values at a minimum, and a root of their covariance."""

    values: Array
    root: Array


def _own_mode(fit: Fit) -> _Mode:
    return _Mode(fit.values, fit.estimate.root)


def _clouds(fit: Fit, coordinates: Coordinates, density: LogDensity, rng: np.random.Generator) -> list[Array]:
    """Return points around each minimum of some weight, one for each walker, where the posterior has a density."""
    walkers = _walkers_for(fit)
    modes = [_own_mode(fit)]
    others = fit.others_within(_WIDEST_GAP * fit.solution.unit)
    for theta, root in zip(others.theta[:_MOST_MODES], others.roots, strict=False):
        values = fit.space.to_user(theta)
        modes.append(
            _Mode(values, fit.space.transform.roots_to_user(root, values) if root.any() else fit.estimate.root)
        )
    clouds = []
    for mode in modes:
        values = np.vstack([_values_nearby(fit, mode, 2 * walkers, rng, spread) for spread in _SPREADS_OF_STARTS])
        points = coordinates.points_of(values)
        points = points[np.isfinite(density(points))]
        if len(points) < walkers:
            raise NoPosterior("The likelihood has no value at most points near its maximum, so no chain can begin.")
        clouds.append(points[:walkers])
    return clouds


def _values_nearby(fit: Fit, mode: _Mode, count: int, rng: np.random.Generator, spread: float) -> Array:
    """Return values of the free parameters that scatter by so many errors about a mode, mirrored at the limits."""
    free = fit.space.free
    root = mode.root[free]
    low, high = fit.space.user_limits()[:, free]
    values = mode.values[free] + spread * rng.standard_normal((count, root.shape[1])) @ root.T
    values = 2 * np.clip(values, low, high) - values
    with np.errstate(invalid="ignore"):
        anywhere = low + (high - low) * rng.random(values.shape)
    return np.asarray(np.where((values > low) & (values < high), values, anywhere))
