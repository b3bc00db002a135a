"""Draws from the posterior, by emcee on the compiled likelihood.

The prior is flat inside the limits, times the constraints. An unknown scale of the errors has Jeffreys's.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from keenfit.costs.cost import in_a_sum
from keenfit.costs.experiment import Experiment
from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.progress import progress
from keenfit.errors import InputError, listed, optional_module
from keenfit.inference.assessment.fit import Fit
from keenfit.inference.uncertainty.intervals import intervals
from keenfit.solve.space import ParameterSpace

MOST_PARAMETERS = 60
WORST_RHAT = 1.01
_WALKERS, _WORK_OF_A_STEP = (32, 256), 2e6  # the fewest and the most; points, beyond which more walkers save nothing
_WARM_ROUNDS, _WARM_STEPS, _FEWEST_STEPS, _MOST_STEPS = 4, 12, 100, 12_800
_TIMES_IN_A_CHAIN = 40  # autocorrelation times, for their estimate to be trusted
_TAILS = 5.0  # the degrees of freedom of the proposal, which must reach further than the posterior
_FAR, _NEGLIGIBLE = 5.0, 0.02  # standard deviations; and the share of the posterior that may lie about there


class NoPosterior(Exception):
    """The draws would not be from a posterior."""


class Draws(NamedTuple):
    """``chains`` is (walkers, steps, free parameters)."""

    names: tuple[str, ...]
    chains: Array
    rhat: Array
    ess: Array


class _Unbounded(NamedTuple):
    """Coordinates in which no parameter has a limit."""

    low: Array
    high: Array

    @np.errstate(all="ignore")
    def inner(self, values: Array) -> Array:
        above, below = (
            np.where(np.isfinite(room), np.log(room), 0) for room in (values - self.low, self.high - values)
        )
        return np.where(np.isinf(self.low) & np.isinf(self.high), values, above - below)

    @np.errstate(all="ignore")
    def outer(self, u: Array) -> tuple[Array, Array]:
        """The values, and the logarithm of the volume that each point stands for."""
        values, volume = u.copy(), np.zeros(len(u))
        for k, (low, high) in enumerate(zip(self.low.tolist(), self.high.tolist(), strict=True)):
            if math.isfinite(high - low):
                values[:, k] = low + (high - low) / (1 + np.exp(-u[:, k]))
                volume -= np.logaddexp(0, u[:, k]) + np.logaddexp(0, -u[:, k])
            elif math.isfinite(low) or math.isfinite(high):
                own = u[:, k] if math.isfinite(low) else -u[:, k]
                values[:, k] = low + np.exp(own) if math.isfinite(low) else high - np.exp(own)
                volume += own
        return values, volume


def _refuse_improper(fit: Fit, free: Array) -> None:
    """Far out on each side, what the profile leaves of the likelihood must outweigh the room that there is."""
    near, far = (np.array(intervals(fit, free.tolist(), reach)) for reach in (1.0, _FAR))
    low, high = fit.space.user_limits()[:, free]
    with np.errstate(all="ignore"):
        room = np.where(np.isfinite([low, high]).T, 0, abs(far - fit.values[free, None])) / np.diff(near)
        is_open = ~(room * math.exp(-(_FAR**2) / 2) < _NEGLIGIBLE).all(axis=1)
    if names := [fit.cost.names[k] for k in free[is_open]]:
        raise NoPosterior(
            f"The posterior cannot be normalised: the likelihood does not fall off along {listed(names)}. Give limits,"
            " which are the ends of the flat prior, or a Constraint."
        )


def _log_posterior(fit: Fit, free: Array, coordinates: _Unbounded, tried: Array) -> Callable[[Array], Array]:
    """``tried`` are values that show whether it must look for densities that are negative."""
    cost, space = fit.cost, ParameterSpace.unlimited(len(fit.values))
    objective = in_a_sum(cost.terms[0], space) if len(cost.terms) == 1 else cost.objective(space)

    def whole(values: Array) -> Array:
        theta = np.tile(fit.values, (len(values), 1))
        theta[:, free] = values
        return theta

    doubted = [
        (term, places)
        for term, places in cost.having(Experiment)
        if term.impossible(whole(tried)[:, places].copy()).any()
    ]

    def log_posterior(u: Array) -> Array:
        values, volume = coordinates.outer(u)
        theta = whole(values)
        logs = volume - objective.values(theta, np.zeros(len(u), np.int64)) / 2
        for term, places in doubted:
            logs[term.impossible(theta.take(places, axis=1))] = -np.inf
        return np.where(np.isfinite(logs), logs, -np.inf)

    return log_posterior


def _first_values(fit: Fit, free: Array, count: int, rng: np.random.Generator, width: float) -> Array:
    """From the fit's own errors, and mirrored at the limits."""
    root, (low, high) = fit.estimate.root[free], fit.space.user_limits()[:, free]
    values: Array = fit.values[free] + width * rng.standard_normal((count, root.shape[1])) @ root.T
    values = np.where(values < low, 2 * low - values, np.where(values > high, 2 * high - values, values))
    with np.errstate(invalid="ignore"):
        return np.where((values > low) & (values < high), values, low + (high - low) * rng.random(values.shape))


