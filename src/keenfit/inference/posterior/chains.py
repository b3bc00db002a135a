"""This module runs emcee's walkers on a density until their chains have converged. It knows nothing of fits."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from keenfit.engine.ir.graph import Array
from keenfit.engine.runtime.progress import progress
from keenfit.inference.posterior.density import LogDensity
from keenfit.inference.posterior.modes import Modes

WORST_RHAT = 1.01  # as Vehtari and others advise
_TIMES_IN_A_CHAIN = 40  # autocorrelation times, for their estimate to be trusted
_WALKERS_TIMED = 64  # these give that estimate well enough, and more would take longer than the steps
_FEWEST_STEPS = 100
_MOST_STEPS = 12_800  # that is seven doublings
_DISCARDED = 0.25  # of a chain that has not converged; the longer one begins after it
# The proposals are fitted to the walkers in so many rounds, each of so many steps and one more for each parameter.
_WARM_ROUNDS = 4
_WARM_STEPS = 12
_UNSETTLED = 3  # the first of so many parts of a round still remembers the last round
# Local moves have this share of the steps at first. It then falls from the most to the least as more are accepted.
_FIRST_LOCAL = 0.3
_LEAST_LOCAL = 0.1
_MOST_LOCAL = 0.8
_BLOM = 0.375  # Blom's offset, with which ranks give the expected order statistics of a Gaussian
# The length of the run is unknown, so the progress bar has these per cents for a round of warming and for a run.
_WHOLE_BAR = 100
_BAR_OF_A_ROUND = 5
_BAR_OF_A_RUN = 10


class Chains(NamedTuple):
    """``points`` is (walkers, steps, parameters). Each parameter has its R̂, and its autocorrelation time in steps."""

    points: Array
    rhat: Array
    times: Array

    @property
    def unconverged(self) -> Array:
        """The parameters whose chains are too short to tell, or differ from each other."""
        return np.asarray((_TIMES_IN_A_CHAIN * self.times > self.points.shape[1]) | (self.rhat > WORST_RHAT))


def run_chains(emcee: Any, density: LogDensity, starts: Array, modes: Modes, count: int, seed: Array) -> Chains:
    """Return chains from these starts, with at least ``count`` points. They have converged, if they could in time."""
    walkers, size = starts.shape
    state = emcee.State(starts)
    state.random_state = np.random.RandomState(seed).get_state()
    sampler = _sampler(emcee, density, walkers, modes, _FIRST_LOCAL)
    with progress("Posterior", _WHOLE_BAR) as advance:
        for _ in range(_WARM_ROUNDS):
            state = sampler.run_mcmc(state, _WARM_STEPS + size, skip_initial_state_check=True)
            visited = sampler.get_chain(flat=True, discard=sampler.iteration // _UNSETTLED)
            # Where independent proposals are mostly refused, the walkers must find their own way.
            local = 1 + _LEAST_LOCAL - 2 * sampler.acceptance_fraction.mean()
            modes = modes.fitted_to(visited)
            sampler = _sampler(emcee, density, walkers, modes, float(np.clip(local, _LEAST_LOCAL, _MOST_LOCAL)))
            advance(_BAR_OF_A_ROUND)
        first = 0
        steps = max(math.ceil(count / walkers), _FEWEST_STEPS)
        while True:
            state = sampler.run_mcmc(state, first + steps - sampler.iteration, skip_initial_state_check=True)
            advance(_BAR_OF_A_RUN)
            chains = _judged(emcee, sampler.get_chain(discard=first))
            if not chains.unconverged.any() or steps >= max(_MOST_STEPS, 2 * count // walkers):
                return chains
            first = int(_DISCARDED * steps)
            steps *= 2


def _sampler(emcee: Any, density: LogDensity, walkers: int, modes: Modes, local: float) -> Any:
    """Return a sampler with this share of local moves. The others are proposals from any of the modes."""
    moves = [
        (emcee.moves.MHMove(modes.propose), 1 - local),
        (emcee.moves.StretchMove(), local / 2),
        (emcee.moves.DEMove(), local / 2),
    ]
    sampler = emcee.EnsembleSampler(walkers, modes.size, density, moves=moves, vectorize=True)
    sampler.log_prob_fn = density  # emcee's wrapper prints the walkers' values on any exception, even on Ctrl-C
    return sampler


@np.errstate(all="ignore")
def _judged(emcee: Any, steps: Array) -> Chains:
    """Return the chains with their measures of convergence, from emcee's (steps, walkers, parameters)."""
    points = steps.swapaxes(0, 1)
    times = emcee.autocorr.integrated_time(steps[:, :_WALKERS_TIMED], tol=0)
    rhat = [_rhat(points[..., k]) for k in range(points.shape[2])]
    return Chains(points, np.nan_to_num(rhat, nan=np.inf), np.nan_to_num(times, nan=np.inf))


def _rhat(chains: Array) -> float:
    """Return R̂ of the halves of one parameter's chains, in ranks (Vehtari et al., Bayesian Analysis 16, 2021, 667)."""
    from scipy.special import ndtri

    half = chains.shape[1] // 2
    chains = chains[:, : 2 * half]
    scores = np.empty(chains.size)
    ranks = np.arange(1, chains.size + 1)
    scores[np.argsort(chains, axis=None)] = ndtri((ranks - _BLOM) / (chains.size + 1 - 2 * _BLOM))
    ratios = []
    for quantity in (scores, abs(scores)):  # the halves may differ in their centres, or in their widths
        halves = quantity.reshape(-1, half)
        ratios.append(halves.mean(axis=1).var(ddof=1) / halves.var(axis=1, ddof=1).mean())
    return float(np.sqrt((half - 1) / half + max(ratios)))
