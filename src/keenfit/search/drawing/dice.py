"""This module draws the random numbers from which candidate starts are made."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from keenfit.engine.ir.graph import Array


class Dice:
    """Each method returns a column with one draw for each of ``count`` candidates. Its arguments may be columns too."""

    def __init__(self, rng: np.random.Generator, count: int) -> None:
        self._rng = rng
        self._shape = (count, 1)

    def uniform(self, low: Any, high: Any) -> Array:
        """Return numbers that are spread evenly between these ends."""
        return np.asarray(low + (high - low) * self._rng.random(self._shape))

    def log_uniform(self, low: Any, high: Any) -> Array:
        """Return numbers whose logarithms are spread evenly, between these positive ends."""
        return np.asarray(np.exp(self.uniform(np.log(low), np.log(high))))

    def either(self, chance: float, first: Any, second: Any) -> Array:
        """Return the first option with this chance, and otherwise the second."""
        return np.asarray(np.where(self._rng.random(self._shape) < chance, first, second))

    def sign(self, chance: float) -> Array:
        """Return +1 with this chance, and otherwise −1."""
        return self.either(chance, 1, -1)

    def one_of(self, options: Sequence[Array]) -> Array:
        """Return any of the options, each with the same chance."""
        return np.asarray(np.choose(self._rng.integers(len(options), size=self._shape), options))