def _independent(points: Array) -> Callable[[Array, Any], tuple[Array, Array]]:
    """Proposals from Student's distribution, with the mean and the covariance of these points."""
    mean, scale = points.mean(axis=0), points.std(axis=0)
    root = np.linalg.cholesky(np.atleast_2d(np.cov((points / scale).T)) + 1e-12 * np.eye(len(mean))) * scale[:, None]
    inverse, tails = np.linalg.inv(root), _TAILS + len(mean)

    def rarity(z: Array) -> Array:
        return np.asarray((tails + len(mean)) / 2 * np.log1p((z * z).sum(axis=1) / tails))

    def propose(now: Array, random: Any) -> tuple[Array, Array]:
        z = random.standard_normal(now.shape) / np.sqrt(random.chisquare(tails, (len(now), 1)) / tails)
        return mean + z @ root.T, rarity(z) - rarity((now - mean) @ inverse.T)

    return propose


def _rhat(chains: Array) -> Array:
    """Of the halves of the chains, in ranks (Vehtari and others, Bayesian Analysis 16, 2021, 667)."""
    from scipy.special import ndtri

    half, found = chains.shape[1] // 2, []
    for own in np.moveaxis(chains[:, : 2 * half], 2, 0):
        scores = np.empty(own.size)
        scores[np.argsort(own, axis=None)] = ndtri((np.arange(own.size) + 0.625) / (own.size + 0.25))
        parts = [one.reshape(-1, half) for one in (scores, abs(scores))]
        found.append(max(one.mean(axis=1).var(ddof=1) / one.var(axis=1, ddof=1).mean() for one in parts))
    return np.asarray(np.sqrt((half - 1) / half + np.array(found)))


def draw(fit: Fit, count: int, rng: np.random.Generator) -> Draws:
    kind, free = fit.cost.likelihood, np.array(fit.space.free_places, np.int64)
    if kind.weighted or kind.robust or kind.noisy:
        raise InputError(
            "A fit with weights, a robust loss or normalise= has no true likelihood, and so no posterior."
            " Use bootstrap()."
        )
    if not 0 < len(free) <= MOST_PARAMETERS:
        raise InputError(f"A posterior takes 1 to {MOST_PARAMETERS} free parameters.")
    emcee = optional_module("emcee", "A posterior", "keenfit[posterior]")
    names = tuple(fit.cost.names[k] for k in free)
    if (unknown := ~np.isfinite(fit.estimate.errors[free])).any():
        raise NoPosterior(
            f"The posterior cannot be normalised: nothing bounds {listed(np.array(names)[unknown])}. Give limits."
        )
    _refuse_improper(fit, free)
    walkers = max(int(np.clip(_WORK_OF_A_STEP / (fit.cost.extent.size + 1), *_WALKERS)), 4 * len(free))
    walkers = walkers if kind.compiled else max(_WALKERS[0], 4 * len(free))
    coordinates = _Unbounded(*fit.space.user_limits()[:, free])
    density = _log_posterior(fit, free, coordinates, _first_values(fit, free, 256, rng, 2.0))
    starts = np.vstack(
        [coordinates.inner(_first_values(fit, free, 2 * walkers, rng, width)) for width in (1, 0.3, 0.01)]
    )
    state = emcee.State(starts[np.isfinite(density(starts))][:walkers])
    state.random_state = np.random.RandomState(rng.integers(1 << 32, size=4)).get_state()
    points = state.coords
    if len(points) < walkers:
        raise NoPosterior("The likelihood has no value at most points near its maximum, so no chain can begin.")

    def sampler_for(points: Array, local: float) -> Any:
        moves = [
            (emcee.moves.MHMove(_independent(points)), 1 - local),
            (emcee.moves.StretchMove(), local / 2),
            (emcee.moves.DEMove(), local / 2),
        ]
        sampler = emcee.EnsembleSampler(walkers, len(free), density, moves=moves, vectorize=True)
        sampler.log_prob_fn = density  # emcee's wrapper prints the walkers' values on any exception, even on Ctrl-C
        return sampler

    local = 0.3
    with progress("Posterior", 100) as advance:
        for _ in range(_WARM_ROUNDS):
            sampler = sampler_for(points, local)
            state = sampler.run_mcmc(state, _WARM_STEPS + len(free), skip_initial_state_check=True)
            points = sampler.get_chain(flat=True, discard=sampler.iteration // 3)
            # Where independent proposals are mostly refused, the walkers must find their own way.
            local = float(np.clip(1.1 - 2 * sampler.acceptance_fraction.mean(), 0.1, 0.8))
            advance(5)
        sampler, steps = sampler_for(points, local), max(-(-count // walkers), _FEWEST_STEPS)
        first = 0
        while True:
            state = sampler.run_mcmc(state, first + steps - sampler.iteration, skip_initial_state_check=True)
            advance(10)
            chains = sampler.get_chain(discard=first)
            with np.errstate(all="ignore"):
                times = np.nan_to_num(emcee.autocorr.integrated_time(chains[:, :64], tol=0), nan=np.inf)
                rhat = np.nan_to_num(_rhat(chains.swapaxes(0, 1)), nan=np.inf)
            # Halves that are a few dozen autocorrelation times long differ by chance alone.
            is_bad = (_TIMES_IN_A_CHAIN * times > steps) | (rhat > WORST_RHAT)
            if not is_bad.any():
                break
            if steps >= max(_MOST_STEPS, 2 * count // walkers):
                raise NoPosterior(
                    f"The chains of {listed(np.array(names)[is_bad])} have not converged in {steps:,} steps (R̂ ="
                    f" {rhat.max():.3g}). The posterior may have several modes or a long ridge. Give limits or a"
                    " Constraint, or choose parameters that are less correlated."
                )
            first, steps = steps // 4, 2 * steps
    values = coordinates.outer(chains.swapaxes(0, 1).reshape(-1, len(free)))[0]
    return Draws(names, values.reshape(walkers, steps, -1), rhat, walkers * steps / np.maximum(times, 1))
