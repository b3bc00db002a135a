"""These proposers move the features of a model to what it has left out of the data."""

from __future__ import annotations

from collections.abc import Iterator

from keenfit.search.proposers.base import Need, Proposal, Proposer, Standing
from keenfit.search.proposers.fringes import moved_fringes
from keenfit.search.proposers.guesses import guessed_moves
from keenfit.search.proposers.peaks import moved_peaks
from keenfit.search.proposers.waves import moved_waves


def peaks(standing: Standing) -> Iterator[Proposal]:
    """Yield starts in which peaks have gone to bumps in the residuals, changed places or been split."""
    for placer in standing.land.peak_placers:
        yield from moved_peaks(placer, standing, standing.errand.rng)


def waves(standing: Standing) -> Iterator[Proposal]:
    """Yield starts in which waves have gone to tones in the residuals, to harmonics or to aliases."""
    for placer in standing.land.wave_placers:
        yield from moved_waves(placer, standing)


def fringes(standing: Standing) -> Iterator[Proposal]:
    """Yield starts in which the fringes of an image have gone to peaks of its periodogram."""
    for view, places in standing.land.fringed:
        yield from moved_fringes(view, places, standing.land.space.free, standing)


def guesses(standing: Standing) -> Iterator[Proposal]:
    """Yield starts in which any parameter of a called function is taken for a position, a width or a frequency."""
    for view, places in standing.land.called:
        yield from guessed_moves(view, places, standing)


def any_feature(standing: Standing) -> Iterator[Proposal]:
    """Yield the starts of all these kinds."""
    for propose in (peaks, waves, fringes, guesses):
        yield from propose(standing)


PEAKS = Proposer("peaks", peaks, lambda land, _: land.peak_placers, 0.9, is_a_move=True, need=Need.FINER)
WAVES = Proposer("waves", waves, lambda land, _: land.wave_placers, 0.7, is_a_move=True, need=Need.FINER)
FRINGES = Proposer("fringes", fringes, lambda land, _: land.fringed, 1.0, is_a_move=True, need=Need.FINER)
GUESSES = Proposer("guesses", guesses, lambda land, _: land.called, 0.5, is_a_move=True, need=Need.FINER)
